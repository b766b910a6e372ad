"""Brackets on a game's value that allow for rounding, and the accuracy that they must reach."""

from typing import Self

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int

from jaxdec.core.arithmetic import relative_rounding
from jaxdec.core.bits import is_subnormal, largest
from jaxdec.core.struct import Struct
from jaxdec.solvers.game import Game, Simplices
from jaxdec.solvers.solution import WarmStart

# (relative gap, gap as a share of the largest payoff), by bits of precision.
_DEFAULT_ACCURACY = {64: (1e-7, 1e-12), 32: (1e-3, 1e-5)}
# The share of the largest float that a row's payoff may reach. The rest is room for rounding.
_HEADROOM = 0.75


class Accuracy(Struct):
    """Accepts a bracket whose width is at most max(atol, rtol * abs(value)).

    Attributes:
        scale: The largest absolute payoff, which is infinite or NaN if the game cannot be solved.
    """

    scale: Float[Array, ""]
    atol: Float[Array, ""]
    rtol: Float[Array, ""]

    @staticmethod
    def wanted(
        scale: Float[Array, ""],
        atol: ArrayLike | None,
        rtol: ArrayLike | None,
        payoff_error: ArrayLike = 0,
    ) -> "Accuracy":
        """Returns the accuracy that was asked for, with the defaults in place of None."""
        relative, share = _DEFAULT_ACCURACY[jnp.finfo(scale.dtype).bits]
        # No solver can narrow a bracket below the error in the payoffs themselves.
        floor = jnp.maximum(share * scale, jnp.minimum(4 * payoff_error, share))
        if atol is None and rtol is None:
            atol, rtol = jnp.maximum(relative * jnp.minimum(1, scale), floor), relative
        atol, rtol = floor if atol is None else atol, 0 if rtol is None else rtol
        return Accuracy(scale, jnp.asarray(atol, scale.dtype), jnp.asarray(rtol, scale.dtype))

    def halved(self) -> Self:
        """Returns the accuracy for a part of a game. The rest is for the whole game's rounding."""
        return self.replace(atol=self.atol / 2, rtol=self.rtol / 2)

    @property
    def unit(self) -> Float[Array, ""]:
        """The positive number by which solvers divide the payoffs."""
        return jnp.where(self.scale > 0, self.scale, 1)

    @property
    def solvable(self) -> Bool[Array, ""]:
        return jnp.isfinite(self.scale)

    def tolerance(self, lower: Float[Array, ""], upper: Float[Array, ""]) -> Float[Array, ""]:
        """Returns the width allowed for a value between `lower` and `upper`."""
        least_magnitude = jnp.maximum(jnp.maximum(lower, -upper), 0)
        return jnp.maximum(self.atol, self.rtol * least_magnitude)

    def accepts(self, lower: Float[Array, ""], upper: Float[Array, ""]) -> Bool[Array, ""]:
        return self.solvable & (upper - lower <= self.tolerance(lower, upper))


class Candidate(Struct):
    """Feasible strategies and their certified bracket. The minimiser's is `support.x`."""

    support: WarmStart
    nu: Float[Array, " rows"]
    lower: Float[Array, ""]
    upper: Float[Array, ""]
    steps: Int[Array, ""]


class Certifier(Accuracy):
    """Turns strategies for one game into certified bounds on its value.

    Attributes:
        ceiling: The largest payoff, or zero if that is larger.
    """

    game: Game
    ceiling: Float[Array, ""]

    @classmethod
    def of(cls, game: Game, atol: ArrayLike | None, rtol: ArrayLike | None) -> "Certifier":
        least, most = game.extremes()
        scale = _scale(least, most, len(game.simplices))
        wanted = cls.wanted(scale, atol, rtol, game.entry_error(scale))
        return cls(scale, wanted.atol, wanted.rtol, game, jnp.maximum(most, 0))

    def upper_bound(self, row_payoffs: Float[Array, " rows"]) -> Float[Array, ""]:
        """Returns the bound that x proves, given the computed Gx."""
        simplices = len(self.game.simplices)
        worst = largest(row_payoffs)
        bound = worst + simplices * self._error(worst / simplices, self.game.shape[1])
        return jnp.where(self.solvable & ~jnp.isnan(bound), bound, jnp.inf)

    def lower_bound(
        self, column_payoffs: Float[Array, " columns"], terms: ArrayLike
    ) -> Float[Array, ""]:
        """Returns the bound that nu proves, given the computed nu G and nu's count of non-zeros."""
        best = self.game.simplices.minima(column_payoffs)
        bound = jnp.sum(best - self._error(best, terms))
        return jnp.where(self.solvable & ~jnp.isnan(bound), bound, -jnp.inf)

    def unproven(self, start: WarmStart) -> Candidate:
        """Returns `start` with the bracket (-inf, inf), which always holds."""
        unbounded = jnp.full_like(self.scale, jnp.inf)
        support = start.replace(x=self.game.simplices.project(start.x))
        return Candidate(support, start.nu(self.game), -unbounded, unbounded, jnp.int32(0))

    def certify_support(self, support: WarmStart, steps: Int[Array, ""]) -> Candidate:
        """Makes a compact pair of strategies feasible, and brackets the whole game with it."""
        x = self.game.simplices.project(support.x)
        weights = Simplices(support.weights.shape).project(support.weights)
        support = WarmStart(support.rows, weights, x)
        lower = self.lower_bound(self.game.mixed_rows(support.rows, weights), len(weights))
        upper = self.upper_bound(self.game.times(x))
        return Candidate(support, support.nu(self.game), lower, upper, steps)

    def certify(
        self, x: Float[Array, " columns"], nu: Float[Array, " rows"], steps: Int[Array, ""]
    ) -> Candidate:
        """Makes dense strategies feasible, and brackets the whole game with them."""
        x, nu = self.game.simplices.project(x), Simplices(nu.shape).project(nu)
        lower = self.lower_bound(self.game.transposed_times(nu), jnp.count_nonzero(nu))
        upper = self.upper_bound(self.game.times(x))
        return Candidate(WarmStart.near(x, nu), nu, lower, upper, steps)

    def _error(self, average: Float[Array, " *shape"], terms: ArrayLike) -> Float[Array, " *shape"]:
        """Bounds the error of a computed average of payoffs, in any order of summation.

        Since |G| = 2 max(G, 0) - G, the average of |G| is at most 2 ceiling - average, which is
        far below the scale when only the negative payoffs are large.
        """
        dtype = self.scale.dtype
        # Once through the sum, and once through the strategy's own normalisation.
        operations = 2 * jnp.asarray(terms, dtype) + len(self.game.simplices) + 6
        relative = relative_rounding(2 * operations, dtype) / 2
        magnitude = jnp.minimum(self.scale, 2 * self.ceiling - average)
        # XLA flushes subnormal payoffs, products and sums to zero.
        underflow = operations * jnp.where(self.scale > 0, jnp.finfo(dtype).tiny, 0)
        return relative * magnitude + self.game.entry_error(magnitude) + underflow


def _scale(least: Float[Array, ""], most: Float[Array, ""], simplices: int) -> Float[Array, ""]:
    """Returns a bound on the absolute payoffs, or infinity if a sum of them could overflow."""
    scale = jnp.maximum(-least, most)
    limits = jnp.finfo(scale.dtype)
    flushed = is_subnormal(least) | is_subnormal(most)
    scale = jnp.where(flushed, jnp.maximum(scale, limits.tiny), scale)
    return jnp.where(scale > _HEADROOM * limits.max / simplices, jnp.inf, scale)


def better_halves(first: Candidate, second: Candidate) -> Candidate:
    """Returns the better x and the better nu of two candidates, and the steps of both."""
    takes_x, takes_nu = second.upper <= first.upper, second.lower >= first.lower
    support = WarmStart(
        jnp.where(takes_nu, second.support.rows, first.support.rows),
        jnp.where(takes_nu, second.support.weights, first.support.weights),
        jnp.where(takes_x, second.support.x, first.support.x),
    )
    return Candidate(
        support,
        jnp.where(takes_nu, second.nu, first.nu),
        jnp.maximum(first.lower, second.lower),
        jnp.minimum(first.upper, second.upper),
        first.steps + second.steps,
    )
