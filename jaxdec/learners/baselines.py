"""The simplest learners: Thompson sampling, the greedy rules and uniform play."""

from dataclasses import KW_ONLY, field
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxdec.core import checks
from jaxdec.core.arithmetic import normalise
from jaxdec.estimators.base import Estimator, Parameter
from jaxdec.estimators.vovk import Vovk
from jaxdec.learners.base import Learner, Rounds, ValueLearner
from jaxdec.learners.beliefs.base import View
from jaxdec.learners.decision import Decision
from jaxdec.learners.rule import Rule, reads_only
from jaxdec.models.base import ModelClass
from jaxdec.models.continuous.base import ContinuousClass
from jaxdec.models.records import Feedback
from jaxdec.models.streams.base import Context, Stream
from jaxdec.objectives.streamed import can_stream
from jaxdec.oracles.base import Oracle
from jaxdec.oracles.ridge import Ridge


class ThompsonSampling(Rule):
    r"""Draw a model from the posterior, and play its best policy.

    .. math:: p_t(\pi) = \sum_M \mu_t(M)\, \mathbf{1}\{\pi = \pi_M\}

    A decision's `p` is this exact law, with ties between best policies split evenly. For
    preferences, the two policies of a pair come from independent draws.

    On a continuous class it makes one draw in each round, and `p` is that draw's best policy. On
    a prior over MDPs this is known as posterior sampling for reinforcement learning. On a stream of
    contexts the draw is the oracle's, which by default gives linear Thompson sampling.

    Args:
        estimator: What keeps the posterior. The default is the exact one, `jd.estimators.Vovk()`.
        oracle: On a stream, one of `jd.oracles`. The default is a linear `Ridge`.
        goal: What the output is scored on: any of `jd.goals`. The default is regret.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> runs = jd.run(jd.learners.ThompsonSampling(), models, truth=0, rounds=100, seeds=4)
        >>> runs.output.argmax(axis=-1).tolist()
        [0, 0, 0, 0]
    """

    _: KW_ONLY
    estimator: Estimator = field(default_factory=Vovk)

    default_oracle: ClassVar[Oracle] = Ridge(random_features=0)

    @reads_only()
    def decide(self, view: View) -> Decision:
        return view.best_of_draw()


class Greedy(Rule, ValueLearner):
    """Play the policy with the best expected value. Ties are split evenly.

    On a stream it explores only through the variety of the contexts, and the oracle's optimistic
    start. That is often enough on classification data. Elsewhere it can fail for ever.

    Args:
        oracle: One of `jd.oracles`, or your own. The default is `jd.oracles.Ridge()`.
        goal: `jd.goals.Regret()`, the default, or on a class `jd.goals.PAC()`.

    Example:
        >>> import jaxdec as jd
        >>> stream = jd.models.classification([[0.0], [1.0], [2.0], [3.0]], [0, 1, 1, 0])
        >>> runs = jd.run(jd.learners.Greedy(), stream, truth=None, rounds=200, seeds=4)
        >>> bool(runs.suboptimality[:, -1].mean() < 0.1)
        True
    """

    @reads_only()
    def decide(self, view: View) -> Decision:
        return view.best_of_mean()


class EpsilonGreedy(Rule, ValueLearner):
    """Play as `Greedy` does, but now and then pick any policy on offer.

    Args:
        epsilon: The probability of picking at random, in [0, 1].
        oracle: One of `jd.oracles`, or your own. The default is `jd.oracles.Ridge()`.
        goal: `jd.goals.Regret()`, the default, or on a class `jd.goals.PAC()`.

    Example:
        >>> import jaxdec as jd
        >>> stream = jd.models.classification([[0.0], [1.0], [2.0], [3.0]], [0, 1, 1, 0])
        >>> runs = jd.run(jd.learners.EpsilonGreedy(1.0), stream, None, rounds=200, seeds=1)
        >>> runs.regret[:, -1].tolist()
        [100.0]
    """

    epsilon: Parameter = 0.05

    def __post_init__(self) -> None:
        super().__post_init__()
        self._store(epsilon=checks.parameter(_checked_epsilon, "epsilon", self.epsilon))

    @reads_only()
    def decide(self, view: View) -> Decision:
        greedy = view.evenly_best(view.means())
        uniform = normalise(view.available.astype(greedy.dtype))
        return view.decision((1 - self.epsilon) * greedy + self.epsilon * uniform)


def _checked_epsilon(name: str, epsilon: object) -> Parameter:
    return checks.unit_interval(name, checks.array(name, epsilon))


class Uniform(Learner):
    """A baseline that plays every policy, and recommends every output, with equal probability.

    Args:
        goal: What the output is scored on: any of `jd.goals`. The default is regret.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> agent = jd.Agent(jd.learners.Uniform(), models)
        >>> agent.decision.p.round(2).tolist()
        [0.5, 0.5]
    """

    def streams(self, models: ModelClass) -> bool:
        return can_stream(models, self.goal, "rl")

    def on_continuous(self, models: ContinuousClass) -> Learner:
        return self if models.fixed_policies else super().on_continuous(models)

    def on_stream(self, stream: Stream) -> Learner:
        return _UniformOnOffer()

    def init(self, context: ModelClass, prior: Float[Array, " models"] | None = None) -> None:
        return None

    def act(self, context: ModelClass, state: None) -> tuple[Decision, None]:
        values = jax.eval_shape(type(context).policy_values, context)
        p = jnp.full(values.shape[1], 1 / values.shape[1], values.dtype)
        if not self.goal.separate_output:
            return Decision(p, p), None
        best, outputs = self.goal.best_outputs(context)
        return Decision(p, jnp.full((*best.shape[1:], outputs), 1 / outputs, p.dtype)), None

    def update(
        self, context: ModelClass, state: None, policy: Int[Array, ""], feedback: Feedback
    ) -> None:
        return None


class _UniformOnOffer(Learner):
    """`Uniform` on a stream. Its state says which arms are on offer."""

    def prepare(self, models: Any, rounds: Rounds = None) -> Bool[Array, " arms"]:
        return jnp.ones(models.arms, bool)

    def init(self, context: Array, prior: Float[Array, " models"] | None = None) -> Array:
        return context

    def with_context(self, state: Bool[Array, " arms"], shown: Context) -> Bool[Array, " arms"]:
        return jnp.asarray(shown.available)

    def act(self, context: Array, state: Bool[Array, " arms"]) -> tuple[Decision, Array]:
        p = state.astype(float) / state.sum()
        return Decision(p, p), state

    def update(
        self, context: Array, state: Array, policy: Int[Array, ""], feedback: Feedback
    ) -> Bool[Array, " arms"]:
        return state
