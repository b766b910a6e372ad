"""Gathering compiled segments of rounds into a run's arrays."""

import math
from dataclasses import field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int
from numpy.typing import DTypeLike

from jaxdec.core.struct import STATIC, Struct, with_entry
from jaxdec.core.types import Tensor

Columns = tuple[tuple[str, tuple[int, ...], np.dtype], ...]


class Rows(Struct):
    """A row of numbers for each round: one write, whereas each field by itself would be many.

    Attributes:
        columns: The name, shape and dtype of each field in a row.
    """

    table: Float[Tensor, "*tasks rounds columns"]
    columns: Columns = field(metadata=STATIC)

    @classmethod
    def blank(cls, fields: dict[str, jax.ShapeDtypeStruct], count: int) -> "Rows":
        """Room for `count` rows of fields with these shapes and dtypes."""
        columns = tuple((name, layout.shape, layout.dtype) for name, layout in fields.items())
        return cls(jnp.zeros((count, sum(layout.size for layout in fields.values()))), columns)

    def written(self, index: Int[Array, ""], fields: dict[str, Array]) -> "Rows":
        row = jnp.concatenate([fields[name].ravel() for name, *_ in self.columns], dtype=float)
        return self.replace(table=with_entry(self.table, index, row))

    def fields(self, rounds: int) -> dict[str, np.ndarray]:
        """Returns the first rounds of each task, as [tasks, rounds, ...]."""
        table, found, first = np.asarray(self.table)[:, :rounds], {}, 0
        for name, shape, dtype in self.columns:
            values = table[..., first : (first := first + math.prod(shape))]
            found[name] = values.reshape(*table.shape[:2], *shape).astype(dtype, copy=False)
        return found


FinalFields = dict[str, tuple[tuple[int, ...], DTypeLike]]
"""The shape and dtype of each field that a run has once, and not for every round."""

UNTESTED = 0
"""The `misfit_at` of a task that is unfinished, or was stored before classes were tested."""

_MERGES = {"duality_gap": np.maximum, "converged": np.logical_and}


class Recorder:
    """Keeps every k-th round and the last. Gaps and convergence cover the rounds between too.

    Attributes:
        arrays: Each field, with the tasks as its first axis.
        done: How many rounds each task has played.
        finished: Whether a task's arrays are final.
    """

    def __init__(
        self, columns: Columns, final: FinalFields, tasks: int, rounds: int, every: int
    ) -> None:
        self.every, self.rounds = every, recorded_rounds(rounds, every)
        kept = len(self.rounds)
        self.arrays = {
            name: np.zeros((tasks, kept, *shape), dtype) for name, shape, dtype in columns
        }
        self.arrays["duality_gap"] = np.zeros((tasks, kept))
        self.arrays["converged"] = np.ones((tasks, kept), bool)
        self._each_round = list(self.arrays)
        self.arrays |= {
            name: np.zeros((tasks, *shape), dtype) for name, (shape, dtype) in final.items()
        }
        self.arrays["failed_at"] = np.full(tasks, -1)
        self.done, self.finished = np.zeros(tasks, int), np.zeros(tasks, bool)

    @staticmethod
    def task_bytes(columns: Columns, final: FinalFields, rounds: int, every: int) -> int:
        each_round = sum(math.prod(shape) for _, shape, _ in columns) + 1
        return 8 * (each_round * -(-rounds // every) + sum(math.prod(s) for s, _ in final.values()))

    def add(self, tasks: np.ndarray, before: np.ndarray, after: np.ndarray, rows: Rows) -> None:
        """Takes in the rounds from `before` to `after`, which have a row for each window.

        A window is the rounds that one kept round covers. Its row is that of its latest round, but
        `duality_gap` and `converged` cover all these rounds of it. Taking in the same rounds twice
        changes nothing, and `done` is left to the caller.
        """
        first = before // self.every
        counts = np.where(after > before, (after - 1) // self.every + 1 - first, 0)
        fields = rows.fields(counts.max())
        held: tuple[Any, ...] = np.nonzero(np.arange(counts.max()) < counts[:, None])
        places: tuple[Any, ...] = tasks[held[0]], first[held[0]] + held[1]
        if not np.ptp(first) and not np.ptp(counts):  # one block, which is faster to copy
            held, places = (), (tasks, slice(first[0], first[0] + counts[0]))
        for name, values in fields.items():
            new, kept = values[held], self.arrays[name]
            merges = name in _MERGES and self.every > 1
            kept[places] = _MERGES[name](kept[places], new) if merges else new

    def finish(self, tasks: np.ndarray, final: dict[str, np.ndarray]) -> None:
        """Mark what follows a seed's failure: NaN, -1 for a number, and not converged."""
        for name, values in final.items():
            self.arrays[name][tasks] = values
        blanks = {"f": np.nan, "i": -1, "b": False}
        for task in tasks[self.arrays["failed_at"][tasks] >= 0]:
            failed_at = self.arrays["failed_at"][task]
            later = self.rounds > failed_at
            for name in (*self._each_round, *final):
                values = self.arrays[name]
                if name == "misfit_at" and values[task] <= failed_at:
                    continue
                values[(task,) if name in final else (task, later)] = blanks[values.dtype.kind]
        self.finished[tasks] = True


def recorded_rounds(rounds: int, every: int) -> np.ndarray:
    return np.minimum(np.arange(every, rounds + every, every), rounds)
