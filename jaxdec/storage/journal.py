"""Saving a writer's tasks as they are played, and taking them up again."""

import secrets
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import jax
import numpy as np
from jaxtyping import PyTree

from jaxdec.core.warnings import warn
from jaxdec.results.recorder import Recorder
from jaxdec.results.runs import Seeds
from jaxdec.rounds.round import Setup
from jaxdec.rounds.simulation import Saved
from jaxdec.storage import format_2, states
from jaxdec.storage.tasks import (
    CHECKPOINTS,
    PARTS,
    Marks,
    TaskRows,
    Writer,
    read_tasks,
    write_tasks,
)

# The wait for the next save is a tenth of the time that the run has taken, within these bounds.
_SECONDS_BETWEEN_SAVES = (2, 120)
# If a save is slow, the wait is longer, so that saving takes at most this share of the time.
_MAX_TIME_SAVING = 0.05


class Journal:
    """Finished tasks go into new parts, and the others into the writer's one checkpoint.

    The caller keeps threads apart.
    """

    def __init__(
        self,
        directory: Path,
        marks: Marks,
        writer: Writer,
        seeds: Seeds,
        recorder: Recorder,
        tasks: np.ndarray,
    ) -> None:
        self._directory, self._marks, self._writer = directory, marks, writer
        self._seeds, self._recorder, self._tasks = seeds, recorder, tasks
        self._checkpoint = directory / CHECKPOINTS / f"{writer.name}.npz"
        self._stored = np.zeros_like(recorder.finished)
        # For each task in play: its group's arrays, and its row in them.
        self._states: dict[int, tuple[list[np.ndarray], int]] = {}
        self._leaves: list[str] = []
        self._started = time.monotonic()
        self._due = self._started + _SECONDS_BETWEEN_SAVES[0]

    def recover(self, layout: Saved, setup: Setup) -> None:
        """Fill the recorder with stored work. `layout` has the shape of a task's state.

        A task that was saved with no misfit test or no tally starts them where it resumes.
        """
        recorder, directory = self._recorder, self._directory
        self._leaves = list(states.named_leaves(layout))
        for found in self._read((directory / PARTS).glob("*.npz")):
            self._take_in(found, np.ones(len(found.tasks), bool))
            recorder.finished[found.tasks] = self._stored[found.tasks] = True
        checkpoints = (directory / CHECKPOINTS).glob("*.npz")
        for path in sorted(p for p in checkpoints if not self._writer.is_colleague(p)):
            (found,) = self._read([path])
            is_further = found.done > recorder.done[found.tasks]
            if not is_further.any():
                continue
            named = _named_state(found, layout, setup)
            if (state := _fitted(path, named, layout)) is not None:
                self._take_in(found, is_further)
                self._states |= {
                    found.tasks[row]: (state, row) for row in np.flatnonzero(is_further)
                }

    def resume(self, tasks: np.ndarray, tree: PyTree) -> None:
        """Put saved states into a new group's arrays, and follow those arrays from now on."""
        state = jax.tree.leaves(tree)
        for row, task in enumerate(tasks.tolist()):
            if task in self._states:
                saved, saved_row = self._states[task]
                for new, old in zip(state, saved, strict=True):
                    new[row] = old[saved_row]
            self._states[task] = state, row

    def save_if_due(self) -> None:
        if (before := time.monotonic()) >= self._due:
            self.save()
            now = time.monotonic()
            usual = np.clip((now - self._started) / 10, *_SECONDS_BETWEEN_SAVES)
            self._due = now + max(usual, (now - before) / _MAX_TIME_SAVING)

    def save(self) -> None:
        recorder = self._recorder
        if len(fresh := np.flatnonzero(recorder.finished & ~self._stored)):
            name = f"{self._writer.name}.{secrets.token_hex(6)}.npz"
            self._write(self._directory / PARTS / name, fresh, [])
            self._stored[fresh] = True
        self._states = {task: held for task, held in self._states.items() if not self._stored[task]}
        begun = {task: held for task, held in self._states.items() if recorder.done[task]}
        if not begun:
            self._checkpoint.unlink(missing_ok=True)
            return
        rows = ([values[row] for values in state] for state, row in begun.values())
        state = [np.stack(values) for values in zip(*rows, strict=True)]
        self._write(self._checkpoint, np.array(list(begun)), state)

    def _read(self, paths: Iterable[Path]) -> Iterator[TaskRows]:
        return read_tasks(paths, self._marks, self._seeds, self._tasks)

    def _take_in(self, found: TaskRows, chosen: np.ndarray) -> None:
        self._recorder.done[found.tasks[chosen]] = found.done[chosen]
        for name, values in self._recorder.arrays.items():
            if name not in ("misfit_at", "tally") or name in found.arrays:
                values[found.tasks[chosen]] = found.arrays[name][chosen]

    def _write(self, path: Path, tasks: np.ndarray, state: list[np.ndarray]) -> None:
        arrays = {name: values[tasks] for name, values in self._recorder.arrays.items()}
        rows = TaskRows(
            tasks, self._recorder.done[tasks], arrays, state, self._leaves if state else []
        )
        write_tasks(path, self._marks.digests, self._writer.device, self._seeds, rows)


def _named_state(found: TaskRows, layout: Saved, setup: Setup) -> dict[str, np.ndarray]:
    """A checkpoint's arrays by name, whichever release wrote it."""
    untested = layout._replace(carry=layout.carry._replace(misfit=None, tally=None))
    leaves = found.leaves or format_2.leaf_names(untested, len(found.state))
    state = dict(zip(leaves, found.state, strict=True))
    for path, first in ((".carry.misfit", setup.first_misfit), (".carry.tally", setup.first_tally)):
        if not any(name.startswith(path) for name in state):
            for name, leaf in states.named_leaves(first()).items():
                rows = np.broadcast_to(np.asarray(leaf), (len(found.tasks), *leaf.shape))
                state[path + name] = rows
    return state


def _fitted(path: Path, state: dict[str, np.ndarray], layout: Saved) -> list[np.ndarray] | None:
    """A checkpoint's state in the order of `layout`, if it fits."""
    wanted = states.layout(states.named_leaves(layout))
    if reason := states.difference(states.layout(state, skipped_axes=1), wanted):
        warn(
            f"{path} does not fit the learner or the truth as they are now: {reason}. Its "
            "unfinished runs start over. To resume them, use the code that saved them.",
            UserWarning,
        )
        return None
    return [state[name] for name in wanted]
