"""The finite classes that are drawn from a continuous class with normal rewards."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxdec.core.arithmetic import dot
from jaxdec.core.types import Tensor
from jaxdec.models.bandits.gaussian import GaussianBandit
from jaxdec.models.records import Structure

# Squares of products of numbers between these neither overflow nor vanish.
MIN_SIGMA, LARGEST_SCALE = 1e-30, 1e30
_NODES_PER_DEVIATION = 16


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
        return 1024 + _NODES_PER_DEVIATION * span


class NormalPosterior(NamedTuple):
    """Theta is `mean` plus `root` times a standard normal vector."""

    mean: Float[Array, " d"]
    root: Float[Array, "d d"]

    def after(
        self, feature: Float[Array, " d"], reward: Float[Array, ""], sigma: Tensor | float
    ) -> "NormalPosterior":
        """Potter's form of the Kalman update, whose covariance can never turn negative."""
        mean, root = self
        seen = dot(feature, root)
        variance = sigma**2 + dot(seen, seen)
        gain = dot(root, seen) / variance
        shrink = 1 / (1 + sigma / jnp.sqrt(variance))
        surprise = reward - dot(feature, mean)
        return NormalPosterior(mean + gain * surprise, root - shrink * jnp.outer(gain, seen))

    def deviations(self, features: Float[Array, "arms d"]) -> Float[Array, " arms"]:
        """The standard deviation of each arm's mean."""
        return jnp.linalg.norm(dot(features, self.root), axis=1)
