"""The other side of a simulated round: what pays the learner, and how its regret is counted."""

from abc import ABC, abstractmethod
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int, Key, PyTree

from jaxdec.core.arithmetic import dot
from jaxdec.core.struct import Struct
from jaxdec.core.types import Tensor
from jaxdec.learners.base import Learner
from jaxdec.learners.decision import Decision
from jaxdec.models.base import ModelClass
from jaxdec.models.mdps.tabular import TabularMDP
from jaxdec.models.records import Feedback
from jaxdec.models.streams.base import Context, Offer, Stream
from jaxdec.objectives.goals.base import Goal
from jaxdec.rounds import shape_checks
from jaxdec.rounds.environment import Environment, FixedModel
from jaxdec.rounds.round import Setup, round_draws


class Noise(NamedTuple):
    """One round's random draws: what picks the policy, the environment's, and a stream's."""

    uniform: Float[Array, ""]
    environment: PyTree = None
    offer: Offer | None = None

    @property
    def shown(self) -> Context | None:
        return None if self.offer is None else self.offer.context


class Means(NamedTuple):
    """The regret and the output of a run, for each round so far."""

    regret: Float[Array, ""]
    output: Float[Array, "*outputs"]


class World(Struct, ABC):
    """The truth of one run."""

    @abstractmethod
    def environment(self, noise: Noise, decision: Decision) -> Environment:
        """Returns what plays this round."""

    @abstractmethod
    def noises(self, seed: Int[Tensor, ""], numbers: Int[Array, " rounds"]) -> Noise:
        """Returns the random draws of the rounds with these numbers.

        Generating random bits one round at a time would cost more than a small round does.
        """

    def first_state(self, key: Key[Array, ""]) -> PyTree:
        return None

    def allows(self, noise: Noise, p: Float[Array, " policies"]) -> Bool[Array, ""] | bool:
        return True

    def require_scorable(self, learner: Learner, decision: Decision) -> None:
        """Refuses a decision whose output has the wrong shape."""

    def losses(
        self, goal: Goal, decision: Decision, values: Float[Array, " policies"]
    ) -> Float[Array, " rivals"]:
        """Returns how far the decision falls behind each rival. Regret is the largest sum."""
        return values - dot(decision.p, values)

    def scores(
        self, setup: Setup, state: PyTree, decision: Decision, mean: Means
    ) -> dict[str, Array]:
        """Returns the round's other fields of `Runs`. `state` is the learner's before it."""
        return {}


class Changing(World):
    """An environment, whose regret is against the best fixed policy in hindsight."""

    truth: Environment

    def environment(self, noise: Noise, decision: Decision) -> Environment:
        return self.truth

    def noises(self, seed: Int[Tensor, ""], numbers: Int[Array, " rounds"]) -> Noise:
        uniforms, keys = jax.vmap(partial(round_draws, seed))(numbers)
        return Noise(uniforms, jax.vmap(self.truth.draw_noise)(keys))

    def first_state(self, key: Key[Array, ""]) -> PyTree:
        return self.truth.init(key)


class OneModel(Changing):
    """One model, under the class's list of policies.

    Attributes:
        table: The goal's losses in this model.
        for_errors: What the learner's `prepare_truth` returned.
    """

    truth: FixedModel
    table: PyTree
    for_errors: PyTree

    @classmethod
    def of(cls, setup: Setup, model: ModelClass) -> World:
        learner, fixed = setup.learner, FixedModel(model, model.policy_values()[0])
        if not setup.has_fixed_policies:
            mdp = model.structure().form(TabularMDP)
            assert mdp is not None
            return AnyPolicy(fixed, mdp.optimal_value())
        table = learner.goal.losses(setup.models, model)
        return cls(fixed, table, learner.prepare_truth(setup.context, model))

    def require_scorable(self, learner: Learner, decision: Decision) -> None:
        shape_checks.require_scorable_output(learner, decision, self.table)

    def losses(
        self, goal: Goal, decision: Decision, values: Float[Array, " policies"]
    ) -> Float[Array, " rivals"]:
        if goal.separate_output and not self.truth.model.structure().missing_values:
            return super().losses(goal, decision, values)
        judged = decision.output if goal.separate_output else decision.p
        return jnp.reshape(goal.suboptimality(self.table, jnp.asarray(judged)), 1)

    def scores(
        self, setup: Setup, state: PyTree, decision: Decision, mean: Means
    ) -> dict[str, Array]:
        learner = setup.learner
        fields = {"suboptimality": learner.goal.suboptimality(self.table, mean.output)}
        if (errors := learner.estimation_error(setup.context, state, self.for_errors)) is not None:
            shape_checks.checked_errors(learner, errors, len(decision.p))
            fields["estimation_error"] = dot(decision.p, errors)
        return fields


class AnyPolicy(Changing):
    """One MDP, under the policies that each decision brings."""

    truth: FixedModel
    best_value: Float[Array, ""]

    def environment(self, noise: Noise, decision: Decision) -> Environment:
        if decision.policies is None:
            return self.truth
        model = self.truth.model.replace(policies=decision.policies)
        return FixedModel(model, model.policy_values()[0])

    def losses(
        self, goal: Goal, decision: Decision, values: Float[Array, " policies"]
    ) -> Float[Array, " 1"]:
        return dot(decision.p, (self.best_value - values).clip(0))[None]

    def scores(
        self, setup: Setup, state: PyTree, decision: Decision, mean: Means
    ) -> dict[str, Array]:
        return {"suboptimality": mean.regret}


class Contexts(World):
    """A stream, whose regret is against the best arm for each context."""

    stream: Stream

    def environment(self, noise: Noise, decision: Decision) -> Environment:
        assert noise.offer is not None
        return _OfferedRound(noise.offer)

    def noises(self, seed: Int[Tensor, ""], numbers: Int[Array, " rounds"]) -> Noise:
        uniforms, keys = jax.vmap(partial(round_draws, seed))(numbers)
        return Noise(uniforms, offer=jax.vmap(partial(self.stream.offer, seed))(numbers, keys))

    def allows(self, noise: Noise, p: Float[Array, " arms"]) -> Bool[Array, ""]:
        """Whether the round's means are finite, and `p` keeps to the arms on offer."""
        assert noise.offer is not None
        return jnp.where(
            noise.offer.context.available, jnp.isfinite(noise.offer.means), p == 0
        ).all()

    def losses(
        self, goal: Goal, decision: Decision, values: Float[Array, " arms"]
    ) -> Float[Array, " 1"]:
        return dot(decision.p, values.max() - values)[None]

    def scores(
        self, setup: Setup, state: PyTree, decision: Decision, mean: Means
    ) -> dict[str, Array]:
        return {"suboptimality": mean.regret}


class _OfferedRound(Environment):
    """An arm that is not on offer is worth no more than the worst that is."""

    offer: Offer

    def init(self, key: Key[Array, ""]) -> None:
        return None

    def values(self, state: None) -> Float[Array, " arms"]:
        means, available = self.offer.means, self.offer.context.available
        return jnp.where(available, means, jnp.where(available, means, jnp.inf).min())

    def step(self, state: None, policy: Int[Array, ""], key: PyTree) -> tuple[None, Feedback]:
        return None, Feedback(None, self.offer.rewards[policy])
