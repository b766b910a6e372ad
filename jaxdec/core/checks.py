"""Validation for the eager layer. Each error names the argument and its first bad entry."""

import difflib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, TypeVar, overload

import jax
import numpy as np
from jaxtyping import Bool, Float, Int, Shaped
from numpy.typing import ArrayLike

from jaxdec.core.machine import Room, memory_room

Given = TypeVar("Given")
Checked = TypeVar("Checked")

SUM_TOLERANCE = 1e-6  # how far from one any probabilities may sum
_DECIMAL_ROUNDING = 5e-7  # what rounding to six decimals may do to a probability
_FLOAT_ROUNDING = 2.0**-23  # and rounding to float32, relative to its size
# The most that a sum may be off, unless its entries are seen to have only six decimals.
_MAX_UNEXPLAINED = 1e-4
MEMORY_LIMIT = 16 * 2**30  # in bytes, unless the user gives another
_FEW_BYTES = 2**20  # less than this is not worth asking the operating system about
_ALIGNMENT = 64  # JAX reads an array in place if its address is a multiple of this
_LARGEST_INTEGER = 2**31 - 1  # JAX's integers have 32 bits by default
_LARGEST_RATE = 1e140  # the product of two such rates is still finite
_BUDGET: ContextVar[tuple[float, Room | None]] = ContextVar("memory")


def array(name: str, value: object, axes: str | None = None) -> Float[np.ndarray, "..."]:
    """Returns a finite, non-empty float64 copy of `value`.

    `axes` names the axes that it must have, as in "models, policies" or "..., rows".
    """
    return finite(name, numbers(name, value, axes))


def numbers(name: str, value: object, axes: str | None = None) -> Float[np.ndarray, "..."]:
    """Returns a copy as `array` does, but lets NaN and infinity pass."""
    concrete(name, value)
    with _as_real_numbers(name, value):
        given = np.asarray(value)
        if value is None or given.dtype.kind in "cSUmM":
            raise TypeError(f"got {value!r:.60}")
    with memory_budget(np.inf):
        memory(f"A copy of {name}", 9.0 * given.size, "Pass a smaller array.")
    with _as_real_numbers(name, value):
        result = _aligned_copy(given)
    if axes is not None:
        wanted = len(axes.split(",")) - axes.startswith("...")
        if result.ndim < wanted or (result.ndim > wanted and not axes.startswith("...")):
            raise ValueError(f"{name} must have shape [{axes}], but has shape {result.shape}.")
    if result.size == 0:
        raise ValueError(f"{name} is empty, with shape {result.shape}. Give every axis an entry.")
    if np.ma.is_masked(value):
        unmasked = ~np.ma.getmaskarray(np.ma.asarray(value))
        entries(name, result, unmasked, "is masked. Fill or drop masked entries")
    return result


def finite(name: str, values: Float[np.ndarray, " *shape"]) -> Float[np.ndarray, " *shape"]:
    return entries(name, values, np.isfinite(values), "must be a finite number")


@contextmanager
def _as_real_numbers(name: str, value: object) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        if _is_sparse(value):
            raise ValueError(
                f"{name} is or holds a sparse matrix, but must be dense. Call toarray() on a SciPy "
                "matrix, or todense() on another."
            ) from None
        raise ValueError(f"{name} must be a rectangular array of real numbers: {error}") from None


def _is_sparse(value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_is_sparse, value))
    return hasattr(value, "todense")


def _aligned_copy(values: Shaped[np.ndarray, " *shape"]) -> Float[np.ndarray, " *shape"]:
    """Returns a float64 copy at an address from which JAX reads on the CPU without copying."""
    buffer = np.empty(values.size + _ALIGNMENT // 8)
    copy = buffer[-buffer.ctypes.data % _ALIGNMENT // 8 :][: values.size].reshape(values.shape)
    copy[...] = values
    return copy


def concrete(name: str, value: object) -> None:
    """Refuses a value that JAX is tracing."""
    if isinstance(value, jax.core.Tracer):
        raise ValueError(f"{name} is being traced. Inside jit, vmap or grad, use jaxdec.pure.")


def parameter(check: Callable[[str, Given], Checked], name: str, value: Given) -> Given | Checked:
    """Applies `check` to a learner's parameter, unless the user's JAX code is tracing it."""
    return value if isinstance(value, jax.core.Tracer) else check(name, value)


def entries(
    name: str, values: Shaped[np.ndarray, " *shape"], good: ArrayLike, rule: str
) -> Shaped[np.ndarray, " *shape"]:
    """Returns `values` if `good` holds everywhere, and otherwise names the first bad entry."""
    if not np.all(good):
        index = np.unravel_index(np.argmin(good), values.shape)
        raise ValueError(f"{_entry(name, index)} is {values[index]:.12g}, but {rule}.")
    return values


def unit_interval(name: str, values: Float[np.ndarray, " *shape"]) -> Float[np.ndarray, " *shape"]:
    return entries(name, values, (values >= 0) & (values <= 1), "must lie in [0, 1]")


def positive(name: str, value: object) -> Float[np.ndarray, "..."]:
    values = array(name, value)
    return entries(name, values, values > 0, "must be positive")


def non_negative(name: str, value: object) -> Float[np.ndarray, "..."]:
    values = array(name, value)
    return entries(name, values, values >= 0, "must not be negative")


def multiplier(name: str, value: object) -> Float[np.ndarray, "..."]:
    """Checks a rate by which a learner multiplies scores, or other rates."""
    values = non_negative(name, value)
    rule = f"must be at most {_LARGEST_RATE:g}, or the weights overflow"
    return entries(name, values, values <= _LARGEST_RATE, rule)


def divisor(name: str, value: object) -> Float[np.ndarray, "..."]:
    """Checks a constant by which a learner divides scores."""
    values = positive(name, value)
    rule = f"must be at least {1 / _LARGEST_RATE:g}, or the weights overflow"
    return entries(name, values, values >= 1 / _LARGEST_RATE, rule)


def probability(name: str, value: object) -> Float[np.ndarray, "..."]:
    values = array(name, value)
    return entries(name, values, (values > 0) & (values < 1), "must lie strictly between 0 and 1")


def distributions(
    name: str, values: Float[np.ndarray, "*batch outcomes"]
) -> Float[np.ndarray, "*batch outcomes"]:
    """Checks probabilities along the last axis, and returns them divided by their sums."""
    entries(name, values, values >= 0, "a probability must not be negative")
    totals = values.sum(-1)
    close = np.asarray(np.abs(totals - 1) <= SUM_TOLERANCE)
    close[~close] = _off_by_rounding(values[~close])
    if not close.all():
        index = np.unravel_index(np.argmin(close), totals.shape)
        raise ValueError(
            f"{_entry(name, index)} sums to {totals[index]:.12g}, but probabilities must sum to "
            "one. Divide them by their sum."
        )
    return values / totals[..., None]


@overload
def sum_tolerance(count: int) -> float: ...
@overload
def sum_tolerance(count: Int[np.ndarray, " *shape"]) -> Float[np.ndarray, " *shape"]: ...
def sum_tolerance(count: int | np.ndarray) -> float | np.ndarray:
    """Returns how far from one `count` probabilities may sum, if rounded to six decimals."""
    return np.maximum(count * _DECIMAL_ROUNDING + _FLOAT_ROUNDING, SUM_TOLERANCE)


def _off_by_rounding(rows: Float[np.ndarray, "rows outcomes"]) -> Bool[np.ndarray, " rows"]:
    """Returns whether each row could be a distribution, rounded to six decimals or more."""
    totals, shown = rows.sum(axis=1), rows.clip(max=1)
    # A zero may have been rounded down, but not up.
    allowed = sum_tolerance(np.where(totals > 1, np.count_nonzero(rows, axis=1), rows.shape[1]))
    has_six_decimals = (np.abs(rows - shown.round(6)) <= _FLOAT_ROUNDING * shown).all(axis=1)
    allowed = np.where(has_six_decimals, allowed, allowed.clip(max=_MAX_UNEXPLAINED))
    return (totals > 0) & (np.abs(totals - 1) <= allowed)


def same_shape(
    name: str, values: Float[np.ndarray, " *shape"], other_name: str, other: np.ndarray
) -> None:
    if values.shape != other.shape:
        raise ValueError(
            f"{name} has shape {values.shape}, but must match {other_name}, of shape {other.shape}."
        )


def number(name: str, value: object, *, least: float = -np.inf, most: float = np.inf) -> float:
    values = array(name, value)
    if values.ndim:
        raise ValueError(f"{name} must be one number, but has shape {values.shape}.")
    entries(name, values, values <= most, f"must be at most {most:g}")
    return float(entries(name, values, values >= least, f"must be at least {least:g}"))


def integers(
    name: str, value: object, *, least: int = 0, most: int = _LARGEST_INTEGER
) -> Int[np.ndarray, "..."]:
    values = array(name, value)
    if np.asarray(value).dtype == bool:
        raise ValueError(f"{name} is True or False, but must be a whole number.")
    good = (values == np.round(values)) & (values >= least) & (values <= most)
    rule = f"must be a whole number from {least} to {most}"
    return entries(name, values, good, rule).astype(np.int64)


def integer(name: str, value: object, *, least: int = 0, most: int = _LARGEST_INTEGER) -> int:
    number(name, value)
    return int(integers(name, value, least=least, most=most))


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} is {value!r}, but must be True or False.")
    return bool(value)


def choice(name: str, value: object, options: Sequence[str]) -> str:
    if isinstance(value, str) and value in options:
        return value
    listed = ", ".join(map(repr, options[:12])) + (", ..." if len(options) > 12 else "")
    raise ValueError(f"{name} is {value!r}, but must be one of {listed}.{hint(value, options)}")


def hint(word: object, options: Iterable[str]) -> str:
    """Returns a sentence that suggests the nearest option, or nothing if none is near."""
    near = difflib.get_close_matches(str(word), list(options), n=1)
    return f" Did you mean {near[0]!r}?" if near else ""


def instance(name: str, value: object, kind: type, example: str) -> None:
    if not isinstance(value, kind):
        given = f"the class {value.__name__}" if isinstance(value, type) else type(value).__name__
        raise ValueError(f"{name} must be {example}, but got {given}.")


def is_function_list(name: str, value: object) -> bool:
    """Returns whether an argument that may also be an array is a list of functions."""
    if callable(value):
        raise ValueError(f"{name} is one function, but must be a list of them. Put it in a list.")
    return isinstance(value, list | tuple) and bool(value) and all(map(callable, value))


def names(name: str, labels: object, count: int) -> tuple[str, ...] | None:
    """Returns `count` labels as strings, or None if none were given."""
    if labels is None:
        return None
    if isinstance(labels, str) or not isinstance(labels, Iterable):
        raise ValueError(f"{name} must be a list of {count} names, but is {labels!r}.")
    result = tuple(map(str, labels))
    if len(result) != count:
        raise ValueError(f"{name} has {len(result)} entries, but must have {count}.")
    return result


def batch_shape(**shapes: tuple[int, ...]) -> tuple[int, ...]:
    """Returns the shape to which the named arguments' batch axes broadcast."""
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError:
        listed = " and ".join(f"{name} {shape}" for name, shape in shapes.items() if shape)
        raise ValueError(
            f"The batch axes of {listed} do not broadcast. For a grid, add an axis with [:, None]."
        ) from None


def byte_count(name: str, value: object) -> float:
    """Returns the bytes in a number, or in text such as "4GB" or "512 MiB"."""
    if not isinstance(value, str):
        return number(name, value, least=1)
    import pydantic

    try:
        size = pydantic.TypeAdapter(pydantic.ByteSize).validate_python(value)
        return number(name, int(size), least=1)
    except pydantic.ValidationError:
        raise ValueError(
            f"{name} is {value!r}, but must be a size such as '4GB', or a number of bytes."
        ) from None


@contextmanager
def memory_budget(size: float, card: Room | None = None) -> Iterator[None]:
    """Makes `size` and any card's room the limits that `memory` enforces, in this thread alone."""
    token = _BUDGET.set((size, card))
    try:
        yield
    finally:
        _BUDGET.reset(token)


def memory(
    what: str, size: float, remedy: str, held_by: Literal["host", "device", "both"] = "both"
) -> None:
    """Refuses work that needs more bytes than the limit, before any of it is allocated."""
    budget, card = _BUDGET.get((None, None))
    limit, advice = budget or MEMORY_LIMIT, " Or raise memory." if budget else ""
    rooms = [card] if card and held_by != "host" else []
    if size > _FEW_BYTES and not (card and held_by == "device"):
        rooms.append(memory_room())
    if rooms and (room := min(rooms)).size < limit:
        limit, advice = room.size, f" That limit is what {room.cause} leaves for arrays."
    if size > limit:
        raise ValueError(
            f"{what} would take {_size(size)}, over the limit of {_size(limit)}. {remedy}{advice}"
        )


def _size(size: float) -> str:
    power = int(np.clip(np.log2(float(size)) // 10, 0, 3))
    unit = ("bytes", "KiB", "MiB", "GiB")[power]
    return f"{size / 1024**power:,.1f}".removesuffix(".0") + f" {unit}"


def _entry(name: str, index: Sequence[int | np.integer]) -> str:
    return f"{name}[{', '.join(map(str, index))}]" if len(index) else name
