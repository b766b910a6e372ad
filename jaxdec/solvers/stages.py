"""Solving a game in stages of a fixed length, so that vectorised tasks need not wait.

A stage begins a solve if the last one is over, takes a fixed number of steps, and certifies what it
has. The tasks that take it together may be anywhere in their solves.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Int

from jaxdec.core.struct import select
from jaxdec.solvers.certificate import Candidate, Certifier, better_halves
from jaxdec.solvers.game import Game
from jaxdec.solvers.mirror_descent import (
    Descent,
    begin_descent,
    certified,
    descend,
    finish_is_due,
    identified_support,
)
from jaxdec.solvers.pivoting import (
    Pivoting,
    begin_pivoting,
    pivot_limit,
    pivot_vectorised,
    support_of,
)
from jaxdec.solvers.solution import Solution, WarmStart
from jaxdec.solvers.solve import MIRROR_SOLVERS, Settings, WithoutFallback, reported
from jaxdec.solvers.working_set import DIRECT_COLUMNS

# The second attempt rebuilds the basis, which sheds the rounding that the first one gathered.
_ATTEMPTS = 2


class Progress(NamedTuple):
    """A solve between two stages. All zeros stands for one that has not begun.

    Attributes:
        running: Whether the solve goes on. If not, the next stage begins another.
        pivots: Whether `pivoting` goes on too.
        attempts: How often pivoting has ended without a certificate.
    """

    running: Bool[Array, ""]
    pivots: Bool[Array, ""]
    attempts: Int[Array, ""]
    pivoting: Pivoting
    descent: Descent | None


def has_stages(game: Game, settings: Settings) -> bool:
    """Returns whether `solve_stage` can solve this game with these settings."""
    solver = settings.solver
    is_known = isinstance(solver, WithoutFallback) or solver in MIRROR_SOLVERS
    return is_known and game.shape[1] <= DIRECT_COLUMNS


def solve_stage(
    game: Game, settings: Settings, start: WarmStart, progress: Progress | None, pivots: int
) -> tuple[Solution[Array], Progress]:
    """Takes one stage of so many `pivots`. The solution is final once `running` is false."""
    certifier = Certifier.of(game, settings.atol, settings.rtol)
    max_steps = settings.step_budget(certifier.solvable)
    descends = settings.solver in MIRROR_SOLVERS
    if progress is None:
        descent = begin_descent(certifier, start) if descends else None
        no, pivoting = jnp.bool_(False), begin_pivoting(game, certifier.unit, start)
        progress = Progress(no, no, jnp.int32(0), pivoting, descent)
    progress = progress._replace(attempts=jnp.where(progress.running, progress.attempts, 0))
    if descends:
        finish_pivots = pivots if settings.solver == "mirror_descent" else 0
        return _descent_stage(certifier, start, progress, finish_pivots, max_steps)
    start = select(progress.running, support_of(progress.pivoting.basis), start)
    found, progress = _pivoted(certifier, start, progress, pivots, max_steps)
    solution = reported(game, certifier, found)
    is_cycling = found.steps >= pivot_limit(certifier, max_steps)
    may_continue = progress.pivots | ((progress.attempts < _ATTEMPTS) & ~is_cycling)
    return solution, progress._replace(running=~solution.converged & may_continue)


def _pivoted(
    certifier: Certifier,
    start: WarmStart,
    progress: Progress,
    pivots: int,
    max_steps: Int[Array, ""],
) -> tuple[Candidate, Progress]:
    """Goes on pivoting, or else begins from `start`, and certifies the result."""
    game, unit, most = certifier.game, certifier.unit, pivot_limit(certifier, max_steps)
    state = jax.lax.fori_loop(
        0,
        pivots,
        lambda _, state: pivot_vectorised(game, unit, certifier.atol, state, most),
        select(progress.pivots, progress.pivoting, begin_pivoting(game, unit, start)),
    )
    found = certifier.certify_support(support_of(state.basis), state.steps)
    ended = state.optimal | (state.steps >= most) | certifier.accepts(found.lower, found.upper)
    attempts = progress.attempts + ended
    return found, progress._replace(pivots=~ended, attempts=attempts, pivoting=state)


def _descent_stage(
    certifier: Certifier,
    start: WarmStart,
    progress: Progress,
    pivots: int,
    max_steps: Int[Array, ""],
) -> tuple[Solution[Array], Progress]:
    """Descends, unless an exact finish is under way. With no `pivots` there is never one."""
    assert progress.descent is not None
    descent = select(progress.running, progress.descent, begin_descent(certifier, start))
    descent = select(progress.pivots, descent, descend(certifier, descent, max_steps))
    found, finish_steps = certified(certifier, descent), jnp.int32(0)
    if pivots:
        due = progress.pivots | finish_is_due(certifier, descent, progress.attempts)
        support, budget = identified_support(descent), max_steps - found.steps
        exact, after = _pivoted(certifier, support, progress, pivots, budget)
        found = select(due, better_halves(found, exact).replace(steps=found.steps), found)
        progress, finish_steps = select(due, after, progress), due * exact.steps
    solution = reported(certifier.game, certifier, found, finish_steps)
    running = ~solution.converged & (found.steps < max_steps)
    pivoting = running & progress.pivots
    return solution, progress._replace(running=running, pivots=pivoting, descent=descent)
