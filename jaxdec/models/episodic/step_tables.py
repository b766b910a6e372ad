"""Validating tables that may, or may not, change with the step."""

import numpy as np
from jaxtyping import Float

from jaxdec.core import checks
from jaxdec.models.episodic import availability
from jaxdec.models.episodic.availability import Mask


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
