"""Each round's estimate of a target's value, and the bets that turn these scores into a bound."""

import numpy as np
from jaxtyping import Float, Int

from jaxdec.analysis.off_policy.betting import Gambler, Scores, recent_mean, sums_before
from jaxdec.analysis.off_policy.logs import Log

Column = Float[np.ndarray, " rounds"]
Table = Float[np.ndarray, "rounds columns"]

# The parts of the risk that are kept for a log that stops playing the target, and for one that
# always misses part of it.
_EARLY_RESERVE, _PARTIAL_RESERVE = 0.2, 0.05
# A score may fall this many deviations of the scores' total below zero. More would cap the stakes.
_DEPTH = 0.15
# A guess of the mean squared weight, for want of a logged distribution.
_FIRST_SPREAD = 4.0
# The first guess of a variance counts for this many plays of the target.
_PRIOR_PLAYS = 16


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
    return (first + sums_before(counts * rewards[:, None])) / (1 + sums_before(counts))


def _sums_before_by_arm(values: Table, arms: Int[np.ndarray, " rounds"] | None) -> Table:
    """Returns each round's sums over the earlier rounds that have the same arm."""
    if arms is None:
        return sums_before(values)
    order, sums = np.argsort(arms, kind="stable"), np.empty(values.shape)
    for rounds in np.split(order, np.flatnonzero(np.diff(arms[order])) + 1):
        sums[rounds] = sums_before(values[rounds])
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
    plays = 1 + sums_before(shares)
    # The best prediction is the bound itself, which lies below the mean. A higher one caps stakes.
    predictions = (predictions - 0.5 / np.sqrt(plays)[:, None]).clip(0)
    values = scores(log, rewards, predictions)
    means = (0.5 + sums_before(shares * values)) / plays
    squares = 0.25 * _PRIOR_PLAYS + sums_before((shares * (values - means)) ** 2)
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
    return expected * (0.25 * prior + sums_before(squares)) / (prior + sums_before(spreads))
