"""A lower bound for every algorithm, from Donsker and Varadhan's inequality.

Let p be an algorithm's average play over T rounds under a reference R, and let g be model M's gaps,
cut off at a cap c. If its expected regret on M is at most T q, then for every slope s > 0,

    s E_p[g] / c - T E_p[KL(R, M)] <= log(1 + (e^s - 1) q / c).

The right side is concave in q, so its tangent at any level bounds it. That turns each (M, c, s)
into a linear lower bound on q, and a row of one game. Any set of rows gives a valid bound. The
search adds the rows that the current p violates, and moves the level to the game's value. It then
moves R to the blend that the adversary's weights favour, which raises every column's payoff.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxdec.complexity.gap_table import ULP, GapTable, evenly_spaced, point_masses
from jaxdec.solvers.eager import solve_padded

_CAP_QUANTILES = (0, 0.25, 0.5, 1)
_MIN_SLOPE, _MAX_SLOPE = 1e-3, 64
_POOL, _MAX_TURNS, _TURNS_BEFORE_MOVING = 128, 48, 10
_ACCURACY = 2e-3
# A search stops once it is this far below a bound that is already known.
_HOPELESS = 0.02
_MIN_LEVEL, _LARGEST_KL = 1e-30, 1e100
_SCREENED_ENTRIES, _MIN_SCREENED, _MAX_SCREENED, _STARTS = 2**21, 4, 128, 2
_EXPLORATION = np.geomspace(1e-9, 1, 10)


class Witness(NamedTuple):
    """A certified lower bound on the loss for each round, and the blend that gave it."""

    loss: float
    reference: Float[np.ndarray, " models"]


class _Rows(NamedTuple):
    model: Int[np.ndarray, "..."]
    cap: Int[np.ndarray, "..."]
    slope: Float[np.ndarray, "..."]


class ChangeOfMeasure:
    """Searches for the reference and the rows that prove most, at one horizon after another."""

    def __init__(self, table: GapTable) -> None:
        self.table, (size, policies) = table, table.gaps.shape
        self.gaps = (table.gaps - table.gap_error).clip(0)
        ordered, zeros = np.sort(self.gaps, axis=1), np.sum(self.gaps == 0, axis=1, keepdims=True)
        places = zeros + np.round(np.multiply(_CAP_QUANTILES, policies - 1 - zeros)).astype(int)
        caps = np.take_along_axis(ordered, places.clip(max=policies - 1), axis=1)
        self.caps = np.where(caps > 0, caps, 1)
        self.shares = np.minimum(self.gaps[:, None] / self.caps[..., None], 1)

        count = np.clip(_SCREENED_ENTRIES // (size * policies), _MIN_SCREENED, _MAX_SCREENED)
        self.screened = evenly_spaced(size, int(count))
        # For each screened model: the gaps and divergences of its best policy, and of uniform play.
        summaries = []
        for model, weights in zip(self.screened, point_masses(self.screened, size), strict=True):
            tables = np.stack([self.gaps, self._kl(weights)])
            summaries.append([tables[..., table.gaps[model].argmin()], tables.mean(axis=2)])
        self.summaries = np.array(summaries)

    def at(self, rounds: int, earlier: Witness | None, known: float) -> Witness:
        """Returns the best bound found. `known` is a loss for each round that is already proved."""
        size = len(self.gaps)
        starts = [np.full(size, 1 / size), self.table.blind_game.nu]
        starts += [*point_masses(self._promising(rounds), size)]
        starts = starts if earlier is None else [earlier.reference, *starts]
        best = Witness(0.0, starts[0])
        for index, start in enumerate(starts):
            if not any(np.abs(start - other).sum() < _ACCURACY for other in starts[:index]):
                found = self._climb(rounds, start, max(known, best.loss))
                best = found if found.loss > best.loss else best
        return best

    def _kl(self, reference: Float[np.ndarray, " models"]) -> Float[np.ndarray, "models policies"]:
        """Returns upper bounds on the divergences. One of `_LARGEST_KL` stands for infinity."""
        return np.minimum(self.table.kl_from_blend(reference)[1], _LARGEST_KL)

    def _promising(self, rounds: int) -> Int[np.ndarray, " starts"]:
        """Returns the models at which a learner that explores uniformly seems to lose most."""
        greedy, uniform = self.summaries[:, 0], self.summaries[:, 1]
        losses = []
        for share in [1] if self.table.is_pac else _EXPLORATION:
            gaps, kl = (greedy + share * (uniform - greedy)).swapaxes(0, 1)
            gaps = greedy[:, 0] if self.table.is_pac else gaps
            losses.append((gaps * np.exp(-rounds * kl.clip(0))).max(axis=1))
        return self.screened[np.argsort(-np.min(losses, axis=0), kind="stable")[:_STARTS]]

    def _climb(self, rounds: int, reference: Float[np.ndarray, " models"], known: float) -> Witness:
        """Returns the best bound that the search reaches from one reference."""
        table, best = self.table, Witness(0.0, reference)
        information, (size, policies) = rounds * self._kl(reference), self.gaps.shape
        level = known or float(table.blind_game.upper) / math.sqrt(rounds)
        strategy = np.full(sum(table.blocks), 1 / policies)
        violated, _ = self._best_rows(information, level, strategy)
        rows = _Rows(*(np.resize(part, _POOL) for part in violated))
        before_moving, waited = -math.inf, 0
        for _ in range(_MAX_TURNS):
            payoff = self._payoff(rows, information, level)
            solution = solve_padded(payoff / level, table.blocks)
            value, strategy = level * float(solution.lower) * (1 - 4 * ULP), solution.p
            best = Witness(value, reference) if value > best.loss else best
            violated, most = self._best_rows(information, level, strategy)
            is_solved, waited = most <= value + _ACCURACY * level, waited + 1
            is_level = abs(value - level) <= 10 * _ACCURACY * level
            if is_solved and is_level and value <= before_moving * (1 + _ACCURACY):
                break
            if is_solved or waited >= _TURNS_BEFORE_MOVING:
                scales = self._scales(rows, level) * self._is_finite(rows, information)
                weights = np.bincount(rows.model, solution.nu * scales, size)
                if weights.any():
                    reference, before_moving, waited = weights / weights.sum(), value, 0
                    information = rounds * self._kl(reference)
            if (level := max(value, level / 3)) < max(_HOPELESS * known, _MIN_LEVEL):
                break
            # The rows that matter least make room.
            kept = np.lexsort((-payoff @ strategy, solution.nu == 0))[: _POOL - len(violated.model)]
            rows = _Rows(*(np.append(a[kept], b) for a, b in zip(rows, violated, strict=True)))
        return best

    def _best_rows(
        self,
        information: Float[np.ndarray, "models policies"],
        level: float,
        strategy: Float[np.ndarray, " columns"],
    ) -> tuple[_Rows, float]:
        """Returns the rows that pay most against a strategy, and the largest of their payoffs."""
        policies = self.gaps.shape[1]
        shares = self.shares @ strategy[-policies:]
        cost = np.where(information.max(axis=1) < _LARGEST_KL, 0, np.inf)
        cost = (cost + information @ strategy[:policies])[:, None]
        # Against a violated row, the best slope is never below this floor.
        floor = np.sqrt(cost).clip(_MIN_SLOPE, 1)
        slopes = (_logit(shares) - _logit(level / self.caps)).clip(floor, _MAX_SLOPE)
        models, caps = np.indices(slopes.shape)
        every = _Rows(models, caps, slopes)
        excess = slopes * shares - cost - self._allowances(every, level)
        payoffs = level + self._scales(every, level) * excess
        models = np.argsort(-payoffs.max(axis=1), kind="stable")[: _POOL // 2]
        caps = payoffs[models].argmax(axis=1)
        return _Rows(models, caps, slopes[models, caps]), payoffs.max()

    def _payoff(
        self, rows: _Rows, information: Float[np.ndarray, "models policies"], level: float
    ) -> Float[np.ndarray, "rows columns"]:
        """Returns the rows' payoffs, rounded down. A model at infinite divergence pays zero."""
        scales, up, down = self._scales(rows, level)[:, None], 1 + 32 * ULP, 1 - 32 * ULP
        gains = level + scales * rows.slope[:, None] * self.shares[rows.model, rows.cap]
        scored = gains * down - scales * self._allowances(rows, level)[:, None] * up
        payoff = self.table.columns(-scales * information[rows.model] * up, scored)
        return payoff * self._is_finite(rows, information)[:, None]

    def _allowances(self, rows: _Rows, level: float) -> Float[np.ndarray, "..."]:
        """Returns the inequality's right side at `level`."""
        return np.log1p(np.expm1(rows.slope) * level / self.caps[rows.model, rows.cap])

    def _scales(self, rows: _Rows, level: float) -> Float[np.ndarray, "..."]:
        """Returns one over the derivative of the inequality's right side at `level`."""
        return self.caps[rows.model, rows.cap] / np.expm1(rows.slope) + level

    def _is_finite(
        self, rows: _Rows, information: Float[np.ndarray, "models policies"]
    ) -> Bool[np.ndarray, " rows"]:
        return information[rows.model].max(axis=1) < _LARGEST_KL


def _logit(shares: Float[np.ndarray, " *shape"]) -> Float[np.ndarray, " *shape"]:
    shares = shares.clip(_MIN_LEVEL, 1 - 1e-6)
    return np.log(shares) - np.log1p(-shares)
