"""Column generation: solve the game on a list of policies, add the best replies, and repeat."""

import itertools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxdec.complexity.all_policies import costs
from jaxdec.complexity.all_policies.best_reply import Reply
from jaxdec.complexity.all_policies.budget import Budget
from jaxdec.complexity.all_policies.problem import Problem
from jaxdec.models.coverage import ALL_POLICIES
from jaxdec.solvers.certificate import Accuracy
from jaxdec.solvers.solution import Solution
from jaxdec.solvers.solve import Settings

_FIRST_WIDTH, _WIDENING = 16, 4
_LOCAL_STARTS = 4
# The beam widens once new policies gain less than this share of what it leaves in doubt.
_SMALL_GAIN = 0.01
# One step of a beam may take this share of the budget, and needs so many bytes for an entry.
_STEP_SHARE, _ENTRY_BYTES = 1 / 16, 64
# Unless the user sets atol, a bracket may be as wide as its rounding makes it, up to this.
_MAX_ROUNDING = 1e-10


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
    shared: Budget,
    budget: float,
) -> Generated:
    """Brackets the DEC at one gamma and reference, on so much of the call's `shared` budget."""
    columns = problem.columns(np.asarray(problem.models.policies), reference)
    known = {policy.tobytes() for policy in columns.policies}
    # At a point mass the adversary can pick the reference itself, whose payoffs are its gaps.
    lower = 0.0 if np.count_nonzero(reference) == 1 else -np.inf
    witness = np.outer(reference, np.eye(1, problem.optima.shape[1])).ravel()
    upper, steps, width, replies = np.inf, 0, _FIRST_WIDTH, list[Reply]()
    spent = costs.evaluating(problem, len(known), reference)
    most_entries = min(_STEP_SHARE * budget, problem.resources.memory / _ENTRY_BYTES)
    grew, floor = True, 0.0
    for turn in itertools.count():
        if grew:
            listed, accuracy = problem.solve(columns, gamma, reference, settings)
            steps += int(listed.steps)
            spent += int(listed.steps) * columns.gaps.size
            if not turn or listed.upper <= upper:
                upper, best = float(listed.upper), listed.replace(policies=columns.policies)
        nu = listed.nu.reshape(problem.optima.shape)
        building, least = costs.searching(problem, nu, reference)
        # The first search gives most of the lower bound, so it may take the others' shares too.
        if spent + building + least > (budget if turn else shared.left):
            grew = True
            break

        spent += building
        searches = problem.best_replies(columns, nu, gamma, reference)
        if settings.atol is None:
            rounding = problem.optimum_error + sum(search.rounding for search, _ in searches)
            floor = min(4 * rounding, _MAX_ROUNDING)
        tolerance = _allowed_width(accuracy, floor, float(listed.lower), float(listed.upper))
        node_size = sum(search.node_size for search, _ in searches)
        entries = min(most_entries, (budget - spent) / problem.models.horizon)
        widest = max(int(entries / node_size), 1)
        # The second half of the budget goes to the lower bound, even if policies still improve.
        width = widest if spent > budget / 2 else min(width, widest)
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
            spent += costs.evaluating(problem, len(fresh), reference)
            columns = columns.joined(problem.columns(np.stack(fresh), reference))
        elif width == widest or all(reply.complete for reply in replies):
            break
        if not grew or gain < _SMALL_GAIN * sum(reply.bound - reply.best for reply in replies):
            width *= _WIDENING

    shared.spent += spent
    if lower == -np.inf:
        lower, witness = bound_from_heaviest(problem, gamma, reference, best.nu)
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


def bound_from_heaviest(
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
    return lower, np.eye(1, len(nu), row)[0]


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
