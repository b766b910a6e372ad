"""Tables of means: a row for each model, and a column for each arm."""

import re

import numpy as np
from jaxtyping import Float

from jaxdec.cli.tables import headers
from jaxdec.cli.tables.grid import Grid, read_grid
from jaxdec.cli.tables.notation import is_missing, is_number, is_word, proven_decimal
from jaxdec.cli.tables.source import Source, words
from jaxdec.cli.tables.summaries import last_place, without_summaries

_WEIGHT_WORDS = {"prior", "priors", "posterior", "weight", "weights", "probability", "prob"}
_PARAMETERS = {
    *("case", "dose", "label", "level", "param", "parameter", "setting", "state"),
    *("discount", "noise", "scale", "threshold", "temperature", "gap", "size"),
    *("alpha", "beta", "gamma", "delta", "epsilon", "eps", "eta", "theta", "lambda", "mu", "rho"),
    *("sigma", "tau"),
}
_PERCENT_UNIT = re.compile(r"[(\[]\s*(in\s+)?%\s*[)\]]|(^|\s)%$")


def read_means(source: Source) -> dict[str, object]:
    """Returns the arguments of `bernoulli_bandit` that the table holds.

    A header names the arms, and a column of labels names the models.
    """
    grid = read_grid(source, headers.locate)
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
        if grid.header and (not heading or headers.heads_labels(heading)):
            return first
        if not any(map(is_number, cells)) and not all(map(is_missing, cells)):
            return first
        if headers.is_counted(cells) and int(cells[-1]) > 1:
            return first
        if headers.likely_heads_labels(heading):
            if all(map(is_number, cells)):
                keep, names = (source.option(key, heading) for key in ("keep", "names"))
                grid.warn(
                    first,
                    f"is read as the models' names. Give {keep} if it is an arm, or {names} to "
                    "confirm.",
                )
            return first
    texts = [k for k in grid.columns if grid.header and _is_text(grid, k)]
    named = [k for k in texts if headers.heads_labels(grid.heading(k))]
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
    if named == [column] or headers.looks_like_labels(means[:, 0], means[:, 1:].T):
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
