"""How wide the worst-case bracket is, and what a curve costs."""

import time

import numpy as np

import jaxdec as jd
from benchmarks.tables import Table, number
from benchmarks.workloads import WORKLOADS

GAMMAS = np.array([10, 100, 1000])


def report(quick: bool) -> list[Table]:
    columns = [f"{end}, gamma {gamma}" for gamma in GAMMAS for end in ("Lower", "Upper")]
    table = Table("The worst-case DEC", "Workload", *columns, "Seconds", "First call, s")
    for name in ["small"] if quick else ["small", "random", "linear"]:
        models, seconds = WORKLOADS[name](), []
        for _ in range(2):
            start = time.perf_counter()
            found = jd.worst_case_dec(models, GAMMAS, **{"steps": 0} if quick else {})
            seconds.append(time.perf_counter() - start)
        ends = (number(end, ".3g") for end in np.stack([found.lower, found.upper], axis=1).flat)
        table.add(name, *ends, number(seconds[1], ".1f"), number(seconds[0], ".0f"))
    return [table]
