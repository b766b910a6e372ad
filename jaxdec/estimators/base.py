"""Online estimators: a distribution over the class, updated after every round."""

from abc import ABC, abstractmethod
from typing import NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PyTree

from jaxdec.core import checks
from jaxdec.core.arithmetic import normalise
from jaxdec.core.bits import largest
from jaxdec.core.shapes import checked_shape, method_name
from jaxdec.core.struct import Struct
from jaxdec.core.types import Tensor
from jaxdec.models.base import ModelClass
from jaxdec.models.records import Feedback

Parameter: TypeAlias = float | Float[Tensor, "*batch"]
"""A numeric parameter of a learner or an estimator: one number, or a batch of settings."""


class Estimator(Struct, ABC):
    """The base class of every rule that keeps a distribution over the models.

    A subclass defines `init`, `update` and `weights`, in JAX, and lists its parameters as annotated
    fields. Its state is any pytree. Pass it as a learner's `estimator`. E2D with such a rule is
    Algorithm 5 of Chen, Mei and Bai, "Unified Algorithms for RL with Decision-Estimation
    Coefficients".

    Example:
        >>> import jaxdec as jd
        >>> class KeepPrior(jd.estimators.Estimator):
        ...     def init(self, models, prior):
        ...         return prior
        ...     def update(self, models, state, policy, feedback):
        ...         return state
        ...     def weights(self, state):
        ...         return state
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> learner = jd.learners.ThompsonSampling(estimator=KeepPrior())
        >>> jd.Agent(learner, models, prior=[0.25, 0.75]).posterior.tolist()
        [0.25, 0.75]
    """

    @abstractmethod
    def init(self, models: ModelClass, prior: Float[Array, " models"]) -> PyTree:
        """Returns the state before any data, from the models' prior weights."""

    @abstractmethod
    def update(
        self, models: ModelClass, state: PyTree, policy: Int[Array, ""], feedback: Feedback
    ) -> PyTree:
        """Returns the state after the policy with this number was played and got `feedback`."""

    @abstractmethod
    def weights(self, state: PyTree) -> Float[Array, " models"]:
        """Returns the current distribution, or all zeros once every model is ruled out."""

    def log_weights(self, state: PyTree) -> Float[Array, " models"]:
        """Returns the weights' logarithms, up to a constant. These need not underflow."""
        return jnp.log(self.weights(state))

    def error_constant(self, models: ModelClass) -> Float[np.ndarray, "*batch"]:
        r"""Returns the constant :math:`C` in a bound on the estimation error.

        With probability :math:`1 - \delta`, the squared :math:`D_{RL}` errors of all rounds must
        sum to at most :math:`C \log(1 / (\mathrm{prior}(\mathrm{truth})\, \delta))`.

        Raises:
            ValueError: If no constant is known. The message names the hypothesis that fails.
        """
        raise ValueError(f"Theorem C.1 needs Tempered Aggregation, not {type(self).__name__}.")


def checked_estimator(estimator: Estimator) -> Estimator:
    checks.instance("estimator", estimator, Estimator, "one such as jd.estimators.Vovk()")
    return estimator


def first_belief(
    estimator: Estimator, models: ModelClass, prior: Float[Array, " models"]
) -> PyTree:
    """Returns what `estimator.init` does, after checking the shape of its weights."""
    return _checked_belief(estimator, "init", models, estimator.init(models, prior))


def next_belief(
    estimator: Estimator,
    models: ModelClass,
    belief: PyTree,
    policy: Int[Array, ""],
    feedback: Feedback,
) -> PyTree:
    """Returns what `estimator.update` does, after checking the shape of its weights."""
    belief = estimator.update(models, belief, policy, feedback)
    return _checked_belief(estimator, "update", models, belief)


def _checked_belief(
    estimator: Estimator, method: str, models: ModelClass, belief: PyTree
) -> PyTree:
    source = f"{method_name(estimator, 'weights')}, after {method_name(estimator, method)},"
    checked_shape(source, estimator.weights(belief), (len(models),), "one weight for each model")
    return belief


def log_likelihoods(
    models: ModelClass, policy: Int[Array, ""], feedback: Feedback
) -> Float[Array, " models"]:
    """Returns what `models.log_likelihood` does, after checking its shape."""
    return checked_shape(
        method_name(models, "log_likelihood"),
        models.log_likelihood(policy, feedback),
        (len(models),),
        "one log-likelihood for each model",
    )


class LogWeights(NamedTuple):
    """Weights over the models, with their logarithms shifted so that the largest is zero."""

    log_weights: Float[Array, " models"]
    weights: Float[Array, " models"]


class ExponentialWeights(Estimator):
    r"""The base class of estimators that multiply each model's weight by exp(score) every round.

    .. math:: \mu_{t+1}(M) \propto \mu_t(M) \exp(\mathrm{score}_t(M))

    A subclass defines only `scores`. The weights are kept as logarithms, so a tiny weight can
    recover, and a weight of zero stays exactly zero.

    Example:
        >>> import jaxdec as jd
        >>> class HalfBayes(jd.estimators.ExponentialWeights):
        ...     def scores(self, models, policy, feedback):
        ...         return models.log_likelihood(policy, feedback) / 2
        >>> models = jd.models.bernoulli_bandit([[0.9, 0.9], [0.1, 0.1]])
        >>> agent = jd.Agent(jd.learners.ThompsonSampling(estimator=HalfBayes()), models)
        >>> arm = agent.act()
        >>> agent.observe(reward=1)
        >>> agent.posterior.round(2).tolist()
        [0.75, 0.25]
    """

    @abstractmethod
    def scores(
        self, models: ModelClass, policy: Int[Array, ""], feedback: Feedback
    ) -> Float[Array, " models"]:
        """Returns what to add to each log-weight. Minus infinity rules a model out for good."""

    def init(self, models: ModelClass, prior: Float[Array, " models"]) -> LogWeights:
        return weights_from_logs(jnp.log(prior))

    def update(
        self, models: ModelClass, state: LogWeights, policy: Int[Array, ""], feedback: Feedback
    ) -> LogWeights:
        scores = self.scores(models, policy, feedback)
        source = method_name(self, "scores")
        checked_shape(source, scores, state.weights.shape, "one score for each model")
        return weights_from_logs(state.log_weights + scores.astype(state.weights.dtype))

    def weights(self, state: LogWeights) -> Float[Array, " models"]:
        return state.weights


def weights_from_logs(log_weights: Float[Array, " models"]) -> LogWeights:
    top = largest(log_weights)
    possible = top > -jnp.inf
    log_weights = log_weights - jnp.where(possible, top, 0)
    return LogWeights(log_weights, jnp.where(possible, normalise(jnp.exp(log_weights)), 0))
