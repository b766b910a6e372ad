"""A whole simulated round: the learner's side, the world's, and what to record."""

from functools import partial
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PyTree
from numpy.typing import ArrayLike

from jaxdec.core.arithmetic import draw_index
from jaxdec.core.keys import without_keys
from jaxdec.core.shapes import checked_pair, checked_shape, checked_state, method_name
from jaxdec.core.struct import map_unshared
from jaxdec.core.types import Tensor
from jaxdec.learners.decision import Decision
from jaxdec.models.base import ModelClass
from jaxdec.models.mdps.own_units import NormalMDP
from jaxdec.models.misfit.base import MisfitState
from jaxdec.models.records import Feedback
from jaxdec.models.streams.base import Stream
from jaxdec.rounds import shape_checks
from jaxdec.rounds.deployment import Backlog, Played
from jaxdec.rounds.environment import Environment
from jaxdec.rounds.round import (
    Learned,
    Setup,
    has_proper_policies,
    is_distribution,
    round_key,
    strongly_typed,
)
from jaxdec.rounds.worlds import Changing, Contexts, Means, Noise, OneModel, World


class Task(NamedTuple):
    """One seed at one setting of the learner's parameters."""

    parameters: list[Tensor]
    seed: Int[Tensor, "*tasks"]
    truth: Int[Tensor, "*tasks"]


class Carry(NamedTuple):
    """What a task carries from one round to the next."""

    learner: PyTree
    environment: PyTree
    advantage: Float[Array, " rivals"]  # summed so far, of each rival over the learner
    output: Float[Array, "*outputs"]  # summed so far
    upper: Float[Array, ""]  # summed so far
    misfit: MisfitState | None = None
    backlog: Backlog | None = None  # with batches or delays, where `learner` only decides
    tally: Float[Tensor, " entries"] | None = None  # for the regret certificate

    @property
    def extras(self) -> PyTree:
        """The parts whose memory the learner does not account for."""
        return self.misfit, self.backlog, self.tally


class Saved(NamedTuple):
    """What a task needs in order to resume."""

    fallback_until: Int[np.ndarray, " tasks"]  # the last round played with the solver's fallback
    carry: Carry


class Simulation(NamedTuple):
    """What all of a job's tasks share.

    Attributes:
        world: The truth of every task, unless each has a model of its own.
        truths: The models that tasks number, if they are not the class's own.
    """

    setup: Setup
    prior: Float[Tensor, " models"]
    world: World | None = None
    truths: ModelClass | None = None

    @classmethod
    def of(cls, setup: Setup, prior: Float[Tensor, " models"], outside: object) -> "Simulation":
        """`outside` is a class of truths, an environment, a stream or None."""
        if isinstance(outside, Environment):
            return cls(setup, prior, Changing(outside))
        if isinstance(outside, Stream):
            return cls(setup, prior, Contexts(outside))
        return cls(setup, prior, None, cast(ModelClass | None, outside))

    @property
    def numbered_truths(self) -> ModelClass | None:
        """The class whose models the tasks number, if their truths are models."""
        if self.world is not None:
            return None
        return self.setup.models if self.truths is None else self.truths

    def own_world(self, task: Task) -> World | None:
        """Returns the task's world, if its truth is a model."""
        if (truths := self.numbered_truths) is None:
            return None
        model = truths.take(task.truth[None]).prepare()
        if self.truths is not None and (mdp := model.structure().form(NormalMDP)) is not None:
            model = mdp.for_seed(round_key(task.seed, 0))
        return OneModel.of(self.for_task(task, None).setup, model)

    def for_task(self, task: Task, own: World | None, skip_fallback: bool = False) -> "Pairing":
        """`own` is the world that `own_world` returned for this task."""
        parameters = iter(task.parameters)
        learner = map_unshared(lambda _: next(parameters), self.setup.learner)
        learner = (learner.without_fallback() or learner) if skip_fallback else learner
        return Pairing(self.setup.replace(learner=learner), cast(World, own or self.world))


class Pairing(NamedTuple):
    """One task's learner, and the world that it plays against."""

    setup: Setup
    world: World

    def noise(self, seed: Int[Tensor, ""], number: ArrayLike) -> Noise:
        noises = self.world.noises(seed, jnp.asarray([number]))
        return jax.tree.map(lambda leaf: leaf[0], noises)

    def step(
        self, state: PyTree, decision: Decision, noise: Noise
    ) -> tuple[PyTree, Played, Float[Array, " policies"]]:
        """Draws a policy and plays it. Returns the world's next state, the round and its values."""
        environment = self.world.environment(noise, decision)
        policy = draw_index(jnp.asarray(decision.p), noise.uniform)
        source, meaning = method_name(environment, "values"), "one value for each policy"
        values = checked_shape(source, environment.values(state), decision.p.shape, meaning)
        source = environment._stepping_method()
        stepped = environment.step(state, policy, noise.environment)
        following, feedback = checked_pair(source, stepped, "a pair (state, feedback)")
        feedback = shape_checks.checked_feedback(source, feedback)
        shape_checks.require_fitting_reward(source, self.setup.models, policy, feedback)
        return (
            checked_state(source, following, state),
            Played(policy, feedback, noise.shown),
            values,
        )


def begin(simulation: Simulation, task: Task) -> tuple[World | None, Carry]:
    """Returns a task's world, if it has one of its own, and its carry before the first round."""
    own, setup = simulation.own_world(task), simulation.for_task(task, None).setup
    # The learner without its fallback is the one that the rounds will trace.
    pairing = simulation.for_task(task, own, skip_fallback=True)
    state = setup.first_state(simulation.prior, task.seed)
    environment = pairing.world.first_state(round_key(task.seed, 0))

    def first_round() -> tuple[Array, Tensor, Played]:
        noise = pairing.noise(task.seed, 1)
        decision, _ = pairing.setup.act(state, noise.shown)
        pairing.world.require_scorable(setup.learner, decision)
        _, played, values = pairing.step(environment, decision, noise)
        return pairing.world.losses(setup.learner.goal, decision, values), decision.output, played

    losses, output, played = jax.eval_shape(first_round)
    backlog = setup.deployment.first_backlog(state, played) if setup.deployment.waits else None
    sums = jnp.zeros(losses.shape), jnp.zeros(output.shape), jnp.zeros(())
    carry = Carry(state, environment, *sums, setup.first_misfit(), backlog, setup.first_tally())
    return without_keys((own, strongly_typed(carry)))


@partial(jax.jit, static_argnums=0)
def finish_round(
    record: tuple[str, ...],
    pairing: Pairing,
    carry: Carry,
    acted: tuple[Decision, PyTree],
    number: Int[Array, ""],
    noise: Noise,
) -> tuple[Carry, dict[str, Array]]:
    """Plays the rest of a round after the learner has `acted`, and returns the fields to record."""
    (setup, world), (decision, state) = pairing, acted
    learner, p = setup.learner, jnp.asarray(decision.p)
    is_proper = is_distribution(p) & has_proper_policies(decision) & world.allows(noise, p)
    decision = setup.deployment.floored(learner, decision, noise.shown)
    environment, played, values = pairing.step(carry.environment, decision, noise)
    before = Learned(state, carry.misfit, carry.tally)
    state, misfit, tally = setup.learn(before, played, number, decision.p)
    state, backlog = setup.checked_next(state, carry.learner), carry.backlog
    if backlog is not None:
        state, backlog = setup.after_delay(carry.learner, backlog, played, number)

    advantage = carry.advantage + world.losses(learner.goal, decision, values)
    output, upper = carry.output + decision.output, carry.upper
    fields: dict[str, ArrayLike | None] = {"regret": advantage.max(), "played": played.policy}
    mean = Means(advantage.max() / number, output / number)
    fields |= world.scores(setup, carry.learner, decision, mean)
    if decision.upper is not None:
        upper = upper + decision.upper
        fields |= {"lower": decision.lower, "upper": decision.upper, "summed_upper": upper}
        fields["converged"] = decision.converged
    if (terms := learner.bound_terms(state)) is not None:
        fields |= {"summed_upper": terms.offset, "price_factor": terms.factor}
    fields["ruled_out"] = setup.is_ruled_out(state if backlog is None else backlog.learner, played)
    fields["effective_sample_size"] = learner.effective_sample_size(carry.learner)
    fields["improper"] = ~is_proper
    extras = {
        "p": decision.p,
        "posterior": learner.posterior(carry.learner),
        "gamma": decision.gamma,
    }
    if "reward" in record:
        extras["reward"] = _total_reward(played.feedback)
    fields |= {name: extras[name] for name in record}
    kept = {name: jnp.asarray(value) for name, value in fields.items() if value is not None}
    return Carry(state, environment, advantage, output, upper, misfit, backlog, tally), kept


def _total_reward(feedback: Feedback) -> Float[Array, ""] | None:
    shown = [jnp.ravel(part) for part in jax.tree.leaves(feedback.reward) if jnp.size(part)]
    return jnp.concatenate(shown).sum(dtype=float) if shown else None
