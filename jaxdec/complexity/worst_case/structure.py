"""What a class's structure proves of its DEC at every reference."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from jaxdec.complexity.evaluator import Evaluator
from jaxdec.complexity.gap_table import RANK_TOLERANCE, ULP, value_constant, value_span
from jaxdec.complexity.measures.representations import coverability_constant
from jaxdec.complexity.references import point_masses
from jaxdec.complexity.small_games import upper_value
from jaxdec.complexity.worst_case.search import CONVERGES_UP_TO
from jaxdec.core.arithmetic import dot
from jaxdec.models.arguments import subclass
from jaxdec.models.bandits.base import has_moments
from jaxdec.models.base import ModelClass
from jaxdec.objectives.dec import Objective
from jaxdec.objectives.divergence import average_divergence
from jaxdec.objectives.model_free.infosets import best_policies
from jaxdec.solvers.eager import minimax_strategies
from jaxdec.solvers.solution import Solution

_MAX_PAIR_ENTRIES = 2**22  # of a table of the divergences between all models
_MAX_VALUES_AT_ONCE = 2**22
_MAX_ANCHORS = 2048  # the most models for `HeaviestModel`

# The ends of the ranges of the anchor's weight. The bound is tightest near one.
_WEIGHTS = np.concatenate([[1], 1 - np.geomspace(0.004, 0.3, 9), 0.6 * 0.8 ** np.arange(14), [0]])
_MIN_CHANCE = 1e-12  # of exploring uniformly, in a blend of two strategies
_BISECTIONS = 13
_ANCHORS_AT_ONCE = 32
_MAX_GAMES = 24  # solved for one bound, where a blend is not good enough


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
        return abs(float(self.evaluator.solve(0, point_masses(0, self.evaluator.size)).upper))

    @cached_property
    def _rounding(self) -> float:
        """A bound on the error of a difference of losses, and of a divergence's root."""
        models, divergence = self.evaluator.models, self.objective.divergence
        with self.evaluator.resources.in_use():
            in_divergence = float(np.max(models.divergence_roundings(divergence)))
            return 4 * ULP * (models.value_roundings() + in_divergence + 64)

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
        return min(known, value_constant(models.values, self._pairs, self._rounding))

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
        if not CONVERGES_UP_TO < size <= _MAX_ANCHORS:
            return math.inf
        strategies = corners.warm_start.x
        with self.evaluator.resources.in_use():
            answered, explored = map(np.asarray, _losses(self.objective, strategies))
            tables = jax.device_get(_mean_divergences(self.objective, strategies[:, :policies]))
        if not all(np.all(np.isfinite(table) & (table >= 0)) for table in tables):
            return math.inf
        rounding = self._rounding + 4 * ULP * (size + strategies.shape[1])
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
    """Returns `value_span` for the policies that are best in some model.

    Unless a reference's values are `linear` in its weights, only their number limits the dimension.
    """
    best = np.unique(np.concatenate([best_policies(chunk) for chunk in _value_chunks(models)]))
    if linear:
        dimension, residual = value_span(_value_chunks(models), best)
        if dimension < len(best) - 1 and 2 * residual <= RANK_TOLERANCE:
            return dimension, 2 * residual
    return len(best) - 1, 0


def _value_chunks(models: ModelClass) -> Iterator[Float[np.ndarray, "chunk policies"]]:
    size, policies = models.shape
    if size * policies <= _MAX_VALUES_AT_ONCE:
        yield models.values
        return
    length = max(_MAX_VALUES_AT_ONCE // policies, 1)
    for first in range(0, size, length):
        yield subclass(models, np.arange(first, first + length).clip(max=size - 1)).values


@dataclass(frozen=True, eq=False)
class HeaviestModel:
    """An upper bound for classes whose models are apart, from the reference's heaviest model.

    Call the model with the largest weight the anchor. If that weight is near one, the solution at
    the anchor's point mass is nearly right. If it is not, the reference disagrees with every model,
    and exploring pays. Each anchor and range of its weight gets one strategy. The manual has the
    proof.

    Information is gamma times a lower bound on a mean divergence.

    Attributes:
        losses: Each model's loss under each anchor's solution.
        policy_losses: Each model's loss under each policy, or None if exploring is free.
        information: That from each model to the anchor, under the anchor's solution.
        least_information: The least from the anchor to another model, under the anchor's solution.
        uniform_information: That from each model to each reference model, under uniform play.
        policy_information: Takes an anchor, and returns two tables [models, policies]. They hold
            the information from each model to the anchor, and from the anchor to each model.
    """

    losses: Float[np.ndarray, "anchors models"]
    policy_losses: Float[np.ndarray, "models policies"] | None
    information: Float[np.ndarray, "anchors models"]
    least_information: Float[np.ndarray, " anchors"]
    uniform_information: Float[np.ndarray, "references models"]
    policy_information: Callable[[int], Float[np.ndarray, "2 models policies"]]

    def bound(self, to_beat: float) -> float:
        """Returns a bound on the DEC at every reference, or infinity if it is above `to_beat`."""
        size, nearest = len(self.losses), np.sort(self.uniform_information, axis=0)
        uniform_losses = self.losses
        if self.policy_losses is not None:
            uniform_losses = np.broadcast_to(self.policy_losses.mean(axis=1), self.losses.shape)
        at_point_masses = (self.losses - self.information).max(axis=1)
        bound, games = float(at_point_masses.max()), 0
        batches = np.array_split(np.argsort(-at_point_masses), math.ceil(size / _ANCHORS_AT_ONCE))
        ranges = [(high, low) for high, low in itertools.pairwise(_WEIGHTS) if high * size >= 1]
        # A bound that is no help usually shows it at a small weight, so those come first.
        for high, low in reversed(ranges):
            whole, rest = (_fill(size, mass, high) @ nearest for mass in (1, 1 - low))
            if (uniform_losses.max(axis=0) - whole).max() <= bound:
                continue
            for anchors in batches:
                solved = self._solution_payoffs(anchors, low, high)
                learnt = np.maximum(whole, low * self.uniform_information[anchors] + rest)
                uniform = uniform_losses[anchors] - learnt
                values = _best_blends(solved, uniform, bound)
                for place in np.argsort(-values):
                    value = values[place]
                    # A game is worth solving only where a blend would clearly raise the bound.
                    if value > 1.02 * bound and (games := games + 1) <= _MAX_GAMES:
                        known = np.column_stack([solved[place], uniform[place]])
                        value = min(value, self._game_value(anchors[place], low, high, known))
                    if (bound := max(bound, float(value))) >= to_beat:
                        return math.inf
        return bound

    def _solution_payoffs(
        self, anchors: Int[np.ndarray, " anchors"], low: float, high: float
    ) -> Float[np.ndarray, "anchors models"]:
        """Bounds each model's payoff against each anchor's solution, in one range of the weight."""
        payoffs = self.losses[anchors] - low * self.information[anchors]
        at_anchors = self.losses[anchors, anchors] - (1 - high) * self.least_information[anchors]
        payoffs[np.arange(len(anchors)), anchors] = at_anchors
        return payoffs

    def _game_value(
        self, anchor: int, low: float, high: float, known: Float[np.ndarray, "models 2"]
    ) -> float:
        """Returns the bound from the best mixture of the policies and two `known` strategies.

        The game has a row for each other model as the adversary's, and one for each as the rest of
        the reference when the adversary picks the anchor.
        """
        losses = self.losses[anchor, :, None] if self.policy_losses is None else self.policy_losses
        to_anchor, from_anchor = self.policy_information(anchor)
        others = np.arange(len(known)) != anchor
        against_others = np.hstack([losses - low * to_anchor, known])
        repeated = np.tile(known[anchor], (len(known), 1))
        against_anchor = np.hstack([losses[anchor] - (1 - high) * from_anchor, repeated])
        payoff = np.vstack([against_others[others], against_anchor[others]])
        return float((payoff @ minimax_strategies(payoff)[0]).max())


def _fill(size: int, mass: float, cap: float) -> Float[np.ndarray, " size"]:
    """Returns the weights that put `mass` as early as possible, with at most `cap` on each."""
    return np.diff(np.minimum(cap * np.arange(size + 1), mass))


def _best_blends(
    first: Float[np.ndarray, "anchors models"],
    second: Float[np.ndarray, "anchors models"],
    enough: float,
) -> Float[np.ndarray, " anchors"]:
    """Blends each anchor's two rows to lower their largest entry, and returns that entry.

    It is convex in the chance of the second row, which is bisected on a logarithmic scale until the
    entry is at most `enough`.
    """
    best = np.minimum(first.max(axis=1), second.max(axis=1))
    small, large = np.full(len(best), _MIN_CHANCE), np.ones(len(best))
    for _ in range(_BISECTIONS):
        if not len(rows := np.flatnonzero(best > enough)):
            break
        chances = np.sqrt(small[rows] * large[rows])
        payoffs = (1 - chances[:, None]) * first[rows] + chances[:, None] * second[rows]
        worst = payoffs.argmax(axis=1)
        best[rows] = np.minimum(best[rows], payoffs[np.arange(len(rows)), worst])
        rising = second[rows, worst] > first[rows, worst]
        large[rows[rising]], small[rows[~rising]] = chances[rising], chances[~rising]
    return best
