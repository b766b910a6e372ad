"""The concave games of eq. 2 in the Dig-DEC paper: a linear term, less a divergence over eta."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from jaxdec.core.arithmetic import dot, relative_rounding, weighted_sum, weighted_sum_depth
from jaxdec.core.types import Tensor
from jaxdec.solvers.concave.curvature import BlockCurvature, Curvature
from jaxdec.solvers.concave.problem import ConcaveGame, Payoffs, Ratios, Strategies
from jaxdec.solvers.concave.solve import solve_concave
from jaxdec.solvers.solution import Solution
from jaxdec.solvers.solve import Settings

_MAX_UNROLLED = 8  # a sum over up to so many observations is written out term by term
# The logarithm of the largest ratio that is left to the solver.
_LARGEST_LOG_RATIO = 12.0


class _InformationGame(ConcaveGame):
    """A group is an infoset, a slot is a world, and the stiffness is 1 / eta.

    Attributes:
        linear: Each world's regret, less its estimation error over eta.
        linear_error: Bounds the error of `linear`.
        likelihood_error: Bounds the relative error of a likelihood.
    """

    linear: Payoffs
    linear_error: Payoffs
    likelihood_error: Float[Array, ""]

    def scale(self) -> Float[Array, ""]:
        largest = jnp.where(self.live[..., None], jnp.abs(self.linear), 0).max()
        # Of two infosets, one costs the adversary at least log(2) / eta.
        return jnp.where(
            self.live.any(), jnp.maximum(largest, math.log(2) * self.stiffness), jnp.inf
        )

    def _error(self, logarithms: Payoffs, terms: int) -> Payoffs:
        """Bounds the payoffs' error, for so many terms whose absolute values total `logarithms`."""
        groups, slots = self.live.shape
        in_ratio = 2 * (weighted_sum_depth(groups) + slots) + 64
        inside = relative_rounding(in_ratio, logarithms.dtype) + 2 * self.likelihood_error
        outside = relative_rounding(terms + 8, logarithms.dtype) + self.likelihood_error
        return self.linear_error + self.stiffness * (inside + outside * logarithms)


class PosteriorGame(_InformationGame):
    """The game whose divergence is the mean KL from the posterior to rho, which is the base.

    An outcome is an observation under a policy.

    Attributes:
        likelihoods: The chance of each outcome in each world.
        shares: Rho over `exp(shifts)`, where an infoset allows the outcome.
        shifts: Chosen so that each outcome's largest share is one, and no chance underflows.
    """

    likelihoods: Float[Array, "infosets slots outcomes"]
    shares: Float[Array, "infosets outcomes"]
    shifts: Float[Array, " outcomes"]

    @classmethod
    def of(
        cls, likelihoods: Float[Array, "infosets slots outcomes"], **fields: Array
    ) -> "PosteriorGame":
        allowed = jnp.where(likelihoods.max(axis=1) > 0, fields["log_base"][:, None], -jnp.inf)
        shifts = jnp.nan_to_num(jax.lax.stop_gradient(allowed).max(axis=0), neginf=0)
        return cls(
            **fields, likelihoods=likelihoods, shares=jnp.exp(allowed - shifts), shifts=shifts
        )

    def lifted(self, lifts: Float[Array, " infosets"]) -> "PosteriorGame":
        """Returns the same game, with each infoset's base multiplied by exp(`lifts`).

        A KL to rho is the KL to that base, plus the mean lift.
        """
        log_base = self.log_base + lifts
        costs = self.stiffness * lifts[:, None, None]
        sizes = jnp.where(costs > 0, jnp.abs(self.linear) + costs, 0)
        return self.of(
            self.likelihoods,
            log_base=log_base,
            live=self.live,
            stiffness=self.stiffness,
            linear=self.linear - costs,
            linear_error=self.linear_error + self.likelihood_error * sizes,
            likelihood_error=self.likelihood_error,
        )

    def part(self, slots: Array, policies: Array) -> "PosteriorGame":
        groups = jnp.arange(len(slots))[:, None]
        outcomes = self.linear.shape[-1] * jnp.arange(self._outcomes)
        columns = (outcomes[:, None] + policies).ravel()
        return self.replace(
            live=self.live[groups, slots],
            linear=self.linear[groups, slots][..., policies],
            linear_error=self.linear_error[groups, slots][..., policies],
            likelihoods=self.likelihoods[groups, slots][..., columns],
            shares=self.shares[:, columns],
            shifts=self.shifts[columns],
        )

    def payoffs(self, ratios: Ratios) -> Payoffs:
        information = self._expected(self._log_ratios(ratios))
        return jnp.where(self.live[..., None], self.linear - self.stiffness * information, 0)

    def payoff_error(self, ratios: Ratios, payoffs: Payoffs) -> Payoffs:
        return self._error(self._expected(jnp.abs(self._log_ratios(ratios))), self._outcomes)

    def curvature(self, strategies: Strategies) -> Curvature:
        joint, chances = self._laws(strategies.ratios)
        across = self.stiffness * jnp.tile(strategies.p, self._outcomes)
        columns = self.likelihoods * self.live[..., None]
        blocks = BlockCurvature(columns, across / joint, across, self.shares / chances)
        return blocks.dense() if self.live.size <= len(across) else blocks

    @property
    def _outcomes(self) -> int:
        return self.likelihoods.shape[-1] // self.linear.shape[-1]

    def _log_ratios(self, ratios: Ratios) -> Float[Array, "infosets outcomes"]:
        """Returns log(posterior / rho) after each outcome."""
        joint, chances = self._laws(ratios)
        return jnp.log(joint / chances) - self.shifts

    def _expected(self, table: Float[Array, "infosets outcomes"]) -> Payoffs:
        """Returns the mean of `table` over each world's observations."""
        terms = (self.likelihoods * table[:, None]).reshape(*self.live.shape, self._outcomes, -1)
        if self._outcomes > _MAX_UNROLLED:
            return terms.sum(axis=2)
        # The CPU is slow at reducing a short middle axis.
        return sum((terms[:, :, o] for o in range(1, self._outcomes)), terms[:, :, 0])

    def _laws(
        self, ratios: Ratios
    ) -> tuple[Float[Array, "infosets outcomes"], Float[Array, " outcomes"]]:
        """Returns each outcome's scaled chance by infoset, and in all. Zeros become ones."""
        joint = dot(ratios[:, None], self.likelihoods)[:, 0]
        chances = weighted_sum(jnp.ones_like(self.log_base), self.shares * joint)
        return jnp.where(joint > 0, joint, 1), jnp.where(chances > 0, chances, 1)


class GeneralGame(_InformationGame):
    """The game of any convex divergence, which JAX differentiates.

    Its base is uniform on the support of rho.

    Attributes:
        divergence: A pytree, called with the weights on the worlds and rho.
        places: Each world's position among the flattened slots.
    """

    divergence: Callable[[Array, Array], Float[Array, " policies"]]
    rho: Float[Array, " infosets"]
    places: Int[Tensor, " worlds"]

    def payoffs(self, ratios: Ratios) -> Payoffs:
        # Outside the support, a weight too small to show keeps plain logarithms finite.
        small_weight = jnp.finfo(ratios.dtype).tiny ** 0.25
        rho = jnp.where(self.rho > 0, self.rho, small_weight)

        def extended(nu: Array) -> Array:
            total = nu.sum()
            return total * self.divergence(nu.ravel()[self.places] / total, rho)

        nu = jnp.where(self.live, self.base * ratios, small_weight)
        slopes = jnp.moveaxis(jax.jacrev(extended)(nu), 0, -1)
        return jnp.where(self.live[..., None], self.linear - self.stiffness * slopes, 0)

    def payoff_error(self, ratios: Ratios, payoffs: Payoffs) -> Payoffs:
        slopes = jnp.abs(payoffs - self.linear) / self.stiffness
        return self._error(1 + slopes, 1024 + ratios.size)


def solve_lifted(game: PosteriorGame, settings: Settings, start: Strategies) -> Solution[Array]:
    """Solves as `solve_concave` does. The ratios in both starts are to the base of `game`.

    At a large eta, nu may be 1e100 times rho. No solver grows a ratio that far, so such an
    infoset's base is lifted until the ratio that it needs is within reach.
    """
    frozen = jax.lax.stop_gradient(game)
    lifts, limits = _lifts(frozen), jnp.finfo(game.log_base.dtype)
    lifted, factors = frozen.lifted(lifts), jnp.exp(lifts)[:, None]
    ratios = jnp.maximum(start.ratios / factors, limits.tiny**0.5)
    solution = solve_concave(lifted, settings, start._replace(ratios=ratios))
    found = solution.warm_start
    # A tiny weight can be far above its optimum without widening the bracket. That would spoil
    # the gradient in rho, so the value is computed with such weights lowered.
    replies = jnp.where(game.live, dot(lifted.payoffs(found.ratios), found.p), -jnp.inf).max(axis=1)
    shortfalls = replies.max() - replies
    unwanted = (lifts > 0) & (solution.nu.sum(axis=1) * frozen.scale() < shortfalls)
    excess = jnp.where(unwanted & solution.converged, shortfalls / frozen.stiffness, 0)
    ratios = jnp.minimum(found.ratios * factors, limits.max * limits.eps)
    return solution.replace(
        value=game.lifted(lifts - excess).value(found),
        warm_start=found._replace(ratios=jnp.where(game.live, ratios, 1)),
    )


def _lifts(game: PosteriorGame) -> Float[Array, " infosets"]:
    """Returns the logarithm of the factor by which to raise each infoset's base.

    A log ratio is at most about eta times the infoset's lead, and nu is at most one.
    """
    usual = weighted_sum(jnp.exp(game.log_base), game.linear[:, 0])
    leads = jnp.where(game.live[..., None], game.linear - usual, -jnp.inf).max(axis=(1, 2))
    return jnp.maximum(jnp.minimum(leads / game.stiffness, -game.log_base) - _LARGEST_LOG_RATIO, 0)
