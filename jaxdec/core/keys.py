"""Random keys as plain integers, so that any state can be held in NumPy arrays."""

from collections.abc import Hashable
from dataclasses import field
from typing import TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int, PyTree, UInt32

from jaxdec.core.struct import STATIC, Struct

# No learner folds so large a counter into its key, so folding this in gives keys it has not used.
_FRESH = np.uint32(2**32 - 1)


class _PlainKey(Struct):
    bits: UInt32[jax.Array, "..."]
    generator: Hashable = field(metadata=STATIC)


def without_keys(tree: PyTree) -> PyTree:
    """Returns `tree` with each random key replaced by its bits and the name of its generator."""

    def unwrap(leaf: jax.Array) -> jax.Array | _PlainKey:
        if not jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            return leaf
        return _PlainKey(jax.random.key_data(leaf), jax.random.key_impl(leaf))

    return jax.tree.map(unwrap, tree)


def with_fresh_keys(tree: PyTree, number: Int[jax.Array, ""]) -> PyTree:
    """Returns `tree` with each random key replaced by one that also depends on `number`."""

    def fresh(key: jax.Array) -> jax.Array:
        return jax.random.fold_in(jax.random.fold_in(key, _FRESH), number)

    def renew(leaf: jax.Array) -> jax.Array:
        if not jax.dtypes.issubdtype(jnp.result_type(leaf), jax.dtypes.prng_key):
            return leaf
        return jax.vmap(fresh)(leaf.ravel()).reshape(leaf.shape)

    return jax.tree.map(renew, tree)


def with_keys(tree: PyTree) -> PyTree:
    """Returns `tree` with the keys that `without_keys` replaced put back."""

    def is_key(node: object) -> TypeGuard[_PlainKey]:
        return isinstance(node, _PlainKey)

    def wrap(node: object) -> object:
        return jax.random.wrap_key_data(node.bits, impl=node.generator) if is_key(node) else node

    return jax.tree.map(wrap, tree, is_leaf=is_key)
