"""The games of all linear bandits with given features, under squared error."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import qr, solve_triangular
from jaxtyping import Bool, Float, Int

from jaxdec.core.arithmetic import dot
from jaxdec.objectives.continuous.game import (
    BestModels,
    Curvature,
    Outcomes,
    WholeClassGame,
    sphere_multipliers,
)

_CURVATURE_ERROR = 1e-3  # the Hessian only guides the steps, so its series may stop here
_MAX_TERMS = 48  # of that series


class _LinearGame(WholeClassGame):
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
        _, (columns, pivots) = jax.lax.scan(
            _eliminated, (scaled, jnp.ones(scaled.shape[1], bool)), length=min(scaled.shape)
        )
        noise = (sum(features.shape) + 8) * jnp.finfo(features.dtype).eps * pivots[0]
        return cls(columns, jnp.arange(len(pivots)) < (pivots > noise).sum())


def _eliminated(
    state: tuple[Float[Array, "arms d"], Bool[Array, " d"]], _: None
) -> tuple[tuple[Array, Array], tuple[Int[Array, ""], Float[Array, ""]]]:
    """Takes the longest column that is left out of the others, and gives its number and length.

    It is a step of Gram and Schmidt's method. JAX's pivoted QR would leave a GPU for the host.
    """
    residuals, is_left = state
    lengths = jnp.linalg.norm(residuals, axis=0)
    column = jnp.where(is_left, lengths, -1).argmax()
    direction = residuals[:, column] / jnp.where(lengths[column] > 0, lengths[column], 1)
    residuals -= jnp.outer(direction, dot(direction, residuals))
    return (residuals, is_left.at[column].set(False)), (column, lengths[column])


class SpanGame(_LinearGame):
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

    def with_derivatives(self, models: Float[Array, "arms d"]) -> Float[Array, "arms d"]:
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
            return _linear_curvature(slopes, nu, gram / (2 * self.gamma))

        sum_rounding = self.rounding(2 * self.arms + 8)
        direction_errors = errors + dot(q, errors + sum_rounding * abs(white))
        lengths = jnp.linalg.norm(abs(directions) + direction_errors, axis=1)
        least = self._least_singular_value(p, white, errors, identity)
        gains = (lengths / least) ** 2 / (4 * self.gamma) * (1 + self.rounding(len(kept) + 24))
        means, mean_errors = self.means_of(self.reference)
        # Measured from the best mean, a large common level does not round the sum.
        gaps = means.max() - means
        mean_errors += sum_rounding * gaps
        ceilings = gains - gaps + mean_errors + dot(q, gaps + mean_errors)
        return BestModels(self.default_replies().at[:, columns].add(shifts), ceilings, curvature)

    def _least_singular_value(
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


def _linear_curvature(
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


class BallGame(_LinearGame):
    """Theta's Euclidean norm is at most `radius`, which makes each row a trust-region problem.

    One decomposition of the design matrix, V in `SpanGame`, serves all rows. The ceilings come
    from duality and need no inverse, so they hold for a singular V too.
    """

    radius: Float[Array, ""]

    def is_valid(self) -> Bool[Array, ""]:
        return super().is_valid() & (self.radius > 0)

    def central_means(self) -> Float[Array, " arms"]:
        shrinkage = jnp.maximum(_norms(self.reference) / self.radius, 1)
        return dot(self.features, self.reference) / shrinkage

    def magnitudes(self) -> tuple[Float[Array, ""], Float[Array, ""]]:
        reach = self.radius * self._longest_features()
        return jnp.minimum(1 / (4 * self.gamma), reach), jnp.maximum(self.largest_mean(), reach)

    def affordable_gap(self) -> Float[Array, ""]:
        # Every model pays for the distance to a reference outside the ball, which outweighs gaps.
        excess = abs(dot(self.features, self.reference) - self.central_means()).max()
        return super().affordable_gap() + self.gamma * excess * excess

    def with_derivatives(self, models: Float[Array, "arms d"]) -> Float[Array, "arms d"]:
        fixed = jax.lax.stop_gradient(self.radius)
        return models * (1 + (self.radius - fixed) / fixed)

    def best_models(
        self, p: Float[Array, " arms"], q: Float[Array, " arms"], smoothing: Float[Array, ""]
    ) -> BestModels:
        # The search runs in units in which the radius and the longest features are one.
        longest, eps = self._longest_features(), jnp.finfo(p.dtype).eps
        features, unit = self.features / longest, self.radius * longest
        gamma, design = self.gamma * unit, jnp.sqrt(p)[:, None] * features
        # LAPACK may never return from a matrix that is not finite.
        _, sizes, axes = jnp.linalg.svd(
            jnp.nan_to_num(design, posinf=0, neginf=0), full_matrices=False
        )
        is_seen = sizes > 8 * eps * sizes[0]
        rotated, poles = dot(features, axes.T) * is_seen, gamma * (sizes * is_seen) ** 2
        centre, pulls = dot(axes, self.reference / self.radius), (rotated - dot(q, rotated)) / 2

        # One more coordinate, which no arm sees, takes up the slack in the ball. Paying for it
        # rounds off the kink where theta reaches the sphere.
        spare = jnp.maximum(smoothing / unit, eps**2)
        numerators = jnp.vstack([(pulls + poles * centre).T, jnp.full_like(p, spare)])
        multipliers = sphere_multipliers(numerators, jnp.pad(poles, (0, 1))[:, None])
        inverses = 1 / (poles + multipliers[:, None])
        thetas = (pulls + poles * centre) * inverses
        slopes = 2 * gamma * dot((pulls - multipliers[:, None] * centre) * inverses, rotated.T)
        # Gamma magnifies the rounding in the slopes, which one step of refinement takes out.
        residuals = pulls - dot(slopes * p, rotated) / 2 - multipliers[:, None] * thetas
        slopes += 2 * gamma * dot(residuals * inverses, rotated.T)

        def curvature(nu: Float[Array, " arms"]) -> Curvature:
            weights = nu * (unit / 2)
            blocks, accuracy = _unconstrained_curvature(
                rotated, slopes, weights, multipliers, poles
            )
            # Theta cannot leave the sphere, which takes one direction from each row.
            normals = thetas * inverses * accuracy
            totals = (thetas * normals).sum(axis=1) + (spare / multipliers) ** 2 / multipliers
            outward = dot(normals, rotated.T) * jnp.sqrt(weights / totals)[:, None]
            sloped = slopes * outward
            lost = dot(sloped.T, sloped), dot(sloped.T, outward), dot(outward.T, outward)
            return Curvature(*map(jnp.subtract, blocks, lost))

        models = dot(thetas, axes)
        models /= jnp.maximum(_norms(models) * (1 + self.rounding(len(axes.T) + 12)), 1)[:, None]
        return BestModels(self.radius * models, self._ceilings(p, q, slopes), curvature)

    def _ceilings(
        self, p: Float[Array, " arms"], q: Float[Array, " arms"], slopes: Float[Array, "arms arms"]
    ) -> Float[Array, " arms"]:
        """A penalty lies above its tangent of any slope, and what is left is linear in theta."""
        weighted, rounding = slopes * p, self.rounding(2 * self.arms + 12)
        means, mean_errors = self.means_of(self.reference)
        gains = (weighted * slopes).sum(axis=1) / (4 * self.gamma) * (1 + rounding)
        offsets = dot(weighted, means) + dot(abs(weighted), mean_errors + rounding * abs(means))
        remainders = self.features - dot(q + weighted, self.features)
        errors = rounding * dot(q + abs(weighted), abs(self.features))
        lengths = _norms(abs(remainders) + errors) * (1 + self.rounding(len(self.reference) + 12))
        return gains + offsets + self.radius * lengths

    def _longest_features(self) -> Float[Array, ""]:
        longest = _norms(self.features).max()
        return jnp.where(longest > 0, longest, 1)


class _Series(NamedTuple):
    blocks: Curvature
    row_errors: Float[Array, " arms"]
    axis_errors: Float[Array, " axes"]
    terms: Int[Array, ""]


def _unconstrained_curvature(
    rotated: Float[Array, "arms axes"],
    slopes: Float[Array, "arms arms"],
    weights: Float[Array, " arms"],
    multipliers: Float[Array, " arms"],
    poles: Float[Array, " axes"],
) -> tuple[Curvature, Float[Array, "arms axes"]]:
    """The Hessian if row b's theta responded along axis i with 1 / (multipliers[b] + poles[i]).

    Summing that directly would cost a matrix product for every axis. A few terms of the series

        1 / (x + y) = 2 t / ((x + t) (y + t)) + (x - t) (y - t) / ((x + t) (y + t)) / (x + y)

    part the rows from the axes, with a new t in each. Also returns the share of each response that
    those terms hold.
    """
    shift = (multipliers.min() + poles.min()) / 2
    rows, axes = multipliers - multipliers.min() + shift, poles - poles.min() + shift

    def add_term(series: _Series) -> _Series:
        blocks, row_errors, axis_errors, terms = series
        row, axis = abs(row_errors).argmax(), abs(axis_errors).argmax()
        # The error is a product, so it is enough to drive the smaller factor to zero.
        node = jnp.where(abs(row_errors[row]) <= abs(axis_errors[axis]), rows[row], axes[axis])
        gram = dot(rotated * (axis_errors / (axes + node)), rotated.T)
        term = _linear_curvature(slopes, weights * row_errors * (2 * node / (rows + node)), gram)
        return _Series(
            Curvature(*map(jnp.add, blocks, term)),
            row_errors * (rows - node) / (rows + node),
            axis_errors * (axes - node) / (axes + node),
            terms + 1,
        )

    def is_rough(series: _Series) -> Bool[Array, ""]:
        error = abs(series.row_errors).max() * abs(series.axis_errors).max()
        return (error > _CURVATURE_ERROR) & (series.terms < _MAX_TERMS)

    nothing = Curvature(*[jnp.zeros_like(slopes)] * 3)
    first = _Series(nothing, jnp.ones_like(rows), jnp.ones_like(axes), jnp.int32(0))
    series = jax.lax.while_loop(is_rough, add_term, first)
    return series.blocks, 1 - jnp.outer(series.row_errors, series.axis_errors)


def _norms(vectors: Float[Array, "*batch d"]) -> Float[Array, " *batch"]:
    """Euclidean norms, whose squares neither overflow nor vanish."""
    largest = abs(vectors).max(axis=-1)
    scaled = vectors / jnp.where(largest > 0, largest, 1)[..., None]
    return largest * jnp.linalg.norm(scaled, axis=-1)
