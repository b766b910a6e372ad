"""Claiming a directory of runs, which has one experiment, and one writer for each shard."""

import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from jaxdec.results.runs import Seeds
from jaxdec.storage import files
from jaxdec.storage.common import COMMON, Common, read_common, write_common
from jaxdec.storage.files import Contents, StorageError
from jaxdec.storage.recognition import Mismatch, Prober, Recogniser, Signature
from jaxdec.storage.tasks import (
    CHECKPOINTS,
    PARTS,
    Digests,
    Marks,
    Writer,
    read_tasks,
)

RUNS = "jaxdec-runs"  # the kind of directory, as its manifest names it
LOCKS = "locks"


def holds_runs(directory: Path) -> bool:
    """Returns whether any round has been saved there."""
    return any(any((directory / name).glob("*.npz")) for name in (PARTS, CHECKPOINTS))


def kept_width(directory: Path, wanted: int) -> int | None:
    """Returns the directory's width, which is `wanted` if it is new."""
    return read_common(directory).width if (directory / COMMON).exists() else wanted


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
    if manifest is None or not ((directory / COMMON).exists() or holds_runs(directory)):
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
            write_common(directory, Common(marks, signature, batch, seeds, fields, width))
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
