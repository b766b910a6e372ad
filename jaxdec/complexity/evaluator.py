"""A coefficient that is ready to be solved at any prices and references."""

from dataclasses import dataclass
from typing import Generic, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from jaxdec.core import checks
from jaxdec.core.batching import Footprint, Plan, extend_if_fits, map_tasks, task_indices
from jaxdec.core.compiling import ForwardingJit
from jaxdec.core.resources import Resources
from jaxdec.core.types import Tensor
from jaxdec.models.arguments import checked_footprint
from jaxdec.models.base import ModelClass
from jaxdec.models.coverage import coverage
from jaxdec.objectives.coefficient import Coefficient, RoundedGame
from jaxdec.objectives.dec import Objective
from jaxdec.objectives.divergence import Divergence, checked_divergence
from jaxdec.objectives.goals.base import Goal, checked_goal
from jaxdec.objectives.streamed import can_stream
from jaxdec.solvers.eager import solve_batch, solve_matrices
from jaxdec.solvers.game import MatrixGame
from jaxdec.solvers.solution import Solution, WarmStart
from jaxdec.solvers.solve import DEFAULTS, Settings, solve

Problem = TypeVar("Problem", bound=Coefficient, covariant=True)

# The one shape to which tiny games are padded.
_ROWS = 16
_BLOCKS = (8, 8)
_FOOTPRINT = Footprint(0, 8 * _ROWS * sum(_BLOCKS))

_prepare = ForwardingJit(lambda kind, *given: kind.of(*given), static_argnums=(0, 3, 4, 5))
_sharing_tables = ForwardingJit(lambda problem: problem.with_shared_tables())


@dataclass(frozen=True, eq=False)
class Evaluator(Generic[Problem]):
    """A `Coefficient` as a function of its price and reference, with the resources that solve it.

    Attributes:
        problem: The coefficient's tables.
        models: The class over the goal's decisions.
        size: How many weights a reference has.
        footprint: The memory of one solve.
        resources: The devices and the memory budget.
    """

    problem: Problem
    models: ModelClass
    size: int
    footprint: Footprint
    resources: Resources

    def solve(
        self,
        prices: float | Float[np.ndarray, "..."],
        references: Float[np.ndarray, "*batch weights"],
        settings: Settings = DEFAULTS,
    ) -> Solution[np.ndarray]:
        """Solves at each price and reference, whose leading axes broadcast. It never warns."""
        stages = self.problem.quick_settings(settings), settings
        attempts = [(self.problem, stage) for stage in stages if stage is not None]
        if self._shares_tables(np.size(prices) * references.size > self.size, settings):
            with self.resources.in_use():
                shared = extend_if_fits(
                    _sharing_tables, (self.problem,), self.footprint, self.resources
                )
            # Shared tables round more, so what they leave uncertified gets the plain ones.
            attempts = [(shared, attempts[0][1]), attempts[-1]]
        price_name = self.problem.price_name
        batched = {price_name: (np.asarray(prices, float), 0), "reference": (references, 1)}
        solution = solve_batch(_solve_task, attempts, batched, self.footprint, self.resources)
        covers = solution.covers or coverage(self.models)
        return solution.replace(policies=self.models.policy_list(), covers=covers)

    def _shares_tables(self, is_batch: bool, settings: Settings) -> bool:
        vectorised = Plan.choose(self.resources, self.footprint, warm=False).vectorised
        is_exact = settings.solver in ("auto", "pivoting", "mirror_descent")
        return is_batch and vectorised and is_exact and self.problem.can_share_tables


@dataclass(frozen=True, eq=False)
class DecOptions:
    """The validated arguments that say which DEC is wanted, and what may solve it."""

    goal: Goal
    divergence: Divergence
    mixture: bool
    resources: Resources

    @classmethod
    def checked(
        cls, goal: Goal, divergence: Divergence, mixture: bool, resources: Resources
    ) -> "DecOptions":
        goal, divergence = checked_goal(goal), checked_divergence(divergence)
        return cls(goal, divergence, checks.flag("mixture", mixture), resources)

    def decision_class(self, models: ModelClass) -> ModelClass:
        with self.resources.in_use():
            return self.goal.decision_class(models)

    def evaluator(
        self, models: ModelClass, reused: bool, kind: type[Objective] = Objective
    ) -> Evaluator[Objective]:
        """Prepares the DEC of a decision class. `reused` is as in `Objective.of`."""
        with self.resources.in_use():
            models = models.enumerated() if self.mixture else models
            settings = self.goal, self.divergence, self.mixture, reused and models.pairwise
            layout = _prepare.eval_shape(kind, models, *settings)
            streamed = can_stream(models, self.goal, self.divergence)
            footprint = checked_footprint(models, layout, layout.solver_bytes(), streamed=streamed)
            objective = _prepare(kind, self.resources.place_class(models), *settings)
        return Evaluator(objective, models, len(models), footprint, self.resources)


def _solve_task(
    shared: tuple[Coefficient, Settings], task: dict[str, jax.Array]
) -> Solution[jax.Array]:
    problem, settings = shared
    return problem.solve_at(task[problem.price_name], task["reference"], settings)


@dataclass(frozen=True, eq=False)
class TinyEvaluator(Evaluator[Objective]):
    """A DEC whose games are padded to one shape, so that one compiled solver serves every goal.

    On a class of a few models, compiling a solver for each goal would be nearly all of the work.
    `rows` and `blocks` are the games' sizes before padding.
    """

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
        if not _fits(rows, blocks):
            return evaluator
        return cls(**vars(evaluator), rows=rows, blocks=blocks)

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
        return found.replace(policies=self.models.policy_list(), covers=coverage(self.models))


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
