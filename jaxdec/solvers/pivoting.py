"""The dual simplex method on: minimise v, subject to Gx <= v and x in the simplices.

A basis is a set of active constraints on the point (x, v), one for each of columns + 1 slots.
Any nu is dual feasible, so a warm start needs no first phase: the rows of the old support enter
one by one. That also rebuilds the inverse at each solve, and steps around singular bases.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxdec.core.arithmetic import dot
from jaxdec.core.bits import least_positive, near_argmax
from jaxdec.core.struct import entry
from jaxdec.solvers.certificate import Candidate, Certifier, better_halves
from jaxdec.solvers.game import Game, Simplices
from jaxdec.solvers.interior_point import interior_point
from jaxdec.solvers.solution import WarmStart

_PRIMAL_SLACK = 0.02  # the share of the tolerance that a violated constraint may use up
_DUAL_SLACK = 0.002  # the same for a negative multiplier
_KEPT_SHARE = 0.25  # the same for the whole gap of a start that is kept
# Each attempt rebuilds the basis, which sheds the rounding that the last one gathered.
_ATTEMPTS_BEFORE_FALLBACK = 2
_ATTEMPTS_AFTER_FALLBACK = 2
# A first attempt outside the loop speeds a small game, but is a second copy to compile.
_MAX_COLUMNS_UNROLLED = 128
# On a CPU, up to so many slots, a copy of the inverse costs less than one more kernel.
_MAX_SLOTS_FUSED = 40


class _Basis(NamedTuple):
    directions: Float[Array, "slots slots"]  # the move that loosens each slot's constraint alone
    point: Float[Array, " slots"]  # x, then v
    multipliers: Float[Array, " slots"]
    rows: Int[Array, " slots"]  # the row held active, or -1 for a constraint on x


class _StartRows(NamedTuple):
    """The normals of a start's rows, their weights, and each column's payoff against those."""

    normals: Float[Array, "slots slots"]
    weights: Float[Array, " slots"]
    payoffs: Float[Array, " columns"]

    @classmethod
    def of(cls, game: Game, start: WarmStart, unit: Float[Array, ""]) -> "_StartRows":
        normals, weights = _normals(game, start.rows, unit), _start_weights(start)
        return cls(normals, weights, dot(weights, normals)[:-1])


# The basis, the weights of the start's rows that have yet to enter, and the slot of the next one.
_Admitting = tuple[_Basis, Float[Array, " slots"], Int[Array, ""]]
# The basis, the pivots so far, and whether the last pass took one.
_Stepping = tuple[_Basis, Int[Array, ""], Bool[Array, ""]]
# What was found, whether the next attempt keeps the start, and whether there is one.
_Keeping = tuple[Candidate, Bool[Array, ""], Bool[Array, ""]]


class Pivoting(NamedTuple):
    """A solve in progress, for `pivot_vectorised`."""

    basis: _Basis
    start_rows: Int[Array, " slots"]
    waiting: Float[Array, " slots"]  # the weights of the start's rows that have yet to enter
    steps: Int[Array, ""]
    optimal: Bool[Array, ""]


def pivot_with_fallback(
    certifier: Certifier, start: WarmStart, max_steps: Int[Array, ""], *, is_cold: bool = False
) -> Candidate:
    """Pivots, and retries while the bracket is too wide, finally from an interior point."""

    def unfinished(state: tuple[Candidate, Int[Array, ""]]) -> Bool[Array, ""]:
        best, attempts = state
        may_retry = attempts < _ATTEMPTS_BEFORE_FALLBACK + _ATTEMPTS_AFTER_FALLBACK
        wanted = certifier.solvable & ~certifier.accepts(best.lower, best.upper)
        return wanted & may_retry & (best.steps < max_steps)

    def fall_back(best: Candidate, budget: Int[Array, ""]) -> Candidate:
        return better_halves(best, interior_point(certifier, budget))

    def retry(state: tuple[Candidate, Int[Array, ""]]) -> tuple[Candidate, Int[Array, ""]]:
        best, attempts = state
        due = attempts == _ATTEMPTS_BEFORE_FALLBACK
        # Under vmap both branches run, so a fallback that is not due gets no steps.
        budget = jnp.where(due, max_steps - best.steps, 0)
        best = jax.lax.cond(due, fall_back, lambda best, _: best, best, budget)
        found = pivot_once(certifier, best.support, max_steps - best.steps)
        return better_halves(best, found), attempts + 1

    if certifier.game.shape[1] <= _MAX_COLUMNS_UNROLLED:
        first = pivot_once(certifier, start, max_steps, is_cold=is_cold), jnp.int32(1)
    else:
        first = certifier.unproven(start), jnp.int32(0)
    return jax.lax.while_loop(unfinished, retry, first)[0]


def pivot_limit(certifier: Certifier, max_steps: Int[Array, ""]) -> Int[Array, ""]:
    """Returns the most pivots in one attempt. More would mean that it is cycling."""
    return jnp.minimum(64 + 16 * certifier.game.shape[1], max_steps)


def pivot_once(
    certifier: Certifier, start: WarmStart, max_steps: Int[Array, ""], *, is_cold: bool = False
) -> Candidate:
    """Pivots from `start` until no constraint is violated, and certifies the result.

    `is_cold` says that `start` has no weights, so that the code for a warm one is not compiled.
    """
    game, unit = certifier.game, certifier.unit
    if is_cold:
        row = game.rows(start.rows[:1])[0] / unit
        basis = _first_vertex(game.simplices, row, row, jnp.ones_like(unit), start.rows[0])
    else:
        basis = _warm_basis(certifier, start, _StartRows.of(game, start, unit))
    return certifier.certify_support(*_pivoted(certifier, basis, max_steps))


def keep_or_pivot(certifier: Certifier, start: WarmStart, max_steps: Int[Array, ""]) -> Candidate:
    """Keeps `start` if it is still certified, as it mostly is late in a run, and else pivots.

    A certificate costs a product with the whole game. So `start` is tried only if its x is still
    a best reply to its own rows, which are at hand.
    """
    game, unit = certifier.game, certifier.unit
    rows = _StartRows.of(game, start, unit)
    shortfall = jnp.sum(rows.payoffs * start.x) - game.simplices.minima(rows.payoffs).sum()
    is_promising = unit * shortfall <= _KEPT_SHARE * certifier.atol

    def pivoted() -> tuple[WarmStart, Int[Array, ""]]:
        return _pivoted(certifier, _warm_basis(certifier, start, rows), max_steps)

    def attempt(state: _Keeping) -> _Keeping:
        _, keeps, _ = state
        found = certifier.certify_support(*jax.lax.cond(keeps, lambda: (start, no_steps), pivoted))
        is_close = found.upper - found.lower <= _KEPT_SHARE * certifier.atol
        return found.replace(nu=None), jnp.bool_(False), keeps & ~is_close

    no_steps = jnp.int32(0)
    state = Candidate(start, None, unit, unit, no_steps), is_promising, jnp.bool_(True)  # type: ignore[arg-type]
    found = jax.lax.while_loop(lambda state: state[2], attempt, state)[0]
    # Outside the loop, the dense nu costs nothing unless it is read.
    return found.replace(nu=found.support.nu(game))


def _warm_basis(certifier: Certifier, start: WarmStart, rows: _StartRows) -> _Basis:
    """Returns the basis after the rows of `start` have all entered."""
    normals, weights, payoffs = rows
    _, slack = _slacks(certifier.unit, certifier.atol)

    def admit(state: _Admitting) -> _Admitting:
        basis, waiting, index = state
        normal, weight, number = entry((normals, waiting, start.rows), index)
        basis = _enter(basis, normal, dot(basis.point, normal), weight, number, slack)
        waiting = jnp.where(jnp.arange(len(waiting)) == index, 0, waiting)
        return basis, waiting, near_argmax(waiting)

    heaviest = near_argmax(weights)
    active = entry((normals[:, :-1], weights, start.rows), heaviest)
    basis = _first_vertex(certifier.game.simplices, payoffs, *active)
    waiting = jnp.where(jnp.arange(len(weights)) == heaviest, 0, weights)
    state = basis, waiting, near_argmax(waiting)
    return jax.lax.while_loop(lambda state: entry(*state[1:]) > 0, admit, state)[0]


def _pivoted(
    certifier: Certifier, basis: _Basis, max_steps: Int[Array, ""]
) -> tuple[WarmStart, Int[Array, ""]]:
    """Returns the strategies once no constraint is violated, and the number of pivots."""
    max_steps, game, unit = pivot_limit(certifier, max_steps), certifier.game, certifier.unit
    primal_slack, dual_slack = _slacks(unit, certifier.atol)

    def pivot(basis: _Basis, entering: Int[Array, ""], violation: Float[Array, ""]) -> _Basis:
        rates = dot(basis.directions, _normal(game, entering, unit))
        slot, length = _ratio_test(basis.multipliers, rates, dual_slack)
        return _exchange(basis, rates, violation, slot, length, length, jnp.maximum(entering, -1))

    # The last pass takes no pivot. A first product outside the loop would be more to compile.
    def step(state: _Stepping) -> _Stepping:
        basis, steps, _ = state
        violations = _violations(game, basis.point, unit)
        worst = near_argmax(violations)
        violation = entry(violations, worst) / unit
        goes_on = (violation > primal_slack) & (steps < max_steps)
        basis = jax.lax.cond(
            goes_on, lambda: pivot(basis, worst - game.shape[1], violation), lambda: basis
        )
        return basis, steps + goes_on, goes_on

    state = basis, jnp.int32(0), jnp.bool_(True)
    basis, steps, _ = jax.lax.while_loop(lambda state: state[2], step, state)
    return support_of(basis), steps


def begin_pivoting(game: Game, unit: Float[Array, ""], start: WarmStart) -> Pivoting:
    heaviest = near_argmax(weights := _start_weights(start))
    payoffs, number = game.mixed_rows(start.rows, weights) / unit, start.rows[heaviest]
    row = game.rows(number[None])[0] / unit
    basis = _first_vertex(game.simplices, payoffs, row, weights[heaviest], number)
    waiting = jnp.where(jnp.arange(len(weights)) == heaviest, 0, weights)
    return Pivoting(basis, start.rows, waiting, jnp.int32(0), jnp.bool_(False))


def pivot_vectorised(
    game: Game,
    unit: Float[Array, ""],
    tolerance: Float[Array, ""],
    state: Pivoting,
    max_steps: Int[Array, ""],
) -> Pivoting:
    """Admits one row of the start, or else takes one pivot, or else does nothing.

    It has no branch and no loop, so tasks at any point of a solve can take it together.
    Payoffs are divided by `unit`, and `tolerance` is the gap that the caller can accept.
    """
    basis, (primal_slack, dual_slack) = state.basis, _slacks(unit, tolerance)
    index = near_argmax(state.waiting)
    admitting = (weight := state.waiting[index]) > 0
    worst = near_argmax(_violations(game, basis.point, unit)) - game.shape[1]
    entering = jnp.where(admitting, state.start_rows[index], worst)
    normal = _normal(game, entering, unit)
    violation = jnp.sum(basis.point * normal)
    optimal = ~admitting & ~(violation > primal_slack)
    pivots = ~admitting & ~optimal & (state.steps < max_steps)
    row = jnp.maximum(entering, -1)
    return Pivoting(
        _enter(basis, normal, violation, weight, row, dual_slack, admitting | pivots),
        state.start_rows,
        jnp.where(jnp.arange(len(state.waiting)) == index, 0, state.waiting),
        state.steps + pivots,
        optimal,
    )


def support_of(basis: _Basis) -> WarmStart:
    """Returns both players' strategies at `basis`."""
    weights = jnp.where(basis.rows >= 0, basis.multipliers, 0)
    return WarmStart(jnp.maximum(basis.rows, 0), weights, basis.point[:-1])


def _slacks(
    unit: Float[Array, ""], tolerance: Float[Array, ""]
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """Returns how far a constraint may be violated, and a multiplier be negative."""
    noise = 4 * jnp.finfo(unit.dtype).eps
    return (
        jnp.maximum(_PRIMAL_SLACK * tolerance / unit, 4 * noise),
        jnp.maximum(_DUAL_SLACK * tolerance / unit, noise),
    )


def _violations(
    game: Game, point: Float[Array, " slots"], unit: Float[Array, ""]
) -> Float[Array, " columns+rows"]:
    """Returns `unit` times the violation of each bound on x, and then of each row."""
    x, v = point[:-1], point[-1]
    return jnp.concatenate([-unit * x, game.times(x) - unit * v])


def _normal(
    game: Game, constraint: Int[Array, ""], unit: Float[Array, ""]
) -> Float[Array, " slots"]:
    """Returns the normal of a row, or for a negative index of a column's bound, from the last."""
    columns = game.shape[1]
    bound = -(jnp.arange(columns + 1) == constraint + columns).astype(unit.dtype)
    return jnp.where(constraint < 0, bound, _normals(game, constraint[None], unit)[0])


def _normals(
    game: Game, rows: Int[Array, " chosen"], unit: Float[Array, ""]
) -> Float[Array, "chosen slots"]:
    # Joined to the padding, a division would be done one entry at a time.
    return jnp.pad(game.rows(rows) * (1 / unit), ((0, 0), (0, 1)), constant_values=-1)


def _start_weights(start: WarmStart) -> Float[Array, " slots"]:
    """Returns a distribution over the rows of `start`. A cold one plays its first."""
    total, first = start.weights.sum(), jnp.arange(len(start.weights)) == 0
    return jnp.where(total > 0, start.weights, first) / jnp.where(total > 0, total, 1)


def _first_vertex(
    simplices: Simplices,
    payoffs: Float[Array, " columns"],
    row: Float[Array, " columns"],
    weight: Float[Array, ""],
    number: Int[Array, ""],
) -> _Basis:
    """Returns a dual feasible basis, with x the best reply to `payoffs` and one active row.

    `payoffs` mixes some rows. The active one is `row`, which has this `weight` and `number`.
    """
    columns, dtype, best = len(row), row.dtype, simplices.argmin(payoffs)
    positions = jnp.arange(columns)
    x = (best == positions).astype(dtype)
    moves = (best[:, None] == positions).astype(dtype) - jnp.eye(columns, dtype=dtype)
    last = -np.eye(1, columns + 1, columns, dtype=dtype)
    return _Basis(
        jnp.vstack([jnp.column_stack([moves, row[best] - row]), last]),
        jnp.append(x, dot(row, x)),
        jnp.append(payoffs - payoffs[best], weight),
        jnp.append(jnp.full(columns, -1, jnp.int32), number),
    )


def _enter(
    basis: _Basis,
    normal: Float[Array, " slots"],
    violation: Float[Array, ""],
    weight: Float[Array, ""],
    row: Int[Array, ""],
    slack: Float[Array, ""],
    wanted: Bool[Array, ""] | bool = True,
) -> _Basis:
    """Moves a constraint's `weight` whichever way raises the dual objective, at most to zero."""
    rates = dot(basis.directions, normal)
    sign = jnp.where(violation >= 0, 1, -1)
    slot, length = _ratio_test(basis.multipliers, sign * rates, slack)
    dropped = ((sign < 0) & (length >= weight)) | jnp.logical_not(wanted)
    length = sign * jnp.where(dropped, weight, length)
    slot = jnp.where(dropped, -1, slot)
    return _exchange(basis, rates, violation, slot, length, weight + length, row)


def _ratio_test(
    multipliers: Float[Array, " slots"], rates: Float[Array, " slots"], slack: Float[Array, ""]
) -> tuple[Int[Array, ""], Float[Array, ""]]:
    """Returns the slot that leaves the basis and the step's length, by Harris's test.

    Of the slots that block the step almost first, it takes the one with the largest pivot.
    """
    falling = rates > 0
    longest = least_positive(jnp.where(falling, (multipliers + slack) / rates, jnp.inf))
    blocking = falling & (multipliers <= longest * rates)
    slot = near_argmax(jnp.where(blocking, rates, 0))
    multiplier, rate = entry((multipliers, rates), slot)
    return slot, jnp.where(longest < jnp.inf, multiplier / rate, jnp.inf)


def _exchange(
    basis: _Basis,
    rates: Float[Array, " slots"],
    violation: Float[Array, ""],
    slot: Int[Array, ""],
    length: Float[Array, ""],
    multiplier: Float[Array, ""],
    row: Int[Array, ""],
) -> _Basis:
    """Returns the basis with `row` in `slot`. A slot of -1 moves only the multipliers."""
    chosen = jnp.arange(len(rates)) == slot
    direction, rate = entry((basis.directions, rates), jnp.maximum(slot, 0))
    direction *= jnp.where(slot >= 0, 1 / rate, 0)
    # A kernel that also picks out the direction must first copy the whole inverse.
    apart = jax.lax.optimization_barrier
    on_cpu = apart if len(rates) > _MAX_SLOTS_FUSED else lambda fused: fused
    direction = jax.lax.platform_dependent(direction, cpu=on_cpu, default=apart)
    return _Basis(
        jnp.where(chosen[:, None], direction, basis.directions - rates[:, None] * direction),
        basis.point - violation * direction,
        jnp.maximum(jnp.where(chosen, multiplier, basis.multipliers - length * rates), 0),
        jnp.where(chosen, row, basis.rows),
    )
