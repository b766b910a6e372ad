"""Coefficients' brackets against their price."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxdec.complexity.worst_case.search import WorstCase
from jaxdec.core import checks
from jaxdec.core.bracket import Bracket
from jaxdec.plots import styles

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

_HEADING = "Certified bounds: lower solid, upper dashed"
# With more prices than this, only a few are marked.
_MAX_MARKS = 15
# An axis that is linear around zero shows at most so many powers of ten on either side.
_MAX_DECADES = 6
# A smaller bound is only rounding.
_ZERO = 1e-8


class Panel(NamedTuple):
    """Results by name. One that is named None has no entry in the legend."""

    prices: ArrayLike
    brackets: Mapping[str, Bracket] | Mapping[None, Bracket]
    xlabel: str
    ylabel: str


def dec_curves(
    prices: ArrayLike,
    brackets: Bracket | Mapping[str, Bracket],
    *,
    xlabel: str = "gamma",
    ax: "Axes | None" = None,
    width: float | None = None,
) -> "Axes":
    """Draws the certified brackets of a coefficient against gamma, eta or a radius.

    The lower bound is solid and the upper bound is dashed. They are certified at the prices, and
    the lines only join them. Each result has its own mark, which is at every price if there are at
    most 15. Both axes are logarithmic, but the vertical one turns linear around zero if any bound
    is at most 1e-8.

    Args:
        prices: The positive values of gamma, eta or epsilon at which the brackets were computed,
            as a list in any order.
        brackets: A result with one bracket for each price, such as that of `jd.dec`,
            `jd.worst_case_dec`, `jd.localised_dec` or `jd.constrained_dec`, or several by the names
            to show in the legend.
        xlabel: The label of the horizontal axis. Pass "eta" for the Dig-DEC and the o-dec, and
            "epsilon" for the constrained DEC.
        ax: The Matplotlib axes to draw on. By default, those of a new pyplot figure.
        width: The new figure's width in inches. The default is 3.25, a column of a paper.

    Returns:
        The axes. Save the plot with `ax.figure.savefig(path)`, which embeds no Type 3 font in a
        PDF.

    Raises:
        ValueError: If a price is not positive, or a result has not one bracket for each price.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> gammas = [1, 10, 100]
        >>> ax = jd.plots.dec_curves(gammas, jd.dec(models, gammas, 0))
        >>> ax.lines[0].get_xdata().tolist()
        [1.0, 10.0, 100.0]
    """
    named = brackets if isinstance(brackets, Mapping) else {None: brackets}
    worst = all(isinstance(result, WorstCase) for result in named.values())
    panel = Panel(prices, named, xlabel, "Worst-case coefficient" if worst else "Coefficient")
    return draw_coefficients([panel], width, ax)


def draw_coefficients(
    panels: Sequence[Panel], width: float | None, on: "Axes | Figure | None"
) -> "Axes":
    """Draws the panels on the axes or the empty figure given, or on a new one."""
    from jaxdec.plots.layout import COLUMN
    from jaxdec.plots.page import Page

    bounds = list(map(_sorted_bounds, panels))
    page, axes = Page.opened(on, width, len(panels), COLUMN)
    names = list(dict.fromkeys(name for panel in panels for name in panel.brackets))
    first, is_alone, lines = page.count(axes[0]), len(panels) == 1, {}
    for ax, panel, (xs, ends) in zip(axes, panels, bounds, strict=True):
        ends = _scaled(ax, ends)
        for rank, (name, bracket) in enumerate(zip(panel.brackets, ends, strict=True)):
            number = first + names.index(name)
            colour = None if is_alone else f"C{number}"
            lines[name] = _draw_bracket(ax, xs, bracket, number, rank, len(ends), colour)
            if name is not None:
                lines[name].set_label(styles.line_label(str(name)))
        page.label(ax, _HEADING if ax is axes[0] else "", panel.xlabel, panel.ylabel)
    entries = [(line, str(name)) for name, line in lines.items() if name is not None]
    page.name(axes[0] if is_alone else None, entries)
    page.fit()
    return axes[0]


def _sorted_bounds(
    panel: Panel,
) -> tuple[Float[np.ndarray, " prices"], Float[np.ndarray, "results 2 prices"]]:
    xs, results = checks.positive("prices", panel.prices), list(panel.brackets.values())
    shapes = {np.shape(result.lower) if hasattr(result, "lower") else None for result in results}
    if shapes != {xs.shape} or xs.ndim > 1:
        raise ValueError(
            "brackets must hold results with one bracket for each of a list of prices. Pass "
            "what jd.worst_case_dec or jd.dec returned for them."
        )
    ends = np.reshape([[result.lower, result.upper] for result in results], (len(results), 2, -1))
    return np.sort(xs.ravel()), ends[..., xs.ravel().argsort()]


def _scaled(ax: "Axes", ends: Float[np.ndarray, " *shape"]) -> Float[np.ndarray, " *shape"]:
    """Chooses the scales, and returns the bounds with what is only rounding set to zero."""
    ax.set_xscale("log")
    if np.all(ends > _ZERO):
        ax.set_yscale("log")
        return ends
    sizes = np.abs(ends[np.isfinite(ends) & (np.abs(ends) > _ZERO)])
    least = max(sizes.min(initial=1), 10.0**-_MAX_DECADES * sizes.max(initial=0))
    ax.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(least)))
    return np.where(np.abs(ends) > _ZERO, ends, 0)


def _draw_bracket(
    ax: "Axes",
    xs: Float[np.ndarray, " prices"],
    bracket: Float[np.ndarray, "2 prices"],
    number: int,
    rank: int,
    curves: int,
    colour: str | None,
) -> "Line2D":
    """Draws one of a panel's `curves`. `number` picks its look, and `rank` places its marks."""
    lower, upper = bracket
    marked = None if len(xs) <= _MAX_MARKS else styles.staggered(np.log(xs), 5, rank, curves)
    # Coefficients often coincide, and hollow marks show through each other.
    look = styles.look(number)
    look["markerfacecolor"] = "none"
    [line] = ax.plot(xs, lower, color=colour, markevery=marked, **look)
    look["linewidth"] = 0.8
    ax.plot(xs, upper, color=line.get_color(), linestyle="--", markevery=marked, **look)
    if curves <= styles.MAX_BANDS:
        ax.fill_between(xs, lower, upper, color=line.get_color(), alpha=0.12, linewidth=0)
    return line
