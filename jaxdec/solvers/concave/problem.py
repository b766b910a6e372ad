"""Min over p of max over nu of p . F(nu), with each F_k concave, and its certificate."""

from abc import ABC, abstractmethod
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxdec.core.arithmetic import dot, relative_rounding, weighted_sum, weighted_sum_depth
from jaxdec.core.struct import Struct
from jaxdec.solvers.concave.curvature import Curvature, DenseCurvature

Ratios: TypeAlias = Float[Array, "groups slots"]
Payoffs: TypeAlias = Float[Array, "groups slots policies"]


class Strategies(NamedTuple):
    """The minimiser's `p` and the maximiser's `ratios`. An all-zero `p` asks for a cold start."""

    p: Float[Array, " policies"]
    ratios: Ratios


class Bounds(NamedTuple):
    """The bounds that strategies prove. `slack` is the groups' mean shortfall from a best reply."""

    lower: Float[Array, ""]
    upper: Float[Array, ""]
    slack: Float[Array, ""]

    @classmethod
    def unproven(cls, like: Float[Array, ""]) -> "Bounds":
        infinity = jnp.full_like(like, jnp.inf)
        return cls(-infinity, infinity, infinity)

    @property
    def gap(self) -> Float[Array, ""]:
        return self.upper - self.lower


class ConcaveGame(Struct, ABC):
    """A game that is linear in the minimiser's p, and concave in the maximiser's weights nu.

    The weights come in groups of slots, as nu = exp(log_base) * ratios. A group's ratios keep their
    accuracy however small its base is, even past underflow.

    Attributes:
        log_base: The logarithm of each group's base. The bases sum to about one.
        live: Whether each slot may have weight.
        stiffness: A bound on F's curvature, relative to that of the entropy.
    """

    log_base: Float[Array, " groups"]
    live: Bool[Array, "groups slots"]
    stiffness: Float[Array, ""]

    @abstractmethod
    def payoffs(self, ratios: Ratios) -> Payoffs:
        """Returns F's Jacobian, zero where not live. F is extended so that F(c nu) = c F(nu)."""

    @abstractmethod
    def scale(self) -> Float[Array, ""]:
        """Returns the largest absolute payoff."""

    @abstractmethod
    def payoff_error(self, ratios: Ratios, payoffs: Payoffs) -> Payoffs:
        """Returns how far each computed payoff may lie from the true one."""

    def curvature(self, strategies: Strategies) -> Curvature:
        """Returns the Hessian of -p . F, by differentiating the payoffs in the ratios."""
        p, ratios = strategies
        change = jax.jacfwd(lambda ratios: -dot(self.payoffs(ratios), p))(ratios)
        return DenseCurvature(change.reshape(ratios.size, ratios.size))

    def part(
        self, slots: Int[Array, "groups kept_slots"], policies: Int[Array, " kept_policies"]
    ) -> "ConcaveGame":
        """Returns the game on the given `slots` of each group, and the given `policies`."""
        live = jnp.take_along_axis(self.live, slots, axis=1)
        return _Part(self.log_base, live, self.stiffness, self, slots, policies)

    def spread(self, slots: Int[Array, "groups kept_slots"], ratios: Ratios) -> Ratios:
        """Returns all the ratios from those of a part. The other slots get negligible ones."""
        held = jnp.where(jnp.take_along_axis(self.live, slots, axis=1), ratios, 0)
        negligible = jnp.finfo(ratios.dtype).eps ** 2 * held.sum(axis=1, keepdims=True)
        whole = jnp.broadcast_to(negligible, self.live.shape)
        return jnp.where(self.live, whole.at[jnp.arange(len(slots))[:, None], slots].set(ratios), 1)

    def value(self, strategies: Strategies) -> Float[Array, ""]:
        """Returns p . F(nu)."""
        ratios = self.normalised(strategies.ratios)
        return dot(strategies.p, self.mean(ratios, self.payoffs(ratios)))

    @property
    def base(self) -> Float[Array, "groups slots"]:
        """The base of each slot's group, or zero for a slot that is not live."""
        return jnp.exp(self.log_base)[:, None] * self.live

    @property
    def even(self) -> Ratios:
        """The ratios that split each group's base evenly. Those that are not live are one."""
        shares = 1 / self.live.sum(axis=1, keepdims=True)
        return jnp.where(self.live, shares, 1).astype(self.log_base.dtype)

    def centre(self, like: Strategies) -> Strategies:
        return Strategies(jnp.full_like(like.p, 1 / len(like.p)), self.even)

    def normalised(self, ratios: Ratios) -> Ratios:
        """Returns the ratios, scaled so that nu sums to one."""
        total = weighted_sum(self.base.ravel(), ratios.ravel())
        return jnp.where(self.live, ratios / total, 1)

    def mean(self, ratios: Ratios, table: Payoffs) -> Float[Array, " policies"]:
        """Returns the mean of `table` under nu. For the payoffs, that is F(nu)."""
        return weighted_sum((self.base * ratios).ravel(), table.reshape(ratios.size, -1))

    def bracket(self, strategies: Strategies, payoffs: Payoffs) -> Bounds:
        """Returns the certified bounds of `strategies`, given their `payoffs`.

        By concavity, no nu earns more against p than the best slot's payoff at this nu.
        """
        (p, ratios), sizes = strategies, jnp.abs(payoffs)
        terms = 2 * (weighted_sum_depth(ratios.size) + len(p)) + 8
        errors = self.payoff_error(ratios, payoffs) + relative_rounding(terms, p.dtype) * sizes
        replies = dot(payoffs, p)
        upper = jnp.where(self.live, dot(payoffs + errors, p), -jnp.inf).max()
        lower = self.mean(ratios, payoffs - errors).min()
        held = ratios * self.live
        shortfalls = (held * (upper - replies)).sum(axis=1) / jnp.maximum(held.sum(axis=1), 1)
        usable = jnp.isfinite(lower) & jnp.isfinite(upper)
        return Bounds(
            jnp.where(usable, lower, -jnp.inf),
            jnp.where(usable, upper, jnp.inf),
            jnp.where(usable, shortfalls.mean(), jnp.inf),
        )


class _Part(ConcaveGame):
    """A game on some slots and policies, which computes the whole game's payoffs to read them."""

    whole: ConcaveGame
    slots: Int[Array, "groups kept_slots"]
    policies: Int[Array, " kept_policies"]

    def payoffs(self, ratios: Ratios) -> Payoffs:
        return self._chosen(self.whole.payoffs(self.whole.spread(self.slots, ratios)))

    def scale(self) -> Float[Array, ""]:
        return self.whole.scale()

    def payoff_error(self, ratios: Ratios, payoffs: Payoffs) -> Payoffs:
        ratios = self.whole.spread(self.slots, ratios)
        return self._chosen(self.whole.payoff_error(ratios, self.whole.payoffs(ratios)))

    def _chosen(self, table: Payoffs) -> Payoffs:
        return jnp.take_along_axis(table, self.slots[..., None], axis=1)[..., self.policies]
