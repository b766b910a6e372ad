"""Building a class of each family and solving one DEC, at a usual size and at ten times that."""

from functools import partial

import numpy as np

import jaxdec as jd
from benchmarks.machine import in_own_process, peak_gigabytes
from benchmarks.measure import timings
from benchmarks.tables import Table, certified, number
from jaxdec.models.episodic.base import Episodic

GAMMA = 100
POLICIES = 16
MDP = {"states": 6, "horizon": 10}
TWO_ROOMS = [[[np.nan, np.nan], [0.5, 0.5]], [[0, 1], [1, 0]]]


def tabular_cover(size: int):
    return jd.models.tabular_cover(TWO_ROOMS, [1, 0], np.eye(2) / 10, size, horizon=10).build()


def mixture_cover(size: int):
    features = np.moveaxis(np.random.default_rng(0).dirichlet(np.ones(6), (2, 6, 2)), 0, -1)
    rewards = np.eye(6, 2) / 10
    return jd.models.linear_mixture_cover(
        features, 0, 1, size, np.eye(6)[0], rewards, horizon=10
    ).build()


def bandit_cover(size: int):
    features = np.random.default_rng(0).normal(size=(POLICIES, 2))
    return jd.models.bandit_cover(
        -1, 1, [100, size // 100], features=features, link="logistic"
    ).build()


# Each family's builder, its usual number of models, and the power of N that the manual states.
FAMILIES = {
    "Linear mixture MDP": (partial(jd.models.random_linear_mixture_mdp, **MDP), 100, 2),
    "Linear MDP": (partial(jd.models.random_linear_mdp, **MDP), 100, 2),
    "Low-rank MDP": (partial(jd.models.random_low_rank_mdp, **MDP), 100, 2),
    "Exponential family MDP": (partial(jd.models.random_exponential_family_mdp, **MDP), 100, 2),
    "Contextual bandit": (
        partial(jd.models.random_contextual_bandit, contexts=8, actions=4),
        200,
        2,
    ),
    "Generalised linear bandit": (partial(jd.models.random_glm_bandit, arms=64), 100_000, 1),
    "Nonlinear control": (jd.models.random_nonlinear_control, 20, 2),
    "Partial monitoring": (partial(jd.models.dynamic_pricing, prices=16), 10_000, 1),
    "POMDP": (partial(jd.models.random_pomdp, states=3, observations=3, horizon=5), 200, 1),
    "PSR": (partial(jd.models.random_psr, rank=3, observations=3, horizon=5), 200, 1),
    "Tabular cover": (tabular_cover, 200, 2),
    "Linear mixture cover": (mixture_cover, 100, 2),
    "Bandit grid": (bandit_cover, 10_000, 1),
    "Markov game": (partial(jd.models.random_markov_game, horizon=3), 50, 2),
}


def measure(name: str, size: int) -> tuple:
    def solve():
        models, goal = FAMILIES[name][0](size), jd.goals.Regret()
        if isinstance(models, Episodic):
            # The default list grows with the class, so all sizes get the same number of policies.
            actions = models.layout[2]
            tables = np.random.default_rng(0).integers(
                actions, size=(POLICIES, *models.policies.shape[1:-1])
            )
            models = models.with_policies(np.eye(actions)[tables])
        if models.structure().missing_values:
            goal = jd.goals.ModelEstimation()
        return models.shape, jd.dec(models, GAMMA, "uniform", goal)

    shape, solution = solve()
    return shape, np.median(timings(solve, 3)), peak_gigabytes(), solution.converged


def report(quick: bool) -> list[Table]:
    table = Table(
        f"Building a class and one DEC, at gamma {GAMMA} and the uniform reference",
        *("Family", "Models x policies", "Seconds", "Peak GB"),
        *("At 10 N, seconds", "At 10 N, peak GB", "Ratio", "Stated", "Certified"),
    )
    for name, (_, size, power) in list(FAMILIES.items())[: 1 if quick else None]:
        sizes = (2, 20) if quick else (size, 10 * size)
        (shape, *usual, first), (_, *tenfold, second) = (
            in_own_process(measure, name, n) for n in sizes
        )
        table.add(
            *(name, "{:,} x {:,}".format(*shape), number(usual[0], ".3f"), usual[1]),
            *(number(tenfold[0], ".2f"), tenfold[1], number(tenfold[0] / usual[0], ".0f")),
            *(number(10**power), certified([first, second])),
        )
    return [table]
