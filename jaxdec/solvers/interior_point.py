"""Mehrotra's predictor-corrector method on: minimise v, subject to Gx <= v and x in the simplices.

It needs no start and is indifferent to degeneracy, which makes it the fallback for pivoting.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import lu_factor, lu_solve
from jaxtyping import Bool, Float, Int

from jaxdec.core.arithmetic import dot
from jaxdec.solvers.certificate import Candidate, Certifier
from jaxdec.solvers.game import Simplices

_MAX_STEPS = 100  # a solve usually takes 10 to 25
_FRACTION_TO_BOUNDARY = 0.99  # a step goes at most this share of the way to a variable's zero


class _Point(NamedTuple):
    primal: Float[Array, " columns+rows"]  # x, then each row's slack
    dual: Float[Array, " columns+rows"]  # each column's slack, then nu
    value: Float[Array, ""]
    simplex_values: Float[Array, " simplices"]


class _Best(NamedTuple):
    x: Float[Array, " columns"]
    nu: Float[Array, " rows"]
    lower: Float[Array, ""]
    upper: Float[Array, ""]


def interior_point(certifier: Certifier, max_steps: Int[Array, ""]) -> Candidate:
    """Follows the central path until the bracket is narrow enough or rounding takes over."""
    game, unit = certifier.game, certifier.unit
    rows, columns = game.shape
    simplices = game.simplices
    matrix = game.matrix() / unit
    least_complementarity = jnp.finfo(unit.dtype).eps ** 1.5

    def unfinished(state: tuple[_Point, _Best, Int[Array, ""]]) -> Bool[Array, ""]:
        point, best, steps = state
        moving = dot(point.primal, point.dual) > least_complementarity
        wanted = ~certifier.accepts(best.lower, best.upper)
        return moving & wanted & (steps < jnp.minimum(max_steps, _MAX_STEPS))

    def step(state: tuple[_Point, _Best, Int[Array, ""]]) -> tuple[_Point, _Best, Int[Array, ""]]:
        point, best, steps = state
        point = _advance(matrix, simplices, point)
        x = simplices.project(point.primal[:columns])
        nu = Simplices((rows,)).project(point.dual[columns:])
        lower = certifier.lower_bound(unit * dot(nu, matrix), rows)
        upper = certifier.upper_bound(unit * dot(matrix, x))
        best = _Best(
            jnp.where(upper < best.upper, x, best.x),
            jnp.where(lower > best.lower, nu, best.nu),
            jnp.maximum(lower, best.lower),
            jnp.minimum(upper, best.upper),
        )
        return point, best, steps + 1

    x, nu = simplices.centre(unit), Simplices((rows,)).centre(unit)
    value, floors = dot(matrix, x).max() + 1, simplices.minima(dot(nu, matrix)) - 1
    start = _Point(
        jnp.concatenate([x, value - dot(matrix, x)]),
        jnp.concatenate([dot(nu, matrix) - simplices.spread(floors), nu]),
        value,
        floors,
    )
    unbounded = jnp.full_like(unit, jnp.inf)
    state = (start, _Best(x, nu, -unbounded, unbounded), jnp.int32(0))
    _, best, steps = jax.lax.while_loop(unfinished, step, state)
    return certifier.certify(best.x, best.nu, steps)


def _advance(matrix: Float[Array, "rows columns"], simplices: Simplices, point: _Point) -> _Point:
    """Returns the point after one predictor step and its corrector."""
    direction = _newton_solver(matrix, simplices, point)
    products = point.primal * point.dual

    # A loop of two, so that the predictor and the corrector share one compiled solve.
    def refine(
        _: Int[Array, ""], state: tuple[Float[Array, " columns+rows"], _Point]
    ) -> tuple[Float[Array, " columns+rows"], _Point]:
        move = direction(state[0])
        reached = _moved(point, move, 1.0)
        centring = (dot(reached.primal, reached.dual) / products.sum()) ** 3
        return centring * products.mean() - products - move.primal * move.dual, move

    _, move = jax.lax.fori_loop(0, 2, refine, (-products, point))
    return _moved(point, move, _FRACTION_TO_BOUNDARY)


def _moved(point: _Point, move: _Point, fraction_to_boundary: float) -> _Point:
    """Returns `point` plus `move`, shortened to keep each side's variables positive."""
    primal = 1 / jnp.maximum(1, jnp.max(-move.primal / point.primal) / fraction_to_boundary)
    dual = 1 / jnp.maximum(1, jnp.max(-move.dual / point.dual) / fraction_to_boundary)
    return _Point(
        point.primal + primal * move.primal,
        point.dual + dual * move.dual,
        point.value + primal * move.value,
        point.simplex_values + dual * move.simplex_values,
    )


def _newton_solver(
    matrix: Float[Array, "rows columns"], simplices: Simplices, point: _Point
) -> Callable[[Float[Array, " columns+rows"]], _Point]:
    """Factors the Newton system, and returns a map from a change of primal * dual to a move."""
    columns = matrix.shape[1]
    x, row_slack = jnp.split(point.primal, [columns])
    column_slack, nu = jnp.split(point.dual, [columns])
    row_residual = point.value - dot(matrix, x) - row_slack
    column_residual = dot(nu, matrix) - simplices.spread(point.simplex_values) - column_slack

    # Eliminating v centres the rows, which also removes their largest cancellation.
    stiffness = nu / row_slack
    mean_row = dot(stiffness, matrix) / stiffness.sum()
    centred = matrix - mean_row
    hessian = dot(centred.T * stiffness, centred) + jnp.diag(column_slack / x)
    scaling = jax.lax.rsqrt(jnp.diag(hessian))
    membership = simplices.labels == np.arange(len(simplices))[:, None]
    sum_scaling = -1 / simplices.minima(-scaling)
    sums = membership * scaling * sum_scaling[:, None]
    ridge = 4 * jnp.finfo(x.dtype).eps * jnp.eye(columns, dtype=x.dtype)
    corner = jnp.zeros((len(simplices), len(simplices)), x.dtype)
    factors = lu_factor(
        jnp.block([[hessian * scaling * scaling[:, None] + ridge, sums.T], [sums, corner]])
    )

    def direction(wanted: Float[Array, " columns+rows"]) -> _Point:
        for_columns, for_rows = jnp.split(wanted, [columns])
        push = for_rows / row_slack - stiffness * row_residual
        missing = 1 - nu.sum()
        forces = for_columns / x - column_residual - dot(push, centred) - missing * mean_row
        right = jnp.concatenate([scaling * forces, sum_scaling * (1 - simplices.sums(x))])
        solved = lu_solve(factors, right)
        x_move = scaling * solved[:columns]
        lift = (push.sum() - missing) / stiffness.sum()
        loosening = lift - dot(centred, x_move)
        return _Point(
            jnp.concatenate([x_move, row_residual + loosening]),
            jnp.concatenate(
                [(for_columns - column_slack * x_move) / x, push - stiffness * loosening]
            ),
            lift + dot(mean_row, x_move),
            -sum_scaling * solved[columns:],
        )

    return direction
