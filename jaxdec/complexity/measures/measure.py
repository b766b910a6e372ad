"""What every measure returns, and how the largest of several is found."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jaxdec.models.arguments import model_number
from jaxdec.models.base import ModelClass

# Numbers this close, relative to their size, are equal but for rounding.
TIE = 1e-9
_MOST_SEARCHES = 64


@dataclass(frozen=True, eq=False)
class Measure:
    """`lower` and `upper` bound the measure, but for rounding, and `witness` attains `lower`.

    Attributes:
        reference, step: The model and the step, from 0, that the witness is for, if there are any.
    """

    lower: float
    upper: float
    witness: Any = field(repr=False)
    reference: int | None = None
    step: int | None = None

    @property
    def exact(self) -> bool:
        return bool(self.upper - self.lower <= TIE * max(abs(self.lower), 1e-2))

    @property
    def value(self) -> float:
        """The measure, if it is exact."""
        if not self.exact:
            raise ValueError(
                f"This is too large to find exactly. Use its bounds, lower ({self.lower:g}) "
                f"and upper ({self.upper:g})."
            )
        return self.lower


def largest(ceilings: Sequence[float] | np.ndarray, search: Callable[[int], Measure]) -> Measure:
    """The largest of several measures, given cheap upper bounds. The most promising go first."""
    best, upper, inexact = None, -np.inf, 0
    for index in np.argsort(-np.asarray(ceilings), kind="stable"):
        if best is not None and (ceilings[index] <= best.lower or inexact >= _MOST_SEARCHES):
            upper = max(upper, ceilings[index])
            break
        found = search(int(index))
        upper, inexact = max(upper, min(found.upper, ceilings[index])), inexact + (not found.exact)
        best = found if best is None or found.lower > best.lower else best
    assert best is not None
    return replace(best, upper=type(best.upper)(max(upper, best.lower)))


def reference_numbers(reference: Any, models: ModelClass) -> np.ndarray:
    """The one model named, or else all of them."""
    if reference is None:
        return np.arange(len(models))
    return np.array([model_number("reference", reference, models)])


def numerical_rank(matrices: np.ndarray) -> np.ndarray:
    """The singular values above 1e-9, for matrices whose entries are at most about one."""
    return (np.linalg.svd(matrices, compute_uv=False) > TIE).sum(axis=-1)
