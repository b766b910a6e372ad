"""A learner's regret from four sides: its mean, its tail, its worst truth and a wrong prior."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import jaxdec as jd
from benchmarks.learning.intervals import interval, paired_ratio
from benchmarks.tables import Cell, Table, certified, number

BASELINE = "InformationDirectedSampling()"
# Each stage of the screening keeps one truth in so many, and gives those so many times the seeds.
_THINNING, _GROWTH = 8, 3
_FRESH = 10**6  # each stage of the screening takes its seeds from another multiple of this


class Known(NamedTuple):
    """What a learner is told: a class, with weights if it is finite."""

    models: jd.models.ModelClass | jd.models.ContinuousClass
    prior: np.ndarray | None = None


class Workload(NamedTuple):
    """A problem. With several `classes` the seeds are shared out, and each class is one sample.

    Attributes:
        sharp: For each class, a sharp prior that the usual truths do not follow.
        truths: Those of the first class among which the worst is sought.
        screening: How many seeds each of them gets at first.
        few: How many seeds everything gets, but the main learners' means.
    """

    name: str
    classes: Sequence[jd.models.ModelClass | jd.models.ContinuousClass]
    sharp: Sequence[Known]
    truths: Sequence
    screening: int
    rounds: int
    few: int = 256

    def play(self, learner, known: Known, truth, seeds) -> jd.Runs:
        options = {"prior": known.prior, "record_every": self.rounds, "progress": False}
        return jd.run(learner, known.models, truth, self.rounds, seeds, **options)

    def groups(self, seeds: int) -> np.ndarray:
        """The seeds of each class that gets any."""
        count = min(len(self.classes), seeds)
        return np.arange(seeds // count * count).reshape(count, -1)

    def under_sharp_prior(self, learner, is_right: bool) -> Cell:
        played = []
        for true, known, group in zip(
            self.classes, self.sharp, self.groups(self.few), strict=False
        ):
            # A finite class takes its truths by number, and a continuous one draws its own.
            usual = true if known.prior is None else group % len(known.prior)
            played.append(self.play(learner, known, None if is_right else usual, group))
        return _mean(_samples(played))

    def on_worst_truth(self, learner) -> Cell:
        """Each stage has fresh seeds, so the last estimate is unbiased for the truth found."""

        def regrets(stage: int, truth, seeds: int) -> np.ndarray:
            numbers = stage * _FRESH + np.arange(seeds)
            return self.play(learner, Known(self.classes[0]), truth, numbers).regret[:, -1]

        totals, left, stage = np.zeros(len(self.truths)), np.arange(len(self.truths)), 1
        while len(left) > 1:
            seeds = self.screening * _GROWTH ** (stage - 1)
            totals[left] += [regrets(stage, self.truths[each], seeds).sum() for each in left]
            left, stage = left[np.argsort(-totals[left])[: -(-len(left) // _THINNING)]], stage + 1
        return _mean(regrets(stage, self.truths[left[0]], self.few))


def profile_table(
    workload: Workload, learners: dict[str, tuple[jd.learners.Learner, int]]
) -> Table:
    """`learners` have their numbers of seeds, and the first of them is `BASELINE`."""
    columns = "Seeds", "Mean", "x IDS", "99th percentile", "Worst truth", "Wrong prior"
    title = f"{workload.name}: regret after {workload.rounds:,} rounds"
    table, baseline = Table(title, "Learner", *columns, "Certificate", "Seeds certified"), []
    for name, (learner, seeds) in learners.items():
        pairs = zip(workload.classes, workload.groups(seeds), strict=False)
        played = [workload.play(learner, Known(true), None, group) for true, group in pairs]
        samples, regrets = _samples(played), np.concatenate([r.regret[:, -1] for r in played])
        baseline = baseline if len(baseline) else samples
        table.add(
            f"`{name}`",
            number(len(regrets)),
            _mean(samples),
            number(1) if name == BASELINE else paired_ratio(samples, baseline[: len(samples)]),
            number(np.quantile(regrets, 0.99), ".0f"),
            workload.on_worst_truth(learner),
            workload.under_sharp_prior(learner, is_right=False),
            _certificate(played, regrets),
            "no game" if played[0].upper is None else certified([r.converged for r in played]),
        )
    return table


def hedge_table(workloads: Sequence[Workload]) -> Table:
    learners = {
        "ThompsonSampling()": jd.learners.ThompsonSampling(),
        BASELINE: jd.learners.InformationDirectedSampling(),
        "TiltedE2D()": jd.learners.TiltedE2D(),
        "TiltedE2D(hedge=False)": jd.learners.TiltedE2D(hedge=False),
    }
    table = Table("Mean regret under a sharp prior", "Prior", *(f"`{name}`" for name in learners))
    for workload in workloads:
        for word, is_right in (("wrong", False), ("right", True)):
            cells = [workload.under_sharp_prior(each, is_right) for each in learners.values()]
            table.add(f"{workload.name}, {word}", *cells)
    return table


def _samples(played: Sequence[jd.Runs]) -> np.ndarray:
    regrets = np.array([runs.regret[:, -1] for runs in played])
    return regrets[0] if len(played) == 1 else regrets.mean(axis=1)


def _mean(samples: np.ndarray) -> Cell:
    return interval(samples.mean(), samples, ".1f")


def _certificate(played: Sequence[jd.Runs], regrets: np.ndarray) -> Cell | str:
    """Its mean at delta 0.05, or its median if that is infinite, and how often it failed."""
    try:
        bounds = np.concatenate([runs.regret_certificate(0.05) for runs in played])
    except ValueError:
        return "none"
    name = "mean" if np.isfinite(bounds).all() else "median"
    size, failed = number(getattr(np, name)(bounds), ",.0f"), int((bounds < regrets).sum())
    return Cell(f"{name} {size.text}, {failed} failed", {name: size.data, "failed": failed})
