"""What tells one curve from another, without colour."""

from typing import TypedDict

import numpy as np
from jaxtyping import Float, Int

from jaxdec.core.text import printable

# More shaded bands than this blur together.
MAX_BANDS = 3

# The two counts share no factor, so sixty curves pass before a pair repeats.
_MARKERS = "os^DvP<X>p*1"
_DASHES = ((), (4, 1.5), (1, 1.2), (5, 1.2, 1, 1.2), (3, 1.2, 1, 1.2, 1, 1.2))


class Look(TypedDict):
    """Arguments of `Axes.plot`."""

    marker: str
    markersize: float
    markeredgewidth: float
    markerfacecolor: str
    linewidth: float


def look(number: int) -> Look:
    """Returns a curve's mark. Neighbours in the legend are filled and hollow in turn."""
    marker = _MARKERS[number % len(_MARKERS)]
    return {
        "marker": marker,
        "markersize": {"*": 6.0, "1": 7.0, "s": 3.6, "D": 3.2}.get(marker, 4.2),
        "markeredgewidth": 0.7,
        "markerfacecolor": "white" if number % 2 else "auto",
        "linewidth": 1.1,
    }


def line_label(name: str) -> str:
    """Returns a label that stays text in a legend of the user's own, from `ax.legend()`."""
    escaped = printable(name).replace("$", r"\$")
    return f" {escaped}" if name.startswith("_") else escaped


def dashes(number: int) -> tuple[float, tuple[float, ...]]:
    return 0, _DASHES[number % len(_DASHES)]


def staggered(
    xs: Float[np.ndarray, " points"], marks: int, rank: int, curves: int
) -> Int[np.ndarray, " marks"]:
    """Returns the points to mark, evenly along sorted `xs` but apart from the other curves'."""
    shares = (np.arange(marks) + 1 - rank / curves) / marks
    places = np.interp(xs[0] + shares * (xs[-1] - xs[0]), xs, np.arange(len(xs)))
    return np.unique(places.round().astype(int))
