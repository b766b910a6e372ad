"""Compiling a function that hands back some of its arguments, without copying them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Argument:
    position: int


class ForwardingJit:
    """Like `jax.jit`, which would return a second copy of a large class."""

    def __init__(self, function: Callable[..., Any], static_argnums: tuple[int, ...] = ()) -> None:
        @partial(jax.jit, static_argnums=static_argnums)
        def prepare(*arguments: Any) -> Any:
            given = {id(leaf): _Argument(i) for i, leaf in enumerate(jax.tree.leaves(arguments))}
            return jax.tree.map(lambda leaf: given.get(id(leaf), leaf), function(*arguments))

        self._compiled = prepare

    def __call__(self, *arguments: Any) -> Any:
        return _restored(self._compiled(*arguments), arguments, jnp.asarray)

    def eval_shape(self, *arguments: Any) -> Any:
        def shape(leaf: Any) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct(jnp.shape(leaf), jnp.result_type(leaf))

        return _restored(self._compiled.eval_shape(*arguments), arguments, shape)


def _restored(results: Any, arguments: Any, convert: Callable[[Any], Any]) -> Any:
    given = jax.tree.leaves(arguments)
    return jax.tree.map(
        lambda node: convert(given[node.position]) if isinstance(node, _Argument) else node,
        results,
        is_leaf=lambda node: isinstance(node, _Argument),
    )
