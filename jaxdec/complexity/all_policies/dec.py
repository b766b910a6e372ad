"""The DEC over every Markov policy, for a batch of gammas and references."""

from collections.abc import Sequence
from operator import itemgetter

import jax
import numpy as np
from jaxtyping import Float

from jaxdec.complexity.all_policies import costs
from jaxdec.complexity.all_policies.budget import Budget
from jaxdec.complexity.all_policies.generation import Generated, bound_from_heaviest, generate
from jaxdec.complexity.all_policies.problem import Problem
from jaxdec.complexity.evaluator import Evaluator
from jaxdec.core import checks
from jaxdec.core.warnings import ConvergenceWarning, warn
from jaxdec.models.coverage import ALL_POLICIES
from jaxdec.solvers.solution import Solution
from jaxdec.solvers.solve import Settings

_OUT_OF_BUDGET = (
    "The search over policies was cut short: raise search_budget, which is {:.3g}, and memory if "
    "you have lowered it. Or accept a wider bracket with atol, or ask for policies='listed'."
)
_STALLED = (
    "The search found no better policy, so rounding or the solver limits a bracket: raise atol, "
    "rtol or max_steps, or try another solver."
)


def dec_over_all_policies(
    problem: Problem,
    gammas: Float[np.ndarray, "..."],
    references: Float[np.ndarray, "... models"],
    settings: Settings,
    budget: Budget,
) -> Solution[np.ndarray]:
    """Solves at each gamma and reference, whose leading axes broadcast, and warns if need be."""
    shape = checks.batch_shape(gamma=gammas.shape, reference=references.shape[:-1])
    gammas = np.broadcast_to(gammas, shape).ravel()
    references = np.broadcast_to(references, (*shape, len(problem.models))).reshape(len(gammas), -1)
    with problem.resources.in_use():
        size = 32.0 * gammas.size * (problem.optima.size + problem.models.policies.size)
        checks.memory(f"{gammas.size:,} solutions", size, "Split the batch.")
        games: list[Generated] = []
        for gamma, reference in zip(gammas.tolist(), references, strict=True):
            listing = costs.evaluating(problem, problem.models.shape[1], reference)
            if listing + costs.looping(problem) > budget.left:
                break
            work = budget.share(len(gammas) - len(games))
            games.append(generate(problem, gamma, reference, settings, budget, work))
        if len(games) < len(gammas):
            games += _unsearched(problem, gammas[len(games) :], references[len(games) :], settings)
        return reported(problem, games, shape, budget)


def _unsearched(
    problem: Problem,
    gammas: Float[np.ndarray, " games"],
    references: Float[np.ndarray, "games models"],
    settings: Settings,
) -> list[Generated]:
    """Returns brackets for the games that the budget did not reach, from one batch on the list.

    The list holds every model's optimal policy, so its upper bounds hold over all policies.
    """
    reused = bool(len(gammas) * np.mean(references > 0) > 1)
    batch = Evaluator.of_goal(
        problem.models, problem.goal, problem.divergence, False, reused, problem.resources
    ).solve(gammas, references, settings)
    policies, games = batch.policies, []
    batch = batch.replace(policies=None, warm_start=None, finish_steps=None, covers=ALL_POLICIES)
    bounds: dict[bytes, tuple[float, np.ndarray]] = {}
    for index, (gamma, reference) in enumerate(zip(gammas, references, strict=True)):
        listed = jax.tree.map(itemgetter(index), batch)
        if (key := reference.tobytes()) not in bounds:
            bounds[key] = bound_from_heaviest(problem, 1, reference, listed.nu)
        lower, upper = gamma * bounds[key][0], listed.upper + problem.optimum_error
        solution = listed.replace(
            value=np.clip(listed.value, lower, upper),
            lower=lower,
            upper=upper,
            converged=listed.converged & (lower >= listed.lower),
            nu=bounds[key][1],
            policies=policies,
        )
        games.append(Generated(solution, out_of_budget=True))
    return games


def reported(
    problem: Problem, games: Sequence[Generated], shape: tuple[int, ...], budget: Budget
) -> Solution[np.ndarray]:
    """Returns the games as one batch on one list of policies, after a warning if any is wide."""
    listed, solutions = problem.models.shape[1], [game.solution for game in games]
    found = {policy.tobytes(): policy for game in games for policy in new_policies(problem, game)}
    places = {key: listed + place for place, key in enumerate(found)}
    policies = np.stack([*problem.models.policies, *found.values()])
    size = 16.0 * len(games) * (problem.optima.shape[1] + 1) * len(policies)
    checks.memory(f"{len(games):,} solutions", size, "Split the batch.")
    for index, game in enumerate(games):
        columns = [*range(listed), *(places[new.tobytes()] for new in new_policies(problem, game))]
        p = np.zeros(len(policies))
        output = np.zeros((*game.solution.output.shape[:-1], len(policies)))
        p[columns], output[..., columns] = game.solution.p, game.solution.output
        solutions[index] = game.solution.replace(p=p, output=output, policies=None)
    batch = jax.tree.map(
        lambda *leaves: np.reshape(leaves, shape + np.shape(leaves[0]))[()], *solutions
    )
    _warn_if_wide(games, budget)
    return batch.replace(policies=policies)


def new_policies(
    problem: Problem, game: Generated
) -> Float[np.ndarray, "policies steps states actions"]:
    """Returns the policies that the search added to the problem's list, and that `game` uses."""
    assert game.solution.policies is not None
    return game.solution.policies[problem.models.shape[1] :]


def _warn_if_wide(games: Sequence[Generated], budget: Budget) -> None:
    if not (missed := [game for game in games if not game.solution.converged]):
        return
    advice = {
        _OUT_OF_BUDGET.format(budget.total) if game.out_of_budget else _STALLED for game in missed
    }
    widest = max(float(game.solution.duality_gap) for game in missed)
    warn(
        f"{len(missed)} of {len(games)} brackets missed the accuracy asked for; the widest spans "
        f"{widest:.3g}. They still hold, and `converged` marks them. {' '.join(sorted(advice))}",
        ConvergenceWarning,
    )
