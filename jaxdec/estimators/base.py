"""Online estimators: a distribution over the class, updated after every round."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxdec.core import checks
from jaxdec.core.arithmetic import normalise
from jaxdec.core.extrema import largest
from jaxdec.core.struct import Struct
from jaxdec.models.base import Feedback, ModelClass


class Estimator(Struct, ABC):
    """Any estimator that E2D can use (Chen, Mei and Bai, Algorithm 5). Its state is a pytree."""

    @abstractmethod
    def init(self, models: ModelClass, prior: Array) -> Any:
        """The state before any data, from weights [N]."""

    @abstractmethod
    def update(self, models: ModelClass, state: Any, policy: Array, feedback: Feedback) -> Any:
        """The state after playing `policy`."""

    @abstractmethod
    def weights(self, state: Any) -> Array:
        """[N]: the current distribution, or all zeros once every model is ruled out."""

    def error_constant(self, models: ModelClass) -> np.ndarray:
        """A C for which the summed D_RL error is at most C log(1 / (prior(truth) delta)).

        Raises ValueError, naming the hypothesis that fails, if none is known.
        """
        raise ValueError(f"Theorem C.1 needs Tempered Aggregation, not {type(self).__name__}.")


def checked_estimator(estimator: Any) -> Estimator:
    checks.instance("estimator", estimator, Estimator, "one such as jd.estimators.Vovk()")
    return estimator


class Belief(NamedTuple):
    log_weights: Array
    weights: Array


class ExponentialWeights(Estimator):
    """Multiplies each model's weight by exp(score) every round, in log space."""

    @abstractmethod
    def scores(self, models: ModelClass, policy: Array, feedback: Feedback) -> Array:
        """[N]: what to add to each log-weight. Minus infinity rules a model out for good."""

    def init(self, models: ModelClass, prior: Array) -> Belief:
        return belief_from(jnp.log(prior))

    def update(
        self, models: ModelClass, state: Belief, policy: Array, feedback: Feedback
    ) -> Belief:
        scores = self.scores(models, policy, feedback).astype(state.weights.dtype)
        return belief_from(state.log_weights + scores)

    def weights(self, state: Belief) -> Array:
        return state.weights


def belief_from(log_weights: Array) -> Belief:
    top = largest(log_weights)
    possible = top > -jnp.inf
    log_weights = log_weights - jnp.where(possible, top, 0)
    return Belief(log_weights, jnp.where(possible, normalise(jnp.exp(log_weights)), 0))
