"""`jaxdec plot`, and the table and figures that show any runs."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

import jaxdec as jd
from jaxdec.cli.options import Plot
from jaxdec.cli.output import paragraph, table
from jaxdec.core import checks
from jaxdec.core.text import printable
from jaxdec.models.misfit.base import FALSE_ALARM_RATE
from jaxdec.plots.learning import draw_learning
from jaxdec.results.runs import Runs
from jaxdec.results.summary import (
    CONFIDENCE,
    ByClass,
    Curve,
    by_class,
    missing_note,
    seed_counts,
    summarise,
)
from jaxdec.storage.files import replacing

_DOTS_PER_INCH = 300
_CERTIFIED_NOTE = (
    '"Certified" speaks of the solves alone: the round\'s game was solved accurately. It does not '
    "say that the class holds the truth."
)
_REJECTIONS_NOTE = (
    "The truth was given apart from the class, so each seed tested the class against its data. By "
    f"chance, at most one seed in {1 / FALSE_ALARM_RATE:,.0f} would reject it. If more did, widen "
    "the class. Only what was played is tested, so a class that passes may still be wrong."
)


def plot(options: Plot) -> None:
    stored = by_class(jd.load(options.directory, partial=options.partial))
    print_tables(stored)
    path = options.out or options.directory / f"{options.field}.png"
    save_plot(stored, path, options.field, options.width, options.bands)


def save_plot(
    stored: ByClass, path: Path, field: str, width: float | None = None, bands: bool | None = None
) -> None:
    """Saves a figure with a panel for each class, showing the learners that recorded `field`."""
    having = {
        title: {n: runs for n, runs in named.items() if getattr(runs, field, None) is not None}
        or named
        for title, named in stored.items()
    }
    figure, path = Figure(), _with_format(path)
    draw_learning(having, field, None, bands, width, figure)
    save_figure(figure, path)
    print(f"Saved the plot as {path}")


def save_figure(figure: Figure, path: Path) -> None:
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=_DOTS_PER_INCH)


def plot_path(path: Path) -> Path:
    """Returns the path at which to save a plot, checked before the work that it will show."""
    if not path.parent.is_dir():
        raise ValueError(f"--plot is {str(path)!r}, but its directory does not exist. Create it.")
    path = _with_format(path)
    formats = list(FigureCanvasBase.get_supported_filetypes())
    checks.choice("--plot's format", path.suffix[1:].lower(), formats)
    return path


def _with_format(plot: Path) -> Path:
    """Returns the path, with .png added if it has no suffix."""
    return plot if plot.suffix else plot.with_suffix(".png")


def print_tables(stored: ByClass) -> None:
    """Prints for each class a table of its learners' results in the last round, with notes."""
    for title, results in stored.items():
        if title is not None:
            print(f"\n{printable(title)}\n")
        fields = {"regret": "regret"}
        if all(runs.suboptimality is not None for runs in results.values()):
            fields["suboptimality"] = "sub-optimality"
        is_tested = any(runs.misfit_at is not None for runs in results.values())
        header = ["learner", *fields.values(), "rounds certified", "widest bracket"]
        if is_tested:
            header.append("seeds that rejected the class")
        settings = zip(*(summarise(results, field) for field in fields), strict=True)
        print(table(header, [_row(curves, is_tested) for curves in settings]) + "\n")
        _print_notes(results, is_tested)
    if missing := missing_note(stored):
        print(paragraph(printable(missing)))


def _row(curves: tuple[Curve, ...], is_tested: bool) -> list[str]:
    """Returns the cells for one setting of a learner, from its curve of each field."""
    label, runs, setting = curves[0].setting
    cells = [label]
    for curve in curves:
        margin = f" +- {curve.margin[-1]:.2g}" if curve.margin[-1] >= 0 else ""
        cells.append(f"{curve.mean[-1]:.4g}{margin}")
    if runs.upper is None:
        cells += ["no game", "-"]
    else:
        converged, gaps = runs.converged[setting], runs.duality_gap[setting]
        # A recorded round answers for those since the last.
        rounds = np.broadcast_to(np.diff(runs.rounds, prepend=0), converged.shape)
        cells += [f"{rounds[converged].sum():,} of {rounds.sum():,}", f"{np.nanmax(gaps):.1e}"]
    return [*cells, _rejections(runs, setting)] if is_tested else cells


def _rejections(runs: Runs, setting: tuple[int, ...]) -> str:
    """Returns how many seeds rejected the class at one setting of the learner, and when."""
    if runs.misfit_at is None:
        return "not tested"
    rounds = runs.misfit_at[setting]
    rejected = rounds[rounds > 0]
    count = f"{len(rejected):,} of {len(rounds):,}"
    if not len(rejected):
        return count
    if rejected.min() == rejected.max():
        return f"{count}, in round {rejected[0]:,}"
    return f"{count}, in rounds {rejected.min():,} to {rejected.max():,}"


def _print_notes(results: Mapping[str, Runs], is_tested: bool) -> None:
    every = list(results.values())
    is_rescaled = any(runs.reward_scale != 1 for runs in every)
    units = " Rewards are in their own units." if is_rescaled else ""
    print(
        f"Means at round {every[0].rounds[-1]:,} over {seed_counts(every)} seeds, "
        f"with {CONFIDENCE:.0%} confidence intervals.{units}"
    )
    if any(runs.upper is not None for runs in every):
        print(paragraph(_CERTIFIED_NOTE))
    if is_tested:
        print(paragraph(_REJECTIONS_NOTE))
    for name, runs in results.items():
        if runs.estimate_error is not None:
            error = np.nanmean(runs.estimate_error)
            print(f"{printable(name)}: the projected model's mean error is {error:.4g}.")
    for name, runs in results.items():
        if runs.value_standard_error is not None:
            print(
                f"{printable(name)}: values are Monte Carlo estimates, with standard errors up to "
                f"{runs.value_standard_error * runs.reward_scale:.2g}."
            )
    for name, runs in results.items():
        if runs.bellman_complete is False:
            print(f"{printable(name)}: its infosets are not Bellman complete.")
