"""Learners' means against the round."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from jaxdec.complexity.minimax.regret import MinimaxRegret
from jaxdec.core import checks
from jaxdec.core.text import printable
from jaxdec.plots import styles
from jaxdec.results.summary import (
    CONFIDENCE,
    SCORES,
    ByClass,
    Curve,
    Results,
    Setting,
    by_class,
    missing_note,
    seed_counts,
    summarise,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

_AXIS_LABELS = {
    "regret": "Cumulative regret",
    "suboptimality": "Sub-optimality so far",
    "estimation_error": "Estimation error in the round",
    "upper": "Upper bound on the round's DEC",
}
_MAX_POINTS = 2000
# A minimax bound at more horizons than this has no marks.
_MAX_MARKS = 30
# Relative to the largest value, a smaller fall is rounding.
_ROUNDING = 1e-6


def learning_curves(
    runs: Results,
    *,
    field: str = "regret",
    minimax: MinimaxRegret | None = None,
    ax: "Axes | None" = None,
    width: float | None = None,
    bands: bool | None = None,
) -> "Axes":
    """Draws each learner's mean over seeds against the round, with confidence intervals.

    The mean is an estimate. Its interval is Student's 95% interval at each round separately, and
    needs at least two seeds. It is cut at zero, except for what can be negative: the bound on the
    DEC, and regret that falls in some seed, as it may against a `jd.Environment`. Seeds that have
    stopped are left out from then on, and the legend counts them. Regret and sub-optimality are
    shown in the units of the original rewards. A curve has at most 2,000 evenly spaced points, and
    its own mark and dashes, so that it can be read in grey.

    Args:
        runs: One result of `jd.run`, or several by the names to show in the legend. A learner with
            a batch of settings gets a curve for each. A sweep from `jd.load` gets a panel for each
            class, above one legend. An outside baseline may be a plain array of `field`, with shape
            [seeds, rounds], as in `jd.compare`. The heading says what partial results lack.
        field: What to draw: "regret", "suboptimality", "estimation_error", or "upper" for the
            upper bound on each round's DEC.
        minimax: A result of `jd.minimax_regret` for the same class, whose bounds are drawn in black
            at its horizons. They are for the worst model, so a learner's mean on one truth or over
            a prior may lie below both. Draw a result for PAC learning with "suboptimality".
        ax: The Matplotlib axes to draw on. By default, those of a new pyplot figure.
        width: The new figure's width in inches. The default is 3.25, a column of a paper.
            A sweep too tall for a page takes the page's width, 6.75.
        bands: True for shaded bands, or False for error bars. By default, a panel with more than
            three curves has bars.

    Returns:
        The axes, or a sweep's first. Save the plot with `ax.figure.savefig(path)`, which embeds
        no Type 3 font in a PDF.

    Raises:
        ValueError: If `field` is unknown, some learner did not record it, or `minimax` does not
            bound it.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> runs = jd.run(jd.learners.ThompsonSampling(), models, None, rounds=100, seeds=4)
        >>> ax = jd.plots.learning_curves({"Thompson sampling": runs})
        >>> ax.get_title("left")
        'Mean of 4 seeds, with 95% confidence bands'
    """
    return draw_learning(by_class(runs), field, minimax, bands, width, ax)


def draw_learning(
    stored: ByClass,
    field: str,
    minimax: MinimaxRegret | None,
    bands: bool | None,
    width: float | None,
    on: "Axes | Figure | None",
) -> "Axes":
    """Draws a panel for each class, on the axes or the empty figure given, or on a new one."""
    from jaxdec.plots.layout import COLUMN
    from jaxdec.plots.page import Page

    panels = {title: summarise(named, field) for title, named in stored.items()}
    if minimax is not None:
        _check_minimax(minimax, field, len(panels))
    is_crowded = max(map(len, panels.values())) > styles.MAX_BANDS
    bands = not is_crowded if bands is None else checks.flag("bands", bands)
    page, axes = Page.opened(on, width, len(panels), COLUMN * (2 / 3 if is_crowded else 1 / 2))
    every = [curve.setting for curves in panels.values() for curve in curves]
    heading, ylabel = _heading(every, bands), _AXIS_LABELS[field]
    if missing := missing_note(stored, most=2):
        heading += "\n" + printable(missing)
    if field in SCORES and any(own.runs.reward_scale != 1 for own in every):
        ylabel += "\n(rewards in their own units)"

    if len(panels) == 1:
        [ax], [(title, curves)] = axes, panels.items()
        first = page.count(ax)
        entries = [
            (_draw_curve(ax, curve, field, bands, first + rank, rank, len(curves)), _label([own]))
            for rank, (curve, own) in enumerate(zip(curves, every, strict=True))
        ]
        if minimax is not None:
            entries += _draw_minimax(ax, minimax, every[0].runs.reward_scale)
        page.name(ax, entries)
        above = "" if title is None else printable(str(title)) + "\n"
        page.label(ax, above + heading, "Round", ylabel)
    else:
        # A learner looks the same in every panel, even if some panels lack it.
        names = list(dict.fromkeys(own.label for own in every))
        lines = {}
        for ax, (title, curves) in zip(axes, panels.items(), strict=True):
            for rank, curve in enumerate(curves):
                number = names.index(curve.setting.label)
                lines[number] = _draw_curve(
                    ax, curve, field, bands, number, rank, len(curves), f"C{number}"
                )
            stopped = sum(_stopped(curve.setting) for curve in curves)
            note = f" ({stopped:,} stopped)" if stopped else ""
            page.label(ax, printable(str(title)) + note, "Round" if page.is_lowest(ax) else "", "")
        labels = [_label([own for own in every if own.label == name]) for name in names]
        page.name(None, [(lines[number], label) for number, label in enumerate(labels)])
        page.label_all(heading, ylabel)
    page.fit()
    return axes[0]


def _draw_curve(
    ax: "Axes",
    curve: Curve,
    field: str,
    bands: bool,
    number: int,
    rank: int,
    curves: int,
    colour: str | None = None,
) -> "Line2D":
    """Draws one of a panel's `curves`. `number` picks its look, and `rank` places its marks."""
    count = len(curve.mean)
    shown = np.linspace(0, count - 1, min(count, _MAX_POINTS)).round().astype(int)
    rounds, mean, margin = curve.setting.runs.rounds[shown], curve.mean[shown], curve.margin[shown]
    lower, upper = mean - margin, mean + margin
    if _is_non_negative(curve.setting, field):
        lower = lower.clip(0)
    places = np.log(rounds) if ax.get_xscale() == "log" else rounds
    # A curve ends early if all its seeds stop.
    places = places[: max(1, np.count_nonzero(np.isfinite(mean)))]
    marked = styles.staggered(places, 4 if curves <= 8 else 3, rank, curves)
    [line] = ax.plot(
        rounds,
        mean,
        color=colour,
        linestyle=styles.dashes(number),
        markevery=marked.tolist(),
        label=styles.line_label(curve.setting.label),
        **styles.look(number),
    )
    drawn = line.get_color()
    if bands and count > 1:
        ax.fill_between(rounds, lower, upper, color=drawn, alpha=0.18, linewidth=0)
    else:
        ax.vlines(rounds[marked], lower[marked], upper[marked], colors=drawn, linewidth=0.7)
    return line


def _is_non_negative(setting: Setting, field: str) -> bool:
    """Runs do not say what they faced, but regret against a fixed truth never falls."""
    if field == "upper":
        return False
    values = np.ma.masked_invalid(setting.values(field))
    least = -_ROUNDING * np.abs(values).filled(0).max()
    falls = field == "regret" and (np.ma.diff(values) < least).filled(False).any()
    return not (falls or (values < least).filled(False).any())


def _check_minimax(minimax: MinimaxRegret, field: str, panels: int) -> None:
    checks.instance("minimax", minimax, MinimaxRegret, "the result of jd.minimax_regret")
    bounded = "suboptimality" if minimax.goal.separate_output else "regret"
    if field != bounded:
        raise ValueError(
            f"minimax bounds the {bounded}, but field is {field!r}. Pass field={bounded!r}."
        )
    if panels > 1:
        raise ValueError(f"minimax is for one class, but runs holds {panels}. Pass one of them.")


def _draw_minimax(ax: "Axes", minimax: MinimaxRegret, scale: float) -> "list[tuple[Line2D, str]]":
    """Draws both bounds. They are certified at the marks, which a dense curve leaves out."""
    rounds, first = np.unique(minimax.rounds, return_index=True)
    entries, is_sparse = [], len(rounds) <= _MAX_MARKS
    for side, bound, style, marker in (
        ("lower", minimax.lower, "--", "+"),
        ("upper", minimax.upper, ":", "x"),
    ):
        heights, label = scale * np.ravel(bound)[first], f"Minimax {side} bound"
        look = f"k{style}{marker}" if is_sparse else f"k{style}"
        [line] = ax.plot(rounds, heights, look, linewidth=0.8, ms=4, label=label)
        entries.append((line, label))
    return entries


def _stopped(setting: Setting) -> int:
    return int(np.count_nonzero(setting.runs.failed_at[setting.position] >= 0))


def _label(settings: list[Setting]) -> str:
    """Names a learner, and counts its stopped seeds over the panels that it is in."""
    stopped, seeds = sum(map(_stopped, settings)), sum(len(own.runs.seeds) for own in settings)
    note = f" ({stopped:,} of {seeds:,} seeds stopped)" if stopped else ""
    return printable(settings[0].label) + note


def _heading(settings: Iterable[Setting], bands: bool) -> str:
    if (seeds := seed_counts(own.runs for own in settings)) == "1":
        return "One seed"
    return f"Mean of {seeds} seeds, with {CONFIDENCE:.0%} confidence {'bands' if bands else 'bars'}"
