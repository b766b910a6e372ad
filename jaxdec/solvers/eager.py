"""Validated float64 solves over batches, returning NumPy arrays."""

import math
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int, PyTree
from numpy.typing import ArrayLike

from jaxdec.core import checks
from jaxdec.core.batching import Footprint, Plan, task_indices, task_layout
from jaxdec.core.bracket import BY_MERGING
from jaxdec.core.resources import Resources, double_precision
from jaxdec.core.user_code import follows_user_code
from jaxdec.core.warnings import warn_if_unconverged
from jaxdec.solvers.certificate import Accuracy
from jaxdec.solvers.game import MatrixGame
from jaxdec.solvers.padding import MAX_PADDED_GAMES, Padding, next_size
from jaxdec.solvers.solution import Solution
from jaxdec.solvers.solve import DEFAULTS, Settings, Solver, solve

Problem = TypeVar("Problem")
_HEIGHTS = (16, 128, 1024)  # each shape is compiled anew, so rows are padded to one of these
_WIDTHS = (16, 64)  # and columns to one of these
_ACCURATE = Settings(rtol=1e-9)  # for padded games
# Up to this power of two and down to its inverse, nothing that a solver needs over- or underflows.
# A game that is moved stays on its side of one, so its default accuracy stays too.
_WIDEST_EXPONENT = 500


@follows_user_code
def solve_game(
    payoff: ArrayLike,
    blocks: Sequence[int] | None = None,
    *,
    solver: Solver = "auto",
    atol: float | None = None,
    rtol: float | None = None,
    max_steps: int | None = None,
) -> Solution[np.ndarray]:
    r"""Solves a zero-sum matrix game, or a batch of them, with a certified bracket on the value.

    The minimiser picks a distribution :math:`x` over the columns of the payoff matrix :math:`G`,
    and the adversary picks a row:

    .. math::

        \min_{x \in \Delta_1 \times \dots \times \Delta_B} \; \max_i \; (G x)_i .

    With several `blocks`, :math:`x` is one distribution for each block, end to end. The solve runs
    in float64. A game near either end of the range of floats is rescaled by a power of two, and its
    bracket is rounded outwards. Inside `jit`, `vmap` or `grad`, use `jd.pure.solve_game`.

    Args:
        payoff: Finite numbers of shape `[..., rows, columns]`. Leading axes are a batch of games.
        blocks: The sizes of the minimiser's simplices, in column order. They must sum to the number
            of columns. By default there is one simplex.
        solver: The method. Whichever is used, the bracket is recomputed on the whole game.

            - "auto" is "pivoting", or mirror descent for a game too wide for it.
            - "pivoting" is the dual simplex method, and the fastest to full accuracy. If its
              bracket is too wide, the interior-point method takes over.
            - "interior_point" is Mehrotra's predictor-corrector, and takes 10 to 25 steps.
            - "mirror_descent" takes entropic steps for both players, and then solves exactly the
              small game on the heaviest rows, unless the game is too wide for pivoting.
            - "plain_mirror_descent" has no exact step. It suits a few digits, so give it an `atol`.
            - A function takes a `jd.pure.Game` and returns strategies `(x, nu)`.

            Past 8,192 rows or 256 columns, pivoting and the interior-point method work on a
            changing subset of the game, of at most 4,096 columns.
        atol: The solve stops once `upper - lower <= max(atol, rtol * abs(value))`. With `s` the
            largest absolute payoff, `atol` is `1e-12 * s` if only `rtol` is given. With neither,
            the gap is at most `max(1e-7 * max(min(1, s), abs(value)), 1e-12 * s)`.
        rtol: The gap allowed as a share of the value. It is zero if only `atol` is given.
        max_steps: The most pivots or iterations for one game, 200,000 by default.

    Returns:
        A `jd.Solution` of NumPy arrays, with the batch axes first. The true value lies between
        `lower` and `upper`, converged or not. `p` is :math:`x`, and `nu` is the adversary's
        distribution over the rows.

    Raises:
        ValueError: If a payoff is not finite, `blocks` do not fit the columns, a setting is
            invalid, or the solutions would not fit in memory.

    Warns:
        ConvergenceWarning: Once, if any bracket is wider than was asked for.

    Example:
        >>> import jaxdec as jd
        >>> solution = jd.solve_game([[2, -1], [-1, 1]])
        >>> print(solution.value.round(6), solution.p.round(6))
        0.2 [0.4 0.6]
        >>> bool(solution.lower <= 0.2 <= solution.upper)
        True
    """
    payoff = checks.array("payoff", payoff, "..., rows, columns")
    sizes = None if blocks is None else _checked_blocks(blocks, payoff.shape[-1])
    settings = Settings.checked(solver, atol, rtol, max_steps)
    solution = _solve_if_small(payoff, sizes or payoff.shape[-1:], settings)
    solution = solution or solve_matrices(payoff, sizes, settings)
    return warn_if_wide(solution, settings).replace(covers="game")


def solve_matrices(
    payoff: Float[np.ndarray, "*batch rows columns"],
    blocks: tuple[int, ...] | None = None,
    settings: Settings = DEFAULTS,
) -> Solution[np.ndarray]:
    """Solves games as `solve_game` does, without its checks and its warning."""
    layout = MatrixGame(None, blocks=blocks)  # type: ignore[arg-type]
    attempts, rescaling = with_fallback_last(layout, settings), _Rescaling.of(payoff)
    batched = rescaling.arguments(payoff, settings)
    footprint = Footprint(0, 8 * math.prod(payoff.shape[-2:]))
    solution = solve_batch(_solve_matrix, attempts, batched, footprint, Resources.checked())
    return rescaling.undone(solution, settings)


def _solve_if_small(
    payoff: Float[np.ndarray, "*batch rows columns"], blocks: tuple[int, ...], settings: Settings
) -> Solution[np.ndarray] | None:
    """Returns the solutions from a solver that games of other shapes share, if one serves."""
    *batch, rows, columns = payoff.shape
    padding, count = Padding.of(rows, blocks), math.prod(batch)
    if padding is None or not 0 < count <= MAX_PADDED_GAMES or _Rescaling.of(payoff).shifts.any():
        return None
    games = padding.game(payoff.reshape(-1, rows, columns))
    found = padding.solve(games, settings, Resources.checked(), is_single=count == 1)
    return found and in_shape(found, tuple(batch))


def warn_if_wide(
    solution: Solution[np.ndarray], settings: Settings | None = None
) -> Solution[np.ndarray]:
    """Returns `solution`, after a warning if any of its brackets is too wide."""
    steps = solution.steps + (0 if solution.finish_steps is None else solution.finish_steps)
    spent = None if settings is None else steps >= settings.step_limit
    is_merged = solution.covers == BY_MERGING
    warn_if_unconverged(solution.converged, solution.duality_gap, spent, is_merged=is_merged)
    return solution


def with_fallback_last(problem: Problem, settings: Settings) -> list[tuple[Problem, Settings]]:
    """Returns attempts for `solve_batch`, so that only games that need the fallback pay for it."""
    return [
        (problem, attempt)
        for attempt in (settings.without_fallback(), settings)
        if attempt is not None
    ]


def stacked(
    solutions: Sequence[Solution[np.ndarray]], shape: tuple[int, ...]
) -> Solution[np.ndarray]:
    """Returns solutions that were found one at a time as a batch of this shape."""
    return jax.tree.map(
        lambda *leaves: np.reshape(leaves, shape + np.shape(leaves[0]))[()], *solutions
    )


def solve_batch(
    solve_one: Callable[..., Solution[jax.Array]],
    attempts: Sequence[PyTree],
    batched: dict[str, tuple[np.ndarray, int]],
    footprint: Footprint,
    resources: Resources,
) -> Solution[np.ndarray]:
    """Calls `solve_one(shared, arguments)` over the broadcast leading axes of `batched`.

    `shared` is each of `attempts` in turn, until a problem converges. Each entry of `batched` is an
    array and how many trailing axes belong to one problem.
    """
    leading = {name: array.shape[: array.ndim - rank] for name, (array, rank) in batched.items()}
    shape = checks.batch_shape(**leading)
    total = math.prod(shape)
    flat = {
        name: array.reshape(-1, *array.shape[array.ndim - rank :])
        for name, (array, rank) in batched.items()
    }
    plan = Plan.for_batch(resources, footprint, total)
    with resources.in_use():
        first = {name: array[0] for name, array in flat.items()}
        layout = task_layout(solve_one, resources.place(attempts[0]), first)
        size = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(layout))
        checks.memory(f"{total:,} solutions", sum(footprint) + total * size, "Split the batch.")
    results = jax.tree.map(lambda leaf: np.empty((total, *leaf.shape), leaf.dtype), layout)
    positions = {name: task_indices(axes, shape) for name, axes in leading.items()}

    def work(shared: PyTree, tasks: np.ndarray, _: threading.Event) -> None:
        arguments = {name: array[positions[name][tasks]] for name, array in flat.items()}
        solved = plan.map(solve_one, shared, arguments)
        for result, part in zip(jax.tree.leaves(results), jax.tree.leaves(solved), strict=True):
            result[tasks] = part

    unsolved = np.arange(total)
    for shared in attempts:
        if len(unsolved):
            with resources.in_use():
                placed = resources.place(shared)
            plan.for_each_group(unsolved, partial(work, placed))
            unsolved = np.flatnonzero(~results.converged)
    return in_shape(results, shape)


def in_shape(solutions: Solution[np.ndarray], shape: tuple[int, ...]) -> Solution[np.ndarray]:
    """Returns solutions with these axes in place of their first one."""
    return jax.tree.map(lambda leaf: leaf.reshape(shape + leaf.shape[1:])[()], solutions)


def _solve_matrix(
    shared: tuple[MatrixGame, Settings], arguments: dict[str, jax.Array]
) -> Solution[jax.Array]:
    layout, settings = shared
    settings = settings.replace(atol=arguments.get("atol", settings.atol))
    return solve(layout.replace(payoff=arguments["payoff"]), settings)


def _checked_blocks(blocks: Sequence[int], columns: int) -> tuple[int, ...]:
    sizes = checks.integers("blocks", checks.array("blocks", blocks, "simplices"), least=1)
    if sizes.sum() != columns:
        raise ValueError(
            f"blocks sum to {sizes.sum()}, but must sum to payoff's {columns} columns."
        )
    return tuple(sizes.tolist())


def padded_height(rows: int) -> int:
    """Returns the number of rows with which a game of `rows` rows is solved."""
    return next_size(rows, _HEIGHTS)


def solve_padded(
    payoff: Float[np.ndarray, "*batch rows columns"], blocks: tuple[int, ...] | None = None
) -> Solution[np.ndarray]:
    """Solves games after repeating their last row. The bracket holds, and it never warns."""
    rows = payoff.shape[-2]
    repeated = np.minimum(np.arange(padded_height(rows)), rows - 1)
    solution = solve_matrices(payoff[..., repeated, :], blocks or payoff.shape[-1:], _ACCURATE)
    return solution.replace(nu=np.add.reduceat(solution.nu, np.arange(rows), axis=-1))


def minimax_strategies(
    payoff: Float[np.ndarray, "rows columns"],
) -> tuple[Float[np.ndarray, " columns"], Float[np.ndarray, " rows"]]:
    """Returns the minimiser's and the maximiser's distributions, after repeating columns too."""
    columns = np.arange(next_size(payoff.shape[1], _WIDTHS)) % payoff.shape[1]
    solution = solve_padded(payoff[:, columns])
    return np.bincount(columns, solution.p), solution.nu


class _Rescaling(NamedTuple):
    """Each game's largest absolute payoff, and the power of two that brings it into range."""

    scales: Float[np.ndarray, " *batch"]
    shifts: Int[np.ndarray, " *batch"]

    @classmethod
    def of(cls, payoff: Float[np.ndarray, "*batch rows columns"]) -> "_Rescaling":
        scales = np.maximum(payoff.max(axis=(-2, -1)), -payoff.min(axis=(-2, -1)))
        exponents = np.frexp(scales)[1]
        return cls(scales, np.clip(exponents, -_WIDEST_EXPONENT, _WIDEST_EXPONENT) - exponents)

    def arguments(
        self, payoff: Float[np.ndarray, "*batch rows columns"], settings: Settings
    ) -> dict[str, tuple[np.ndarray, int]]:
        """Returns the rescaled games for `solve_batch`, with `atol` rescaled too if it is given."""
        if not self.shifts.any():
            return {"payoff": (payoff, 2)}
        with np.errstate(under="ignore"):  # the bracket allows for that
            batched = {"payoff": (np.ldexp(payoff, self.shifts[..., None, None]), 2)}
        atol = self._moved(settings.atol)
        return batched if atol is None else batched | {"atol": (atol, 0)}

    def undone(self, solution: Solution[np.ndarray], settings: Settings) -> Solution[np.ndarray]:
        """Returns `solution` in the caller's units. Rounding outwards may leave it too wide."""
        if not self.shifts.any():
            return solution
        with np.errstate(over="ignore", under="ignore"):
            lower, upper = -self._rounded_up(-solution.lower), self._rounded_up(solution.upper)
            value = np.clip(np.ldexp(solution.value, -self.shifts), lower, upper)
        with double_precision():
            scale, *ends = (jnp.asarray(self._moved(size)) for size in (self.scales, lower, upper))
            wanted = Accuracy.wanted(scale, self._moved(settings.atol), settings.rtol)
            narrow = np.asarray(wanted.accepts(*ends))
        converged = solution.converged & narrow
        return solution.replace(value=value, lower=lower, upper=upper, converged=converged)

    def _moved(self, numbers: jax.typing.ArrayLike | None) -> Float[np.ndarray, " *batch"] | None:
        with np.errstate(over="ignore", under="ignore"):
            return None if numbers is None else np.asarray(np.ldexp(numbers, self.shifts))

    def _rounded_up(self, bounds: Float[np.ndarray, " *batch"]) -> Float[np.ndarray, " *batch"]:
        nearest = np.ldexp(bounds, -self.shifts)
        short = np.ldexp(nearest, self.shifts) < bounds
        return np.where(short, np.nextafter(nearest, np.inf), nearest)[()]
