"""Whether a log's arms could have been drawn with the probabilities that it records.

Every interval rests on those probabilities, so one from a log that contradicts them is worthless.
Each test is a non-negative supermartingale under an honest log, however the logger learns. By
Ville's inequality, their mean ever reaches 1 / alpha with probability at most alpha.
"""

import numpy as np
from jaxtyping import Float, Int

# The most probability with which an honest log is refused.
_FALSE_ALARM_RATE = 1e-6
_STAKES = 0.5 ** np.arange(1, 21)
_TILTS = np.r_[-(2.0 ** np.arange(-8, 3)), 2.0 ** np.arange(-8, 3)]
# Probabilities that were rounded for the log may be off by this share.
_SLACK = 0.01
_REMEDY = (
    "Check that probabilities has its rows and columns in the order of played and of the arms, "
    "and that no rounds were filtered out by their arm or reward."
)


def require_consistent(
    played: Int[np.ndarray, " rounds"],
    chances: Float[np.ndarray, " rounds"],
    weights: Float[np.ndarray, " rounds"],
    distributions: Float[np.ndarray, "rounds arms"] | None,
    floor: float,
) -> None:
    """Refuses a log that contradicts itself. `chances` are those of the arms that were played."""
    rounds = len(played)
    arms, which = np.unique(played, return_inverse=True)
    # Any arm that could have been played is a test, and all are numbered from zero.
    count = arms[-1] + 1 if distributions is None else distributions.shape[1]
    bar = np.log((count + 1) * (2 * len(_STAKES) + len(_TILTS)) / _FALSE_ALARM_RATE)
    if distributions is not None:
        plays, expected = np.bincount(played, minlength=count), distributions.sum(axis=0)
        allowed = expected * (1 + _SLACK * np.sign(_TILTS)[:, None])
        evidence = (_TILTS[:, None] * plays - np.expm1(_TILTS)[:, None] * allowed).max(axis=0)
        if evidence[arm := evidence.argmax()] > bar:
            raise ValueError(
                f"played has arm {arm} in {plays[arm]:,} of {rounds:,} rounds, but probabilities "
                f"implies about {expected[arm]:,.0f}. {_REMEDY}"
            )
    # Inverse probabilities have a mean of at most one, for each arm and for the target. With a
    # floor that mean is exactly one, and they are bounded, so a bet can go the other way too.
    stakes = np.append(_STAKES, -floor * _STAKES) if floor else _STAKES
    for groups, ratios in ((which, 1 / chances), (np.zeros(rounds, int), weights)):
        evidence = np.max([_log_wealth(groups, ratios, stake) for stake in stakes], axis=0)
        if evidence[group := evidence.argmax()] > bar:
            whose = f"arm {arms[group]}" if groups is which else "the target's arms"
            raise ValueError(
                f"played has {whose} {ratios[groups == group].sum() / rounds:.3g} times as often "
                f"as probabilities implies. {_REMEDY}"
            )


def _log_wealth(
    groups: Int[np.ndarray, " rounds"], ratios: Float[np.ndarray, " rounds"], stake: float
) -> Float[np.ndarray, " groups"]:
    """Bets that each group's ratios, with zeros in the other groups' rounds, exceed one.

    A negative stake bets that they fall short of it.
    """
    gains = np.log1p(stake / (1 - stake) * ratios / (1 + _SLACK * np.sign(stake)))
    return np.bincount(groups, gains) + len(ratios) * np.log1p(-stake)
