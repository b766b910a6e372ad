"""Whether what is stored came from the experiment at hand, in whichever format it was stored."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jaxdec.learners.base import Learner
from jaxdec.models.streams.base import Stream
from jaxdec.rounds.arguments import narrowed_learner
from jaxdec.storage import format_2
from jaxdec.storage.files import Contents, prefixed, under
from jaxdec.storage.fingerprint import Identity, Stored, described
from jaxdec.storage.probe import Probe, Record
from jaxdec.storage.revisions import Mend, mends_since

_NAMES = ("model_names", "policy_names")

Prober: TypeAlias = Callable[[Learner, frozenset[str]], Probe | None]
"""Builds a learner's probe, given the names of the arguments that hold the user's code."""


class Signature(NamedTuple):
    """What a file holds in order to recognise its experiment.

    Attributes:
        digests: In format 2, one of each argument.
        sketches: From format 3 on, one of each field.
        record: From format 4 on, the outputs of the user's code, whose text then no longer counts.
            It is None if the sketches hold that text.
        revision: That of the built-in rules that played it.
    """

    digests: Mapping[str, str] | None
    sketches: Stored | None
    record: Record | None
    revision: int

    @classmethod
    def read(cls, fields: Contents) -> "Signature":
        record = under("probe.", fields) if fields.get("by_outputs") else None
        return cls(
            fields.get("identity"), fields.get("sketches"), record, fields.get("revision", 0)
        )

    def fields(self) -> Contents:
        about = {"sketches": self.sketches, "revision": self.revision}
        return (
            about | {"by_outputs": self.record is not None} | prefixed("probe.", self.record or {})
        )


class Mismatch(Exception):
    """What is stored came from another experiment. The text says how that one differs.

    Attributes:
        argument: The first argument that differs.
    """

    def __init__(self, changed: dict[str, list[str]], hint: str = "") -> None:
        super().__init__(f"it differs in {described(changed)}.{hint}")
        self.argument = next(iter(changed))


class Recogniser:
    """An experiment's arguments, ready to be compared with a signature."""

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        self.arguments = arguments
        self._record: Record | None = None  # outputs that the code is known to give
        self._narrower: dict[bytes, Recogniser] = {}  # kept, so that each probes only once

    @cached_property
    def identity(self) -> Identity:
        return Identity(self.arguments)

    def later_mends(self, stored: Signature) -> list[Mend]:
        return mends_since(stored.revision, self.arguments)

    def narrowed(
        self, stored: Signature, parameters: dict[str, np.ndarray]
    ) -> tuple["Recogniser", np.ndarray | None]:
        """Returns this experiment with only the stored settings, and their places in its batch.

        Unless the learner has those settings and others too, it returns itself, with no places.
        """
        found = narrowed_learner(self.arguments["learner"], parameters)
        if found is None or self.later_mends(stored):
            return self, None
        learner, places = found
        narrower = Recogniser({**self.arguments, "learner": learner})
        return self._narrower.setdefault(places.tobytes(), narrower), places

    def require_same_fields(self, stored: Signature) -> None:
        """Raises `Mismatch` if the arguments differ in a way that shows without running them."""
        if stored.sketches is not None and stored.record is not None:
            if changed := self.identity.differences(stored.sketches):
                raise Mismatch(changed)
            return
        for arguments in _older_forms(self.arguments):
            if stored.sketches is not None:
                changed = Identity(arguments, reads_code=True).differences(stored.sketches)
                hint = ""
            else:
                changed = format_2.differences(arguments, stored.digests or {})
                hint = format_2.rounding_hint(changed)
            if not changed:
                return
        raise Mismatch(changed, hint)

    def require_same_outputs(self, stored: Signature, probe: Prober) -> None:
        """Raises `Mismatch` if the user's code now computes something else."""
        # A mended rule gives other outputs, so they would say nothing of the user's code.
        if not stored.record or self.later_mends(stored) or self._is_known(stored.record):
            return
        if (ready := self._ready(probe)) and (argument := ready.changed_argument(stored.record)):
            places = " or ".join(list(self.identity.with_code.get(argument, ["its code"]))[:6])
            raise Mismatch({argument: [f"the outputs of {places}"]})
        self._record = stored.record

    def signature(self, probe: Prober, stored: Signature | None = None) -> Signature:
        """Returns what to write. `stored` is the signature of any runs that these will join."""
        if stored is not None and stored.sketches is not None and stored.record is not None:
            # The first sketches and outputs stay, or roundings could add up from call to call.
            return stored._replace(sketches={**self.identity.sketches, **stored.sketches})
        if stored is not None and self.later_mends(stored):
            return stored  # no run will join these, so they keep the check that they have
        latest = max((mend.revision for mend in mends_since(0, self.arguments)), default=0)
        if self._record is None and (ready := self._ready(probe)):
            self._record = ready.record()
        if self._record is None and self.identity.with_code:  # it cannot be run
            return Signature(None, Identity(self.arguments, reads_code=True).sketches, None, latest)
        return Signature(None, self.identity.sketches, self._record or {}, latest)

    def _ready(self, probe: Prober) -> Probe | None:
        code = frozenset(self.identity.with_code)
        return probe(self.arguments["learner"], code) if code else None

    def _is_known(self, record: Record) -> bool:
        known = self._record or {}
        return all(
            name in known and known[name].tobytes() == entry.tobytes()
            for name, entry in record.items()
        )


def _older_forms(arguments: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Yields the arguments as releases before format 4 may have built them from the same input.

    Those read no names from a table's labels, and set no wild values aside.
    """

    def without(value: Any, names: tuple[str, ...]) -> Any:
        if isinstance(value, Stream):
            value = value.replace(units=value.units.replace(bulk=None))
        elif getattr(value, "feature_names", None):
            value = value.replace(feature_names=None)
        named = [name for name in names if getattr(value, name, None)]
        return value.replace(**dict.fromkeys(named)) if named else value

    is_named = any(getattr(value, name, None) for value in arguments.values() for name in _NAMES)
    for names in (_NAMES, _NAMES[:1], _NAMES[1:], ()) if is_named else [()]:
        yield {key: without(value, names) for key, value in arguments.items()}
