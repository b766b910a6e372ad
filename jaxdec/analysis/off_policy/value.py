"""A policy's value, estimated from the log of another."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from jaxdec.analysis.off_policy.betting import (
    Column,
    gamblers,
    lower_bound,
    recent_mean,
    running_means,
    scores,
)
from jaxdec.analysis.off_policy.logs import Log, lined_up
from jaxdec.core import checks

_METHODS = ("doubly_robust", "inverse_propensity")
# An estimate is withheld if missing arms could move it by more than this part of the interval.
_TOLERATED_BIAS = 0.1
# Fewer effective rounds than this say too little for an estimate.
_MIN_ROUNDS = 10
# Cochran's rule for the normal approximation, that n exceed 25 times the squared skewness.
_MAX_SKEWNESS = 0.2


@dataclass(frozen=True)
class OffPolicyValue:
    """A policy's mean reward in one round, as `jd.off_policy_value` estimates it from a log.

    Attributes:
        estimate: The point estimate. It is within `reward_range`, but may lie outside the interval
            when a few weights are large. It is None if the log misses too much of the target for
            an estimate to be fair.
        lower: The lower end of the confidence interval.
        upper: Its upper end.
        confidence: The probability with which the interval covers the value.
        guarantee: `"finite-sample"` or `"anytime"` if that probability is proved, and
            `"asymptotic"` if it is an approximation.
        unsupported: The share of the target's choices that the log had next to no chance of making.
            Without whole distributions it is an estimate, and a small share may go unnoticed.
        effective_rounds: About how many rounds of the target itself would tell as much.

    Example:
        The log never had a chance of playing arm 1.

        >>> import jaxdec as jd
        >>> value = jd.off_policy_value(1, [0, 0, 0], [1, 0, 1], [[1, 0]] * 3)
        >>> value.estimate, value.lower, value.upper, value.unsupported
        (None, 0.0, 1.0, 1.0)
    """

    estimate: float | None
    lower: float
    upper: float
    confidence: float
    guarantee: str
    unsupported: float
    effective_rounds: float


def off_policy_value(
    target: ArrayLike,
    played: ArrayLike,
    rewards: ArrayLike,
    probabilities: ArrayLike,
    *,
    method: str = "doubly_robust",
    predictions: ArrayLike | None = None,
    reward_range: ArrayLike | None = (0, 1),
    confidence: float = 0.95,
    contextual: bool = True,
    floor: float = 0.0,
    anytime: bool = False,
) -> OffPolicyValue:
    """Estimates a policy's mean reward from the log of another, with a confidence interval.

    The logging policy may learn, and its probabilities may shrink or vanish. For bounded rewards
    the interval is valid in finite samples, and allows for any reward on an arm that had no chance.
    Order the rounds by the time of their decisions, whenever their rewards came. The target must be
    chosen without looking at the log, and its value must not change with time.

    Pandas arguments are lined up by their labels. If a table's header names the arms, `target` and
    `played` may use those names.

    Args:
        target: The policy to judge. It is one arm's number, or one distribution [arms]. A policy
            that sees contexts gives its arm [rounds] or distribution [rounds, arms] in each round.
        played: The arm that was played in each round, numbered from 0.
        rewards: The reward of each round.
        probabilities: The distribution that each arm was drawn from, [rounds, arms], or only the
            played arm's probability, [rounds]. The first gives tighter intervals.
        method: `"doubly_robust"` or `"inverse_propensity"`.
        predictions: Each arm's predicted reward, [arms] or [rounds, arms], for the doubly robust
            method. A round's may use its context and earlier rounds, but nothing later. Poor ones
            cost only width. The default is each arm's mean reward in the earlier rounds.
        reward_range: The least and greatest reward that is possible. Pass None for unbounded
            rewards, whose interval is only asymptotic.
        confidence: The least probability with which the interval covers the value.
        contextual: Whether a context may have affected both a round's probabilities and its reward.
            If not, pass False, and rounds in which the target was likelier count for more. That is
            often much tighter, but needs whole distributions.
        floor: A probability that every arm had in every round. Without whole distributions, the
            interval can use predictions only as far as this allows.
        anytime: Whether the interval must cover at all lengths of the log at once. Set it if the
            data decided when the log ended. It is wider.

    Returns:
        An `OffPolicyValue`, with an estimate and a confidence interval in the rewards' units.

    Raises:
        ValueError: If the arrays do not fit together, if a reward is outside `reward_range`, or if
            `played` contradicts `probabilities`. Also if the rewards are unbounded, and the log
            misses some of the target or rests on a few large rewards.

    Example:
        >>> import jaxdec as jd
        >>> import numpy as np
        >>> rng = np.random.default_rng(0)
        >>> played = rng.integers(2, size=1000)
        >>> rewards = rng.random(1000) < np.array([0.3, 0.7])[played]
        >>> value = jd.off_policy_value(1, played, rewards, np.full((1000, 2), 0.5))
        >>> value.lower < 0.7 < value.upper < value.lower + 0.1
        True
    """
    is_robust = checks.choice("method", method, _METHODS) == "doubly_robust"
    if predictions is not None and not is_robust:
        raise ValueError("predictions is given, but only method='doubly_robust' uses it.")
    target, played, rewards, probabilities, predictions = lined_up(
        target, played, rewards, probabilities, predictions
    )
    given = None if predictions is None else checks.array("predictions", predictions, "..., arms")
    log = Log.checked(
        target, played, probabilities, floor, None if given is None else given.shape[-1]
    )
    paid = checks.array("rewards", rewards, "rounds")
    checks.same_shape("rewards", paid, "played", log.played)
    confidence = float(checks.probability("confidence", checks.number("confidence", confidence)))
    scaled = not checks.flag("contextual", contextual)
    if scaled:
        _require_no_contexts(log)
    if checks.flag("anytime", anytime) and reward_range is None:
        raise ValueError("anytime is True, which needs bounded rewards. Give a reward_range.")
    low, high = (paid[0], paid[0] + 1) if reward_range is None else _range(reward_range, paid)

    if not is_robust:
        guesses = np.broadcast_to(0.0, log.target.shape)
    elif given is None:
        first = low if reward_range is None else (low + high) / 2
        guesses = running_means(log, paid, first, contextual=contextual)
    elif given.shape in ((len(paid), log.arms), (log.arms,)):
        guesses = log.in_columns(given)
    else:
        raise ValueError(
            f"predictions has shape {given.shape}, but must be {len(paid), log.arms} for these "
            "rounds and arms, or one row for all rounds."
        )

    values, emphasis = scores(log, paid, guesses), _emphasis(log, scaled, reward_range is None)
    effective, unreached = _effective_rounds(log, emphasis), log.unreached()
    unsupported, omitted = float(unreached.mean()), float(emphasis @ unreached)
    estimate = float(emphasis @ values)
    if reward_range is None:
        # Without whole distributions, any lack that shows may be an arm that had no chance at all.
        is_lacking = log.missing().any() or omitted > _TOLERATED_BIAS * log.is_whole
        if is_lacking or effective < _MIN_ROUNDS:
            raise ValueError(
                f"target is not covered by the log: {100 * unsupported:.3g}% of its choices had "
                f"next to no chance, and the rest amount to {effective:.3g} rounds. That is too "
                "little for unbounded rewards. Give a reward_range, or log more, with a floor."
            )
        ends = _normal_interval(log, paid, values, emphasis, effective, confidence)
        return OffPolicyValue(estimate, *ends, confidence, "asymptotic", unsupported, effective)

    unit, risk = high - low, (1 - confidence) / 2
    gains, predicted = (paid - low) / unit, ((guesses - low) / unit).clip(0, 1)
    below, above = (
        lower_bound(gamblers(log, side, is_robust * guess, risk, scaled=scaled, anytime=anytime))
        for side, guess in ((gains, predicted), (1 - gains, 1 - predicted))
    )
    # The ends cross only when one of them is wrong, and nothing says which.
    lower, upper = (low + unit * below, high - unit * above) if below + above <= 1 else (low, high)
    # An arm out of reach counts as its prediction, or as zero, which may lie outside the range.
    bias = omitted * (max(high, guesses.max()) - min(low, guesses.min()))
    is_thin = unsupported > _TOLERATED_BIAS and effective < _MIN_ROUNDS
    is_unfair = is_thin or bias > _TOLERATED_BIAS * (upper - lower)
    fair = None if is_unfair else min(max(estimate, low), high)
    guarantee = "anytime" if anytime else "finite-sample"
    return OffPolicyValue(fair, lower, upper, confidence, guarantee, unsupported, effective)


def _normal_interval(
    log: Log, rewards: Column, values: Column, emphasis: Column, effective: float, confidence: float
) -> tuple[float, float]:
    """Returns Student's interval from the scores in `values`, or refuses if it would not cover."""
    estimate, shares = float(emphasis @ values), emphasis * log.weights
    deviations, seen = emphasis * (values - estimate), rewards[shares > 0]
    # Uneven weights leave fewer effective rounds over which the rewards' skew averages out.
    skewness = _skewness(seen - seen.mean()) * np.sqrt(len(seen) / effective)
    if not np.ptp(seen) or abs(skewness) > _MAX_SKEWNESS:
        raise ValueError(
            f"target is not covered by the log: its {len(seen):,} rewards are all equal, or a few "
            "of them outweigh the rest, as with rare purchases. That says too little of unbounded "
            "rewards. Give a reward_range, or log more."
        )
    quantile = float(stdtrit(effective - 1, (1 + confidence) / 2))
    # A sample that missed the long tail also looks too precise. This is Edgeworth's correction.
    lean = _skewness(deviations) * (2 * quantile**2 + 1) / 6
    error = float(np.linalg.norm(deviations))
    below, above = quantile - min(lean, 0), quantile + max(lean, 0)
    return estimate - error * below, estimate + error * above


def _skewness(deviations: Column) -> float:
    """Returns that of the sum of independent terms, from each one's deviation from its mean."""
    return float(np.sum((deviations / (np.linalg.norm(deviations) or 1)) ** 3))


def _require_no_contexts(log: Log) -> None:
    if not log.is_whole:
        raise ValueError(
            "contextual is False, which needs each round's whole distribution. Give probabilities "
            "the shape [rounds, arms], or leave contextual out."
        )
    if np.ptp(log.target if log.chosen_arms is None else log.chosen_arms, axis=0).any():
        raise ValueError("contextual is False, but target changes with the round. Leave it out.")


def _range(reward_range: object, rewards: Column) -> tuple[float, float]:
    ends = checks.array("reward_range", reward_range)
    if ends.shape != (2,) or not 0 < float(ends[1]) - float(ends[0]) < np.inf:
        raise ValueError(f"reward_range is {reward_range!r:.60}, but must be (least, greatest).")
    low, high = map(float, ends)
    rule = f"reward_range is ({low:g}, {high:g}). Give the true range, or None if there is none"
    checks.entries("rewards", rewards, (rewards >= low) & (rewards <= high), rule)
    return low, high


def _emphasis(log: Log, scaled: bool, steadied: bool) -> Column:
    """Returns each round's share of the estimate, or zeros if no round supports the target.

    Shares in inverse proportion to the deviations give each round the same variance, which the
    normal approximation needs. They are Hadad, Hirshberg, Zhan, Wager and Athey's constant rate.
    """
    shares = np.ones(len(log.played))
    if scaled:
        shares = np.sqrt(log.precisions())
    elif steadied:
        precisions = log.precisions() if log.is_whole else np.zeros(len(shares))
        squares = np.divide(1, precisions, out=log.weights**2, where=precisions > 0)
        shares = recent_mean(squares, log.arms) ** -0.5
    return shares / (shares.sum() or 1)


def _effective_rounds(log: Log, emphasis: Column) -> float:
    """Returns Kish's effective sample size."""
    weights = emphasis * log.weights
    return float(weights.sum() ** 2 / (weights @ weights or 1))
