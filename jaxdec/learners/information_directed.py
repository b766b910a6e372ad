"""Information-directed sampling (Russo and Van Roy, "Learning to Optimize via Information-Directed
Sampling")."""

from dataclasses import KW_ONLY, field
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxdec.core import checks
from jaxdec.core.arithmetic import as_float, weighted_sum
from jaxdec.core.struct import STATIC
from jaxdec.estimators import Estimator, Vovk
from jaxdec.estimators.base import checked_estimator
from jaxdec.learners.base import Decision, prior_weights
from jaxdec.learners.baselines import ValueLearner
from jaxdec.models.base import Feedback, ModelClass
from jaxdec.models.infosets import best_policies
from jaxdec.models.observations import UnlistedError


class _Tables(NamedTuple):
    models: ModelClass
    regrets: Any  # [N, K]
    optima: Any  # [N]: each model's best policy
    signals: Any  # the observations' laws [N, K, O], or the values [N, K]


class InformationDirectedSampling(ValueLearner):
    """Play the mixture that minimises (expected regret)^2 / (information about the best policy).

    Attributes:
        information: "mutual", for the mutual information with all that a round shows; "variance",
            for the variance of a policy's value given the best policy; or "auto", for the first
            if the observations can be listed.
    """

    information: str = field(default="auto", metadata=STATIC)
    _: KW_ONLY
    estimator: Estimator = field(default_factory=Vovk)

    prepares_outside_jax: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.choice("information", self.information, ("auto", "mutual", "variance"))
        checked_estimator(self.estimator)

    def prepare(self, models: ModelClass, rounds: Any = None) -> _Tables:
        size, policies = models.shape
        checks.memory("This class", 64.0 * policies * (size + policies), "Use ThompsonSampling.")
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
        return _Tables(models.prepare(), regrets, best_policies(values), signals)

    def solver_bytes(self, context: _Tables) -> int:
        policies = context.regrets.shape[1]
        return 64 * policies * (policies + np.size(context.signals[0]))

    def init(self, context: _Tables, prior: Array | None = None) -> Any:
        return self.estimator.init(context.models, prior_weights(context.models, prior))

    def act(self, context: _Tables, state: Any) -> tuple[Decision, Any]:
        weights = self.posterior(state)
        regrets = weighted_sum(weights, as_float(context.regrets))
        return self.decision(_best_mixture(regrets, _gains(context, weights)), -regrets), state

    def update(self, context: _Tables, state: Any, policy: Array, feedback: Feedback) -> Any:
        return self.estimator.update(context.models, state, policy, feedback)

    def posterior(self, state: Any) -> Array:
        return self.estimator.weights(state)


def _gains(tables: _Tables, weights: Array) -> Array:
    """[K]: what each policy shows of the best one."""
    signals, policies = as_float(tables.signals), tables.regrets.shape[1]
    flat = signals.reshape(len(weights), -1)
    shares = jax.ops.segment_sum(weights, tables.optima, policies)[:, None]
    joint = jax.ops.segment_sum(weights[:, None] * flat, tables.optima, policies)
    given, overall = joint / jnp.where(shares > 0, shares, 1), joint.sum(axis=0)
    if signals.ndim == 2:
        return (shares * (given - overall) ** 2).sum(axis=0)
    # KL as a sum of non-negative terms, which stays accurate when the posterior is nearly sure.
    excess = (given - overall) / jnp.where(overall > 0, overall, 1)
    logs = jnp.log1p(jnp.where(excess > -1, excess, 0))
    terms = shares * overall * ((1 + excess) * logs - excess).clip(0)
    return jnp.where(terms < jnp.inf, terms, 0).sum(axis=0).reshape(policies, -1).sum(axis=1)


def _best_mixture(regrets: Array, gains: Array) -> Array:
    """Some minimiser mixes two policies, and each pair's best share has a closed form."""
    informative = gains.max() > 0
    gains = jnp.where(informative, gains / gains.max(), 1)
    costs, gains_by = regrets[:, None] - regrets, gains[:, None] - gains
    traded = (costs > 0) & (gains_by > 0)
    shares = regrets / jnp.where(traded, costs, 1) - 2 * gains / jnp.where(traded, gains_by, 1)
    shares = jnp.where(traded, shares.clip(0, 1), 0)
    regret, gain = regrets + shares * costs, gains + shares * gains_by
    ratios = jnp.where(regret > 0, regret / jnp.sqrt(gain), 0)
    first, second = jnp.divmod(ratios.argmin(), len(regrets))
    share = shares[first, second]
    return jnp.zeros_like(regrets).at[first].add(share).at[second].add(1 - share)
