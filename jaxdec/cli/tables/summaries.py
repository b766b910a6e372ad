"""Rows and columns that only summarise the others, such as totals and averages."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxdec.cli.tables.grid import Grid
from jaxdec.cli.tables.notation import is_number
from jaxdec.cli.tables.source import Source, words

Statistic = Callable[..., np.ndarray]  # such as np.sum, which takes an array and an axis


def _sample_std(terms: Float[np.ndarray, "lines cells"], axis: int) -> Float[np.ndarray, " _"]:
    return terms.std(axis, ddof=1)


_SUMS = "total totals subtotal sum totale totaal totaux somme suma summe gesamt gesamtergebnis 合計"
_MEANS = "average averages avg mean means moyenne promedio mittelwert durchschnitt gemiddelde 平均"
# These are as often the names of models or arms, so they count only if the numbers agree.
_VAGUE: dict[str, tuple[Statistic, ...]] = {
    **dict.fromkeys(("all", "overall"), (np.sum, np.mean)),
    **dict.fromkeys(("max", "maximum"), (np.max,)),
    **dict.fromkeys(("min", "minimum"), (np.min,)),
    **dict.fromkeys(("std", "stdev", "sd"), (np.std, _sample_std)),
    "median": (np.median,),
}
_PLAIN: dict[str, tuple[Statistic, ...]] = {
    **dict.fromkeys(_SUMS.split(), (np.sum,)),
    **dict.fromkeys(_MEANS.split(), (np.mean,)),
}
_STATISTICS = _VAGUE | _PLAIN
_QUALIFIERS = {"grand", "sub", "row", "column", "weighted", "of", "général", "general"}
_MAX_WORDS = 4
_MAX_DECIMALS = 12


class _Suspect(NamedTuple):
    """A row or a column whose label names a statistic."""

    label: str
    place: str
    alias: str


def without_summaries(
    grid: Grid, values: Float[np.ndarray, "rows columns"], columns: list[int], exact: bool
) -> tuple[Float[np.ndarray, "kept_rows kept_columns"], list[int]]:
    """Returns the values and columns that remain, once summaries are taken out of `grid`.

    A summary is one by its label and by its numbers. `values` holds the numbers of `columns`,
    which are counts if `exact`, and otherwise rounded means, with a column for each arm.
    """
    source, texts = grid.source, [k for k in grid.columns if k not in columns]
    rows = {
        index: _Suspect(label, row.place, row.place)
        for index, row in enumerate(grid.rows)
        for label in (row.cells[k] for k in reversed(texts))
        if _statistics(label) and not source.keeps(label, row.place)
    }
    arms = {
        position: _Suspect(grid.heading(k), f"column {k + 1}", grid.heading(k))
        for position, k in enumerate(columns)
        if not exact and _statistics(grid.heading(k)) and not grid.keeps(k)
    }
    # Where a summary row meets a summary column, the cell may hold anything.
    lost_rows = _summaries(source, rows, np.delete(values, list(arms), axis=1), exact)
    lost_arms = _summaries(source, arms, np.delete(values, list(rows), axis=0).T, exact)
    grid.rows = [row for index, row in enumerate(grid.rows) if index not in lost_rows]
    values = np.delete(np.delete(values, list(lost_rows), axis=0), list(lost_arms), axis=1)
    return values, [k for position, k in enumerate(columns) if position not in lost_arms]


def last_place(values: Float[np.ndarray, "..."]) -> float:
    """Returns the unit of the last decimal that any of `values` needs."""
    for decimals in range(_MAX_DECIMALS):
        if np.allclose(values, values.round(decimals), rtol=0, atol=1e-14, equal_nan=True):
            return 10.0**-decimals
    return 10.0**-_MAX_DECIMALS


def _statistics(label: str) -> list[Statistic]:
    """Returns the statistics that `label` could name."""
    parts = words(_heading(label))
    if len(parts) > _MAX_WORDS or is_number(label):
        return []
    return [statistic for word in parts for statistic in _STATISTICS.get(word, ())]


def _heading(label: str) -> str:
    """Returns "Total" for a label such as "Total: Search", and any other label as it is."""
    heading = re.split(r":|\s[-\u2013\u2014]\s|\(", label)[0]
    return heading if _says_total(heading) else label


def is_total(label: str) -> bool:
    """Returns whether the label is that of a total, as "Grand total" and "Total: Search" are."""
    return _says_total(_heading(label))


def may_summarise(label: str) -> bool:
    """Returns whether the label is like "Average", "All" or "Apples total"."""
    parts = words(label)
    return bool(parts) and (_is_plain(label) or parts == ["all"] or _says_total(parts[-1]))


def _says_total(label: str) -> bool:
    parts = set(words(label))
    return not parts.isdisjoint(_SUMS.split()) and parts <= {*_SUMS.split(), *_QUALIFIERS}


def _summaries(
    source: Source,
    suspects: dict[int, _Suspect],
    lines: Float[np.ndarray, "lines cells"],
    exact: bool,
) -> set[int]:
    """Returns which of the suspected `lines` are summaries. Each doubt gets a message."""
    plain = {index for index, suspect in suspects.items() if _is_plain(suspect.label)}
    agreeing: set[int] = set()
    # "Total Recall" may be an arm, so the suspects are tried among the others too.
    for apart in (set(suspects), plain, None):
        for index in suspects.keys() - agreeing:
            left_out = {index} | (agreeing if apart is None else apart)
            if _agrees(lines, index, left_out, suspects[index].label, exact):
                agreeing.add(index)
    totals = {index for index, suspect in suspects.items() if is_total(suspect.label)}
    # Beside a total that agrees, the others are those of parts of the table, or of a larger one.
    if agreeing & totals:
        agreeing |= totals
    for index, (label, place, alias) in suspects.items():
        keep, skip = (source.option(key, alias) for key in ("keep", "skip"))
        if index in agreeing:
            source.warn(
                f"{place} ({label!r})",
                f"summarises the others, so it is left out. Give {keep} to keep it, or {skip} to "
                "confirm.",
            )
        elif index in totals:
            raise source.error(
                f"{place} ({label!r})",
                f"is named like a total, but is not the sum of the others. Give {skip} to leave it "
                f"out, or {keep} to keep it.",
            )
        elif index in plain:
            source.warn(
                f"{place} ({label!r})",
                f"is named like a summary, but may not be one, so it is kept. Give {skip} to leave "
                f"it out, or {keep} to confirm.",
            )
    return agreeing


def _is_plain(label: str) -> bool:
    """Returns whether the label says "total" or "average", and nothing else."""
    parts = set(words(_heading(label)))
    return not parts.isdisjoint(_PLAIN) and parts <= _STATISTICS.keys() | _QUALIFIERS


def _agrees(
    lines: Float[np.ndarray, "lines cells"], index: int, left_out: set[int], label: str, exact: bool
) -> bool:
    """Returns whether line `index` is what its label names, over the lines not left out."""
    others = [k for k in range(len(lines)) if k not in left_out]
    if not others or not lines.size:
        return False
    statistics, groups = _statistics(label), [others]
    if others[0] < index < others[-1]:
        # Between "low" and "high", "average" is a model. Only a subtotal stands among its terms.
        statistics, groups = [statistic for statistic in statistics if statistic is np.sum], []
    if np.sum in statistics:
        start = max((k for k in left_out if k < index), default=-1)
        groups.append([k for k in others if start < k < index])
    with np.errstate(all="ignore"):  # cells that hold no number agree with nothing
        return any(
            _matches(lines[index], lines[group], statistic, exact)
            for group in groups
            for statistic in statistics
            if len(group) > 1 or (group and statistic is np.sum and _is_plain(label))
        )


def _matches(
    line: Float[np.ndarray, " cells"],
    terms: Float[np.ndarray, "lines cells"],
    statistic: Statistic,
    exact: bool,
) -> bool:
    """Returns whether `line` is the `statistic` of `terms`, up to the printed rounding."""
    line_unit = last_place(line)
    if not exact:
        line_unit = min(line_unit, 0.1)
    term_unit = 0 if exact else min(line_unit, last_place(terms))
    slack = (line_unit + term_unit * (len(terms) if statistic is np.sum else 1)) / 2
    if statistic in (np.max, np.min):
        slack = 0
    return bool(np.all(np.abs(statistic(terms, axis=0) - line) <= slack * (1 + 1e-9)))
