"""Tracing a user's code again once anything that it reads has changed.

JAX keeps the first trace of a function or class, whatever becomes of the globals, closures and
attributes that it read. Eager calls therefore run under a revision, which is part of the key of
every JAX cache: a digest of all that the user's code in their arguments can reach.
"""

import functools
import gc
import hashlib
import sys
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any, ParamSpec, Protocol, TypeGuard, TypeVar

import jax
import numpy as np

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

revision = jax.make_user_context()
"""`with revision(value):` reuses only the traces made under an equal value, in this thread."""

# Their globals are not followed. Those of chex count traces, and so would change at every trace.
_LIBRARIES = {"chex", "jax", "jaxlib", "jaxdec", "numpy", "optax", "scipy", "ml_dtypes"}
_LIBRARIES |= sys.stdlib_module_names
_SCALARS = (type(None), int, float, complex, str, bytes, bytearray, range, np.generic, np.dtype)
_JITTED = type(jax.jit(abs))
# Code that reaches more objects than this is traced again at every call.
_MAX_OBJECTS = 100_000


class _Wrapper(Protocol):
    __wrapped__: object


class Frozen:
    """Marks a function that keeps its own copy of all that it reads."""


def follows_user_code(
    function: Callable[Arguments, Result], *, in_float64: bool = True
) -> Callable[Arguments, Result]:
    """Wraps `function` to run under the revision of its arguments.

    With `in_float64` false, the caller's precision is kept.
    """

    @functools.wraps(function)
    def current(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        given = arguments, keywords
        if not any(True for _ in _code_in(given)):
            return function(*arguments, **keywords)
        with jax.enable_x64(in_float64 or jax.enable_x64.value), revision(revision_of(given)):
            return function(*arguments, **keywords)

    return current


def revision_of(tree: object) -> object:
    """Returns a digest of all that the user's code in `tree` can read, or None if it has none.

    Call it in the precision in which that code is about to be traced.
    """
    if not (pending := list(_code_in(tree))):
        return None
    digest = hashlib.blake2b()
    seen: dict[int, tuple[int, object]] = {}  # holding an object keeps its id from being reused
    names: dict[str, None] = {}
    modules: list[ModuleType] = []
    looked_up: set[tuple[int, str]] = set()
    while pending:
        value = pending.pop()
        if isinstance(value, _SCALARS):
            digest.update(repr(value).encode(errors="backslashreplace"))
        elif id(value) in seen:
            digest.update(b"@%d" % seen[id(value)][0])
        elif len(seen) > _MAX_OBJECTS or isinstance(value, jax.core.Tracer):
            return object()
        else:
            seen[id(value)] = len(seen), value
            if isinstance(value, CodeType):
                names |= dict.fromkeys(value.co_names)
            elif isinstance(value, ModuleType):
                modules.append(value)
            content, parts = _described(value)
            digest.update(content)
            digest.update(b"#%d" % len(parts))
            pending += parts
        digest.update(b"\0")
        if not pending:
            for module in modules:
                for name in _readable(module, names):
                    if (id(module), name) not in looked_up:
                        looked_up.add((id(module), name))
                        pending.append(vars(module)[name])
    _refresh_conversions([found for _, found in seen.values() if type(found) is np.ndarray])
    return digest.digest()


def _refresh_conversions(arrays: list[np.ndarray]) -> None:
    """Clears JAX's caches if they hold an outdated copy of any of `arrays`.

    While any trace holds JAX's copy of a NumPy array, JAX hands that copy to every other trace. It
    does so even if the array has been edited since, or the copy is of another precision.
    """

    def is_stale(array: np.ndarray) -> bool:
        if array.dtype not in (np.float64, np.int64) or not array.ndim:
            return False
        traced = jax.make_jaxpr(lambda: array)()
        (held,) = traced.consts or [getattr(traced.jaxpr.outvars[0], "val", array)]
        wanted = array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)
        return held.dtype != wanted.dtype or not np.array_equal(held, wanted, equal_nan=True)

    if any(map(is_stale, arrays)):
        jax.clear_caches()
        gc.collect()
        if any(map(is_stale, arrays)):
            raise ValueError(
                "Your function reads a NumPy array of which JAX still holds an outdated or rounded "
                "copy, for a program that was compiled earlier. Have it read a fresh array.copy()."
            )


def _readable(module: ModuleType, names: dict[str, None]) -> list[str]:
    """Returns the module's attributes that some code names, or nearly all if it computes names."""
    named = [name for name in names if name in vars(module)]
    if names.keys().isdisjoint({"getattr", "vars", "__dict__"}) or _in_library(module.__name__):
        return named
    data = (name for name, value in vars(module).items() if not isinstance(value, ModuleType))
    return named + [name for name in data if not name.startswith("__")]


def _code_in(tree: object) -> Iterator[object]:
    """Yields the user's functions and classes in a pytree. Its arrays are never stale."""
    leaves, structure = jax.tree_util.tree_flatten(
        tree, is_leaf=lambda node: isinstance(node, dict) and not _is_sortable(node)
    )
    found = [leaf for leaf in leaves if callable(leaf)]
    nodes: list[Any] = [structure]  # JAX's PyTreeDef is not usable as a type
    while nodes:
        node = nodes.pop()
        nodes += node.children()
        found += node.node_data() or ()  # its class, and its static fields
    while found:
        value = found.pop()
        value = value.__wrapped__ if _is_wrapper(value) else value
        if isinstance(value, tuple | list):
            found += value
        elif isinstance(value, type | FunctionType) and _is_library(value):
            yield from _closure(value)
        elif not isinstance(value, (*_SCALARS, Frozen)):
            yield value


def _is_sortable(mapping: dict[object, object]) -> bool:
    return all(isinstance(key, str) for key in mapping)


def _described(value: object) -> tuple[bytes | memoryview, list[object]]:
    """Returns an object's content, and the other objects that it leads to."""
    if isinstance(value, jax.Array) and value.is_deleted():
        return b"", []
    if isinstance(value, jax.Array):
        is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
        array = np.asarray(jax.random.key_data(value) if is_key else value)
        return array.tobytes(), [id(value), array.shape, array.dtype]
    if isinstance(value, np.ndarray):
        # A trace refers to the array itself, so an equal array is not the same one.
        about: list[object] = [id(value), str(value.shape), value.dtype, np.ma.getmask(value)]
        return (b"", [value.tolist()]) if value.dtype.hasobject else (value.tobytes(), about)
    if isinstance(value, CodeType):
        return value.co_code, [*value.co_consts, *value.co_names]
    if isinstance(value, FunctionType):
        return b"", _function_parts(value)
    if isinstance(value, type):
        if _is_library(value):
            return value.__qualname__.encode(), [value.__module__]
        members = [member for name, member in vars(value).items() if _is_behaviour(name, member)]
        return value.__qualname__.encode(), [*value.__bases__, *members]
    if isinstance(value, ModuleType | Frozen):
        return b"%d" % id(value), []
    if isinstance(value, BuiltinFunctionType):
        return value.__name__.encode(), [value.__self__]
    if isinstance(value, dict):
        return b"", [type(value), *value.keys(), *value.values()]
    if _is_wrapper(value):
        return b"", [value.__wrapped__]
    # Reading `__dict__` first makes Python list an object's attributes in one way, always.
    attributes = getattr(value, "__dict__", None)
    held = [referent for referent in gc.get_referents(value) if referent is not type(value)]
    # An object written in C, such as a Decimal, may hold its data in no other object.
    return b"", [type(value), attributes, *(held or [repr(value)])]


def _function_parts(function: FunctionType) -> list[object]:
    if _is_library(function):
        place = [function.__globals__.get("__name__"), function.__code__.co_firstlineno]
        return [function.__qualname__, *place, *_closure(function)]
    names, outside = list(_names(function.__code__)), function.__globals__
    read = [outside[name] for name in names if name in outside]
    paths = [*names, *(f"{outside.get('__package__')}.{name}" for name in names)]
    imported = [sys.modules[path] for path in paths if path in sys.modules]
    settings = [function.__defaults__, function.__kwdefaults__, vars(function)]
    return [function.__code__, *settings, *_closure(function), *read, *imported]


def _closure(function: object) -> list[object]:
    cells = function.__closure__ if isinstance(function, FunctionType) else None
    return gc.get_referents(*cells or ())


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def _is_wrapper(value: object) -> TypeGuard[_Wrapper]:
    """Returns whether it is like `jax.jit(f)`, whose caches say nothing of what it computes."""
    return isinstance(value, _JITTED) and hasattr(value, "__wrapped__")


def _is_behaviour(name: str, member: object) -> bool:
    """Returns False for the bookkeeping that Python, `abc` and `dataclasses` add to a class."""
    return callable(member) or not name.startswith(("__", "_abc_"))


def _is_library(value: type | FunctionType) -> bool:
    # `functools.wraps` copies `__module__`, but never the globals.
    module = value.__globals__.get("__name__") if isinstance(value, FunctionType) else None
    return _in_library(module or value.__module__)


def _in_library(module: object) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES
