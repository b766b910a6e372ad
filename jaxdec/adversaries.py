"""Truths for a hybrid class, which pick each round's reward."""

from jaxdec.rounds.adversaries import Adaptive, Contrarian, History, RewardSequence, Switching

__all__ = ["Adaptive", "Contrarian", "History", "RewardSequence", "Switching"]
