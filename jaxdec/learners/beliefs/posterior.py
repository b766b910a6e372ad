"""A belief about a continuous class: that class's own posterior."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int, Key, PyTree

from jaxdec.core.arithmetic import as_float
from jaxdec.core.struct import STATIC
from jaxdec.learners.beliefs.base import (
    TABLES_PER_ROUND,
    Belief,
    Candidates,
    View,
    noise_of,
    with_policies_of,
)
from jaxdec.learners.decision import Decision, evenly_best, following
from jaxdec.models.base import ModelClass
from jaxdec.models.continuous.base import ContinuousClass
from jaxdec.models.hedges import Hedge
from jaxdec.models.records import Feedback
from jaxdec.objectives.divergence import Divergence, average_divergence
from jaxdec.objectives.goals.base import Goal

# Each draw of an MDP adds a policy as well as a model, so a round's cost grows with the square.
DRAWS_WITH_THEIR_OWN_POLICIES = 8
# Where a posterior's deviations have no formula, they are those of so many draws.
_DRAWS_FOR_DEVIATIONS = 128
_DECIDING, _UPDATING, _HEDGING = 0, 1, 2


@dataclass(frozen=True)
class PosteriorView(View):
    models: ContinuousClass
    posterior: PyTree

    @property
    def available(self) -> Bool[Array, " policies"]:
        return jnp.ones(jax.eval_shape(self.means).shape, bool)

    @property
    def noise(self) -> Float[Array, ""]:
        return noise_of(self.models.mean_model(self.posterior))

    def means(self) -> Float[Array, " policies"]:
        if self.models.fixed_policies:
            return self.models.mean_model(self.posterior).policy_values()[0]
        return self._listed().policy_values()[-1]

    def deviations(self) -> Float[Array, " policies"]:
        if (features := self.models.arm_features()) is not None:
            return self.posterior.deviations(as_float(features))
        return self._drawn_values(_DRAWS_FOR_DEVIATIONS).std(axis=0)

    def upper_quantiles(self, tail: Float[Array, ""]) -> Float[Array, " policies"]:
        if self.models.fixed_policies:
            return self.models.upper_quantiles(self.posterior, tail)
        return jnp.quantile(self._drawn_values(DRAWS_WITH_THEIR_OWN_POLICIES), 1 - tail, axis=0)

    def draw(self) -> Float[Array, " policies"]:
        return self._drawn_values(1)[0]

    def candidates(self, count: int) -> Candidates:
        models, chances = self.models.contenders(self.posterior, self.key, count)
        return Candidates(models, jnp.append(chances, 0))

    def sample(self, count: int) -> tuple[ModelClass, Float[Array, " count"]]:
        return self.models.drawn(self.posterior, self.key, count), jnp.zeros(count)

    def best_of_draw(self) -> Decision:
        draw = self.models.drawn(self.posterior, self.key, 1)
        p = evenly_best(draw.policy_values()[0])
        return self.offering(Decision(p, p), draw)

    def best_of_mean(self) -> Decision:
        policy = self.models.greedy_policy(self.posterior, self.key)
        return super().best_of_mean() if policy is None else following(policy)

    def decision(self, p: Float[Array, " policies"], among: ModelClass | None = None) -> Decision:
        if self.models.fixed_policies:
            return super().decision(p)
        return with_policies_of(self._listed() if among is None else among, Decision(p, p))

    def offering(self, decision: Decision, draws: ModelClass) -> Decision:
        """Returns `decision`, with the draws' policies if the class has no fixed ones."""
        return decision if self.models.fixed_policies else with_policies_of(draws, decision)

    def _listed(self) -> ModelClass:
        """Returns the draws whose best policies are this round's list, and then the mean."""
        draws = self.models.drawn(self.posterior, self.key, DRAWS_WITH_THEIR_OWN_POLICIES)
        return self.models.with_mean(self.posterior, draws)

    def _drawn_values(self, count: int) -> Float[Array, "draws policies"]:
        if self.models.fixed_policies:
            return self.models.drawn(self.posterior, self.key, count).policy_values()
        return self._listed().policy_values()[:-1]


class PosteriorState(NamedTuple):
    posterior: PyTree
    key: Key[Array, ""]
    round: Int[Array, ""]  # how many have been played
    memory: PyTree = None

    def key_for(self, purpose: int) -> Key[Array, ""]:
        return jax.random.fold_in(jax.random.fold_in(self.key, self.round), purpose)


class Posterior(Belief):
    """The posterior of `models`.

    Attributes:
        hedge: A flat prior under which some rounds are decided, or None.
        draws: How many models a round draws, from which its memory is estimated.
        divergence: That in which `Runs.estimation_error` is measured.
        power: To which the likelihood is raised.
    """

    models: ContinuousClass
    hedge: Hedge | None
    draws: int = field(metadata=STATIC)
    divergence: Divergence = field(metadata=STATIC)
    power: float = field(default=1, metadata=STATIC)

    def init(
        self, context: None, prior: Float[Array, " models"] | None, reads: Collection[str]
    ) -> PosteriorState:
        key = jax.random.key(0)
        return PosteriorState(self.models.prior(key), key, jnp.zeros((), jnp.uint32))

    def with_key(self, state: PosteriorState, key: Key[Array, ""]) -> PosteriorState:
        prior_key, key = jax.random.split(key)
        return state._replace(posterior=self.models.prior(prior_key), key=key)

    def view(self, goal: Goal, context: None, state: PosteriorState) -> PosteriorView:
        key, number = state.key_for(_DECIDING), state.round.astype(float) + 1
        posterior = state.posterior
        if self.hedge is not None:
            posterior = self.hedge.drawn(posterior, state.key_for(_HEDGING))
        return PosteriorView(goal, number, key, state.memory, self.models, posterior)

    def update(
        self, context: None, state: PosteriorState, policy: Int[Array, ""], feedback: Feedback
    ) -> PosteriorState:
        key = state.key_for(_UPDATING)
        posterior = self.models.updated(state.posterior, policy, feedback, key, self.power)
        return state._replace(posterior=posterior, round=state.round + 1)

    def round_bytes(self, context: None) -> int:
        key = jax.random.key(0)
        posterior = jax.eval_shape(self.models.prior, key)
        draws = jax.eval_shape(lambda found: self.models.drawn(found, key, self.draws), posterior)
        entries = sum(leaf.size for leaf in jax.tree.leaves((posterior, draws)))
        return draws.working_bytes() + 8 * TABLES_PER_ROUND * (entries + draws.shape[1] ** 2)

    def summary(self, state: PosteriorState) -> dict[str, Array]:
        return self.models.summary(state.posterior)

    def is_empty(self, state: PosteriorState) -> Bool[Array, ""]:
        return self.models.is_empty(state.posterior)

    def effective_sample_size(self, state: PosteriorState) -> Float[Array, ""] | None:
        return self.models.effective_sample_size(state.posterior)

    def prepare_truth(self, context: None, truth: ModelClass) -> ModelClass:
        return truth

    def estimation_error(
        self, context: None, state: PosteriorState, truth: ModelClass
    ) -> Float[Array, " policies"]:
        mean = self.models.mean_model(state.posterior)
        return average_divergence(self.divergence, truth, mean, jnp.ones(1), mixture=False)[0]


def draw_count(models: ContinuousClass, draws: int | None, default: int) -> int:
    """Returns how many models to draw in a round, if the user asked for `draws`."""
    usual = default if models.fixed_policies else DRAWS_WITH_THEIR_OWN_POLICIES
    return usual if draws is None else draws
