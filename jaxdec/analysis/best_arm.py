"""Which of several independent Beta variables is the largest, by adaptive quadrature.

The integrals run over the log odds, where every Beta density is smooth and log-concave. Each panel
holds a Chebyshev interpolant, whose running integral gives the distribution functions too.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.polynomial import chebyshev

from jaxdec.core import checks
from jaxdec.core.warnings import ConvergenceWarning, warn

TOLERANCE = 1e-8
_MAX_PASSES = 60
# A log-concave law has less than exp(-_DROP) of its mass past where its log density has fallen so.
_DROP = 36
# The multiples of a first step at which that fall is looked for.
_DOUBLINGS = 2.0 ** np.arange(26)
# Keeps the logarithm of a distribution function finite.
_MIN_MASS = 1e-14
# For the estimate of memory: the arrays that have an entry for each arm and point.
_ARRAYS_HELD = 8

_NODES = chebyshev.chebpts2(21)
_TO_SERIES = np.linalg.inv(chebyshev.chebvander(_NODES, len(_NODES) - 1))
# From the values at the nodes, to the integrals from each node up to 1.
_TO_TAILS = -chebyshev.chebval(_NODES, chebyshev.chebint(_TO_SERIES, lbnd=1))
_TO_LAST_TERMS = _TO_SERIES[-2:].T


class BestArm(NamedTuple):
    """What the posterior says of the best arm.

    Attributes:
        chance: Each arm's chance of being the best.
        covariance: The covariance of each arm's rate with the event that it is the best.
        error: An estimate of the total absolute error in both.
    """

    chance: Float[np.ndarray, " kinds"]
    covariance: Float[np.ndarray, " kinds"]
    error: float


def best_arm(
    alpha: Float[np.ndarray, " kinds"],
    beta: Float[np.ndarray, " kinds"],
    copies: Int[np.ndarray, " kinds"],
) -> BestArm:
    """Returns the results for one arm of each kind, of which there are `copies` identical arms."""
    lows, highs = _supports(alpha, beta)
    start = lows.max()
    contends = highs > start
    # Every arm's support begins before `start`, so one that reaches further is also wider.
    spans = (highs - lows)[contends].min() / 6, highs.max() - start
    offsets = np.geomspace(*spans, 2 + int(2 * np.log2(spans[1] / spans[0])))
    edges = start + np.concatenate([[0, spans[0] / 2], offsets])
    for _ in range(_MAX_PASSES):
        chances, covariances, errors = _integrals(
            alpha[contends], beta[contends], copies[contends], edges
        )
        total = copies[contends] @ chances
        error = float(max(errors.sum(), abs(total - 1)))
        coarse = errors > TOLERANCE / len(errors)
        if error <= TOLERANCE or not coarse.any():
            break
        edges = np.union1d(edges, (edges[:-1] + edges[1:])[coarse] / 2)
    if error > TOLERANCE:
        warn(
            f"The chances of being best may be off by {error:.1g}, and not {TOLERANCE:g} as usual.",
            ConvergenceWarning,
        )
    chance, covariance = np.zeros((2, len(alpha)))
    chance[contends], covariance[contends] = chances / total, covariances.clip(min=0)
    return BestArm(chance, covariance, error)


def _integrals(
    alpha: Float[np.ndarray, " kinds"],
    beta: Float[np.ndarray, " kinds"],
    copies: Int[np.ndarray, " kinds"],
    edges: Float[np.ndarray, " panels+1"],
) -> tuple[Float[np.ndarray, " kinds"], Float[np.ndarray, " kinds"], Float[np.ndarray, " panels"]]:
    """Returns the chances, the covariances, and each panel's estimated error."""
    halves = np.diff(edges) / 2
    points = edges[:-1, None] + halves[:, None] * (1 + _NODES)
    checks.memory(
        f"Comparing {len(alpha):,} arms with different counts",
        8.0 * _ARRAYS_HELD * len(alpha) * points.size,
        "Plan for fewer arms.",
    )
    offsets = points.ravel() - np.log(alpha / beta)[:, None]
    log_density = _log_peak(alpha, beta)[:, None] - _fall(alpha, beta, offsets)
    density = np.exp(log_density.clip(min=-200)).reshape(len(alpha), *points.shape)
    above = density @ _TO_TAILS * halves[:, None]
    above[:, :-1] += np.cumsum(above[:, :0:-1, :1], axis=1)[:, ::-1]
    log_below = np.log1p(-above.clip(0, 1 - _MIN_MASS))
    others_below = np.exp(np.tensordot(copies, log_below, 1) - log_below)
    winning = density * others_below
    # By parts, the covariance is the integral of the arm's density times that of its best rival,
    # over alpha + beta. No terms of opposite signs then cancel.
    meeting = (np.tensordot(copies, winning, 1) - winning) * density * np.exp(-log_below)
    meeting /= (alpha + beta)[:, None, None]
    # An error in one arm's distribution function counts only where the others lie below.
    roughness = _roughness(density) * others_below[..., -1]
    roughness += _roughness(winning) + _roughness(meeting)
    weights = _TO_TAILS[:, 0]
    return winning @ weights @ halves, meeting @ weights @ halves, copies @ roughness * halves


def _roughness(
    values: Float[np.ndarray, "kinds panels nodes"],
) -> Float[np.ndarray, "kinds panels"]:
    """Returns the size of each interpolant's last terms, which estimates its error."""
    return np.abs(values @ _TO_LAST_TERMS).sum(axis=-1)


def _supports(
    alpha: Float[np.ndarray, " kinds"], beta: Float[np.ndarray, " kinds"]
) -> tuple[Float[np.ndarray, " kinds"], Float[np.ndarray, " kinds"]]:
    """Returns log odds below and above which each arm has next to no mass."""
    deviation = np.sqrt(1 / alpha + 1 / beta)
    steps = np.minimum(9 * deviation, 2)[:, None] * _DOUBLINGS
    down, up = (
        np.where(_fall(alpha, beta, side * steps) >= _DROP, steps, np.inf).min(axis=1)
        for side in (-1, 1)
    )
    mode = np.log(alpha / beta)
    return mode - down, mode + up


def _fall(
    alpha: Float[np.ndarray, " kinds"],
    beta: Float[np.ndarray, " kinds"],
    offsets: Float[np.ndarray, "kinds points"],
) -> Float[np.ndarray, "kinds points"]:
    """Returns how far the log density lies below its peak, at these offsets from the mode.

    The textbook formula would subtract numbers as large as the counts.
    """
    rarer, total = np.minimum(alpha, beta)[:, None], (alpha + beta)[:, None]
    offsets = np.where(alpha <= beta, 1, -1)[:, None] * offsets
    near = offsets.clip(-200, 200)  # past this the logarithm below is a straight line
    growth = np.log1p(rarer / total * np.expm1(near)) + (offsets - near).clip(min=0)
    return total * growth - rarer * offsets


def _log_peak(
    alpha: Float[np.ndarray, " kinds"], beta: Float[np.ndarray, " kinds"]
) -> Float[np.ndarray, " kinds"]:
    from scipy.special import gammaln

    counts = np.stack([alpha + beta, alpha, beta])
    stirling = (counts - 0.5) * np.log(counts) - counts + np.log(2 * np.pi) / 2
    series = 1 / (12 * counts) - 1 / (360 * counts**3) + 1 / (1260 * counts**5)
    total, *parts = np.where(counts < 40, gammaln(counts) - stirling, series)
    return np.log(alpha * beta / (2 * np.pi * (alpha + beta))) / 2 + total - sum(parts)
