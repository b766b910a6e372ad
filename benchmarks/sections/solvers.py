"""jaxdec's solvers against each other, inside E2D."""

import warnings
from functools import partial

import jax
import numpy as np

import jaxdec as jd
from benchmarks.measure import time_run, timed
from benchmarks.tables import Table, micro, number, share_certified, with_notes
from benchmarks.workloads import GAMMAS, ROUNDS, WORKLOADS

MAX_STEPS = 5000
SETTINGS = {
    "pivoting": {"solver": "pivoting"},
    "interior point": {"solver": "interior_point"},
    "mirror descent": {"solver": "mirror_descent", "max_steps": MAX_STEPS},
    "with no finish": {"solver": "plain_mirror_descent", "max_steps": MAX_STEPS},
}
SEEDS = {"small": 16, "random": 2, "linear": 1}


# The finish is timed on the games of so many rounds.
FINISH_ROUNDS = 100


@partial(jax.jit, static_argnums=0)
def solve_in_turn(solver: str, models, gamma, posteriors, starts, budgets):
    def solve(arguments):
        weights, start, budget = arguments
        return jd.pure.dec(
            models, gamma, weights, solver=solver, max_steps=budget, warm_start=start
        )

    return jax.lax.map(solve, (posteriors, starts, budgets))


def finish_costs(models, gamma: float, rounds: int) -> list:
    """Each game starts from the last round's answer. The descent alone takes the same steps."""
    run = jd.run(jd.learners.E2D(gamma), models, None, rounds, 1, record=["posterior"])
    later = np.linspace(1, rounds - 1, min(FINISH_ROUNDS, rounds - 1)).astype(int)
    starts = jd.dec(models, gamma, run.posterior[0, later - 1]).warm_start
    with jax.enable_x64(True):
        games = models.prepare(), float(gamma), run.posterior[0, later], starts

        def solve(solver, budgets):
            return jax.block_until_ready(solve_in_turn(solver, *games, budgets))

        budgets = np.full(len(later), MAX_STEPS, np.int32)
        found = solve("mirror_descent", budgets)
        calls = (
            partial(solve, "mirror_descent", budgets),
            partial(solve, "plain_mirror_descent", found.steps),
        )
        whole, descent = np.min([[timed(call)[0] for call in calls] for _ in range(4)], axis=0)
    steps, pivots = np.asarray(found.steps), np.asarray(found.finish_steps)
    counts = number(steps.mean(), ".0f"), number(steps.max()), number(pivots.mean(), ".1f")
    return [*counts, number(max(1 - descent / whole, 0), ".0%")]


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
    columns = ("Mean steps", "Most steps", "Pivots in the finish", "Its share of the time")
    finish = Table("Mirror descent's finish", "Workload", "gamma", *columns)
    for name, build in list(WORKLOADS.items())[: 1 if quick else None]:
        for gamma in GAMMAS:
            finish.add(name, number(gamma, "g"), *finish_costs(build(), gamma, rounds))
    return [table, finish]
