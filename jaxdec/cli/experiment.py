"""Reading an experiment's TOML file into a job for every class and learner."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import pydantic

from jaxdec.cli.builders import (
    Table,
    build_learner,
    build_problem,
    build_truth,
    located,
)
from jaxdec.cli.files import parsed_toml, read_text
from jaxdec.cli.own_code import imported, own_function, with_own_code
from jaxdec.core import checks
from jaxdec.core.resources import Resources, require_granted_gpu
from jaxdec.learners import Uniform
from jaxdec.models import ContinuousClass, ModelClass, Stream
from jaxdec.runs.job import Job
from jaxdec.runs.sweep import Sweep

Built = TypeVar("Built")

_RESOURCES = ("device", "memory", "split", "vectorise")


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
