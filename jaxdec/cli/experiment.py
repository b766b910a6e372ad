"""`jaxdec run` and `jaxdec demo`: playing learners, as an experiment's TOML file describes."""

import itertools
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
import pydantic

import jaxdec as jd
from jaxdec.cli.builders import (
    Table,
    build_learner,
    build_problem,
    build_truth,
    located,
)
from jaxdec.cli.files import parsed_toml, read_text
from jaxdec.cli.launchers import launched_shard
from jaxdec.cli.options import Demo, Run, given
from jaxdec.cli.own_code import imported, own_function, with_own_code
from jaxdec.cli.results import plot_path, print_tables, save_plot
from jaxdec.core import checks
from jaxdec.core.resources import Resources, require_granted_gpu
from jaxdec.core.text import printable_lines
from jaxdec.learners import Uniform
from jaxdec.models import ContinuousClass, ModelClass, Stream
from jaxdec.models.coverage import value_standard_error
from jaxdec.results.summary import by_class
from jaxdec.rounds.arguments import checked_shard
from jaxdec.runs.job import Job
from jaxdec.runs.sweep import Cell, Sweep
from jaxdec.storage.cache import use_compilation_cache
from jaxdec.storage.directories import PARTS
from jaxdec.storage.loading import UnfinishedError

Built = TypeVar("Built")

_RESOURCES = ("device", "memory", "split", "vectorise")
# Values that differ by less than this are equal, but for rounding.
_SAME_VALUE = 1e-9
# A class with more values than this is not searched for the truth.
_MAX_VALUES = 2**24
# Loading and summarising results takes about so many times their size on disk.
_COPIES_TO_PLOT = 3


class _Layout(pydantic.BaseModel, extra="forbid", strict=True):
    """The keys of an experiment file. The values of type `object` are validated later."""

    models: object
    learners: list[Table] = pydantic.Field(min_length=1)
    rounds: int
    seeds: object
    truth: object = None
    prior: object = None
    record: list[str] = []
    record_every: int = 1
    batch: int = 1
    delay: int = 0
    floor: float = 0
    device: str | None = None
    memory: object = None
    split: str = "seeds"
    vectorise: bool | None = None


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


def read_sweep(
    path: Path, overrides: Table, imports: Sequence[str] = (), text: str | None = None
) -> Sweep:
    """Returns a job for every class and learner in a file.

    `overrides` replace the file's choice of devices and memory. `text` is the file as it was when
    a job was submitted.
    """
    text, folder = read_text(path) if text is None else text, path.parent
    modules = imported(imports, folder)
    with located(str(path)):
        shared = with_own_code(dict(_validated(text)), modules)
    chosen = {name: shared.pop(name) for name in _RESOURCES} | overrides
    resources = Resources.checked(**chosen)
    require_granted_gpu(chosen["device"])
    with located(str(path)), resources.in_use():
        classes = _classes(shared.pop("models"), folder)
        if isinstance(shared["truth"], dict):
            with located("[truth]"):
                shared["truth"] = build_truth(shared["truth"], folder)
        learners = _named("learners", shared.pop("learners"), build_learner, folder)
        jobs: dict[str | None, dict[str, Job]] = {title: {} for title in classes}
        for (title, models), (name, learner) in itertools.product(
            classes.items(), learners.items()
        ):
            with located(name if title is None else f"{title}: {name}"):
                if "posterior" in shared["record"] and isinstance(learner, Uniform):
                    raise ValueError("record has 'posterior', but Uniform keeps none.")
                if isinstance(models, ContinuousClass) and shared["prior"] is not None:
                    raise ValueError(
                        "prior weighs the models of a finite class, but this one is continuous. "
                        "Drop it. For counts, put beta_prior under [models]."
                    )
                jobs[title][name] = Job.checked(learner, models, **shared)
    return Sweep(text, jobs, resources)


def _validated(text: str) -> _Layout:
    try:
        return _Layout.model_validate(parsed_toml(text))
    except pydantic.ValidationError as error:
        # A misspelt key is the cause of the missing one, so it comes first.
        problem = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        listed = f" The keys are {', '.join(_Layout.model_fields)}."
        raise ValueError(f"unknown key {key!r}.{checks.hint(key, _Layout.model_fields) or listed}")
    if problem["type"] == "missing":
        raise ValueError(f"{key} is missing. Add it; plain keys go above the first [table].")
    advice = " Start each learner with [[learners]]." if key == "learners" else ""
    raise ValueError(f"{key} is {problem['input']!r:.60}. {problem['msg']}.{advice}")


def _classes(
    models: object, folder: Path
) -> dict[str | None, ModelClass | ContinuousClass | Stream]:
    """Returns the classes by name. The name is None for a single [models] table."""
    if isinstance(models, dict) and "sweep" not in models:
        with located("[models]"):
            return {None: build_problem(models, folder)}
    tables = [models] if isinstance(models, dict) else models
    if not (
        isinstance(tables, list) and tables and all(isinstance(table, dict) for table in tables)
    ):
        raise ValueError(f"models is {models!r:.60}. Start each class with [[models]].")
    return dict(_named("models", tables, build_problem, folder).items())


def _named(
    heading: str, tables: list[Table], build: Callable[[Table, Path], Built], folder: Path
) -> dict[str, Built]:
    """Builds each table at each point of its sweep, under names that tell the results apart."""
    kinds = [str(table.get("kind", table.get("file", heading))) for table in tables]
    named: dict[str, Built] = {}
    for number, (kind, whole) in enumerate(zip(kinds, tables, strict=True), 1):
        with located(f"[[{heading}]] number {number}"):
            table = {key: value for key, value in whole.items() if key not in ("name", "sweep")}
            # A list is a batch, whose values label the curves.
            single = {k: v for k, v in table.items() if v != kind and not isinstance(v, list)}
            stem = whole.get("name", _label(kind, single) if kinds.count(kind) > 1 else kind)
            checks.instance("name", stem, str, "text in quotes")
            for point in _grid(whole.get("sweep", {})):
                if (name := _label(stem, point)) in named:
                    raise ValueError(f"name {name!r} is taken. Give each table its own name.")
                named[name] = build(table | point, folder)
    return named


def _grid(sweep: object) -> Iterator[Table]:
    """Yields every combination of the values that `sweep` lists."""
    if not isinstance(sweep, dict) or not all(isinstance(v, list) and v for v in sweep.values()):
        raise ValueError(f"sweep is {sweep!r:.60}, but must hold lists, as in {{size = [8, 64]}}.")
    return (dict(zip(sweep, point, strict=True)) for point in itertools.product(*sweep.values()))


def _label(stem: str, settings: Table) -> str:
    return ", ".join([stem, *(f"{key}={_short(value)}" for key, value in settings.items())])


def _short(value: object) -> str:
    if not isinstance(value, dict):
        return str(value)
    if own_function(value):
        return value["function"]
    settings = ", ".join(f"{key}={_short(item)}" for key, item in value.items() if key != "kind")
    return f"{value.get('kind')}({settings})"
