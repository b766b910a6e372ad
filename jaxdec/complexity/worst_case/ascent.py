"""Gradient ascent on the reference, from many starts at once."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PyTree

from jaxdec.complexity.evaluator import Evaluator
from jaxdec.core import checks
from jaxdec.core.batching import map_tasks
from jaxdec.core.struct import select
from jaxdec.objectives.coefficient import Coefficient
from jaxdec.solvers.solve import DEFAULTS

MAX_STARTS = 2**16
# In logits. The value has kinks, which only short steps can settle on.
_FIRST_RATE = 0.6
_LAST_RATE = 1e-3
_MIN_WEIGHT = 1e-6  # keeps every start's logits finite

# From prices and their point masses, hardest first, to a reference for each price.
Climb: TypeAlias = Callable[[np.ndarray, np.ndarray], np.ndarray]
# The logits, Adam's moments, the solver's warm start, and the best bound so far with its reference.
_State: TypeAlias = tuple[Array, PyTree, PyTree, tuple[Array, Array]]


@dataclass(frozen=True)
class Ascent:
    """Adam on the reference's logits, for `steps` steps from each of `starts` random starts."""

    starts: int
    steps: int
    seed: int

    @classmethod
    def checked(cls, starts: object, steps: object, seed: object) -> "Ascent":
        count = checks.integer("starts", starts, least=1, most=MAX_STARTS)
        return cls(count, checks.integer("steps", steps), checks.integer("seed", seed))

    def on(self, evaluator: Evaluator[Coefficient]) -> Climb | None:
        """Returns `best` for this coefficient, or None if there are no steps to take."""
        return partial(self.best, evaluator) if self.steps else None

    def best(
        self,
        evaluator: Evaluator[Coefficient],
        prices: Float[np.ndarray, " prices"],
        ranked: Int[np.ndarray, "prices tried"],
    ) -> Float[np.ndarray, "prices weights"]:
        """Returns the best reference found at each price. `ranked` orders the point masses."""
        logits = np.log([self._starts(evaluator.size, ranking) for ranking in ranked])
        tasks = prices.repeat(self.starts), logits.reshape(-1, evaluator.size)
        shared = evaluator.problem, np.int64(self.steps)
        lower, weights = map_tasks(_climb, shared, tasks, evaluator.footprint, evaluator.resources)
        winners = lower.reshape(len(prices), -1).argmax(axis=1)
        return weights.reshape(logits.shape)[np.arange(len(prices)), winners]

    def _starts(
        self, size: int, ranked: Int[np.ndarray, " tried"]
    ) -> Float[np.ndarray, "starts weights"]:
        """Returns the uniform reference, and blends of the best point masses with random ones."""
        rng = np.random.default_rng(self.seed)
        noise = rng.dirichlet(np.full(size, min(2 / size, 0.5)), self.starts)
        shares = np.resize([0.02, 0.5, 1, 0.2], self.starts)[:, None]
        weights = shares * noise
        anchors = np.resize(ranked, self.starts)[np.arange(self.starts) // 2]
        weights[np.arange(self.starts), anchors] += 1 - shares[:, 0]
        weights[-1] = 1 / size
        return weights + _MIN_WEIGHT / size


def _climb(
    shared: tuple[Coefficient, Int[Array, ""]],
    task: tuple[Float[Array, ""], Float[Array, " weights"]],
) -> tuple[Float[Array, ""], Float[Array, " weights"]]:
    """Returns the best certified lower bound on one path of the ascent, and its reference."""
    import optax

    (problem, steps), (price, first) = shared, task
    settings = problem.quick_settings(DEFAULTS) or DEFAULTS
    # Without an epsilon, a tiny weight grows as fast as a large one.
    optimiser = optax.scale_by_adam(b1=0.7, b2=0.9, eps=1e-100)

    def value(
        logits: Float[Array, " weights"], start: PyTree
    ) -> tuple[Float[Array, ""], tuple[Array, Array, PyTree]]:
        weights = jax.nn.softmax(logits)
        solved = problem.solve_at(price, weights, settings, start)
        return solved.value, (solved.lower, weights, solved.warm_start)

    def step(index: Int[Array, ""], state: _State) -> _State:
        logits, moments, start, best = state
        slopes, (lower, weights, start) = jax.grad(value, has_aux=True)(logits, start)
        moves, moments = optimiser.update(jnp.nan_to_num(slopes, posinf=0, neginf=0), moments)
        rate = _FIRST_RATE * (_LAST_RATE / _FIRST_RATE) ** ((index / steps) ** 2)
        logits = logits + rate * moves
        logits = jnp.maximum(logits - logits.max(), -50)
        return logits, moments, start, select(lower > best[0], (lower, weights), best)

    _, (_, _, layout) = jax.eval_shape(value, first, None)
    cold = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), layout)
    no_bound = jnp.full((), -jnp.inf, first.dtype), jax.nn.softmax(first)
    return jax.lax.fori_loop(0, steps, step, (first, optimiser.init(first), cold, no_bound))[3]
