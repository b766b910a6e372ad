"""Regret on fixed truths that tempt a learner to give up the best arm."""

import jax.numpy as jnp
import numpy as np

import jaxdec as jd
from benchmarks.learning.intervals import interval
from benchmarks.tables import Table, number

ROUNDS = 20_000
LEARNERS = {
    "`ThompsonSampling()`": jd.learners.ThompsonSampling(),
    "`AnytimeE2D()`": jd.learners.AnytimeE2D(),
    "`TiltedE2D()`": jd.learners.TiltedE2D(),
}


def problems() -> dict[str, tuple]:
    """Each has a class, a truth, the gap of the tempting arm, and a number of seeds."""
    models = jd.models
    three = [[0.5, 0.55, 0.3], [0.5, 0.4, 0.3], [0.5, 0.4, 0.7], [0.5, 0.45, 0.45]]
    normal = models.linear_gaussian(np.eye(2), [0, -3], np.eye(2), 1)
    stream = models.function_stream(lambda key: (jnp.zeros(1), jnp.array([0.5, 0.6])))
    return {
        "Known arm": (models.bernoulli_bandit([[0.5, 0.6], [0.5, 0.4]]), 0, 0.1, 2000),
        "Narrow lead": (models.bernoulli_bandit(three), 0, 0.05, 1000),
        "Beta tail": (models.beta_bernoulli([1, 1], [1, 12]), [0.4, 0.7], 0.3, 100),
        "Normal tail": (normal, [0, 0.5], 0.5, 100),
        "Blank context": (stream, None, 0.1, 100),
    }


def report(quick: bool) -> list[Table]:
    rounds = 10 if quick else ROUNDS
    title = f"Regret after {rounds:,} rounds. A stuck seed loses most of the last tenth"
    table = Table(title, "Problem", "Learner", "Seeds", "Mean", "99th percentile", "Stuck")
    for name, (models, truth, gap, seeds) in list(problems().items())[: 1 if quick else None]:
        for label, learner in LEARNERS.items():
            if name == "Blank context" and label == "`TiltedE2D()`":  # it plays no streams
                continue
            count, tenth = 4 if quick else seeds, rounds // 10
            runs = jd.run(learner, models, truth, rounds, count, record_every=tenth, progress=False)
            regrets = runs.regret[:, -1]
            stuck = np.sum(regrets - runs.regret[:, -2] > gap * tenth / 2)
            mean, tail = interval(regrets.mean(), regrets, ".1f"), np.quantile(regrets, 0.99)
            table.add(
                name, label, number(count, ","), mean, number(tail, ".0f"), number(stuck, "d")
            )
    return [table]
