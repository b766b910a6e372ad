"""How a learner plays a stream of contexts: through a regression oracle."""

from abc import abstractmethod
from dataclasses import KW_ONLY, field
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int, Key, PyTree

from jaxdec.core import checks
from jaxdec.core.arithmetic import normalise
from jaxdec.core.batching import tree_bytes
from jaxdec.core.keys import with_fresh_keys
from jaxdec.core.shapes import checked_shape, checked_state, method_name
from jaxdec.core.struct import SHARED
from jaxdec.learners.base import Learner, require_inherited_rounds
from jaxdec.learners.capabilities import Rounds
from jaxdec.learners.core import Decision
from jaxdec.models.base import Feedback, ModelClass
from jaxdec.models.continuous.base import ContinuousClass
from jaxdec.models.streams.base import Context, Stream, blank_context
from jaxdec.models.streams.units import Units
from jaxdec.oracles.base import Oracle
from jaxdec.oracles.ridge import Ridge

# The error of the predictions starts as if one round had been missed by half the range.
_FIRST_SQUARED_ERROR = 0.25
# A round holds about so many copies of the oracle's state.
_COPIES_PER_ROUND = 4


class Forecast(NamedTuple):
    """What a rule may use in one round. Rewards are shares of their range.

    Attributes:
        features: The context, standardised.
        noise: The root of the mean squared error of the oracle's predictions so far.
        round: One more than the number of rounds observed.
        key: For this round's draws.
        reward_span: The width of the range of rewards, in the user's units.
    """

    oracle: Oracle
    fit: PyTree
    features: Float[Array, "*arms d"]
    available: Bool[Array, " arms"]
    noise: Float[Array, ""]
    round: Float[Array, ""]
    key: Key[Array, ""]
    reward_span: Float[Array, ""]

    def means(self) -> Float[Array, " arms"]:
        return self._checked("predict", self.oracle.predict(self.fit, self.features))

    def members(self) -> Float[Array, "members arms"] | None:
        members = self.oracle.members(self.fit, self.features)
        return None if members is None else self._checked("members", members, None)

    def deviations(self) -> Float[Array, " arms"]:
        found = self.oracle.deviations(self.fit, self.features, self.noise)
        return self._checked("deviations", found)

    def draw(self) -> Float[Array, " arms"]:
        return self._checked(
            "draw", self.oracle.draw(self.fit, self.features, self.noise, self.key)
        )

    def gaps(self, scores: Float[Array, " arms"]) -> Float[Array, " arms"]:
        """Returns how far each score lies below the best on offer, or infinity if it is not."""
        scores = jnp.where(self.available, scores, -jnp.inf)
        return scores.max() - scores

    def evenly_best(self, scores: Float[Array, " arms"]) -> Float[Array, " arms"]:
        return normalise((self.gaps(scores) == 0).astype(scores.dtype))

    def natural_gamma(self) -> Float[Array, ""]:
        """Returns the price of information that balances regret and error, up to a constant."""
        return jnp.sqrt(self.available.sum() * self.round) / self.noise

    def _checked(self, method: str, returned: Array | None, *axes: None) -> Array:
        if returned is None and method != "predict":
            raise ValueError(
                f"oracle is a {type(self.oracle).__name__} that offers no {method}, which this "
                "learner needs. Use jd.oracles.Ridge or an ensemble of networks, or use SquareCB."
            )
        shape, source = (*axes, len(self.available)), method_name(self.oracle, method)
        return jnp.asarray(checked_shape(source, returned, shape, "a number for each arm"), float)


class OracleRule(Learner):
    """A learner that can decide from a regression oracle's forecast for a context."""

    _: KW_ONLY
    oracle: Oracle | None = None

    @abstractmethod
    def act_on_forecast(self, forecast: Forecast) -> Decision:
        """Returns the round's decision."""

    def default_oracle(self) -> Oracle:
        return Ridge()

    def decision_class(self, models: ModelClass) -> ModelClass:
        self._refuse_oracle()
        return super().decision_class(models)

    def on_continuous(self, models: ContinuousClass) -> Learner:
        self._refuse_oracle()
        return super().on_continuous(models)

    def on_stream(self, stream: Stream) -> Learner:
        if self.oracle is not None:
            checks.instance("oracle", self.oracle, Oracle, "an oracle such as jd.oracles.Ridge()")
        require_inherited_rounds(self, "act_on_forecast", "a stream. Define on_stream for it")
        return OnStream(self, stream.units, goal=self.goal)

    def _refuse_oracle(self) -> None:
        if isinstance(self.oracle, Oracle):
            raise ValueError(
                "oracle is given, but models has no contexts to regress on. Leave oracle out, or "
                "pass a stream such as jd.models.classification(features, labels)."
            )


class ContextualLearner(OracleRule):
    """A rule that plays streams alone, and so has no rounds of its own."""

    def decision_class(self, models: ModelClass) -> ModelClass:
        raise self._needs_stream()

    def on_continuous(self, models: ContinuousClass) -> Learner:
        raise self._needs_stream()

    def init(self, context: ModelClass, prior: Float[Array, " models"] | None = None) -> None:
        raise self._needs_stream()

    def act(self, context: ModelClass, state: None) -> tuple[Decision, None]:
        raise self._needs_stream()

    def update(
        self, context: ModelClass, state: None, policy: Int[Array, ""], feedback: Feedback
    ) -> None:
        raise self._needs_stream()

    def _needs_stream(self) -> ValueError:
        return ValueError(
            f"learner is a {type(self).__name__}, which needs a stream of contexts, such as "
            "jd.models.classification(features, labels). Without contexts, use InverseGapWeighting."
        )


class _State(NamedTuple):
    fit: PyTree
    context: Context
    squared_error: Float[Array, ""]  # summed so far
    round: Int[Array, ""]  # how many have been observed
    key: Key[Array, ""]


class OnStream(Learner):
    """A rule and its oracle, as one learner. It ignores the stand-in that runs pass it."""

    rule: OracleRule
    units: Units = field(metadata=SHARED)

    def prepare(self, models: ModelClass, rounds: Rounds = None) -> None:
        return None

    def init(self, context: None, prior: Float[Array, " models"] | None = None) -> None:
        return None  # the oracle needs the seed's key

    def with_key(self, state: None, key: Key[Array, ""]) -> _State:
        (oracle_key, key), blank = jax.random.split(key), blank_context(self.units)
        fit = self._oracle.init(oracle_key, jnp.asarray(blank.features), self.units.arms)
        return _State(fit, blank, jnp.asarray(_FIRST_SQUARED_ERROR), jnp.zeros((), jnp.uint32), key)

    def with_fresh_key(self, state: _State, number: Int[Array, ""]) -> _State:
        return state._replace(
            key=with_fresh_keys(state.key, number)
        )  # an oracle's keys are its own

    def with_context(self, state: _State, shown: Context) -> _State:
        return state._replace(context=shown)

    def act(self, context: None, state: _State) -> tuple[Decision, _State]:
        return self.rule.act_on_forecast(self._forecast(state)), state

    def update(
        self, context: None, state: _State, policy: Int[Array, ""], feedback: Feedback
    ) -> _State:
        forecast = self._forecast(state)
        reward = (feedback.reward - self.units.least_reward) / self.units.reward_span
        fit = self._oracle.update(state.fit, forecast.features, policy, reward)
        return state._replace(
            fit=checked_state(method_name(self._oracle, "update"), fit, state.fit),
            squared_error=state.squared_error + (reward - forecast.means()[policy]) ** 2,
            round=state.round + 1,
        )

    def estimation_price(self, models: ModelClass) -> Float[np.ndarray, "*batch"]:
        raise ValueError("Theorem C.1's bound needs a finite class that holds the truth.")

    def solver_bytes(self, context: None) -> int:
        return _COPIES_PER_ROUND * tree_bytes(_first_round.eval_shape(self)[0])

    def without_fallback(self) -> Self | None:
        # Only an ensemble's game goes to a solver that has a fallback.
        members = _first_round.eval_shape(self)[1]
        quick = None if members is None else self.rule.without_fallback()
        return None if quick is None else self.replace(rule=quick)

    @property
    def _oracle(self) -> Oracle:
        return self.rule.default_oracle() if self.rule.oracle is None else self.rule.oracle

    def _forecast(self, state: _State) -> Forecast:
        number = state.round.astype(float) + 1
        return Forecast(
            self._oracle,
            state.fit,
            self.units.standardised(state.context.features),
            jnp.asarray(state.context.available),
            jnp.sqrt(state.squared_error / number),
            number,
            jax.random.fold_in(state.key, state.round),
            jnp.asarray(self.units.reward_span),
        )


@jax.jit
def _first_round(learner: OnStream) -> tuple[PyTree, Float[Array, "members arms"] | None]:
    """The oracle's first state and its members. It is jitted so that their shapes are cached."""
    state = learner.with_key(None, jax.random.key(0))
    return state.fit, learner._forecast(state).members()
