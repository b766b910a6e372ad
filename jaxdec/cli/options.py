"""The options that several commands share, and what they stand for."""

import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated

import typer
from typer.models import OptionInfo


def _for_tables(text: str) -> OptionInfo:
    return typer.Option(help=text, rich_help_panel="For a table")


def _for_counts(text: str) -> OptionInfo:
    return typer.Option(help=text, rich_help_panel="For a table of counts")


ClassFile = Annotated[Path, typer.Argument(help="A .npy, .npz, .csv, .tsv, .xlsx or .toml file.")]
Numbers = Annotated[list[str], typer.Option(help="Repeat it, or separate values by commas.")]
Device = Annotated[str | None, typer.Option(help="cpu, gpu, or all for every device.")]
Memory = Annotated[str | None, typer.Option(help="The budget, such as 4GB; 16GiB by default.")]
RewardClass = Annotated[
    str | None, typer.Option(help="For reward-free: a .npy or .npz file of rewards.")
]
Policies = Annotated[
    str | None,
    typer.Option(help="For MDPs: 'listed', or 'all', the default unless the file lists policies."),
]
SearchBudget = Annotated[
    float | None, typer.Option(help="The work for the search over all policies; 2e8 by default.")
]
Comparison = Annotated[str | None, typer.Option(help="For preference: btl or linear.")]
Horizon = Annotated[int | None, typer.Option(help="For stationary MDPs.")]
Rescale = Annotated[
    bool, typer.Option("--rescale", help="Bring an MDP's reward totals into [0, 1].")
]
Sigma = Annotated[float | None, typer.Option(help="Make a table of means Gaussian.")]
NormBound = Annotated[
    float | None, typer.Option(help="For linear_gaussian: a bound on the norm of theta.")
]


TABLE_OPTIONS = {
    "names": Annotated[str | None, _for_tables("The column that names the rows.")],
    "header": Annotated[int | None, _for_tables("The header's line, or 0 if there is none.")],
    "skip": Annotated[
        list[str] | None,
        _for_tables("A row or column to leave out: a name, 'line 5' or 'column 2'."),
    ],
    "keep": Annotated[
        list[str] | None,
        _for_tables("A row or column that is a model or an arm, whatever its name."),
    ],
    "decimal": Annotated[str | None, _for_tables("The decimal mark: point or comma.")],
    "encoding": Annotated[str | None, _for_tables("Such as cp1252; UTF-8 or UTF-16 by default.")],
    "sheet": Annotated[str | None, _for_tables("The sheet of a workbook.")],
}
COUNT_OPTIONS = {
    "successes": Annotated[str | None, _for_counts("The column of successes.")],
    "trials": Annotated[str | None, _for_counts("The column of trials.")],
    "beta_prior": Annotated[
        str | None, _for_counts("Use the whole class, under a Beta prior: 'fit', or such as 1,1.")
    ],
    "size": Annotated[
        int | None, _for_counts("Models to draw, from any continuous class too; 1000 by default.")
    ],
    "seed": Annotated[int | None, _for_counts("The draws' seed; 0 by default.")],
}


def also_takes(
    *groups: Mapping[str, object],
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Adds these options to a command, which finds them in its `**reading`."""

    def extend(command: Callable[..., None]) -> Callable[..., None]:
        *own, _ = inspect.signature(command).parameters.values()
        added = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
            for group in groups
            for name, kind in group.items()
        ]
        vars(command)["__signature__"] = inspect.Signature([*own, *added])
        return command

    return extend


def reward_settings(reward_class: str | None, rescale: bool) -> dict[str, object]:
    """Returns the arguments that these options give to the reward-free goal."""
    return given(reward_class=reward_class, rescale=True if rescale and reward_class else None)


def with_format(plot: Path) -> Path:
    """Returns the path, with .png added if it has no suffix."""
    return plot if plot.suffix else plot.with_suffix(".png")


def plot_path(path: Path) -> Path:
    """Returns the path at which to save a plot, checked before the work that it will show."""
    from matplotlib.backend_bases import FigureCanvasBase

    from jaxdec.core import checks

    if not path.parent.is_dir():
        raise ValueError(f"--plot is {str(path)!r}, but its directory does not exist. Create it.")
    path = with_format(path)
    formats = list(FigureCanvasBase.get_supported_filetypes())
    checks.choice("--plot's format", path.suffix[1:].lower(), formats)
    return path


def given(**options: object) -> dict[str, object]:
    """Returns the options that are not None."""
    return {name: value for name, value in options.items() if value is not None}


def numbers(name: str, texts: list[str]) -> list[float]:
    """Returns the numbers of an option that may be repeated, or hold a list with commas."""
    try:
        return [float(part) for text in texts for part in text.split(",")]
    except ValueError:
        typed = " ".join(texts)
        raise ValueError(f"{name} is {typed!r}, but must be numbers such as 10,100.") from None
