"""Every learner's regret at its defaults on finite classes, with truths drawn from the class."""

import numpy as np

import jaxdec as jd
from benchmarks.learning.profiles import BASELINE, Known, Workload, hedge_table, profile_table
from benchmarks.tables import Table
from benchmarks.workloads import WORKLOADS

ROUNDS, SEEDS, FEW = 2000, 2000, 256
LEARNERS = {
    BASELINE: (jd.learners.InformationDirectedSampling(), SEEDS),
    "TiltedE2D()": (jd.learners.TiltedE2D(), SEEDS),
    "ThompsonSampling()": (jd.learners.ThompsonSampling(), SEEDS),
    "AnytimeE2D()": (jd.learners.AnytimeE2D(), FEW),
    "InverseGapWeighting()": (jd.learners.InverseGapWeighting(), FEW),
    "UCB()": (jd.learners.UCB(), FEW),
    "OMLE()": (jd.learners.OMLE(), FEW),
    "E2D(10)": (jd.learners.E2D(10), FEW),
    "E2D(100)": (jd.learners.E2D(100), FEW),
}


def workload(name: str) -> Workload:
    models = jd.models.revealing_bandit() if name == "revealing" else WORKLOADS[name]()
    weights = np.exp(4 * np.random.default_rng(0).normal(size=len(models)))
    sharp = Known(models, weights / weights.sum())
    # The revealing bandit's models differ only in the arms' order.
    truths = range(0, len(models), 21 if name == "revealing" else 1)
    return Workload(name, [models], [sharp], truths, 8 if name == "random" else 24, ROUNDS)


def report(quick: bool) -> list[Table]:
    if quick:
        tiny = workload("small")._replace(truths=range(2), screening=2, rounds=5, few=4)
        few = {name: (learner, 4) for name, (learner, _) in LEARNERS.items()}
        return [profile_table(tiny, few), hedge_table([tiny])]
    workloads = [workload(name) for name in ("small", "random", "revealing")]
    return [*(profile_table(each, LEARNERS) for each in workloads), hedge_table(workloads[1:2])]
