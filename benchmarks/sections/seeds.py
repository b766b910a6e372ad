"""Throughput on JAX's default device as the number of seeds grows. It needs no other solver."""

import jax

import jaxdec as jd
from benchmarks.measure import time_run
from benchmarks.tables import Table, certified, micro, number, share_certified, with_notes
from benchmarks.workloads import GAMMAS, ROUNDS, SEEDS, WORKLOADS


def report(quick: bool) -> list[Table]:
    counts = (1, 8, 64) if jax.default_backend() == "cpu" else (64, 1024, 4096, 16_384)
    every = 1 if jax.default_backend() == "cpu" else 100
    counts = (2,) if quick else counts
    title = "Rounds a second at gamma 100 (share certified)"
    table = Table(title, "Workload", *(f"{count:,} seed{'s' * (count > 1)}" for count in counts))
    for name, build in WORKLOADS.items():
        cells = []
        for count in counts:
            seconds, _, runs = time_run(
                jd.learners.E2D(100), build(), 5 if quick else ROUNDS, count, 1, every
            )
            rate, share = number(1 / seconds, ",.0f"), share_certified(runs.converged)
            cells.append(with_notes(rate, certified=share))
        table.add(name, *cells)
    anytime = Table("Microseconds for a round", "Workload", "E2D", "AnytimeE2D", "Certified")
    for name, build in list(WORKLOADS.items())[: 1 if quick else None]:
        size = (5, 2) if quick else (ROUNDS, SEEDS[name])
        fixed, _, _ = time_run(jd.learners.E2D(100), build(), *size)
        seconds, _, runs = time_run(jd.learners.AnytimeE2D(), build(), *size)
        anytime.add(name, micro(fixed), micro(seconds), certified(runs.converged))
    return [table, anytime, long_runs(quick)]


def long_runs(quick: bool) -> Table:
    """Once the posterior settles, most rounds keep the last one's answer."""
    table = Table(
        "Microseconds for a round on random, with 4 seeds of 20,000 rounds",
        *("gamma", "E2D", "Worst gap", "Certified"),
    )
    for gamma in GAMMAS[: 1 if quick else None]:
        learner, rounds = jd.learners.E2D(gamma), 5 if quick else 20_000
        seconds, _, runs = time_run(learner, WORKLOADS["random"](), rounds, 4)
        gap = number(runs.duality_gap.max(), ".0e")
        table.add(number(gamma, "g"), micro(seconds), gap, certified(runs.converged))
    return table
