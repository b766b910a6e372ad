"""What the commands print."""

import json
import math
import textwrap
from collections.abc import Mapping, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

import numpy as np
from jaxtyping import Float

import jaxdec as jd
from jaxdec.core.text import printable
from jaxdec.goals import Goal
from jaxdec.models import ContinuousClass, ModelClass
from jaxdec.models.bandits.duels import Duels, pair_names
from jaxdec.models.coverage import ALL_POLICIES, ESTIMATES, LISTED_POLICIES, is_sample
from jaxdec.models.mdps.tabular import TabularMDP
from jaxdec.objectives.model_free.infosets import Infosets
from jaxdec.solvers.solution import Solution

_DIGITS = 10
_POLICIES_SHOWN = 3
_NEGATIVE_NOTE = (
    "A negative value is no error. At a spread-out reference every model is far from most of the "
    "others, so the information gained outweighs the regret. The papers' dec(M) is the largest "
    "value over all references and is never negative. For a point mass, try --reference 0."
)
_CERTIFIED_NOTE = (
    '"Certified" speaks of the solves alone: the round\'s game was solved accurately. It does not '
    "say that the class holds the truth."
)
_COVERS_NOTES = {
    ALL_POLICIES: "The value is over every Markov policy.",
    LISTED_POLICIES: "The value is relative to the listed policies.",
    ESTIMATES: "The bracket leaves out the error of those estimates.",
    "whole class": "The bracket holds for the whole class. Nothing was sampled.",
    "draws": "Only draws from the class were solved, so the lower bound alone holds for all of it.",
    "draws and listed policies": "Only draws from the class were solved, over a list of policies. "
    "Relative to that list, the lower bound alone holds for the whole class.",
}


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Returns the cells as text, in aligned columns."""
    lines = [list(header), *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def outwards(lower: float, upper: float, digits: int) -> list[str]:
    """Returns both bounds as text, rounded outwards so that they still hold."""
    return [
        f"{float(Context(digits, rounding).create_decimal(float(bound))):.{digits}g}"
        for bound, rounding in ((lower, ROUND_FLOOR), (upper, ROUND_CEILING))
    ]


def paragraph(text: str) -> str:
    return textwrap.fill(text, 92, break_on_hyphens=False)


def covers_note(covers: str | None) -> str:
    """Returns the sentences that say what a bracket holds for."""
    return paragraph(f"Covers: {covers}. {_COVERS_NOTES.get(str(covers), '')}")


def finite(number: float) -> float | None:
    """Returns the number as JSON can hold it."""
    return float(number) if math.isfinite(number) else None


def sample_note(models: ModelClass, can_be_whole: bool = True) -> str | None:
    """Returns what to say of a sample of an infinite class, or None for any other class."""
    if not is_sample(models):
        return None
    note = (
        f"These {len(models):,} models are a sample of an infinite class, which may be harder. "
        "The results are for the sample alone, and change with its size and seed."
    )
    remedy = (
        " For every Bernoulli bandit, give counts with --beta-prior fit or --beta-prior 1,1 "
        "(beta_prior in TOML), and no size."
    )
    return paragraph(note + remedy * (can_be_whole and models.structure().form(TabularMDP) is None))


def dec_as_json(
    price_name: str,
    prices: list[float],
    reference: int | str | list[float],
    solution: Solution[np.ndarray],
) -> str:
    errors = solution.standard_error
    entries = [
        {price_name: price, "reference": reference}
        | {name: finite(getattr(solution, name)[index]) for name in ("value", "lower", "upper")}
        | {"converged": bool(solution.converged[index]), "p": solution.p[index].tolist()}
        | {"output": solution.output[index].tolist()}
        | ({} if solution.policies is None else {"policies": solution.policies.tolist()})
        | ({} if errors is None else {"standard_error": finite(errors[index])})
        | {"covers": solution.covers}
        for index, price in enumerate(prices)
    ]
    return json.dumps(entries, indent=1, allow_nan=False)


def dec_as_text(
    models: ModelClass,
    goal: Goal,
    gammas: list[float],
    reference: int | str,
    solution: Solution[np.ndarray],
) -> str:
    size, policies = models.shape
    names, listed = models.policy_names, f"{policies:,} listed policies"
    if solution.covers == ALL_POLICIES:
        count = solution.p.shape[-1]
        listed += f" and {count - policies:,} more found"
        names = names and names + tuple(f"policy {k}" for k in range(policies, count))
    if models.structure().form(Duels) is not None:
        listed = f"{policies:,} ordered pairs of policies"
        names = names or pair_names(tuple(f"policy {k}" for k in range(math.isqrt(policies))))
    columns = {"p (heaviest policies)": [_heaviest(p, names) for p in solution.p]}
    if goal.outputs_model_weights:
        names = models.model_names or tuple(f"model {n}" for n in range(size))
    if goal.separate_output and solution.output.ndim == 2:
        columns["output"] = [_heaviest(output, names) for output in solution.output]
    if solution.standard_error is not None:
        columns = {
            "standard error": [f"{error:.2g}" for error in solution.standard_error]
        } | columns
    used = "uniform over the models" if reference == "uniform" else f"model {reference!r}"
    parts = [
        f"{size:,} models, {listed}. Reference: {used}.",
        _brackets("gamma", gammas, solution, columns),
    ]
    parts.append(covers_note(solution.covers))
    if solution.policies is not None:
        parts[-1] += "\nRewards total at most 1. To see the policies, add --json."
    if np.any(solution.upper < 0):
        parts.append(textwrap.fill(f"{_NEGATIVE_NOTE} For dec(M), use jaxdec report.", 92))
    return "\n\n".join(parts)


def continuous_dec_as_text(
    models: ContinuousClass,
    goal: Goal,
    gammas: list[float],
    at_mean: bool,
    solution: Solution[np.ndarray],
) -> str:
    names = models.policy_names
    columns = {"p (heaviest policies)": [_heaviest(p, names) for p in solution.p]}
    if goal.separate_output and not goal.outputs_model_weights and solution.output.ndim == 2:
        columns["output"] = [_heaviest(output, names) for output in solution.output]
    used = "the mean model" if at_mean else "the model given"
    return "\n\n".join(
        [
            f"A continuous class, {solution.p.shape[-1]:,} policies. Reference: {used}.",
            _brackets("gamma", gammas, solution, columns),
            covers_note(solution.covers),
        ]
    )


def dig_dec_as_text(
    models: ModelClass,
    infosets: Infosets,
    has_functions: bool,
    etas: list[float],
    reference: int | str,
    solution: Solution[np.ndarray],
) -> str:
    size, policies = models.shape
    used = "uniform over the infosets" if reference == "uniform" else f"infoset {reference}"
    heading = f"{size:,} models, {policies:,} listed policies, {len(infosets):,} infosets"
    if has_functions:
        heading += f", {'' if infosets.bellman_complete else 'not '}Bellman complete"
    columns = {"p (heaviest policies)": [_heaviest(p, models.policy_names) for p in solution.p]}
    parts = [f"{heading}. Reference: {used}.", _brackets("eta", etas, solution, columns)]
    parts.append(covers_note(solution.covers))
    if np.any(solution.upper < 0):
        parts.append(textwrap.fill(_NEGATIVE_NOTE.replace("dec(M)", "dig-dec"), 92))
    return "\n\n".join(parts)


def _brackets(
    price_name: str,
    prices: list[float],
    solution: Solution[np.ndarray],
    columns: dict[str, list[str]],
) -> str:
    rows = [
        [
            f"{price:g}",
            f"{solution.value[index]:.{_DIGITS}g}",
            *outwards(solution.lower[index], solution.upper[index], _DIGITS),
            "yes" if solution.converged[index] else "NO",
            *(column[index] for column in columns.values()),
        ]
        for index, price in enumerate(prices)
    ]
    return table([price_name, "value", "lower", "upper", "converged", *columns], rows)


def runs_as_text(results: Mapping[str, "jd.Runs"], title: str | None = None) -> str:
    from jaxdec.cli.misfit import REJECTIONS_NOTE, rejections
    from jaxdec.results.summary import CONFIDENCE, seed_counts, summarise

    fields = {"regret": "regret"}
    if all(runs.suboptimality is not None for runs in results.values()):
        fields["suboptimality"] = "sub-optimality"
    tested = any(runs.misfit_at is not None for runs in results.values())
    solved = any(runs.upper is not None for runs in results.values())
    rows = []
    for curves in zip(*(summarise(results, field) for field in fields), strict=True):
        label, runs, setting = curves[0].setting
        means = [
            f"{c.mean[-1]:.4g}" + (f" +- {c.margin[-1]:.2g}" if c.margin[-1] >= 0 else "")
            for c in curves
        ]
        solves = ["no game", "-"]
        if runs.upper is not None:
            converged, gaps = runs.converged[setting], runs.duality_gap[setting]
            # A recorded round answers for those since the last.
            rounds = np.broadcast_to(np.diff(runs.rounds, prepend=0), converged.shape)
            solves = [f"{rounds[converged].sum():,} of {rounds.sum():,}", f"{np.nanmax(gaps):.1e}"]
        rows.append([label, *means, *solves, *[rejections(runs, setting)] * tested])
    last = next(iter(results.values()))
    header = ["learner", *fields.values(), "rounds certified", "widest bracket"]
    rescaled = any(runs.reward_scale != 1 for runs in results.values())
    return (
        ("" if title is None else f"\n{printable(title)}\n\n")
        + table(header + ["seeds that rejected the class"] * tested, rows)
        + f"\n\nMeans at round {last.rounds[-1]:,} over {seed_counts(results.values())} seeds, "
        f"with {CONFIDENCE:.0%} confidence intervals."
        + rescaled * " Rewards are in their own units."
        + solved * f"\n{paragraph(_CERTIFIED_NOTE)}"
        + tested * f"\n{paragraph(REJECTIONS_NOTE)}"
        + "".join(
            f"\n{printable(name)}: the projected model's mean error is "
            f"{np.nanmean(runs.estimate_error):.4g}."
            for name, runs in results.items()
            if runs.estimate_error is not None
        )
        + "".join(
            f"\n{printable(name)}: values are Monte Carlo estimates, with standard errors up to "
            f"{runs.value_standard_error * runs.reward_scale:.2g}."
            for name, runs in results.items()
            if runs.value_standard_error is not None
        )
        + "".join(
            f"\n{printable(name)}: its infosets are not Bellman complete."
            for name, runs in results.items()
            if runs.bellman_complete is False
        )
    )


def _heaviest(p: Float[np.ndarray, " policies"], names: tuple[str, ...] | None) -> str:
    """Returns the names and probabilities of the likeliest few policies, as text."""
    support = [policy for policy in np.argsort(-p, kind="stable") if p[policy] > 1e-6]
    shown = []
    for policy in support[:_POLICIES_SHOWN]:
        name = f"policy {policy}" if names is None else " ".join(names[policy].split())
        shown.append(f"{name if len(name) <= 28 else name[:25] + '...'}: {p[policy]:.3f}")
    rest = len(support) - len(shown)
    return ", ".join(shown) + (f" and {rest} more" if rest else "")
