"""What all bandits share: a round shows the reward and nothing else."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxdec.core import checks
from jaxdec.models.base import Feedback, ModelClass
from jaxdec.models.distances import square_distance


class Bandit(ModelClass):
    """The observation is empty, so D_RL is the squared difference of the means."""

    def rl_divergence(self, others: ModelClass, weights: Array, *, mixture: bool) -> Array:
        return square_distance(self.policy_values(), others.policy_values(), weights, mixture)

    def l1_divergence(self, others: ModelClass) -> Array:
        return jnp.abs(self.policy_values()[:, None] - others.policy_values())

    def observation_log_likelihood(self, policy: Array, observation: Any) -> Array:
        return jnp.zeros_like(self.mean_rewards(policy, observation))

    def mean_rewards(self, policy: Array, observation: Any) -> Array:
        return jnp.take(self.policy_values(), policy, axis=1, mode="clip")

    def checked_feedback(self, policy: int, observation: Any, reward: Any) -> Feedback:
        if reward is None:
            raise ValueError("reward is missing. A bandit shows only that: call observe(reward=r).")
        return Feedback(None, np.asarray(checks.number("reward", reward)))

    def value_roundings(self) -> int:
        return 0

    def divergence_roundings(self, divergence: object) -> Any:
        return 16
