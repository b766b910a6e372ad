"""Bandits with Gaussian rewards."""

from collections.abc import Iterable
from dataclasses import field
from functools import partial
from typing import Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.stats import norm
from jaxtyping import Float, Int, PRNGKeyArray
from numpy.typing import ArrayLike

from jaxdec.core import checks
from jaxdec.core.arithmetic import as_float
from jaxdec.core.labels import Labels
from jaxdec.core.struct import SHARED
from jaxdec.core.types import Tensor
from jaxdec.models.bandits.base import Bandit, arm_means
from jaxdec.models.base import ModelClass, reward_events
from jaxdec.models.distances import hellinger_terms
from jaxdec.models.facts import depends_on
from jaxdec.models.misfit.laws import FreeModel, Normal
from jaxdec.models.records import Feedback, Structure

_MIN_SIGMA = 1e-4
# In standard deviations. The trapezoid rule converges geometrically on these integrands, and at
# this spacing its error is below rounding.
_SPACING = 0.7
# The root of a mixture bends more sharply.
_MIXTURE_SPACING = 1 / 16
# The integral reaches so many standard deviations beyond the means.
_TAIL = 10

# A class's means and its standard deviation.
_Normals = tuple[Float[Array, "models policies"], Float[Array, ""]]
# The models, the reference's models, and the reference's weights.
_Laws = tuple[_Normals, _Normals, Float[Array, " others"]]


class GaussianRewards(Bandit):
    """A bandit with normal rewards, whose standard deviation is a subclass's field `sigma`."""

    @property
    def _sigma(self) -> float | Float[Tensor, ""]:
        return vars(self)["sigma"]

    def hellinger_divergence(
        self, others: Self, weights: Float[Array, " others"], *, mixture: bool
    ) -> Float[Array, "models policies"]:
        # The closed form is pairwise. Integrating over the reward keeps the cost linear in N.
        return _integral(mixture, (self._parameters(), others._parameters(), weights))

    def log_likelihood(self, policy: Int[Array, ""], feedback: Feedback) -> Float[Array, " models"]:
        means = self.mean_rewards(policy, None)
        return norm.logpdf(feedback.reward, means, jnp.asarray(self._sigma, means.dtype))

    @depends_on("log_likelihood")
    def free_model(self) -> FreeModel:
        return FreeModel((Normal(self.shape[1], self._sigma),), reward_events, arm_means)

    @depends_on("log_likelihood", "mean_rewards", "hellinger_divergence", "observation_laws")
    def kl_from_blend(
        self, weights: Float[np.ndarray, " models"]
    ) -> Float[np.ndarray, "models policies"]:
        means = self.values
        return ((means - weights @ means) / float(self._sigma)) ** 2 / 2

    def draw_noise(self, key: PRNGKeyArray) -> Float[Array, ""]:
        return jax.random.normal(key)

    def sample(
        self, model: Int[Array, ""], policy: Int[Array, ""], noise: Float[Array, ""]
    ) -> Feedback:
        mean = self._mean(model, policy)
        return Feedback(
            None, mean + jnp.asarray(self._sigma, mean.dtype) * noise.astype(mean.dtype)
        )

    def divergence_roundings(self, divergence: object) -> float | Tensor:
        if divergence != "hellinger":
            return super().divergence_roundings(divergence)
        return 64 + (1 / self._sigma + 2 * _TAIL) / _MIXTURE_SPACING

    def reward_variance_proxy(self) -> float:
        return cast(float, self._sigma**2)  # a rule's view reads it inside JAX

    def mismatch(self, other: ModelClass) -> str | None:
        return None if isinstance(other, GaussianRewards) else super().mismatch(other)

    def _parameters(self) -> _Normals:
        means = self.policy_values()
        return means, jnp.asarray(self._sigma, means.dtype)


class GaussianBandit(GaussianRewards):
    """A class of bandits with normal rewards, built from arrays that are not validated.

    It can be built inside JAX transformations. Elsewhere, use `jd.models.gaussian_bandit`.

    Args:
        means: The mean reward of each arm in each model, [N, K], in [0, 1].
        sigma: The standard deviation of every reward.
        model_names, policy_names: A name for each model, and for each arm.

    Example:
        >>> import jaxdec as jd
        >>> import numpy as np
        >>> jd.pure.GaussianBandit(np.array([[0.7, 0.3], [0.4, 0.6]]), 0.5).reward_variance_proxy()
        0.25
    """

    means: Float[Tensor, "models policies"]
    sigma: float | Float[Tensor, ""] = field(metadata=SHARED)

    def policy_values(self) -> Float[Array, "models policies"]:
        return as_float(self.means)


def gaussian_bandit(
    means: ArrayLike,
    sigma: float,
    *,
    model_names: Iterable[object] | None = None,
    policy_names: Iterable[object] | None = None,
) -> GaussianBandit:
    r"""Builds a class of bandits with normal rewards.

    Arm k of model n pays a reward from :math:`\mathcal{N}(\mu_{nk}, \sigma^2)`, and a round shows
    nothing else. D_RL is the squared difference of the means. Hellinger distances are integrated
    over the reward, to rounding error, so their cost grows with `1 / sigma`.

    Args:
        means: The mean reward of each arm in each model, [N, K], in [0, 1].
        sigma: The standard deviation of every reward, at least 1e-4.
        model_names, policy_names: A name for each model, and for each arm.

    Returns:
        The class of N models and K arms.

    Raises:
        ValueError: If a mean lies outside [0, 1], or if `sigma` is too small.

    Example:
        >>> import jaxdec as jd
        >>> jd.models.gaussian_bandit([[0.7, 0.3], [0.4, 0.6]], sigma=0.5).values.tolist()
        [[0.7, 0.3], [0.4, 0.6]]
    """
    labels = Labels(models=model_names, arms=policy_names)
    means = labels.aligned("means", means, "models, arms")
    means = checks.unit_interval("means", checks.array("means", means, "models, arms"))
    return GaussianBandit(means, checked_sigma(sigma)).named(labels["models"], labels["arms"])


def checked_sigma(sigma: object) -> float:
    return checks.number("sigma", sigma, least=_MIN_SIGMA)


def _grid(mixture: bool, laws: _Laws) -> tuple[Float[Array, ""], Float[Array, ""], Int[Array, ""]]:
    """Returns the first node, the spacing and the number of nodes of the trapezoid rule."""
    (means, sigma), (other_means, other_sigma), _ = jax.lax.stop_gradient(laws)
    first = jnp.minimum(means.min() - _TAIL * sigma, other_means.min() - _TAIL * other_sigma)
    last = jnp.maximum(means.max() + _TAIL * sigma, other_means.max() + _TAIL * other_sigma)
    spacing = (_MIXTURE_SPACING if mixture else _SPACING) * jnp.minimum(sigma, other_sigma)
    nodes = jnp.ceil((last - first) / spacing) + 1
    # Invalid parameters get one node, which carries their NaN to the solver.
    return first, spacing, jnp.where(jnp.isfinite(nodes) & (nodes > 0), nodes, 1).astype(jnp.int32)


def _node(
    mixture: bool, reward: Float[Array, ""], spacing: Float[Array, ""], laws: _Laws
) -> Float[Array, "models policies"]:
    """Returns one node's part of the squared Hellinger distance."""
    models, others, weights = laws
    masses = (spacing * norm.pdf(reward, *law) for law in (models, others))
    return hellinger_terms(next(masses), next(masses), weights, mixture)


# The number of nodes is data, so that a new sigma does not recompile. JAX cannot reverse such a
# loop by itself.
@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _integral(mixture: bool, laws: _Laws) -> Float[Array, "models policies"]:
    first, spacing, nodes = _grid(mixture, laws)

    def add(
        index: Int[Array, ""], total: Float[Array, "models policies"]
    ) -> Float[Array, "models policies"]:
        return total + _node(mixture, first + index * spacing, spacing, laws)

    return jax.lax.fori_loop(0, nodes, add, jnp.zeros_like(laws[0][0]))


def _integral_backward(
    mixture: bool, laws: _Laws, cotangent: Float[Array, "models policies"]
) -> tuple[_Laws]:
    first, spacing, nodes = _grid(mixture, laws)

    def add(index: Int[Array, ""], total: _Laws) -> _Laws:
        _, pull_back = jax.vjp(partial(_node, mixture, first + index * spacing, spacing), laws)
        return jax.tree.map(jnp.add, total, pull_back(cotangent)[0])

    return (jax.lax.fori_loop(0, nodes, add, jax.tree.map(jnp.zeros_like, laws)),)


_integral.defvjp(lambda mixture, laws: (_integral(mixture, laws), laws), _integral_backward)


class UnboundedGaussian(GaussianBandit):
    """Normal rewards whose means are in the user's units, and so may lie outside [0, 1]."""

    def structure(self) -> Structure:
        return super().structure()._replace(has_unbounded_values=True)

    def guarantee_obstacle(self) -> str:
        return "Theorem C.1 needs mean rewards in [0, 1], and this class's are unbounded."

    def hellinger_divergence(
        self, others: Self, weights: Float[Array, " others"], *, mixture: bool
    ) -> Float[Array, "models policies"]:
        if len(weights) > 1:
            return super().hellinger_divergence(others, weights, mixture=mixture)
        # Integrating would take a node for each deviation that the means span.
        (means, sigma), (their_means, their_sigma) = self._parameters(), others._parameters()
        variances = sigma**2 + their_sigma**2
        log_overlap = jnp.log1p(-((sigma - their_sigma) ** 2) / variances) / 2
        distances = -2 * jnp.expm1(log_overlap - (means - their_means) ** 2 / (4 * variances))
        return weights[0] * distances

    def divergence_roundings(self, divergence: object) -> float | Tensor:
        if divergence != "hellinger":
            return super().divergence_roundings(divergence)
        span = 2 * abs(self.policy_values()).max() / self.sigma
        return 1024 + span / _MIXTURE_SPACING
