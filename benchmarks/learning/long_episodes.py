"""Dig-DEC where the episodes are too many to list: its bracket, and its learner's regret."""

import warnings

import numpy as np
from gymnasium.envs.toy_text.frozen_lake import generate_random_map

import jaxdec as jd
from benchmarks.learning.intervals import interval
from benchmarks.tables import Table, number

ETAS = np.array([1.0, 10, 100])
LEARNERS = {
    "`DigDEC(3)`": jd.learners.DigDEC(3),
    "`DigDEC(3, batch=2, beta=10, gamma=0.5)`": jd.learners.DigDEC(3, batch=2, beta=10, gamma=0.5),
    '`DigDEC(3, "none")`': jd.learners.DigDEC(3, "none"),
    '`DigDEC(3, "none", divergence="kl_only")`': jd.learners.DigDEC(
        3, "none", divergence="kl_only"
    ),
    "`ThompsonSampling()`": jd.learners.ThompsonSampling(),
    "`Uniform()`": jd.learners.Uniform(),
}


def classes() -> dict[str, jd.models.ModelClass]:
    maps = [{"id": "FrozenLake-v1", "desc": generate_random_map(4, seed=seed)} for seed in range(8)]
    return {
        "`river_swim(16)`": jd.models.river_swim(16),
        "8 FrozenLakes": jd.models.from_gymnasium(maps, 30),
    }


def report(quick: bool) -> list[Table]:
    chosen = list(classes().items())[: 1 if quick else None]
    brackets = Table("Dig-DEC at the uniform reference", "Class", *(f"eta {e:g}" for e in ETAS))
    for name, models in chosen:
        with warnings.catch_warnings(action="ignore", category=jd.ConvergenceWarning):
            found = jd.dig_dec(models, ETAS, "uniform")
        brackets.add(name, *map("{:.5f} to {:.5f}".format, found.lower, found.upper))
    rounds, seeds = (2, 2) if quick else (2000, 16)
    columns = "First half", "Second half", "Worst seed"
    regrets = Table(f"Regret in {rounds:,} episodes, {seeds} seeds", "Class", "Learner", *columns)
    for name, models in chosen:
        for label, learner in list(LEARNERS.items())[-1 if quick else 0 :]:
            truths = np.arange(seeds) % len(models)
            runs = jd.run(learner, models, truths, rounds, seeds, record_every=rounds // 2)
            halves = np.diff(runs.regret, prepend=0).T * runs.reward_scale
            cells = [interval(half.mean(), half, ".1f") for half in halves]
            regrets.add(name, label, *cells, number(halves.sum(axis=0).max(), ".1f"))
    return [brackets, regrets]
