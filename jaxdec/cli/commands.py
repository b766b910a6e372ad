"""The `jaxdec` command."""

import io
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

import jaxdec as jd
from jaxdec.cli import output
from jaxdec.cli.builders import build_goal, build_models
from jaxdec.cli.experiment import Experiment, read_models
from jaxdec.objectives.air import infosets_for

_COUNTS = "For a CSV of counts"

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
        sys.exit(f"Error: {error.filename}: {error.strerror}. Check the path.")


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
        name: jd.run(learner, models, None, rounds=1500, seeds=64)
        for name, learner in learners.items()
    }
    print(output.runs_as_text(results))
    _draw(results, plot, "regret")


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
) -> None:
    """Bracket the Dig-DEC of the class in FILE. Other settings of a class go in a TOML file."""
    etas, is_toml = _numbers("--eta", eta), file.suffix.lower() == ".toml"
    models = read_models(file) if is_toml else build_models({"file": str(file)}, Path())
    chosen = int(reference) if reference.isdecimal() else reference
    solution = jd.dig_dec(models, etas, chosen, infosets, error, divergence=divergence)
    if json:
        print(output.dec_as_json("eta", etas, chosen, solution))
    else:
        groups = infosets_for(models, infosets, divergence)
        print(output.dig_dec_as_text(models, groups, error != "none", etas, chosen, solution))


@app.command()
def run(
    experiment: Annotated[Path, typer.Argument(help="A TOML file naming a class and learners.")],
    out: Annotated[Path, typer.Option(help="A new or empty directory for the results.")],
) -> None:
    """Run an experiment, and save its results and a plot."""
    plan = Experiment.read(experiment)
    results = plan.run(out)
    print(output.runs_as_text(results))
    print(f"Saved the results in {out}")
    _draw(results, out / "regret.png", "regret")
    explores = any(learner.goal.separate_output for learner in plan.learners.values())
    if explores:
        _draw(results, out / "suboptimality.png", "suboptimality")


@app.command()
def plot(
    directory: Annotated[Path, typer.Argument(help="Results from `jaxdec run` or `jd.run`.")],
    field: Annotated[
        str, typer.Option(help="regret, suboptimality, estimation_error or upper.")
    ] = "regret",
    out: Annotated[
        Path | None, typer.Option(help="A .png, .pdf or .svg; DIRECTORY/FIELD.png by default.")
    ] = None,
) -> None:
    """Draw stored results again, and print their table."""
    stored = jd.load(directory)
    results = {stored.learner: stored} if isinstance(stored, jd.Runs) else stored
    print(output.runs_as_text(results))
    having = {
        name: runs for name, runs in results.items() if getattr(runs, field, None) is not None
    }
    _draw(having or results, out or directory / f"{field}.png", field)


def _draw(results: dict[str, jd.Runs], path: Path, field: str) -> None:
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
