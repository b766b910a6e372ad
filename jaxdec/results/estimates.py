"""The single model that model estimation ends with, and its true error."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from jaxdec.core.types import Tensor
from jaxdec.models.base import ModelClass
from jaxdec.objectives.goals.model_estimation import ModelEstimation


def final_estimates(
    models: ModelClass,
    outputs: Float[np.ndarray, "runs models"],
    truths: ModelClass | None,
    numbers: Int[Tensor, " runs"],
) -> dict[str, np.ndarray]:
    """Returns fields of `Runs`, from each run's average output and its number in `truths`."""
    fields = {"estimate": project(models, outputs)}
    if truths is not None:
        fields["estimate_error"] = _errors(models, truths, numbers, fields["estimate"])
    return jax.device_get(fields)


@jax.jit
def project(models: ModelClass, outputs: Float[Array, "runs models"]) -> Int[Array, " runs"]:
    goal = ModelEstimation()
    tables = goal.prepare(models.prepare())
    return jax.lax.map(lambda output: goal.project(tables, output), outputs)


@jax.jit
def _errors(
    models: ModelClass,
    truths: ModelClass,
    numbers: Int[Array, " runs"],
    estimates: Int[Array, " runs"],
) -> Float[Array, " runs"]:
    def one_run(pair: Array) -> Array:
        return truths.take(pair[:1]).l1_divergence(models.take(pair[1:])).max()

    return jax.lax.map(one_run, jnp.column_stack([numbers, estimates]))
