"""The sizes of figures and panels, and fitting text and legends into them.

Lengths are in points, unless they are said to be in inches.
"""

import functools
import itertools
import math
import textwrap
from collections.abc import Sequence
from typing import Literal, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.layout_engine import ConstrainedLayoutEngine, TightLayoutEngine
from matplotlib.textpath import text_to_path
from matplotlib.ticker import AutoLocator

COLUMN = 3.25  # inches: a column of a two-column paper
PAGE_WIDTH = 6.75  # inches
PAGE_HEIGHT = 9  # inches
NARROW = 4.5  # inches: a narrower panel needs small letters
INCH = 72
PRINT_SIZE = 8  # of those small letters
_TICK_SPACING = 45

# A legend's lengths, in units of its font's size.
HANDLE = 2.8
HANDLE_GAP = 0.5
COLUMN_GAP = 1.2
ROW_GAP = 0.35
_LINE_HEIGHT = 1.2
_MAX_LINES = 3
# Labels get this many lines if with fewer they would read the same.
_LINES_TO_DIFFER = 8
_MAX_CHARACTERS = 400
_MIN_CHARACTERS = 5
# Hinting makes the letters of a small bitmap wider than their outlines.
_HINTING = 1.04


def is_styled(
    setting: Literal["figure.dpi", "figure.figsize", "font.size", "legend.fontsize"],
) -> bool:
    """Whether the user has chosen this setting of Matplotlib's, which then stands."""
    return matplotlib.rcParams[setting] != matplotlib.rcParamsDefault[setting]


def smaller(size: float) -> float:
    """Returns the size of titles and legends, beside axis labels of `size`."""
    return size if size == matplotlib.rcParams["font.size"] else size - 1


def arrangement(
    width: float, panels: int, narrowest: float
) -> tuple[int, int, tuple[float, float]]:
    """Returns the rows, the columns and the size in inches, without a legend."""
    rows = math.ceil(panels / max(1, int(width // narrowest)))
    columns = math.ceil(panels / rows)
    shape = 0.7 if panels == 1 else 0.55
    return rows, columns, (width, rows * max(shape * width / columns, 1.35) + 0.4 * (panels > 1))


def column_count(ax: Axes) -> int:
    grid = ax.get_gridspec()
    return 1 if grid is None else grid.ncols


def panel_room(ax: Axes) -> tuple[float, float]:
    """Returns the width and height of the panel's share of the figure, with its labels."""
    unit, place = INCH / ax.figure.dpi, ax.get_subplotspec()
    if place is None:
        return unit * ax.bbox.width + 6 * PRINT_SIZE, unit * ax.bbox.height
    width, height = unit * ax.figure.bbox.width, unit * ax.figure.bbox.height
    while True:
        grid = place.get_gridspec()
        widths, heights = np.asarray(grid.get_width_ratios()), np.asarray(grid.get_height_ratios())
        width *= widths[list(place.colspan)].sum() / widths.sum()
        height *= heights[list(place.rowspan)].sum() / heights.sum()
        if place is place.get_topmost_subplotspec():
            return width, height
        place = place.get_topmost_subplotspec()


def left_margin(ax: Axes) -> float:
    """Returns the width of the vertical axis's ticks and label."""
    box = ax.yaxis.get_tightbbox()
    return 0 if box is None else box.width * INCH / ax.figure.dpi


def has_layout(figure: Figure) -> bool:
    return isinstance(figure.get_layout_engine(), ConstrainedLayoutEngine | TightLayoutEngine)


def shrink(ax: Axes, size: float, width: float) -> None:
    ax.tick_params(which="both", labelsize=size - 1, pad=2)
    for axis in (ax.xaxis, ax.yaxis):
        axis.label.set_fontsize(size)
        axis.get_offset_text().set_fontsize(size - 1)
    if isinstance(ax.xaxis.get_major_locator(), AutoLocator):
        ax.locator_params(axis="x", nbins=max(3, int(width // _TICK_SPACING)))


class Columns(NamedTuple):
    """A legend's labels, broken into lines, with `across` columns."""

    labels: list[str]
    across: int
    width: float
    height: float


def fitted(text: str, room: float, font: FontProperties, max_lines: int = _MAX_LINES) -> str:
    """Breaks `text` into lines. What is too long loses its middle, since settings come last."""
    kept = min(len(text), _MAX_CHARACTERS)
    needed, ample = _width(text[:kept].replace("\n", " "), font), 1.2 * max_lines * max(room, 1)
    if needed > ample:
        kept = min(kept, max(int(kept * ample / needed), _MIN_CHARACTERS))
    while True:
        shown = text if kept == len(text) else f"{text[: kept // 2]}…{text[-kept // 2 :]}"
        lines = [line for part in shown.split("\n") for line in _wrapped(part, room, font)]
        if len(lines) <= max_lines or kept <= _MIN_CHARACTERS:
            return "\n".join(lines)
        kept -= 1 + kept // 16


def in_columns(labels: Sequence[str], width: float, height: float, font: FontProperties) -> Columns:
    """Returns the shortest legend that keeps the most text, within the room if any is."""
    size = font.get_size_in_points()
    key, gap = (HANDLE + HANDLE_GAP) * size, COLUMN_GAP * size

    def arranged(count: int, max_lines: int) -> Columns:
        room = (width + gap) / count - gap - key
        shown = [fitted(label, room, font, max_lines) for label in labels]
        # Matplotlib fills the columns in turn, and gives the first ones an extra row.
        rows, extra = divmod(len(shown), count)
        starts = [rows * column + min(column, extra) for column in range(count + 1)]
        columns = [shown[start:end] for start, end in itertools.pairwise(starts)]
        lines = ["\n".join(column).split("\n") for column in columns]
        return Columns(
            shown,
            count,
            sum(max(_width(line, font) for line in own) + key + gap for own in lines) - gap,
            size * (_LINE_HEIGHT * max(map(len, lines)) + ROW_GAP * math.ceil(len(shown) / count)),
        )

    def faults(legend: Columns) -> tuple[float, ...]:
        text = "".join(legend.labels)
        return (
            max(legend.height - height, 0),
            -len(set(legend.labels)),
            any(label.count("\n") >= _MAX_LINES for label in legend.labels),
            text.count("…"),
            -sum(len(label) for label in legend.labels if "…" in label),
            # A label that is whole and on one line is worth a row or two.
            legend.height + size * text.count("\n"),
            legend.across,
        )

    most = max(1, min(len(labels), int((width + gap) // (key + gap + 3 * size))))
    options = (
        arranged(count, lines)
        for count in range(1, most + 1)
        for lines in (_LINES_TO_DIFFER, *range(_MAX_LINES, 0, -1))
    )
    return min(options, key=faults)


def _wrapped(text: str, room: float, font: FontProperties) -> list[str]:
    if (whole := _width(text, font)) <= max(room, 0):
        return [text]
    for length in range(max(1, int(1.2 * len(text) * room / whole)), 0, -1):
        lines = textwrap.wrap(text, length)
        if all(_width(line, font) <= room for line in lines):
            break
    return lines


def _width(line: str, font: FontProperties) -> float:
    advances = _advances(font)
    for letter in set(line) - advances.keys():
        # Alone, a letter would be measured by its ink, and a space would have no width.
        between, ends = (
            text_to_path.get_text_width_height_descent(probe, font, ismath=False)[0]
            for probe in (f"|{letter}|", "||")
        )
        advances[letter] = _HINTING * (between - ends)
    return sum(map(advances.__getitem__, line))


@functools.lru_cache(maxsize=16)
def _advances(font: FontProperties) -> dict[str, float]:
    return {}
