"""A lower confidence bound on a mean in [0, 1], by betting against each candidate.

A gambler stakes part of its wealth on each score exceeding the candidate. If the scores' expected
values are at most the candidate, the wealth is a non-negative supermartingale. By Ville's
inequality it ever grows by the factor 1 / risk with probability at most `risk`. That needs only a
round's rate and depth to be known before its score. The constants here affect the width alone.

The stake is that which would take the wealth u to exactly 0 or 1 if the scores were Gaussian:
phi(Phi^-1(u)), times the round's precision, over the root of all the precision that is to come.
The next wealth, capped at the goal, rises with u and falls with the candidate. So the rejected
candidates form an interval, and bisection finds its end. docs/topics/off-policy.md says why.
"""

from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.stats import norm
from jaxtyping import Bool, Float, Int

from jaxdec.core.resources import double_precision

# The most of the wealth that one round can lose.
_MAX_LOST = 0.95
_BANKRUPT = 1e-30
# Bisection stops within this part of a standard error.
_RESOLUTION = 0.01
_SHORTEST_PADDED = 2**12


class Scores(NamedTuple):
    """What a gambler bets on.

    Attributes:
        values: Each has a conditional mean of at most the true mean.
        depths: Each value was sure to be at least minus this.
        precisions: A forecast of one over each value's variance, or zero to sit the round out.
    """

    values: Float[np.ndarray, " rounds"]
    depths: Float[np.ndarray, " rounds"]
    precisions: Float[np.ndarray, " rounds"]


class Gambler(NamedTuple):
    """A test of a candidate mean.

    Attributes:
        risk: The most probability with which it rejects the true mean.
        goal: The wealth at which it rejects. It is below 1, where the stakes would vanish.
        rates: What multiplies phi(Phi^-1(wealth)) in each round's stake.
    """

    scores: Scores
    risk: float
    goal: float
    rates: Float[np.ndarray, " rounds"]

    @classmethod
    def to_the_end(cls, scores: Scores, risk: float) -> "Gambler":
        """Spends the wealth by the last round, if the rounds to come are like the recent ones."""
        precisions = scores.precisions
        later = np.arange(len(precisions))[::-1] * recent_mean(precisions, precisions[0])
        return cls(scores, risk, 0.8, precisions / np.sqrt((precisions + later).clip(1)))

    @classmethod
    def without_end(cls, scores: Scores, risk: float) -> "Gambler":
        """Stakes much at first and less later, whatever the number of rounds."""
        so_far = 32 + np.cumsum(scores.precisions)
        return cls(scores, risk, 0.1, scores.precisions / np.sqrt(so_far * np.log(so_far) / 3))


def lower_bound(gamblers: Iterable[Gambler]) -> float:
    """Returns the largest mean that any of the gamblers rejects, or 0, rounded down."""
    low = 0.0
    for (values, depths, _), risk, goal, rates in gamblers:
        rounds, high = len(values), 1.0
        step = _RESOLUTION * np.clip(values.std(), rounds**-0.5, 1) / np.sqrt(rounds)
        # Logs of many lengths share one compiled program.
        length = max(1 << (rounds - 1).bit_length(), _SHORTEST_PADDED)
        padded = np.pad(np.column_stack([values, depths, rates]), ((0, length - rounds), (0, 0)))
        with double_precision():
            table = jax.device_put(padded)
            # No mean exceeds one, so a gambler that rejects even that has only been lucky.
            if _rejects(table, rounds, risk, goal, high):
                continue
            candidate = low + step
            while high - low > step:
                rejected = _rejects(table, rounds, risk, goal, candidate)
                low, high = (candidate, high) if rejected else (low, candidate)
                candidate = (low + high) / 2
    return float(low)


def recent_mean(values: Float[np.ndarray, " rounds"], first: float) -> Float[np.ndarray, " rounds"]:
    """Returns, for each round, a mean of the later half of the rounds before it.

    The mean of all of those rounds, with `first`, counts as one more.
    """
    totals, counts = sums_before(values), np.arange(len(values))
    recent = np.maximum(totals - totals[counts // 2], 0)
    return (recent + (first + totals) / (1 + counts)) / (1 + counts - counts // 2)


def sums_before(values: Float[np.ndarray, " rounds *rest"]) -> Float[np.ndarray, " rounds *rest"]:
    return np.cumulative_sum(values[:-1], axis=0, include_initial=True)


@jax.jit
def _rejects(
    table: Float[Array, "length 3"], rounds: int, risk: float, goal: float, candidate: float
) -> Bool[Array, ""]:
    def is_open(state: tuple[Int[Array, ""], Float[Array, ""]]) -> Bool[Array, ""]:
        return (state[0] < rounds) & (state[1] < goal) & (state[1] > _BANKRUPT)

    def bet(
        state: tuple[Int[Array, ""], Float[Array, ""]],
    ) -> tuple[Int[Array, ""], Float[Array, ""]]:
        number, wealth = state
        score, depth, rate = table[number]
        most = _MAX_LOST * wealth / (depth + candidate)
        stake = jnp.minimum(rate * norm.pdf(norm.ppf(wealth)), most)
        return number + 1, wealth + stake * (score - candidate)

    return (
        jax.lax.while_loop(is_open, bet, (jnp.zeros((), int), jnp.asarray(risk * goal)))[1] >= goal
    )
