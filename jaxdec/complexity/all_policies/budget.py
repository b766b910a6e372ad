"""How much work a search over all policies may do, and what each of its parts costs."""

import math
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from jaxdec.complexity.all_policies.problem import CHUNK, Problem
from jaxdec.complexity.all_policies.recursions import term_size
from jaxdec.core import checks

# In entries of the search's tables, of which one core computes 3e7 to 1e8 in a second.
_DEFAULT_WORK = 2e8
# However many games wait, each may use this share, so that the first ones converge.
_MIN_SHARE = 1 / 16

# An entry of a recursion is cheaper than a beam's, and more so if it is compiled.
_RECURSION_COST, _COMPILED_COST = 0.1, 0.02
# One pass through a loop in Python costs as much as so many entries.
_PASS_COST = 2000
# A narrow search visits about so many nodes at each step.
_MIN_NODES = 64


@dataclass
class Budget:
    """The work that one call may do, in all its games. It is counted, so results repeat.

    Attributes:
        to_begin: The most that a first search would have cost, among the games that got none.
    """

    total: float
    spent: float = 0.0
    to_begin: float = 0.0

    @classmethod
    def checked(cls, policies: object, search_budget: object) -> "Budget":
        """Validates both arguments."""
        if not (policies is None or isinstance(policies, str)):
            raise ValueError(
                f"policies must be 'listed' or 'all', but is a {type(policies).__name__}. To add "
                "policies to a class of MDPs, call its with_extra_policies."
            )
        if policies is not None:
            checks.choice("policies", policies, ("listed", "all"))
        if search_budget is None:
            return cls(_DEFAULT_WORK)
        if policies == "listed":
            raise ValueError(
                "search_budget limits the search over all policies, but policies is 'listed'. "
                "Leave one of them out."
            )
        return cls(checks.number("search_budget", search_budget, least=1))

    @property
    def left(self) -> float:
        return max(self.total - self.spent, 0)

    def share(self, games: int) -> float:
        """Returns what the next of so many games may use. What it leaves goes to the others."""
        return min(max(self.left / games, _MIN_SHARE * self.total), self.left)


def evaluating_cost(
    problem: Problem, policies: int, reference: Float[np.ndarray, " models"]
) -> float:
    """Returns the cost of `Problem.columns` for so many policies."""
    terms = len(problem.models) * (int(np.count_nonzero(reference)) + problem.optima.shape[1])
    padded = CHUNK * math.ceil(policies / CHUNK)
    return _COMPILED_COST * padded * terms * term_size(problem.models)


def looping_cost(problem: Problem) -> float:
    """Returns the cost of one search's loops over steps and states, however narrow it is."""
    horizon, states, _ = problem.models.layout
    return _PASS_COST * (16 + horizon * (8 + states * (horizon > 1)))


def searching_cost(
    problem: Problem,
    nu: Float[np.ndarray, "models rewards"],
    reference: Float[np.ndarray, " models"],
) -> tuple[float, float]:
    """Returns the cost of building the searches against `nu`, and of a narrow run of them."""
    pairs = np.count_nonzero(nu.any(axis=1)) * (np.count_nonzero(reference) + 1)
    terms = int(pairs + np.count_nonzero(nu))
    building = _RECURSION_COST * terms * term_size(problem.models) + looping_cost(problem)
    return building, _MIN_NODES * terms * math.prod(problem.models.layout)
