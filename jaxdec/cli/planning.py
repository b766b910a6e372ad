"""The command that plans the next batch from a table of counts.

It imports what it needs when it runs, so that --help loads no JAX.
"""

from pathlib import Path
from typing import Annotated, Any

import typer

import jaxdec as jd
from jaxdec.cli import options


@options.also_takes(options.TABLE_OPTIONS)
def next(
    file: Annotated[Path, typer.Argument(help="A .csv, .tsv or .xlsx file: a row for each arm.")],
    successes: Annotated[str, typer.Option(help="The column of successes.")],
    trials: Annotated[str, typer.Option(help="The column of trials.")],
    batch: Annotated[int, typer.Option(help="The number of trials to split.")],
    goal: Annotated[
        str, typer.Option(help="regret, to earn as you go, or pac, to find the best arm.")
    ] = "regret",
    beta_prior: Annotated[
        str,
        typer.Option(help="'weak', around the arms' average rate; 'fit'; or such as 1,1."),
    ] = "weak",
    json: Annotated[bool, typer.Option("--json", help="Print one object.")] = False,
    **reading: Any,
) -> None:
    """Split the next batch of trials among the arms, from the counts in FILE."""
    import numpy as np

    from jaxdec.cli.continuous import chosen_prior
    from jaxdec.cli.plan_output import PlannedTable
    from jaxdec.cli.tables.counts import read_arms
    from jaxdec.cli.tables.source import Source
    from jaxdec.core import checks

    checks.integer("--batch", batch, least=1)
    goals = {"regret": jd.goals.Regret(), "pac": jd.goals.PAC()}
    goal = checks.choice("--goal", goal.lower(), list(goals))
    reading = options.given(successes=successes, trials=trials, **reading)
    arms = read_arms(Source.checked(file, True, **reading))
    # Sorted, so that the order of the rows cannot change the prior's rounding.
    order = np.lexsort((arms.successes, arms.trials))
    alpha, beta = chosen_prior(
        "--beta-prior", beta_prior, arms.successes[order], arms.trials[order]
    )
    failures = arms.trials - arms.successes
    posterior = jd.models.beta_bernoulli(alpha + arms.successes, beta + failures)
    plan = jd.plan_batch(posterior, batch, goal=goals[goal])
    planned = PlannedTable(arms, goal, alpha, beta, plan)
    print(planned.as_json() if json else planned.as_text())
