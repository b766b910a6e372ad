"""Brackets on the true DEC of a class whose numbers are Monte Carlo estimates.

For control, every estimate is a mean of independent, bounded terms. So with the stated probability
all of them lie within margins that need no approximation. A DEC rises with its losses and falls
with its divergences, so the games at the two ends of those margins bracket it.
"""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxdec.complexity.coverage import LISTED_POLICIES
from jaxdec.complexity.landscape import Landscape
from jaxdec.complexity.worst_case.search import Search, WorstCase
from jaxdec.core import checks
from jaxdec.core.arithmetic import dot
from jaxdec.models.base import ModelClass
from jaxdec.models.control.nonlinear import NonlinearControl
from jaxdec.models.sampling_error import Estimate
from jaxdec.objectives.dec import AtReference, Objective
from jaxdec.objectives.divergence import Divergence
from jaxdec.objectives.goals.base import Goal
from jaxdec.solvers.eager import solve_batch, with_fallback_last
from jaxdec.solvers.solution import Solution
from jaxdec.solvers.solve import DEFAULTS, Settings

# The chance that a bracket fails. Half is for the losses, and half for the divergences.
_RISK = 0.05
_PROVED = f"{LISTED_POLICIES}, with {1 - _RISK:.0%} confidence"
_APPROXIMATE = f"{LISTED_POLICIES}, with about {1 - _RISK:.0%} confidence"


class Margins(NamedTuple):
    """How far the truth may lie from the estimates, everywhere at once.

    Attributes:
        loss: The most by which any loss is off.
        gaps: The least and the largest that each gap can be, if the losses are gaps in value.
        root: The most by which the root of a divergence is too large. It is too small by at most
            the root of two times that (Okamoto's inequalities).
    """

    loss: float
    gaps: Float[np.ndarray, "2 models 1 policies"] | None
    root: float

    @classmethod
    def of(cls, objective: Objective) -> "Margins | None":
        """Returns None unless the ranges of the estimates' terms are known."""
        models, goal = objective.models, objective.goal
        sampling = models.sampling()
        if sampling is None or callable(objective.divergence) or not goal.has_stable_losses():
            return None
        samples = sampling.samples
        level = math.log(4 * len(models) ** 2 * sampling.policies / _RISK)
        root = math.sqrt(sampling.episodes * level / samples)
        if goal.scores_value_gaps() and (control := models.as_control()) is not None:
            gaps = _gap_bounds(control)
            return cls(float(abs(gaps - np.asarray(objective.tables)).max()), gaps, root)
        # Hoeffding's inequality, for as many estimates as the game has payoffs.
        estimates = math.prod(objective.game_layout().shape)
        return cls(2 * math.sqrt(math.log(4 * estimates / _RISK) / (2 * samples)), None, root)


def with_sampling_error(
    landscape: Landscape[Objective],
    gammas: Float[np.ndarray, "..."],
    references: Float[np.ndarray, "... models"],
    solution: Solution[np.ndarray],
    settings: Settings,
) -> Solution[np.ndarray]:
    """Returns the estimated game's `solution`, with bounds and strategies for the true game."""
    with landscape.resources.in_use():
        margins = Margins.of(landscape.problem)
    return _widened(landscape, margins, gammas, references, solution, settings)


def _widened(
    landscape: Landscape[Objective],
    margins: Margins | None,
    gammas: Float[np.ndarray, "..."],
    references: Float[np.ndarray, "... models"],
    solution: Solution[np.ndarray],
    settings: Settings,
) -> Solution[np.ndarray]:
    objective = landscape.problem
    with landscape.resources.in_use():
        error = _standard_error(landscape, gammas, references, solution)
    solution = solution.replace(
        standard_error=error, converged=np.zeros_like(solution.converged)[()]
    )
    if margins is None:
        reach = _student_quantile(landscape.models) * error
        lower, upper = solution.lower - reach, solution.upper + reach
        return solution.replace(lower=lower, upper=upper, covers=_APPROXIMATE)

    def solved(side: int, shift: float) -> Solution[np.ndarray]:
        tables = objective.tables if margins.gaps is None else margins.gaps[side]
        largest = np.asarray(objective.largest_loss) + margins.loss
        problem = objective.replace(tables=tables, largest_loss=largest), shift
        batched = {"gamma": (np.asarray(gammas), 0), "reference": (references, 1)}
        attempts = with_fallback_last(problem, settings)
        return solve_batch(
            _solve_shifted, attempts, batched, landscape.footprint, landscape.resources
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
        covers=_PROVED,
    )


def worst_case_with_sampling_error(
    search: Search, gammas: Float[np.ndarray, " *batch"], found: WorstCase
) -> WorstCase:
    """Returns the estimated game's worst case, with bounds for the true one.

    If a divergence's root is at most e too large, the true one is at least s times the estimate,
    less s e^2 / (1 - s), for any share s. So a bound at s times gamma serves, with that added.
    """
    landscape = cast("Landscape[Objective]", search.landscape)
    with landscape.resources.in_use():
        margins = Margins.of(landscape.problem)
    solution = _widened(landscape, margins, gammas, found.reference, found.solution, DEFAULTS)
    upper, names = found.upper + (solution.upper - found.solution.upper), found.upper_from
    if margins is not None:
        # This is the best price if the worst case falls as 1 / gamma.
        lower_price = gammas / (
            1 + margins.root * np.sqrt(gammas / found.upper.clip(_RISK / gammas))
        )
        cheaper = replace(search, climb=None).without_warnings(lower_price)
        upper = cheaper.upper + margins.root**2 / (1 / lower_price - 1 / gammas).clip(1e-300)
        blind = search.upper_bounds(np.inf, None)["minimax loss"]
        names = np.where(upper < blind, cheaper.upper_from, "minimax loss")[()]
        upper = np.minimum(upper, blind) + margins.loss
    closed = upper - solution.lower <= search.atol
    return WorstCase(solution.lower, upper, found.reference, names, closed, solution)


def _solve_shifted(
    shared: tuple[tuple[Objective, float], Settings], lane: dict[str, Array]
) -> Solution[Array]:
    """Solves with the root of each divergence between two different models shifted."""
    (objective, shift), settings = shared
    weights = objective.weights(lane["reference"])
    # By Minkowski's inequality, a mean over the reference moves no further than its terms do.
    roots = jnp.sqrt(objective.divergences(weights)) + shift * jnp.sqrt(1 - weights)[:, None]
    divergences = roots.clip(0, math.sqrt(2)) ** 2
    return AtReference(objective, weights, divergences, None).solve(lane["gamma"], settings)


def _gap_bounds(models: NonlinearControl) -> Float[np.ndarray, "2 models 1 policies"]:
    """Bounds each difference of two policies' values, which share their noise.

    The inequality is Theorem 4 of Maurer and Pontil, "Empirical Bernstein Bounds and Sample
    Variance Penalization".
    """
    (size, policies), samples = models.shape, len(models.draws)
    checks.memory("The samples' values", 16.0 * samples * size * policies, "Use fewer samples.")
    level = math.log(4 * size * max(policies * (policies - 1), 1) / _RISK)
    bounds = np.zeros((2, size, 1, policies))
    for model, values in enumerate(np.asarray(_sample_values(models)).transpose(1, 2, 0)):
        covariance, means = np.atleast_2d(np.cov(values)), values.mean(axis=1)
        variances = (np.diag(covariance)[:, None] + np.diag(covariance) - 2 * covariance).clip(0)
        errors = np.sqrt(2 * variances * level / samples) + 14 * level / (3 * (samples - 1))
        np.fill_diagonal(errors, 0)
        leads = means[:, None] - means
        bounds[:, model, 0] = (leads - errors).max(axis=0), (leads + errors).max(axis=0)
    return bounds.clip(0, 1)


@jax.jit
def _sample_values(models: NonlinearControl) -> Float[Array, "samples models policies"]:
    return jax.vmap(lambda draws: models.replace(draws=draws[None]).policy_values())(models.draws)


def _student_quantile(models: ModelClass) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(len(models.replicates()) - 1, 1 - _RISK / 2))


def _standard_error(
    landscape: Landscape[Objective],
    gammas: Float[np.ndarray, "..."],
    references: Float[np.ndarray, "... models"],
    solution: Solution[np.ndarray],
) -> Float[np.ndarray, " *batch"]:
    """To first order, the value moves between replicates as the payoff of the saddle point does."""
    goal, divergence = landscape.problem.goal, landscape.problem.divergence
    replicates = landscape.models.replicates()
    shape = np.shape(solution.value)
    arguments = np.asarray(gammas)[..., None], references, solution.nu, solution.warm_start.x
    lanes = [
        np.broadcast_to(argument, (*shape, argument.shape[-1])).reshape(-1, argument.shape[-1])
        for argument in arguments
    ]
    payoffs = [_payoffs(replicate, goal, divergence, lanes) for replicate in replicates]
    return Estimate.of(payoffs).standard_error.reshape(shape)[()]


@partial(jax.jit, static_argnums=2)
def _payoffs(
    models: ModelClass, goal: Goal, divergence: Divergence, lanes: list[Array]
) -> Float[Array, " lanes"]:
    """Returns the payoff of each lane's pair of strategies, in one replicate's game."""
    objective = Objective.of(models, goal, divergence, mixture=False, reused=False)

    def payoff(lane: list[Array]) -> Array:
        gamma, weights, nu, x = lane
        return dot(nu, objective.game(gamma[0], weights).times(x))

    return jax.lax.map(payoff, lanes)
