"""Learning curves."""

import textwrap
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from jaxdec.experiments.results import Runs
from jaxdec.experiments.summary import CONFIDENCE, SCORES, Curve, seed_counts, summarise

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["learning_curves"]

_AXIS_LABELS = {
    "regret": "Cumulative regret",
    "suboptimality": "Sub-optimality of the output so far",
    "estimation_error": "Estimation error in the round",
    "upper": "Upper bound on the round's DEC",
}
_MOST_POINTS = 2000
_COLOURS = 10
_LINE_STYLES = ("-", "--", ":", "-.")


def learning_curves(
    runs: Runs | Mapping[str, Runs], *, field: str = "regret", ax: "Axes | None" = None
) -> "Axes":
    """Draw the mean over seeds, with a pointwise 95% confidence band, for each learner and setting.

    Args:
        runs: One result of `jd.run`, or several by name.
        field: "regret", "suboptimality", "estimation_error" or "upper".
        ax: Where to draw. By default, on a new pyplot figure.
    """
    curves = summarise(runs, field)
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(layout="constrained")
    lines = []
    for index, curve in enumerate(curves):
        count = len(curve.mean)
        shown = np.linspace(0, count - 1, min(count, _MOST_POINTS)).round().astype(int)
        rounds, mean, margin = curve.runs.rounds[shown], curve.mean[shown], curve.margin[shown]
        style = _LINE_STYLES[index // _COLOURS % len(_LINE_STYLES)]
        lines += ax.plot(rounds, mean, linestyle=style, marker="o" if count == 1 else "")
        colour = lines[-1].get_color()
        ax.fill_between(rounds, mean - margin, mean + margin, color=colour, alpha=0.2, linewidth=0)
    legend = ax.legend(lines, [_legend_label(curve) for curve in curves], frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    rescaled = field in SCORES and any(curve.runs.reward_scale != 1 for curve in curves)
    ax.set(xlabel="Round", ylabel=_AXIS_LABELS[field] + rescaled * "\n(rewards in their own units)")
    ax.set_title(_title(curves), loc="left", fontsize="medium")
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(alpha=0.25)
    return ax


def _legend_label(curve: Curve) -> str:
    stopped = np.count_nonzero(curve.runs.failed_at[curve.setting] >= 0)
    note = f" ({stopped} of {len(curve.runs.seeds)} seeds stopped)" if stopped else ""
    return textwrap.fill(curve.label, 60, max_lines=3) + note


def _title(curves: list[Curve]) -> str:
    if (seeds := seed_counts(curve.runs for curve in curves)) == "1":
        return "One seed"
    return f"Mean of {seeds} seeds, with {CONFIDENCE:.0%} confidence bands"
