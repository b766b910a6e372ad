"""Pivoting from a warm start, with the interior-point method behind it."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from jaxdec.solvers.certificate import Candidate, Certifier, better_halves
from jaxdec.solvers.interior_point import interior_point
from jaxdec.solvers.pivoting import pivot
from jaxdec.solvers.solution import WarmStart

# Each attempt rebuilds the basis, which sheds the rounding that the last one gathered.
_ATTEMPTS_BEFORE_FALLBACK = 2
_ATTEMPTS_AFTER_FALLBACK = 2


def pivot_once(certifier: Certifier, start: WarmStart, max_steps: Array) -> Candidate:
    patience = jnp.minimum(64 + 16 * certifier.game.shape[1], max_steps)
    support, steps = pivot(certifier.game, certifier.unit, certifier.atol, start, patience)
    return certifier.certify_support(support, steps)


def pivot_with_fallback(certifier: Certifier, start: WarmStart, max_steps: Array) -> Candidate:
    """Pivot. While the bracket is too wide, pivot again, then from an interior-point solution."""
    attempt = partial(pivot_once, certifier)

    def unfinished(state: tuple[Candidate, Array]) -> Array:
        best, attempts = state
        hopeful = attempts < _ATTEMPTS_BEFORE_FALLBACK + _ATTEMPTS_AFTER_FALLBACK
        wanted = certifier.solvable & ~certifier.accepts(best.lower, best.upper)
        return wanted & hopeful & (best.steps < max_steps)

    def fall_back(best: Candidate) -> Candidate:
        return better_halves(best, interior_point(certifier, max_steps - best.steps))

    def retry(state: tuple[Candidate, Array]) -> tuple[Candidate, Array]:
        best, attempts = state
        best = jax.lax.cond(attempts == _ATTEMPTS_BEFORE_FALLBACK, fall_back, lambda c: c, best)
        return better_halves(best, attempt(best.support, max_steps - best.steps)), attempts + 1

    # Under vmap a loop is skipped when no game needs it, whereas a `cond` always runs.
    return jax.lax.while_loop(unfinished, retry, (attempt(start, max_steps), jnp.int32(1)))[0]
