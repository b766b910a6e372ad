"""Versioned files that are either whole or absent, and that name themselves when damaged."""

import json
import os
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import jax
import jaxlib
import numpy as np

from jaxdec.core.version import VERSION
from jaxdec.storage.drafts import drafting

Contents = dict[str, Any]
"""What a file holds: arrays and JSON values by name, whose types only its reader knows."""

FORMAT_VERSION = 4
MANIFEST = "manifest.json"
_HEADER = "header.json"
_DAMAGE = (
    *(OSError, ValueError, KeyError, TypeError, EOFError, RuntimeError),
    *(zipfile.BadZipFile, zlib.error, tokenize.TokenError),
)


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
            with drafting(Path(os.path.realpath(path)) if follow_links else path) as file:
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
    if not (path := directory / MANIFEST).is_file():
        return None
    with reading(path):
        return _unstamped(path, path.read_bytes())


def write_archive(
    path: Path, kind: str, fields: Mapping[str, object], *, follow_links: bool = False
) -> None:
    """An .npz file of the arrays in `fields`, with the rest as JSON beside them."""
    arrays = {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
    texts = {name: value for name, value in fields.items() if name not in arrays}
    header = np.frombuffer(_stamped(kind, {"arrays": list(arrays), "fields": texts}), np.uint8)
    with replacing(path, follow_links=follow_links) as file:
        np.savez(file, allow_pickle=False, **arrays, **{_HEADER: header})


def read_archive(path: Path, kind: str) -> Contents:
    """What `write_archive` was given. Call it within `reading`."""
    with zipfile.ZipFile(path) as archive:
        if (member := archive.testzip()) is not None:
            raise ValueError(f"{member} fails its checksum")
    with np.load(path, allow_pickle=False) as arrays:
        header = _unstamped(path, arrays[_HEADER].tobytes())
        if header["format"] != kind:
            raise ValueError(f"it is a {header['format']} file, not a {kind} file")
        stored = {name: arrays[name] for name in header["arrays"]}
    return header["fields"] | stored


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
