"""The compiled parts of a run that every engine uses: preparing, beginning, and one round."""

import math
from dataclasses import field
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int, Key, PyTree

from jaxdec.core.arithmetic import dot, draw_index
from jaxdec.core.batching import Footprint
from jaxdec.core.forwarding import ForwardingJit
from jaxdec.core.keys import without_keys
from jaxdec.core.resources import Resources
from jaxdec.core.shapes import checked_pair, checked_shape, checked_state, method_name
from jaxdec.core.struct import STATIC, Struct, map_unshared
from jaxdec.core.types import Tensor
from jaxdec.estimators.base import log_likelihoods
from jaxdec.experiments import shape_checks
from jaxdec.experiments.field.deployment import Backlog, Deployment, Played, seeing
from jaxdec.experiments.truths.environment import Environment, FixedModel
from jaxdec.experiments.truths.offers import OfferedRound
from jaxdec.learners.base import Learner
from jaxdec.learners.capabilities import Rounds
from jaxdec.learners.core import Decision
from jaxdec.models.arguments import checked_footprint
from jaxdec.models.base import Feedback, ModelClass
from jaxdec.models.continuous.base import ContinuousClass
from jaxdec.models.misfit.base import MisfitState, MisfitTest
from jaxdec.models.streams.base import Offer, Stream, blank_context

Columns = tuple[tuple[str, tuple[int, ...], np.dtype], ...]

# A learner's p may be off by this much, as when it was computed in float32.
_SUM_SLACK = 1e-5
# A seed's keys are numbered by round. No run gets this far, so this one is the learner's alone.
_LEARNER_KEY_NUMBER = np.uint32(2**32 - 1)


class Setup(NamedTuple):
    """What all lanes share. The learner's batched parameters are filled in for each lane.

    Attributes:
        models: The learner's decision class, or the stand-in for `continuous`.
        outside: The truths that lanes number, one environment, or a stream. None stands for
            `models`.
        continuous: The learner's class, if it is infinite.
        misfit_test: The test of that class against the data, if the truth may lie outside it.
    """

    learner: Learner
    models: ModelClass
    context: PyTree
    prior: Float[Tensor, " models"]
    outside: ModelClass | Environment | Stream | None = None
    continuous: ContinuousClass | None = None
    misfit_test: MisfitTest | None = None
    deployment: Deployment = Deployment()

    @property
    def truths(self) -> ModelClass | Environment | Stream:
        return self.models if self.outside is None else self.outside

    @property
    def stream(self) -> Stream | None:
        return self.outside if isinstance(self.outside, Stream) else None


class Lane(NamedTuple):
    """One seed at one setting of the learner's parameters."""

    parameters: list[Tensor]
    seed: Int[Tensor, "*lanes"]
    truth: Int[Tensor, "*lanes"]


class Truth(NamedTuple):
    """What a lane works out once about a truth that is one fixed model."""

    environment: FixedModel
    losses: PyTree
    for_errors: PyTree  # what the learner's `prepare_truth` returned
    best_value: Float[Array, ""] | None  # over all policies, if each round offers its own

    def under(self, policies: Float[Tensor, "policies ..."]) -> "Truth":
        """Returns this truth with the policies that one round offers."""
        assert self.best_value is not None
        model = self.environment.model.replace(policies=policies)
        values = model.policy_values()[0]
        losses = (self.best_value - values).clip(0)[None, None]
        return self._replace(environment=FixedModel(model, values), losses=losses)


class Carry(NamedTuple):
    """What a lane carries from one round to the next."""

    learner: PyTree
    environment: PyTree
    advantage: Float[Array, " policies"]  # summed so far, of each fixed policy over the learner
    output: Float[Array, "*outputs"]  # summed so far
    upper: Float[Array, ""]  # summed so far
    misfit: MisfitState | None = None
    backlog: Backlog | None = None  # with batches or delays, where `learner` only decides

    @property
    def extras(self) -> tuple[MisfitState | None, Backlog | None]:
        """The parts whose memory the learner does not account for."""
        return self.misfit, self.backlog


class Noise(NamedTuple):
    """One round's random draws: what picks the policy, the environment's, and a stream's."""

    uniform: Float[Array, ""]
    environment: PyTree = None
    offer: Offer | None = None


class Saved(NamedTuple):
    """What a lane needs in order to resume."""

    fallback_until: Int[np.ndarray, " lanes"]  # the last round played with the solver's fallback
    carry: Carry


class Rows(Struct):
    """A row of numbers for each round: one write, whereas each field by itself would be many.

    Attributes:
        columns: The name, shape and dtype of each field in a row.
    """

    table: Float[Tensor, "*lanes rounds columns"]
    columns: Columns = field(metadata=STATIC)

    @classmethod
    def blank(cls, fields: dict[str, jax.ShapeDtypeStruct], count: int) -> "Rows":
        """Room for `count` rows of fields with these shapes and dtypes."""
        columns = tuple((name, layout.shape, layout.dtype) for name, layout in fields.items())
        return cls(jnp.zeros((count, sum(layout.size for layout in fields.values()))), columns)

    def written(self, index: Int[Array, ""], fields: dict[str, Array]) -> "Rows":
        row = jnp.concatenate([fields[name].ravel() for name, *_ in self.columns], dtype=float)
        return self.replace(table=jax.lax.dynamic_update_index_in_dim(self.table, row, index, 0))

    def fields(self, lanes: np.ndarray | slice, rounds: int) -> dict[str, np.ndarray]:
        """Returns the first rounds of some lanes, as [lanes, rounds, ...]."""
        table, found, first = np.asarray(self.table)[lanes, :rounds], {}, 0
        for name, shape, dtype in self.columns:
            values = table[..., first : (first := first + math.prod(shape))]
            found[name] = values.reshape(*table.shape[:2], *shape).astype(dtype, copy=False)
        return found


class Prepared(NamedTuple):
    models: ModelClass
    context: PyTree
    footprint: Footprint


def prepare(learner: Learner, models: ModelClass, rounds: Rounds, resources: Resources) -> Prepared:
    """Returns the class ready to query, the learner's context, and the memory they need."""
    if learner.prepares_outside_jax:
        context = learner.prepare(models, rounds)
        footprint = checked_footprint(models, context, learner.solver_bytes(context))
        return Prepared(models.prepare(), context, footprint)
    footprint = planned_footprint(learner, models, rounds)
    ready, context = _prepare(learner, resources.place_class(models), rounds)
    return Prepared(ready, context, footprint)


def planned_footprint(learner: Learner, models: ModelClass, rounds: Rounds) -> Footprint:
    """Returns the memory needed, from shapes alone, by a learner that prepares inside JAX."""
    _, layout = _prepare.eval_shape(learner, models, rounds)
    solver_bytes, streamed = learner.solver_bytes(layout), learner.streams(models)
    return checked_footprint(models, layout, solver_bytes, streamed=streamed)


@ForwardingJit
def _prepare(learner: Learner, models: ModelClass, rounds: Rounds) -> tuple[ModelClass, PyTree]:
    models = models.prepare()
    return models, learner.prepare(models, rounds)


def first_state(
    learner: Learner, context: PyTree, prior: Float[Tensor, " models"], seed: Int[Tensor, ""]
) -> PyTree:
    """Returns the learner's state before the first round, after offering it the seed's key."""
    state = learner.init(context, jnp.asarray(prior))
    return learner.with_key(state, _round_key(seed, _LEARNER_KEY_NUMBER))


def begin(setup: Setup, lane: Lane) -> tuple[Truth | None, Carry]:
    """A lane's truth, and its state before the first round."""
    learner, environment, truth = _learner(setup, lane), setup.truths, None
    if isinstance(environment, Stream):
        environment = OfferedRound(
            environment.offer(lane.seed, jnp.ones((), int), jax.random.key(0))
        )
    elif not isinstance(environment, Environment):
        model = environment.take(lane.truth[None]).prepare()
        environment = FixedModel(model, model.policy_values()[0])
        losses = learner.goal.losses(setup.models, model)
        whole = setup.continuous
        best = None if whole is None or whole.fixed_policies else whole.best_value(model)
        truth = Truth(environment, losses, learner.prepare_truth(setup.context, model), best)
    state = first_state(learner, setup.context, setup.prior, lane.seed)
    acted = jax.eval_shape(act_once, learner.without_fallback() or learner, setup.context, state)
    decision, _ = shape_checks.checked_decision(learner, acted, setup.models.shape[1])
    if truth is not None and decision.policies is None:
        shape_checks.require_scorable_output(learner, decision, truth.losses)
    environment_state = environment.init(_round_key(lane.seed, 0))
    is_one_sum = setup.stream is not None or _is_scored_by_goal(learner, truth)
    policies = 1 if is_one_sum else decision.p.shape[0]
    carry = Carry(
        state,
        environment_state,
        jnp.zeros(policies),
        jnp.zeros(decision.output.shape),
        jnp.zeros(()),
        None if setup.misfit_test is None else setup.misfit_test.start(setup.models),
    )
    if setup.deployment.waits:
        noise = environment.draw_noise(jax.random.key(0))
        stepped = environment, environment_state, setup.models, jnp.int32(0), noise
        shown = None if setup.stream is None else blank_context(setup.stream.units)
        played = Played(jnp.int32(0), jax.eval_shape(_step, *stepped)[1], shown)
        carry = carry._replace(backlog=setup.deployment.first_backlog(state, played))
    return without_keys((truth, strongly_typed(carry)))


def strongly_typed(tree: PyTree) -> PyTree:
    """Returns `tree` as arrays whose dtypes a loop cannot change."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.asarray(leaf).dtype), tree)


class RoundInputs(NamedTuple):
    """All that one lane's rounds read, inside a compiled call."""

    learner: Learner
    setup: Setup
    truth: Truth | None

    @classmethod
    def of(
        cls, setup: Setup, lane: Lane, truth: Truth | None, skip_fallback: bool
    ) -> "RoundInputs":
        learner = _learner(setup, lane)
        learner = (learner.without_fallback() or learner) if skip_fallback else learner
        return cls(learner, setup, truth)

    def environment(self, offer: Offer | None = None) -> Environment:
        """Returns what the lane plays against. For a stream, that is one round's offer."""
        if offer is not None:
            return OfferedRound(offer)
        environment = self.setup.truths if self.truth is None else self.truth.environment
        assert isinstance(environment, Environment)
        return environment

    def noises(self, seed: Int[Tensor, ""], numbers: Int[Array, " rounds"]) -> Noise:
        """Returns the random draws of the rounds with these numbers.

        Generating random bits one round at a time would cost more than a small round does.
        """
        uniforms, keys = jax.vmap(partial(round_draws, seed))(numbers)
        if (stream := self.setup.stream) is not None:
            return Noise(uniforms, offer=jax.vmap(partial(stream.offer, seed))(numbers, keys))
        return Noise(uniforms, jax.vmap(self.environment().draw_noise)(keys))

    def acting_state(self, carry: Carry, noise: Noise) -> PyTree:
        """Returns the state from which the learner decides, with the round's context in it."""
        return seeing(self.learner, carry.learner, noise.offer and noise.offer.context)


@jax.jit
def act_once(learner: Learner, context: PyTree, state: PyTree) -> tuple[Decision, PyTree]:
    """Returns what `learner.act` does. It is jitted, so that all its callers share one trace."""
    return learner.act(context, state)


@partial(jax.jit, static_argnums=0)
def play_decision(
    record: tuple[str, ...],
    inputs: RoundInputs,
    carry: Carry,
    acted: tuple[Decision, PyTree],
    number: Int[Array, ""],
    noise: Noise,
) -> tuple[Carry, dict[str, Array]]:
    """The rest of a round, after the learner has `acted`: its next state, and what to record."""
    (learner, setup, truth), (decision, state) = inputs, acted
    context, environment = setup.context, inputs.environment(noise.offer)
    shown = None if noise.offer is None else noise.offer.context
    improper = ~is_distribution(jnp.asarray(decision.p))
    if noise.offer is not None:
        improper |= ~OfferedRound(noise.offer).allows(jnp.asarray(decision.p))
    decision = setup.deployment.floored(learner, decision, shown)
    if truth is not None and decision.policies is not None:
        truth = truth.under(decision.policies)
        environment = truth.environment
    policy = draw_index(jnp.asarray(decision.p), noise.uniform)
    values = environment.values(carry.environment)
    source, meaning = method_name(environment, "values"), "one value for each policy"
    checked_shape(source, values, decision.p.shape, meaning)
    environment_state, feedback = _step(
        environment, carry.environment, setup.models, policy, noise.environment
    )
    learned = learner.update(context, state, policy, feedback)
    state, backlog = checked_state(shape_checks.update_name(learner), learned, carry.learner), None
    if carry.backlog is not None:
        played = Played(policy, feedback, shown)
        state, backlog = setup.deployment.after(
            learner, context, carry.learner, carry.backlog, played, number
        )
        learned = backlog.learner

    if shown is not None:
        advantage = carry.advantage + dot(decision.p, values.max() - values)
    elif truth is not None and _is_scored_by_goal(learner, truth):
        judged = decision.output if learner.goal.separate_output else decision.p
        advantage = carry.advantage + learner.goal.suboptimality(truth.losses, jnp.asarray(judged))
    else:
        advantage = carry.advantage + (values - dot(decision.p, values))
    output, upper = carry.output + decision.output, carry.upper
    fields: dict[str, ArrayLike | None] = {"regret": advantage.max(), "played": policy}
    if decision.policies is not None or shown is not None:
        fields["suboptimality"] = advantage.max() / number
    elif truth is not None:
        fields["suboptimality"] = learner.goal.suboptimality(truth.losses, output / number)
        errors = learner.estimation_error(context, carry.learner, truth.for_errors)
        if errors is not None:
            shape_checks.checked_errors(learner, errors, len(decision.p))
            fields["estimation_error"] = dot(decision.p, errors)
    if decision.upper is not None:
        upper = upper + decision.upper
        fields |= {"lower": decision.lower, "upper": decision.upper, "summed_upper": upper}
        fields["converged"] = decision.converged
    # A truth from within the class never shows what it forbids, and a stand-in forbids too much.
    may_forbid = setup.outside is not None and setup.continuous is None and shown is None
    fields["ruled_out"] = ruled_out(
        learner, learned, setup.models if may_forbid else None, policy, feedback
    )
    fields["effective_sample_size"] = learner.effective_sample_size(carry.learner)
    fields["improper"] = improper
    posterior = learner.posterior(carry.learner)
    extras = {"p": decision.p, "posterior": posterior, "gamma": decision.gamma}
    if "reward" in record:
        extras["reward"] = _total_reward(feedback)
    fields |= {name: extras[name] for name in record}
    kept = {name: jnp.asarray(value) for name, value in fields.items() if value is not None}
    misfit = carry.misfit
    if setup.misfit_test is not None and misfit is not None:
        misfit = setup.misfit_test.updated(setup.models, misfit, policy, feedback, number)
    return Carry(state, environment_state, advantage, output, upper, misfit, backlog), kept


def _total_reward(feedback: Feedback) -> Float[Array, ""] | None:
    shown = [jnp.ravel(part) for part in jax.tree.leaves(feedback.reward) if jnp.size(part)]
    return jnp.concatenate(shown).sum(dtype=float) if shown else None


def _step(
    environment: Environment,
    state: PyTree,
    models: ModelClass,
    policy: Int[Array, ""],
    noise: PyTree,
) -> tuple[PyTree, Feedback]:
    """Returns what `environment.step` does, after checking its shapes."""
    source = method_name(environment, "step")
    if isinstance(environment, FixedModel):
        source = method_name(environment.model, "sample")
    stepped = environment.step(state, policy, noise)
    following, feedback = checked_pair(source, stepped, "a pair (state, feedback)")
    feedback = shape_checks.checked_feedback(source, feedback)
    shape_checks.require_fitting_reward(source, models, policy, feedback)
    return checked_state(source, following, state), feedback


def is_distribution(p: Float[Tensor, "*batch policies"]) -> Bool[Tensor, " *batch"]:
    return (p >= -_SUM_SLACK).all(axis=-1) & (abs(p.sum(axis=-1) - 1) <= _SUM_SLACK)


def ruled_out(
    learner: Learner,
    state: PyTree,
    models: ModelClass | None,
    policy: Int[Array, ""],
    feedback: Feedback,
) -> Bool[Array, ""]:
    """Whether the updated learner has no model left, or none of `models` allows the feedback."""
    possible = ~learner.has_ruled_out_all(state)
    if models is not None:
        possible &= log_likelihoods(models, policy, feedback).max() > -jnp.inf
    return ~possible


def _is_scored_by_goal(learner: Learner, truth: Truth | None) -> bool:
    """Whether regret is the goal's own sub-optimality, summed, instead of lost reward."""
    if truth is None:
        return False
    return not learner.goal.separate_output or bool(truth.environment.model.missing_values())


def _learner(setup: Setup, lane: Lane) -> Learner:
    parameters = iter(lane.parameters)
    return map_unshared(lambda _: next(parameters), setup.learner)


def _round_key(seed: Int[Tensor, ""], number: ArrayLike) -> Key[Array, ""]:
    return jax.random.fold_in(jax.random.key(seed, impl="threefry2x32"), number)


def round_draws(
    seed: Int[Tensor, ""], number: Int[Array, ""]
) -> tuple[Float[Array, ""], Key[Array, ""]]:
    """The uniform number that picks a round's policy, and the environment's key."""
    policy_key, environment_key = jax.random.split(_round_key(seed, number))
    return jax.random.uniform(policy_key), environment_key
