"""Information-directed sampling (Russo and Van Roy, "Learning to Optimize via Information-Directed
Sampling")."""

import math
from dataclasses import KW_ONLY, field
from typing import ClassVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from jaxdec.core import checks
from jaxdec.core.arithmetic import as_float, weighted_sum
from jaxdec.core.struct import STATIC
from jaxdec.core.types import Tensor
from jaxdec.estimators import Estimator, Vovk
from jaxdec.learners.base import Learner, ValueLearner
from jaxdec.learners.beliefs.base import View
from jaxdec.learners.beliefs.posterior import Posterior, draw_count
from jaxdec.learners.beliefs.tables import Tables
from jaxdec.learners.decision import Decision
from jaxdec.learners.mixtures import least_ratio
from jaxdec.learners.rule import Rule, reads_only
from jaxdec.models.base import ModelClass
from jaxdec.models.continuous.bandit import numbered_optima
from jaxdec.models.continuous.base import ContinuousClass
from jaxdec.models.observations import UnlistedError
from jaxdec.models.streams.base import Stream
from jaxdec.objectives.model_free.infosets import best_policies

_DRAWS = 128


class _Information(Tables):
    """The tables from which regrets and gains in information follow."""

    regrets: Float[Tensor, "models policies"]
    optima: Int[Tensor, " models"]  # each one's best policy, numbered among all best policies
    signals: Float[Tensor, "models policies *observations"]  # the laws, or else the values

    @classmethod
    def of_draws(cls, models: ModelClass, information: str) -> "_Information":
        values = models.policy_values()
        is_mutual = information != "variance" and _has_coins(models)
        gaps, optima = values.max(axis=1, keepdims=True) - values, numbered_optima(values)
        return cls(models, None, gaps, optima, models.traced_laws() if is_mutual else values)

    def round_bytes(self) -> int:
        return 64 * (min(self.regrets.shape) + 2) * math.prod(self.signals.shape[1:])


class InformationDirectedSampling(Rule, ValueLearner):
    r"""Play the distribution with the least squared regret for its information about the optimum.

    With expected regrets :math:`\Delta_t` and information gains :math:`g_t` under the posterior,

    .. math::

        p_t = \arg\min_p \frac{(\mathbb{E}_{\pi \sim p} \Delta_t(\pi))^2}
        {\mathbb{E}_{\pi \sim p}\, g_t(\pi)}.

    See Russo and Van Roy, "Learning to Optimize via Information-Directed Sampling".

    Args:
        information: "mutual", for the mutual information between the best policy and all that a
            round shows. "variance", for the variance of a policy's expected value given the best
            policy. "auto" is the first if the observations can be listed, and else the second.
        estimator: What keeps the posterior. The default is the exact one.
        draws: On a continuous class, how many fresh draws estimate the regrets and the gains in
            each round. The default is 128 for bandits, and 8 for MDPs.
        goal: `jd.goals.Regret()`, the default, or `jd.goals.PAC()`. For PAC learning, the output
            is the policy with the best estimated value.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> learner = jd.learners.InformationDirectedSampling()
        >>> jd.Agent(learner, models).decision.p.round(2).tolist()
        [1.0, 0.0]
    """

    information: str = field(default="auto", metadata=STATIC)
    _: KW_ONLY
    estimator: Estimator = field(default_factory=Vovk)
    draws: int | None = field(default=None, metadata=STATIC)

    prepares_outside_jax: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.choice("information", self.information, ("auto", "mutual", "variance"))
        if self.draws is not None:
            self._store(draws=checks.integer("draws", self.draws, least=2))

    def decision_class(self, models: ModelClass) -> ModelClass:
        self._refuse_draws(self.draws)
        return super().decision_class(models)

    def streams(self, models: ModelClass) -> bool:
        return False

    def tabulate(self, models: ModelClass) -> _Information:
        size, policies = models.shape
        checks.memory("This class", 64.0 * policies * size, "Use ThompsonSampling.")
        signals = values = models.values
        if self.information != "variance":
            try:
                signals = models.observation_laws()
            except UnlistedError as unlisted:
                if self.information == "mutual":
                    raise ValueError(
                        f"information is 'mutual', but {unlisted.cause}. Use 'variance'."
                    ) from None
        regrets = values.max(axis=1, keepdims=True) - values
        optima = np.unique(best_policies(values), return_inverse=True)[1]
        return _Information(models.prepare(), None, regrets, optima, signals)

    def on_continuous(self, models: ContinuousClass) -> Learner:
        if self.information == "mutual" and not _has_coins(models.template()):
            raise ValueError(
                "information is 'mutual', but on a continuous class only Bernoulli rewards can be "
                "listed. Use 'variance'."
            )
        count = draw_count(models, self.draws, _DRAWS)
        return self.replace(draws=count)._with_posterior(Posterior(models, None, count, "rl"))

    def on_stream(self, stream: Stream) -> Learner:
        raise ValueError(
            "learner is InformationDirectedSampling, which would weigh only what a round shows of "
            "its own context's best arm. On a stream, use SquareCB or AnytimeE2D."
        )

    @reads_only()
    def decide(self, view: View) -> Decision:
        models, weights = view.candidates(self.draws or _DRAWS)
        tables = cast(_Information, view.tables) or _Information.of_draws(models, self.information)
        regrets = weighted_sum(weights, as_float(tables.regrets))
        return view.decision(least_ratio(regrets, _gains(tables, weights)), among=models)


def _has_coins(models: ModelClass) -> bool:
    return models.matches_bernoulli_bandit("hellinger")


def _gains(tables: _Information, weights: Float[Array, " models"]) -> Float[Array, " policies"]:
    """Returns the information that each policy gives about the best one."""
    signals, policies = as_float(tables.signals), tables.regrets.shape[1]
    flat, optima = signals.reshape(len(weights), -1), min(tables.regrets.shape)
    shares = jax.ops.segment_sum(weights, tables.optima, optima)[:, None]
    joint = jax.ops.segment_sum(weights[:, None] * flat, tables.optima, optima)
    given, overall = joint / jnp.where(shares > 0, shares, 1), joint.sum(axis=0)
    if signals.ndim == 2:
        return (shares * (given - overall) ** 2).sum(axis=0)
    # KL as a sum of non-negative terms, which stays accurate when the posterior is nearly sure.
    excess = (given - overall) / jnp.where(overall > 0, overall, 1)
    logs = jnp.log1p(jnp.where(excess > -1, excess, 0))
    terms = shares * overall * ((1 + excess) * logs - excess).clip(0)
    return jnp.where(terms < jnp.inf, terms, 0).sum(axis=0).reshape(policies, -1).sum(axis=1)
