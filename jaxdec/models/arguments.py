"""Validating arguments that are a model class, or that point into one."""

import math
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int, PyTree

from jaxdec.core import checks
from jaxdec.core.batching import Footprint
from jaxdec.core.labels import in_order
from jaxdec.core.struct import map_unshared
from jaxdec.core.types import Tensor
from jaxdec.models.base import ModelClass
from jaxdec.models.chunks import chunk_length
from jaxdec.models.continuous.base import ContinuousClass
from jaxdec.models.coverage import as_sample, is_sample
from jaxdec.models.streams.base import Stream

# Weights, strategies, products and their temporaries, each with an entry for every model.
_VECTORS_PER_SOLVE = 16

Form = TypeVar("Form")


def checked_class(name: str, models: object, *, any_values: bool = False) -> ModelClass:
    """Returns a user's finite class with concrete arrays, whose real numbers are float64.

    `any_values` says that the caller does not rely on the values lying in [0, 1].
    """
    if isinstance(models, ContinuousClass):
        if not models.holds_its_draws:
            raise ValueError(
                f"{name} is unknown_mdp, which only jd.dec, jd.worst_case_dec, jd.run and jd.Agent "
                "take. Here, pass a finite class such as jd.models.tabular_mdp builds."
            )
        raise ValueError(
            f"{name} is a continuous class, but a finite one is needed here. Pass a sample such "
            f"as {name}.draws(1000), and read the result as that of the sample."
        )
    if isinstance(models, Stream):
        raise ValueError(
            f"{name} is a stream of contexts, which holds no models. Only jd.run and jd.Agent take "
            "one. For finitely many contexts, build a class with jd.models.contextual_bandit."
        )
    example = "a class such as jd.models.bernoulli_bandit(means), or a cover's build()"
    checks.instance(name, models, ModelClass, example)
    assert isinstance(models, ModelClass)
    if models.structure().has_unbounded_values and not any_values:
        remedy = (
            f"Shift and scale {name}.values, and pass them to jd.models.gaussian_bandit with sigma "
            "scaled alike."
            if models.policy_list() is None
            else "Pass its tables to jd.models.tabular_mdp, with rescale=True."
        )
        raise ValueError(f"{name} has unbounded values, but they must lie in [0, 1] here. {remedy}")

    def widen(leaf: Tensor) -> Tensor:
        checks.concrete(name, leaf)
        real = jnp.issubdtype(jnp.result_type(leaf), jnp.floating)
        return np.asarray(leaf, np.float64) if real else leaf

    widened = jax.tree.map(widen, models)
    checked = widened.replace(model_names=models.model_names, policy_names=models.policy_names)
    return as_sample(checked) if is_sample(models) else checked


def required_form(name: str, models: object, kind: Callable[..., Form], example: str) -> Form:
    """Returns the form of `models` that has this type, or raises an error that shows `example`."""
    if isinstance(models, ModelClass) and (found := models.structure().form(kind)) is not None:
        return found
    given = f"the class {models.__name__}" if isinstance(models, type) else type(models).__name__
    raise ValueError(f"{name} must be {example}, but got {given}.")


def subclass(models: ModelClass, indices: Int[np.ndarray, " taken"]) -> ModelClass:
    """Returns `take` of a checked class without using JAX. The models lose their names."""
    return map_unshared(lambda table: table[indices], models).replace(model_names=None)


def model_number(name: str, model: object, models: ModelClass, also: tuple[str, ...] = ()) -> int:
    """Returns the position of a model given by number or name. `also` lists other valid words."""
    if not isinstance(model, str):
        return checks.integer(name, model, most=len(models) - 1)
    names = models.model_names or ()
    if not names and not also:
        raise ValueError(f"{name} is {model!r}, but the models have no names. Give a number.")
    if names.count(model) > 1:
        raise ValueError(f"{name} is {model!r}, which names several models. Give a number.")
    return names.index(checks.choice(name, model, also + names))


def reference_weights(
    name: str, reference: object, models: ModelClass
) -> Float[np.ndarray, "*batch models"]:
    """Returns the weights of a reference: weights, a model's number or name, or "uniform"."""
    size = len(models)
    if isinstance(reference, str) and reference == "uniform":
        return np.full(size, 1 / size)
    if isinstance(reference, str) or checks.array(name, reference).ndim == 0:
        return np.eye(1, size, model_number(name, reference, models, also=("uniform",)))[0]
    weights = checks.array(name, in_order(name, reference, "models", models.model_names))
    if weights.shape[-1] != size:
        raise ValueError(
            f"{name} has {weights.shape[-1]} weights, but the class has {size} models. For several "
            f"point masses, pass rows of np.eye({size})."
        )
    return checks.distributions(name, weights)


def checked_footprint(
    models: ModelClass, context: PyTree, solver_bytes: int, *, streamed: bool = False
) -> Footprint:
    """Returns the memory of one solve, or refuses a class too large. `context` holds shapes."""
    shared = sum(8 * math.prod(np.shape(leaf)) for leaf in jax.tree.leaves(context))
    per_solve = models.working_bytes()
    if streamed:
        per_chunk = per_solve // len(models) * chunk_length(models)
        per_solve = per_chunk + _VECTORS_PER_SOLVE * 8 * len(models)
    per_solve = max(per_solve, solver_bytes)
    size, policies = models.shape
    checks.memory(
        f"A class of {size:,} models and {policies:,} policies",
        shared + per_solve,
        "Use fewer models or policies.",
        held_by="device",
    )
    return Footprint(shared, per_solve)


def of_shape(models: ModelClass, shape: tuple[int, ...]) -> ModelClass:
    """Returns `models`, after checking that it has the shape for which tables were built."""
    if models.shape != shape:
        raise ValueError(
            f"models has shape {models.shape}, but the tables are for {shape}. Build new tables."
        )
    return models
