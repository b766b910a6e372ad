"""Versioned files that are either whole or absent, and that name themselves when damaged.

A file is written as a draft, which is then renamed. A writer locks its draft, so one that can be
locked has been abandoned. Some shared file systems hide a lock from other machines, so a draft's
name also tells which machine wrote it.
"""

import errno
import json
import os
import platform
import re
import secrets
import sys
import time
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeVar

import jax
import jaxlib
import numpy as np

from jaxdec.core.version import VERSION

if sys.platform != "win32":
    import fcntl

Value = TypeVar("Value")
Contents = dict[str, Any]
"""What a file holds: arrays and JSON values by name, whose types only its reader knows."""

FORMAT_VERSION = 4
MANIFEST = "manifest.json"
_HEADER = "header.json"
_DAMAGE = (
    *(OSError, ValueError, KeyError, TypeError, EOFError, RuntimeError),
    *(zipfile.BadZipFile, zlib.error, tokenize.TokenError),
)
DRAFT_SUFFIX = ".draft"
_DRAFT_NAME = re.compile(rf"(.*)\.([0-9a-f]{{8}})?[0-9a-f]{{8}}\{DRAFT_SUFFIX}", re.DOTALL)
# Another machine's draft counts as abandoned once it has not been written to for so long.
_IDLE_SECONDS = 24 * 3600
# On NFS, a file goes stale under its reader when another machine replaces it.
_PAUSES_WHEN_STALE = (0, 0.1, 1, 3)


class StorageError(ValueError):
    """A message that is ready for the user."""


def package_versions() -> dict[str, str]:
    return {"jaxdec": VERSION} | {
        package.__name__: package.__version__ for package in (jax, jaxlib, np)
    }


@contextmanager
def replacing(path: Path, *, follow_links: bool = True) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is whole and on the disk.

    Args:
        follow_links: For a path that a user named. A link's target is then what is replaced, and a
            pipe or a device is written as it is.
    """
    try:
        if follow_links and path.exists() and not path.is_file():
            with path.open("wb") as file:
                yield file
        else:
            with _drafting(Path(os.path.realpath(path)) if follow_links else path) as file:
                yield file
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


@contextmanager
def reading(
    path: Path, remedy: str = "Restore it, or run again in a new directory."
) -> Iterator[None]:
    """Blame `path` for whatever goes wrong."""
    try:
        yield
    except StorageError:
        raise
    except _DAMAGE as error:
        raise StorageError(f"{path} is damaged ({error!s:.100}). {remedy}") from None


def write_manifest(directory: Path, kind: str, contents: Mapping[str, object]) -> None:
    with replacing(directory / MANIFEST, follow_links=False) as file:
        file.write(_stamped(kind, contents))


def read_manifest(directory: Path) -> Contents | None:
    path = directory / MANIFEST
    if not _afresh(path, path.is_file):
        return None
    with reading(path):
        return _unstamped(path, _afresh(path, path.read_bytes))


def write_archive(
    path: Path, kind: str, fields: Mapping[str, object], *, follow_links: bool = False
) -> None:
    """An .npz file of the arrays in `fields`, with the rest as JSON beside them."""
    arrays = {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
    texts = {name: value for name, value in fields.items() if name not in arrays}
    header = np.frombuffer(_stamped(kind, {"arrays": list(arrays), "fields": texts}), np.uint8)
    with replacing(path, follow_links=follow_links) as file:
        np.savez(file, allow_pickle=False, **arrays, **{_HEADER: header})


def read_archive(path: Path, kind: str, skipped: tuple[str, ...] = ()) -> Contents:
    """What `write_archive` was given. Call it within `reading`.

    Arrays whose names start with one of `skipped` are not read.
    """

    def read() -> Contents:
        with zipfile.ZipFile(path) as archive:
            if not skipped and (member := archive.testzip()) is not None:
                raise ValueError(f"{member} fails its checksum")
        with np.load(path, allow_pickle=False) as arrays:
            header = _unstamped(path, arrays[_HEADER].tobytes())
            if header["format"] != kind:
                raise ValueError(f"it is a {header['format']} file, not a {kind} file")
            names = [name for name in header["arrays"] if not name.startswith(skipped)]
            return header["fields"] | {name: arrays[name] for name in names}

    return _afresh(path, read)


def _afresh(path: Path, read: Callable[[], Value]) -> Value:
    """Returns `read()`, which is tried again if the file goes stale under it."""
    for pause in _PAUSES_WHEN_STALE:
        time.sleep(pause)
        try:
            return read()
        except (OSError, zipfile.BadZipFile) as error:
            # zipfile reports a failed read as a bad archive.
            cause = error.__context__ if isinstance(error, zipfile.BadZipFile) else error
            if getattr(cause, "errno", None) != errno.ESTALE:
                raise
    raise StorageError(
        f"{path} cannot be read just now, because the file server calls its handle stale. "
        "Nothing is known to be damaged. Repeat the command."
    )


def _stamped(kind: str, contents: Mapping[str, object]) -> bytes:
    stamp = {"format": kind, "version": FORMAT_VERSION, "packages": package_versions()}
    return json.dumps({**stamp, **contents}, indent=1).encode()


def _unstamped(path: Path, text: bytes) -> Contents:
    contents = json.loads(text)
    if contents["version"] > FORMAT_VERSION:
        raise StorageError(
            f"{path} has format version {contents['version']}, but this jaxdec reads up to "
            f"{FORMAT_VERSION}. Upgrade jaxdec."
        )
    return {"format": contents["format"]} | contents


def prefixed(prefix: str, fields: Mapping[str, Value]) -> dict[str, Value]:
    return {prefix + name: value for name, value in fields.items()}


def under(prefix: str, flat: Mapping[str, Value]) -> dict[str, Value]:
    """Returns the fields that `prefixed` put under `prefix`, by their own names."""
    return {
        name.removeprefix(prefix): value for name, value in flat.items() if name.startswith(prefix)
    }


@contextmanager
def _drafting(path: Path) -> Iterator[IO[bytes]]:
    """A new file that is renamed to `path` once it is whole and on the disk."""
    remove_abandoned(path.parent, path.name)
    draft, file = _new_draft(path)
    try:
        with file:
            if path.is_file():
                with suppress(OSError):  # some file systems have no modes
                    draft.chmod(path.stat().st_mode & 0o777 | 0o200)
            yield file
            file.flush()
            os.fsync(file.fileno())
            if sys.platform == "win32":
                file.close()
            draft.replace(path)
        _sync_directory(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def remove_abandoned(directory: Path, name: str | None = None) -> None:
    """Delete the drafts that dead writers left: all of them, or those of the file `name`."""
    if sys.platform == "win32":  # it has no such locks
        return
    for draft in directory.glob(f"*{DRAFT_SUFFIX}"):
        if (found := _DRAFT_NAME.fullmatch(draft.name)) and name in (None, found[1]):
            with suppress(OSError), draft.open("r+b") as file:
                is_idle = time.time() - draft.stat().st_mtime > _IDLE_SECONDS
                if is_idle or found[2] == _machine_mark():
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    draft.unlink()


def _machine_mark() -> str:
    return f"{zlib.crc32(platform.node().encode()):08x}"


def make_directory(directory: Path) -> None:
    """With its parents, each of them on the disk."""
    if not directory.is_dir():
        make_directory(directory.parent)
        directory.mkdir(exist_ok=True)
        _sync_directory(directory.parent)


def _sync_directory(directory: Path) -> None:
    """Until this is done, a power cut may undo a rename."""
    try:
        descriptor = os.open(directory, os.O_RDONLY)
    except PermissionError:  # on Windows, or in a directory that may only be written
        return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)


def _new_draft(path: Path) -> tuple[Path, IO[bytes]]:
    while True:
        draft = path.with_name(f"{path.name}.{_machine_mark()}{secrets.token_hex(4)}{DRAFT_SUFFIX}")
        file = draft.open("xb")
        if sys.platform != "win32":
            with suppress(OSError):  # where nobody can lock it, nobody deletes it
                fcntl.flock(file, fcntl.LOCK_EX)
        # Before it was locked, another process may have taken it for abandoned.
        if draft.exists():
            return draft, file
        file.close()
