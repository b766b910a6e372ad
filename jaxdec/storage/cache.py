"""Keeping compiled programs between processes, in a directory that many jobs may share.

JAX's own limit on the size would make each write take a lock and scan every entry. So the cache
runs without one, and is trimmed here once a day.
"""

import contextlib
import glob
import os
import re
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import jax
import platformdirs
from jax.experimental.compilation_cache import compilation_cache

_MAX_BYTES = 2**30
_SECONDS_BETWEEN_TRIMS = 24 * 3600
# An entry that is younger than this may be unreadable because another job is still writing it.
_SECONDS_TO_WRITE = 60
_UNREADABLE = r"Error reading persistent compilation cache entry for '(.+?)': (?!Timeout)"
_LEAST_SECONDS = "jax_persistent_cache_min_compile_time_secs"


def use_compilation_cache(directory: str | os.PathLike[str] | None = None) -> None:
    """Keeps compiled programs on disk, so that later processes need not compile them again.

    It turns on JAX's persistent cache for the rest of this process, for your own JAX code too.
    Results do not change. Any number of jobs may share the directory, and none takes a lock.
    Deleting it is always safe. **Anyone who can write to it can run code as you.**

    Args:
        directory: Where to keep them. The default is the directory that JAX already has, as from
            `JAX_COMPILATION_CACHE_DIR`, or else `jaxdec` in your user's cache directory. Only that
            last one is trimmed, to 1 GiB once a day. If it cannot be made, nothing is kept.

    Returns:
        None.

    Raises:
        ValueError: If `directory` is given, and cannot be made.

    Example:
        >>> import jaxdec as jd
        >>> jd.use_compilation_cache()
    """
    if directory is not None:
        try:
            _use(Path(directory).expanduser().absolute())
        except (OSError, TypeError) as error:
            raise ValueError(
                f"directory is {directory!r:.200}, which cannot be made: {error}. Give the path of "
                "a folder that you can write to."
            ) from None
    elif not _directory_in_use():
        with contextlib.suppress(OSError):  # without a writable home, calls only start more slowly
            _use(default := platformdirs.user_cache_path("jaxdec"))
            _trim(default)
    # By default JAX keeps only what took a second, and most programs here take less.
    if _LEAST_SECONDS.upper() not in os.environ:
        jax.config.update(_LEAST_SECONDS, 0)
    if not isinstance(warnings.showwarning, _Mender):
        warnings.filterwarnings("always", _UNREADABLE)
        warnings.showwarning = _Mender(warnings.showwarning)


def _directory_in_use() -> str | None:
    return jax.config.values["jax_compilation_cache_dir"]


def _use(directory: Path) -> None:
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    jax.config.update("jax_compilation_cache_dir", str(directory))
    compilation_cache.reset_cache()  # or JAX would keep to what it had at its first compilation


def _trim(directory: Path) -> None:
    """Deletes the entries that were used longest ago, unless some job did so lately."""
    stamp = directory / "trimmed"
    if stamp.exists() and _age(stamp) < _SECONDS_BETWEEN_TRIMS:
        return
    stamp.touch()
    entries, kept = {entry: entry.stat() for entry in directory.glob("*-cache")}, 0
    for entry in sorted(entries, key=lambda entry: -entries[entry].st_atime):
        if (kept := kept + entries[entry].st_size) > _MAX_BYTES:
            entry.unlink(missing_ok=True)


def _age(path: Path) -> float:
    return time.time() - path.stat().st_mtime


class _Mender:
    """Shows warnings, but answers JAX's about an unreadable entry by deleting that entry.

    A killed writer leaves one, and JAX would never replace it. The warning names only the function,
    so all of that function's entries go.
    """

    def __init__(self, show: Callable[..., None]) -> None:
        self._show = show

    def __call__(self, message: Warning | str, *details: object, **named: object) -> None:
        unreadable = re.match(_UNREADABLE, str(message))
        if not (unreadable and self._has_mended(unreadable[1])):
            self._show(message, *details, **named)

    def _has_mended(self, function: str) -> bool:
        try:
            pattern = f"{glob.escape(function)}-*-cache"
            entries = list(Path(_directory_in_use() or "").glob(pattern))
            if all(_age(entry) > _SECONDS_TO_WRITE for entry in entries):
                for entry in entries:
                    entry.unlink(missing_ok=True)
        except OSError:
            return False
        return bool(entries)
