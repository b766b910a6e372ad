"""The model classes on which speed is measured."""

import numpy as np

import jaxdec as jd

GAMMAS = (10, 100, 1e4)
ROUNDS = 500
SEEDS = {"small": 256, "random": 64, "linear": 16}


def on_sphere(size: int, arms: int, dimension: int) -> jd.models.ModelClass:
    return jd.models.linear_bandit(*sphere_arrays(size, arms, dimension))


def large_arrays(size: int) -> tuple[np.ndarray, np.ndarray]:
    return sphere_arrays(size, 64, 8)


def sphere_arrays(size: int, arms: int, dimension: int) -> tuple[np.ndarray, np.ndarray]:
    """Means 0.5 + 0.45 theta.x, with theta and x uniform on the unit sphere."""
    rng = np.random.default_rng(0)

    def points(count: int, radius: float, last: float) -> np.ndarray:
        table = np.full((count, dimension + 1), last)
        for block in np.array_split(table, 1 + count // 2**16):
            vectors = rng.normal(size=(len(block), dimension))
            block[:, :-1] = radius * (vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
        return table

    return points(size, 0.45, 0.5), points(arms, 1, 1.0)


def random_mdps(size: int) -> jd.models.ModelClass:
    """6 states, 2 actions and 20 steps, each with its own laws, under 16 deterministic policies."""
    rng = np.random.default_rng(0)
    transitions = rng.dirichlet(np.ones(6), (size, 19, 6, 2))
    rewards, policies = rng.uniform(size=(size, 20, 6, 2)) / 20, rng.integers(2, size=(16, 20, 6))
    return jd.models.tabular_mdp(transitions, np.eye(6)[0], rewards, np.eye(2)[policies])


def random_duels(size: int, arms: int) -> jd.models.ModelClass:
    """Logistic preferences on utilities that are standard normal, independently for each arm."""
    utilities = np.random.default_rng(0).normal(size=(size, arms))
    return jd.models.dueling_bandit(1 / (1 + np.exp(utilities[:, None] - utilities[:, :, None])))


def windy_grid(side: int, size: int) -> tuple[jd.models.ModelClass, jd.goals.RewardFree]:
    """Walks of 2 * side steps from a corner, with a reward for ending in each cell.

    In each model and column, a gust replaces the move with a chance from 0.1 to 0.4. The law of
    its direction is uniform on the simplex.
    """
    rng, cells = np.random.default_rng(0), side**2
    place = np.stack(np.divmod(np.arange(cells), side), axis=-1)
    ahead = np.clip(place[:, None] + [[0, 1], [1, 0], [0, -1], [-1, 0]], 0, side - 1) @ [side, 1]
    moves = np.eye(cells)[ahead]
    directions = rng.dirichlet(np.ones(4), (size, side))[:, place[:, 1]]
    winds = np.einsum("nsa,sat->nst", directions, moves)
    strengths = rng.uniform(0.1, 0.4, (size, side))[:, place[:, 1], None, None]
    transitions = (1 - strengths) * moves + strengths * winds[:, :, None]
    rewards = np.zeros((cells, 2 * side, cells, 4))
    rewards[:, -1] = np.eye(cells)[..., None]
    models = jd.models.tabular_mdp(transitions, np.eye(cells)[0], horizon=2 * side)
    return models, jd.goals.RewardFree(rewards)


WORKLOADS = {
    "small": lambda: on_sphere(64, 8, 3),
    "random": lambda: jd.models.bernoulli_bandit(
        np.random.default_rng(0).uniform(0.1, 0.9, (256, 16))
    ),
    "linear": lambda: on_sphere(1024, 32, 5),
}
