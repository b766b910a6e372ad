"""Learners that pick a model and act as if it were true."""

from abc import abstractmethod
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxdec.core.arithmetic import relative_rounding, weighted_sum
from jaxdec.learners.base import Decision, Learner
from jaxdec.models.base import ModelClass
from jaxdec.objectives.divergence import average_divergence, tabulate


class Context(NamedTuple):
    models: ModelClass
    plays: Array  # [N, K]: what to play when a model is picked
    best_values: Array  # [N]
    best_outputs: Array  # [N, ...]
    no_output: Array  # [..., outputs]


class PlugIn(Learner):
    """`p` and `output` are the exact laws of the picked model's play and best output."""

    @abstractmethod
    def plays(self, best: Array) -> Array:
        """[N, K]: what to play for each model. `best` marks its best policies with 1."""

    def picks(self, context: Context, state: Any) -> Array:
        """[N]: the chance of picking each model."""
        return jnp.asarray(self.posterior(state))

    def prepare(self, models: ModelClass, rounds: Any = None) -> Context:
        models = models.prepare()
        values = models.policy_values()
        best, outputs = self.goal.best_outputs(models)
        no_output = jnp.zeros((*best.shape[1:], outputs), values.dtype)
        top = values.max(axis=1)
        tied = values >= top[:, None] - relative_rounding(models.value_roundings(), values.dtype)
        return Context(models, self.plays(tied.astype(values.dtype)), top, best, no_output)

    def act(self, context: Context, state: Any) -> tuple[Decision, Any]:
        picks, best = self.picks(context, state), context.best_outputs
        positions = (*jnp.indices(best.shape)[1:], best)
        output = context.no_output.at[positions].add(picks.reshape(-1, *[1] * (best.ndim - 1)))
        return Decision(weighted_sum(picks, context.plays), output), state

    def prepare_truth(self, context: Context, truth: ModelClass) -> Any:
        return truth, tabulate("rl", truth, context.models)

    def estimation_error(self, context: Context, state: Any, truth: Any) -> Array:
        weights = jnp.asarray(self.posterior(state))
        return average_divergence("rl", truth[0], context.models, weights, False, truth[1])[0]
