"""The least payoff of any policy against a random MDP that has the reference's moves.

With the moves fixed, the payoff is linear in the learner's occupancies, so planning finds the best
reply among all policies. The adversary picks one of several tables of ceilings, and then draws an
action for each step and state. It raises that action's reward, by more if the drawn policy is
likelier to reach the state, and lowers the others'. The rise is affine in that chance, so its mean
and variance give the payoff, and no model is listed.
"""

import math
from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from jax import Array
from jaxtyping import Float

from jaxdec.complexity.all_mdps.descent import descended, scan, smooth_max, softmax
from jaxdec.complexity.all_mdps.reference import EPS, Reference
from jaxdec.core.arithmetic import array_module
from jaxdec.core.types import Tensor

STEPS = 800  # in one descent
MAX_DESCENTS = 5
# The first temperatures, with the spare reward spread over all steps, and with it in one step.
_TEMPERATURES = 0.003, 0.0005


class Adversary(NamedTuple):
    """A random MDP. The tables along the first axis are equally likely.

    Attributes:
        chances: The chance that an action is drawn, independently at each step and state.
        intercepts, slopes: A drawn action pays the intercept, plus the slope times the drawn
            policy's chance of reaching the state.
        others: What an action pays if it is not drawn.
    """

    chances: Float[Tensor, "tables steps states actions"]
    intercepts: Float[Tensor, "tables steps states actions"]
    slopes: Float[Tensor, "tables steps states actions"]
    others: Float[Tensor, "tables steps states actions"]

    @classmethod
    def honest(cls, reference: Reference) -> "Adversary":
        """Returns the adversary that always picks the reference, and so proves zero."""
        rewards = np.broadcast_to(
            reference.rewards, (len(reference.rewards), *reference.rewards.shape)
        )
        return cls(np.full(rewards.shape, 1 / rewards.shape[-1]), rewards, 0 * rewards, rewards)


class _Problem(NamedTuple):
    reference: Reference
    gamma: float
    reach: Float[Tensor, "steps states"]
    ceilings: Float[Tensor, "tables steps states actions"]
    excess: float  # of the ceilings' largest total over 1


class _Parameters(NamedTuple):
    """Logits of the policy that the adversary expects, and of its own draws."""

    expected: Float[Tensor, "steps states actions"]
    draws: Float[Tensor, "tables steps states actions"]


class _Tuned(NamedTuple):
    bound: float
    adversary: Adversary
    parameters: _Parameters
    problem: _Problem


def lower_bound(
    reference: Reference,
    gamma: float,
    guess: tuple[float, Float[np.ndarray, "steps states actions"]],
    report: Callable[[int], object],
    steps: int = STEPS,
) -> tuple[float, Adversary]:
    """Returns a certified bound on the regret DEC, and the adversary that proves it.

    `guess` is a rough value of the DEC, and of the learner's best policy.
    """
    (size, policy), reach, found = guess, reference.greatest_reach(0), []
    horizon = len(policy)

    def tuned(start: _Parameters, problem: _Problem, temperature: float) -> _Tuned:
        parameters = descended(_loss, start, problem, steps, temperature, report)
        return _Tuned(*_certified(parameters, problem), parameters, problem)

    for blocks, temperature in zip((1, horizon), _TEMPERATURES, strict=True):
        ceilings, excess = _ceilings(reference, blocks)
        problem = _Problem(reference, gamma, reach, ceilings[np.arange(horizon) % blocks], excess)
        start = _Parameters(np.log(policy), np.log(policy) + 0 * problem.ceilings)
        # A warm descent finds the way past more traps, but may smooth away a small DEC.
        for warmth in {temperature, min(temperature, size / horizon)}:
            found.append(tuned(start, problem, warmth))
    best = max(found, key=attrgetter("bound"))
    colder = min(abs(best.bound) / horizon, _TEMPERATURES[-1])
    best = max(best, tuned(best.parameters, best.problem, colder), key=attrgetter("bound"))
    return (best.bound, best.adversary) if best.bound > 0 else (0.0, Adversary.honest(reference))


def _certified(parameters: _Parameters, problem: _Problem) -> tuple[float, Adversary]:
    """Returns the bound at these NumPy parameters, less what rounding may have added."""
    (earned, conceded, adversary), horizon = _scores(parameters, problem, 0.0), len(problem.reach)
    # Rewards that move by this much in all are in the class. That moves a value by as much, and
    # the root of a divergence too.
    shift, gamma = problem.excess + 32 * horizon * EPS, problem.gamma
    margin = 2 * shift + 2 * shift * math.sqrt(gamma * abs(float(conceded))) + gamma * shift**2
    rounding = 4 * horizon * problem.reference.rounding * (1 + abs(float(conceded)))
    return float(np.nan_to_num(earned - conceded - margin - rounding, nan=-1)), adversary


def _loss(parameters: _Parameters, problem: _Problem, temperature: Float[Array, ""]) -> Tensor:
    earned, conceded, _ = _scores(parameters, problem, temperature)
    return conceded - earned


def _scores(
    parameters: _Parameters, problem: _Problem, temperature: Tensor | float
) -> tuple[Float[Tensor, ""], Float[Tensor, ""], Adversary]:
    """Returns the drawn policy's mean value, and the learner's best value plus information."""
    (reference, gamma, reach, ceilings, _), chances = problem, softmax(parameters.draws)
    xp, rewards, expected = array_module(chances), reference.rewards, softmax(parameters.expected)
    occupancy, room = reference.flows(expected)[..., None] * expected + 1e-30, ceilings - rewards
    mean, square = _moments(reference, chances)
    doubt = 8 * len(rewards) * reference.rounding * square
    # Each change is the best reply to the expected policy, as far as the reward's range allows.
    fall = xp.maximum(-1 / (2 * gamma), -rewards)
    rise = xp.clip((mean - occupancy) / (2 * gamma * occupancy), -rewards, room)
    slope = xp.minimum(1 / (2 * gamma * occupancy), (rise + rewards) / (mean + 1e-12))
    slope = xp.minimum(slope, (room - rise) / (xp.abs(reach[..., None] - mean) + 1e-12))

    earned = chances * (mean * (rewards + rise) + slope * (square - mean**2 - doubt))
    if_drawn = rise + gamma * (rise**2 + slope**2 * (square - mean**2 + doubt))
    gains = rewards + (chances * if_drawn + (1 - chances) * (fall + gamma * fall**2)).mean(axis=0)

    def plan(later: Tensor, tables: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        values = smooth_max(tables[0] + tables[1] @ later, temperature, -1)
        return values, values

    best = scan(plan, 0 * reference.initial, (gains, reference.transitions), reverse=True)[0]
    adversary = Adversary(chances, rewards + rise - slope * mean, slope, rewards + fall + 0 * slope)
    return earned.sum(axis=(2, 3)).sum() / len(earned), reference.initial @ best, adversary


def _moments(
    reference: Reference, chances: Float[Tensor, "tables steps states actions"]
) -> tuple[Float[Tensor, "tables steps states 1"], Float[Tensor, "tables steps states 1"]]:
    """Returns the mean and the mean square of the drawn policy's chance of each state."""
    xp, (tables, _, states, _) = array_module(chances), chances.shape

    def step(products: Tensor, given: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        """`products` has the mean product of each two states' chances. A state draws only once."""
        (drawn, kernel), own = given, xp.diagonal(products, axis1=1, axis2=2)
        weighted = drawn[..., None] * kernel
        moved, alone = weighted.sum(axis=2), own[..., None, None] * weighted
        apart = moved.swapaxes(1, 2) @ (products * (1 - np.eye(states))) @ moved
        together = alone.reshape(tables, -1, states).swapaxes(1, 2) @ kernel.reshape(-1, states)
        # The chances sum to one, so a row of products sums to the mean.
        return apart + together, xp.stack([products.sum(axis=2), own])

    first = xp.broadcast_to(
        xp.outer(reference.initial, reference.initial), (tables, states, states)
    )
    moments = scan(step, first, (chances.swapaxes(0, 1), reference.transitions))[1]
    mean, square = moments.transpose(1, 2, 0, 3)[..., None]
    return mean, square


def _ceilings(
    reference: Reference, blocks: int
) -> tuple[Float[np.ndarray, "blocks steps states actions"], float]:
    """Returns tables above the reference's rewards, each with its spare in one block of steps.

    Each reward is at most the fall in a potential that runs from 1 to 0, so totals are at most 1.
    It also returns how far rounding leaves the largest total above that.
    """
    possible, rewards = np.asarray(reference.transitions) > 0, np.asarray(reference.rewards)
    horizon, states, _ = rewards.shape

    def most_ahead(table: np.ndarray) -> Float[np.ndarray, "steps+1 states"]:
        totals = np.zeros((horizon + 1, states))
        for step in reversed(range(horizon)):
            totals[step] = (table[step] + (possible[step] * totals[step + 1]).max(-1)).max(-1)
        return totals

    so_far, ahead = np.full((horizon + 1, states), -np.inf), most_ahead(rewards)
    so_far[0, reference.initial > 0] = 0
    for step in range(horizon):
        totals = (so_far[step, :, None] + rewards[step])[..., None]
        so_far[step + 1] = np.where(possible[step], totals, -np.inf).max(axis=(0, 1))
    spare, is_reached = 1 - so_far.clip(0) - ahead, so_far[:-1, :, None] >= 0
    tables = []
    for used in (np.linspace(0, blocks, horizon + 1) - np.arange(blocks)[:, None]).clip(0, 1):
        potential = ahead + (1 - used[:, None]) * spare
        falls = potential[:-1, :, None] - (possible * potential[1:, None, None]).max(axis=-1)
        tables.append(np.where(is_reached, np.maximum(falls, rewards), rewards))
    largest = max(most_ahead(table)[0, reference.initial > 0].max() for table in tables)
    return np.array(tables), max(float(largest) - 1, 0.0)
