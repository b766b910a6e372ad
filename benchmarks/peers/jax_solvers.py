"""Other solvers in JAX, vmapped over the seeds. Compilation is not timed."""

import functools

import jax
import jax.numpy as jnp
import mpax
import numpy as np
import qpax

from benchmarks.measure import timed
from benchmarks.peers.settings import APPROXIMATE, Peer, Setting, Step

# MPAX has no limit of its own, and some games would hold it for minutes.
_MAX_MPAX_STEPS = 10_000


def _program(game):
    """Over (p, v): the cost, the row that sums p, and the rows of Gp - v."""
    cost = jnp.eye(game.shape[1] + 1)[-1]
    return cost, 1 - cost[None], jnp.column_stack([game, -jnp.ones(len(game))])


def _mpax(game, primal, dual):
    """A start at zero is the cold one. No game is infeasible, so that test is off."""
    solver = mpax.r2HPDHG(
        iteration_limit=_MAX_MPAX_STEPS, warm_start=True, infeasibility_detection=False
    )
    cost, total, rows = _program(game)
    bounds = jnp.where(cost > 0, -jnp.inf, 0), jnp.full_like(cost, jnp.inf)
    program = mpax.create_lp(
        cost, total, jnp.ones(1), -rows, jnp.zeros(len(game)), *bounds, use_sparse_matrix=False
    )
    found = solver.optimize(program, primal, dual)
    return found.primal_solution, found.dual_solution


def _qpax(game, **options):
    cost, total, rows = _program(game)
    rows = jnp.vstack([rows, -jnp.eye(len(cost) - 1, len(cost))])
    flat, limits = jnp.zeros((len(cost), len(cost))), jnp.zeros(len(rows))
    point, _, duals, *_ = qpax.solve_qp(flat, cost, total, jnp.ones(1), rows, limits, **options)
    return point[:-1], duals[: len(game)]


@functools.cache
def _compiled(solve, shapes: tuple, **options):
    arguments = [jax.ShapeDtypeStruct(shape, jnp.float64) for shape in shapes]
    return jax.jit(jax.vmap(functools.partial(solve, **options))).lower(*arguments).compile()


def _time(solve, *arrays: np.ndarray, **options) -> tuple[float, np.ndarray, np.ndarray]:
    with jax.enable_x64(True):
        compiled = _compiled(solve, tuple(array.shape for array in arrays), **options)
        placed = jax.block_until_ready(jax.device_put(arrays))
        seconds, found = timed(lambda: jax.block_until_ready(compiled(*placed)))
    return seconds, *map(np.asarray, found)


def _mpax_step(warm: bool) -> Step:
    last = None

    def step(games: np.ndarray):
        nonlocal last
        seeds, rows, columns = games.shape
        start = last or (np.zeros((seeds, columns + 1)), np.zeros((seeds, rows + 1)))
        seconds, primal, dual = _time(_mpax, games, *start)
        last = (primal, dual) if warm else None
        return seconds, primal[:, :-1], dual[:, 1:]

    return step


def _qpax_setting(backend: str, divided: bool) -> Setting:
    step = functools.partial(_time, _qpax, backend=backend, max_iter=100)
    return Setting(f'backend "{backend}"' + ", divided" * divided, lambda: step, divided=divided)


MPAX = Peer(
    "MPAX",
    [
        Setting("warm, divided", functools.partial(_mpax_step, True), warm=True, divided=True),
        Setting("cold, divided", functools.partial(_mpax_step, False), divided=True),
        Setting("warm", functools.partial(_mpax_step, True), warm=True),
    ],
    batched=True,
    tolerance=APPROXIMATE,
)
QPAX = Peer(
    "qpax",
    [_qpax_setting(backend, divided) for backend in "ie" for divided in (True, False)],
    batched=True,
    tolerance=APPROXIMATE,
)
