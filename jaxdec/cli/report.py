"""What `jaxdec report` computes, prints and draws."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypedDict, TypeVar

import jaxdec as jd
from jaxdec.cli import continuous, output
from jaxdec.cli.builders import build_goal
from jaxdec.cli.measures import SLOW_MEASURE, applicable_measures
from jaxdec.cli.options import given
from jaxdec.cli.results import drawing
from jaxdec.cli.scales import Scales
from jaxdec.complexity.all_policies.budget import Budget
from jaxdec.complexity.all_policies.problem import ranges_over_all_policies
from jaxdec.complexity.worst_case.ascent import MAX_STARTS
from jaxdec.complexity.worst_case.search import CLOSED_UP_TO
from jaxdec.core import checks
from jaxdec.core.resources import Resources
from jaxdec.measures import Measure
from jaxdec.models import ContinuousClass, ModelClass
from jaxdec.models.bandits.duels import Duels
from jaxdec.models.coverage import ALL_POLICIES, coverage, is_sample
from jaxdec.models.mdps.tabular import TabularMDP

_FORMAT = {"format": "jaxdec-report", "version": 1}
_GOALS = ("regret", "pac", "reward-free", "model-estimation", "preference")
_VALUE_GOALS = _GOALS[:2]
_DIGITS = 4
_STEPS = 60
# Unless asked for, a goal that compares every two models or policies stops at so many entries.
_MAX_ENTRIES = 2**18
_MAX_VALUES = 2**20
_CONSTRAINED = "the constrained DEC"

Result = TypeVar("Result")


class SearchOptions(TypedDict):
    """The keywords of `jd.worst_case_dec` that the command passes on."""

    starts: int
    steps: int
    policies: str | None
    search_budget: float | None
    norm_bound: float | None
    device: str | None
    memory: str | None


class Curves(NamedTuple):
    """One coefficient's brackets for each goal, at `points` along the axis named `axis`."""

    title: str
    axis: str
    points: list[float]
    by_goal: "dict[str, jd.WorstCase | jd.ConstrainedDec]"

    def rows(self, goal: str) -> list[tuple[float, float, float, str]]:
        """Returns each point with its lower bound, its upper bound and the name of that proof."""
        found = self.by_goal[goal]
        # At a point mass the adversary can pick the reference, so no supremum is negative.
        bounds = found.lower.clip(0), found.upper, map(str, found.upper_from)
        return list(zip(self.points, *bounds, strict=True))

    def as_text(self, goal: str) -> str:
        rows = [
            [f"{point:g}", *output.outwards(lower, upper, _DIGITS), source]
            for point, lower, upper, source in self.rows(goal)
        ]
        header = [self.axis, "lower", "upper", "upper bound from"]
        covers = self.by_goal[goal].covers
        return f"{self.title} for {goal} (covers: {covers})\n{output.table(header, rows)}"

    def as_json(self) -> dict[str, list[dict[str, object]]]:
        return {
            goal: [
                {self.axis: point, **_bounds(lower, upper), "upper_from": source}
                | {"covers": found.covers}
                for point, lower, upper, source in self.rows(goal)
            ]
            for goal, found in self.by_goal.items()
        }


def default_steps(models: ModelClass | ContinuousClass) -> int:
    """Returns the ascent's steps. On few models, branch and bound closes the bracket with none."""
    return 0 if isinstance(models, ModelClass) and len(models) <= CLOSED_UP_TO else _STEPS


def chosen_goals(
    models: ModelClass | ContinuousClass,
    asked: list[str],
    rewards: dict[str, object],
    comparison: str | None,
) -> dict[str, jd.goals.Goal]:
    """Returns the goals by the names to print. `rewards` has any settings for reward-free."""
    kinds = [checks.choice("--goal", kind.lower(), _GOALS) for kind in asked]
    if "reward-free" in kinds and not rewards:
        raise ValueError("--goal is reward-free, which needs rewards. Give --reward-class FILE.")
    if isinstance(models, ContinuousClass):
        kinds = kinds or [*_VALUE_GOALS]
    elif not kinds:
        kinds = [*_GOALS[3:]] if models.structure().form(Duels) is not None else [*_GOALS]
        kinds = [kind for kind in kinds if rewards or kind != "reward-free"]
    settings = {"reward-free": rewards, "preference": given(comparison=comparison)}
    for kind, option in (("reward-free", "--reward-class"), ("preference", "--comparison")):
        if settings[kind] and kind not in kinds:
            raise ValueError(f"{option} applies only to {kind}. Add --goal {kind}, or drop it.")
    return {kind: build_goal({"kind": kind} | settings.get(kind, {}), Path()) for kind in kinds}


@dataclass
class Report:
    """The worst-case DECs and other measures of one class.

    Attributes:
        as_json: Whether to print one object at the end, instead of text as the work goes on.
        left_out: The names of what could not be computed, by the reason.
    """

    models: ModelClass | ContinuousClass
    scales: Scales
    search: SearchOptions
    as_json: bool
    left_out: dict[str, list[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        """Validates the options now, since a later error means that a measure does not apply."""
        models, search = self.models, self.search
        checks.integer("--starts", search["starts"], least=1, most=MAX_STARTS)
        checks.integer("--steps", search["steps"])
        Resources.checked(search["device"], search["memory"])
        if search["policies"] is not None:
            checks.choice("--policies", search["policies"], ("listed", "all"))
        if search["search_budget"] is not None and search["policies"] == "listed":
            raise ValueError("--search-budget does not apply with --policies listed. Drop one.")
        Budget.checked(search["policies"], search["search_budget"])
        if isinstance(models, ContinuousClass) and models.region() is None:
            continuous.finite_class(models, "A report on MDPs")
        is_mdp = isinstance(models, ModelClass) and models.structure().form(TabularMDP) is not None
        if search["policies"] == "all" and not is_mdp:
            raise ValueError("--policies all needs a class of MDPs. Drop it.")
        if search["search_budget"] is not None and not is_mdp:
            raise ValueError("--search-budget needs a class of MDPs. Drop it.")
        if search["norm_bound"] is not None:
            checks.positive("--norm-bound", search["norm_bound"])
            if isinstance(models, ModelClass) or models.arm_features() is None:
                raise ValueError("--norm-bound applies only to a whole linear_gaussian. Drop it.")

    def show(
        self, goals: dict[str, jd.goals.Goal], plot: Path, *, asked: bool, with_constrained: bool
    ) -> None:
        """Prints the report and saves its plot. `asked` says that the user chose the goals."""
        self._say(self._heading())
        worst = self._worst_cases(goals, asked)
        constrained = self._constrained(goals, with_constrained)
        measured = self._measures()
        for obstacle, names in self.left_out.items():
            self._say("\n" + output.paragraph(f"Left out: {', '.join(names)}. {obstacle}"))
        if panels := [curves for curves in (worst, constrained) if curves.by_goal]:
            from jaxdec.plots.coefficients import Panel

            drawing.save_dec_plot(
                [Panel(p.points, p.by_goal, p.axis, p.title) for p in panels], plot
            )
            self._say(f"\nSaved the plot as {plot}")
        if self.as_json:
            contents = self._description(worst) | {
                "worst_case_dec": worst.as_json(),
                "constrained_dec": constrained.as_json(),
                "measures": measured,
                "left_out": {name: why for why, names in self.left_out.items() for name in names},
                "plot": str(plot) if panels else None,
            }
            print(json.dumps(_FORMAT | contents, indent=1, allow_nan=False))

    def _say(self, text: str) -> None:
        if not self.as_json:
            print(text, flush=True)

    def _heading(self) -> str:
        models = self.models
        if isinstance(models, ContinuousClass):
            return output.paragraph(
                f"A continuous class, {models.template().shape[1]:,} policies. The worst case is "
                "over the whole class, so neither the prior nor any counts change it. For the DEC "
                "at the mean model, use jaxdec dec."
            )
        sizes = "Models: {:,}. Listed policies: {:,}.".format(*models.shape)
        return "\n".join(filter(None, [sizes, output.sample_note(models)]))

    def _description(self, worst: Curves) -> dict[str, object]:
        models = self.models
        finite = models.template() if isinstance(models, ContinuousClass) else models
        covered = {found.covers for found in worst.by_goal.values()}
        return {
            "models": len(finite) if finite is models else None,
            "listed_policies": finite.shape[1],
            "policies": "all" if covered == {ALL_POLICIES} else "listed",
            "of_sample": is_sample(finite),
            "norm_bound": self.search["norm_bound"],
        }

    def _worst_cases(self, goals: dict[str, jd.goals.Goal], asked: bool) -> Curves:
        curves = Curves("Worst-case DEC", "gamma", self.scales.gammas, {})
        searching = [name for name, goal in goals.items() if self._searches_policies(name, goal)]
        total = Budget.checked(self.search["policies"], self.search["search_budget"]).total
        for name, goal in goals.items():
            budget = max(total / len(searching), 1) if name in searching else None
            compute = partial(self._worst_case, name, goal, asked, budget)
            if found := compute() if asked else self._unless_refused(name, compute):
                curves.by_goal[name] = found
                self._say(f"\n{curves.as_text(name)}")
        if curves.by_goal:
            self._say(
                "\nThe lower bound is certified at one reference. The upper bound holds at all."
            )
        return curves

    def _searches_policies(self, name: str, goal: jd.goals.Goal) -> bool:
        if name not in _GOALS[:3] or isinstance(self.models, ContinuousClass):
            return False
        options = self.search["policies"], self.search["search_budget"]
        return ranges_over_all_policies(self.models, goal, "rl", False, *options)

    def _worst_case(
        self, name: str, goal: jd.goals.Goal, asked: bool, budget: float | None
    ) -> jd.WorstCase:
        if self.search["policies"] == "all" and name not in _GOALS[:3]:
            raise ValueError("--policies all serves only regret, pac and reward-free.")
        if name not in _VALUE_GOALS:
            models = continuous.finite_class(self.models, f"--goal {name}")
            others = goal.comparisons_per_value(models)
            if not asked and others > 1 and math.prod(models.shape) * others > _MAX_ENTRIES:
                raise ValueError("This is slow on so large a class. Ask for it with --goal.")
        search = self.search.copy()
        search["search_budget"] = budget
        return jd.worst_case_dec(self.models, self.scales.gammas, goal, **search)

    def _constrained(self, goals: dict[str, jd.goals.Goal], wanted: bool) -> Curves:
        curves = Curves("Worst-case constrained DEC", "epsilon", self.scales.radii, {})
        names = [name for name in goals if name in _VALUE_GOALS]
        if not wanted:
            if names and isinstance(self.models, ModelClass):
                self._say("For the constrained DEC too, add --constrained.")
            return curves
        if not names:
            self.left_out["It is defined for regret and pac."] = [_CONSTRAINED]
        for name in names:
            compute = partial(self._constrained_dec, goals[name])
            if not (found := self._unless_refused(_CONSTRAINED, compute)):
                break
            curves.by_goal[name] = found
            self._say(f"\n{curves.as_text(name)}")
        return curves

    def _constrained_dec(self, goal: jd.goals.Goal) -> "jd.ConstrainedDec":
        models = continuous.finite_class(self.models, "This")
        device, memory = self.search["device"], self.search["memory"]
        return jd.constrained_dec(
            models, self.scales.radii, goal=goal, device=device, memory=memory
        )

    def _measures(self) -> list[dict[str, object]]:
        """Prints the other measures, and returns them for JSON."""
        rest = "the other measures"
        models = self._unless_refused(rest, partial(continuous.finite_class, self.models, "This"))
        if models is None:
            return []
        if models.structure().form(Duels) is not None:
            self.left_out["A duel has no rewards."] = ["regret", "pac", rest]
            return []
        if math.prod(models.shape) > _MAX_VALUES:
            self.left_out["The class is too large to search."] = [rest]
            return []
        rows = []
        entries: list[dict[str, object]] = []
        for measure in applicable_measures(models, self.scales):
            if measure.is_slow:
                self.left_out.setdefault(SLOW_MEASURE, []).append(measure.name)
            elif found := self._unless_refused(measure.label, measure.compute):
                rows.append([measure.label, _shown(found)])
                bounds = _bounds(float(found.lower), float(found.upper))
                exact = {"exact": bool(found.converged)}
                entries.append({"name": measure.name, **measure.settings, **bounds, **exact})
        if rows:
            self._say(f"\n{output.table(['measure', 'value'], rows)}\n")
            self._say("Each is the largest over the reference models. A single number is exact.")
            self._say(output.covers_note(coverage(models)))
        return entries

    def _unless_refused(self, name: str, compute: Callable[[], Result]) -> Result | None:
        """Returns `compute()`, or notes in `left_out` why it was refused and returns None."""
        try:
            return compute()
        except ValueError as obstacle:
            self.left_out.setdefault(str(obstacle), []).append(name)
            return None


def _bounds(lower: float, upper: float) -> dict[str, float | None]:
    return {"lower": output.finite(lower), "upper": output.finite(upper)}


def _shown(found: Measure) -> str:
    if found.converged:
        return f"{found.value:.{_DIGITS}g}"
    bounds = output.outwards(float(found.lower), float(found.upper), _DIGITS)
    return "between {} and {}".format(*bounds)
