"""Lower bounds on the minimax regret, from a change of measure or from two models."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxdec.complexity.all_policies import recursions
from jaxdec.complexity.all_policies.problem import Problem
from jaxdec.complexity.gap_table import ULP, GapTable
from jaxdec.complexity.references import evenly_spaced, point_masses
from jaxdec.solvers.eager import solve_padded

_CAP_QUANTILES = (0, 0.25, 0.5, 1)  # of a model's positive gaps
_MIN_SLOPE = 1e-3
_MAX_SLOPE = 64
_POOL = 128  # the rows of a game, half of which are replaced in each turn
_MAX_TURNS = 48
_TURNS_BEFORE_MOVING = 10
_ACCURACY = 2e-3  # as a share of the level
_HOPELESS = 0.02  # a search stops at this share of a bound that is already known
_MIN_LEVEL = 1e-30
_LARGEST_KL = 1e100
# The point masses that get a quick look have so many entries in all, within these limits.
_SCREENED_ENTRIES = 2**21
_MIN_SCREENED = 4
_MAX_SCREENED = 128
_STARTS = 2  # the search starts from so many of them
_EXPLORATION = np.geomspace(1e-9, 1, 10)  # the shares of uniform play by which they are judged

_MAX_REFERENCES = 64  # the models that may come first in a pair
_MAX_PAIRS = 32
_BEAM_ENTRIES = 2**16
_BLOCKS = 2048  # of rounds, over which a pair's loss is summed


class Witness(NamedTuple):
    """A certified lower bound on the loss for each round, and the blend that gave it."""

    loss: float
    reference: Float[np.ndarray, " models"]


class _Rows(NamedTuple):
    model: Int[np.ndarray, "..."]
    cap: Int[np.ndarray, "..."]
    slope: Float[np.ndarray, "..."]


class ChangeOfMeasure:
    """Searches for the best bound from Donsker and Varadhan's inequality, horizon by horizon.

    Let p be an algorithm's average play over T rounds under a reference R, and let g be model M's
    gaps, cut off at a cap c. If its expected regret on M is at most T q, then for every slope s >
    0,

        s E_p[g] / c - T E_p[KL(R, M)] <= log(1 + (e^s - 1) q / c).

    The right side is concave in q, so its tangent at any level bounds it. That turns each (M, c, s)
    into a linear lower bound on q, and a row of one game. Any set of rows gives a valid bound. The
    search adds the rows that the current p violates, and moves the level to the game's value. It
    then moves R to the blend that the adversary's weights favour, which raises every column's
    payoff.
    """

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


class Pair(NamedTuple):
    """Two models, the least total of a policy's gaps in them, and the most that it can show.

    They give Le Cam's bound, which holds for all Markov policies of MDPs. Let every policy's gaps
    in two models total at least d, and let every episode have an affinity of at least a between
    them. After t episodes, the two laws of the history are within sqrt(1 - a^(2t)) in total
    variation. So whatever is chosen next loses at least d (1 - sqrt(1 - a^(2t))) / 2 on average
    over the two models.
    """

    models: tuple[int, int]
    gaps: float
    squared_hellinger: float

    def loss(self, rounds: int, is_pac: bool) -> float:
        """Returns the bound on the total regret, or on the recommendation's gap."""
        if is_pac:
            return float(self._next_loss(np.array(rounds)))
        # A round loses no less than any later one, so each block is counted at its last round.
        ends = np.unique(np.geomspace(1, rounds, _BLOCKS).round().clip(max=rounds))
        return float(np.diff(ends, prepend=0) @ self._next_loss(ends - 1))

    def _next_loss(self, seen: Float[np.ndarray, "..."]) -> Float[np.ndarray, "..."]:
        overlap = np.exp(2 * seen * math.log1p(-min(self.squared_hellinger / 2, 1 - ULP)))
        # What is left of the affinity at the cap is rounding, so it is taken off.
        overlap = (overlap - (seen > 0) * 8 * ULP).clip(0)
        return self.gaps / 2 * overlap / (1 + np.sqrt(1 - overlap)) * (1 - 1e-9)


def hard_pairs(
    problem: Problem, table: GapTable, horizons: Int[np.ndarray, " horizons"]
) -> list[Pair]:
    """Returns the pairs that look hardest on the list, with bounds that hold for all policies."""
    chosen: dict[tuple[int, int], None] = {}
    for pair in itertools.chain(*zip(*_rankings(table, horizons), strict=True)):
        if len(chosen) < _MAX_PAIRS and pair[0] != pair[1]:
            chosen[min(pair), max(pair)] = None
    return [_certified(problem, *pair) for pair in chosen]


def _rankings(
    table: GapTable, horizons: Int[np.ndarray, " horizons"]
) -> Iterator[list[tuple[int, int]]]:
    """Yields the pairs for each horizon, hardest first."""
    size = len(table.gaps)
    references = evenly_spaced(size, _MAX_REFERENCES)
    distances = table.hellinger_bounds(point_masses(references, size))[1].max(axis=-1)
    gaps = np.array([(table.gaps + table.gaps[model]).min(axis=1) for model in references])
    for rounds in horizons.astype(float):
        scores = (
            gaps * np.exp(-rounds * distances) if table.is_pac else gaps / (1 / rounds + distances)
        )
        rows, columns = np.divmod(np.argsort(-scores, axis=None)[: 2 * _MAX_PAIRS], size)
        yield list(zip(references[rows].tolist(), columns.tolist(), strict=True))


def _certified(problem: Problem, first: int, second: int) -> Pair:
    models, masses = problem.models, point_masses(np.array([first, second]), len(problem.models))
    # With one pair there is one recursion, whose best policy is found by planning.
    distance = problem.search_for(recursions.divergences(models, "hellinger", *masses), 2).ceiling
    values = recursions.values(models, np.asarray(models.rewards), masses.sum(axis=0))
    search = problem.search_for([values], 2)
    starts = np.asarray(models.policies[:1]).argmax(axis=-1)
    reply = search.search(0, starts, max(_BEAM_ENTRIES // search.node_size, 1))
    gaps = problem.optima[[first, second]].sum() - 2 * problem.optimum_error - reply.bound
    return Pair((first, second), max(float(gaps), 0), distance)
