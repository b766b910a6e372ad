"""Large games, solved on a few rows and columns at a time.

Each pass solves the small game exactly, takes one product with the whole game on each side, and
swaps the members that have gone longest unused for better replies. Compiled shapes are fixed, so a
support that outgrows one working set moves on to a larger one. The working set of a very tall game
is a large pool of rows, solved in the same way, since a product with the whole game is costly.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxdec.core.struct import apply_if
from jaxdec.solvers.certificate import Candidate, Certifier, better_halves
from jaxdec.solvers.game import Game, MatrixGame, SelectedSimplices, Simplices
from jaxdec.solvers.solution import WarmStart

Method = Callable[[Certifier, WarmStart, Int[Array, ""]], Candidate]

MAX_COLUMNS = 4096  # the widest game whose dense basis is held at once
# Up to these sizes a product with the whole game is cheap enough to take at every pivot.
DIRECT_ROWS = 8192
DIRECT_COLUMNS = 256
_POOL_ROWS = 2**14  # the working set of a very tall game
_WIDTHS = (96, 448, 2048)  # of successive working sets, besides two columns for each simplex
_MEMBERS_PER_SWAP = 4  # a pass replaces at most one member in so many
_CANDIDATES_PER_SWAP = 8  # outsiders that are ranked for each place to fill
_PASSES_BEFORE_GROWING = 100  # on each working set but the last
_MAX_PASSES = 1000  # on the last
_ROWS_PER_SLOT = 4  # `near_support` holds this many times the rows that a vertex can play
_PASSES_NEAR_SUPPORT = 8  # few, since mirror descent goes on if they fail


class _Part(MatrixGame):
    """The payoffs in the working set. `blocks` are the whole game's."""

    columns: Int[Array, " members"]

    @property
    def simplices(self) -> Simplices:
        if self.blocks is None:
            return super().simplices
        return SelectedSimplices(self.blocks, self.columns)


class _Members(NamedTuple):
    """The rows or the columns in the working set, and the pass in which each last had weight."""

    indices: Int[Array, " members"]
    last_used: Int[Array, " members"]


class _Pass(NamedTuple):
    rows: _Members
    columns: _Members
    start: WarmStart  # within the part
    found: Candidate
    finished: Bool[Array, ""]
    passes: Int[Array, ""]


def working_shapes(game: Game) -> list[tuple[int, int]]:
    """Returns the (rows, columns) to hold at once, from the first working set to the last."""
    rows, columns = game.shape
    if _is_pooled(game):
        return [(_POOL_ROWS, columns)]
    if columns <= DIRECT_COLUMNS:
        return [(rows if rows <= DIRECT_ROWS else max(512, 8 * columns), columns)]
    spare = 2 * len(game.simplices)
    # A vertex plays at most one column for each row and each simplex.
    enough = min(columns, max(2 * rows, 64) + spare)
    fits_whole = rows <= DIRECT_ROWS and columns <= MAX_COLUMNS
    widest = enough if fits_whole else min(enough, _WIDTHS[-1] + spare)
    widths = [width + spare for width in _WIDTHS[:-1] if 2 * (width + spare) <= widest]
    last = rows if fits_whole else min(rows, 2 * widest)
    return [*((min(rows, 3 * width), width) for width in widths), (last, widest)]


def on_working_sets(
    early_method: Method | None,
    last_method: Method,
    certifier: Certifier,
    start: WarmStart,
    max_steps: Int[Array, ""],
) -> Candidate:
    """Tries `early_method` on each smaller working set, and then `last_method` on the last."""
    game = certifier.game
    *smaller, largest = working_shapes(game)
    if _is_pooled(game):
        last_method = partial(on_working_sets, early_method, last_method)
    smaller = [] if early_method is None else smaller
    if largest == game.shape and not smaller:
        return last_method(certifier, start, max_steps)
    found = certifier.unproven(start)
    for shape in [*smaller, largest]:
        method = last_method if early_method is None or shape == largest else early_method
        passes = _MAX_PASSES if shape == largest else _PASSES_BEFORE_GROWING
        found = _improve(method, shape, shape == largest, passes, certifier, found, max_steps)
    return found


def near_support(
    method: Method, certifier: Certifier, found: Candidate, max_steps: Int[Array, ""]
) -> Candidate:
    """Solves the small game on the heaviest rows and columns of `found`, for a few passes."""
    rows, columns = certifier.game.shape
    if columns > DIRECT_COLUMNS:
        return on_working_sets(method, method, certifier, found.support, max_steps)
    shape = min(rows, _ROWS_PER_SLOT * (columns + 1)), columns
    return _improve(method, shape, True, _PASSES_NEAR_SUPPORT, certifier, found, max_steps)


def _is_pooled(game: Game) -> bool:
    """Returns whether the game is so tall that its working set is a large pool of rows."""
    return game.shape[0] > 4 * _POOL_ROWS and game.shape[1] <= DIRECT_COLUMNS


def _improve(
    method: Method,
    shape: tuple[int, int],
    is_last: bool,
    max_passes: int,
    certifier: Certifier,
    found: Candidate,
    max_steps: Int[Array, ""],
) -> Candidate:
    """Improves `found` on working sets of one `shape`, until it is accepted or outgrows them."""
    game, simplices = certifier.game, certifier.game.simplices

    def wanted(found: Candidate) -> Bool[Array, ""]:
        unsolved = ~certifier.accepts(found.lower, found.upper) & (found.steps < max_steps)
        return unsolved & (is_last | ~_is_crowded(game, shape, found))

    def column_merit(column_payoffs: Float[Array, " columns"]) -> Float[Array, " columns"]:
        return simplices.spread(simplices.minima(column_payoffs)) - column_payoffs

    def begin(found: Candidate) -> _Pass:
        x, is_warm = found.support.x, found.nu.sum() > 0
        merit = column_merit(game.transposed_times(Simplices(found.nu.shape).project(found.nu)))
        # Each simplex needs a member, so one of its columns outranks everything else.
        leaders = simplices.argmin(-jnp.where(is_warm, x, merit)) == jnp.arange(len(x))
        if _is_pooled(game):
            # With no x to go by, an even sample leads closer than the replies to an arbitrary one.
            replies = jax.lax.cond(is_warm, game.times, lambda _: jnp.zeros_like(found.nu), x)
            rows = _scattered_members(found.nu, replies, shape[0])
        else:
            rows = _first_members(found.nu, game.times(x), shape[0])
        columns = _first_members(leaders + jnp.where(is_warm, x, 0), merit, shape[1])
        inner = WarmStart.near(x[columns.indices], found.nu[rows.indices])
        return _Pass(rows, columns, inner, found, jnp.bool_(False), jnp.int32(0))

    def one_pass(state: _Pass) -> _Pass:
        rows, columns = state.rows.indices, state.columns.indices
        part = _Part(game.submatrix(rows, columns), columns, blocks=game.blocks)
        part_certifier = certifier.halved().replace(game=part)
        solved = method(part_certifier, state.start, max_steps - state.found.steps)
        held = solved.support.x
        x = jnp.zeros_like(found.support.x).at[columns].set(held)
        nu = jnp.zeros_like(found.nu).at[rows].set(solved.nu)
        row_payoffs, pooled = game.times(x), _is_pooled(game)
        # A pool has far fewer rows than the game, so it is cheaper to sum only those.
        column_payoffs = game.mixed_rows(rows, solved.nu) if pooled else game.transposed_times(nu)
        lower = certifier.lower_bound(column_payoffs, jnp.count_nonzero(solved.nu))
        upper = certifier.upper_bound(row_payoffs)
        spare = (0, len(x) - len(held))
        support = WarmStart(
            jnp.pad(rows[solved.support.rows], spare), jnp.pad(solved.support.weights, spare), x
        )
        row_gains = row_payoffs - row_payoffs[rows].max()
        held_best = part.simplices.minima(column_payoffs[columns])
        column_gains = simplices.spread(held_best) - column_payoffs
        leaders = part.simplices.argmin(-held) == jnp.arange(len(held))
        passes = state.passes + 1
        return _Pass(
            _swap(state.rows, solved.nu, row_gains, passes),
            _swap(state.columns, held + leaders, column_gains, passes),
            solved.support,
            Candidate(support, nu, lower, upper, state.found.steps + solved.steps),
            (row_gains.max() <= 0) & (column_gains.max() <= 0),
            passes,
        )

    def unfinished(state: _Pass) -> Bool[Array, ""]:
        return wanted(state.found) & ~state.finished & (state.passes < max_passes)

    def search(before: Candidate) -> Candidate:
        if shape == game.shape:
            after = method(certifier, before.support, max_steps - before.steps)
            return better_halves(before, after)
        return jax.lax.while_loop(unfinished, one_pass, begin(before)).found

    return apply_if(wanted(found), search, found)


def _is_crowded(game: Game, shape: tuple[int, int], found: Candidate) -> Bool[Array, ""]:
    """Returns whether the support leaves too little of the working set free for swapping."""
    crowded = jnp.bool_(False)
    for held, size, weights in zip(shape, game.shape, (found.nu, found.support.x), strict=True):
        if held < size:
            crowded |= jnp.count_nonzero(weights) > held - held // _MEMBERS_PER_SWAP
    return crowded & (found.nu.sum() > 0)


def _first_members(
    weights: Float[Array, " positions"], merit: Float[Array, " positions"], count: int
) -> _Members:
    """Returns the heaviest positions, and then those of greatest merit."""
    indices = jnp.arange(count, dtype=jnp.int32)
    if count < len(weights):
        # Only float32 has a fast top_k, so keep its precision for the best.
        rank = jnp.where(weights > 0, weights, merit - merit.max())
        indices = jax.lax.top_k(rank.astype(jnp.float32), count)[1]
    return _Members(indices, jnp.zeros_like(indices))


def _scattered_members(
    weights: Float[Array, " positions"], merit: Float[Array, " positions"], count: int
) -> _Members:
    """Returns from each of `count` equal slices a position with weight, or else its best."""
    slices = jnp.where(weights > 0, jnp.inf, merit)[: len(merit) // count * count]
    slices = slices.reshape(count, -1)
    firsts = slices.shape[1] * jnp.arange(count, dtype=jnp.int32)
    return _Members(firsts + jax.lax.argmax(slices, 1, jnp.int32), jnp.zeros_like(firsts))


def _swap(
    members: _Members,
    weights: Float[Array, " members"],
    gains: Float[Array, " positions"],
    now: Int[Array, ""],
) -> _Members:
    """Replaces the members that have gone longest unused by outsiders that would gain."""
    indices = members.indices
    count = min(len(indices) // _MEMBERS_PER_SWAP, len(gains) - len(indices))
    if count == 0:
        return members
    last_used = jnp.where(weights > 0, now + 1, members.last_used)
    # Weight breaks ties in favour of members that an interior solution leans on.
    leaving = jnp.argsort(last_used + weights)[:count]
    best_gains, entering = _scattered_best(gains, count)
    return _Members(
        indices.at[leaving].set(jnp.where(best_gains > 0, entering, indices[leaving])),
        last_used.at[leaving].set(jnp.where(best_gains > 0, now, last_used[leaving])),
    )


def _scattered_best(
    gains: Float[Array, " positions"], count: int
) -> tuple[Float[Array, " count"], Int[Array, " count"]]:
    """Returns `count` large gains and their positions.

    It takes at most one from each slice, since neighbours tend to be alike.
    """
    length = max(len(gains) // (_CANDIDATES_PER_SWAP * count), 1)
    slices = jnp.pad(gains, (0, -len(gains) % length)).reshape(-1, length)
    best, which = jax.lax.top_k(slices.max(axis=1).astype(jnp.float32), count)
    return best, which * length + jax.lax.argmax(slices[which], 1, jnp.int32)
