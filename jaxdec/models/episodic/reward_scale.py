"""Bringing an episode's rewards, and their totals, into [0, 1]."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

from jaxdec.core import checks
from jaxdec.core.warnings import warn
from jaxdec.models.episodic.planning import Planner, RewardForms

# A scaled reward or total may leave [0, 1] by this much through rounding.
_SLACK = 1e-9
# Rewards this close, as a share of their shift, keep only about three digits of their difference.
_RESOLUTION = 1e-12


class Scale(NamedTuple):
    """The map between the class's scale and the user's units.

    At each step, a reward r on the class's scale is `offset + unit * r` in the user's units.
    """

    offset: float = 0.0
    unit: float = 1.0

    def apply(self, rewards: Float[np.ndarray, " *shape"]) -> Float[np.ndarray, " *shape"]:
        """Returns a user's rewards on this scale.

        Those that no policy can collect may fall outside [0, 1], and are clipped.
        """
        return np.clip((rewards - self.offset) / self.unit, 0, 1)

    def for_planning(
        self, rewards: Float[np.ndarray, " models #steps states actions"]
    ) -> RewardForms:
        """Returns a user's rewards in the two forms that a planner compares."""
        shares = (rewards - self.offset) / self.unit
        scaled = np.clip(shares, 0, 1)
        return RewardForms.of(
            scaled, np.where(shares == scaled, rewards, self.offset + self.unit * scaled)
        )

    def holding(self, reward_range: ArrayLike | None, horizon: int) -> "Scale":
        """Returns this scale, widened so that every reward in `reward_range` lands in [0, 1]."""
        if reward_range is None:
            return self
        ends = checks.array("reward_range", reward_range)
        if ends.shape != (2,) or ends[0] > ends[1]:
            raise ValueError(f"reward_range is {ends}, but must be (least, greatest).")
        offset = min(self.offset, ends[0])
        total = self.unit + horizon * (self.offset - offset)
        return Scale(float(offset), float(max(total, ends[1] - offset)))


def checked_scale(
    rewards: Mapping[str, Float[np.ndarray, " models #steps states actions"]],
    planner: Planner,
    rescale: object,
    reward_range: ArrayLike | None = None,
) -> Scale:
    """Returns one scale for all the named tables of rewards.

    With `rescale`, it takes the least reward that can be collected to 0, and the greatest total to
    1. Otherwise it is the identity, and rewards that do not fit it are refused.
    """
    if checks.flag("rescale", rescale):
        tables = rewards.values()
        offset = float(min(np.where(_collectable(t, planner), t, np.inf).min() for t in tables))
        unit = float(max(planner.largest_totals(table - offset).max() for table in tables))
        return Scale(offset, unit or 1.0).holding(reward_range, planner.layout[0])
    if reward_range is not None:
        raise ValueError("reward_range widens the scale, so it needs rescale=True.")
    for name, table in rewards.items():
        require_unit_totals(name, table, planner)
    return Scale()


def finest_spread(rewards: Float[np.ndarray, " *shape"]) -> float:
    """Returns the range of the upper half of the rewards, which a large penalty leaves alone.

    If those are all equal, but for rounding, it returns the range of all the rewards.
    """
    least, most = rewards.min(), rewards.max()
    spread = most - rewards.min(initial=most, where=rewards > least / 2 + most / 2)
    return float(spread if spread > _SLACK * abs(most) else most - least)


def warn_if_flattened(name: str, rewards: Float[np.ndarray, " *shape"], scale: Scale) -> None:
    """Warns if `scale` is so wide that it rounds away the differences between the rewards."""
    spread = finest_spread(rewards)
    if 0 < spread < _RESOLUTION * (rewards.max() - scale.offset):
        warn(
            f"{name} has entries within {spread:.3g} of each other, on a scale of "
            f"{scale.unit:.3g}, so values and regrets lose their differences to rounding. If a "
            "large penalty stands for an action that cannot be taken, pass available instead.",
            UserWarning,
        )


def require_unit_totals(
    name: str, rewards: Float[np.ndarray, " models #steps states actions"], planner: Planner
) -> None:
    """Refuses rewards with which an episode can earn a negative reward, or a total above 1."""
    shown = rewards[:, 0] if rewards.shape[1] == 1 < planner.layout[0] else rewards
    good = (~_collectable(rewards, planner) | (rewards >= 0)).reshape(shown.shape)
    checks.entries(name, shown, good, "must not be negative. Pass rescale=True")
    totals = planner.largest_totals(rewards)
    if totals.max() > 1 + _SLACK:
        raise ValueError(
            f"{name}[{totals.argmax()}] can total {totals.max():.12g} in an episode, but totals "
            "must lie in [0, 1]. Pass rescale=True."
        )


def _collectable(
    rewards: Float[np.ndarray, " models #steps states actions"], planner: Planner
) -> Bool[np.ndarray, " models #steps states 1"]:
    """Returns which rewards are in a state that some policy can reach."""
    states = planner.reachable()
    return np.expand_dims(states.any(axis=1, keepdims=True) if rewards.shape[1] == 1 else states, 3)


def checked_rewards(
    name: str, scale: Scale, horizon: int, reward: object
) -> Float[np.ndarray, " steps"]:
    """Returns an episode's rewards, taken from the user's units to the class's scale."""
    if reward is None:
        raise ValueError(f"{name} is missing. Pass the rewards of the {horizon} steps.")
    reward = checks.array(name, reward, "steps")
    checks.same_shape(name, reward, "the states", np.empty(horizon))
    inside = np.abs((reward - scale.offset) / scale.unit - 0.5) <= 0.5 + _SLACK
    rule = f"the class's rewards lie in [{scale.offset:g}, {scale.offset + scale.unit:g}]"
    rule += ". For noisy rewards, build it with rescale=True and reward_range"
    scaled = scale.apply(checks.entries(name, reward, inside, rule))
    # Rounding must not turn a certain 0 or 1 into something that the true model rules out.
    whole = scaled.round()
    return np.where(np.abs(scaled - whole) < 1e-14, whole, scaled)
