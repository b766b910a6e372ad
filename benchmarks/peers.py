"""E2D's whole round against other solvers' solve alone, on the same games."""

import numpy as np

import jaxdec as jd
from benchmarks import jax_solvers, other_solvers
from benchmarks.linear_programs import time_linprog
from benchmarks.measure import games_of, time_run
from benchmarks.tables import Table, certified, number, time_and_gap
from benchmarks.workloads import GAMMAS, ROUNDS, SEEDS, WORKLOADS
from jaxdec.core.resources import available_cores

SOLVERS = ("jaxdec", "Warm HiGHS", "Moreau", "qpax", "MPAX", "linprog")
# The slower solvers are timed on a sample of the rounds.
STRIDE = 25
MPAX_STRIDE = 125


def one_core(timer, games: np.ndarray) -> tuple[float, float]:
    """Seconds and worst gap for a one-core solver, credited with perfect use of every core."""
    seconds, gaps = zip(*map(timer, games), strict=True)
    return sum(seconds) / np.size(gaps) / available_cores(), np.max(gaps)


def fastest(*attempts: tuple[float, np.ndarray]) -> tuple[float, float]:
    return min((seconds / gaps.size, gaps.max()) for seconds, gaps in attempts)


def time_peers(games: np.ndarray):
    """Each peer's seconds for a game and worst gap, in the order of `SOLVERS`."""
    yield one_core(other_solvers.time_warm_highs, games)
    yield fastest(*(other_solvers.time_moreau(games, warm=warm) for warm in (False, True)))
    yield fastest(jax_solvers.time_qpax(games[:, ::STRIDE]))
    middle = min(MPAX_STRIDE, games.shape[1]) // 2
    sample, earlier = (games[:, first::MPAX_STRIDE] for first in (middle, middle - 1))
    yield fastest(jax_solvers.time_mpax(sample), jax_solvers.time_mpax(sample, earlier))
    yield one_core(time_linprog, games[:, ::STRIDE])


def report(quick: bool) -> list[Table]:
    table = Table(
        "Microseconds for a round (worst duality gap)",
        *("Workload", "gamma", *SOLVERS, "Certified", "x HiGHS", "x Moreau"),
    )
    for name, build in list(WORKLOADS.items())[: 1 if quick else None]:
        models, (rounds, seeds) = build(), (5, 2) if quick else (ROUNDS, SEEDS[name])
        for gamma in GAMMAS:
            learner = jd.learners.E2D(gamma)
            games = games_of(learner, models, rounds, seeds)
            # Taking turns exposes all to the same drift in the machine's speed.
            turns, peers, others = [], [], time_peers(games)
            for _ in range(3):
                seconds, _, runs = time_run(learner, models, rounds, seeds)
                turns.append(seconds)
                peers.append(next(others))
            ours, peers = np.median(turns), [*peers, *others]
            table.add(
                *(name, number(gamma, "g"), time_and_gap(ours, runs.duality_gap.max())),
                *(time_and_gap(*peer) for peer in peers),
                certified(runs.converged),
                *(number(peer[0] / ours, ".1f") for peer in peers[:2]),
            )
    return [table]
