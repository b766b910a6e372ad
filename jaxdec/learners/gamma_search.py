"""Finding the gamma that minimises a DEC plus a price, with few solves."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Bool, Float, PyTree

from jaxdec.core.arithmetic import dot
from jaxdec.core.struct import select
from jaxdec.learners.decision import Decision
from jaxdec.objectives.dec import AtReference
from jaxdec.solvers.game import Game
from jaxdec.solvers.solution import Solution, WarmStart
from jaxdec.solvers.solve import Settings

GAMMAS = 2.0 ** np.arange(-2, 22.5, 0.5)
# The search ends when no other gamma can lower the objective by more than this share.
_SLACK = 0.01
# So many gammas begin a round with a bound from an earlier one.
_WINDOW = 8


class Search(NamedTuple):
    bounds: Float[Array, " gammas"]  # below the objective; infinite once that gamma is solved
    least: Float[Array, ""]  # the objective of the best gamma solved so far
    decision: Decision
    warm_starts: WarmStart


class GammaChoice(NamedTuple):
    """One round's choice among `gammas`, each of which adds its price to the DEC."""

    problem: AtReference
    gammas: Float[Array, " gammas"]
    prices: Float[Array, " gammas"]

    def first(self, warm_starts: WarmStart) -> Search:
        """Returns the search before any solve, with bounds from the adversaries of earlier rounds.

        Those of the largest gammas that were ever solved are used, as they are likely to be near
        the best. The DEC falls with gamma, so each bound holds for all smaller gammas too.
        """
        numbers = jnp.arange(len(self.gammas))
        last = jnp.where(
            dot(warm_starts.weights, jnp.ones_like(warm_starts.weights[0])) > 0, numbers, 0
        ).max()
        first = jnp.maximum(last + 1 - _WINDOW, 0)
        gammas, starts = jax.tree.map(
            lambda leaf: jax.lax.dynamic_slice_in_dim(leaf, first, _WINDOW),
            (self.gammas, warm_starts),
        )
        proved = jnp.fmax(jax.vmap(self._proved)(gammas[:, None], starts), 0)
        bounds = jnp.where(numbers <= first + numbers[:_WINDOW, None], proved, 0).max(axis=0)
        infinity, objective = jnp.full((), jnp.inf, self.prices.dtype), self.problem.objective
        x, policies = warm_starts.x[0], objective.models.shape[1]
        output = objective.goal.output(x, policies)
        blank = Decision(x[:policies], output, -infinity, infinity, jnp.bool_(True), infinity)
        return Search(bounds + self.prices, infinity, blank, warm_starts)

    def trial(self, search: Search) -> tuple[Float[Array, ""], WarmStart]:
        """Returns the most promising gamma that is still unsolved, and its warm start."""
        index = search.bounds.argmin()
        return self.gammas[index], jax.tree.map(lambda leaf: leaf[index], search.warm_starts)

    def after(self, search: Search, solved: Solution[Array]) -> Search:
        """Take in the solution at the gamma of `trial`."""
        index = search.bounds.argmin()
        total = solved.upper.clip(0) + self.prices[index]
        gamma = self.gammas[index]
        found = Decision(solved.p, solved.output, solved.lower, solved.upper, True, gamma)
        kept = select(~(total > search.least), found, search.decision)
        bounds = self._proved(self.gammas, solved.warm_start).clip(0) + self.prices
        return Search(
            jnp.fmax(search.bounds, bounds).at[index].set(jnp.inf),
            jnp.minimum(total, search.least),
            kept.replace(converged=jnp.asarray(search.decision.converged) & solved.converged),
            jax.tree.map(
                lambda every, one: every.at[index].set(one), search.warm_starts, solved.warm_start
            ),
        )

    def searched(self, warm_starts: WarmStart, settings: Settings) -> Search:
        """Returns the finished search, which is best-first.

        Any adversary bounds the DEC at every gamma from below, and those of earlier rounds are so
        good that one solve is usually enough.
        """

        def solve_next(loop: tuple[Search, PyTree]) -> tuple[Search, PyTree]:
            (gamma, start), problem = self.trial(loop[0]), self.problem.replace(known=loop[1])
            solved, known = problem.solve_and_learn(gamma, settings, start)
            return self._replace(problem=problem.replace(known=known)).after(loop[0], solved), known

        first = self.first(warm_starts), self.problem.known
        return jax.lax.while_loop(lambda loop: is_open(loop[0]), solve_next, first)[0]

    def _proved(self, gammas: Float[Array, " gammas"], start: WarmStart) -> Float[Array, " gammas"]:
        """Returns the lower bound on the DEC that one adversary proves at each of `gammas`."""
        at_zero, at_largest_gamma = self._payoffs(0, start), self._payoffs(self.gammas[-1], start)
        payoffs = at_zero + (gammas / self.gammas[-1])[:, None] * (at_largest_gamma - at_zero)
        return jax.vmap(self.problem.game(0).simplices.minima)(payoffs).sum(axis=1)

    def _payoffs(self, gamma: ArrayLike, start: WarmStart) -> Float[Array, " columns"]:
        return self.problem.game(gamma).mixed_rows(start.rows, start.weights)


def is_open(search: Search) -> Bool[Array, ""]:
    return search.bounds.min() < (1 - _SLACK) * search.least


def cold_starts(game: Game, dtype: DTypeLike) -> WarmStart:
    """Returns a blank warm start for each gamma. `game` may hold only shapes."""
    cold = WarmStart.cold(game, dtype)
    return jax.tree.map(lambda leaf: jnp.repeat(leaf[None], len(GAMMAS), axis=0), cold)
