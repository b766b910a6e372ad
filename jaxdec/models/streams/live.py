"""A stream whose contexts and rewards come from the user's own world, through an agent."""

from collections.abc import Iterable
from typing import NoReturn

import numpy as np
from jax import Array
from jaxtyping import Int, Key
from numpy.typing import ArrayLike

from jaxdec.core import checks
from jaxdec.core.labels import Labels, checked_names
from jaxdec.core.types import Tensor
from jaxdec.models.streams.base import (
    Stream,
    Units,
    checked_available,
    checked_features,
    checked_range,
    column_names,
)


class LiveStream(Stream):
    """It knows the units of its rounds, and nothing else."""

    def offer(self, seed: Int[Tensor, ""], number: Int[Array, ""], key: Key[Array, ""]) -> NoReturn:
        self.require_rewards()

    def require_rewards(self) -> NoReturn:
        raise ValueError(
            "models is a live_stream, which has no rewards to simulate. Play it through a "
            "jd.Agent, or build it with classification, table_stream or function_stream."
        )


def live_stream(
    examples: ArrayLike, arms: int | Iterable[object], *, reward_range: ArrayLike = (0, 1)
) -> Stream:
    """Describes a contextual bandit that you will play through a `jd.Agent`.

    Args:
        examples: Typical contexts, of shape [rows, d], or [rows, arms, d] if each arm has features
            of its own. They need no rewards, and serve only to put the features on one scale.
            Later values far outside theirs are compressed, and keep their order.
        arms: The most arms that a round offers, or their names, as strings.
        reward_range: The least and the largest mean reward that you expect. Single rewards may lie
            outside it.

    Returns:
        A stream, for `jd.Agent` alone.

    Example:
        >>> import jaxdec as jd
        >>> visitors = [[23, 1], [58, 0], [41, 1]]  # age, and whether they have bought before
        >>> stream = jd.models.live_stream(visitors, ["banner", "coupon"])
        >>> agent = jd.Agent(jd.learners.SquareCB(), stream)
        >>> arm = agent.act(context=[35, 0])
        >>> agent.propensity
        0.5
    """
    table = checks.finite("examples", checked_features("examples", examples))
    names = Labels(arms=arms)["arms"] if np.iterable(arms) and not isinstance(arms, str) else None
    count = checks.integer("arms", arms if names is None else len(names), least=1)
    if table.ndim == 3 and table.shape[1] != count:
        raise ValueError(f"examples has features for {table.shape[1]} arms, but there are {count}.")
    ends = checked_range(reward_range)
    offered = checked_available(None, (len(table), count))
    return LiveStream(
        Units.of(table, offered, *ends, is_representative=False),
        policy_names=checked_names("arms", names, count),
        feature_names=column_names(examples),
    )
