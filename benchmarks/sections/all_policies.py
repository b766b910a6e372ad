"""The DEC over every Markov policy: its bracket, its cost, and what a short list overstates."""

import time
import warnings

import numpy as np

import jaxdec as jd
from benchmarks.tables import Table, certified, number

# A DEC below this is zero but for rounding, and has no useful ratio.
ZERO = 1e-9


def close_mdps(seed: int, size: int = 16, states: int = 3, steps: int = 4):
    """Transitions, initial law and rewards of MDPs that each differ from the first in two moves."""
    rng = np.random.default_rng(seed)
    first = rng.dirichlet(np.full(states, 0.5), (steps - 1, states, 1))
    moves = np.broadcast_to(first, (size, steps - 1, states, 2, states)).copy()
    rewards = rng.uniform(0, 0.03 / steps, (steps, states, 2))
    rewards[-1] = 0.95 * np.eye(states)[0][:, None]
    for model in [*range(1, size)] * 2:
        at = (model, *rng.integers((steps - 1, states, 2)))
        moves[at] = 0.7 * moves[at] + 0.3 * rng.dirichlet(np.full(states, 0.5))
    return moves, np.eye(states)[0], np.broadcast_to(rewards, (size, *rewards.shape))


def unrelated_mdps(size: int = 16, states: int = 6, steps: int = 20):
    """The same arrays, for MDPs that are drawn independently. The search is weakest on these."""
    rng = np.random.default_rng(0)
    moves = rng.dirichlet(np.ones(states), (size, steps - 1, states, 2))
    return moves, np.eye(states)[0], rng.uniform(size=(size, steps, states, 2)) / steps


def workloads(quick: bool):
    """Each row's name, class and gamma, and how many of the hardest point masses to solve."""
    if quick:
        yield "close, 3 states, 4 steps", jd.models.tabular_mdp(*close_mdps(0)), 3, 2
        return
    for seed in range(6):
        models = jd.models.tabular_mdp(*close_mdps(seed, states=4, steps=7))
        yield f"close, 4 states, 7 steps, seed {seed}", models, 3, 16
    models = jd.models.tabular_mdp(*close_mdps(0, states=6, steps=12))
    yield "close, 6 states, 12 steps", models, 3, 16
    for gamma in (0.1, 1, 10):
        yield "RiverSwim", jd.models.river_swim(), gamma, 1
    yield "unrelated, 6 states, 20 steps", jd.models.tabular_mdp(*unrelated_mdps()), 0.01, 1


def report(quick: bool) -> list[Table]:
    table = Table(
        "The DEC over all policies, at the point mass where the default list's DEC is largest",
        *("Class", "Gamma", "Default list", "Lower", "Upper", "Overstated, at least"),
        *("Converged", "Most CPU seconds"),
    )
    for name, models, gamma, count in workloads(quick):
        listed = jd.dec(models, gamma, np.eye(len(models)), policies="listed")
        hardest = np.argsort(-listed.value, kind="stable")[:count]
        solved, seconds = zip(*(_timed_dec(models, gamma, model) for model in hardest), strict=True)
        value, found = listed.lower[hardest[0]], solved[0]
        assert found.lower <= listed.upper[hardest[0]]
        table.add(
            name,
            number(gamma, "g"),
            *(number(bound, ".3g") for bound in (value, found.lower, found.upper)),
            number(value / found.upper, ".2f") if found.upper > ZERO else "-",
            certified([solution.converged for solution in solved]),
            number(max(seconds), ".1f"),
        )
    return [table]


def _timed_dec(models, gamma: float, model: int):
    """The solution, and the processor's seconds, with any compilation."""
    start = time.process_time()
    with warnings.catch_warnings(action="ignore", category=jd.ConvergenceWarning):
        solution = jd.dec(models, gamma, model, policies="all")
    return solution, time.process_time() - start
