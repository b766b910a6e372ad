"""A primal-dual Newton method on: maximise v, subject to F(nu) >= v and nu in the simplex.

Each variable times its slack is held near a barrier, which falls towards zero. A light group, one
with a tiny base, hardly affects p, yet the upper bound needs its ratios to be a best reply to p. If
its barrier fell as fast as the others', every move of p would throw it off the central path, so
its barrier is lowered later.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxdec.core.arithmetic import dot
from jaxdec.core.struct import select
from jaxdec.solvers.certificate import Accuracy
from jaxdec.solvers.concave.curvature import Solve, System
from jaxdec.solvers.concave.problem import Bounds, ConcaveGame, Payoffs, Strategies

# One attempt begins at the warm start, and two more at the centre.
_ATTEMPT_STEPS = (30, 80, 250)
_FRACTIONS_TO_BOUNDARY = (0.99, 0.99, 0.7)  # how much of the way to a variable's zero a step may go
_FINISHING_STEPS = (80,)  # the one attempt from a start that is known to be close
_SETTLING_STEPS = 30  # past this many steps, a bracket that is narrow enough ends the search
_CENTRE_IN_START = 1e-2  # the weight of the centre in a start, which keeps it off the boundary
_LONGEST_LAG = 1e3  # a light group's barrier is at most this times (1 + stiffness) the others'
_FASTEST_FALL = 1e-3  # a step keeps at least this share of the barrier
_MIN_BARRIER = 0.1  # as a share of the tolerance
# Damps moves along which F is flat, in units of eps. It does not shift the solution.
_DAMPING = 1e3


class _Point(NamedTuple):
    primal: Float[Array, " variables"]  # the ratios, then p
    slacks: Float[Array, " variables"]  # each slot's to the ceiling, then each F's to the floor
    ceiling: Float[Array, ""]  # above every slot's payoff against p
    floor: Float[Array, ""]  # below every policy's F
    barrier: Float[Array, ""]


class _Search(NamedTuple):
    point: _Point
    payoffs: Payoffs
    best: Strategies
    bracket: Bounds
    steps: Int[Array, ""]


def newton(
    game: ConcaveGame,
    accuracy: Accuracy,
    start: Strategies,
    max_steps: Int[Array, ""],
    *,
    distance: Float[Array, ""] | None = None,
) -> tuple[Strategies, Bounds, Int[Array, ""]]:
    """Iterates until the bracket is narrow enough, and the light groups have settled too.

    `distance` is the gap of `start` in this very game, as a share of the scale. With it, the
    search joins the central path that near the solution, and never begins again from the centre.
    """
    limits = _ATTEMPT_STEPS if distance is None else _FINISHING_STEPS
    blend = _CENTRE_IN_START if distance is None else jnp.minimum(distance, _CENTRE_IN_START)

    def target_gap(bracket: Bounds) -> Float[Array, ""]:
        """Aims 100 times inside a relative tolerance, since two digits cost only one step."""
        return jnp.maximum(accuracy.atol, accuracy.tolerance(bracket.lower, bracket.upper) / 100)

    def excess(bracket: Bounds) -> Float[Array, ""]:
        return jnp.maximum(bracket.gap - target_gap(bracket), 0)

    def keep_best(search: _Search, point: _Point, payoffs: Payoffs) -> _Search:
        strategies, old = _strategies(game, point.primal), search.bracket
        new = game.bracket(strategies, payoffs)
        better = jnp.where(
            excess(new) == excess(old), new.slack < old.slack, excess(new) < excess(old)
        )
        return _Search(
            point, payoffs, *select(better, (strategies, new), (search.best, old)), search.steps
        )

    def failed(search: _Search) -> Bool[Array, ""]:
        return ~accuracy.accepts(search.bracket.lower, search.bracket.upper)

    def attempt(state: tuple[_Search, Int[Array, ""]]) -> tuple[_Search, Int[Array, ""]]:
        search, number = state
        began, step_limit = search.steps, jnp.array(limits)[number]
        fraction_to_boundary = jnp.array(_FRACTIONS_TO_BOUNDARY, start.p.dtype)[number]

        def step(search: _Search) -> _Search:
            least = _MIN_BARRIER * target_gap(search.bracket)
            point = _advance(game, search.point, search.payoffs, least, fraction_to_boundary)
            payoffs = game.payoffs(_strategies(game, point.primal).ratios)
            return keep_best(search, point, payoffs)._replace(steps=search.steps + 1)

        def unfinished(search: _Search) -> Bool[Array, ""]:
            bracket, taken = search.bracket, search.steps - began
            rough = (excess(bracket) > 0) | (bracket.slack > target_gap(bracket))
            wanted = jnp.where(
                failed(search), taken < step_limit, rough & (taken < _SETTLING_STEPS)
            )
            return wanted & (search.steps < max_steps) & jnp.isfinite(search.point.floor)

        search = keep_best(search, *_first_point(game, select(number == 0, start, centre), blend))
        search = jax.lax.while_loop(unfinished, step, search)
        return search, jnp.where(failed(search), number + 1, len(limits))

    centre = game.centre(start)
    point, payoffs = jax.tree.map(jnp.zeros_like, jax.eval_shape(_first_point, game, centre, blend))
    no_bracket = Bounds.unproven(accuracy.scale)
    first = jnp.where(start.p.sum() > 0, 0, 1).astype(jnp.int32)
    state = (_Search(point, payoffs, centre, no_bracket, jnp.int32(0)), first)
    search, _ = jax.lax.while_loop(lambda state: state[1] < len(limits), attempt, state)
    return search.best, search.bracket, search.steps


def _strategies(game: ConcaveGame, primal: Float[Array, " variables"]) -> Strategies:
    ratios, p = jnp.split(primal, [game.live.size])
    return Strategies(p / p.sum(), game.normalised(ratios.reshape(game.live.shape)))


def _shares(game: ConcaveGame, policies: int) -> Float[Array, " variables"]:
    """Returns the share of its barrier that each product primal * slack should be.

    The shares of a group sum to one, and so do those of p.
    """
    return jnp.append(game.even * game.live, jnp.full(policies, 1 / policies, game.log_base.dtype))


def _levels(
    game: ConcaveGame, primal: Float[Array, " variables"], barrier: Float[Array, ""]
) -> Float[Array, " variables"]:
    """Returns the barrier that applies to each variable."""
    ratios, p = jnp.split(primal, [game.live.size])
    mass = jnp.maximum((ratios.reshape(game.live.shape) * game.live).sum(axis=1), 1)
    lag = jnp.minimum(jnp.exp(-game.log_base) / len(mass), _LONGEST_LAG * (1 + game.stiffness))
    groups = jnp.maximum(barrier, jnp.minimum(barrier * lag, mass * game.stiffness))
    return jnp.append(groups.repeat(game.live.shape[1]), jnp.full_like(p, barrier))


def _first_point(
    game: ConcaveGame, start: Strategies, blend: Float[Array, ""] | float
) -> tuple[_Point, Payoffs]:
    """Returns a point near the central path, and its payoffs.

    The smaller the gap of `start`, the further along the path it is.
    """
    shares = _shares(game, len(start.p))
    p, ratios = _strategies(game, jnp.append(start.ratios, start.p) + blend * shares)
    primal, payoffs = jnp.append(ratios, p), game.payoffs(ratios)
    replies, values = dot(payoffs, p), game.mean(ratios, payoffs)
    ceiling, floor = jnp.where(game.live, replies, -jnp.inf).max(), values.min()
    barrier = ceiling - floor + _DAMPING * jnp.finfo(p.dtype).eps * (1 + game.stiffness)
    room = jnp.append(ceiling - replies, values - floor) + barrier
    central = _levels(game, primal, barrier) * shares / primal
    slacks = jnp.where(shares > 0, jnp.maximum(room, central), 1)
    return _Point(primal, slacks, ceiling + barrier, floor - barrier, barrier), payoffs


def _advance(
    game: ConcaveGame,
    point: _Point,
    payoffs: Payoffs,
    least: Float[Array, ""],
    fraction_to_boundary: Float[Array, ""],
) -> _Point:
    """Takes one step of Mehrotra's predictor-corrector. No barrier falls below `least`."""
    strategies, slacks, barrier = _strategies(game, point.primal), point.slacks, point.barrier
    (p, ratios), size = strategies, game.live.size
    primal, shares = jnp.append(ratios, p), _shares(game, len(p))
    # Centring the payoffs removes their largest cancellation.
    centred = (payoffs - point.ceiling) * game.live[..., None]
    room = jnp.append(-dot(centred, p), game.mean(ratios, payoffs) - point.floor)
    residuals, products, stiffness = slacks - room, primal * slacks, slacks / primal
    solve = _newton_solver(game, strategies, centred, stiffness)

    def levels_at(barrier: Float[Array, ""]) -> Float[Array, " variables"]:
        return jnp.maximum(_levels(game, primal, barrier), least)

    levels, live = levels_at(barrier), shares > 0
    falling = live & (levels_at(barrier / 2) < levels)
    relative_residual = jnp.sum(live * primal * jnp.abs(residuals) / levels) / shares.sum()
    before = jnp.sum(falling * products / levels)

    def direction(
        index: Int[Array, ""], state: tuple[_Point, Float[Array, ""]]
    ) -> tuple[_Point, Float[Array, ""]]:
        guess, length = state
        ahead = (primal + length * guess.primal) * (slacks + length * guess.slacks)
        progress = jnp.where(before > 0, jnp.sum(falling * ahead / levels) / before, 0)
        # Where the last step's linear model was poor, return to the path before going on.
        kept = jnp.clip(jnp.maximum(progress**3, relative_residual / 10), _FASTEST_FALL, 1)
        kept = jnp.where(relative_residual > 1, 1, kept)
        overshoot = jnp.minimum(guess.primal * guess.slacks, products / 4)
        corrected = (
            levels_at(kept * barrier) * shares - (falling & (relative_residual <= 1)) * overshoot
        )
        change = jnp.where(index > 0, corrected, ~falling * levels * shares) - products
        right = live * (residuals + change / primal)
        for_ratios, rest = solve(right[:size].reshape(ratios.shape), jnp.pad(right[size:], (0, 2)))
        move = jnp.where(live, jnp.append(for_ratios, rest[:-2]), 0)
        loosening = jnp.where(live, change / primal - stiffness * move, 0)
        fastest = jnp.maximum(-move / primal, -loosening / slacks).max()
        length = fraction_to_boundary / jnp.maximum(fastest, fraction_to_boundary)
        return _Point(move, loosening, rest[-2], rest[-1], (kept - 1) * barrier), length

    # A loop of two, so that the predictor and the corrector share one compiled solve.
    move, length = jax.lax.fori_loop(0, 2, direction, jax.tree.map(jnp.zeros_like, (point, least)))
    return jax.tree.map(lambda old, new: old + length * new, point._replace(primal=primal), move)


def _newton_solver(
    game: ConcaveGame,
    strategies: Strategies,
    centred: Payoffs,
    stiffness: Float[Array, " variables"],
) -> Solve:
    """Factors the system for the moves of the ratios, and then of p, the ceiling and the floor."""
    p, ratios = strategies
    of_ratios, of_p = jnp.split(stiffness, [ratios.size])
    damping = _DAMPING * jnp.finfo(p.dtype).eps * game.stiffness / ratios
    corner = jnp.diag(jnp.pad(of_p, (0, 2))).at[: len(p), -1].set(-1).at[-1, : len(p)].set(1)
    border = jnp.concatenate([centred, -game.live[..., None].astype(p.dtype)], axis=-1)
    system = System(
        of_ratios.reshape(ratios.shape) + damping, border, jnp.exp(game.log_base), corner
    )
    return game.curvature(strategies).factor(system)
