"""Lower bounds on the minimax regret of MDPs, for algorithms that may play any Markov policy.

This is Le Cam's method. Let every policy's gaps in two models total at least d, and let every
episode have an affinity of at least a between them. After t episodes, the two laws of the history
are within sqrt(1 - a^(2t)) in total variation. So whatever is chosen next loses at least
d (1 - sqrt(1 - a^(2t))) / 2 on average over the two models.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxdec.complexity.all_policies import recursions
from jaxdec.complexity.all_policies.problem import Problem
from jaxdec.complexity.gap_table import ULP, GapTable, evenly_spaced, point_masses

_MAX_REFERENCES, _MAX_PAIRS = 64, 32
_BEAM_ENTRIES = 2**16
_BLOCKS = 2048


class Pair(NamedTuple):
    """Two models, the least total of a policy's gaps in them, and the most that it can show."""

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
