"""Choosing a method, running it, and reporting a differentiable value."""

from collections.abc import Callable
from dataclasses import field
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Int

from jaxdec.core import checks
from jaxdec.core.arithmetic import as_float, dot
from jaxdec.core.compiling import compiled
from jaxdec.core.struct import STATIC, Struct
from jaxdec.solvers.certificate import Candidate, Certifier
from jaxdec.solvers.game import Game, MatrixGame
from jaxdec.solvers.interior_point import interior_point
from jaxdec.solvers.mirror_descent import finished_descent, mirror_descent
from jaxdec.solvers.pivoting import keep_or_pivot, pivot_once, pivot_with_fallback
from jaxdec.solvers.solution import Solution, WarmStart
from jaxdec.solvers.working_set import MAX_COLUMNS, on_working_sets, working_shapes


class WithoutFallback(NamedTuple):
    """A solver that stops where it would turn to the interior-point method."""

    name: str


# A user's solver takes a `Game` or a `ConcaveGame`, and returns both players' strategies.
Solver = str | WithoutFallback | Callable[..., tuple[Array, Array]]

MIRROR_SOLVERS = ("mirror_descent", "plain_mirror_descent")
SOLVERS = ("auto", "pivoting", "interior_point", *MIRROR_SOLVERS)
_DEFAULT_MAX_STEPS = 200_000


class Settings(Struct):
    """Which solver runs, and when it stops. None stands for the default."""

    solver: Solver = field(default="auto", metadata=STATIC)
    atol: ArrayLike | None = None
    rtol: ArrayLike | None = None
    max_steps: ArrayLike | None = None

    @classmethod
    def checked(cls, solver: Solver, atol: object, rtol: object, max_steps: object) -> "Settings":
        if not callable(solver):
            checks.choice("solver", solver, SOLVERS)
        return cls(
            solver,
            None if atol is None else checks.number("atol", atol, least=0),
            None if rtol is None else checks.number("rtol", rtol, least=0),
            None if max_steps is None else checks.integer("max_steps", max_steps, least=1),
        )

    def without_fallback(self) -> "Settings | None":
        """Returns these settings for pivoting alone, which compiles in half the time.

        The other solvers have no fallback to leave out, and give None.
        """
        if self.solver not in ("auto", "pivoting"):
            return None
        return self.replace(solver=WithoutFallback(str(self.solver)))

    def step_budget(self, solvable: Bool[Array, ""]) -> Int[Array, ""]:
        """Returns the steps allowed, which is none for a game that cannot be solved."""
        return jnp.where(solvable, self.step_limit, 0).astype(jnp.int32)

    @property
    def step_limit(self) -> ArrayLike:
        return _DEFAULT_MAX_STEPS if self.max_steps is None else self.max_steps


DEFAULTS = Settings()


@compiled
def solve_game(
    payoff: ArrayLike | Game,
    blocks: tuple[int, ...] | None = None,
    *,
    solver: Solver = "auto",
    atol: ArrayLike | None = None,
    rtol: ArrayLike | None = None,
    max_steps: ArrayLike | None = None,
    warm_start: WarmStart | None = None,
) -> Solution[Array]:
    r"""Solves one zero-sum game inside `jit`, `vmap`, `scan` or `grad`.

    The game is that of `jd.solve_game`, :math:`\min_x \max_i (G x)_i`. This function neither
    validates its arrays nor warns, and computes in their precision. A game with a NaN or infinite
    payoff gets the bracket (-inf, inf) and `converged=False`, and leaves the rest of a batch alone.
    Payoffs near either end of the range of floats are not rescaled, so their bracket holds but may
    be wide or infinite.

    By the envelope theorem, the gradient of `value` in :math:`G` is :math:`\nu x^\top`. It is exact
    where the solution is unique, and finite at ties.

    Args:
        payoff: A matrix of shape `[rows, columns]`, or a `Game`. For a batch, use `jax.vmap`.
        blocks, solver: As in `jd.solve_game`. They must be static. A `Game` has its own `blocks`,
            which are the default.
        atol, rtol, max_steps: As in `jd.solve_game`. In float32, 1e-3 replaces the 1e-7 of its
            default accuracy, and 1e-5 its 1e-12.
        warm_start: The `warm_start` of the solution of a nearby game of the same shape.

    Returns:
        A `jd.Solution` of JAX arrays. The true value lies between `lower` and `upper`, converged or
        not.

    Raises:
        ValueError: If `solver` is unknown, or the game has too many simplices for it.

    Example:
        >>> import jaxdec as jd
        >>> import jax
        >>> import jax.numpy as jnp
        >>> payoff = jnp.array([[2.0, -1.0], [-1.0, 1.0]])
        >>> value, gradient = jax.value_and_grad(lambda G: jd.pure.solve_game(G).value)(payoff)
        >>> print(f"{value:.3f} {gradient[0, 0]:.3f}")
        0.200 0.160
    """
    game = payoff if isinstance(payoff, Game) else MatrixGame(as_float(payoff))
    if blocks is not None:
        game = game.replace(blocks=tuple(blocks))
    return solve(game, Settings(solver, atol, rtol, max_steps), warm_start)


def solve(
    game: Game, settings: Settings, start: WarmStart | None = None, *, keeps_start: bool = False
) -> Solution[Array]:
    """Solves `game`. By the envelope theorem, the value's gradient needs none of the solver's.

    With `keeps_start`, pivoting alone may return a `start` that is still certified. Under `vmap`
    that would only cost time.
    """
    frozen, settings, start = jax.lax.stop_gradient((game, settings, start))
    certifier = Certifier.of(frozen, settings.atol, settings.rtol)
    is_cold, start = start is None, start or WarmStart.cold(game, certifier.scale.dtype)
    solver, max_steps = settings.solver, settings.step_budget(certifier.solvable)
    if keeps_start and not is_cold and isinstance(solver, WithoutFallback) and _is_direct(game):
        return reported(game, certifier, keep_or_pivot(certifier, start, max_steps))
    if solver not in MIRROR_SOLVERS:
        return reported(game, certifier, _run(solver, certifier, start, max_steps, is_cold))
    if solver == "mirror_descent" and working_shapes(game)[-1][1] <= MAX_COLUMNS:
        return reported(game, certifier, *finished_descent(certifier, start, max_steps))
    return reported(game, certifier, mirror_descent(certifier, start, max_steps), jnp.int32(0))


def reported(
    game: Game, certifier: Certifier, found: Candidate, finish_steps: Int[Array, ""] | None = None
) -> Solution[Array]:
    """Returns `found` as a solution whose value is differentiable in `game`."""
    x = found.support.x
    # Without the barrier, each use of a bound would compute and compile it again.
    lower, upper = jax.lax.optimization_barrier((found.lower, found.upper))
    return Solution(
        value=dot(found.nu, game.times(x)),
        lower=lower,
        upper=upper,
        converged=certifier.accepts(lower, upper),
        p=x,
        nu=found.nu,
        output=x,
        steps=found.steps,
        warm_start=found.support,
        finish_steps=finish_steps,
    )


def _run(
    solver: Solver, certifier: Certifier, start: WarmStart, max_steps: Int[Array, ""], is_cold: bool
) -> Candidate:
    if callable(solver):
        return certifier.certify(*solver(certifier.game), jnp.int32(0))
    last_method = pivot_with_fallback
    if isinstance(solver, WithoutFallback):
        solver, last_method = solver.name, pivot_once
    checks.choice("solver", solver, SOLVERS)
    if working_shapes(certifier.game)[-1][1] > MAX_COLUMNS:
        if solver == "auto":
            return mirror_descent(certifier, start, max_steps)
        raise ValueError(
            f"solver={solver!r} holds at most {MAX_COLUMNS} columns at once, too few for a game "
            f"of {len(certifier.game.simplices)} simplices. Use solver='mirror_descent'."
        )
    if solver == "interior_point":
        return on_working_sets(None, _from_the_centre, certifier, start, max_steps)
    if _is_direct(certifier.game):
        return last_method(certifier, start, max_steps, is_cold=is_cold)
    return on_working_sets(pivot_once, last_method, certifier, start, max_steps)


def _is_direct(game: Game) -> bool:
    """Returns whether the game is solved whole, and not on working sets."""
    return working_shapes(game) == [game.shape]


def _from_the_centre(certifier: Certifier, _: WarmStart, max_steps: Int[Array, ""]) -> Candidate:
    return interior_point(certifier, max_steps)
