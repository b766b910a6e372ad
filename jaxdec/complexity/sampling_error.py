"""Brackets on the true DEC of a class whose numbers are Monte Carlo estimates.

A DEC rises with its losses and falls with its divergences, so the games at the two ends of the
estimates' margins bracket it.
"""

import math
from dataclasses import replace
from functools import partial
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from jaxdec.complexity.evaluator import Evaluator
from jaxdec.complexity.margins import APPROXIMATE, PROVED, RISK, GameMargins, student_quantile
from jaxdec.complexity.worst_case.search import Search, WorstCase
from jaxdec.core.arithmetic import dot
from jaxdec.models.base import ModelClass
from jaxdec.models.coverage import Estimate
from jaxdec.objectives.dec import AtReference, Objective
from jaxdec.objectives.divergence import Divergence
from jaxdec.objectives.goals.base import Goal
from jaxdec.solvers.eager import solve_batch, with_fallback_last
from jaxdec.solvers.solution import Solution
from jaxdec.solvers.solve import DEFAULTS, Settings


def with_sampling_error(
    evaluator: Evaluator[Objective],
    gammas: Float[np.ndarray, "..."],
    references: Float[np.ndarray, "... models"],
    solution: Solution[np.ndarray],
    settings: Settings,
) -> Solution[np.ndarray]:
    """Returns the estimated game's `solution`, with bounds and strategies for the true game."""
    with evaluator.resources.in_use():
        margins = GameMargins.of(evaluator.problem)
    return widened(evaluator, margins, gammas, references, solution, settings)


def widened(
    evaluator: Evaluator[Objective],
    margins: GameMargins | None,
    gammas: Float[np.ndarray, "..."],
    references: Float[np.ndarray, "... models"],
    solution: Solution[np.ndarray],
    settings: Settings,
    members: Bool[np.ndarray, "2 ... models"] | None = None,
) -> Solution[np.ndarray]:
    """As `with_sampling_error`. `members` are the models surely and possibly in reach."""
    objective = evaluator.problem
    with evaluator.resources.in_use():
        error = _standard_error(evaluator, gammas, references, solution)
    solution = solution.replace(
        standard_error=error, converged=np.zeros_like(solution.converged)[()]
    )
    if margins is None:
        reach = student_quantile(evaluator.models) * error
        lower, upper = solution.lower - reach, solution.upper + reach
        return solution.replace(lower=lower, upper=upper, covers=APPROXIMATE)

    def solved(side: int, shift: float) -> Solution[np.ndarray]:
        tables = objective.tables if margins.gaps is None else margins.gaps[side]
        largest = np.asarray(objective.largest_loss) + margins.loss
        problem = objective.replace(tables=tables, largest_loss=largest), shift
        batched = {"gamma": (np.asarray(gammas), 0), "reference": (references, 1)}
        batched |= {} if members is None else {"members": (members[side], 1)}
        attempts = with_fallback_last(problem, settings)
        return solve_batch(
            _solve_shifted, attempts, batched, evaluator.footprint, evaluator.resources
        )

    easiest, hardest = solved(0, math.sqrt(2) * margins.root), solved(1, -margins.root)
    reach = margins.loss if margins.gaps is None else 0
    lower, upper = easiest.lower - reach, hardest.upper + reach
    return solution.replace(
        value=np.clip(solution.value, lower, upper),
        lower=lower,
        upper=upper,
        p=hardest.p,
        output=hardest.output,
        nu=easiest.nu,
        covers=PROVED,
    )


def worst_case_with_sampling_error(
    search: Search, gammas: Float[np.ndarray, " *batch"], found: WorstCase
) -> WorstCase:
    """Returns the estimated game's worst case, with bounds for the true one.

    If a divergence's root is at most e too large, the true one is at least s times the estimate,
    less s e^2 / (1 - s), for any share s. So a bound at s times gamma serves, with that added.
    """
    evaluator = cast("Evaluator[Objective]", search.evaluator)
    with evaluator.resources.in_use():
        margins = GameMargins.of(evaluator.problem)
    solution = widened(evaluator, margins, gammas, found.reference, found.solution, DEFAULTS)
    upper, names = found.upper + (solution.upper - found.solution.upper), found.upper_from
    if margins is not None:
        # This is the best price if the worst case falls as 1 / gamma.
        lower_price = gammas / (
            1 + margins.root * np.sqrt(gammas / found.upper.clip(RISK / gammas))
        )
        cheaper = replace(search, climb=None).without_warnings(lower_price)
        upper = cheaper.upper + margins.root**2 / (1 / lower_price - 1 / gammas).clip(1e-300)
        blind = search.upper_bounds(np.inf, None)["minimax loss"]
        names = np.where(upper < blind, cheaper.upper_from, "minimax loss")[()]
        upper = np.minimum(upper, blind) + margins.loss
    return WorstCase.of(solution, upper, found.reference, names, search.atol)


def _solve_shifted(
    shared: tuple[tuple[Objective, float], Settings], task: dict[str, Array]
) -> Solution[Array]:
    """Solves with the root of each divergence between two different models shifted."""
    (objective, shift), settings = shared
    weights = objective.weights(task["reference"])
    # By Minkowski's inequality, a mean over the reference moves no further than its terms do.
    roots = jnp.sqrt(objective.divergences(weights)) + shift * jnp.sqrt(1 - weights)[:, None]
    divergences = roots.clip(0, math.sqrt(2)) ** 2
    game = AtReference(objective, weights, divergences, task.get("members"))
    return game.solve(task["gamma"], settings)


def _standard_error(
    evaluator: Evaluator[Objective],
    gammas: Float[np.ndarray, "..."],
    references: Float[np.ndarray, "... models"],
    solution: Solution[np.ndarray],
) -> Float[np.ndarray, " *batch"]:
    """To first order, the value moves between replicates as the payoff of the saddle point does."""
    goal, divergence = evaluator.problem.goal, evaluator.problem.divergence
    replicates = evaluator.models.replicates()
    shape = np.shape(solution.value)
    arguments = np.asarray(gammas)[..., None], references, solution.nu, solution.warm_start.x
    tasks = [
        np.broadcast_to(argument, (*shape, argument.shape[-1])).reshape(-1, argument.shape[-1])
        for argument in arguments
    ]
    payoffs = [_payoffs(replicate, goal, divergence, tasks) for replicate in replicates]
    return Estimate.of(payoffs).standard_error.reshape(shape)[()]


@partial(jax.jit, static_argnums=2)
def _payoffs(
    models: ModelClass, goal: Goal, divergence: Divergence, tasks: list[Array]
) -> Float[Array, " tasks"]:
    """Returns the payoff of each task's pair of strategies, in one replicate's game."""
    objective = Objective.of(models, goal, divergence, mixture=False, reused=False)

    def payoff(task: list[Array]) -> Array:
        gamma, weights, nu, x = task
        return dot(nu, objective.game(gamma[0], weights).times(x))

    return jax.lax.map(payoff, tasks)
