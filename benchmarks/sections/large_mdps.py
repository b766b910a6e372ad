"""Large classes of MDPs under a uniform reference, beside the cost of their whole table."""

from functools import partial
from unittest import mock

import numpy as np

import jaxdec as jd
from benchmarks.machine import in_own_process, peak_gigabytes
from benchmarks.measure import timed, timings
from benchmarks.tables import Table, certified, number

GAMMA, STATES, STEPS, POLICIES = 10, 6, 20, 8
# The whole table's cost is that of references on so many models, extended in proportion.
SUPPORTS = (4, 20)


def mdps(kind: str, size: int):
    """Half of the policies are optimal in some model, and half are drawn at random."""
    rng = np.random.default_rng(0)
    if kind == "RiverSwim":
        models = jd.models.river_swim(size, states=STATES, horizon=STEPS)
    elif kind == "unrelated":
        moves = rng.dirichlet(np.ones(STATES), (size, STATES, 2))
        rewards = rng.uniform(size=(size, STATES, 2)) / STEPS
        models = jd.models.tabular_mdp(moves, np.eye(STATES)[0], rewards, horizon=STEPS)
    else:
        shape = {"states": STATES, "horizon": STEPS, "dimension": int(kind.split()[-1])}
        models = jd.models.random_linear_mixture_mdp(size, **shape)
    drawn = np.eye(2)[rng.integers(2, size=(POLICIES, STEPS, STATES))]
    return models.with_policies(np.concatenate([models.policies[:4], drawn])[:POLICIES])


def measure_dec(kind: str, size: int) -> list:
    solve = partial(jd.dec, mdps(kind, size), GAMMA)
    first, found = timed(partial(solve, "uniform"))
    seconds, peak = np.median(timings(partial(solve, "uniform"), 3)), peak_gigabytes()
    few, more = (min(timings(partial(solve, (np.arange(size) < n) / n), 2)) for n in SUPPORTS)
    whole = (more - few) / (SUPPORTS[1] - SUPPORTS[0]) * size
    return [
        *(kind, number(size), number(seconds, ".1f"), number(first, ".0f")),
        *(number(whole, ",.0f"), number(whole / seconds, ",.0f"), certified(found.converged), peak),
    ]


def measure_unrelated(size: int, rounds: int, is_bounded: bool) -> list:
    models, learner = mdps("unrelated", size), jd.learners.E2D(GAMMA)
    with mock.patch("jaxdec.objectives.large_mdps.dec.MIN_WORK", 0 if is_bounded else np.inf):
        solving, found = timed(partial(jd.dec, models, GAMMA, "uniform"))
        playing, runs = timed(partial(jd.run, learner, models, 0, rounds, 1, progress=False))
    converged = certified(np.append(runs.converged, found.converged))
    return [number(solving, ".0f"), number(playing, ".0f"), converged]


def report(quick: bool) -> list[Table]:
    decs = Table(
        f"`jd.dec` at gamma {GAMMA} and the uniform reference",
        *("Class", "Models", "Seconds", "First call, s", "Whole table, s", "x jaxdec"),
        *("Certified", "Peak GB"),
    )
    for kind in ["RiverSwim"] if quick else ["RiverSwim", "mixture of 3", "mixture of 10"]:
        for size in [100] if quick else [10**4, 10**5]:
            decs.add(*in_own_process(measure_dec, kind, size))
    if quick:
        return [decs]
    size, rounds = 10**4, 200
    runs = Table(f"{rounds} rounds on {size:,} RiverSwims", "Learner", "Seconds", "Certified")
    models = mdps("RiverSwim", size)
    for name, learner in {
        "E2D": jd.learners.E2D(GAMMA),
        "AnytimeE2D": jd.learners.AnytimeE2D(),
    }.items():
        seconds, played = timed(partial(jd.run, learner, models, 0, rounds, 1, progress=False))
        runs.add(name, number(seconds, ".0f"), certified(played.converged))
    size = 2500
    unrelated = Table(
        f"First calls on {size:,} unrelated MDPs",
        *("Method", "`jd.dec`, s", f"{rounds} rounds of E2D, s", "Certified"),
    )
    for name, is_bounded in {"Bounds first": True, "Whole table": False}.items():
        unrelated.add(name, *in_own_process(measure_unrelated, size, rounds, is_bounded))
    return [decs, runs, unrelated]
