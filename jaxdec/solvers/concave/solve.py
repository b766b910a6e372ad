"""Choosing a method for a concave game, and reporting a differentiable value."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxdec.core import checks
from jaxdec.solvers.certificate import Accuracy
from jaxdec.solvers.concave.mirror_prox import descend_and_finish, mirror_prox
from jaxdec.solvers.concave.newton import newton
from jaxdec.solvers.concave.problem import ConcaveGame, Strategies
from jaxdec.solvers.game import Simplices
from jaxdec.solvers.solution import Solution
from jaxdec.solvers.solve import Settings

_SOLVERS = ("auto", "interior_point", "mirror_descent", "plain_mirror_descent")


def solve_concave(game: ConcaveGame, settings: Settings, start: Strategies) -> Solution[Array]:
    """Solves `game`. The solution's `nu` is [groups, slots], and `warm_start` is `Strategies`."""
    frozen, settings, start = jax.lax.stop_gradient((game, settings, start))
    scale = frozen.scale()
    accuracy = Accuracy.wanted(scale, settings.atol, settings.rtol)
    max_steps, finish_steps = settings.step_budget(accuracy.solvable), None
    if callable(settings.solver):
        p, ratios = settings.solver(frozen)
        # At a ratio of zero the slope is infinite, and the computed one would prove nothing.
        ratios = jnp.maximum(jnp.abs(ratios), jnp.finfo(scale.dtype).tiny ** 0.5)
        found = Strategies(Simplices(p.shape).project(p), frozen.normalised(ratios))
        bracket, steps = frozen.bracket(found, frozen.payoffs(found.ratios)), jnp.int32(0)
    elif checks.choice("solver", settings.solver, _SOLVERS) == "mirror_descent":
        found, bracket, steps, finish_steps = descend_and_finish(frozen, accuracy, start, max_steps)
    elif settings.solver == "plain_mirror_descent":
        found, bracket, steps = mirror_prox(frozen, accuracy, start, max_steps)
        finish_steps = jnp.zeros_like(steps)
    else:
        found, bracket, steps = newton(frozen, accuracy, start, max_steps)
    return Solution(
        value=game.value(found),
        lower=bracket.lower,
        upper=bracket.upper,
        converged=accuracy.accepts(bracket.lower, bracket.upper) & (bracket.upper < jnp.inf),
        p=found.p,
        nu=frozen.base * found.ratios,
        output=found.p,
        steps=steps,
        warm_start=found,
        finish_steps=finish_steps,
    )
