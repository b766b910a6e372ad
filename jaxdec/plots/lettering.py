"""Fitting text and legends into a given room. Lengths are in points."""

import functools
import itertools
import math
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

# A legend's lengths, in units of its font's size.
HANDLE, HANDLE_GAP, COLUMN_GAP, ROW_GAP = 2.8, 0.5, 1.2, 0.35
_LINE_HEIGHT = 1.2
_MAX_LINES = 3
# Labels get more only if they would otherwise read the same.
_LINES_TO_DIFFER = 8
_MAX_CHARACTERS = 400
_MIN_CHARACTERS = 5
# Hinting makes the letters of a small bitmap wider than their outlines.
_HINTING = 1.04


class Columns(NamedTuple):
    """A legend's labels, broken into lines, with `across` columns."""

    labels: list[str]
    across: int
    width: float
    height: float


def fitted(text: str, room: float, font: FontProperties, most_lines: int = _MAX_LINES) -> str:
    """Breaks `text` into lines. What is too long loses its middle, since settings come last."""
    kept = min(len(text), _MAX_CHARACTERS)
    needed, ample = _width(text[:kept].replace("\n", " "), font), 1.2 * most_lines * max(room, 1)
    if needed > ample:
        kept = min(kept, max(int(kept * ample / needed), _MIN_CHARACTERS))
    while True:
        shown = text if kept == len(text) else f"{text[: kept // 2]}…{text[-kept // 2 :]}"
        lines = [line for part in shown.split("\n") for line in _wrapped(part, room, font)]
        if len(lines) <= most_lines or kept <= _MIN_CHARACTERS:
            return "\n".join(lines)
        kept -= 1 + kept // 16


def in_columns(labels: Sequence[str], width: float, height: float, font: FontProperties) -> Columns:
    """Returns the shortest legend that keeps the most text, within the room if any is."""
    size = font.get_size_in_points()
    key, gap = (HANDLE + HANDLE_GAP) * size, COLUMN_GAP * size

    def arranged(count: int, most_lines: int) -> Columns:
        room = (width + gap) / count - gap - key
        shown = [fitted(label, room, font, most_lines) for label in labels]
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
