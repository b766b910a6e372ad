"""Learners that play the policy with the largest upper confidence bound."""

from collections.abc import Callable, Collection
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import rel_entr
from jaxtyping import Float, Int, Key, PyTree

from jaxdec.core import checks
from jaxdec.core.arithmetic import as_float
from jaxdec.estimators.base import Parameter
from jaxdec.learners.base import Learner, Rounds, ValueLearner
from jaxdec.learners.beliefs.base import Belief, View
from jaxdec.learners.beliefs.finite import WeightsState
from jaxdec.learners.beliefs.posterior import PosteriorView
from jaxdec.learners.beliefs.tables import Tables
from jaxdec.learners.decision import Decision, bounded, evenly_best
from jaxdec.learners.rule import Rule, reads_only
from jaxdec.models.base import ModelClass
from jaxdec.models.continuous.base import ContinuousClass
from jaxdec.models.continuous.linear import LinearGaussian
from jaxdec.models.episodic.base import Episodic
from jaxdec.models.records import Feedback
from jaxdec.objectives.goals.base import Goal
from jaxdec.objectives.streamed import can_stream
from jaxdec.oracles.base import Oracle
from jaxdec.oracles.ridge import Ridge

_BISECTIONS = 40
_NEEDS_FEATURES = (
    "models gives its arms no features, which LinUCB needs. Pass a linear_gaussian or a "
    "linear_bandit, or use UCB."
)


class Arms(NamedTuple):
    zeros: Float[Array, " policies"]
    variance: float | Float[Array, ""]


class Counts(NamedTuple):
    plays: Float[Array, " policies"]
    totals: Float[Array, " policies"]


class UCB(ValueLearner):
    r"""Try each policy once, and then play the one with the largest upper confidence bound.

    A policy with mean reward :math:`\hat\mu_k` after :math:`n_k` plays has, in round :math:`t`,
    the bound

    .. math:: \hat\mu_k + \mathrm{width} \sqrt{2 \sigma^2 \log(t) / n_k}.

    Ties are split evenly. The learner ignores the models, except for the variance proxy
    :math:`\sigma^2` of their rewards, which is 1/4 for rewards in [0, 1]. It must see rewards, so
    it refuses partial monitoring.

    Args:
        width: The scale of the bonus, which must not be negative. For rewards in [0, 1], `width=2`
            gives UCB1. The default usually has less regret.
        goal: `jd.goals.Regret()`, the default, or `jd.goals.PAC()`. For PAC learning, the output
            is the policy with the best estimated value.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> runs = jd.run(jd.learners.UCB(), models, truth=0, rounds=100, seeds=4)
        >>> runs.output.argmax(axis=-1).tolist()
        [0, 0, 0, 0]
    """

    width: Parameter = 0.5

    prepares_outside_jax: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._store(width=checks.parameter(checks.non_negative, "width", self.width))

    def decision_class(self, models: ModelClass) -> ModelClass:
        if models.structure().has_hidden_rewards:
            raise ValueError("models hides its rewards, and UCB averages them. Use AnytimeE2D.")
        return super().decision_class(models)

    def streams(self, models: ModelClass) -> bool:
        return can_stream(models, self.goal, "rl")

    def prepare(self, models: ModelClass, rounds: Rounds = None) -> Arms:
        values = jax.eval_shape(type(models).policy_values, models)
        variance = models.reward_variance_proxy()
        return Arms(jnp.zeros(values.shape[1], values.dtype), variance or 0.25)

    def init(self, context: Arms, prior: Float[Array, " models"] | None = None) -> Counts:
        return Counts(context.zeros, context.zeros)

    def on_continuous(self, models: ContinuousClass) -> Learner:
        self._require_fixed_policies(models)
        return self

    def upper_bounds(self, context: Arms, state: Counts) -> Float[Array, " policies"]:
        """Returns the upper confidence bound of each policy that has been played."""
        plays = jnp.maximum(state.plays, 1)
        deviations = jnp.sqrt(2 * context.variance * jnp.log1p(state.plays.sum()) / plays)
        return state.totals / plays + bounded(self.width, plays) * deviations

    def act(self, context: Arms, state: Counts) -> tuple[Decision, Counts]:
        means = state.totals / jnp.maximum(state.plays, 1)
        bounds = jnp.where(state.plays > 0, self.upper_bounds(context, state), jnp.inf)
        p = evenly_best(bounds.astype(means.dtype))
        return Decision(p, evenly_best(means) if self.goal.separate_output else p), state

    def update(
        self, context: Arms, state: Counts, policy: Int[Array, ""], feedback: Feedback
    ) -> Counts:
        reward = jnp.sum(feedback.reward).astype(state.totals.dtype)
        return Counts(state.plays.at[policy].add(1), state.totals.at[policy].add(reward))


class KLUCB(UCB):
    r"""Try each policy once, and then play the one whose mean could be the largest, by KL.

    A policy with mean reward :math:`\hat\mu_k` after :math:`n_k` plays has, in round :math:`t`,
    the bound

    .. math:: \max \{ q \le 1 : n_k \, \mathrm{kl}(\hat\mu_k, q) \le \mathrm{width}^2 \log t \},

    where kl is the divergence between two coins. See Garivier and Cappé, "The KL-UCB Algorithm for
    Bounded Stochastic Bandits and Beyond". The learner ignores the models. Rewards must lie in
    [0, 1]; for normal rewards, `UCB(width=1)` is the same rule.

    Args:
        width: The scale of the bound, which must not be negative. One is the paper's advice.
        goal: `jd.goals.Regret()`, the default, or `jd.goals.PAC()`. For PAC learning, the output
            is the policy with the best estimated value.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> runs = jd.run(jd.learners.KLUCB(), models, truth=0, rounds=100, seeds=4)
        >>> runs.output.argmax(axis=-1).tolist()
        [0, 0, 0, 0]
    """

    width: Parameter = 1.0

    def decision_class(self, models: ModelClass) -> ModelClass:
        models = super().decision_class(models)
        if models.facts().shown_reward_range > 1 and models.structure().form(Episodic) is None:
            raise ValueError(
                "models may pay rewards outside [0, 1], which KLUCB cannot bound. For normal "
                "rewards, use UCB(width=1)."
            )
        return models

    def upper_bounds(self, context: Arms, state: Counts) -> Float[Array, " policies"]:
        plays = jnp.maximum(state.plays, 1)
        means = (state.totals / plays).clip(0, 1)
        allowed = (bounded(self.width, means) * jnp.sqrt(jnp.log1p(state.plays.sum()))) ** 2 / plays

        def halve(step: Array, low: Array) -> Array:
            middle = low + (1 - means) * 0.5 ** (step + 1)
            divergence = rel_entr(means, middle) + rel_entr(1 - means, 1 - middle)
            return jnp.where(divergence <= allowed, middle, low).astype(low.dtype)

        return jax.lax.fori_loop(0, _BISECTIONS, halve, means)


class BayesUCB(Rule, ValueLearner):
    r"""Play the policy whose value has the largest upper quantile under the posterior.

    In round :math:`t` the quantile is that of order :math:`1 - 1 / (t + 1)`. See Kaufmann, Cappé
    and Garivier, "On Bayesian Upper Confidence Bounds for Bandit Problems". On a stream the
    quantile is a normal law's, with the oracle's standard error.

    Args:
        goal: `jd.goals.Regret()`, the default, or `jd.goals.PAC()`. For PAC learning, the output
            is the policy with the best estimated value.

    Example:
        >>> import jaxdec as jd
        >>> arms = jd.models.beta_bernoulli(alpha=[1, 8], beta=[1, 2])
        >>> jd.Agent(jd.learners.BayesUCB(), arms).act()
        1
    """

    def on_continuous(self, models: ContinuousClass) -> Learner:
        self._require_fixed_policies(models)
        return super().on_continuous(models)

    def streams(self, models: ModelClass) -> bool:
        return False

    def tabulate(self, models: ModelClass) -> Tables:
        return Tables(models.prepare(), models.policy_values())

    @reads_only("round")
    def decide(self, view: View) -> Decision:
        return view.decision(view.evenly_best(view.upper_quantiles(1 / (view.round + 1))))


class LinUCB(Rule, ValueLearner):
    r"""Fit a linear model by ridge regression, and play the arm with the largest upper bound.

    .. math:: x_k^\top \hat\theta + \mathrm{width} \sqrt{x_k^\top C \, x_k}

    :math:`C` is the covariance of the estimate :math:`\hat\theta`. See Li, Chu, Langford and
    Schapire, "A Contextual-Bandit Approach to Personalized News Article Recommendation". On
    `linear_gaussian`, the class's prior is the ridge. On `linear_bandit`, the learner uses only the
    features, with a standard normal prior. On a stream of contexts, the estimates and their
    standard deviations are the oracle's.

    Args:
        width: How many standard deviations to add, which must not be negative.
        oracle: On a stream, one of `jd.oracles`. The default is a linear `Ridge`.
        goal: `jd.goals.Regret()`, the default, or `jd.goals.PAC()`. For PAC learning, the output
            is the policy with the best estimated value.

    Example:
        >>> import numpy as np
        >>> import jaxdec as jd
        >>> arms = jd.models.linear_gaussian(np.eye(2), [1, 0], np.diag([1, 9]), sigma=1)
        >>> jd.Agent(jd.learners.LinUCB(), arms).act()
        1
    """

    width: Parameter = 2.0

    default_oracle: ClassVar[Oracle] = Ridge(random_features=0)
    prepares_outside_jax: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._store(width=checks.parameter(checks.non_negative, "width", self.width))

    def on_continuous(self, models: ContinuousClass) -> Learner:
        if models.arm_features() is None:
            raise ValueError(_NEEDS_FEATURES)
        return super().on_continuous(models)

    def decision_class(self, models: ModelClass) -> ModelClass:
        if self.estimator is not None:
            raise ValueError("estimator is given, but LinUCB fits its own model. Leave it out.")
        return super().decision_class(models)

    @reads_only()
    def decide(self, view: View) -> Decision:
        means = view.means()
        bounds = means + bounded(self.width, means) * view.deviations()
        return view.decision(view.evenly_best(bounds))

    def _finite_belief(self) -> Belief:
        return _LinearFit()


class _LinearFit(Belief):
    """Ridge regression on the features of a finite class, whose models it ignores."""

    def prepare(
        self, models: ModelClass, tabulate: Callable[[ModelClass], PyTree]
    ) -> LinearGaussian:
        if (form := models.linear_form()) is None:
            raise ValueError(_NEEDS_FEATURES)
        features = form[1]
        identity = jnp.eye(features.shape[1], dtype=features.dtype)
        sigma = np.sqrt(models.reward_variance_proxy() or 0.25)
        return LinearGaussian(features, jnp.zeros_like(features[0]), identity, float(sigma))

    def init(
        self, context: LinearGaussian, prior: Float[Array, " models"] | None, reads: Collection[str]
    ) -> WeightsState:
        return WeightsState.first(context.prior(jax.random.key(0)), context.features.dtype, reads)

    def with_key(self, state: WeightsState, key: Key[Array, ""]) -> WeightsState:
        return state.with_key(key)

    def view(self, goal: Goal, context: LinearGaussian, state: WeightsState) -> View:
        return PosteriorView(goal, *state.for_view(), context, state.belief)

    def update(
        self, context: LinearGaussian, state: WeightsState, policy: Array, feedback: Feedback
    ) -> WeightsState:
        features = as_float(context.features)[policy]
        return state.after(state.belief.after(features, feedback.reward, context.sigma))
