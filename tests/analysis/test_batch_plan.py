"""Plans for a batch, against closed forms, SciPy's quadrature and its optimiser."""

import numpy as np
import pytest
from scipy import integrate, optimize, special, stats

import jaxdec as jd
from benchmarks.learning.next_batch import MADE_UP, RULES, simulate
from jaxdec.analysis import best_arm
from jaxdec.core import checks

GOALS = pytest.mark.parametrize("goal", [jd.goals.Regret(), jd.goals.PAC()], ids=["regret", "pac"])
ALPHA, BETA = np.array([10.0, 8, 3, 1]), np.array([220.0, 200, 180, 30])


def plan(alpha, beta, batch=1000, **options):
    return jd.plan_batch(jd.models.beta_bernoulli(alpha, beta), batch, **options)


def by_scipy(alpha, beta):
    """Each arm's chance of being best, and the covariance of its rate with that event."""
    others = ~np.eye(len(alpha), dtype=bool)

    def integrand(quantile):
        rates = special.betaincinv(alpha, beta, quantile)
        below = special.betainc(alpha, beta, rates[:, None]).prod(axis=1, where=others)
        return np.stack([below, (rates - alpha / (alpha + beta)) * below])

    return integrate.quad_vec(integrand, 0, 1, epsabs=1e-10, epsrel=0)[0]


@pytest.mark.parametrize(
    ("alpha", "beta"),
    [(ALPHA, BETA), (BETA, ALPHA), ([0.5, 0.5, 40, 40], [0.5, 3, 60, 60]), ([1, 500], [200, 1e5])],
)
def test_posterior_quantities_match_scipy(alpha, beta):
    alpha, beta = np.array(alpha, float), np.array(beta, float)
    (chance, covariance), found = by_scipy(alpha, beta), plan(alpha, beta)
    mean = alpha / (alpha + beta)
    assert np.array_equal(found.mean, mean) and found.error <= 1e-8
    assert np.abs(found.chance_best - chance).sum() < 1e-8
    best = covariance.sum() + chance @ mean
    assert found.simple_regret == pytest.approx(best - mean.max(), abs=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("scale", [1e-6, 1e-2, 1, 1e4, 1e9])
def test_chances_at_any_scale_match_a_closed_form(scale):
    """Beta(a, 1) is the largest of `a` uniform variables."""
    alpha = scale * np.random.default_rng(0).uniform(1, 50, 300)
    found = plan(alpha, np.ones(300))
    assert np.abs(found.chance_best - alpha / alpha.sum()).sum() < 1e-8
    best = alpha.sum() / (alpha.sum() + 1)
    assert found.simple_regret == pytest.approx(best - found.mean.max(), rel=1e-6)
    # Of two arms with rates near zero, the one that is not the least is the best.
    mirrored = plan([1, 1], alpha[:2]).chance_best
    assert mirrored == pytest.approx(alpha[1::-1] / alpha[:2].sum(), abs=1e-8)


@pytest.mark.parametrize("rate", [0.005, 0.5, 0.995])
def test_a_billion_trials_are_nearly_normal(rate):
    deviation = np.sqrt(2e9 * rate * (1 - rate))
    alpha = 1e9 * rate + np.array([deviation, 0])
    assert plan(alpha, 1e9 - alpha).chance_best[0] == pytest.approx(stats.norm.cdf(1), abs=1e-4)
    # Against an untried arm, one that is known so well wins as often as its rate.
    assert plan([1e9 * rate, 1], [1e9 - 1e9 * rate, 1]).chance_best[0] == pytest.approx(rate)


@GOALS
@pytest.mark.parametrize("batch", [300, 20_000])
def test_the_split_solves_the_documented_problem(goal, batch):
    chance, covariance = by_scipy(ALPHA, BETA)
    mean = ALPHA / (ALPHA + BETA)
    regrets = covariance.sum() + chance @ mean - mean

    def loss(shares):
        information = covariance @ (shares / (shares + (ALPHA + BETA) / batch))
        return (0 if goal.separate_output else 2 * np.log(regrets @ shares)) - np.log(information)

    best = optimize.minimize(
        loss,
        np.full(4, 0.25),
        bounds=[(0, 1)] * 4,
        constraints=optimize.LinearConstraint(np.ones(4), 1, 1),
        tol=1e-14,
    )
    assert np.abs(plan(ALPHA, BETA, batch, goal=goal).allocation - batch * best.x).max() < 1


@GOALS
def test_any_counts_give_a_whole_fair_split_in_any_order(goal):
    rng = np.random.default_rng(1)
    for batch in [1, 2, 7, 1000, 10**9] * 6:
        trials = np.floor(10 ** rng.uniform(-1, 9, 5)).astype(int)
        won = rng.binomial(trials, rng.choice([0, 0.005, 0.5, 0.999999, 1]))
        kinds, order = rng.integers(5, size=8), rng.permutation(8)
        alpha, beta = 1 + won[kinds], 1 + (trials - won)[kinds]
        found = plan(alpha, beta, batch, goal=goal)
        moved = plan(alpha[order], beta[order], batch, goal=goal)
        assert found.allocation.sum() == batch and found.allocation.min() >= 0
        assert np.array_equal(found.chance_best[order], moved.chance_best)
        for a, b in zip(alpha, beta, strict=True):
            same = (alpha == a) & (beta == b)
            assert np.ptp(found.allocation[same]) <= 1
            assert found.allocation[same].sum() == moved.allocation[same[order]].sum()


@GOALS
def test_one_arm_and_thousands_of_arms(goal):
    alone = plan([3], [5], 10**9, goal=goal)
    assert (alone.allocation[0], alone.chance_best[0], alone.simple_regret) == (10**9, 1, 0)
    fresh = plan(np.ones(5000), np.ones(5000), 12_000, goal=goal)
    assert set(fresh.allocation) == {2, 3} and fresh.allocation.sum() == 12_000
    assert fresh.simple_regret == pytest.approx(5000 / 5001 - 0.5, abs=1e-8)


def test_a_settled_question_goes_to_the_leader_or_its_nearest_rival():
    alpha = np.array([1e8, 5e8, 4e8])
    assert plan(alpha, 1e9 - alpha).allocation.tolist() == [0, 1000, 0]
    far, leader, near = plan(alpha, 1e9 - alpha, 10**9, goal=jd.goals.PAC()).allocation
    # Neyman's rule: two arms' totals of trials are in proportion to their standard deviations.
    assert far == 0 and (1e9 + leader) / (1e9 + near) == pytest.approx(0.5 / 0.24**0.5)


@pytest.mark.slow
def test_plans_beat_thompson_sampling_and_an_even_split():
    runs = np.stack([simulate(*MADE_UP, 5, False, seed) for seed in range(150)], axis=-1)
    results = dict(zip(RULES, runs, strict=True))
    for peer in ("Thompson", "even"):
        lead = results[peer][0] - results["earning"][0]
        assert lead.mean() > 3 * stats.sem(lead)
    assert results["finding"][1].mean() < results["even"][1].mean()


def test_an_unconverged_quadrature_warns(monkeypatch):
    monkeypatch.setattr(best_arm, "_MAX_PASSES", 1)
    with pytest.warns(jd.ConvergenceWarning, match="may be off"):
        assert plan([1e-3, 2e-3], [1e3, 1e-3]).error > 1e-8


def test_bad_input_is_refused():
    with pytest.raises(ValueError, match=r"models must be a class from jd\.models\.beta_bernoulli"):
        jd.plan_batch(jd.models.bernoulli_bandit([[0.5, 0.4]]), 10)
    for batch in (0, 2.5, True, 2**31):
        with pytest.raises(ValueError, match="batch is"):
            plan(ALPHA, BETA, batch)
    with pytest.raises(ValueError, match="goal must be a goal"):
        plan(ALPHA, BETA, goal="pac")
    with pytest.raises(ValueError, match="goal is ModelEstimation"):
        plan(ALPHA, BETA, goal=jd.goals.ModelEstimation())
    with checks.memory_budget(1e6), pytest.raises(ValueError, match="Plan for fewer arms"):
        plan(np.arange(1.0, 1000), np.ones(999))
