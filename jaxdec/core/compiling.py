"""Wrappers of `jax.jit`: one for the public pure functions, and one that copies no argument."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import PyTree

from jaxdec.core.user_code import follows_user_code

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_SETTINGS = ("blocks", "divergence", "mixture", "solver")  # the arguments that are static


def compiled(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Wraps `function` in `jit`, with its settings and strings static.

    Outside `jit`, JAX takes each loop that it meets for a new one, and compiles it again.
    """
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
    settings: list[tuple[str, object]] = []
    arrays: dict[str, object] = {}
    for name, value in given.items():
        if name == "blocks" and np.iterable(value):
            settings.append((name, tuple(np.asarray(value).tolist())))
        elif name in _SETTINGS or isinstance(value, str):
            settings.append((name, value))
        elif type(value) in (list, tuple, range):
            arrays[name] = jnp.asarray(value)  # as a pytree, each number would be an argument
        else:
            arrays[name] = jax.tree.map(_as_argument, value)
    return tuple(settings), arrays


def _as_argument(leaf: object) -> object:
    """Returns a new view of a host array.

    JAX remembers by identity the float32 copy that a caller's own `jit` makes of one, and would
    hand it to a later call in float64.
    """
    is_host_array = hasattr(leaf, "__array__") and not isinstance(leaf, jax.Array | np.generic)
    return np.asarray(leaf).view() if is_host_array else leaf


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Argument:
    """Marks a part of a result that is just the arguments' leaf at `position`."""

    position: int


class ForwardingJit:
    """A `jax.jit` that returns unchanged arguments as they are.

    `jax.jit` itself would return a second copy of a large class.
    """

    def __init__(
        self, function: Callable[..., PyTree], static_argnums: tuple[int, ...] = ()
    ) -> None:
        @functools.partial(jax.jit, static_argnums=static_argnums)
        def prepare(*arguments: PyTree) -> PyTree:
            given = {id(leaf): _Argument(i) for i, leaf in enumerate(jax.tree.leaves(arguments))}
            return jax.tree.map(lambda leaf: given.get(id(leaf), leaf), function(*arguments))

        self._compiled = prepare

    def __call__(self, *arguments: PyTree) -> PyTree:
        return _restored(self._compiled(*arguments), arguments, jnp.asarray)

    def eval_shape(self, *arguments: PyTree) -> PyTree:
        def shape(leaf: ArrayLike) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct(jnp.shape(leaf), jnp.result_type(leaf))

        return _restored(self._compiled.eval_shape(*arguments), arguments, shape)


def _restored(results: PyTree, arguments: PyTree, convert: Callable[[ArrayLike], object]) -> PyTree:
    """Returns `results` with each placeholder replaced by `convert` of its argument."""
    given = jax.tree.leaves(arguments)
    return jax.tree.map(
        lambda node: convert(given[node.position]) if isinstance(node, _Argument) else node,
        results,
        is_leaf=lambda node: isinstance(node, _Argument),
    )
