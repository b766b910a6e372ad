"""Gathering compiled stretches of rounds into a run's arrays."""

import math
from typing import Any

import numpy as np

from jaxdec.core import checks


class Recorder:
    """Keeps every k-th round and the last. Gaps and convergence cover the rounds between too."""

    def __init__(self, layout: dict[str, Any], lanes: int, rounds: int, every: int) -> None:
        """`layout` has the shape and dtype of each field, for [lanes, rounds, ...]."""
        kept = -(-rounds // every)
        fields = {name: field for name, field in layout.items() if name != "ruled_out"}
        numbers = sum(math.prod(field.shape[2:]) for field in fields.values()) + 1
        checks.memory(
            f"Recording {kept:,} rounds of {lanes:,} runs",
            8 * numbers * lanes * kept,
            "Raise record_every, or lower seeds, rounds or what is in record.",
        )
        self.every = every
        self.rounds = np.minimum(every * np.arange(1, kept + 1), rounds)
        self.failed_at = np.full(lanes, -1)
        self.arrays = {
            name: np.empty((lanes, kept, *field.shape[2:]), field.dtype)
            for name, field in fields.items()
        }
        self.arrays["duality_gap"] = np.zeros((lanes, kept))
        self.arrays["converged"] = np.ones((lanes, kept), bool)

    def add(self, lanes: slice, done: int, fields: dict[str, np.ndarray]) -> None:
        """Take in the rounds after the first `done`, with fields of shape [lanes, rounds, ...]."""
        numbers = done + 1 + np.arange(fields["regret"].shape[1])
        alive = self._note_failures(lanes, numbers, fields.pop("ruled_out"))
        if "converged" in fields:
            windows, starts = np.unique((numbers - 1) // self.every, return_index=True)
            span = (lanes, slice(windows[0], windows[-1] + 1))
            gaps = np.where(alive, fields["upper"] - fields["lower"], 0)
            widest = np.maximum.reduceat(gaps, starts, axis=1)
            self.arrays["duality_gap"][span] = np.maximum(self.arrays["duality_gap"][span], widest)
            converged = fields.pop("converged") | ~alive
            self.arrays["converged"][span] &= np.logical_and.reduceat(converged, starts, axis=1)
        first, last = np.searchsorted(self.rounds, [done + 1, numbers[-1] + 1])
        for name, values in fields.items():
            self.arrays[name][lanes, first:last] = values[:, self.rounds[first:last] - done - 1]

    def blank_failures(self) -> None:
        """Mark the rounds after a seed stopped: NaN, -1 for a policy, and not converged."""
        stopped = (self.failed_at[:, None] >= 0) & (self.rounds > self.failed_at[:, None])
        for values in self.arrays.values():
            values[stopped] = {"f": np.nan, "i": -1, "b": False}[values.dtype.kind]

    def _note_failures(
        self, lanes: slice, numbers: np.ndarray, ruled_out: np.ndarray
    ) -> np.ndarray:
        """Update `failed_at`, and return which of these rounds were really played."""
        failed_at = self.failed_at[lanes]
        fresh = (failed_at < 0) & ruled_out.any(axis=1)
        failed_at[fresh] = numbers[ruled_out[fresh].argmax(axis=1)]
        return (failed_at[:, None] < 0) | (numbers <= failed_at[:, None])
