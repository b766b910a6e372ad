"""Environments for a hybrid class: one transition for good, and a reward chosen every round."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, field
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, Key, PyTree

from jaxdec.core import checks
from jaxdec.core.shapes import method_name
from jaxdec.core.struct import STATIC
from jaxdec.core.types import Tensor
from jaxdec.models.arguments import required_form
from jaxdec.models.base import ModelClass
from jaxdec.models.mdps.hybrid import HybridMDP
from jaxdec.models.records import Feedback
from jaxdec.rounds.environment import Environment


class History(NamedTuple):
    """What an adversary knows when it picks a round's reward.

    Attributes:
        round: How many rounds have been played.
        counts: How often each policy was played, with shape [policies].
        policy: The number of the last round's policy, or -1 before the first round.
        reward: The number of the last round's reward, or -1 before the first round.
        earned: The learner's realised total reward in the last round.
        values: Each policy's value under each reward and the true transition, with shape
            [rewards, policies].

    Example:
        >>> import jaxdec as jd
        >>> import numpy as np
        >>> history = jd.adversaries.History(1, np.array([0, 1]), 1, 0, 0.0, np.eye(2))
        >>> int(history.values[:, history.policy].argmin())  # worst for the last policy
        0
    """

    round: Int[Array, ""]
    counts: Int[Array, " policies"]
    policy: Int[Array, ""]
    reward: Int[Array, ""]
    earned: Float[Array, ""]
    values: Float[Array, "rewards policies"]


_State = tuple[History, Int[Array, ""]]  # with the number of the coming round's reward


class Adversary(Environment):
    """A truth for a hybrid class, which picks each round's reward. A subclass defines `choose`.

    Args:
        transition: The number of the true transition in the hybrid class.
    """

    transition: int
    _: KW_ONLY
    _models: HybridMDP | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        self._store(transition=checks.integer("transition", self.transition), _models=None)

    @abstractmethod
    def choose(self, history: History, key: Key[Array, ""]) -> Int[Array, ""]:
        """Returns the number of the coming round's reward, modulo the number of rewards."""

    def against(self, models: ModelClass) -> Self:
        name = "For an adversary, models"
        hybrid = required_form(name, models, HybridMDP, "a hybrid_mdp")
        checks.integer("transition", self.transition, most=len(hybrid) // hybrid.reward_count - 1)
        return self.replace(_models=hybrid)

    def init(self, key: Key[Array, ""]) -> _State:
        models = self._hybrid
        values = models.policy_values().reshape(-1, models.reward_count, models.shape[1])
        counts, none = jnp.zeros(models.shape[1], jnp.int32), jnp.int32(-1)
        earned = jnp.zeros((), values.dtype)
        return self._chosen(
            History(jnp.int32(0), counts, none, none, earned, values[self.transition]), key
        )

    def values(self, state: _State) -> Float[Array, " policies"]:
        return state[0].values[state[1]]

    def draw_noise(self, key: Key[Array, ""]) -> tuple[PyTree, Key[Array, ""]]:
        for_episode, for_choice = jax.random.split(key)
        return self._hybrid.draw_noise(for_episode), for_choice

    def step(
        self, state: _State, policy: Int[Array, ""], key: tuple[PyTree, Key[Array, ""]]
    ) -> tuple[_State, Feedback]:
        history, reward = state
        model = self.transition * self._hybrid.reward_count + reward
        feedback = self._hybrid.sample(model, policy, key[0])
        counts, earned = history.counts.at[policy].add(1), feedback.reward.sum()
        history = History(history.round + 1, counts, policy, reward, earned, history.values)
        return self._chosen(history, key[1]), feedback

    @property
    def _hybrid(self) -> HybridMDP:
        assert self._models is not None, "against() must be called first"
        return self._models

    def _chooser(self) -> str:
        return method_name(self, "choose")

    def _chosen(self, history: History, key: Key[Array, ""]) -> _State:
        choice = jnp.asarray(self.choose(history, key))
        if choice.shape or jnp.issubdtype(choice.dtype, jnp.floating):
            raise ValueError(
                f"truth chose a {choice.dtype} of shape {choice.shape}, but must return one "
                f"reward's number, as an integer. See {self._chooser()}."
            )
        return history, choice.astype(jnp.int32) % len(history.values)


class RewardSequence(Adversary):
    """An adversary that plays a fixed list of rewards, and starts again when it runs out.

    Args:
        transition: The number of the true transition in the hybrid class.
        rewards: The rewards' numbers, one for each round.

    Example:
        >>> import jaxdec as jd
        >>> rooms = jd.models.hybrid_rooms()
        >>> truth = jd.adversaries.RewardSequence(0, [0, 1, 1])
        >>> jd.run(jd.learners.Uniform(), rooms, truth, rounds=4, seeds=1).regret.round(2).tolist()
        [[0.56, 0.36, 0.92, 0.72]]
    """

    rewards: Int[Tensor, " rounds"]

    def __post_init__(self) -> None:
        super().__post_init__()
        self._store(rewards=_checked_numbers(self.rewards))

    def against(self, models: ModelClass) -> Self:
        bound = super().against(models)
        checks.integers("rewards", self.rewards, most=bound._hybrid.reward_count - 1)
        return bound

    def choose(self, history: History, key: Key[Array, ""]) -> Int[Array, ""]:
        return jnp.asarray(self.rewards)[history.round % len(self.rewards)]


class Switching(Adversary):
    """An adversary that moves on to its next reward at regular intervals.

    Args:
        transition: The number of the true transition in the hybrid class.
        period: For how many rounds each reward is kept.
        rewards: The numbers of the rewards to cycle through. The default is all of them.

    Example:
        >>> import jaxdec as jd
        >>> rooms = jd.models.hybrid_rooms()
        >>> truth = jd.adversaries.Switching(0, period=2)
        >>> jd.run(jd.learners.Uniform(), rooms, truth, rounds=4, seeds=1).regret.round(2).tolist()
        [[0.56, 1.12, 0.92, 0.72]]
    """

    period: int
    rewards: Int[Tensor, " periods"] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._store(period=checks.integer("period", self.period, least=1))
        if self.rewards is not None:
            self._store(rewards=_checked_numbers(self.rewards))

    def against(self, models: ModelClass) -> Self:
        bound = super().against(models)
        count = bound._hybrid.reward_count
        rewards = np.arange(count) if self.rewards is None else self.rewards
        return bound.replace(rewards=checks.integers("rewards", rewards, most=count - 1))

    def choose(self, history: History, key: Key[Array, ""]) -> Int[Array, ""]:
        rewards = jnp.asarray(self.rewards)
        return rewards[history.round // self.period % len(rewards)]


class Contrarian(Adversary):
    """An adversary that picks the reward that would have paid least for the policies played.

    Args:
        transition: The number of the true transition in the hybrid class.

    Example:
        >>> import jaxdec as jd
        >>> rooms = jd.models.hybrid_rooms()
        >>> truth = jd.adversaries.Contrarian(0)
        >>> jd.run(jd.learners.Uniform(), rooms, truth, rounds=4, seeds=1).regret.round(2).tolist()
        [[0.56, 1.12, 1.68, 2.24]]
    """

    def choose(self, history: History, key: Key[Array, ""]) -> Int[Array, ""]:
        return (history.values * history.counts).sum(axis=1).argmin()


class Adaptive(Adversary):
    """An adversary that picks each round's reward with a function of yours.

    Args:
        transition: The number of the true transition in the hybrid class.
        function: A JAX function of a `History` and a random key. It returns one integer, which is
            taken modulo the number of rewards.

    Example:
        >>> import jaxdec as jd
        >>> def alternate(history, key):
        ...     return history.round
        >>> rooms = jd.models.hybrid_rooms()
        >>> truth = jd.adversaries.Adaptive(0, alternate)
        >>> jd.run(jd.learners.Uniform(), rooms, truth, rounds=4, seeds=1).regret.round(2).tolist()
        [[0.56, 0.36, 0.2, 0.0]]
    """

    function: Callable[[History, Key[Array, ""]], Int[Array, ""]] = field(metadata=STATIC)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.function):
            raise ValueError("function must be a JAX function of (history, key), given in Python.")

    def choose(self, history: History, key: Key[Array, ""]) -> Int[Array, ""]:
        return self.function(history, key)

    def _chooser(self) -> str:
        return f"the function {getattr(self.function, '__name__', 'given to Adaptive')}"


def _checked_numbers(rewards: object) -> np.ndarray:
    return checks.integers("rewards", checks.array("rewards", rewards, "rounds"))
