"""The largest DEC of a continuous class over all references.

For a whole class, single models are the hardest references. A mixture's centre is a model of the
class, in means or in roots of chances, and is no farther from any model than the mixture is.
"""

import math
from dataclasses import dataclass, replace
from typing import cast

import jax
import numpy as np
from jaxtyping import Float

from jaxdec.complexity.continuous import bounds
from jaxdec.complexity.continuous.draws import Sample
from jaxdec.complexity.continuous.whole import WholeClass
from jaxdec.complexity.worst_case.ascent import Ascent
from jaxdec.complexity.worst_case.search import WorstCase
from jaxdec.complexity.worst_case.supremum import Finding, Supremum
from jaxdec.core import checks
from jaxdec.core.resources import Resources
from jaxdec.models.continuous.base import ContinuousClass, Span
from jaxdec.objectives.continuous.span import Basis
from jaxdec.objectives.divergence import Divergence
from jaxdec.objectives.goals.base import Goal
from jaxdec.solvers.eager import warn_if_wide

# A solve costs the cube of the number of arms, and one search may cost so much in all.
_SEARCH_COST, _MIN_SOLVES = 2**30, 4
_NEGLIGIBLE = 1e-6  # as a share of the value

_basis = jax.jit(Basis.of)


def continuous_worst_case(
    models: ContinuousClass,
    gammas: Float[np.ndarray, " *batch"],
    goal: Goal,
    divergence: Divergence,
    mixture: bool,
    ascent: Ascent,
    atol: float,
    resources: Resources,
    *,
    norm_bound: object = None,
    draws: object = None,
) -> WorstCase:
    """Brackets the worst case of the whole class, or bounds it from below if it is solved on draws.

    For a whole class the witness is one model's parameters. Otherwise it is weights on the draws,
    which `ascent.seed` decides.
    """
    if draws is not None or models.region() is None:
        sample = Sample.checked(
            models,
            goal,
            divergence,
            mixture,
            resources,
            norm_bound=norm_bound,
            draws=draws,
            seed=ascent.seed,
        )
        weights, found = sample.hardest(gammas, ascent)
        return WorstCase.of(found, found.upper, weights, np.full(gammas.shape, "none")[()], atol)

    whole = WholeClass.checked(models, goal, divergence, norm_bound, resources)
    with whole.resources.in_use():
        size = 16.0 * gammas.size * whole.arms * whole.parameters
        checks.memory("The witnesses", size, "Use fewer values of gamma.")
    _, upper, references, names, _ = _WholeSupremum(whole, ascent).search(gammas)
    solution = warn_if_wide(whole.solve(gammas, references))
    return WorstCase.of(
        solution, cast(np.ndarray, upper), references, cast(np.ndarray, names), atol
    )


@dataclass(frozen=True)
class _WholeSupremum(Supremum):
    whole: WholeClass
    ascent: Ascent

    grows_with_price = False

    def first_findings(self, prices: Float[np.ndarray, " prices"]) -> list[Finding]:
        return _findings(self.whole, prices.tolist(), self.ascent)


def _findings(whole: WholeClass, gammas: list[float], ascent: Ascent) -> list[Finding]:
    if not isinstance(whole.region, Span):
        hellinger = whole.divergence == "hellinger"
        cases = [bounds.box_worst_case(whole.arms, gamma, hellinger) for gamma in gammas]
        return [
            Finding.proved({"equal arms": value}, np.full(whole.arms, mean))
            for value, mean in cases
        ]
    features = np.asarray(whole.region.features)
    if whole.norm_bound is not None:
        dimension = bounds.dimension_bound(features)
        return [
            _in_ball(whole, features, whole.norm_bound, dimension, gamma, ascent)
            for gamma in gammas
        ]
    # A free theta has no scale, so its worst case and its witness are proportional to 1 / gamma.
    free = _when_free(whole, features, ascent)
    return [
        free._replace(upper=_divided(free.upper, gamma), reference=free.reference / gamma)
        for gamma in gammas
    ]


def _when_free(whole: WholeClass, features: Float[np.ndarray, "arms d"], ascent: Ascent) -> Finding:
    """At a gamma of one."""
    if whole.goal.separate_output:
        return Finding.proved(
            {"optimal design": _design_bound(whole, 1)}, np.zeros(whole.parameters)
        )
    with whole.resources.in_use():
        columns, kept = map(np.asarray, _basis(features))
    bound = bounds.dimension_bound(features[:, columns[kept]]) / 4
    return Finding.proved({"dimension": bound}, _hardest_theta(whole, 1, bound, ascent))


def _in_ball(
    whole: WholeClass,
    features: Float[np.ndarray, "arms d"],
    radius: float,
    dimension: float,
    gamma: float,
    ascent: Ascent,
) -> Finding:
    proved = {
        "dimension": _divided(dimension / 4, gamma),
        "effective dimension": bounds.effective_dimension_bound(features, gamma, radius),
    }
    if whole.goal.separate_output:
        proved["optimal design"] = _design_bound(replace(whole, norm_bound=2 * radius), gamma)
    return Finding.proved(proved, _hardest_theta(whole, gamma, min(proved.values()), ascent))


def _design_bound(differences: WholeClass, gamma: float) -> float:
    """Bounds the PAC DEC at every reference by its value at zero, for the differences of thetas.

    The learner explores as it would at zero, and recommends the adversary's own weights. Its loss
    then depends only on how the adversary's thetas differ from their mean.
    """
    return float(differences.solve(gamma, np.zeros(differences.parameters)).upper)


def _hardest_theta(
    whole: WholeClass, gamma: float, upper: float, ascent: Ascent
) -> Float[np.ndarray, " d"]:
    """Climbs from zero, and from random mixtures of the adversary's replies there.

    A step moves the reference to the mean of the adversary's thetas. That is nearer to them under
    every design, so the value never falls, and it stays inside the class.
    """
    best = np.zeros(whole.parameters)
    at_zero = whole.solve(gamma, best)
    assert at_zero.adversary is not None
    solves = max(_SEARCH_COST // whole.arms**3, _MIN_SOLVES)
    starts, highest = min(ascent.starts, math.isqrt(solves // 4)), at_zero.lower
    rng = np.random.default_rng(ascent.seed)
    weights = np.vstack(
        [at_zero.nu, rng.dirichlet(np.full(whole.arms, 2 / whole.arms), starts - 1)]
    )
    # Rounding must not carry a mean of thetas out of the ball.
    inwards = 1 - 2 * whole.arms * math.ulp(1)
    thetas, before = inwards * weights @ at_zero.adversary, np.full(starts, -np.inf)
    for steps_left in reversed(range(ascent.steps)):
        if not 0 < len(thetas) <= solves or highest >= (1 - _NEGLIGIBLE) * upper:
            break
        found, solves = whole.solve(gamma, thetas), solves - len(thetas)
        assert found.adversary is not None
        if found.lower.max() > highest:
            best, highest = thetas[found.lower.argmax()], found.lower.max()
        # A start is dropped once it would not take the lead even at its present pace.
        promised = found.lower + (steps_left + 1) * (found.lower - before)
        going = promised > highest + ascent.steps * _NEGLIGIBLE * abs(highest)
        thetas = inwards * np.einsum("sb,sbd->sd", found.nu[going], found.adversary[going])
        before = found.lower[going]
    return best


def _divided(bound: float, gamma: float) -> float:
    return math.nextafter(bound / gamma, math.inf)
