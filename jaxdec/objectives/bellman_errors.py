"""The average and squared estimation errors of the Dig-DEC paper (Theorems 7 and 11)."""

from abc import ABC, abstractmethod
from dataclasses import field
from typing import Any

import numpy as np
from jax import Array

from jaxdec.core import checks
from jaxdec.core.arithmetic import as_float, weighted_sum
from jaxdec.core.struct import STATIC, Struct
from jaxdec.models.base import ModelClass
from jaxdec.models.distances import square_distance
from jaxdec.models.mdp import TabularMDP
from jaxdec.models.value_functions import ValueFunctions

ERRORS = ("average", "squared", "none")


class BellmanErrors(Struct, ABC):
    """`size` bounds the residuals, in units of B."""

    size: Any

    @abstractmethod
    def mean(self, rho: Array) -> Array:
        """[N, K]: the error under each model and policy, of an infoset drawn from `rho`."""


class _OneStep(BellmanErrors):
    values: Any
    functions: Any

    def mean(self, rho: Array) -> Array:
        return square_distance(as_float(self.values), as_float(self.functions), rho, mixture=False)


class _Tabulated(BellmanErrors):
    table: Any
    repeats: int = field(metadata=STATIC)

    def mean(self, rho: Array) -> Array:
        return weighted_sum(rho, as_float(self.table)).repeat(self.repeats, axis=0)


def squared_bound(functions: ValueFunctions, squared: bool, bound: float | None) -> Any:
    """B^2: by default 1, or d for the squared error (Lemma 12), for features of size at most 1."""
    if bound is not None:
        return bound**2
    largest = 1 if functions.features is None else abs(functions.features).max().clip(1)
    return largest**2 * (functions.q.shape[-1] if squared else 1)


def checked_bound(bound: Any) -> float | None:
    return None if bound is None else checks.number("residual_bound", bound, least=1e-6)


def bellman_errors(
    models: ModelClass, functions: ValueFunctions, squared: bool, bound: float | None
) -> BellmanErrors:
    """The squared error uses the exact backup, even where that is no infoset's function."""
    unit = np.sqrt(squared_bound(functions, squared, bound))
    count, horizon, states, actions, dimension = functions.q.shape
    size = 2 * max(np.abs(functions.q).max(), 1) * np.sqrt(dimension if squared else 1) / unit
    if not isinstance(models, TabularMDP):
        return _OneStep(size, models.values / unit, functions.q.reshape(count, -1) / unit)
    repeats = getattr(models, "reward_count", 1)
    shape = (count, len(models) // repeats, models.shape[1])
    checks.memory("The Bellman errors", 16.0 * np.prod(shape), "Use fewer models or policies.")
    table, visits = np.empty(shape), models.occupancies[::repeats]
    for model, backup in enumerate(functions.backups(models)):
        residuals = np.moveaxis(functions.q - backup, 0, -2).reshape(horizon, states * actions, -1)
        law = visits[model].reshape(-1, horizon, states * actions).swapaxes(0, 1)
        steps = law @ residuals**2 if squared else (law @ residuals) ** 2
        features = steps.mean(axis=0).reshape(-1, count, dimension)
        table[:, model] = (features.sum(axis=-1) if squared else features.max(axis=-1)).T
    return _Tabulated(size, table / unit**2, repeats)
