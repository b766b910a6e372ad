"""Floats read as bit patterns, where their own arithmetic is slow or inexact.

The CPU vectorises the maximum of integers, but not of floats. And XLA takes subnormal numbers,
those below the smallest normal float, for zero.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

_LONGEST_UNSPLIT = 32


def extremes(table: Float[Array, "..."]) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """Returns the smallest and largest entry, or NaN, in one pass. They have no gradient."""
    # Without the barrier, whatever computed the table is done again, an entry at a time.
    bits = _bits(jax.lax.optimization_barrier(jax.lax.stop_gradient(table))).ravel()
    least, most = (
        jax.lax.bitcast_convert_type(_ordered(end), table.dtype) for end in _ends(_ordered(bits))
    )
    # Unlike a minimum, a selection keeps a subnormal number.
    failed = jnp.isnan(least) | jnp.isnan(most)
    return jnp.where(failed, jnp.nan, least), jnp.where(failed, jnp.nan, most)


def largest(table: Float[Array, "..."]) -> Float[Array, ""]:
    return extremes(table)[1]


def near_argmax(values: Float[Array, " entries"]) -> Int[Array, ""]:
    """Returns the position of the first largest entry, ignoring each entry's last log2(n) bits.

    Only positive entries count. If there is none, the position is zero.
    """
    mask = (1 << (len(values) - 1).bit_length()) - 1
    bits = _bits(jnp.where(values > 0, values, 0))
    best = _greatest((bits | mask) - jnp.arange(len(values), dtype=bits.dtype))
    return (mask - (best & mask)).astype(jnp.int32)


def least_positive(values: Float[Array, " entries"]) -> Float[Array, ""]:
    """Returns the smallest of some positive entries, which may be infinite."""
    return jax.lax.bitcast_convert_type(~_greatest(~_bits(values)), values.dtype)


def _bits(values: Float[Array, " *shape"]) -> Int[Array, " *shape"]:
    return jax.lax.bitcast_convert_type(values, np.dtype(f"i{values.dtype.itemsize}"))


def _ordered(bits: Int[Array, " *shape"]) -> Int[Array, " *shape"]:
    """Returns integers that sort as the floats with these bits do. It is its own inverse."""
    limits = np.iinfo(bits.dtype)
    return bits ^ (bits >> (limits.bits - 1)) & limits.max


def _greatest(keys: Int[Array, " entries"]) -> Int[Array, ""]:
    if len(keys) <= _LONGEST_UNSPLIT:
        return keys.max()
    # On a CPU, XLA splits a longer reduction into many scalar loops, unless it has two results.
    return jax.lax.platform_dependent(keys, cpu=lambda k: jnp.maximum(*_ends(k)), default=jnp.max)


def _ends(keys: Int[Array, " entries"]) -> tuple[Int[Array, ""], Int[Array, ""]]:
    """Returns the minimum and the maximum, from a single reduction."""
    limits = np.iinfo(keys.dtype)
    return jax.lax.reduce(
        (keys, keys),
        (keys.dtype.type(limits.max), keys.dtype.type(limits.min)),
        lambda first, second: (jnp.minimum(first[0], second[0]), jnp.maximum(first[1], second[1])),
        (0,),
    )


def is_subnormal(values: Float[Array, " *shape"]) -> Bool[Array, " *shape"]:
    multiples = _magnitude_bits(values)
    return (multiples > 0) & (multiples < 2 ** jnp.finfo(values.dtype).nmant)


def logarithm(weights: Float[Array, " *shape"]) -> Float[Array, " *shape"]:
    """Returns the logarithm, even of subnormal weights. At those and at zero its gradient is 0."""
    limits, normal = jnp.finfo(weights.dtype), weights > 0
    # A subnormal number's bits count multiples of the smallest one.
    multiples = jnp.where(is_subnormal(weights), _magnitude_bits(weights), 0).astype(weights.dtype)
    small = jnp.log(multiples) + (limits.minexp - limits.nmant) * math.log(2)
    return jnp.where(normal, jnp.log(jnp.where(normal, weights, 1)), small)


def _magnitude_bits(values: Float[Array, " *shape"]) -> Int[Array, " *shape"]:
    bits = _bits(jax.lax.stop_gradient(values))
    return bits & np.iinfo(bits.dtype).max
