"""Models whose rounds end in one of finitely many outcomes, with rewards shown or hidden."""

import math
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
from jaxdec.models.distances import bernoulli_log_likelihood, hellinger_terms, root, square_distance
from jaxdec.models.facts import depends_on, overrides
from jaxdec.models.misfit.laws import Bernoulli, Categorical, Events, FreeModel
from jaxdec.models.observations import with_bernoulli
from jaxdec.models.records import Facts, Feedback, SquaredTerm, Structure


class Finite(ModelClass):
    """A class of models with finitely many outcomes, built from arrays that are not validated.

    It can be built inside JAX transformations. Elsewhere, use `jd.models.finite`.

    Args:
        probs: The probability of each outcome under each model and policy, [N, K, O].
        rewards: The probability that the round then pays 1, [N, K, O]. Otherwise it pays 0.
        model_names, policy_names: A name for each model, and for each policy.

    Example:
        >>> import jaxdec as jd
        >>> import numpy as np
        >>> jd.pure.Finite(np.array([[[0.25, 0.75]]]), np.array([[[0.0, 1.0]]])).values.tolist()
        [[0.75]]
    """

    probs: Float[Tensor, "models policies outcomes"]
    rewards: Float[Tensor, "models policies outcomes"]

    def policy_values(self) -> Float[Array, "models policies"]:
        probs, rewards = self._tables()
        return jnp.sum(probs * rewards, axis=-1)

    def rl_divergence(
        self, others: Self, weights: Float[Array, " others"], *, mixture: bool
    ) -> Float[Array, "models policies"]:
        (probs, rewards), (other_probs, other_rewards) = self._tables(), others._tables()
        outcomes = hellinger_terms(probs, other_probs, weights, mixture)
        return jnp.sum(
            outcomes + probs * square_distance(rewards, other_rewards, weights, mixture), axis=-1
        )

    def hellinger_divergence(
        self, others: Self, weights: Float[Array, " others"], *, mixture: bool
    ) -> Float[Array, "models policies"]:
        return hellinger_terms(self.traced_laws(), others.traced_laws(), weights, mixture).sum(-1)

    def squared_terms(self, divergence: str) -> list[SquaredTerm] | None:
        if divergence == "hellinger":
            return [SquaredTerm(root(self.traced_laws()), rooted=True)]
        probs, rewards = self._tables()
        return [SquaredTerm(root(probs), rooted=True), SquaredTerm(rewards, probs)]

    def value_divergence_constant(self, divergence: str) -> float:
        return 2 if divergence == "rl" else 1

    def l1_divergence_constant(self, divergence: str) -> float:
        return 2 if divergence == "rl" else math.inf

    def facts(self) -> Facts:
        return Facts(shown_reward_range=1)

    def l1_divergence(self, others: Self) -> Float[Array, "models others policies"]:
        probs, rewards = (table[:, None] for table in self._tables())
        other_probs, other_rewards = others._tables()
        terms = jnp.abs(probs - other_probs) / 2 + probs * jnp.abs(rewards - other_rewards)
        return terms.sum(axis=-1)

    def observation_log_likelihood(
        self, policy: Int[Array, ""], observation: Int[Array, ""]
    ) -> Float[Array, " models"]:
        probs, _ = self._tables()
        listed = (observation >= 0) & (observation < probs.shape[-1])
        return jnp.where(listed, jnp.log(probs[:, policy, observation]), -jnp.inf)

    def mean_rewards(
        self, policy: Int[Array, ""], observation: Int[Array, ""]
    ) -> Float[Array, " models"]:
        return self._tables()[1][:, policy, observation]

    def log_likelihood(self, policy: Int[Array, ""], feedback: Feedback) -> Float[Array, " models"]:
        outcome, reward = feedback
        paid = bernoulli_log_likelihood(self.mean_rewards(policy, outcome), reward)
        return self.observation_log_likelihood(policy, outcome) + paid

    @depends_on("log_likelihood", "observation_log_likelihood")
    def free_model(self) -> FreeModel:
        _, policies, outcomes = self.probs.shape
        laws = Categorical(policies, outcomes), Bernoulli(policies * outcomes)
        is_plain = not overrides(type(self), Finite, ["mean_rewards"])
        return FreeModel(laws, _outcome_events, _outcome_predictions if is_plain else None)

    def observation_laws(self) -> Float[np.ndarray, "models policies observations"]:
        probs, rewards = np.asarray(self.probs), np.asarray(self.rewards)
        return with_bernoulli(probs, rewards) if np.ptp(rewards, axis=0).any() else probs

    def traced_laws(self) -> Float[Array, "models policies observations"]:
        return with_bernoulli(*self._tables())

    def draw_noise(self, key: PRNGKeyArray) -> Float[Array, " 2"]:
        return jax.random.uniform(key, (2,))

    def sample(
        self, model: Int[Array, ""], policy: Int[Array, ""], noise: Float[Array, " 2"]
    ) -> Feedback:
        probs, rewards = self._tables()
        outcome = draw_index(probs[model, policy], noise[0])
        return Feedback(outcome, (noise[1] < rewards[model, policy, outcome]).astype(probs.dtype))

    def value_roundings(self) -> int:
        return 2 * self.probs.shape[-1]

    def divergence_roundings(self, divergence: object) -> int:
        return 16 + 2 * self.probs.shape[-1]

    def reward_variance_proxy(self) -> float:
        return 0.25

    def checked_feedback(self, policy: int, observation: object, reward: object) -> Feedback:
        if observation is None:
            raise ValueError("observation is missing. Pass the number of the outcome.")
        outcome = checks.integer("observation", observation, most=self.probs.shape[-1] - 1)
        if reward is None:
            means = self.rewards[:, policy, outcome]
            if np.ptp(means) > 0:
                raise ValueError("reward is missing, and the models disagree on it. Pass reward=r.")
            reward = means[0]
        paid = checks.unit_interval("reward", np.asarray(checks.number("reward", reward)))
        return Feedback(np.int32(outcome), paid)

    def mismatch(self, other: ModelClass) -> str | None:
        if isinstance(other, Finite) and other.probs.shape[-1] != self.probs.shape[-1]:
            return f"it has {other.probs.shape[-1]} outcomes, not {self.probs.shape[-1]}"
        return super().mismatch(other)

    def _tables(
        self,
    ) -> tuple[Float[Array, "models policies outcomes"], Float[Array, "models policies outcomes"]]:
        return as_float(self.probs), as_float(self.rewards)


def finite(
    probs: ArrayLike,
    rewards: ArrayLike,
    *,
    model_names: Iterable[object] | None = None,
    policy_names: Iterable[object] | None = None,
) -> Finite:
    r"""Builds a class of models in which each round ends in one of finitely many outcomes.

    A round shows the outcome's number, and a Bernoulli reward with that outcome's mean. An outcome
    can tell models apart even when it pays nothing. A policy's value is

    .. math:: f^M(\pi) = \sum_o P^M(o \mid \pi) \, R^M(\pi, o).

    Values and divergences are exact, and a DEC costs time and memory linear in N.

    Args:
        probs: The probability of each outcome under each model and policy, [N, K, O]. Each row must
            sum to one, but for rounding to six decimals, and is then divided by its sum.
        rewards: The mean reward after each outcome, [N, K, O], in [0, 1].
        model_names, policy_names: A name for each model, and for each policy.

    Returns:
        The class of N models and K policies.

    Raises:
        ValueError: If the shapes differ, if probabilities do not sum to one, or if a mean reward
            lies outside [0, 1].

    Example:
        >>> import jaxdec as jd
        >>> jd.models.finite(probs=[[[0.25, 0.75]]], rewards=[[[0.0, 1.0]]]).values.tolist()
        [[0.75]]
    """
    axes = "models, policies, outcomes"
    probs = checks.distributions("probs", checks.array("probs", probs, axes))
    rewards = checks.unit_interval("rewards", checks.array("rewards", rewards, axes))
    checks.same_shape("rewards", rewards, "probs", probs)
    return Finite(probs, rewards).named(model_names, policy_names)


def _outcome_events(
    models: Finite, policy: Int[Array, ""], feedback: Feedback
) -> tuple[Events, Events]:
    outcome, reward = feedback
    chances = jnp.exp(models.observation_log_likelihood(policy, outcome))
    cell, means = policy * models.probs.shape[-1] + outcome, models.mean_rewards(policy, outcome)
    return Events.of(policy, outcome, chances), Events.of(cell, reward, means)


def _outcome_predictions(models: Finite) -> tuple[Array, Array]:
    probs, rewards = models._tables()
    return probs, rewards.reshape(len(rewards), -1)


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
