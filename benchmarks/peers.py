"""E2D's whole round against other solvers' solve alone, on the same games."""

import numpy as np

import jaxdec as jd
from benchmarks import other_solvers
from benchmarks.measure import certified, games_of, micro, print_header, print_row, time_run
from benchmarks.workloads import GAMMAS, ROUNDS, WORKLOADS
from jaxdec.core.resources import available_cores

SEEDS = {"small": 64, "random": 16, "linear": 8}
# linprog starts cold, so a sample of the rounds times it fairly.
LINPROG_STRIDE = 25


def per_game(timer, games: np.ndarray) -> tuple[float, float]:
    """Seconds and worst gap for a one-core solver, credited with perfect use of every core."""
    seconds, gaps = zip(*map(timer, games), strict=True)
    return sum(seconds) / np.size(gaps) / available_cores(), np.max(gaps)


def cell(seconds: float, gap: float) -> str:
    return f"{micro(seconds)} ({gap:.0e})"


def report(quick: bool) -> None:
    print_header(
        "Microseconds for a round (worst duality gap)",
        *("Workload", "gamma", "jaxdec", "Certified", "Compile, s", "linprog", "Warm HiGHS"),
        *("Moreau", "x HiGHS", "x Moreau"),
    )
    for name, build in WORKLOADS.items():
        models, (rounds, seeds) = build(), (5, 2) if quick else (ROUNDS, SEEDS[name])
        for gamma in GAMMAS:
            learner = jd.learners.E2D(gamma)
            ours, compilation, runs = time_run(learner, models, rounds, seeds)
            games = games_of(learner, models, rounds, seeds)
            linprog = per_game(other_solvers.time_linprog, games[:, ::LINPROG_STRIDE])
            highs = per_game(other_solvers.time_warm_highs, games)
            attempts = [other_solvers.time_moreau(games, warm=warm) for warm in (False, True)]
            moreau = min((seconds / gaps.size, gaps.max()) for seconds, gaps in attempts)
            print_row(
                *(name, f"{gamma:g}", cell(ours, runs.duality_gap.max()), certified(runs)),
                *(f"{compilation:.1f}", cell(*linprog), cell(*highs), cell(*moreau)),
                *(f"{highs[0] / ours:.1f}", f"{moreau[0] / ours:.1f}"),
            )
