"""The options that several commands share, and what they stand for."""

from pathlib import Path
from typing import Annotated

import typer
from typer.models import OptionInfo

import jaxdec as jd

_CLASS_OPTIONS = (
    *("horizon", "sigma", "successes", "trials", "beta_prior", "size", "seed"),
    *("names", "header", "skip", "keep", "decimal", "encoding", "sheet"),
)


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
Names = Annotated[str | None, _for_tables("The column that names the rows.")]
Header = Annotated[int | None, _for_tables("The header's line, or 0 if there is none.")]
Skip = Annotated[
    list[str] | None, _for_tables("A row or column to leave out: a name, 'line 5' or 'column 2'.")
]
Keep = Annotated[
    list[str] | None, _for_tables("A row or column that is a model or an arm, whatever its name.")
]
Decimal = Annotated[str | None, _for_tables("The decimal mark: point or comma.")]
Encoding = Annotated[str | None, _for_tables("Such as cp1252; UTF-8 or UTF-16 by default.")]
Sheet = Annotated[str | None, _for_tables("The sheet of a workbook.")]
Successes = Annotated[str | None, _for_counts("The column of successes.")]
Trials = Annotated[str | None, _for_counts("The column of trials.")]
BetaPrior = Annotated[
    str | None, _for_counts("Use the whole class, under a Beta prior: 'fit', or such as 1,1.")
]
NormBound = Annotated[
    float | None, typer.Option(help="For linear_gaussian: a bound on the norm of theta.")
]
Size = Annotated[
    int | None, _for_counts("Models to draw, from any continuous class too; 1000 by default.")
]
Seed = Annotated[int | None, _for_counts("The draws' seed; 0 by default.")]


def read_class(
    file: Path, context: typer.Context
) -> "jd.models.ModelClass | jd.models.ContinuousClass":
    """Returns the class in `file`, as the command's options describe it."""
    from jaxdec.cli.builders import build_models, sampled

    options, is_toml = context.params, file.suffix.lower() == ".toml"
    reading = {key: options[key] for key in _CLASS_OPTIONS if options.get(key) not in (None, ())}
    if options.get("rescale") and not (options["reward_class"] and is_toml):
        reading["rescale"] = True
    if not is_toml:
        return build_models(reading | {"file": str(file)}, Path(), from_command_line=True)
    from jaxdec.cli.experiment import read_models

    if not (misplaced := reading.keys() - {"size", "seed"}):
        models = read_models(file)
        if isinstance(models, jd.models.ContinuousClass):
            return sampled(models, reading)
        if not reading:
            return models
    key = min(misplaced or reading)
    raise ValueError(
        f"--{key.replace('_', '-')} does not apply to a TOML file. Put it under [models], as {key}."
    )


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
