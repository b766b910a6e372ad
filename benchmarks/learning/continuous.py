"""Regret at the defaults on continuous classes, with truths drawn from the prior."""

import numpy as np

import jaxdec as jd
from benchmarks.learning import priors
from benchmarks.learning.bayesian_regret import Entry, regret_table
from benchmarks.learning.profiles import BASELINE, Known, Workload, hedge_table, profile_table
from benchmarks.tables import Table

SEEDS, FEATURE_SETS = 2000, 100
MAIN = {
    BASELINE: (jd.learners.InformationDirectedSampling(), SEEDS),
    "TiltedE2D()": (jd.learners.TiltedE2D(), SEEDS),
    "ThompsonSampling()": (jd.learners.ThompsonSampling(), SEEDS),
    "AnytimeE2D()": (jd.learners.AnytimeE2D(), SEEDS),
    "BayesUCB()": (jd.learners.BayesUCB(), SEEDS),
}


def ten_arms() -> Workload:
    centres = np.linspace(0.05, 0.95, 10)
    sharp = Known(jd.models.beta_bernoulli(20 * centres, 20 - 20 * centres))
    one_ahead = [low + gap * np.eye(10)[3] for low in (0.1, 0.5) for gap in (0.05, 0.1, 0.2, 0.3)]
    truths = [*one_ahead, *np.random.default_rng(0).random((16, 10))]
    return Workload("Ten arms", [priors.ten_arms()], [sharp], truths, 8, 1000, few=200)


def thirty_arms(feature_sets: int = FEATURE_SETS) -> Workload:
    rng, classes = np.random.default_rng(0), list(map(priors.thirty_arms, range(feature_sets)))
    thetas = rng.normal(0, 10**0.5, (feature_sets + 50, 5))
    sharp = [
        Known(jd.models.linear_gaussian(priors.thirty_features(seed), mean, np.eye(5), 1))
        for seed, mean in enumerate(thetas[:feature_sets])
    ]
    return Workload("Thirty arms", classes, sharp, list(thetas[feature_sets:]), 16, 250, few=400)


def revealing_arms() -> Workload:
    sharp = Known(priors.revealing_arms(mean=1, variance=0.25))
    truths = list(np.random.default_rng(0).normal(size=(16, 5)))
    return Workload("Revealing arms", [priors.revealing_arms()], [sharp], truths, 6, 1000, few=64)


def ten_arms_table() -> Table:
    return profile_table(ten_arms(), MAIN | {"KLUCB()": (jd.learners.KLUCB(), SEEDS)})


def thirty_arms_table() -> Table:
    return profile_table(thirty_arms(), MAIN | {"LinUCB()": (jd.learners.LinUCB(), SEEDS)})


def revealing_arms_table() -> Table:
    fewer = {name: (MAIN[name][0], 400) for name in ("ThompsonSampling()", "AnytimeE2D()")}
    return profile_table(revealing_arms(), dict(list(MAIN.items())[:2]) | fewer)


def river_swim_table() -> Table:
    mdps, river = priors.river_swim()
    entries = {f"`{name}`": Entry(MAIN[name][0]) for name in ("AnytimeE2D()", BASELINE)}
    entries |= {"`TabularE2D()`": Entry(jd.learners.TabularE2D())}
    entries |= {"`UCBVI()`": Entry(jd.learners.UCBVI())}
    return regret_table("RiverSwim", [mdps], entries, 500, 100, truth=river)


def report(quick: bool) -> list[Table]:
    if quick:
        tiny = thirty_arms(2)._replace(truths=[np.ones(5)], rounds=5, few=4)
        return [profile_table(tiny, {name: (MAIN[name][0], 4) for name in list(MAIN)[:2]})]
    tables = ten_arms_table(), thirty_arms_table(), revealing_arms_table(), river_swim_table()
    return [*tables, hedge_table([ten_arms(), thirty_arms()])]
