"""The baseline that ignores its data."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxdec.learners.base import Decision, Learner
from jaxdec.models.base import Feedback, ModelClass
from jaxdec.objectives.streamed import can_stream


class Uniform(Learner):
    """Play every policy, and recommend every output, with equal probability."""

    def streams(self, models: ModelClass) -> bool:
        return can_stream(models, self.goal, "rl")

    def init(self, context: ModelClass, prior: Array | None = None) -> None:
        return None

    def act(self, context: ModelClass, state: None) -> tuple[Decision, None]:
        values = jax.eval_shape(type(context).policy_values, context)
        p = jnp.full(values.shape[1], 1 / values.shape[1], values.dtype)
        if not self.goal.separate_output:
            return Decision(p, p), None
        best, outputs = self.goal.best_outputs(context)
        return Decision(p, jnp.full((*best.shape[1:], outputs), 1 / outputs, p.dtype)), None

    def update(self, context: ModelClass, state: None, policy: Array, feedback: Feedback) -> None:
        return None
