"""Each round's score for a target, and a lower confidence bound on their mean, by betting.

A gambler stakes part of its wealth on each score exceeding a candidate mean. If their expected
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

from jaxdec.analysis.off_policy.logs import Log
from jaxdec.core.resources import double_precision

Column = Float[np.ndarray, " rounds"]
Table = Float[np.ndarray, "rounds columns"]
RoundAndWealth = tuple[Int[Array, ""], Float[Array, ""]]

# The most of the wealth that one round can lose.
_MAX_LOST = 0.95
# A gambler with less wealth than this gives up.
_BANKRUPT = 1e-30
# Bisection stops within this part of a standard error.
_RESOLUTION = 0.01
_SHORTEST_PADDED = 2**12


# The part of the risk that is kept for a log that stops playing the target.
_EARLY_RESERVE = 0.2
# The part that is kept for a log that always misses some of the target.
_PARTIAL_RESERVE = 0.05
# A score may fall this many deviations of the scores' total below zero. More would cap the stakes.
_DEPTH = 0.15
# A guess of the mean squared weight, for want of a logged distribution.
_FIRST_SPREAD = 4.0
# The first guess of a variance counts for this many plays of the target.
_PRIOR_PLAYS = 16


class Scores(NamedTuple):
    """What a gambler bets on.

    Attributes:
        values: Each has a conditional mean of at most the true mean.
        depths: Each value was sure to be at least minus this.
        precisions: A forecast of one over each value's variance, or zero to sit the round out.
    """

    values: Column
    depths: Column
    precisions: Column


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
    rates: Column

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


def recent_mean(values: Column, first: float) -> Column:
    """Returns, for each round, a mean of the later half of the rounds before it.

    The mean of all of those rounds, with `first`, counts as one more.
    """
    totals, counts = _sums_before(values), np.arange(len(values))
    recent = np.maximum(totals - totals[counts // 2], 0)
    return (recent + (first + totals) / (1 + counts)) / (1 + counts - counts // 2)


def _sums_before(values: Float[np.ndarray, " rounds *rest"]) -> Float[np.ndarray, " rounds *rest"]:
    return np.cumulative_sum(values[:-1], axis=0, include_initial=True)


@jax.jit
def _rejects(
    table: Float[Array, "length 3"], rounds: int, risk: float, goal: float, candidate: float
) -> Bool[Array, ""]:
    def is_open(state: RoundAndWealth) -> Bool[Array, ""]:
        return (state[0] < rounds) & (state[1] < goal) & (state[1] > _BANKRUPT)

    def bet(state: RoundAndWealth) -> RoundAndWealth:
        number, wealth = state
        score, depth, rate = table[number]
        most = _MAX_LOST * wealth / (depth + candidate)
        stake = jnp.minimum(rate * norm.pdf(norm.ppf(wealth)), most)
        return number + 1, wealth + stake * (score - candidate)

    _, wealth = jax.lax.while_loop(is_open, bet, (jnp.zeros((), int), jnp.asarray(risk * goal)))
    return wealth >= goal


def scores(log: Log, rewards: Column, predictions: Table) -> Column:
    """Returns the doubly robust scores. Predictions of zero give the inverse-propensity ones."""
    expected = np.einsum("ta,ta->t", log.target, predictions)
    return expected + log.weights * (rewards - log.of_played(predictions))


def running_means(log: Log, rewards: Column, first: float, *, contextual: bool) -> Table:
    """Returns each column's mean reward in the rounds before each, with `first` as one more reward.

    With contexts, the weights make it the mean where the target plays the arm.
    """
    if log.choices is not None:
        counts = log.weights if contextual else log.weights > 0
        sums = _sums_before_by_arm(np.column_stack([counts * rewards, counts]), log.chosen_arms)
        return (first + sums[:, :1]) / (1 + sums[:, 1:])
    counts = np.zeros(log.target.shape)
    counts[np.arange(len(counts)), log.played] = log.weights if contextual else 1
    return (first + _sums_before(counts * rewards[:, None])) / (1 + _sums_before(counts))


def _sums_before_by_arm(values: Table, arms: Int[np.ndarray, " rounds"] | None) -> Table:
    """Returns each round's sums over the earlier rounds that have the same arm."""
    if arms is None:
        return _sums_before(values)
    order, sums = np.argsort(arms, kind="stable"), np.empty(values.shape)
    for rounds in np.split(order, np.flatnonzero(np.diff(arms[order])) + 1):
        sums[rounds] = _sums_before(values[rounds])
    return sums


def gamblers(
    log: Log, rewards: Column, predictions: Table, risk: float, *, scaled: bool, anytime: bool
) -> list[Gambler]:
    """Returns tests that share the risk of a lower bound, for rewards and predictions in [0, 1].

    `scaled` lets a stake depend on the round's own distribution, which no context may then affect.
    """
    # An arm that had no chance is taken to pay nothing.
    predictions = np.where(log.least > 0, predictions, 0)
    kind = Gambler.without_end if anytime else Gambler.to_the_end
    main, reserves = _truncated(log, rewards, predictions, anytime), []
    if scaled:
        main, reserves = _scaled(log, rewards, predictions), [kind(main, _PARTIAL_RESERVE * risk)]
    if not anytime:
        reserves.append(Gambler.without_end(main, _EARLY_RESERVE * risk))
    return [kind(main, risk - sum(gambler.risk for gambler in reserves)), *reserves]


def _scaled(log: Log, rewards: Column, predictions: Table) -> Scores:
    """Returns the scores, with what each round's own distribution says of their spread."""
    shares = log.precisions()
    plays = 1 + _sums_before(shares)
    # The best prediction is the bound itself, which lies below the mean. A higher one caps stakes.
    predictions = (predictions - 0.5 / np.sqrt(plays)[:, None]).clip(0)
    values = scores(log, rewards, predictions)
    means = (0.5 + _sums_before(shares * values)) / plays
    squares = 0.25 * _PRIOR_PLAYS + _sums_before((shares * (values - means)) ** 2)
    return Scores(
        values, (_odds(log) * predictions).max(axis=1), shares * (_PRIOR_PLAYS + plays) / squares
    )


def _truncated(log: Log, rewards: Column, predictions: Table, anytime: bool) -> Scores:
    """Returns scores whose depths and precisions rest on earlier rounds alone.

    Predictions are lowered until a score keeps within its depth, which leaves its mean as it was.
    """
    odds, so_far = _odds(log), np.arange(1, 1 + len(rewards))
    spreads = np.full(len(rewards), _FIRST_SPREAD)
    if log.is_whole:
        # An arm that is too rare ever to be played adds nothing to the spread that is seen.
        chances = np.maximum(log.least, 1 / so_far.clip(100)[:, None])
        spreads = np.sum(log.target**2 / chances, axis=1, where=log.least > 0).clip(0.5)
    total = (so_far if anytime else len(rewards)) * _variances(log.weights * rewards, spreads)
    needed = np.maximum.accumulate(np.r_[0, (odds * predictions).max(axis=1)[:-1]])
    depths = np.minimum(_DEPTH * np.sqrt(total), needed)
    ceilings = np.divide(depths[:, None], odds, out=np.ones(odds.shape), where=odds > 0)
    values = scores(log, rewards, np.minimum(predictions, ceilings, out=ceilings))
    return Scores(values, depths, 1 / _variances(values, spreads))


def _odds(log: Log) -> Table:
    """Returns the most that a prediction of 1 can take from a score, if its arm is played."""
    losses = log.target * (1 - log.least)
    return np.divide(losses, log.least, out=losses, where=log.least > 0)


def _variances(values: Column, spreads: Column) -> Column:
    """Forecasts each variance from earlier rounds, as a multiple of the weights' `spreads`."""
    squares, expected = (
        (values - recent_mean(values, 0.5)) ** 2,
        recent_mean(spreads, _FIRST_SPREAD),
    )
    prior = _PRIOR_PLAYS * expected**2
    return expected * (0.25 * prior + _sums_before(squares)) / (prior + _sums_before(spreads))
