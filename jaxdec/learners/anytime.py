"""E2D that picks its own gamma, after Kirschner et al., "Regret Minimization via Saddle Point
Optimization"."""

from dataclasses import KW_ONLY
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxdec.core import checks
from jaxdec.core.struct import select
from jaxdec.estimators import Estimator, Vovk
from jaxdec.learners.base import Decision, pivoting_alone, prior_weights
from jaxdec.learners.dec_learner import DecLearner
from jaxdec.models.base import ModelClass
from jaxdec.objectives.objective import AtReference, Objective
from jaxdec.solvers.solution import WarmStart

_GAMMAS = 2.0 ** np.arange(-2, 22.5, 0.5)
# The search ends when no other gamma can lower the objective by more than this share.
_SLACK = 0.01


class _State(NamedTuple):
    belief: Any
    floor: Array  # [N]: the weight above which a model is plausible
    round: Array
    warm_starts: WarmStart  # one for each gamma


class _Search(NamedTuple):
    bounds: Array  # for each gamma, a lower bound on the objective; infinite once it is solved
    least: Array
    decision: Decision
    warm_starts: WarmStart


class AnytimeE2D(DecLearner):
    """In round t, play E2D at the gamma that minimises max(dec, 0) + gamma * radius^2 / t.

    Gamma ranges over the powers of sqrt(2) from 1/4 to 2^22. A negative DEC counts as zero, or
    the learner would go on buying information that changes no decision.

    Attributes:
        radius: The first round's. Larger values explore more.
        delta: The adversary picks among the models whose weight exceeds `delta` times their prior
            weight. Under the exact posterior, the truth ever leaves them with chance at most
            `delta`. With zero, it picks among all.
        estimator: By default the exact posterior.
        divergence, mixture: As in `jd.dec`.
    """

    _: KW_ONLY
    radius: Any = 0.1
    delta: Any = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._store(
            radius=checks.parameter(_checked_radius, "radius", self.radius),
            delta=checks.parameter(_checked_delta, "delta", self.delta),
        )

    def default_estimator(self) -> Estimator:
        return Vovk()

    def init(self, context: Objective, prior: Array | None = None) -> _State:
        weights = prior_weights(context.models, prior)
        cold = WarmStart.cold(jax.eval_shape(Objective.game, context, 1, weights), weights.dtype)
        return _State(
            self.estimator.init(context.models, weights),
            jnp.where(self.delta > 0, self.delta * weights, -1).astype(weights.dtype),
            jnp.zeros((), weights.dtype),
            jax.tree.map(lambda leaf: jnp.repeat(leaf[None], len(_GAMMAS), axis=0), cold),
        )

    def act(self, context: Objective, state: _State) -> tuple[Decision, _State]:
        """A best-first search. Any adversary bounds the DEC at every gamma from below, and those
        of earlier rounds are so good that one solve is usually enough."""
        weights, number = self.posterior(state), state.round + 1
        problem = context.at(weights, weights > state.floor)
        gammas = jnp.asarray(_GAMMAS, weights.dtype)
        prices = (gammas * self.radius**2 / number).astype(weights.dtype)

        def bounds(warm_starts: WarmStart, shared: bool) -> Array:
            return _proved_by(problem, gammas, warm_starts, shared).clip(0) + prices

        def unfinished(search: _Search) -> Array:
            return search.bounds.min() < (1 - _SLACK) * search.least

        def solve_next(search: _Search) -> _Search:
            index = search.bounds.argmin()
            start = jax.tree.map(lambda leaf: leaf[index], search.warm_starts)
            solved = problem.solve(gammas[index], self.settings, start)
            total = solved.upper.clip(0) + prices[index]
            found = Decision(
                solved.p, solved.output, solved.lower, solved.upper, True, gammas[index]
            )
            kept = select(~(total > search.least), found, search.decision)
            return _Search(
                jnp.fmax(search.bounds, bounds(solved.warm_start, True)).at[index].set(jnp.inf),
                jnp.minimum(total, search.least),
                kept.replace(converged=search.decision.converged & solved.converged),
                jax.tree.map(
                    lambda every, one: every.at[index].set(one),
                    search.warm_starts,
                    solved.warm_start,
                ),
            )

        first = jnp.fmax(bounds(state.warm_starts, False), prices)
        nothing = jnp.full((), jnp.inf, weights.dtype)
        x, policies = state.warm_starts.x[0], context.models.shape[1]
        blank = Decision(
            x[:policies], self.goal.output(x, policies), -nothing, nothing, jnp.bool_(True), nothing
        )
        search = _Search(first, nothing, blank, state.warm_starts)
        search = jax.lax.while_loop(unfinished, solve_next, search)
        return search.decision, state._replace(round=number, warm_starts=search.warm_starts)

    def solver_bytes(self, context: Objective) -> int:
        weights = jax.ShapeDtypeStruct(context.models.shape[:1], context.largest_loss.dtype)
        shape = jax.eval_shape(Objective.game, context, 1.0, weights).shape
        return context.solver_bytes() + 3 * 8 * len(_GAMMAS) * sum(shape)

    def without_fallback(self) -> Self | None:
        return pivoting_alone(self, AnytimeE2D)

    def estimation_price(self, models: ModelClass) -> np.ndarray:
        raise ValueError(
            "Theorem C.1's bound needs one gamma, and AnytimeE2D picks its own in each round. Use "
            "E2D with the gamma of jd.best_gamma, or record 'gamma' for a bound on each round."
        )


def _proved_by(problem: AtReference, gammas: Array, starts: WarmStart, shared: bool) -> Array:
    """A lower bound at each gamma, from one adversary for all of them or from one for each."""
    free, dearest = problem.game(0), problem.game(gammas[-1])

    def line(start: WarmStart) -> tuple[Array, Array]:
        nu = start.nu(free)
        return free.transposed_times(nu), dearest.transposed_times(nu)

    first, last = line(starts) if shared else jax.vmap(line)(starts)
    payoffs = first + (gammas / gammas[-1])[:, None] * (last - first)
    return jax.vmap(free.simplices.minima)(payoffs).sum(axis=1)


def _checked_radius(name: str, radius: Any) -> np.ndarray:
    values = checks.array(name, radius)
    return checks.entries(
        name, values, (values >= 1e-6) & (values <= 1e6), "must lie in [1e-6, 1e6]"
    )


def _checked_delta(name: str, delta: Any) -> np.ndarray:
    values = checks.non_negative(name, delta)
    return checks.entries(name, values, values <= 0.99, "must be at most 0.99")
