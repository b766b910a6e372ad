"""Entropic mirror descent on p and nu, with an extra gradient, adaptive steps and restarts.

Once the support shows, Newton's method can finish on a small game. That keeps every group, since
the divergence gives each some weight, but only some policies and some slots of each group. If the
whole game's bracket stays wide, the descent goes on and tries again.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxdec.core.arithmetic import dot
from jaxdec.core.struct import apply_if, select
from jaxdec.solvers.certificate import Accuracy
from jaxdec.solvers.concave.newton import newton
from jaxdec.solvers.concave.problem import Bounds, ConcaveGame, Strategies

_STEPS_BETWEEN_CHECKS = 16  # a check computes two brackets
_RESTART_DECAY = 0.5  # restart once the gap has shrunk by this factor,
_RESTART_SHARE = 0.2  # or the steps since the last restart are this share of all steps
_LARGEST_LOG_MOVE = 4.0  # caps a weight's growth in one step, so that exp cannot overflow
# Weights stay above this many eps, so that a discarded one can soon return.
_FLOOR = 1e3
# The first descent ends at this share of the scale, or after this many steps. Each later one aims
# at a tenth of the gap, and may take as many steps as all before it.
_FIRST_GAP = 1e-3
_FIRST_STEPS = 128
_SLOTS = 8  # the most in each group of the small game
_POLICIES = 16  # the most in the small game
# A support that has not fitted after so many descents is wide, and is finished in the whole game.
_DESCENTS_BEFORE_WIDENING = 3


class _Epoch(NamedTuple):
    """The steps since the last restart, with a total from which to take their average."""

    current: Strategies
    total: Strategies
    length: Float[Array, ""]  # of p's next step
    steps: Int[Array, ""]


class _Search(NamedTuple):
    epoch: _Epoch
    anchor_gap: Float[Array, ""]  # at the last restart
    anchor_steps: Int[Array, ""]
    best: Strategies
    bracket: Bounds


def mirror_prox(
    game: ConcaveGame, accuracy: Accuracy, start: Strategies, max_steps: Int[Array, ""]
) -> tuple[Strategies, Bounds, Int[Array, ""]]:
    """Iterates until the gap is small enough, and returns the best point, its bounds and steps."""

    def with_bracket(strategies: Strategies) -> tuple[Strategies, Bounds]:
        p, ratios = strategies.p / strategies.p.sum(), game.normalised(strategies.ratios)
        return Strategies(p, ratios), game.bracket(Strategies(p, ratios), game.payoffs(ratios))

    def unfinished(search: _Search) -> Bool[Array, ""]:
        lower, upper, _ = search.bracket
        wanted = ~accuracy.accepts(lower, upper)
        return wanted & (search.epoch.steps < max_steps) & (upper < jnp.inf)

    def advance(search: _Search) -> _Search:
        stop = jnp.minimum(search.epoch.steps + _STEPS_BETWEEN_CHECKS, max_steps)
        epoch = jax.lax.while_loop(lambda e: e.steps < stop, lambda e: _step(game, e), search.epoch)
        average, last = with_bracket(epoch.total), with_bracket(epoch.current)
        leader, bracket = select(average[1].gap < last[1].gap, average, last)
        best = select(bracket.gap < search.bracket.gap, (leader, bracket), search[-2:])
        age = epoch.steps - search.anchor_steps
        has_shrunk = bracket.gap <= _RESTART_DECAY * search.anchor_gap
        due = has_shrunk | (age >= _RESTART_SHARE * epoch.steps)
        restarted = (epoch._replace(current=leader, total=zero_total), bracket.gap, epoch.steps)
        return _Search(*select(due, restarted, (epoch, *search[1:3])), *best)

    first, bracket = with_bracket(select(start.p.sum() > 0, start, game.centre(start)))
    zero_total, zero = jax.tree.map(jnp.zeros_like, first), jnp.int32(0)
    epoch = _Epoch(first, zero_total, 1 / accuracy.unit, zero)
    search = _Search(epoch, bracket.gap, zero, first, bracket)
    search = jax.lax.while_loop(unfinished, advance, search)
    return search.best, search.bracket, search.epoch.steps


def _step(game: ConcaveGame, epoch: _Epoch) -> _Epoch:
    """Takes one step, and undoes it if the moves interact too much for their lengths."""
    old = epoch.current
    # The test below cannot see a group with a tiny base, which a longer step would make oscillate.
    lengths = epoch.length, jnp.minimum(epoch.length, 0.9 / game.stiffness)
    least = _FLOOR * jnp.finfo(old.p.dtype).eps

    def slopes(at: Strategies) -> tuple[Float[Array, " policies"], Float[Array, "groups slots"]]:
        payoffs = game.payoffs(at.ratios)
        return -game.mean(at.ratios, payoffs), dot(payoffs, at.p)

    def reweighted(weights: Array, probabilities: Array, gains: Array, length: Array) -> Array:
        growth = jnp.minimum(length * (gains - jnp.sum(probabilities * gains)), _LARGEST_LOG_MOVE)
        return jnp.maximum(weights * jnp.exp(growth), least)

    def moved(gains: tuple[Float[Array, " policies"], Float[Array, "groups slots"]]) -> Strategies:
        p, ratios = map(reweighted, old, (old.p, game.base * old.ratios), gains, lengths)
        return Strategies(p / p.sum(), game.normalised(ratios))

    def distance(first: Strategies, second: Strategies) -> Float[Array, ""]:
        p, ratios = jax.tree.map(lambda a, b: (a - b) ** 2 / (a + b), first, second)
        return p.sum() / lengths[0] + jnp.sum(game.base * ratios) / lengths[1]

    before = slopes(old)
    trial = moved(before)
    after = slopes(trial)
    new = moved(after)
    interaction = dot(after[0] - before[0], new.p - trial.p) + jnp.sum(
        (after[1] - before[1]) * game.base * (new.ratios - trial.ratios)
    )
    accepted = interaction <= distance(trial, old) + distance(new, trial)
    return _Epoch(
        select(accepted, new, old),
        jax.tree.map(lambda total, term: total + accepted * term, epoch.total, trial),
        jnp.minimum(epoch.length * jnp.where(accepted, 1.02, 0.7), 1 / least),
        epoch.steps + 1,
    )


class Finished(NamedTuple):
    strategies: Strategies
    bracket: Bounds
    steps: Int[Array, ""]
    finish_steps: Int[Array, ""]


def descend_and_finish(
    game: ConcaveGame, accuracy: Accuracy, start: Strategies, max_steps: Int[Array, ""]
) -> Finished:
    """Alternates descents and Newton's method. `max_steps` bounds their steps together."""
    whole = game.live.shape[1], len(start.p)
    small = min(whole[0], _SLOTS), min(whole[1], _POLICIES)

    def budget(found: Finished) -> Int[Array, ""]:
        return max_steps - found.steps - found.finish_steps

    def wanted(found: Finished) -> Bool[Array, ""]:
        lower, upper, _ = found.bracket
        return ~accuracy.accepts(lower, upper) & (budget(found) > 0) & (upper < jnp.inf)

    def finish(shape: tuple[int, int], found: Finished) -> Finished:
        strategies, bracket, steps = _finish(game, accuracy, found, shape, budget(found))
        kept = select(bracket.gap < found.bracket.gap, (strategies, bracket), found[:2])
        return Finished(*kept, found.steps, found.finish_steps + steps)

    def attempt(state: tuple[Finished, Int[Array, ""]]) -> tuple[Finished, Int[Array, ""]]:
        found, descents = state
        target_gap = jnp.minimum(_FIRST_GAP * accuracy.unit, found.bracket.gap / 10)
        rough = accuracy.replace(atol=jnp.maximum(accuracy.atol, target_gap))
        most = jnp.minimum(jnp.maximum(found.steps, _FIRST_STEPS), budget(found))
        strategies, bracket, steps = mirror_prox(game, rough, found.strategies, most)
        # A descent counts as a step even if its start was good enough, so that the budget runs out.
        steps = jnp.maximum(steps, jnp.minimum(descents, 1))
        found = Finished(strategies, bracket, found.steps + steps, found.finish_steps)
        found = apply_if(wanted(found), partial(finish, small), found)
        if small != whole:
            due = descents + 1 >= _DESCENTS_BEFORE_WIDENING
            found = apply_if(wanted(found) & due, partial(finish, whole), found)
        return found, descents + 1

    zero = jnp.int32(0)
    first = Finished(start, Bounds.unproven(accuracy.scale), zero, zero)
    return jax.lax.while_loop(lambda s: (s[1] == 0) | wanted(s[0]), attempt, (first, zero))[0]


def _finish(
    game: ConcaveGame,
    accuracy: Accuracy,
    found: Finished,
    shape: tuple[int, int],
    max_steps: Int[Array, ""],
) -> tuple[Strategies, Bounds, Int[Array, ""]]:
    """Runs Newton's method on the likeliest support of `found`, and brackets the whole game."""
    p, ratios = found.strategies
    slots, policies = _likeliest(game, found.strategies, accuracy.unit, shape)
    start = Strategies(p[policies], jnp.take_along_axis(ratios, slots, axis=1))
    distance = found.bracket.gap / accuracy.unit
    halved, small = accuracy.halved(), game.part(slots, policies)
    part, _, steps = newton(small, halved, start, max_steps, distance=distance)
    ratios = game.normalised(game.spread(slots, part.ratios))
    strategies = Strategies(jnp.zeros_like(p).at[policies].set(part.p), ratios)
    return strategies, game.bracket(strategies, game.payoffs(ratios)), steps


def _likeliest(
    game: ConcaveGame, strategies: Strategies, unit: Float[Array, ""], shape: tuple[int, int]
) -> tuple[Int[Array, "groups kept_slots"], Int[Array, " kept_policies"]]:
    """Returns the slots and the policies that are likeliest to be in the support.

    Those have much weight, and fall little short of the best reply.
    """
    (p, ratios), payoffs = strategies, game.payoffs(strategies.ratios)
    shares = ratios / jnp.sum(ratios, axis=1, keepdims=True, where=game.live)
    merits = jnp.where(game.live, shares + dot(payoffs, p) / unit, -jnp.inf)
    slots = jax.lax.top_k(merits, shape[0])[1]
    return slots, jax.lax.top_k(p - game.mean(ratios, payoffs) / unit, shape[1])[1]
