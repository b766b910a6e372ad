"""The disagreement coefficient of a table of functions (Definition F.10)."""

from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

from jaxdec.complexity.measures.functions import checked_scale, checked_table, length_ceiling
from jaxdec.complexity.measures.measure import TIE, Measure, largest, numerical_rank
from jaxdec.core import checks
from jaxdec.solvers.eager import minimax_strategies

# The limits of the exact search.
_MAX_FUNCTIONS = 10
_MAX_POINTS = 16
_MAX_GAMES = 1000
# Past them, local search takes so many turns from each of so many starts.
_TURNS = 3
_STARTS = 6


def disagreement_coefficient(
    functions: ArrayLike,
    scale: float,
    radius: float,
    distribution: ArrayLike | None = None,
    *,
    centred: bool = False,
) -> Measure[Float[np.ndarray, " points"]]:
    r"""Computes the disagreement coefficient of a table of functions.

    It measures how often some function is large at a random point, although that function is small
    on average. For a distribution :math:`\rho` over the points, it is the larger of 1 and

    .. math::

        \sup_{\Delta \ge \Delta_0, \, \varepsilon \ge \varepsilon_0} \frac{\Delta^2}{\varepsilon^2}
        \, \mathbb{P}_{x \sim \rho} \big( \exists f : |f(x)| > \Delta, \;
        \mathbb{E}_\rho [f^2] \le \varepsilon^2 \big).

    This is Definition F.10 of Chen, Mei and Bai, "Unified Algorithms for RL with
    Decision-Estimation Coefficients".

    Args:
        functions: The values of F functions at X points, [F, X], such as a class's `values`.
        scale: The positive number :math:`\Delta_0`.
        radius: The positive number :math:`\varepsilon_0`.
        distribution: The distribution :math:`\rho`, [X]. By default the coefficient is the largest
            over all distributions, as in Lemma F.11.
        centred: As in `decoupling_dimension`.

    Returns:
        A `Measure`, whose witness is the distribution, [X]. It is exact for a given `distribution`.
        The largest is exact for at most 10 functions and 16 points, if it takes at most 1,000
        linear programs. Otherwise it is a bracket.

    Example:
        >>> import jaxdec as jd
        >>> found = jd.measures.disagreement_coefficient([[1, 0], [0, 1]], scale=0.5, radius=0.1)
        >>> round(found.value, 3), found.witness.round(3).tolist()
        (2.0, [0.5, 0.5])
    """
    table, scale = checked_table(functions, centred), checked_scale(scale)
    radius, law = checks.number("radius", checks.positive("radius", radius), least=1e-100), None
    if distribution is not None:
        law = checks.array("distribution", distribution, "points")
        checks.same_shape("distribution", law, "a row of functions", table[0])
        law = checks.distributions("distribution", law)
    tables = (lambda index: table - table[index]) if centred else (lambda _: table)

    def search(index: int) -> Measure[Float[np.ndarray, " points"]]:
        sizes = np.abs(tables(index))
        if law is None:
            found = _supremum(sizes, scale, radius)
        else:
            value = max(_at(sizes, law, scale, radius)[0], 1.0)
            found = Measure(value, value, law)
        return replace(found, reference=index if centred else None)

    centres = range(len(table) if centred else 1)
    return largest([_ceiling(tables(index), scale, radius) for index in centres], search)


def _ceiling(table: Float[np.ndarray, "functions points"], scale: float, radius: float) -> float:
    """Returns an upper bound for all distributions.

    By Markov's inequality each function adds at most one, as does each point and each dimension.
    """
    peak = float(np.abs(table).max())
    rank = int(numerical_rank(table / (peak or 1)))
    return float(max(min(length_ceiling(table, scale), rank, (peak / radius) ** 2), 1))


def _at(
    sizes: Float[np.ndarray, "functions points"],
    law: Float[np.ndarray, " points"],
    scale: float,
    radius: float,
) -> tuple[float, Bool[np.ndarray, " functions"], float]:
    """Returns the supremum for one distribution, with the small functions and the level there.

    It is approached at a function's own radius, as the level rises to one of the sizes.
    """
    squares = sizes**2 @ law
    order = np.argsort(squares)
    peaks = np.maximum.accumulate(sizes[order])
    ranks = np.argsort(-peaks, axis=1)
    levels = np.take_along_axis(peaks, ranks, axis=1)
    values = levels**2 * law[ranks].cumsum(axis=1) / squares[order, None].clip(radius**2)
    values[levels <= scale * (1 + TIE)] = 0
    last, place = np.unravel_index(values.argmax(), values.shape)
    return float(values.max()), squares <= squares[order[last]], float(levels[last, place])


def _supremum(
    sizes: Float[np.ndarray, "functions points"], scale: float, radius: float
) -> Measure[Float[np.ndarray, " points"]]:
    """Returns the largest coefficient over the distributions, or a bracket on it."""
    sizes = np.unique(sizes[(sizes > scale * (1 + TIE)).any(axis=1)], axis=0)
    count, points = sizes.shape
    best, witness = 1.0, np.full(points, 1 / points)
    if not count:
        return Measure(best, best, witness)

    if count <= _MAX_FUNCTIONS and points <= _MAX_POINTS:
        upper = best
        for solved, (ceiling, chosen, level) in enumerate(_cases(sizes, scale, radius)):
            if ceiling <= best * (1 + TIE / 2) or solved == _MAX_GAMES:
                upper = max(upper, ceiling)
                break
            law, bound = _best_law(sizes[chosen], level, radius)
            upper, value = max(upper, bound), _at(sizes, law, scale, radius)[0]
            best, witness = (value, law) if value > best else (best, witness)
        return Measure(best, max(upper, best), witness)

    draws = np.random.default_rng(0).dirichlet(np.full(points, 0.3), _STARTS - 1)
    for law in [witness, *draws]:
        _, chosen, level = _at(sizes, law, scale, radius)
        for _ in range(_TURNS):
            # One function for each point is enough, and the fewer the easier they are kept small.
            costs = np.where(chosen[:, None] & (sizes >= level), (sizes**2 @ law)[:, None], np.inf)
            needed = np.unique(costs.argmin(axis=0)[np.isfinite(costs).any(axis=0)])
            law = _best_law(sizes[needed], level, radius)[0]
            value, chosen, level = _at(sizes, law, scale, radius)
            best, witness = (value, law) if value > best else (best, witness)
    return Measure(best, np.inf, witness)


def _cases(
    sizes: Float[np.ndarray, "functions points"], scale: float, radius: float
) -> list[tuple[float, Bool[np.ndarray, " functions"], float]]:
    """Lists the sets of small functions and the levels that can attain the supremum.

    Each comes after a bound on its value, and the highest bounds come first. Every function of a
    set must be the only one to reach the level at some point.
    """
    sets = (np.arange(1, 2 ** len(sizes))[:, None] >> np.arange(len(sizes))) % 2 == 1
    peaks, cases = (sets[..., None] * sizes).max(axis=1), []
    for level in np.unique(sizes[sizes > scale * (1 + TIE)]):
        large = (sizes >= level).astype(float)
        needed = (sets @ large == 1) @ large.T > 0
        kept = (needed | ~sets).all(axis=1) & (peaks == level).any(axis=1)
        by_point = ((peaks[kept] >= level) * (level / peaks[kept].clip(level)) ** 2).sum(axis=1)
        by_function = sets[kept] @ (level / np.where(large, sizes, np.inf).min(axis=1)) ** 2
        ceilings = np.minimum(by_point, by_function).clip(max=(level / radius) ** 2)
        pairs = zip(ceilings.tolist(), sets[kept], strict=True)
        cases += [(ceiling, chosen, float(level)) for ceiling, chosen in pairs]
    return sorted(cases, key=lambda case: -case[0])


def _best_law(
    sizes: Float[np.ndarray, "chosen points"], level: float, radius: float
) -> tuple[Float[np.ndarray, " points"], float]:
    """Returns the best distribution for these small functions and this level, and a bound on it.

    It lies on the points where one of them reaches the level, and minimises their largest radius.
    """
    reached, law = (sizes >= level).any(axis=0), np.zeros(sizes.shape[1])
    squares = (sizes[:, reached] / level) ** 2
    law[reached], weights = minimax_strategies(squares)
    return law, 1 / max(float((weights @ squares).min()), (radius / level) ** 2)
