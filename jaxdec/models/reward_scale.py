"""Bringing an MDP's rewards, and their totals, into [0, 1]."""

from typing import Any, NamedTuple

import numpy as np

from jaxdec.core import checks
from jaxdec.models.planning import largest_totals, reachable

_SLACK = 1e-9


class Scale(NamedTuple):
    """A user's reward is `offset + unit * reward`, at each step."""

    offset: float = 0.0
    unit: float = 1.0

    def apply(self, rewards: np.ndarray) -> np.ndarray:
        """Rewards that no policy can collect may lie outside [0, 1]. They are clipped."""
        return np.clip((rewards - self.offset) / self.unit, 0, 1)

    def holding(self, reward_range: Any, horizon: int) -> "Scale":
        """This scale, widened so that every reward in `reward_range` lands in [0, 1]."""
        if reward_range is None:
            return self
        ends = checks.array("reward_range", reward_range)
        if ends.shape != (2,) or ends[0] > ends[1]:
            raise ValueError(f"reward_range is {ends}, but must be (least, greatest).")
        offset = min(self.offset, ends[0])
        total = self.unit + horizon * (self.offset - offset)
        return Scale(float(offset), float(max(total, ends[1] - offset)))


def tightest_scale(
    rewards: np.ndarray, transitions: np.ndarray, initial: np.ndarray, horizon: int
) -> Scale:
    """The scale that makes the least reward 0, and the greatest total 1."""
    collectable = _collectable(rewards, transitions, initial, horizon)
    offset = float(np.where(collectable, rewards, np.inf).min())
    unit = float(largest_totals(transitions, initial, rewards - offset, horizon).max())
    return Scale(offset, unit or 1.0)


def require_unit_totals(
    name: str, rewards: np.ndarray, transitions: np.ndarray, initial: np.ndarray, horizon: int
) -> None:
    collectable = _collectable(rewards, transitions, initial, horizon)
    shown = rewards[:, 0] if rewards.shape[1] == 1 < horizon else rewards
    good = (~collectable | (rewards >= 0)).reshape(shown.shape)
    checks.entries(name, shown, good, "must not be negative. Pass rescale=True")
    totals = largest_totals(transitions, initial, rewards, horizon)
    if totals.max() > 1 + _SLACK:
        raise ValueError(
            f"{name}[{totals.argmax()}] can total {totals.max():.12g} in an episode, but totals "
            "must lie in [0, 1]. Pass rescale=True."
        )


def _collectable(
    rewards: np.ndarray, transitions: np.ndarray, initial: np.ndarray, horizon: int
) -> np.ndarray:
    states = reachable(transitions, initial, horizon)
    return np.expand_dims(states.any(axis=1, keepdims=True) if rewards.shape[1] == 1 else states, 3)
