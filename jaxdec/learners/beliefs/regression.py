"""A belief about a stream of contexts: an online regression of the rewards."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple, Self, cast

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtri
from jaxtyping import Bool, Float, Int, Key, PyTree

from jaxdec.core.batching import tree_bytes
from jaxdec.core.keys import with_fresh_keys
from jaxdec.core.shapes import checked_shape, checked_state, method_name
from jaxdec.learners.beliefs.base import Belief, Candidates, View
from jaxdec.models.bandits.gaussian import UnboundedGaussian
from jaxdec.models.records import Feedback
from jaxdec.models.streams.base import Context, Units, blank_context
from jaxdec.objectives.dec import REGRET
from jaxdec.objectives.goals.base import Goal
from jaxdec.oracles.base import Oracle

# The error of the predictions starts as if one round had been missed by half the range.
_FIRST_SQUARED_ERROR = 0.25
# A round holds about so many copies of the oracle's state.
_COPIES_PER_ROUND = 4


@dataclass(frozen=True)
class RegressionView(View):
    """An oracle's predictions for one context.

    Attributes:
        features: The context, standardised.
        squared_error: That of the oracle's predictions, summed so far.
        reward_span: The width of the range of rewards, in the user's units.
    """

    oracle: Oracle
    fit: PyTree
    features: Float[Array, "*arms d"]
    offered: Bool[Array, " arms"]
    squared_error: Float[Array, ""]
    reward_span: Float[Array, ""]

    @property
    def available(self) -> Bool[Array, " arms"]:
        return self.offered

    @property
    def noise(self) -> Float[Array, ""]:
        return jnp.sqrt(self.squared_error / self.round)

    def gaps(self, scores: Float[Array, " arms"]) -> Float[Array, " arms"]:
        return super().gaps(jnp.where(self.available, scores, -jnp.inf))

    def means(self) -> Float[Array, " arms"]:
        return self._checked("predict", self.oracle.predict(self.fit, self.features))

    def members(self) -> Float[Array, "members arms"] | None:
        members = self.oracle.members(self.fit, self.features)
        return None if members is None else self._checked("members", members, None)

    def deviations(self) -> Float[Array, " arms"]:
        found = self.oracle.deviations(self.fit, self.features, self.noise)
        return self._checked("deviations", found)

    def upper_quantiles(self, tail: Float[Array, ""]) -> Float[Array, " arms"]:
        return self.means() - ndtri(tail) * self.deviations()

    def draw(self) -> Float[Array, " arms"]:
        return self._drawn(self.key)

    def candidates(self, count: int) -> Candidates:
        means = jax.vmap(self._drawn)(jax.random.split(self.key, count))
        # An arm that is not on offer is best in none of them.
        means = jnp.where(self.available, means, means.min(axis=1, keepdims=True) - 1)
        return Candidates(UnboundedGaussian(means, self.noise), jnp.full(count, 1 / count))

    def _drawn(self, key: Key[Array, ""]) -> Float[Array, " arms"]:
        return self._checked("draw", self.oracle.draw(self.fit, self.features, self.noise, key))

    def _checked(self, method: str, returned: Array | None, *axes: None) -> Array:
        if returned is None and method != "predict":
            raise ValueError(
                f"oracle is a {type(self.oracle).__name__} that offers no {method}, which this "
                "learner needs. Use jd.oracles.Ridge or an ensemble of networks, or use SquareCB."
            )
        shape, source = (*axes, len(self.available)), method_name(self.oracle, method)
        return jnp.asarray(checked_shape(source, returned, shape, "a number for each arm"), float)


class RegressionState(NamedTuple):
    fit: PyTree
    context: Context
    squared_error: Float[Array, ""]  # summed so far
    round: Int[Array, ""]  # how many have been observed
    key: Key[Array, ""]
    memory: PyTree = None


class Regression(Belief):
    units: Units
    oracle: Oracle = cast(Oracle, None)

    def using(self, oracle: Oracle) -> Self:
        return self.replace(oracle=oracle)

    def init(
        self, context: None, prior: Float[Array, " models"] | None, reads: Collection[str]
    ) -> RegressionState:
        key, error = jax.random.key(0), jnp.asarray(_FIRST_SQUARED_ERROR)
        blank = blank_context(self.units)
        return RegressionState(self._first_fit(key), blank, error, jnp.zeros((), jnp.uint32), key)

    def with_key(self, state: RegressionState, key: Key[Array, ""]) -> RegressionState:
        oracle_key, key = jax.random.split(key)
        return state._replace(fit=self._first_fit(oracle_key), key=key)

    def with_fresh_key(self, state: RegressionState, number: Int[Array, ""]) -> RegressionState:
        # The keys in an oracle's fit may stand for fixed things, such as its random features.
        return state._replace(key=with_fresh_keys(state.key, number))

    def with_context(self, state: RegressionState, shown: Context) -> RegressionState:
        return state._replace(context=shown)

    def view(self, goal: Goal, context: None, state: RegressionState) -> RegressionView:
        return RegressionView(
            goal,
            state.round.astype(float) + 1,
            jax.random.fold_in(state.key, state.round),
            state.memory,
            self.oracle,
            state.fit,
            self.units.standardised(state.context.features),
            jnp.asarray(state.context.available),
            state.squared_error,
            jnp.asarray(self.units.reward_span),
        )

    def update(
        self, context: None, state: RegressionState, policy: Int[Array, ""], feedback: Feedback
    ) -> RegressionState:
        view = self.view(REGRET, None, state)
        reward = (feedback.reward - self.units.least_reward) / self.units.reward_span
        fit = self.oracle.update(state.fit, view.features, policy, reward)
        return state._replace(
            fit=checked_state(method_name(self.oracle, "update"), fit, state.fit),
            squared_error=state.squared_error + (reward - view.means()[policy]) ** 2,
            round=state.round + 1,
        )

    def round_bytes(self, context: None) -> int:
        return _COPIES_PER_ROUND * tree_bytes(_first_round.eval_shape(self)[0])

    def is_ensemble(self) -> bool:
        return _first_round.eval_shape(self)[1] is not None

    def _first_fit(self, key: Key[Array, ""]) -> PyTree:
        return self.oracle.init(key, jnp.zeros(self.units.feature_shape), self.units.arms)


@jax.jit
def _first_round(belief: Regression) -> tuple[PyTree, Float[Array, "members arms"] | None]:
    """The oracle's first state and its members. It is jitted so that their shapes are cached."""
    state = belief.init(None, None, ())
    return state.fit, belief.view(REGRET, None, state).members()
