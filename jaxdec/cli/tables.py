"""Tables of means and of counts."""

import csv
import io
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxdec.cli.files import read_text
from jaxdec.core import checks

_MISSING = ("", "na", "n/a", "#n/a", "null", "none", "-", "?")
_LABEL_HEADINGS = ("", "model", "model_id", "model_name", "name", "id", "index", "unnamed:_0")
_OTHER_SEPARATORS = {";": "semicolons", "\t": "tabs", "|": "bars"}


class _Row(NamedTuple):
    line: int
    cells: list[str]


def read_means(path: Path, names: str | None) -> dict[str, Any]:
    """A row for each model. A header names the arms, and a column of labels names the models."""
    rows = _rows(path)
    header = rows.pop(0).cells if _has_header(path, rows) else None
    _require_data(path, rows)
    if names is not None:
        labels: int | None = _column(path, "names", names, header)
    elif header is not None and _heads_labels(header[0]):
        labels = 0
    else:
        labels = 0 if all(_is_word(row.cells[0]) for row in rows) else None
    arms = [column for column in range(len(rows[0].cells)) if column != labels]
    if not arms:
        _refuse_other_separator(path, rows[0])
        raise ValueError(f"{path} has no column of numbers. Separate the means with commas.")
    advice = " If the file holds counts, name its successes and trials columns."
    return {
        "means": _numbers(path, rows, arms, header, 1, "a mean from 0 to 1", advice),
        "model_names": None if labels is None else [row.cells[labels] for row in rows],
        "policy_names": None if header is None else [header[column] for column in arms],
    }


def read_counts(path: Path, successes: str, trials: str, names: str | None) -> dict[str, Any]:
    """A header, and a row for each arm."""
    first, *rows = _rows(path)
    header = first.cells
    if len(header) == 1:
        _refuse_other_separator(path, first)
    _require_data(path, rows)
    columns = [
        _column(path, "successes", successes, header),
        _column(path, "trials", trials, header),
    ]
    counts = _numbers(path, rows, columns, header, math.inf, "a count of at least 0")
    for row, (won, tried) in zip(rows, counts, strict=True):
        if won % 1 or tried % 1:
            raise ValueError(
                f"{path}, line {row.line} has {won:g} of {tried:g}, but counts must be whole "
                "numbers. Use counts, not rates, written without thousands separators."
            )
        if won > tried:
            raise ValueError(
                f"{path}, line {row.line}: successes ({successes!r}) is {won:g}, more than trials "
                f"({trials!r}), {tried:g}. Check that the columns are not swapped."
            )
    if len(rows) > 3 and counts[-1, 1] > 0 and np.all(2 * counts[-1] == counts.sum(axis=0)):
        raise ValueError(
            f"{path}, line {rows[-1].line} is the total of the rows above it. Remove it, or move "
            "it up if it really is an arm."
        )
    labels = None if names is None else _column(path, "names", names, header)
    return {
        "successes": counts[:, 0],
        "trials": counts[:, 1],
        "policy_names": None if labels is None else [row.cells[labels] for row in rows],
    }


def _rows(path: Path) -> list[_Row]:
    """The rows that hold anything, without the empty columns that spreadsheets append."""
    separator = "\t" if path.suffix.lower() == ".tsv" else ","
    text = io.StringIO(read_text(path))
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True, strict=True)
    rows, line = [], 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                rows.append(_Row(line, [cell.strip() for cell in cells]))
            line = reader.line_num + 1
    except csv.Error as error:
        _refuse_other_separator(path, _Row(1, [text.getvalue().partition("\n")[0]]))
        raise ValueError(
            f"{path}, line {line}: {error}. Check the quotes, and that the file is complete."
        ) from None
    _require_data(path, rows)
    for row in rows:
        if len(row.cells) != len(rows[0].cells):
            _refuse_other_separator(path, rows[0])
            raise ValueError(
                f"{path}, line {row.line} has {len(row.cells)} columns, but line {rows[0].line} "
                f"has {len(rows[0].cells)}. Give every row the same columns, and remove titles, "
                "comments and rows that were cut short."
            )
    while not any(row.cells[-1] for row in rows):
        for row in rows:
            row.cells.pop()
    return rows


def _require_data(path: Path, rows: list[_Row]) -> None:
    if not rows:
        raise ValueError(f"{path} is empty: it has no rows of numbers, separated by commas.")


def _refuse_other_separator(path: Path, row: _Row) -> None:
    for mark, name in _OTHER_SEPARATORS.items():
        if any(mark in cell for cell in row.cells):
            raise ValueError(
                f"{path}, line {row.line} is separated by {name}. Save it with commas as the "
                "separator and a point for decimals, or as a tab-separated .tsv file."
            )


def _has_header(path: Path, rows: list[_Row]) -> bool:
    """A row that mixes words and numbers is data, so that a typo never drops a model."""
    first = rows[0].cells
    if len(first) == 1:
        _refuse_other_separator(path, rows[0])
    arms = first[1:] if len(first) > 1 and _number(first[0]) is None else first
    if all(map(_is_word, arms)) or (arms is not first and first[0] and _heads_labels(first[0])):
        return True
    counted = [[str(start + step) for step in range(len(arms))] for start in (0, 1)]
    if arms not in counted or len(rows) == 1:
        return False
    if int(arms[-1]) > 1 or not first[0]:
        return True
    if arms in (["0"], ["0", "1"]) and all("." in row.cells[-1] for row in rows[1:]):
        raise ValueError(
            f"{path}, line {rows[0].line} could be a header or a model. Give the arms names, or "
            "write the model's means as 0.0 and 1.0."
        )
    return False


def _heads_labels(cell: str) -> bool:
    return cell.lower().replace(" ", "_") in _LABEL_HEADINGS


def _column(path: Path, argument: str, name: str, header: list[str] | None) -> int:
    if header is None:
        raise ValueError(f"{argument} is {name!r}, but {path} has no header. Add one.")
    if header.count(name) > 1:
        raise ValueError(f"{argument} is {name!r}, which names several columns. Rename the others.")
    return header.index(checks.choice(f"{path}: the {argument} column", name, header))


def _numbers(
    path: Path,
    rows: list[_Row],
    columns: list[int],
    header: list[str] | None,
    most: float,
    wanted: str,
    advice: str = "",
) -> np.ndarray:
    values = np.array([[_number(row.cells[column]) for column in columns] for row in rows], float)
    good = np.isfinite(values) & (values >= 0) & (values <= most)
    if good.all():
        return values
    index, position = np.argwhere(~good)[0]
    row, column = rows[index], columns[position]
    _refuse_other_separator(path, _Row(row.line, [row.cells[column]]))
    name = repr(header[column]) if header else column + 1
    raise ValueError(
        f"{path}, line {row.line}, column {name} is {row.cells[column]!r:.60}, but must be "
        f"{wanted}, written as a plain number.{advice if header else ''}"
    )


def _number(cell: str) -> float | None:
    try:
        return float(cell)
    except ValueError:
        return None


def _is_word(cell: str) -> bool:
    """Text that is not a number, a missing value or a mangled number such as "0,5" or "50%"."""
    return _number(cell) is None and cell.lower() not in _MISSING and any(map(str.isalpha, cell))
