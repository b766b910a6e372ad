"""The dual simplex method on: minimise v, subject to Gx <= v and x in the simplices.

A basis is a set of active constraints on the point (x, v), one for each of columns + 1 slots.
Any nu is dual feasible, so a warm start needs no first phase: the rows of the old support enter
one by one. That also rebuilds the inverse at each solve, and steps around singular bases.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxdec.core.arithmetic import dot
from jaxdec.core.bits import near_argmax
from jaxdec.solvers.certificate import Candidate, Certifier, better_halves
from jaxdec.solvers.game import Game
from jaxdec.solvers.interior_point import interior_point
from jaxdec.solvers.solution import WarmStart

_PRIMAL_SLACK = 0.02  # the share of the tolerance that a violated constraint may use up
_DUAL_SLACK = 0.002  # the same for a negative multiplier
# Each attempt rebuilds the basis, which sheds the rounding that the last one gathered.
_ATTEMPTS_BEFORE_FALLBACK = 2
_ATTEMPTS_AFTER_FALLBACK = 2
# A first attempt outside the loop speeds a small game, but is a second copy to compile.
_MAX_COLUMNS_UNROLLED = 128


class _Basis(NamedTuple):
    directions: Float[Array, "slots slots"]  # the move that loosens each slot's constraint alone
    point: Float[Array, " slots"]  # x, then v
    multipliers: Float[Array, " slots"]
    rows: Int[Array, " slots"]  # the row held active, or -1 for a constraint on x


# The basis, the weights of the start's rows that have yet to enter, and the slot of the next one.
_Admitting = tuple[_Basis, Float[Array, " slots"], Int[Array, ""]]
# The basis, the constraint that enters next, its violation, and the pivots so far.
_Stepping = tuple[_Basis, Int[Array, ""], Float[Array, ""], Int[Array, ""]]


class Pivoting(NamedTuple):
    """A solve in progress, for `pivot_vectorised`."""

    basis: _Basis
    start_rows: Int[Array, " slots"]
    waiting: Float[Array, " slots"]  # the weights of the start's rows that have yet to enter
    steps: Int[Array, ""]
    optimal: Bool[Array, ""]


def pivot_with_fallback(
    certifier: Certifier, start: WarmStart, max_steps: Int[Array, ""]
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

    unrolled = certifier.game.shape[1] <= _MAX_COLUMNS_UNROLLED
    first = pivot_once(certifier, start, max_steps) if unrolled else certifier.unproven(start)
    return jax.lax.while_loop(unfinished, retry, (first, jnp.int32(unrolled)))[0]


def pivot_limit(certifier: Certifier, max_steps: Int[Array, ""]) -> Int[Array, ""]:
    """Returns the most pivots in one attempt. More would mean that it is cycling."""
    return jnp.minimum(64 + 16 * certifier.game.shape[1], max_steps)


def pivot_once(certifier: Certifier, start: WarmStart, max_steps: Int[Array, ""]) -> Candidate:
    """Pivots from `start` until no constraint is violated, and certifies the result."""
    max_steps, game, unit = pivot_limit(certifier, max_steps), certifier.game, certifier.unit
    primal_slack, dual_slack = _slacks(unit, certifier.atol)
    normals = _normals(game, start.rows, unit)

    def admit(state: _Admitting) -> _Admitting:
        basis, waiting, index = state
        violation = dot(basis.point, normals[index])
        basis = _enter(
            basis, normals[index], violation, waiting[index], start.rows[index], dual_slack
        )
        waiting = jnp.where(jnp.arange(len(waiting)) == index, 0, waiting)
        return basis, waiting, near_argmax(waiting)

    def most_violated(point: Float[Array, " slots"]) -> tuple[Int[Array, ""], Float[Array, ""]]:
        violations = _violations(game, point, unit)
        constraint = near_argmax(violations)
        return constraint - game.shape[1], violations[constraint]

    def unfinished(state: _Stepping) -> Bool[Array, ""]:
        _, _, violation, steps = state
        return (violation > primal_slack) & (steps < max_steps)

    def step(state: _Stepping) -> _Stepping:
        basis, entering, violation, steps = state
        rates = dot(basis.directions, _normal(game, entering, unit))
        slot, length = _ratio_test(basis.multipliers, rates, dual_slack)
        basis = _exchange(basis, rates, violation, slot, length, length, jnp.maximum(entering, -1))
        return basis, *most_violated(basis.point), steps + 1

    basis, waiting = _first_vertex(game, start, unit)
    admitting = (basis, waiting, near_argmax(waiting))
    basis = jax.lax.while_loop(lambda state: state[1][state[2]] > 0, admit, admitting)[0]
    state = (basis, *most_violated(basis.point), jnp.int32(0))
    basis, _, _, steps = jax.lax.while_loop(unfinished, step, state)
    return certifier.certify_support(support_of(basis), steps)


def begin_pivoting(game: Game, unit: Float[Array, ""], start: WarmStart) -> Pivoting:
    basis, waiting = _first_vertex(game, start, unit)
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
    """Returns the violation of each bound on x, and then of each row."""
    x, v = point[:-1], point[-1]
    return jnp.concatenate([-x, game.times(x) / unit - v])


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
    return jnp.pad(game.rows(rows) / unit, ((0, 0), (0, 1)), constant_values=-1)


def _first_vertex(
    game: Game, start: WarmStart, unit: Float[Array, ""]
) -> tuple[_Basis, Float[Array, " slots"]]:
    """Returns a dual feasible basis with the heaviest row of `start`, and the others' weights."""
    simplices = game.simplices
    columns = game.shape[1]
    weights = jnp.where(
        start.weights.sum() > 0,
        start.weights / start.weights.sum(),
        jnp.arange(len(start.weights)) == 0,
    )
    heaviest = near_argmax(weights)
    payoffs = game.mixed_rows(start.rows, weights) / unit
    best = simplices.argmin(payoffs)

    # The vertex where each simplex plays its best reply and the heaviest row is active.
    positions = jnp.arange(columns)
    row = game.rows(start.rows[heaviest][None])[0] / unit
    x = (best == positions).astype(unit.dtype)
    moves = (best[:, None] == positions).astype(unit.dtype) - jnp.eye(columns, dtype=unit.dtype)
    last = -(jnp.arange(columns + 1) == columns).astype(unit.dtype)
    basis = _Basis(
        jnp.vstack([jnp.column_stack([moves, row[best] - row]), last]),
        jnp.append(x, dot(row, x)),
        jnp.append(payoffs - payoffs[best], weights[heaviest]),
        jnp.append(jnp.full(columns, -1, jnp.int32), start.rows[heaviest]),
    )
    return basis, jnp.where(jnp.arange(len(weights)) == heaviest, 0, weights)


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
    longest = jnp.min(jnp.where(falling, (multipliers + slack) / rates, jnp.inf))
    blocking = falling & (multipliers <= longest * rates)
    slot = near_argmax(jnp.where(blocking, rates, 0))
    return slot, jnp.where(longest < jnp.inf, multipliers[slot] / rates[slot], jnp.inf)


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
    direction = jnp.where(slot >= 0, basis.directions[slot] / rates[slot], 0)
    return _Basis(
        jnp.where(chosen[:, None], direction, basis.directions - rates[:, None] * direction),
        basis.point - violation * direction,
        jnp.maximum(jnp.where(chosen, multiplier, basis.multipliers - length * rates), 0),
        jnp.where(chosen, row, basis.rows),
    )
