"""Insurance against a wrong prior: a second, flat prior that keeps a tenth of the weight."""

import math
from abc import ABC, abstractmethod
from typing import Generic, Self, TypeVar

import jax
import numpy as np
from jax import Array
from jaxtyping import Float, Key

from jaxdec.core.struct import Struct, select

Posterior = TypeVar("Posterior")
Weights = TypeVar("Weights", Array, np.ndarray)

FLAT_WEIGHT = 0.1
"""The weight of the flat prior before any data."""
WIDENING = 10
"""A flat prior that is made by widening has so many times the variance of the class's own."""


class Hedge(Struct, ABC, Generic[Posterior]):
    """The flat prior of a continuous class.

    A truth in the prior's tail is almost never drawn, and so almost never tested. The posterior
    under the flat prior follows from the usual one, so a hedge keeps no state. The data decide how
    much weight it retains, through the ratio of the two priors' marginal likelihoods.
    """

    @abstractmethod
    def under_flat_prior(self, posterior: Posterior) -> tuple[Posterior, Float[Array, ""]]:
        """Returns the same data's posterior under the flat prior, and its log Bayes factor."""

    def fading_sooner(self) -> Self:
        """Returns a hedge that costs less, if the data cannot tell this one when to fade."""
        return self

    def drawn(self, posterior: Posterior, key: Key[Array, ""]) -> Posterior:
        """Returns one of the two posteriors, each with the chance that its prior now has."""
        flat, log_factor = self.under_flat_prior(posterior)
        chance = jax.nn.sigmoid(log_factor + math.log(FLAT_WEIGHT / (1 - FLAT_WEIGHT)))
        return select(jax.random.uniform(key, dtype=chance.dtype) < chance, flat, posterior)


def hedged_weights(prior: Weights) -> Weights:
    """Returns a finite class's prior, with the weight that a hedge takes spread evenly."""
    return (1 - FLAT_WEIGHT) * prior + FLAT_WEIGHT / len(prior)
