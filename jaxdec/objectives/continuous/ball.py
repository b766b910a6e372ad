"""The game of all linear bandits whose theta has a bounded Euclidean norm."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxdec.core.arithmetic import dot
from jaxdec.objectives.continuous.game import BestModels, Curvature
from jaxdec.objectives.continuous.span import LinearGame, linear_curvature
from jaxdec.solvers.convex.sphere import sphere_multipliers

_CURVATURE_ERROR, _MAX_TERMS = 1e-3, 48


class BallGame(LinearGame):
    """Each row is a trust-region problem. One decomposition of V, the design, serves them all.

    The ceilings come from duality and need no inverse, so they hold for a singular design too.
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

    def following(self, models: Float[Array, "arms d"]) -> Float[Array, "arms d"]:
        return models * (1 + (self.radius - (fixed := jax.lax.stop_gradient(self.radius))) / fixed)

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
        term = linear_curvature(slopes, weights * row_errors * (2 * node / (rows + node)), gram)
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
    return largest * jnp.linalg.norm(
        vectors / jnp.where(largest > 0, largest, 1)[..., None], axis=-1
    )
