"""Throughput on JAX's default device as the number of seeds grows. It needs no other solver."""

import jax

import jaxdec as jd
from benchmarks.measure import print_header, print_row, share_certified, time_run
from benchmarks.workloads import ROUNDS, WORKLOADS


def report(quick: bool) -> None:
    counts = (2,) if quick else (8, 64) if jax.default_backend() == "cpu" else (64, 1024, 4096)
    title = "Rounds a second at gamma 100 (share certified)"
    print_header(title, "Workload", *(f"{count:,} seeds" for count in counts))
    for name, build in WORKLOADS.items():
        cells = []
        for count in counts:
            seconds, _, runs = time_run(
                jd.learners.E2D(100), build(), 5 if quick else ROUNDS, count, 1
            )
            cells.append(f"{1 / seconds:,.0f} ({share_certified(runs)})")
        print_row(name, *cells)
