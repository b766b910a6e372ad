"""Truths for a hybrid class, which pick each round's reward."""

from jaxdec.experiments.adversaries import (
    Adaptive,
    Adversary,
    Contrarian,
    History,
    RewardSequence,
    Switching,
)

__all__ = ["Adaptive", "Adversary", "Contrarian", "History", "RewardSequence", "Switching"]
