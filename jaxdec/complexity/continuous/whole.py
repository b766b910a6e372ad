"""The DEC of a whole continuous class, at given references and in the worst case."""

import math
from dataclasses import dataclass, field, replace

import jax
import numpy as np
from jaxtyping import Float

from jaxdec.complexity.continuous import bounds
from jaxdec.complexity.evaluator import DecOptions
from jaxdec.complexity.worst_case.ascent import Ascent
from jaxdec.complexity.worst_case.search import WorstCase
from jaxdec.complexity.worst_case.supremum import Finding, Supremum
from jaxdec.core import checks
from jaxdec.core.batching import Footprint
from jaxdec.core.labels import in_order
from jaxdec.core.resources import Resources
from jaxdec.core.struct import STATIC, Struct
from jaxdec.models.continuous.base import ContinuousClass, Region, Span
from jaxdec.models.continuous.distributions import LARGEST_SCALE
from jaxdec.objectives.continuous.dec import require_game, whole_class_dec
from jaxdec.objectives.continuous.linear import Basis
from jaxdec.objectives.divergence import Divergence
from jaxdec.objectives.goals.base import Goal
from jaxdec.solvers.eager import solve_batch, warn_if_wide
from jaxdec.solvers.solution import Solution
from jaxdec.solvers.solve import DEFAULTS, Settings

# How many arrays a solve holds at once, of the size of Newton's matrix and of the features.
_MATRICES = 8
_FEATURE_TABLES = 24

# A solve costs the cube of the number of arms, and one search may cost so much in all.
_SEARCH_COST = 2**30
_MIN_SOLVES = 4
_NEGLIGIBLE = 1e-6  # as a share of the value

_basis = jax.jit(Basis.of)


class _Shared(Struct):
    region: Region
    goal: Goal
    norm_bound: float | None
    settings: Settings
    divergence: Divergence = field(metadata=STATIC)


@dataclass(frozen=True, eq=False)
class WholeClass:
    """The validated arguments of a whole class's DEC, apart from gamma and the reference."""

    region: Region
    arms: int
    goal: Goal
    divergence: Divergence
    norm_bound: float | None
    resources: Resources
    parameter_names: tuple[str, ...] | None

    @classmethod
    def checked(
        cls, models: ContinuousClass, options: DecOptions, norm_bound: object
    ) -> "WholeClass":
        """Ignores `mixture`, which changes nothing at a reference of one model."""
        goal, divergence = options.goal, options.divergence
        region = require_game(models.region(), goal, divergence, norm_bound)
        if isinstance(region, Span):
            region = region._replace(features=checks.array("features", region.features))
        bound = None
        if norm_bound is not None:
            least = 1 / LARGEST_SCALE
            bound = checks.number("norm_bound", norm_bound, least=least, most=LARGEST_SCALE)
        # There is no list of models to share out, so several devices share out the batch.
        resources = replace(options.resources, splits_models=False)
        arms = models.template().shape[1]
        whole = cls(region, arms, goal, divergence, bound, resources, models.parameter_names())
        with resources.in_use():
            what, size = f"The whole class of {whole.arms:,} arms", sum(whole.footprint)
            checks.memory(what, size, "Use fewer arms, or pass draws for a lower bound.")
        return whole

    @property
    def parameters(self) -> int:
        """How many numbers describe one model."""
        return self.region.features.shape[1] if isinstance(self.region, Span) else self.arms

    @property
    def footprint(self) -> Footprint:
        unknowns, table = (2 + self.goal.separate_output) * self.arms, self.arms * self.parameters
        return Footprint(8 * table, 8 * (_MATRICES * unknowns**2 + _FEATURE_TABLES * table))

    def dec(
        self, gammas: Float[np.ndarray, "..."], reference: object, settings: Settings
    ) -> Solution[np.ndarray]:
        if settings.solver not in ("auto", "interior_point"):
            raise ValueError(
                f"solver is {settings.solver!r}, which needs a finite game. A whole continuous "
                "class is solved by an interior-point method: leave solver out."
            )
        return warn_if_wide(self.solve(gammas, self._checked(reference), settings), settings)

    def worst_case(
        self, gammas: Float[np.ndarray, " *batch"], ascent: Ascent, atol: float
    ) -> WorstCase:
        with self.resources.in_use():
            size = 16.0 * gammas.size * self.arms * self.parameters
            checks.memory("The witnesses", size, "Use fewer values of gamma.")
        found = _WholeSupremum(self, ascent).search(gammas)
        solution = warn_if_wide(self.solve(gammas, found.reference))
        return WorstCase.of(solution, found.upper, found.reference, found.upper_from, atol)

    def _checked(self, reference: object) -> Float[np.ndarray, "*batch parameters"]:
        reference = in_order("reference", reference, "parameters", self.parameter_names)
        values = checks.array("reference", reference)
        if values.shape[-1:] != (self.parameters,):
            meaning = "theta" if isinstance(self.region, Span) else "means"
            raise ValueError(
                f"reference has shape {values.shape}, but must be one model's {meaning}, of shape "
                f"[..., {self.parameters}], since the class is continuous."
            )
        if not isinstance(self.region, Span):
            return checks.unit_interval("reference", values)
        is_moderate = abs(values) <= LARGEST_SCALE
        return checks.entries("reference", values, is_moderate, "must lie within 1e30")

    def solve(
        self,
        gammas: float | Float[np.ndarray, "..."],
        references: Float[np.ndarray, "*batch parameters"],
        settings: Settings = DEFAULTS,
    ) -> Solution[np.ndarray]:
        """Solves at each gamma and reference, whose leading axes broadcast. It never warns."""
        shared = _Shared(self.region, self.goal, self.norm_bound, settings, self.divergence)
        batched = {"gamma": (np.asarray(gammas, float), 0), "reference": (references, 1)}
        return solve_batch(_solve_task, [shared], batched, self.footprint, self.resources)


def _solve_task(shared: _Shared, task: dict[str, jax.Array]) -> Solution[jax.Array]:
    arguments = shared.goal, shared.divergence, shared.settings, None, shared.norm_bound
    return whole_class_dec(shared.region, task["gamma"], task["reference"], *arguments)


@dataclass(frozen=True)
class _WholeSupremum(Supremum):
    """The worst case of a whole class, whose hardest references are single models.

    A mixture's centre is a model of the class, in means or in roots of chances, and is no farther
    from any model than the mixture is.
    """

    whole: WholeClass
    ascent: Ascent

    grows_with_price = False

    def first_findings(self, prices: Float[np.ndarray, " prices"]) -> list[Finding]:
        if not isinstance(self.whole.region, Span):
            return [self._in_box(gamma) for gamma in prices.tolist()]
        features = np.asarray(self.whole.region.features)
        if (radius := self.whole.norm_bound) is not None:
            dimension = bounds.dimension_bound(features)
            return [self._in_ball(features, radius, dimension, gamma) for gamma in prices.tolist()]
        # A free theta has no scale, so its worst case and witness are proportional to 1 / gamma.
        free = self._free_at_gamma_one(features)
        return [
            free._replace(upper=_divided(free.upper, gamma), reference=free.reference / gamma)
            for gamma in prices.tolist()
        ]

    def _in_box(self, gamma: float) -> Finding:
        arms, hellinger = self.whole.arms, self.whole.divergence == "hellinger"
        value, mean = bounds.box_worst_case(arms, gamma, hellinger)
        return Finding.proved({"equal arms": value}, np.full(arms, mean))

    def _free_at_gamma_one(self, features: Float[np.ndarray, "arms d"]) -> Finding:
        whole = self.whole
        if whole.goal.separate_output:
            proved = {"optimal design": _design_bound(whole, 1)}
            return Finding.proved(proved, np.zeros(whole.parameters))
        with whole.resources.in_use():
            columns, kept = map(np.asarray, _basis(features))
        bound = bounds.dimension_bound(features[:, columns[kept]]) / 4
        return Finding.proved({"dimension": bound}, _hardest_theta(whole, 1, bound, self.ascent))

    def _in_ball(
        self, features: Float[np.ndarray, "arms d"], radius: float, dimension: float, gamma: float
    ) -> Finding:
        whole = self.whole
        proved = {
            "dimension": _divided(dimension / 4, gamma),
            "effective dimension": bounds.effective_dimension_bound(features, gamma, radius),
        }
        if whole.goal.separate_output:
            proved["optimal design"] = _design_bound(replace(whole, norm_bound=2 * radius), gamma)
        upper = min(proved.values())
        return Finding.proved(proved, _hardest_theta(whole, gamma, upper, self.ascent))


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
