"""The worst case of a coefficient that is the value of a game."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import cast

import numpy as np
from jaxtyping import Float, Int, Shaped

from jaxdec.complexity.evaluator import Evaluator
from jaxdec.complexity.gap_table import evenly_spaced, point_masses
from jaxdec.complexity.worst_case.ascent import Ascent
from jaxdec.complexity.worst_case.cells import CLOSED_UP_TO, can_branch, refine
from jaxdec.complexity.worst_case.supremum import Finding, Supremum
from jaxdec.core import checks
from jaxdec.core.bracket import Bracket
from jaxdec.core.warnings import ConvergenceWarning, warn
from jaxdec.objectives.coefficient import Coefficient
from jaxdec.solvers.eager import warn_if_wide
from jaxdec.solvers.solution import Solution

MAX_STARTS = 2**16
# Point masses are tried until they add up to so many entries of a class's table, for each price.
_POINT_MASS_ENTRIES = 2**26
_MIN_POINT_MASSES = 4
_MAX_IN_UNIFORM = 256  # a dense reference can cost the square of its length

UpperBounds = Callable[[float, Solution[np.ndarray] | None], dict[str, float]]
Climb = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class WorstCase(Bracket):
    r"""A certified bracket on the largest value of a coefficient over all references.

    `worst_case_dec`, `worst_case_dig_dec` and `worst_case_optimistic_dec` return one. Its fields
    have the shape of their `gamma` or `eta`.

    Attributes:
        lower: The certified lower bound at `reference`.
        upper: A bound that holds at every reference. One found at a gamma also serves the larger
            ones, and one found at an eta the smaller ones.
        reference: The hardest reference found, with its weights along a last axis. For a whole
            continuous class it is one model's parameters, and for its draws, weights on those.
        upper_from: The name of the proof that gave `upper`.

            - `"minimax loss"` is the game's value with no reward for information. It always applies
              to the DEC and Dig-DEC, and does not decay.
            - `"rank of the values"` is :math:`c d / (4 \gamma)`, for regret and PAC learning. The
              best policies' values span :math:`d` dimensions, and two models at divergence
              :math:`D` have values within :math:`\sqrt{c D}`.
            - `"number of policies"` is :math:`K / \gamma` for reward-free learning, the number of
              arms over :math:`\gamma` for preferences, and :math:`c K / (4 \gamma)` for model
              estimation.
            - `"coverability"` is `Representation.bound`, with a quarter of the coverability for the
              dimension. It is for MDPs under `"rl"` that meet that method's hypotheses.
            - `"plug-in"` mixes the solutions at the point masses, and explores in one fixed way. It
              needs :math:`N^2 K \le 2^{22}`, and no `mixture`.
            - `"heaviest model"` plays one strategy for each model that the reference may weigh
              most, and each range of that weight. It often closes the bracket at a large gamma. It
              needs 5 to 2,048 models, :math:`N^2 K \le 2^{26}`, and no `mixture`.
            - `"branch and bound"` cuts the references into simplices. It runs in full on up to 4
              models or infosets, in part on up to 16, and for one step on up to 128.
            - `"posterior sampling"` bounds the optimistic DEC.
            - `"Theorem 13"` and `"information ratio"` bound Dig-DEC.
            - `"equal arms"`, `"dimension"`, `"effective dimension"` and `"optimal design"` bound a
              whole continuous class. `"none"` says that a class's draws prove no upper bound.
        converged: Whether `upper - lower` is at most `atol`.
        solution: The whole `Solution` at `reference`.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> worst = jd.worst_case_dec(models, gamma=1, steps=0)
        >>> print(worst.upper.round(3), worst.reference.tolist())
        0.103 [0.0, 1.0]
    """

    reference: Float[np.ndarray, "*batch weights"]
    upper_from: Shaped[np.ndarray, " *batch"]
    solution: Solution[np.ndarray] = field(repr=False)

    @classmethod
    def of(
        cls,
        solution: Solution[np.ndarray],
        upper: Float[np.ndarray, " *batch"],
        reference: Float[np.ndarray, "*batch weights"],
        upper_from: Shaped[np.ndarray, " *batch"],
        atol: float,
    ) -> "WorstCase":
        """Returns the bracket from the solution at `reference`, and a bound for all references."""
        lower, converged = solution.lower, upper - solution.lower <= atol
        return cls(
            lower,
            upper,
            reference,
            upper_from,
            solution,
            converged=converged,
            covers=solution.covers,
        )


@dataclass(frozen=True, eq=False)
class Search(Supremum):
    """Brackets one coefficient's supremum at any prices.

    Attributes:
        evaluator: The coefficient.
        upper_bounds: Returns the proved bounds at a price, by name. It is also given the solutions
            at all the point masses, if they are known.
        climb: Takes prices and their point masses, best first, and returns a reference for each.
        atol: The width at which a bracket counts as converged.
    """

    evaluator: Evaluator[Coefficient]
    upper_bounds: UpperBounds
    climb: Climb | None
    atol: float
    # The solutions at all the point masses, by price, from which branch and bound starts.
    _corners: dict[float, Solution[np.ndarray]] = field(default_factory=dict, init=False)

    @property
    def grows_with_price(self) -> bool:
        return self.evaluator.problem.grows_with_price

    def at(self, prices: Float[np.ndarray, " *batch"]) -> WorstCase:
        """Returns the bracket, and warns if it should have closed and did not."""
        found = self.without_warnings(prices)
        warn_if_wide(found.solution)
        evaluator, gaps = self.evaluator, found.upper - found.lower
        if np.any(gaps < 0):
            raise ValueError(
                "divergence gave a value above a bound that holds if it is never negative. Make it "
                "non-negative, and without mixture=True, an average over the reference's models."
            )
        closes = evaluator.size <= CLOSED_UP_TO and can_branch(evaluator, 1)
        if closes and not found.converged.all():
            warn(
                f"The search stopped with a bracket of width {gaps.max():.3g}, over atol. It still "
                "holds, and `converged` marks it. Raise atol. If the goal is model estimation, too "
                "many trajectories to list also widen a bracket.",
                ConvergenceWarning,
            )
        return found

    def without_warnings(self, prices: Float[np.ndarray, " *batch"]) -> WorstCase:
        """Returns the bracket at each price, however wide it is."""
        evaluator = self.evaluator
        size = 32.0 * evaluator.size * prices.size
        checks.memory("The witnesses", size, f"Use fewer values of {evaluator.problem.price_name}.")
        _, upper, references, names, _ = self.search(prices)
        solution = evaluator.solve(prices, references)
        return WorstCase.of(
            solution, cast(np.ndarray, upper), references, cast(np.ndarray, names), self.atol
        )

    def first_findings(self, prices: Float[np.ndarray, " prices"]) -> list[Finding]:
        evaluator, tried = self.evaluator, self._point_masses()
        masses, is_complete = point_masses(tried, evaluator.size), len(tried) == evaluator.size
        found, ranks = [], []
        for price in prices:
            solved = evaluator.solve(price, masses)
            ranks.append(np.argsort(-solved.lower, kind="stable"))
            bounds = self.upper_bounds(price, solved if is_complete else None)
            found.append(Finding.proved(bounds, masses[ranks[-1][0]], solved.lower.max()))
            if is_complete and can_branch(evaluator, solved.nu[0].size):
                self._corners[price] = solved
        if evaluator.size <= _MAX_IN_UNIFORM:
            uniform = np.full((len(prices), evaluator.size), 1 / evaluator.size)
            found = self._improved(prices, found, uniform)
        if self.climb is not None and evaluator.size > 1:
            found = self._improved(prices, found, self.climb(prices, tried[np.array(ranks)]))
        return found

    def narrowed(self, price: float, finding: Finding) -> Finding:
        if (corners := self._corners.pop(price, None)) is None:
            return finding
        return refine(self.evaluator, price, corners, finding, self.atol)

    def _point_masses(self) -> Int[np.ndarray, " tried"]:
        """Returns the numbers of the point masses to try: all, or an evenly spaced few."""
        size, (models, policies) = self.evaluator.size, self.evaluator.models.shape
        count = np.clip(_POINT_MASS_ENTRIES // (models * policies), _MIN_POINT_MASSES, None)
        return evenly_spaced(size, count)

    def _improved(
        self,
        prices: Float[np.ndarray, " prices"],
        found: list[Finding],
        candidates: Float[np.ndarray, "prices weights"],
    ) -> list[Finding]:
        """Returns the findings, with each candidate that proves clearly more."""
        proved = self.evaluator.solve(prices, candidates).lower
        return [
            old._replace(lower=lower, reference=new)
            if lower > old.lower + 1e-9 * abs(old.lower)
            else old
            for old, lower, new in zip(found, proved, candidates, strict=True)
        ]


def checked_ascent(starts: object, steps: object, seed: object) -> Ascent:
    return Ascent(
        checks.integer("starts", starts, least=1, most=MAX_STARTS),
        checks.integer("steps", steps),
        checks.integer("seed", seed),
    )


def checked_atol(atol: object) -> float:
    return checks.number("atol", atol, least=1e-7)
