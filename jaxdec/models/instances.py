"""Named model classes."""

import numpy as np

from jaxdec.core import checks
from jaxdec.models.finite_outcomes import Finite, finite


def revealing_bandit(bits: int = 6, *, gap: float = 0.3) -> Finite:
    """2^bits models, each with its own best arm, and `bits` arms that pay nothing but inform.

    An ordinary arm pays Bernoulli(0.5), or Bernoulli(0.5 + gap) in its own model. Revealing arm b
    shows Bernoulli(0.5 + gap * bit b of the model's number).
    """
    bits = checks.integer("bits", bits, least=1, most=12)
    gap = checks.number("gap", gap, least=0, most=0.5)
    size = 2**bits
    digits = np.arange(size)[:, None] >> np.arange(bits) & 1
    ones = 0.5 + gap * np.hstack([np.eye(size), digits])
    rewards = np.zeros((size, size + bits, 2))
    rewards[:, :size, 1] = 1
    names = [f"arm {arm}" for arm in range(size)] + [f"reveal {bit}" for bit in range(bits)]
    return finite(np.stack([1 - ones, ones], axis=-1), rewards, policy_names=names)
