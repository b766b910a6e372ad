"""Solving a large class of MDPs from the host, which can show progress and answer Ctrl-C."""

from dataclasses import dataclass
from functools import partial

import jax
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxdec.complexity.evaluator import DecOptions, Evaluator
from jaxdec.complexity.small_games import PaddedEvaluator
from jaxdec.core import checks
from jaxdec.core.batching import task_indices
from jaxdec.core.progress import progress_bar
from jaxdec.models.base import ModelClass
from jaxdec.models.coverage import coverage
from jaxdec.objectives.dec import Objective
from jaxdec.objectives.large_mdps.dec import (
    Attempt,
    BoundedAtReference,
    BoundedObjective,
    Comparisons,
    is_worth_bounding,
)
from jaxdec.solvers.eager import stacked, with_fallback_last
from jaxdec.solvers.padding import MAX_PADDED_GAMES
from jaxdec.solvers.solution import Solution
from jaxdec.solvers.solve import DEFAULTS, Settings


def evaluator_for(
    options: DecOptions, models: ModelClass, games: int, references: Float[np.ndarray, "... models"]
) -> Evaluator[Objective]:
    """Returns the quickest way to solve so many games of a decision class at these references."""
    support = int(np.count_nonzero(references, axis=-1).mean())
    if is_worth_bounding(models, options.goal, options.divergence, options.mixture, support):
        # Gammas share their reference's comparisons, so only more references repay a set-up.
        reused = bool(np.count_nonzero(references) > len(models))
        return _BoundingEvaluator(**vars(options.evaluator(models, reused, BoundedObjective)))
    # A table pays if these games would compute each divergence more than once on average.
    evaluator = options.evaluator(models, reused=bool(games * np.mean(references > 0) > 1))
    is_few = 0 < games <= MAX_PADDED_GAMES
    return PaddedEvaluator.if_small(evaluator, is_single=games == 1) if is_few else evaluator


@dataclass(frozen=True, eq=False)
class _BoundingEvaluator(Evaluator[BoundedObjective]):
    def solve(
        self,
        prices: float | Float[np.ndarray, "..."],
        references: Float[np.ndarray, "*batch weights"],
        settings: Settings = DEFAULTS,
    ) -> Solution[np.ndarray]:
        shape = checks.batch_shape(gamma=np.shape(prices), reference=references.shape[:-1])
        gammas = np.broadcast_to(prices, shape).astype(float).ravel()
        owners, solutions = task_indices(references.shape[:-1], shape), {}
        bar = progress_bar(int(np.count_nonzero(references)), "Rows, at the most", unit="rows")
        with self.resources.in_use(), bar:
            size = sum(self.footprint) + 16.0 * gammas.size * self.size
            checks.memory(f"{gammas.size:,} solutions", size, "Split the batch.")
            for index, weights in enumerate(references.reshape(-1, self.size)):
                problem, known = _at(self.problem, weights)
                problem, before = problem.replace(objective=self.problem), bar.n
                for game in np.flatnonzero(owners == index):
                    for _, method in with_fallback_last(problem, settings):
                        attempt = _first_attempt(problem, known, gammas[game], method)
                        attempt = attempt._replace(known=known)
                        while not attempt.is_over:
                            attempt = _improved(problem, gammas[game], method, attempt)
                            compared = np.count_nonzero(weights[attempt.known.is_compared])
                            bar.update(before + compared - bar.n)
                        known, solutions[game] = attempt.known, jax.device_get(attempt.solution)
                        if solutions[game].converged:
                            break
                bar.update(before + np.count_nonzero(weights) - bar.n)
        batch = stacked([solutions[game] for game in sorted(solutions)], shape)
        return batch.replace(policies=self.models.policy_list(), covers=coverage(self.models))


# These return neither the class nor a second factor, which `jit` would copy.


@jax.jit
def _at(
    objective: BoundedObjective, reference: Float[Array, " models"]
) -> tuple[BoundedAtReference, Comparisons]:
    problem = objective.at(objective.weights(reference))
    return problem.replace(objective=None, known=None), problem.known


@jax.jit
def _first_attempt(
    problem: BoundedAtReference, known: Comparisons, gamma: Float[Array, ""], settings: Settings
) -> Attempt:
    return problem.replace(known=known).first_attempt(gamma, settings, None)._replace(known=None)  # type: ignore[arg-type]


@partial(jax.jit, donate_argnums=3)
def _improved(
    problem: BoundedAtReference, gamma: Float[Array, ""], settings: Settings, attempt: Attempt
) -> Attempt:
    return problem.improved(gamma, settings, attempt)
