"""Validated float64 solves over batches, returning NumPy arrays."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxdec.core import checks
from jaxdec.core.batching import Plan, double_precision, find_device, lane_indices
from jaxdec.core.warnings import warn_if_unconverged
from jaxdec.solvers.game import MatrixGame
from jaxdec.solvers.solution import Solution
from jaxdec.solvers.solve import Settings, Solver, solve


def solve_game(
    payoff: ArrayLike,
    blocks: Sequence[int] | None = None,
    *,
    solver: Solver = "auto",
    atol: float | None = None,
    rtol: float | None = None,
    max_steps: int | None = None,
) -> Solution[np.ndarray]:
    """Bracket min over x of max over rows of `payoff` x.

    Args:
        payoff: [..., rows, columns]. Leading axes are a batch of games.
        blocks: The sizes of the simplices that make up x, in column order. By default, one.
        solver: "auto", "pivoting", "interior_point", "mirror_descent", or a function from a
            `jaxdec.pure.Game` to strategies (x, nu), which are then certified.
        atol, rtol: Stop once upper - lower <= max(atol, rtol * |value|). With neither, the gap is
            at most max(1e-7 * max(min(1, s), |value|), 1e-12 * s), for the largest |payoff| s.
        max_steps: The most pivots or iterations for one game.
    """
    payoff = checks.array("payoff", payoff, "..., rows, columns")
    rows, columns = payoff.shape[-2:]
    sizes = None if blocks is None else _checked_blocks(blocks, columns)
    settings = Settings.checked(solver, atol, rtol, max_steps)
    shared = (MatrixGame(None, blocks=sizes), settings)  # type: ignore[arg-type]
    return solve_batch(_solve_matrix, shared, {"payoff": (payoff, 2)}, 8 * rows * columns)


def solve_batch(
    solve_one: Callable[..., Solution[jax.Array]],
    shared: Any,
    batched: dict[str, tuple[np.ndarray, int]],
    lane_bytes: int,
) -> Solution[np.ndarray]:
    """Call `solve_one(shared, **arguments)` over the broadcast leading axes of `batched`.

    Each entry of `batched` is an array and how many trailing axes belong to one problem.
    """
    leading = {name: array.shape[: array.ndim - own] for name, (array, own) in batched.items()}
    shape = checks.batch_shape(**leading)
    total = math.prod(shape)
    flat = {
        name: array.reshape(-1, *array.shape[array.ndim - own :])
        for name, (array, own) in batched.items()
    }
    plan = Plan.choose(find_device(None), lane_bytes, warm=False)
    if plan.vectorised:
        plan = dataclasses.replace(plan, width=min(plan.width, 1 << (total - 1).bit_length()))

    with double_precision(plan.device):
        sample = {name: array[np.zeros(plan.width, int)] for name, array in flat.items()}
        layout = _solve_group.eval_shape(solve_one, plan, shared, sample, 1)
        size = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(layout))
        checks.memory(f"{total:,} solutions", total * size / plan.width, "Split the batch.")
        shared = jax.device_put(shared)
    results = jax.tree.map(lambda leaf: np.empty((total, *leaf.shape[1:]), leaf.dtype), layout)
    positions = {name: lane_indices(own, shape) for name, own in leading.items()}

    def work(lanes: np.ndarray, count: int, _: Any) -> None:
        arguments = {name: array[positions[name][lanes]] for name, array in flat.items()}
        solved = _solve_group(solve_one, plan, shared, arguments, count)
        for every, some in zip(jax.tree.leaves(results), jax.tree.leaves(solved), strict=True):
            every[lanes[:count]] = np.asarray(some)[:count]

    plan.for_each_group(total, work)
    solution = jax.tree.map(lambda leaf: leaf.reshape(shape + leaf.shape[1:])[()], results)
    warn_if_unconverged(solution.converged, solution.duality_gap)
    return solution


@partial(jax.jit, static_argnums=(0, 1))
def _solve_group(
    solve_one: Callable[..., Any], plan: Plan, shared: Any, lanes: dict[str, Any], count: jax.Array
) -> Any:
    return plan.map(lambda arguments: solve_one(shared, **arguments), lanes, count)


def _solve_matrix(shared: tuple[MatrixGame, Settings], payoff: jax.Array) -> Solution[jax.Array]:
    layout, settings = shared
    return solve(layout.replace(payoff=payoff), settings)


def _checked_blocks(blocks: Sequence[int], columns: int) -> tuple[int, ...]:
    sizes = checks.integers("blocks", checks.array("blocks", blocks, "simplices"), least=1)
    if sizes.sum() != columns:
        raise ValueError(
            f"blocks sum to {sizes.sum()}, but must sum to payoff's {columns} columns."
        )
    return tuple(sizes.tolist())
