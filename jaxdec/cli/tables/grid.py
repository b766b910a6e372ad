"""A table's header and rows, without what stands above them or was asked to be left out."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from jaxdec.cli.tables.notation import OTHER, is_number, number
from jaxdec.cli.tables.rows import read_rows
from jaxdec.cli.tables.source import Row, Source, any_named, folded
from jaxdec.core import checks

# From a file's rows to those from the table's first on, and whether that one is a header.
Locator = Callable[[Source, list[Row]], tuple[list[Row], bool]]


@dataclass
class Grid:
    """The cells of a table, as text.

    Attributes:
        separator: The character between cells, or None for a workbook.
        columns: The columns in use, by their positions in the file.
    """

    source: Source
    separator: str | None
    header: Row | None
    rows: list[Row]
    columns: list[int]

    def heading(self, column: int) -> str:
        return self.header.cells[column] if self.header else ""

    def aliases(self, column: int) -> tuple[str, str]:
        """Returns the names that an option may use for a column. The first suits messages."""
        place = f"column {column + 1}"
        return self.heading(column) or place, place

    def keeps(self, column: int) -> bool:
        return self.source.keeps(*self.aliases(column))

    def option(self, key: str, column: int) -> str:
        """Returns the option that names this column, as the user would write it."""
        return self.source.option(key, self.aliases(column)[0])

    def warn(self, column: int, doubt: str) -> None:
        self.source.warn(self.place(column), doubt)

    def place(self, column: int) -> str:
        return f"column {self.heading(column) or column + 1!r:.60}"

    def cells(self, column: int) -> list[str]:
        return [row.cells[column] for row in self.rows]

    def column(self, key: str, name: str) -> int:
        """Returns the column that the option `key` names."""
        found = [k for k in self.columns if self.header and self.heading(k) == name] or [
            k for k in self.columns if any_named((name,), self.aliases(k))
        ]
        if len(found) > 1:
            raise ValueError(
                f"{key} is {name!r}, which names several columns. Rename the others, or give its "
                f"place, as in {self.source.option(key, self.aliases(found[0])[1])}."
            )
        if not found and self.header is None:
            raise ValueError(
                f"{key} is {name!r}, but {self.source.path} has no header. Add one, or give a "
                f"place, as in {self.source.option(key, 'column 1')}."
            )
        if not found:
            headings = [self.heading(k) for k in self.columns]
            checks.choice(f"{self.source.path}: the {key} column", name, headings)
        return found[0]

    def numbers(self, columns: list[int], decimal: str) -> Float[np.ndarray, "rows columns"]:
        """Returns the numbers in `columns`, with NaN where a cell holds none."""
        values = [[number(row.cells[k], decimal) for k in columns] for row in self.rows]
        return np.array(values, float)

    def require(
        self,
        good: Bool[np.ndarray, "rows columns"],
        columns: list[int],
        decimal: str,
        wanted: str,
        advice: str = "",
    ) -> None:
        """Refuses the first cell that is not `good`, with the likeliest remedy."""
        if good.all():
            return
        index, position = np.argwhere(~good)[0]
        row, column, option = self.rows[index], columns[position], self.source.option
        cell = row.cells[column]
        if cell.startswith("="):
            remedy = "Save the file from a spreadsheet program, which stores formulas' results."
        elif is_number(cell) and number(cell, decimal) is None:
            remedy = f"The table is read with a decimal {decimal}, and this has a {OTHER[decimal]}."
        elif len(parts := cell.split()) > 1 and all(map(is_number, parts)):
            remedy = "Separate the cells with commas, semicolons or tabs, and not with spaces."
        else:
            remedy = f"Correct it, or leave its row out with {option('skip', row.place)}"
            if not good[:, position].any() and len(self.rows) > 1:
                remedy += f" or its column with {self.option('skip', column)}"
            if index == 0 and (self.header is None or not any(map(is_number, row.cells))):
                remedy += f". If that line is the header, give {option('header', row.line)}"
            remedy += f".{advice}"
        raise self.source.error(
            f"{row.place}, {self.place(column)}", f"is {cell!r:.60}, but must be {wanted}. {remedy}"
        )


def read_grid(source: Source, locate: Locator, *, named_rows: bool = True) -> Grid:
    """Reads the table, which `locate` finds unless the user has named the header's line.

    Without `named_rows`, text in a row is data, and `skip` finds a row only by its line.
    """
    rows, separator = read_rows(source)
    _require_rows(source, rows)
    _require_names(source, rows)
    rows = [row for row in rows if not (source.skip and any_named(source.skip, (row.place,)))]
    _require_rows(source, rows)
    if source.header is None:
        rows, headed = locate(source, rows)
    else:
        rows, headed = [row for row in rows if row.line >= source.header], source.header > 0
        if headed and (not rows or rows[0].line != source.header):
            raise ValueError(
                f"header is {source.header}, but that line of {source.path} is empty or left out. "
                "Give the header's line, counted from 1, or 0 if there is none."
            )
    header, rows = (rows[0], rows[1:]) if headed else (None, rows)
    rows = [row for row in rows if not (named_rows and _is_skipped(source, row))]
    _require_rows(source, rows)
    whole = [header, *rows] if header else rows
    width = _common_width(source, whole)
    grid = Grid(source, separator, header, rows, [])
    grid.columns = [
        column
        for column in range(width)
        if any(row.cells[column] for row in whole)
        and not any_named(source.skip, grid.aliases(column))
    ]
    if not grid.columns:
        raise ValueError(f"skip leaves no column of {source.path}. Leave out less.")
    return grid


def _require_rows(source: Source, rows: list[Row]) -> None:
    if not rows:
        raise ValueError(f"{source.path} is empty: it has no rows of numbers.")


def _require_names(source: Source, rows: list[Row]) -> None:
    """Refuses a name in `skip` or `keep` that the file lacks, since it is likely misspelt."""
    if not (source.skip or source.keep):
        return
    names = {cell for row in rows for cell in row.cells}
    places = [f"column {k + 1}" for k in range(max(len(row.cells) for row in rows))]
    known = {folded(name) for name in (*names, *places, *(row.place for row in rows))} - {""}
    for key, asked in (("skip", source.skip), ("keep", source.keep)):
        for name in asked:
            if folded(name) not in known:
                raise ValueError(
                    f"{key} is {name!r}, but nothing in {source.path} has that name. Give a name, "
                    f"or a place such as 'line 5' or 'column 2'.{checks.hint(name, sorted(names))}"
                )


def _is_skipped(source: Source, row: Row) -> bool:
    """Returns whether `skip` names the row. A number could be any row's value, and names none."""
    return bool(source.skip) and any_named(
        source.skip, tuple(cell for cell in row.cells if not is_number(cell))
    )


def _common_width(source: Source, rows: list[Row]) -> int:
    """Returns the number of columns.

    Rows may differ by empty cells at the end, where that cannot hide a shifted cell.
    """
    if all(len(row.cells) == len(rows[0].cells) for row in rows):
        return len(rows[0].cells)
    extents = [max(k for k, cell in enumerate(row.cells, 1) if cell) for row in rows]
    width, lengths = extents[0], {len(row.cells) for row in rows[1:]}
    if len(set(extents)) == 1 or (len(lengths) == 1 and max(extents) == width <= min(lengths)):
        return width
    row = next(row for row in rows if len(row.cells) != len(rows[0].cells))
    split = any(re.fullmatch(r"\d{3}", cell) for cell in row.cells[width - 1 :])
    remedy = "Put numbers with commas in quotes" if split else "Give every row the same columns"
    raise source.error(
        row.place,
        f"has {len(row.cells)} columns, but {rows[0].place} has {len(rows[0].cells)}. {remedy}, "
        f"or leave out a note with {source.option('skip', row.place)}.",
    )
