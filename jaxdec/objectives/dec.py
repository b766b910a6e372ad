"""The G-DEC of a class at a reference (Chen, Mei and Bai, Definition 8)."""

from dataclasses import field
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, PyTree

from jaxdec.core import checks
from jaxdec.core.arithmetic import normalise, relative_rounding, weighted_sum_depth
from jaxdec.core.bits import largest
from jaxdec.core.resources import spread_work
from jaxdec.core.struct import STATIC, Struct
from jaxdec.models.bandits.base import Moments
from jaxdec.models.base import ModelClass
from jaxdec.models.chunks import is_large, sum_depth
from jaxdec.models.expansion import Coefficients
from jaxdec.objectives.coefficient import RoundedGame
from jaxdec.objectives.divergence import Divergence, average_divergence, tabulate
from jaxdec.objectives.fast_forms import ByArm, FastForm, Linear, SharedTables
from jaxdec.objectives.goals.base import Goal
from jaxdec.objectives.goals.regret import Regret
from jaxdec.objectives.streamed import PASS_ROUNDINGS, BestValues, StreamedGame, can_stream
from jaxdec.solvers import stages
from jaxdec.solvers.certificate import Certifier
from jaxdec.solvers.game import Game
from jaxdec.solvers.solution import Solution, WarmStart
from jaxdec.solvers.solve import Settings, solve
from jaxdec.solvers.stages import Progress
from jaxdec.solvers.working_set import working_shapes

REGRET = Regret()
_LARGEST_GAMMA = 1e100  # leaves room for products with gamma, which must not overflow
# Between two stages a task also does a round's other work. With a table for each task that work
# costs more, so a stage then takes more pivots.
_COLUMNS_PER_PIVOT = 2
_MAX_PIVOTS = 32
_COLUMNS_PER_PIVOT_IF_SHARED = 3
_MAX_PIVOTS_IF_SHARED = 12


class Objective(Struct):
    """The DEC's `Coefficient`: all of it that depends on neither gamma nor the reference.

    Attributes:
        tables: What `goal.prepare` returned, or `BestValues` if the class is streamed.
        largest_loss: A bound on the absolute value of a loss.
        pairs: The divergence between each two models, if it was worth tabulating.
        fast_form: What takes the place of each game's matrix, if `in_fast_form` found anything.
        keeps_starts: Whether a warm start that is still certified is returned as it is.
    """

    models: ModelClass
    goal: Goal
    tables: PyTree
    largest_loss: Float[Array, ""]
    pairs: Float[Array, "models models policies"] | None
    divergence: Divergence = field(metadata=STATIC)
    mixture: bool = field(metadata=STATIC)
    fast_form: FastForm | None = None
    keeps_starts: bool = field(default=False, metadata=STATIC)

    price_name: ClassVar[str] = "gamma"
    grows_with_price: ClassVar[bool] = False
    can_share_tables: ClassVar[bool] = True

    @classmethod
    def of(
        cls, models: ModelClass, goal: Goal, divergence: Divergence, mixture: bool, reused: bool
    ) -> "Objective":
        """Prepares the tables. `reused` says that enough references will follow to repay more."""
        models = models.prepare()
        if can_stream(models, goal, divergence):
            best = BestValues.of(models, reused)
            return cls(models, goal, best, best.largest_loss, None, divergence, mixture)
        tables = goal.prepare(models)
        pairs = tabulate(divergence, models, models) if reused and not mixture else None
        return cls(models, goal, tables, goal.largest_loss(tables), pairs, divergence, mixture)

    def in_fast_form(self, vectorised: bool) -> Self:
        """Returns this objective in the form that pivots fastest, for many tasks or for one."""
        models, divergence = self.models, self.divergence
        found: FastForm | None = None
        if self.is_streamed:
            found = Linear.of(models, self.tables, divergence, self.mixture)
        elif vectorised and self._has_one_row_for_a_model:
            found = SharedTables.of(models, self.tables[:, 0], divergence, self.mixture)
        elif not vectorised and ByArm.suits(models, self.goal, divergence):
            found = ByArm.of(models, str(divergence), self.mixture)
        return self.replace(fast_form=found, keeps_starts=not vectorised and not self.has_two_games)

    def with_shared_tables(self) -> Self:
        return self.in_fast_form(vectorised=True)

    def quick_settings(self, settings: Settings) -> Settings | None:
        return settings.without_fallback()

    def as_convex_games(self) -> Self | None:
        # A user's divergence to a mixture need not be convex in it.
        return None if self.mixture and callable(self.divergence) else self

    @property
    def is_linear_in_reference(self) -> bool:
        return not self.mixture

    @property
    def _has_one_row_for_a_model(self) -> bool:
        is_plain = self.goal.uses_default_game() and isinstance(self.tables, Array)
        return is_plain and self.tables.shape[1] == 1 and not self.has_two_games

    def has_stages(self, settings: Settings) -> bool:
        if self.is_streamed or self.has_two_games:
            return False
        return stages.has_stages(self.game_layout(), settings)

    @property
    def has_two_games(self) -> bool:
        """Whether the lower bound comes from another game than the upper."""
        return not self.is_streamed and self.goal.lower_tables(self.tables) is not None

    @property
    def is_streamed(self) -> bool:
        return isinstance(self.tables, BestValues)

    def at(
        self, weights: Float[Array, " models"], members: Bool[Array, " models"] | None = None
    ) -> "AtReference":
        """Returns the DEC at `weights`, which sum to one. The adversary picks among `members`."""
        if self.fast_form is not None:
            return AtReference(self, weights, self.fast_form.reference(weights), members)
        if self.is_streamed:
            rooted = self.divergence == "hellinger"
            moments = Moments.of(self.models, weights, rooted=rooted, mixture=self.mixture)
            return AtReference(self, weights, moments, members)
        return AtReference(self, weights, spread_work(self.divergences(weights)), members)

    def divergences(self, weights: Float[Array, " models"]) -> Float[Array, "models policies"]:
        """Returns the divergence from each model to the reference, under each policy."""
        models, pairs = self.models, self.pairs
        return average_divergence(self.divergence, models, models, weights, self.mixture, pairs)

    def game(self, gamma: ArrayLike, weights: Float[Array, " models"]) -> RoundedGame:
        return self.at(weights).game(gamma)

    def solve(
        self,
        gamma: ArrayLike,
        weights: Float[Array, " models"],
        settings: Settings,
        start: WarmStart | None = None,
    ) -> Solution[Array]:
        return self.at(weights).solve(gamma, settings, start)

    def solve_at(
        self,
        gamma: ArrayLike,
        weights: Float[Array, " models"],
        settings: Settings,
        start: WarmStart | None = None,
    ) -> Solution[Array]:
        """Solves as `solve` does, for weights that need not sum to one."""
        return self.solve(gamma, self.weights(weights), settings, start)

    def solver_bytes(self) -> int:
        """Returns the memory of one solve's matrices. The fields may be shapes alone."""
        rows, columns = working_shapes(self.game_layout())[-1]
        return 3 * self.largest_loss.dtype.itemsize * rows * columns

    def game_layout(self) -> Game:
        """Returns the game with shapes in place of its arrays."""
        weights = jax.ShapeDtypeStruct(self.models.shape[:1], self.largest_loss.dtype)
        return _game.eval_shape(self, 1.0, weights)

    def weights(self, reference: ArrayLike | str) -> Float[Array, " models"]:
        """Returns the distribution that weights, a model's number or "uniform" stands for."""
        size, dtype = len(self.models), self.largest_loss.dtype
        if isinstance(reference, str):
            checks.choice("reference", reference, ("uniform",))
            return jnp.full(size, 1 / size, dtype)
        if jnp.ndim(reference) == 0:
            return normalise(jax.nn.one_hot(reference, size, dtype=dtype))
        return normalise(jnp.asarray(reference, dtype))


# Jitted only so that JAX remembers its shapes.
_game = jax.jit(Objective.game)


class AtReference(Struct):
    """A DEC at one reference, ready for any gamma.

    A model outside `members` keeps its rows, which are lowered below all the others.
    `known` is for a subclass that works out its divergences as it solves.
    """

    objective: Objective
    weights: Float[Array, " models"]
    divergences: Float[Array, "models policies"] | Moments | Coefficients
    members: Bool[Array, " models"] | None
    known: PyTree = None

    def game(self, gamma: ArrayLike) -> RoundedGame:
        """Returns the game at `gamma`, with bounds on the rounding in its payoffs."""
        objective, models = self.objective, self.objective.models
        dtype = objective.largest_loss.dtype
        gamma = jnp.asarray(gamma, dtype)
        game = self._unrounded(gamma)
        depth = max(weighted_sum_depth(len(self.weights)), sum_depth(models))
        # A pairwise divergence may add its terms one by one, and so may a small class's fast form.
        adds_singly = models.pairwise or (objective.fast_form and not objective.is_streamed)
        most = len(self.weights) if adds_singly else depth
        # Zero weights add no rounding, but a fast form spares itself the pass that counts them.
        counted = most if objective.fast_form else jnp.count_nonzero(self.weights)
        terms = jnp.minimum(counted, most)
        between_passes = PASS_ROUNDINGS if is_large(models) else 0
        # A large class is summed in chunks, and merging their moments doubles the roundings.
        summing = 3 * terms * (2 if is_large(models) else 1)
        roundings = summing + models.divergence_roundings(objective.divergence) + between_passes
        return RoundedGame(
            game,
            gamma,
            objective.largest_loss,
            relative_rounding(roundings, dtype),
            relative_rounding(2 * (models.value_roundings() + between_passes), dtype),
            blocks=game.blocks,
        )

    def solve(
        self, gamma: ArrayLike, settings: Settings, start: WarmStart | None = None
    ) -> Solution[Array]:
        objective, goal = self.objective, self.objective.goal
        solution = solve(self.game(gamma), settings, start, keeps_start=objective.keeps_starts)
        if (tables := goal.lower_tables(objective.tables)) is not None:
            easier = self.replace(objective=objective.replace(tables=tables)).game(gamma)
            solution = _with_lower_bound(solution, easier, settings)
        return self.split(solution)

    def solve_and_learn(
        self, gamma: ArrayLike, settings: Settings, start: WarmStart | None
    ) -> tuple[Solution[Array], PyTree]:
        """Returns the solution, and the `known` with which to solve at the next gamma."""
        return self.solve(gamma, settings, start), None

    def solve_stage(
        self, gamma: ArrayLike, settings: Settings, start: WarmStart, progress: Progress | None
    ) -> tuple[Solution[Array], Progress]:
        """Does one `stages.solve_stage`, for an objective that `has_stages`."""
        game = self.game(gamma)
        if self.objective.fast_form is None:
            pivots = min(1 + game.shape[1] // _COLUMNS_PER_PIVOT, _MAX_PIVOTS)
        else:
            pivots = min(1 + game.shape[1] // _COLUMNS_PER_PIVOT_IF_SHARED, _MAX_PIVOTS_IF_SHARED)
        solution, progress = stages.solve_stage(game, settings, start, progress, pivots)
        return self.split(solution), progress

    def split(self, solution: Solution[Array]) -> Solution[Array]:
        """Splits the minimiser's strategy into what to play and what to recommend."""
        policies = self.objective.models.shape[1]
        output = self.objective.goal.output(solution.p, policies)
        return solution.replace(p=solution.p[:policies], output=output)

    def _unrounded(self, gamma: Float[Array, ""]) -> Game:
        objective, members = self.objective, self.members
        if objective.fast_form is not None:
            return objective.fast_form.game(objective.goal, self.divergences, gamma, members)
        assert not isinstance(self.divergences, Coefficients)
        if isinstance(self.divergences, Moments):
            return StreamedGame.of(
                objective.models, objective.tables, objective.goal, self.divergences, gamma, members
            )
        penalty = gamma * self.divergences
        if members is not None:
            barred = gamma * largest(self.divergences) + 2 * objective.largest_loss
            penalty = jnp.where(members[:, None], penalty, barred)
        return objective.goal.game(objective.tables, penalty)


def _with_lower_bound(upper: Solution[Array], game: Game, settings: Settings) -> Solution[Array]:
    """Returns `upper` with the lower bound of `game`, whose payoffs are no larger."""
    lower = solve(game, settings, upper.warm_start)
    certifier = Certifier.of(jax.lax.stop_gradient(game), settings.atol, settings.rtol)
    return upper.replace(
        value=(lower.value + upper.value) / 2,
        lower=lower.lower,
        converged=certifier.accepts(lower.lower, upper.upper),
        nu=lower.nu,
        steps=lower.steps + upper.steps,
        finish_steps=jax.tree.map(jnp.add, lower.finish_steps, upper.finish_steps),
    )


def checked_gamma(name: str, gamma: object) -> Float[np.ndarray, "..."]:
    values = checks.positive(name, gamma)
    return checks.entries(name, values, values <= _LARGEST_GAMMA, "must be at most 1e100")
