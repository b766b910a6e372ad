"""The average and squared estimation errors of the Dig-DEC paper (Theorems 7 and 11)."""

from abc import ABC, abstractmethod
from dataclasses import field

import jax
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from jaxdec.core import checks
from jaxdec.core.arithmetic import array_module, as_float, weighted_sum
from jaxdec.core.struct import STATIC, Struct
from jaxdec.core.types import Tensor
from jaxdec.models.base import ModelClass
from jaxdec.models.distances import square_distance
from jaxdec.models.mdps.tabular import TabularMDP
from jaxdec.objectives.model_free.infosets import Infosets
from jaxdec.objectives.model_free.value_functions import ValueFunctions, kernel_models

ERRORS = ("average", "squared", "none")


class BellmanErrors(Struct, ABC):
    """The estimation error of each infoset's value function, under each model and policy.

    Attributes:
        size: A bound on the residuals, in units of the paper's B.
        firsts: The first member of each infoset, whose value function it takes.
        squared: Whether this is the squared error, as opposed to the average error.
        bound: B, if the user gave it.
    """

    size: Float[Tensor, ""]
    firsts: Int[Tensor, " infosets"]
    squared: bool = field(metadata=STATIC)
    bound: float | None = field(metadata=STATIC)

    def at(self, models: ModelClass, values: Float[Array, "models policies"]) -> "BellmanErrors":
        """Returns these errors for a class with other parameters, inside JAX transformations."""
        functions = ValueFunctions.of(models, values).take(self.firsts)
        return _errors(models, values, functions, self.firsts, self.squared, self.bound)

    @abstractmethod
    def mean(self, rho: Float[Array, " infosets"]) -> Float[Array, "models policies"]:
        """Returns the mean error of an infoset drawn from `rho`."""

    @abstractmethod
    def by_infoset(
        self, models: Int[np.ndarray, " chosen"], policies: Int[np.ndarray, " infosets"]
    ) -> Float[Tensor, "chosen infosets"]:
        """Returns each infoset's error in each of `models`, under its entry of `policies`."""


class _OneStep(BellmanErrors):
    """The errors of a class of one step, which are squared differences of values."""

    values: Float[Tensor, "models policies"]
    functions: Float[Tensor, "infosets policies"]

    def mean(self, rho: Float[Array, " infosets"]) -> Float[Array, "models policies"]:
        return square_distance(as_float(self.values), as_float(self.functions), rho, mixture=False)

    def by_infoset(
        self, models: Int[np.ndarray, " chosen"], policies: Int[np.ndarray, " infosets"]
    ) -> Float[Tensor, "chosen infosets"]:
        predicted = self.functions[np.arange(len(policies)), policies]
        return (self.values[models][:, policies] - predicted) ** 2


class _Tabulated(BellmanErrors):
    """The errors of a class of MDPs, in which `repeats` models in a row share a transition."""

    table: Float[Tensor, "infosets transitions policies"]
    repeats: int = field(metadata=STATIC)

    def mean(self, rho: Float[Array, " infosets"]) -> Float[Array, "models policies"]:
        return weighted_sum(rho, as_float(self.table)).repeat(self.repeats, axis=0)

    def by_infoset(
        self, models: Int[np.ndarray, " chosen"], policies: Int[np.ndarray, " infosets"]
    ) -> Float[Tensor, "chosen infosets"]:
        return self.table[np.arange(len(policies)), models[:, None] // self.repeats, policies]


def squared_bound(
    functions: ValueFunctions, squared: bool, bound: float | None
) -> float | Float[Tensor, ""]:
    """Returns B^2. For features of size at most 1 it is 1, or d if `squared` (Lemma 12)."""
    if bound is not None:
        return bound**2
    largest = 1 if functions.features is None else _largest_size(functions.features)
    return largest**2 * (functions.q.shape[-1] if squared else 1)


def checked_bound(bound: object) -> float | None:
    return None if bound is None else checks.number("residual_bound", bound, least=1e-6)


def bellman_errors(
    models: ModelClass, infosets: Infosets, squared: bool, bound: float | None
) -> BellmanErrors:
    """Builds the errors. The squared one uses the exact backup, even if that is no infoset's."""
    return _errors(models, models.values, infosets.functions, infosets.firsts, squared, bound)


def _errors(
    models: ModelClass,
    values: Float[Tensor, "models policies"],
    functions: ValueFunctions,
    firsts: Int[Tensor, " infosets"],
    squared: bool,
    bound: float | None,
) -> BellmanErrors:
    xp, unit = array_module(values), squared_bound(functions, squared, bound) ** 0.5
    count, horizon, states, actions, dimension = functions.q.shape
    size = 2 * _largest_size(functions.q) * (dimension if squared else 1) ** 0.5 / unit
    recipe = size, firsts, squared, bound
    if (mdps := models.structure().form(TabularMDP)) is None:
        return _OneStep(*recipe, values / unit, functions.q.reshape(count, -1) / unit)
    kernels = kernel_models(models)
    entries = count * len(kernels) * models.shape[1]
    checks.memory("The Bellman errors", 24.0 * entries, "Use fewer models or policies.")
    visits = mdps.occupancies_like(values)

    def under(model: Int[Tensor, ""]) -> Float[Tensor, "infosets policies"]:
        residuals = xp.moveaxis(functions.q - functions.backup(mdps, model), 0, -2)
        residuals = residuals.reshape(horizon, states * actions, -1)
        law = visits[model].reshape(-1, horizon, states * actions).swapaxes(0, 1)
        steps = law @ residuals**2 if squared else (law @ residuals) ** 2
        features = steps.mean(axis=0).reshape(-1, count, dimension)
        return (features.sum(axis=-1) if squared else features.max(axis=-1)).T

    if xp is np:
        table = np.stack([under(model) for model in kernels], axis=1)
    else:
        table = jax.lax.map(under, kernels).swapaxes(0, 1)
    return _Tabulated(*recipe, table / unit**2, len(models) // len(kernels))


def _largest_size(array: Float[Tensor, "..."]) -> Float[Tensor, ""]:
    """Returns the largest absolute entry, or one if that is more."""
    return array_module(array).abs(array).max().clip(1)
