"""Insurance against a wrong prior: a second, flat prior that keeps a tenth of the weight.

A truth in the prior's tail is almost never drawn, and so almost never tested. The posterior under
the flat prior follows from the usual one, so a hedge keeps no state. The data decide how much
weight it retains, through the ratio of the two priors' marginal likelihoods.
"""

import math
from abc import ABC, abstractmethod
from typing import Generic, TypeVar

import jax
from jax import Array
from jaxtyping import Float, Key

from jaxdec.core.struct import Struct, select

Posterior = TypeVar("Posterior")

_FLAT_WEIGHT = 0.1
# A flat prior that is made by widening has so many times the variance of the class's own.
WIDENING = 10


class Hedge(Struct, ABC, Generic[Posterior]):
    """A flat prior beside a class's own."""

    @abstractmethod
    def under_flat_prior(self, posterior: Posterior) -> tuple[Posterior, Float[Array, ""]]:
        """Returns the same data's posterior under the flat prior, and its log Bayes factor."""

    def drawn(self, posterior: Posterior, key: Key[Array, ""]) -> Posterior:
        """Returns one of the two posteriors, each with the chance that its prior now has."""
        flat, log_factor = self.under_flat_prior(posterior)
        chance = jax.nn.sigmoid(log_factor + math.log(_FLAT_WEIGHT / (1 - _FLAT_WEIGHT)))
        return select(jax.random.uniform(key, dtype=chance.dtype) < chance, flat, posterior)
