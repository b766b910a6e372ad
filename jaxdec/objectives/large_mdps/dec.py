"""A DEC whose game has a few exact rows, and bounds on all the others.

One model's distances to all the models cost a pass over the class, and serve three purposes. They
give that model's row of the game exactly. They give its term in every other row, since Hellinger
distance is symmetric. And they extend the `Factor`, which brackets the remaining terms.

The game on the least divergences bounds the DEC from above. Its adversary, scored on the greatest
ones, bounds it from below. Models are compared until the two meet. That happens at the latest when
all of the reference's models have been, which is what the whole table costs.
"""

import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int

from jaxdec.core.arithmetic import dot, weighted_sum
from jaxdec.core.resources import find_devices
from jaxdec.models.base import ModelClass
from jaxdec.models.episodic.base import reward_errors
from jaxdec.models.mdps.tabular import TabularMDP
from jaxdec.objectives.coefficient import RoundedGame
from jaxdec.objectives.dec import AtReference, Objective
from jaxdec.objectives.divergence import Divergence, is_tabulated, tabulate
from jaxdec.objectives.goals.base import Goal
from jaxdec.objectives.large_mdps.factor import Factor, rank_limit
from jaxdec.solvers.certificate import Certifier
from jaxdec.solvers.solution import Solution, WarmStart
from jaxdec.solvers.solve import Settings

# With fewer multiplications than this, or fewer models in the reference, the whole table is about
# as quick as compiling the bounds.
MIN_WORK = 6e10
MIN_SUPPORT = 256
# If the factor leaves more than this of the mean model, the models count as unrelated.
_MAX_RESIDUAL = 0.1
# Between two solves, the models compared grow by this share, but by no more than so many.
_GROWTH = 8
_MAX_AT_ONCE = 128
# Comparing a model that the reference lacks is work that the whole table would not have done.
_SUPPORT_PER_OUTSIDER = 16
_TABLES_PER_SOLVE = 12  # of an entry for each model and policy, besides the factor


def is_worth_bounding(
    models: ModelClass, goal: Goal, divergence: Divergence, mixture: bool, support: int
) -> bool:
    """Returns whether a `BoundedObjective` serves, and pays for references on so many models."""
    mdps = models.structure().form(TabularMDP)
    if mdps is None or mixture or callable(divergence) or not goal.scores_value_gaps():
        return False
    horizon, states, actions = mdps.layout
    work = float(support) * math.prod(mdps.shape) * horizon * states * actions
    is_large = support >= MIN_SUPPORT and work * (states if horizon > 1 else 1) >= MIN_WORK
    return is_large and models.facts().has_standard_divergences


def objective_for_rounds(
    models: ModelClass, goal: Goal, divergence: Divergence, mixture: bool
) -> Objective:
    """Returns the objective that a learner solves in every round."""
    # On an accelerator, all seeds read the table in one matrix product.
    has_table = find_devices(None)[0].platform != "cpu" and is_tabulated(divergence, models, models)
    if has_table or not is_worth_bounding(models, goal, divergence, mixture, len(models)):
        return Objective.of(models, goal, divergence, mixture, reused=True)
    return BoundedObjective.of(models, goal, divergence, mixture, reused=True)


class Comparisons(NamedTuple):
    """What is known of the Hellinger distances to one reference, whatever gamma is.

    Attributes:
        is_compared: Whether a model's distances to all the models have been computed.
        terms: The compared models' part of each row.
        rows: The whole row of each compared model.
        least, most: Bounds on the divergences, with the rewards' part.
    """

    factor: Factor
    is_compared: Bool[Array, " models"]
    terms: Float[Array, "models policies"]
    rows: Float[Array, "models policies"]
    least: Float[Array, "models policies"]
    most: Float[Array, "models policies"]


class Attempt(NamedTuple):
    """One game's bracket so far, and what to compare next.

    Attributes:
        threats: How well each model does against `p`. It is infinite if the adversary plays it.
        turns: How many models to compare before solving again.
    """

    known: Comparisons
    solution: Solution[Array]
    threats: Float[Array, " models"]
    turns: Int[Array, ""]
    is_over: Bool[Array, ""]


class BoundedObjective(Objective):
    """An `Objective` whose solves compare as few models as they can.

    Attributes:
        factor: What every reference starts from.
        table: The divergence between each two models if they are unrelated, and else zeros. It is
            None if it would not fit, or would be read only once.
    """

    factor: Factor | None = None
    table: Float[Array, "models models policies"] | None = None

    @classmethod
    def of(
        cls, models: ModelClass, goal: Goal, divergence: Divergence, mixture: bool, reused: bool
    ) -> "BoundedObjective":
        plain = Objective.of(models, goal, divergence, mixture, reused=False)
        objective, models = cls(**vars(plain)), plain.models

        def add_least_explained(_: Int[Array, ""], factor: Factor) -> Factor:
            model = factor.residuals.sum(axis=0).argmax()
            return factor.with_pivot(model, objective.distances_to(model))

        factor = Factor.empty(objective.mdps)
        if not reused:
            return objective.replace(factor=factor)
        # The other half of the factor is for the models that matter at each reference.
        factor = jax.lax.fori_loop(0, rank_limit(models.shape) // 2, add_least_explained, factor)
        objective = objective.replace(factor=factor)
        if not is_tabulated(divergence, models, models):
            return objective
        table = jax.lax.cond(
            objective.is_unrelated,
            lambda: tabulate(divergence, models, models),
            lambda: jnp.zeros((len(models), *models.shape), factor.residuals.dtype),
        )
        return objective.replace(table=table)

    @property
    def mdps(self) -> TabularMDP:
        mdps = self.models.structure().form(TabularMDP)
        assert mdps is not None
        return mdps

    @property
    def is_unrelated(self) -> Bool[Array, ""]:
        assert self.factor is not None
        return self.factor.residuals.mean() > _MAX_RESIDUAL

    def distances_to(self, model: Int[Array, ""]) -> Float[Array, "models policies"]:
        """Returns the squared Hellinger distance from every model to this one."""
        mdps = self.mdps
        rewards = self.divergence == "hellinger" and mdps.rewards is not None
        return mdps.mean_hellinger(mdps.take(model[None]), jnp.ones(1, mdps.dtype), rewards=rewards)

    def at(
        self, weights: Float[Array, " models"], members: Bool[Array, " models"] | None = None
    ) -> "BoundedAtReference":
        assert self.factor is not None
        mdps, zeros = self.mdps, jnp.zeros(self.models.shape, weights.dtype)

        def linear_part() -> Float[Array, "models policies"]:
            has_errors = self.divergence == "rl" and mdps.rewards is not None
            return reward_errors(mdps, mdps, weights, mixture=False) if has_errors else zeros

        if (table := self.table) is None:
            is_whole, exact = jnp.bool_(False), linear_part()
        else:
            is_whole = self.is_unrelated
            exact = jax.lax.cond(is_whole, lambda: weighted_sum(weights, table), linear_part)
        is_compared = jnp.full(len(weights), is_whole)
        known = Comparisons(self.factor, is_compared, zeros, zeros, zeros, zeros)
        problem = BoundedAtReference(self, weights, exact, members, known)
        return problem.replace(known=problem.bounded(known))

    def in_fast_form(self, vectorised: bool) -> Self:
        return self

    def has_stages(self, settings: Settings) -> bool:
        return False

    def solver_bytes(self) -> int:
        tables = 2 * rank_limit(self.models.shape) + _TABLES_PER_SOLVE
        return super().solver_bytes() + self.models.working_bytes() + 8 * tables * self.tables.size


class BoundedAtReference(AtReference):
    """`divergences` is the part that needs no comparison, and `known` brackets the whole."""

    objective: BoundedObjective
    divergences: Float[Array, "models policies"]
    known: Comparisons

    def game(self, gamma: ArrayLike) -> RoundedGame:
        """Returns a game whose payoffs are at most the true ones, so it proves lower bounds."""
        return self._with_divergences(self.known.most).game(gamma)

    def solve(
        self, gamma: ArrayLike, settings: Settings, start: WarmStart | None = None
    ) -> Solution[Array]:
        return self.solve_and_learn(gamma, settings, start)[0]

    def solve_and_learn(
        self, gamma: ArrayLike, settings: Settings, start: WarmStart | None
    ) -> tuple[Solution[Array], Comparisons]:
        last = jax.lax.while_loop(
            lambda attempt: ~attempt.is_over,
            lambda attempt: self.improved(gamma, settings, attempt),
            self.first_attempt(gamma, settings, start),
        )
        return last.solution, last.known

    def first_attempt(
        self, gamma: ArrayLike, settings: Settings, start: WarmStart | None
    ) -> Attempt:
        """Returns an attempt that will begin with the rows of `start`, which tend to stay."""
        game, optimistic = self.game(gamma), self._with_divergences(self.known.least)
        start = WarmStart.cold(game, self.weights.dtype) if start is None else start
        layout = jax.eval_shape(optimistic.solve, gamma, settings, start)
        blank = jax.tree.map(jnp.zeros_like, layout).replace(warm_start=start)
        is_played = (start.nu(game) > 0) & ~self.known.is_compared
        threats, count = jnp.where(is_played, jnp.inf, 0 * self.weights), is_played.sum()
        return Attempt(self.known, blank, threats, count.astype(jnp.int32), jnp.bool_(False))

    def improved(self, gamma: ArrayLike, settings: Settings, attempt: Attempt) -> Attempt:
        """Compares more models, and solves again."""
        known = self.bounded(self._compared(attempt))
        optimistic, before = self._with_divergences(known.least), attempt.solution
        found, game = optimistic.solve(gamma, settings, before.warm_start), optimistic.game(gamma)
        cautious = Certifier.of(self.replace(known=known).game(gamma), None, None)
        payoffs = cautious.game.transposed_times(found.nu)
        lower = cautious.lower_bound(payoffs, jnp.count_nonzero(found.nu))

        is_open = self.weights * ~known.is_compared > 0
        is_doubted = (found.nu > 0) & ~known.is_compared & is_open.any()
        lower = jnp.where(is_doubted.any(), lower, jnp.maximum(lower, found.lower))
        converged = Certifier.of(game, settings.atol, settings.rtol).accepts(lower, found.upper)
        solution = found.replace(lower=lower, converged=converged, steps=before.steps + found.steps)

        threats = jnp.where(is_doubted, jnp.inf, game.times(found.warm_start.x))
        doubted = jnp.minimum(is_doubted.sum(), game.shape[1] + 1)
        count = doubted + jnp.minimum(known.is_compared.sum() // _GROWTH, _MAX_AT_ONCE)
        return Attempt(
            known, solution, threats, count.astype(jnp.int32), converged | (doubted == 0)
        )

    def bounded(self, known: Comparisons) -> Comparisons:
        """Returns `known` with its bounds brought up to date."""
        ends = known.factor.summed_distances(jnp.where(known.is_compared, 0, self.weights))
        least, most = (
            self.divergences + jnp.where(known.is_compared[:, None], known.rows, known.terms + end)
            for end in ends
        )
        return known._replace(least=least, most=most)

    def _compared(self, attempt: Attempt) -> Comparisons:
        """The doubt in a row is a product, so this takes turns at lowering its two factors."""
        weights, outsiders = self.weights, jnp.count_nonzero(self.weights) // _SUPPORT_PER_OUTSIDER

        def compare(turn: Int[Array, ""], known: Comparisons) -> Comparisons:
            is_left = ~known.is_compared
            threat = jnp.where(is_left, attempt.threats, -jnp.inf).argmax()
            unexplained = weights * dot(attempt.solution.p, known.factor.residuals)
            heaviest = jnp.where(is_left & (weights > 0), unexplained, -1).argmax()
            may_waste = (known.is_compared & (weights == 0)).sum() < outsiders
            is_wanted = (attempt.threats[threat] == jnp.inf) | (turn % 2 == 0)
            model = jnp.where(is_wanted & (may_waste | (weights[threat] > 0)), threat, heaviest)
            distances = self.objective.distances_to(model)
            return known._replace(
                factor=known.factor.with_pivot(model, distances),
                is_compared=known.is_compared.at[model].set(True),
                terms=known.terms + is_left[model] * weights[model] * distances,
                rows=known.rows.at[model].set(weighted_sum(weights, distances)),
            )

        left = jnp.sum(~attempt.known.is_compared & (weights > 0), dtype=jnp.int32)
        return jax.lax.fori_loop(0, jnp.minimum(attempt.turns, left), compare, attempt.known)

    def _with_divergences(self, table: Float[Array, "models policies"]) -> AtReference:
        return AtReference(self.objective, self.weights, table, self.members)
