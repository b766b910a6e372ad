"""A coefficient that is ready to be solved at any prices and references."""

from dataclasses import dataclass
from typing import Generic, TypeVar

import jax
import numpy as np
from jaxtyping import Float

from jaxdec.core.batching import Footprint, Plan, extend_if_fits
from jaxdec.core.compiling import ForwardingJit
from jaxdec.core.resources import Resources
from jaxdec.models.arguments import checked_footprint
from jaxdec.models.base import ModelClass
from jaxdec.models.coverage import coverage
from jaxdec.objectives.coefficient import Coefficient
from jaxdec.objectives.dec import Objective
from jaxdec.objectives.divergence import Divergence
from jaxdec.objectives.goals.base import Goal
from jaxdec.objectives.streamed import can_stream
from jaxdec.solvers.eager import solve_batch
from jaxdec.solvers.solution import Solution
from jaxdec.solvers.solve import DEFAULTS, Settings

Problem = TypeVar("Problem", bound=Coefficient, covariant=True)
Tables = TypeVar("Tables", bound=Coefficient)

_prepare = ForwardingJit(Objective.of, static_argnums=(2, 3, 4))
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

    @staticmethod
    def of_goal(
        models: ModelClass,
        goal: Goal,
        divergence: Divergence,
        mixture: bool,
        reused: bool,
        resources: Resources,
    ) -> "Evaluator[Objective]":
        """Prepares a goal's DEC on its decision class. `reused` is as in `Objective.of`."""
        with resources.in_use():
            models = models.enumerated() if mixture else models
            settings = goal, divergence, mixture, reused and models.pairwise
            layout = _prepare.eval_shape(models, *settings)
            streamed = can_stream(models, goal, divergence)
            footprint = checked_footprint(models, layout, layout.solver_bytes(), streamed=streamed)
            objective = _prepare(resources.place_class(models), *settings)
        return Evaluator(objective, models, len(models), footprint, resources)

    @staticmethod
    def of_infosets(
        tables: Tables, models: ModelClass, resources: Resources
    ) -> "Evaluator[Tables]":
        """Wraps the tables of Dig-DEC or the optimistic DEC."""
        footprint = Footprint(0, tables.solver_bytes())
        return Evaluator(tables, models, tables.reference_size, footprint, resources)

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
        return solution.replace(policies=self.models.policy_list(), covers=coverage(self.models))

    def _shares_tables(self, is_batch: bool, settings: Settings) -> bool:
        vectorised = Plan.choose(self.resources, self.footprint, warm=False).vectorised
        is_exact = settings.solver in ("auto", "pivoting", "mirror_descent")
        return is_batch and vectorised and is_exact and self.problem.can_share_tables


def _solve_task(
    shared: tuple[Coefficient, Settings], task: dict[str, jax.Array]
) -> Solution[jax.Array]:
    problem, settings = shared
    return problem.solve_at(task[problem.price_name], task["reference"], settings)
