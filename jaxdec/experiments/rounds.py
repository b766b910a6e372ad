"""The compiled part of a run: a stretch of rounds for a group of lanes."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxdec.core.arithmetic import dot, draw_index
from jaxdec.core.batching import Plan
from jaxdec.core.struct import map_unshared
from jaxdec.experiments.environment import Environment, FixedModel
from jaxdec.learners.base import Learner
from jaxdec.models.arguments import working_bytes
from jaxdec.models.base import Feedback, ModelClass


class Setup(NamedTuple):
    """What all lanes share. The learner's batched parameters are filled in for each lane."""

    learner: Learner
    models: ModelClass
    context: Any
    prior: Any
    truths: ModelClass | Environment


class Lane(NamedTuple):
    """One seed at one setting of the learner's parameters."""

    parameters: list[Any]
    seed: Any
    truth: Any


class Truth(NamedTuple):
    """What a lane works out once about a truth that is one fixed model."""

    environment: FixedModel
    losses: Any
    for_errors: Any


class Carry(NamedTuple):
    learner: Any
    environment: Any
    advantage: Array  # summed so far, of each fixed policy over the learner
    output: Array  # summed so far
    upper: Array  # summed so far


def prepare(learner: Learner, models: ModelClass, rounds: Any) -> tuple[ModelClass, Any, int]:
    """The class ready to query, the learner's context, and the memory of one lane."""
    if learner.prepares_outside_jax:
        context = learner.prepare(models, rounds)
        return (
            models.prepare(),
            context,
            working_bytes(models, context, learner.solver_bytes(context)),
        )
    _, layout = _prepare.eval_shape(learner, models, rounds)
    lane_bytes = working_bytes(models, layout, learner.solver_bytes(layout))
    prepared, context = _prepare(learner, models, rounds)
    return prepared, context, lane_bytes


@jax.jit
def _prepare(learner: Learner, models: ModelClass, rounds: Any) -> tuple[ModelClass, Any]:
    models = models.prepare()
    return models, learner.prepare(models, rounds)


@partial(jax.jit, static_argnums=0)
def begin(plan: Plan, setup: Setup, lanes: Lane, active: Array) -> tuple[Truth | None, Carry]:
    """Each lane's truth, and its state before the first round."""

    def one_lane(lane: Lane) -> tuple[Truth | None, Carry]:
        learner, environment, truth = _learner(setup, lane), setup.truths, None
        if not isinstance(environment, Environment):
            model = environment.take(lane.truth[None]).prepare()
            environment = FixedModel(model, model.policy_values()[0])
            losses = learner.goal.losses(setup.models, model)
            truth = Truth(environment, losses, learner.prepare_truth(setup.context, model))
        state = learner.init(setup.context, setup.prior)
        decision, _ = jax.eval_shape(type(learner).act, learner, setup.context, state)
        world = environment.init(_round_key(lane.seed, 0))
        policies = 1 if _is_scored_by_goal(learner, truth) else decision.p.shape[0]
        carry = Carry(
            state, world, jnp.zeros(policies), jnp.zeros(decision.output.shape), jnp.zeros(())
        )
        return truth, jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.asarray(leaf).dtype), carry)

    return plan.map(one_lane, lanes, active)


@partial(jax.jit, static_argnums=(0, 1, 2))
def advance(
    plan: Plan,
    record: tuple[str, ...],
    capacity: int,
    setup: Setup,
    lanes: Lane,
    truths: Truth | None,
    carries: Carry,
    counts: Array,
) -> tuple[Carry, dict[str, Array]]:
    """Play some rounds. `counts` is (lanes in use, rounds already played, rounds to play).

    Each record has `capacity` rows for each lane, of which the first are filled.
    """
    active, done, length = counts

    def one_lane(arguments: tuple[Lane, Truth | None, Carry]) -> tuple[Carry, dict[str, Array]]:
        lane, truth, carry = arguments
        learner = _learner(setup, lane)
        environment: Any = setup.truths if truth is None else truth.environment
        # Generating random bits one round at a time would cost more than a small round does.
        uniforms, keys = jax.vmap(partial(round_draws, lane.seed))(done + 1 + jnp.arange(capacity))
        noises = uniforms, jax.vmap(environment.draw_noise)(keys)
        play = jax.jit(partial(_play_round, record, learner, setup, environment, truth))

        def play_at(index: Any, carry: Carry) -> tuple[Carry, dict[str, Array]]:
            return play(carry, done + 1 + index, jax.tree.map(lambda leaf: leaf[index], noises))

        # One row a round is one write, whereas each field by itself would be many.
        def step(index: Array, state: tuple[Carry, Array]) -> tuple[Carry, Array]:
            carry, fields = play_at(index, state[0])
            row = jnp.concatenate([fields[name].ravel() for name in layout], dtype=float)
            return carry, jax.lax.dynamic_update_index_in_dim(state[1], row, index, 0)

        _, layout = jax.eval_shape(play_at, length, carry)
        sizes = [math.prod(field.shape) for field in layout.values()]
        carry, rows = jax.lax.fori_loop(0, length, step, (carry, jnp.zeros((capacity, sum(sizes)))))
        columns = jnp.split(rows, np.cumsum(sizes[:-1]), axis=1)
        return carry, {
            name: values.reshape(capacity, *field.shape).astype(field.dtype)
            for (name, field), values in zip(layout.items(), columns, strict=True)
        }

    return plan.map(one_lane, (lanes, truths, carries), active)


def _play_round(
    record: tuple[str, ...],
    learner: Learner,
    setup: Setup,
    environment: Environment,
    truth: Truth | None,
    carry: Carry,
    number: Array,
    noise: tuple[Array, Any],
) -> tuple[Carry, dict[str, Array]]:
    context = setup.context
    decision, state = learner.act(context, carry.learner)
    policy = draw_index(decision.p, noise[0])
    world, feedback = environment.step(carry.environment, policy, noise[1])
    state = learner.update(context, state, policy, feedback)

    if truth is not None and _is_scored_by_goal(learner, truth):
        judged = decision.output if learner.goal.separate_output else decision.p
        advantage = carry.advantage + learner.goal.suboptimality(truth.losses, judged)
    else:
        values = environment.values(carry.environment)
        if values.shape != decision.p.shape:
            raise ValueError(
                f"truth.values returned shape {values.shape}, but must return one value for each "
                f"of the class's {len(decision.p)} policies."
            )
        advantage = carry.advantage + (values - dot(decision.p, values))
    output, upper = carry.output + decision.output, carry.upper
    fields: dict[str, Any] = {"regret": advantage.max(), "played": policy}
    if truth is not None:
        fields["suboptimality"] = learner.goal.suboptimality(truth.losses, output / number)
        errors = learner.estimation_error(context, carry.learner, truth.for_errors)
        fields["estimation_error"] = None if errors is None else dot(decision.p, errors)
    if decision.upper is not None:
        upper = upper + decision.upper
        fields |= {"lower": decision.lower, "upper": decision.upper, "summed_upper": upper}
        fields["converged"] = decision.converged
    # A truth from within the class never shows what the class forbids.
    inside = isinstance(setup.truths, ModelClass) and len(setup.truths) > 1
    fields["ruled_out"] = ruled_out(
        learner, state, None if inside else setup.models, policy, feedback
    )
    extras = {"p": decision.p, "posterior": learner.posterior(carry.learner)}
    fields |= {name: extras[name] for name in record}
    kept = {name: value for name, value in fields.items() if value is not None}
    return Carry(state, world, advantage, output, upper), kept


def ruled_out(
    learner: Learner, state: Any, models: ModelClass | None, policy: Array, feedback: Feedback
) -> Array:
    """Whether the updated learner has no model left, or none of `models` allows the feedback."""
    weights = learner.posterior(state)
    possible = jnp.bool_(True) if weights is None else weights.max() > 0
    if models is not None:
        possible &= models.log_likelihood(policy, feedback).max() > -jnp.inf
    return ~possible


def _is_scored_by_goal(learner: Learner, truth: Truth | None) -> bool:
    """Whether regret is the goal's own sub-optimality, summed, instead of lost reward."""
    if truth is None:
        return False
    return not learner.goal.separate_output or bool(truth.environment.model.missing_rewards())


def _learner(setup: Setup, lane: Lane) -> Learner:
    parameters = iter(lane.parameters)
    return map_unshared(lambda _: next(parameters), setup.learner)


def _round_key(seed: Array, number: Any) -> Array:
    return jax.random.fold_in(jax.random.key(seed, impl="threefry2x32"), number)


def round_draws(seed: Array, number: Array) -> tuple[Array, Array]:
    """The uniform number that picks a round's policy, and the environment's key."""
    policy_key, environment_key = jax.random.split(_round_key(seed, number))
    return jax.random.uniform(policy_key), environment_key
