"""What tells one experiment from another: a sketch of each field of its arguments.

Stored runs and agents hold them, so the sketches of given arguments must never change. Every field
counts, at its default too. A field that a stored experiment lacks was added since, and must be at
its default.
"""

import dataclasses
import hashlib
import json
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from jaxdec.core.snapshot import Snapshot
from jaxdec.models.mdps.tabular import OneStepMDP
from jaxdec.models.streams.functions import FunctionStream
from jaxdec.storage import contents, names
from jaxdec.storage.sketch import Sketch, Sketcher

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
        if isinstance(value, OneStepMDP):
            value = value.expanded()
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
        sketcher.add_text("jaxdec." * (kind in names.CLASSES) + names.class_name(kind))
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
