"""Compiling a pure function once, for callers who have no `jit` of their own.

Outside `jit`, JAX takes each loop that it meets for a new one, and compiles it again.
"""

import functools
import inspect
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax
import jax.numpy as jnp

from jaxdec.core.user_code import follows_user_code

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_SETTINGS = ("blocks", "divergence", "mixture", "solver")


def compiled(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Wraps `function` in `jit`, with its settings and strings static."""
    signature = inspect.signature(function)
    by_name: Callable[..., Result] = function

    @functools.partial(jax.jit, static_argnums=0)
    def traced(settings: tuple[tuple[str, object], ...], arrays: dict[str, object]) -> Result:
        return by_name(**dict(settings), **arrays)

    @functools.wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        given = signature.bind(*arguments, **keywords).arguments
        # A user's solver replaces the loops, and may need the game's actual numbers.
        if callable(given.get("solver")):
            return function(*arguments, **keywords)
        return traced(*_split(given))

    return follows_user_code(call, in_float64=False)


def _split(given: dict[str, object]) -> tuple[tuple[tuple[str, object], ...], dict[str, object]]:
    """Returns the static arguments, and then those that are traced."""
    settings, arrays = [], {}
    for name, value in given.items():
        if name in _SETTINGS or isinstance(value, str):
            settings.append((name, tuple(value) if isinstance(value, list) else value))
        else:
            # As a pytree, a list would make an argument of each number.
            arrays[name] = jnp.asarray(value) if type(value) in (list, tuple) else value
    return tuple(settings), arrays
