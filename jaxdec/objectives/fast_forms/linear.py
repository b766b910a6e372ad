"""A large linear bandit under D_RL, kept in its parameters.

A model's payoff against any strategy is a quadratic form in its d parameters. A pass over the class
then costs d^2 for each model, and never forms its K means.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from jaxdec.core.arithmetic import dot, relative_rounding
from jaxdec.core.devices import model_shard_count
from jaxdec.core.extrema import extremes
from jaxdec.models.bandits.base import Moments
from jaxdec.models.base import ModelClass
from jaxdec.models.chunks import stack_chunks
from jaxdec.objectives.fast_forms.base import MomentForm
from jaxdec.objectives.goals.base import Goal
from jaxdec.objectives.streamed import BestValues, StreamedGame
from jaxdec.solvers.game import Game

# The quadratic form is written out term by term, which compiles slowly past this.
_MAX_DIMENSIONS = 16
_SLAB = 2048


class Linear(MomentForm):
    """A linear bandit class, held as its parameters' offsets from the middle of their range.

    Attributes:
        offsets: The offsets, in slabs of models that are padded with zeros.
        arms: The arms' features.
        middle: The means at an offset of zero.
        reach: A bound on the sum over the dimensions of `abs(offset * feature)`.
        mean_error: How far a mean that is computed and clipped may lie from the exact product.
    """

    offsets: Float[Array, "slabs dimensions slab"]
    arms: Float[Array, "policies dimensions"]
    middle: Float[Array, " policies"]
    reach: Float[Array, ""]
    mean_error: Float[Array, ""]

    @classmethod
    def of(
        cls, models: ModelClass, values: BestValues, divergence: object, mixture: bool
    ) -> "Linear | None":
        """Returns None unless the class is linear, in a few dimensions, and on one device."""
        if divergence != "rl" or (form := models.linear_form()) is None or model_shard_count() > 1:
            return None
        thetas, arms = form
        if arms.shape[1] > min(len(arms) // 2, _MAX_DIMENSIONS):
            return None
        least, most = thetas.min(axis=0), thetas.max(axis=0)
        origin = (least + most) / 2
        reach = dot(jnp.abs(arms), jnp.maximum(most - origin, origin - least)).max()

        def ends(_: ModelClass, some: Array) -> tuple[Array, Array]:
            return extremes(dot(some, arms.T))

        lowest, highest = stack_chunks(ends, models, thetas)
        clipping = jnp.maximum(-lowest.min(), highest.max() - 1).clip(0)
        size = reach + dot(jnp.abs(arms), jnp.abs(origin)).max()
        error = clipping + 4 * size * relative_rounding(len(origin) + 2, size.dtype)
        offsets = _in_slabs(thetas - origin).mT
        return cls(models, values, "rl", mixture, offsets, arms, dot(arms, origin), reach, error)

    def reference(self, weights: Float[Array, " models"]) -> Moments:
        moments = self.averaged(weights)
        return moments.replace(spread=0) if self.mixture else moments

    def averaged(self, weights: Float[Array, " models"]) -> Moments:
        def of_slab(slab: tuple[Array, Array]) -> tuple[Array, Array]:
            offsets, weights = slab
            # The CPU is far slower at one product of two such flat matrices.
            return dot(offsets, weights), jax.lax.map(
                lambda one: dot(offsets, one * weights), offsets
            )

        first, second = jax.lax.map(of_slab, (self.offsets, _in_slabs(weights)))
        shifts = dot(self.arms, first.sum(axis=0))
        spread = jnp.sum(dot(self.arms, second.sum(axis=0)) * self.arms, axis=1) - shifts**2
        return Moments([self.middle + shifts], spread.clip(0), rooted=False)

    def game(
        self,
        goal: Goal,
        reference: Moments,
        gamma: Float[Array, ""],
        members: Bool[Array, " models"] | None,
    ) -> Game:
        plain = StreamedGame.of(self.models, self.values, goal, reference, gamma, members)
        (count, dimensions), depth = self.arms.shape, _SLAB + len(self.offsets)
        # The divergence's terms total at most four times the square of the reach, and each passes
        # through the reference's moments and then a quadratic form. The divergence's root, which
        # is at most twice the reach, also moves by the error of a mean on each side.
        relative = relative_rounding(2 * (depth + count) + 4 * dimensions + 16, gamma.dtype)
        reach = self.reach + self.mean_error
        error = gamma * (8 * relative * reach**2 + 16 * self.mean_error * reach)
        error += 3 * relative * (1 + reach) + 2 * self.mean_error
        return _LinearGame(
            **vars(plain), offsets=self.offsets, arms=self.arms, middle=self.middle, error=error
        )


class _LinearGame(StreamedGame):
    offsets: Float[Array, "slabs dimensions slab"]
    arms: Float[Array, "policies dimensions"]
    middle: Float[Array, " policies"]
    error: Float[Array, ""]

    def times(self, x: Float[Array, " columns"]) -> Float[Array, " rows"]:
        arms, shifts = self.arms, self.reference.centres[0] - self.middle
        priced, judged = self.gamma * x[: len(arms)], x[-len(arms) :]
        curvature, slope = dot(arms.T * priced, arms), dot(2 * priced * shifts - judged, arms)
        total = -dot(judged, self.middle) - dot(priced, shifts**2 + self.reference.spread)
        for i in range(arms.shape[1]):
            earlier = sum(2 * curvature[i, j] * self.offsets[:, j] for j in range(i))
            total += self.offsets[:, i] * (
                slope[i] - curvature[i, i] * self.offsets[:, i] - earlier
            )
        return total.ravel()[: len(self.best)] + self.best * judged.sum()

    def entry_error(self, magnitude: Float[Array, ""]) -> Float[Array, ""]:
        return self.error + jnp.zeros_like(magnitude)


def _in_slabs(array: Float[Array, "models ..."]) -> Float[Array, "slabs slab ..."]:
    spare = [(0, -len(array) % _SLAB)] + [(0, 0)] * (array.ndim - 1)
    return jnp.pad(array, spare).reshape(-1, _SLAB, *array.shape[1:])
