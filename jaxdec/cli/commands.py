"""The `jaxdec` command.

Each command imports what it needs when it runs, so that --help loads no JAX.
"""

import errno
import io
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import jaxdec as jd
from jaxdec.cli import coefficients, planning
from jaxdec.cli.options import Device, Memory, given, plot_path, with_format
from jaxdec.cli.results import compare
from jaxdec.core.text import printable_lines

if TYPE_CHECKING:
    from jaxdec.results.summary import ByClass

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

Partial = Annotated[bool, typer.Option("--partial", help="Use the seeds that have finished.")]
Results = Annotated[Path, typer.Argument(help="Results from `jaxdec run` or `jd.run`.")]

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.formatwarning = lambda message, *_, **__: printable_lines(f"Warning: {message}\n")
    try:
        app(prog_name="jaxdec")
    except ValueError as error:
        sys.exit(printable_lines(f"Error: {error}"))
    except MemoryError:
        sys.exit(
            "Error: out of memory. What was saved is safe. Raise record_every, use fewer seeds "
            "or a smaller class, or lower --memory."
        )
    except OSError as error:
        remedy = (
            "Free some space, and repeat the command"
            if error.errno in _NO_ROOM
            else "Check the path"
        )
        sys.exit(printable_lines(f"Error: {error.filename}: {error.strerror}. {remedy}."))


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"jaxdec {jd.__version__}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Certified Decision-Estimation Coefficients, and the learners built on them."""


@app.command()
def demo(
    plot: Annotated[Path, typer.Option(help="Where to save the plot.")] = Path("jaxdec-demo.png"),
    device: Device = None,
) -> None:
    """Compare E2D with Thompson sampling on a class with revealing actions."""
    from jaxdec.cli import output
    from jaxdec.cli.cache import use_compilation_cache

    use_compilation_cache()
    plot = plot_path(plot)
    models = jd.models.revealing_bandit(6)
    print(
        "Each of 64 models has its own best arm. Six more arms pay nothing, but each hints at one\n"
        "bit of the model's number. Thompson sampling never plays them; E2D does.\n",
        flush=True,
    )
    learners = {
        "AnytimeE2D": jd.learners.AnytimeE2D(),
        "Thompson sampling": jd.learners.ThompsonSampling(),
    }
    results = {
        name: jd.run(learner, models, None, rounds=1500, seeds=64, device=device)
        for name, learner in learners.items()
    }
    print(output.runs_as_text(results))
    _draw({None: results}, plot, "regret")


app.command()(coefficients.dec)
app.command()(coefficients.dig_dec)
app.command()(coefficients.report)
app.command()(planning.next)


@app.command()
def run(
    experiment: Annotated[Path, typer.Argument(help="A TOML file naming classes and learners.")],
    out: Annotated[Path, typer.Option(help="A directory for the results, or one to resume.")],
    shard: Annotated[
        str | None, typer.Option(help="I/N: play every N-th seed, as one of N independent jobs.")
    ] = None,
    device: Device = None,
    memory: Memory = None,
    distributed: Annotated[
        bool, typer.Option("--distributed", help="Join the launcher's other processes, as srun's.")
    ] = False,
    progress: Annotated[
        bool | None, typer.Option(help="Show the progress bar at once, or never.")
    ] = None,
) -> None:
    """Run an experiment, or resume it, and save its results and plots."""
    import jax

    from jaxdec.cli.cache import use_compilation_cache
    from jaxdec.cli.experiment import read_sweep
    from jaxdec.cli.misfit import outside_note
    from jaxdec.results.summary import by_class
    from jaxdec.storage.loading import UnfinishedError

    use_compilation_cache()
    part = _shard(shard)
    if distributed:
        from jaxdec.runs.processes import join_processes

        join_processes()
    device = "all" if distributed and device is None else device
    sweep = read_sweep(experiment, given(device=device, memory=memory))
    try:
        sweep.run(out, part, progress)
    except (KeyboardInterrupt, SystemExit):
        print(f"Stopped. Repeat the command to resume from {out}", file=sys.stderr)
        raise
    if jax.process_index() > 0:
        return
    try:
        stored = by_class(jd.load(out))
    except UnfinishedError:
        print(f"Saved these seeds in {out}. Others are unfinished, so there is no plot yet.")
        return
    print(f"Saved the results in {out}")
    for title, by_learner in sweep.jobs.items():
        if note := outside_note(next(iter(by_learner.values()))):
            print(note if title is None else printable_lines(f"{title}: {note}"))
    jobs = next(iter(sweep.jobs.values())).values()
    fields = ["regret", *["suboptimality"] * any(j.learner.goal.separate_output for j in jobs)]
    _present(stored, {field: out / f"{field}.png" for field in fields})


@app.command()
def plot(
    directory: Results,
    field: Annotated[
        str, typer.Option(help="regret, suboptimality, estimation_error or upper.")
    ] = "regret",
    out: Annotated[
        Path | None, typer.Option(help="A .png, .pdf or .svg; DIRECTORY/FIELD.png by default.")
    ] = None,
    partial: Partial = False,
    width: Annotated[
        float | None, typer.Option(help="In inches; by default 3.25, a paper's column.")
    ] = None,
    bands: Annotated[
        bool | None,
        typer.Option("--bands/--bars", help="The intervals' form; bands for up to three curves."),
    ] = None,
) -> None:
    """Draw stored results again, and print their table."""
    from jaxdec.results.summary import by_class

    stored = by_class(jd.load(directory, partial=partial))
    _present(stored, {field: out or directory / f"{field}.png"}, width, bands)


app.command()(compare.compare)


@app.command()
def export(
    directory: Results,
    out: Annotated[Path | None, typer.Option(help="DIRECTORY/results.csv by default.")] = None,
    partial: Partial = False,
) -> None:
    """Write stored results as CSV, with a row for each setting, seed and recorded round."""
    from jaxdec.cli.results.export import write_csv
    from jaxdec.results.summary import by_class

    path = out or directory / "results.csv"
    rows = write_csv(by_class(jd.load(directory, partial=partial)), path)
    print(f"Saved {rows:,} rows as {path}")


def _present(
    stored: "ByClass", plots: dict[str, Path], width: float | None = None, bands: bool | None = None
) -> None:
    from jaxdec.cli import output

    for title, results in stored.items():
        print(output.runs_as_text(results, title))
    for field, path in plots.items():
        _draw(stored, path, field, width, bands)


def _shard(text: str | None) -> tuple[int, int]:
    from jaxdec.rounds.arguments import checked_shard

    if text is None:
        return checked_shard(None)
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal()):
        raise ValueError(f"--shard is {text!r}, but must be I/N, such as 3/8.")
    return checked_shard((int(index), int(count)))


def _draw(
    results: "ByClass",
    path: Path,
    field: str,
    width: float | None = None,
    bands: bool | None = None,
) -> None:
    from jaxdec.cli.results.drawing import save_plot

    path = with_format(path)
    save_plot(results, path, field, width, bands)
    print(f"Saved the plot as {path}")
