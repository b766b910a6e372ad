"""The `jaxdec` command."""

import errno
import io
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import jax
import typer

import jaxdec as jd
from jaxdec.cli import output
from jaxdec.cli.builders import build_goal, build_models
from jaxdec.cli.cache import use_compilation_cache
from jaxdec.cli.experiment import read_models, read_sweep
from jaxdec.cli.export import write_csv
from jaxdec.core.devices import find_devices
from jaxdec.experiments.arguments import checked_shard
from jaxdec.experiments.storage.loading import UnfinishedError
from jaxdec.objectives.air import infosets_for

_COUNTS = "For a CSV of counts"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

Device = Annotated[str | None, typer.Option(help="cpu, gpu, or all for every device.")]
Memory = Annotated[str | None, typer.Option(help="The budget, such as 4GB; 16GiB by default.")]
Partial = Annotated[bool, typer.Option("--partial", help="Use the seeds that have finished.")]
Results = Annotated[Path, typer.Argument(help="Results from `jaxdec run` or `jd.run`.")]

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        app(prog_name="jaxdec")
    except ValueError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        remedy = (
            "Free some space, and repeat the command"
            if error.errno in _NO_ROOM
            else "Check the path"
        )
        sys.exit(f"Error: {error.filename}: {error.strerror}. {remedy}.")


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
    use_compilation_cache()


@app.command()
def demo(
    plot: Annotated[Path, typer.Option(help="Where to save the plot.")] = Path("jaxdec-demo.png"),
    device: Device = None,
) -> None:
    """Compare E2D with Thompson sampling on a class with revealing actions."""
    if not plot.parent.is_dir():
        raise ValueError(f"--plot is {str(plot)!r}, but its directory does not exist. Create it.")
    models = jd.models.revealing_bandit(6)
    print(
        "Each of 64 models has its own best arm. Six more arms pay nothing, but each hints at one\n"
        "bit of the model's number. Thompson sampling never plays them; E2D does.\n",
        flush=True,
    )
    learners = {
        "E2D, gamma=30": jd.learners.E2D(30),
        "Thompson sampling": jd.learners.ThompsonSampling(),
    }
    results = {
        name: jd.run(learner, models, None, rounds=1500, seeds=64, device=device)
        for name, learner in learners.items()
    }
    print(output.runs_as_text(results))
    _draw({None: results}, plot, "regret")


@app.command()
def dec(
    file: Annotated[Path, typer.Argument(help="A .npy, .npz, .csv, .tsv or .toml file.")],
    gamma: Annotated[list[str], typer.Option(help="Repeat it, or separate values by commas.")],
    reference: Annotated[
        str, typer.Option(help="'uniform', or a model's number or name.")
    ] = "uniform",
    json: Annotated[bool, typer.Option("--json", help="Print an object for each gamma.")] = False,
    goal: Annotated[
        str, typer.Option(help="regret, pac, reward-free, model-estimation or preference.")
    ] = "regret",
    reward_class: Annotated[
        str | None, typer.Option(help="For reward-free: a .npy or .npz file of rewards.")
    ] = None,
    comparison: Annotated[str | None, typer.Option(help="For preference: btl or linear.")] = None,
    horizon: Annotated[int | None, typer.Option(help="For stationary MDPs.")] = None,
    rescale: Annotated[
        bool, typer.Option("--rescale", help="Bring an MDP's reward totals into [0, 1].")
    ] = False,
    divergence: Annotated[str, typer.Option(help="'rl' or 'hellinger'.")] = "rl",
    mixture: Annotated[
        bool, typer.Option("--mixture", help="Measure to the reference's mixture.")
    ] = False,
    solver: Annotated[
        str, typer.Option(help="auto, pivoting, interior_point or mirror_descent.")
    ] = "auto",
    atol: Annotated[float | None, typer.Option(help="The widest bracket to accept.")] = None,
    rtol: Annotated[float | None, typer.Option(help="The same, as a share of the value.")] = None,
    max_steps: Annotated[int | None, typer.Option(help="The most steps for one game.")] = None,
    device: Device = None,
    memory: Memory = None,
    sigma: Annotated[float | None, typer.Option(help="Make a table of means Gaussian.")] = None,
    names: Annotated[str | None, typer.Option(help="The CSV column that names the rows.")] = None,
    successes: Annotated[
        str | None, typer.Option(help="The column of successes.", rich_help_panel=_COUNTS)
    ] = None,
    trials: Annotated[
        str | None, typer.Option(help="The column of trials.", rich_help_panel=_COUNTS)
    ] = None,
    size: Annotated[
        int | None, typer.Option(help="Models to draw; 1000 by default.", rich_help_panel=_COUNTS)
    ] = None,
    seed: Annotated[
        int | None, typer.Option(help="The draws' seed; 0 by default.", rich_help_panel=_COUNTS)
    ] = None,
) -> None:
    """Bracket the DEC of the class in FILE."""
    gammas = _numbers("--gamma", gamma)
    reading = {"sigma": sigma, "names": names, "size": size, "seed": seed, "horizon": horizon}
    reading = _given(**reading, successes=successes, trials=trials)
    judging = _given(kind=goal, reward_class=reward_class, comparison=comparison)
    is_toml = file.suffix.lower() == ".toml"
    if rescale and reward_class:
        judging["rescale"] = True
    if rescale and not (reward_class and is_toml):
        reading["rescale"] = True
    if not is_toml:
        models = build_models(reading | {"file": str(file)}, Path())
    elif reading:
        raise ValueError(f"--{min(reading)} does not apply to a TOML file. Put it under [models].")
    else:
        models = read_models(file)
    chosen = _reference(reference, models)
    aim = build_goal(judging, Path())
    solution = jd.dec(
        *(models, gammas, chosen, aim, divergence, mixture),
        solver=solver,
        atol=atol,
        rtol=rtol,
        max_steps=max_steps,
        device=device,
        memory=memory,
    )
    if json:
        print(output.dec_as_json("gamma", gammas, chosen, solution))
    else:
        print(output.dec_as_text(aim.decision_class(models), aim, gammas, chosen, solution))


@app.command()
def dig_dec(
    file: Annotated[Path, typer.Argument(help="A .npy, .npz, .csv, .tsv or .toml file.")],
    eta: Annotated[list[str], typer.Option(help="Repeat it, or separate values by commas.")],
    reference: Annotated[str, typer.Option(help="'uniform', or an infoset's number.")] = "uniform",
    json: Annotated[bool, typer.Option("--json", help="Print an object for each eta.")] = False,
    infosets: Annotated[
        str | None, typer.Option(help="value_function (the default), best_policy or model.")
    ] = None,
    error: Annotated[str, typer.Option(help="average, squared or none.")] = "average",
    divergence: Annotated[
        str, typer.Option(help="posterior, kl_only or full_information.")
    ] = "posterior",
    device: Annotated[str | None, typer.Option(help="cpu or gpu.")] = None,
) -> None:
    """Bracket the Dig-DEC of the class in FILE. Other settings of a class go in a TOML file."""
    etas, is_toml = _numbers("--eta", eta), file.suffix.lower() == ".toml"
    models = read_models(file) if is_toml else build_models({"file": str(file)}, Path())
    chosen = int(reference) if reference.isdecimal() else reference
    with jax.default_device(find_devices(device)[0]):
        solution = jd.dig_dec(models, etas, chosen, infosets, error, divergence=divergence)
    if json:
        print(output.dec_as_json("eta", etas, chosen, solution))
    else:
        groups = infosets_for(models, infosets, divergence)
        print(output.dig_dec_as_text(models, groups, error != "none", etas, chosen, solution))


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
    part = _shard(shard)
    if distributed:
        jax.distributed.initialize()
    device = "all" if distributed and device is None else device
    sweep = read_sweep(experiment, _given(device=device, memory=memory))
    try:
        sweep.run(out, part, progress)
    except KeyboardInterrupt:
        print(f"Stopped. Repeat the command to resume from {out}", file=sys.stderr)
        raise
    if jax.process_index() > 0:
        return
    try:
        stored = output.by_class(jd.load(out))
    except UnfinishedError:
        print(f"Saved these seeds in {out}. Others are unfinished, so there is no plot yet.")
        return
    print(f"Saved the results in {out}")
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
) -> None:
    """Draw stored results again, and print their table."""
    stored = output.by_class(jd.load(directory, partial=partial))
    _present(stored, {field: out or directory / f"{field}.png"})


@app.command()
def export(
    directory: Results,
    out: Annotated[Path | None, typer.Option(help="DIRECTORY/results.csv by default.")] = None,
    partial: Partial = False,
) -> None:
    """Write stored results as CSV, with a row for each setting, seed and recorded round."""
    path = out or directory / "results.csv"
    rows = write_csv(output.by_class(jd.load(directory, partial=partial)), path)
    print(f"Saved {rows:,} rows as {path}")


def _present(stored: output.ByClass, plots: dict[str, Path]) -> None:
    for title, results in stored.items():
        print(output.runs_as_text(results, title))
    for field, path in plots.items():
        _draw(stored, path, field)


def _shard(text: str | None) -> tuple[int, int]:
    if text is None:
        return checked_shard(None)
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal()):
        raise ValueError(f"--shard is {text!r}, but must be I/N, such as 3/8.")
    return checked_shard((int(index), int(count)))


def _draw(results: output.ByClass, path: Path, field: str) -> None:
    path = path if path.suffix else path.with_suffix(".png")
    output.save_plot(results, path, field)
    print(f"Saved the plot as {path}")


def _reference(text: str, models: jd.models.ModelClass) -> int | str:
    names = models.model_names or ()
    if not text.removeprefix("-").isdecimal():
        return text
    if text not in names or names.index(text) == int(text):
        return int(text)
    if int(text) in range(len(names)):
        raise ValueError(
            f"--reference {text} could be the model named {text!r} or model number {text}, counted "
            "from 0. Give the models names that are not numbers, or number them from 0."
        )
    return text


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _numbers(name: str, texts: list[str]) -> list[float]:
    try:
        return [float(part) for text in texts for part in text.split(",")]
    except ValueError:
        given = " ".join(texts)
        raise ValueError(f"{name} is {given!r}, but must be numbers such as 10,100.") from None
