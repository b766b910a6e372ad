"""The game of all linear bandits with given features, under squared error."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import qr, solve_triangular
from jaxtyping import Bool, Float, Int

from jaxdec.core.arithmetic import dot
from jaxdec.objectives.continuous.game import BestModels, Curvature, Outcomes, WholeClassGame


class LinearGame(WholeClassGame):
    """A model is its theta, and its means are `features @ theta`."""

    features: Float[Array, "arms d"]

    @property
    def arms(self) -> int:
        return len(self.features)

    def is_valid(self) -> Bool[Array, ""]:
        return jnp.isfinite(self.features).all() & jnp.isfinite(self.reference).all()

    def outcomes(self, models: Float[Array, "arms d"]) -> Outcomes:
        centres, centre_errors = self.means_of(self.reference)
        shifts, errors = self.means_of(models - self.reference)
        penalty_errors = self.gamma * errors * (2 * abs(shifts) + errors)
        return Outcomes(
            centres + shifts, self.gamma * shifts * shifts, centre_errors + errors, penalty_errors
        )

    def means_of(
        self, thetas: Float[Array, "*batch d"]
    ) -> tuple[Float[Array, "*batch arms"], Float[Array, "*batch arms"]]:
        """Returns the means, and bounds on their rounding that leave room for a few more steps."""
        rounding = self.rounding(thetas.shape[-1] + 4)
        return dot(thetas, self.features.T), rounding * dot(abs(thetas), abs(self.features).T)

    def largest_mean(self) -> Float[Array, ""]:
        """Bounds the reference's means, and the terms that they are summed from."""
        return dot(abs(self.features), abs(self.reference)).max()


class Basis(NamedTuple):
    """Columns of the features that span the others, up to rounding. Those `kept` come first."""

    columns: Int[Array, " slots"]
    kept: Bool[Array, " slots"]

    @classmethod
    def of(cls, features: Float[Array, "arms d"]) -> "Basis":
        """Pivots on the features, scaled so that neither a column's units nor an arm's matter."""
        scaled = jax.lax.stop_gradient(features)
        for axis in (0, 1, 0):
            largest = abs(scaled).max(axis=axis, keepdims=True)
            scaled /= jnp.where(largest > 0, largest, 1)
        triangle, columns = qr(scaled, mode="r", pivoting=True)
        pivots = abs(jnp.diagonal(triangle))
        noise = (sum(features.shape) + 8) * jnp.finfo(features.dtype).eps * pivots[0]
        return cls(columns[: len(pivots)], jnp.arange(len(pivots)) < (pivots > noise).sum())


class SpanGame(LinearGame):
    r"""Theta is free. With :math:`V = \sum_k p_k x_k x_k^\top`, row b pays

    .. math:: \theta_0^\top (x_b - x_q) + \|x_b - x_q\|^2_{V^{-1}} / (4 \gamma).

    However small a direction of the features is, a free theta can use it in full. So the game takes
    columns that only rounding keeps apart for dependent, and moves theta in its `basis` alone.
    """

    basis: Basis

    def central_means(self) -> Float[Array, " arms"]:
        return dot(self.features, self.reference)

    def magnitudes(self) -> tuple[Float[Array, ""], Float[Array, ""]]:
        return 1 / (4 * self.gamma), self.largest_mean()

    def following(self, models: Float[Array, "arms d"]) -> Float[Array, "arms d"]:
        # With the shifts held still, the derivative in the reference is not multiplied by gamma.
        return models + (self.reference - jax.lax.stop_gradient(self.reference))

    def best_models(
        self, p: Float[Array, " arms"], q: Float[Array, " arms"], smoothing: Float[Array, ""]
    ) -> BestModels:
        columns, kept = self.basis
        features, identity = self.features[:, columns] * kept, jnp.diag(kept).astype(p.dtype)
        (triangle,) = qr(jnp.sqrt(p)[:, None] * features, mode="r")
        whitening = solve_triangular(triangle[: len(kept)] + jnp.diag(~kept), identity)
        white = dot(features, whitening)
        errors = self.rounding(len(kept) + 2) * dot(abs(features), abs(whitening))
        directions = white - dot(q, white)
        shifts = dot(directions / (2 * self.gamma), whitening.T)

        def curvature(nu: Float[Array, " arms"]) -> Curvature:
            gram = dot(white, white.T)
            slopes = gram - dot(q, gram)
            return linear_curvature(slopes, nu, gram / (2 * self.gamma))

        sum_rounding = self.rounding(2 * self.arms + 8)
        direction_errors = errors + dot(q, errors + sum_rounding * abs(white))
        lengths = jnp.linalg.norm(abs(directions) + direction_errors, axis=1)
        segment = self._least_segment(p, white, errors, identity)
        gains = (lengths / segment) ** 2 / (4 * self.gamma) * (1 + self.rounding(len(kept) + 24))
        means, mean_errors = self.means_of(self.reference)
        # Measured from the best mean, a large common level does not round the sum.
        gaps = means.max() - means
        mean_errors += sum_rounding * gaps
        ceilings = gains - gaps + mean_errors + dot(q, gaps + mean_errors)
        return BestModels(self.default_replies().at[:, columns].add(shifts), ceilings, curvature)

    def _least_segment(
        self,
        p: Float[Array, " arms"],
        white: Float[Array, "arms slots"],
        errors: Float[Array, "arms slots"],
        identity: Float[Array, "slots slots"],
    ) -> Float[Array, ""]:
        """Bounds from below the root of the least eigenvalue of V, in the whitened coordinates.

        It would be one if the factorisation were exact. Measuring it makes the ceilings hold
        however ill conditioned V is, and they are infinite if nothing can be proved.
        """
        moments = dot(white.T * p, white)
        distance = jnp.linalg.norm(moments - identity) * 2
        # The trace and the largest row sum both bound the norm of the terms' absolute values.
        terms = jnp.minimum(jnp.trace(moments), dot(p * abs(white).sum(axis=1), abs(white)).max())
        distance += self.rounding(2 * self.arms + 8) * (1 + terms)
        blur = 2 * jnp.sqrt(dot(p, errors**2).sum())
        return jnp.maximum(jnp.sqrt(jnp.maximum(1 - distance, 0)) - blur, 0)


def linear_curvature(
    slopes: Float[Array, "arms arms"],
    weights: Float[Array, " arms"],
    gram: Float[Array, "arms arms"],
) -> Curvature:
    """The Hessian of a weighted sum of rows, whose thetas all respond to a push in the same way.

    Args:
        slopes: For each row and arm, the derivative of the penalty in that arm's mean.
        weights: One for each row.
        gram: How far a push along one arm's features moves another arm's mean.
    """
    weighted = slopes.T * weights
    return Curvature(
        dot(weighted, slopes) * gram, weighted.sum(axis=1)[:, None] * gram, weights.sum() * gram
    )
