"""Tables of means: a row for each model and a column for each arm, with or without a header."""

import re
from collections import Counter

import numpy as np
from jaxtyping import Float

from jaxdec.cli.tables.grid import Grid, read_grid
from jaxdec.cli.tables.notation import is_missing, is_number, is_word, number, proven_decimal
from jaxdec.cli.tables.source import Row, Source, any_named, words
from jaxdec.cli.tables.summaries import last_place, without_summaries

_WEIGHT_WORDS = {"prior", "priors", "posterior", "weight", "weights", "probability", "prob"}
_PARAMETERS = {
    *("case", "dose", "label", "level", "param", "parameter", "setting", "state"),
    *("discount", "noise", "scale", "threshold", "temperature", "gap", "size"),
    *("alpha", "beta", "gamma", "delta", "epsilon", "eps", "eta", "theta", "lambda", "mu", "rho"),
    *("sigma", "tau"),
}
_PERCENT_UNIT = re.compile(r"[(\[]\s*(in\s+)?%\s*[)\]]|(^|\s)%$")

_LABEL_HEADINGS = ("model", "model id", "model name", "name", "id", "index", "unnamed 0")
# These almost always head the models' names too, but a model or an arm could be called so.
_LIKELY_HEADINGS = ("models", "scenario", "scenarios", "hypothesis", "hypotheses", "environment")
_SAMPLE_ROWS = 100


def read_means(source: Source) -> dict[str, object]:
    """Returns the arguments of `bernoulli_bandit` that the table holds.

    A header names the arms, and a column of labels names the models.
    """
    grid = read_grid(source, _locate)
    labels = _labels(grid)
    arms = [k for k in grid.columns if k != labels]
    notes = [k for k in arms if grid.header and _is_text(grid, k)]
    if notes == arms:
        # So that the error shows a cell which is no number.
        arms, notes = arms or grid.columns, []
    arms = [k for k in arms if k not in notes]
    cells = [row.cells[k] for row in grid.rows for k in arms]
    # No mean is in the thousands, so any mark is the decimal one.
    marked = "comma" if any("," in cell for cell in cells[:1000]) else "point"
    decimal = source.decimal or proven_decimal(cells) or marked
    means, arms = _without_priors(grid, grid.numbers(arms, decimal), arms)
    means, arms = without_summaries(grid, means, arms, exact=False)
    grid.require((means >= 0) & (means <= 1), arms, decimal, "a mean from 0 to 1", _advice(grid))
    if labels in arms:
        raise ValueError(f"{source.path} has no column of means, besides the one of names.")
    for column in notes:
        skip = grid.option("skip", column)
        grid.warn(column, f"holds text, so it is left out. Give {skip} to confirm.")
    if labels is None:
        _question_first_column(grid, means, arms[0])
    _question_units(grid, arms)
    return {
        "means": means,
        "model_names": None if labels is None else grid.cells(labels),
        "policy_names": None if grid.header is None else [grid.heading(k) for k in arms],
    }


def _labels(grid: Grid) -> int | None:
    """Returns the column that names the models, if there is one."""
    source, first = grid.source, grid.columns[0]
    if source.names is not None:
        return grid.column("names", source.names)
    heading, cells = grid.heading(first), grid.cells(first)
    if not grid.keeps(first):
        if grid.header and (not heading or heads_labels(heading)):
            return first
        if not any(map(is_number, cells)) and not all(map(is_missing, cells)):
            return first
        if is_counted(cells) and int(cells[-1]) > 1:
            return first
        if _likely_heads_labels(heading):
            if all(map(is_number, cells)):
                keep, names = (source.option(key, heading) for key in ("keep", "names"))
                grid.warn(
                    first,
                    f"is read as the models' names. Give {keep} if it is an arm, or {names} to "
                    "confirm.",
                )
            return first
    texts = [k for k in grid.columns if grid.header and _is_text(grid, k)]
    named = [k for k in texts if heads_labels(grid.heading(k))]
    return next(iter(named or texts), None)


def _is_text(grid: Grid, column: int) -> bool:
    """Returns whether a column holds words, and not numbers with units, errors or formulas."""
    cells = grid.cells(column)
    return (
        not any(is_number(cell) or re.match(r"[\d#=]", cell) for cell in cells)
        and any(map(is_word, cells))
        and not grid.keeps(column)
    )


def _without_priors(
    grid: Grid, means: Float[np.ndarray, "models arms"], arms: list[int]
) -> tuple[Float[np.ndarray, "models kept_arms"], list[int]]:
    """Returns the means and their columns, without any column of the models' weights."""
    source, kept = grid.source, list(range(len(arms)))
    for position, column in enumerate(arms):
        heading = grid.heading(column)
        parts = set(words(heading)) - {"model"}
        if not parts or not parts <= _WEIGHT_WORDS or len(kept) == 1:
            continue
        if grid.keeps(column):
            continue
        keep, skip = (source.option(key, heading) for key in ("keep", "skip"))
        # A class of one arm is less likely than an arm with such a name.
        if _sums_to_one(means[:, position]) and len(kept) > 2:
            kept.remove(position)
            grid.warn(
                column,
                "sums to 1, as weights of the models do, so it is left out, and not used as a "
                f"prior. Give {keep} if it is an arm, or {skip} to confirm.",
            )
        else:
            grid.warn(
                column,
                f"is named like weights of the models, but is read as an arm. Give {skip} to "
                f"leave it out, or {keep} to confirm.",
            )
    return means[:, kept], [arms[position] for position in kept]


def _sums_to_one(weights: Float[np.ndarray, " models"]) -> bool:
    """Returns whether the weights sum to one, up to rounding and with or without a total."""
    weights = weights[np.isfinite(weights)]
    slack = len(weights) * min(last_place(weights), 0.01) / 2 + 1e-12
    return any(
        abs(terms.sum() - 1) <= slack for terms in (weights, weights[np.abs(weights - 1) > slack])
    )


def _advice(grid: Grid) -> str:
    names = grid.option("names", grid.columns[0])
    advice = f" Percentages need their % sign. If the first column names the models, give {names}."
    if grid.header:
        advice += " If the file holds counts, name its successes and trials columns."
    return advice


def _question_first_column(
    grid: Grid, means: Float[np.ndarray, "models arms"], column: int
) -> None:
    if means.shape[1] == 1 or grid.keeps(column):
        return
    # Arms named alpha, beta and gamma are alike, so none of them stands out as a parameter.
    named = [k for k in grid.columns if _PARAMETERS.intersection(words(grid.aliases(k)[0])[-1:])]
    if named == [column] or _looks_like_labels(means[:, 0], means[:, 1:].T):
        grid.warn(
            column,
            f"could name the models, but is read as an arm. Give {grid.option('names', column)} "
            f"if it names them, or {grid.option('keep', column)} to confirm.",
        )


def _question_units(grid: Grid, arms: list[int]) -> None:
    for column in arms:
        heading = grid.heading(column)
        if not _PERCENT_UNIT.search(heading) or grid.keeps(column):
            continue
        if grid.separator and not any("%" in cell for cell in grid.cells(column)):
            grid.warn(
                column,
                "is headed as percentages, but is read as fractions of 1. Write the % sign in its "
                f"cells, or give {grid.source.option('keep', heading)} to confirm.",
            )


def heads_labels(cell: str) -> bool:
    """Returns whether `cell` is surely the heading of the models' names."""
    return " ".join(words(cell)) in _LABEL_HEADINGS


def _likely_heads_labels(cell: str) -> bool:
    parts = words(cell)
    if len(parts) == 2 and parts[1] in ("id", "name", "no", "number"):
        return True
    return " ".join(parts) in _LIKELY_HEADINGS


def is_counted(cells: list[str]) -> bool:
    """Returns whether the cells count 0, 1, 2 and so on, or the same from 1."""
    return cells in ([str(start + step) for step in range(len(cells))] for start in (0, 1))


def _looks_like_labels(
    line: Float[np.ndarray, " cells"], others: Float[np.ndarray, "lines cells"]
) -> bool:
    """Returns whether rising numbers stand out, as doses do: by round values or even steps."""
    if len(line) < 2 or not len(others) or not np.all(np.diff(line) > 0):
        return False
    lines = others[:_SAMPLE_ROWS]
    if all(last_place(line) > last_place(values) for values in lines):
        return True
    even = [np.ptp(np.diff(values)) < 1e-12 for values in (line, *lines)]
    return len(line) > 2 and even[0] and not any(even[1:])


def _locate(source: Source, rows: list[Row]) -> tuple[list[Row], bool]:
    """Returns the rows from the table's first on, and whether that one is a header."""
    numeric = [_filled(row) for row in rows[:_SAMPLE_ROWS] if any(map(is_number, row.cells))]
    layouts = Counter(numeric or [_filled(rows[0])])
    # Lines of details above a short table may outnumber its rows, but have fewer cells.
    columns = max(layouts, key=lambda layout: (layouts[layout] * len(layout) ** 2, len(layout)))
    start = next(index for index in range(len(rows)) if _starts(rows[index : index + 2], columns))
    above, table = rows[:start], rows[start:]
    if columns[0] and heads_labels(table[0].cells[0]):
        columns = (0, *columns)  # a column for names, left empty
    if _is_header(source, table, columns):
        return table, True
    if any(len(_filled(row)) > 1 or any(map(is_number, row.cells)) for row in above):
        return rows, False
    for row in above:
        skip = source.option("skip", row.place)
        source.warn(row.place, f"has no means, so it is taken for a title. Give {skip} to confirm.")
    _question_first_row(source, table, columns)
    return table, False


def _filled(row: Row) -> tuple[int, ...]:
    return tuple(column for column, cell in enumerate(row.cells) if cell)


def _starts(pair: list[Row], columns: tuple[int, ...]) -> bool:
    """Returns whether the first of two rows starts the table.

    It must span the columns, save the corner, though a header may leave arms unnamed.
    """
    row, below = pair[0], pair[-1]
    arms = set(columns[1:] or columns)
    if arms.issubset(_filled(row)):
        return True
    return (
        len(row.cells) > columns[-1]
        and any(map(heads_labels, row.cells[: columns[0] + 1]))
        and arms.issubset(_filled(below))
        and any(map(is_number, below.cells))
    )


def _is_header(source: Source, rows: list[Row], columns: tuple[int, ...]) -> bool:
    """Returns whether the first row is a header.

    A row that mixes words and numbers is data, so that a typo never drops a model.
    """
    top, place = rows[0], rows[0].place
    corner, *rest = first = [top.cells[k] for k in columns]
    below = _lines(rows[1:], columns)
    labelled = bool(rest) and not is_number(corner)
    arms = rest if labelled else first
    if all(map(is_word, arms)) or (labelled and heads_labels(corner)):
        return True
    if source.names is not None and any_named((source.names,), tuple(filter(is_word, first))):
        return True
    if not below:
        return False
    labels = [cells[0] for cells in below]
    if not corner and (all(map(is_word, labels)) or is_counted(labels)):
        return True
    as_header, as_model = source.option("header", top.line), source.option("header", 0)
    if is_counted(arms):
        if int(arms[-1]) > 1 or not corner:
            return True
        if arms[0] == "0" and all(set(cells[-1]) & set(".,%") for cells in below):
            raise source.error(
                place,
                f"could be a header or a model. Give {as_header} if it names the arms, or "
                f"{as_model} if it is a model.",
            )
    if labelled and _likely_heads_labels(corner):
        source.warn(
            place,
            f"starts with {corner!r}, so it is read as the header. Give {as_model} if it is a "
            f"model, or {as_header} to confirm.",
        )
        return True
    return False


def _question_first_row(source: Source, rows: list[Row], columns: tuple[int, ...]) -> None:
    """Warns if the first row's numbers could be the names of arms, as doses are."""
    lines = _lines(rows[:_SAMPLE_ROWS], columns)
    if len(lines) < 2 or not all(map(is_number, lines[0][1:])):
        return
    if is_word(lines[0][0]) or _stands_out(lines):
        as_header, as_model = source.option("header", rows[0].line), source.option("header", 0)
        source.warn(
            rows[0].place,
            f"has no header above it, and is read as a model. Give {as_header} if its numbers name "
            f"the arms, or {as_model} to confirm.",
        )


def _lines(rows: list[Row], columns: tuple[int, ...]) -> list[list[str]]:
    return [[row.cells[k] for k in columns] for row in rows if len(row.cells) > columns[-1]]


def _stands_out(lines: list[list[str]]) -> bool:
    values = np.array(
        [[number(cell.replace(",", "."), "point") for cell in cells] for cells in lines], float
    )
    return bool(np.isfinite(values).all()) and _looks_like_labels(values[0], values[1:])
