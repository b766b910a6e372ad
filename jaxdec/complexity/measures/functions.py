"""Measures of a class of functions, given as a table (Definitions 23, F.3 and F.4)."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxdec.complexity.measures.measure import TIE, Measure, largest
from jaxdec.complexity.measures.quadratic import Quadratic
from jaxdec.core import checks

_MOST_ENTRIES = 2**26
# For one table: the operations of a search for sequences, and the sets that it keeps at a length.
_MOST_OPERATIONS = 2**27
_FEWEST_SETS, _MOST_SETS = 4, 4096
_MOST_SCALES = {True: 4096, False: 12}  # by whether every set of points can be kept


class Independent(NamedTuple):
    """Function `functions[i]` exceeds `scale` at `points[i]`, and is small at the other points."""

    functions: np.ndarray
    points: np.ndarray
    scale: float


def decoupling_dimension(
    functions: ArrayLike,
    gamma: float,
    distributions: ArrayLike | None = None,
    *,
    centred: bool = False,
) -> Measure:
    """The witness is a distribution [F, Q] over pairs of a function and a distribution.

    Args:
        functions: [F, X], such as a bandit class's `values`.
        distributions: [Q, X]. By default all of them, for which the point masses suffice.
        centred: Whether to subtract one of the functions, the worst, from all.
    """
    table = _checked_table(functions, centred)
    gamma = checks.number("gamma", checks.positive("gamma", gamma))
    laws = None
    if distributions is not None:
        laws = checks.array("distributions", distributions, "distributions, points")
        if laws.shape[1] != table.shape[1]:
            raise ValueError(
                f"distributions has {laws.shape[1]} points, but functions has {table.shape[1]}."
            )
        laws = checks.distributions("distributions", laws)
        checks.memory("The pairs", 400.0 * len(table) * len(laws), "Use fewer distributions.")
    if not centred:
        return decoupled(decoupling_problem(table, laws), gamma)
    return largest(
        [gamma * decoupling_problem(table - own, laws).ceiling(gamma) for own in table],
        lambda own: replace(
            decoupled(decoupling_problem(table - table[own], laws), gamma), reference=own
        ),
    )


def eluder_dimension(functions: ArrayLike, scale: float, *, centred: bool = False) -> Measure:
    """The longest sequence in which each function is large at its point, and small at earlier ones.

    The witness has the sequence's `functions`, `points` and `scale`, which is at least the one
    given. The other arguments are as in `decoupling_dimension`.
    """
    return _longest_of(_checked_table(functions, centred), scale, centred, star=False)


def star_number(functions: ArrayLike, scale: float, *, centred: bool = False) -> Measure:
    """As `eluder_dimension`, but each function is small at all of the other points."""
    return _longest_of(_checked_table(functions, centred), scale, centred, star=True)


def decoupling_problem(functions: np.ndarray, laws: np.ndarray | None) -> Quadratic:
    means, squares = (own if laws is None else own @ laws.T for own in (functions, functions**2))
    return Quadratic(means, squares, *np.indices(means.shape).reshape(2, -1))


def decoupled(problem: Quadratic, gamma: float) -> Measure:
    found = problem.maximum(gamma)
    return Measure(
        gamma * found.lower, gamma * found.upper, found.witness.reshape(problem.table.shape)
    )


def checked_scale(scale: Any) -> float:
    return checks.number("scale", checks.positive("scale", scale))


def length_ceiling(table: np.ndarray, scale: float) -> int:
    """A sequence repeats no function and no point."""
    large = np.abs(table) > scale * (1 + TIE)
    return int(min(large.any(axis=0).sum(), large.any(axis=1).sum()))


def longest(table: np.ndarray, scale: float, *, star: bool) -> Measure:
    """Only the scales just below an entry's size need trying. Sizes within 1e-9 count as equal."""
    rows, columns = (np.sort(np.unique(np.abs(table), True, axis=own)[1]) for own in (0, 1))
    sizes = np.abs(table[rows][:, columns])
    levels = np.unique(sizes[sizes > scale * (1 + TIE)])
    levels = levels[np.diff(levels, prepend=0) > TIE * levels] * (1 - TIE)
    # For each level, the functions and the points that reach it.
    ceilings = np.minimum(
        *(len(top) - np.sort(top).searchsorted(levels) for top in (sizes.max(0), sizes.max(1)))
    )
    most = _MOST_SCALES[2 ** sizes.shape[1] * sizes.size <= _MOST_OPERATIONS // 64]
    chosen = np.unique(np.linspace(0, len(levels) - 1, min(most, len(levels))).round().astype(int))
    work = max(min(len(chosen), 64), 1) * sizes.size * min(sizes.shape) * (8 if star else 1)
    width = int(np.clip(_MOST_OPERATIONS // work, _FEWEST_SETS, _MOST_SETS))
    best = Independent(np.zeros(0, int), np.zeros(0, int), scale)
    for index in chosen:
        if ceilings[index] > len(best.points):
            points, complete = _longest_at(sizes, levels[index], star, width)
            ceilings[index] = len(points) if complete else ceilings[index]
            if len(points) > len(best.points):
                functions = _functions_for(sizes, points, levels[index], star)
                best = Independent(rows[functions], columns[points], float(levels[index]))
    return Measure(len(best.points), int(ceilings.max(initial=0)), best)


def _longest_of(table: np.ndarray, scale: Any, centred: bool, *, star: bool) -> Measure:
    scale = checked_scale(scale)
    if not centred:
        return longest(table, scale, star=star)
    return largest(
        [length_ceiling(table - own, scale) for own in table],
        lambda own: replace(longest(table - table[own], scale, star=star), reference=own),
    )


def _longest_at(sizes: np.ndarray, level: float, star: bool, width: int) -> tuple[np.ndarray, bool]:
    """A longest sequence of points, and whether the search kept every set of points on its way."""
    large = sizes > level
    squares, large = sizes[large.any(axis=1)] ** 2, large[large.any(axis=1)]
    sequences, held = np.zeros((1, 0), int), np.zeros((1, sizes.shape[1]), bool)
    complete, loads = True, np.zeros((1, len(squares)))
    while True:
        parents, added = np.nonzero(((loads <= level**2) @ large.astype(np.float32) > 0) & ~held)
        grown = held[parents] | (added[:, None] == np.arange(held.shape[1]))
        packed = np.packbits(grown, axis=1)
        kept = np.unique(packed.view(f"V{packed.shape[1]}"), return_index=True)[1]
        # Sets that leave many functions small are the likeliest to grow.
        if len(kept) > width:
            complete, kept = False, np.random.default_rng(0).permutation(kept)[: 16 * width]
            room = (loads[parents[kept]] + squares.T[added[kept]] <= level**2).sum(axis=1)
            kept = kept[np.argsort(-room, kind="stable")[:width]]
        longer = np.column_stack([sequences[parents[kept]], added[kept]])
        heavier = loads[parents[kept]] + squares.T[added[kept]]
        valid = np.ones(len(kept), bool)
        for points in longer.T[: -1 if star else 0]:
            valid &= (large.T[points] & (heavier - squares.T[points] <= level**2)).any(axis=1)
        if not valid.any():
            return sequences[0], complete
        sequences, held, loads = longer[valid], grown[kept[valid]], heavier[valid]


def _functions_for(sizes: np.ndarray, points: np.ndarray, level: float, star: bool) -> np.ndarray:
    """For each point, the function that is large there and smallest at the others."""
    own, count = sizes[:, points], len(points)
    others = 1 - np.eye(count) if star else np.tri(count, k=-1)
    return np.where(own > level, own**2 @ others.T, np.inf).argmin(axis=0)


def _checked_table(functions: Any, centred: Any) -> np.ndarray:
    if hasattr(functions, "policy_values"):
        raise ValueError("functions is a model class, but must be a table. Pass its values.")
    table = checks.array("functions", functions, "functions, points")
    if table.size * (len(table) if checks.flag("centred", centred) else 16) > _MOST_ENTRIES:
        raise ValueError(
            f"functions has shape {table.shape}, which is too large to search. Use fewer of them, "
            "or subtract one yourself in place of centred=True."
        )
    return table
