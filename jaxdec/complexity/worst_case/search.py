"""The worst case of a coefficient that is the value of a game."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, Shaped

from jaxdec.complexity.evaluator import Evaluator
from jaxdec.complexity.references import evenly_spaced, point_masses
from jaxdec.complexity.worst_case.ascent import Climb
from jaxdec.complexity.worst_case.supremum import Cells, Finding, Supremum
from jaxdec.core import checks
from jaxdec.core.batching import Footprint, map_tasks
from jaxdec.core.bracket import Bracket
from jaxdec.core.warnings import ConvergenceWarning, warn
from jaxdec.objectives.coefficient import Coefficient, ConvexGames
from jaxdec.solvers.certificate import Certifier
from jaxdec.solvers.eager import warn_if_wide
from jaxdec.solvers.solution import Solution

# Point masses are tried until they add up to so many entries of a class's table, for each price.
_POINT_MASS_ENTRIES = 2**26
_MIN_POINT_MASSES = 4
_MAX_IN_UNIFORM = 256  # a dense reference can cost the square of its length

UpperBounds = Callable[[float, Solution[np.ndarray] | None], dict[str, float]]

CONVERGES_UP_TO = 4  # with so few weights in a reference, branch and bound runs until it converges
_MAX_CELLS = {CONVERGES_UP_TO: 500_000, 8: 4000, 16: 500, 128: 0}  # by the references' length
_MAX_HALVED_AT_ONCE = 2048
_MAX_TURNS = 600
_MAX_ENTRIES = 2**24  # of the payoffs that one cell compares
_PROBES = 16  # random projections, which tell how much two corners' games differ
# Within the accuracy asked for, the search goes on towards this share of the value, for a while.
_WANTED_SHARE = 0.01
_CELLS_FOR_SHARE = 4000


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
              most, and each range of that weight. It is often tight at a large gamma. It
              needs 5 to 2,048 models, :math:`N^2 K \le 2^{26}`, and no `mixture`.
            - `"branch and bound"` cuts the references into simplices. It runs in full on up to 4
              models or infosets, in part on up to 16, and for one step on up to 128.
            - `"posterior sampling"` bounds the optimistic DEC.
            - `"Theorem 13"` and `"information ratio"` bound Dig-DEC.
            - `"equal arms"`, `"dimension"`, `"effective dimension"` and `"optimal design"` bound a
              whole continuous class. `"none"` says that a class's draws prove no upper bound.
            - `"Proposition 26"` and `"largest regret"`, which is 1, bound all MDPs of a size.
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
        ends, converged = (solution.lower, upper), upper - solution.lower <= atol
        return cls(
            *ends, reference, upper_from, solution, converged=converged, covers=solution.covers
        )


@dataclass(frozen=True, eq=False)
class Search(Supremum):
    """Brackets one coefficient's supremum at any prices.

    Attributes:
        evaluator: The coefficient.
        upper_bounds: Returns the proved bounds at a price, by name. It is also given the solutions
            at all the point masses, if they are known.
        climb: The gradient ascent, or None to skip it.
        atol: The width at which a bracket counts as converged.
    """

    evaluator: Evaluator[Coefficient]
    upper_bounds: UpperBounds
    climb: Climb | None
    atol: float
    tries_uniform: ClassVar[bool] = True
    # The solutions at all the point masses, by price, from which branch and bound starts.
    _corners: dict[float, Solution[np.ndarray]] = field(default_factory=dict, init=False)

    @property
    def grows_with_price(self) -> bool:
        return self.evaluator.problem.grows_with_price

    def at(self, prices: Float[np.ndarray, " *batch"]) -> WorstCase:
        """Returns the bracket, and warns if it should have converged and did not."""
        found = self.without_warnings(prices)
        warn_if_wide(found.solution)
        evaluator, gaps = self.evaluator, found.upper - found.lower
        if np.any(gaps < 0):
            raise ValueError(
                "divergence gave a value above a bound that holds if it is never negative. Make it "
                "non-negative, and without mixture=True, an average over the reference's models."
            )
        can_converge = evaluator.size <= CONVERGES_UP_TO and can_branch(evaluator, 1)
        if can_converge and not found.converged.all():
            advice = (
                "Raise atol. If the goal is model estimation, too many trajectories to list also "
                "widen a bracket."
            )
            warn_of_width(gaps.max(), advice)
        return found

    def without_warnings(self, prices: Float[np.ndarray, " *batch"]) -> WorstCase:
        """Returns the bracket at each price, however wide it is."""
        evaluator = self.evaluator
        size = 32.0 * evaluator.size * prices.size
        checks.memory("The witnesses", size, f"Use fewer values of {evaluator.problem.price_name}.")
        found = self.search(prices)
        solution = evaluator.solve(prices, found.reference)
        return WorstCase.of(solution, found.upper, found.reference, found.upper_from, self.atol)

    def first_findings(self, prices: Float[np.ndarray, " prices"]) -> list[Finding]:
        evaluator, tried = self.evaluator, self.tried_models()
        masses, is_complete = point_masses(tried, evaluator.size), len(tried) == evaluator.size
        found, ranks = [], []
        for price in prices:
            solved = evaluator.solve(price, masses)
            ranks.append(np.argsort(-solved.lower, kind="stable"))
            bounds = self.upper_bounds(price, solved if is_complete else None)
            found.append(Finding.proved(bounds, masses[ranks[-1][0]], solved.lower.max()))
            if is_complete and can_branch(evaluator, solved.nu[0].size):
                self._corners[price] = solved
        if self.tries_uniform and evaluator.size <= _MAX_IN_UNIFORM:
            uniform = np.full((len(prices), evaluator.size), 1 / evaluator.size)
            found = self._improved(prices, found, uniform)
        if self.climb is not None and evaluator.size > 1:
            found = self._improved(prices, found, self.climb(prices, tried[np.array(ranks)]))
        return found

    def narrowed(self, price: float, finding: Finding) -> Finding:
        if (corners := self._corners.pop(price, None)) is None:
            return finding
        return refine(self.evaluator, price, corners, finding, self.atol)

    def tried_models(self) -> Int[np.ndarray, " tried"]:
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


def checked_atol(atol: object) -> float:
    return checks.number("atol", atol, least=1e-7)


def warn_of_width(width: float, advice: str) -> None:
    warn(
        f"The search stopped with a bracket of width {width:.3g}, over atol. It still holds, and "
        f"`converged` marks it. {advice}",
        ConvergenceWarning,
    )


def can_branch(evaluator: Evaluator[Coefficient], rows: int) -> bool:
    """Returns whether the coefficient is convex in its reference, and small enough to refine."""
    size, is_convex = evaluator.size, evaluator.problem.as_convex_games() is not None
    return is_convex and size <= max(_MAX_CELLS) and size**2 * rows <= _MAX_ENTRIES


def refine(
    evaluator: Evaluator[Coefficient],
    price: float,
    corners: Solution[np.ndarray],
    known: Finding,
    atol: float,
) -> Finding:
    """Returns `known`, narrowed by halving cells. `corners` are the solutions at point masses.

    A cell is a simplex of references v_i, with a strategy x_i for each. At the reference sum(w_i
    v_i), play sum(w_i x_i). The payoffs are then quadratic in w, so none exceeds the largest entry
    of any (G(v_i) x_j + G(v_j) x_i) / 2. Cells are halved until that is close to the best value
    found.
    """
    size, cells = evaluator.size, Cells(evaluator.size)
    games = evaluator.problem.as_convex_games()
    assert games is not None
    strategies = corners.warm_start.x
    most = next(count for largest, count in _MAX_CELLS.items() if size <= largest)
    most = min(most, 8 * _MAX_ENTRIES // strategies.shape[1])
    footprint = Footprint(evaluator.footprint.shared, 32 * size**2 * corners.nu.shape[-1])
    # No bound on a cell can fall below the upper bound at a corner.
    attained, settled, spent = max(corners.upper.max(), known.lower), -np.inf, 0
    projections = None
    for turn in itertools.count():
        references = cells.points[cells.fresh]
        tasks = np.full(len(references), price), references, strategies[cells.fresh]
        pairs, probes = map_tasks(_pair_bounds, games, tasks, footprint, evaluator.resources)
        projections = probes[0] if projections is None else projections
        wanted = min(atol, max(_WANTED_SHARE * attained, atol / 1000))
        enough = attained + 0.9 * (wanted if spent < _CELLS_FOR_SHARE else atol)
        cells.bound(pairs.max(axis=(1, 2)), _edge_lengths(pairs, references @ projections, turn))
        settled = max(settled, cells.bounds[cells.bounds <= enough].max(initial=-np.inf))
        cells.keep(cells.bounds > enough)
        known = known.at_most(cells.bounds.max(initial=settled), "branch and bound")
        is_spent = spent >= most or turn >= _MAX_TURNS
        if known.upper <= enough or is_spent or not len(cells.bounds) or size == 1:
            break

        middles, _ = cells.halve(min(_MAX_HALVED_AT_ONCE, most // 8))
        solved = evaluator.solve(price, middles)
        if solved.lower.max() > known.lower:
            hardest = middles[solved.lower.argmax()]
            known = known._replace(lower=solved.lower.max(), reference=hardest)
        attained, spent = max(attained, solved.upper.max()), spent + len(cells.fresh)
        strategies = np.concatenate([strategies, solved.warm_start.x])
    return known


def _edge_lengths(
    pairs: Float[np.ndarray, "cells corners corners"],
    projections: Float[np.ndarray, "cells corners probes"],
    turn: int,
) -> Float[np.ndarray, "cells corners corners"]:
    """Scores the edges across which each cell could be halved.

    The pair that adds most to the bound takes turns with the longest edge, without which cells need
    not shrink. Lengths are measured between games, so equal models are never separated.
    """
    lengths = np.linalg.norm(projections[:, :, None] - projections[:, None], axis=-1)
    if turn % 2:
        return lengths
    diagonal = np.einsum("cii->ci", pairs)
    excess = 2 * pairs - diagonal[:, None] - diagonal[:, :, None]
    return 1e-9 * lengths + np.nan_to_num(excess, posinf=0).clip(0)


def _pair_bounds(
    games: ConvexGames, task: tuple[Array, Array, Array]
) -> tuple[Float[Array, "corners corners"], Float[Array, "corners probes"]]:
    """Returns a bound for each two corners of a cell, and random projections of their games."""
    price, corners, strategies = task

    def payoffs(reference: Float[Array, " weights"]) -> tuple[Array, Array, Array]:
        game = games.game(price, reference)
        certifier = Certifier.of(game, None, None)
        error = certifier.upper_bound(-certifier.scale[None]) + certifier.scale
        rng = np.random.default_rng(0)
        left, right = (rng.dirichlet(np.full(size, 0.3), _PROBES) for size in game.shape)
        products = jax.vmap(game.times)(jnp.vstack([strategies, right]))
        return products[:-_PROBES], error, (left * products[-_PROBES:]).sum(axis=1)

    table, errors, probes = jax.lax.map(payoffs, corners)  # [corner, strategy, row]
    error = 2 * errors.max()
    if not games.is_linear_in_reference:
        # The divergence is only convex. Jensen's gap is at most n times its size at the centre.
        table += len(corners) * (payoffs(corners.mean(axis=0))[0] - table.mean(axis=0))
        error *= 1 + 2 * len(corners)
    bounds = (table + table.swapaxes(0, 1)).max(axis=-1) / 2 + error
    return jnp.where(jnp.isnan(bounds), jnp.inf, bounds), probes
