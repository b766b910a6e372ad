"""Tables of counts: a header, and a row for each arm."""

from collections import Counter
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxdec.cli.files import unread_format
from jaxdec.cli.tables.grid import Grid, read_grid
from jaxdec.cli.tables.notation import (
    MARKS,
    OTHER,
    is_missing_label,
    is_number,
    number,
    proven_decimal,
)
from jaxdec.cli.tables.source import Row, Source, any_named
from jaxdec.cli.tables.summaries import without_summaries

# With the heaviest prior, this stays within what `beta_bernoulli` takes.
_MAX_TRIALS = 1e11


class NamedArms(NamedTuple):
    successes: Float[np.ndarray, " arms"]
    trials: Float[np.ndarray, " arms"]
    names: list[str]


def read_counts(source: Source) -> dict[str, object]:
    """Returns the arguments of `from_counts` that the table holds."""
    _, counts, names = _read(source)
    return {"successes": counts[:, 0], "trials": counts[:, 1], "policy_names": names}


def read_arms(source: Source) -> NamedArms:
    """Returns the table's counts, with a different name for each arm."""
    try:
        rows, counts, given = _read(source)
    except ValueError:
        if unread_format(source.path):
            raise ValueError(
                f"{source.path} is in a format that is not read as a table of counts. Save it as "
                ".csv or .xlsx."
            ) from None
        raise
    if (most := counts[:, 1].max()) > _MAX_TRIALS:
        raise source.error(
            rows[counts[:, 1].argmax()].place,
            f"has {most:,.0f} trials, but an arm may have at most 1e11. Check the column.",
        )
    names = [name or f"arm {k}" for k, name in enumerate(given or [""] * len(rows))]
    uses = Counter(names)
    repeated = [k for k, name in enumerate(names) if uses[name] > 1]
    if repeated:
        source.warn(
            rows[repeated[0]].place,
            f"shares the name {names[repeated[0]]!r:.60} with another row. Such rows stay separate "
            "arms, with their numbers added to their names. If they are one arm, add them up.",
        )
    for k in repeated:
        while names[k] in uses:
            names[k] += f" (arm {k})"
    return NamedArms(counts[:, 0], counts[:, 1], names)


def _read(source: Source) -> tuple[list[Row], Float[np.ndarray, "arms 2"], list[str] | None]:
    """Returns the arms' rows, their successes and trials, and their names if asked for."""
    if source.successes is None or source.trials is None:
        missing = "successes" if source.successes is None else "trials"
        raise ValueError(f"{missing} is missing. Counts need the names of both columns.")
    grid = read_grid(source, _locate)
    columns = [grid.column("successes", source.successes), grid.column("trials", source.trials)]
    labels = None if source.names is None else grid.column("names", source.names)
    decimal = source.decimal or _decimal(grid, columns)
    counts, _ = without_summaries(grid, grid.numbers(columns, decimal), columns, exact=True)
    rates = np.array([["%" in row.cells[k] for k in columns] for row in grid.rows])
    good = np.isfinite(counts) & (counts >= 0) & ~rates
    grid.require(good, columns, decimal, "a count of at least 0")
    for row, (won, tried) in zip(grid.rows, counts, strict=True):
        if won % 1 or tried % 1:
            raise source.error(
                row.place,
                f"has {won:g} of {tried:g}, but counts must be whole numbers. Use counts, not "
                f"rates, or leave the row out with {source.option('skip', row.place)}.",
            )
        if won > tried:
            raise ValueError(
                f"{source.path}, {row.place}: successes ({source.successes!r}) is {won:g}, more "
                f"than trials ({source.trials!r}), {tried:g}. Check that the columns are not "
                "swapped."
            )
    _question_unnamed_total(grid, counts)
    return grid.rows, counts, None if labels is None else _names(grid, labels)


def _names(grid: Grid, column: int) -> list[str]:
    """Returns the arms' names. Grouping a log by arm gives a row "NA" for the trials with none."""
    source, names = grid.source, grid.cells(column)
    for row, name in zip(grid.rows, names, strict=True):
        if name and is_missing_label(name) and not source.keeps(name, row.place):
            skip, keep = source.option("skip", row.place), source.option("keep", name)
            raise source.error(
                row.place,
                f"is named {name!r}, which may stand for trials of no known arm. Give {skip} to "
                f"leave it out, or {keep} if it is an arm.",
            )
    return names


def _locate(source: Source, rows: list[Row]) -> tuple[list[Row], bool]:
    """Returns the rows from the table's first on, and whether that one is a header.

    The header is the first row that names both columns, or else the fullest row of words.
    """
    asked = [name for name in (source.successes, source.trials) if name is not None]
    for start, row in enumerate(rows):
        if all(any_named((name,), tuple(row.cells)) for name in asked):
            return rows[start:], True
    wordy = [index for index, row in enumerate(rows) if not any(map(is_number, row.cells))]
    start = max(wordy, key=lambda index: sum(map(bool, rows[index].cells)), default=0)
    # Rows of numbers above it are data, whose columns can be named only by their places.
    data = any(sum(map(is_number, row.cells)) > 1 for row in rows[: start + 1])
    return (rows, False) if data else (rows[start:], True)


def _decimal(grid: Grid, columns: list[int]) -> str:
    """Returns the decimal mark, which says whether 12.000 is twelve or twelve thousand."""
    source, usual = grid.source, "comma" if grid.separator == ";" else "point"
    if proven := proven_decimal([cell for k in columns for cell in grid.cells(k)]):
        return proven
    doubtful = [
        (row, k)
        for row in grid.rows
        for k in columns
        if number(row.cells[k], "point") != number(row.cells[k], "comma")
        and not row.cells[k].isalpha()  # NaN differs from itself
    ]
    marked = [(row, k) for row, k in doubtful if MARKS[usual] in row.cells[k]]
    if not doubtful or (not marked and grid.separator == ","):
        return usual
    row, column = (marked or doubtful)[0]
    cell, place = row.cells[column], f"{row.place}, {grid.place(column)}"
    this, that = (
        f"{number(cell, mark):.15g} with {source.option('decimal', mark)}"
        for mark in (usual, OTHER[usual])
    )
    # A column that is printed with three decimals has them in every cell.
    printed = (text for k in {k for _, k in marked} for text in grid.cells(k))
    if not all(text.endswith(f"{MARKS[usual]}000") for text in printed):
        raise source.error(
            place,
            f"is {cell!r}, which reads as {this}, and as {that}. Counts must be whole numbers: "
            "give the option that fits.",
        )
    if all(row.cells[k].endswith("000") for row, k in doubtful):
        source.warn(place, f"is {cell!r}, and is read as {this}. It would be {that}.")
    return usual


def _question_unnamed_total(grid: Grid, counts: Float[np.ndarray, "arms 2"]) -> None:
    """Warns of, or refuses, a row that is the sum of the others but is not labelled so."""
    if len(counts) < 3:
        return
    source, totals = grid.source, np.all(2 * counts == counts.sum(axis=0), axis=1)
    # With one arm played besides, two rows are equal, and neither is the total.
    if totals.sum() != 1:
        return
    row = grid.rows[totals.argmax()]
    if source.keeps(row.place, *row.cells):
        return
    skip, keep = (source.option(key, row.place) for key in ("skip", "keep"))
    doubt = (
        f"is the total of the other rows. Give {skip} to leave it out, or {keep} if it is an arm."
    )
    if len(counts) > 3 and totals[-1]:
        raise source.error(row.place, doubt)
    source.warn(row.place, f"{doubt} It is read as an arm.")
