"""Large games, solved on a few rows and columns at a time.

Each pass solves the small game exactly, takes one product with the whole game on each side, and
swaps the members that have gone longest unused for the best replies.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxdec.solvers.certificate import Candidate, Certifier
from jaxdec.solvers.game import Game, MatrixGame
from jaxdec.solvers.simplices import Simplices
from jaxdec.solvers.solution import WarmStart

Method = Callable[[Certifier, WarmStart, Array], Candidate]

# Up to these sizes a product with the whole game is cheap enough to take at every pivot.
_DIRECT_ROWS = 8192
_DIRECT_COLUMNS = 256
_SHARE_SWAPPED = 4
_MOST_PASSES = 1000


class _Members(NamedTuple):
    indices: Array
    last_used: Array


class _Pass(NamedTuple):
    rows: _Members
    columns: _Members
    start: WarmStart  # within the small game
    x: Array
    nu: Array
    finished: Array
    passes: Array
    steps: Array


def working_shape(game: Game) -> tuple[int, tuple[int, ...]]:
    """How many rows, and columns of each simplex, are held at once. A vertex always fits."""
    rows, columns = game.shape
    sizes = Simplices.of(game).sizes
    if columns > _DIRECT_COLUMNS:
        sizes = tuple(min(size, max(64, 2 * rows + 2)) for size in sizes)
    if rows > _DIRECT_ROWS:
        rows = min(rows, max(512, 8 * sum(sizes)))
    return rows, sizes


def on_working_set(
    method: Method, certifier: Certifier, start: WarmStart, max_steps: Array
) -> Candidate:
    """Run `method` on the whole game if it is small, and otherwise on parts of it."""
    game = certifier.game
    height, sizes = working_shape(game)
    if (height, sum(sizes)) == game.shape:
        return method(certifier, start, max_steps)
    simplices = Simplices.of(game)
    row_sides, column_sides = (game.shape[:1], (height,)), (simplices.sizes, sizes)

    def one_pass(state: _Pass) -> _Pass:
        rows, columns = state.rows.indices, state.columns.indices
        part = MatrixGame(game.submatrix(rows, columns), blocks=sizes)
        # Half the tolerance is left for the whole game's allowance for rounding.
        judge = certifier.replace(game=part, atol=certifier.atol / 2, rtol=certifier.rtol / 2)
        solved = method(judge, state.start, max_steps - state.steps)
        x = jnp.zeros_like(state.x).at[columns].set(solved.support.x)
        nu = jnp.zeros_like(state.nu).at[rows].set(solved.nu)
        row_payoffs, column_payoffs = game.times(x), game.transposed_times(nu)
        lower = certifier.lower_bound(column_payoffs, jnp.count_nonzero(solved.nu))
        upper = certifier.upper_bound(row_payoffs)
        best_replies_held = (row_payoffs[rows].max() >= row_payoffs.max()) & jnp.all(
            Simplices(sizes).minima(column_payoffs[columns]) <= simplices.minima(column_payoffs)
        )
        passes = state.passes + 1
        return _Pass(
            _swap(state.rows, solved.nu, row_payoffs, passes, *row_sides),
            _swap(state.columns, solved.support.x, -column_payoffs, passes, *column_sides),
            solved.support,
            x,
            nu,
            certifier.accepts(lower, upper) | best_replies_held,
            passes,
            state.steps + solved.steps,
        )

    def unfinished(state: _Pass) -> Array:
        return ~state.finished & (state.steps < max_steps) & (state.passes < _MOST_PASSES)

    x, weights = simplices.project(start.x), start.nu(game)
    nu = Simplices(weights.shape).project(weights)
    rows = _first_members(jnp.where(weights > 0, jnp.inf, game.times(x)), *row_sides)
    played = (x > 0) & (weights.sum() > 0)
    columns = _first_members(jnp.where(played, jnp.inf, -game.transposed_times(nu)), *column_sides)
    inner = WarmStart.near(x[columns.indices], weights[rows.indices])
    zero = jnp.int32(0)
    first = _Pass(rows, columns, inner, x, nu, jnp.bool_(False), zero, zero)
    last = jax.lax.while_loop(unfinished, one_pass, first)
    return certifier.certify(last.x, last.nu, last.steps)


def _spans(sizes: tuple[int, ...]) -> list[slice]:
    return [
        slice(end - size, end) for size, end in zip(sizes, np.cumsum(sizes).tolist(), strict=True)
    ]


def _first_members(merit: Array, sizes: tuple[int, ...], held: tuple[int, ...]) -> _Members:
    parts = [
        span.start + jax.lax.top_k(merit[span], count)[1]
        for span, count in zip(_spans(sizes), held, strict=True)
    ]
    indices = jnp.concatenate(parts)
    return _Members(indices, jnp.zeros_like(indices))


def _swap(
    members: _Members,
    weights: Array,
    merit: Array,
    now: Array,
    sizes: tuple[int, ...],
    held: tuple[int, ...],
) -> _Members:
    """In each simplex, replace the stalest members by the outsiders of greatest merit."""
    indices = members.indices
    last_used = jnp.where(weights > 0, now + 1, members.last_used)
    # Weight breaks ties in favour of members that an interior solution leans on.
    staleness = -(last_used + weights)
    merit = merit.at[indices].set(-jnp.inf)
    for span, slots in zip(_spans(sizes), _spans(held), strict=True):
        size, count = span.stop - span.start, slots.stop - slots.start
        if swapped := min(count // _SHARE_SWAPPED, size - count):
            leaving = slots.start + jax.lax.top_k(staleness[slots], swapped)[1]
            indices = indices.at[leaving].set(span.start + jax.lax.top_k(merit[span], swapped)[1])
            last_used = last_used.at[leaving].set(now)
    return _Members(indices, last_used)
