"""jaxdec's solvers against each other, inside E2D."""

import warnings

import jaxdec as jd
from benchmarks.measure import time_run
from benchmarks.tables import Table, micro, number, share_certified, with_notes
from benchmarks.workloads import GAMMAS, ROUNDS, WORKLOADS

SETTINGS = {
    "pivoting": {"solver": "pivoting"},
    "interior point": {"solver": "interior_point"},
    "mirror descent, atol 1e-3": {"solver": "mirror_descent", "atol": 1e-3, "max_steps": 5000},
    "mirror descent": {"solver": "mirror_descent", "max_steps": 5000},
}
SEEDS = {"small": 16, "random": 2, "linear": 1}


def report(quick: bool) -> list[Table]:
    rounds = 5 if quick else ROUNDS
    title = "Microseconds for a round (worst duality gap, share certified)"
    table = Table(title, "Workload", "gamma", *SETTINGS)
    for name, build in list(WORKLOADS.items())[: 1 if quick else None]:
        for gamma in GAMMAS:
            cells = []
            for settings in SETTINGS.values():
                learner = jd.learners.E2D(gamma, **settings)
                with warnings.catch_warnings(action="ignore", category=jd.ConvergenceWarning):
                    seconds, _, runs = time_run(learner, build(), rounds, SEEDS[name], 1)
                gap, share = number(runs.duality_gap.max(), ".0e"), share_certified(runs.converged)
                cells.append(with_notes(micro(seconds), gap=gap, certified=share))
            table.add(name, number(gamma, "g"), *cells)
    return [table]
