"""What a class's structure proves of its DEC at every reference."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxdec.complexity.evaluator import Evaluator
from jaxdec.complexity.measures.representations import coverability_constant
from jaxdec.complexity.worst_case.cells import CLOSED_UP_TO
from jaxdec.complexity.worst_case.heaviest import HeaviestModel
from jaxdec.complexity.worst_case.tiny import upper_value
from jaxdec.core.arithmetic import dot
from jaxdec.models.arguments import subclass
from jaxdec.models.bandits.base import has_moments
from jaxdec.models.base import ModelClass
from jaxdec.objectives.dec import Objective
from jaxdec.objectives.divergence import average_divergence
from jaxdec.objectives.model_free.infosets import best_policies
from jaxdec.solvers.solution import Solution

_MAX_PAIR_ENTRIES = 2**22
_MAX_VALUES_AT_ONCE = 2**22
_MAX_ANCHORS = 2048
_RANK_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class Structure:
    """Proves upper bounds on a DEC from the facts that its class and its goal state."""

    evaluator: Evaluator[Objective]

    @property
    def objective(self) -> Objective:
        return self.evaluator.problem

    def upper_bounds(self, gamma: float, corners: Solution[np.ndarray] | None) -> dict[str, float]:
        """Returns the bounds that apply, by name. `corners` are the solutions at point masses."""
        bounds = {"minimax loss": self._minimax_loss}
        bounds |= {name: rate / gamma + slack for name, (rate, slack) in self._rates.items()}
        if corners is not None and self._pairs is not None:
            bounds["plug-in"] = self._plug_in(gamma, corners.warm_start.x, self._pairs)
        if corners is not None and not self.objective.mixture:
            to_beat = min(bounds.values())
            bounds["heaviest model"] = self._heaviest_model(gamma, corners, to_beat)
        return {name: float(bound * (1 + self._rounding)) for name, bound in bounds.items()}

    @cached_property
    def _minimax_loss(self) -> float:
        return abs(float(self.evaluator.solve(0, np.eye(1, self.evaluator.size)[0]).upper))

    @cached_property
    def _rounding(self) -> float:
        """A bound on the error of a difference of losses, and of a divergence's root."""
        models, divergence = self.evaluator.models, self.objective.divergence
        with self.evaluator.resources.in_use():
            count = models.value_roundings() + float(
                np.max(models.divergence_roundings(divergence))
            )
        return 4 * math.ulp(1) * (count + 64)

    @cached_property
    def _pairs(self) -> Float[np.ndarray, "references models policies"] | None:
        """Lower bounds on the divergences between models, or None if too many or not averaged."""
        size, policies = self.evaluator.models.shape
        if self.objective.mixture or size**2 * policies > _MAX_PAIR_ENTRIES:
            return None
        with self.evaluator.resources.in_use():
            table = np.asarray(pair_divergences(self.objective))
        return _lowered(table, self._rounding) if np.all(table >= 0) else None

    @cached_property
    def _rates(self) -> dict[str, tuple[float, float]]:
        """The rate and slack of each bound of the form rate / gamma + slack, by name."""
        objective, models = self.objective, self.evaluator.models
        goal, divergence, rates = objective.goal, objective.divergence, {}
        if goal.scores_value_gaps() and (constant := self._value_constant()) < math.inf:
            linear = not objective.mixture or has_moments(models, divergence)
            dimension, residual = _value_dimension(models, linear)
            slack = (residual + 2 * self._rounding) * (math.sqrt(dimension) + 2)
            rates["rank of the values"] = constant * dimension / 4, slack
        if callable(divergence):
            return rates
        rate = goal.policy_count_rate(models, divergence, objective.mixture)
        rates["number of policies"] = rate, 0
        if divergence == "rl" and not objective.mixture:
            rates["coverability"] = coverability_constant(models, goal), 0
        return rates

    def _value_constant(self) -> float:
        """Returns a c for which two models' values differ by at most sqrt(c * divergence)."""
        models, divergence = self.evaluator.models, self.objective.divergence
        known = math.inf if callable(divergence) else models.value_divergence_constant(divergence)
        if self._pairs is None:
            return known
        values = models.values
        gaps = (np.abs(values - values[:, None]) - self._rounding).clip(0)
        with np.errstate(divide="ignore"):
            return min(known, (gaps[gaps > 0] ** 2 / self._pairs[gaps > 0]).max(initial=0))

    def _plug_in(
        self,
        gamma: float,
        strategies: Float[np.ndarray, "references columns"],
        pairs: Float[np.ndarray, "references models policies"],
    ) -> float:
        """Returns the bound of mixing the point masses' strategies, and exploring in a fixed way.

        The payoff is then linear in the reference, so the best such way solves one game, with a
        row for each pair of models. Its first column does not explore (Proposition 6).
        """
        with self.evaluator.resources.in_use():
            answered, explored = map(np.asarray, _losses(self.objective, strategies))
        losses = answered[..., None] if self.objective.goal.separate_output else explored
        payoff = np.concatenate([answered[..., None], losses - gamma * pairs], axis=-1)
        upper = upper_value(payoff.reshape(-1, payoff.shape[-1]), self.evaluator.resources)
        return abs(upper) + self._rounding

    def _heaviest_model(self, gamma: float, corners: Solution[np.ndarray], to_beat: float) -> float:
        """Returns the bound of `HeaviestModel`, or infinity if it does not apply or is no help."""
        size, policies = self.evaluator.models.shape
        if not CLOSED_UP_TO < size <= _MAX_ANCHORS:
            return math.inf
        strategies = corners.warm_start.x
        with self.evaluator.resources.in_use():
            answered, explored = map(np.asarray, _losses(self.objective, strategies))
            tables = jax.device_get(_mean_divergences(self.objective, strategies[:, :policies]))
        if not all(np.all(np.isfinite(table) & (table >= 0)) for table in tables):
            return math.inf
        rounding = self._rounding + 4 * math.ulp(1) * (size + strategies.shape[1])
        to_anchor, from_anchor, uniform = (gamma * _lowered(table, rounding) for table in tables)

        def policy_information(anchor: int) -> Float[np.ndarray, "2 models policies"]:
            if self._pairs is not None:
                return gamma * np.stack([self._pairs[anchor], self._pairs[:, anchor]])
            with self.evaluator.resources.in_use():
                both = np.asarray(_anchor_divergences(self.objective, anchor))
            return gamma * _lowered(both.clip(0), rounding)

        costs = None if self.objective.goal.separate_output else explored
        found = HeaviestModel(answered, costs, to_anchor, from_anchor, uniform, policy_information)
        return abs(found.bound(to_beat)) + rounding * max(np.abs(explored).max(), answered.max(), 1)


def _lowered(
    divergences: Float[np.ndarray, " *shape"], rounding: float
) -> Float[np.ndarray, " *shape"]:
    """Returns lower bounds on divergences, or on their means, whose roots carry this rounding."""
    return (np.sqrt(divergences) * (1 - rounding) - rounding).clip(0) ** 2


@jax.jit
def pair_divergences(objective: Objective) -> Float[Array, "references models policies"]:
    """Returns the divergence from each model to each point mass."""
    if objective.pairs is not None:
        return objective.pairs
    size = len(objective.models)
    return jax.lax.map(
        lambda model: objective.divergences(objective.weights(model)), jnp.arange(size)
    )


@jax.jit
def _mean_divergences(
    objective: Objective, plays: Float[Array, "anchors policies"]
) -> tuple[
    Float[Array, "anchors models"], Float[Array, " anchors"], Float[Array, "references models"]
]:
    """Returns the means that `HeaviestModel` needs, without a table for all pairs and policies."""
    numbers = jnp.arange(len(objective.models))

    def to_reference(least: Array, reference: Array) -> tuple[Array, Array]:
        table = objective.divergences(objective.weights(reference))
        from_anchors = jnp.where(numbers == reference, jnp.inf, (table * plays).sum(axis=1))
        means = jnp.stack([dot(table, plays[reference]), table.mean(axis=1)])
        return jnp.minimum(least, from_anchors), means

    least, means = jax.lax.scan(to_reference, jnp.full(len(numbers), jnp.inf), numbers)
    return means[:, 0], least, means[:, 1]


@jax.jit
def _anchor_divergences(objective: Objective, anchor: int) -> Float[Array, "2 models policies"]:
    """Returns the divergences from each model to one, and from that one to each."""
    models, divergence = objective.models, objective.divergence
    single = models.take(jnp.reshape(anchor, 1))

    def to_one(other: Array) -> Float[Array, " policies"]:
        return average_divergence(divergence, single, models.take(other), jnp.ones(1), False)[0]

    from_anchor = jax.lax.map(to_one, jnp.arange(len(models))[:, None])
    return jnp.stack([objective.divergences(objective.weights(anchor)), from_anchor])


@jax.jit
def _losses(
    objective: Objective, strategies: Float[Array, "strategies columns"]
) -> tuple[Float[Array, "strategies models"], Float[Array, "models policies"]]:
    """Returns each model's loss under each strategy, and under each policy."""
    size, policies = objective.models.shape
    game = objective.goal.game(objective.tables, jnp.zeros((size, policies)))

    def worst(x: Float[Array, " columns"]) -> Float[Array, " models"]:
        return game.times(x).reshape(size, -1).max(axis=1)

    pure = jax.lax.map(lambda k: worst(jax.nn.one_hot(k, game.shape[1])), jnp.arange(policies))
    return jax.lax.map(worst, strategies), pure.T


def _value_dimension(models: ModelClass, linear: bool) -> tuple[int, float]:
    """Returns the dimension in which the best policies' values differ, and the residual error.

    Shifting all of a model's values counts for nothing. Unless a reference's values are `linear`
    in its weights, only the number of those policies limits the dimension.
    """
    best = np.unique(np.concatenate([best_policies(chunk) for chunk in _value_chunks(models)]))
    if not linear:
        return len(best) - 1, 0
    tables = (
        chunk[:, best] - chunk[:, best].mean(axis=1, keepdims=True)
        for chunk in _value_chunks(models)
    )
    first = next(tables)
    _, sizes, basis = np.linalg.svd(first - first[0], full_matrices=False)
    basis = basis[sizes > _RANK_TOLERANCE]

    def residual(table: Float[np.ndarray, "models policies"]) -> float:
        return np.abs((table - first[0]) - (table - first[0]) @ basis.T @ basis).max()

    error = 2 * max(residual(first), max(map(residual, tables), default=0))
    if len(basis) >= len(best) - 1 or error > _RANK_TOLERANCE:
        return len(best) - 1, 0
    return len(basis), error


def _value_chunks(models: ModelClass) -> Iterator[Float[np.ndarray, "chunk policies"]]:
    size, policies = models.shape
    if size * policies <= _MAX_VALUES_AT_ONCE:
        yield models.values
        return
    length = max(_MAX_VALUES_AT_ONCE // policies, 1)
    for first in range(0, size, length):
        yield subclass(models, np.arange(first, first + length).clip(max=size - 1)).values
