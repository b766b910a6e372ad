"""The DEC of every tabular MDP of a size: how wide its bracket is, and what it costs."""

import time

import numpy as np

import jaxdec as jd
from benchmarks.tables import Cell, Table, number

GAMMAS = (10, 100, 1000, 10_000)
REFERENCES = (
    *(("dense", *size) for size in [(2, 2, 2), (6, 2, 10), (6, 2, 20), (25, 4, 20)]),
    *(("deterministic", *size) for size in [(2, 2, 2), (6, 2, 10), (6, 2, 20)]),
    *(("RiverSwim", *size) for size in [(6, 2, 10), (6, 2, 20)]),
)


def random_reference(kind: str, states: int, actions: int, horizon: int):
    """One MDP with uniformly random rows, or one random next state for each, or RiverSwim."""
    if kind == "RiverSwim":
        return jd.models.river_swim(1, states=states, horizon=horizon)
    rng, layout = np.random.default_rng(0), (1, horizon, states, actions)
    if kind == "dense":
        moves = rng.dirichlet(np.ones(states), layout)
    else:
        moves = np.eye(states)[rng.integers(states, size=layout)]
    rewards = rng.uniform(size=layout) / horizon
    return jd.models.tabular_mdp(moves[:, :-1], np.eye(states)[0], rewards)


def report(quick: bool) -> list[Table]:
    gammas = GAMMAS[:2] if quick else GAMMAS
    table = Table(
        "Gamma times the bracket on the DEC of all MDPs, at one reference",
        *("Reference", "S, A, H", *(f"Gamma {gamma:,}" for gamma in gammas)),
        *("Proposition 26", "CPU seconds"),
    )
    for kind, states, actions, horizon in REFERENCES[:1] if quick else REFERENCES:
        models = jd.models.unknown_mdp(states, actions, horizon)
        reference, cells = random_reference(kind, states, actions, horizon), []
        for gamma in gammas:
            start, found = time.process_time(), jd.dec(models, gamma, reference, atol=1)
            seconds = time.process_time() - start
            ends = [gamma * float(end) for end in (found.lower, found.upper)]
            cells.append(Cell("{:.3g} to {:.3g}".format(*ends), ends))
        paper = number(24 * states * actions * horizon**2 + 6 * horizon)
        table.add(kind, f"{states}, {actions}, {horizon}", *cells, paper, number(seconds, ".1f"))
    return [table]
