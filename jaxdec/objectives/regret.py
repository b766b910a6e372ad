"""Goals that compare a policy's value with the best one's."""

from jax import Array

from jaxdec.models.base import ModelClass
from jaxdec.objectives.goal import Goal


class Regret(Goal):
    """Earn as much as the best policy while learning. Its coefficient is the DEC."""

    def losses(self, models: ModelClass, truths: ModelClass) -> Array:
        values = truths.policy_values()
        return (values.max(axis=1, keepdims=True) - values)[:, None]
