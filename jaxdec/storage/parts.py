"""Files of tasks. A task is known by its setting, seed and truth, whoever played it."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxdec.results.runs import Seeds
from jaxdec.storage import drafts, files
from jaxdec.storage.fields import prefixed, under

Mark = dict[str, str]
"""Digests that a directory gets with its first run, and that all its files of tasks repeat."""

_KIND = "jaxdec-lanes"
_REMEDY = "Restore it, or delete it and repeat the command to play its runs again."


class Found(NamedTuple):
    """The wanted tasks that one file holds, with a row of each array for each of them.

    Attributes:
        leaves: The names of the arrays in `state`. Format 2 has none.
    """

    tasks: np.ndarray
    done: np.ndarray
    arrays: dict[str, np.ndarray]
    state: list[np.ndarray]
    leaves: list[str] | None


def write_tasks(path: Path, mark: Mark, device: str, seeds: Seeds, rows: Found) -> None:
    settings, columns = np.divmod(rows.tasks, len(seeds.numbers))
    fields: dict[str, object] = {"identity": mark, "device": device, "done": rows.done}
    fields |= {"settings": settings, "labels": seeds.take(columns).labels, "leaves": rows.leaves}
    fields |= prefixed("runs.", rows.arrays) | {f"state.{i}": a for i, a in enumerate(rows.state)}
    drafts.make_directory(path.parent)
    files.write_archive(path, _KIND, fields)


def read_tasks(
    paths: Iterable[Path], mark: Mark, seeds: Seeds, wanted: np.ndarray
) -> Iterator[Found]:
    """`wanted` numbers tasks as a job with these seeds does."""
    labels, places = np.unique(seeds.labels, return_inverse=True)
    settings, columns = np.divmod(wanted, len(places))
    keys = settings * len(labels) + places[columns]
    for path in sorted(paths):
        with files.reading(path, _REMEDY):
            flat = files.read_archive(path, _KIND)
            if flat["identity"] != mark:
                raise ValueError("it belongs to another experiment")
            place = np.minimum(np.searchsorted(labels, flat["labels"]), len(labels) - 1)
            stored_keys = np.where(
                labels[place] == flat["labels"], flat["settings"] * len(labels) + place, -1
            )
            order, held = np.argsort(stored_keys), np.isin(keys, stored_keys)
            rows = order[np.searchsorted(stored_keys[order], keys[held])]
            arrays = {name: values[rows] for name, values in under("runs.", flat).items()}
            state = [values[rows] for values in under("state.", flat).values()]
            found = Found(wanted[held], flat["done"][rows], arrays, state, flat.get("leaves"))
        yield found
