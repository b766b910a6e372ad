"""Upper quantiles of weighted samples and of Beta distributions."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import betainc, betaln, digamma, ndtri, polygamma
from jaxtyping import Float

_MAX_STEPS = 100
# In standard deviations of the logit: the last move, and how far from the start to look.
_TOLERANCE, _REACH = 1e-4, 40
# Past this count on both sides, the series is close enough, and JAX's tail would stop converging.
_NEARLY_NORMAL = 1e5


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
