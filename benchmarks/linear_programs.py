"""Games as linear programs, and SciPy's solver for them."""

import numpy as np
import scipy.optimize

from benchmarks.measure import timed


def duality_gaps(games: np.ndarray, p: np.ndarray, nu: np.ndarray, blocks=None) -> np.ndarray:
    """The gap of each pair of strategies, once made feasible; infinite for a failed solve."""
    blocks = blocks or games.shape[-1:]
    p, nu, starts = np.maximum(p, 0), np.maximum(nu, 0), np.cumsum([0, *blocks[:-1]])
    with np.errstate(invalid="ignore"):
        p = p / np.add.reduceat(p, starts, -1).repeat(blocks, -1)
        nu = nu / nu.sum(-1, keepdims=True)
    upper = np.einsum("...nk,...k->...n", games, p).max(-1)
    lower = np.minimum.reduceat(np.einsum("...n,...nk->...k", nu, games), starts, -1).sum(-1)
    return np.nan_to_num(upper - lower, nan=np.inf, posinf=np.inf)


def constraint_matrix(game: np.ndarray, blocks=None) -> np.ndarray:
    """Rows Gp - v <= 0, then each simplex's sum, over the variables (p, v)."""
    blocks = blocks or game.shape[-1:]
    sums = np.eye(len(blocks)).repeat(blocks, axis=1)
    return np.block([[game, -np.ones((len(game), 1))], [sums, np.zeros((len(sums), 1))]])


def time_linprog(games: np.ndarray) -> tuple[float, np.ndarray]:
    """`scipy.optimize.linprog` on one seed's games [rounds, N, K]: seconds, and the gaps."""
    rounds, rows, columns = games.shape
    p, nu = np.full((rounds, columns), np.nan), np.full((rounds, rows), np.nan)
    seconds, results = zip(*map(_linprog, games), strict=True)
    for index, result in enumerate(results):
        if result.success:
            p[index], nu[index] = result.x[:-1], -result.ineqlin.marginals
    return sum(seconds), duality_gaps(games, p, nu)


def linprog_values(games: np.ndarray) -> np.ndarray:
    return np.array([_linprog(game)[1].fun for game in games])


def _linprog(game: np.ndarray):
    matrix, (rows, columns) = constraint_matrix(game), game.shape
    cost, bounds = np.eye(columns + 1)[-1], [(0, None)] * columns + [(None, None)]
    program = cost, matrix[:-1], np.zeros(rows), matrix[-1:], 1, bounds
    return timed(lambda: scipy.optimize.linprog(*program))
