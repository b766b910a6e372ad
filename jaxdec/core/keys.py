"""Random keys as plain integers, so that any state can be held in NumPy arrays."""

from dataclasses import field
from typing import Any

import jax

from jaxdec.core.struct import STATIC, Struct


class _PlainKey(Struct):
    bits: Any
    generator: Any = field(metadata=STATIC)


def without_keys(tree: Any) -> Any:
    def unwrap(leaf: Any) -> Any:
        if not jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            return leaf
        return _PlainKey(jax.random.key_data(leaf), jax.random.key_impl(leaf))

    return jax.tree.map(unwrap, tree)


def with_keys(tree: Any) -> Any:
    """The inverse of `without_keys`."""

    def is_key(node: Any) -> bool:
        return isinstance(node, _PlainKey)

    def wrap(node: Any) -> Any:
        return jax.random.wrap_key_data(node.bits, impl=node.generator) if is_key(node) else node

    return jax.tree.map(wrap, tree, is_leaf=is_key)
