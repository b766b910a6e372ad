r"""Bounds on a whole class's DEC that hold at every reference, mixtures of models included.

By the minimax theorem the adversary may move first, with a weight :math:`\nu_b` and a model for
each arm b. Each bound answers that by playing and recommending :math:`\nu` itself, which is
posterior sampling. So it holds for both regret and PAC learning. No reference is nearer to the
adversary's models than their own centre is.
"""

import math

import numpy as np
from jaxtyping import Float

_EPS = math.ulp(1)
_MAX_STEPS = 100
_CLOSE_ENOUGH = 1e-4  # every step gives a valid bound, so this only saves time


def box_worst_case(arms: int, gamma: float, hellinger: bool) -> tuple[float, float]:
    r"""Returns the worst case over all Bernoulli bandits, and the common mean that attains it.

    An arm of weight v adds :math:`\phi(v)`, the most of :math:`v (1 - v) (u - d)` less
    :math:`\gamma v` times the spread of its mean, which is u with chance v and d otherwise. That is
    concave in v, so equal weights are the worst, and by symmetry the learner has no better answer.

    Under Hellinger distance, :math:`\phi(v)` is the least over :math:`k \ge 2 \gamma` of
    :math:`v (1 - v) (\sqrt{1 + k^2 v^2} - k v) + v (k - 2 \gamma)^2 / (2 k)`, each concave in v.
    """
    share, price = 1 / arms, gamma / arms
    if not hellinger:
        distance = min(1 / (2 * price), 1)
        return (1 - share) * distance * (1 - price * distance) * (1 + 16 * _EPS), share
    slope = 2 * price
    for _ in range(_MAX_STEPS):
        angle = math.atan2(1, slope)  # between the roots of the two laws
        slope = 2 * price / math.sqrt(1 - 4 * share * (1 - share) * math.sin(angle / 2) ** 2)
    excess = (slope - 2 * price) + 2 * _EPS * price
    value = (1 - share) / (math.hypot(1, slope) + slope) + arms * excess * (excess / (2 * slope))
    turn = math.atan2(share * math.sin(angle), 1 - share + share * math.cos(angle))
    return value * (1 + 16 * _EPS), math.sin(math.pi / 4 - angle / 2 + turn) ** 2


def dimension_bound(features: Float[np.ndarray, "arms d"]) -> float:
    r"""Bounds 4 gamma times the DEC of a free theta by :math:`d - 1 + \rho^2`, and by K - 1.

    Posterior sampling pays :math:`d - \bar x^\top V^{-1} \bar x` at most, and the last term is at
    least :math:`1 - \rho^2` if some theta puts every mean within :math:`\rho` of one. Lawson's
    reweighted least squares looks for that theta.
    """
    arms, dimension = features.shape
    if dimension >= arms or not dimension:
        return min(arms - 1, dimension)
    largest = abs(features).max(axis=0)
    scaled, weights, distance = features / np.where(largest > 0, largest, 1), np.ones(arms), 1.0
    for _ in range(_MAX_STEPS):
        roots = np.sqrt(weights / weights.sum())
        theta = np.linalg.lstsq(roots[:, None] * scaled, roots)[0]
        misses = abs(1 - scaled @ theta)
        rounding = (dimension + 4) * _EPS * (1 + abs(scaled) @ abs(theta))
        distance, weights = min(distance, (misses + rounding).max()), roots**2 * misses
        if distance**2 - weights @ misses <= _CLOSE_ENOUGH**2 or not weights.any():
            break
    return (dimension - 1 + distance**2) * (1 + 8 * _EPS)


def effective_dimension_bound(
    features: Float[np.ndarray, "arms d"], gamma: float, radius: float
) -> float:
    r"""Bounds the DEC of the thetas of norm at most R, for any matrix B and centre c, by

    .. math:: \|B\|_F^2 / (4 \gamma) + R \max_k \|(I - B) (x_k - c)\|.

    With C the covariance of the features, posterior sampling pays at most
    :math:`\lambda R^2 + \mathrm{tr}\, C (\gamma C + \lambda)^{-1} / 4` for every :math:`\lambda`.
    The bound is the dual of that, and is least at :math:`B = \gamma C (\gamma C + \lambda)^{-1}`
    for the adversary's best weights. Multiplicative updates look for those.
    """
    arms, dimension = features.shape
    weights, best = np.full(arms, 1 / arms), math.inf
    ridge = _lengths(features - weights @ features).max() / (2 * radius)
    for _ in range(_MAX_STEPS):
        centred = features - weights @ features
        _, sizes, axes = np.linalg.svd(np.sqrt(weights)[:, None] * centred, full_matrices=False)
        shares = gamma * sizes**2 / np.maximum(gamma * sizes**2 + ridge, math.ulp(0))
        left = _lengths(centred - (centred @ axes.T * shares) @ axes)
        rounding = (dimension + len(axes) + 8) * _EPS
        errors = rounding * _lengths(
            abs(centred) + (abs(centred) @ abs(axes.T) * shares) @ abs(axes)
        )
        # The axes are orthonormal only up to rounding.
        skew = 1 + np.linalg.norm(axes @ axes.T - np.eye(len(axes))) + len(axes) * rounding
        bound = skew**2 * (shares @ shares) / (4 * gamma) + radius * (left + errors).max()
        best, typical = min(best, bound * (1 + 2 * rounding)), _lengths(np.sqrt(weights) * left)
        unsettled = radius * (left.max() - typical + abs(typical - 2 * radius * ridge))
        if not typical or unsettled <= _CLOSE_ENOUGH * best:
            break
        weights, ridge = weights * left / (weights @ left), typical / (2 * radius)
    return float(best)


def _lengths(vectors: Float[np.ndarray, "*batch d"]) -> Float[np.ndarray, " *batch"]:
    return np.hypot.reduce(abs(vectors), axis=-1)
