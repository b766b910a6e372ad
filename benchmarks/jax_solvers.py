"""Other solvers in JAX, vmapped over the seeds. Compilation is not timed."""

import functools

import jax
import jax.numpy as jnp
import mpax
import numpy as np
import qpax

from benchmarks.linear_programs import duality_gaps
from benchmarks.measure import timed

# MPAX has no limit of its own, and some games would hold it for minutes.
_MOST_MPAX_STEPS = 10_000


def time_mpax(games: np.ndarray, earlier: np.ndarray | None = None) -> tuple[float, np.ndarray]:
    """MPAX on games [seeds, rounds, N, K], from its answers to `earlier` if they are given."""
    solve = _mpax(earlier is not None)
    rows, columns = games.shape[2:]
    cold = np.zeros((len(games), columns + 1)), np.zeros((len(games), rows + 1))
    with jax.enable_x64(True):
        starts = [
            cold if earlier is None else solve(earlier[:, index], *cold)[2:]
            for index in range(games.shape[1])
        ]
        return _time(solve, games, starts)


def time_qpax(games: np.ndarray) -> tuple[float, np.ndarray]:
    with jax.enable_x64(True):
        return _time(_qpax, games, [()] * games.shape[1])


def _time(solve, games: np.ndarray, starts: list) -> tuple[float, np.ndarray]:
    batches = jax.block_until_ready([(jnp.asarray(games[:, i]), *s) for i, s in enumerate(starts)])
    jax.block_until_ready(solve(*batches[0]))
    seconds, found = timed(lambda: jax.block_until_ready([solve(*batch) for batch in batches]))
    p, nu = (np.stack([answer[side] for answer in found], axis=1) for side in (0, 1))
    return seconds, duality_gaps(games, p, nu)


def _program(game):
    """Over (p, v): the cost, the row that sums p, and the rows of Gp - v."""
    cost = jnp.eye(game.shape[1] + 1)[-1]
    return cost, 1 - cost[None], jnp.column_stack([game, -jnp.ones(len(game))])


@functools.cache
def _mpax(warm: bool):
    solver = mpax.r2HPDHG(iteration_limit=_MOST_MPAX_STEPS, warm_start=warm)

    def solve(game, primal, dual):
        cost, total, rows = _program(game)
        bounds = jnp.where(cost > 0, -jnp.inf, 0), jnp.full_like(cost, jnp.inf)
        program = mpax.create_lp(
            cost, total, jnp.ones(1), -rows, jnp.zeros(len(game)), *bounds, use_sparse_matrix=False
        )
        found = solver.optimize(program, primal, dual)
        primal, dual = found.primal_solution, found.dual_solution
        return primal[:-1], dual[1:], primal, dual

    return jax.jit(jax.vmap(solve))


@jax.jit
@jax.vmap
def _qpax(game):
    cost, total, rows = _program(game)
    rows = jnp.vstack([rows, -jnp.eye(len(cost) - 1, len(cost))])
    flat = jnp.zeros((len(cost), len(cost)))
    point, _, duals, *_ = qpax.solve_qp(flat, cost, total, jnp.ones(1), rows, jnp.zeros(len(rows)))
    return point[:-1], duals[: len(game)]
