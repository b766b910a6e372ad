"""The dual simplex method on: minimise v, subject to Gx <= v and x in the simplices.

A basis is a set of active constraints on the point (x, v), one for each of columns + 1 slots.
Any nu is dual feasible, so a warm start needs no first phase: the rows of the old support enter
one by one. That also rebuilds the inverse at each solve, and steps around singular bases.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxdec.core.arithmetic import dot
from jaxdec.core.extrema import near_argmax
from jaxdec.solvers.game import Game
from jaxdec.solvers.solution import WarmStart

# Shares of the tolerance that a violated constraint and a negative multiplier may use up.
_PRIMAL_SLACK = 0.02
_DUAL_SLACK = 0.002


class _Basis(NamedTuple):
    directions: Array  # [slots, slots]: the move that loosens each slot's constraint alone
    point: Array  # [slots]: x, then v
    multipliers: Array  # [slots]
    rows: Array  # [slots]: the row held active, or -1 for a constraint on x


def pivot(
    game: Game, unit: Array, tolerance: Array, start: WarmStart, max_steps: Array
) -> tuple[WarmStart, Array]:
    """Pivot from `start` until no constraint is violated. The result is not yet certified.

    Payoffs are divided by `unit`, and `tolerance` is the gap that the caller can accept.
    """
    columns = game.shape[1]
    noise = 4 * jnp.finfo(unit.dtype).eps
    primal_slack = jnp.maximum(_PRIMAL_SLACK * tolerance / unit, 4 * noise)
    dual_slack = jnp.maximum(_DUAL_SLACK * tolerance / unit, noise)

    def most_violated(point: Array) -> tuple[Array, Array]:
        x, v = point[:-1], point[-1]
        violations = jnp.concatenate([-x, game.times(x) / unit - v])
        constraint = near_argmax(violations)
        return constraint - columns, violations[constraint]

    def unfinished(state: tuple[_Basis, Array, Array, Array]) -> Array:
        _, _, violation, steps = state
        return (violation > primal_slack) & (steps < max_steps)

    def step(state: tuple[_Basis, Array, Array, Array]) -> tuple[_Basis, Array, Array, Array]:
        basis, entering, violation, steps = state
        bound = -(jnp.arange(columns + 1) == entering + columns).astype(unit.dtype)
        normal = jnp.where(entering < 0, bound, _normals(game, entering[None], unit)[0])
        rates = dot(basis.directions, normal)
        slot, length = _ratio_test(basis.multipliers, rates, dual_slack)
        basis = _exchange(basis, rates, violation, slot, length, length, jnp.maximum(entering, -1))
        return basis, *most_violated(basis.point), steps + 1

    basis = _basis_from(game, start, unit, dual_slack)
    state = (basis, *most_violated(basis.point), jnp.int32(0))
    basis, _, _, steps = jax.lax.while_loop(unfinished, step, state)
    weights = jnp.where(basis.rows >= 0, basis.multipliers, 0)
    return WarmStart(jnp.maximum(basis.rows, 0), weights, basis.point[:-1]), steps


def _normals(game: Game, rows: Array, unit: Array) -> Array:
    return jnp.pad(game.rows(rows) / unit, ((0, 0), (0, 1)), constant_values=-1)


def _basis_from(game: Game, start: WarmStart, unit: Array, slack: Array) -> _Basis:
    """A dual feasible basis made of the rows of `start`."""
    simplices = game.simplices
    columns = game.shape[1]
    weights = jnp.where(
        start.weights.sum() > 0,
        start.weights / start.weights.sum(),
        jnp.arange(len(start.weights)) == 0,
    )
    normals = _normals(game, start.rows, unit)
    heaviest = near_argmax(weights)
    payoffs = dot(weights, normals)[:-1]
    best = simplices.argmin(payoffs)

    # The vertex where each simplex plays its best reply and the heaviest row is active.
    positions = jnp.arange(columns)
    row = normals[heaviest, :-1]
    x = (best == positions).astype(unit.dtype)
    moves = (best[:, None] == positions).astype(unit.dtype) - jnp.eye(columns, dtype=unit.dtype)
    last = -(jnp.arange(columns + 1) == columns).astype(unit.dtype)
    basis = _Basis(
        jnp.vstack([jnp.column_stack([moves, row[best] - row]), last]),
        jnp.append(x, dot(row, x)),
        jnp.append(payoffs - payoffs[best], weights[heaviest]),
        jnp.append(jnp.full(columns, -1, jnp.int32), start.rows[heaviest]),
    )

    def admit(state: tuple[_Basis, Array, Array]) -> tuple[_Basis, Array, Array]:
        basis, waiting, index = state
        normal, weight = normals[index], weights[index]
        rates, violation = dot(basis.directions, normal), dot(basis.point, normal)
        # Move its weight whichever way raises the dual objective, at most down to zero.
        sign = jnp.where(violation >= 0, 1, -1)
        slot, length = _ratio_test(basis.multipliers, sign * rates, slack)
        dropped = (sign < 0) & (length >= weight)
        length = sign * jnp.where(dropped, weight, length)
        basis = _exchange(
            basis,
            rates,
            violation,
            jnp.where(dropped, -1, slot),
            length,
            weight + length,
            start.rows[index],
        )
        waiting = jnp.where(jnp.arange(len(weights)) == index, 0, waiting)
        return basis, waiting, near_argmax(waiting)

    waiting = jnp.where(jnp.arange(len(weights)) == heaviest, 0, weights)
    state = (basis, waiting, near_argmax(waiting))
    return jax.lax.while_loop(lambda state: state[1][state[2]] > 0, admit, state)[0]


def _ratio_test(multipliers: Array, rates: Array, slack: Array) -> tuple[Array, Array]:
    """Harris's test: of the slots that block a step almost first, the one with the best pivot."""
    falling = rates > 0
    longest = jnp.min(jnp.where(falling, (multipliers + slack) / rates, jnp.inf))
    blocking = falling & (multipliers <= longest * rates)
    slot = near_argmax(jnp.where(blocking, rates, 0))
    return slot, jnp.where(longest < jnp.inf, multipliers[slot] / rates[slot], jnp.inf)


def _exchange(
    basis: _Basis,
    rates: Array,
    violation: Array,
    slot: Array,
    length: Array,
    multiplier: Array,
    row: Array,
) -> _Basis:
    chosen = jnp.arange(len(rates)) == slot
    direction = jnp.where(slot >= 0, basis.directions[slot] / rates[slot], 0)
    return _Basis(
        jnp.where(chosen[:, None], direction, basis.directions - rates[:, None] * direction),
        basis.point - violation * direction,
        jnp.maximum(jnp.where(chosen, multiplier, basis.multipliers - length * rates), 0),
        jnp.where(chosen, row, basis.rows),
    )
