"""The DEC of a whole continuous class at one model, inside JAX transformations."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxdec.core.arithmetic import as_float, dot
from jaxdec.models.continuous.base import Region, Span
from jaxdec.objectives.continuous.box import HellingerBoxGame, SquaredBoxGame
from jaxdec.objectives.continuous.game import WholeClassGame
from jaxdec.objectives.continuous.linear import BallGame, Basis, SpanGame
from jaxdec.objectives.divergence import Divergence, checked_divergence
from jaxdec.objectives.goals.base import Goal, checked_goal
from jaxdec.solvers.certificate import Accuracy
from jaxdec.solvers.convex import ConvexStart, solve_convex
from jaxdec.solvers.solution import Solution
from jaxdec.solvers.solve import Settings


def whole_class_dec(
    region: Region | None,
    gamma: ArrayLike,
    reference: ArrayLike | str,
    goal: Goal,
    divergence: Divergence,
    settings: Settings,
    warm_start: ConvexStart | None = None,
    norm_bound: ArrayLike | None = None,
) -> Solution[Array]:
    """Returns a certified bracket on the DEC of every model in `region`.

    Invalid numbers get the bracket (-inf, inf). `value` has a gradient in gamma, the reference, the
    features and the bound. Hellinger distance has none in a reference's mean of 0 or 1, where a
    finite number is returned instead.

    Args:
        region: What a continuous class's `region` returns.
        gamma: One positive number.
        reference: One model's parameters: its means, or its theta.
        goal: Regret or PAC.
        divergence: "rl", or for Bernoulli rewards "hellinger".
        settings: The accuracy and the most steps. There is one method, so `solver` is not read.
        warm_start: From the solution of a nearby problem, or from `cold_start`.
        norm_bound: The most that theta's Euclidean norm may be. The reference may exceed it.

    Raises:
        ValueError: If there is no such game for the region, goal, divergence and bound.
    """
    region = require_game(region, goal, divergence, norm_bound)
    game = _game(region, gamma, reference, goal, divergence, norm_bound)
    frozen, settings, warm_start = jax.lax.stop_gradient((game, settings, warm_start))
    accuracy = _accuracy(frozen, settings)
    max_steps = settings.step_budget(accuracy.solvable)
    found, steps, start = solve_convex(frozen, accuracy, max_steps, warm_start)
    # By the envelope theorem, the value's gradient needs none of the solver's.
    value = dot(found.nu, dot(game.payoffs(game.with_derivatives(found.replies)), found.x))
    return Solution(
        value=jnp.where(accuracy.solvable, value, jnp.nan),
        lower=found.lower,
        upper=found.upper,
        converged=accuracy.accepts(found.lower, found.upper),
        p=found.x[: game.arms],
        nu=found.nu,
        output=found.x[-game.arms :],
        steps=steps,
        warm_start=start,
        adversary=found.replies,
        covers="whole class",
    )


def cold_start(arms: int, goal: Goal, dtype: DTypeLike) -> ConvexStart:
    """Returns a warm start that knows nothing, with the shapes of those that solutions hold."""
    return ConvexStart(jnp.ones(arms * (1 + goal.separate_output), dtype), jnp.ones(arms, dtype))


def require_goal(goal: object) -> None:
    if not checked_goal(goal).scores_value_gaps():
        raise ValueError(
            f"goal is {type(goal).__name__}, but a continuous class has a DEC only for Regret and "
            "PAC. For another goal, take a finite sample with models.draws(size)."
        )


def require_game(
    region: Region | None, goal: object, divergence: object, norm_bound: object
) -> Region:
    """Returns `region`, if its whole DEC can be solved with these arguments."""
    require_goal(goal)
    sample = "For a lower bound, take a finite sample with models.draws(size)."
    if region is None:
        raise ValueError(f"models can only be drawn from, and not searched as a whole. {sample}")
    if callable(checked_divergence(divergence)):
        raise ValueError(
            "divergence is a function, but a whole continuous class can be searched only under "
            f"'rl' or 'hellinger'. {sample}"
        )
    if isinstance(region, Span) and divergence == "hellinger":
        raise ValueError(
            "divergence is 'hellinger', which is bounded between normal laws. The adversary's "
            "problem is then not concave, and a free theta has an infinite DEC. Use 'rl'."
        )
    if norm_bound is not None and not isinstance(region, Span):
        raise ValueError(
            "norm_bound limits the theta of linear_gaussian, but this class has none. Leave it out."
        )
    return region


def _game(
    region: Region,
    gamma: ArrayLike,
    reference: ArrayLike | str,
    goal: Goal,
    divergence: Divergence,
    norm_bound: ArrayLike | None,
) -> WholeClassGame:
    if isinstance(reference, str) or jnp.ndim(reference) != 1:
        raise ValueError(
            "reference must be a vector of one model's parameters, since the class is continuous. "
            "For a batch, use jax.vmap."
        )
    reference = as_float(reference)
    if not isinstance(region, Span):
        kind = SquaredBoxGame if divergence == "rl" else HellingerBoxGame
        return kind(jnp.asarray(gamma, reference.dtype), reference, goal.separate_output)
    features = as_float(region.features)
    if features.shape[1:] != reference.shape:
        raise ValueError(
            f"reference has {len(reference)} entries, but must be a theta, with one for each of "
            f"the {features.shape[1]} columns of features."
        )
    dtype = jnp.result_type(features, reference)
    features, reference = features.astype(dtype), reference.astype(dtype)
    shared = jnp.asarray(gamma, dtype), reference, goal.separate_output, features
    if norm_bound is None:
        return SpanGame(*shared, Basis.of(features))
    return BallGame(*shared, jnp.asarray(norm_bound, dtype))


def _accuracy(game: WholeClassGame, settings: Settings) -> Accuracy:
    """The default accuracy of a matrix game whose payoffs have the size of this game's value.

    The largest payoff of a whole class grows with gamma, or is infinite, and a share of that would
    be no accuracy at all. The means' size sets only the floor, which rounding cannot get below.
    """
    unit, size = game.magnitudes()
    scale = jnp.maximum(unit, size)
    is_valid = game.is_valid() & (game.gamma > 0) & jnp.isfinite(game.gamma)
    typical = jnp.minimum(min(game.arms, len(game.reference)) * unit, scale)
    wanted = Accuracy.wanted(typical, settings.atol, settings.rtol)
    if settings.atol is None:
        rounding = 16 * game.rounding(game.arms + len(game.reference) + 16)
        floor = jnp.maximum(Accuracy.wanted(scale, None, 0).atol, rounding * scale)
        wanted = wanted.replace(atol=jnp.maximum(wanted.atol, floor))
    return wanted.replace(scale=jnp.where(is_valid, scale, jnp.nan))
