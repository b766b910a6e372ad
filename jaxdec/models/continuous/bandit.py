"""What continuous classes of bandits share: a model is a vector of means."""

from abc import abstractmethod

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int, Key

from jaxdec.core.arithmetic import dot
from jaxdec.core.types import Tensor
from jaxdec.models.base import ModelClass
from jaxdec.models.continuous.base import Contenders, ContinuousClass, Posterior
from jaxdec.models.misfit.laws import FreeModel


class ContinuousBandit(ContinuousClass[Posterior]):
    """A model is a vector of means. A subclass says how they are drawn, and how arms pay."""

    @abstractmethod
    def with_means(self, means: Float[Tensor, "models arms"]) -> ModelClass:
        """The finite class with these means."""

    @abstractmethod
    def drawn_means(
        self, posterior: Posterior, key: Key[Array, ""], count: int
    ) -> Float[Array, "count arms"]:
        """The means of `count` independent draws from the posterior."""

    @abstractmethod
    def expected_means(self, posterior: Posterior) -> Float[Array, " arms"]:
        """Each arm's posterior mean."""

    def prior_means(self, key: Key[Array, ""]) -> Float[Array, " arms"]:
        """The means of one exact draw from the prior."""
        return self.drawn_means(self.prior(key), key, 1)[0]

    def _free_model(self) -> FreeModel:
        free = self.template().free_model()
        assert free is not None
        return free

    def drawn_from_prior(self, keys: Key[Array, " count"]) -> ModelClass:
        return self.with_means(jax.lax.map(self.prior_means, keys))

    def drawn(self, posterior: Posterior, key: Key[Array, ""], count: int) -> ModelClass:
        return self.with_means(self.drawn_means(posterior, key, count))

    def mean_model(self, posterior: Posterior) -> ModelClass:
        return self.with_means(self.expected_means(posterior)[None])

    def joined(self, draws: ModelClass, model: ModelClass) -> ModelClass:
        return self.with_means(jnp.vstack([draws.policy_values(), model.policy_values()]))

    def contenders(self, posterior: Posterior, key: Key[Array, ""], count: int) -> Contenders:
        """The draws that agree on the best arm are averaged into one contender.

        Averaging cancels the ways in which they differ that have no bearing on the best arm, so
        that a learner does not mistake those for something worth learning.
        """
        means, centre = self.drawn_means(posterior, key, count), self.expected_means(posterior)
        groups, size = numbered_optima(means), min(means.shape)
        belongs = jax.nn.one_hot(groups, size, dtype=means.dtype).T
        sizes = belongs.sum(axis=1, keepdims=True)
        averages = jnp.where(sizes > 0, dot(belongs, means) / jnp.maximum(sizes, 1), centre)
        # Rounding must not carry an average outside the range of what was averaged.
        averages = averages.clip(jnp.minimum(means.min(), centre), jnp.maximum(means.max(), centre))
        return Contenders(self.with_means(jnp.vstack([averages, centre])), sizes[:, 0] / count)


def numbered_optima(values: Float[Array, "models policies"]) -> Int[Array, " models"]:
    """Numbers the models by their best policies, with numbers below `min(values.shape)`.

    With fewer models than policies, those that share a best policy get the number of their first.
    """
    best = values.argmax(axis=1)
    return best if len(values) >= values.shape[1] else (best[:, None] == best).argmax(axis=1)
