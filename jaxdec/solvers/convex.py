"""Games in which each row pays a convex function of the minimiser's strategy.

An interior-point method solves them, with a certified bracket at every step. It follows the central
path: the points at which each probability, times its slack, equals the same small number. A
column's slack is how much more it pays than the best one in its simplex. A row's slack is how much
less it pays than the best row.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular
from jaxtyping import Bool, Float, Int

from jaxdec.core.arithmetic import dot, relative_rounding
from jaxdec.core.struct import Struct, apply_if, select
from jaxdec.solvers.certificate import Accuracy
from jaxdec.solvers.game import Simplices

# A warm start keeps this share of the guess, so that what it had ruled out can come back quickly.
_SHARE_OF_GUESS = 0.02
_FIRST_PRODUCTS = 0.2  # as a share of the first bracket's width
_SMOOTHING = 0.3  # what a reply may give up, as a share of the rows' mean slack
_MIN_SMOOTHING = 0.01  # and besides that, as a share of the tolerance
_DAMPING_RISE = 0.3  # a step that widens the bracket moves the damping this far towards one
_DAMPING_DECAY = 0.8  # any other step multiplies it by this
# For each attempt: its `_Pace`, and how many steps it may take without halving its bracket. Near a
# kink the first can run ahead of the central path, so the second starts afresh and stays close.
_ATTEMPTS = (0, 0.05, 12), (0.5, 0.5, 60)
_FRACTION_TO_BOUNDARY = 0.995  # a step goes at most this share of the way to a variable's zero
_FRACTION_LOST_TO_DAMPING = 0.5  # full damping takes this much off that share
_SHARE_OF_TOLERANCE = 0.05  # products below this would only add rounding


class Response(NamedTuple):
    """The adversary's reply in each row to one strategy x, with bounds that allow for rounding.

    Attributes:
        replies: For each row, a reply that is allowed there, and is nearly the best against x.
        payoffs: Lower bounds on what those replies earn against each column.
        ceilings: Upper bounds on what any reply earns in each row, against x scaled to sum to one.
        curvature: From weights on the rows, to the Hessian in x of the rows' weighted sum. It only
            guides the steps, so it may be approximate.
    """

    replies: Float[Array, "rows size"]
    payoffs: Float[Array, "rows columns"]
    ceilings: Float[Array, " rows"]
    curvature: Callable[[Float[Array, " rows"]], Float[Array, "columns columns"]]


class ConvexGame(Struct, ABC):
    """The minimiser picks x in its simplices. The adversary picks a row, and a reply in that row.

    The payoff is linear in x and concave in the reply, of which there are infinitely many. So a row
    pays a convex function of x, and the adversary needs only one reply in each row.
    """

    @property
    @abstractmethod
    def simplices(self) -> Simplices: ...

    @abstractmethod
    def guess(self, tolerance: Float[Array, ""]) -> tuple[Array, Array]:
        """Returns positive strategies, x and the rows' weights, from which to start."""

    @abstractmethod
    def default_replies(self) -> Float[Array, "rows size"]:
        """Returns the replies to report if the game cannot be solved."""

    @abstractmethod
    def respond(self, x: Float[Array, " columns"], smoothing: Float[Array, ""]) -> Response:
        """Replies to a positive `x`. To smooth a kink, a reply may earn `smoothing` less."""


class ConvexStart(Struct):
    """A solution divided by its game's guess, from which to start a nearby game.

    The ratios change less from one game to the next than the strategies do. Ones start cold.
    """

    x_ratios: Float[Array, " columns"]
    nu_ratios: Float[Array, " rows"]


class Certified(NamedTuple):
    """A bracket with its proofs: `x` for `upper`, and `nu` on the `replies` for `lower`."""

    x: Float[Array, " columns"]
    nu: Float[Array, " rows"]
    replies: Float[Array, "rows size"]
    lower: Float[Array, ""]
    upper: Float[Array, ""]


class _Point(NamedTuple):
    """Both players' probabilities, x and then nu, and the slack of each."""

    strategies: Float[Array, " entries"]
    slacks: Float[Array, " entries"]


class _Pace(NamedTuple):
    """How far below their present sum a step may aim the products.

    Attributes:
        share_of_products: They aim for at least this share of that sum.
        share_of_residual: And for this share of how far the slacks are from the payoffs. Products
            far below that would pin the point to a face that may be the wrong one.
    """

    share_of_products: Float[Array, ""]
    share_of_residual: Float[Array, ""]


class _State(NamedTuple):
    best: Certified
    point: _Point
    width: Float[Array, ""]  # of the last bracket, or infinite at the start of an attempt
    damping: Float[Array, ""]
    halved_at: Float[Array, ""]  # the width when this attempt last halved it
    idle: Int[Array, ""]  # steps since then
    attempt: Int[Array, ""]
    steps: Int[Array, ""]
    running: Bool[Array, ""]

    @classmethod
    def at(cls, strategies: Float[Array, " entries"], best: Certified) -> "_State":
        """The start of an attempt. Its slacks are set once the payoffs are known."""
        point, zero = _Point(strategies, jnp.zeros_like(strategies)), jnp.zeros_like(best.upper)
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
    has_halved = width < state.halved_at / 2
    halved_at = jnp.where(has_halved, width, state.halved_at)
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
        lambda point: _newton_step(
            players, point, response, costs, accuracy.unit, tolerance, _Pace(*shares), damping
        ),
        _Point(strategies, jnp.where(jnp.isinf(state.width), first_slacks, slacks)),
    )
    afresh = _State.at(guess, best)._replace(attempt=attempt, steps=steps, running=running)
    onwards = _State(best, point, width, damping, halved_at, idle, attempt, steps, running)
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
    upper = jnp.where(is_valid, found.upper, jnp.inf)
    return found._replace(upper=upper), costs - players.spread(least)


def _newton_step(
    players: Simplices,
    point: _Point,
    response: Response,
    costs: Float[Array, " entries"],
    unit: Float[Array, ""],
    tolerance: Float[Array, ""],
    pace: _Pace,
    damping: Float[Array, ""],
) -> _Point:
    """Returns the point after one step of Mehrotra's predictor-corrector.

    `players` are the minimiser's simplices and then the adversary's. `costs` are the slacks that
    the payoffs imply, up to a constant for each simplex. More `damping`, from 0 to 1, gives a
    shorter step with less extrapolation. `unit` and `tolerance` are as in `Accuracy`.
    """
    (strategies, slacks), columns = point, response.payoffs.shape[1]
    curvature = response.curvature(strategies[columns:])
    # Scaled by these roots, the system's diagonal is the slacks themselves.
    roots = jnp.sqrt(strategies)
    system = _system(players, roots, slacks / unit, response.payoffs / unit, curvature / unit)
    factors, _, order = jax.lax.linalg.lu(system)

    def direction_to(products: Float[Array, " entries"]) -> _Point:
        side = jnp.pad((products / roots - roots * costs) / unit, (0, len(players)))[order]
        halfway = solve_triangular(factors, side, lower=True, unit_diagonal=True)
        change = roots * solve_triangular(factors, halfway)[: len(roots)]
        return _Point(change, (products - slacks * change) / strategies - slacks)

    predictor, total = direction_to(jnp.zeros_like(slacks)), (strategies * slacks).sum()
    length = jnp.minimum(_to_boundary(point, predictor), 1)
    left = (strategies + length * predictor.strategies) * (slacks + length * predictor.slacks)
    residual = costs - slacks
    residual -= players.spread(players.sums(strategies * residual))
    least = jnp.minimum(pace.share_of_residual * (strategies * abs(residual)).sum() / total, 1)
    centring = jnp.maximum((left.sum() / total) ** 3, jnp.maximum(least, pace.share_of_products))
    target = jnp.maximum(centring * total, _SHARE_OF_TOLERANCE * tolerance)
    trust = (1 - damping) * jnp.maximum(1 - target / total, 0) ** 2
    direction = direction_to(target / len(slacks) - trust * predictor.strategies * predictor.slacks)

    fraction = _FRACTION_TO_BOUNDARY - _FRACTION_LOST_TO_DAMPING * damping
    length = jnp.minimum(fraction * _to_boundary(point, direction), 1)
    moved = players.project(strategies + length * direction.strategies)
    return _Point(moved, slacks + length * direction.slacks)


def _system(
    players: Simplices,
    roots: Float[Array, " entries"],
    slacks: Float[Array, " entries"],
    payoffs: Float[Array, "rows columns"],
    curvature: Float[Array, "columns columns"],
) -> Float[Array, "unknowns unknowns"]:
    """Returns Newton's matrix, whose last unknowns keep each simplex's sum at one.

    Eliminating the rows would make it smaller, but would round away the slight curvature that
    settles a game with many optimal strategies.
    """
    neither = jnp.zeros((len(payoffs),) * 2, payoffs.dtype)
    coupling = jnp.block([[curvature, payoffs.T], [-payoffs, neither]])
    sums = jnp.where(players.labels == np.arange(len(players))[:, None], roots, 0)
    corner = jnp.zeros((len(players),) * 2, payoffs.dtype)
    inner = roots[:, None] * coupling * roots + jnp.diag(slacks)
    return jnp.block([[inner, sums.T], [sums, corner]])


def _to_boundary(point: _Point, direction: _Point) -> Float[Array, ""]:
    """Returns the length at which an entry first reaches zero."""
    rates = jnp.minimum(direction.strategies / point.strategies, direction.slacks / point.slacks)
    return 1 / jnp.maximum(-rates.min(), 0.1)
