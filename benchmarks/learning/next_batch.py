"""The plans of `jaxdec next`, against batched Thompson sampling and an even split."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import jaxdec as jd
from benchmarks.learning.intervals import interval
from benchmarks.tables import Table
from jaxdec.cli.tables.counts import read_arms
from jaxdec.cli.tables.source import Source
from jaxdec.models.continuous.counts import weak_beta_prior

SEEDS, BATCHES = 400, 10
# For each file: its columns of successes and of trials, and the size of a batch.
FILES = {
    "caption-contest-559.csv": ("funny", "count", 1000),
    "open-bandit-men.csv": ("clicks", "impressions", 5000),
}
MADE_UP = np.array([9.0, 2, 5, 0, 7]), np.array([200.0, 150, 180, 40, 160]), 200

# From the posterior's alpha and beta, the batch and a generator, to each arm's trials.
Rule = Callable[[np.ndarray, np.ndarray, int, np.random.Generator], np.ndarray]


def planned(goal: jd.goals.Goal, alpha, beta, batch, rng) -> np.ndarray:
    return jd.plan_batch(jd.models.beta_bernoulli(alpha, beta), batch, goal=goal).allocation


def thompson(alpha, beta, batch, rng) -> np.ndarray:
    winners = rng.beta(alpha, beta, (batch, len(alpha))).argmax(axis=1)
    return np.bincount(winners, minlength=len(alpha))


def even(alpha, beta, batch, rng) -> np.ndarray:
    return batch // len(alpha) + (rng.permutation(len(alpha)) < batch % len(alpha))


RULES: dict[str, Rule] = {
    "earning": partial(planned, jd.goals.Regret()),
    "finding": partial(planned, jd.goals.PAC()),
    "Thompson": thompson,
    "even": even,
}


def posterior(successes: np.ndarray, trials: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    alpha, beta = weak_beta_prior(successes, trials)
    return alpha + successes, beta + trials - successes


def simulate(successes, trials, batch: int, batches: int, afresh: bool, seed: int) -> np.ndarray:
    """Returns each rule's regret and simple regret, on one truth and one list of outcomes."""
    rng = np.random.default_rng(seed)
    # A table may be sorted from the best arm down, and ties go to the first.
    order = rng.permutation(len(trials))
    successes, trials = successes[order], trials[order]
    rates = successes / trials if afresh else rng.beta(*posterior(successes, trials))
    if afresh:
        successes = trials = np.zeros(len(rates))
    wins = [np.flatnonzero(rng.random(batch * batches) < rate) for rate in rates]
    gaps, results = rates.max() - rates, []
    for rule in RULES.values():
        played = np.zeros(len(rates), int)
        alpha, beta = posterior(successes, trials)
        for _ in range(batches):
            played += rule(alpha, beta, batch, rng)
            won = np.array(list(map(np.searchsorted, wins, played)))
            alpha, beta = posterior(successes + won, trials + played)
        results.append((played @ gaps, gaps[np.argmax(alpha / (alpha + beta))]))
    return np.array(results)


def problems(data: Path | None) -> dict[str, tuple[np.ndarray, np.ndarray, int]]:
    if data is None:
        return {"Made up (for the real tables, give --data)": MADE_UP}
    return {
        name: (*read_arms(Source(data / name, successes=won, trials=tried))[:2], batch)
        for name, (won, tried, batch) in FILES.items()
    }


def report(quick: bool, data: Path | None) -> list[Table]:
    seeds, batches = (16, 3) if quick else (SEEDS, BATCHES)
    results = {
        (name, start): np.stack(
            [simulate(*problem, batches, afresh, seed) for seed in range(seeds)], axis=-1
        )
        for name, problem in problems(data).items()
        for start, afresh in (("the counts", False), ("scratch", True))
    }
    measures = ("earning", "Regret, in successes", 1), ("finding", "Simple regret x 10,000", 1e4)
    tables = []
    for measure, (plan, title, scale) in enumerate(measures):
        table = Table(
            f"{title}, after {batches} batches, over {seeds} seeds",
            *("Table", "From", "Plan", "Thompson", "Even", "Plan - Thompson", "Plan - even"),
        )
        for (name, start), result in results.items():
            by_rule = dict(zip(RULES, scale * result[:, measure], strict=True))
            ours, *peers = (by_rule[rule] for rule in (plan, "Thompson", "even"))
            columns = ours, *peers, *(ours - peer for peer in peers)
            table.add(name, start, *(interval(x.mean(), x, ".1f") for x in columns))
        tables.append(table)
    return tables
