"""The distributions in posteriors: normal updates, gamma draws and upper quantiles."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import betainc, betaln, digamma, ndtri, polygamma
from jaxtyping import Bool, Float, Key

from jaxdec.core.arithmetic import dot
from jaxdec.core.types import Tensor

# Squares of products of numbers between these neither overflow nor vanish.
MIN_SIGMA = 1e-30
LARGEST_SCALE = 1e30
# At most one proposal in twenty is rejected, so the spares nearly always replace them all.
_DRAWS_PER_SPARE = 8
_MIN_SPARES = 3
# A card would return to the host to test for more passes. After these, a column still holds a
# rejected proposal with a chance below 1e-15.
_PASSES_ON_A_CARD = 4
# Up to so many draws, products and an unrolled loop beat running sums and a search.
_FEW_DRAWS = 256
# The search for a Beta quantile takes at most so many steps.
_MAX_STEPS = 100
# It stops after a move this small, in standard deviations of the logit.
_TOLERANCE = 1e-4
# It looks so many of them to each side of its start.
_REACH = 40
# Past this count on both sides, the series is close enough, and JAX's tail would stop converging.
_NEARLY_NORMAL = 1e5


class NormalPosterior(NamedTuple):
    """Theta is `mean` plus `root` times a standard normal vector."""

    mean: Float[Array, " d"]
    root: Float[Array, "d d"]

    def after(
        self, feature: Float[Array, " d"], reward: Float[Array, ""], sigma: Tensor | float
    ) -> "NormalPosterior":
        """Potter's form of the Kalman update, whose covariance can never turn negative."""
        mean, root = self
        seen = dot(feature, root)
        variance = sigma**2 + dot(seen, seen)
        gain = dot(root, seen) / variance
        shrink = 1 / (1 + sigma / jnp.sqrt(variance))
        surprise = reward - dot(feature, mean)
        return NormalPosterior(mean + gain * surprise, root - shrink * jnp.outer(gain, seen))

    def deviations(self, features: Float[Array, "arms d"]) -> Float[Array, " arms"]:
        """The standard deviation of each arm's mean."""
        return jnp.linalg.norm(dot(features, self.root), axis=1)


def log_gamma_draws(
    key: Key[Array, ""], shapes: Float[Array, "*cells"], count: int, *, below_one: bool
) -> Float[Array, " count *cells"]:
    """The logarithms of `count` draws for each shape. A shape of zero gives minus infinity.

    The method is from Marsaglia and Tsang's "A Simple Method for Generating Gamma Variables", with
    one loop for the whole array. `jax.random.gamma` loops for each number, at over twice the time.
    `below_one` says whether a shape may be below one, which costs a further uniform draw.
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
    spares = count // _DRAWS_PER_SPARE + _MIN_SPARES

    @jax.jit  # so that both loops share one trace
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
    return jax.lax.platform_dependent(
        cpu=lambda: jax.lax.while_loop(lambda state: state[1].any(), fill, start)[0],
        default=lambda: jax.lax.fori_loop(0, _PASSES_ON_A_CARD, lambda _, s: fill(s), start)[0],
    )


def _running_counts(flags: Bool[Array, "rows cells"]) -> Array:
    if len(flags) > _FEW_DRAWS:
        return jnp.cumsum(flags, axis=0, dtype=jnp.int32)
    return jnp.tri(len(flags), dtype=jnp.float32) @ flags.astype(jnp.float32)


def _proposals(
    key: Key[Array, ""], shapes: Float[Array, " cells"], count: int
) -> tuple[Float[Array, "count cells"], Bool[Array, "count cells"]]:
    least = jnp.finfo(shapes.dtype).eps
    uniforms = jax.random.uniform(key, (2, count, len(shapes)), shapes.dtype, least - 1, 1)
    # Without the barriers, the compiler computes these again for each of their uses.
    normals = jax.lax.optimization_barrier(2**0.5 * jax.lax.erf_inv(uniforms[0]))
    scale = shapes - 1 / 3
    step = normals / jnp.sqrt(9 * scale)
    log_cubes = jax.lax.optimization_barrier(3 * jnp.log(jnp.maximum(1 + step, least)))
    log_ratio = normals**2 / 2 + scale * (log_cubes - step * (3 + step * (3 + step)))
    # Written so that NaN is accepted, and cannot keep the loop going.
    rejected = (step <= -1) | (jnp.log((1 + uniforms[1]) / 2) > log_ratio)
    return jax.lax.optimization_barrier((jnp.log(scale) + log_cubes, ~rejected))


class _Search(NamedTuple):
    logits: Array
    low: Array
    high: Array
    move: Array
    steps: Array


def upper_quantiles(
    values: Float[Array, "models arms"], weights: Float[Array, " models"], tail: Float[Array, ""]
) -> Float[Array, " arms"]:
    """For each arm, the largest of its values that has a weight of `tail` at or above it."""
    order = jnp.argsort(values, axis=0, descending=True)
    ranks = (jnp.cumsum(weights[order], axis=0) < tail).sum(axis=0, keepdims=True)
    return jnp.take_along_axis(values, jnp.take_along_axis(order, ranks, 0, mode="clip"), 0)[0]


def beta_upper_quantiles(
    alpha: Float[Array, " arms"], beta: Float[Array, " arms"], tail: Float[Array, ""]
) -> Float[Array, " arms"]:
    """The values that Beta(alpha, beta) exceeds with probability `tail`.

    Newton's method runs on the tail's logarithm, which is concave in the logit. It starts from the
    Cornish-Fisher series, and bisects where a step would leave the interval found so far.
    """
    deviation = jnp.sqrt(polygamma(1, alpha) + polygamma(1, beta))
    skewness = (polygamma(2, alpha) - polygamma(2, beta)) / deviation**3
    normal = -ndtri(tail)
    is_skewed = jnp.minimum(alpha, beta) < _NEARLY_NORMAL
    # For small counts the series would turn back, so its correction is capped.
    correction = (skewness * (normal**2 - 1) / 6).clip(-abs(normal) / 2, abs(normal) / 2 + 0.1)
    start = digamma(alpha) - digamma(beta) + deviation * (normal + correction)
    a, b = jnp.where(is_skewed, alpha, 1), jnp.where(is_skewed, beta, 1)

    def improve(search: _Search) -> _Search:
        logits = search.logits
        # Measured from the nearer end, since one minus a tiny number would round to one.
        is_low, near = logits < 0, jax.nn.sigmoid(-abs(logits))
        mass = betainc(jnp.where(is_low, a, b), jnp.where(is_low, b, a), near)
        log_tail = jnp.log(jnp.where(is_low, 1 - mass, mass))
        log_density = a * jax.nn.log_sigmoid(logits) + b * jax.nn.log_sigmoid(-logits)
        excess = log_tail - jnp.log(tail)
        newton = logits + excess * jnp.exp(log_tail - log_density + betaln(a, b))
        low = jnp.where(excess > 0, logits, search.low)
        high = jnp.where(excess > 0, search.high, logits)
        found = jnp.where((newton >= low) & (newton <= high), newton, (low + high) / 2)
        found = jnp.where(is_skewed, found, start)
        move = abs(found - logits) / jnp.minimum(deviation, 1)
        return _Search(found, low, high, move.max(), search.steps + 1)

    def is_moving(search: _Search) -> Array:
        return (search.move > _TOLERANCE) & (search.steps < _MAX_STEPS)

    reach = _REACH * deviation
    first = _Search(start, start - reach, start + reach, jnp.ones((), start.dtype), jnp.int32(0))
    return jax.nn.sigmoid(jax.lax.while_loop(is_moving, improve, first).logits)
