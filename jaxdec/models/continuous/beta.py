"""Every Bernoulli bandit, under independent Beta priors."""

from collections.abc import Iterable
from dataclasses import field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import betaln
from jaxtyping import Float, Int, Key
from numpy.typing import ArrayLike

from jaxdec.core import checks
from jaxdec.core.arithmetic import as_float
from jaxdec.core.labels import Labels
from jaxdec.core.struct import STATIC
from jaxdec.core.types import Tensor
from jaxdec.models.bandits.bernoulli import BernoulliBandit
from jaxdec.models.base import ModelClass
from jaxdec.models.continuous.bandit import ContinuousBandit
from jaxdec.models.continuous.base import MAX_COUNT, MIN_COUNT, ContinuousClass, UnitBox
from jaxdec.models.continuous.distributions import beta_upper_quantiles, log_gamma_draws
from jaxdec.models.hedges import Hedge
from jaxdec.models.misfit.conjugate import BetaTest
from jaxdec.models.plausible.conjugate import BetaCertifier
from jaxdec.models.records import Feedback


class BetaPosterior(NamedTuple):
    alpha: Float[Array, " arms"]
    beta: Float[Array, " arms"]


class _UniformHedge(Hedge[BetaPosterior]):
    """The flat prior is uniform on every arm's mean."""

    prior: Float[Tensor, "2 arms"]

    def under_flat_prior(self, posterior: BetaPosterior) -> tuple[BetaPosterior, Float[Array, ""]]:
        counts, prior = jnp.stack(posterior), as_float(self.prior)
        flat = 1 + (counts - prior).clip(0)
        at_flat, at_counts, at_prior = betaln(*jnp.stack([flat, counts, prior], axis=1))
        return BetaPosterior(*flat), (at_flat - (at_counts - at_prior)).sum()


class BetaBernoulli(ContinuousBandit[BetaPosterior]):
    """Arm k pays 1 with a probability that is drawn from Beta(`alpha[k]`, `beta[k]`)."""

    alpha: Float[Tensor, " arms"]
    beta: Float[Tensor, " arms"]
    below_one: bool = field(default=True, kw_only=True, repr=False, metadata=STATIC)

    def prior(self, key: Key[Array, ""]) -> BetaPosterior:
        return BetaPosterior(as_float(self.alpha), as_float(self.beta))

    def updated(
        self,
        posterior: BetaPosterior,
        policy: Int[Array, ""],
        feedback: Feedback,
        key: Key[Array, ""],
        power: float = 1,
    ) -> BetaPosterior:
        played = jnp.where(jnp.arange(len(self.alpha)) == policy, power, 0)
        alpha, beta = posterior
        return BetaPosterior(
            alpha + played * feedback.reward, beta + played * (1 - feedback.reward)
        )

    def with_means(self, means: Float[Tensor, "models arms"]) -> ModelClass:
        return BernoulliBandit(means)

    def drawn_means(
        self, posterior: BetaPosterior, key: Key[Array, ""], count: int
    ) -> Float[Array, "count arms"]:
        logs = log_gamma_draws(key, jnp.stack(posterior), count, below_one=self.below_one)
        return jax.nn.sigmoid(logs[:, 0] - logs[:, 1])

    def expected_means(self, posterior: BetaPosterior) -> Float[Array, " arms"]:
        return posterior.alpha / (posterior.alpha + posterior.beta)

    def upper_quantiles(
        self, posterior: BetaPosterior, tail: Float[Array, ""]
    ) -> Float[Array, " arms"]:
        return beta_upper_quantiles(*posterior, tail)

    def model_at(self, name: str, parameters: object) -> ModelClass:
        means = checks.unit_interval(name, checks.array(name, parameters, "arms"))
        checks.same_shape(name, means, "alpha", np.asarray(self.alpha))
        return BernoulliBandit(means[None])

    def parameter_names(self) -> tuple[str, ...] | None:
        return self.policy_names

    def template(self) -> ModelClass:
        means = np.full((1, len(self.alpha)), 0.5)
        return BernoulliBandit(means, policy_names=self.policy_names)

    def summary(self, posterior: BetaPosterior) -> dict[str, Array]:
        return posterior._asdict()

    def hedge(self) -> _UniformHedge | None:
        prior = np.stack([self.alpha, self.beta])
        return None if prior.max() <= 1 else _UniformHedge(prior)

    def misfit_test(self) -> BetaTest:
        return BetaTest(self._free_model(), np.column_stack([self.alpha, self.beta]))

    def certifier(self) -> BetaCertifier:
        return BetaCertifier(np.asarray(self.alpha), np.asarray(self.beta))

    def mean_parameters(self, posterior: BetaPosterior) -> Float[Array, " arms"]:
        return self.expected_means(posterior)

    def region(self) -> UnitBox:
        return UnitBox()


def beta_bernoulli(
    alpha: ArrayLike, beta: ArrayLike, *, policy_names: Iterable[object] | None = None
) -> ContinuousClass:
    r"""Build the class of all Bernoulli bandits, with a Beta prior on each arm's mean.

    .. math:: \mu_k \sim \mathrm{Beta}(\alpha_k, \beta_k), \qquad r \sim \mathrm{Bernoulli}(\mu_k)

    The posterior is exact: a success adds one to :math:`\alpha_k`, and a failure adds one to
    :math:`\beta_k`. One model's parameters, as a `reference` or a `truth`, are its means [arms].

    Args:
        alpha: [arms]. The prior's successes, from 1e-6 to 1e12. To start from data, add the
            successes seen so far.
        beta: [arms]. The prior's failures, likewise. With ones in both, the prior is uniform.
        policy_names: A name for each arm.

    Returns:
        A continuous class.

    Example:
        >>> import jaxdec as jd
        >>> arms = jd.models.beta_bernoulli(alpha=[1, 1], beta=[1, 1])
        >>> agent = jd.Agent(jd.learners.ThompsonSampling(), arms)
        >>> arm = agent.act()
        >>> agent.observe(reward=1)
        >>> float(agent.posterior["alpha"][arm])
        2.0
    """
    labels = Labels(arms=policy_names)
    successes = _checked_counts("alpha", labels.aligned("alpha", alpha, "arms"))
    failures = _checked_counts("beta", labels.aligned("beta", beta, "arms"))
    checks.same_shape("beta", failures, "alpha", successes)
    below_one = bool(min(successes.min(), failures.min()) < 1)
    return BetaBernoulli(successes, failures, below_one=below_one).named(labels["arms"])


def _checked_counts(name: str, counts: ArrayLike) -> Float[np.ndarray, " arms"]:
    values = checks.array(name, counts, "arms")
    in_range = (values >= MIN_COUNT) & (values <= MAX_COUNT)
    return checks.entries(name, values, in_range, "must lie in [1e-6, 1e12]")
