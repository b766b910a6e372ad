"""The regret DEC of a bandit whose arms' means each lie in an interval around the reference's.

With squared error, the adversary picks an arm to be the best, raises it by some `lift`, and lowers
every other arm by an amount that does not depend on p. So its payoff against p is

    p . costs + max over arms b and lifts of (lift - gap_b - p_b * slope_b(lift)).

For each level of that maximum, every arm needs a least probability, which has a closed form. The
rest goes to the cheapest arm, and bisection finds the best level.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from jaxdec.core.arithmetic import dot, normalise, relative_rounding
from jaxdec.solvers.certificate import Accuracy
from jaxdec.solvers.solve import Settings

_BISECTIONS = 56  # a few more than a float64 has bits
# Each term of a bound passes through at most so many roundings, besides those of its sum.
_ROUNDINGS = 32
# A gamma that is farther from the payoffs' scale than this changes them by less than rounding.
_FAR = 1e100


class IntervalDec(NamedTuple):
    """A distribution, and a certified bracket on the DEC whose upper end it attains."""

    p: Float[Array, " arms"]
    lower: Float[Array, ""]
    upper: Float[Array, ""]
    converged: Bool[Array, ""]


class _Level(NamedTuple):
    """What it takes to hold the adversary's best choice of arm and lift down to one level."""

    needs: Float[Array, " arms"]  # the least probability of each arm
    lifts: Float[Array, " arms"]  # the lift that makes it need that
    slopes: Float[Array, " arms"]


class _Game(NamedTuple):
    gaps: Float[Array, " arms"]
    widths: Float[Array, " arms"]
    gains: Float[Array, " arms"]  # from lowering an arm that is played, less the price of that
    available: Bool[Array, " arms"]
    gamma: Float[Array, ""]

    @property
    def costs(self) -> Float[Array, " arms"]:
        return self.gaps + self.gains

    def least(self, values: Float[Array, " arms"]) -> Float[Array, ""]:
        return jnp.where(self.available, values, jnp.inf).min()

    def at(self, level: Float[Array, ""]) -> _Level:
        allowed = self.gaps + level
        root = jnp.sqrt(allowed**2 + (allowed + self.gains).clip(0) / self.gamma)
        lifts = (allowed + root).clip(0, self.widths)
        slopes = self.gains + lifts + self.gamma * lifts**2
        matters = self.available & (lifts > allowed) & (slopes > 0)
        slopes = jnp.where(slopes > 0, slopes, 1)
        return _Level(jnp.where(matters, (lifts - allowed) / slopes, 0), lifts, slopes)

    def shares(self, level: _Level, column: Float[Array, ""]) -> Float[Array, " arms"]:
        """The adversary's weights that bring the cost of each arm with a need down to `column`."""
        return jnp.where(level.needs > 0, (self.costs - column) / level.slopes, 0)

    def payoff(self, p: Float[Array, " arms"]) -> Float[Array, ""]:
        """The adversary's best payoff against `p`."""
        free = jnp.where(p > 0, (1 - p) / (2 * self.gamma * p), jnp.inf)
        lifts = free.clip(0, self.widths)
        raised = (1 - p) * lifts - self.gamma * p * lifts**2 - p * self.gains - self.gaps
        return dot(p, self.costs) - self.least(-raised)

    def guarantee(self, weights: Float[Array, " arms"], lifts: Float[Array, " arms"]) -> Array:
        """What an adversary who raises each arm with this weight gets against any p, at least."""
        relief = weights * (self.gains + lifts + self.gamma * lifts**2)
        proved = dot(weights, lifts - self.gaps) + self.least(self.costs - relief)
        return proved - relative_rounding(len(weights) + _ROUNDINGS, weights.dtype) * relief.max()


def interval_dec(
    means: Float[Array, " arms"],
    widths: Float[Array, " arms"],
    available: Bool[Array, " arms"],
    gamma: Float[Array, ""],
    settings: Settings,
) -> IntervalDec:
    """Solves the DEC at `means` of all models within `widths` of them, on the available arms."""
    best = jnp.where(available, means, -jnp.inf).max()
    gaps, widths = jnp.where(available, best - means, 0), jnp.where(available, widths, 0)
    scale = gaps.max() + 2 * widths.max()
    # In units of a power of two nothing is rounded, and no square underflows where it matters.
    unit = jnp.ldexp(jnp.ones_like(scale), jnp.frexp(scale)[1])
    gaps, widths, gamma = gaps / unit, widths / unit, jnp.clip(gamma * unit, 1 / _FAR, _FAR)
    drops = jnp.minimum(widths, 1 / (2 * gamma))
    game = _Game(gaps, widths, drops - gamma * drops**2, available, gamma)
    least_cost = game.least(game.costs)
    cheapest = normalise((available & (game.costs == least_cost)).astype(means.dtype))

    def halve(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        level = game.at(middle := (ends[0] + ends[1]) / 2)
        is_high = jnp.stack([level.needs, game.shares(level, least_cost)]).sum(axis=1).max() <= 1
        return jnp.where(is_high, ends[0], middle), jnp.where(is_high, middle, ends[1])

    ends = -least_cost, (widths - gaps).max()
    below, above = map(game.at, jax.lax.fori_loop(0, _BISECTIONS, halve, ends))
    p = normalise(above.needs + (1 - above.needs.sum()).clip(0) * cheapest)

    # If the needs leave nothing over, the adversary can push every column below the cheapest cost.
    spread = jnp.where(below.needs > 0, 1 / below.slopes, 0)
    even_column = jnp.fmin((dot(spread, game.costs) - 1) / spread.sum(), least_cost)
    lower = jnp.zeros((), means.dtype)  # the reference itself proves this
    for column in (least_cost, even_column):
        weights = _adversary(game.shares(below, column), above.needs > 0, cheapest)
        lower = jnp.fmax(lower, game.guarantee(weights, below.lifts))

    error = 4 * relative_rounding(len(means) + _ROUNDINGS, means.dtype) * scale
    error += _ROUNDINGS * jnp.finfo(means.dtype).tiny
    accuracy = Accuracy.wanted(scale, settings.atol, settings.rtol, error)
    lower, upper = (unit * lower - error).clip(0), unit * game.payoff(p) + error
    return IntervalDec(p, lower, upper, accuracy.accepts(lower, upper))


def _adversary(
    shares: Float[Array, " arms"], is_needy: Bool[Array, " arms"], cheapest: Float[Array, " arms"]
) -> Float[Array, " arms"]:
    """Arms with a need get their whole shares. Those whose need starts here split the rest."""
    sure, verging = jnp.where(is_needy, shares, 0), jnp.where(is_needy, 0, shares)
    left = (1 - sure.sum()).clip(0)
    weights = sure + verging * jnp.fmin(left / verging.sum(), 1)
    return normalise(weights + (1 - weights.sum()).clip(0) * cheapest)
