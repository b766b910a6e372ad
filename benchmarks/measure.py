"""Timing calls and runs, and recovering the runs' games."""

import time

import jax
import numpy as np

import jaxdec as jd

REPEATS = 3


def timed(call):
    """Seconds, and the result."""
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def timings(call, repeats: int) -> list[float]:
    return [timed(call)[0] for _ in range(repeats)]


def time_run(learner, models, rounds: int, seeds: int, repeats: int = REPEATS):
    """Seconds for a round (the median of the repeats), seconds to compile, and the runs."""

    def run(length):
        return timed(lambda: jd.run(learner, models, None, length, seeds, progress=False))

    compilation, _ = run(1)
    results = [run(rounds) for _ in range(repeats)]
    seconds = np.median([elapsed for elapsed, _ in results])
    return seconds / (rounds * seeds), compilation, results[0][1]


def games_of(learner, models, rounds: int, seeds: int) -> np.ndarray:
    """The payoffs [seeds, rounds, rows, columns] that `time_run` solved."""
    return np.array([list(games) for games in lazy_games_of(learner, models, rounds, seeds)[0]])


def lazy_games_of(learner, models, rounds: int, seeds: int):
    """For each seed, an iterator over those payoffs; and the sizes of their simplices."""
    runs = jd.run(learner, models, None, rounds, seeds, record=["posterior"], progress=False)
    with jax.enable_x64(True):
        objective = jax.jit(learner.prepare)(learner.decision_class(models))
        blocks = objective.game(learner.gamma, runs.posterior[0, 0]).simplices.sizes
    matrix = jax.jit(lambda objective, weights: objective.game(learner.gamma, weights).matrix())

    def payoff(weights):
        with jax.enable_x64(True):
            return np.asarray(matrix(objective, weights))

    return [map(payoff, posteriors) for posteriors in runs.posterior], blocks
