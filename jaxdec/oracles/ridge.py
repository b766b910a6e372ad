"""Online ridge regression, on the features and on random cosines of them."""

import math
from dataclasses import KW_ONLY, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int, Key

from jaxdec.core import checks
from jaxdec.core.arithmetic import dot
from jaxdec.core.struct import STATIC
from jaxdec.estimators.base import Parameter
from jaxdec.models.continuous.distributions import NormalPosterior
from jaxdec.oracles.base import Oracle

# The typical lengths of the three parts of the expanded features. Stored runs rest on them.
_INTERCEPT = 0.5
_LINEAR = 2.0
_COSINES = 1.0


class _State(NamedTuple):
    fits: NormalPosterior  # one for each arm, or one for all if they have their own features
    frequencies: Float[Array, "d cosines"]
    phases: Float[Array, " cosines"]


class Ridge(Oracle):
    r"""Ridge regression, which is refitted exactly after every round.

    It regresses on a constant, on the d standardised features :math:`z`, and on random cosines
    :math:`\cos(w \cdot z + b)`. Those approximate a Gaussian kernel, and so let it fit curved
    rewards. See Rahimi and Recht, "Random Features for Large-Scale Kernel Machines".

    If the arms share their features, each arm has a regression of its own. Otherwise one serves
    them all. With :math:`D = 1 + d + \mathrm{random\_features}`, a regression holds :math:`D^2`
    numbers, and a round takes time :math:`D^2 + D \cdot \mathrm{arms}`.

    Args:
        random_features: How many cosines. With zero, the regression is linear.
        regularisation: The penalty on the squared weights, which is positive.
        bandwidth: The kernel's width in each feature, over :math:`\sqrt d`. Smaller values fit
            finer detail.
        prior_mean: The prediction before any data, as a share of the range of rewards. The default
            is the top of that range, so that every arm gets tried.

    Example:
        >>> import jaxdec as jd
        >>> stream = jd.models.classification([[0.0], [1.0], [2.0], [3.0]], [0, 0, 1, 1])
        >>> linear = jd.learners.SquareCB(oracle=jd.oracles.Ridge(random_features=0))
        >>> runs = jd.run(linear, stream, truth=None, rounds=200, seeds=4)
        >>> bool(runs.suboptimality[:, -1].mean() < 0.1)
        True
    """

    _: KW_ONLY
    random_features: int = field(default=128, metadata=STATIC)
    regularisation: Parameter = 1.0
    bandwidth: Parameter = 2 / 3
    prior_mean: Parameter = 1.0

    def __post_init__(self) -> None:
        self._store(
            random_features=checks.integer("random_features", self.random_features),
            regularisation=checks.parameter(checks.divisor, "regularisation", self.regularisation),
            bandwidth=checks.parameter(checks.divisor, "bandwidth", self.bandwidth),
            prior_mean=checks.parameter(checks.array, "prior_mean", self.prior_mean),
        )

    def init(self, key: Key[Array, ""], features: Float[Array, "*arms d"], arms: int) -> _State:
        d, count = features.shape[-1], arms if features.ndim == 1 else 1
        size, (frequency_key, phase_key) = 1 + d + self.random_features, jax.random.split(key)
        root = jnp.eye(size) / jnp.sqrt(self.regularisation)
        return _State(
            NormalPosterior(jnp.zeros((count, size)), jnp.broadcast_to(root, (count, size, size))),
            jax.random.normal(frequency_key, (d, self.random_features))
            / (self.bandwidth * math.sqrt(d)),
            jax.random.uniform(phase_key, (self.random_features,), maxval=2 * math.pi),
        )

    def predict(self, state: _State, features: Float[Array, "*arms d"]) -> Float[Array, " arms"]:
        return (state.fits.mean * self._expanded(state, features)).sum(axis=-1) + self.prior_mean

    def update(
        self,
        state: _State,
        features: Float[Array, "*arms d"],
        arm: Int[Array, ""],
        reward: Float[Array, ""],
    ) -> _State:
        index, row = (arm, features) if features.ndim == 1 else (0, features[arm])
        fit = jax.tree.map(lambda every: every[index], state.fits)
        fit = fit.after(self._expanded(state, row), reward - self.prior_mean, 1.0)
        fits = jax.tree.map(
            lambda every, one: jax.lax.dynamic_update_index_in_dim(every, one, index, 0),
            state.fits,
            fit,
        )
        return state._replace(fits=fits)

    def deviations(
        self, state: _State, features: Float[Array, "*arms d"], noise: Float[Array, ""]
    ) -> Float[Array, " arms"]:
        return noise * jnp.linalg.norm(self._loadings(state, features), axis=-1)

    def draw(
        self,
        state: _State,
        features: Float[Array, "*arms d"],
        noise: Float[Array, ""],
        key: Key[Array, ""],
    ) -> Float[Array, " arms"]:
        means = self.predict(state, features)
        if features.ndim == 1:  # separate regressions err independently
            errors = jax.random.normal(key, means.shape)
            return means + self.deviations(state, features, noise) * errors
        loadings = self._loadings(state, features)
        return means + noise * dot(loadings, jax.random.normal(key, loadings.shape[1:]))

    def _loadings(self, state: _State, features: Float[Array, "*arms d"]) -> Float[Array, "arms D"]:
        """Each prediction's error is its row, times the noise, times a standard normal vector."""
        roots = state.fits.root
        return dot(self._expanded(state, features), roots if features.ndim == 1 else roots[0])

    def _expanded(
        self, state: _State, features: Float[Array, "*arms d"]
    ) -> Float[Array, "*arms D"]:
        cosines = jnp.cos(dot(features, state.frequencies) + state.phases)
        parts = (
            jnp.full((*features.shape[:-1], 1), _INTERCEPT),
            features * (_LINEAR / math.sqrt(features.shape[-1])),
            cosines * (_COSINES * math.sqrt(2 / max(self.random_features, 1))),
        )
        return jnp.concatenate(parts, axis=-1)
