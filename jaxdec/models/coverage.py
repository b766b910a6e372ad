"""What a class's results hold for: all its models, a sample of them, or Monte Carlo estimates."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxdec.models.base import ModelClass

Models = TypeVar("Models", bound=ModelClass)

FINITE_CLASS = "finite class"
LISTED_POLICIES = "listed policies"
ALL_POLICIES = "all policies"
ESTIMATES = "Monte Carlo estimates"
_MARK = "_is_sample_of_infinite_class"
# Standard errors come from the spread between so many equal batches of the samples.
BATCHES = 32


def coverage(models: ModelClass) -> str:
    """Returns what bounds cover that come from this class's own tables."""
    if models.replicates():
        return ESTIMATES
    return FINITE_CLASS if models.policy_list() is None else LISTED_POLICIES


def as_sample(models: Models) -> Models:
    """Returns a copy of `models` that is marked as a sample of an infinite class.

    The mark is not a field, so it is no part of a stored experiment's identity. Like the names, it
    survives `replace` and is lost inside JAX transformations.
    """
    marked = models.replace()
    vars(marked)[_MARK] = True
    return marked


def is_sample(models: ModelClass) -> bool:
    return _MARK in vars(models)


class Estimate(NamedTuple):
    """A Monte Carlo mean with its standard error. Both are estimates, and neither is a bound.

    Attributes:
        mean: The mean over all the samples.
        standard_error: The standard error of each entry of `mean`, from the spread between 32 equal
            batches of the samples.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.random_nonlinear_control(2, samples=32)
        >>> mean, standard_error = models.value_estimates()
        >>> mean.shape == standard_error.shape == models.shape
        True
    """

    mean: Float[np.ndarray, " *shape"]
    standard_error: Float[np.ndarray, " *shape"]

    @classmethod
    def of(cls, batch_means: Sequence[ArrayLike]) -> "Estimate":
        """Returns the estimate from the means of equal, independent batches."""
        means = np.array(batch_means)
        return cls(means.mean(axis=0), means.std(axis=0, ddof=1) / np.sqrt(len(means)))


def value_standard_error(models: ModelClass) -> float | None:
    """Returns the largest standard error of any value, or None for an exact class."""
    batches = [batch.values for batch in models.replicates()]
    return float(Estimate.of(batches).standard_error.max()) if batches else None
