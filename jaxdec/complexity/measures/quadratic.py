"""The largest mean gain, less the mean cost between two independent draws, over distributions."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxdec.complexity.measures.measure import TIE, Measure

_ROUNDING = 1e-13
_FLAT = 1e-12  # a smaller curvature, relative to the costs, counts as none
# The exact search takes at most so many items, and so many sets of them.
_MAX_ENUMERATED = 512
_MAX_SUPPORTS = 40_000
# Local search takes so many steps from each start, and fewer starts if it would pass these entries.
_STEPS = 400
_STARTS = 24
_ENTRIES_SEARCHED = 2**25
_MAX_SHIFTED = 2**18  # with more gains, `grouped_bound` tries only two shifts


class Faces(NamedTuple):
    """Sets of equally many items, with the symmetric costs and the curvature on each set."""

    items: Int[np.ndarray, "faces size"]
    costs: Float[np.ndarray, "faces size size"]
    curvature: Float[np.ndarray, "faces size-1 size-1"]

    def stationary(self, gains: Float[np.ndarray, "faces size"]) -> Float[np.ndarray, "faces size"]:
        """Returns each set's best weights that sum to one. Some may be negative."""
        slopes = gains - 2 * self.costs[:, 0]
        rises = (slopes[:, 1:] - slopes[:, :1])[..., None]
        rest = np.linalg.solve(2 * self.curvature, rises)[..., 0]
        return np.column_stack([1 - rest.sum(axis=1), rest])


@dataclass(frozen=True, eq=False)
class Quadratic:
    """The problem of choosing weights on items, to maximise their mean gain less their cost.

    The cost is gamma times its mean over two independent draws. The PSC and the decoupling
    dimension both have this form.

    Attributes:
        table: The gains. Item i gains `table[rows[i], columns[i]]`.
        costs: Drawn with item j, item i costs `costs[rows[i], columns[j]]`, which is never
            negative.
        rows: Each item's row.
        columns: Each item's column.
    """

    table: Float[np.ndarray, "rows columns"]
    costs: Float[np.ndarray, "rows columns"]
    rows: Int[np.ndarray, " items"]
    columns: Int[np.ndarray, " items"]

    @property
    def gains(self) -> Float[np.ndarray, " items"]:
        return self.table[self.rows, self.columns]

    def ceiling(self, gamma: float) -> float:
        """Returns an upper bound on the maximum.

        It is the least of the bounds from grouping by row, from grouping by column, and from
        decoupling in the table's rank.
        """
        self_costs = self.costs[self.rows, self.columns]
        bounds = [
            grouped_bound(self.gains, self_costs, groups, gamma)
            for groups in (self.rows, self.columns)
        ]
        rate, slack = self.rank_rate()
        return float(min(np.min(bounds), rate / (4 * gamma) + slack))

    def maximum(self, gamma: float) -> Measure[Float[np.ndarray, " items"]]:
        """Returns the maximum, or a bracket on it. The witness is the weights of the items."""
        weights = self._enumerated(gamma)
        if weights is not None:
            value = self.value(weights, gamma)
            return Measure(value, value, weights)
        weights = self.local_maximiser(gamma)
        value = self.value(weights, gamma)
        return Measure(value, max(self.ceiling(gamma), value), weights)

    def value(self, weights: Float[np.ndarray, " items"], gamma: float) -> float:
        """Returns the objective at these weights."""
        first = np.bincount(self.rows, weights, self.costs.shape[0])
        second = np.bincount(self.columns, weights, self.costs.shape[1])
        return float(weights @ self.gains - gamma * first @ self.costs @ second)

    def rank_rate(self) -> tuple[float, float]:
        """Returns a rate and a slack for which the maximum is at most `rate / (4 gamma) + slack`.

        They come from decoupling in the table's rank. The rate is infinite if a gain is free.
        """
        sizes = np.linalg.svd(self.table, compute_uv=False)
        rank, residual = (sizes > TIE).sum(), sizes[sizes <= TIE].max(initial=0) + _ROUNDING
        seen = np.abs(self.table) > _ROUNDING
        if not np.all(self.costs[seen] > 0):
            return np.inf, 0
        constant = (self.table[seen] ** 2 / self.costs[seen]).max(initial=0)
        return constant * rank, 2 * residual * (1 + np.sqrt(rank))

    def concave_faces(self, gamma: float) -> list[Faces] | None:
        """Returns the sets of two or more items that can hold a maximiser, or None if too many.

        On the smallest support of a maximiser the function is strictly concave, and so it is on
        every subset. Such supports are grown an item at a time, and are the same at every gamma.
        """
        if len(self.rows) > _MAX_ENUMERATED:
            return None
        # With the cheapest item first, and each test relative to its own terms, no scale is lost.
        order = self._cheapest_first()
        costs = gamma * self.costs[self.rows[order, None], self.columns[order]]
        costs = (costs + costs.T) / 2
        diagonal, faces = np.diag(costs), []
        joined = np.triu((diagonal + diagonal[:, None]) * (1 - _FLAT) > 2 * costs)
        supports, allowed, tried = np.arange(len(order))[:, None], joined, 0
        while (fresh := np.count_nonzero(allowed)) > 0:
            if (tried := tried + int(fresh)) > _MAX_SUPPORTS:
                return None
            parents, added = np.nonzero(allowed)
            supports = np.column_stack([supports[parents], added])
            inner = costs[supports[:, :, None], supports[:, None]]
            curvature = inner[:, 1:, 1:] - inner[:, :1, 1:] - inner[:, 1:, :1] + inner[:, :1, :1]
            roots = np.sqrt(diagonal[supports[:, 1:]])
            concave = (
                np.linalg.eigvalsh(curvature / roots[:, None] / roots[..., None])[:, 0] > _FLAT
            )
            supports = supports[concave]
            allowed = allowed[parents[concave]] & joined[added[concave]]
            faces.append(Faces(order[supports], inner[concave], curvature[concave]))
        return faces

    def _cheapest_first(self) -> Int[np.ndarray, " items"]:
        return np.argsort(self.costs[self.rows, self.columns], kind="stable")

    def _enumerated(self, gamma: float) -> Float[np.ndarray, " items"] | None:
        """Returns the exact maximiser, or None if there are too many supports to try."""
        if (by_size := self.concave_faces(gamma)) is None:
            return None
        gains, order, count = self.gains, self._cheapest_first(), len(self.rows)
        alone = (gains - gamma * self.costs[self.rows, self.columns])[order]
        best, weights = alone.max(), np.eye(1, count, order[alone.argmax()])[0]
        for faces in by_size:
            points = faces.stationary(gains[faces.items]).clip(0)
            points /= points.sum(axis=1, keepdims=True)
            charges = np.einsum("sij,sj->si", faces.costs, points)
            values = (points * (gains[faces.items] - charges)).sum(1)
            if values.max(initial=-np.inf) > best:
                winner = values.argmax()
                best = values[winner]
                weights = np.bincount(faces.items[winner], points[winner], count)
        return weights

    def local_maximiser(self, gamma: float) -> Float[np.ndarray, " items"]:
        """Returns the best weights that a local search finds from several starts.

        Each step moves weight from the worst item held to the best item, as far as that pays.
        """
        gains, rows, columns, costs = self.gains, self.rows, self.columns, gamma * self.costs
        starts = int(np.clip(_ENTRIES_SEARCHED // (_STEPS * len(gains)), 2, _STARTS))
        tasks, weights = np.arange(starts), np.zeros((starts, len(gains)))
        chosen = np.random.default_rng(0).integers(len(gains), size=starts)
        chosen[:2] = (gains - costs[rows, columns]).argmax(), gains.argmax()
        weights[tasks, chosen] = 1
        by_row, by_column = costs.T[columns[chosen]], costs[rows[chosen]]
        for _ in range(_STEPS):
            slopes = gains - by_row[:, rows] - by_column[:, columns]
            up, down = slopes.argmax(axis=1), np.where(weights > 0, slopes, np.inf).argmin(axis=1)
            rise = slopes[tasks, up] - slopes[tasks, down]
            if rise.max() <= TIE * np.abs(gains).max():
                break
            row_move = costs.T[columns[up]] - costs.T[columns[down]]
            curvature = row_move[tasks, rows[up]] - row_move[tasks, rows[down]]
            moved = np.minimum(rise / np.maximum(2 * curvature, 1e-200), weights[tasks, down])
            weights[tasks, up] += moved
            weights[tasks, down] -= moved
            by_row += moved[:, None] * row_move
            by_column += moved[:, None] * (costs[rows[up]] - costs[rows[down]])
        return max(weights.clip(0), key=lambda candidate: self.value(candidate, gamma))


def grouped_bound(
    gains: Float[np.ndarray, "*batch items"],
    costs: Float[np.ndarray, "*batch items"],
    groups: Int[np.ndarray, " items"],
    gamma: float,
) -> Float[np.ndarray, " *batch"]:
    """Returns an upper bound on the maximum, from each item's gain and its cost against itself.

    Two items with the same label in `groups` share their costs. Without the costs between groups, a
    group of weight p earns at most `p * gain - gamma * p**2 * cost` for one of its items. Any shift
    of the gains then bounds the total, since the weights sum to one.
    """
    order = np.argsort(groups, kind="stable")
    firsts = np.unique(groups[order], return_index=True)[1]
    gains = gains[..., order] + _ROUNDING
    costs = gamma * (np.sqrt(costs[..., order]) - _ROUNDING).clip(0) ** 2
    top = gains.max(axis=-1, keepdims=True)

    def total(shift: Float[np.ndarray, "*batch 1"]) -> Float[np.ndarray, " *batch"]:
        excess = (gains - shift).clip(0)
        weights = np.minimum(excess, 2 * costs) / np.where(costs > 0, 2 * costs, 1) + (costs == 0)
        earned = weights * (excess - weights * costs)
        return shift[..., 0] + np.maximum.reduceat(earned, firsts, axis=-1).sum(axis=-1)

    shares = [0, 1, *(0.6 ** np.arange(1, 14) if gains.size <= _MAX_SHIFTED else [])]
    return np.min([total(share * top) for share in shares], axis=0)
