"""`jaxdec next`: planning the next batch from a table of counts."""

import json
from typing import NamedTuple

import numpy as np

import jaxdec as jd
from jaxdec.analysis.batch_plan import BatchPlan
from jaxdec.cli.continuous import chosen_prior
from jaxdec.cli.options import Next, TableOptions, given_of
from jaxdec.cli.output import paragraph, table
from jaxdec.cli.tables.counts import NamedArms, read_arms
from jaxdec.cli.tables.source import Source
from jaxdec.core import checks
from jaxdec.core.text import printable

_PURPOSES = {
    "regret": "to earn the most while learning. To find the best arm instead, add --goal pac",
    "pac": "to find the best arm, whatever the trials earn",
}


def next(options: Next) -> None:
    checks.integer("--batch", options.batch, least=1)
    goals = {"regret": jd.goals.Regret(), "pac": jd.goals.PAC()}
    goal = checks.choice("--goal", options.goal.lower(), list(goals))
    reading = {"successes": options.successes, "trials": options.trials}
    arms = read_arms(
        Source.checked(options.file, True, **reading, **given_of(TableOptions, options))
    )
    # Sorted, so that the order of the rows cannot change the prior's rounding.
    order = np.lexsort((arms.successes, arms.trials))
    alpha, beta = chosen_prior(
        "--beta-prior", options.beta_prior, arms.successes[order], arms.trials[order]
    )
    failures = arms.trials - arms.successes
    posterior = jd.models.beta_bernoulli(alpha + arms.successes, beta + failures)
    plan = jd.plan_batch(posterior, options.batch, goal=goals[goal])
    planned = _PlannedTable(arms, goal, alpha, beta, plan)
    print(planned.as_json() if options.json else planned.as_text())


class _PlannedTable(NamedTuple):
    """A table of counts, its prior Beta(`alpha`, `beta`), and the plan for `goal`."""

    arms: NamedArms
    goal: str
    alpha: float
    beta: float
    plan: BatchPlan

    def as_json(self) -> str:
        by_name = {
            key: dict(zip(self.arms.names, getattr(self.plan, key).tolist(), strict=True))
            for key in ("allocation", "mean", "chance_best")
        }
        whole = {
            "format": "jaxdec-next",
            "version": 1,
            "goal": self.goal,
            "batch": int(self.plan.allocation.sum()),
            "beta_prior": [self.alpha, self.beta],
            **by_name,
            "simple_regret": self.plan.simple_regret,
            "error": self.plan.error,
        }
        return json.dumps(whole, indent=1, allow_nan=False)

    def as_text(self) -> str:
        arms, plan, weight = self.arms, self.plan, self.alpha + self.beta
        names = [" ".join(printable(name).split()) for name in arms.names]
        # Enough decimals to show a tenth of the least standard deviation.
        variance = np.min(plan.mean * (1 - plan.mean) / (weight + arms.trials + 1))
        decimals = int(np.ceil(1 - np.log10(max(variance, 1e-24)) / 2))
        rows = [
            [
                *(f"{plan.allocation[k]:,}", f"{plan.mean[k]:.{decimals}f}"),
                _percent(plan.chance_best[k]),
                *(f"{arms.successes[k]:,.0f}", f"{arms.trials[k]:,.0f}", names[k]),
            ]
            for k in np.lexsort((-plan.mean, -plan.chance_best, -plan.allocation))
        ]
        parts = [
            paragraph(
                f"A batch of {plan.allocation.sum():,}, split {_PURPOSES[self.goal]}. The prior is "
                f"Beta({self.alpha:.4g}, {self.beta:.4g}), which weighs as much as {weight:,.1f} "
                "trials. Set it with --beta-prior."
            ),
            table(["next", "mean", "chance best", "successes", "trials", "arm"], rows),
            paragraph(
                f'If you stop now, keep "{names[plan.mean.argmax()]}", which has the highest mean. '
                f"Against the best arm, expect it to lose {plan.simple_regret:.{decimals}f} "
                "successes a trial."
            ),
        ]
        return "\n\n".join(parts)


def _percent(chance: float) -> str:
    """Returns the chance as text, which never claims certainty by rounding."""
    return "<0.01%" if chance < 1e-4 else ">99.99%" if chance > 1 - 1e-4 else f"{chance:.2%}"
