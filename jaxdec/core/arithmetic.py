"""Products, sums and draws whose rounding the brackets can account for."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

_BLOCK = 2048


def dot(left: ArrayLike, right: ArrayLike) -> Array:
    """A matrix product that never passes through TF32."""
    # Float64 has no need to ask, and asking makes XLA pick a slower kernel on the CPU.
    double = jnp.result_type(left, right) == jnp.float64
    return jnp.matmul(left, right, precision=None if double else "highest")


def as_float(array: ArrayLike) -> Array:
    """`array` in its own precision, with integers promoted and half precision made float32."""
    array = jnp.asarray(array)
    return array.astype(jnp.promote_types(jnp.result_type(array, float), jnp.float32))


def array_module(array: Any) -> Any:
    """For code that builds tables in NumPy, without compiling, and again under `grad`."""
    return jnp if isinstance(array, Array) else np


def relative_rounding(operations: ArrayLike, dtype: DTypeLike) -> Array:
    """A bound on the relative error of so many roundings in a row: nu / (1 - nu)."""
    total = jnp.asarray(operations, dtype) * (jnp.finfo(dtype).eps / 2)
    return total / jnp.maximum(1 - total, 0)


def weighted_sum(weights: Array, table: Array) -> Array:
    """Contract `weights` [N] with the first axis of `table`, in blocks when N is large."""
    flat = table.reshape(len(weights), -1)
    if len(weights) <= _BLOCK:
        return dot(weights, flat).reshape(table.shape[1:])
    whole = len(weights) // _BLOCK * _BLOCK
    blocks = dot(
        weights[:whole].reshape(-1, 1, _BLOCK), flat[:whole].reshape(-1, _BLOCK, flat.shape[1])
    )
    # The barrier keeps the compiler from merging the two levels into one long sum.
    total = jax.lax.optimization_barrier(blocks).sum((0, 1)) + dot(weights[whole:], flat[whole:])
    return total.reshape(table.shape[1:])


def weighted_sum_depth(length: int) -> int:
    """The most roundings that one term of `weighted_sum` passes through."""
    return min(length, _BLOCK) + length // _BLOCK + 1


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def sparse_sum(term: Callable[[Any, Array], Array], data: Any, weights: Array) -> Array:
    """The sum of weights[i] * term(data, i), at the cost of the non-zero weights alone.

    `term` must take its arrays from `data`, so that they can be differentiated.
    """
    weights = jnp.asarray(weights)
    present = weights != 0
    (indices,) = jnp.nonzero(present, size=len(weights))
    layout = jax.eval_shape(term, data, indices[0])

    def add(position: Array, total: Array) -> Array:
        return total + weights[indices[position]] * term(data, indices[position])

    return jax.lax.fori_loop(0, present.sum(), add, jnp.zeros_like(layout))


@sparse_sum.defjvp
def _sparse_sum_jvp(term: Callable[[Any, Array], Array], primals: Any, tangents: Any) -> Any:
    # A zero weight has a derivative too, and JAX reverses only loops of a fixed length.
    def dense_sum(data: Any, weights: Array) -> Array:
        @jax.checkpoint
        def add(total: Array, index: Array) -> tuple[Array, None]:
            return total + weights[index] * term(data, index), None

        indices = jnp.arange(len(weights))
        return jax.lax.scan(add, jnp.zeros_like(jax.eval_shape(term, data, indices[0])), indices)[0]

    return jax.jvp(dense_sum, primals, tangents)


def normalise(weights: Array) -> Array:
    """Non-negative `weights` [N], scaled to sum to one."""
    if len(weights) <= _BLOCK:
        return weights / weights.sum()
    return weights / weighted_sum(weights, jnp.ones_like(weights))


def normalise_logs(logs: Array) -> Array:
    """`logs` [N], shifted so that their exponentials sum to one, unless all are minus infinity."""
    logs = logs - jnp.nan_to_num(jax.lax.stop_gradient(logs).max(), neginf=0)
    total = weighted_sum(jnp.ones_like(logs), jnp.exp(logs))
    return logs - jnp.log(jnp.where(total > 0, total, 1))


def draw_index(probabilities: Array, uniform: Array) -> Array:
    """The index that `uniform` in [0, 1) selects. An index of probability zero is never drawn."""
    cumulative = jnp.cumsum(probabilities)
    positions = jnp.arange(len(probabilities), dtype=jnp.int32)
    passed = cumulative - probabilities <= uniform * cumulative[-1]
    return jnp.max(jnp.where(passed & (probabilities > 0), positions, 0))
