"""Experiment files: validating one, and running it."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pydantic

from jaxdec.cli.builders import Table, build_learner, build_models, build_truth, located
from jaxdec.cli.files import read_text
from jaxdec.core import checks
from jaxdec.experiments import storage
from jaxdec.experiments.arguments import checked_learner
from jaxdec.experiments.results import Runs
from jaxdec.experiments.run import run
from jaxdec.learners import Learner, Uniform
from jaxdec.models import ModelClass


class _Layout(pydantic.BaseModel, extra="forbid", strict=True):
    """The keys of an experiment file. `run` judges the values that are left as Any."""

    models: Table
    learners: list[Table] = pydantic.Field(min_length=1)
    rounds: int
    seeds: Any
    truth: Any = None
    prior: Any = None
    record: list[str] = []
    record_every: int = 1
    device: str | None = None


@dataclass(frozen=True)
class Experiment:
    """Learners by name, and the arguments of `run` that they share."""

    text: str
    learners: dict[str, Learner]
    shared: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> "Experiment":
        text = read_text(path)
        with located(str(path)):
            shared = dict(_validated(text))
            with located("[models]"):
                shared["models"] = build_models(shared["models"], path.parent)
            if isinstance(shared["truth"], dict):
                with located("[truth]"):
                    shared["truth"] = build_truth(shared["truth"], path.parent)
            learners = _named_learners(shared.pop("learners"), path.parent)
            for name, learner in learners.items():
                with located(name):
                    checked_learner(learner)
                    if "posterior" in shared["record"] and isinstance(learner, Uniform):
                        raise ValueError("record has 'posterior', but Uniform keeps none.")
                    learner.decision_class(shared["models"])
        return cls(text, learners, shared)

    def run(self, out: Path) -> dict[str, Runs]:
        """Each learner is stored as it finishes, so that a later failure does not lose it."""
        storage.check_free("--out", out)
        results = {}
        for index, (name, learner) in enumerate(self.learners.items()):
            results[name] = run(learner, **self.shared, out=storage.learner_directory(out, index))
            storage.save_experiment(list(results), self.text, out)
        return results


def read_models(path: Path) -> ModelClass:
    """The class in a TOML file's [models] table."""
    text = read_text(path)
    with located(str(path)):
        table = _parsed(text).get("models")
        checks.instance("[models]", table, dict, "a table")
    with located(f"{path}: [models]"):
        return build_models(dict(table or {}), path.parent)


def _parsed(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"not valid TOML: {error}.") from None


def _validated(text: str) -> _Layout:
    try:
        return _Layout.model_validate(_parsed(text))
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


def _named_learners(tables: list[Table], folder: Path) -> dict[str, Learner]:
    kinds = [table.get("kind") for table in tables]
    named: dict[str, Learner] = {}
    for number, table in enumerate(tables, 1):
        with located(f"[[learners]] number {number}"):
            learner = build_learner({k: v for k, v in table.items() if k != "name"}, folder)
            kind = table["kind"]
            # A list is a batch, whose values label the curves.
            single = {k: v for k, v in table.items() if k != "kind" and not isinstance(v, list)}
            settings = (f"{key}={_short(value)}" for key, value in single.items())
            name: Any = table.get(
                "name", ", ".join([kind, *settings]) if kinds.count(kind) > 1 else kind
            )
            checks.instance("name", name, str, "text in quotes")
            if name in named:
                raise ValueError(f"name {name!r} is taken. Give each learner its own name.")
            named[name] = learner
    return named


def _short(value: Any) -> str:
    if not isinstance(value, dict):
        return str(value)
    settings = ", ".join(f"{key}={_short(own)}" for key, own in value.items() if key != "kind")
    return f"{value.get('kind')}({settings})"
