"""Models whose rounds end in one of finitely many outcomes, and show a reward."""

import math
from collections.abc import Iterable
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray
from numpy.typing import ArrayLike

from jaxdec.core import checks
from jaxdec.core.arithmetic import as_float, draw_index
from jaxdec.core.types import Tensor
from jaxdec.models.base import ModelClass
from jaxdec.models.distances import bernoulli_log_likelihood, hellinger_terms, root, square_distance
from jaxdec.models.facts import depends_on, overrides
from jaxdec.models.misfit.laws import Bernoulli, Categorical, Events, FreeModel
from jaxdec.models.observations import with_bernoulli
from jaxdec.models.records import Facts, Feedback, SquaredTerm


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
