"""Partial monitoring, in which a round shows a symbol and hides its reward."""

from collections.abc import Iterable
from dataclasses import field
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray
from numpy.typing import ArrayLike

from jaxdec.core import checks
from jaxdec.core.arithmetic import as_float, dot, draw_index
from jaxdec.core.struct import SHARED
from jaxdec.core.types import Tensor
from jaxdec.models.axes import Axes
from jaxdec.models.base import ModelClass, NoShownReward
from jaxdec.models.distances import hellinger_terms
from jaxdec.models.facts import depends_on
from jaxdec.models.misfit.laws import Categorical, Events, FreeModel
from jaxdec.models.records import Feedback, Structure


class PartialMonitoring(NoShownReward):
    """Model n draws outcome x with probability `outcome_probs[n, x]`.

    Attributes:
        rewards: What each action earns at each outcome. No divergence or likelihood reads them.
        signals: 1 where an action and an outcome show a symbol, and otherwise 0.
    """

    outcome_probs: Float[Tensor, "models outcomes"]
    rewards: Float[Tensor, "policies outcomes"] = field(metadata=SHARED)
    signals: Float[Tensor, "policies outcomes symbols"] = field(metadata=SHARED)

    def policy_values(self) -> Float[Array, "models policies"]:
        return dot(*self._with_probs(self.rewards.T))

    def hellinger_divergence(
        self, others: Self, weights: Float[Array, " others"], *, mixture: bool
    ) -> Float[Array, "models policies"]:
        return hellinger_terms(self.traced_laws(), others.traced_laws(), weights, mixture).sum(-1)

    def l1_divergence(self, others: Self) -> Float[Array, "models others policies"]:
        return jnp.abs(self.traced_laws()[:, None] - others.traced_laws()).sum(axis=-1) / 2

    def observation_log_likelihood(
        self, policy: Int[Array, ""], observation: Int[Array, ""]
    ) -> Float[Array, " models"]:
        probs, signals = self._with_probs(self.signals)
        listed = (observation >= 0) & (observation < signals.shape[-1])
        return jnp.where(listed, jnp.log(dot(probs, signals[policy, :, observation])), -jnp.inf)

    def mean_rewards(
        self, policy: Int[Array, ""], observation: Int[Array, ""]
    ) -> Float[Array, "models 0"]:
        return as_float(self.outcome_probs)[:, :0]

    @depends_on("log_likelihood", "observation_log_likelihood")
    def free_model(self) -> FreeModel:
        policies, _, symbols = self.signals.shape
        return FreeModel((Categorical(policies, symbols),), _symbol_events, _symbol_predictions)

    def observation_laws(self) -> Float[np.ndarray, "models policies observations"]:
        return np.einsum("nx,kxf->nkf", self.outcome_probs, self.signals)

    def draw_noise(self, key: PRNGKeyArray) -> Float[Array, ""]:
        return jax.random.uniform(key)

    def sample(
        self, model: Int[Array, ""], policy: Int[Array, ""], noise: Float[Array, ""]
    ) -> Feedback:
        probs, signals = self._with_probs(self.signals)
        shown = signals[policy, draw_index(probs[model], noise)].argmax()
        return Feedback(shown, jnp.zeros(0, probs.dtype))

    def structure(self) -> Structure:
        return Structure((self,), has_hidden_rewards=True)

    def value_roundings(self) -> int:
        return 2 * self.rewards.shape[1]

    def divergence_roundings(self, divergence: object) -> int:
        return 16 + 2 * sum(self.signals.shape[1:])

    def working_bytes(self) -> int:
        return super().working_bytes() * self.signals.shape[-1]

    def reward_variance_proxy(self) -> float:
        return 0

    def checked_feedback(self, policy: int, observation: object, reward: object) -> Feedback:
        if observation is None:
            raise ValueError("observation is missing. Pass the symbol from the feedback table.")
        if reward is not None:
            raise ValueError("reward is given, but partial monitoring hides it. Leave it out.")
        symbol = checks.integer("observation", observation, most=self.signals.shape[-1] - 1)
        return Feedback(np.int64(symbol), np.zeros(0))

    def mismatch(self, other: ModelClass) -> str | None:
        if isinstance(other, PartialMonitoring) and not np.array_equal(other.signals, self.signals):
            return "it has another feedback table"
        return super().mismatch(other)

    def _with_probs(
        self, table: Float[Tensor, " *shape"]
    ) -> tuple[Float[Array, "models outcomes"], Float[Array, " *shape"]]:
        probs = as_float(self.outcome_probs)
        return probs, jnp.asarray(table, probs.dtype)

    def traced_laws(self) -> Float[Array, "models policies observations"]:
        probs, signals = self._with_probs(self.signals)
        flat = dot(probs, signals.transpose(1, 0, 2).reshape(probs.shape[1], -1))
        return flat.reshape(len(probs), len(signals), -1)


def partial_monitoring(
    outcome_probs: ArrayLike,
    rewards: ArrayLike,
    feedback: ArrayLike,
    *,
    model_names: Iterable[object] | None = None,
    policy_names: Iterable[object] | None = None,
) -> ModelClass:
    """Builds a class of partial monitoring problems, in which rewards are earned but never shown.

    Each round, model n draws an outcome x from `outcome_probs[n]`. Action k then earns
    `rewards[k, x]`, and shows only the symbol `feedback[k, x]`. Rewards count towards regret, but
    reach no divergence or estimator. D_RL is therefore the squared Hellinger distance between the
    symbols' laws. Tell an `Agent` the symbol, and no reward.

    Args:
        outcome_probs: The probability of each outcome in each model, [N, X].
        rewards: What each action earns at each outcome, [K, X], in [0, 1].
        feedback: The symbol that each action shows at each outcome, [K, X]. Symbols are whole
            numbers from 0.
        model_names, policy_names: A name for each model, and for each policy.

    Returns:
        The class of N models and K actions.

    Raises:
        ValueError: If the shapes disagree, if probabilities do not sum to one, if a reward lies
            outside [0, 1], or if a symbol is not a whole number.

    Example:
        Each action bets on one outcome, but only the second reveals the outcome.

        >>> import jaxdec as jd
        >>> models = jd.models.partial_monitoring(
        ...     [[0.7, 0.3], [0.4, 0.6]], rewards=[[1, 0], [0, 1]], feedback=[[0, 0], [0, 1]]
        ... )
        >>> models.values.round(2).tolist()
        [[0.7, 0.3], [0.4, 0.6]]
    """
    axes = Axes(models=model_names, actions=policy_names)
    probs = axes.distributions("outcome_probs", outcome_probs, "models, outcomes")
    rewards = checks.unit_interval("rewards", axes.array("rewards", rewards, "actions, outcomes"))
    symbols = checks.integers("feedback", axes.array("feedback", feedback, "actions, outcomes"))
    count = int(symbols.max()) + 1
    checks.memory("The symbols", 8.0 * symbols.size * count, "Number them from 0, without gaps.")
    signals = (symbols[..., None] == np.arange(count)).astype(float)
    names = axes.labels["models"], axes.labels["actions"]
    return PartialMonitoring(probs, rewards, signals).named(*names)


def _symbol_events(
    models: PartialMonitoring, policy: Int[Array, ""], feedback: Feedback
) -> tuple[Events]:
    chances = jnp.exp(models.log_likelihood(policy, feedback))
    return (Events.of(policy, feedback.observation, chances),)


def _symbol_predictions(
    models: PartialMonitoring,
) -> tuple[Float[Array, "models policies symbols"]]:
    return (models.traced_laws(),)
