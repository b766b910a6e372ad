"""Vovk's aggregating algorithm under log loss."""

from jax import Array

from jaxdec.estimators.base import ExponentialWeights
from jaxdec.models.base import Feedback, ModelClass


class Vovk(ExponentialWeights):
    """The exact Bayesian posterior, under the full law of observations and rewards."""

    def scores(self, models: ModelClass, policy: Array, feedback: Feedback) -> Array:
        return models.log_likelihood(policy, feedback)
