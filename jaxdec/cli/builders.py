"""From tables of settings to classes, learners, goals and estimators.

A table's `kind` is a public Python name or one of the user's, and its other keys are its arguments.
"""

import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any, get_args

import jaxdec as jd
from jaxdec import goals, models
from jaxdec.cli.continuous import posterior_counts
from jaxdec.cli.files import parsed_toml, read_arrays, read_text, unread_format
from jaxdec.cli.options import ClassOptions
from jaxdec.cli.own_code import OwnName, imported, own_arguments, own_function, with_own_code
from jaxdec.cli.tables.counts import read_counts
from jaxdec.cli.tables.labelled import read_labelled
from jaxdec.cli.tables.means import read_means
from jaxdec.cli.tables.source import KEYS, Source
from jaxdec.core import checks
from jaxdec.models.covers.base import Cover

Table = dict[str, Any]  # as TOML gives it: each constructor validates its values

# Public names that no table can describe, and those that need a function of the user's.
_NOT_KINDS = ("Decision", "History", "from_prior", "live_stream")
_NEED_FUNCTIONS = ("Network", "from_function", "function_stream", "nonlinear_control")
_CONTINUOUS_KINDS = (models.beta_bernoulli, models.dirichlet_mdp, models.linear_gaussian)


def read_class(options: ClassOptions) -> models.ModelClass | models.ContinuousClass:
    """Returns the class in a command's file, as its options describe it."""
    settings = options.class_settings()
    if not options.is_toml:
        return build_models(settings | {"file": str(options.file)}, Path(), from_command_line=True)
    if not (misplaced := settings.keys() - {"size", "seed"}):
        built = read_models(options.file, options.imports or ())
        if isinstance(built, models.ContinuousClass):
            return _sampled(built, settings)
        if not settings:
            return built
    key = min(misplaced or settings)
    raise ValueError(
        f"--{key.replace('_', '-')} does not apply to a TOML file. Put it under [models], as {key}."
    )


def read_models(
    path: Path, imports: Sequence[str] = ()
) -> models.ModelClass | models.ContinuousClass:
    """Returns the class in a TOML file's [models] table."""
    text, modules = read_text(path), imported(imports, path.parent)
    with located(str(path)):
        table = parsed_toml(text).get("models")
        checks.instance("[models]", table, dict, "a table")
    with located(f"{path}: [models]"):
        return build_models(with_own_code(table or {}, modules), path.parent)


def build_models(
    table: Table, folder: Path, *, from_command_line: bool = False
) -> models.ModelClass | models.ContinuousClass:
    """Builds a class of models, as `build_problem` does, and refuses a stream."""
    if isinstance(built := build_problem(table, folder, from_command_line), models.Stream):
        raise ValueError(
            "this is a stream of contexts, which has no models to measure or to draw a truth from. "
            "Put it under [models] in an experiment for jaxdec run."
        )
    return built


def build_problem(
    table: Table, folder: Path, from_command_line: bool = False
) -> models.ModelClass | models.ContinuousClass | models.Stream:
    """Builds a class or a stream from its arguments, some of which may come from `file`.

    A continuous kind with a `size` gives a sample of that many models.
    With `from_command_line`, error messages spell the arguments as a command's options.
    """
    table = dict(table)
    if "file" in table:
        checks.instance("file", table["file"], str, "a path in quotes")
        from_file = _file_arguments(
            folder / Path(table.pop("file")).expanduser(), table, from_command_line
        )
        table = {key: value for key, value in from_file.items() if value is not None} | table
        table.pop("reward_class", None)  # an archive may hold the goal's rewards too
    table = _with_beta_prior(table, "--beta-prior" if from_command_line else "beta_prior")
    table["kind"] = table.get("kind") or _family_taking(set(table) - {"kind"})
    if _folded(table["kind"]) in (_folded(kind.__name__) for kind in _CONTINUOUS_KINDS):
        sample: Table = {key: table.pop(key) for key in ("size", "seed") if key in table}
        return _sampled(_build(models, table), sample)
    built = _build(models, table)
    if not isinstance(built, Cover):
        return built
    radius = "" if built.rho is None else f", and a radius rho of {built.rho:.3g}"
    print(f"The cover has {built.shown_size} models{radius}.", file=sys.stderr)
    return built.build()


def _sampled(
    whole: models.ContinuousClass, sample: Table
) -> models.ModelClass | models.ContinuousClass:
    """Returns the draws that `sample`'s size and seed ask for, or without them the whole class."""
    if sample and "size" not in sample:
        raise ValueError(
            "seed applies only to a sample of a continuous class. Drop it, or add size."
        )
    return whole.draws(**sample) if sample else whole


def build_truth(
    table: Table, folder: Path
) -> "models.ModelClass | models.ContinuousClass | jd.Environment":
    if _folded(table.get("kind")) in map(_folded, _kinds(jd.adversaries)):
        return _build(jd.adversaries, table)
    return build_models(table, folder)


def build_learner(table: Table, folder: Path) -> "jd.learners.Learner":
    table = dict(table)
    if "goal" in table:
        table["goal"] = build_goal(table["goal"], folder)
    for key, module in (("estimator", jd.estimators), ("oracle", jd.oracles)):
        if key in table:
            with located(key):
                table[key] = _build(module, table[key])
    return _build(jd.learners, table)


def build_goal(table: Table | str, folder: Path) -> goals.Goal:
    with located("goal"):
        if isinstance(table, dict) and isinstance(table.get("reward_class"), str):
            arrays = read_arrays(folder / Path(table["reward_class"]).expanduser())
            rewards = arrays.get("reward_class") if isinstance(arrays, dict) else arrays
            table = table | {"reward_class": rewards}
        return _build(goals, table)


@contextmanager
def located(where: str) -> Iterator[None]:
    """Puts `where` before the message of any ValueError, to say where in a file it arose."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{where}: {error}") from None


def _with_beta_prior(table: Table, name: str) -> Table:
    """Returns the table of a `beta_bernoulli` in place of counts that ask for one."""
    has_counts = table.keys() >= {"successes", "trials"}
    if has_counts and "prior" in table:
        raise ValueError(f"counts have no key 'prior'. Write {name} = [1, 1], or {name} = \"fit\".")
    is_beta = _folded(table.get("kind")) == _folded("beta_bernoulli")
    if "beta_prior" not in table and not (is_beta and has_counts):
        return table
    if not has_counts or not (is_beta or table.get("kind") is None):
        raise ValueError(
            f"{name} applies only to counts, which it makes a beta_bernoulli. Give successes and "
            "trials, and no other kind."
        )
    if clashing := table.keys() & {"alpha", "beta"}:
        raise ValueError(f"{min(clashing)} cannot be given with counts. Set the prior with {name}.")
    rest = table | {"kind": "beta_bernoulli"}
    prior = rest.pop("beta_prior", [1, 1])
    counts = posterior_counts(name, prior, rest.pop("successes"), rest.pop("trials"))
    return rest | counts


def _file_arguments(path: Path, table: Table, from_command_line: bool) -> Table:
    """Returns the arguments that `path` holds, and takes the reading options out of `table`."""
    reading = {key: table.pop(key) for key in KEYS if key in table}
    if path.suffix.lower() in (".npy", ".npz"):
        if reading:
            raise ValueError(f"{min(reading)} applies to tables, but {path} holds arrays. Drop it.")
        arrays = read_arrays(path)
        return arrays if isinstance(arrays, dict) else {"means": arrays}
    source = Source.checked(path, from_command_line, **reading)
    is_labelled = _folded(table.get("kind")) == "classification" or "categorical" in reading
    if is_labelled and "labels" not in reading:
        raise ValueError('labels is missing. Name their column, as in labels = "species".')
    if "labels" in reading and (clashing := reading.keys() & {"names", "successes", "trials"}):
        raise ValueError(f"{min(clashing)} cannot be given with labels. Drop one of them.")
    read = read_counts if reading.keys() & {"successes", "trials"} else read_means
    try:
        return read_labelled(source) if "labels" in reading else read(source)
    except ValueError:
        # Only now, since some programs save a plain table as .xls.
        if found := unread_format(path):
            raise ValueError(
                f"{path} is {found}, which jaxdec does not read. Save it as .csv, .xlsx or .npy."
            ) from None
        raise


def _kinds(module: ModuleType, has_function: bool = False) -> dict[str, Callable[..., object]]:
    """Returns by name the public constructors of `module` that a table may ask for."""
    barred = _NOT_KINDS if has_function else _NOT_KINDS + _NEED_FUNCTIONS
    public = {name: getattr(module, name) for name in module.__all__ if name not in barred}
    if module is models:  # its classes are what its functions return
        return {name: kind for name, kind in public.items() if not inspect.isclass(kind)}
    return {name: kind for name, kind in public.items() if not inspect.isabstract(kind)}


def _keys(kind: Callable[..., object]) -> dict[str, inspect.Parameter]:
    """Returns the arguments that a table may give to a constructor, which are its public ones."""
    parameters = inspect.signature(kind).parameters
    return {name: about for name, about in parameters.items() if not name.startswith("_")}


def _required(kind: Callable[..., object]) -> list[str]:
    return [
        name
        for name, about in _keys(kind).items()
        if about.default is about.empty
        and about.kind not in (about.VAR_POSITIONAL, about.VAR_KEYWORD)
    ]


def _family_taking(keys: set[str]) -> str:
    """Returns the name of the constructor that needs the most of these keys, and no others."""
    needs = {name: _required(kind) for name, kind in _kinds(models).items() if _required(kind)}
    del needs["markov_game"]  # its arrays have the names of an MDP's
    if fitting := [name for name, required in needs.items() if keys.issuperset(required)]:
        return max(fitting, key=lambda name: len(needs[name]))
    options = "; ".join(" and ".join(required) for required in needs.values())
    raise ValueError(
        f"No model class is made of {sorted(keys)}. Name a kind, or give one of: {options}."
    )


def _folded(name: object) -> str:
    """Returns `name` without case or punctuation, so that "reward-free" matches RewardFree."""
    return "".join(filter(str.isalnum, str(name))).lower()


def _build(module: ModuleType, table: Table | str) -> Any:
    """Calls the constructor of `module` that the table's `kind` names, with its other keys."""
    table = {"kind": table} if isinstance(table, str) else table
    checks.instance("it", table, dict, 'a name or a table such as {kind = "..."}')
    given = (pair for pair in table.items() if pair[0] != "kind")
    functions = {key: found for key, value in given if (found := own_function(value))}
    arguments, kinds = table | functions, _kinds(module, bool(functions))
    if "kind" not in arguments:
        raise ValueError(f"kind is missing. Give one of {', '.join(kinds)}.")
    if isinstance(asked := arguments.pop("kind"), OwnName):
        kinds, arguments = {asked: asked.target}, own_arguments(asked.target, arguments)
    elif asked in _NEED_FUNCTIONS and not functions:
        raise ValueError(
            f"kind is {asked!r}, which needs a function of yours. Give it as "
            '{function = "my_module.name"}, with --import my_module.'
        )
    spellings = {_folded(name): name for name in kinds}
    name = checks.choice("kind", spellings.get(_folded(asked), asked), list(kinds))
    accepted = _keys(kinds[name])
    takes_any = any(about.kind is about.VAR_KEYWORD for about in accepted.values())
    for key in arguments:
        if key not in accepted and not takes_any:
            listed = f" It takes {', '.join(accepted) or 'no arguments'}."
            raise ValueError(f"{name} has no key {key!r}.{checks.hint(key, accepted) or listed}")
    for key in _required(kinds[name]):
        # TOML has no None.
        if type(None) in get_args(accepted[key].annotation):
            arguments.setdefault(key, None)
        if key not in arguments:
            raise ValueError(f"{key} is missing, and {name} needs it.")
    return kinds[name](**arguments)
