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

RUNS = "jaxdec-runs"  # the kind of directory, as its manifest names it
PARTS = "parts"  # the folder of finished tasks
CHECKPOINTS = "checkpoints"  # the folder of unfinished ones
LOCKS = "locks"
_COMMON = "common.npz"
_CERTIFIERS: dict[str, Callable[..., Certifier]] = {
    each.kind: each for each in (NoCertifier, TableCertifier, BetaCertifier, LinearCertifier)
}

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


class Common(NamedTuple):
    """What a directory of runs holds apart from its tasks.

    Attributes:
        signature: None if the learner is about to get more settings, and so needs a new one.
        width: The most tasks that are played at once. Format 3 set no such limit.
    """

    marks: Marks
    signature: Signature | None
    batch: tuple[int, ...]
    seeds: Seeds
    fields: Contents
    width: int | None


def read_common(directory: Path) -> Common:
    with files.reading(path := directory / _COMMON):
        flat = files.read_archive(path, "jaxdec-common")
        seeds, fields = Seeds(**under("seeds.", flat)), unflattened(under("runs.", flat))
        marks = Marks(flat["identity"], tuple(map(tuple, flat.get("earlier", ()))))
        signature, batch = Signature.read(flat), tuple(flat["batch"])
        return Common(marks, signature, batch, seeds, fields, flat.get("width"))


def holds_runs(directory: Path) -> bool:
    """Returns whether any round has been saved there."""
    return any(any((directory / name).glob("*.npz")) for name in (PARTS, CHECKPOINTS))


def kept_width(directory: Path, wanted: int) -> int | None:
    """Returns the directory's width, which is `wanted` if it is new."""
    return read_common(directory).width if (directory / _COMMON).exists() else wanted


def check_runs(
    directory: Path, recogniser: Recogniser, seeds: Seeds, probe: Prober | None = None
) -> str | None:
    """Refuses a directory that holds anything but this experiment. Only `probe` runs any code.

    Returns:
        What has been mended since its runs were played, if anything. It then has them all.
    """
    if (stored := _matching_common(directory, recogniser, probe)) is None:
        return None
    _all_seeds(directory, stored.seeds, seeds)
    if stored.signature is None or not (mends := recogniser.later_mends(stored.signature)):
        return None
    wanted = np.arange(math.prod(stored.batch) * len(seeds.numbers))
    parts = read_tasks((directory / PARTS).glob("*.npz"), stored.marks, seeds, wanted)
    changes = ", and ".join(mend.change for mend in mends)
    if not np.isin(wanted, [task for part in parts for task in part.tasks]).all():
        raise StorageError(
            f"out {str(directory)!r} holds runs from before a mend: {changes}. New runs must not "
            "sit beside them. Name a new directory. jd.load still opens this one."
        )
    return changes


def rounds_played(
    directory: Path, recogniser: Recogniser, seeds: Seeds, tasks: int, rounds: int
) -> np.ndarray:
    """Returns how far each task has been saved, without reading its results."""
    done = np.zeros(tasks, int)
    if (stored := _matching_common(directory, recogniser)) is None:
        return done
    for folder in (CHECKPOINTS, PARTS):
        for path in (directory / folder).glob("*.npz"):
            try:
                (found,) = read_tasks([path], stored.marks, seeds, np.arange(tasks), bare=True)
            except StorageError:
                if path.exists():  # a writer deletes its checkpoint when it finishes
                    raise
                continue
            saved = rounds if folder == PARTS else found.done.clip(max=rounds - 1)
            done[found.tasks] = np.maximum(done[found.tasks], saved)
    return done


def _matching_common(
    directory: Path, recogniser: Recogniser, probe: Prober | None = None
) -> Common | None:
    manifest = usable_manifest(directory)
    if manifest is not None and manifest["format"] != RUNS:
        raise different(directory, "it has several learners.")
    # Without the common file, reading it names what is missing.
    if manifest is None or not ((directory / _COMMON).exists() or holds_runs(directory)):
        return None
    stored = read_common(directory)
    assert stored.signature is not None
    known, places = recogniser.narrowed(stored.signature, stored.fields["parameters"])
    try:
        known.require_same_fields(stored.signature)
        if probe is not None:
            known.require_same_outputs(stored.signature, probe)
    except Mismatch as how:
        raise different(directory, str(how)) from None
    if places is None:
        return stored
    return stored._replace(marks=stored.marks.grown(_digests(recogniser), places), signature=None)


def _digests(recogniser: Recogniser) -> Digests:
    return {"experiment": recogniser.identity.digest()}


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
        raise different(directory, "it gives some seeds another truth.")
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
    width: int | None,
) -> Iterator[Marks]:
    """Be the one writer of a shard. The system drops the lock of a process that dies."""
    _signed(directory, recogniser, probe)  # the slow part, for which other shards need not wait
    files.make_directory(locks := directory / LOCKS)
    shard_lock = FileLock(locks / f"{writer.name}.lock", blocking=False)
    try:
        with FileLock(locks / "claim"):
            stored, signature = _signed(directory, recogniser, probe)
            marks = Marks(_digests(recogniser))
            if stored is not None:
                marks, seeds = stored.marks, _all_seeds(directory, stored.seeds, seeds)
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
            flat |= {"identity": marks.digests, "earlier": marks.earlier}
            flat |= {"batch": batch, "width": width} | signature.fields()
            files.write_archive(directory / _COMMON, "jaxdec-common", flat)
        yield marks
    finally:
        shard_lock.release()


def usable_manifest(directory: Path) -> Contents | None:
    """The manifest, if there is one, of a directory that can be written without any loss."""
    try:
        # Listed first, since another shard may be writing the manifest and then the rest.
        entries = list(directory.iterdir()) if directory.is_dir() else []
        parent = next(path for path in (directory, *directory.absolute().parents) if path.exists())
        foreign = any(e.name != LOCKS and e.suffix != files.DRAFT_SUFFIX for e in entries)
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


def different(directory: Path, how: str) -> StorageError:
    return StorageError(
        f"out {str(directory)!r} already holds a different experiment: {how} It may only grow, "
        "by seeds, values of a parameter, learners or classes. Name a new directory."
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
