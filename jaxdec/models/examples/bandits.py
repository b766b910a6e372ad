"""Named bandit classes."""

import numpy as np
from numpy.typing import ArrayLike

from jaxdec.core import checks
from jaxdec.models.bandits.bernoulli import BernoulliBandit, bernoulli_bandit
from jaxdec.models.outcomes.finite import Finite, finite


def revealing_bandit(bits: int = 6, *, gap: float = 0.3) -> Finite:
    """Builds a bandit in which some arms pay nothing, but tell which arm is best.

    There are `2**bits` models, each with its own best arm. An ordinary arm pays a Bernoulli reward
    of mean 1/2, or of mean 1/2 + `gap` in its own model. Revealing arm b pays nothing. It shows a
    Bernoulli outcome of mean 1/2 + `gap` if bit b of the model's number is set, and of mean 1/2 if
    not.

    Args:
        bits: The number of revealing arms, from 1 to 12.
        gap: The best arm's lead, from 0 to 0.5.

    Returns:
        A class as from `finite`, with `2**bits` ordinary arms and then `bits` revealing ones.

    Example:
        >>> import jaxdec as jd
        >>> jd.models.revealing_bandit(bits=1).policy_names
        ('arm 0', 'arm 1', 'reveal 0')
    """
    bits = checks.integer("bits", bits, least=1, most=12)
    gap = checks.number("gap", gap, least=0, most=0.5)
    size = 2**bits
    digits = np.arange(size)[:, None] >> np.arange(bits) & 1
    ones = 0.5 + gap * np.hstack([np.eye(size), digits])
    rewards = np.zeros((size, size + bits, 2))
    rewards[:, :size, 1] = 1
    return finite(np.stack([1 - ones, ones], axis=-1), rewards, policy_names=_arm_names(bits))


def revealing_actions(bits: int = 3, *, gaps: ArrayLike | None = None) -> Finite:
    """Builds the class on which the DEC for regret is far above the DEC for PAC learning.

    This is Proposition D.1 of Chen, Mei and Bai, "Unified Algorithms for RL with
    Decision-Estimation Coefficients". The arms are those of `revealing_bandit`, but an ordinary
    arm's observation is noise, so the divergence D_RL sees only its mean reward. At a gamma too
    large for the least gap, both coefficients vanish.

    Args:
        bits: The number of revealing arms, from 1 to 10. There are `2**bits` ordinary arms.
        gaps: The best arm's possible leads, each in (0, 0.5]. The default starts at 1/3, and halves
            16 times.

    Returns:
        A class as from `finite`. Model 0, named `"flat"`, has no best arm. Then comes a model for
        each gap and each best arm.

    Example:
        >>> import jaxdec as jd
        >>> jd.models.revealing_actions(bits=1, gaps=[0.25]).model_names
        ('flat', 'gap 0.25, arm 0', 'gap 0.25, arm 1')
    """
    bits = checks.integer("bits", bits, least=1, most=10)
    gaps = checks.array("gaps", 2.0 ** -np.arange(17) / 3 if gaps is None else gaps).ravel()
    checks.entries("gaps", gaps, (gaps > 0) & (gaps <= 0.5), "must lie in (0, 0.5]")
    arms = 2**bits
    checks.memory("This instance", 64 * len(gaps) * arms**2, "Use fewer bits or gaps.")
    digits = np.arange(arms)[:, None] >> np.arange(bits) & 1
    lifts = np.vstack([np.zeros(arms + bits), *(gaps[:, None, None] * np.c_[np.eye(arms), digits])])
    ordinary = np.arange(arms + bits) < arms
    ones, means = 0.5 + lifts * ~ordinary, (0.5 + lifts) * ordinary
    return finite(
        np.stack([1 - ones, ones], axis=-1),
        np.stack([means, means], axis=-1),
        model_names=["flat", *(f"gap {gap:g}, arm {arm}" for gap in gaps for arm in range(arms))],
        policy_names=_arm_names(bits),
    )


def omle_separation(arms: int = 32, *, gap: float = 0.1, seed: int = 0) -> BernoulliBandit:
    """Builds the bandit class on which OMLE is slow, and posterior sampling is not.

    This is Proposition 46 of Chen, Mei and Bai, "Unified Algorithms for RL with Decision-Estimation
    Coefficients". Model i has the mean 1/2 - `gap` before arm i, and 1/2 + `gap` at it. The paper
    leaves the later means open, and here each is a random one of those two. The gap shrinks by a
    hundredth from the first model to the last. When the last model is true, OMLE rules out the
    others one by one.

    Args:
        arms: The number of arms, and of models, from 2 to 4,096.
        gap: The last model's distance from 1/2, from 0 to 0.25.
        seed: The seed of the random draws.

    Returns:
        A class as from `bernoulli_bandit`.

    Example:
        >>> import jaxdec as jd
        >>> jd.models.omle_separation(arms=3).means[-1].round(2).tolist()
        [0.4, 0.4, 0.6]
    """
    arms, seed = checks.integer("arms", arms, least=2, most=4096), checks.integer("seed", seed)
    gap = checks.number("gap", gap, least=0, most=0.25)
    later = np.random.default_rng(seed).choice([-1, 1], (arms, arms))
    signs = np.triu(later, 1) + np.eye(arms) - np.tri(arms, k=-1)
    return bernoulli_bandit(0.5 + gap * np.linspace(1.01, 1, arms)[:, None] * signs)


def _arm_names(bits: int) -> list[str]:
    return [f"arm {arm}" for arm in range(2**bits)] + [f"reveal {bit}" for bit in range(bits)]
