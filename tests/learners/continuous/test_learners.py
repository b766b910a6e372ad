"""Learners on continuous classes, against NumPy, HiGHS and brute force."""

import dataclasses
import itertools

import jax
import numpy as np
import pytest
from scipy import optimize, special, stats

import jaxdec as jd
from jaxdec.learners import (
    E2D,
    KLUCB,
    UCB,
    AnytimeE2D,
    BayesUCB,
    InformationDirectedSampling,
    InverseGapWeighting,
    LinUCB,
    ThompsonSampling,
)
from jaxdec.learners.beliefs.posterior import PosteriorView
from tests.support import continuous, oracles
from tests.support.continuous import CLASSES, COVARIANCE, FEATURES, MEAN, REWARDS

RULES = {
    "E2D": E2D(10),
    "anytime": AnytimeE2D(),
    "thompson": ThompsonSampling(),
    "IDS": InformationDirectedSampling(),
}
QUICK = {("beta", "anytime"), ("beta", "thompson"), ("mdps", "thompson"), ("linear", "IDS")}


def assert_same_mean(first, second):
    error = np.hypot(stats.sem(first), stats.sem(second))
    assert abs(first.mean() - second.mean()) < 3 * error
    assert error < 0.04 * first.mean()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "rule"),
    [
        pytest.param(*pair, marks=() if pair in QUICK else pytest.mark.slow)
        for pair in itertools.product(CLASSES, RULES)
    ],
)
def test_each_learner_learns_each_class(family, rule):
    runs = jd.run(RULES[rule], CLASSES[family](), None, 400, 32)
    regret = runs.regret.mean(axis=0)
    assert runs.converged.all() and (np.diff(runs.regret) >= 0).all()
    assert regret[-1] - regret[-101] < 0.5 * regret[99]
    assert (runs.effective_sample_size is not None) == (family == "particles")


@pytest.mark.slow
def test_thompson_sampling_matches_numpy_on_ten_arms():
    rng, seeds = np.random.default_rng(0), np.arange(1000)
    means, counts, regret = rng.uniform(size=(1000, 10)), np.ones((2, 1000, 10)), 0
    for _ in range(1000):
        arms = rng.beta(*counts).argmax(axis=1)
        counts[(rng.uniform(size=1000) >= means[seeds, arms]).astype(int), seeds, arms] += 1
        regret += means.max(axis=1) - means[seeds, arms]
    models = jd.models.beta_bernoulli(np.ones(10), np.ones(10))
    runs = jd.run(ThompsonSampling(), models, None, 1000, 1000, record_every=1000)
    assert_same_mean(runs.regret[:, -1], regret)


@pytest.mark.slow
def test_thompson_sampling_matches_numpy_on_thirty_arms():
    rng, seeds = np.random.default_rng(0), np.arange(1000)
    features = rng.uniform(-1, 1, (30, 5)) / 5**0.5
    means, regret = rng.normal(0, 10**0.5, (1000, 5)) @ features.T, 0
    precision, total = np.tile(np.eye(5) / 10, (1000, 1, 1)), np.zeros((1000, 5, 1))
    for _ in range(250):
        covariance = np.linalg.inv(precision)
        thetas = covariance @ total + np.linalg.cholesky(covariance) @ rng.normal(size=total.shape)
        arms = (features @ thetas)[..., 0].argmax(axis=1)
        seen = features[arms, :, None]
        precision += seen * seen.swapaxes(1, 2)
        total += seen * rng.normal(means[seeds, arms])[:, None, None]
        regret += means.max(axis=1) - means[seeds, arms]
    models = jd.models.linear_gaussian(features, np.zeros(5), 10 * np.eye(5), 1)
    runs = jd.run(ThompsonSampling(), models, None, 250, 1000, record_every=250)
    assert_same_mean(runs.regret[:, -1], regret)


@pytest.mark.slow
def test_particles_have_the_exact_posteriors_regret():
    exact = jd.run(ThompsonSampling(), continuous.beta(), None, 200, 1000).regret[:, -1]
    runs = jd.run(ThompsonSampling(), continuous.particles(), continuous.beta(), 200, 1000)
    assert_same_mean(runs.regret[:, -1], exact)
    assert runs.effective_sample_size.min() > 200  # half of the 512, less a few copies


def first_decision(learner, models):
    """Returns the decision under the prior, and the draws that it rests on."""
    rule, key = learner.on_continuous(models), jax.random.key(3)

    @jax.jit
    def decide(key):
        view = PosteriorView(rule.goal, jax.numpy.float64(5), key, None, models, models.prior(key))
        return rule.decide(dataclasses.replace(view, memory=rule.first_memory(view)))

    return decide(key), models.drawn(models.prior(key), key, 32).values


def test_e2d_solves_the_game_of_its_draws_and_their_posteriors_mean(float64):
    decision, draws = first_decision(E2D(0.3), continuous.linear())
    means = np.vstack([draws, FEATURES @ MEAN])
    payoff = means.max(axis=1, keepdims=True) - means - 0.3 * (means - means[-1]) ** 2
    oracles.assert_brackets(decision, oracles.game_value(payoff))
    assert (payoff @ decision.p).max() <= decision.upper


@pytest.mark.slow
def test_anytime_e2d_picks_the_best_gamma_for_its_contenders(float64):
    decision, draws = first_decision(AnytimeE2D(delta=0), continuous.linear())
    centre = FEATURES @ MEAN
    arms, counts = np.unique(draws.argmax(axis=1), return_counts=True)
    means = np.array([draws[draws.argmax(axis=1) == arm].mean(axis=0) for arm in arms])
    gaps, errors = means.max(axis=1, keepdims=True) - means, (means - centre) ** 2
    price = counts / 32 @ errors[np.arange(len(arms)), arms] / 4
    gammas = float(decision.gamma) * 2 ** np.arange(-3, 3.5, 0.5)
    values = np.array([oracles.game_value(gaps - gamma * errors) for gamma in gammas])
    oracles.assert_brackets(decision, values[6])
    totals = values.clip(0) + gammas * price
    assert totals[6] <= 1.011 * totals.min()


@pytest.mark.slow
def test_anytime_e2d_plays_the_same_in_any_units():
    plain, large = (jd.run(AnytimeE2D(), continuous.linear(u), None, 400, 32) for u in (1, 2**30))
    assert large.converged.all()
    assert (plain.played == large.played).all(axis=1).mean() > 0.9
    assert large.regret[:, -1].mean() == pytest.approx(2**30 * plain.regret[:, -1].mean(), rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(("family", "learner"), [("beta", E2D), ("linear", AnytimeE2D)])
def test_a_whole_classs_bracket_covers_the_truth(family, learner):
    rule = E2D(30, draws="all") if learner is E2D else AnytimeE2D(draws="all")
    runs = jd.run(rule, CLASSES[family](), None, 50, 8, record=["gamma"])
    gamma = 30 if learner is E2D else runs.gamma
    lost = np.diff(runs.regret, prepend=0)
    assert runs.converged.all()
    assert np.all(lost <= runs.upper + gamma * runs.estimation_error + 1e-12)
    assert np.all(runs.upper <= 3 / (4 * gamma))


@pytest.mark.slow
def test_more_arms_than_draws_are_grouped_by_the_best_one(float64):
    models, key = jd.models.beta_bernoulli([9, 9, *[1] * 10], [1, 1, *[9] * 10]), jax.random.key(0)
    draws = models.drawn(models.prior(key), key, 8).values
    contenders, chances = models.contenders(models.prior(key), key, 8)
    found = {
        row.argmax(): (row, q) for row, q in zip(contenders.values, chances, strict=False) if q
    }
    assert set(found) == {0, 1}
    for arm, (row, chance) in found.items():
        np.testing.assert_allclose(row, draws[draws.argmax(axis=1) == arm].mean(axis=0))
        assert chance == (draws.argmax(axis=1) == arm).mean()


def replay(learner, models, reward_of, bounds_after):
    """Checks that each round plays the arm with the best of `bounds_after(arms, rewards)`."""
    agent, arms, rewards = jd.Agent(learner, models), [], []
    for _ in range(40):
        bounds = bounds_after(np.array(arms, int), np.array(rewards, float))
        arms.append(agent.act())
        assert bounds[arms[-1]] >= bounds.max() - 1e-7
        rewards.append(reward_of(arms[-1]))
        agent.observe(reward=rewards[-1])
    assert len(set(arms)) > 1


def coin(seed=0):
    rng = np.random.default_rng(seed)
    return lambda arm: rng.uniform() < [0.4, 0.5, 0.6][arm]


def test_bayes_ucb_plays_the_largest_beta_quantile():
    def bounds(arms, rewards):
        counts = 1 + np.bincount(arms, rewards, 3), 1 + np.bincount(arms, 1 - rewards, 3)
        return stats.beta.isf(1 / (len(arms) + 2), *counts)

    replay(BayesUCB(), continuous.beta(), coin(), bounds)


def test_bayes_ucb_on_a_finite_class():
    means = np.random.default_rng(1).uniform(0.1, 0.9, (20, 3))

    def bounds(arms, rewards):
        weights = np.where(rewards > 0, means[:, arms], 1 - means[:, arms]).prod(axis=1)
        order = 1 - 1 / (len(arms) + 2) + 1e-12
        return np.quantile(means, order, axis=0, weights=weights, method="inverted_cdf")

    replay(BayesUCB(), jd.models.bernoulli_bandit(means), coin(), bounds)


def test_kl_ucb_plays_the_largest_kl_bound():
    def bound(plays, total, rounds):
        if not plays or total == plays:
            return 1 + (not plays)

        def slack(q):
            divergence = special.rel_entr([total / plays, 1 - total / plays], [q, 1 - q]).sum()
            return plays * divergence - np.log(rounds + 1)

        return optimize.brentq(slack, total / plays, 1 - 1e-15)

    def bounds(arms, rewards):
        pairs = zip(np.bincount(arms, minlength=3), np.bincount(arms, rewards, 3), strict=True)
        return np.array([bound(*pair, len(arms)) for pair in pairs])

    replay(KLUCB(), continuous.beta(), coin(), bounds)


@pytest.mark.parametrize("is_finite", [False, True])
def test_lin_ucb_plays_the_largest_ridge_bound(is_finite):
    finite = jd.models.linear_bandit([[0.4, 0.4], [0.3, 0.7]], FEATURES)
    mean, covariance = (np.zeros(2), np.eye(2)) if is_finite else (MEAN, COVARIANCE)

    def bounds(arms, rewards):
        precision, seen = np.linalg.inv(covariance), FEATURES[arms] / 0.5
        spread = np.linalg.inv(precision + seen.T @ seen)
        theta = spread @ (precision @ mean + seen.T @ rewards / 0.5)
        return FEATURES @ theta + 2 * np.sqrt(np.diag(FEATURES @ spread @ FEATURES.T))

    replay(LinUCB(), finite if is_finite else continuous.linear(), coin(), bounds)


def test_inverse_gaps_use_the_posterior_mean():
    agent = jd.Agent(InverseGapWeighting(2), jd.models.beta_bernoulli([1, 3, 1], [1, 1, 3]))
    others = 1 / (3 + 2 * 3**0.5 * np.array([0.25, 0.5]))
    np.testing.assert_allclose(agent.decision.p, [others[0], 1 - others.sum(), others[1]])


def test_posterior_sampling_is_scored_against_the_best_of_all_policies():
    moves = np.array([[[0.9, 0.1], [0.3, 0.7]], [[0.8, 0.2], [0.1, 0.9]]])
    every = jd.models.tabular_mdp(moves[None], [1, 0], REWARDS, "all", horizon=3)
    runs = jd.run(ThompsonSampling(), continuous.mdps(), moves, 1, 32)
    # After one round, the output is the table of the one policy that was played.
    played = jd.models.tabular_mdp(moves[None], [1, 0], REWARDS, runs.output, horizon=3)
    np.testing.assert_allclose(runs.regret[:, 0], every.values.max() - played.values[0], atol=1e-15)
    assert runs.regret.max() > 0 and runs.policies is None


@pytest.mark.slow
def test_an_agent_on_mdps_offers_each_rounds_policies_and_counts_the_moves():
    agent, counts = jd.Agent(ThompsonSampling(), continuous.mdps()), np.ones((2, 2, 2))
    for states in ([0, 1, 1], [0, 0, 1], [0, 1, 0]):
        actions = agent.policies[agent.act()][np.arange(3), states].argmax(axis=1)
        agent.observe((states, actions), REWARDS[states, actions])
        np.add.at(counts, (states[:-1], actions[:-1], states[1:]), 1)
    np.testing.assert_array_equal(agent.posterior["counts"], counts)
    actions = agent.policies[agent.act()][:, 1].argmax(axis=1)
    with pytest.raises(ValueError, match="rules out"):
        agent.observe(([1, 1, 1], actions), REWARDS[1, actions])


@pytest.mark.slow
def test_pac_learning_recommends_a_good_arm():
    runs = jd.run(AnytimeE2D(goal=jd.goals.PAC()), continuous.beta(), [0.2, 0.7, 0.5], 400, 32)
    assert runs.converged.all() and runs.suboptimality[:, -1].mean() < 0.05


REFUSED = {
    "needs a finite class": (jd.learners.OMLE(), continuous.beta),
    "only a finite class uses one": (
        ThompsonSampling(estimator=jd.estimators.TemperedAggregation()),
        continuous.beta,
    ),
    "only Regret and PAC": (E2D(1, goal=jd.goals.ModelEstimation()), continuous.beta),
    r"only Regret\.": (E2D(1, goal=jd.goals.PAC()), continuous.mdps),
    "as a whole": (E2D(1, draws="all"), continuous.mdps),
    "no fixed list": (UCB(), continuous.mdps),
    r"UCB\(width=1\)": (KLUCB(), continuous.linear),
    "no features": (LinUCB(), continuous.beta),
    "'variance'": (InformationDirectedSampling("mutual"), continuous.linear),
    "always used whole": (E2D(1, draws=8), lambda: jd.models.bernoulli_bandit([[0.5]])),
    "unbounded values": (jd.learners.DigDEC(1), lambda: continuous.linear().draws(4)),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_served_is_refused(message):
    learner, build = REFUSED[message]
    with pytest.raises(ValueError, match=message):
        jd.run(learner, build(), None, 2, 2)
