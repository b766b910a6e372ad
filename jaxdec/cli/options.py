"""Each command's options, as a record whose docstring is the command's help.

Nothing here may import JAX or NumPy, so that --help is quick.
"""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated

from typer import Argument, Option
from typer.models import OptionInfo

Numbers = Annotated[list[str], Option(help="Repeat it, or separate values by commas.")]
Device = Annotated[str | None, Option(help="cpu, gpu, or all for every device.")]
Memory = Annotated[str | None, Option(help="The budget, such as 4GB; 16GiB by default.")]
Imports = Annotated[
    list[str] | None, Option("--import", help="A module of yours that the TOML file may name.")
]
Experiment = Annotated[Path, Argument(help="A TOML file naming classes and learners.")]
Out = Annotated[Path, Option(help="A directory for the results, or one to resume or grow.")]
PlotPath = Annotated[Path, Option(help="Where to save the plot.")]
Results = Annotated[Path, Argument(help="Results from `jaxdec run` or `jd.run`.")]
Field = Annotated[str, Option(help="regret, suboptimality, estimation_error or upper.")]
Partial = Annotated[bool, Option("--partial", help="Use the seeds that have finished.")]


def _for_tables(text: str) -> OptionInfo:
    return Option(help=text, rich_help_panel="For a table")


def _for_counts(text: str) -> OptionInfo:
    return Option(help=text, rich_help_panel="For a table of counts")


@dataclass(kw_only=True)
class TableOptions:
    """How to read a table."""

    names: Annotated[str | None, _for_tables("The column that names the rows.")] = None
    header: Annotated[int | None, _for_tables("The header's line, or 0 if there is none.")] = None
    skip: Annotated[
        list[str] | None,
        _for_tables("A row or column to leave out: a name, 'line 5' or 'column 2'."),
    ] = None
    keep: Annotated[
        list[str] | None,
        _for_tables("A row or column that is a model or an arm, whatever its name."),
    ] = None
    decimal: Annotated[str | None, _for_tables("The decimal mark: point or comma.")] = None
    encoding: Annotated[str | None, _for_tables("Such as cp1252; UTF-8 or UTF-16 by default.")] = (
        None
    )
    sheet: Annotated[str | None, _for_tables("The sheet of a workbook.")] = None


@dataclass(kw_only=True)
class CountOptions:
    """How to make a class of a table of counts."""

    successes: Annotated[str | None, _for_counts("The column of successes.")] = None
    trials: Annotated[str | None, _for_counts("The column of trials.")] = None
    beta_prior: Annotated[
        str | None, _for_counts("Use the whole class, under a Beta prior: 'fit', or such as 1,1.")
    ] = None
    size: Annotated[
        int | None, _for_counts("Models to draw, from any continuous class too; 1000 by default.")
    ] = None
    seed: Annotated[int | None, _for_counts("The draws' seed; 0 by default.")] = None


@dataclass(kw_only=True)
class ClassOptions(TableOptions, CountOptions):
    """Where a class comes from."""

    file: Annotated[Path, Argument(help="A .npy, .npz, .csv, .tsv, .xlsx or .toml file.")]
    imports: Imports = None

    @property
    def is_toml(self) -> bool:
        return self.file.suffix.lower() == ".toml"

    def class_settings(self) -> dict[str, object]:
        """Returns the options that describe the class, as the keys of a [models] table."""
        return given_of(TableOptions, self) | given_of(CountOptions, self)


@dataclass(kw_only=True)
class SolveOptions(ClassOptions):
    """What `dec` and `report` share."""

    reward_class: Annotated[
        str | None, Option(help="For reward-free: a .npy or .npz file of rewards.")
    ] = None
    comparison: Annotated[str | None, Option(help="For preference: btl or linear.")] = None
    horizon: Annotated[int | None, Option(help="For stationary MDPs.")] = None
    rescale: Annotated[
        bool, Option("--rescale", help="Bring an MDP's reward totals into [0, 1].")
    ] = False
    policies: Annotated[
        str | None,
        Option(help="For MDPs: 'listed', or 'all', the default unless the file lists policies."),
    ] = None
    search_budget: Annotated[
        float | None, Option(help="The work for the search over all policies; 2e8 by default.")
    ] = None
    norm_bound: Annotated[
        float | None, Option(help="For linear_gaussian: a bound on the norm of theta.")
    ] = None
    device: Device = None
    memory: Memory = None
    sigma: Annotated[float | None, Option(help="Make a table of means Gaussian.")] = None

    def class_settings(self) -> dict[str, object]:
        settings = given(horizon=self.horizon, sigma=self.sigma) | super().class_settings()
        # A TOML file describes its own class, so there --rescale can be for the goal alone.
        if self.rescale and not (self.reward_class and self.is_toml):
            settings["rescale"] = True
        return settings

    def reward_settings(self) -> dict[str, object]:
        """Returns the arguments that these options give to the reward-free goal."""
        rescale = True if self.rescale and self.reward_class else None
        return given(reward_class=self.reward_class, rescale=rescale)


@dataclass(kw_only=True)
class Dec(SolveOptions):
    """Bracket the DEC of the class in FILE."""

    gamma: Numbers
    reference: Annotated[
        str | None,
        Option(
            help="'uniform' (the default), or a model's number or name. For a continuous class, "
            "'mean' (the default), or a model's parameters with commas. For unknown_mdp, 'mean' or "
            "a .toml or .npz file of one MDP."
        ),
    ] = None
    json: Annotated[bool, Option("--json", help="Print an object for each gamma.")] = False
    goal: Annotated[
        str, Option(help="regret, pac, reward-free, model-estimation or preference.")
    ] = "regret"
    divergence: Annotated[str, Option(help="'rl' or 'hellinger'.")] = "rl"
    mixture: Annotated[bool, Option("--mixture", help="Measure to the reference's mixture.")] = (
        False
    )
    solver: Annotated[
        str, Option(help="auto, pivoting, interior_point or (plain_)mirror_descent.")
    ] = "auto"
    atol: Annotated[float | None, Option(help="The widest bracket to accept.")] = None
    rtol: Annotated[float | None, Option(help="The same, as a share of the value.")] = None
    max_steps: Annotated[int | None, Option(help="The most steps for one game.")] = None


@dataclass(kw_only=True)
class DigDec(ClassOptions):
    """Bracket the Dig-DEC of the class in FILE. Other settings of a class go in a TOML file."""

    eta: Numbers
    reference: Annotated[str, Option(help="'uniform', or an infoset's number.")] = "uniform"
    json: Annotated[bool, Option("--json", help="Print an object for each eta.")] = False
    infosets: Annotated[
        str | None, Option(help="value_function (the default), best_policy or model.")
    ] = None
    error: Annotated[str, Option(help="average, squared or none.")] = "average"
    divergence: Annotated[str, Option(help="posterior, kl_only or full_information.")] = "posterior"
    device: Annotated[str | None, Option(help="cpu or gpu.")] = None


@dataclass(kw_only=True)
class Report(SolveOptions):
    """Print the worst-case DECs and other measures of the class in FILE, and plot the DECs."""

    gamma: Annotated[
        list[str] | None, Option(help="As for dec. By default, five that suit the class.")
    ] = None
    constrained: Annotated[
        bool, Option("--constrained", help="Add the constrained DEC, for regret and pac.")
    ] = False
    epsilon: Annotated[
        list[str] | None, Option(help="Add it at these radii, instead of five that suit the class.")
    ] = None
    json: Annotated[bool, Option("--json", help="Print one object.")] = False
    goal: Annotated[
        list[str] | None, Option(help="As for dec. Repeat it; by default, all that apply.")
    ] = None
    scale: Annotated[
        float | None,
        Option(help="For eluder dimensions and the like. By default it suits the class."),
    ] = None
    plot: PlotPath = Path("jaxdec-report.png")
    starts: Annotated[int, Option(help="The search's starts, for each gamma.")] = 8
    steps: Annotated[
        int | None, Option(help="Steps from each: 60, or none on up to four models. 0 finds less.")
    ] = None


@dataclass(kw_only=True)
class Next(TableOptions):
    """Split the next batch of trials among the arms, from the counts in FILE."""

    file: Annotated[Path, Argument(help="A .csv, .tsv or .xlsx file: a row for each arm.")]
    successes: Annotated[str, Option(help="The column of successes.")]
    trials: Annotated[str, Option(help="The column of trials.")]
    batch: Annotated[int, Option(help="The number of trials to split.")]
    goal: Annotated[
        str, Option(help="regret, to earn as you go, or pac, to find the best arm.")
    ] = "regret"
    beta_prior: Annotated[
        str, Option(help="'weak', around the arms' average rate; 'fit'; or such as 1,1.")
    ] = "weak"
    json: Annotated[bool, Option("--json", help="Print one object.")] = False


@dataclass(kw_only=True)
class Demo:
    """Compare E2D with Thompson sampling on a class with revealing actions."""

    plot: PlotPath = Path("jaxdec-demo.png")
    device: Device = None


@dataclass(kw_only=True)
class Run:
    """Run an experiment, or resume it, and save its results and plots."""

    experiment: Experiment
    out: Out
    imports: Imports = None
    shard: Annotated[
        str | None, Option(help="I/N: play every N-th seed, as one of N independent jobs.")
    ] = None
    device: Device = None
    memory: Memory = None
    distributed: Annotated[
        bool, Option("--distributed", help="Play one shard for each process of srun or mpirun.")
    ] = False
    progress: Annotated[bool | None, Option(help="Show the progress bar at once, or never.")] = None


@dataclass(kw_only=True)
class Submit:
    """Send an experiment to Slurm as a job array. Repeat it to see what is left, and send that."""

    experiment: Experiment
    out: Out
    jobs: Annotated[int, Option(help="How many jobs share out the seeds.")]
    imports: Imports = None
    gpus: Annotated[int, Option(help="The GPUs for each job.")] = 0
    cores: Annotated[int, Option(help="The cores for each job.")] = 4
    memory: Annotated[str, Option(help="The memory for each job, apart from a GPU's.")] = "8GB"
    minutes: Annotated[int, Option(help="The time limit, at which a job is queued again.")] = 60
    partition: Annotated[str | None, Option(help="By default, the cluster's own choice.")] = None
    wait: Annotated[bool, Option("--wait", help="Show progress until the jobs have ended.")] = False


@dataclass(kw_only=True)
class Plot:
    """Draw stored results again, and print their table."""

    directory: Results
    field: Field = "regret"
    out: Annotated[
        Path | None, Option(help="A .png, .pdf or .svg; DIRECTORY/FIELD.png by default.")
    ] = None
    partial: Partial = False
    width: Annotated[float | None, Option(help="In inches; by default 3.25, a paper's column.")] = (
        None
    )
    bands: Annotated[
        bool | None,
        Option("--bands/--bars", help="The intervals' form; bands for up to three curves."),
    ] = None


@dataclass(kw_only=True)
class Compare:
    """Print the paired differences between learners, with corrected confidence intervals."""

    directories: Annotated[
        list[Path], Argument(help="One or more results from `jaxdec run` or `jd.run`.")
    ]
    baseline: Annotated[
        str | None, Option(help="The learner to subtract; by default, every pair.")
    ] = None
    learner: Annotated[
        list[str] | None, Option(help="Compare only these learners. Repeat it for each.")
    ] = None
    field: Field = "regret"
    round: Annotated[
        int | None, Option(help="By default, the last that every learner recorded.")
    ] = None
    confidence: Annotated[float, Option(help="For all the intervals together.")] = 0.95
    format: Annotated[
        str | None, Option(help="text, csv or latex; by default, as --out's suffix says.")
    ] = None
    out: Annotated[Path | None, Option(help="Save the table as a .txt, .csv or .tex.")] = None
    partial: Partial = False


@dataclass(kw_only=True)
class Export:
    """Write stored results as CSV, with a row for each setting, seed and recorded round."""

    directory: Results
    out: Annotated[Path | None, Option(help="DIRECTORY/results.csv by default.")] = None
    partial: Partial = False


def given(**options: object) -> dict[str, object]:
    """Returns the options that are not None."""
    return {name: value for name, value in options.items() if value is not None}


def given_of(group: type, options: object) -> dict[str, object]:
    """Returns those of `group`'s options that are not None."""
    return given(**{field.name: getattr(options, field.name) for field in fields(group)})


def numbers(name: str, texts: list[str]) -> list[float]:
    """Returns the numbers of an option that may be repeated, or hold a list with commas."""
    try:
        return [float(part) for text in texts for part in text.split(",")]
    except ValueError:
        typed = " ".join(texts)
        raise ValueError(f"{name} is {typed!r}, but must be numbers such as 10,100.") from None
