"""Solving a convex game by an interior-point method, with a certified bracket at every step."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxdec.core.arithmetic import dot, relative_rounding
from jaxdec.core.struct import apply_if, select
from jaxdec.solvers.accuracy import Accuracy
from jaxdec.solvers.convex.game import ConvexGame, ConvexStart, Response
from jaxdec.solvers.convex.newton import Pace, Point, newton_step
from jaxdec.solvers.simplices import Simplices

# A warm start keeps this share of the guess, so that what it had ruled out can come back quickly.
_SHARE_OF_GUESS = 0.02
_FIRST_PRODUCTS = 0.2  # as a share of the first bracket's width
# The smoothing is this share of the rows' mean slack, and at least this share of the tolerance.
_SMOOTHING, _MIN_SMOOTHING = 0.3, 0.01
# Damping rises by this share of its room when a step widens the bracket, and otherwise decays.
_DAMPING_RISE, _DAMPING_DECAY = 0.3, 0.8
# For each attempt: its `Pace`, and how many steps it may take without halving its bracket. Near a
# kink the first can run ahead of the central path, so the second starts afresh and stays close.
_ATTEMPTS = (0, 0.05, 12), (0.5, 0.5, 60)


class Certified(NamedTuple):
    """A bracket with its proofs: `x` for `upper`, and `nu` on the `replies` for `lower`."""

    x: Float[Array, " columns"]
    nu: Float[Array, " rows"]
    replies: Float[Array, "rows size"]
    lower: Float[Array, ""]
    upper: Float[Array, ""]


class _State(NamedTuple):
    best: Certified
    point: Point
    width: Float[Array, ""]  # of the last bracket, or infinite at the start of an attempt
    damping: Float[Array, ""]
    milestone: Float[Array, ""]  # the width when this attempt last halved it
    idle: Int[Array, ""]  # steps since then
    attempt: Int[Array, ""]
    steps: Int[Array, ""]
    running: Bool[Array, ""]

    @classmethod
    def at(cls, strategies: Float[Array, " entries"], best: Certified) -> "_State":
        """The start of an attempt. Its slacks are set once the payoffs are known."""
        point, zero = Point(strategies, jnp.zeros_like(strategies)), jnp.zeros_like(best.upper)
        none, infinity = jnp.int32(0), zero + jnp.inf
        return cls(best, point, infinity, zero, infinity, none, none, none - 1, jnp.bool_(True))


def solve_convex(
    game: ConvexGame, accuracy: Accuracy, max_steps: Int[Array, ""], start: ConvexStart | None
) -> tuple[Certified, Int[Array, ""], ConvexStart]:
    """Returns the narrowest bracket found, the steps taken, and a start for a nearby game."""
    x, nu = game.guess(accuracy.atol)
    players, columns = Simplices((*game.simplices.sizes, len(nu))), len(x)
    first = guess = players.project(jnp.concatenate([x, nu]))
    if start is not None:
        ratios = jnp.concatenate([start.x_ratios, start.nu_ratios]).astype(guess.dtype)
        first = (1 - _SHARE_OF_GUESS) * players.project(guess * ratios) + _SHARE_OF_GUESS * guess

    infinity, replies = jnp.full((), jnp.inf, guess.dtype), game.default_replies()
    unproven = Certified(guess[:columns], guess[columns:], replies, -infinity, infinity)
    state = _State.at(first, unproven)._replace(running=accuracy.solvable)
    advance = partial(_advance, game, players, accuracy, max_steps, guess)
    state = jax.lax.while_loop(lambda state: state.running, advance, state)
    ratios = jnp.concatenate([state.best.x, state.best.nu]) / guess
    return state.best, jnp.maximum(state.steps, 0), ConvexStart(ratios[:columns], ratios[columns:])


def _advance(
    game: ConvexGame,
    players: Simplices,
    accuracy: Accuracy,
    max_steps: Int[Array, ""],
    guess: Float[Array, " entries"],
    state: _State,
) -> _State:
    """Certifies the present point, and then steps from it or begins the next attempt."""
    (strategies, slacks), columns = state.point, sum(game.simplices.sizes)
    x, nu = strategies[:columns], strategies[columns:]
    tolerance = accuracy.tolerance(state.best.lower, state.best.upper)
    smoothing = _SMOOTHING * (nu * slacks[columns:]).sum() + _MIN_SMOOTHING * tolerance
    response = game.respond(x, smoothing)
    found, costs = _certified(players, x, nu, response)

    *shares, patience = jnp.asarray(_ATTEMPTS, guess.dtype)[state.attempt]
    width, steps = found.upper - found.lower, state.steps + 1
    best = select(width < state.best.upper - state.best.lower, found, state.best)
    has_halved = width < state.milestone / 2
    milestone = jnp.where(has_halved, width, state.milestone)
    idle = jnp.where(has_halved, 0, state.idle + 1)
    has_stalled = (idle >= patience) | ~jnp.isfinite(width)
    attempt = state.attempt + has_stalled
    running = ~accuracy.accepts(best.lower, best.upper) & (steps < max_steps)
    running &= attempt < len(_ATTEMPTS)

    risen = state.damping + _DAMPING_RISE * (1 - state.damping)
    damping = jnp.where(width < state.width, _DAMPING_DECAY * state.damping, risen)
    first_slacks = costs + _FIRST_PRODUCTS * width / len(costs) / strategies
    point = apply_if(
        running & ~has_stalled,
        lambda point: newton_step(
            players, point, response, costs, accuracy.unit, tolerance, Pace(*shares), damping
        ),
        Point(strategies, jnp.where(jnp.isinf(state.width), first_slacks, slacks)),
    )
    afresh = _State.at(guess, best)._replace(attempt=attempt, steps=steps, running=running)
    onwards = _State(best, point, width, damping, milestone, idle, attempt, steps, running)
    return select(has_stalled, afresh, onwards)


def _certified(
    players: Simplices, x: Float[Array, " columns"], nu: Float[Array, " rows"], response: Response
) -> tuple[Certified, Float[Array, " entries"]]:
    """Returns the bracket, and how much worse each choice is than its player's best one."""
    payoffs, terms = response.payoffs, 2 * len(nu) + len(players) + 4
    # Once through the sum, and once through the normalisation of nu. XLA flushes subnormals.
    widened = payoffs - relative_rounding(terms, nu.dtype) * abs(payoffs)
    underflow = (terms + len(x)) * jnp.finfo(nu.dtype).tiny
    costs = jnp.concatenate([dot(nu, widened), -response.ceilings]) - underflow
    least = players.minima(costs)
    found = Certified(x, nu, response.replies, least[:-1].sum(), -least[-1])
    # A NaN counts as no bound at all, whatever the minimum made of it.
    is_valid = jnp.isfinite(costs).all() & (x > 0).all()
    return found._replace(upper=jnp.where(is_valid, found.upper, jnp.inf)), costs - players.spread(
        least
    )
