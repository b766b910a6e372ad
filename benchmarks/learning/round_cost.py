"""The time of a round of `TiltedE2D`, beside one of information-directed sampling."""

import time

import jaxdec as jd
from benchmarks.learning import priors
from benchmarks.tables import Table, micro, number
from benchmarks.workloads import WORKLOADS

ROUNDS, REPEATS = 1000, 5
LEARNERS = jd.learners.InformationDirectedSampling(), jd.learners.TiltedE2D()
CLASSES = {  # each with its number of seeds
    "small": (WORKLOADS["small"], 128),
    "random": (WORKLOADS["random"], 64),
    "revealing": (jd.models.revealing_bandit, 12),
    "Ten arms": (priors.ten_arms, 4),
    "Thirty arms": (lambda: priors.thirty_arms(0), 12),
    "Revealing arms": (priors.revealing_arms, 2),
}


def seconds(learner, models, rounds: int, seeds: int) -> float:
    started = time.process_time()
    jd.run(learner, models, None, rounds, seeds, record_every=rounds, progress=False)
    return (time.process_time() - started) / (rounds * seeds)


def report(quick: bool) -> list[Table]:
    title = f"Microseconds of CPU time for a round, the least of {REPEATS} calls side by side"
    table = Table(title, "Workload", "IDS", "`TiltedE2D()`", "Ratio")
    for name, (build, seeds) in list(CLASSES.items())[: 1 if quick else None]:
        given = build(), 5 if quick else ROUNDS, seeds
        # The first call compiles, and so is never the least.
        times = [[seconds(learner, *given) for learner in LEARNERS] for _ in range(1 + REPEATS)]
        theirs, ours = map(min, zip(*times, strict=True))
        table.add(name, micro(theirs), micro(ours), number(ours / theirs, ".2f"))
    return [table]
