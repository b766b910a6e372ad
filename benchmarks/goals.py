"""Each goal's whole round against warm HiGHS's solve alone, on the same games."""

import numpy as np

import jaxdec as jd
from benchmarks.measure import lazy_games_of, time_run
from benchmarks.other_solvers import time_warm_highs
from benchmarks.tables import Table, certified, number, time_and_gap
from benchmarks.workloads import ROUNDS, WORKLOADS, random_duels, windy_grid
from jaxdec.core.resources import available_cores

GAMMA = 100
# For each goal: its class and goal, and the number of seeds.
SETTINGS = {
    "Regret": (lambda: (WORKLOADS["random"](), jd.goals.Regret()), 16),
    "PAC": (lambda: (WORKLOADS["random"](), jd.goals.PAC()), 16),
    "Reward-free": (lambda: windy_grid(4, 32), 4),
    "Model estimation": (lambda: (WORKLOADS["random"](), jd.goals.ModelEstimation()), 2),
    "Preference": (lambda: (random_duels(256, 16), jd.goals.Preference()), 2),
}


def report(quick: bool) -> list[Table]:
    table = Table(
        f"Microseconds for a round at gamma {GAMMA} (worst duality gap)",
        *("Goal", "Models x policies", "jaxdec", "Certified", "Compile, s"),
        *("Warm HiGHS", "x HiGHS"),
    )
    for name, (build, seeds) in SETTINGS.items():
        (models, goal), rounds = build(), 2 if quick else ROUNDS
        learner = jd.learners.E2D(GAMMA, goal=goal)
        ours, compilation, runs = time_run(learner, models, rounds, seeds)
        each_seed, blocks = lazy_games_of(learner, models, rounds, seeds)
        seconds, gaps = zip(*(time_warm_highs(games, blocks) for games in each_seed), strict=True)
        highs = sum(seconds) / np.size(gaps) / available_cores()
        size, policies = learner.decision_class(models).shape
        table.add(
            *(name, f"{size} x {policies}", time_and_gap(ours, runs.duality_gap.max())),
            certified(runs.converged),
            *(number(compilation, ".1f"), time_and_gap(highs, np.max(gaps))),
            number(highs / ours, ".1f"),
        )
    return [table]
