"""What each part of the search costs, in the unit of its budget: one entry of a beam's tables."""

import math

import numpy as np
from jaxtyping import Float

from jaxdec.complexity.all_policies.problem import CHUNK, Problem
from jaxdec.complexity.all_policies.recursions import term_size

# An entry of a recursion is cheaper than a beam's, and more so if it is compiled.
_RECURSION_COST, _COMPILED_COST = 0.1, 0.02
# One pass through a loop in Python costs as much as so many entries.
_PASS_COST = 2000
# A narrow search visits about so many nodes at each step.
_MIN_NODES = 64


def evaluating(problem: Problem, policies: int, reference: Float[np.ndarray, " models"]) -> float:
    """Returns the cost of `Problem.columns` for so many policies."""
    terms = len(problem.models) * (int(np.count_nonzero(reference)) + problem.optima.shape[1])
    padded = CHUNK * math.ceil(policies / CHUNK)
    return _COMPILED_COST * padded * terms * term_size(problem.models)


def looping(problem: Problem) -> float:
    """Returns the cost of one search's loops over steps and states, however narrow it is."""
    horizon, states, _ = problem.models.layout
    return _PASS_COST * (16 + horizon * (8 + states * (horizon > 1)))


def searching(
    problem: Problem,
    nu: Float[np.ndarray, "models rewards"],
    reference: Float[np.ndarray, " models"],
) -> tuple[float, float]:
    """Returns the cost of building the searches against `nu`, and of a narrow run of them."""
    pairs = np.count_nonzero(nu.any(axis=1)) * (np.count_nonzero(reference) + 1)
    terms = int(pairs + np.count_nonzero(nu))
    building = _RECURSION_COST * terms * term_size(problem.models) + looping(problem)
    return building, _MIN_NODES * terms * math.prod(problem.models.layout)
