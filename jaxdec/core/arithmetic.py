"""Products, sums and draws whose rounding the brackets can account for."""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Float, Int

Data = TypeVar("Data")

_BLOCK = 2048  # a longer sum is added up in blocks of this length


def dot(left: ArrayLike, right: ArrayLike) -> Float[Array, "..."]:
    """Returns a matrix product that never passes through TF32, a GPU's rounded float32."""
    # Float64 has no need to ask, and asking makes XLA pick a slower kernel on the CPU.
    double = jnp.result_type(left, right) == jnp.float64
    return jnp.matmul(left, right, precision=None if double else "highest")


def as_float(array: ArrayLike) -> Float[Array, "..."]:
    """Returns `array` as floats. Integers are promoted, and half precision becomes float32."""
    array = jnp.asarray(array)
    return array.astype(jnp.promote_types(jnp.result_type(array, float), jnp.float32))


def array_module(array: object) -> ModuleType:
    """Returns `jax.numpy` for a JAX array, and `numpy` for anything else.

    One function can then build tables in NumPy, without compiling, and again under `grad`.
    """
    return jnp if isinstance(array, Array) else np


def relative_rounding(operations: ArrayLike, dtype: DTypeLike) -> Float[Array, "..."]:
    """Bounds the relative error of n roundings in a row by n u / (1 - n u), for roundoff u."""
    total = jnp.asarray(operations, dtype) * (jnp.finfo(dtype).eps / 2)
    return total / jnp.maximum(1 - total, 0)


def weighted_sum(
    weights: Float[Array, " terms"], table: Float[Array, " terms *shape"]
) -> Float[Array, " *shape"]:
    """Returns the sum of weights[i] * table[i]. Long sums go in blocks, to round less."""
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
    """Returns the most roundings that one term of `weighted_sum` passes through."""
    return min(length, _BLOCK) + length // _BLOCK + 1


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def sparse_sum(
    term: Callable[[Data, Int[Array, ""]], Float[Array, " *shape"]],
    data: Data,
    weights: Float[Array, " terms"],
) -> Float[Array, " *shape"]:
    """Returns the sum of weights[i] * term(data, i), at the cost of the non-zero weights alone.

    `term` must take its arrays from `data`, so that they can be differentiated.
    """
    weights = jnp.asarray(weights)
    present = weights != 0
    (indices,) = jnp.nonzero(present, size=len(weights))
    layout = jax.eval_shape(term, data, indices[0])

    def add(position: Int[Array, ""], total: Float[Array, " *shape"]) -> Float[Array, " *shape"]:
        return total + weights[indices[position]] * term(data, indices[position])

    return jax.lax.fori_loop(0, present.sum(), add, jnp.zeros_like(layout))


@sparse_sum.defjvp
def _sparse_sum_jvp(
    term: Callable[[Data, Int[Array, ""]], Float[Array, " *shape"]],
    primals: tuple[Data, Float[Array, " terms"]],
    tangents: tuple[Data, Float[Array, " terms"]],
) -> tuple[Float[Array, " *shape"], Float[Array, " *shape"]]:
    # A zero weight has a derivative too, and JAX reverses only loops of a fixed length.
    def dense_sum(data: Data, weights: Float[Array, " terms"]) -> Float[Array, " *shape"]:
        @jax.checkpoint
        def add(
            total: Float[Array, " *shape"], index: Int[Array, ""]
        ) -> tuple[Float[Array, " *shape"], None]:
            return total + weights[index] * term(data, index), None

        indices = jnp.arange(len(weights))
        return jax.lax.scan(add, jnp.zeros_like(jax.eval_shape(term, data, indices[0])), indices)[0]

    return jax.jvp(dense_sum, primals, tangents)


def normalise(weights: Float[Array, " terms"]) -> Float[Array, " terms"]:
    """Returns non-negative `weights`, scaled to sum to one."""
    if len(weights) <= _BLOCK:
        return weights / weights.sum()
    return weights / weighted_sum(weights, jnp.ones_like(weights))


def normalise_logs(logs: Float[Array, " terms"]) -> Float[Array, " terms"]:
    """Shifts `logs` so that their exponentials sum to one, unless all are minus infinity."""
    logs = logs - jnp.nan_to_num(jax.lax.stop_gradient(logs).max(), neginf=0)
    total = weighted_sum(jnp.ones_like(logs), jnp.exp(logs))
    return logs - jnp.log(jnp.where(total > 0, total, 1))


def draw_index(
    probabilities: Float[Array, " choices"], uniform: Float[Array, ""]
) -> Int[Array, ""]:
    """Returns the index that `uniform`, in [0, 1), selects. Its probability is never zero."""
    cumulative = jnp.cumsum(probabilities)
    positions = jnp.arange(len(probabilities), dtype=jnp.int32)
    passed = cumulative - probabilities <= uniform * cumulative[-1]
    return jnp.max(jnp.where(passed & (probabilities > 0), positions, 0))
