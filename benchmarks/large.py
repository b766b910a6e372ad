"""Time and peak memory on large classes, each in a process of its own."""

import multiprocessing
import re
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jaxdec as jd
from benchmarks.measure import certified, print_header, print_row
from benchmarks.workloads import on_sphere, random_duels, windy_grid

GAMMA = 100
# For each setting: its class and goal, the seeds and the rounds.
SETTINGS = {
    "RiverSwim, H = 20": (lambda: (jd.models.river_swim(256), jd.goals.Regret()), 64, 1000),
    "Preference, 64 arms": (lambda: (random_duels(1024, 64), jd.goals.Preference()), 2, 50),
    "Model estimation": (lambda: (on_sphere(4096, 32, 5), jd.goals.ModelEstimation()), 2, 50),
    "Reward-free, 5 x 5 grid, 25 goals": (lambda: windy_grid(5, 64), 2, 50),
}


def peak_gigabytes() -> str:
    # getrusage would report the parent's peak, if that is larger.
    status = Path("/proc/self/status")
    peak = re.search(r"VmHWM:\s+(\d+)", status.read_text() if status.exists() else "")
    return f"{int(peak[1]) * 1024 / 1e9:.2f}" if peak else "unmeasured"


def in_own_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure(name: str, quick: bool) -> list[str]:
    build, seeds, rounds = SETTINGS[name]
    start = time.perf_counter()
    models, goal = build()
    learner = jd.learners.E2D(GAMMA, goal=goal)
    runs = jd.run(learner, models, None, 2 if quick else rounds, seeds, progress=False)
    seconds = time.perf_counter() - start
    size, policies = learner.decision_class(models).shape
    shapes = [f"{size:,} x {policies:,}", f"{seeds} x {runs.rounds[-1]:,}"]
    return [name, *shapes, f"{seconds:.0f}", peak_gigabytes(), certified(runs)]


def report(quick: bool) -> None:
    print_header(
        f"Whole runs at gamma {GAMMA}, with set-up and compilation",
        *("Setting", "Models x policies", "Seeds x rounds", "Seconds", "Peak GB", "Certified"),
    )
    for name in list(SETTINGS)[: 1 if quick else None]:
        print_row(*in_own_process(measure, name, quick))
