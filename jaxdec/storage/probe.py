"""Knowing the user's code by its outputs: recording them, and checking them against a record."""

import math
import time
from dataclasses import dataclass
from operator import itemgetter
from typing import TypeAlias

import jax
import numpy as np
from jaxtyping import Float

from jaxdec.rounds.simulation import Simulation, Task
from jaxdec.rounds.worlds import Changing
from jaxdec.storage import rehearsal
from jaxdec.storage.fields import prefixed, under
from jaxdec.storage.rehearsal import ARGUMENTS, CHUNK, STEERED

Record: TypeAlias = dict[str, np.ndarray]
"""For each episode, as in "0.outputs": its inputs, its outputs, and how far those may be off."""

Outputs: TypeAlias = Float[np.ndarray, "rounds arguments 3"]

# The first episode lasts as long as the runs do, unless it takes more time or room than this.
_MAX_SECONDS, _MAX_BYTES = 2.0, 2**22
# The others get this share of both.
_LATER_SHARE = 1 / 16
_MIN_ROUNDS = 4
# Outputs may move by this share of their size, as float32 does from one device to another.
_TOLERANCE = 4e-6
# They may also move so many times as far as they do when the numbers behind them are shaken.
_SHAKES, _SAFETY = (1, 2), 100


@dataclass(frozen=True, eq=False)
class Probe:
    """An experiment, ready to be rehearsed. Use it in float64.

    Attributes:
        code: The names of the arguments that hold code of the user's.
        tasks: The seed, truth and parameters of each episode.
        rounds: The most rounds of an episode.
    """

    code: frozenset[str]
    simulation: Simulation
    is_finite: bool
    tasks: list[Task]
    rounds: int

    def record(self) -> Record:
        """Plays the episodes, and returns what to store."""
        record: Record = {}
        for number, task in enumerate(self.tasks):
            # An environment may react to the learner's habits, or only to what it never tries.
            is_steered = isinstance(self.simulation.world, Changing) and number != 1
            code = self.code | {STEERED} if is_steered and "learner" not in self.code else self.code
            inputs, outputs = self._played(code, task, _LATER_SHARE if number else 1)
            moves = [_apart(outputs, self._replayed(task, inputs, shake)) for shake in _SHAKES]
            tolerances = _TOLERANCE * outputs[..., 2] + _SAFETY * np.max(moves, axis=0)
            entries = {f"inputs.{index}": column for index, column in enumerate(inputs)}
            entries |= {"outputs": outputs[..., :2], "tolerances": tolerances}
            record |= prefixed(f"{number}.", entries)
        return record

    def changed_argument(self, record: Record) -> str | None:
        """Returns the first argument whose code gives other outputs than `record` has, if any."""
        for number, task in enumerate(self.tasks):
            if not (stored := under(f"{number}.", record)):
                return min(self.code)
            inputs = list(under("inputs.", stored).values())
            wanted = [
                (leaf.shape[1:], leaf.dtype) for leaf in jax.tree.leaves(self.blank_inputs(task))
            ]
            if [(column.shape[1:], column.dtype) for column in inputs] != wanted:
                return min(self.code - {"learner"} or self.code)
            apart = _apart(stored["outputs"], self._replayed(task, inputs, 0))
            if (differs := (apart > stored["tolerances"]).any(axis=0)).any():
                return ARGUMENTS[differs.argmax()]
        return None

    def blank_inputs(self, task: Task) -> rehearsal.Inputs:
        """Returns room for the inputs of a chunk of rounds."""
        episode, _ = rehearsal.begin.eval_shape(self.code, self.is_finite, self.simulation, task, 0)
        layout = _first_round.eval_shape(
            self.code, self.is_finite, self.simulation, task, episode, 1, 0
        )[1]
        return jax.tree.map(lambda leaf: np.zeros((CHUNK, *leaf.shape), leaf.dtype), layout)

    def _played(
        self, code: frozenset[str], task: Task, share: float
    ) -> tuple[list[np.ndarray], Outputs]:
        episode, first = rehearsal.begin(self.code, self.is_finite, self.simulation, task, 0)
        blank, inputs, outputs = self.blank_inputs(task), [], [np.asarray(first)[None]]
        size = sum(column[0].nbytes for column in jax.tree.leaves(blank)) + first.nbytes
        most = min(self.rounds, max(int(share * _MAX_BYTES / size), _MIN_ROUNDS))
        done, deadline = 0, math.inf
        while done < most and time.monotonic() < deadline:
            count = min(max(done, _MIN_ROUNDS), CHUNK, most - done)
            episode, *played = rehearsal.play(
                code,
                self.is_finite,
                self.simulation,
                task,
                episode,
                blank,
                (done + 1, count),
                False,
                0,
            )
            used, found = jax.tree.map(itemgetter(slice(count)), jax.device_get(played))
            inputs.append(jax.tree.leaves(used))
            outputs.append(found)
            # The clock starts once the program is compiled.
            done, deadline = done + count, min(deadline, time.monotonic() + share * _MAX_SECONDS)
        return list(map(np.concatenate, zip(*inputs, strict=True))), np.concatenate(outputs)

    def _replayed(self, task: Task, inputs: list[np.ndarray], shake: int) -> Outputs:
        episode, first = rehearsal.begin(self.code, self.is_finite, self.simulation, task, shake)
        layout, outputs = jax.tree.structure(self.blank_inputs(task)), [np.asarray(first)[None]]
        for done in range(0, len(inputs[0]), CHUNK):
            count = min(len(inputs[0]) - done, CHUNK)
            rows = done + np.arange(CHUNK).clip(max=count - 1)
            given = jax.tree.unflatten(layout, [column[rows] for column in inputs])
            episode, _, found = rehearsal.play(
                self.code,
                self.is_finite,
                self.simulation,
                task,
                episode,
                given,
                (done + 1, count),
                True,
                shake,
            )
            outputs.append(np.asarray(found)[:count])
        return np.concatenate(outputs)


_first_round = jax.jit(rehearsal.play_round, static_argnums=(0, 1))


def _apart(outputs: Outputs, others: Outputs) -> Float[np.ndarray, "rounds arguments"]:
    return np.linalg.norm(outputs[..., :2] - others[..., :2], axis=-1)
