"""Actions that cannot be taken in some states, or at some steps.

A mask is [H or 1, S, A], or None if every action is available. In a class's tables, an unavailable
action is a copy of its state's first available one. It then adds no state to those reached, and
nothing to any maximum over actions, so only the code that makes policies has to read the mask.
"""

from typing import TypeAlias

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

from jaxdec.core import checks

Mask: TypeAlias = Bool[np.ndarray, "#steps states actions"] | None


def checked_mask(
    available: ArrayLike | None, shape: tuple[int, ...], name: str = "available"
) -> Mask:
    """Returns a user's mask, validated against `shape`, which is (S, A).

    The caller must compare its number of steps with the horizon.
    """
    if available is None:
        return None
    mask = checks.array(name, available)
    if mask.ndim not in (2, 3) or mask.shape[-2:] != shape:
        raise ValueError(
            f"{name} has shape {mask.shape}, but must be {shape}, or (steps, {str(shape)[1:]} if "
            "it changes with the step. All models share it, since they share the policies."
        )
    checks.entries(name, mask, (mask == 0) | (mask == 1), "must be True or False")
    if not (some := mask.any(axis=-1)).all():
        place = ", ".join(map(str, np.unravel_index(some.argmin(), some.shape)))
        raise ValueError(
            f"{name}[{place}] allows no action, but a policy acts at every step. Allow one, such "
            "as an action that stays put and pays nothing."
        )
    return mask.reshape(-1, *shape) == 1


def mask_steps(available: ArrayLike | None) -> int | None:
    """Returns the horizon that a valid mask sets, or None if it has no axis of steps."""
    shape = () if available is None else np.shape(available)
    return shape[0] if len(shape) == 3 else None


def blanked_rewards(
    name: str, rewards: ArrayLike, mask: Mask
) -> Float[np.ndarray, "*batch states actions"]:
    """Returns a user's rewards, validated, with zeros for the unavailable actions."""
    table = checks.numbers(name, rewards)
    if mask is not None and table.shape[-2:] == mask.shape[1:]:
        table = np.where(in_use(mask, table.shape[1] if table.ndim == 4 else 1), table, 0)
    return checks.finite(name, table)


def checked_transitions(
    name: str, transitions: Float[np.ndarray, "models *moves states actions states"], mask: Mask
) -> Float[np.ndarray, "models *moves states actions states"]:
    """Returns a user's transitions, validated. An unavailable action moves to state 0."""
    if mask is not None:
        used = in_use(moving_steps(mask), transitions.shape[1] if transitions.ndim == 5 else 1)
        transitions = np.where(used[..., None], transitions, np.eye(1, transitions.shape[-1])[0])
    return checks.distributions(name, checks.finite(name, transitions))


def in_use(
    mask: Bool[np.ndarray, "#steps states actions"], steps: int
) -> Bool[np.ndarray, "*steps states actions"]:
    """Returns which entries matter, in a table of so many steps.

    An entry of a stationary table matters if its action is available at any step.
    """
    return mask if steps == len(mask) > 1 else np.asarray(mask.any(axis=0))


def moving_steps(
    mask: Bool[np.ndarray, "#steps states actions"],
) -> Bool[np.ndarray, "#moves states actions"]:
    """Returns `mask` without its last step, which no move follows, unless it is stationary."""
    return mask[: max(len(mask) - 1, 1)]


def copied_actions(mask: Bool[np.ndarray, "*batch actions"]) -> Int[np.ndarray, "*batch actions"]:
    """Returns the available action of which each action is a copy: itself, if available."""
    return np.where(mask, np.arange(mask.shape[-1]), mask.argmax(axis=-1, keepdims=True))


def filled(
    table: Float[np.ndarray, " models #steps states actions *rest"], mask: Mask
) -> Float[np.ndarray, " models #steps states actions *rest"]:
    """Returns `table`, with each unavailable action's entries copied from an available one's."""
    if mask is None:
        return table
    steps = max(len(mask), table.shape[1])
    size = 16.0 * steps * table[:, 0].size
    checks.memory("A table for each step", size, "Use one mask for all steps, or fewer models.")
    places = copied_actions(mask)[(None, ..., *[None] * (table.ndim - 4))]
    return np.take_along_axis(table, places, axis=3)


def filled_transitions(
    transitions: Float[np.ndarray, " models #moves states actions states"], mask: Mask
) -> Float[np.ndarray, " models #moves states actions states"]:
    """Returns the same as `filled`, for a table that has no last step."""
    return transitions if mask is None else filled(transitions, moving_steps(mask))


def uniform_policy(
    layout: tuple[int, ...], mask: Mask
) -> Float[np.ndarray, "steps states actions"]:
    """Returns the policy that takes every available action with the same probability."""
    allowed = np.ones(layout) if mask is None else np.broadcast_to(mask, layout)
    return allowed / allowed.sum(axis=-1, keepdims=True)


def require_available(
    name: str, policies: Float[np.ndarray, " *shape"], allowed: Bool[np.ndarray, " *mask_shape"]
) -> None:
    """Refuses policies that may take an unavailable action. `allowed` broadcasts to them."""
    rule = "that action is not available there. Give it a probability of 0"
    checks.entries(name, policies, allowed | (policies == 0), rule)
