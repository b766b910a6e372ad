"""Regret after 10,000 rounds, by when a learner that explores too little has been found out."""

import jaxdec as jd
from benchmarks.learning import priors
from benchmarks.learning.bayesian_regret import Entry, regret_table
from benchmarks.tables import Table

ROUNDS = 10_000
PARTICLES = "`ThompsonSampling()`, on `from_prior`"


def report(quick: bool) -> list[Table]:
    thompson = jd.learners.ThompsonSampling()
    ten = [priors.ten_arms()]
    ten_particles = {PARTICLES: Entry(thompson, [priors.ten_arms_of_particles()])}
    if quick:
        return [regret_table("Ten arms", ten, ten_particles, rounds=5, seeds=4)]
    tilted = {"`TiltedE2D()`": Entry(jd.learners.TiltedE2D())}
    thirty = [priors.thirty_arms(seed) for seed in range(100)]
    thirty_particles = {PARTICLES: Entry(thompson, [priors.thirty_arms_of_particles(0)])}
    return [
        regret_table("Thirty arms", thirty, tilted, ROUNDS, seeds=2000),
        regret_table("Ten arms", ten, tilted, ROUNDS, seeds=2000),
        regret_table("Thirty arms", thirty[:1], thirty_particles, 250, seeds=400),
        regret_table("Thirty arms", thirty[:1], thirty_particles, ROUNDS, seeds=100),
        regret_table("Ten arms", ten, ten_particles, 1000, seeds=400),
        regret_table("Ten arms", ten, ten_particles, ROUNDS, seeds=100),
    ]
