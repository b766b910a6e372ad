"""What counts of a container, function or plain object in a digest. Every format shares this."""

import dis
import inspect
import numbers
from collections.abc import Iterator, Mapping
from functools import partial
from types import CodeType, FunctionType

import jax
import numpy as np

from jaxdec.core.keys import without_keys
from jaxdec.storage.names import class_name

_LIBRARIES = ("jax", "jaxdec", "numpy", "scipy")


def as_array(value: object) -> np.ndarray | None:
    """For a number, an array, a key or a table; None for anything else."""
    if isinstance(value, jax.Array):
        value = jax.tree.leaves(without_keys(value))[0]
    is_numeric = isinstance(value, numbers.Number) or hasattr(type(value), "__array__")
    return np.asarray(value) if is_numeric else None


def encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace") + b"\0"


def parts(value: object) -> tuple[str, list[object]]:
    """The kind of a value that is neither text, an array nor a record, and what it holds."""
    if isinstance(value, Mapping):
        return "mapping", [(key, value[key]) for key in sorted(value, key=repr)]
    if isinstance(value, list | tuple):
        return "sequence", list(value)
    if isinstance(value, set | frozenset):
        return "set", sorted(value, key=repr)
    if isinstance(value, type):
        return class_name(value), []
    if inspect.ismodule(value):
        return value.__name__, []
    if isinstance(value, partial):
        return "partial", [value.func, value.args, value.keywords]
    if inspect.ismethod(value):
        return "method", [value.__func__, value.__self__]
    if isinstance(value, CodeType):
        return "code", [value.co_code, value.co_consts, value.co_names]
    if callable(value) and isinstance(
        function := inspect.unwrap(value, stop=_is_users), FunctionType
    ):
        return "function", _function_parts(function)
    public = {k: v for k, v in getattr(value, "__dict__", {}).items() if not k.startswith("_")}
    return getattr(value, "__name__", type(value).__name__), [public]


def is_users_code(value: object) -> bool:
    """Whether it can be called, and is more than a library's function or a class."""
    if not callable(value) or isinstance(value, type | np.ufunc):
        return False
    function = inspect.unwrap(value, stop=_is_users)
    return _is_users(function) or not isinstance(function, FunctionType)


def _is_users(function: object) -> bool:
    return isinstance(function, FunctionType) and not in_library(
        function.__globals__.get("__name__")
    )


def in_library(module: object) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


def _function_parts(function: FunctionType) -> list[object]:
    """Its text, and the values that it reads from outside. A library's function is its name."""
    if not _is_users(function):
        return [function.__name__]
    code, outside = function.__code__, function.__globals__
    try:
        # The column tells apart two lambdas that share a line.
        column = max(end or 0 for *_, end in code.co_positions())
        text: object = inspect.getsource(code), column if code.co_name == "<lambda>" else 0
    except OSError:
        text = code
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    named = {name: outside[name] for name in _names(code, "LOAD_GLOBAL") if name in outside}
    settings = [_settings(owner, code) for owner in (*cells, *named.values())]
    return [text, function.__defaults__, function.__kwdefaults__, cells, named, settings]


def _settings(owner: object, code: CodeType) -> dict[str, object]:
    """The data that `code` may read from a class or module, which otherwise counts by its name."""
    if not (isinstance(owner, type) or inspect.ismodule(owner)) or in_library(owner.__name__):
        return {}
    found = {name: getattr(owner, name, None) for name in _names(code, "LOAD_ATTR")}
    return {name: data for name, data in found.items() if data is not None and not callable(data)}


def _names(code: CodeType, operation: str) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == operation)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner, operation)
