"""The user's own code in a TOML file. Only the modules that --import names are ever in reach."""

import dataclasses
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from jaxdec.core import checks

# The keys whose text names a kind.
_KIND_KEYS = ("kind", "goal", "estimator", "oracle")


class OwnName(str):
    """A name such as "my_module.MyLearner", which is still text, with what it stands for."""

    target: Callable[..., object]


def imported(names: Sequence[str], folder: Path) -> dict[str, ModuleType]:
    """Imports modules that are installed, or lie in `folder` or the working directory."""
    if names:
        places = dict.fromkeys(str(place.resolve()) for place in (folder, Path()))
        sys.path.extend(place for place in places if place not in sys.path)
    modules = {}
    for name in names:
        if name.endswith(".py") or not all(map(str.isidentifier, name.split("."))):
            raise ValueError(
                f"--import is {name!r}, but must name a module, as my_module does my_module.py."
            )
        try:
            modules[name] = import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise
            raise ValueError(
                f"--import is {name!r}, but there is no such module. Put {name}.py beside the "
                "TOML file, or install it."
            ) from None
    return modules


def with_own_code(value: Any, modules: Mapping[str, ModuleType], key: str = "") -> Any:
    """Returns a TOML value, with an `OwnName` for each kind or function that is in a module."""
    if isinstance(value, dict):
        return {name: with_own_code(item, modules, name) for name, item in value.items()}
    if isinstance(value, list):
        return [with_own_code(item, modules, key) for item in value]
    if isinstance(value, str) and key in (*_KIND_KEYS, "function") and "." in value:
        return _found(key, value, modules)
    return value


def own_function(value: object) -> Callable[..., object] | None:
    """Returns the function that an argument names, or else None.

    An argument that is itself called `function` needs no table such as {function = "mine.mean"}.
    """
    if isinstance(value, OwnName):
        return value.target
    if not (isinstance(value, dict) and value.keys() == {"function"}):
        return None
    if not isinstance(name := value["function"], OwnName):
        raise ValueError(f"function is {name!r:.60}, but must be a name such as 'my_module.mean'.")
    return name.target


def own_arguments(kind: Callable[..., object], arguments: dict[str, Any]) -> dict[str, Any]:
    """Turns each list of numbers into an array, and a list for a static field into a tuple."""
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    static = [field.name for field in fields if field.metadata.get("static")]

    def converted(key: str, value: list[object]) -> object:
        if key in static:
            return tuple(value)
        is_numeric = all(isinstance(x, int | float) for x in np.array(value, object).flat)
        return np.array(value) if is_numeric else value

    return {key: converted(key, x) if isinstance(x, list) else x for key, x in arguments.items()}


def _found(key: str, text: str, modules: Mapping[str, ModuleType]) -> OwnName:
    module, _, attribute = text.rpartition(".")
    if module not in modules:
        raise ValueError(
            f"{key} is {text!r}, which is not jaxdec's own. If you trust the file to call that "
            f"module's code, add --import {module}"
        )
    members = vars(modules[module]).items()
    public = {name: item for name, item in members if callable(item) and not name.startswith("_")}
    if attribute not in public:
        raise ValueError(
            f"{key} is {text!r}, but {modules[module].__file__} has no public class or function of "
            f"that name.{checks.hint(attribute, public) or ' Define it there.'}"
        )
    name = OwnName(text)
    name.target = public[attribute]
    return name
