"""What the games of all continuous bandit classes share."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import field
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from jaxdec.core.arithmetic import relative_rounding
from jaxdec.core.struct import STATIC
from jaxdec.solvers.convex import ConvexGame, Response
from jaxdec.solvers.game import Simplices

_NORMALISING_STEPS = 12  # Newton steps that make the guess's weights sum to one
_MAX_MULTIPLIER_STEPS = 60  # Newton steps in `sphere_multipliers`, if it does not stop sooner


class Curvature(NamedTuple):
    """The blocks of a Hessian in what is played, p, and what is recommended, q."""

    pp: Float[Array, "arms arms"]
    pq: Float[Array, "arms arms"]
    qq: Float[Array, "arms arms"]


class Outcomes(NamedTuple):
    """What each arm shows in one model for each row.

    Attributes:
        penalties: Gamma times the divergence from the reference.
        mean_errors: Bounds on the rounding in `means`.
        penalty_errors: Likewise, apart from a few roundings of the penalties' own size.
    """

    means: Float[Array, "arms arms"]
    penalties: Float[Array, "arms arms"]
    mean_errors: Float[Array, "arms arms"]
    penalty_errors: Float[Array, "arms arms"]


class BestModels(NamedTuple):
    """A `Response`, before its payoffs are laid out in the goal's columns."""

    models: Float[Array, "arms size"]
    ceilings: Float[Array, " arms"]
    curvature: Callable[[Float[Array, " arms"]], Curvature]


class WholeClassGame(ConvexGame):
    """In row b the adversary picks a model, and is paid as if arm b were its best.

    That never overstates the model's regret, and is exact in the row of its best arm. So the game's
    value is the DEC. The learner plays p and is judged on q, which for regret is p itself.
    """

    gamma: Float[Array, ""]
    reference: Float[Array, " size"]
    separate_output: bool = field(metadata=STATIC)

    @property
    @abstractmethod
    def arms(self) -> int: ...

    @abstractmethod
    def is_valid(self) -> Bool[Array, ""]:
        """Whether the arguments describe a class and a reference."""

    @abstractmethod
    def central_means(self) -> Float[Array, " arms"]:
        """The means of a model of the class that is near the reference."""

    @abstractmethod
    def magnitudes(self) -> tuple[Float[Array, ""], Float[Array, ""]]:
        """The size of the value for one direction to explore, and the size of the means."""

    @abstractmethod
    def outcomes(self, models: Float[Array, "arms size"]) -> Outcomes: ...

    @abstractmethod
    def best_models(
        self, p: Float[Array, " arms"], q: Float[Array, " arms"], smoothing: Float[Array, ""]
    ) -> BestModels: ...

    def affordable_gap(self) -> Float[Array, ""]:
        """The gap past which the guess plays an arm less often."""
        return self.magnitudes()[0]

    def with_derivatives(self, models: Float[Array, "arms size"]) -> Float[Array, "arms size"]:
        """Returns constant `models`, with the derivative that keeps them inside a moving class."""
        return models

    @property
    def simplices(self) -> Simplices:
        return Simplices((self.arms,) * (1 + self.separate_output))

    def rounding(self, operations: int) -> Float[Array, ""]:
        return relative_rounding(operations, self.reference.dtype)

    def guess(self, tolerance: Float[Array, ""]) -> tuple[Array, Array]:
        """Inverse-gap weights, which are optimal for regret when the arms are free.

        They are those of Foster and Rakhlin, "Beyond UCB". They stop shrinking with gamma once
        their regret is well within `tolerance`, so that they stay well conditioned.
        """
        means = self.central_means()
        unit = jnp.maximum(self.affordable_gap(), tolerance / (8 * self.arms))
        gaps = (means.max() - means) / unit

        def normalise(_: Array, level: Array) -> Array:
            weights = 1 / (level + gaps)
            return level + (weights.sum() - 1) * weights.sum() / (weights**2).sum()

        level = jax.lax.fori_loop(0, _NORMALISING_STEPS, normalise, jnp.ones_like(unit))
        weights = 1 / (gaps + level)
        if self.separate_output:
            # Exploring is free, and the recommendation can afford less of a gap than regret does.
            return jnp.concatenate([weights + 1 / self.arms, weights**2]), weights
        return weights, weights

    def default_replies(self) -> Float[Array, "arms size"]:
        return jnp.tile(self.reference, (self.arms, 1))

    def payoffs(self, models: Float[Array, "arms size"]) -> Float[Array, "arms columns"]:
        """The matrix game in which the adversary has only these models."""
        means, penalties, *_ = self.outcomes(models)
        return self._by_column(jnp.diagonal(means)[:, None] - means, penalties)

    def respond(self, x: Float[Array, " columns"], smoothing: Float[Array, ""]) -> Response:
        best = self.best_models(x[: self.arms], x[-self.arms :], smoothing)
        means, penalties, mean_errors, penalty_errors = self.outcomes(best.models)
        losses = jnp.diagonal(means)[:, None] - means
        errors = jnp.diagonal(mean_errors)[:, None] + mean_errors + self.rounding(4) * abs(losses)
        penalties = (penalties + penalty_errors) * (1 + self.rounding(24))

        def curvature(nu: Float[Array, " arms"]) -> Float[Array, "columns columns"]:
            pp, pq, qq = best.curvature(nu)
            if self.separate_output:
                return jnp.block([[pp, pq], [pq.T, qq]])
            return pp + pq + pq.T + qq

        return Response(
            best.models, self._by_column(losses - errors, penalties), best.ceilings, curvature
        )

    def _by_column(
        self, losses: Float[Array, "arms arms"], penalties: Float[Array, "arms arms"]
    ) -> Float[Array, "arms columns"]:
        return jnp.hstack([-penalties, losses]) if self.separate_output else losses - penalties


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
        return raised, (excess > tolerance).any() & (steps < _MAX_MULTIPLIER_STEPS), steps + 1

    start = (abs(numerators) - poles).max(axis=0), jnp.bool_(True), jnp.int32(1)
    return jax.lax.while_loop(lambda state: state[1], improve, start)[0]
