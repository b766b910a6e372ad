"""Playing a few episodes, in order to see what the user's code computes in them.

The first time, the episodes are played for real, and their inputs are kept. Later they are replayed
from those inputs, so one round that rounds differently cannot send the rest another way. Stored
experiments hold the outputs, so what they mean must never change.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int, PyTree

from jaxdec.core.arithmetic import draw_index
from jaxdec.core.keys import with_keys, without_keys
from jaxdec.core.struct import select
from jaxdec.estimators.base import log_likelihoods
from jaxdec.learners.base import Learner
from jaxdec.learners.decision import Decision
from jaxdec.models.records import Feedback
from jaxdec.models.streams.base import Context
from jaxdec.rounds.deployment import like
from jaxdec.rounds.round import strongly_typed
from jaxdec.rounds.simulation import Simulation, Task
from jaxdec.rounds.simulation import begin as begin_task
from jaxdec.rounds.worlds import OneModel, World
from jaxdec.storage.contents import in_library

CHUNK = 256
# A round's outputs are those of these arguments, in this order.
ARGUMENTS = ("models", "truth", "learner")
# Among those that hold code, this has a built-in learner choose the policies in place of chance.
STEERED = "steered"
# No two of its multiples point in nearly the same direction.
_GOLDEN_ANGLE = 2.399963229728653
# How far a shaken number moves, in roundings of its own type.
_SHAKE = 64

Summary = Float[Array, "3"]
"""Two weighted sums of some numbers, and the size by which their rounding is judged."""


class Inputs(NamedTuple):
    """What one round gives the user's code. A part that none of it reads is None."""

    policy: Int[Array, ""]
    noise: PyTree
    feedback: Feedback | None
    shown: Context | None


class Episode(NamedTuple):
    world: World | None
    learner: PyTree
    environment: PyTree


@partial(jax.jit, static_argnums=(0, 1))
def begin(
    code: frozenset[str], is_finite: bool, simulation: Simulation, task: Task, shake: Int[Array, ""]
) -> tuple[Episode, Float[Array, "arguments 3"]]:
    """Returns an episode before its first round, and the outputs that no round changes.

    `code` names the arguments that hold any of the user's. With a `shake` above zero, numbers move
    by a few roundings, as they might on another device.
    """
    if "models" in code or "truth" in code:
        shared = simulation.setup.models, simulation.world, simulation.truths
        models, world, truths = _shaken(shared, shake)
        setup = simulation.setup.replace(models=models)
        simulation = simulation._replace(setup=setup, world=world, truths=truths)
    own, carry = with_keys(begin_task(simulation, task))
    setup, values = simulation.for_task(task, own).setup, None
    scores: list[PyTree] = []
    if isinstance(own, OneModel):
        learner = setup.learner
        output = jnp.arange(1.0, carry.output.size + 1).reshape(carry.output.shape)
        scores.append(learner.goal.suboptimality(own.table, output / output.sum(-1)[..., None]))
        if is_finite:
            scores.append(learner.estimation_error(setup.context, carry.learner, own.for_errors))
            values = (
                None if setup.models.structure().missing_values else setup.models.policy_values()
            )
    owner = next(name for name in ARGUMENTS if name in code)
    outputs = {"models": [values], "truth": [], "learner": []}
    outputs["learner" if "learner" in code else owner] += scores
    return Episode(own, carry.learner, carry.environment), _summaries(code, outputs)


@partial(jax.jit, static_argnums=(0, 1))
def play(
    code: frozenset[str],
    is_finite: bool,
    simulation: Simulation,
    task: Task,
    episode: Episode,
    given: Inputs,
    span: tuple[Int[Array, ""], Int[Array, ""]],
    is_replay: Bool[Array, ""],
    shake: Int[Array, ""],
) -> tuple[Episode, Inputs, Float[Array, "chunk arguments 3"]]:
    """Plays `span`, a first round and a count. `given` has a row for each round of a chunk."""
    first, count = span

    def step(row: Array, loop: tuple[Episode, Inputs, Array]) -> tuple[Episode, Inputs, Array]:
        before, inputs, outputs = loop
        stored = jax.tree.map(lambda column: column[row], inputs)
        after, used, found = play_round(
            code, is_finite, simulation, task, before, first + row, shake, stored, is_replay
        )
        inputs = jax.tree.map(lambda column, entry: column.at[row].set(entry), inputs, used)
        return like(before, after), inputs, outputs.at[row].set(found)

    return jax.lax.fori_loop(
        0, count, step, (episode, given, jnp.zeros((CHUNK, len(ARGUMENTS), 3)))
    )


def play_round(
    code: frozenset[str],
    is_finite: bool,
    simulation: Simulation,
    task: Task,
    episode: Episode,
    number: Int[Array, ""],
    shake: Int[Array, ""],
    stored: Inputs | None = None,
    is_replay: Bool[Array, ""] | bool = False,
) -> tuple[Episode, Inputs, Float[Array, "arguments 3"]]:
    """Returns the episode after one round, the inputs that the round used, and its outputs."""

    def used(name: str, fresh: PyTree) -> PyTree:
        kept = None if stored is None else getattr(stored, name)
        plain = without_keys(strongly_typed(fresh))
        return fresh if kept is None else with_keys(select(is_replay, kept, plain))

    pairing = simulation.for_task(task, episode.world)
    setup, learner, noise = pairing.setup, pairing.setup.learner, pairing.noise(task.seed, number)
    state, world = _shaken((episode.learner, episode.environment), shake * number)
    outputs: dict[str, list[PyTree]] = {name: [] for name in ARGUMENTS}
    shown = used("shown", noise.shown)

    p = jnp.ones(setup.models.shape[1]) / setup.models.shape[1]
    decision, learns = Decision(p, p), "learner" in code or STEERED in code
    if learns:
        decision, state = setup.act(state, shown)
        outputs["learner"].append(_settled_part(learner, decision))
    policy = used("policy", draw_index(jnp.asarray(decision.p), noise.uniform))
    environment = pairing.world.environment(noise, decision)

    has_own_world = "models" in code or "truth" in code
    randomness = used("noise", noise.environment) if has_own_world else noise.environment
    values = environment.values(world)
    world, feedback = environment.step(world, policy, randomness)
    outputs["truth" if "truth" in code else "models"] += [values, feedback, noise.offer]
    feedback = used("feedback", feedback)
    if "models" in code and is_finite:
        outputs["models"].append(log_likelihoods(setup.models, policy, feedback))
    if learns:
        state = learner.update(setup.context, state, policy, feedback)
        outputs["learner"].append(learner.posterior(state))

    kept = Inputs(
        policy,
        randomness if has_own_world else None,
        feedback,
        shown if "learner" in code else None,
    )
    after = Episode(episode.world, state, world)
    return after, without_keys(strongly_typed(kept)), _summaries(code, outputs)


def _settled_part(learner: Learner, decision: Decision) -> PyTree:
    """A game has one value, but which of its solutions a solver finds may change with a release."""
    deciding = learner.act, getattr(learner, "decide", learner.act)
    if all(in_library(method.__module__) for method in deciding) and decision.upper is not None:
        return 1 + decision.upper  # a solve is accurate to a share of one, not of a tiny value
    return decision.p, decision.output


def _summaries(
    code: frozenset[str], outputs: dict[str, list[PyTree]]
) -> Float[Array, "arguments 3"]:
    return jnp.stack([_summary(outputs[name] if name in code else None) for name in ARGUMENTS])


def _summary(tree: PyTree) -> Summary:
    leaves = [jnp.ravel(leaf) for leaf in jax.tree.leaves(tree)]
    numbers = jnp.concatenate([jnp.zeros(0), *leaves], dtype=float)
    sizes = jnp.arcsinh(jnp.nan_to_num(numbers, nan=-700, posinf=500, neginf=-500))
    angles = _GOLDEN_ANGLE * jnp.arange(len(sizes))
    sums = (sizes * jnp.cos(angles)).sum(), (sizes * jnp.sin(angles)).sum()
    return jnp.stack([*sums, jnp.linalg.norm(sizes)])


def _shaken(tree: PyTree, shake: Int[Array, ""]) -> PyTree:
    """Whole numbers stay as they are, since counts are exact on any device."""

    def moved(leaf: Array) -> Array:
        if not jnp.issubdtype(jnp.result_type(leaf), jnp.floating):
            return leaf
        leaf = jnp.asarray(leaf)
        shares = (shake * (np.sqrt(2) + _GOLDEN_ANGLE * jnp.arange(leaf.size))) % 1
        factors = 1 - _SHAKE * jnp.finfo(leaf.dtype).eps * shares.reshape(leaf.shape)
        return jnp.where(leaf == leaf.round(), leaf, leaf * factors.astype(leaf.dtype))

    return jax.tree.map(moved, tree)
