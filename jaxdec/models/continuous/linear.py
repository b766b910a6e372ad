"""Every linear bandit with normal rewards, under a normal prior."""

from collections.abc import Iterable
from dataclasses import field

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import ndtri
from jaxtyping import Float, Int, Key
from numpy.typing import ArrayLike

from jaxdec.core import checks
from jaxdec.core.arithmetic import as_float, dot
from jaxdec.core.labels import Labels
from jaxdec.core.struct import LABEL
from jaxdec.core.types import Tensor
from jaxdec.models.bandits.gaussian import UnboundedGaussian
from jaxdec.models.base import ModelClass
from jaxdec.models.continuous.bandit import ContinuousBandit
from jaxdec.models.continuous.base import ContinuousClass, Span
from jaxdec.models.continuous.distributions import LARGEST_SCALE, MIN_SIGMA, NormalPosterior
from jaxdec.models.hedges import WIDENING, Hedge
from jaxdec.models.misfit.conjugate import LinearTest
from jaxdec.models.plausible.conjugate import LinearCertifier
from jaxdec.models.records import Feedback

# A covariance may be this far from symmetric or semi-definite, once scaled to a unit diagonal.
_SLACK = 1e-6


class _WideHedge(Hedge[NormalPosterior]):
    """The flat prior is the class's own, with a wider covariance.

    Attributes:
        whitening: The pseudo-inverse of the prior's root, under which that prior is standard.
        rank: The number of directions in which the prior is unsure.
    """

    prior: NormalPosterior
    whitening: Float[Tensor, "d d"]
    rank: int

    def under_flat_prior(
        self, posterior: NormalPosterior
    ) -> tuple[NormalPosterior, Float[Array, ""]]:
        """Widening the prior takes `lost` times the identity off the whitened precision."""
        lost, whitening = 1 - 1 / WIDENING, as_float(self.whitening)
        shift = dot(whitening, posterior.mean - self.prior.mean)
        root = dot(whitening, posterior.root)
        factor = jnp.linalg.cholesky(jnp.eye(len(shift)) - lost * dot(root.T, root))
        flat_root = solve_triangular(factor, posterior.root.T, lower=True).T
        pull = lost * dot(shift, dot(whitening, flat_root))
        log_factor = (lost * dot(shift, shift) + dot(pull, pull) - self.rank * np.log(WIDENING)) / 2
        flat = NormalPosterior(posterior.mean + dot(flat_root, pull), flat_root)
        return flat, log_factor - jnp.log(jnp.diag(factor)).sum()


class LinearGaussian(ContinuousBandit[NormalPosterior]):
    """Arm k pays `features[k] . theta` plus normal noise, for a theta drawn from the prior."""

    features: Float[Tensor, "arms d"]
    mean: Float[Tensor, " d"]
    root: Float[Tensor, "d d"]
    sigma: Float[Tensor, ""] | float
    feature_names: tuple[str, ...] | None = field(
        default=None, kw_only=True, repr=False, metadata=LABEL
    )

    def prior(self, key: Key[Array, ""]) -> NormalPosterior:
        return NormalPosterior(as_float(self.mean), as_float(self.root))

    def updated(
        self,
        posterior: NormalPosterior,
        policy: Int[Array, ""],
        feedback: Feedback,
        key: Key[Array, ""],
        power: float = 1,
    ) -> NormalPosterior:
        sigma = self.sigma / power**0.5
        return posterior.after(as_float(self.features)[policy], feedback.reward, sigma)

    def with_means(self, means: Float[Tensor, "models arms"]) -> ModelClass:
        return UnboundedGaussian(means, self.sigma)

    def drawn_means(
        self, posterior: NormalPosterior, key: Key[Array, ""], count: int
    ) -> Float[Array, "count arms"]:
        mean, root = posterior
        normals = jax.random.normal(key, (count, len(mean)), mean.dtype)
        return dot(mean + dot(normals, root.T), as_float(self.features).T)

    def expected_means(self, posterior: NormalPosterior) -> Float[Array, " arms"]:
        return dot(as_float(self.features), posterior.mean)

    def arm_features(self) -> Float[Tensor, "arms d"]:
        return self.features

    def upper_quantiles(
        self, posterior: NormalPosterior, tail: Float[Array, ""]
    ) -> Float[Array, " arms"]:
        deviations = posterior.deviations(as_float(self.features))
        return self.expected_means(posterior) - ndtri(tail) * deviations

    def model_at(self, name: str, parameters: object) -> ModelClass:
        theta = checks.array(name, parameters, "d")
        checks.same_shape(name, theta, "mean", np.asarray(self.mean))
        return self.with_means((np.asarray(self.features) @ theta)[None])

    def parameter_names(self) -> tuple[str, ...] | None:
        return self.feature_names

    def template(self) -> ModelClass:
        return self.model_at("mean", self.mean).replace(policy_names=self.policy_names)

    def summary(self, posterior: NormalPosterior) -> dict[str, Array]:
        return {"mean": posterior.mean, "covariance": dot(posterior.root, posterior.root.T)}

    def hedge(self) -> _WideHedge:
        root = np.asarray(self.root)
        deviations = np.linalg.norm(root, axis=1)
        units = np.where(deviations > 0, deviations, 1)
        whitening = np.linalg.pinv(root / units[:, None], rtol=_SLACK) / units
        prior = NormalPosterior(self.mean, self.root)  # type: ignore[arg-type]
        return _WideHedge(prior, whitening, round(np.trace(whitening @ root)))

    def misfit_test(self) -> LinearTest:
        return LinearTest(
            self._free_model(), self.features, self.sigma, self.prior(jax.random.key(0))
        )

    def certifier(self) -> LinearCertifier:
        features, mean, root = map(np.asarray, (self.features, self.mean, self.root))
        return LinearCertifier(features, mean, root, float(self.sigma))

    def mean_parameters(self, posterior: NormalPosterior) -> Float[Array, " d"]:
        return posterior.mean

    def region(self) -> Span:
        return Span(self.features, self.sigma)


def linear_gaussian(
    features: ArrayLike,
    mean: ArrayLike,
    covariance: ArrayLike,
    sigma: float,
    *,
    policy_names: Iterable[object] | None = None,
) -> ContinuousClass:
    r"""Build the class of all linear bandits with normal rewards, with a normal prior.

    .. math:: \theta \sim N(m, C), \qquad r \sim N(x_k^\top \theta, \sigma^2)

    The posterior is exact. Means are unbounded, and rewards, regrets and DECs are in your own
    units. One model's parameters, as a `reference` or a `truth`, are its theta [d]. For arms that
    have nothing in common, pass an identity matrix as `features`.

    Args:
        features: [arms, d]. Each arm's vector :math:`x_k`.
        mean: [d]. The prior's mean :math:`m`.
        covariance: [d, d]. The prior's covariance :math:`C`, symmetric and positive semi-definite.
            The DEC of the whole class ranges over every theta, whatever the prior is.
        sigma: The standard deviation of the rewards' noise.
        policy_names: A name for each arm.

    Returns:
        A continuous class.

    Example:
        >>> import numpy as np
        >>> import jaxdec as jd
        >>> prices = jd.models.linear_gaussian(np.eye(2), [50, 50], 100 * np.eye(2), sigma=10)
        >>> agent = jd.Agent(jd.learners.ThompsonSampling(), prices)
        >>> arm = agent.act()
        >>> agent.observe(reward=70)
        >>> round(float(agent.posterior["mean"][arm]), 6)
        60.0
    """
    labels = Labels(arms=policy_names)
    features = labels.aligned("features", features, "arms, d")
    mean = labels.aligned("mean", mean, "d")
    covariance = labels.aligned("covariance", covariance, "d, d")
    features = _moderate("features", checks.array("features", features, "arms, d"))
    mean = _moderate("mean", checks.array("mean", mean, "d"))
    if len(mean) != features.shape[1]:
        raise ValueError(
            f"mean has {len(mean)} entries, but must have one for each of the "
            f"{features.shape[1]} columns of features."
        )
    sigma = checks.number("sigma", sigma, least=MIN_SIGMA, most=LARGEST_SCALE)
    root = _checked_root(covariance, len(mean))
    columns = checks.names("features' columns", labels["d"], len(mean))
    return LinearGaussian(features, mean, root, sigma, feature_names=columns).named(labels["arms"])


def _moderate(name: str, values: np.ndarray) -> np.ndarray:
    return checks.entries(name, values, abs(values) <= LARGEST_SCALE, "must lie within 1e30")


def _checked_root(covariance: ArrayLike, size: int) -> Float[np.ndarray, "d d"]:
    """A root from the correlations, so that coordinates in very different units all survive."""
    matrix = checks.array("covariance", covariance)
    if matrix.shape != (size, size):
        raise ValueError(
            f"covariance has shape {matrix.shape}, but must be {(size, size)}. For independent "
            "coordinates, pass np.diag(variances)."
        )
    deviations = np.sqrt(abs(np.diag(_moderate("covariance", matrix))))
    units = np.where(deviations > 0, deviations, 1)
    correlations = matrix / units / units[:, None]
    is_symmetric = abs(correlations - correlations.T) <= _SLACK
    checks.entries("covariance", matrix, is_symmetric, "must equal its mirror image")
    spectrum, axes = np.linalg.eigh(correlations)
    if spectrum.min() < -_SLACK * size:
        raise ValueError(
            "covariance is not positive semi-definite: some combination of the coordinates would "
            "have a negative variance. Check its signs, or add to its diagonal."
        )
    # The symmetric root does not depend on the signs that a processor gives the eigenvectors.
    return deviations[:, None] * ((axes * np.sqrt(spectrum.clip(0))) @ axes.T)
