"""The command line's persistent compilation cache."""

import contextlib

import jax
import platformdirs

_MOST_BYTES = 2**30


def use_compilation_cache() -> None:
    """Keep compiled programs in the user's cache directory, unless JAX was given another."""
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    directory = platformdirs.user_cache_path("jaxdec")
    # Without a writable home, commands only start more slowly.
    with contextlib.suppress(OSError):
        # Whoever can write to the cache can run code as its reader.
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        jax.config.update("jax_compilation_cache_dir", str(directory))
        jax.config.update("jax_compilation_cache_max_size", _MOST_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
