"""A belief about a finite class: an estimator's weights on its models."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int, Key, PyTree

from jaxdec.core import checks
from jaxdec.core.arithmetic import draw_index
from jaxdec.core.struct import STATIC
from jaxdec.estimators.base import Estimator, first_belief, next_belief
from jaxdec.learners.base import prior_weights
from jaxdec.learners.beliefs.base import Belief, Candidates, View, noise_of, with_policies_of
from jaxdec.learners.beliefs.tables import Tables, evenly
from jaxdec.learners.decision import Decision
from jaxdec.models.arguments import required_form
from jaxdec.models.bandits.duels import Duels
from jaxdec.models.base import ModelClass
from jaxdec.models.continuous.distributions import upper_quantiles
from jaxdec.models.mdps.tabular import TabularMDP
from jaxdec.models.records import Feedback
from jaxdec.objectives.divergence import Target
from jaxdec.objectives.goals.base import Goal

# Sorting a table of values holds about so many bytes for each entry.
_SORTING_BYTES = 32


@dataclass(frozen=True)
class WeightsView(View):
    """`has_own_policies` says that the rule's decisions bring their MDP policies."""

    tables: Tables = field(kw_only=True)
    weights: Float[Array, " models"]
    log_weights: Callable[[], Float[Array, " models"]]
    has_own_policies: bool

    @property
    def available(self) -> Bool[Array, " policies"]:
        return jnp.ones(self.tables.models.shape[1], bool)

    @property
    def noise(self) -> Float[Array, ""]:
        return noise_of(self.tables.models)

    def means(self) -> Float[Array, " policies"]:
        return self.tables.mean_over_models(self.weights)

    def deviations(self) -> Float[Array, " policies"]:
        means = self.means()
        return jnp.sqrt(self.tables.mean_over_models(self.weights, lambda x: (x - means) ** 2))

    def upper_quantiles(self, tail: Float[Array, ""]) -> Float[Array, " policies"]:
        if self.tables.values is None:  # the run was planned without such a table
            size = _SORTING_BYTES * math.prod(self.tables.models.shape)
            checks.memory("The quantiles of the values", size, "Use fewer models.")
        return upper_quantiles(self.tables.policy_values(), self.weights, tail)

    def draw(self) -> Float[Array, " policies"]:
        model = draw_index(self.weights, jax.random.uniform(self.key, dtype=self.weights.dtype))
        if self.tables.values is not None:
            return self.tables.values[model]
        return self.tables.models.take(model[None]).policy_values()[0]

    def candidates(self, count: int) -> Candidates:
        return Candidates(self.tables.models, self.weights)

    def sample(self, count: int) -> tuple[ModelClass, Float[Array, " models"]]:
        return self.tables.models, self.log_weights()

    def best_of_draw(self) -> Decision:
        best = self.tables.best_plays(self.goal)
        p = best.law_of_play(self.weights, evenly)
        if best.models.structure().form(Duels) is not None:
            # A policy against itself shows nothing, so each side gets a draw of its own.
            side = p.reshape(math.isqrt(len(p)), -1).sum(axis=1)
            p = (side[:, None] * side).ravel()
        if self.goal.separate_output:
            return Decision(p, best.law_of_output(self.weights))
        return self.decision(p)

    def decision(self, p: Float[Array, " policies"], among: ModelClass | None = None) -> Decision:
        if self.has_own_policies:
            return with_policies_of(self.tables.models if among is None else among, Decision(p, p))
        if among is not None and among is not self.tables.models:
            raise ValueError(
                "among is not the class of view.candidates, whose listed policies would be played. "
                "To play MDP policies of your own, set chooses_policies = True in your rule."
            )
        if self.goal.seeks_best_policy or not self.goal.separate_output:
            return super().decision(p)
        return Decision(p, self.tables.best_plays(self.goal).law_of_output(self.weights))


class WeightsState(NamedTuple):
    """`round` and `key` are None for a rule that never reads them."""

    belief: PyTree
    round: Float[Array, ""] | None
    key: Key[Array, ""] | None
    memory: PyTree = None

    @classmethod
    def first(cls, belief: PyTree, dtype: np.dtype, reads: Collection[str]) -> "WeightsState":
        number = jnp.ones((), dtype) if "round" in reads else None
        return cls(belief, number, jax.random.key(0) if "key" in reads else None)

    def with_key(self, key: Key[Array, ""]) -> "WeightsState":
        return self if self.key is None else self._replace(key=key)

    def for_view(self) -> tuple[Any, Any, PyTree]:
        """Returns the round's number, its key and the memory."""
        if self.key is None or self.round is None:
            return self.round, None, self.memory
        return self.round, jax.random.fold_in(self.key, self.round.astype(jnp.uint32)), self.memory

    def after(self, belief: PyTree) -> "WeightsState":
        return self._replace(belief=belief, round=None if self.round is None else self.round + 1)


class Weights(Belief):
    estimator: Estimator
    has_own_policies: bool = field(metadata=STATIC)

    def prepare(self, models: ModelClass, tabulate: Callable[[ModelClass], PyTree]) -> Tables:
        return tabulate(models)

    def init(
        self, context: Tables, prior: Float[Array, " models"] | None, reads: Collection[str]
    ) -> WeightsState:
        weights = prior_weights(context.models, prior)
        belief = first_belief(self.estimator, context.models, weights)
        return WeightsState.first(belief, weights.dtype, reads)

    def with_key(self, state: WeightsState, key: Key[Array, ""]) -> WeightsState:
        return state.with_key(key)

    def view(self, goal: Goal, context: Tables, state: WeightsState) -> WeightsView:
        logs = partial(self.estimator.log_weights, state.belief)
        seen = *state.for_view(), self.weights(state), logs, self.has_own_policies
        return WeightsView(goal, *seen, tables=context)

    def update(
        self, context: Tables, state: WeightsState, policy: Int[Array, ""], feedback: Feedback
    ) -> WeightsState:
        models = context.models
        if self.has_own_policies:  # `policy` then numbers no listed one
            models = required_form("models", models, TabularMDP, "MDPs").under_uniform_play()
            policy = jnp.zeros_like(policy)
        return state.after(next_belief(self.estimator, models, state.belief, policy, feedback))

    def round_bytes(self, context: Tables) -> int:
        return context.round_bytes()

    def weights(self, state: WeightsState) -> Float[Array, " models"]:
        return self.estimator.weights(state.belief)

    def prepare_truth(self, context: Tables, truth: ModelClass) -> Target | None:
        return context.target(truth)

    def estimation_error(
        self, context: Tables, state: WeightsState, truth: Target
    ) -> Float[Array, " policies"] | None:
        return context.errors(truth, self.weights(state))

    def in_fast_form(self, context: Tables, vectorised: bool) -> Tables:
        return context.in_fast_form(vectorised)

    def shares_tables(self, context: Tables) -> bool:
        return context.is_shared()
