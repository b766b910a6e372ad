"""Rules that play each policy with a chance that falls with its expected gap to the best."""

from dataclasses import KW_ONLY, field

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxdec.core import checks
from jaxdec.estimators.base import Estimator, Parameter
from jaxdec.estimators.vovk import Vovk
from jaxdec.learners.base import Learner, ValueLearner
from jaxdec.learners.beliefs.base import View, natural_gamma
from jaxdec.learners.beliefs.tables import Tables
from jaxdec.learners.decision import Decision, bounded
from jaxdec.learners.rule import Rule, reads_only
from jaxdec.models.base import ModelClass
from jaxdec.models.continuous.base import ContinuousClass


class InverseGapWeighting(Rule, ValueLearner):
    r"""Play each policy with a probability that falls with its predicted gap to the best.

    With :math:`K` policies, round :math:`t` plays

    .. math:: p_t(\pi) = \frac{1}{K + \mathrm{rate} \sqrt{K t}\; \mathrm{gap}_t(\pi)},

    and gives the rest of the probability to the predicted best. Predictions are the expected
    values. See Foster and Rakhlin, "Beyond UCB".

    Args:
        rate: A positive number. Larger values explore less.
        estimator: What keeps the weights. The default is the exact posterior.
        goal: `jd.goals.Regret()`, the default, or `jd.goals.PAC()`. For PAC learning, the output
            is the policy with the best estimated value.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> agent = jd.Agent(jd.learners.InverseGapWeighting(), models)
        >>> agent.decision.p.round(2).tolist()
        [0.84, 0.16]
    """

    rate: Parameter = 30.0
    _: KW_ONLY
    estimator: Estimator = field(default_factory=Vovk)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._store(rate=checks.parameter(checks.positive, "rate", self.rate))

    def on_continuous(self, models: ContinuousClass) -> Learner:
        self._require_fixed_policies(models)
        return super().on_continuous(models)

    def tabulate(self, models: ModelClass) -> Tables:
        return Tables(models.prepare(), None if self.streams(models) else models.policy_values())

    @reads_only("round")
    def decide(self, view: View) -> Decision:
        rate = bounded(self.rate, view.round)
        return _inverse_gaps(view, rate * jnp.sqrt(view.available.sum() * view.round))


class SquareCB(Rule, ValueLearner):
    r"""Inverse-gap weighting whose rate follows the noise, made for streams of contexts.

    With :math:`K` arms on offer, round :math:`t` plays

    .. math::

        p_t(a) = \frac{1}{K + \gamma_t \, \mathrm{gap}_t(a)}, \qquad
        \gamma_t = \mathrm{rate} \sqrt{K t} / \hat\sigma_t,

    and gives the rest of the probability to the predicted best arm. Here :math:`\hat\sigma_t` is
    the root of the oracle's mean squared error so far, so the rewards' units do not matter. On a
    class, it is the rewards' sub-Gaussian deviation. This keeps the DEC of every class of mean
    rewards at most :math:`K / \gamma_t`, with no game to solve.

    See Foster and Rakhlin, "Beyond UCB: Optimal and Efficient Contextual Bandits with
    Regression Oracles", whose gamma is fixed for a known horizon.

    Args:
        rate: A positive number. Larger values explore less.
        oracle: One of `jd.oracles`, or your own. The default is `jd.oracles.Ridge()`.
        goal: `jd.goals.Regret()`, the default, or on a class `jd.goals.PAC()`.

    Example:
        >>> import jaxdec as jd
        >>> stream = jd.models.classification([[0.0], [1.0], [2.0], [3.0]], [0, 1, 1, 0])
        >>> runs = jd.run(jd.learners.SquareCB(), stream, truth=None, rounds=200, seeds=4)
        >>> bool(runs.suboptimality[:, -1].mean() < 0.1)
        True
    """

    _: KW_ONLY
    rate: Parameter = 10.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._store(rate=checks.parameter(checks.divisor, "rate", self.rate))

    @reads_only("round")
    def decide(self, view: View) -> Decision:
        return _inverse_gaps(view, natural_gamma(view) * self.rate)


class FastCB(Rule, ValueLearner):
    r"""Inverse-gap weighting that explores less wherever the best arm is predicted to lose little.

    A loss is one minus the reward, as a share of its range. If :math:`\hat\ell` is the least
    predicted loss among the :math:`K` arms on offer, round :math:`t` plays

    .. math::

        p_t(a) = \frac{\hat\ell}{K \hat\ell + \gamma_t \, \mathrm{gap}_t(a)}, \qquad
        \gamma_t = \mathrm{rate} \sqrt{K t} \; \hat\sigma_t,

    and gives the rest of the probability to the predicted best arm. The oracle's mean squared error
    so far, :math:`\hat\sigma_t^2`, stands in for the mean loss of the best policy, which the paper
    takes as known. A predicted loss counts as at least :math:`\hat\sigma_t^2`, since a ridge
    regression may predict less than none. On a class, :math:`\hat\sigma_t` is the rewards'
    sub-Gaussian deviation.

    See Foster and Krishnamurthy, "Efficient First-Order
    Contextual Bandits: Prediction, Allocation, and Triangular Discrimination". Their guarantee is
    for an oracle with log loss, such as `jd.oracles.MLP(loss="log")`.

    Args:
        rate: A positive number. Larger values explore less.
        oracle: One of `jd.oracles`, or your own. The default is `jd.oracles.Ridge()`.
        goal: `jd.goals.Regret()`, the default, or on a class `jd.goals.PAC()`.

    Example:
        >>> import jaxdec as jd
        >>> stream = jd.models.classification([[0.0], [1.0], [2.0], [3.0]], [0, 1, 1, 0])
        >>> runs = jd.run(jd.learners.FastCB(), stream, truth=None, rounds=200, seeds=4)
        >>> bool(runs.suboptimality[:, -1].mean() < 0.1)
        True
    """

    _: KW_ONLY
    rate: Parameter = 20.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._store(rate=checks.parameter(checks.divisor, "rate", self.rate))

    @reads_only("round")
    def decide(self, view: View) -> Decision:
        best, variance = jnp.where(view.available, view.means(), -jnp.inf).max(), view.noise**2
        gamma = self.rate * natural_gamma(view) * variance
        return _inverse_gaps(view, gamma / jnp.maximum(1 - best, variance))


def _inverse_gaps(view: View, gamma: Float[Array, ""]) -> Decision:
    means = view.means()
    p = 1 / (view.available.sum() + gamma * view.gaps(means))
    return view.decision(p + (1 - p.sum()).clip(0) * view.evenly_best(means))
