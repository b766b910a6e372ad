"""Names on the axes of users' tables, which count for more than the order of the entries."""

import numbers
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Int

from jaxdec.core import checks


class NumberName(str):
    """A name that a table gave as a whole number, which need not be its position."""


class Labels:
    """Puts pandas arguments in one order along each axis that they share.

    An axis takes its order from the names that are given here, or else from the first argument
    that has labels on it. Plain arrays, and labels with nothing in common, are read by position.
    """

    def __init__(self, **names: object) -> None:
        self._given = {axis: _reusable(given) for axis, given in names.items() if given is not None}
        self._known: dict[str, tuple[list[object], str]] = {
            axis: (list(given), f"the {axis}' names")
            for axis, given in self._given.items()
            if isinstance(given, Iterable) and not isinstance(given, str)
        }

    def __getitem__(self, axis: str) -> Any:
        """Returns the names given for `axis`, or else a table's labels unless they are 0, 1..."""
        found = self._known.get(axis, ([], ""))[0]
        if axis in self._given or found == list(range(len(found))):
            return self._given.get(axis)
        return list(map(_as_name, found))

    def aligned(self, name: str, value: Any, layout: str) -> Any:
        """Returns `value` in the known orders. `layout` names its last axes, as in "rows, arms"."""
        if not hasattr(value, "iloc"):
            return value
        positions = reversed(range(value.ndim))
        for position, axis in zip(positions, reversed(layout.split(", ")), strict=False):
            own = value.axes[position].tolist()
            known, source = self._known.setdefault(axis, (own, name))
            if (order := _order(name, own, source, known)) is not None:
                value = value.take(order, axis=position)
        return value


def in_order(name: str, value: Any, axis: str, names: Sequence[str] | None) -> Any:
    """Returns `value` with its last axis in the order of `names`, if it has labels there."""
    positions = range(value.shape[-1]) if hasattr(value, "iloc") else None
    return Labels(**{axis: names or positions}).aligned(name, value, axis)


def checked_names(name: str, given: object, count: int) -> tuple[str, ...] | None:
    """Returns `count` names, or refuses numbers that could be taken for the positions of others.

    Numbers that label a pandas table are never refused, and are marked as `NumberName`s.
    """
    given = _reusable(given)
    if (names := checks.names(name, given, count)) is None:
        return None
    assert isinstance(given, Iterable)
    pairs = list(zip(given, names, strict=True))
    for position, (label, text) in enumerate(pairs):
        is_confusing = _is_whole(label) and label != position and 0 <= label < count
        if is_confusing and not hasattr(given, "get_loc"):
            raise ValueError(
                f"{name} has the number {text}, which is also the position of another, counted "
                "from 0. Give the names as strings, or put them in the order of their numbers."
            )
    return tuple(_as_name(label) for label, _ in pairs)


def positions_of(name: str, given: object, names: Sequence[str]) -> Int[np.ndarray, "..."] | None:
    """Returns where each of the `given` names stands among `names`, or None if any is not text."""
    texts = np.asarray(given, object)
    if not all(isinstance(each, str) for each in texts.flat):
        return None
    places = {text: names.index(checks.choice(name, text, names)) for text in set(texts.flat)}
    return np.vectorize(places.__getitem__)(texts)


def _as_name(label: object) -> str:
    return NumberName(label) if _is_whole(label) or isinstance(label, NumberName) else str(label)


def _is_whole(label: Any) -> bool:
    return isinstance(label, numbers.Real) and not isinstance(label, bool) and label % 1 == 0


def _reusable(names: object) -> object:
    return list(names) if isinstance(names, Iterable) and not hasattr(names, "__len__") else names


def _order(name: str, own: list[object], source: str, known: list[object]) -> list[int] | None:
    """Returns where each of the `known` labels stands among `own`, or None to go by position."""
    if own == known or len(own) != len(known):
        return None
    texts, wanted, counted = list(map(str, own)), list(map(str, known)), list(range(len(own)))
    places = {text: place for place, text in enumerate(texts)}
    if all(text == other for text, other in zip(texts, wanted, strict=True) if other in places):
        return None
    is_permuted = len(places) == len(texts) and places.keys() == set(wanted)
    if counted not in (own, known) and is_permuted:
        return [places[text] for text in wanted]
    # Pandas numbers an axis that was given no labels, so these may mean nothing.
    if counted in (own, known) and not is_permuted:
        return None
    raise ValueError(
        f"{name} has the labels {own!s:.100}, which do not line up with {source}, {known!s:.100}. "
        f"Give both the same labels in the same order, or pass {name}.to_numpy() to go by position."
    )
