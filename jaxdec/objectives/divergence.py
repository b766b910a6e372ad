"""Divergences, by name or as a user's function."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxdec.core import checks
from jaxdec.core.arithmetic import weighted_sum
from jaxdec.core.shapes import checked_shape, method_name
from jaxdec.models.bandits.base import Moments, has_moments
from jaxdec.models.base import ModelClass
from jaxdec.models.chunks import is_large
from jaxdec.models.expansion import Expansion
from jaxdec.objectives.fast_forms import FastForm

Divergence = str | Callable[..., Array]

_MAX_TABULATED = 2**27  # entries, which take 1 GiB


def checked_divergence(divergence: object) -> Divergence:
    if callable(divergence):
        return divergence
    return checks.choice("divergence", divergence, ("rl", "hellinger"))


def average_divergence(
    divergence: Divergence,
    models: ModelClass,
    others: ModelClass,
    weights: Float[Array, " others"],
    mixture: bool,
    pairs: Float[Array, "others models policies"] | None = None,
) -> Float[Array, "models policies"]:
    """Returns the divergence from each of `models` to `others` under `weights`, or their mixture.

    `pairs` is what `tabulate` returned for the same classes.
    """
    if pairs is not None:
        return weighted_sum(weights, pairs)
    divergence = checked_divergence(divergence)
    if has_moments(models, divergence) and has_moments(others, divergence) and is_large(others):
        # A family's own method may build the whole table of `others`.
        reference = Moments.of(others, weights, rooted=divergence == "hellinger", mixture=mixture)
        return reference.distances(models.policy_values())
    if callable(divergence):
        source, table = "divergence", divergence(models, others, weights, mixture=mixture)
    elif divergence == "rl":
        source = method_name(models, "rl_divergence")
        table = models.rl_divergence(others, weights, mixture=mixture)
    else:
        source = method_name(models, "hellinger_divergence")
        table = models.hellinger_divergence(others, weights, mixture=mixture)
    return checked_shape(source, table, models.shape, "one number for each model and policy")


def is_tabulated(divergence: Divergence, models: ModelClass, others: ModelClass) -> bool:
    """Returns whether a table of each two models' divergence is worth keeping, and fits."""
    entries = len(others) * math.prod(models.shape)
    return not callable(divergence) and models.pairwise and entries <= _MAX_TABULATED


def tabulate(
    divergence: Divergence, models: ModelClass, others: ModelClass
) -> Float[Array, "others models policies"] | None:
    """Returns the divergence between each two models, if it `is_tabulated`."""
    if not is_tabulated(divergence, models, others):
        return None
    one = jnp.ones(1, jax.eval_shape(type(models).policy_values, models).dtype)
    return jax.lax.map(
        lambda index: average_divergence(divergence, models, others.take(index[None]), one, False),
        jnp.arange(len(others)),
    )


class Target(NamedTuple):
    """One model, ready to be compared with many references over a class.

    Attributes:
        pairs: What `tabulate` returned for it and the class.
        features: Its features in the class's `table`, if both have them.
    """

    model: ModelClass
    pairs: Float[Array, "models 1 policies"] | None
    features: Float[Array, "... policies"] | None

    @classmethod
    def of(
        cls,
        divergence: Divergence,
        model: ModelClass,
        models: ModelClass,
        table: FastForm | Expansion | None,
    ) -> "Target":
        features = None if table is None else table.features(model)
        pairs = tabulate(divergence, model, models)
        return cls(model, pairs, None if features is None else features[0])

    def mean_divergence(
        self,
        divergence: Divergence,
        models: ModelClass,
        table: FastForm | Expansion | None,
        weights: Float[Array, " models"],
    ) -> Float[Array, " policies"]:
        """Returns the divergence from the model to `models`, averaged with `weights`."""
        if table is not None and self.features is not None:
            return table.mean_divergence(self.features, weights)
        return average_divergence(divergence, self.model, models, weights, False, self.pairs)[0]
