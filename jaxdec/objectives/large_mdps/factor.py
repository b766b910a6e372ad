r"""A partial Cholesky factor that brackets the Hellinger distance between any two MDPs of a class.

Under one policy, the affinity :math:`k(i, j) = 1 - D_H^2(i, j) / 2` is the inner product of two
unit vectors, the roots of the models' laws. The factor's row :math:`L_i` is model i's projection on
the span of some pivot models, and :math:`e_i` is the length of what remains. So

.. math:: |k(i, j) - L_i \cdot L_j| \le e_i e_j .

Rounding could leave the computed affinities short of a Gram matrix. Each model therefore also gets
a direction of its own, whose squared length, the jitter, exceeds the norm of all the errors among
the pivots and any two other models.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from jaxdec.core.arithmetic import dot, relative_rounding
from jaxdec.core.struct import apply_if
from jaxdec.models.mdps.tabular import TabularMDP

_MAX_RANK = 64
_MIN_RANK = 8
_MAX_ENTRIES = 2**26  # half a gibibyte


def rank_limit(shape: tuple[int, int]) -> int:
    """Returns the most pivots that a factor holds, for a class of this shape."""
    return max(min(_MAX_ENTRIES // (shape[0] * shape[1]), _MAX_RANK), _MIN_RANK)


class Factor(NamedTuple):
    """One factor for each policy. They share their pivots.

    Attributes:
        coordinates: The projections. Those past `rank` are zero.
        residuals: The squared length of what each projection leaves, with the jitter.
    """

    coordinates: Float[Array, "policies pivots models"]
    residuals: Float[Array, "policies models"]
    rank: Int[Array, ""]
    jitter: Float[Array, ""]

    @classmethod
    def empty(cls, mdps: TabularMDP) -> "Factor":
        (size, policies), limit = mdps.shape, rank_limit(mdps.shape)
        error = _affinity_error(mdps) + relative_rounding(limit + 4, mdps.dtype)
        # Half of it outweighs the errors, and half covers the rounding in `residuals`.
        jitter = 2 * (limit + 2) * error
        blank = jnp.zeros((policies, limit, size), mdps.dtype)
        return cls(blank, jnp.full((policies, size), 1 + jitter), jnp.int32(0), jitter)

    def with_pivot(
        self, model: Int[Array, ""], distances: Float[Array, "models policies"]
    ) -> "Factor":
        """Adds a model, given its squared Hellinger distance to all. A full factor ignores it."""

        def add(factor: Factor) -> Factor:
            coordinates, residuals, rank, jitter = factor
            explained = dot(coordinates[:, None, :, model], coordinates)[:, 0]
            new = (1 - distances.T / 2 - explained) / jnp.sqrt(residuals[:, model, None])
            coordinates = jax.lax.dynamic_update_index_in_dim(coordinates, new, rank, 1)
            return Factor(coordinates, (residuals - new**2).clip(jitter / 2), rank + 1, jitter)

        return apply_if(self.rank < self.coordinates.shape[1], add, self)

    def summed_distances(
        self, weights: Float[Array, " models"]
    ) -> tuple[Float[Array, "models policies"], Float[Array, "models policies"]]:
        """Bounds each model's weighted sum of squared distances to all, from below and above."""
        total, lengths = weights.sum(), jnp.sqrt(self.residuals)
        centre = dot(self.coordinates, weights)
        estimate = total - dot(centre[:, None], self.coordinates)[:, 0]
        # No vector is longer than the root of 1 + jitter, so that bounds every term of these sums.
        roundings = 4 * (len(weights) + self.coordinates.shape[1] + 4)
        rounding = relative_rounding(roundings, weights.dtype) * (1 + self.jitter) + self.jitter
        doubt = lengths * dot(lengths, weights)[:, None] + rounding * total
        return 2 * (estimate - doubt).clip(0).T, 2 * (estimate + doubt).T


def _affinity_error(mdps: TabularMDP) -> Float[Array, ""]:
    """Bounds how far a computed affinity lies from the inner product of the roots of two laws.

    The two are equal only if every distribution sums to one, which unvalidated arrays may not.
    """
    sums = [table.sum(axis=-1) for table in mdps.dynamics()]
    excess = jnp.stack([jnp.abs(each - 1).max(initial=0) for each in sums]).max()
    rounding = relative_rounding(mdps.value_roundings(), mdps.dtype)
    return 8 * rounding + jnp.expm1(4 * mdps.horizon * excess)
