"""The DEC over every Markov policy, for a batch of gammas and references."""

import itertools
from collections.abc import Sequence
from operator import itemgetter
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxdec.complexity.all_policies.best_reply import Reply
from jaxdec.complexity.all_policies.budget import (
    Budget,
    evaluating_cost,
    looping_cost,
    searching_cost,
)
from jaxdec.complexity.all_policies.problem import Problem
from jaxdec.complexity.evaluator import DecOptions
from jaxdec.complexity.large_mdps import evaluator_for
from jaxdec.complexity.references import point_masses
from jaxdec.core import checks
from jaxdec.core.warnings import ConvergenceWarning, warn
from jaxdec.models.coverage import ALL_POLICIES
from jaxdec.solvers.certificate import Accuracy
from jaxdec.solvers.eager import stacked
from jaxdec.solvers.solution import Solution
from jaxdec.solvers.solve import Settings

_FIRST_WIDTH = 16  # of the beam that looks for a best reply
_WIDENING = 4
_LOCAL_STARTS = 4  # local search also starts from so many of the best listed policies
# The beam widens once new policies gain less than this share of what it leaves in doubt.
_SMALL_GAIN = 0.01
_STEP_SHARE = 1 / 16  # of a game's allowance, for one step of a beam
_BEAMS_PER_GRID = 4
_ENTRY_BYTES = 64
# Unless the user sets atol, a bracket may be as wide as its rounding makes it, up to this.
_MAX_ROUNDING = 1e-10

_OUT_OF_BUDGET = (
    "The search over policies was cut short: raise search_budget, which is {:.3g}, and memory if "
    "you have lowered it. Or accept a wider bracket with atol, or ask for policies='listed'."
)
_TOO_LARGE = (
    "The search over policies could not begin, as its first step costs {:.2g} on this class. Ask "
    "for policies='listed', use fewer models or a reference with fewer, accept a wider bracket "
    "with atol, or raise search_budget from {:.3g} to well above that cost."
)
_STALLED = (
    "The search found no better policy, so rounding or the solver limits a bracket: raise atol, "
    "rtol or max_steps, or try another solver."
)


class Generated(NamedTuple):
    """One game's bracket over all policies.

    Attributes:
        solution: Its `policies` are the problem's own, and then the new ones that it uses.
        out_of_budget: Whether the search stopped because its budget ran out.
    """

    solution: Solution[np.ndarray]
    out_of_budget: bool


def generate(
    problem: Problem,
    gamma: float,
    reference: Float[np.ndarray, " models"],
    settings: Settings,
    budget: Budget,
    allowance: float,
) -> Generated:
    """Brackets the DEC at one gamma and reference, by column generation.

    It solves the game on a list of policies, adds the best replies, and repeats. It may do the work
    of `allowance`, which it charges to the whole call's `budget`.
    """
    columns = problem.columns(np.asarray(problem.models.policies), reference)
    known = {policy.tobytes() for policy in columns.policies}
    # At a point mass the adversary can pick the reference itself, whose payoffs are its gaps.
    lower = 0.0 if np.count_nonzero(reference) == 1 else -np.inf
    witness = np.outer(reference, np.eye(1, problem.optima.shape[1])).ravel()
    upper, steps, width, replies = np.inf, 0, _FIRST_WIDTH, list[Reply]()
    spent = evaluating_cost(problem, len(known), reference)
    most_entries = min(_STEP_SHARE * allowance, problem.resources.memory / _ENTRY_BYTES)
    grew, floor = True, 0.0
    for turn in itertools.count():
        if grew:
            listed, accuracy = problem.solve(columns, gamma, reference, settings)
            steps += int(listed.steps)
            spent += int(listed.steps) * columns.gaps.size
            if not turn or listed.upper <= upper:
                upper, best = float(listed.upper), listed.replace(policies=columns.policies)
        nu = listed.nu.reshape(problem.optima.shape)
        building, least = searching_cost(problem, nu, reference)
        # The first search gives most of the lower bound, so it may take the others' shares too.
        if spent + building + least > (allowance if turn else budget.left):
            if not turn:
                budget.to_begin = max(budget.to_begin, spent + building + least)
            grew = True
            break

        spent += building
        # Once a beam has had to drop policies, a tighter bound may cost as much as a few beams.
        dropped = sum(reply.work for reply in replies if not reply.complete)
        planning = min(_BEAMS_PER_GRID * dropped, most_entries, allowance - spent - least)
        searches = problem.best_replies(columns, nu, gamma, reference, planning)
        if settings.atol is None:
            rounding = problem.optimum_error + sum(search.rounding for search, _ in searches)
            floor = min(4 * rounding, _MAX_ROUNDING)
        tolerance = _allowed_width(accuracy, floor, float(listed.lower), float(listed.upper))
        node_size = sum(search.node_size for search, _ in searches)
        entries = min(most_entries, (allowance - spent) / problem.models.horizon)
        widest = max(int(entries / node_size), 1)
        # The second half of the allowance goes to the lower bound, even if policies still improve.
        width = widest if spent > allowance / 2 else min(width, widest)
        replies, gain = [], 0.0
        for search, scores in searches:
            target = scores.max() + tolerance / (2 * len(searches))
            starts = columns.policies[np.argsort(-scores)[:_LOCAL_STARTS]].argmax(axis=-1)
            replies.append(search.search(target, starts, width))
            gain += replies[-1].best - target
        spent += sum(reply.work for reply in replies)
        bound = (nu * problem.optima).sum() - problem.optimum_error
        bound -= sum(reply.bound for reply in replies)
        if bound > lower:
            lower, witness = bound, listed.nu
        if upper - lower <= _allowed_width(accuracy, floor, lower, upper):
            break

        fresh = _fresh_policies(problem, replies, known)
        if grew := bool(fresh):
            spent += evaluating_cost(problem, len(fresh), reference)
            columns = columns.joined(problem.columns(np.stack(fresh), reference))
        elif width == widest or all(reply.complete for reply in replies):
            break
        if not grew or gain < _SMALL_GAIN * sum(reply.bound - reply.best for reply in replies):
            width *= _WIDENING

    budget.spent += spent
    if lower == -np.inf:
        lower, witness = _bound_from_heaviest(problem, gamma, reference, best.nu)
    solution = _without_unused(best, problem.models.shape[1]).replace(
        value=np.clip(best.value, lower, upper),
        lower=np.float64(lower),
        converged=np.bool_(upper - lower <= _allowed_width(accuracy, floor, lower, upper)),
        nu=witness,
        steps=np.int64(steps),
        finish_steps=None,
        covers=ALL_POLICIES,
    )
    unfinished = grew or not all(reply.complete for reply in replies)
    return Generated(solution, unfinished and not solution.converged)


def _bound_from_heaviest(
    problem: Problem,
    gamma: float,
    reference: Float[np.ndarray, " models"],
    nu: Float[np.ndarray, " rows"],
) -> tuple[float, Float[np.ndarray, " rows"]]:
    """Returns a lower bound that needs no search, and its adversary, which is one row of `nu`."""
    rewards = problem.optima.shape[1]
    is_point_mass = np.count_nonzero(reference) == 1
    row = int(reference.argmax() * rewards if is_point_mass else nu.argmax())
    lower = problem.bound_without_search(row // rewards, gamma, reference)
    return lower, point_masses(row, len(nu))


def _allowed_width(accuracy: Accuracy, floor: float, lower: float, upper: float) -> float:
    return max(float(accuracy.tolerance(jnp.asarray(lower), jnp.asarray(upper))), floor)


def _fresh_policies(
    problem: Problem, replies: list[Reply], known: set[bytes]
) -> list[Float[np.ndarray, "steps states actions"]]:
    """Returns the replies' policies that are not in `known`, and adds them to it."""
    if not len(actions := np.concatenate([reply.actions for reply in replies])):
        return []
    fresh = {
        key: policy
        for policy in problem.as_policies(actions)
        if (key := policy.tobytes()) not in known
    }
    known.update(fresh)
    return list(fresh.values())


def _without_unused(solution: Solution[np.ndarray], listed: int) -> Solution[np.ndarray]:
    """Drops the policies, after the first `listed`, that are neither played nor recommended."""
    assert solution.policies is not None
    weights = np.vstack([solution.p, solution.output]).max(axis=0)
    kept = (weights > 0) | (np.arange(len(weights)) < listed)
    return solution.replace(
        p=solution.p[kept], output=solution.output[..., kept], policies=solution.policies[kept]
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
            listing = evaluating_cost(problem, problem.models.shape[1], reference)
            if listing + looping_cost(problem) > budget.left:
                break
            allowance = budget.share(len(gammas) - len(games))
            games.append(generate(problem, gamma, reference, settings, budget, allowance))
        if len(games) < len(gammas):
            left = slice(len(games), None)
            games += _unsearched(problem, gammas[left], references[left], settings, budget)
        return reported(problem, games, shape, budget)


def _unsearched(
    problem: Problem,
    gammas: Float[np.ndarray, " games"],
    references: Float[np.ndarray, "games models"],
    settings: Settings,
    budget: Budget,
) -> list[Generated]:
    """Returns brackets for the games that the budget did not reach, from one batch on the list.

    The list holds every model's optimal policy, so its upper bounds hold over all policies.
    """
    options = DecOptions(problem.goal, problem.divergence, False, problem.resources)
    evaluator = evaluator_for(options, problem.models, len(gammas), references)
    batch = evaluator.solve(gammas, references, settings)
    policies, games = batch.policies, []
    batch = batch.replace(policies=None, warm_start=None, finish_steps=None, covers=ALL_POLICIES)
    bounds: dict[bytes, tuple[float, np.ndarray]] = {}
    for index, (gamma, reference) in enumerate(zip(gammas, references, strict=True)):
        listed = jax.tree.map(itemgetter(index), batch)
        if (key := reference.tobytes()) not in bounds:
            bounds[key] = _bound_from_heaviest(problem, 1, reference, listed.nu)
            searching = searching_cost(problem, listed.nu.reshape(problem.optima.shape), reference)
            listing = evaluating_cost(problem, problem.models.shape[1], reference)
            budget.to_begin = max(budget.to_begin, listing + sum(searching))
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
    _warn_if_wide(games, budget)
    return stacked(solutions, shape).replace(policies=policies)


def new_policies(
    problem: Problem, game: Generated
) -> Float[np.ndarray, "policies steps states actions"]:
    """Returns the policies that the search added to the problem's list, and that `game` uses."""
    assert game.solution.policies is not None
    return game.solution.policies[problem.models.shape[1] :]


def _warn_if_wide(games: Sequence[Generated], budget: Budget) -> None:
    if not (missed := [game for game in games if not game.solution.converged]):
        return
    cut_short = _OUT_OF_BUDGET.format(budget.total)
    if budget.to_begin > budget.total:
        cut_short = _TOO_LARGE.format(budget.to_begin, budget.total)
    advice = {cut_short if game.out_of_budget else _STALLED for game in missed}
    widest = max(float(game.solution.duality_gap) for game in missed)
    warn(
        f"{len(missed)} of {len(games)} brackets missed the accuracy asked for; the widest spans "
        f"{widest:.3g}. They still hold, and `converged` marks them. {' '.join(sorted(advice))}",
        ConvergenceWarning,
    )
