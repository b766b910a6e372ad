"""Exact gamma draws, many at a time.

`jax.random.gamma` runs a loop for each number, which takes over twice as long. This is
the same method, from Marsaglia and Tsang's "A Simple Method for Generating Gamma Variables", with
one loop for the whole array.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Key

# At most one proposal in twenty is rejected, so these nearly always replace all that are.
_SPARE_SHARE, _MIN_SPARES = 8, 3
# Up to so many draws, products and an unrolled loop beat running sums and a search.
_FEW_DRAWS = 256


def log_gamma_draws(
    key: Key[Array, ""], shapes: Float[Array, "*cells"], count: int, *, below_one: bool
) -> Float[Array, " count *cells"]:
    """The logarithms of `count` draws for each shape. A shape of zero gives minus infinity.

    Args:
        below_one: Whether a shape may be below one, which costs a further uniform draw.
    """
    boost_key, key = jax.random.split(key)
    flat = shapes.ravel()
    boosted = flat < 1
    logs = _log_draws_from_one(key, jnp.where(boosted, flat + 1, flat), count)
    if below_one:
        drops = jax.random.exponential(boost_key, logs.shape, logs.dtype)
        logs = jnp.where(flat > 0, logs - jnp.where(boosted, drops / flat, 0), -jnp.inf)
    return logs.reshape(count, *shapes.shape)


def _log_draws_from_one(
    key: Key[Array, ""], shapes: Float[Array, " cells"], count: int
) -> Float[Array, "count cells"]:
    """A rejected proposal is replaced by the next spare one of its column that was accepted."""
    spares = count // _SPARE_SHARE + _MIN_SPARES

    def fill(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        logs, missing, attempt = state
        found, accepted = _proposals(jax.random.fold_in(key, attempt), shapes, count + spares)
        logs, missing = jnp.where(missing, found[:count], logs), missing & ~accepted[:count]
        turn, offered = _running_counts(missing), _running_counts(accepted[count:])
        if count <= _FEW_DRAWS:
            for spare in range(spares):
                takes = missing & accepted[count + spare] & (turn == offered[spare])
                logs = jnp.where(takes, found[count + spare], logs)
        else:
            chosen = jax.vmap(jnp.searchsorted, 1, 1)(offered.astype(turn.dtype), turn).clip(
                max=spares - 1
            )
            logs = jnp.where(missing, jnp.take_along_axis(found[count:], chosen, axis=0), logs)
        return logs, missing & (turn > offered[-1]), attempt + 1

    blank = jnp.zeros((count, len(shapes)), shapes.dtype)
    start = blank, jnp.ones_like(blank, bool), jnp.uint32(0)
    return jax.lax.while_loop(lambda state: state[1].any(), fill, start)[0]


def _running_counts(flags: Bool[Array, "rows cells"]) -> Array:
    if len(flags) > _FEW_DRAWS:
        return jnp.cumsum(flags, axis=0, dtype=jnp.int32)
    return jnp.tri(len(flags), dtype=jnp.float32) @ flags.astype(jnp.float32)


def _proposals(
    key: Key[Array, ""], shapes: Float[Array, " cells"], count: int
) -> tuple[Float[Array, "count cells"], Bool[Array, "count cells"]]:
    least = jnp.finfo(shapes.dtype).eps
    uniforms = jax.random.uniform(key, (2, count, len(shapes)), shapes.dtype, least - 1, 1)
    normals = 2**0.5 * jax.lax.erf_inv(uniforms[0])
    scale = shapes - 1 / 3
    step = normals / jnp.sqrt(9 * scale)
    log_cubes = 3 * jnp.log(jnp.maximum(1 + step, least))
    log_ratio = normals**2 / 2 + scale * (log_cubes - step * (3 + step * (3 + step)))
    # Written so that NaN is accepted, and cannot keep the loop going.
    rejected = (step <= -1) | (jnp.log((1 + uniforms[1]) / 2) > log_ratio)
    return jnp.log(scale) + log_cubes, ~rejected
