"""Tiny games of any shape, padded to one, so that a single compiled solver serves them all.

On a class of a few models, compiling a solver for each goal would be nearly all of the work.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from jaxdec.complexity.evaluator import Evaluator
from jaxdec.core.batching import Footprint, map_tasks, task_indices
from jaxdec.core.resources import Resources
from jaxdec.core.types import Tensor
from jaxdec.objectives.coefficient import RoundedGame
from jaxdec.objectives.dec import Objective
from jaxdec.solvers.eager import solve_matrices
from jaxdec.solvers.game import MatrixGame
from jaxdec.solvers.solution import Solution, WarmStart
from jaxdec.solvers.solve import DEFAULTS, Settings, solve

_ROWS, _BLOCKS = 16, (8, 8)
_FOOTPRINT = Footprint(0, 8 * _ROWS * sum(_BLOCKS))


@dataclass(frozen=True, eq=False)
class TinyEvaluator(Evaluator[Objective]):
    """A DEC whose games are solved padded. `rows` and `blocks` are their sizes before padding."""

    rows: int
    blocks: tuple[int, ...]

    @classmethod
    def if_tiny(cls, evaluator: Evaluator[Objective]) -> Evaluator[Objective]:
        """Returns the padded form of `evaluator` if its games fit, and otherwise `evaluator`."""
        objective = evaluator.problem
        if objective.has_two_games:
            return evaluator
        with evaluator.resources.in_use():
            game = objective.game_layout()
        rows, blocks = game.shape[0], game.simplices.sizes
        return (
            cls(**vars(evaluator), rows=rows, blocks=blocks) if _fits(rows, blocks) else evaluator
        )

    def solve(
        self,
        prices: float | Float[np.ndarray, "..."],
        references: Float[np.ndarray, "*batch weights"],
        settings: Settings = DEFAULTS,
    ) -> Solution[np.ndarray]:
        prices, leading = np.asarray(prices, float), references.shape[:-1]
        shape, policies = np.broadcast_shapes(prices.shape, leading), self.models.shape[1]
        tasks = (
            prices.ravel()[task_indices(prices.shape, shape)],
            references.reshape(-1, self.size)[task_indices(leading, shape)],
        )
        games = map_tasks(_padded_game, self.problem, tasks, self.footprint, self.resources)
        found = _solve_padded(games, self.rows, self.blocks, settings, self.resources)
        if not found.converged.all():
            return super().solve(prices, references, settings)
        with self.resources.in_use():
            outputs = np.array([self.problem.goal.output(x, policies) for x in found.p])
        found = found.replace(p=found.p[:, :policies], output=outputs)
        found = jax.tree.map(lambda leaf: leaf.reshape(shape + leaf.shape[1:])[()], found)
        return found.replace(policies=self.models.policy_list())


def upper_value(payoff: Float[np.ndarray, "rows columns"], resources: Resources) -> float:
    """Returns a certified upper bound on the value of one game, of any size."""
    rows, blocks = len(payoff), payoff.shape[1:]
    if _fits(rows, blocks):
        exact = np.zeros((4, 1))
        padded = MatrixGame(_padded(payoff, blocks)[None], blocks=_BLOCKS)  # type: ignore[arg-type]
        game = RoundedGame(padded, *exact, blocks=_BLOCKS)
        if (found := _solve_padded(game, rows, blocks, DEFAULTS, resources)).converged[0]:
            return float(found.upper[0])
    return float(solve_matrices(payoff).upper)


def _fits(rows: int, blocks: tuple[int, ...]) -> bool:
    return rows <= _ROWS and len(blocks) <= len(_BLOCKS) and max(blocks) <= min(_BLOCKS)


def _sources(blocks: tuple[int, ...]) -> Int[np.ndarray, " padded_columns"]:
    """Returns the column that each padded one repeats, or one past the last if there is none."""
    firsts, sizes = np.cumsum([0, *blocks]), [*blocks, 1]
    return np.concatenate([firsts[i] + np.arange(n) % sizes[i] for i, n in enumerate(_BLOCKS)])


def _padded(
    payoff: Float[Tensor, "rows columns"], blocks: tuple[int, ...]
) -> Float[Tensor, "padded_rows padded_columns"]:
    """Repeats rows and columns, and adds a simplex that pays nothing, which keeps the value."""
    sources, columns = _sources(blocks), sum(blocks)
    return payoff[np.arange(_ROWS) % len(payoff)][:, sources % columns] * (sources < columns)


def _padded_game(objective: Objective, task: tuple[Array, Array]) -> RoundedGame:
    game = objective.game(task[0], objective.weights(task[1]))
    payoff = game.matrix()
    padded = MatrixGame(jnp.asarray(_padded(payoff, game.simplices.sizes)), blocks=_BLOCKS)
    error = game.loss_error + game.computed.entry_error(jnp.abs(payoff).max())
    return game.replace(computed=padded, loss_error=error, blocks=_BLOCKS)


def _solve_padded(
    games: RoundedGame, rows: int, blocks: tuple[int, ...], settings: Settings, resources: Resources
) -> Solution[np.ndarray]:
    """Solves by pivoting alone, and gives each row and column the weight of its copies."""
    found = map_tasks(_solve_game, settings.without_fallback(), games, _FOOTPRINT, resources)
    x = found.p @ (_sources(blocks)[:, None] == np.arange(sum(blocks)))
    nu = found.nu @ (np.arange(_ROWS)[:, None] % rows == np.arange(rows))
    weights = np.pad(nu, ((0, 0), (0, sum(blocks))))
    heaviest = np.argsort(-weights, axis=1, kind="stable")[:, : sum(blocks) + 1]
    support = (heaviest % rows).astype(np.int32), np.take_along_axis(weights, heaviest, 1), x
    return found.replace(p=x, nu=nu, output=x, warm_start=WarmStart(*support))  # type: ignore[arg-type]


def _solve_game(settings: Settings, game: RoundedGame) -> Solution[Array]:
    return solve(game, settings)
