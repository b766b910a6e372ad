"""Each goal's whole round against warm HiGHS's solve alone, on the same games."""

import numpy as np

import jaxdec as jd
from benchmarks.measure import certified, lazy_games_of, print_header, print_row, time_run
from benchmarks.other_solvers import time_warm_highs
from benchmarks.peers import cell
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


def report(quick: bool) -> None:
    print_header(
        f"Microseconds for a round at gamma {GAMMA} (worst duality gap)",
        *(
            "Goal",
            "Models x policies",
            "jaxdec",
            "Certified",
            "Compile, s",
            "Warm HiGHS",
            "x HiGHS",
        ),
    )
    for name, (build, seeds) in SETTINGS.items():
        (models, goal), rounds = build(), 2 if quick else ROUNDS
        learner = jd.learners.E2D(GAMMA, goal=goal)
        ours, compilation, runs = time_run(learner, models, rounds, seeds)
        each_seed, blocks = lazy_games_of(learner, models, rounds, seeds)
        seconds, gaps = zip(*(time_warm_highs(games, blocks) for games in each_seed), strict=True)
        highs = sum(seconds) / np.size(gaps) / available_cores()
        size, policies = learner.decision_class(models).shape
        print_row(
            *(name, f"{size} x {policies}", cell(ours, runs.duality_gap.max()), certified(runs)),
            *(f"{compilation:.1f}", cell(highs, np.max(gaps)), f"{highs / ours:.1f}"),
        )
