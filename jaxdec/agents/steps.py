"""The compiled steps of an agent: deciding and learning, for one round or for many."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int, PyTree

from jaxdec.core.arithmetic import draw_index
from jaxdec.core.shapes import method_name
from jaxdec.learners.decision import Decision
from jaxdec.models.streams.base import Context
from jaxdec.rounds import shape_checks
from jaxdec.rounds.deployment import Played
from jaxdec.rounds.round import Learned, Setup, round_draws, strongly_typed

_CHUNK = 256


class Position(NamedTuple):
    """Where an agent stands: its seed, and what it has learned from so many rounds."""

    seed: int
    learned: Learned
    round: int


first_state = jax.jit(Setup.first_state)


def chunks(count: int) -> Iterator[tuple[Int[np.ndarray, " chunk"], int]]:
    """Yields the numbers below `count` in chunks, each with how many of its numbers are new.

    The last chunk is filled up, so that any count needs one of only two programs.
    """
    size = 1 if count == 1 else _CHUNK
    for first in range(0, count, size):
        yield np.minimum(first + np.arange(size), count - 1), min(size, count - first)


@jax.jit
def reseeded(setup: Setup, state: PyTree, seed: int) -> PyTree:
    """Returns the state with keys that also depend on the seed."""
    # Done twice, so that no seed gets the keys of another draw within a round.
    once = setup.learner.with_fresh_key(state, jnp.zeros((), jnp.uint32))
    return setup.learner.with_fresh_key(once, jnp.asarray(seed))


@partial(jax.jit, static_argnums=0)
def decide(
    renews_keys: bool, setup: Setup, now: Position, number: Int[Array, ""], shown: Context | None
) -> tuple[Decision, Int[Array, ""], PyTree]:
    """Returns one of the coming round's decisions, its policy, and the state to learn from."""
    state = now.learned.state
    state = setup.learner.with_fresh_key(state, number) if renews_keys else state
    decision, state = setup.decide(state, shown)
    return decision, _drawn(decision, now, number), state


@partial(jax.jit, static_argnums=0)
def decide_afresh(
    has_own_contexts: bool,
    setup: Setup,
    now: Position,
    numbers: Int[Array, " decisions"],
    shown: Context | None,
) -> tuple[Decision, Int[Array, " decisions"]]:
    """Returns independent decisions and their policies. Each is that of `decide`."""

    def one(number: Int[Array, ""], shown: Context | None) -> tuple[Decision, Int[Array, ""]]:
        def unless_first(first: Array, later: Array) -> Array:
            return first if first is later else jnp.where(number == 0, first, later)

        # Arrays without a key stay as they are, so that their work is done once for all numbers.
        fresh = setup.learner.with_fresh_key(now.learned.state, number)
        decision, _ = setup.decide(jax.tree.map(unless_first, now.learned.state, fresh), shown)
        return decision, _drawn(decision, now, number)

    return jax.vmap(one, (0, 0 if has_own_contexts else None))(numbers, shown)


@jax.jit
def learn(setup: Setup, decided: Position, played: Played) -> tuple[Learned, Bool[Array, ""]]:
    """Returns what is known after one more round, and whether every model rules that round out."""
    _require_fitting_reward(setup, played)
    learned = setup.learn(decided.learned, played, jnp.asarray(decided.round + 1))
    return learned, setup.is_ruled_out(learned.state, played)


class Replay(NamedTuple):
    """How far a log has been replayed."""

    learned: Learned
    rounds: Int[Array, ""]
    output: Float[Array, "*outputs"]  # summed over those rounds
    is_ruled_out: Bool[Array, ""]  # the last of them


@jax.jit
def replay(setup: Setup, now: Position, log: Played, count: Int[Array, ""]) -> Replay:
    """Learns from the first `count` rounds of a log, or up to one that every model rules out."""

    def step(before: Replay) -> Replay:
        played = jax.tree.map(lambda leaf: leaf[before.rounds], log)
        _require_fitting_reward(setup, played)
        after, decision = setup.replay(before.learned, played, before.rounds + now.round + 1)
        is_ruled_out = setup.is_ruled_out(after.state, played)
        return Replay(after, before.rounds + 1, before.output + decision.output, is_ruled_out)

    learned, shown = strongly_typed(now.learned), jax.tree.map(lambda leaf: leaf[0], log.shown)
    output = jnp.zeros(jax.eval_shape(setup.decide, learned.state, shown)[0].output.shape)
    first = Replay(learned, jnp.zeros((), int), output, jnp.bool_(False))
    return jax.lax.while_loop(lambda loop: (loop.rounds < count) & ~loop.is_ruled_out, step, first)


def _drawn(decision: Decision, now: Position, number: Int[Array, ""]) -> Int[Array, ""]:
    """Returns the policy of one of the round's draws. The first is that of `jd.run`."""
    first, key = round_draws(jnp.asarray(now.seed), jnp.asarray(now.round + 1))
    uniform = jnp.where(number == 0, first, jax.random.uniform(jax.random.fold_in(key, number)))
    return draw_index(jnp.asarray(decision.p), uniform)


def _require_fitting_reward(setup: Setup, played: Played) -> None:
    source = f"{method_name(setup.models, 'checked_feedback')}, on the arguments of observe,"
    policy = jnp.asarray(played.policy)
    shape_checks.require_fitting_reward(source, setup.models, policy, played.feedback)
