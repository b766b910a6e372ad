"""A class's gaps and distances as NumPy tables, with bounds on their rounding."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from jaxdec.complexity.sampling_error import ClassMargins, divergences_to
from jaxdec.core import checks
from jaxdec.core.batching import Footprint, map_tasks, tree_bytes
from jaxdec.core.resources import Resources
from jaxdec.models.arguments import checked_class
from jaxdec.models.base import ModelClass
from jaxdec.models.coverage import coverage
from jaxdec.models.observations import UnlistedError
from jaxdec.objectives.divergence import average_divergence
from jaxdec.objectives.goals.base import checked_goal
from jaxdec.solvers.eager import solve_padded
from jaxdec.solvers.solution import Solution

ULP = math.ulp(1)
RANK_TOLERANCE = 1e-9  # a smaller singular value counts as zero
_TABLES_HELD = 32  # about so many arrays of the values' shape exist at once


@dataclass(frozen=True, eq=False)
class GapTable:
    """What each policy loses against the best one, in each model.

    Attributes:
        is_pac: Whether exploring is free, and only the final recommendation is scored.
        gap_error: Bounds the absolute error of a gap, and of a difference of values.
        margins: For a Monte Carlo class, its sampling error, which all bounds here include.
    """

    models: ModelClass
    is_pac: bool
    values: Float[np.ndarray, "models policies"]
    gaps: Float[np.ndarray, "models policies"]
    gap_error: float
    margins: ClassMargins | None
    resources: Resources

    @classmethod
    def checked(cls, models: object, goal: object, resources: Resources) -> "GapTable":
        """Validates a user's class and goal, and tabulates the gaps."""
        models, goal = checked_class("models", models), checked_goal(goal)
        if not goal.scores_value_gaps():
            raise ValueError(
                f"goal is {type(goal).__name__}, but only regret and PAC learning have this "
                "measure. Pass jd.goals.Regret() or jd.goals.PAC()."
            )
        with resources.in_use():
            models = goal.decision_class(models)
            remedy = "Use fewer models or policies."
            size = 8.0 * _TABLES_HELD * math.prod(models.shape)
            checks.memory("The tables of gaps and divergences", size, remedy)
            values = checks.finite("models.values", models.values)
        error = ULP * (2 * models.value_roundings() + 4)
        margins = ClassMargins.of(models, "hellinger")
        error += 0 if margins is None else 2 * margins.value
        return cls(models, goal.separate_output, values, gaps_of(values), error, margins, resources)

    @property
    def covers(self) -> str:
        """What a bracket from this table holds for."""
        return coverage(self.models) if self.margins is None else self.margins.covers

    @property
    def blocks(self) -> tuple[int, ...]:
        """The sizes of the learner's simplices: one to play, and for PAC one to recommend."""
        return (self.gaps.shape[1],) * (1 + self.is_pac)

    def columns(
        self,
        played: Float[np.ndarray, "*batch policies"],
        scored: Float[np.ndarray, "*batch policies"],
    ) -> Float[np.ndarray, "*batch columns"]:
        """Joins the payoffs of what is played and what is scored, which for regret are one."""
        return np.concatenate([played, scored], axis=-1) if self.is_pac else played + scored

    @cached_property
    def blind_game(self) -> Solution[np.ndarray]:
        """The game of a learner with no observations. Its value is the minimax loss."""
        solution = solve_padded(self.gaps)
        lower = np.maximum(solution.lower - 2 * self.gap_error, 0)
        return solution.replace(lower=lower, upper=solution.upper + 2 * self.gap_error)

    @cached_property
    def root_error(self) -> float:
        """Bounds the absolute and the relative error of the root of a divergence."""
        with self.resources.in_use():
            roundings = float(np.max(self.models.divergence_roundings("hellinger")))
        return 2 * ULP * (roundings + 16)

    def hellinger_bounds(
        self, references: Float[np.ndarray, "references models"]
    ) -> Float[np.ndarray, "2 references models policies"]:
        """Returns bounds from below and above on the squared distance to each mixture."""
        models, terms = self.models, np.count_nonzero(references, axis=1)[:, None, None]
        # A point mass needs no mixture, which some families find dear or impossible.
        mixture = terms.max() > 1
        with self.resources.in_use():
            models = models.enumerated() if mixture else models
        footprint = Footprint(tree_bytes(models), models.working_bytes())
        distance = _to_mixture if mixture else _to_model
        table = map_tasks(distance, models, references, footprint, self.resources)
        roots = np.sqrt(checks.finite("The Hellinger distance", table).clip(0))
        error = (self.root_error + 4 * ULP * terms) * (1 + roots)
        least = most = roots
        if self.margins is not None:
            least, most = self.margins.root_bounds(roots, (references < 1)[..., None])
        return np.stack([(least - error).clip(0), most + error]) ** 2

    def kl_from_blend(
        self, weights: Float[np.ndarray, " models"]
    ) -> tuple[Float[np.ndarray, "models policies"], Float[np.ndarray, "models policies"]]:
        """Returns bounds from below and above on the KL divergence from a blend to each model."""
        if self.margins is not None:
            raise ValueError(
                "models has no exact KL divergence, since its numbers are Monte Carlo estimates. "
                "Use jd.constrained_dec, which allows for their error."
            )
        try:
            with self.resources.in_use():
                table = np.asarray(self.models.kl_from_blend(weights), np.float64)
        except UnlistedError as obstacle:
            raise ValueError(
                f"models has no KL divergence, since {obstacle.cause}. Give its family "
                "kl_from_blend or observation_laws, or use jd.constrained_dec, which needs neither."
            ) from None
        checks.same_shape("kl_from_blend's result", table, "the values", self.values)
        checks.entries("kl_from_blend's result", table, table >= -1e-12, "must not be negative")
        roots, error = np.sqrt(table.clip(0)), 4 * self.root_error
        return (roots * (1 - error) - error).clip(0) ** 2, (roots * (1 + error) + error) ** 2

    def reward_variance(self) -> float:
        """Returns a sub-Gaussian variance proxy of a round's reward under any mixture of models.

        It is infinite if a round does not show the reward.
        """
        models = self.models
        if models.structure().has_hidden_rewards:
            return math.inf
        variance = models.facts().shown_reward_range ** 2 / 4
        noise = models.reward_variance_proxy() if models.structure().shows_reward_alone else None
        if noise is not None:
            variance = min(variance, noise + np.ptp(self.values, axis=0).max() ** 2 / 4)
        return variance

    def value_dimension(self, policies: Int[np.ndarray, " chosen"]) -> tuple[int, float]:
        """Returns `value_span`, and what rounding and the dropped axes add to a round's regret."""
        dimension, residual = value_span([self.values], policies)
        residual += self.gap_error + 4 * ULP * len(policies)
        return dimension, 4 * residual * (math.sqrt(dimension) + 2)


def gaps_of(values: Float[np.ndarray, "*batch policies"]) -> Float[np.ndarray, "*batch policies"]:
    return values.max(axis=-1, keepdims=True) - values


def _to_mixture(models: ModelClass, weights: Array) -> Float[Array, "models policies"]:
    return average_divergence("hellinger", models, models, weights, mixture=True)


def _to_model(models: ModelClass, weights: Array) -> Float[Array, "models policies"]:
    return divergences_to(models, jnp.argmax(weights), "hellinger")


def value_span(
    chunks: Iterable[Float[np.ndarray, "chunk policies"]], policies: Int[np.ndarray, " chosen"]
) -> tuple[int, float]:
    """Returns the dimension in which these policies' values differ, and the most that it misses.

    Shifting all of a model's values counts for nothing. The first chunk of models picks the axes.
    """
    tables = (each[:, policies] - each[:, policies].mean(axis=1, keepdims=True) for each in chunks)
    first = next(tables)
    _, sizes, basis = np.linalg.svd(first - first[0], full_matrices=False)
    basis = basis[sizes > RANK_TOLERANCE]
    moves = (table - first[0] for table in itertools.chain([first], tables))
    return len(basis), max(np.abs(move - move @ basis.T @ basis).max() for move in moves)


def value_constant(
    values: Float[np.ndarray, "models policies"],
    divergences: Float[np.ndarray, "models models policies"],
    rounding: float,
) -> float:
    """Returns the least c for which two models' values differ by at most sqrt(c * divergence)."""
    differences = (np.abs(values - values[:, None]) - rounding).clip(0)
    apart = differences > 0
    with np.errstate(divide="ignore"):
        return (differences[apart] ** 2 / divergences[apart]).max(initial=0)
