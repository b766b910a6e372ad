"""`jaxdec run` and `jaxdec demo`: playing learners, and showing how they did."""

import math
import sys
from pathlib import Path

import numpy as np

import jaxdec as jd
from jaxdec.cli.experiment import read_sweep
from jaxdec.cli.launchers import launched_shard
from jaxdec.cli.options import Demo, Run, given
from jaxdec.cli.results import plot_path, print_tables, save_plot
from jaxdec.core import checks
from jaxdec.core.text import printable_lines
from jaxdec.models import ContinuousClass, ModelClass
from jaxdec.models.coverage import value_standard_error
from jaxdec.results.summary import by_class
from jaxdec.rounds.arguments import checked_shard
from jaxdec.runs.job import Job
from jaxdec.runs.sweep import Cell, Sweep
from jaxdec.storage.cache import use_compilation_cache
from jaxdec.storage.loading import UnfinishedError
from jaxdec.storage.tasks import PARTS

# Values that differ by less than this are equal, but for rounding.
_SAME_VALUE = 1e-9
# A class with more values than this is not searched for the truth.
_MAX_VALUES = 2**24
# Loading and summarising results takes about so many times their size on disk.
_COPIES_TO_PLOT = 3


def demo(options: Demo) -> None:
    use_compilation_cache()
    plot, models = plot_path(options.plot), jd.models.revealing_bandit(6)
    print(
        "Each of 64 models has its own best arm. Six more arms pay nothing, but each hints at one\n"
        "bit of the model's number. Thompson sampling never plays them; TiltedE2D does.\n",
        flush=True,
    )
    learners = {
        "TiltedE2D": jd.learners.TiltedE2D(),
        "Thompson sampling": jd.learners.ThompsonSampling(),
    }
    results = {
        name: jd.run(learner, models, None, rounds=1500, seeds=64, device=options.device)
        for name, learner in learners.items()
    }
    print_tables({None: results})
    print(
        "\nUse TiltedE2D on a finite class or a prior over bandits, TabularE2D on a prior over\n"
        "MDPs, and SquareCB on a stream of contexts."
    )
    save_plot({None: results}, plot, "regret")


def run(options: Run) -> None:
    use_compilation_cache()
    shard = _shard(options.shard)
    if options.distributed:
        shard = launched_shard(shard)
    overrides = given(device=options.device, memory=options.memory)
    sweep = read_sweep(options.experiment, overrides, options.imports or ())
    play_shard(sweep, options.out, shard, options.progress)


def play_shard(sweep: Sweep, out: Path, shard: tuple[int, int], progress: bool | None) -> None:
    """Plays what is missing of one shard, and shows the results if the whole sweep has finished."""
    try:
        cells = sweep.run(out, shard, progress)
    except (KeyboardInterrupt, SystemExit):
        print(f"Stopped. Repeat the command to resume from {out}", file=sys.stderr)
        raise
    if any(cell.rounds_left(1).any() for cell in cells):
        print(f"Saved these seeds in {out}. Others are unfinished, so there is no plot yet.")
    else:
        show_results(sweep, out, cells)


def show_results(sweep: Sweep, out: Path, cells: list[Cell]) -> None:
    """Prints a finished sweep's tables and saves its plots, if its results fit in memory."""
    print(f"Saved the results in {out}")
    size = sum(
        path.stat().st_size for cell in cells for path in cell.directory.glob(f"{PARTS}/*.npz")
    )
    try:
        with checks.memory_budget(sweep.resources.budget):
            checks.memory("Loading them", _COPIES_TO_PLOT * size, "Use jaxdec plot elsewhere.")
    except ValueError as too_large:
        print(f"There is no plot yet: {too_large}")
        return
    try:
        stored = by_class(jd.load(out))
    except UnfinishedError:  # it may hold more seeds than the file asks for
        print("Other seeds there are unfinished, so there is no plot yet.")
        return
    for title, by_learner in sweep.jobs.items():
        if note := _outside_note(next(iter(by_learner.values()))):
            print(note if title is None else printable_lines(f"{title}: {note}"))
    print_tables(stored)
    save_plot(stored, out / "regret.png", "regret")
    if any(job.learner.goal.separate_output for job in next(iter(sweep.jobs.values())).values()):
        save_plot(stored, out / "suboptimality.png", "suboptimality")


def _shard(text: str | None) -> tuple[int, int]:
    if text is None:
        return checked_shard(None)
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal()):
        raise ValueError(f"--shard is {text!r}, but must be I/N, such as 3/8.")
    return checked_shard((int(index), int(count)))


def _outside_note(job: Job) -> str | None:
    """Returns a sentence if the job's truth is known to lie outside its finite class."""
    if not job.problem.is_finite:
        return None
    if isinstance(job.outside, ContinuousClass):
        return "The truths lie outside the class: each seed draws its own from a continuous one."
    if not isinstance(job.outside, ModelClass) or math.prod(job.models.shape) > _MAX_VALUES:
        return None
    distance = np.abs(job.models.values - job.outside.values).max(axis=1).min()
    if distance <= _SAME_VALUE or value_standard_error(job.models) is not None:
        return None
    return (
        "The truth lies outside the class: every model is wrong about some policy's value by "
        f"{distance * job.models.reward_scale():.3g} or more."
    )
