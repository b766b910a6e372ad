"""The regret certificates of all Bernoulli bandits, and of all linear bandits.

Each maximum is over the whole class, so it holds for every truth and whatever the learner drew. If
arm b is the best one, the regret is linear in the means, so each b has a convex problem.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from jaxdec.models.hedges import FLAT_WEIGHT, WIDENING
from jaxdec.models.plausible.base import Certifier, Rows, slices

# The dual's multiplier is sought between exp(-this) and exp(this), by so many halvings.
_LOG_RANGE = 40
_HALVINGS = 36
_TINY = np.finfo(float).tiny
# A direction counts as unseen if the pulled arms reach less far than this, in units of the arms'
# own spread. It counts as one that matters if the run's regret leans on it by more than rounding.
_MIN_REACH = 1e-7
_ROUNDING = 1e-11


def _hedged(own: np.ndarray, flat: np.ndarray) -> np.ndarray:
    """Returns the log evidence under a prior and its hedge, from that under each."""
    return np.logaddexp(np.log1p(-FLAT_WEIGHT) + own, np.log(FLAT_WEIGHT) + flat)


@dataclass(frozen=True, eq=False)
class BetaCertifier(Certifier):
    alpha: Float[np.ndarray, " arms"]
    beta: Float[np.ndarray, " arms"]

    kind = "beta_bernoulli"

    @property
    def policies(self) -> int:
        return len(self.alpha)

    def largest_regrets(
        self, shares: Rows, counts: Rows, delta: float
    ) -> Float[np.ndarray, " runs"]:
        from scipy.special import betaln

        wins, losses = counts[:, 0::2], counts[:, 1::2]
        own = betaln(self.alpha + wins, self.beta + losses) - betaln(self.alpha, self.beta)
        # Under a very sharp prior those two logarithms are large, so their difference is rounded.
        strength = self.alpha + self.beta
        own -= 16 * np.finfo(float).eps * strength * np.log1p(strength)
        bars = _hedged(own.sum(axis=1), betaln(1 + wins, 1 + losses).sum(axis=1)) + np.log(delta)
        bounds = np.zeros(shares.shape)
        for some in slices(bounds.size, self.policies):
            run, best = np.divmod(np.arange(*some.indices(bounds.size)), self.policies)
            slopes = _slopes(shares[run], best)
            bounds[run, best] = _largest_on_coins(slopes, wins[run], losses[run], bars[run])
        return bounds.max(axis=1).clip(0)


def _slopes(shares: Rows, best: np.ndarray) -> Rows:
    """Returns what multiplies each mean in the regret, if `best` is the best arm of each row."""
    is_best = np.arange(shares.shape[1]) == best[:, None]
    others = np.where(is_best, 0, shares)
    return is_best * others.sum(axis=1, keepdims=True) - others


def _largest_on_coins(slopes: Rows, wins: Rows, losses: Rows, bars: np.ndarray) -> np.ndarray:
    """Bounds `slopes . means` over the means whose log-likelihood reaches `bars`.

    By weak duality every multiplier gives an upper bound, and bisection finds the least.
    """
    from scipy.special import xlogy

    # Where the slope is positive, wins and losses change places, and so do the ends of [0, 1].
    wins, losses = np.where(slopes > 0, losses, wins), np.where(slopes > 0, wins, losses)
    plays, top = wins + losses, slopes.clip(0).sum(axis=1)
    bounds, logs, step = top, np.zeros(len(top)), float(_LOG_RANGE)
    for _ in range(_HALVINGS):
        pull = abs(slopes) * np.exp(-logs)[:, None]
        root = np.sqrt((plays - pull) ** 2 + 4 * pull * losses)
        # The best means, and one less them. Each is written so that no small number is lost.
        total, lead = (plays + pull + root).clip(_TINY), wins - losses - pull
        rest = np.where(lead > 0, 4 * wins * losses / (root + abs(lead)).clip(_TINY), root - lead)
        means, complements = 2 * wins / total, rest / total
        fits = xlogy(wins, means.clip(_TINY)) + xlogy(losses, complements.clip(_TINY))
        spare = fits.sum(axis=1) - bars
        bounds = np.minimum(bounds, top - (abs(slopes) * means).sum(axis=1) + np.exp(logs) * spare)
        step /= 2
        logs = logs - np.where(spare > 0, step, -step)
    return bounds


@dataclass(frozen=True, eq=False)
class LinearCertifier(Certifier):
    """The plausible means form an ellipsoid, which is endless along what no pulled arm shows."""

    features: Float[np.ndarray, "arms d"]
    mean: Float[np.ndarray, " d"]
    root: Float[np.ndarray, "d d"]
    sigma: float

    kind = "linear_gaussian"

    @property
    def policies(self) -> int:
        return len(self.features)

    def largest_regrets(
        self, shares: Rows, counts: Rows, delta: float
    ) -> Float[np.ndarray, " runs"]:
        # In an orthonormal basis of the possible means, the features' units do not matter.
        lengths = np.linalg.norm(self.features, axis=0)
        basis, spread, _ = _svd(self.features / np.where(lengths > 0, lengths, 1))
        basis = basis[:, spread > max(self.features.shape) * np.finfo(float).eps * spread[0]]
        bounds = np.zeros(len(shares))
        for runs in slices(len(shares) if basis.size else 0, self.features.size):
            bounds[runs] = self._largest(basis, shares[runs], counts[runs], delta)
        return bounds

    def _largest(self, basis: Rows, shares: Rows, counts: Rows, delta: float) -> np.ndarray:
        plays, totals, centre = counts[:, 0::2], counts[:, 1::2], self.features @ self.mean
        weights = np.sqrt(plays)[..., None] / self.sigma
        scores = weights[..., 0] * (totals / plays.clip(1) - centre)
        _, reach, directions = _svd((plays > 0)[..., None] * basis)
        is_seen = reach > _MIN_REACH
        # Each arm's coordinates along the directions, and then less their mean under the shares.
        arms = basis @ directions.mT
        slopes = shares.sum(axis=1)[:, None, None] * arms - shares[:, None] @ arms
        unseen = abs(slopes * ~is_seen[:, None]).max(axis=(1, 2)) > _ROUNDING * shares.sum(axis=1)
        inverse = np.linalg.pinv(design := weights * arms * is_seen[:, None], rtol=1e-15)
        fitted = inverse @ scores[..., None]
        residual = ((scores - (design @ fitted)[..., 0]) ** 2).sum(axis=1)
        evidence = _hedged(*_log_evidences(weights * (self.features @ self.root), scores))
        radius = np.sqrt((-2 * (evidence + np.log(delta)) - residual).clip(0))
        at_fit = (slopes @ fitted)[..., 0] + shares.sum(axis=1)[:, None] * centre
        at_fit -= (shares @ centre)[:, None]
        widths = np.linalg.norm(slopes @ np.linalg.qr(inverse.mT).R.mT, axis=2)
        return np.where(unseen, np.inf, (at_fit + radius[:, None] * widths).max(axis=1).clip(0))


def _log_evidences(design: Float[np.ndarray, "runs arms d"], scores: Rows) -> list[np.ndarray]:
    """Returns the scores' log density, up to a constant, under the prior and under its hedge.

    The scores are `design` times a standard normal vector, plus standard normal noise.
    """
    left, spread, _ = _svd(design)
    along = (scores[:, None] @ left)[:, 0]
    across = ((scores - (left @ along[..., None])[..., 0]) ** 2).sum(axis=1)
    variances = (1 + widening * spread**2 for widening in (1, WIDENING))
    return [-(across + (along**2 / each + np.log(each)).sum(axis=1)) / 2 for each in variances]


def _svd(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return np.linalg.svd(matrices, full_matrices=False)
