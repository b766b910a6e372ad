"""MOPS and OMLE (Chen, Mei and Bai, Algorithms 11 and 12)."""

from dataclasses import KW_ONLY, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PyTree, Shaped

from jaxdec.core import checks
from jaxdec.core.arithmetic import normalise
from jaxdec.core.struct import SHARED
from jaxdec.core.types import Tensor
from jaxdec.estimators.base import (
    LogWeights,
    Parameter,
    weights_from_logs,
)
from jaxdec.estimators.tempered import tempered_scores
from jaxdec.learners.base import Learner, Rounds, prior_weights
from jaxdec.learners.beliefs.tables import BestPlays
from jaxdec.learners.decision import Decision
from jaxdec.models.base import ModelClass
from jaxdec.models.records import Feedback
from jaxdec.objectives.divergence import Target
from jaxdec.objectives.streamed import can_stream


class _Optimistic(Learner):
    """Picks a model and acts as if it were true. `p` and `output` are the exact laws of that."""

    _: KW_ONLY
    exploration: Shaped[Tensor, "models ..."] | None = field(default=None, metadata=SHARED)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.exploration is None and not self.goal.observes_rewards:
            raise ValueError(
                f"exploration is missing. Goal {type(self.goal).__name__} shows no rewards, so "
                "optimism cannot choose what to play. Give a policy for each model, or use E2D."
            )
        if self.exploration is not None:
            self._store(
                exploration=checks.parameter(_checked_plays, "exploration", self.exploration)
            )

    def decision_class(self, models: ModelClass) -> ModelClass:
        models = super().decision_class(models)
        if self.exploration is not None:
            if self.exploration.shape not in (models.shape, models.shape[:1]):
                raise ValueError(
                    f"exploration has shape {self.exploration.shape}, but must hold a policy's "
                    f"number for each model, {models.shape[:1]}, or a distribution, {models.shape}."
                )
            if self.exploration.ndim == 1:
                checks.integers("exploration", self.exploration, most=models.shape[1] - 1)
        return models

    def streams(self, models: ModelClass) -> bool:
        return self.exploration is None and can_stream(models, self.goal, "rl")

    def prepare(self, models: ModelClass, rounds: Rounds = None) -> BestPlays:
        return BestPlays.of(models.prepare(), self.goal, self._plays, self.streams(models))

    def act(self, context: BestPlays, state: PyTree) -> tuple[Decision, PyTree]:
        picks = self._picks(context, state)
        p = context.law_of_play(picks, self._plays)
        return Decision(p, context.law_of_output(picks)), state

    def prepare_truth(self, context: BestPlays, truth: ModelClass) -> Target:
        return context.target(truth)

    def estimation_error(self, context: BestPlays, state: PyTree, truth: Target) -> Array:
        return context.errors(truth, jnp.asarray(self.posterior(state)))

    def in_fast_form(self, context: BestPlays, vectorised: bool) -> BestPlays:
        has_own_context = type(self).prepare is not _Optimistic.prepare
        return context if has_own_context else context.in_fast_form(vectorised)

    def has_stages(self, context: BestPlays) -> bool:
        return type(self).prepare is _Optimistic.prepare and context.is_shared()

    def _picks(self, context: BestPlays, state: PyTree) -> Float[Array, " models"]:
        return jnp.asarray(self.posterior(state))

    def _plays(self, best: Float[Array, "models policies"]) -> Float[Array, "models policies"]:
        chosen = best.argmax(axis=1) if self.exploration is None else self.exploration
        if chosen.ndim == 1:
            return jax.nn.one_hot(chosen, best.shape[1], dtype=best.dtype)
        return jnp.asarray(chosen, best.dtype)


class MOPS(_Optimistic):
    r"""Model-based optimistic posterior sampling: Thompson sampling that favours high values.

    .. math::

        \mu_{t+1}(M) \propto \mu_t(M) \exp\big(V^M(\pi_M) / \gamma
        + \eta_p \log P^M(o_t \mid \pi_t) - \eta_r \lVert r_t - R^M(o_t) \rVert^2\big)

    This is Algorithm 11 of Chen, Mei and Bai, "Unified Algorithms for RL with Decision-Estimation
    Coefficients".

    Args:
        gamma: A positive number. Larger values are less optimistic.
        eta_p: The weight of the observation's log-likelihood, as in `TemperedAggregation`.
        eta_r: The weight of the rewards' squared error.
        exploration: What to play for each model: a policy's number, with shape [models], or a
            distribution, with shape [models, policies]. The default is the model's best policy. It
            never changes the output. A goal whose rounds show no rewards needs it.
        goal: What the output is scored on: any of `jd.goals`. The default is regret.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> agent = jd.Agent(jd.learners.MOPS(10), models)
        >>> agent.decision.p.round(2).tolist()
        [0.5, 0.5]
    """

    gamma: Parameter
    _: KW_ONLY
    eta_p: Parameter = 1 / 6
    eta_r: Parameter = 0.6

    def __post_init__(self) -> None:
        super().__post_init__()
        self._store(
            gamma=checks.parameter(checks.divisor, "gamma", self.gamma),
            eta_p=checks.parameter(checks.multiplier, "eta_p", self.eta_p),
            eta_r=checks.parameter(checks.multiplier, "eta_r", self.eta_r),
        )

    def init(self, context: BestPlays, prior: Float[Array, " models"] | None = None) -> LogWeights:
        return weights_from_logs(jnp.log(prior_weights(context.models, prior)))

    def update(
        self, context: BestPlays, state: LogWeights, policy: Int[Array, ""], feedback: Feedback
    ) -> LogWeights:
        fit = tempered_scores(context.models, policy, feedback, self.eta_p, self.eta_r)
        scores = fit + context.best_values / self.gamma
        return weights_from_logs(state.log_weights + scores.astype(state.weights.dtype))

    def posterior(self, state: LogWeights) -> Float[Array, " models"]:
        return state.weights


class _Fit(NamedTuple):
    scores: Float[Array, " models"]  # eq. 24
    beta: Float[Array, ""]


class OMLE(_Optimistic):
    r"""Optimistic maximum likelihood: play for the most optimistic model that fits the data.

    A model's score sums its log-likelihoods of the observations, less its squared errors on the
    rewards. With scores :math:`L_t`, round :math:`t` plays for

    .. math:: \arg\max_M \{ V^M(\pi_M) : L_t(M) \ge \max_{M'} L_t(M') - \beta \}.

    Its `posterior` is uniform on the models that fit. Of a prior, it uses only which weights are
    zero. This is Algorithm 12 of Chen, Mei and Bai, "Unified Algorithms for RL with
    Decision-Estimation Coefficients".

    Args:
        beta: How far a model's score may lie below the best. For N models, the default is
            3 log(N / `delta`).
        delta: The failure probability in that default, strictly between 0 and 1.
        exploration: What to play for each model: a policy's number, with shape [models], or a
            distribution, with shape [models, policies]. The default is the model's best policy. It
            never changes the output. A goal whose rounds show no rewards needs it.
        goal: What the output is scored on: any of `jd.goals`. The default is regret.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> agent = jd.Agent(jd.learners.OMLE(), models)
        >>> agent.decision.p.round(2).tolist()
        [1.0, 0.0]
    """

    beta: Parameter | None = None
    _: KW_ONLY
    delta: Parameter = 0.05

    def __post_init__(self) -> None:
        super().__post_init__()
        self._store(delta=checks.parameter(checks.probability, "delta", self.delta))
        if self.beta is not None:
            self._store(beta=checks.parameter(checks.non_negative, "beta", self.beta))

    def init(self, context: BestPlays, prior: Float[Array, " models"] | None = None) -> _Fit:
        weights = prior_weights(context.models, prior)
        # A difference of logarithms, since the ratio overflows for a tiny delta.
        beta = 3 * (np.log(len(weights)) - jnp.log(self.delta)) if self.beta is None else self.beta
        return _Fit(jnp.log(jnp.sign(weights)), jnp.asarray(beta, weights.dtype))

    def _picks(self, context: BestPlays, state: _Fit) -> Float[Array, " models"]:
        values = jnp.where(self.posterior(state) > 0, context.best_values, -jnp.inf)
        return jax.nn.one_hot(values.argmax(), len(values), dtype=values.dtype)

    def update(
        self, context: BestPlays, state: _Fit, policy: Int[Array, ""], feedback: Feedback
    ) -> _Fit:
        fit = tempered_scores(context.models, policy, feedback, 1, 1)
        return state._replace(scores=state.scores + fit.astype(state.scores.dtype))

    def posterior(self, state: _Fit) -> Float[Array, " models"]:
        scores = state.scores
        kept = (scores >= scores.max() - state.beta) & (scores > -jnp.inf)
        return jnp.where(kept, normalise(kept.astype(scores.dtype)), 0)


def _checked_plays(name: str, exploration: object) -> np.ndarray:
    table = checks.array(name, exploration)
    return checks.distributions(name, table) if table.ndim > 1 else checks.integers(name, table)
