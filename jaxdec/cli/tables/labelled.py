"""Tables of labelled rows: a header, a column of labels, and numeric or categorical features."""

import itertools
import re
import sys
from collections import Counter

import numpy as np
from jaxtyping import Float

from jaxdec.cli.tables.grid import Grid, read_grid
from jaxdec.cli.tables.means import heads_labels, is_counted
from jaxdec.cli.tables.notation import (
    is_missing,
    is_missing_label,
    is_number,
    number,
    proven_decimal,
)
from jaxdec.cli.tables.source import Row, Source, any_named, folded, words
from jaxdec.cli.tables.summaries import is_total, may_summarise
from jaxdec.core import checks

# A column of text with more values than this, and than half its rows, names the rows instead.
_FEW_CATEGORIES = 20
_SAMPLE_ROWS = 100
_INDEX_HEADINGS = ("row", "rowid", "rownames", "level0", "no", "idx")
# Row numbers rise in at least this share of the rows, even where tables were joined.
_RISING_SHARE = 0.9
# A text in no more than this share of the rows may name a total, and not a category.
_RARE_SHARE = 0.01
_WITH_UNIT = re.compile(r"-?[$€£¥]\s?[\d.,]+|-?[\d.,]+\s?\D+")


def read_labelled(source: Source) -> dict[str, object]:
    """Returns the arguments of `classification` that the table holds."""
    assert source.labels is not None
    grid = read_grid(source, _locate, named_rows=False)
    labels = grid.column("labels", source.labels)
    for row in grid.rows:
        if grid.header is not None and row.cells == grid.header.cells:
            remedy = source.option("skip", row.place)
            raise source.error(row.place, f"repeats the header. Leave it out with {remedy}.")
    _refuse_totals(grid, labels)
    categorical = {grid.column("categorical", name) for name in source.categorical}
    columns = [k for k in grid.columns if k != labels and not _numbers_rows(grid, k)]
    if not columns:
        raise ValueError(f"{source.path} has labels alone. Give it a column of features.")
    decimal = source.decimal or _decimal(grid, [k for k in columns if k not in categorical])
    numeric = [k for k in columns if k not in categorical and _is_numeric(grid.cells(k))]
    levels = {k: _levels(grid, k, k in categorical) for k in columns if k not in numeric}
    width = 2 * len(numeric) + sum(map(len, levels.values()))
    checks.memory(str(source.path), 40.0 * width * len(grid.rows), "Use fewer rows or categories.")
    blocks = [
        np.array(grid.cells(k))[:, None] == levels[k] if k in levels else _numbers(grid, k, decimal)
        for k in columns
    ]
    named = _labels(grid, labels, decimal)
    print(
        f"Read {len(named):,} rows with {len(set(named)):,} labels, and {len(numeric):,} numeric "
        f"and {len(levels):,} categorical columns.",
        file=sys.stderr,
    )
    return {"features": np.hstack(blocks), "labels": named}


def _locate(source: Source, rows: list[Row]) -> tuple[list[Row], bool]:
    """Returns the rows from the table's first on, and whether that one is a header.

    The table starts at the first row that spans its columns. That row is data if the labels'
    column is given by its place, and the row is like those below it.
    """
    sample = rows[:_SAMPLE_ROWS]
    filled = [sum(map(bool, row.cells)) for row in sample]
    start = next(
        index
        for index, count in enumerate(filled)
        if count >= max(filled) - 1 and count >= min(2, max(filled))
    )
    top, below = rows[start], sample[start + 1 :]
    is_named = any_named((source.labels or "",), tuple(top.cells))
    recurs = any(a == b != "" for row in below for a, b in zip(top.cells, row.cells, strict=False))
    return rows[start:], is_named or not (recurs or any(map(is_number, top.cells)))


def _numbers_rows(grid: Grid, column: int) -> bool:
    """Whether the column only counts the rows. In a sorted table it would give the labels away."""
    cells = grid.cells(column)
    is_index = is_counted(cells) or (_heads_index(grid, column) and _are_row_numbers(cells))
    if not is_index or grid.keeps(column):
        return False
    skip, keep = grid.option("skip", column), grid.option("keep", column)
    doubt = f"counts the rows, so it is left out. Give {skip} to confirm, or else {keep}."
    grid.warn(column, doubt)
    return True


def _heads_index(grid: Grid, column: int) -> bool:
    """Whether the heading is one that pandas, R or a person gives to the rows' numbers."""
    heading = grid.heading(column)
    is_unnamed = not words(heading) or words(heading)[0] == "unnamed"
    is_unnamed |= column == 0 and heading in ("X", "...1")  # what R calls a column with no name
    is_named_so = heads_labels(heading) or folded(heading) in _INDEX_HEADINGS
    return grid.header is not None and (is_unnamed or is_named_so or words(heading)[-1] == "id")


def _are_row_numbers(cells: list[str]) -> bool:
    """Whether they are whole numbers that differ, or that count up again in each joined table."""
    if not all(map(str.isdecimal, cells)):
        return False
    rises = sum(int(earlier) < int(later) for earlier, later in itertools.pairwise(cells))
    return len(set(cells)) == len(cells) or rises >= _RISING_SHARE * len(cells)


def _refuse_totals(grid: Grid, labels: int) -> None:
    """A total's numbers would become a row's features, and its name a label or a category."""
    for column in grid.columns:
        for cell, count in Counter(grid.cells(column)).items():
            is_lone_label = column == labels and count == 1 and may_summarise(cell)
            if is_lone_label or (count <= _RARE_SHARE * len(grid.rows) + 1 and is_total(cell)):
                place = grid.rows[grid.cells(column).index(cell)].place
                skip, keep = grid.source.option("skip", place), grid.source.option("keep", cell)
                if not grid.source.keeps(cell, place):
                    raise grid.source.error(
                        f"{place} ({cell!r})",
                        f"is named like a summary. Give {skip} to drop it, or else {keep}.",
                    )


def _decimal(grid: Grid, columns: list[int]) -> str:
    marked = {cell: k for k in columns for cell in grid.cells(k) if "." in cell or "," in cell}
    if proven := proven_decimal(list(marked)):
        return proven
    unclear = next(filter(is_number, marked), None)
    if unclear is not None and (grid.separator == ";" or "," in unclear):
        remedy = " or ".join(grid.source.option("decimal", mark) for mark in ("point", "comma"))
        raise grid.source.error(
            grid.place(marked[unclear]), f"has {unclear!r}, whose mark is unclear. Give {remedy}."
        )
    return "point"


def _is_numeric(cells: list[str]) -> bool:
    """Whether most of what the cells hold is numbers, so that any other text is a mistake."""
    given = {cell: count for cell, count in Counter(cells).items() if not is_missing(cell)}
    return 2 * sum(count for cell, count in given.items() if is_number(cell)) > sum(given.values())


def _numbers(grid: Grid, column: int, decimal: str) -> Float[np.ndarray, "rows features"]:
    """Returns the column. If it has gaps, they get its mean, and a second feature marks them."""
    cells = grid.cells(column)
    parsed = {cell: number(cell, decimal) for cell in set(cells)}
    values = np.array([[parsed[cell]] for cell in cells], float)
    gaps = np.array([[is_missing(cell) or cell.lower() == "nan"] for cell in cells])
    remedy = grid.option("categorical", column)
    advice = f" If the column holds categories, give {remedy}."
    grid.require(np.isfinite(values) | gaps, [column], decimal, "a finite number", advice)
    if not gaps.any():
        return values
    grid.warn(
        column,
        f"lacks {gaps.sum():,} of its numbers, first in {grid.rows[gaps.argmax()].place}. Each "
        "gets the column's mean, and a feature that marks it as missing.",
    )
    return np.hstack([np.where(gaps, 0 if gaps.all() else values[~gaps].mean(), values), gaps])


def _levels(grid: Grid, column: int, is_asked: bool) -> list[str]:
    levels = sorted(set(grid.cells(column)))
    if is_asked:
        return levels
    skip, use = (grid.option(k, column) for k in ("skip", "categorical"))
    if len(levels) > max(_FEW_CATEGORIES, len(grid.rows) / 2):
        raise grid.source.error(
            grid.place(column),
            f"has {len(levels):,} different texts, such as {levels[-1]!r:.40}, so it is neither "
            f"numbers nor categories. Make it plain numbers, or give {skip} or {use}.",
        )
    if 2 * sum(map(bool, map(_WITH_UNIT.fullmatch, levels))) > len(levels):
        grid.warn(
            column,
            f"has texts such as {levels[-1]!r:.40}, so it is read as categories. If they are "
            f"amounts, remove their units. Otherwise give {use} to confirm.",
        )
    _question_spellings(grid, column, levels)
    return levels


def _labels(grid: Grid, column: int, decimal: str) -> list[str] | list[int]:
    cells = grid.cells(column)
    for cell in dict.fromkeys(cells):
        if is_missing_label(cell) and not (cell and grid.source.keeps(cell)):
            place = grid.rows[cells.index(cell)].place
            skip, keep = grid.source.option("skip", place), grid.source.option("keep", cell)
            doubt = f" If {cell!r} is a label, give {keep}." if cell else ""
            raise grid.source.error(
                place, f"has no label. Fill it in, or leave it out with {skip}.{doubt}"
            )
    parsed = {cell: number(cell, decimal) for cell in set(cells)}
    whole = {cell: int(x) for cell, x in parsed.items() if x is not None and x.is_integer()}
    if len(whole) == len(parsed) and max(map(abs, whole.values())) < 2**53:
        return [whole[cell] for cell in cells]  # so that 2 and 2.0 agree, and 10 follows 9
    _question_spellings(grid, column, sorted(parsed))
    return cells


def _question_spellings(grid: Grid, column: int, values: list[str]) -> None:
    """Warns of the first two values that differ only in case, spacing or a final full stop."""
    spellings: dict[str, str] = {}
    for value in values:
        if (other := spellings.setdefault(folded(value).rstrip("."), value)) != value:
            doubt = f"has both {other!r} and {value!r}, which count as different values."
            grid.warn(column, doubt)
            return
