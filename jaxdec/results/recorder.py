"""Gathering compiled stretches of rounds into a run's arrays."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from jaxdec.results.rows import Columns, Rows

FinalFields = dict[str, tuple[tuple[int, ...], DTypeLike]]
"""The shape and dtype of each field that a run has once, and not for every round."""

UNTESTED = 0
"""The `misfit_at` of a lane that is unfinished, or was stored before classes were tested."""

_MERGES = {"duality_gap": np.maximum, "converged": np.logical_and}


class Recorder:
    """Keeps every k-th round and the last. Gaps and convergence cover the rounds between too.

    Attributes:
        arrays: Each field, with the lanes as its first axis.
        done: How many rounds each lane has played.
        finished: Whether a lane's arrays are final.
    """

    def __init__(
        self, columns: Columns, final: FinalFields, lanes: int, rounds: int, every: int
    ) -> None:
        self.every, self.rounds = every, recorded_rounds(rounds, every)
        kept = len(self.rounds)
        self.arrays = {
            name: np.zeros((lanes, kept, *shape), dtype) for name, shape, dtype in columns
        }
        self.arrays["duality_gap"] = np.zeros((lanes, kept))
        self.arrays["converged"] = np.ones((lanes, kept), bool)
        self._each_round = list(self.arrays)
        self.arrays |= {
            name: np.zeros((lanes, *shape), dtype) for name, (shape, dtype) in final.items()
        }
        self.arrays["failed_at"] = np.full(lanes, -1)
        self.done, self.finished = np.zeros(lanes, int), np.zeros(lanes, bool)

    @staticmethod
    def lane_bytes(columns: Columns, final: FinalFields, rounds: int, every: int) -> int:
        each_round = sum(math.prod(shape) for _, shape, _ in columns) + 1
        return 8 * (each_round * -(-rounds // every) + sum(math.prod(s) for s, _ in final.values()))

    def add(self, lanes: np.ndarray, before: np.ndarray, after: np.ndarray, rows: Rows) -> None:
        """Takes in the rounds from `before` to `after`, which have a row for each window.

        A window is the rounds that one kept round covers. Its row is that of its latest round, but
        `duality_gap` and `converged` cover all these rounds of it. Taking in the same rounds twice
        changes nothing, and `done` is left to the caller.
        """
        first = before // self.every
        counts = np.where(after > before, (after - 1) // self.every + 1 - first, 0)
        fields = rows.fields(counts.max())
        held: tuple[Any, ...] = np.nonzero(np.arange(counts.max()) < counts[:, None])
        places: tuple[Any, ...] = lanes[held[0]], first[held[0]] + held[1]
        if not np.ptp(first) and not np.ptp(counts):  # one block, which is faster to copy
            held, places = (), (lanes, slice(first[0], first[0] + counts[0]))
        for name, values in fields.items():
            new, kept = values[held], self.arrays[name]
            kept[places] = _MERGES[name](kept[places], new) if name in _MERGES else new

    def finish(self, lanes: np.ndarray, final: dict[str, np.ndarray]) -> None:
        """Mark what follows a seed's failure: NaN, -1 for a number, and not converged."""
        for name, values in final.items():
            self.arrays[name][lanes] = values
        blanks = {"f": np.nan, "i": -1, "b": False}
        for lane in lanes[self.arrays["failed_at"][lanes] >= 0]:
            failed_at = self.arrays["failed_at"][lane]
            later = self.rounds > failed_at
            for name in (*self._each_round, *final):
                values = self.arrays[name]
                if name == "misfit_at" and values[lane] <= failed_at:
                    continue
                values[(lane,) if name in final else (lane, later)] = blanks[values.dtype.kind]
        self.finished[lanes] = True


def recorded_rounds(rounds: int, every: int) -> np.ndarray:
    return np.minimum(np.arange(every, rounds + every, every), rounds)
