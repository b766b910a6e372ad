"""How long a new process waits for its first answer, with and without the compilation cache."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.measure import timings
from benchmarks.tables import Table, number

REPEATS = 5
# Each call, and the names that it imports.
CALLS = {
    "`dec`, 5 x 3": ("jd.dec(bandit(5, 3), 10, 0)", "jd.dec"),
    "`dec` for 2 to 32 arms, in all": (
        "[jd.dec(bandit(arms + 1, arms), 10, 0) for arms in range(2, 33)]",
        "jd.dec",
    ),
    "`worst_case_dec`, 5 x 3": ("jd.worst_case_dec(bandit(5, 3), 10)", "jd.worst_case_dec"),
    "`run` of E2D, 5 x 3, 4 seeds of 100 rounds": (
        "jd.run(jd.learners.E2D(10), bandit(5, 3), 0, 100, 4, progress=False)",
        "jd.run, jd.learners.E2D",
    ),
}
PROGRAM = """
import time
import numpy as np
import jaxdec as jd

{setup}
{names}, jd.models.bernoulli_bandit
rng = np.random.default_rng(0)
bandit = lambda *shape: jd.models.bernoulli_bandit(rng.uniform(0.1, 0.9, shape))
imported = time.process_time()
{call}
print(imported, time.process_time() - imported)
"""


def seconds(call: str, names: str, setup: str = "") -> np.ndarray:
    """A new process's CPU time for its imports, and then for the call."""
    command = [sys.executable, "-c", PROGRAM.format(call=call, names=names, setup=setup)]
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": str(bool(setup))}
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, env=environment).stdout
    return np.array(printed.split(), float)


def report(quick: bool) -> list[Table]:
    return [calls(quick), commands(quick)]


def calls(quick: bool) -> Table:
    table = Table(
        "CPU seconds in a new process, the median of five",
        *("Call", "Imports", "First call", "First call, cache filled"),
    )
    for name, call in list(CALLS.items())[: 1 if quick else None]:
        with tempfile.TemporaryDirectory() as folder:
            cached = f"jd.use_compilation_cache({folder!r})"
            seconds(*call, cached)
            repeats = range(1 if quick else REPEATS)
            found = [[*seconds(*call), seconds(*call, cached)[1]] for _ in repeats]
        table.add(name, *(number(median, ".2f") for median in np.median(found, axis=0)))
    return table


def commands(quick: bool) -> Table:
    table = Table("Seconds for a command, the least of three", "Command", "Seconds")
    with tempfile.TemporaryDirectory() as folder:
        (means := Path(folder, "two.csv")).write_text("0.7,0.3\n0.4,0.6\n")
        lines = {
            "`jaxdec --help`": ["--help"],
            "`jaxdec report` on two models": ["report", means, "--plot", means.with_suffix(".png")],
        }
        for name, arguments in list(lines.items())[: 1 if quick else None]:
            command = [sys.executable, "-m", "jaxdec", *arguments]
            run = partial(subprocess.run, command, check=True, capture_output=True)
            table.add(name, number(min(timings(run, 3)), ".1f"))
    return table
