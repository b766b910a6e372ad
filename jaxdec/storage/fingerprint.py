"""What tells one experiment from another: a sketch of each field of its arguments.

A sketch is a few numbers that tell arrays apart, unless they differ by rounding alone. Another
processor or BLAS changes the last bits of a computed array. A hash of rounded entries would still
change whenever an entry lies at the edge between two roundings, and a large array always has one.
So the entries are summed with fixed random weights, and two sums are compared within a margin.

Stored runs and agents hold the sketches, so those of given arguments must never change. Every field
counts, at its default too. A field that a stored experiment lacks was added since, and must be at
its default.
"""

import dataclasses
import hashlib
import json
import math
from collections import Counter
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from jaxdec.core.snapshot import Snapshot
from jaxdec.models.continuous.unknown import UnknownMDP
from jaxdec.models.mdps.own_units import GymnasiumMDP
from jaxdec.models.mdps.tabular import OneStepMDP
from jaxdec.models.streams.functions import FunctionStream
from jaxdec.storage import contents, names

Stored = Mapping[str, Any]
"""`Identity.sketches`, after a trip through JSON."""

# Fields that come from cancellation, with how far another processor may move their sums.
_SLACK = {
    ("Process", "laws"): 1e-8,  # the operators of a PSR may be ill-conditioned
    ("CoveredMDP", "transitions"): 1e-9,
    ("CoveredMDP", "ceilings"): 1e-9,
    ("NonlinearControl", "spread"): 1e-9,
    ("NonlinearControl", "whitening"): 1e-9,
}
# Fields that a user's function computed, in a precision of its own. Its outputs stand for them.
_COMPUTED = {(FunctionStream, "units")}
_OUTPUTS_SLACK = 4e-8  # a few of a function's outputs may round the other way

_CHUNK = 2**15  # entries that are summed at a time
_SUMS = 3  # weighted sums in a sketch
# An entry's logarithm may be off by this share of its size.
_ROUNDING = 1e-13
# This is added to that size, so that any entry may be off by about a part in 10^12.
_MIN_SIZE = 10
# Larger integers must be equal, since the margin could hide a difference of one.
_LARGEST_ROUNDED_INTEGER = 2**31
# A view that repeats one number more often than this counts by that number and its shape. It is the
# most transitions that `contextual_bandit` allowed while it stored them.
_MAX_REPEATS = 16 * 2**30 // 24


class Sketch(NamedTuple):
    """`digest` is of all that must be equal: names, shapes, text, signs and zeros."""

    digest: str
    sums: list[float]
    margin: float

    def agrees(self, other: "Sketch") -> bool:
        apart = np.abs(np.subtract(self.sums, other.sums))
        return self.digest == other.digest and bool((apart <= self.margin).all())


class Sketcher:
    """Takes in text and numbers, a bounded number at a time.

    Args:
        slack: Zero to count each number by its relative size, however small it is. For numbers
            that come from cancellation, how far their weighted sum may be off.
    """

    def __init__(self, slack: float) -> None:
        self.slack, self._digest = slack, hashlib.sha256()
        self._waiting: list[np.ndarray] = []
        self._length = self._chunks = 0
        self._sums, self._squares = np.zeros(_SUMS), 0.0

    def add_text(self, text: str) -> None:
        self._digest.update(contents.encoded(text))

    def add_array(self, array: np.ndarray) -> None:
        self.add_text(repr(array.shape))
        if array.dtype.kind not in "biuf":
            self.add_text(repr(array.tolist()))
            return
        flat = array.reshape(-1)
        if len(flat) > _CHUNK and flat.strides == (0,) and array.dtype.kind == "f":
            flat = flat[:1] if len(flat) > _MAX_REPEATS else self._add_repeats(flat)
        for first in range(0, len(flat), _CHUNK):
            numbers = (given := flat[first : first + _CHUNK]).astype(float)
            if array.dtype.kind in "iu" and np.abs(numbers).max() > _LARGEST_ROUNDED_INTEGER:
                self._digest.update(given.astype("<i8").tobytes())
            if self._length + len(numbers) > _CHUNK:
                self._sum_waiting()
            self._waiting.append(numbers)
            self._length += len(numbers)

    def sketch(self) -> Sketch:
        if self._waiting:
            self._sum_waiting()
        margin = _ROUNDING * math.sqrt(self._squares) + self.slack
        return Sketch(self._digest.hexdigest()[:32], self._sums.tolist(), margin)

    def _add_repeats(self, flat: np.ndarray) -> np.ndarray:
        """Takes in equal chunks, summing only one. Returns the last chunk, which may be short."""
        if self._waiting:
            self._sum_waiting()
        count, summary = (len(flat) - 1) // _CHUNK, self._summary(flat[:_CHUNK].astype(float))
        for _ in range(count):
            self._add_chunk(*summary)
        return flat[count * _CHUNK :]

    def _sum_waiting(self) -> None:
        self._add_chunk(*self._summary(np.concatenate(self._waiting)))
        self._waiting, self._length = [], 0

    def _summary(self, numbers: np.ndarray) -> tuple[bytes, np.ndarray, float]:
        """Returns what must be equal, the weighted sums, and the squares that set the margin."""
        finite = np.isfinite(numbers)
        exact = [finite, (numbers > 0) & ~finite, (numbers < 0) & ~finite]
        if self.slack:
            sizes = np.arcsinh(np.where(finite, numbers, 0))
        else:
            exact += [numbers > 0, numbers < 0]
            sizes = np.log(np.where(finite & (numbers != 0), np.abs(numbers), 1))
        sums = (_entry_weights()[:, : len(sizes)] * sizes).sum(axis=1)
        squares = float(np.square(np.abs(sizes) + _MIN_SIZE).sum())
        return np.packbits(exact).tobytes(), sums, squares

    def _add_chunk(self, exact: bytes, sums: np.ndarray, squares: float) -> None:
        self._digest.update(exact)
        self._sums += _weights(f"chunk {self._chunks}", _SUMS) * sums
        self._squares += squares
        self._chunks += 1


class Identity:
    """An experiment's arguments, ready to be compared with those of a stored one.

    Attributes:
        sketches: By path, as in "learner.estimator.eta_p".
        with_code: By argument, the fields that hold a function or a class of the user's. The
            sketches say nothing of what those compute, unless `reads_code` is set.
    """

    def __init__(self, arguments: Mapping[str, object], *, reads_code: bool = False) -> None:
        """With `reads_code`, a function counts by its text and the data in its reach."""
        self._reads_code, self.with_code = reads_code, dict[str, dict[str, None]]()
        self.sketches: dict[str, Sketch] = {}
        self._parents: dict[str, str] = {}
        self._is_at_default: dict[str, Callable[[], bool]] = {}
        self._records: Counter[str] = Counter()
        truth = arguments.get("truth")
        if isinstance(truth, GymnasiumMDP) and isinstance(arguments["models"], UnknownMDP):
            # Only here does it pay from its table of outcomes, and not by their means.
            arguments = {**arguments, "truth": (truth, *truth.outcomes)}
        for name, value in arguments.items():
            self._add_field(name, value, 0, ())
            self._is_at_default[name] = partial(_is_same, value, None)

    def differences(self, stored: Stored) -> dict[str, list[str]]:
        """The arguments that differ, each with the paths of those of its fields that do."""
        changed = [path for path in self.sketches if self._differs(path, stored)]
        known = {*self.sketches, *names.SOLVER_SETTINGS}
        changed += [path for path in stored if path not in known]
        found: dict[str, list[str]] = {}
        for path in changed:
            if not any(path.startswith(f"{outer}.") for outer in changed):
                argument, _, field = path.partition(".")
                found.setdefault(argument, []).extend([field] if field else [])
        return found

    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.sketches, sort_keys=True).encode()).hexdigest()[:32]

    def _differs(self, path: str, stored: Stored) -> bool:
        if path in stored:
            return not self.sketches[path].agrees(Sketch(*stored[path]))
        is_within_new_field = path in self._parents and self._parents[path] not in stored
        return not (is_within_new_field or self._is_at_default[path]())

    def _add_field(self, path: str, value: object, slack: float, within: tuple[int, ...]) -> None:
        self._add(path, sketcher := Sketcher(slack), value, within)
        self.sketches[path] = sketcher.sketch()

    def _add(self, path: str, sketcher: Sketcher, value: object, within: tuple[int, ...]) -> None:
        """`within` holds the containers around `value`, since functions may refer to themselves."""
        if id(value) in within:
            return
        within = (*within, id(value))
        if isinstance(value, OneStepMDP | GymnasiumMDP):
            value = value.plain()
        if value is None or isinstance(value, str | bytes):
            sketcher.add_text(repr(value.item() if isinstance(value, np.generic) else value))
        elif (array := contents.as_array(value)) is not None:
            sketcher.add_array(array)
        elif (link := names.link_name(value)) is not None:
            sketcher.add_text(f"link {link}")
        elif isinstance(value, Snapshot):
            self._note_code(path)
            sketcher.add_text("function of a class")
            outputs = f"{self._record_path(path)}.outputs"
            self._add_field(outputs, value.outputs, _OUTPUTS_SLACK, within)
            self._parents[outputs], self._is_at_default[outputs] = path, lambda: False
        elif names.is_named_tuple(value) or dataclasses.is_dataclass(type(value)):
            self._add_record(path, sketcher, value, within)
        elif not self._reads_code and contents.is_users_code(value):
            self._note_code(path)
            sketcher.add_text("code")
        else:
            kind, parts = contents.parts(value)
            sketcher.add_text(f"{kind} {len(parts)}")
            for part in parts:
                self._add(path, sketcher, part, within)

    def _add_record(
        self, path: str, sketcher: Sketcher, record: object, within: tuple[int, ...]
    ) -> None:
        kind, stem = type(record), self._record_path(path)
        prefix = "jaxdec." if kind in names.CLASSES else ""
        sketcher.add_text(prefix + names.class_name(kind))
        if not contents.in_library(kind.__module__):
            self._note_code(path)
        for attribute in names.field_defaults(record):
            if not self._reads_code and (kind, attribute) in _COMPUTED:
                continue
            name = names.field_name(kind, attribute)
            slack = _SLACK.get((names.CLASSES.get(kind, ""), name), sketcher.slack)
            child = f"{stem}.{name}"
            self._add_field(child, getattr(record, attribute), slack, within)
            self._parents[child] = path
            self._is_at_default[child] = partial(_is_at_default, record, attribute)

    def _note_code(self, path: str) -> None:
        argument, _, field = path.partition(".")
        self.with_code.setdefault(argument, {})[field or "its class"] = None

    def _record_path(self, path: str) -> str:
        """A list or a function may hold several records. Those after the first are numbered."""
        number = self._records[path]
        self._records[path] += 1
        return f"{path}.{number}" if number else path


def fingerprint(value: object) -> str:
    """For comparisons on one machine. Unlike an `Identity`, it makes no allowance for rounding."""
    return Identity({"value": value}, reads_code=True).digest()


def described(differences: dict[str, list[str]]) -> str:
    """As in "learner (gamma, delta), rounds"."""
    return ", ".join(
        f"{name} ({', '.join(fields[:5])})" if fields else name
        for name, fields in differences.items()
    )


def _is_at_default(record: object, attribute: str) -> bool:
    default = names.field_defaults(record)[attribute]
    field = getattr(record, "__dataclass_fields__", {}).get(attribute)
    if field is not None and field.default_factory is not dataclasses.MISSING:
        default = field.default_factory()
    return default is not dataclasses.MISSING and _is_same(getattr(record, attribute), default)


def _is_same(value: object, other: object) -> bool:
    return fingerprint(value) == fingerprint(other)


@cache
def _entry_weights() -> np.ndarray:
    return _weights("entries", _SUMS * _CHUNK).reshape(_SUMS, _CHUNK)


def _weights(label: str, count: int) -> np.ndarray:
    """Of either sign, and from a half to one in size, so that no entry goes unseen."""
    words = np.frombuffer(hashlib.shake_128(label.encode()).digest(4 * count), "<i4")
    return words / 2**32 + np.copysign(0.5, words)
