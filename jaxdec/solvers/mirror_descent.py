"""Entropic mirror descent on both players, with extrapolation, adaptive steps and restarts.

A step costs one product with G and one with its transpose. Its length follows the curvature
along the last move, so rows and columns of negligible weight do not slow it, however large their
payoffs. The iterates circle the saddle point; restarting from their average cuts across.

The first digits come quickly and the last ones slowly, but by then the weights show which rows and
columns are in play. To finish, the small game on those is solved exactly, and certified on the
whole game. If the support was not yet right, the descent goes on and tries again.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxdec.core.arithmetic import dot
from jaxdec.core.struct import apply_if, select
from jaxdec.solvers.certificate import Candidate, Certifier, better_halves
from jaxdec.solvers.game import Simplices
from jaxdec.solvers.pivoting import pivot_once
from jaxdec.solvers.solution import WarmStart
from jaxdec.solvers.working_set import near_support

_STEPS_BETWEEN_CHECKS = 24  # a check takes products of its own with G
_RESTART_DECAY = 0.5  # restart once the gap has shrunk by this factor,
_RESTART_SHARE = 0.15  # or the steps since the last restart are this share of all steps
# Weights stay above this share of gap / scale, so a discarded row or column can soon return.
_FLOOR = 1e-3
_BALANCE_SMOOTHING = 0.3  # how far a restart moves the balance towards its new estimate
_WIDEST_BALANCE = 10.0  # the balance stays within this factor of one
_LARGEST_LOG_MOVE = 8.0  # caps a weight's growth in one step, so that exp cannot overflow
_FIRST_GAP = 1e-3  # the relative gap at which to try a finish. Each failure divides it by four.
_FIRST_STEPS = 480  # the steps after which to try one anyway. Each failure doubles them.
# A row with less than this share of the largest weight is taken to be outside the support.
_NEGLIGIBLE = 1e-4


class _Pair(NamedTuple):
    x: Float[Array, " columns"]
    nu: Float[Array, " rows"]
    row_payoffs: Float[Array, " rows"]  # Gx / unit
    column_payoffs: Float[Array, " columns"]  # nu G / unit


class _Epoch(NamedTuple):
    """The steps since the last restart, with totals from which to take their average."""

    current: _Pair
    x_total: Float[Array, " columns"]
    nu_total: Float[Array, " rows"]
    length: Float[Array, ""]  # of the next step
    steps: Int[Array, ""]


class Descent(NamedTuple):
    """A solve in progress."""

    epoch: _Epoch
    anchor: _Pair  # the point of the last restart
    anchor_gap: Float[Array, ""]
    anchor_steps: Int[Array, ""]
    balance: Float[Array, ""]  # nu steps by length * balance, and x by length / balance
    best: _Pair


class _Search(NamedTuple):
    descent: Descent
    found: Candidate  # by the finishes, whose pivots are its steps
    attempts: Int[Array, ""]


def mirror_descent(certifier: Certifier, start: WarmStart, max_steps: Int[Array, ""]) -> Candidate:
    """Iterates until the certified gap is small enough, and returns the best strategies."""
    descent = jax.lax.while_loop(
        lambda descent: _is_unfinished(certifier, descent, max_steps),
        lambda descent: descend(certifier, descent, max_steps),
        begin_descent(certifier, start),
    )
    return certified(certifier, descent)


def finished_descent(
    certifier: Certifier, start: WarmStart, max_steps: Int[Array, ""]
) -> tuple[Candidate, Int[Array, ""]]:
    """Returns the best strategies, with the descent's steps, and the pivots of the exact solves."""

    def unfinished(search: _Search) -> Bool[Array, ""]:
        wanted = _is_unfinished(certifier, search.descent, max_steps)
        return wanted & ~certifier.accepts(search.found.lower, search.found.upper)

    def finish(search: _Search) -> _Search:
        best = search.descent.best
        guess = certifier.unproven(identified_support(search.descent)).replace(nu=best.nu)
        budget = max_steps - search.descent.epoch.steps
        found = better_halves(search.found, near_support(pivot_once, certifier, guess, budget))
        return _Search(search.descent, found, search.attempts + 1)

    def advance(search: _Search) -> _Search:
        search = search._replace(descent=descend(certifier, search.descent, max_steps))
        due = finish_is_due(certifier, search.descent, search.attempts) & unfinished(search)
        return apply_if(due, finish, search)

    first = _Search(begin_descent(certifier, start), certifier.unproven(start), jnp.int32(0))
    descent, found, _ = jax.lax.while_loop(unfinished, advance, first)
    descended = certified(certifier, descent)
    return better_halves(found, descended).replace(steps=descended.steps), found.steps


def finish_is_due(
    certifier: Certifier, descent: Descent, attempts: Int[Array, ""]
) -> Bool[Array, ""]:
    """Returns whether to try an exact finish now, after so many `attempts` have failed."""
    lower, upper = _rough_bracket(certifier, descent)
    size = jnp.maximum(jnp.minimum(certifier.scale, 1), jnp.maximum(lower, -upper))
    growth = 2 ** attempts.astype(size.dtype)
    is_close = (upper - lower) * growth**2 <= _FIRST_GAP * size
    return is_close | (descent.epoch.steps >= _FIRST_STEPS * growth)


def identified_support(descent: Descent) -> WarmStart:
    """Returns the descent's best strategies, without the rows of negligible weight."""
    x, nu = descent.best.x, descent.best.nu
    return WarmStart.near(x, jnp.where(nu > _NEGLIGIBLE * nu.max(), nu, 0))


def begin_descent(certifier: Certifier, start: WarmStart) -> Descent:
    game, one, zero = certifier.game, jnp.ones_like(certifier.unit), jnp.int32(0)
    nu = Simplices(game.shape[:1]).project(start.nu(game))
    first = _pair(certifier, game.simplices.project(start.x), nu)
    gap = _gap(game.simplices, first)
    return Descent(_new_epoch(certifier, first, one, zero), first, gap, zero, one, first)


def descend(certifier: Certifier, descent: Descent, max_steps: Int[Array, ""]) -> Descent:
    """Takes a fixed number of steps, and restarts if that is due."""
    columns, rows = certifier.game.simplices, Simplices(certifier.game.shape[:1])
    gap = partial(_gap, columns)
    least = _floor(gap(descent.best))
    epoch = jax.lax.fori_loop(
        0,
        _STEPS_BETWEEN_CHECKS,
        lambda _, epoch: _step(certifier, epoch, descent.balance, least, max_steps),
        descent.epoch,
    )
    average = _pair(certifier, columns.project(epoch.x_total), rows.project(epoch.nu_total))
    leader = select(gap(average) < gap(epoch.current), average, epoch.current)
    best = _better_halves(columns, _better_halves(columns, descent.best, average), epoch.current)
    age = epoch.steps - descent.anchor_steps
    has_shrunk = gap(leader) <= _RESTART_DECAY * descent.anchor_gap
    due = has_shrunk | (age >= _RESTART_SHARE * epoch.steps)
    restarted = Descent(
        _new_epoch(certifier, leader, epoch.length, epoch.steps),
        leader,
        gap(leader),
        epoch.steps,
        _rebalance(descent.balance, descent.anchor, leader),
        best,
    )
    return select(due, restarted, descent._replace(epoch=epoch, best=best))


def _rough_bracket(
    certifier: Certifier, descent: Descent
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """Returns a bracket from the products that the steps have already computed."""
    best, unit = descent.best, certifier.unit
    lower = certifier.lower_bound(unit * best.column_payoffs, certifier.game.shape[0])
    return lower, certifier.upper_bound(unit * best.row_payoffs)


def _is_unfinished(
    certifier: Certifier, descent: Descent, max_steps: Int[Array, ""]
) -> Bool[Array, ""]:
    lower, upper = _rough_bracket(certifier, descent)
    # Stop a little inside the tolerance, since the final bracket is computed afresh.
    wanted = ~certifier.accepts(lower, upper + (upper - lower) / 64)
    return wanted & (descent.epoch.steps < max_steps)


def certified(certifier: Certifier, descent: Descent) -> Candidate:
    """Returns the descent's best strategies, with a bracket that is computed afresh."""
    return certifier.certify(descent.best.x, descent.best.nu, descent.epoch.steps)


def _pair(certifier: Certifier, x: Float[Array, " columns"], nu: Float[Array, " rows"]) -> _Pair:
    game, unit = certifier.game, certifier.unit
    return _Pair(x, nu, game.times(x) / unit, game.transposed_times(nu) / unit)


def _gap(columns: Simplices, point: _Pair) -> Float[Array, ""]:
    return point.row_payoffs.max() - columns.minima(point.column_payoffs).sum()


def _floor(gap: Float[Array, ""]) -> Float[Array, ""]:
    """Returns the total weight that is kept on discarded rows, or on discarded columns."""
    return _FLOOR * jnp.clip(gap, jnp.finfo(gap.dtype).eps, 1)


def _new_epoch(
    certifier: Certifier, point: _Pair, length: Float[Array, ""], steps: Int[Array, ""]
) -> _Epoch:
    columns = certifier.game.simplices
    least = _floor(_gap(columns, point))
    x = columns.project(jnp.maximum(point.x, least / len(point.x)))
    nu = Simplices(point.nu.shape).project(jnp.maximum(point.nu, least / len(point.nu)))
    return _Epoch(_pair(certifier, x, nu), jnp.zeros_like(x), jnp.zeros_like(nu), length, steps)


def _step(
    certifier: Certifier,
    epoch: _Epoch,
    balance: Float[Array, ""],
    least: Float[Array, ""],
    max_steps: Int[Array, ""],
) -> _Epoch:
    """Takes one primal-dual step, and undoes it if the moves interact too much for its length."""
    game, unit, old = certifier.game, certifier.unit, epoch.current
    x = _reweighted(game.simplices, old.x, epoch.length / balance * old.column_payoffs, least)
    row_payoffs = game.times(x) / unit
    ahead = 2 * row_payoffs - old.row_payoffs
    nu = _reweighted(Simplices(old.nu.shape), old.nu, -epoch.length * balance * ahead, least)
    new = _Pair(x, nu, row_payoffs, game.transposed_times(nu) / unit)

    movement = balance * _distance(x, old.x) + _distance(nu, old.nu) / balance
    interaction = jnp.abs(dot(x - old.x, new.column_payoffs - old.column_payoffs))
    longest = jnp.where(interaction > 0, movement / interaction, jnp.inf)
    allowed = epoch.steps < max_steps
    accepted = allowed & (epoch.length <= longest)
    weight = jnp.where(accepted, epoch.length, 0)
    count = (epoch.steps + 2).astype(unit.dtype)
    length = jnp.minimum((1 - count**-0.3) * longest, (1 + count**-0.3) * epoch.length)
    return _Epoch(
        select(accepted, new, old),
        epoch.x_total + weight * x,
        epoch.nu_total + weight * nu,
        jnp.minimum(length, 1 / jnp.finfo(unit.dtype).eps),
        epoch.steps + allowed,
    )


def _reweighted(
    simplices: Simplices,
    weights: Float[Array, " entries"],
    losses: Float[Array, " entries"],
    least: Float[Array, ""],
) -> Float[Array, " entries"]:
    """Returns the exponential-weights update, with a floor under every weight."""
    excess = losses - simplices.spread(simplices.sums(weights * losses))
    moved = weights * jnp.exp(jnp.minimum(-excess, _LARGEST_LOG_MOVE))
    moved = jnp.maximum(moved, least / len(weights))
    return moved / simplices.spread(simplices.sums(moved))


def _distance(
    first: Float[Array, " entries"], second: Float[Array, " entries"]
) -> Float[Array, ""]:
    """Returns the triangular discrimination: KL to second order, without a logarithm."""
    total = first + second
    return jnp.sum(jnp.where(total > 0, (first - second) ** 2 / total, 0))


def _rebalance(balance: Float[Array, ""], before: _Pair, after: _Pair) -> Float[Array, ""]:
    """Gives the longer step to the player who had further to go in the last epoch."""
    ratio = jnp.sqrt(_distance(after.nu, before.nu) / _distance(after.x, before.x))
    ratio = jnp.clip(jnp.where(ratio > 0, ratio, balance), 1 / _WIDEST_BALANCE, _WIDEST_BALANCE)
    return balance * (ratio / balance) ** _BALANCE_SMOOTHING


def _better_halves(columns: Simplices, first: _Pair, second: _Pair) -> _Pair:
    """Returns the better x and the better nu of two pairs."""
    lower, other = (columns.minima(point.column_payoffs).sum() for point in (first, second))
    minimiser = select(second.row_payoffs.max() < first.row_payoffs.max(), second, first)
    maximiser = select(other > lower, second, first)
    return _Pair(minimiser.x, maximiser.nu, minimiser.row_payoffs, maximiser.column_payoffs)
