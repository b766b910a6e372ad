"""A coefficient that is ready to be solved at any prices and references."""

from dataclasses import dataclass
from typing import Generic, TypeVar

import jax
import numpy as np
from jaxtyping import Float

from jaxdec.core import checks
from jaxdec.core.batching import Footprint, Plan, extend_if_fits
from jaxdec.core.compiling import ForwardingJit
from jaxdec.core.resources import Resources
from jaxdec.models.arguments import checked_footprint
from jaxdec.models.base import ModelClass
from jaxdec.models.coverage import coverage
from jaxdec.objectives.coefficient import Coefficient
from jaxdec.objectives.dec import Objective
from jaxdec.objectives.divergence import Divergence, checked_divergence
from jaxdec.objectives.goals.base import Goal, checked_goal
from jaxdec.objectives.streamed import can_stream
from jaxdec.solvers.eager import solve_batch
from jaxdec.solvers.solution import Solution
from jaxdec.solvers.solve import DEFAULTS, Settings

Problem = TypeVar("Problem", bound=Coefficient, covariant=True)

_prepare = ForwardingJit(lambda kind, *given: kind.of(*given), static_argnums=(0, 3, 4, 5))
_sharing_tables = ForwardingJit(lambda problem: problem.with_shared_tables())


@dataclass(frozen=True, eq=False)
class Evaluator(Generic[Problem]):
    """A `Coefficient` as a function of its price and reference, with the resources that solve it.

    Attributes:
        problem: The coefficient's tables.
        models: The class over the goal's decisions.
        size: How many weights a reference has.
        footprint: The memory of one solve.
        resources: The devices and the memory budget.
    """

    problem: Problem
    models: ModelClass
    size: int
    footprint: Footprint
    resources: Resources

    def solve(
        self,
        prices: float | Float[np.ndarray, "..."],
        references: Float[np.ndarray, "*batch weights"],
        settings: Settings = DEFAULTS,
    ) -> Solution[np.ndarray]:
        """Solves at each price and reference, whose leading axes broadcast. It never warns."""
        stages = self.problem.quick_settings(settings), settings
        attempts = [(self.problem, stage) for stage in stages if stage is not None]
        if self._shares_tables(np.size(prices) * references.size > self.size, settings):
            with self.resources.in_use():
                shared = extend_if_fits(
                    _sharing_tables, (self.problem,), self.footprint, self.resources
                )
            # Shared tables round more, so what they leave uncertified gets the plain ones.
            attempts = [(shared, attempts[0][1]), attempts[-1]]
        price_name = self.problem.price_name
        batched = {price_name: (np.asarray(prices, float), 0), "reference": (references, 1)}
        solution = solve_batch(_solve_task, attempts, batched, self.footprint, self.resources)
        covers = solution.covers or coverage(self.models)
        return solution.replace(policies=self.models.policy_list(), covers=covers)

    def _shares_tables(self, is_batch: bool, settings: Settings) -> bool:
        vectorised = Plan.choose(self.resources, self.footprint, warm=False).vectorised
        is_exact = settings.solver in ("auto", "pivoting", "mirror_descent")
        return is_batch and vectorised and is_exact and self.problem.can_share_tables


@dataclass(frozen=True, eq=False)
class DecOptions:
    """The validated arguments that say which DEC is wanted, and what may solve it."""

    goal: Goal
    divergence: Divergence
    mixture: bool
    resources: Resources

    @classmethod
    def checked(
        cls, goal: Goal, divergence: Divergence, mixture: bool, resources: Resources
    ) -> "DecOptions":
        goal, divergence = checked_goal(goal), checked_divergence(divergence)
        return cls(goal, divergence, checks.flag("mixture", mixture), resources)

    def decision_class(self, models: ModelClass) -> ModelClass:
        with self.resources.in_use():
            return self.goal.decision_class(models)

    def evaluator(
        self, models: ModelClass, reused: bool, kind: type[Objective] = Objective
    ) -> Evaluator[Objective]:
        """Prepares the DEC of a decision class. `reused` is as in `Objective.of`."""
        with self.resources.in_use():
            models = models.enumerated() if self.mixture else models
            settings = self.goal, self.divergence, self.mixture, reused and models.pairwise
            layout = _prepare.eval_shape(kind, models, *settings)
            streamed = can_stream(models, self.goal, self.divergence)
            footprint = checked_footprint(models, layout, layout.solver_bytes(), streamed=streamed)
            objective = _prepare(kind, self.resources.place_class(models), *settings)
        return Evaluator(objective, models, len(models), footprint, self.resources)


def _solve_task(
    shared: tuple[Coefficient, Settings], task: dict[str, jax.Array]
) -> Solution[jax.Array]:
    problem, settings = shared
    return problem.solve_at(task[problem.price_name], task["reference"], settings)
