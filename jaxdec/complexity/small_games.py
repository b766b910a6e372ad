"""The DEC of a small class, whose games go to a solver that other classes and goals share.

On a few models, compiling a solver for each shape would be nearly all of the work. Only the far
smaller program that builds the game's matrix is compiled for each class.
"""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxdec.complexity.evaluator import Evaluator
from jaxdec.core import checks
from jaxdec.core.batching import map_tasks, task_indices
from jaxdec.core.resources import Resources
from jaxdec.models.coverage import coverage
from jaxdec.objectives.coefficient import RoundedGame
from jaxdec.objectives.dec import Objective
from jaxdec.solvers.eager import in_shape, solve_matrices
from jaxdec.solvers.game import MatrixGame
from jaxdec.solvers.padding import Padding
from jaxdec.solvers.solution import Solution
from jaxdec.solvers.solve import DEFAULTS, Settings


@dataclass(frozen=True, eq=False)
class PaddedEvaluator(Evaluator[Objective]):
    """`is_single` says that it will solve just one game."""

    padding: Padding
    is_single: bool

    @classmethod
    def if_small(
        cls, evaluator: Evaluator[Objective], is_single: bool = False
    ) -> Evaluator[Objective]:
        """Returns the padded form of `evaluator` if its games fit, and otherwise `evaluator`."""
        objective, resources = evaluator.problem, evaluator.resources
        if objective.has_two_games or resources.splits_models or resources.vectorise:
            return evaluator
        with resources.in_use():
            game = objective.game_layout()
            padding = Padding.of(game.shape[0], game.simplices.sizes)
        if padding is None:
            return evaluator
        return cls(**vars(evaluator), padding=padding, is_single=is_single)

    def solve(
        self,
        prices: float | Float[np.ndarray, "..."],
        references: Float[np.ndarray, "*batch weights"],
        settings: Settings = DEFAULTS,
    ) -> Solution[np.ndarray]:
        prices, leading = np.asarray(prices, float), references.shape[:-1]
        shape = checks.batch_shape(gamma=prices.shape, reference=leading)
        tasks = (
            prices.ravel()[task_indices(prices.shape, shape)],
            references.reshape(-1, self.size)[task_indices(leading, shape)],
        )
        found = self._pivoted(tasks, settings) if settings.without_fallback() else None
        if found is None:
            return super().solve(prices, references, settings)
        policies = self.models.shape[1]
        with self.resources.in_use():
            outputs = np.array([self.problem.goal.output(x, policies) for x in found.p])
        found = in_shape(found.replace(p=found.p[:, :policies], output=outputs), shape)
        return found.replace(policies=self.models.policy_list(), covers=coverage(self.models))

    def _pivoted(
        self, tasks: tuple[np.ndarray, np.ndarray], settings: Settings
    ) -> Solution[np.ndarray] | None:
        resources, is_single = self.resources, self.is_single
        games = map_tasks(
            _game, self.problem, tasks, self.footprint, resources, is_single=is_single
        )
        padded = self.padding.game(games.computed.payoff)
        games = games.replace(computed=padded, blocks=padded.blocks)
        return self.padding.solve(games, settings, resources, is_single=is_single)


def upper_value(payoff: Float[np.ndarray, "rows columns"], resources: Resources) -> float:
    """Returns a certified upper bound on a game's value, from those games' solver if it fits."""
    if (padding := Padding.of(len(payoff), payoff.shape[1:])) is not None:
        exact = np.zeros((4, 1))
        game = RoundedGame(padding.game(payoff[None]), *exact, blocks=padding.widths)
        if (found := padding.solve(game, DEFAULTS, resources, is_single=False)) is not None:
            return float(found.upper[0])
    return float(solve_matrices(payoff).upper)


def _game(objective: Objective, task: tuple[Array, Array]) -> RoundedGame:
    """Returns the game at a gamma and a reference, with its payoffs as a matrix."""
    game = objective.game(task[0], objective.weights(task[1]))
    payoff = game.matrix()
    error = game.loss_error + game.computed.entry_error(jnp.abs(payoff).max())
    return game.replace(computed=MatrixGame(payoff), loss_error=error)
