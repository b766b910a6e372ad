"""The largest constrained DEC over all mixtures of a class's models."""

import math

import numpy as np
from jaxtyping import Float, Shaped

from jaxdec.complexity.constrained.branching import WIDTH, Brackets, good_strategies, narrowed
from jaxdec.complexity.constrained.problems import Problems
from jaxdec.complexity.gap_table import GapTable, evenly_spaced, point_masses
from jaxdec.complexity.worst_case.supremum import Cells, Finding, Supremum
from jaxdec.solvers.eager import padded_height

# Cells are halved until a bracket is within this share of its upper end, or this width.
_SHARE, _CLOSED_WIDTH = 0.01, 1e-4
# On more models, halving cells takes seconds and narrows nothing.
_HALVED_UP_TO, _MAX_CELLS = 4, 2048
_MAX_HALVED_AT_ONCE, _MAX_TURNS = 32, 48
_SCREENED_ENTRIES, _MIN_SCREENED, _MAX_SCREENED = 2**15, 3, 32
# On a large class, so many of the references that look hardest are solved in full.
_FINALISTS = 2
# So many times, the best reference moves these shares of the way towards other models.
_MOVES = 2
_MOVE_SHARES = np.array([0.15, 0.5])
_NODES_FOR_A_CELL = 256


class ConstrainedSupremum(Supremum):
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
            if not is_closed(best.lower, best.upper):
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
            if is_closed(best.lower, best.upper) or not len(corners := cells.points[cells.fresh]):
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
            wide = int(np.sum(~is_closed(best.lower, cells.bounds)))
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


def is_closed(
    lower: float | Float[np.ndarray, " *batch"], upper: float | Float[np.ndarray, " *batch"]
) -> Shaped[np.ndarray, " *batch"]:
    return np.asarray(upper - lower <= np.maximum(_SHARE * upper, _CLOSED_WIDTH))
