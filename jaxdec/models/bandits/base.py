"""What all bandits share: a round shows the reward and nothing else."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxdec.core import checks
from jaxdec.core.arithmetic import array_module
from jaxdec.core.types import Tensor
from jaxdec.models.bandits.moments import Moments
from jaxdec.models.base import ModelClass
from jaxdec.models.chunks import is_large, map_chunks
from jaxdec.models.facts import depends_on, overrides
from jaxdec.models.records import Feedback, Structure

# A computed mean may leave [0, 1] by this much through rounding. It is then clipped.
_SLACK = 1e-6
_LOST_IN_A_TABLE = {name for name in dir(ModelClass) if not name.startswith("_")} - {
    "policy_values",
    "linear_form",
    "prepare",
    "shape",
}


class Bandit(ModelClass):
    """The observation is empty, so D_RL is the squared difference of the means."""

    def rl_divergence(
        self, others: ModelClass, weights: Float[Array, " others"], *, mixture: bool
    ) -> Float[Array, "models policies"]:
        reference = Moments.of(others, weights, rooted=False, mixture=mixture)
        return reference.distances(self.policy_values())

    @depends_on("rl_divergence")
    def matches_bernoulli_bandit(self, divergence: str) -> bool:
        return divergence == "rl"

    @depends_on("l1_divergence")
    def l1_divergence_constant(self, divergence: str) -> float:
        return 1 if self.matches_bernoulli_bandit(divergence) else math.inf

    def structure(self) -> Structure:
        return Structure((self,), shows_reward_alone=True)

    def l1_divergence(self, others: ModelClass) -> Float[Array, "models others policies"]:
        return jnp.abs(self.policy_values()[:, None] - others.policy_values())

    def observation_log_likelihood(
        self, policy: Int[Array, ""], observation: None
    ) -> Float[Array, " models"]:
        return jnp.zeros_like(self.mean_rewards(policy, observation))

    def mean_rewards(self, policy: Int[Array, ""], observation: None) -> Float[Array, " models"]:
        return map_chunks(
            lambda part: jnp.take(part.policy_values(), policy, axis=1, mode="clip"), self
        )

    def _can_be_tabulated(self, family: type["Bandit"]) -> bool:
        """Returns whether a table of means would keep all that a subclass of `family` defines."""
        return not (is_large(self) or overrides(type(self), family, _LOST_IN_A_TABLE))

    def _mean(self, model: Int[Array, ""], policy: Int[Array, ""]) -> Float[Array, ""]:
        return self.take(jnp.reshape(model, 1) % len(self)).policy_values()[0, policy]

    def checked_feedback(self, policy: int, observation: object, reward: object) -> Feedback:
        if reward is None:
            raise ValueError("reward is missing. A bandit shows only that: call observe(reward=r).")
        return Feedback(None, np.asarray(checks.number("reward", reward)))

    def value_roundings(self) -> int:
        return 0

    def divergence_roundings(self, divergence: object) -> float | Tensor:
        return 16


def is_mean(computed: Float[Tensor, " *shape"]) -> Bool[Tensor, " *shape"]:
    """Returns which entries lie in [0, 1], but for rounding."""
    return array_module(computed).abs(computed - 0.5) <= 0.5 + _SLACK


def clipped(means: Float[Array, " *shape"]) -> Float[Array, " *shape"]:
    """Clips means to [0, 1]. It keeps NaN, and keeps the whole gradient at the two ends."""
    return jnp.where(means < 0, 0, jnp.where(means > 1, 1, means))
