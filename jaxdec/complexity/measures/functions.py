"""Measures of a class of functions, given as a table (Definitions 23, F.3 and F.4)."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from jaxdec.complexity.measures.measure import TIE, Measure, at_each, largest
from jaxdec.complexity.measures.quadratic import Quadratic
from jaxdec.complexity.references import evenly_spaced
from jaxdec.core import checks

_MAX_ENTRIES = 2**26
_MAX_OPERATIONS = 2**27  # of the search for sequences in one table
# That search keeps so many sets of points at each length.
_MIN_SETS = 4
_MAX_SETS = 4096
_MAX_SCALES = 12
_MAX_SCALES_IF_SMALL = 4096  # if every set of points can be kept


class IndependentSequence(NamedTuple):
    """The witness of an eluder dimension or a star number.

    Function `functions[i]` exceeds `scale` in size at `points[i]`. Its squares sum to at most the
    square of `scale` over the earlier points, or over all the other points for a star number.

    Attributes:
        functions: The functions' rows in the table, [length].
        points: The points' columns in the table, [length].
        scale: The scale at which this holds, which is at least the one that was asked for.

    Example:
        >>> import jaxdec as jd
        >>> witness = jd.measures.eluder_dimension([[0, 1], [1, 1]], scale=0.5).witness
        >>> witness.functions.tolist(), witness.points.tolist()
        ([1, 0], [0, 1])
    """

    functions: Int[np.ndarray, " length"]
    points: Int[np.ndarray, " length"]
    scale: float


def decoupling_dimension(
    functions: ArrayLike,
    gamma: ArrayLike,
    distributions: ArrayLike | None = None,
    *,
    centred: bool = False,
) -> Measure[Float[np.ndarray, "*batch functions distributions"]]:
    r"""Computes the decoupling dimension of a table of functions.

    It measures how large a function can be under a distribution that is chosen with it, when it is
    small under a distribution that is drawn independently:

    .. math::

        \sup_{\nu \in \Delta(\mathcal{F} \times \mathcal{Q})}
        \gamma \, \mathbb{E}_{(f, q) \sim \nu} \mathbb{E}_{x \sim q} [f(x)]
        - \gamma^2 \, \mathbb{E}_{f \sim \nu} \mathbb{E}_{q \sim \nu, \, x \sim q} [f(x)^2].

    This is Definition 23 of Chen, Mei and Bai, "Unified Algorithms for RL with Decision-Estimation
    Coefficients".

    Args:
        functions: The values of F functions at X points, [F, X], such as a class's `values`.
        gamma: The positive number :math:`\gamma`, or an array of them.
        distributions: Q distributions over the points, [Q, X]. The default is all distributions,
            for which the X point masses suffice.
        centred: Whether to subtract one of the functions from all, and return the largest result
            over that choice.

    Returns:
        A `Measure`, whose witness is the distribution :math:`\nu`, [F, Q]. It is exact when there
        are at most 512 pairs, and 40,000 sets of them to try. Otherwise it is a bracket.

    Example:
        >>> import jaxdec as jd
        >>> found = jd.measures.decoupling_dimension([[1, 0], [0, 1]], gamma=1)
        >>> round(found.value, 3), found.witness.round(3).tolist()
        (0.5, [[0.5, 0.0], [0.0, 0.5]])
    """
    table = checked_table(functions, centred)
    gammas = checks.positive("gamma", gamma)
    laws = None
    if distributions is not None:
        laws = checks.array("distributions", distributions, "distributions, points")
        if laws.shape[1] != table.shape[1]:
            raise ValueError(
                f"distributions has {laws.shape[1]} points, but functions has {table.shape[1]}."
            )
        laws = checks.distributions("distributions", laws)
        checks.memory("The pairs", 400.0 * len(table) * len(laws), "Use fewer distributions.")

    def at(gamma: float) -> Measure[Float[np.ndarray, "functions distributions"]]:
        if not centred:
            return decoupled(decoupling_problem(table, laws), gamma)
        return largest(
            [gamma * decoupling_problem(table - centre, laws).ceiling(gamma) for centre in table],
            lambda index: replace(
                decoupled(decoupling_problem(table - table[index], laws), gamma), reference=index
            ),
        )

    return at_each(gammas, at)


def eluder_dimension(
    functions: ArrayLike, scale: float, *, centred: bool = False
) -> Measure[IndependentSequence]:
    r"""Computes the eluder dimension of a table of functions.

    It is the length of the longest sequence of functions and points in which each function is large
    at its own point, and small at the earlier ones. For some :math:`\Delta` of at least `scale`,
    and every i,

    .. math:: |f_i(x_i)| > \Delta, \qquad \sum_{j < i} f_i(x_j)^2 \le \Delta^2.

    This is Definition F.3 of Chen, Mei and Bai, "Unified Algorithms for RL with Decision-Estimation
    Coefficients".

    Args:
        functions: The values of F functions at X points, [F, X], such as a class's `values`.
        scale: The least :math:`\Delta`, a positive number.
        centred: As in `decoupling_dimension`.

    Returns:
        A `Measure`, whose witness is an `IndependentSequence`. It is exact for up to about a dozen
        points, or when the sequence found meets the upper bound. Otherwise it is a bracket.

    Example:
        >>> import jaxdec as jd
        >>> thresholds = [[1, 1, 1], [0, 1, 1], [0, 0, 1]]
        >>> jd.measures.eluder_dimension(thresholds, scale=0.5).value
        3
    """
    return _longest_of(checked_table(functions, centred), scale, centred, star=False)


def star_number(
    functions: ArrayLike, scale: float, *, centred: bool = False
) -> Measure[IndependentSequence]:
    r"""Computes the star number of a table of functions.

    It is the length of the longest sequence of functions and points in which each function is large
    at its own point, and small at all the others. For some :math:`\Delta` of at least `scale`, and
    every i,

    .. math:: |f_i(x_i)| > \Delta, \qquad \sum_{j \ne i} f_i(x_j)^2 \le \Delta^2.

    This is Definition F.4 of Chen, Mei and Bai, "Unified Algorithms for RL with Decision-Estimation
    Coefficients". It is never above the `eluder_dimension`.

    Args:
        functions, scale, centred: As in `eluder_dimension`.

    Returns:
        A `Measure`, as for `eluder_dimension`.

    Example:
        >>> import jaxdec as jd
        >>> thresholds = [[1, 1, 1], [0, 1, 1], [0, 0, 1]]
        >>> jd.measures.star_number(thresholds, scale=0.5).value
        1
    """
    return _longest_of(checked_table(functions, centred), scale, centred, star=True)


def decoupling_problem(
    functions: Float[np.ndarray, "functions points"],
    laws: Float[np.ndarray, "distributions points"] | None,
) -> Quadratic:
    """Returns the problem whose items are the pairs of a function and one of `laws`.

    If `laws` is None, they are the point masses.
    """
    means, squares = (
        table if laws is None else table @ laws.T for table in (functions, functions**2)
    )
    return Quadratic(means, squares, *np.indices(means.shape).reshape(2, -1))


def decoupled(
    problem: Quadratic, gamma: float
) -> Measure[Float[np.ndarray, "functions distributions"]]:
    """Returns the decoupling dimension, from the result of `decoupling_problem`."""
    found = problem.maximum(gamma)
    return Measure(
        gamma * found.lower, gamma * found.upper, found.witness.reshape(problem.table.shape)
    )


def checked_scale(scale: object) -> float:
    return checks.number("scale", checks.positive("scale", scale))


def length_ceiling(table: Float[np.ndarray, "functions points"], scale: float) -> int:
    """Returns an upper bound on a sequence's length, since it repeats no function or point."""
    large = np.abs(table) > scale * (1 + TIE)
    return int(min(large.any(axis=0).sum(), large.any(axis=1).sum()))


def longest(
    table: Float[np.ndarray, "functions points"], scale: float, *, star: bool
) -> Measure[IndependentSequence]:
    """Returns the eluder dimension of a valid table, or its star number if `star` is set.

    Only the scales just below an entry's size need trying. Sizes within 1e-9 count as equal.
    """
    rows, columns = (np.sort(np.unique(np.abs(table), True, axis=axis)[1]) for axis in (0, 1))
    sizes = np.abs(table[rows][:, columns])
    levels = np.unique(sizes[sizes > scale * (1 + TIE)])
    levels = levels[np.diff(levels, prepend=0) > TIE * levels] * (1 - TIE)
    # For each level, the functions and the points that reach it.
    ceilings = np.minimum(
        *(len(top) - np.sort(top).searchsorted(levels) for top in (sizes.max(0), sizes.max(1)))
    )
    is_small = 2 ** sizes.shape[1] * sizes.size <= _MAX_OPERATIONS // 64
    chosen = evenly_spaced(len(levels), _MAX_SCALES_IF_SMALL if is_small else _MAX_SCALES)
    work = max(min(len(chosen), 64), 1) * sizes.size * min(sizes.shape) * (8 if star else 1)
    width = int(np.clip(_MAX_OPERATIONS // work, _MIN_SETS, _MAX_SETS))
    best = IndependentSequence(np.zeros(0, int), np.zeros(0, int), scale)
    for index in chosen:
        if ceilings[index] > len(best.points):
            points, complete = _longest_at(sizes, levels[index], star, width)
            ceilings[index] = len(points) if complete else ceilings[index]
            if len(points) > len(best.points):
                functions = _functions_for(sizes, points, levels[index], star)
                best = IndependentSequence(rows[functions], columns[points], float(levels[index]))
    return Measure(len(best.points), int(ceilings.max(initial=0)), best)


def _longest_of(
    table: Float[np.ndarray, "functions points"], scale: object, centred: bool, *, star: bool
) -> Measure[IndependentSequence]:
    """Returns the same as `longest`, or with `centred` the largest over the centres."""
    scale = checked_scale(scale)
    if not centred:
        return longest(table, scale, star=star)
    return largest(
        [length_ceiling(table - centre, scale) for centre in table],
        lambda index: replace(longest(table - table[index], scale, star=star), reference=index),
    )


def _longest_at(
    sizes: Float[np.ndarray, "functions points"], level: float, star: bool, width: int
) -> tuple[Int[np.ndarray, " length"], bool]:
    """Returns the longest sequence of points found, and whether the search was complete.

    It grows all sequences a point at a time, and keeps at most `width` sets of points. A function's
    load is the sum of its squares over a set.
    """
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


def _functions_for(
    sizes: Float[np.ndarray, "functions points"],
    points: Int[np.ndarray, " length"],
    level: float,
    star: bool,
) -> Int[np.ndarray, " length"]:
    """Returns, for each point, the function that is large there and smallest at the others."""
    at_points, count = sizes[:, points], len(points)
    others = 1 - np.eye(count) if star else np.tri(count, k=-1)
    return np.where(at_points > level, at_points**2 @ others.T, np.inf).argmin(axis=0)


def checked_table(functions: object, centred: object) -> Float[np.ndarray, "functions points"]:
    if hasattr(functions, "policy_values"):
        raise ValueError("functions is a model class, but must be a table. Pass its values.")
    table = checks.array("functions", functions, "functions, points")
    if table.size * (len(table) if checks.flag("centred", centred) else 16) > _MAX_ENTRIES:
        raise ValueError(
            f"functions has shape {table.shape}, which is too large to search. Use fewer of them, "
            "or subtract one yourself in place of centred=True."
        )
    return table
