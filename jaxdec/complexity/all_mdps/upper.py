r"""A bound on what any MDP can gain against one Markov policy.

Three flows reach each state. `u` is that of the adversary's best policy, `m` is the learner's in
the adversary's MDP, and `b` is the learner's under the geometric mean of the two MDPs' moves. If
the learner's flow in the reference is d, then (m, b) can be taken to be :math:`(d t^2, d t)`. A
fourth flow `w` earns nothing, and makes up for what `u` has lost against the reference's moves.

From a state on, the adversary gains at most a constant plus a price for each flow,

.. math:: c + \alpha u + \kappa w - \beta m + 2 \rho b .

Its gain is convex in the flows. So this is checked, from the last step back, at the ends of the
range of `u`, and at the corners of a polygon around the parabola.
"""

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxdec.complexity.all_mdps.descent import (
    TINY,
    descended,
    frozen,
    scan,
    smooth_max,
    softmax,
)
from jaxdec.complexity.all_mdps.reference import EPS, Reference
from jaxdec.core.arithmetic import array_module
from jaxdec.core.types import Tensor

# `u` follows a move up to this much more than the reference's chance. The rest is paid in full.
_EXCESS = 0.05
# Where the polygon touches the parabola: up to t = 1, and then as shares of the way to its end.
_TOUCHES_BELOW = np.array([0, 0, 0.35, 0.65, 0.87, 0.98, 1])
_TOUCHES_ABOVE = np.array([0.1, 0.4, 1, 1])
_STEPS = 400  # in one descent
MAX_STEPS = 3 * _STEPS
_TEMPERATURE = 0.005
# A lower limit on `u` is tried if every policy sends so much of the flow to the same states.
_MIN_CERTAIN_FLOW = 0.02


class Problem(NamedTuple):
    """The flow `u` is at most `most`, and `u + w` is at least `least`."""

    reference: Reference
    gamma: float
    most: Float[Tensor, "steps states"]
    least: Float[Tensor, "steps states"]


class Parameters(NamedTuple):
    """Logits of the policy, of how fast rho falls, and of how much of `least` to rely on."""

    policy: Float[Tensor, "steps states actions"]
    decline: Float[Tensor, "steps states"]
    reliance: Float[Tensor, "steps states"]


class _Tuned(NamedTuple):
    bound: float
    parameters: Parameters
    limit: Float[np.ndarray, "steps states"]


class Prices(NamedTuple):
    alpha: Float[Tensor, " states"]
    kappa: Float[Tensor, " states"]
    beta: Float[Tensor, " states"]
    rho: Float[Tensor, " states"]


def upper_bound(
    reference: Reference, gamma: float, report: Callable[[int], object]
) -> tuple[float, Float[np.ndarray, "steps states actions"]]:
    """Returns a certified bound on the regret DEC, and the policy that proves it.

    A lower limit on `u` mostly helps, but at a small gamma it can trap the descent, so both ways
    are tried.
    """
    if reference.rewards.shape[-1] == 1:  # the only policy has no regret
        return 0.0, np.ones(reference.rewards.shape)
    most, least = reference.greatest_reach(_EXCESS), reference.least_reach()

    def tuned(start: Parameters, limit: np.ndarray, temperature: float) -> _Tuned:
        problem = Problem(reference, gamma, most, limit)
        parameters = descended(_loss, start, problem, _STEPS, temperature, report)
        return _Tuned(certified(parameters, problem), parameters, limit)

    start = Parameters(0 * reference.rewards, 0 * most, 0 * most + 2)
    found = [tuned(start, 0 * least, _TEMPERATURE)]
    if least[1:].sum() > _MIN_CERTAIN_FLOW * len(least):
        found.append(tuned(start, np.minimum(least, 0.99 * most), _TEMPERATURE))
    best = min(found, key=attrgetter("bound"))
    # Smoothing hides a bound that is far below the temperature.
    if (colder := best.bound / float(most.sum())) < _TEMPERATURE / 10:
        best = min(best, tuned(best.parameters, best.limit, colder), key=attrgetter("bound"))
    return best.bound, np.asarray(softmax(best.parameters.policy))


def certified(parameters: Parameters, problem: Problem) -> float:
    """Returns the bound at these NumPy parameters. No regret exceeds 1, even if they are wild."""
    with np.errstate(all="ignore"):
        bound = float(_bound(parameters, problem, 0.0))
    return bound if -np.inf < bound < 1 else 1.0


def _loss(parameters: Parameters, problem: Problem, temperature: Float[Array, ""]) -> Array:
    return jnp.log(_bound(parameters, problem, temperature).clip(TINY))


def _bound(parameters: Parameters, problem: Problem, temperature: Tensor | float) -> Tensor:
    (reference, gamma, most, least), policy = problem, softmax(parameters.policy)
    xp, (horizon, states, _), flows = array_module(policy), policy.shape, reference.flows(policy)
    # Rho should fall by about the share of its flow that the adversary gains by moving.
    decline = (2 * most / (gamma * flows + 1e-30) + 0.1 / horizon) * xp.exp(parameters.decline / 5)
    least = least / (1 + xp.exp(-parameters.reliance))
    tables = xp.arange(horizon), reference.transitions, reference.rewards, policy, flows
    inputs = *tables, most, least, decline / (1 + 2 * decline)
    last = Prices(*(xp.full(states, price, float) for price in (0, 0, gamma, gamma)))
    step = partial(_step, problem, temperature)
    first, constants = scan(step, last, inputs, reverse=True)
    total = constants.sum() + reference.initial @ (first.alpha - first.beta + 2 * first.rho) - gamma
    sizes = (
        reference.initial @ (xp.abs(first.alpha) + xp.abs(first.beta) + 2 * xp.abs(first.rho))
        + gamma
    )
    return total + frozen(reference.rounding * sizes + horizon * EPS * xp.abs(constants).sum())


def _step(
    problem: Problem, temperature: Tensor | float, later: Prices, inputs: tuple[Tensor, ...]
) -> tuple[Prices, Float[Tensor, ""]]:
    """Returns one step's prices, and the sum of its states' constants."""
    step, kernel, rewards, policy, flow, most, least, decline = inputs
    gamma, rounding, xp = problem.gamma, problem.reference.rounding, array_module(policy)
    # Any beta below gamma is valid. These prices make t = 1 nearly the adversary's best choice.
    value = (policy * (rewards + kernel @ (later.beta - later.rho))).sum(axis=-1)
    rho = xp.minimum(
        1 / (policy * (kernel @ (1 / (xp.abs(later.rho) + 1e-9)))).sum(-1), gamma - value
    )
    rho -= decline * (xp.abs(rho) + 1e-3)
    beta = xp.minimum(rho + value, gamma * (1 - 4 * EPS))
    beyond = ((gamma - rho) / (gamma - beta) * (1 + 8 * EPS) - 1).clip(0)
    touches = [_TOUCHES_BELOW[:, None] + 0 * beyond, 1 + _TOUCHES_ABOVE[:, None] * beyond]
    t = xp.where(step == 0, 1, xp.concatenate(touches))
    m, b = flow * t[1:] * t[:-1], flow * (t[1:] + t[:-1]) / 2

    is_last = step + 1 == len(problem.most)
    by_action = m[:, None] * policy.T, b[:, None] * policy.T
    gains = partial(_gains, problem, later, kernel, rewards, *by_action, is_last)
    unvisited, carrying = gains(0 * most), kernel @ later.kappa
    base = unvisited.sum(axis=1) + beta * m - 2 * rho * b
    base += frozen(
        rounding * (xp.abs(unvisited).sum(axis=1) + xp.abs(beta) * m + 2 * xp.abs(rho) * b)
    )
    # No value exceeds 1. A warm bound ignores that near t = 1, where its gradient would vanish.
    is_near_one = xp.arange(len(m))[:, None, None] == len(_TOUCHES_BELOW) - 1
    leak = xp.minimum(1e4 * temperature, 1) * is_near_one

    def best_gain(u: Float[Tensor, " states"]) -> Float[Tensor, " states"]:
        extra = gains(u) - unvisited
        capped = xp.minimum(extra, u * (1 + carrying.T) * (1 + rounding))
        return smooth_max(
            base[:, None] + capped + leak * (extra - capped), temperature * most, (0, 1)
        )

    at_zero = smooth_max(base[:, None] + 0 * unvisited, temperature * most, (0, 1))
    at_least, at_most = best_gain(least), best_gain(most)
    alpha = (at_most - at_least) / (most - least)
    is_limited = least > 1e-6 * most
    shortage = (at_zero - at_least + alpha * least).clip(0) / xp.where(is_limited, least, xp.inf)
    kappa = (shortage - smooth_max(-carrying, 0, -1)) * (1 + rounding)
    ends = [at_zero - shortage * least, at_least - alpha * least, at_most - alpha * most]
    constants = smooth_max(xp.stack(ends), 0, 0)
    sizes = xp.abs(at_zero) + xp.abs(at_least) + xp.abs(at_most) + (xp.abs(alpha) + kappa) * most
    return Prices(alpha, kappa, beta, rho), (constants + frozen(rounding * sizes)).sum()


def _gains(
    problem: Problem,
    later: Prices,
    kernel: Float[Tensor, "states actions states"],
    rewards: Float[Tensor, "states actions"],
    m: Float[Tensor, "corners actions states"],
    b: Float[Tensor, "corners actions states"],
    is_last: Tensor,
    u: Float[Tensor, " states"],
) -> Float[Tensor, "corners actions states"]:
    """Bounds what the adversary gains by its choice of an action's reward and row."""
    gamma, rounding, xp = problem.gamma, problem.reference.rounding, array_module(m)
    reward = frozen((rewards.T + (u - m) / (2 * gamma * m + TINY)).clip(0, 1))
    earned = (u - m) * reward - gamma * m * (reward - rewards.T) ** 2

    alpha, kappa, beta, rho = (price[:, None, None, None] for price in later)
    row = kernel.transpose(2, 1, 0)[:, None]  # the next state comes first
    over = u * (1 - alpha).clip(0) * (~is_last & ((1 + _EXCESS) * row < 1))
    # The learner's flow is wholly charged for a move that the reference lacks.
    linear = u * alpha - m * xp.where(row > 0, beta, gamma)
    moves, size = _best_row(row, linear, b * xp.abs(rho), over, u * kappa, rounding)
    size += u * (3 + 2 * xp.abs(alpha).max() + kappa.max()) + 2 * b * xp.abs(rho).max()
    return earned + moves + frozen(rounding * (size + m * (2 + 2 * gamma + xp.abs(beta).max())))


def _best_row(
    row: Tensor, linear: Tensor, root: Tensor, over: Tensor, under: Tensor, rounding: float
) -> tuple[Tensor, Tensor]:
    """Bounds the largest sum, over distributions P along the first axis, of

        linear P + 2 root sqrt(row P) + over max(P - (1 + excess) row, 0) + under max(row - P, 0).

    This is the dual of the constraint that P sums to one. Above a floor on its multiplier, the
    third term plays no part. It also returns the size of the numbers that were added.
    """
    xp, square = array_module(linear), row * root**2 + TINY
    reserve = xp.where((row > 0) & (over > 0), root**2 / (1 + _EXCESS), 0)
    margin = (over / 2 + xp.sqrt(over**2 / 4 + reserve + TINY)) * (1 + rounding)
    floor = smooth_max(linear + margin, 0, 0)
    depth = floor - linear
    depth += frozen((margin - depth).clip(0) + rounding * margin)
    # Newton's method finds how far above the floor the multiplier is best. It rises from below.
    depths, squares = frozen(depth), frozen(square)
    total = squares.sum(axis=0)
    extra = xp.maximum(xp.sqrt(total) - (squares * depths).sum(axis=0) / total, 0)
    extra = xp.maximum(extra, (xp.sqrt(squares) - depths).max(axis=0))
    for _ in range(2):
        chances = squares / (extra + depths) ** 2
        mass = chances.sum(axis=0)
        extra += (xp.sqrt(mass) - 1).clip(0) * mass / (chances / (extra + depths)).sum(axis=0)
    depth += extra
    entries = xp.maximum(square / depth, square / (depth + under) + under * row).sum(axis=0)
    return floor + extra + entries, xp.abs(floor) + depth.max(axis=0) + entries
