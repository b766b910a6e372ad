"""Choosing one Beta prior from the counts of many arms (empirical Bayes)."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

# A prior's weight is alpha + beta.
_MIN_WEIGHT = 0.1
_WEIGHTS_TRIED = 25
# The range in which the log odds of the prior's mean are sought.
_LOG_ODDS = (-30, 30)


class FittedPrior(NamedTuple):
    """Beta(`alpha`, `beta`), and the reason if it is not the maximum of the likelihood."""

    alpha: float
    beta: float
    caveat: str = ""


def fit_beta_prior(
    successes: Float[np.ndarray, " arms"], trials: Float[np.ndarray, " arms"]
) -> FittedPrior:
    """Returns the prior that maximises the beta-binomial likelihood of valid counts.

    Its weight, alpha + beta, is at least 0.1. Without spread among the arms the likelihood would
    raise the weight for ever, so the heaviest prior is Jeffreys's posterior from the pooled counts.
    """
    from scipy.optimize import minimize_scalar
    from scipy.special import betaln, expit

    if np.count_nonzero(trials > 1) < 2:
        raise ValueError("Fitting a prior needs two arms with at least two trials each.")
    failures = trials - successes
    pooled = float(successes.sum() + 0.5), float(failures.sum() + 0.5)
    if not successes.any() or not failures.any():
        lacking = "failures" if successes.any() else "successes"
        return FittedPrior(*pooled, f"The table has no {lacking}, so this pools all its trials.")

    def loss(log_odds: float, log_weight: float) -> float:
        alpha, beta = math.exp(log_weight) * expit([log_odds, -log_odds])
        return float(np.sum(betaln(alpha, beta) - betaln(alpha + successes, beta + failures)))

    def best_odds(log_weight: float) -> tuple[float, float]:
        """Returns the least loss at this weight, and the mean's log odds that attain it."""
        found = minimize_scalar(loss, bounds=_LOG_ODDS, args=(log_weight,), options={"xatol": 1e-8})
        return found.fun, found.x

    # The loss need not have one minimum along the weight, so a grid comes first.
    grid = np.linspace(math.log(_MIN_WEIGHT), math.log(sum(pooled)), _WEIGHTS_TRIED)
    best = int(np.argmin([best_odds(log_weight)[0] for log_weight in grid]))
    around = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
    log_weight = minimize_scalar(lambda tried: best_odds(tried)[0], bounds=around).x
    if log_weight > grid[-1] - 1e-2:
        caveat = "The arms differ by little more than chance, so this pools all their trials."
        return FittedPrior(*pooled, caveat)
    log_odds = best_odds(log_weight)[1]
    alpha, beta = math.exp(log_weight) * expit([log_odds, -log_odds])
    is_lightest = log_weight < grid[0] + 1e-2
    caveat = "Nearly every arm always or never succeeds, so the prior has the least weight allowed."
    return FittedPrior(float(alpha), float(beta), caveat if is_lightest else "")


def weak_beta_prior(
    successes: Float[np.ndarray, " arms"], trials: Float[np.ndarray, " arms"]
) -> tuple[float, float]:
    """Returns the prior with the arms' average rate as its mean, and 1 as its smaller count.

    Each tried arm counts equally, so that one with many trials cannot speak for the rest. With no
    trials, or an average of one half, the prior is uniform.
    """
    tried = trials > 0
    if not tried.any():
        return 1.0, 1.0
    won, lost, noise = (
        np.mean(counts[tried] / trials[tried])
        for counts in (successes, trials - successes, np.ones_like(trials))
    )
    # The average is as precise as one rate from this many trials. Laplace's rule keeps it off 0.
    worth = tried.sum() / noise
    odds = float(np.clip((worth * won + 1) / (worth * lost + 1), 1e-11, 1e11))
    return max(odds, 1.0), max(1 / odds, 1.0)
