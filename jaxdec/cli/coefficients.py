"""`jaxdec dec` and `jaxdec dig-dec`: a coefficient's brackets at one reference."""

import json
import math
import sys
import textwrap
from functools import partial
from pathlib import Path

import numpy as np
from jaxtyping import Float

import jaxdec as jd
from jaxdec.cli import output
from jaxdec.cli.builders import build_goal, build_models, located, read_class, read_models
from jaxdec.cli.continuous import described, finite_class, is_mdp_space, reference_parameters
from jaxdec.cli.options import Dec, DigDec, given, numbers
from jaxdec.goals import Goal
from jaxdec.models import ContinuousClass, ModelClass
from jaxdec.models.bandits.duels import Duels, pair_names
from jaxdec.models.coverage import ALL_POLICIES
from jaxdec.objectives.model_free.air import infosets_for
from jaxdec.solvers.solution import Solution
from jaxdec.storage.cache import use_compilation_cache

Names = tuple[str, ...] | None

_DIGITS = 10
_POLICIES_SHOWN = 3
_PLAYED = "p (heaviest policies)"
_NEGATIVE_NOTE = (
    "A negative value is no error. At a spread-out reference every model is far from most of the "
    "others, so the information gained outweighs the regret. The papers' dec(M) is the largest "
    "value over all references and is never negative. For a point mass, try --reference 0."
)


def dec(options: Dec) -> None:
    use_compilation_cache()
    gammas, models = numbers("--gamma", options.gamma), read_class(options)
    goal_settings = given(kind=options.goal, comparison=options.comparison)
    goal = build_goal(goal_settings | options.reward_settings(), Path())
    if options.policies == "all" and not is_mdp_space(models):
        finite_class(models, "--policies all")
    if not goal.scores_value_gaps():
        finite_class(models, f"--goal {options.goal}")
    solve = partial(
        jd.dec,
        goal=goal,
        divergence=options.divergence,
        mixture=options.mixture,
        norm_bound=options.norm_bound,
        policies=options.policies,
        search_budget=options.search_budget,
        solver=options.solver,
        atol=options.atol,
        rtol=options.rtol,
        max_steps=options.max_steps,
        device=options.device,
        memory=options.memory,
    )
    if isinstance(models, ContinuousClass):
        parameters, shown = _continuous_reference(options.reference, models)
        solution = solve(models, gammas, parameters)
        if options.json:
            print(_as_json("gamma", gammas, shown, solution))
        else:
            _print_continuous(models, goal, gammas, options.reference, solution)
        return
    reference = _reference("uniform" if options.reference is None else options.reference, models)
    solution = solve(models, gammas, reference)
    if options.json:
        print(_as_json("gamma", gammas, reference, solution))
    else:
        _print_dec(goal.decision_class(models), goal, gammas, reference, solution)
    _print_note(output.sample_note(models), options.json)


def dig_dec(options: DigDec) -> None:
    use_compilation_cache()
    etas, models = numbers("--eta", options.eta), finite_class(read_class(options), "dig-dec")
    reference = int(options.reference) if options.reference.isdecimal() else options.reference
    infosets, error, divergence = options.infosets, options.error, options.divergence
    solution = jd.dig_dec(
        models, etas, reference, infosets, error, divergence=divergence, device=options.device
    )
    if options.json:
        print(_as_json("eta", etas, reference, solution))
    else:
        groups, (size, policies) = infosets_for(models, infosets, divergence), models.shape
        heading = f"{size:,} models, {policies:,} listed policies, {len(groups):,} infosets"
        if error != "none":
            heading += f", {'' if groups.bellman_complete else 'not '}Bellman complete"
        used = "uniform over the infosets" if reference == "uniform" else f"infoset {reference}"
        print(f"{heading}. Reference: {used}.\n")
        columns = {_PLAYED: [_heaviest(p, models.policy_names) for p in solution.p]}
        print(_brackets("eta", etas, solution, columns))
        if np.any(solution.upper < 0):
            print("\n" + textwrap.fill(_NEGATIVE_NOTE.replace("dec(M)", "dig-dec"), output.WIDTH))
    _print_note(output.sample_note(models, can_be_whole=False), options.json)


def _continuous_reference(
    text: str | None, models: ContinuousClass
) -> tuple[np.ndarray | ModelClass, str | list[float]]:
    """Returns the model that --reference stands for, and what JSON shows of it."""
    if models.holds_its_draws or (space := models.mdp_space()) is None:
        parameters = reference_parameters(text, models)
        return parameters, parameters.tolist()
    if text is None or text == "mean":
        return space.centre, "mean"
    if (suffix := Path(text).suffix.lower()) not in (".toml", ".npz"):
        raise ValueError(
            f"--reference is {text!r}, but unknown_mdp takes 'mean', or a .toml or .npz file of "
            "one MDP."
        )
    # An archive of stationary tables does not say how many steps there are.
    archive = {"file": text, "horizon": space.centre.horizon}
    with located("--reference"):
        model = read_models(Path(text)) if suffix == ".toml" else build_models(archive, Path())
    if isinstance(model, ContinuousClass):
        raise ValueError(f"--reference is {text!r}, a continuous class. Give a file of one MDP.")
    return model, text


def _reference(text: str, models: ModelClass) -> int | str:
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


def _as_json(
    price_name: str,
    prices: list[float],
    reference: int | str | list[float],
    solution: Solution[np.ndarray],
) -> str:
    errors = solution.standard_error
    entries = [
        {price_name: price, "reference": reference}
        | {
            name: output.finite(getattr(solution, name)[index])
            for name in ("value", "lower", "upper")
        }
        | {"converged": bool(solution.converged[index]), "p": solution.p[index].tolist()}
        | {"output": solution.output[index].tolist()}
        | ({} if solution.policies is None else {"policies": solution.policies.tolist()})
        | ({} if errors is None else {"standard_error": output.finite(errors[index])})
        | {"covers": solution.covers}
        for index, price in enumerate(prices)
    ]
    return json.dumps(entries, indent=1, allow_nan=False)


def _print_dec(
    models: ModelClass,
    goal: Goal,
    gammas: list[float],
    reference: int | str,
    solution: Solution[np.ndarray],
) -> None:
    size, policies = models.shape
    names, listed = models.policy_names, f"{policies:,} listed policies"
    if solution.covers == ALL_POLICIES:
        count = solution.p.shape[-1]
        listed += f" and {count - policies:,} more found"
        names = names and names + tuple(f"policy {k}" for k in range(policies, count))
    if models.structure().form(Duels) is not None:
        listed = f"{policies:,} ordered pairs of policies"
        names = names or pair_names(tuple(f"policy {k}" for k in range(math.isqrt(policies))))
    outputs = names
    if goal.outputs_model_weights:
        outputs = models.model_names or tuple(f"model {n}" for n in range(size))
    columns = _play_columns(solution, goal, names, outputs)
    if (errors := solution.standard_error) is not None:
        columns = {"standard error": [f"{error:.2g}" for error in errors]} | columns
    used = "uniform over the models" if reference == "uniform" else f"model {reference!r}"
    print(f"{size:,} models, {listed}. Reference: {used}.\n")
    print(_brackets("gamma", gammas, solution, columns))
    if solution.policies is not None:
        print("Rewards total at most 1. To see the policies, add --json.")
    if np.any(solution.upper < 0):
        print(
            "\n" + textwrap.fill(f"{_NEGATIVE_NOTE} For dec(M), use jaxdec report.", output.WIDTH)
        )


def _print_continuous(
    models: ContinuousClass,
    goal: Goal,
    gammas: list[float],
    reference: str | None,
    solution: Solution[np.ndarray],
) -> None:
    used = "the mean model" if reference in (None, "mean") else "the model given"
    print(f"{described(models)}. Reference: {used}.\n")
    if solution.policies is None or solution.covers != "whole class":
        columns = _play_columns(solution, goal, models.policy_names, models.policy_names)
        print(_brackets("gamma", gammas, solution, columns))
        return
    ends = zip(solution.lower, solution.upper, strict=True)
    ratios = [f"{upper / lower:.3g}" if lower > 0 else "-" for lower, upper in ends]
    print(_brackets("gamma", gammas, solution, {"upper / lower": ratios}))
    print("It is over all policies. To see the one that proves each upper bound, add --json.")


def _play_columns(
    solution: Solution[np.ndarray], goal: Goal, policies: Names, outputs: Names
) -> dict[str, list[str]]:
    """Returns the columns that show what is played, and what is output if that differs."""
    columns = {_PLAYED: [_heaviest(p, policies) for p in solution.p]}
    if goal.separate_output and solution.output.ndim == 2:
        columns["output"] = [_heaviest(weights, outputs) for weights in solution.output]
    return columns


def _brackets(
    price_name: str,
    prices: list[float],
    solution: Solution[np.ndarray],
    columns: dict[str, list[str]],
) -> str:
    """Returns a table with these further columns, and a note on what its brackets hold for."""
    rows = [
        [
            f"{price:g}",
            f"{solution.value[index]:.{_DIGITS}g}",
            *output.outwards(solution.lower[index], solution.upper[index], _DIGITS),
            "yes" if solution.converged[index] else "NO",
            *(column[index] for column in columns.values()),
        ]
        for index, price in enumerate(prices)
    ]
    header = [price_name, "value", "lower", "upper", "converged", *columns]
    return f"{output.table(header, rows)}\n\n{output.covers_note(solution.covers)}"


def _heaviest(p: Float[np.ndarray, " policies"], names: Names) -> str:
    """Returns the names and probabilities of the likeliest few policies, as text."""
    support = [policy for policy in np.argsort(-p, kind="stable") if p[policy] > 1e-6]
    shown = []
    for policy in support[:_POLICIES_SHOWN]:
        name = f"policy {policy}" if names is None else " ".join(names[policy].split())
        shown.append(f"{name if len(name) <= 28 else name[:25] + '...'}: {p[policy]:.3f}")
    rest = len(support) - len(shown)
    return ", ".join(shown) + (f" and {rest} more" if rest else "")


def _print_note(note: str | None, as_json: bool) -> None:
    """Prints a note after the results, or beside them if they must stay valid JSON."""
    if note:
        print(note if as_json else f"\n{note}", file=sys.stderr if as_json else sys.stdout)
