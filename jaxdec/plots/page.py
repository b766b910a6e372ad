"""Laying a figure out for print: its titles, legends and embedded fonts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import IO

import matplotlib
from matplotlib.axes import Axes
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.gridspec import GridSpec, SubplotParams
from matplotlib.layout_engine import TightLayoutEngine
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.transforms import ScaledTranslation

from jaxdec.core import checks
from jaxdec.core.text import printable_lines
from jaxdec.plots import layout
from jaxdec.plots.layout import COLUMN, INCH, NARROW, PAGE_HEIGHT, PAGE_WIDTH, PRINT_SIZE

_SCREEN_DPI = 200
_TRUETYPE = 42

Entry = tuple[Line2D, str]


@dataclass
class _Panel:
    """`entries` are its legend's, unless the figure has one for all."""

    entries: list[Entry] = field(default_factory=list)
    legend: Legend | None = None
    is_shrunk: bool = False


class Page:
    """What has been drawn on one figure, so that its text can be fitted to the figure's size.

    It takes the place of the figure's `savefig`, because Matplotlib reads the type of font to embed
    only then, and only from its global settings.
    """

    def __init__(self, figure: Figure) -> None:
        self.figure = figure
        self._panels: dict[Axes, _Panel] = {}
        self._shared = _Panel()
        # Each text as it was given, and as it was last shown.
        self._texts: dict[Text, tuple[str, str]] = {}
        self._fitted_to: tuple[float, ...] = ()
        self._is_adjusted = figure.get_layout_engine() is None and (
            vars(figure.subplotpars) != vars(SubplotParams())
        )
        self._is_sized_here = False  # and not by the user
        self._grows = False  # whether the next fit adds the legends' height to the figure's

    def __call__(
        self, fname: str | PathLike[str] | IO[bytes] | PdfPages, **options: object
    ) -> None:
        """Saves the figure as `Figure.savefig` does, with TrueType fonts in place of Type 3."""
        if self._fitted_to != tuple(self.figure.get_size_inches()):
            self.fit()
        with matplotlib.rc_context():
            # PdfPages embeds its fonts when it closes, and the text must be encoded to match.
            if not isinstance(fname, PdfPages):
                matplotlib.rcParams["pdf.fonttype"] = matplotlib.rcParams["ps.fonttype"] = _TRUETYPE
            type(self.figure).savefig(self.figure, fname, **options)  # type: ignore[arg-type]

    @classmethod
    def of(cls, figure: Figure) -> "Page":
        page = vars(figure).get("savefig")
        if not isinstance(page, cls):
            page = vars(figure)["savefig"] = cls(figure)
        return page

    @classmethod
    def opened(
        cls, on: Axes | Figure | None, width: float | None, panels: int, narrowest: float
    ) -> tuple["Page", list[Axes]]:
        """Returns the user's axes, or fills an empty figure with panels of at least `narrowest`."""
        if isinstance(on, Axes):
            if width is not None:
                raise ValueError("width sizes a new figure, but ax was given. Leave out one.")
            if panels > 1:
                raise ValueError(
                    f"runs holds {panels} classes, but ax is one panel. Leave out ax, or pass the "
                    "results of one class."
                )
            root = on.get_figure(root=True)
            assert root is not None
            return cls.of(root), [on]
        if width is not None:
            width = checks.number("width, in inches,", width, least=1.5, most=50)
        keeps_size = False
        if on is None:
            from matplotlib import pyplot

            keeps_size = width is None and panels == 1 and layout.is_styled("figure.figsize")
            keeps_dpi = keeps_size or layout.is_styled("figure.dpi")
            on = pyplot.figure(dpi=None if keeps_dpi else _SCREEN_DPI)
        on.set_layout_engine("constrained")
        page = cls.of(on)
        rows, columns, size = layout.arrangement(width or COLUMN, panels, narrowest)
        if width is None and size[1] > PAGE_HEIGHT - 1:
            rows, columns, size = layout.arrangement(PAGE_WIDTH, panels, narrowest)
        if not keeps_size:
            on.set_size_inches(size)
            page._is_sized_here = page._grows = True
        grid = on.add_gridspec(rows, columns)
        return page, [on.add_subplot(grid[number]) for number in range(panels)]

    def count(self, ax: Axes) -> int:
        """Returns how many curves earlier calls have left on `ax`."""
        return len(self._panel(ax).entries)

    def is_lowest(self, ax: Axes) -> bool:
        """Whether no panel lies below `ax`, in a figure that `opened` filled."""
        return ax in self.figure.axes[-layout.column_count(ax) :]

    def label(self, ax: Axes, title: str, xlabel: str, ylabel: str) -> None:
        """Styles a panel. Only `xlabel` may hold mathematics."""
        self._panel(ax)
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(alpha=0.25, linewidth=0.6)
        ax.set_axisbelow(True)
        ax.set_xlabel(printable_lines(xlabel))
        self._track(ax.set_title(title, loc="left", fontsize="medium"))
        self._track(ax.set_ylabel(ylabel), is_literal=False)

    def label_all(self, title: str, ylabel: str) -> None:
        """Says once what holds for every panel."""
        self._track(self.figure.suptitle(title, fontsize="medium"))
        if ylabel:
            self._track(self.figure.supylabel(ylabel, fontsize="medium"), is_literal=False)

    def name(self, ax: Axes | None, entries: Sequence[Entry]) -> None:
        """Adds to a panel's legend, or with None to the one below all the panels."""
        panel = self._shared if ax is None else self._panel(ax)
        panel.entries += [(line, printable_lines(label)) for line, label in entries]
        panel.legend = None
        if ax is not None and entries and (old := ax.get_legend()) is not None:
            old.remove()

    def fit(self) -> None:
        """Fits the text to the figure's present size, apart from what the user has replaced."""
        figure = self.figure
        self._panels = {ax: self._panel(ax) for ax in figure.axes if ax in self._panels}
        width, height = INCH * figure.get_size_inches()
        size = matplotlib.rcParams["font.size"]
        legends = [self._fit_panel(ax) for ax in self._panels]
        if self._is_sized_here and not layout.is_styled("font.size"):
            size = PRINT_SIZE
        for text in figure.texts:
            self._fit_text(text, (height if text.get_rotation() else width) - 2 * size, size)
        if self._shared.entries and self._shared.legend in (None, *figure.legends):
            legends.append(self._fit_shared_legend(width - size, height, size))
        if self._grows:
            # The panels keep their height, however many names there are.
            titles = [t for t in self._texts if t.get_text() and not t.get_rotation()]
            breaks = max((t.get_text().count("\n") for t in titles), default=0)
            rows = math.ceil(len(self._panels) / layout.column_count(next(iter(self._panels))))
            figure.set_figheight((height + sum(legends) + 1.2 * size * breaks * rows) / INCH)
            self._grows = False
        if not layout.has_layout(figure) and all(map(self._can_move, self._panels)):
            # Once, and not as the figure's engine, so that the user's own adjustments still work.
            TightLayoutEngine(pad=0.5).execute(figure)
        self._fitted_to = tuple(figure.get_size_inches())

    def _panel(self, ax: Axes) -> _Panel:
        panel = self._panels.setdefault(ax, _Panel())
        panel.entries = [entry for entry in panel.entries if entry[0] in ax.lines]
        return panel

    def _track(self, text: Text, is_literal: bool = True) -> None:
        """Has `fit` break the text into lines. A literal one is never read as mathematics."""
        if is_literal:
            text.set(parse_math=False, usetex=False)
        self._texts[text] = printable_lines(text.get_text()), text.get_text()

    def _fit_text(self, text: Text, room: float, size: float) -> None:
        given, shown = self._texts.get(text, (None, None))
        if given is None or shown != text.get_text():
            return
        if size != matplotlib.rcParams["font.size"]:
            text.set_fontsize(size)
        text.set_text(layout.fitted(given, room, text.get_fontproperties().copy()))
        self._texts[text] = given, text.get_text()

    def _fit_panel(self, ax: Axes) -> float:
        """Returns the height of its legend."""
        width, height = layout.panel_room(ax)
        size = matplotlib.rcParams["font.size"]
        if (self._is_sized_here or width < NARROW * INCH) and not layout.is_styled("font.size"):
            size = PRINT_SIZE
            if not self._panels[ax].is_shrunk:
                layout.shrink(ax, size, width)
                self._panels[ax].is_shrunk = True
        legend = self._fit_legend(ax, width - 3 * size, height, size)
        tall = height - 4 * size - (0 if self._grows else legend)
        self._fit_text(ax.yaxis.label, max(tall, 8 * size), size)
        # A title starts at the axes' left edge, so it lacks the room that their labels take.
        wide = width - layout.left_margin(ax) - 2 * size
        for title in ax.get_children():
            if isinstance(title, Text):
                self._fit_text(title, wide, layout.smaller(size))
        return legend

    def _fit_legend(self, ax: Axes, width: float, height: float, size: float) -> float:
        panel = self._panels[ax]
        if not panel.entries or ax.get_legend() is not panel.legend:
            return 0
        is_shown = not self._repeats(ax) if panel.legend is None else panel.legend.get_visible()
        columns, options = self._legend_options(panel, width, height, size)
        if self._can_move(ax):
            # Below the axes it covers nothing, whatever scale or limits they are given later.
            drop = 1.9 * size + 1.7 * float(ax.xaxis.label.get_fontsize())
            below = ScaledTranslation(0, -drop / INCH, self.figure.dpi_scale_trans)
            is_wide = columns.width > width - 4 * size
            options |= {
                "loc": "upper right" if is_wide else "upper center",
                "bbox_to_anchor": (1 if is_wide else 0.5, 0),
                "bbox_transform": ax.transAxes + below,
                "borderaxespad": 0,
            }
        panel.legend = _literal(ax.legend(**options), columns.labels)
        panel.legend.set_visible(is_shown)
        return columns.height if is_shown else 0

    def _fit_shared_legend(self, width: float, height: float, size: float) -> float:
        if self._shared.legend is not None:
            self._shared.legend.remove()
        columns, options = self._legend_options(self._shared, width, height, size)
        legend = self.figure.legend(loc="outside lower center", **options)
        self._shared.legend = _literal(legend, columns.labels)
        return columns.height + size

    def _legend_options(
        self, panel: _Panel, width: float, height: float, size: float
    ) -> tuple[layout.Columns, dict[str, object]]:
        lines, labels = zip(*panel.entries, strict=True)
        is_styled = layout.is_styled("legend.fontsize")
        font = FontProperties(
            size=matplotlib.rcParams["legend.fontsize"] if is_styled else layout.smaller(size)
        )
        room = math.inf if self._grows else 0.45 * height
        columns = layout.in_columns(labels, width, room, font)
        return columns, {
            "handles": lines,
            "labels": ["-"] * len(lines),
            "prop": font,
            "ncols": columns.across,
            "frameon": False,
            "borderpad": 0,
            "handlelength": layout.HANDLE,
            "handletextpad": layout.HANDLE_GAP,
            "columnspacing": layout.COLUMN_GAP,
            "labelspacing": layout.ROW_GAP,
        }

    def _can_move(self, ax: Axes) -> bool:
        """Whether room may be made around the axes. Those that the user placed stay put."""
        if (place := ax.get_subplotspec()) is None:
            return False
        grid = place.get_topmost_subplotspec().get_gridspec()
        is_spaced = isinstance(grid, GridSpec) and grid.locally_modified_subplot_params()
        is_placed = self._is_adjusted or is_spaced
        return layout.has_layout(self.figure) or (ax.figure is self.figure and not is_placed)

    def _repeats(self, ax: Axes) -> bool:
        """Whether another panel's legend already says all that this one's would."""

        def keys(panel: _Panel) -> set[tuple[object, ...]]:
            return {(name, line.get_marker(), line.get_color()) for line, name in panel.entries}

        return any(
            keys(self._panels[ax]) <= keys(panel)
            for other, panel in self._panels.items()
            if panel.legend is not None
            and panel.legend is other.get_legend()
            and panel.legend.get_visible()
        )


def _literal(legend: Legend, labels: Sequence[str]) -> Legend:
    """Sets the labels late, because Matplotlib would hide or typeset some of them."""
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, parse_math=False, usetex=False)
    return legend
