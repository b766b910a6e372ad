"""Vovk's aggregating algorithm under log loss."""

from jax import Array
from jaxtyping import Float, Int

from jaxdec.estimators.base import ExponentialWeights, log_likelihoods
from jaxdec.models.base import ModelClass
from jaxdec.models.records import Feedback


class Vovk(ExponentialWeights):
    r"""The exact Bayesian posterior, which is Vovk's aggregating algorithm under log loss.

    .. math:: \mu_{t+1}(M) \propto \mu_t(M)\, P^M(o_t, r_t \mid \pi_t)

    It uses the full law of the observation :math:`o_t` and the rewards :math:`r_t`. It is the
    default of every learner that takes an estimator, except `E2D`.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.9, 0.9], [0.1, 0.1]])
        >>> learner = jd.learners.ThompsonSampling(estimator=jd.estimators.Vovk())
        >>> agent = jd.Agent(learner, models)
        >>> arm = agent.act()
        >>> agent.observe(reward=1)
        >>> agent.posterior.round(2).tolist()
        [0.9, 0.1]
    """

    def scores(
        self, models: ModelClass, policy: Int[Array, ""], feedback: Feedback
    ) -> Float[Array, " models"]:
        return log_likelihoods(models, policy, feedback)
