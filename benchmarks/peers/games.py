"""The games that a run solved, rebuilt a round at a time, since all would not fit in memory."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

import jaxdec as jd


class Games(NamedTuple):
    """`at` gives a round's payoffs [seeds, rows, columns]. `blocks` has the simplices' sizes."""

    rounds: int
    at: Callable[[int], np.ndarray]
    blocks: tuple[int, ...] | None = None


def played_games(learner, models, rounds: int, seeds: int) -> Games:
    """Those that `time_run` solves."""
    runs = jd.run(learner, models, None, rounds, seeds, record=["posterior"], progress=False)
    with jax.enable_x64(True):
        objective = jax.jit(learner.prepare)(learner.decision_class(models)).objective
        blocks = objective.game(learner.gamma, runs.posterior[0, 0]).simplices.sizes
    matrix = jax.jit(lambda objective, weights: objective.game(learner.gamma, weights).matrix())

    def at(index: int) -> np.ndarray:
        with jax.enable_x64(True):
            return np.stack(
                [np.asarray(matrix(objective, weights)) for weights in runs.posterior[:, index]]
            )

    return Games(rounds, at, blocks)
