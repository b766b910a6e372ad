"""Checking the sizes that constructors are given: the lengths of named axes, and counts."""

import numpy as np
from jaxtyping import Float, Shaped

from jaxdec.core import checks
from jaxdec.core.labels import Labels


class Axes:
    """Remembers the lengths of named axes, and refuses an argument that disagrees with them.

    A layout reads like "models, [steps], states". An axis in brackets may be left out. The axis
    "moves" is one shorter than "steps". Pandas arguments are lined up by `labels`.
    """

    def __init__(self, horizon: object = None, **names: object) -> None:
        self.labels = Labels(**names)
        self._known: dict[str, tuple[int, str]] = {}
        if horizon is not None:
            self._known["steps"] = checks.integer("horizon", horizon, least=1), "horizon"

    def array(self, name: str, value: object, layout: str) -> Float[np.ndarray, " *shape"]:
        """Returns `value` as a finite array, with length one for an axis that was left out."""
        values, omitted = self._read(name, value, layout)
        return np.expand_dims(checks.finite(name, values), omitted)

    def numbers(self, name: str, value: object, layout: str) -> Float[np.ndarray, " *shape"]:
        """Returns the same as `array`, but lets NaN and infinity pass."""
        return np.expand_dims(*self._read(name, value, layout))

    def distributions(self, name: str, value: object, layout: str) -> Float[np.ndarray, " *shape"]:
        """Returns the same as `array`, for probabilities that sum to one along the last axis."""
        values, omitted = self._read(name, value, layout)
        return np.expand_dims(checks.distributions(name, checks.finite(name, values)), omitted)

    def _read(
        self, name: str, value: object, layout: str
    ) -> tuple[Float[np.ndarray, " *shape"], tuple[int, ...]]:
        """Returns `value` in the user's shape, which errors refer to, and the axes it left out."""
        if "[moves]" in layout and 0 in getattr(value, "shape", ())[:2]:
            raise ValueError(f"{name} is empty. For one step, pass a stationary one and horizon=1.")
        words, shown = layout.split(", "), layout.replace("moves", "steps - 1")
        required = [word for word in words if not word.startswith("[")]
        values = checks.numbers(name, self.labels.aligned(name, value, ", ".join(required)))
        if values.ndim not in (len(words), len(required)):
            note = "" if required == words else ", where the axis in brackets is optional"
            raise ValueError(f"{name} has shape {values.shape}, but must be ({shown}){note}.")
        given = words if values.ndim == len(words) else required
        for word, length in zip(given, values.shape, strict=True):
            axis = word.strip("[]")
            axis, count = ("steps", length + 1) if axis == "moves" else (axis, length)
            known, source = self._known.setdefault(axis, (count, name))
            if known != count:
                raise ValueError(
                    f"{name} has shape {values.shape}, so the number of {axis} is {count}, but "
                    f"{source} makes it {known}. Give it as ({shown})."
                )
        return values, tuple(i for i, word in enumerate(words) if word not in given)

    @property
    def horizon(self) -> int | None:
        """The number of steps, or None if no argument has set it."""
        return self["steps"] if "steps" in self._known else None

    def __getitem__(self, axis: str) -> int:
        if axis == "steps" and axis not in self._known:
            raise ValueError("horizon is missing, and every array is stationary. Pass horizon=H.")
        return self._known[axis][0]


def compact(table: Shaped[np.ndarray, "models steps *rest"]) -> Shaped[np.ndarray, " models *kept"]:
    """Returns `table` as the constructors take it, without its axis of steps if that has one."""
    return table[:, 0] if table.shape[1] == 1 else table


def counts(**given: object) -> list[int]:
    """Returns the named sizes in order, after checking that each is a positive whole number."""
    return [checks.integer(name, value, least=1) for name, value in given.items()]


def require_room(entries: float) -> None:
    """Refuses an instance whose tables, with so many entries, would not fit in memory."""
    checks.memory("This instance", 32.0 * entries, "Make it smaller.")


def generator(seed: object, entries: float) -> np.random.Generator:
    """Returns a seeded generator, after checking that so many entries fit in memory."""
    require_room(entries)
    return np.random.default_rng(checks.integer("seed", seed))
