"""The command line's persistent compilation cache."""

import contextlib
import glob
import re
import warnings
from pathlib import Path
from typing import TextIO

import jax
import platformdirs

_MAX_BYTES = 2**30
_UNREADABLE = r"Error reading persistent compilation cache entry for '(.+?)': (?!Timeout)"


def use_compilation_cache() -> None:
    """Keeps compiled programs in the user's cache directory, unless JAX was given another."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        # Without a writable home, commands only start more slowly.
        with contextlib.suppress(OSError):
            _use(platformdirs.user_cache_path("jaxdec"))
    if directory := jax.config.values["jax_compilation_cache_dir"]:
        _replace_unreadable_entries(Path(directory))


def _use(directory: Path) -> None:
    # Whoever can write to the cache can run code as its reader.
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    # A killed writer leaves no time of access, without which JAX 0.10 stores nothing more.
    for entry in directory.glob("*-cache"):
        if not (accessed := Path(f"{str(entry).removesuffix('cache')}atime")).exists():
            accessed.touch()
    jax.config.update("jax_compilation_cache_dir", str(directory))
    jax.config.update("jax_compilation_cache_max_size", _MAX_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def _replace_unreadable_entries(directory: Path) -> None:
    """Deletes the entries that JAX warns it cannot read, so that it stores them afresh.

    The warning names the function and not the entry, so all of that function's entries go.
    """
    show = warnings.showwarning

    def remove_or_show(
        message: Warning | str,
        category: type[Warning],
        filename: str,
        lineno: int,
        file: TextIO | None = None,
        line: str | None = None,
    ) -> None:
        unreadable = re.match(_UNREADABLE, str(message))
        if not (unreadable and _removed(directory, unreadable[1])):
            show(message, category, filename, lineno, file, line)

    warnings.filterwarnings("always", _UNREADABLE)
    warnings.showwarning = remove_or_show


def _removed(directory: Path, function: str) -> bool:
    """Deletes the entries of `function`, and returns whether there were any and all are gone."""
    try:
        entries = list(directory.glob(f"{glob.escape(function)}-*-cache"))
        for entry in entries:
            entry.unlink(missing_ok=True)
    except OSError:
        return False
    return bool(entries)
