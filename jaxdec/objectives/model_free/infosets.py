"""Grouping a class's worlds into infosets (Dig-DEC paper, Definition 1 and Section 3)."""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from jaxdec.core import checks
from jaxdec.core.types import Tensor
from jaxdec.core.user_code import follows_user_code
from jaxdec.models.arguments import checked_class, required_form
from jaxdec.models.base import ModelClass
from jaxdec.models.episodic.availability import uniform_policy
from jaxdec.models.mdps.hybrid import HybridMDP
from jaxdec.models.mdps.tabular import TabularMDP
from jaxdec.objectives.model_free.value_functions import (
    ValueFunctions,
    kernel_models,
    rewards_per_kernel,
)

_SAME = 1e-12  # value functions this close are put in one infoset
_CLOSE = 1e-9  # and this close, they count as equal in later checks
# Those tolerances shrink with a class's values, once the largest is this many times below one.
_HEADROOM = 100
_GROUPINGS = ("value_function", "best_policy", "model")


class MissingFunctionsError(ValueError):
    """The infosets have no value functions, and so no Bellman errors."""


@dataclass(frozen=True, eq=False, repr=False)
class Infosets:
    """A partition of a class's worlds into infosets, as `infosets` returns it.

    A world is a model with the policy that regret is measured against. In a stochastic class, world
    n is model n with its best listed policy. In a hybrid class of N models, world `k * N + n` is
    model n with policy k. `len` gives the number of infosets.

    Attributes:
        labels: The number of each model's infoset, of shape `[N]`. In a hybrid class, the shape is
            `[policies, transitions]`.

    Example:
        >>> import jaxdec as jd
        >>> groups = jd.infosets(jd.models.prize_rooms())
        >>> groups
        <12 infosets of 27 worlds>
        >>> groups.bellman_complete
        True
    """

    labels: Int[np.ndarray, "..."]
    _models: ModelClass

    def __len__(self) -> int:
        return int(self.labels.max()) + 1

    def __repr__(self) -> str:
        return f"<{len(self):,} infosets of {len(self.world_infosets):,} worlds>"

    @cached_property
    def world_infosets(self) -> Int[np.ndarray, " worlds"]:
        """The number of each world's infoset."""
        return self.labels.ravel().repeat(rewards_per_kernel(self._models))

    @cached_property
    def world_models(self) -> Int[np.ndarray, " worlds"]:
        """The number of each world's model."""
        return np.arange(len(self.world_infosets)) % len(self._models)

    @cached_property
    def world_policies(self) -> Int[np.ndarray, " worlds"]:
        """The number of the policy that each world measures regret against."""
        if self._models.structure().form(HybridMDP) is not None:
            return np.arange(len(self.world_infosets)) // len(self._models)
        return best_policies(self._models.values)

    @cached_property
    def firsts(self) -> Int[np.ndarray, " infosets"]:
        """The position in the flattened `labels` at which each infoset first appears."""
        return np.unique(self.labels, return_index=True)[1]

    @cached_property
    def functions(self) -> ValueFunctions:
        """Each infoset's value function.

        Raises:
            ValueError: If an infoset's members have different ones, or the class hides its rewards.
        """
        if self._models.structure().has_hidden_rewards:
            raise MissingFunctionsError(
                "models hides its rewards, so no Bellman error can be observed. Use Dig-DEC with "
                "error='none' and the plain posterior, or E2D."
            )
        every, labels = ValueFunctions.of(self._models, self._models.values), self.labels.ravel()
        signatures, firsts = every.signatures(), self.firsts
        distances = np.abs(signatures - signatures[firsts[labels]]).max(axis=1)
        apart = distances > _CLOSE * _unit(every)
        if apart.any():
            raise MissingFunctionsError(
                f"infosets joins different value functions in infoset {labels[apart.argmax()]}, so "
                "it has no Bellman error. Pass error='none', or leave infosets out."
            )
        return every.take(firsts)

    @cached_property
    def bellman_complete(self) -> bool:
        """Whether every Bellman backup of an infoset's value function is also an infoset's.

        This is Definition 9 or 10 of the Dig-DEC paper, to within 1e-9. Grouping by the optimal
        Q-function seldom gives it. Without it the squared error is still exact, but Theorem 11 does
        not apply.
        """
        from scipy.spatial import KDTree

        try:
            functions = self.functions
        except MissingFunctionsError:
            return False
        if (mdps := self._models.structure().form(TabularMDP)) is None:
            return True  # a one-step backup is the model's own function
        # In a hybrid class the backup must keep the policy.
        policies = np.zeros(len(self))
        if self._models.structure().form(HybridMDP) is not None:
            policies[self.world_infosets] = self.world_policies

        def points(q: Float[Tensor, "infosets ..."]) -> Float[np.ndarray, "infosets entries"]:
            return np.column_stack([q.reshape(len(q), -1), policies])

        known, reach = KDTree(points(functions.q)), _CLOSE * _unit(functions)
        backups = (functions.backup(mdps, model) for model in kernel_models(mdps))
        return all(
            known.query(points(backup), p=np.inf, distance_upper_bound=reach)[0].max() < np.inf
            for backup in backups
        )


# A grouping's name, labels, the infosets themselves, or None for the default.
Grouping: TypeAlias = Infosets | str | ArrayLike | None


@follows_user_code
def infosets(
    models: ModelClass, by: Grouping = None, *, off_policy: ArrayLike | None = None
) -> Infosets:
    """Groups a class's models into the infosets that a model-free learner tells apart.

    See Definition 1 of "An Improved Model-Free Decision-Estimation Coefficient with Applications in
    Adversarial MDPs" (anonymous authors). A class that is not of MDPs counts as one step, whose
    actions are the policies. Numbers within 1e-12 count as equal.

    Args:
        models: A class of N models and K policies, whose values are not Monte Carlo estimates.
        by: What the members of an infoset share.

            - `"value_function"`, the default, is the optimal Q-function and the optimal value
              (Assumption 1). Where no listed policy is optimal, it is also the best listed policy
              and its value. In a hybrid class it is the policy, and its Q-function for each feature
              (Assumptions 2 to 4).
            - `"best_policy"` is the best listed policy, which gives the algorithmic information
              ratio of Xu and Zeevi. In a hybrid class it is the policy.
            - `"model"` leaves each model alone, or in a hybrid class each policy and transition.
            - An array gives the labels, which run from 0 without gaps and are kept as they are. Its
              shape is `[N]`, or in a hybrid class `[K, transitions]`, where no two policies may
              share a label.
        off_policy: The rates of the exploratory policies to add, as in `dig_dec`. In a hybrid
            class, the added policies have infosets too.

    Returns:
        The `Infosets`, numbered in order of first appearance unless `by` gave the labels.

    Raises:
        ValueError: If the class has no exact values, or the labels do not fit it.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6], [0.9, 0.1]])
        >>> jd.infosets(models, by="best_policy").labels.tolist()
        [0, 1, 0]
    """
    return grouped("by", by, with_estimation_policies(checked_class("models", models), off_policy))


def with_estimation_policies(models: ModelClass, off_policy: object) -> ModelClass:
    """Adds, for each alpha and policy, one that acts uniformly with chance alpha / H a step."""
    if off_policy is None:
        return models
    models = required_form("For off_policy, models", models, TabularMDP, "a class of MDPs")
    alphas, horizon = checks.array("off_policy", off_policy).ravel(), models.horizon
    rule = f"must lie in (0, {horizon}], the horizon"
    checks.entries("off_policy", alphas, (alphas > 0) & (alphas <= horizon), rule)
    listed, names = models.policies, models.policy_names
    uniform = uniform_policy(models.layout, models.available)
    mixed = (listed + alpha / horizon * (uniform - listed) for alpha in alphas)
    names = names and names + tuple(f"{name}, alpha {a:g}" for a in alphas for name in names)
    return models.replace(policies=np.concatenate([listed, *mixed]), policy_names=names)


def grouped(name: str, by: Grouping, models: ModelClass) -> Infosets:
    """Returns the infosets that `by` stands for. Errors call that argument `name`."""
    if missing := models.structure().missing_values:
        raise ValueError(f"models has no infosets, since {missing.split('.')[0]}.")
    if models.replicates():
        raise ValueError(
            "models has no infosets, since its values are Monte Carlo estimates, which cannot tell "
            "equal value functions from near ones. Use jd.dec or E2D."
        )
    hybrid, (size, count) = models.structure().form(HybridMDP) is not None, models.shape
    shape = (count, size // rewards_per_kernel(models)) if hybrid else (size,)
    if by is not None and not isinstance(by, str):
        return Infosets(_checked_labels(name, getattr(by, "labels", by), shape), models)
    grouping = checks.choice(name, by or _GROUPINGS[0], _GROUPINGS)
    if grouping == "model":
        return Infosets(np.arange(np.prod(shape)).reshape(shape), models)
    values = models.values
    policies = np.arange(count).repeat(shape[-1]) if hybrid else best_policies(values)
    keys, unit = policies[:, None], 1.0
    if grouping == "value_function":
        functions = ValueFunctions.of(models, values)
        unit = _unit(functions)
        if not hybrid:
            # Q* settles the best policy, and its value, only if an optimal one is listed.
            best = values.max(axis=1, keepdims=True)
            keys = np.hstack([np.where(functions.start - best > _CLOSE * unit, keys, -1), best])
        keys = np.hstack([functions.signatures(), keys])
    return Infosets(_equal_rows(keys, _SAME * unit).reshape(shape), models)


def best_policies(values: Float[np.ndarray, "models policies"]) -> Int[np.ndarray, " models"]:
    """Returns the first of each model's policies that is best, to within rounding."""
    rounding = 8 * np.finfo(float).eps * min(1, _HEADROOM * np.abs(values).max())
    return (values >= values.max(axis=1, keepdims=True) - rounding).argmax(axis=1)


def _unit(functions: ValueFunctions) -> float:
    """Returns the factor by which the tolerances shrink for a class with small values."""
    return float(min(1, _HEADROOM * np.abs(functions.q).max()) or 1)


def _equal_rows(
    rows: Float[np.ndarray, "rows columns"], tolerance: float
) -> Int[np.ndarray, " rows"]:
    """Labels equal rows by first appearance. Rounding instead could separate near ties."""
    labels = np.zeros(len(rows), int)
    for column in rows.T:
        order = np.lexsort((column, labels))
        steps = (np.diff(labels[order]) > 0) | (np.diff(column[order]) > tolerance)
        labels[order] = np.append(0, steps.cumsum())
        if steps.all():
            break
    firsts = np.unique(labels, return_index=True)[1]
    return firsts.argsort().argsort()[labels]


def _checked_labels(name: str, labels: object, shape: tuple[int, ...]) -> Int[np.ndarray, "..."]:
    labels = checks.integers(name, labels, most=int(np.prod(shape)) - 1)
    if labels.shape != shape:
        each = "model" if len(shape) == 1 else "policy and transition"
        raise ValueError(
            f"{name} has shape {labels.shape}, but needs a label for each {each}, {shape}."
        )
    if not (counts := np.bincount(labels.ravel())).all():
        raise ValueError(f"{name} never uses label {counts.argmin()}. Number them without gaps.")
    if len(shape) == 2 and sum(len(np.unique(row)) for row in labels) > len(counts):
        raise ValueError(
            f"{name} gives two policies one label. Give each policy labels of its own."
        )
    return labels
