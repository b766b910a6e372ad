"""The figures that the commands save."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from jaxdec.plots.coefficients import Panel
    from jaxdec.results.summary import ByClass

_DOTS_PER_INCH = 300


def save_plot(
    stored: "ByClass", path: Path, field: str, width: float | None = None, bands: bool | None = None
) -> None:
    """Saves a figure with a panel for each class, showing the learners that recorded `field`."""
    from matplotlib.figure import Figure

    from jaxdec.plots.learning import draw_learning

    having = {
        title: {n: runs for n, runs in named.items() if getattr(runs, field, None) is not None}
        or named
        for title, named in stored.items()
    }
    figure = Figure()
    draw_learning(having, field, None, bands, width, figure)
    _save(figure, path)


def save_dec_plot(panels: list["Panel"], path: Path) -> None:
    """Saves a figure with the panels in one column, above one legend."""
    from matplotlib.figure import Figure

    from jaxdec.plots.coefficients import draw_coefficients

    figure = Figure()
    draw_coefficients(panels, None, figure)
    _save(figure, path)


def _save(figure: "Figure", path: Path) -> None:
    from jaxdec.storage.files import replacing

    with replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=_DOTS_PER_INCH)
