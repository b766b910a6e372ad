"""Draws and posteriors of continuous classes, against SciPy and closed forms."""

import itertools

import jax
import numpy as np
import pytest
from scipy import stats

import jaxdec as jd
from jaxdec.models.continuous.distributions import (
    beta_upper_quantiles,
    log_gamma_draws,
    upper_quantiles,
)
from jaxdec.models.continuous.resample_move import distinct_share
from tests.support import continuous
from tests.support.continuous import COVARIANCE, FEATURES, MEAN, REWARDS

THOMPSON = jd.learners.ThompsonSampling()


def played(models, reward_of, rounds):
    agent, history = jd.Agent(THOMPSON, models), []
    for _ in range(rounds):
        history.append((arm := agent.act(), reward_of(arm)))
        agent.observe(reward=history[-1][1])
    return agent.posterior, *map(np.array, zip(*history, strict=True))


def normal_posterior(arms, rewards, sigma):
    seen, precision = FEATURES[arms] / sigma, np.linalg.inv(COVARIANCE)
    covariance = np.linalg.inv(precision + seen.T @ seen)
    return covariance @ (precision @ MEAN + seen.T @ rewards / sigma), covariance


@pytest.mark.slow
def test_gamma_draws_have_the_right_law_and_are_independent(float64):
    shapes, keys = (
        np.array([1e-3, 0.5, 1, 2.5, 1e4, 1e12]),
        jax.random.split(jax.random.key(1), 999),
    )
    draw = jax.jit(jax.vmap(lambda key: log_gamma_draws(key, shapes, 32, below_one=True)))
    logs = np.asarray(draw(keys))
    for shape, column in zip(shapes, logs.reshape(-1, len(shapes)).T, strict=True):
        assert stats.kstest(column, stats.loggamma(shape).cdf).pvalue > 1e-3
        assert len(np.unique(column)) > 0.999 * len(column)  # no spare serves twice
    assert abs(np.corrcoef(logs[:, :, 2].T) - np.eye(32)).max() < 0.15


@pytest.mark.slow
def test_beta_quantiles_match_scipy(float64):
    counts = [0.01, 0.5, 1, 3, 50, 5e3, 2e5, 1e7]
    alpha, beta = np.array(list(itertools.product(counts, counts))).T
    for tail in (0.5, 0.1, 1e-3, 1e-6):
        found = jax.jit(beta_upper_quantiles)(alpha, beta, tail)
        errors = abs(found - stats.beta.isf(tail, alpha, beta)) / stats.beta.std(alpha, beta)
        assert errors.max() < 1e-3


def test_weighted_quantiles_skip_models_of_no_weight():
    values, weights = np.array([[1.0], [9.0], [3.0], [2.0]]), np.array([0.5, 0, 0.2, 0.3])
    found = [float(upper_quantiles(values, weights, tail)[0]) for tail in (0.1, 0.3, 0.6)]
    assert found == [3, 2, 1]


@pytest.mark.slow
def test_draws_follow_the_prior():
    means = jd.models.beta_bernoulli([0.3, 2, 50], [0.4, 5, 1]).draws(2000).values
    for column, alpha, beta in zip(means.T, [0.3, 2, 50], [0.4, 5, 1], strict=True):
        assert stats.kstest(column, stats.beta(alpha, beta).cdf).pvalue > 1e-3
    means = continuous.linear().draws(2000).values
    np.testing.assert_allclose(means.mean(axis=0), FEATURES @ MEAN, atol=0.15)
    np.testing.assert_allclose(np.cov(means.T), FEATURES @ COVARIANCE @ FEATURES.T, atol=0.35)
    counts = np.array([[[0.5, 2.0], [0.0, 1.0]], [[1.0, 1.0], [3.0, 1.0]]])
    moves = jd.models.dirichlet_mdp(counts, [1, 0], REWARDS, 3).draws(200).transitions[:, 0]
    assert stats.kstest(moves[:, 0, 0, 0], stats.beta(0.5, 2).cdf).pvalue > 1e-3
    assert (moves[:, 0, 1] == [0, 1]).all()


@pytest.mark.slow
def test_beta_posterior_counts_the_rewards():
    rng = np.random.default_rng(0)
    posterior, arms, rewards = played(continuous.beta(), lambda _: rng.integers(2), 30)
    np.testing.assert_array_equal(posterior["alpha"], 1 + np.bincount(arms, rewards, 3))
    np.testing.assert_array_equal(posterior["beta"], 1 + np.bincount(arms, 1 - rewards, 3))


@pytest.mark.slow
@pytest.mark.parametrize("sigma", [0.5, 1e-4])
def test_normal_posterior_matches_the_normal_equations(sigma):
    rng, means = np.random.default_rng(0), FEATURES @ [1, 2]
    models = continuous.linear(sigma=sigma)
    posterior, arms, rewards = played(models, lambda arm: rng.normal(means[arm], sigma), 40)
    mean, covariance = normal_posterior(arms, rewards, sigma)
    np.testing.assert_allclose(posterior["mean"], mean, rtol=1e-6)
    np.testing.assert_allclose(posterior["covariance"], covariance, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("sigma", [0.5, 1e-3])
def test_particles_follow_the_exact_posterior_even_when_one_reward_is_very_sharp(sigma):
    rng, means = np.random.default_rng(0), FEATURES @ [1, 2]
    models = continuous.linear_particles(sigma)
    posterior, arms, rewards = played(models, lambda arm: rng.normal(means[arm], sigma), 200)
    mean, covariance = normal_posterior(arms, rewards, sigma)
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), (posterior["parameters"] - mean).T)
    weights = posterior["weights"]
    np.testing.assert_allclose(whitened @ weights, 0, atol=0.25)
    np.testing.assert_allclose(np.cov(whitened, aweights=weights), np.eye(2), atol=0.3)
    assert len(np.unique(whitened[0])) > 0.9 * len(weights)
    distinct = len(np.unique(posterior["parameters"], axis=0)) / len(weights)
    assert posterior["effective_sample_size"] == pytest.approx(distinct / (weights**2).sum())


def test_particles_respect_a_bounded_prior():
    posterior, arms, rewards = played(continuous.particles(), lambda arm: arm == 1, 100)
    exact = stats.beta(1 + np.bincount(arms, rewards, 3), 1 + np.bincount(arms, ~rewards, 3))
    means, weights = posterior["means"], posterior["weights"]
    assert np.all(abs(weights @ means - exact.mean()) < 0.3 * exact.std())
    assert posterior["parameters"].min() >= 0 and posterior["parameters"].max() <= 1


def test_the_effective_sample_size_counts_copies_once():
    positions = np.repeat(np.random.default_rng(0).normal(size=(3, 2)), [1, 2, 5], axis=0)
    assert distinct_share(positions) == 3 / 8


def test_hellinger_distance_to_one_unbounded_model_is_the_closed_form(float64):
    draws = continuous.linear(unit=1e6).draws(4)
    found = draws.hellinger_divergence(draws.take(np.array([1])), np.ones(1), mixture=False)
    wanted = 2 - 2 * np.exp(-((draws.values - draws.values[1]) ** 2) / (8 * 0.5e6**2))
    np.testing.assert_allclose(found, wanted, atol=1e-14)


def uniform_with(**methods):
    return type("Prior", (continuous.UniformPrior,), methods)()


BAD = {
    r"alpha\[1\].*1e-6": lambda: jd.models.beta_bernoulli([1, 0], [1, 1]),
    "beta has shape": lambda: jd.models.beta_bernoulli([1, 1], [1]),
    "mean has 3 entries": lambda: jd.models.linear_gaussian(FEATURES, [0] * 3, COVARIANCE, 1),
    "np.diag": lambda: jd.models.linear_gaussian(FEATURES, MEAN, [1, 1], 1),
    "mirror": lambda: jd.models.linear_gaussian(FEATURES, MEAN, [[1, 0.5], [0, 1]], 1),
    "semi-definite": lambda: jd.models.linear_gaussian(FEATURES, MEAN, [[1, 2], [2, 1]], 1),
    "sigma": lambda: jd.models.linear_gaussian(FEATURES, MEAN, COVARIANCE, 0),
    "transpose": lambda: jd.models.dirichlet_mdp(np.ones((3, 2, 2)), [1, 0], REWARDS, 3),
    "next state": lambda: jd.models.dirichlet_mdp(np.zeros((2, 2, 2)), [1, 0], REWARDS, 3),
    "rewards has shape": lambda: jd.models.dirichlet_mdp(np.ones((2, 2, 2)), [1, 0], [1, 0], 3),
    "no method sample": lambda: jd.models.from_prior(len, len),
    "sigmoid": lambda: jd.models.from_prior(continuous.UniformPrior(), lambda x: 2 * x),
    "same distribution": lambda: jd.models.from_prior(
        uniform_with(sample=lambda _, key: jax.random.normal(key, (3,))), jax.nn.sigmoid
    ),
    "real parameters": lambda: jd.models.from_prior(
        uniform_with(sample=lambda _, key: jax.random.randint(key, (3,), 0, 2)), lambda x: x
    ),
    "reference is not a model of the class": lambda: jd.dec(
        continuous.particles(), 1, [0.5, 0.5, 1.5]
    ),
    "truth is not a model of the class": lambda: jd.run(
        jd.learners.ThompsonSampling(), continuous.particles(), [0.5, 0.5, 1.5], 10, 4
    ),
    r"reference\[0, 0, 1\].*forbids": lambda: jd.dec(
        jd.models.dirichlet_mdp(np.tile(np.eye(2), (2, 1, 1)), [1, 0], REWARDS, 3),
        1,
        np.full((2, 2, 2), 0.5),
    ),
    "Draw fewer": lambda: continuous.beta().draws(10**9),
    r"models.draws\(1000\)": lambda: jd.dig_dec(continuous.beta(), 1, "uniform"),
    "unbounded values": lambda: jd.dig_dec(continuous.linear().draws(4), 1, "uniform"),
}


@pytest.mark.slow
@pytest.mark.parametrize("message", BAD)
def test_bad_input_is_refused_by_name(message):
    with pytest.raises((ValueError, TypeError), match=message):
        BAD[message]()
