"""The constrained DEC of Foster, Golowich and Han, at a reference and in the worst case."""

import math
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float, Shaped
from numpy.typing import ArrayLike

from jaxdec.complexity.constrained.branching import (
    WIDTH,
    Brackets,
    Problems,
    good_strategies,
    narrowed,
)
from jaxdec.complexity.gap_table import GapTable
from jaxdec.complexity.references import evenly_spaced, point_masses
from jaxdec.complexity.worst_case.supremum import Cells, Finding, Findings, Supremum
from jaxdec.core import checks
from jaxdec.core.batching import task_indices
from jaxdec.core.bracket import Bracket
from jaxdec.core.resources import Resources
from jaxdec.core.types import Devices
from jaxdec.core.user_code import follows_user_code
from jaxdec.models.arguments import reference_weights
from jaxdec.models.base import ModelClass
from jaxdec.objectives.dec import REGRET
from jaxdec.objectives.goals.base import Goal
from jaxdec.solvers.eager import padded_height

_MIN_RADIUS = 1e-9
# By default, branch and bound solves games of so many entries in all, within these limits.
_NODE_ENTRIES = 2**23
_MIN_NODES = 16
_MAX_NODES = 2**14
_ENTRIES_AT_ONCE = 2**20

# Cells are halved until a bracket is within this share of its upper end, or this width.
_CONVERGED_SHARE = 0.01
_CONVERGED_WIDTH = 1e-4
_HALVED_UP_TO = 4  # on more models, halving cells takes seconds and narrows nothing
_MAX_CELLS = 2048
_MAX_HALVED_AT_ONCE = 32
_MAX_TURNS = 48
# The point masses that get a quick look have so many entries in all, within these limits.
_SCREENED_ENTRIES = 2**15
_MIN_SCREENED = 3
_MAX_SCREENED = 32
# On a large class, so many of the references that look hardest are solved in full.
_FINALISTS = 2
# So many times, the best reference moves these shares of the way towards other models.
_MOVES = 2
_MOVE_SHARES = np.array([0.15, 0.5])
_NODES_FOR_A_CELL = 256


@dataclass(frozen=True, eq=False)
class ConstrainedDec(Bracket):
    r"""A certified bracket on the constrained DEC, as `constrained_dec` returns it.

    The fields have the broadcast shape of `epsilon` and the leading axes of `reference`.

    Attributes:
        lower: A certified lower bound, which holds at `reference`.
        upper: A certified upper bound. In the worst case, it holds at every reference.
        converged: Whether `upper - lower` is at most 1e-7. In the worst case, 1e-4 or 1% of `upper`
            is enough.
        p: The best distribution found for playing the policies at `reference`, along a last axis.
            With `output`, it proves `upper` if the reference was given.
        output: What to recommend. For regret, this is `p`.
        reference: The reference's weights, along a last axis. In the worst case, they are the
            hardest that the search found.
        upper_from: The name of the proof that gave `upper`.

            - `"strategy"` is the value of `p` and `output`, at a given reference.
            - `"minimax loss"` rules no model out, and holds at every reference.
            - `"rank of the values"` is :math:`\varepsilon \sqrt{c d}`. The values span :math:`d`
              dimensions, and differ by at most :math:`\sqrt{c}` times a Hellinger distance.
            - `"branch and bound"` cuts the references into simplices, on up to 4 models.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> found = jd.constrained_dec(models, epsilon=1, reference=0)
        >>> print(found.p.round(3), found.converged)
        [0.667 0.333] True
    """

    p: Float[np.ndarray, "*batch policies"]
    output: Float[np.ndarray, "*batch policies"]
    reference: Float[np.ndarray, "*batch models"] = field(repr=False)
    upper_from: Shaped[np.ndarray, " *batch"]


@follows_user_code
def constrained_dec(
    models: ModelClass,
    epsilon: ArrayLike,
    reference: ArrayLike | str | None = None,
    goal: Goal = REGRET,
    *,
    max_nodes: int | None = None,
    device: Devices = None,
    memory: float | str | None = None,
) -> ConstrainedDec:
    r"""Brackets the regret that remains against the models which the learner cannot rule out.

    With :math:`g^M(\pi)` the gap between the best value in model :math:`M` and that of policy
    :math:`\pi`, and :math:`\bar M` the mixture of the reference's models, the constrained DEC is

    .. math::

        \inf_p \max_{M \in \mathcal{M} \cup \{\bar M\}} \left\{ \mathbb{E}_{\pi \sim p} \, g^M(\pi)
        : \mathbb{E}_{\pi \sim p} \, D_{\mathrm{H}}^2(M(\pi), \bar M(\pi)) \le \varepsilon^2
        \right\}.

    The PAC form has one distribution in the constraint and another in the gap. It does not add
    :math:`\bar M` to the class, and scores an empty set of models as zero. Both are due to Foster,
    Golowich and Han, "Tight Guarantees for Interactive Decision Making with the Decision-Estimation
    Coefficient". The squared Hellinger distance has no factor of 1/2, and lies in [0, 2].

    Branch and bound chooses the models to rule out. At a given reference, the bracket converges on
    up to 12 models and 16 policies, and often on far more. The value can jump as the radius grows.
    Within rounding error of a jump, the bracket spans both sides.

    Args:
        models: A class of N models and K policies. If it is a Monte Carlo class, the bracket
            allows for the sampling error, as in `dec`.
        epsilon: The radius, at least 1e-9. Its axes and the leading axes of `reference` broadcast
            into a batch, as in NumPy.
        reference: Weights on the models, of shape `[..., N]`, or one model's number or name, or
            `"uniform"`. By default the result is the worst case over all weights.
        goal: `jd.goals.Regret()` or `jd.goals.PAC()`.
        max_nodes: About how many games branch and bound may solve for each radius and reference.
            The default falls from 16,384 on a small class to 16 on a large one.
        device, memory: The device, as in `run`, and the memory budget, as in `dec`.

    Returns:
        A `ConstrainedDec`, with a certified bracket and the strategy that proves its upper end. A
        bracket that stays wide is marked in `converged`, with no warning.

    Raises:
        ValueError: If an argument is invalid, the work would not fit in memory, or the family has
            no distance to a mixture and `reference` is one.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> print(jd.constrained_dec(models, epsilon=[0.1, 1], reference=0).upper.round(4))
        [0.     0.1333]
    """
    table = GapTable.checked(models, goal, Resources.checked(device, memory))
    radii = checks.positive("epsilon", epsilon)
    checks.entries("epsilon", radii, radii >= _MIN_RADIUS, "must be at least 1e-9")
    size, policies = table.gaps.shape
    nodes = _NODE_ENTRIES // (padded_height(size + 1) * sum(table.blocks))
    nodes = int(np.clip(nodes, _MIN_NODES, _MAX_NODES))
    nodes = nodes if max_nodes is None else checks.integer("max_nodes", max_nodes, least=1)
    if reference is None:
        found = _ConstrainedSupremum(table, nodes).search(radii)
        converged = _has_converged(found.lower, found.upper)[()]
    else:
        references = reference_weights("reference", reference, table.models)
        found = _at_references(table, radii, references, nodes)
        converged = found.upper - found.lower <= WIDTH
    p, output = found.strategy[..., :policies], found.strategy[..., -policies:]
    witnesses = p, output, found.reference, found.upper_from
    return ConstrainedDec(
        found.lower, found.upper, *witnesses, converged=converged, covers=table.covers
    )


def _at_references(
    table: GapTable,
    radii: Float[np.ndarray, "..."],
    references: Float[np.ndarray, "... models"],
    most_nodes: int,
) -> Findings:
    """Solves at each radius and reference, whose leading axes broadcast."""
    shape = checks.batch_shape(epsilon=radii.shape, reference=references.shape[:-1])
    count, (size, policies) = math.prod(shape), table.gaps.shape
    checks.memory("The results", 8.0 * count * (size + 2 * policies), "Split the batch.")
    owners, flat_radii = task_indices(references.shape[:-1], shape), np.broadcast_to(radii, shape)
    lower, upper = np.zeros((2, count))
    strategies = np.zeros((count, sum(table.blocks)))
    for index, weights in enumerate(references.reshape(-1, size)):
        (tasks,) = np.nonzero(owners == index)
        found = _at_reference(table, flat_radii.flat[tasks], weights, most_nodes)
        lower[tasks], upper[tasks], strategies[tasks] = found
    lower, upper, strategies = (
        part.reshape(shape + part.shape[1:])[()] for part in (lower, upper, strategies)
    )
    references = np.broadcast_to(references, (*shape, size)).copy()
    return Findings(lower, upper, references, np.full(shape, "strategy")[()], strategies)


def _at_reference(
    table: GapTable,
    radii: Float[np.ndarray, " radii"],
    reference: Float[np.ndarray, " models"],
    most_nodes: int,
) -> tuple[
    Float[np.ndarray, " radii"], Float[np.ndarray, " radii"], Float[np.ndarray, "radii columns"]
]:
    """Returns the lower bounds, the upper bounds and the strategies at one reference."""
    distinct, positions = np.unique(radii, return_inverse=True)
    distances, parts = table.hellinger_bounds(reference[None]), []
    step = max(_ENTRIES_AT_ONCE // (padded_height(len(reference)) * sum(table.blocks)), 1)
    for first in range(0, len(distinct), step):
        problems = Problems.of(table, distinct[first:][:step], distances, reference[None, None])
        parts.append(vars(narrowed(problems, good_strategies(problems), most_nodes)).values())
    lower, upper, strategies = map(np.concatenate, zip(*parts, strict=True))
    # The value grows with the radius, so a strategy also serves all smaller radii.
    serving = np.array([index + upper[index:].argmin() for index in range(len(upper))])[positions]
    return np.maximum.accumulate(lower)[positions], upper[serving], strategies[serving]


class _ConstrainedSupremum(Supremum):
    """Brackets the supremum at one radius after another, which share the first references."""

    grows_with_price = True

    def __init__(self, table: GapTable, most_nodes: int) -> None:
        self.table, self.most_nodes = table, most_nodes
        size, policies = table.gaps.shape
        count = _SCREENED_ENTRIES // (padded_height(size) * policies)
        self.count = int(np.clip(count, _MIN_SCREENED, _MAX_SCREENED))
        # The hardest references tend to be those whose two best policies are close.
        margins = np.sort(table.gaps, axis=1)[:, min(1, policies - 1)]
        tied = np.argsort(margins, kind="stable")[: self.count // 2]
        spread = evenly_spaced(size, self.count if size <= self.count else self.count - len(tied))
        masses = point_masses(np.union1d(tied, spread), size)
        mixtures = np.stack([np.full(size, 1 / size), table.blind_game.nu])
        try:
            self.starts, self.has_mixtures = np.concatenate([masses, mixtures]), True
            self.start_distances = table.hellinger_bounds(self.starts)
        except ValueError:
            self.starts, self.has_mixtures = masses, False
            self.start_distances = table.hellinger_bounds(masses)
        constant = table.models.value_divergence_constant("hellinger")
        constant = min(constant, 4 * table.reward_variance())
        dimension, self.slack = table.value_dimension(np.arange(policies))
        self.slope = math.sqrt(constant * dimension) if constant < math.inf else math.inf

    def first_findings(self, prices: Float[np.ndarray, " radii"]) -> list[Finding]:
        found, blind = [], float(self.table.blind_game.upper)
        for radius in prices:
            bounds = {"minimax loss": blind, "rank of the values": self.slope * radius + self.slack}
            proved = Finding.proved(bounds, self.starts[0])
            found.append(self._improved(proved, radius, self.starts, self.start_distances))
        return found

    def narrowed(self, radius: float, best: Finding) -> Finding:
        if not self.has_mixtures:
            return best
        if len(best.reference) <= _HALVED_UP_TO:
            return self._halved(best, radius)
        for _ in range(_MOVES):
            if not _has_converged(best.lower, best.upper):
                moved = self._neighbours(best, radius)
                best = self._improved(best, radius, moved, self.table.hellinger_bounds(moved))
        return best

    def _problems(
        self,
        radius: float,
        distances: Float[np.ndarray, "2 problems models policies"],
        references: Float[np.ndarray, "problems corners models"],
    ) -> Problems:
        return Problems.of(self.table, np.full(len(references), radius), distances, references)

    def _improved(
        self,
        best: Finding,
        radius: float,
        references: Float[np.ndarray, "references models"],
        distances: Float[np.ndarray, "2 references models policies"],
    ) -> Finding:
        """Returns `best` with the hardest of `references`, if that proves more."""
        problems = self._problems(radius, distances, references[:, None])
        quick = good_strategies(problems)
        is_small = len(best.reference) <= _HALVED_UP_TO
        finalists = np.argsort(-quick.upper, kind="stable")[: None if is_small else _FINALISTS]
        finalists = finalists[quick.upper[finalists] > best.lower + WIDTH]
        if not len(finalists):
            return best
        found = Brackets(*(part[finalists] for part in vars(quick).values()))
        found = narrowed(problems.part(finalists), found, self.most_nodes)
        if found.lower[hardest := found.lower.argmax()] <= best.lower:
            return best
        return best._replace(
            lower=found.lower[hardest],
            reference=references[finalists[hardest]],
            strategy=found.strategies[hardest],
        )

    def _neighbours(self, best: Finding, radius: float) -> Float[np.ndarray, "references models"]:
        """Returns references moved towards the nearby models on which `best` loses most."""
        policies = self.table.gaps.shape[1]
        assert best.strategy is not None
        distances = self.table.hellinger_bounds(best.reference[None])[0, 0]
        near = 1 / (1 + distances @ best.strategy[:policies] / max(2 * radius, WIDTH) ** 2)
        losses = near * (self.table.gaps @ best.strategy[-policies:])
        targets = point_masses(np.argsort(-losses)[: max(self.count // 4, 2)], len(losses))
        moved = best.reference + _MOVE_SHARES[:, None, None] * (targets - best.reference)
        return moved.reshape(-1, len(losses))

    def _halved(self, best: Finding, radius: float) -> Finding:
        """Returns `best`, narrowed by cutting the references into ever smaller simplices."""
        size, budget = len(best.reference), _MAX_CELLS
        cells, inherited = Cells(size), np.array([best.upper])
        for _ in range(_MAX_TURNS):
            if _has_converged(best.lower, best.upper) or not len(
                corners := cells.points[cells.fresh]
            ):
                break
            points = np.concatenate([corners, corners.mean(axis=1, keepdims=True)], axis=1)
            distances = self.table.hellinger_bounds(points.reshape(-1, size))
            distances = distances.reshape(2, *points.shape[:2], *self.table.gaps.shape)
            upper = np.minimum(self._cell_bounds(radius, corners, distances), inherited)
            best = self._improved(best, radius, points[:, -1], distances[:, :, -1])
            # An edge is long if its ends' distances to the models differ.
            roots = np.sqrt(distances[0, :, :-1]).reshape(len(corners), size, -1)
            cells.bound(upper, np.linalg.norm(roots[:, :, None] - roots[:, None], axis=-1))
            best = best.at_most(cells.bounds.max(), "branch and bound")
            wide = int(np.sum(~_has_converged(best.lower, cells.bounds)))
            _, inherited = cells.halve(min(wide, _MAX_HALVED_AT_ONCE, budget // 2))
            budget -= len(cells.fresh)
        return best

    def _cell_bounds(
        self,
        radius: float,
        cells: Float[np.ndarray, "cells corners models"],
        distances: Float[np.ndarray, "2 cells points models policies"],
    ) -> Float[np.ndarray, " cells"]:
        """Returns a bound for all references in each cell. The last of its points is its centre.

        A reference's own gaps are convex in its weights, so the corners' gaps cover them. Squared
        distances are convex too, and in a cell of n corners Jensen's gap is at most n times its
        size at the centre.
        """
        corners, centres = distances[:, :, :-1], distances[0, :, -1]
        jensen = cells.shape[1] * (corners[1].mean(axis=1) - centres).clip(0)
        least = (corners[0].min(axis=1) - jensen).clip(0)
        problems = self._problems(radius, least[None], cells)
        return narrowed(problems, good_strategies(problems), _NODES_FOR_A_CELL).upper


def _has_converged(
    lower: float | Float[np.ndarray, " *batch"], upper: float | Float[np.ndarray, " *batch"]
) -> Shaped[np.ndarray, " *batch"]:
    return np.asarray(upper - lower <= np.maximum(_CONVERGED_SHARE * upper, _CONVERGED_WIDTH))
