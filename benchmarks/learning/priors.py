"""Continuous classes, on which learners meet truths drawn from the prior."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np

import jaxdec as jd


class Uniform:
    def sample(self, key):
        return jax.random.uniform(key, (10,))

    def log_prob(self, means):
        return jnp.where((means >= 0) & (means <= 1), 0, -jnp.inf)


class Normal:
    def __init__(self, dimension: int, variance: float, mean: float = 0) -> None:
        self.dimension, self.variance, self.mean = dimension, variance, mean

    def sample(self, key):
        return self.mean + self.variance**0.5 * jax.random.normal(key, (self.dimension,))

    def log_prob(self, theta):
        return -((theta - self.mean) ** 2) / (2 * self.variance)


def ten_arms() -> jd.models.ContinuousClass:
    return jd.models.beta_bernoulli(np.ones(10), np.ones(10))


def ten_arms_of_particles() -> jd.models.ContinuousClass:
    return jd.models.from_prior(Uniform(), lambda means: means)


def thirty_features(seed: int) -> np.ndarray:
    return np.random.default_rng(seed).uniform(-1, 1, (30, 5)) / 5**0.5


def thirty_arms(seed: int) -> jd.models.ContinuousClass:
    return jd.models.linear_gaussian(thirty_features(seed), np.zeros(5), 10 * np.eye(5), 1)


def thirty_arms_of_particles(seed: int) -> jd.models.ContinuousClass:
    features = thirty_features(seed)
    return jd.models.from_prior(Normal(5, 10), lambda theta: features @ theta, sigma=1)


def revealing_arms(
    bits: int = 5, mean: float = 0, variance: float = 1
) -> jd.models.ContinuousClass:
    """The signs of a normal vector pick the best of 2^bits arms. One poor arm shows each sign."""
    patterns = np.array(list(itertools.product([0.0, 1.0], repeat=bits)))

    def means(theta):
        shares = jax.nn.sigmoid(8 * theta)
        matches = jnp.where(patterns > 0, shares, 1 - shares).prod(axis=1)
        return jnp.concatenate([0.5 + 0.3 * matches, 0.4 * shares])

    return jd.models.from_prior(Normal(bits, variance, mean), means)


def river_swim() -> tuple[jd.models.ContinuousClass, np.ndarray]:
    """Every MDP with RiverSwim's rewards, 6 states and 20 steps; and RiverSwim's transitions."""
    rewards = np.zeros((6, 2))
    rewards[0, 0], rewards[-1, 1] = 0.005, 1
    mdps = jd.models.dirichlet_mdp(np.full((6, 2, 6), 1 / 6), np.eye(6)[0], rewards, horizon=20)
    return mdps, jd.models.river_swim(1).transitions[0, 0]
