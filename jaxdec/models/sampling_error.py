"""Standard errors from equal batches of Monte Carlo samples."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxdec.models.base import ModelClass

BATCHES = 32


class Estimate(NamedTuple):
    """A Monte Carlo mean. Its standard error is an estimate too, and neither is a bound."""

    mean: np.ndarray
    standard_error: np.ndarray

    @classmethod
    def of(cls, batch_means: Sequence[Any]) -> "Estimate":
        means = np.array(batch_means)
        return cls(means.mean(axis=0), means.std(axis=0, ddof=1) / np.sqrt(len(means)))


def value_standard_error(models: ModelClass) -> float | None:
    """The largest over the models and policies, or None for an exact class."""
    batches = [own.values for own in models.replicates()]
    return float(Estimate.of(batches).standard_error.max()) if batches else None
