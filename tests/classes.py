"""Seeded arrays in the shapes that the tests share."""

import numpy as np


def bandit_means(seed=0):
    return np.random.default_rng(seed).uniform(0.1, 0.9, (5, 4))


def finite_arrays(seed=0):
    rng = np.random.default_rng(seed)
    return rng.dirichlet(np.ones(4), (4, 3)), rng.uniform(size=(4, 3, 4))
