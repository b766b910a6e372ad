"""Tempered Aggregation (Chen, Mei and Bai, Algorithms 4 and 6)."""

from dataclasses import KW_ONLY

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PyTree

from jaxdec.core import checks
from jaxdec.core.shapes import checked_shape, method_name
from jaxdec.estimators.base import ExponentialWeights, Parameter
from jaxdec.models.base import ModelClass
from jaxdec.models.records import Feedback


class TemperedAggregation(ExponentialWeights):
    r"""Exponential weights on a tempered likelihood and the squared error of the rewards.

    .. math::

        \mu_{t+1}(M) \propto \mu_t(M) \exp\big(\eta_p \log P^M(o_t \mid \pi_t)
        - \eta_r \lVert r_t - R^M(o_t) \rVert^2\big)

    Here :math:`o_t` is the observation, :math:`r_t` holds the rewards, and :math:`R^M` gives their
    means. This is Algorithms 4 and 6 of Chen, Mei and Bai, "Unified Algorithms for RL with
    Decision-Estimation Coefficients", and the default estimator of `E2D`.

    `jd.Runs.regret_bound` needs :math:`2 \eta_p + 2 \sigma^2 \eta_r < 1`, where :math:`\sigma^2`
    is 1/4 for rewards in [0, 1]. A larger `eta_r` usually learns faster, and gives up that bound.

    Args:
        eta_p: The weight of the observation's log-likelihood. It must not be negative.
        eta_r: The weight of the rewards' squared error. It must not be negative.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.9, 0.9], [0.1, 0.1]])
        >>> estimator = jd.estimators.TemperedAggregation(eta_r=1)
        >>> agent = jd.Agent(jd.learners.ThompsonSampling(estimator=estimator), models)
        >>> arm = agent.act()
        >>> agent.observe(reward=1)
        >>> agent.posterior.round(2).tolist()
        [0.69, 0.31]
    """

    _: KW_ONLY
    eta_p: Parameter = 1 / 3
    eta_r: Parameter = 1 / 3

    def __post_init__(self) -> None:
        self._store(
            eta_p=checks.parameter(checks.multiplier, "eta_p", self.eta_p),
            eta_r=checks.parameter(checks.multiplier, "eta_r", self.eta_r),
        )

    def scores(
        self, models: ModelClass, policy: Int[Array, ""], feedback: Feedback
    ) -> Float[Array, " models"]:
        return tempered_scores(models, policy, feedback, self.eta_p, self.eta_r)

    def error_constant(self, models: ModelClass) -> Float[np.ndarray, "*batch"]:
        if obstacle := models.guarantee_obstacle():
            raise ValueError(obstacle)
        variance = models.reward_variance_proxy()
        eta_p, eta_r = np.broadcast_arrays(self.eta_p, self.eta_r)
        if models.structure().missing_rewards:
            if not np.all((eta_p > 0) & (eta_p <= 1 / 2)):
                raise ValueError("Without rewards, Theorem C.1 needs 0 < eta_p <= 1/2.")
            return 1 / eta_p
        if variance is None:
            raise ValueError(
                f"Theorem C.1 needs sub-Gaussian rewards, and {type(models).__name__} gives no "
                "reward_variance_proxy."
            )
        if not np.all((eta_p > 0) & (eta_r > 0)):
            raise ValueError("Theorem C.1 needs eta_p > 0 and eta_r > 0.")
        total = 2 * eta_p + 2 * variance * eta_r
        if not np.all(total < 1):
            raise ValueError(
                f"Theorem C.1 needs 2 eta_p + 2 sigma^2 eta_r < 1, but with sigma^2 = {variance:g} "
                f"it is {total.max():g}. Lower eta_p or eta_r."
            )
        rate, diameter = eta_r / (1 - 2 * eta_p), models.squared_reward_diameter()
        slope = -np.expm1(-rate * (1 - 2 * variance * rate) * diameter) / diameter
        return np.maximum(1 / eta_p, 1 / ((1 - 2 * eta_p) * slope))


def tempered_scores(
    models: ModelClass,
    policy: Int[Array, ""],
    feedback: Feedback,
    eta_p: Parameter,
    eta_r: Parameter,
) -> Float[Array, " models"]:
    """Returns each model's tempered log-likelihood, less its weighted squared error."""
    seen = _observation_scores(models, policy, feedback.observation)
    means = checked_shape(
        method_name(models, "mean_rewards"),
        models.mean_rewards(policy, feedback.observation),
        (len(models), ...),
        "the mean rewards under each model",
    )
    errors = (feedback.reward - means) ** 2
    squared_error = errors.sum(axis=tuple(range(1, errors.ndim)))
    return jnp.where(eta_p > 0, eta_p * seen, 0) - eta_r * squared_error


def _observation_scores(
    models: ModelClass, policy: Int[Array, ""], observation: PyTree
) -> Float[Array, " models"]:
    scores = models.optimistic_log_likelihood(policy, observation)
    is_inherited = type(models).optimistic_log_likelihood is ModelClass.optimistic_log_likelihood
    method = "observation_log_likelihood" if is_inherited else "optimistic_log_likelihood"
    meaning = "one log-likelihood for each model"
    return checked_shape(method_name(models, method), scores, (len(models),), meaning)
