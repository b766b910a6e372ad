"""Files in the making. A writer locks its draft, so one that can be locked has been abandoned."""

import errno
import os
import re
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

if sys.platform != "win32":
    import fcntl

SUFFIX = ".draft"
_NAME = re.compile(rf"(.*)\.[0-9a-f]{{8}}{re.escape(SUFFIX)}", re.DOTALL)


@contextmanager
def drafting(path: Path) -> Iterator[IO[bytes]]:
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
        sync_directory(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def remove_abandoned(directory: Path, name: str | None = None) -> None:
    """Delete the drafts that dead writers left: all of them, or those of the file `name`."""
    if sys.platform == "win32":  # it has no such locks
        return
    for draft in directory.glob(f"*{SUFFIX}"):
        if (found := _NAME.fullmatch(draft.name)) and name in (None, found[1]):
            with suppress(OSError), draft.open("r+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                draft.unlink()


def make_directory(directory: Path) -> None:
    """With its parents, each of them on the disk."""
    if not directory.is_dir():
        make_directory(directory.parent)
        directory.mkdir(exist_ok=True)
        sync_directory(directory.parent)


def sync_directory(directory: Path) -> None:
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
        draft = path.with_name(f"{path.name}.{secrets.token_hex(4)}{SUFFIX}")
        file = draft.open("xb")
        if sys.platform != "win32":
            with suppress(OSError):  # where nobody can lock it, nobody deletes it
                fcntl.flock(file, fcntl.LOCK_EX)
        # Before it was locked, another process may have taken it for abandoned.
        if draft.exists():
            return draft, file
        file.close()
