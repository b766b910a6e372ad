"""E2D with no saddle point: a tilted posterior takes the adversary's place."""

from dataclasses import KW_ONLY, field
from typing import ClassVar, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PyTree

from jaxdec.core import checks
from jaxdec.core.struct import STATIC
from jaxdec.estimators.base import ExponentialWeights, LogWeights, log_likelihoods
from jaxdec.learners.base import BoundTerms, Learner, ValueLearner
from jaxdec.learners.beliefs.base import Belief, View
from jaxdec.learners.beliefs.finite import Weights
from jaxdec.learners.beliefs.posterior import Posterior
from jaxdec.learners.contenders import (
    Arms,
    ContenderTables,
    contender_tables,
    has_arms,
    has_normal_rewards,
)
from jaxdec.learners.decision import Decision
from jaxdec.learners.mixtures import best_within_ratio
from jaxdec.learners.rule import Rule, reads_only
from jaxdec.models.base import ModelClass
from jaxdec.models.chunks import is_large
from jaxdec.models.continuous.base import ContinuousClass
from jaxdec.models.facts import overrides
from jaxdec.models.hedges import hedged_weights
from jaxdec.models.records import Feedback
from jaxdec.models.streams.base import Stream

# The likelihood is raised to this power. What is missing from 1 pays for the tilt.
_POWER = 0.9
# Gamma is this multiple of the root of the information ratios' sum.
_GAMMA_FACTOR = 0.6
# That sum starts at so many variances of a reward.
_HEAD_START = 400
# A round's information ratio is at most so many times the least.
_SLACK = 1.5
_DRAWS = 128
# Normal rewards have gaps of many deviations. Late in a run, the whole tilt would let any stray
# draw outweigh all the others, so draws get this share of it.
_TILT_ON_NORMAL_DRAWS = 0.3
# The methods of which the theorem speaks.
_THE_RULE = ("prepare", "tabulate", "init", "first_memory", "decide", "act", "update", "belief")


class _Past(NamedTuple):
    """Sums over the rounds that have been decided, and the latest gamma."""

    shares: Float[Array, " policies"]  # of the distributions
    ratios: Float[Array, ""]  # of squared regret over information
    excess: Float[Array, ""]  # of the theorem's epsilon
    gamma: Float[Array, ""]


class _TemperedBayes(ExponentialWeights):
    hedge: bool = field(metadata=STATIC)

    def init(self, models: ModelClass, prior: Float[Array, " models"]) -> LogWeights:
        return super().init(models, hedged_weights(prior) if self.hedge else prior)

    def scores(
        self, models: ModelClass, policy: Int[Array, ""], feedback: Feedback
    ) -> Float[Array, " models"]:
        return _POWER * log_likelihoods(models, policy, feedback)

    def log_weights(self, state: LogWeights) -> Float[Array, " models"]:
        return state.log_weights


class TiltedE2D(Rule, ValueLearner):
    r"""E2D under a posterior that is tilted towards the models in which it has lost most.

    It needs no tuning, no horizon and no solver. With :math:`R_t(M)` the regret so far if :math:`M`
    is true, and :math:`L_t(M)` the likelihood, round :math:`t` weighs the models by

    .. math:: \nu_t(M) \propto w(M) \, L_{t-1}(M)^{0.9} \exp(0.1 \, R_{t-1}(M) / \gamma_t).

    Under those weights, :math:`\Delta_t` is a policy's expected regret. :math:`I_t` is its squared
    Hellinger information about the best policy. The round plays

    .. math:: p_t = \arg\min_p \; \Delta_t(p) - \gamma_t I_t(p),

    among the distributions whose ratio :math:`\Delta_t(p)^2 / I_t(p)` is at most 1.5 times the
    least. Gamma is 0.6 times the root of those ratios' sum, which starts at 400 reward variances.

    No game is solved, so a round has no bracket. On a finite class, `jd.Runs.regret_bound` gives a
    bound for every truth. On a continuous class, :math:`\nu_t` is made of fresh draws, and no rate
    is proved. If their rewards are normal, the tilt's factor is 0.03 in place of 0.1.
    `jd.Agent.posterior` shows the weights before the tilt, so a round counts for 0.9.

    Args:
        hedge: Whether :math:`w` gives a tenth of its weight to a flat prior. That protects against
            a wrong prior, and costs when a sharp one is right. With False, it is your prior.
        draws: On a continuous class, how many fresh draws a round uses. The default is 128.
        goal: `jd.goals.Regret()`, the default, or `jd.goals.PAC()`. For PAC learning, the output
            is the policy with the best estimated value.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> runs = jd.run(jd.learners.TiltedE2D(), models, truth=0, rounds=100, seeds=4)
        >>> runs.output.argmax(axis=-1).tolist(), bool((runs.regret <= runs.regret_bound()).all())
        ([0, 0, 0, 0], True)
    """

    _: KW_ONLY
    hedge: bool = field(default=True, metadata=STATIC)
    draws: int | None = field(default=None, metadata=STATIC)

    prepares_outside_jax: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.estimator is not None:
            raise ValueError("estimator is given, but TiltedE2D keeps its own. Leave it out.")
        self._store(hedge=checks.flag("hedge", self.hedge))
        if self.draws is not None:
            self._store(draws=checks.integer("draws", self.draws, least=2))

    @reads_only()
    def decide(self, view: View) -> Decision:
        past: _Past = view.memory
        models, log_weights = view.sample(self.draws or _DRAWS)
        tables = cast(ContenderTables, view.tables) or Arms.of(models)
        gamma = _GAMMA_FACTOR * jnp.sqrt(past.ratios)
        is_eased = view.tables is None and has_normal_rewards(models)
        tilt = (1 - _POWER) / gamma * (_TILT_ON_NORMAL_DRAWS if is_eased else 1)
        weights = jax.nn.softmax(log_weights + tilt * tables.regrets_so_far(past.shares))
        regrets, gains = tables.regrets_and_gains(weights)
        # A smaller gain is lost in rounding, and this floor keeps every ratio finite.
        floored = gains.clip(jnp.finfo(gains.dtype).eps)
        p = best_within_ratio(regrets, floored, gamma, _SLACK)
        regret, gain, floored_gain = (p * jnp.stack([regrets, gains, floored])).sum(axis=1)
        ratios = past.ratios + regret**2 / floored_gain
        excess = past.excess + jnp.expm1(tilt) * regret - (1 - _POWER) / 2 * gain
        memory = _Past(past.shares + p, ratios, excess, gamma)
        return view.decision(p).replace(gamma=gamma, memory=memory)

    def first_memory(self, view: View) -> _Past:
        ratios = jnp.asarray(_HEAD_START * view.noise**2, float)
        nothing = jnp.zeros_like(ratios)
        return _Past(jnp.zeros(len(view.available)), ratios, nothing, nothing)

    def decision_class(self, models: ModelClass) -> ModelClass:
        self._refuse_draws(self.draws)
        return super().decision_class(models)

    def tabulate(self, models: ModelClass) -> ContenderTables:
        return contender_tables(models)

    def streams(self, models: ModelClass) -> bool:
        return has_arms(models) and is_large(models)

    def on_continuous(self, models: ContinuousClass) -> Learner:
        self._require_fixed_policies(models)
        count, hedge = self.draws or _DRAWS, models.hedge() if self.hedge else None
        # The tempering and the tilt already keep a learner exploring late in a run.
        belief = Posterior(models, hedge and hedge.fading_sooner(), count, "rl", _POWER)
        return self.replace(draws=count)._with_posterior(belief)

    def on_stream(self, stream: Stream) -> Learner:
        raise ValueError(
            "learner is TiltedE2D, which would weigh only what a round shows of its own context's "
            "best arm. On a stream, use SquareCB or AnytimeE2D."
        )

    def first_weights(self, prior: Float[np.ndarray, " models"]) -> Float[np.ndarray, " models"]:
        return hedged_weights(prior) if self.hedge else prior

    def estimation_price(self, models: ModelClass) -> Float[np.ndarray, ""]:
        if obstacle := self._guarantee_obstacle(models):
            raise ValueError(f"TiltedE2D's theorem needs {obstacle}.")
        if obstacle := models.guarantee_obstacle():
            raise ValueError(obstacle)
        return np.asarray(1 / (1 - _POWER))

    def bound_terms(self, state: PyTree) -> BoundTerms | None:
        if self._belief is not None:
            return None
        past: _Past = state.memory
        return BoundTerms(past.gamma * past.excess / (1 - _POWER), past.gamma)

    def _guarantee_obstacle(self, models: ModelClass) -> str | None:
        if self._belief is not None:
            return "the exact weights of a finite class, and a continuous one has only draws"
        if overrides(type(self), TiltedE2D, _THE_RULE):
            return f"its own decisions, which {type(self).__name__} overrides"
        if self.goal.separate_output or not self.goal.scores_value_gaps():
            return "the goal Regret"
        if has_normal_rewards(models):
            return "Hellinger information, which its formula for normal rewards overstates"
        if models.structure().has_unbounded_values:
            return "values in [0, 1]"
        if models.replicates():
            return "exact divergences, and this class has Monte Carlo estimates"
        return None

    def _finite_belief(self) -> Belief:
        return Weights(_TemperedBayes(self.hedge), has_own_policies=False)
