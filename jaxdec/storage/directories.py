"""A directory of runs: one experiment in it, one writer for each shard, and their files of tasks.

A task is known by its setting, seed and truth, whoever played it.
"""

import math
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from filelock import FileLock, Timeout

from jaxdec.core.resources import Resources
from jaxdec.models.plausible.base import Certifier, NoCertifier
from jaxdec.models.plausible.conjugate import BetaCertifier, LinearCertifier
from jaxdec.models.plausible.finite import TableCertifier
from jaxdec.results.runs import Guarantee, Seeds
from jaxdec.storage import files
from jaxdec.storage.files import Contents, StorageError, prefixed, under
from jaxdec.storage.recognition import Mismatch, Prober, Recogniser, Signature

# The kinds of directory, as their manifests name them.
RUNS = "jaxdec-runs"  # one learner's runs
EXPERIMENT = "jaxdec-experiment"  # a directory of runs for each learner
SWEEP = "jaxdec-sweep"  # an experiment for each class
# For a directory of directories: the manifest's list of names, and the stem of each one's path.
GROUPS = {EXPERIMENT: ("learners", "learner"), SWEEP: ("classes", "class")}
PARTS = "parts"  # the folder of finished tasks
CHECKPOINTS = "checkpoints"  # the folder of unfinished ones
_LOCKS = "locks"
_COMMON = "common.npz"
_CERTIFIERS: dict[str, Callable[..., Certifier]] = {
    each.kind: each for each in (NoCertifier, TableCertifier, BetaCertifier, LinearCertifier)
}

Digests = dict[str, str]
"""Digests that a directory gets with its first run, and that all its files of tasks repeat."""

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


class Common(NamedTuple):
    """What a directory of runs holds apart from its tasks."""

    digests: Digests
    signature: Signature
    batch: tuple[int, ...]
    seeds: Seeds
    fields: dict[str, object]


def read_common(directory: Path) -> Common:
    with files.reading(path := directory / _COMMON):
        flat = files.read_archive(path, "jaxdec-common")
        seeds, fields = Seeds(**under("seeds.", flat)), unflattened(under("runs.", flat))
        return Common(flat["identity"], Signature.read(flat), tuple(flat["batch"]), seeds, fields)


def member(directory: Path, kind: str, index: int) -> Path:
    """Where a group keeps one of its members. Users' names never become paths."""
    return directory / f"{GROUPS[kind][1]}-{index}"


def check_group(directory: Path, kind: str, names: list[str]) -> None:
    """Refuse a directory that holds anything but runs of these members."""
    manifest, key = _usable_manifest(directory), GROUPS[kind][0]
    is_same = manifest is None or (manifest["format"], manifest.get(key)) == (kind, names)
    if not is_same and any(directory.rglob(_COMMON)):
        raise _different(directory, f"its {key} differ.")


def claim_group(directory: Path, kind: str, names: list[str], configuration: str) -> None:
    files.make_directory(directory)
    files.write_manifest(directory, kind, {GROUPS[kind][0]: names, "configuration": configuration})


def check_runs(directory: Path, recogniser: Recogniser, seeds: Seeds) -> str | None:
    """Refuses a directory that holds anything but this experiment, without running any code.

    Returns:
        What has been mended since its runs were played, if anything. It then has them all.
    """
    if (stored := _matching_common(directory, recogniser)) is None:
        return None
    _all_seeds(directory, stored.seeds, seeds)
    if not (mends := recogniser.later_mends(stored.signature)):
        return None
    wanted = np.arange(math.prod(stored.batch) * len(seeds.numbers))
    parts = read_tasks((directory / PARTS).glob("*.npz"), stored.digests, seeds, wanted)
    changes = ", and ".join(mend.change for mend in mends)
    if not np.isin(wanted, [task for part in parts for task in part.tasks]).all():
        raise StorageError(
            f"out {str(directory)!r} holds runs from before a mend: {changes}. New runs must not "
            "sit beside them. Name a new directory. jd.load still opens this one."
        )
    return changes


def _matching_common(
    directory: Path, recogniser: Recogniser, probe: Prober | None = None
) -> Common | None:
    manifest = _usable_manifest(directory)
    if manifest is not None and manifest["format"] != RUNS:
        raise _different(directory, "it has several learners.")
    # Without the common file, reading it names what is missing.
    if manifest is None or not any(
        (directory / name).exists() for name in (_COMMON, PARTS, CHECKPOINTS)
    ):
        return None
    stored = read_common(directory)
    try:
        recogniser.require_same_fields(stored.signature)
        if probe is not None:
            recogniser.require_same_outputs(stored.signature, probe)
    except Mismatch as how:
        raise _different(directory, str(how)) from None
    return stored


def _signed(
    directory: Path, recogniser: Recogniser, probe: Prober
) -> tuple[Common | None, Signature]:
    """Returns what is stored and the signature to write, or refuses code that has changed."""
    stored = _matching_common(directory, recogniser, probe)
    return stored, recogniser.signature(probe, None if stored is None else stored.signature)


def _all_seeds(directory: Path, stored: Seeds, seeds: Seeds) -> Seeds:
    if np.isin(stored.labels, seeds.labels).all():
        return seeds
    fresh = seeds.take(~np.isin(seeds.labels, stored.labels))
    if np.isin(fresh.numbers, stored.numbers).any():
        raise _different(directory, "it gives some seeds another truth.")
    pairs = zip(stored, fresh, strict=True)
    return Seeds._make(
        None if old is None or new is None else np.append(old, new) for old, new in pairs
    )


@contextmanager
def claimed(
    directory: Path,
    recogniser: Recogniser,
    probe: Prober,
    batch: tuple[int, ...],
    seeds: Seeds,
    fields: dict[str, object],
    writer: Writer,
) -> Iterator[Digests]:
    """Be the one writer of a shard. The system drops the lock of a process that dies."""
    _signed(directory, recogniser, probe)  # the slow part, for which other shards need not wait
    files.make_directory(locks := directory / _LOCKS)
    shard_lock = FileLock(locks / f"{writer.name}.lock", blocking=False)
    try:
        with FileLock(locks / "claim"):
            stored, signature = _signed(directory, recogniser, probe)
            digests = {"experiment": recogniser.identity.digest()}
            if stored is not None:
                digests, seeds = stored.digests, _all_seeds(directory, stored.seeds, seeds)
            try:
                for path in locks.glob("*.lock"):
                    if not writer.is_colleague(path):  # its tasks may overlap with these
                        with FileLock(path, blocking=False):
                            pass
                shard_lock.acquire()
            except Timeout as busy:
                raise StorageError(
                    f"out {str(directory)!r} is being written by another process, as shard "
                    f"{Path(busy.lock_file).stem}. Wait, or give each job its own I of one N."
                ) from None
            for folder in (directory, directory / PARTS, directory / CHECKPOINTS):
                files.remove_abandoned(folder)
            about = {"learner": fields["learner"], "device": writer.device}
            files.write_manifest(directory, RUNS, about | {"seeds": len(seeds.numbers)})
            flat = prefixed("seeds.", seeds._asdict()) | prefixed("runs.", _flattened(fields))
            flat |= {"identity": digests, "batch": batch} | signature.fields()
            files.write_archive(directory / _COMMON, "jaxdec-common", flat)
        yield digests
    finally:
        shard_lock.release()


def _usable_manifest(directory: Path) -> Contents | None:
    """The manifest, if there is one, of a directory that can be written without any loss."""
    try:
        # Listed first, since another shard may be writing the manifest and then the rest.
        entries = list(directory.iterdir()) if directory.is_dir() else []
        parent = next(path for path in (directory, *directory.absolute().parents) if path.exists())
        foreign = any(e.name != _LOCKS and e.suffix != files.DRAFT_SUFFIX for e in entries)
        manifest = files.read_manifest(directory)
        if directory.is_file() or (foreign and (manifest is None or manifest["version"] == 1)):
            raise StorageError(
                f"out {str(directory)!r} already holds something that cannot be resumed. Name a "
                "new directory."
            )
        tempfile.TemporaryFile(dir=parent).close()
    except OSError as error:
        raise StorageError(
            f"out {str(directory)!r} cannot be written: {error.strerror}. Name another directory."
        ) from None
    return manifest


def _different(directory: Path, how: str) -> StorageError:
    return StorageError(
        f"out {str(directory)!r} already holds a different experiment: {how} Only the seeds may "
        "change. Name a new directory."
    )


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
    paths: Iterable[Path], digests: Digests, seeds: Seeds, wanted: np.ndarray
) -> Iterator[TaskRows]:
    """`wanted` numbers tasks as a job with these seeds does."""
    labels, places = np.unique(seeds.labels, return_inverse=True)
    settings, columns = np.divmod(wanted, len(places))
    keys = settings * len(labels) + places[columns]
    for path in sorted(paths):
        with files.reading(path, _TASKS_REMEDY):
            flat = files.read_archive(path, _TASKS)
            if flat["identity"] != digests:
                raise ValueError("it belongs to another experiment")
            place = np.minimum(np.searchsorted(labels, flat["labels"]), len(labels) - 1)
            stored_keys = np.where(
                labels[place] == flat["labels"], flat["settings"] * len(labels) + place, -1
            )
            order, held = np.argsort(stored_keys), np.isin(keys, stored_keys)
            rows = order[np.searchsorted(stored_keys[order], keys[held])]
            arrays = {name: values[rows] for name, values in under("runs.", flat).items()}
            state = [values[rows] for values in under("state.", flat).values()]
            found = TaskRows(wanted[held], flat["done"][rows], arrays, state, flat.get("leaves"))
        yield found


def _flattened(fields: Contents) -> Contents:
    """Returns the fields of `Runs` as named arrays and JSON values."""
    flat = dict(fields)
    flat |= prefixed("guarantee.", vars(flat.pop("_guarantee")))
    certifier = flat.pop("_certifier").stored()
    flat |= prefixed("certifier.", vars(certifier) | {"kind": certifier.kind})
    flat |= prefixed("parameters.", flat.pop("parameters"))
    return flat


def unflattened(flat: Contents) -> Contents:
    fields: Contents = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in flat.items()
        if "." not in name
    }
    if stored := under("certifier.", flat):
        fields["_certifier"] = _CERTIFIERS[stored.pop("kind")](**stored)
    guarantee = Guarantee(**under("guarantee.", flat))
    return fields | {"parameters": under("parameters.", flat), "_guarantee": guarantee}
