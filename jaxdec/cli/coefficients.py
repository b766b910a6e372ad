"""The commands that measure a class.

Each imports what it needs when it runs, so that --help loads no JAX. The options that describe the
class reach `read_class` through the context.
"""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import jaxdec as jd
from jaxdec.cli import options


@options.also_takes(options.TABLE_OPTIONS, options.COUNT_OPTIONS)
def dec(
    context: typer.Context,
    file: options.ClassFile,
    gamma: options.Numbers,
    reference: Annotated[
        str | None,
        typer.Option(
            help="'uniform' (the default), or a model's number or name. For a continuous class, "
            "'mean' (the default), or a model's parameters with commas."
        ),
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print an object for each gamma.")] = False,
    goal: Annotated[
        str, typer.Option(help="regret, pac, reward-free, model-estimation or preference.")
    ] = "regret",
    reward_class: options.RewardClass = None,
    comparison: options.Comparison = None,
    horizon: options.Horizon = None,
    rescale: options.Rescale = False,
    divergence: Annotated[str, typer.Option(help="'rl' or 'hellinger'.")] = "rl",
    mixture: Annotated[
        bool, typer.Option("--mixture", help="Measure to the reference's mixture.")
    ] = False,
    policies: options.Policies = None,
    search_budget: options.SearchBudget = None,
    norm_bound: options.NormBound = None,
    solver: Annotated[
        str, typer.Option(help="auto, pivoting, interior_point or (plain_)mirror_descent.")
    ] = "auto",
    atol: Annotated[float | None, typer.Option(help="The widest bracket to accept.")] = None,
    rtol: Annotated[float | None, typer.Option(help="The same, as a share of the value.")] = None,
    max_steps: Annotated[int | None, typer.Option(help="The most steps for one game.")] = None,
    device: options.Device = None,
    memory: options.Memory = None,
    sigma: options.Sigma = None,
    **reading: Any,
) -> None:
    """Bracket the DEC of the class in FILE."""
    from jaxdec.cli import continuous, output
    from jaxdec.cli.builders import build_goal
    from jaxdec.cli.cache import use_compilation_cache
    from jaxdec.cli.experiment import read_class

    use_compilation_cache()
    gammas = options.numbers("--gamma", gamma)
    models = read_class(file, context.params)
    goal_settings = options.given(kind=goal, comparison=comparison)
    built_goal = build_goal(goal_settings | options.reward_settings(reward_class, rescale), Path())
    if policies == "all":
        continuous.finite_class(models, "--policies all")
    if not built_goal.scores_value_gaps():
        continuous.finite_class(models, f"--goal {goal}")
    solve = partial(
        jd.dec,
        goal=built_goal,
        divergence=divergence,
        mixture=mixture,
        norm_bound=norm_bound,
        policies=policies,
        search_budget=search_budget,
        solver=solver,
        atol=atol,
        rtol=rtol,
        max_steps=max_steps,
        device=device,
        memory=memory,
    )
    if isinstance(models, jd.models.ContinuousClass):
        parameters = continuous.reference_parameters(reference, models)
        solution, at_mean = solve(models, gammas, parameters), reference in (None, "mean")
        if json:
            print(output.dec_as_json("gamma", gammas, parameters.tolist(), solution))
        else:
            print(output.continuous_dec_as_text(models, built_goal, gammas, at_mean, solution))
        return
    chosen = _reference("uniform" if reference is None else reference, models)
    solution = solve(models, gammas, chosen)
    if json:
        print(output.dec_as_json("gamma", gammas, chosen, solution))
    else:
        decisions = built_goal.decision_class(models)
        print(output.dec_as_text(decisions, built_goal, gammas, chosen, solution))
    _print_note(output.sample_note(models), json)


@options.also_takes(options.TABLE_OPTIONS, options.COUNT_OPTIONS)
def dig_dec(
    context: typer.Context,
    file: options.ClassFile,
    eta: options.Numbers,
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
    **reading: Any,
) -> None:
    """Bracket the Dig-DEC of the class in FILE. Other settings of a class go in a TOML file."""
    from jaxdec.cli import output
    from jaxdec.cli.cache import use_compilation_cache
    from jaxdec.cli.continuous import finite_class
    from jaxdec.cli.experiment import read_class
    from jaxdec.objectives.model_free.air import infosets_for

    use_compilation_cache()
    etas = options.numbers("--eta", eta)
    models = finite_class(read_class(file, context.params), "dig-dec")
    chosen = int(reference) if reference.isdecimal() else reference
    solution = jd.dig_dec(
        models, etas, chosen, infosets, error, divergence=divergence, device=device
    )
    if json:
        print(output.dec_as_json("eta", etas, chosen, solution))
    else:
        groups = infosets_for(models, infosets, divergence)
        print(output.dig_dec_as_text(models, groups, error != "none", etas, chosen, solution))
    _print_note(output.sample_note(models, can_be_whole=False), json)


@options.also_takes(options.TABLE_OPTIONS, options.COUNT_OPTIONS)
def report(
    context: typer.Context,
    file: options.ClassFile,
    gamma: Annotated[
        list[str] | None, typer.Option(help="As for dec. By default, five that suit the class.")
    ] = None,
    constrained: Annotated[
        bool, typer.Option("--constrained", help="Add the constrained DEC, for regret and pac.")
    ] = False,
    epsilon: Annotated[
        list[str] | None,
        typer.Option(help="Add it at these radii, instead of five that suit the class."),
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print one object.")] = False,
    goal: Annotated[
        list[str] | None, typer.Option(help="As for dec. Repeat it; by default, all that apply.")
    ] = None,
    scale: Annotated[
        float | None,
        typer.Option(help="For eluder dimensions and the like. By default it suits the class."),
    ] = None,
    plot: Annotated[Path, typer.Option(help="Where to save the plot.")] = Path("jaxdec-report.png"),
    starts: Annotated[int, typer.Option(help="The search's starts, for each gamma.")] = 8,
    steps: Annotated[
        int | None,
        typer.Option(help="Steps from each: 60, or none on up to four models. 0 finds less."),
    ] = None,
    policies: options.Policies = None,
    search_budget: options.SearchBudget = None,
    norm_bound: options.NormBound = None,
    reward_class: options.RewardClass = None,
    comparison: options.Comparison = None,
    horizon: options.Horizon = None,
    rescale: options.Rescale = False,
    device: options.Device = None,
    memory: options.Memory = None,
    sigma: options.Sigma = None,
    **reading: Any,
) -> None:
    """Print the worst-case DECs and other measures of the class in FILE, and plot the DECs."""
    from jaxdec.cli.cache import use_compilation_cache
    from jaxdec.cli.experiment import read_class
    from jaxdec.cli.report import Report, SearchOptions, chosen_goals, default_steps
    from jaxdec.cli.scales import Scales

    use_compilation_cache()
    gammas, plot = options.numbers("--gamma", gamma or []), options.plot_path(plot)
    radii = options.numbers("--epsilon", epsilon or [])
    models = read_class(file, context.params)
    kinds = [kind for text in goal or [] for kind in text.split(",")]
    goals = chosen_goals(models, kinds, options.reward_settings(reward_class, rescale), comparison)
    steps = default_steps(models) if steps is None else steps
    search = SearchOptions(
        starts=starts,
        steps=steps,
        policies=policies,
        search_budget=search_budget,
        norm_bound=norm_bound,
        device=device,
        memory=memory,
    )
    scales = Scales.chosen(models, gammas, radii, scale)
    Report(models, scales, search, json).show(
        goals, plot, asked=bool(kinds), with_constrained=constrained or bool(radii)
    )


def _print_note(note: str | None, json: bool) -> None:
    """Prints a note after the results, or beside them if they must stay valid JSON."""
    if note:
        print(note if json else f"\n{note}", file=sys.stderr if json else sys.stdout)


def _reference(text: str, models: "jd.models.ModelClass") -> int | str:
    """Returns the model's number or name that --reference stands for."""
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
