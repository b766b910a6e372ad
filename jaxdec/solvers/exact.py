"""Pivoting from a warm start, with the interior-point method behind it."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Int

from jaxdec.solvers.certificate import Candidate, Certifier, better_halves
from jaxdec.solvers.interior_point import interior_point
from jaxdec.solvers.pivoting import pivot
from jaxdec.solvers.solution import WarmStart

# Each attempt rebuilds the basis, which sheds the rounding that the last one gathered.
_ATTEMPTS_BEFORE_FALLBACK = 2
_ATTEMPTS_AFTER_FALLBACK = 2
# A first attempt outside the loop speeds a small game, but is a second copy to compile.
_MAX_COLUMNS_UNROLLED = 128


def pivot_once(certifier: Certifier, start: WarmStart, max_steps: Int[Array, ""]) -> Candidate:
    """Pivots from `start` with no second attempt, and certifies the result."""
    most = pivot_limit(certifier, max_steps)
    support, steps = pivot(certifier.game, certifier.unit, certifier.atol, start, most)
    return certifier.certify_support(support, steps)


def pivot_limit(certifier: Certifier, max_steps: Int[Array, ""]) -> Int[Array, ""]:
    """Returns the most pivots in one attempt. More would mean that it is cycling."""
    return jnp.minimum(64 + 16 * certifier.game.shape[1], max_steps)


def pivot_with_fallback(
    certifier: Certifier, start: WarmStart, max_steps: Int[Array, ""]
) -> Candidate:
    """Pivots, and retries while the bracket is too wide, finally from an interior point."""
    attempt = partial(pivot_once, certifier)

    def unfinished(state: tuple[Candidate, Int[Array, ""]]) -> Bool[Array, ""]:
        best, attempts = state
        may_retry = attempts < _ATTEMPTS_BEFORE_FALLBACK + _ATTEMPTS_AFTER_FALLBACK
        wanted = certifier.solvable & ~certifier.accepts(best.lower, best.upper)
        return wanted & may_retry & (best.steps < max_steps)

    def fall_back(best: Candidate, budget: Int[Array, ""]) -> Candidate:
        return better_halves(best, interior_point(certifier, budget))

    def retry(state: tuple[Candidate, Int[Array, ""]]) -> tuple[Candidate, Int[Array, ""]]:
        best, attempts = state
        due = attempts == _ATTEMPTS_BEFORE_FALLBACK
        # Under vmap both branches run, so a fallback that is not due gets no steps.
        budget = jnp.where(due, max_steps - best.steps, 0)
        best = jax.lax.cond(due, fall_back, lambda best, _: best, best, budget)
        return better_halves(best, attempt(best.support, max_steps - best.steps)), attempts + 1

    unrolled = certifier.game.shape[1] <= _MAX_COLUMNS_UNROLLED
    first = attempt(start, max_steps) if unrolled else certifier.unproven(start)
    return jax.lax.while_loop(unfinished, retry, (first, jnp.int32(unrolled)))[0]
