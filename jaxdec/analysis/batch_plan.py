"""Planning the next batch of trials on a Bernoulli bandit.

An arm's n trials teach `stake * n / (n + weight)`, where `weight` is its posterior's alpha + beta.
The fraction is the share of the variance of its rate that those trials are expected to remove.
"""

import zlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxdec.analysis.best_arm import TOLERANCE, best_arm
from jaxdec.core import checks
from jaxdec.models.continuous.base import ContinuousClass
from jaxdec.models.continuous.beta import BetaBernoulli
from jaxdec.objectives.dec import REGRET
from jaxdec.objectives.goals.base import Goal, checked_goal

# With less doubt than this about the best arm, the quadrature cannot rank its rivals.
_MIN_DOUBT = 10 * TOLERANCE
# Takes the place of zero in what is divided by, or has its logarithm taken.
_TINY = 1e-60

# The range of the logarithm of the price that `least_ratio` adds to each arm's gap.
_LOG_PRICES = (-400.0, 400.0)


@dataclass(frozen=True, eq=False)
class BatchPlan:
    """How to split a batch, and what is known of the arms, as `plan_batch` returns it.

    Attributes:
        allocation: The trials to give each arm, [arms]. They sum to the batch.
        mean: Each arm's posterior mean, [arms]. It is exact.
        chance_best: Each arm's posterior chance of having the highest rate, [arms], by quadrature.
        simple_regret: The posterior mean of the best arm's rate, less the largest `mean`, by
            quadrature. It is the expected loss on each trial, if you stop now and keep that arm.
        error: An estimate of the quadrature's absolute error, summed over the arms. It is at most
            1e-8, or there was a `ConvergenceWarning`.

    Example:
        >>> import jaxdec as jd
        >>> plan = jd.plan_batch(jd.models.beta_bernoulli([2, 1], [1, 1]), 10)
        >>> print(plan.chance_best.round(4), round(plan.simple_regret, 4))
        [0.6667 0.3333] 0.0833
    """

    allocation: Int[np.ndarray, " arms"]
    mean: Float[np.ndarray, " arms"]
    chance_best: Float[np.ndarray, " arms"]
    simple_regret: float
    error: float


def plan_batch(models: ContinuousClass, batch: int, *, goal: Goal = REGRET) -> BatchPlan:
    r"""Splits the next batch of trials among the arms of a Bernoulli bandit.

    Let :math:`c_k` be the covariance of arm :math:`k`'s rate with the event that it is the best,
    and :math:`\Delta_k` the expected regret of one trial of it. A split :math:`n` has

    .. math::

        \mathrm{regret}(n) = \sum_k n_k \Delta_k, \qquad
        \mathrm{information}(n) = \sum_k c_k \frac{n_k}{n_k + \alpha_k + \beta_k}.

    For earning, the plan minimises the squared regret over the information. That adapts to a batch
    Russo and Van Roy's "Learning to Optimize via Information-Directed Sampling". For finding the
    best arm, it maximises the information. It is a heuristic with measured results, and no bound.

    The split is rounded by the largest remainders, but a share of less than one trial is the chance
    of one, so that no arm is dropped for good. The counts seed that draw, so the same counts give
    the same plan. Identical arms get trials within one of each other, and the arms' order matters
    only among those. Nothing is compiled.

    Args:
        models: A `beta_bernoulli`, whose alpha and beta include the counts so far.
        batch: The number of trials to split, from 1 to 2**31 - 1.
        goal: `Regret()` to earn during the experiment, or `PAC()` to find the best arm.

    Returns:
        The split, with each arm's posterior mean and chance of being best.

    Example:
        >>> import jaxdec as jd
        >>> arms = jd.models.beta_bernoulli(alpha=[10, 8, 3], beta=[220, 200, 180])
        >>> print(jd.plan_batch(arms, 1000).allocation)
        [886 114   0]
        >>> print(jd.plan_batch(arms, 1000, goal=jd.goals.PAC()).allocation)
        [468 482  50]
    """
    checks.instance("models", models, BetaBernoulli, "a class from jd.models.beta_bernoulli")
    assert isinstance(models, BetaBernoulli)
    batch = checks.integer("batch", batch, least=1)
    if not checked_goal(goal).scores_value_gaps():
        raise ValueError(
            f"goal is {type(goal).__name__}, but a batch is planned only for jd.goals.Regret() or "
            "jd.goals.PAC()."
        )
    # Sorting the arms into kinds makes the arithmetic the same in whatever order they come.
    pairs = np.column_stack([models.alpha, models.beta]).astype(float)
    kinds, kind_of, copies = np.unique(pairs, axis=0, return_inverse=True, return_counts=True)
    alpha, beta = kinds.T
    chance, covariance, error = best_arm(alpha, beta, copies)
    weight = alpha + beta
    mean = alpha / weight
    gaps = mean.max() - mean
    simple_regret = max(float(copies @ (covariance - chance * gaps)), 0.0)

    settled = chance.max() > 1 - _MIN_DOUBT
    stake = _remote_stakes(alpha, beta, copies, int(chance.argmax())) if settled else covariance
    arms = _Arms(stake.clip(min=_TINY), weight, copies)
    if goal.separate_output:
        trials = arms.most_informative(batch)
    elif settled:
        trials = batch * chance.round()
    else:
        trials = arms.least_ratio(gaps, max(simple_regret, _TINY), batch)
    # Each batch changes the counts, so the next one is rounded afresh.
    seed = zlib.crc32(np.sort(pairs.round().astype("<i8"), axis=0).tobytes())
    allocation = rounded(trials[kind_of], kind_of, batch, seed)
    return BatchPlan(allocation, mean[kind_of], chance[kind_of], simple_regret, error)


def _remote_stakes(
    alpha: Float[np.ndarray, " kinds"],
    beta: Float[np.ndarray, " kinds"],
    copies: Int[np.ndarray, " kinds"],
    leader: int,
) -> Float[np.ndarray, " kinds"]:
    """Returns the covariances up to a common factor, where one arm is all but surely the best.

    Each rival then meets the leader alone, and both rates are taken to be normal.
    """
    if len(alpha) == 1:
        return np.ones(1)
    weight = alpha + beta
    mean, variance = alpha / weight, alpha * beta / (weight**2 * (weight + 1))
    spread = variance + variance[leader]
    log_tie = -((mean - mean[leader]) ** 2 / spread + np.log(spread)) / 2
    log_tie[leader] = -np.inf
    tie = np.exp(log_tie - log_tie.max())
    tie[leader] = copies @ tie
    return variance * tie


class _Arms(NamedTuple):
    """Kinds of arm, each standing for `copies` identical ones. A split is for one of each kind."""

    stake: Float[np.ndarray, " kinds"]
    weight: Float[np.ndarray, " kinds"]
    copies: Int[np.ndarray, " kinds"]

    def most_informative(self, batch: int) -> Float[np.ndarray, " kinds"]:
        """Returns the split that teaches the most."""
        return self._filled(np.ones(len(self.stake)), batch)[0]

    def least_ratio(
        self, gaps: Float[np.ndarray, " kinds"], floor: float, batch: int
    ) -> Float[np.ndarray, " kinds"]:
        """Returns the split with the least squared regret for each unit of information.

        A trial's expected regret is `floor` plus its arm's gap, and the least gap is zero. The
        ratio is convex, and is least where gamma is half the regret over the information.
        """
        from scipy.optimize import brentq

        def excess(log_price: float) -> float:
            trials, gamma = self._filled(gaps + np.exp(log_price), batch)
            regret = self.copies @ (trials * (floor + gaps))
            information = self.copies @ (self.stake * trials / (trials + self.weight))
            return np.log(2 * gamma * information / regret)

        log_price = brentq(excess, *_LOG_PRICES, xtol=1e-12)
        return self._filled(gaps + np.exp(log_price), batch)[0]

    def _filled(
        self, costs: Float[np.ndarray, " kinds"], batch: int
    ) -> tuple[Float[np.ndarray, " kinds"], float]:
        """Returns the split of `batch` that minimises cost - gamma * information, and that gamma.

        As the root of gamma rises past an arm's threshold, its trials grow in a straight line.
        """
        slopes = np.sqrt(self.stake * self.weight / costs)
        thresholds = self.weight / slopes
        order = np.argsort(thresholds)
        # Measured from the first, so that a small batch is not lost beside large weights.
        heights, widths = thresholds - thresholds[order[0]], (self.copies * slopes)[order]
        level = np.min((batch + np.cumsum(widths * heights[order])) / np.cumsum(widths))
        trials = slopes * (level - heights).clip(min=0)
        return trials * (batch / (self.copies @ trials)), (thresholds[order[0]] + level) ** 2


def rounded(
    trials: Float[np.ndarray, " arms"], ranks: Int[np.ndarray, " arms"], batch: int, seed: int
) -> Int[np.ndarray, " arms"]:
    """Rounds trials that sum to `batch` by the largest remainders. Ties go to the lowest rank.

    That would give a share of less than one trial none in any batch, and so drop its arm for good.
    Such a share is therefore the chance of one trial, by systematic sampling in the order of rank.
    """
    whole, order = np.floor(trials).astype(np.int64), np.argsort(ranks, kind="stable")
    small, large = order[whole[order] == 0], order[whole[order] > 0]
    remainders, spare = trials - whole, batch - whole.sum()
    ends = np.cumsum(remainders[small])
    points = np.random.default_rng(seed).random() + np.arange(spare)
    # A point past the small shares is a trial for the large ones, if there are any.
    chosen = np.searchsorted(ends if len(large) else ends[:-1], points, side="right")
    np.add.at(whole, small[chosen[chosen < len(small)]], 1)
    whole[large[np.argsort(-remainders[large], kind="stable")][: batch - whole.sum()]] += 1
    return whole
