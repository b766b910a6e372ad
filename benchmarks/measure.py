"""Timing runs, recovering their games, and printing tables."""

import time

import jax
import numpy as np

import jaxdec as jd

REPEATS = 3


def time_run(learner, models, rounds: int, seeds: int, repeats: int = REPEATS):
    """Seconds for a round (the median of the repeats), seconds to compile, and the runs."""

    def timed(length):
        start = time.perf_counter()
        runs = jd.run(learner, models, None, length, seeds, progress=False)
        return time.perf_counter() - start, runs

    compilation, _ = timed(1)
    results = [timed(rounds) for _ in range(repeats)]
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


def certified(runs) -> str:
    return f"{runs.converged.sum():,} of {runs.converged.size:,}"


def share_certified(runs) -> str:
    """Rounded down, so that 100% means every round."""
    return f"{100 * runs.converged.sum() // runs.converged.size}%"


def micro(seconds: float) -> str:
    return f"{seconds * 1e6:,.1f}" if seconds < 1e-4 else f"{seconds * 1e6:,.0f}"


def print_header(title: str, *columns: str) -> None:
    print(f"\n{title}\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
