"""Comparisons between two episodes (Chen, Mei and Bai, Section 4.3)."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import field
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray, PyTree

from jaxdec.core.arithmetic import dot, sparse_sum
from jaxdec.core.struct import STATIC
from jaxdec.core.types import Tensor
from jaxdec.models.bandits.duels import Duels, checked_verdict
from jaxdec.models.base import ModelClass
from jaxdec.models.distances import (
    bernoulli_hellinger,
    bernoulli_log_likelihood,
    joint_hellinger,
    root,
)
from jaxdec.models.episodic.base import Episodic
from jaxdec.models.episodic.trajectories import Trajectory
from jaxdec.models.facts import depends_on
from jaxdec.models.misfit.laws import Bernoulli, Events, FreeModel
from jaxdec.models.records import Facts, Feedback


class Episode(NamedTuple):
    """What a comparison judges: states, actions, and a model's mean rewards in the user's units."""

    states: Int[Tensor, " steps"]
    actions: Int[Tensor, " steps"]
    rewards: Float[Array, " steps"]


Comparison = str | Callable[[Episode, Episode], Float[Array, ""]]
# The two trajectories, and 1 if the first was preferred.
Duel = tuple[Trajectory, Trajectory, Float[Array, ""]]
# The noise of both episodes, and a uniform number for the verdict.
Noise = tuple[PyTree, Float[Array, ""]]


def win_rate(
    comparison: str, lead: Float[Array, " *shape"], unit: float
) -> Float[Array, " *shape"]:
    """Returns the probability of winning with this lead in total reward, on the class's scale."""
    return jax.nn.sigmoid(unit * lead) if comparison == "btl" else jnp.clip((1 + lead) / 2, 0, 1)


class EpisodeDuels(Duels):
    """A round plays an episode of each policy of a pair, and shows both and which was preferred."""

    pairwise: ClassVar[bool] = True
    # What an error message calls all that one episode shows.
    _episode_name: ClassVar[str]

    @property
    @abstractmethod
    def single(self) -> ModelClass:
        """The class whose episodes are compared."""

    @abstractmethod
    def _checked_episode(self, name: str, policy: int, given: object) -> PyTree:
        """Returns one of the two episodes that a user reports, validated."""

    @abstractmethod
    def _hellinger_to(self, others: Self, index: Int[Array, ""]) -> Float[Array, "models policies"]:
        """Returns the squared Hellinger distance to one of `others`."""

    @property
    def shape(self) -> tuple[int, int]:
        size, policies = self.single.shape
        return size, policies**2

    def hellinger_divergence(
        self, others: Self, weights: Float[Array, " others"], *, mixture: bool
    ) -> Float[Array, "models policies"]:
        if mixture:
            raise ValueError(
                "mixture=True is not available for comparisons of episodes. Use mixture=False."
            )
        return sparse_sum(_hellinger_term, (self, others), weights)

    def draw_noise(self, key: PRNGKeyArray) -> Noise:
        keys = jax.random.split(key, 3)
        return jax.vmap(self.single.draw_noise)(keys[:2]), jax.random.uniform(keys[2])

    def checked_feedback(self, policy: int, observation: object, reward: object) -> Feedback:
        if not isinstance(observation, tuple | list) or len(observation) != 3:
            raise ValueError(
                f"observation must be (first {self._episode_name}, second {self._episode_name}, 1 "
                f"if the first was preferred and 0 if not), but is {observation!r:.100}."
            )
        first, second = (
            self._checked_episode(f"observation[{side}]", played, observation[side])
            for side, played in enumerate(divmod(policy, self.single.shape[1]))
        )
        verdict = checked_verdict("observation[2]", observation[2])
        return Feedback((first, second, verdict), np.zeros(0))

    def guarantee_obstacle(self) -> str | None:
        return self.single.guarantee_obstacle()

    def align(self, truth: ModelClass) -> ModelClass:
        return self.single.align(truth)


def _hellinger_term(
    classes: tuple[EpisodeDuels, EpisodeDuels], index: Int[Array, ""]
) -> Float[Array, "models policies"]:
    return classes[0]._hellinger_to(classes[1], index)


class TrajectoryDuels(EpisodeDuels):
    """A round shows (first trajectory, second trajectory, 1 if the first was preferred)."""

    mdp: Episodic
    comparison: Comparison = field(metadata=STATIC)

    _episode_name: ClassVar[str] = "trajectory"

    @property
    def single(self) -> Episodic:
        return self.mdp

    def facts(self) -> Facts:
        return Facts(has_standard_divergences=self.mdp.facts().has_standard_divergences)

    def comparisons(
        self, model: Int[Array, ""] | int, first: Trajectory, second: Trajectory
    ) -> Float[Array, "first second"]:
        """Returns the probability that each of `first` is preferred to each of `second`."""
        mdp = self.mdp.take(jnp.reshape(model, 1))
        means = [mdp.mean_rewards(None, side)[0] for side in (first, second)]
        if isinstance(self.comparison, str):
            lead = means[0].sum(axis=-1)[:, None] - means[1].sum(axis=-1)
            return win_rate(self.comparison, lead, mdp.scale.unit).astype(lead.dtype)
        episodes = (
            Episode(*side, mdp.scale.offset + mdp.scale.unit * rewards)
            for side, rewards in zip((first, second), means, strict=True)
        )
        table = jax.vmap(jax.vmap(self.comparison, (None, 0)), (0, None))(*episodes)
        return table.astype(means[0].dtype)

    def win_rates(self) -> Float[Array, "models arms arms"]:
        listed = self.listed
        chances, choices = self.mdp.chances(listed), self.mdp.choices(listed)

        def one_model(model: Int[Array, ""]) -> Float[Array, "policies policies"]:
            laws = choices * chances[model]
            return dot(dot(laws, self.comparisons(model, listed, listed)), laws.T)

        return jax.lax.map(one_model, jnp.arange(len(self)))

    @property
    def listed(self) -> Trajectory:
        assert self.mdp.trajectories is not None
        return self.mdp.trajectories

    def observation_log_likelihood(
        self, policy: Int[Array, ""], observation: Duel
    ) -> Float[Array, " models"]:
        return self._log_likelihood(self.mdp.observation_log_likelihood, policy, observation)

    def optimistic_log_likelihood(
        self, policy: Int[Array, ""], observation: Duel
    ) -> Float[Array, " models"]:
        return self._log_likelihood(self.mdp.optimistic_log_likelihood, policy, observation)

    def _log_likelihood(
        self,
        log_likelihood: Callable[[Int[Array, ""], Trajectory], Float[Array, " models"]],
        policy: Int[Array, ""],
        observation: Duel,
    ) -> Float[Array, " models"]:
        first, second, verdict = observation
        rates = self._verdict_rates(first, second)
        first_policy, second_policy = jnp.divmod(policy, self.mdp.shape[1])
        return (
            log_likelihood(first_policy, first)
            + log_likelihood(second_policy, second)
            + bernoulli_log_likelihood(rates, verdict)
        )

    def _verdict_rates(self, first: Trajectory, second: Trajectory) -> Float[Array, " models"]:
        sides = jax.tree.map(lambda steps: steps[None], (first, second))
        return jax.vmap(lambda model: self.comparisons(model, *sides)[0, 0])(jnp.arange(len(self)))

    @depends_on("log_likelihood", "observation_log_likelihood")
    def free_model(self) -> FreeModel | None:
        if (moves := self.mdp.replace(rewards=None).free_model()) is None:
            return None
        return FreeModel((*moves.laws, Bernoulli(self.shape[1])), _events)

    def sample(self, model: Int[Array, ""], policy: Int[Array, ""], noise: Noise) -> Feedback:
        pair = jnp.stack(jnp.divmod(policy, self.mdp.shape[1]))
        both = jax.vmap(self.mdp.sample, (None, 0, 0))(model, pair, noise[0]).observation
        rate = self.comparisons(model, both, both)[0, 1]
        first, second = (Trajectory(both.states[side], both.actions[side]) for side in (0, 1))
        verdict = (noise[1] < rate).astype(rate.dtype)
        return Feedback((first, second, verdict), jnp.zeros(0, rate.dtype))

    def value_roundings(self) -> int:
        return 2 * self.mdp.value_roundings()

    def divergence_roundings(self, divergence: object) -> int:
        return self.value_roundings()

    def policy_list(self) -> Float[np.ndarray, "policies ..."]:
        return self.mdp.policy_list()

    def _checked_episode(self, name: str, policy: int, given: object) -> Trajectory:
        return self.mdp.checked_trajectory(name, policy, given)

    def _hellinger_to(self, others: Self, index: Int[Array, ""]) -> Float[Array, "models policies"]:
        """Adds the trajectories' distances, and the verdict's where the models' laws overlap."""
        other, listed = others.mdp.take(index[None]), others.listed
        single = self.mdp.mean_hellinger(other, jnp.ones(1, other.dtype), rewards=False)
        overlaps = root(self.mdp.chances(listed)) * root(other.chances(listed))
        choices, other_rates = other.choices(listed), others.comparisons(index, listed, listed)

        def verdict(model: Int[Array, ""]) -> Float[Array, "policies policies"]:
            shared = choices * overlaps[model]
            distances = bernoulli_hellinger(self.comparisons(model, listed, listed), other_rates)
            return dot(dot(shared, distances), shared.T)

        first, second = single[:, :, None], single[:, None]
        total = joint_hellinger(first, second) + jax.lax.map(verdict, jnp.arange(len(self)))
        return total.reshape(self.shape)


def _events(
    models: TrajectoryDuels, policy: Int[Array, ""], feedback: Feedback
) -> tuple[Events, Events]:
    """Returns the moves of both episodes, and the verdict."""
    (first, second, verdict), unpaid = feedback.observation, models.mdp.replace(rewards=None)
    free = unpaid.free_model()
    assert free is not None
    sides = (free.read(unpaid, policy, Feedback(side, None))[0] for side in (first, second))
    moves = jax.tree.map(lambda *halves: jnp.concatenate(halves, axis=-1), *sides)
    return moves, Events.of(policy, verdict, models._verdict_rates(first, second))
