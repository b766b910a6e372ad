"""`load`: every format that a release has written."""

import math
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from jaxdec.results.runs import Runs, assembled
from jaxdec.storage import directories, files
from jaxdec.storage.common import read_common, unflattened
from jaxdec.storage.groups import Group
from jaxdec.storage.tasks import PARTS, read_tasks


class UnfinishedError(files.StorageError):
    """Some of the runs that a directory is meant to hold have not been played."""


def load(directory: str | PathLike[str], *, partial: bool = False) -> Any:
    """Opens stored runs, in any format that a release has written.

    Args:
        directory: What was given as `out` to `jd.run` or to `jaxdec run`.
        partial: Whether to return the seeds that are finished, instead of refusing the rest.
            `jd.compare` and the plots then say what is missing.

    Returns:
        The `jd.Runs`, for a directory from `jd.run`. For one from `jaxdec run`, a dict of them by
        learner, within a dict by class if the experiment lists several classes.

    Raises:
        ValueError: If the runs are unfinished, or a file is damaged. The message names it.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     runs = jd.run(jd.learners.E2D(10), models, truth=0, rounds=100, seeds=4, out=folder)
        ...     stored = jd.load(folder)
        >>> bool((stored.regret == runs.regret).all())
        True
    """
    found, absent = _loaded(Path(directory), partial)
    return _lacking(found, absent) if absent else found


def _loaded(path: Path, partial: bool) -> tuple[Any, list[str]]:
    """Returns what `load` does, and the names of the members that have no finished seed."""
    if (manifest := files.read_manifest(path)) is None:
        raise UnfinishedError(
            f"directory {str(path)!r} has no {files.MANIFEST}, so it holds no finished results. "
            "Pass the directory that was given as out."
        )
    if manifest["format"] == directories.RUNS:
        with files.reading(path / files.MANIFEST):
            is_first = manifest["version"] == 1
            return _format_1_runs(path, manifest) if is_first else _runs(path, partial), []
    group, members, absent = Group.read(path, manifest), {}, []
    for name in group.folders:
        try:
            if not (group.path(name) / files.MANIFEST).exists():
                raise _unfinished(path, f"{name!r} has not begun")
            members[name], within = _loaded(group.path(name), partial)
            absent += [f"{learner} on {name}" for learner in within]
        except UnfinishedError:
            if not partial:
                raise
            absent.append(name)
    if not members:
        raise _unfinished(path, "no seed has finished")
    return members, absent


def _lacking(members: dict[str, Any], absent: list[str]) -> dict[str, Any]:
    """Tells each of the runs what is absent, so that any dict made of them can say so."""
    return {
        name: _lacking(member, absent)
        if isinstance(member, dict)
        else replace(member, _absent=(*member._absent, *absent))
        for name, member in members.items()
    }


def _runs(path: Path, partial: bool) -> Runs:
    if not (paths := list((path / PARTS).glob("*.npz"))):
        raise _unfinished(path, "no seed has finished")
    marks, _, batch, seeds, fields, _ = read_common(path)
    played = np.zeros((math.prod(batch), len(seeds.numbers)), bool)
    arrays: dict[str, np.ndarray] = {}
    for found in read_tasks(paths, marks, seeds, np.arange(played.size)):
        played.flat[found.tasks] = True
        for name, values in found.arrays.items():
            if name not in arrays:
                # For a part that lacks them, zero is `UNTESTED`, and a tally of no rounds.
                arrays[name] = np.zeros((played.size, *values.shape[1:]), values.dtype)
            arrays[name][found.tasks] = values
    every = np.arange(len(played))
    # While a learner's new settings are unfinished, those from before may hold far more.
    choices = [every, *(np.unique(places) for _, places in marks.earlier if partial)]
    settings = max(choices, key=lambda some: len(some) * played[some].all(axis=0).sum())
    whole = np.asarray(played[settings].all(axis=0))
    if not whole.any() or not (partial or whole.all()):
        raise _unfinished(path, f"{whole.sum():,} of its {whole.size:,} seeds have finished")
    if not (kept := np.outer(np.isin(every, settings), whole).ravel()).all():
        seeds, arrays = seeds.take(whole), {name: values[kept] for name, values in arrays.items()}
    if len(settings) < len(every):
        fields, batch = _of_settings(fields, batch, settings), settings.shape
    return assembled(fields | {"unfinished_seeds": int((~whole).sum())}, batch, seeds, arrays)


def _of_settings(
    fields: files.Contents, batch: tuple[int, ...], settings: np.ndarray
) -> files.Contents:
    """Returns the fields that all seeds share for only some settings, along one axis."""
    parameters = {name: values.ravel()[settings] for name, values in fields["parameters"].items()}
    guarantee, name = fields["_guarantee"], fields["learner"].partition("(")[0]
    if guarantee.price is not None:
        prices = np.broadcast_to(guarantee.price, (*batch, 1, 1)).reshape(-1, 1, 1)
        guarantee = replace(guarantee, price=prices[settings])
    absent = (f"the settings added to {name}",)
    return fields | {"parameters": parameters, "_guarantee": guarantee, "_absent": absent}


def _format_1_runs(path: Path, manifest: files.Contents) -> Runs:
    """Format 1 keeps every array in one archive."""
    names, fields, source = manifest["arrays"], manifest["fields"], path / "arrays.npz"
    with files.reading(source), np.load(source, allow_pickle=False) as archive:
        return Runs(**unflattened(fields | {name: archive[name] for name in names}))


def _unfinished(path: Path, state: str) -> UnfinishedError:
    return UnfinishedError(
        f"directory {str(path)!r} is unfinished: {state}. Repeat the command to resume, run the "
        "other shards, or use partial=True or --partial."
    )
