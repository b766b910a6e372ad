"""The accuracy that a bracket must reach."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxdec.core.struct import Struct

# (relative gap, gap as a share of the largest payoff), by bits of precision.
_DEFAULT_ACCURACY = {64: (1e-7, 1e-12), 32: (1e-3, 1e-5)}


class Accuracy(Struct):
    """A bracket is narrow enough within max(atol, rtol * |value|). `scale` is max |payoff|."""

    scale: Array
    atol: Array
    rtol: Array

    @property
    def unit(self) -> Array:
        """What solvers divide payoffs by."""
        return jnp.where(self.scale > 0, self.scale, 1)

    @property
    def solvable(self) -> Array:
        return jnp.isfinite(self.scale)

    def tolerance(self, lower: Array, upper: Array) -> Array:
        least_magnitude = jnp.maximum(jnp.maximum(lower, -upper), 0)
        return jnp.maximum(self.atol, self.rtol * least_magnitude)

    def accepts(self, lower: Array, upper: Array) -> Array:
        return self.solvable & (upper - lower <= self.tolerance(lower, upper))


def tolerances(
    scale: Array, payoff_error: ArrayLike, atol: ArrayLike | None, rtol: ArrayLike | None
) -> tuple[Array, Array]:
    """`atol` and `rtol`, with the defaults in place of None."""
    relative, share = _DEFAULT_ACCURACY[jnp.finfo(scale.dtype).bits]
    # No solver can narrow a bracket below the error in the payoffs themselves.
    floor = jnp.maximum(share * scale, jnp.minimum(4 * payoff_error, share))
    if atol is None and rtol is None:
        atol, rtol = jnp.maximum(relative * jnp.minimum(1, scale), floor), relative
    return (
        jnp.asarray(floor if atol is None else atol, scale.dtype),
        jnp.asarray(0 if rtol is None else rtol, scale.dtype),
    )
