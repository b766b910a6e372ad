"""No DEC learner and no batch plan gives up the best arm for good."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

import jaxdec as jd
from jaxdec.analysis.batch_plan import rounded
from jaxdec.models.continuous import distributions
from jaxdec.models.continuous.beta import BetaPosterior
from tests.support import streams

L = jd.learners
SAFE_OR_RISKY = [[0.5, 0.6], [0.5, 0.4]]


class Skewed:
    """One uniform mean, and one from Beta(1, 12)."""

    def sample(self, key):
        return jax.random.beta(key, 1.0, jnp.array([1.0, 12]))

    def log_prob(self, means):
        return jax.scipy.stats.beta.logpdf(means, 1, jnp.array([1.0, 12]))


def stuck_seeds(learner, models, truth, gap, rounds, seeds):
    """How many seeds spend most of the last tenth of their rounds on the worse arm."""
    regret = jd.run(learner, models, truth, rounds, seeds, record_every=rounds // 10).regret
    return np.sum(regret[:, -1] - regret[:, -2] > gap * rounds / 20)


@pytest.mark.slow
def test_an_unlucky_model_comes_back_when_the_bar_has_fallen_to_it():
    agent = jd.Agent(L.AnytimeE2D(), jd.models.bernoulli_bandit(SAFE_OR_RISKY))
    agent.observe(reward=[0] * 10, policy=[1] * 10)
    share = 2 / (1 + 1.5**10)  # of its prior weight
    due = int(500 * (0.1 / share - 1))
    agent.observe(reward=np.arange(due - 20) % 2, policy=np.zeros(due - 20, int))
    assert agent.decision.p[1] == 0
    agent.observe(reward=np.arange(20) % 2, policy=np.zeros(20, int))
    assert agent.decision.p[1] > 0


@pytest.mark.slow
def test_in_long_runs_it_sticks_no_more_than_thompson_sampling():
    models = jd.models.bernoulli_bandit(SAFE_OR_RISKY)
    ours, theirs = (
        stuck_seeds(learner, models, 0, 0.1, 20_000, 300)
        for learner in (L.AnytimeE2D(), L.ThompsonSampling())
    )
    assert ours <= theirs + 2  # a fixed bar leaves about 9


@pytest.mark.slow
@pytest.mark.parametrize(
    ("models", "truth", "gap"),
    [
        (jd.models.beta_bernoulli([1, 1], [1, 15]), [0.35, 0.7], 0.35),
        (jd.models.linear_gaussian(np.eye(2), [0, -3], np.eye(2), 1), [0, 1], 1),
        (jd.models.from_prior(Skewed(), lambda means: means), np.array([0.4, 0.7]), 0.3),
    ],
)
@pytest.mark.parametrize("learner", [L.AnytimeE2D(), L.E2D(3)])
def test_a_truth_in_the_priors_tail_is_found(learner, models, truth, gap):
    assert stuck_seeds(learner, models, truth, gap, 2000, 10) <= 1


@pytest.mark.slow
def test_an_arm_outside_the_oracles_confidence_set_is_tried_again():
    agent = jd.Agent(L.AnytimeE2D(oracle=streams.LINEAR), jd.models.live_stream([[0.0]], 2))

    def chance_after(rewards, arm):
        agent.observe(reward=rewards, policy=np.full(len(rewards), arm), context=[0.0])
        agent.act(context=[0.0])
        return agent.probabilities[1]

    chance_after(np.arange(100) % 100 < 35, 1)  # about 2.6 standard errors below one half
    assert chance_after(np.arange(1800) % 2, 0) == 0
    assert chance_after(np.arange(20_000) % 2, 0) > 0


def test_the_beta_hedge_has_the_bayes_factor_of_quadrature(float64):
    alpha, beta, won, lost = np.array([[2, 30], [7, 0.5], [4, 0], [1, 6]], float)

    def evidence(a, b, s, f):
        return integrate.quad(lambda x: x**s * (1 - x) ** f * stats.beta.pdf(x, a, b), 0, 1)[0]

    hedge = jd.models.beta_bernoulli(alpha, beta).hedge()
    flat, log_factor = hedge.under_flat_prior(BetaPosterior(alpha + won, beta + lost))
    ratios = [
        evidence(1, 1, s, f) / evidence(a, b, s, f)
        for a, b, s, f in zip(alpha, beta, won, lost, strict=True)
    ]
    np.testing.assert_allclose(log_factor, np.log(ratios).sum(), atol=1e-4)
    np.testing.assert_array_equal(flat, [1 + won, 1 + lost])
    assert jd.models.beta_bernoulli([1, 0.5], [1, 0.5]).hedge() is None


@pytest.mark.parametrize("rank", [2, 3])
def test_the_normal_hedge_is_bayes_rule_under_a_wider_prior(float64, rank):
    rng = np.random.default_rng(rank)
    units = np.array([1e-3, 1, 1e3])
    root = units[:, None] * rng.normal(size=(3, rank))
    features, mean, covariance = rng.normal(size=(5, 3)) / units, units, root @ root.T
    models, rewards = jd.models.linear_gaussian(features, mean, covariance, 0.7), rng.normal(size=5)
    posterior = models.prior(None)
    for feature, reward in zip(features, rewards, strict=True):
        posterior = posterior.after(feature, reward, 0.7)

    def law(prior):
        return stats.multivariate_normal(
            features @ mean, features @ prior @ features.T + 0.49 * np.eye(5)
        )

    flat, log_factor = models.hedge().under_flat_prior(posterior)
    wide = 10 * covariance
    gain = wide @ features.T @ np.linalg.inv(law(wide).cov)
    np.testing.assert_allclose(
        log_factor, law(wide).logpdf(rewards) - law(covariance).logpdf(rewards)
    )
    np.testing.assert_allclose(flat.mean, mean + gain @ (rewards - features @ mean), rtol=1e-6)
    np.testing.assert_allclose(flat.root @ flat.root.T, wide - gain @ features @ wide, rtol=1e-6)


def test_a_small_share_of_a_batch_gets_its_trials_over_many_batches():
    def plan(lead):
        arms = jd.models.beta_bernoulli([40_000 + lead, 4], [40_000 - lead, 9])
        return jd.plan_batch(arms, 4).allocation

    plans = np.array([plan(lead) for lead in range(150)])  # even the total stays the same
    assert (plans.sum(axis=1) == 4).all() and plans[:, 1].max() == 1
    assert 5 <= plans[:, 1].sum() <= 40
    np.testing.assert_array_equal(plan(0), plans[0])


def test_too_many_draws_are_refused_at_once():
    arms = jd.models.beta_bernoulli([1, 1], [1, 1])
    for learner in (L.AnytimeE2D(draws=10**9), L.InformationDirectedSampling(draws=10**9)):
        with pytest.raises(ValueError, match=r"1,000,000,000 draws .* Lower draws"):
            jd.Agent(learner, arms)


def test_many_gamma_draws_are_made_as_few_are(float64, monkeypatch):
    def draws(few):
        monkeypatch.setattr(distributions, "_FEW_DRAWS", few)
        shapes = jnp.array([1, 1.2, 7.5])
        return jax.jit(lambda key: distributions.log_gamma_draws(key, shapes, 80, below_one=False))(
            key
        )

    key = jax.random.key(0)
    np.testing.assert_allclose(draws(4), draws(256), rtol=1e-14)


@pytest.mark.parametrize("batch", [1, 3, 40])
def test_rounding_keeps_the_batch_and_gives_small_shares_their_chance(batch):
    trials = batch * np.random.default_rng(batch).dirichlet(np.full(12, 0.5))
    plans = np.array([rounded(trials, np.arange(12), batch, seed) for seed in range(2000)])
    assert (plans.sum(axis=1) == batch).all() and (abs(plans - trials) < 1).all()
    np.testing.assert_allclose(plans.mean(axis=0)[trials < 1], trials[trials < 1], atol=0.04)
