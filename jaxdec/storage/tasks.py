"""The files that hold the tasks of a directory of runs, finished or not.

A task is known by its setting, seed and truth, whoever played it.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from jaxdec.core.resources import Resources
from jaxdec.results.runs import Seeds
from jaxdec.storage import files
from jaxdec.storage.files import prefixed, under

PARTS = "parts"  # the folder of finished tasks
CHECKPOINTS = "checkpoints"  # the folder of unfinished ones
Digests = dict[str, str]
_TASKS = "jaxdec-lanes"
_TASKS_REMEDY = "Restore it, or delete it and repeat the command to play its runs again."


class Writer(NamedTuple):
    """One of the processes that fill a directory, and the device that it computes on."""

    number: int
    total: int
    device: str

    @classmethod
    def of(cls, shard: tuple[int, int], resources: Resources) -> "Writer":
        processes, devices = resources.processes, resources.devices
        process = jax.process_index() if processes > 1 else 0
        kind = devices[0].device_kind
        device = f"{len(devices)} x {kind}" if len(devices) > 1 else kind
        return cls(shard[0] * processes + process, shard[1] * processes, device)

    @property
    def name(self) -> str:
        return f"{self.number}-of-{self.total}"

    def is_colleague(self, path: Path) -> bool:
        """Whether the file is another writer's, in the same division of the work."""
        return path.stem != self.name and path.stem.endswith(f"-of-{self.total}")


class Marks(NamedTuple):
    """How a file of tasks is known to belong to its directory.

    Attributes:
        digests: What the directory got with its first run, and every new file repeats.
        earlier: The digests from before its learner got more settings. Each comes with the number
            that each of its settings has now, so that no file had to be written again.
    """

    digests: Digests
    earlier: tuple[tuple[Digests, list[int]], ...] = ()

    def grown(self, digests: Digests, places: np.ndarray) -> "Marks":
        """Returns the marks once each setting has moved to its entry of `places`."""
        moved = ((old, places[settings].tolist()) for old, settings in self.earlier)
        return Marks(digests, (*moved, (self.digests, places.tolist())))

    def settings(self, digests: Digests, numbers: np.ndarray) -> np.ndarray:
        """Returns today's numbers for those in a file with these digests."""
        if digests == self.digests:
            return numbers
        for old, places in self.earlier:
            if digests == old:
                return np.array(places)[numbers]
        raise ValueError("it belongs to another experiment")


class TaskRows(NamedTuple):
    """The wanted tasks that one file holds, with a row of each array for each of them.

    Attributes:
        leaves: The names of the arrays in `state`. Format 2 has none.
    """

    tasks: np.ndarray
    done: np.ndarray
    arrays: dict[str, np.ndarray]
    state: list[np.ndarray]
    leaves: list[str] | None


def write_tasks(path: Path, digests: Digests, device: str, seeds: Seeds, rows: TaskRows) -> None:
    settings, columns = np.divmod(rows.tasks, len(seeds.numbers))
    fields: dict[str, object] = {"identity": digests, "device": device, "done": rows.done}
    fields |= {"settings": settings, "labels": seeds.take(columns).labels, "leaves": rows.leaves}
    fields |= prefixed("runs.", rows.arrays) | {f"state.{i}": a for i, a in enumerate(rows.state)}
    files.make_directory(path.parent)
    files.write_archive(path, _TASKS, fields)


def read_tasks(
    paths: Iterable[Path], marks: Marks, seeds: Seeds, wanted: np.ndarray, *, bare: bool = False
) -> Iterator[TaskRows]:
    """`wanted` numbers tasks as a job with these seeds does. `bare` leaves their arrays unread."""
    labels, places = np.unique(seeds.labels, return_inverse=True)
    settings, columns = np.divmod(wanted, len(places))
    keys = settings * len(labels) + places[columns]
    for path in sorted(paths):
        with files.reading(path, _TASKS_REMEDY):
            flat = files.read_archive(path, _TASKS, ("runs.", "state.") if bare else ())
            numbers = marks.settings(flat["identity"], flat["settings"])
            place = np.minimum(np.searchsorted(labels, flat["labels"]), len(labels) - 1)
            stored_keys = np.where(
                labels[place] == flat["labels"], numbers * len(labels) + place, -1
            )
            order, held = np.argsort(stored_keys), np.isin(keys, stored_keys)
            rows = order[np.searchsorted(stored_keys[order], keys[held])]
            arrays = {name: values[rows] for name, values in under("runs.", flat).items()}
            state = [values[rows] for values in under("state.", flat).values()]
            found = TaskRows(wanted[held], flat["done"][rows], arrays, state, flat.get("leaves"))
        yield found
