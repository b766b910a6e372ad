"""The largest DEC over all references, and over every Markov policy.

Once a list holds each model's optimal policy, its gaps are the true ones, and more policies can
only help the learner. So any upper bound on its DEC holds over all policies, even one that counts
the list. Its lower bounds do not, and each witness is solved again over all policies.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from jaxtyping import Float

from jaxdec.complexity.all_policies.budget import Budget
from jaxdec.complexity.all_policies.dec import Generated, generate, new_policies, reported
from jaxdec.complexity.all_policies.problem import Problem
from jaxdec.complexity.references import evenly_spaced, point_masses
from jaxdec.complexity.worst_case.search import CONVERGES_UP_TO, Search, WorstCase, warn_of_width
from jaxdec.models.base import ModelClass
from jaxdec.solvers.solve import Settings

_MAX_POINT_MASSES = 16
# The first list's witness, the point masses together, the hardest of them, and the second list's.
_GAMES_FOR_A_GAMMA = 4
# Each list compiles a search of its own, which after the second counts as so much work.
_LIST_WORK = 8e7
_MAX_LISTS = 3
_MAX_LISTS_TO_CONVERGE = 12  # on a class so small that the bracket can
# The shares of atol for the search on a list, and for one game over all policies.
_LIST_SHARE = 0.5
_GAME_SHARE = 0.01


def worst_case_over_all_policies(
    problem: Problem,
    search_on: Callable[[ModelClass], Search],
    gammas: Float[np.ndarray, " *batch"],
    atol: float,
    budget: Budget,
) -> WorstCase:
    """Searches on a list, adds the policies that its witnesses call for, and searches again."""
    prices, positions = np.unique(gammas, return_inverse=True)
    witnesses = [_Witness(problem, price, atol, budget, len(prices)) for price in prices.tolist()]
    upper, names = np.full(len(prices), math.inf), np.full(len(prices), "")
    models, can_converge = problem.models, len(problem.models) <= CONVERGES_UP_TO
    for turn in range(_MAX_LISTS_TO_CONVERGE if can_converge else _MAX_LISTS):
        search = replace(search_on(models), atol=_LIST_SHARE * atol)
        # The first list overstates too much for an ascent on it to be worth compiling.
        listed = (search if turn else replace(search, climb=None)).without_warnings(prices)
        bounds = np.nextafter(listed.upper + problem.optimum_error, math.inf)
        upper, names = np.minimum(bounds, upper), np.where(bounds < upper, listed.upper_from, names)
        with problem.resources.in_use():
            for witness, reference in zip(witnesses, listed.reference, strict=True):
                witness.consider(reference)
                if not turn:
                    witness.consider_point_masses()
        lower = np.array([witness.game.solution.lower for witness in witnesses])
        attained = np.array([witness.game.solution.upper for witness in witnesses])
        overstates = np.any(listed.lower - attained > (1 - _LIST_SHARE) * atol / 2)
        longer = models.with_extra_policies(np.concatenate([w.policies for w in witnesses]))
        can_improve = overstates and longer.shape != models.shape
        if np.all(upper - lower <= atol) or (turn and not can_improve):
            break
        if turn:
            if budget.left < _LIST_WORK:
                break
            budget.spent += _LIST_WORK
        models = longer

    positions = positions.reshape(gammas.shape)
    games = [witnesses[position].game for position in positions.flat]
    solution = reported(problem, games, gammas.shape, budget)
    gaps = upper[positions] - solution.lower
    if can_converge and solution.converged.all() and np.any(gaps > atol):
        warn_of_width(gaps.max(), "Raise atol or search_budget.")
    references = np.array([witness.reference for witness in witnesses])[positions]
    return WorstCase.of(solution, upper[positions], references, names[positions], atol)


class _Witness:
    """The hardest reference so far at one gamma, its game, and the policies that any game used."""

    reference: Float[np.ndarray, " models"]
    game: Generated

    def __init__(
        self, problem: Problem, gamma: float, atol: float, budget: Budget, gammas: int
    ) -> None:
        self._problem, self._gamma, self._budget = problem, gamma, budget
        self._games = _GAMES_FOR_A_GAMMA * gammas
        self._settings = Settings(atol=_GAME_SHARE * atol)
        self._solved: set[bytes] = set()
        self.policies = np.asarray(problem.models.policies)

    def consider(self, reference: Float[np.ndarray, " models"]) -> None:
        """Solves at `reference`, and keeps it if it proves more."""
        if reference.tobytes() in self._solved:
            return
        game = self._generate(reference, self._budget.share(self._games))
        if not self._solved or game.solution.lower > self.game.solution.lower:
            self.reference, self.game = reference, game
        self._solved.add(reference.tobytes())

    def consider_point_masses(self) -> None:
        """Shares one game's budget among evenly spaced point masses, and considers the hardest."""
        size = len(self._problem.models)
        masses = point_masses(evenly_spaced(size, _MAX_POINT_MASSES), size)
        work = self._budget.share(self._games) / len(masses)
        games = [self._generate(mass, work) for mass in masses]
        self.consider(masses[np.argmax([game.solution.lower for game in games])])

    def _generate(self, reference: Float[np.ndarray, " models"], work: float) -> Generated:
        game = generate(self._problem, self._gamma, reference, self._settings, self._budget, work)
        self.policies = np.concatenate([self.policies, new_policies(self._problem, game)])
        return game
