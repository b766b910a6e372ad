"""The functions that model-free learning estimates, and their errors under each model.

The average and the squared error are those of the Dig-DEC paper's Theorems 7 and 11.
"""

from abc import ABC, abstractmethod
from dataclasses import field
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from jaxdec.core import checks
from jaxdec.core.arithmetic import array_module, as_float, weighted_sum
from jaxdec.core.struct import STATIC, Struct
from jaxdec.core.types import Tensor
from jaxdec.models.base import ModelClass
from jaxdec.models.distances import square_distance
from jaxdec.models.episodic.planning import step_of
from jaxdec.models.episodic.trajectories import Trajectory
from jaxdec.models.mdps.hybrid import HybridMDP
from jaxdec.models.mdps.tabular import TabularMDP
from jaxdec.models.records import Feedback

ERRORS = ("average", "squared", "none")


class ValueFunctions(Struct):
    """Each model's optimal Q-function, or in a hybrid class each policy's for each transition.

    A class that is not of MDPs has one step and one state, and its policies are the actions. A
    class that is not hybrid has one feature, which is the reward.

    Attributes:
        q: The Q-functions.
        later: The next step's state values, which are zero after the last step.
        start: The value of a whole episode.
        features: In a hybrid class, the features, which take the rewards' place.
        one_step: Whether the class is not of MDPs.
    """

    q: Float[Tensor, "functions steps states actions features"]
    later: Float[Tensor, "functions steps states features"]
    start: Float[Tensor, "functions features"]
    features: Float[Tensor, "steps states actions features"] | None = None
    one_step: bool = field(default=False, metadata=STATIC)

    @classmethod
    def of(cls, models: ModelClass, values: Float[Tensor, "models policies"]) -> "ValueFunctions":
        """Builds the functions. The class's arrays and `values` are all NumPy's, or all JAX's."""
        if (mdps := models.structure().form(TabularMDP)) is None:
            nothing = array_module(values).zeros((len(values), 1, 1, 1))
            best = values.max(axis=1, keepdims=True)
            return cls(values[:, None, None, :, None], nothing, best, one_step=True)
        if (hybrid := models.structure().form(HybridMDP)) is None:
            return optimal_values(mdps)
        kernels, features = slice(None, None, hybrid.reward_count), hybrid.features
        moves, initial = hybrid.transitions[kernels], hybrid.initial[kernels]
        size = 16.0 * len(hybrid.policies) * len(moves) * features.size
        checks.memory("The value functions", size, "Use fewer policies or transitions.")
        each = (
            _backwards(moves, initial, features[None], hybrid.horizon, policy)
            for policy in hybrid.policies
        )
        q, later, start = map(array_module(values).concatenate, zip(*each, strict=True))
        return cls(q, later, start, features)

    def take(self, indices: Int[Tensor, " chosen"]) -> Self:
        return self.replace(q=self.q[indices], later=self.later[indices], start=self.start[indices])

    def signatures(self) -> Float[np.ndarray, "functions entries"]:
        """Returns a row for each function, with all that tells it from another."""
        return np.hstack([self.q.reshape(len(self.q), -1), self.start])

    def backup(
        self, models: TabularMDP, model: int | Int[Tensor, ""]
    ) -> Float[Tensor, "functions steps states actions features"]:
        """Returns every function's Bellman backup under one model."""
        xp = array_module(self.q)
        later = xp.moveaxis(self.later, 0, -2).reshape(*self.later.shape[1:3], -1)
        steps = np.minimum(np.arange(models.horizon), models.transitions.shape[1] - 1)
        moves = models.transitions[model][steps].reshape(len(steps), -1, later.shape[1])
        ahead = (moves @ later).reshape(*self.q.shape[1:4], len(self.q), -1)
        paid = _rewards(models)[model][..., None] if self.features is None else self.features
        return paid + xp.moveaxis(ahead, -2, 0)

    def observed(
        self, policy: Int[Array, ""], feedback: Feedback
    ) -> tuple[Float[Array, "functions steps features"], Float[Array, "functions steps features"]]:
        """Returns each function's predictions and targets, whose difference is Lemma 8's loss."""
        q, later = jnp.asarray(self.q), jnp.asarray(self.later)
        if self.one_step:
            predicted = q[:, :, 0, policy]
            return predicted, jnp.full_like(predicted, jnp.sum(feedback.reward))
        parts = jax.tree.leaves(feedback.observation, lambda node: isinstance(node, Trajectory))
        (states, actions), steps = parts[0], np.arange(q.shape[1])
        paid = jnp.asarray(feedback.reward, q.dtype)[:, None]
        if self.features is not None:
            paid = jnp.asarray(self.features)[steps, states, actions]
        return q[:, steps, states, actions], paid + later[:, steps, jnp.roll(states, -1)]


def optimal_values(models: TabularMDP) -> ValueFunctions:
    """Returns each model's optimal Q-function."""
    rewards = _rewards(models)[..., None]
    return ValueFunctions(*_backwards(models.transitions, models.initial, rewards, models.horizon))


def _rewards(models: TabularMDP) -> Float[Tensor, "models steps states actions"]:
    if models.rewards is None:
        raise ValueError(
            f"models has no Bellman errors, since {models.structure().missing_rewards}."
        )
    return models.rewards


def kernel_models(models: ModelClass) -> Int[np.ndarray, " transitions"]:
    """Returns every model's number, or in a hybrid class the first with each transition."""
    return np.arange(0, len(models), rewards_per_kernel(models))


def rewards_per_kernel(models: ModelClass) -> int:
    """Returns how many consecutive models share a transition: one, unless the class is hybrid."""
    return 1 if (hybrid := models.structure().form(HybridMDP)) is None else hybrid.reward_count


def _backwards(
    transitions: Tensor,
    initial: Tensor,
    rewards: Tensor,
    horizon: int,
    policy: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the arrays of `ValueFunctions`, for `policy` or else for the greedy one."""
    xp = array_module(transitions)
    values, q, later = xp.zeros((*initial.shape, rewards.shape[-1]), transitions.dtype), [], []
    for step in reversed(range(horizon)):
        later.append(values)
        q.append(step_of(rewards, step) + step_of(transitions, step) @ values[:, None])
        values = q[-1].max(axis=2) if policy is None else (policy[step, ..., None] * q[-1]).sum(2)
    start = (initial[..., None] * values).sum(axis=1)
    return xp.stack(q[::-1], axis=1), xp.stack(later[::-1], axis=1), start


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
        return bellman_errors(models, values, functions, self.firsts, self.squared, self.bound)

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
    models: ModelClass,
    values: Float[Tensor, "models policies"],
    functions: ValueFunctions,
    firsts: Int[Tensor, " infosets"],
    squared: bool,
    bound: float | None,
) -> BellmanErrors:
    """Builds the errors. The squared one uses the exact backup, even if that is no infoset's."""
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
