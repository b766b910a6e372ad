"""The Lagrange multiplier of a quadratic that is maximised over the unit sphere."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

_MAX_STEPS = 60


def sphere_multipliers(
    numerators: Float[Array, " size *batch"], poles: Float[Array, " size *batch"]
) -> Float[Array, " *batch"]:
    """Returns the positive number at which `numerators / (poles + number)` has length one.

    No pole may be negative, and one must be zero under a numerator that is not. Newton's method on
    the reciprocal of the length then rises to the root without passing it (Moré and Sorensen,
    "Computing a Trust Region Step").
    """
    tolerance = 4 * jnp.finfo(numerators.dtype).eps

    def improve(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        multipliers, _, steps = state
        squares = (numerators / (poles + multipliers)) ** 2
        total, slope = squares.sum(axis=0), (squares / (poles + multipliers)).sum(axis=0)
        excess = jnp.sqrt(total) - 1
        raised = multipliers + jnp.where(excess > 0, excess * total / slope, 0)
        return raised, (excess > tolerance).any() & (steps < _MAX_STEPS), steps + 1

    start = (abs(numerators) - poles).max(axis=0), jnp.bool_(True), jnp.int32(1)
    return jax.lax.while_loop(lambda state: state[1], improve, start)[0]
