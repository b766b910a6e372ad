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
from jaxdec.core.shapes import checked_state, method_name
from jaxdec.experiments import rounds, shape_checks
from jaxdec.experiments.field.deployment import Deployment, Played, like, seeing
from jaxdec.learners.base import Learner
from jaxdec.learners.core import Decision
from jaxdec.models.base import ModelClass
from jaxdec.models.misfit.base import MisfitState, MisfitTest
from jaxdec.models.streams.base import Context

_CHUNK = 256


class Fixtures(NamedTuple):
    """What stays the same from round to round.

    Attributes:
        models: The learner's decision class, or a stand-in.
        test: The test of the class against the data, if it has one.
    """

    learner: Learner
    context: PyTree
    models: ModelClass
    test: MisfitTest | None
    deployment: Deployment
    seed: int | Int[Array, ""]


class Learned(NamedTuple):
    """What an agent has learned from so many rounds."""

    state: PyTree
    misfit: MisfitState | None
    round: int | Int[Array, ""]


first_state = jax.jit(rounds.first_state)


def chunks(count: int) -> Iterator[tuple[Int[np.ndarray, " chunk"], int]]:
    """Yields the numbers below `count` in chunks, each with how many of its numbers are new.

    The last chunk is filled up, so that any count needs one of only two programs.
    """
    size = 1 if count == 1 else _CHUNK
    for first in range(0, count, size):
        yield np.minimum(first + np.arange(size), count - 1), min(size, count - first)


@jax.jit
def reseeded(fixtures: Fixtures, state: PyTree) -> PyTree:
    """Returns the state with keys that also depend on the seed."""
    # Done twice, so that no seed gets the keys of another draw within a round.
    once = fixtures.learner.with_fresh_key(state, jnp.zeros((), jnp.uint32))
    return fixtures.learner.with_fresh_key(once, jnp.asarray(fixtures.seed))


@partial(jax.jit, static_argnums=0)
def decide(
    renews_keys: bool,
    fixtures: Fixtures,
    learned: Learned,
    number: Int[Array, ""],
    shown: Context | None,
) -> tuple[Decision, Int[Array, ""], PyTree]:
    """Returns one of the coming round's decisions, its policy, and the state to learn from."""
    state = learned.state
    state = fixtures.learner.with_fresh_key(state, number) if renews_keys else state
    decision, state = _decision(fixtures, state, shown)
    return decision, draw_index(jnp.asarray(decision.p), _uniform(fixtures, learned, number)), state


@partial(jax.jit, static_argnums=0)
def decide_afresh(
    has_own_contexts: bool,
    fixtures: Fixtures,
    learned: Learned,
    numbers: Int[Array, " decisions"],
    shown: Context | None,
) -> tuple[Decision, Int[Array, " decisions"]]:
    """Returns independent decisions and their policies. Each is that of `decide`."""

    def one(number: Int[Array, ""], shown: Context | None) -> tuple[Decision, Int[Array, ""]]:
        def unless_first(first: Array, later: Array) -> Array:
            return first if first is later else jnp.where(number == 0, first, later)

        # Arrays without a key stay as they are, so that their work is done once for all numbers.
        fresh = fixtures.learner.with_fresh_key(learned.state, number)
        state = jax.tree.map(unless_first, learned.state, fresh)
        decision, _ = _decision(fixtures, state, shown)
        return decision, draw_index(jnp.asarray(decision.p), _uniform(fixtures, learned, number))

    return jax.vmap(one, (0, 0 if has_own_contexts else None))(numbers, shown)


@partial(jax.jit, static_argnums=0)
def learn(
    is_finite: bool, fixtures: Fixtures, decided: Learned, played: Played
) -> tuple[Learned, Bool[Array, ""]]:
    """Returns what is known after one more round, and whether every model rules that round out."""
    learner, models = fixtures.learner, fixtures.models
    policy, feedback = jnp.asarray(played.policy), played.feedback
    source = f"{method_name(models, 'checked_feedback')}, on the arguments of observe,"
    shape_checks.require_fitting_reward(source, models, policy, feedback)
    state = learner.update(fixtures.context, decided.state, policy, feedback)
    ruled_out = rounds.ruled_out(learner, state, models if is_finite else None, policy, feedback)
    misfit, number = decided.misfit, jnp.asarray(decided.round + 1)
    if fixtures.test is not None and misfit is not None:
        misfit = fixtures.test.updated(models, misfit, policy, feedback, number)
    return Learned(state, misfit, number), ruled_out


@partial(jax.jit, static_argnums=0)
def replay(
    is_finite: bool, fixtures: Fixtures, learned: Learned, log: Played, count: Int[Array, ""]
) -> tuple[Learned, Float[Array, "*outputs"], Bool[Array, ""]]:
    """Learns from the first `count` rounds of a log, or up to one that every model rules out.

    Returns:
        What is then known, the sum of those rounds' outputs, and whether the last was ruled out.
    """
    learned = rounds.strongly_typed(learned)

    def step(loop: tuple[Learned, Array, Array]) -> tuple[Learned, Array, Array]:
        before, output, _ = loop
        played = jax.tree.map(lambda leaf: leaf[before.round - learned.round], log)
        decision, state = _decision(fixtures, before.state, played.shown)
        after, ruled_out = learn(is_finite, fixtures, before._replace(state=state), played)
        checked_state(shape_checks.update_name(fixtures.learner), after.state, before.state)
        return like(before, after), output + decision.output, ruled_out

    shown = jax.tree.map(lambda leaf: leaf[0], log.shown)
    output = jax.eval_shape(_decision, fixtures, learned.state, shown)[0].output
    return jax.lax.while_loop(
        lambda loop: (loop[0].round < learned.round + count) & ~loop[2],
        step,
        (learned, jnp.zeros(output.shape), jnp.bool_(False)),
    )


def _uniform(fixtures: Fixtures, learned: Learned, number: Int[Array, ""]) -> Float[Array, ""]:
    """Returns what picks the policy of one of the round's draws. The first is that of `jd.run`."""
    first, key = rounds.round_draws(jnp.asarray(fixtures.seed), jnp.asarray(learned.round + 1))
    return jnp.where(number == 0, first, jax.random.uniform(jax.random.fold_in(key, number)))


def _decision(fixtures: Fixtures, state: PyTree, shown: Context | None) -> tuple[Decision, PyTree]:
    learner = fixtures.learner
    acted = rounds.act_once(learner, fixtures.context, seeing(learner, state, shown))
    decision, state = shape_checks.checked_decision(learner, acted, fixtures.models.shape[1])
    return fixtures.deployment.floored(learner, decision, shown), state
