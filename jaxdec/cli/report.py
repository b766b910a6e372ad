"""`jaxdec report`: the worst-case DECs and other measures of a class, printed as they come."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from matplotlib.figure import Figure

import jaxdec as jd
from jaxdec.cli import continuous, output, report_scope
from jaxdec.cli.builders import read_class
from jaxdec.cli.options import Report, numbers
from jaxdec.cli.report_scope import ALL_POLICY_GOALS, VALUE_GOALS, Scales, applicable_measures
from jaxdec.cli.results import plot_path, save_figure
from jaxdec.complexity.all_policies.budget import Budget
from jaxdec.complexity.all_policies.problem import ranges_over_all_policies
from jaxdec.complexity.worst_case.search import CONVERGES_UP_TO
from jaxdec.measures import Measure
from jaxdec.models import ContinuousClass, ModelClass
from jaxdec.models.bandits.duels import Duels
from jaxdec.models.coverage import ALL_POLICIES, coverage, is_sample
from jaxdec.plots.coefficients import Panel, draw_coefficients
from jaxdec.storage.cache import use_compilation_cache

_FORMAT = {"format": "jaxdec-report", "version": 1}
_DIGITS = 4
# The search's steps from each start, unless branch and bound closes the bracket without any.
_STEPS = 60
# Unless asked for, a goal that compares every two models or policies stops at so many entries.
_MAX_ENTRIES = 2**18
# The other measures stop at so many models times policies.
_MAX_VALUES = 2**20
_SLOW_MEASURE = "This is slow on so large a class. Call jd.measures from Python."
_CONSTRAINED = "the constrained DEC"

Result = TypeVar("Result")


def report(options: Report) -> None:
    use_compilation_cache()
    gammas, plot = numbers("--gamma", options.gamma or []), plot_path(options.plot)
    radii, models = numbers("--epsilon", options.epsilon or []), read_class(options)
    goals = report_scope.chosen_goals(models, options)
    scales = Scales.chosen(models, gammas, radii, options.scale)
    report_scope.check_search(models, options)
    _Reporter(models, goals, scales, options).show(plot)


class _Curves(NamedTuple):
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


@dataclass
class _Reporter:
    """Prints text as the work goes on, or with --json one object at the end.

    Attributes:
        left_out: The names of what could not be computed, by the reason.
    """

    models: ModelClass | ContinuousClass
    goals: dict[str, jd.goals.Goal]
    scales: Scales
    options: Report
    left_out: dict[str, list[str]] = field(default_factory=dict)

    def show(self, plot: Path) -> None:
        self._say(self._heading())
        worst = self._worst_cases()
        constrained = self._constrained()
        measured = self._measures()
        for obstacle, names in self.left_out.items():
            self._say("\n" + output.paragraph(f"Left out: {', '.join(names)}. {obstacle}"))
        if panels := [curves for curves in (worst, constrained) if curves.by_goal]:
            figure = Figure()
            draw_coefficients(
                [Panel(p.points, p.by_goal, p.axis, p.title) for p in panels], None, figure
            )
            save_figure(figure, plot)
            self._say(f"\nSaved the plot as {plot}")
        if self.options.json:
            contents = self._description(worst) | {
                "worst_case_dec": worst.as_json(),
                "constrained_dec": constrained.as_json(),
                "measures": measured,
                "left_out": {name: why for why, names in self.left_out.items() for name in names},
                "plot": str(plot) if panels else None,
            }
            print(json.dumps(_FORMAT | contents, indent=1, allow_nan=False))

    def _say(self, text: str) -> None:
        if not self.options.json:
            print(text, flush=True)

    def _heading(self) -> str:
        models = self.models
        if isinstance(models, ContinuousClass):
            return output.paragraph(
                f"{continuous.described(models)}. The worst case is over the whole class, so "
                "neither a prior nor any counts change it. For the DEC at the mean model, use "
                "jaxdec dec."
            )
        sizes = "Models: {:,}. Listed policies: {:,}.".format(*models.shape)
        return "\n".join(filter(None, [sizes, output.sample_note(models)]))

    def _description(self, worst: _Curves) -> dict[str, object]:
        models = self.models
        finite = models.template() if isinstance(models, ContinuousClass) else models
        covered = {found.covers for found in worst.by_goal.values()}
        has_no_list = continuous.is_mdp_space(models)
        return {
            "models": len(finite) if finite is models else None,
            "listed_policies": None if has_no_list else finite.shape[1],
            "policies": "all" if has_no_list or covered == {ALL_POLICIES} else "listed",
            "of_sample": is_sample(finite),
            "norm_bound": self.options.norm_bound,
        }

    def _worst_cases(self) -> _Curves:
        curves = _Curves("Worst-case DEC", "gamma", self.scales.gammas, {})
        searching = [name for name in self.goals if self._searches_policies(name)]
        total = Budget.checked(self.options.policies, self.options.search_budget).total
        for name in self.goals:
            budget = max(total / len(searching), 1) if name in searching else None
            compute = partial(self._worst_case, name, budget)
            # A goal that the user asked for is never left out.
            if found := compute() if self.options.goal else self._unless_refused(name, compute):
                curves.by_goal[name] = found
                self._say(f"\n{curves.as_text(name)}")
        if curves.by_goal:
            self._say(
                "\nThe lower bound is certified at one reference. The upper bound holds at all."
            )
        return curves

    def _searches_policies(self, name: str) -> bool:
        if name not in ALL_POLICY_GOALS or isinstance(self.models, ContinuousClass):
            return False
        search = self.options.policies, self.options.search_budget
        return ranges_over_all_policies(self.models, self.goals[name], "rl", False, *search)

    def _worst_case(self, name: str, budget: float | None) -> jd.WorstCase:
        models, goal, options = self.models, self.goals[name], self.options
        if options.policies == "all" and name not in ALL_POLICY_GOALS:
            raise ValueError("--policies all serves only regret, pac and reward-free.")
        if name not in VALUE_GOALS:
            models = continuous.finite_class(models, f"--goal {name}")
            others = goal.comparisons_per_value(models)
            if not options.goal and others > 1 and math.prod(models.shape) * others > _MAX_ENTRIES:
                raise ValueError("This is slow on so large a class. Ask for it with --goal.")
        usual_steps = (
            0 if isinstance(models, ModelClass) and len(models) <= CONVERGES_UP_TO else _STEPS
        )
        return jd.worst_case_dec(
            models,
            self.scales.gammas,
            goal,
            starts=options.starts,
            steps=usual_steps if options.steps is None else options.steps,
            policies=options.policies,
            search_budget=budget,
            norm_bound=options.norm_bound,
            device=options.device,
            memory=options.memory,
        )

    def _constrained(self) -> _Curves:
        curves = _Curves("Worst-case constrained DEC", "epsilon", self.scales.radii, {})
        names = [name for name in self.goals if name in VALUE_GOALS]
        if not (self.options.constrained or self.options.epsilon):
            if names and isinstance(self.models, ModelClass):
                self._say("For the constrained DEC too, add --constrained.")
            return curves
        if not names:
            self.left_out["It is defined for regret and pac."] = [_CONSTRAINED]
        for name in names:
            compute = partial(self._constrained_dec, self.goals[name])
            if not (found := self._unless_refused(_CONSTRAINED, compute)):
                break
            curves.by_goal[name] = found
            self._say(f"\n{curves.as_text(name)}")
        return curves

    def _constrained_dec(self, goal: jd.goals.Goal) -> "jd.ConstrainedDec":
        models = continuous.finite_class(self.models, "This")
        device, memory = self.options.device, self.options.memory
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
                self.left_out.setdefault(_SLOW_MEASURE, []).append(measure.name)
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
