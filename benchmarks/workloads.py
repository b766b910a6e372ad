"""The model classes on which speed is measured."""

import numpy as np

import jaxdec as jd

GAMMAS = (10, 100, 1e4)
ROUNDS = 500


def on_sphere(size: int, arms: int, dimension: int) -> jd.models.ModelClass:
    """Means 0.5 + 0.45 theta.x, with theta and x uniform on the unit sphere."""
    rng = np.random.default_rng(0)

    def unit_vectors(count: int) -> np.ndarray:
        vectors = rng.normal(size=(count, dimension))
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    thetas = np.column_stack([0.45 * unit_vectors(size), np.full(size, 0.5)])
    return jd.models.linear_bandit(thetas, np.column_stack([unit_vectors(arms), np.ones(arms)]))


WORKLOADS = {
    "small": lambda: on_sphere(64, 8, 3),
    "random": lambda: jd.models.bernoulli_bandit(
        np.random.default_rng(0).uniform(0.1, 0.9, (256, 16))
    ),
    "linear": lambda: on_sphere(1024, 32, 5),
}
