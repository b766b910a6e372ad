"""Reading the rewards, policies and available actions that the episodic constructors take."""

from collections.abc import Callable
from typing import TypedDict

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxdec.core import checks
from jaxdec.models.axes import Axes
from jaxdec.models.episodic import availability
from jaxdec.models.episodic.availability import Mask
from jaxdec.models.episodic.planning import Planner
from jaxdec.models.episodic.reward_scale import Scale, checked_scale, warn_if_flattened


def step_tables(
    name: str,
    table: Float[np.ndarray, " *shape"],
    layout: tuple[int, ...],
    count: int | None = None,
) -> Float[np.ndarray, " count #steps states actions"]:
    """Returns `table` with an axis of steps, whose length is one if it is stationary.

    `layout` is (H, S, A). If `count` is given, there must be so many tables, or one [S, A] for all.
    """
    if count is not None and table.shape == layout[1:]:
        table = np.broadcast_to(table, (count, *table.shape))
    if table.shape[1:] not in (layout, layout[1:]) or count not in (None, len(table)):
        first = "any" if count is None else count
        raise ValueError(
            f"{name} has shape {table.shape}, but must be ({first}, {str(layout)[1:]} for these "
            "steps, states and actions, without the steps if it is stationary."
        )
    return table.reshape(len(table), -1, *layout[1:])


def checked_policies(
    name: str, table: Float[np.ndarray, " *shape"], layout: tuple[int, ...], mask: Mask
) -> Float[np.ndarray, "policies steps states actions"]:
    """Returns a user's Markov policies, validated, with a table for every step."""
    shape = step_tables(name, table, layout).shape
    if mask is not None:
        allowed = mask if table.ndim == 4 else np.asarray(mask.all(axis=0))
        availability.require_available(name, table, allowed)
    return np.broadcast_to(checks.distributions(name, table).reshape(shape), (len(table), *layout))


def mask_along(axes: Axes, available: ArrayLike | None, states: str = "states") -> Mask:
    """Returns a user's mask, validated against `axes`, whose horizon it may set."""
    mask = availability.checked_mask(available, (axes[states], axes["actions"]))
    if availability.mask_steps(available):
        axes.array("available", mask, f"steps, {states}, actions")
    return mask


class EpisodicFields(TypedDict):
    """The fields of an `Episodic` class that follow from a user's rewards and policies."""

    rewards: Float[np.ndarray, " models #steps states actions"] | None
    policies: Float[np.ndarray, "policies ... actions"]
    scale: Scale
    extendable: bool
    available: Mask


def episodic_fields(
    planner: Planner,
    size: int,
    rewards: ArrayLike | None,
    policies: object,
    extra_policies: object,
    read_policies: Callable[[str, object], Float[np.ndarray, "policies ... actions"]],
    rescale: bool,
    reward_range: ArrayLike | None = None,
) -> EpisodicFields:
    """Scales the rewards of `size` models and lists their policies, as `tabular_mdp` describes.

    `read_policies(name, given)` turns one of the two arguments of policies into validated tables.
    """
    scale, scaled, mask = Scale(), None, planner.available
    if rewards is not None:
        means = availability.blanked_rewards("rewards", rewards, mask)
        means = availability.filled(step_tables("rewards", means, planner.layout, size), mask)
        scale = checked_scale({"rewards": means}, planner, rescale, reward_range)
        scaled = scale.apply(means)
        warn_if_flattened("rewards", means, scale)
    if policies is not None:
        listed = read_policies("policies", policies)
    elif rewards is None:
        listed = planner.uniform_policies()
    else:
        listed = planner.optimal_policies([scale.for_planning(means)])
    if extra_policies is not None:
        extra = read_policies("extra_policies", extra_policies)
        listed = planner.distinct(np.concatenate([listed, extra]))
    return EpisodicFields(
        rewards=scaled, policies=listed, scale=scale, extendable=policies is None, available=mask
    )
