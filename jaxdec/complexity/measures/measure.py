"""What every measure returns, and how the largest of several is found."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from jaxdec.core.bracket import Bracket
from jaxdec.models.coverage import FINITE_CLASS

# Numbers this close, relative to their size, are equal but for rounding.
TIE = 1e-9
_MAX_SEARCHES = 64  # after so many give only a bracket, the other candidates keep their ceilings

Witness = TypeVar("Witness")


@dataclass(frozen=True, eq=False)
class Measure(Bracket, Generic[Witness]):
    """A measure of complexity, as two bounds and a witness that attains the lower one.

    The bounds hold but for rounding. If they agree to about nine digits, the result is `converged`
    and `value` is the measure. For an array of gammas, every field that is not None is an array,
    whose leading axes are those of `gamma`.

    Attributes:
        lower: A lower bound, which `witness` attains unless the function says otherwise.
        witness: The distribution, sequence or matrix that was found. Each function says what its
            witness is.
        reference: The number of the model or function that the witness is for, or None if the
            measure has no reference. Where a function's own `reference` is left out, the measure is
            the largest over all the models, and this says which attains it.
        step: The step that the witness is for, counted from 0, or None if the measure has no steps.

    Example:
        >>> import jaxdec as jd
        >>> found = jd.measures.eluder_dimension([[1, 0], [0, 1]], scale=0.5)
        >>> found.lower, found.upper, found.converged, found.value
        (2, 2, True, 2)
    """

    witness: Witness = field(repr=False)
    reference: int | Int[np.ndarray, " *batch"] | None = None
    step: int | Int[np.ndarray, " *batch"] | None = None
    converged: bool | Bool[np.ndarray, " *batch"] = field(init=False)
    covers: str = field(default=FINITE_CLASS, kw_only=True)

    def __post_init__(self) -> None:
        agree = self.upper <= self.lower + TIE * np.maximum(np.abs(self.lower), 1e-2)
        object.__setattr__(self, "converged", agree if np.ndim(agree) else bool(agree))

    @property
    def value(self) -> float | Float[np.ndarray, " *batch"]:
        """The measure itself.

        Raises:
            ValueError: If it is not `converged` everywhere. Use `lower` and `upper` instead.
        """
        if not np.all(self.converged):
            lower, upper = (
                np.ravel(end)[np.argmin(self.converged)] for end in (self.lower, self.upper)
            )
            raise ValueError(
                f"This is too large to find exactly. Use its bounds, lower ({lower:g}) "
                f"and upper ({upper:g})."
            )
        return self.lower


def at_each(
    gammas: Float[np.ndarray, " *batch"], measure: Callable[[float], Measure[np.ndarray]]
) -> Measure[np.ndarray]:
    """Returns `measure` at one gamma, or its results at an array of them, stacked by field."""
    if not gammas.ndim:
        return measure(float(gammas))
    found = [measure(float(gamma)) for gamma in gammas.flat]

    def stacked(name: str) -> np.ndarray:
        entries = np.array([getattr(each, name) for each in found])
        return entries.reshape(gammas.shape + entries.shape[1:])

    places = {
        name: stacked(name) for name in ("reference", "step") if getattr(found[0], name) is not None
    }
    ends = stacked("lower"), stacked("upper")
    return Measure(*ends, stacked("witness"), places.get("reference"), places.get("step"))


def largest(
    ceilings: Sequence[float] | Shaped[np.ndarray, " candidates"],
    search: Callable[[int], Measure[Witness]],
) -> Measure[Witness]:
    """Returns the largest of several measures.

    `search(i)` finds measure i, and `ceilings[i]` is a cheap upper bound on it. The highest
    ceilings are searched first, so that most of the others can be skipped.
    """
    best, upper, inexact = None, -np.inf, 0
    for index in np.argsort(-np.asarray(ceilings), kind="stable"):
        if best is not None and (ceilings[index] <= best.lower or inexact >= _MAX_SEARCHES):
            upper = max(upper, ceilings[index])
            break
        found = search(int(index))
        upper = max(upper, min(float(found.upper), ceilings[index]))
        inexact += not found.converged
        best = found if best is None or found.lower > best.lower else best
    assert best is not None
    upper = max(upper, float(best.lower))
    return replace(best, upper=int(upper) if isinstance(best.upper, int) else float(upper))


def largest_over_steps(
    references: Int[np.ndarray, " references"],
    ceilings: Sequence[Sequence[float] | Shaped[np.ndarray, " steps"]],
    search: Callable[[int, int], Measure[Witness]],
) -> Measure[Witness]:
    """Returns the `largest` of `search(model, step)`. Each reference has a row of ceilings."""

    def at(index: int) -> Measure[Witness]:
        place, step = divmod(index, len(ceilings[0]))
        model = int(references[place])
        return replace(search(model, step), reference=model, step=step)

    return largest(np.array(ceilings).ravel(), at)


def largest_rank(
    references: Int[np.ndarray, " references"], matrices: Callable[[int], Iterable[np.ndarray]]
) -> Measure[Float[np.ndarray, "rows columns"]]:
    """Returns the largest rank of any reference's matrix at any step, with that as its witness."""
    ranks = np.array([[numerical_rank(each) for each in matrices(model)] for model in references])
    place, step = divmod(int(ranks.argmax()), ranks.shape[1])
    model, rank = int(references[place]), int(ranks.max())
    return Measure(rank, rank, list(matrices(model))[step], model, step)


def numerical_rank(
    matrices: Float[np.ndarray, "*batch rows columns"],
) -> Int[np.ndarray, " *batch"]:
    """Counts the singular values above 1e-9, for matrices with entries up to about one."""
    return (np.linalg.svd(matrices, compute_uv=False) > TIE).sum(axis=-1)
