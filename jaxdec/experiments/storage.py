"""Stored results: a directory with a versioned manifest and, for runs, one archive of arrays."""

import dataclasses
import json
import tempfile
import zipfile
import zlib
from os import PathLike
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxdec.core.version import VERSION
from jaxdec.experiments.guarantee import Guarantee
from jaxdec.experiments.results import Runs

FORMAT_VERSION = 1
_MANIFEST = "manifest.json"
_ARRAYS = "arrays.npz"


def check_free(name: str, directory: str | PathLike[str]) -> None:
    """Make sure, before any work, that results can go to `directory` without replacing anything."""
    path = Path(directory)
    try:
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise ValueError(f"{name} {str(path)!r} already holds something. Name a new directory.")
        parent = next(folder for folder in (path, *path.absolute().parents) if folder.exists())
        tempfile.TemporaryFile(dir=parent).close()
    except OSError as error:
        raise ValueError(
            f"{name} {str(path)!r} cannot be written: {error.strerror}. Name another directory."
        ) from None


def save_runs(runs: Runs, directory: str | PathLike[str]) -> None:
    fields = {field.name: getattr(runs, field.name) for field in dataclasses.fields(runs)}
    fields |= {f"guarantee.{name}": value for name, value in vars(fields.pop("_guarantee")).items()}
    fields |= {f"parameters.{name}": value for name, value in fields.pop("parameters").items()}
    arrays = {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
    texts = {name: value for name, value in fields.items() if name not in arrays}
    path = Path(directory)
    path.mkdir(parents=True, exist_ok=True)
    with (path / _ARRAYS).open("xb") as archive:
        np.savez(archive, allow_pickle=False, **arrays)
    _write_manifest(path, "jaxdec-runs", {"arrays": list(arrays), "fields": texts})


def learner_directory(directory: str | PathLike[str], index: int) -> Path:
    """Where an experiment keeps one learner's runs. Users' names never become paths."""
    return Path(directory) / f"learner-{index}"


def save_experiment(names: list[str], configuration: str, directory: str | PathLike[str]) -> None:
    """Join the runs already stored in each `learner_directory` into one experiment."""
    contents = {"learners": names, "configuration": configuration}
    _write_manifest(Path(directory), "jaxdec-experiment", contents)


def load(directory: str | PathLike[str]) -> Any:
    """Open stored results: `Runs` from `jd.run`, or a dict of them by learner from `jaxdec run`."""
    path = Path(directory)
    if not (path / _MANIFEST).is_file():
        raise ValueError(
            f"directory {str(path)!r} has no {_MANIFEST}, so it holds no finished results. Pass "
            "the directory that was given as out."
        )
    source = path / _MANIFEST
    try:
        manifest = json.loads(source.read_bytes())
        stored_version, kind = manifest["version"], manifest["format"]
        if stored_version > FORMAT_VERSION:
            raise _NewerFormatError
        if kind == "jaxdec-runs":
            names, fields, source = manifest["arrays"], manifest["fields"], path / _ARRAYS
            with np.load(source, allow_pickle=False) as archive:
                return _runs_from(fields | {name: archive[name] for name in names})
        learners = list(manifest["learners"])
    except _NewerFormatError:
        raise ValueError(
            f"{source} has format version {stored_version}, but this jaxdec reads up to "
            f"{FORMAT_VERSION}. Upgrade jaxdec."
        ) from None
    except _DAMAGE as error:
        raise ValueError(
            f"{source} is damaged ({error!r:.100}). Restore it or run again."
        ) from None
    return {name: load(learner_directory(path, index)) for index, name in enumerate(learners)}


class _NewerFormatError(Exception):
    pass


_DAMAGE = (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error)


def _runs_from(fields: dict[str, Any]) -> Runs:
    def group(prefix: str) -> dict[str, Any]:
        names = [name for name in fields if name.startswith(prefix)]
        return {name.removeprefix(prefix): fields.pop(name) for name in names}

    parameters, guarantee = group("parameters."), Guarantee(**group("guarantee."))
    own: dict[str, Any] = {n: tuple(v) if isinstance(v, list) else v for n, v in fields.items()}
    return Runs(**own, parameters=parameters, _guarantee=guarantee)


def _write_manifest(path: Path, kind: str, contents: dict[str, Any]) -> None:
    """The manifest comes last and whole, so a directory that has one is complete."""
    packages = {"jaxdec": VERSION, "jax": jax.__version__, "numpy": np.__version__}
    manifest = {"format": kind, "version": FORMAT_VERSION, "packages": packages} | contents
    draft = path / f"{_MANIFEST}.part"
    draft.write_text(json.dumps(manifest, indent=1), encoding="utf-8")
    draft.replace(path / _MANIFEST)
