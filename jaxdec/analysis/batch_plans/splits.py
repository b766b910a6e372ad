"""Splitting a batch among arms whose information has diminishing returns.

An arm's n trials teach `stake * n / (n + weight)`, where `weight` is its posterior's alpha + beta.
The fraction is the share of the variance of its rate that those trials are expected to remove.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

# The range of the logarithm of the price that `least_ratio` adds to each arm's gap.
_LOG_PRICES = (-400.0, 400.0)


class Arms(NamedTuple):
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
