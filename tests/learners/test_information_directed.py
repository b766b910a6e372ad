import jax
import numpy as np
import pytest

import jaxdec as jd
from jaxdec.learners import mixtures

pytestmark = pytest.mark.usefixtures("float64")


def least_ratio(regrets, gains):
    """Over every pair of policies, by ternary search on the pair's share."""

    def ratio(share):
        regret, gain = (
            share * values[:, None] + (1 - share) * values for values in (regrets, gains)
        )
        return regret**2 / gain

    low, high = np.zeros((len(gains),) * 2), np.ones((len(gains),) * 2)
    for _ in range(100):
        left, right = (2 * low + high) / 3, (low + 2 * high) / 3
        falls = ratio(left) > ratio(right)
        low, high = np.where(falls, left, low), np.where(falls, high, right)
    return ratio(low).min()


@pytest.mark.slow
def test_the_mixture_is_the_best_of_all_pairs():
    rng, solve = np.random.default_rng(0), jax.jit(mixtures.least_ratio)
    for _ in range(20):
        spread = rng.uniform(size=30)
        for regrets, gains in (
            rng.uniform(size=(2, 30)),
            10 ** rng.uniform(-12, 0, (2, 30)),
            rng.integers(1, 4, (2, 30)) / 3,
            (0.01 + spread**1.1, 1e-6 + spread),  # every policy is a corner of the hull
        ):
            p = np.asarray(solve(regrets, gains))
            assert p.min() >= 0 and p.sum() == pytest.approx(1)
            assert (p @ regrets) ** 2 / (p @ gains) <= least_ratio(regrets, gains) * (1 + 1e-12)


def test_a_round_costs_in_proportion_to_the_arms():
    def cost(arms):
        models = jd.models.bernoulli_bandit(np.random.default_rng(0).uniform(size=(20, arms)))
        learner = jd.learners.InformationDirectedSampling()
        context = learner.prepare(models)
        program = jax.jit(learner.act).lower(context, learner.init(context))
        return program.cost_analysis()["flops"]

    assert cost(1000) < 11 * cost(100)
