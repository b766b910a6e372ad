"""Divergences, by name or as a user's function."""

from collections.abc import Callable
from typing import Any

from jax import Array

from jaxdec.core import checks
from jaxdec.models.base import ModelClass

Divergence = str | Callable[..., Array]


def checked_divergence(divergence: Any) -> Divergence:
    if callable(divergence):
        return divergence
    return checks.choice("divergence", divergence, ("rl", "hellinger"))


def average_divergence(
    divergence: Divergence, models: ModelClass, others: ModelClass, weights: Array, mixture: bool
) -> Array:
    """[N, K]: from each of `models` to `others` under `weights`, or to their mixture."""
    if checked_divergence(divergence) == "rl":
        return models.rl_divergence(others, weights, mixture=mixture)
    if not callable(divergence):
        return models.hellinger_divergence(others, weights, mixture=mixture)
    table = divergence(models, others, weights, mixture=mixture)
    if table.shape != models.shape:
        raise ValueError(
            f"divergence returned shape {table.shape}, but must return one number for each model "
            f"and policy, {models.shape}."
        )
    return table
