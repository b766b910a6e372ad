"""Brackets that allow for the sampling error in a class of Monte Carlo estimates.

Margins say how far the true numbers may lie from the estimates, everywhere at once. For control,
every estimate is a mean of independent, bounded terms, so the margins need no approximation. For a
user's family they come from the spread between its replicates.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

from jaxdec.complexity.evaluator import Evaluator
from jaxdec.core import checks
from jaxdec.core.arithmetic import dot
from jaxdec.core.resources import double_precision
from jaxdec.models.base import ModelClass
from jaxdec.models.control.nonlinear import NonlinearControl
from jaxdec.models.coverage import LISTED_POLICIES, Estimate
from jaxdec.objectives.dec import AtReference, Objective
from jaxdec.objectives.divergence import Divergence, average_divergence
from jaxdec.objectives.goals.base import Goal
from jaxdec.solvers.eager import solve_batch, with_fallback_last
from jaxdec.solvers.solution import Solution
from jaxdec.solvers.solve import DEFAULTS, Settings

# The chance that a bracket fails. Half is for the losses, and half for the divergences.
RISK = 0.05
PROVED = f"{LISTED_POLICIES}, with {1 - RISK:.0%} confidence"
APPROXIMATE = f"{LISTED_POLICIES}, with about {1 - RISK:.0%} confidence"


class GameMargins(NamedTuple):
    """The margins of one goal's game.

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
    def of(cls, evaluator: Evaluator[Objective]) -> "GameMargins | None":
        """Returns None unless the ranges of the estimates' terms are known."""
        objective, models, goal = evaluator.problem, evaluator.models, evaluator.problem.goal
        # The margin of a root is for two models, and says nothing of a mixture.
        if callable(objective.divergence) or objective.mixture or not goal.has_stable_losses():
            return None
        with evaluator.resources.in_use():
            if (sampling := models.facts().sampling) is None:
                return None
            root, control = _root_margin(models), models.structure().form(NonlinearControl)
            if control is not None and goal.scores_value_gaps():
                gaps = _gap_bounds(control)
                return cls(float(abs(gaps - np.asarray(objective.tables)).max()), gaps, root)
            # Hoeffding's inequality, for as many estimates as the game has payoffs.
            level = math.log(4 * math.prod(objective.game_layout().shape) / RISK)
        return cls(2 * math.sqrt(level / (2 * sampling.samples)), None, root)


class ClassMargins(NamedTuple):
    """The margins of a class's own tables.

    Attributes:
        value: The most by which any value is off.
        root: As in `GameMargins`, for the divergence between any two models.
        covers: What a bracket that allows for both holds for.
    """

    value: float
    root: float
    covers: str

    @classmethod
    def of(cls, models: ModelClass, divergence: Divergence) -> "ClassMargins | None":
        """Returns None for a class whose numbers are exact."""
        if not (replicates := models.replicates()):
            return None
        (size, policies), control = models.shape, models.structure().form(NonlinearControl)
        with double_precision():
            if control is not None and models.facts().sampling is not None:
                values, level = _sample_values(control), math.log(4 * size * policies / RISK)
                errors = _bernstein(values.var(axis=0, ddof=1), level, len(values))
                return cls(float(errors.max()), _root_margin(models), PROVED)
            needed = 16.0 * len(replicates) * size**2 * policies
            checks.memory("The sampling errors", needed, "Use fewer models.")
            root = student_margin([_pairwise_roots(part, divergence) for part in replicates])
        return cls(student_margin([part.values for part in replicates]), root, APPROXIMATE)

    def root_bounds(
        self, roots: Float[np.ndarray, " *shape"], is_other: Bool[np.ndarray, "..."]
    ) -> Float[np.ndarray, "2 ..."]:
        """Bounds these roots of divergences. One from a model to itself is exactly zero."""
        reach = self.root * is_other
        return np.stack([(roots - reach).clip(0), roots + math.sqrt(2) * reach])


def student_margin(batches: Sequence[ArrayLike]) -> float:
    """Returns about the most by which any entry of the batches' mean is off, at half the risk."""
    errors = Estimate.of(batches).standard_error
    return _student_quantile(len(batches), 2 * errors.size) * float(errors.max())


def _student_quantile(batches: int, estimates: int) -> float:
    """Returns how many standard errors hold so many estimates at once."""
    from scipy.special import stdtrit

    return float(stdtrit(batches - 1, 1 - RISK / (2 * estimates)))


def _root_margin(models: ModelClass) -> float:
    sampling = models.facts().sampling
    assert sampling is not None
    level = math.log(4 * len(models) ** 2 * sampling.policies / RISK)
    return math.sqrt(sampling.episodes * level / sampling.samples)


def _bernstein(
    variances: Float[np.ndarray, " *shape"], level: float, samples: int, width: float = 1
) -> Float[np.ndarray, " *shape"]:
    """Returns errors that each fail on one side with a chance of at most exp(-level).

    This is Theorem 4 of Maurer and Pontil, "Empirical Bernstein Bounds and Sample Variance
    Penalization", for terms whose range has this width.
    """
    level += math.log(2)  # the theorem also pays for estimating the variance
    return np.sqrt(2 * variances * level / samples) + 7 * width * level / (3 * (samples - 1))


def _gap_bounds(models: NonlinearControl) -> Float[np.ndarray, "2 models 1 policies"]:
    """Bounds each difference of two policies' values, which share their noise."""
    (size, policies), samples = models.shape, len(models.draws)
    level = math.log(2 * size * max(policies * (policies - 1), 1) / RISK)
    bounds = np.zeros((2, size, 1, policies))
    for model, values in enumerate(_sample_values(models).transpose(1, 2, 0)):
        covariance, means = np.atleast_2d(np.cov(values)), values.mean(axis=1)
        variances = (np.diag(covariance)[:, None] + np.diag(covariance) - 2 * covariance).clip(0)
        errors = _bernstein(variances, level, samples, width=2)
        np.fill_diagonal(errors, 0)
        leads = means[:, None] - means
        bounds[:, model, 0] = (leads - errors).max(axis=0), (leads + errors).max(axis=0)
    return bounds.clip(0, 1)


def _sample_values(models: NonlinearControl) -> Float[np.ndarray, "samples models policies"]:
    needed = 16.0 * len(models.draws) * math.prod(models.shape)
    checks.memory("The samples' values", needed, "Use fewer samples.")
    return np.asarray(_values_of_each_draw(models))


@jax.jit
def _values_of_each_draw(models: NonlinearControl) -> Float[Array, "samples models policies"]:
    return jax.vmap(lambda draws: models.replace(draws=draws[None]).policy_values())(models.draws)


@partial(jax.jit, static_argnums=1)
def _pairwise_roots(
    models: ModelClass, divergence: Divergence
) -> Float[Array, "others models policies"]:
    to_model = partial(divergences_to, models, divergence=divergence)
    return jnp.sqrt(jax.lax.map(to_model, jnp.arange(len(models))).clip(0))


def divergences_to(
    models: ModelClass, index: Int[Array, ""], divergence: Divergence
) -> Float[Array, "models policies"]:
    """Returns the divergence from each model to the one with this number."""
    other = models.take(index[None])
    return average_divergence(divergence, models, other, jnp.ones(1), mixture=False)


def with_sampling_error(
    evaluator: Evaluator[Objective],
    margins: GameMargins | None,
    gammas: Float[np.ndarray, "..."],
    references: Float[np.ndarray, "... models"],
    solution: Solution[np.ndarray],
    settings: Settings = DEFAULTS,
    members: Bool[np.ndarray, "2 ... models"] | None = None,
) -> Solution[np.ndarray]:
    """Returns the estimated game's `solution`, with bounds and strategies for the true game.

    A DEC rises with its losses and falls with its divergences, so the games at the two ends of the
    margins bracket it. `members` are the models that the adversary surely has, and may have.
    """
    objective = evaluator.problem
    with evaluator.resources.in_use():
        error = _standard_error(evaluator, gammas, references, solution)
    solution = solution.replace(
        standard_error=error, converged=np.zeros_like(solution.converged)[()]
    )
    if margins is None:
        reach = _student_quantile(len(evaluator.models.replicates()), 1) * error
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
    objective, shape = evaluator.problem, np.shape(solution.value)
    options = objective.goal, objective.divergence, objective.mixture
    arguments = np.asarray(gammas)[..., None], references, solution.nu, solution.warm_start.x
    tasks = [
        np.broadcast_to(argument, (*shape, argument.shape[-1])).reshape(-1, argument.shape[-1])
        for argument in arguments
    ]
    payoffs = [_payoffs(replicate, *options, tasks) for replicate in evaluator.models.replicates()]
    return Estimate.of(payoffs).standard_error.reshape(shape)[()]


@partial(jax.jit, static_argnums=(2, 3))
def _payoffs(
    models: ModelClass, goal: Goal, divergence: Divergence, mixture: bool, tasks: list[Array]
) -> Float[Array, " tasks"]:
    """Returns the payoff of each task's pair of strategies, in one replicate's game."""
    objective = Objective.of(models, goal, divergence, mixture, reused=False)

    def payoff(task: list[Array]) -> Array:
        gamma, weights, nu, x = task
        return dot(nu, objective.game(gamma[0], weights).times(x))

    return jax.lax.map(payoff, tasks)
