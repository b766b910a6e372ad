"""What every stream of contexts offers: one round at a time, and the units of its numbers."""

from abc import ABC, abstractmethod
from dataclasses import field
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int, Key
from numpy.typing import ArrayLike

from jaxdec.core import checks
from jaxdec.core.labels import checked_names
from jaxdec.core.struct import LABEL, Struct
from jaxdec.core.types import Tensor
from jaxdec.models.base import ModelClass
from jaxdec.models.continuous.normal import UnboundedGaussian
from jaxdec.models.streams.units import Units

# The range of rewards leaves out this share of the rounds at each end.
_OUTLYING = 0.01


class Context(NamedTuple):
    """What a learner sees before it picks an arm.

    Args:
        features: In the user's units. The shape is [d] if the arms share them, and [arms, d] if
            each arm has its own.
        available: Which arms are on offer, with shape [arms]. At least one is.

    Example:
        >>> import numpy as np
        >>> import jaxdec as jd
        >>> jd.models.Context(np.zeros(4), np.array([True, False])).available.tolist()
        [True, False]
    """

    features: Float[Tensor, "*arms d"]
    available: Bool[Tensor, " arms"]


def blank_context(units: Units) -> Context:
    """Returns a context in the shape of a stream's, with every arm on offer."""
    return Context(jnp.zeros(units.feature_shape), jnp.ones(units.arms, bool))


class Offer(NamedTuple):
    """One round of a stream: its context, and what each arm pays on average and this time."""

    context: Context
    means: Float[Array, " arms"]
    rewards: Float[Array, " arms"]


class Stream(Struct, ABC):
    """A contextual bandit: each round shows a context, and pays the arm that is then picked.

    `classification`, `table_stream`, `function_stream` and `live_stream` return one. Pass it to
    `jd.run` or `jd.Agent` in place of a class of models. It is its own truth, and the learner's
    regression oracle takes the place of the models. Regret is against the best arm on offer for
    each context.

    Attributes:
        policy_names: The arms' names, if they have any.
        feature_names: The names of the columns, if the features came in a data frame. An agent
            then reads the contexts in a data frame by those names.

    Example:
        >>> import jaxdec as jd
        >>> stream = jd.models.classification([[0.0], [1.0], [2.0]], ["low", "high", "high"])
        >>> isinstance(stream, jd.models.Stream), stream.policy_names
        (True, ('high', 'low'))
    """

    units: Units
    policy_names: tuple[str, ...] | None = field(
        default=None, kw_only=True, repr=False, metadata=LABEL
    )
    feature_names: tuple[str, ...] | None = field(
        default=None, kw_only=True, repr=False, metadata=LABEL
    )

    @property
    def arms(self) -> int:
        """The number of arms."""
        return self.units.arms

    def prepare(self) -> Self:
        """Returns what a learner's default `prepare` takes as its context: the stream itself."""
        return self

    @abstractmethod
    def offer(self, seed: Int[Tensor, ""], number: Int[Array, ""], key: Key[Array, ""]) -> Offer:
        """The seed's round with this number, counted from 1. `key` is for that round alone."""

    def require_rewards(self) -> None:
        """Refuses to be simulated, if only the user's own world can pay the arms."""

    def for_live_contexts(self) -> Self:
        """This stream, ready for an agent, whose contexts may be unlike any of its own."""
        return self

    def template(self) -> ModelClass:
        """One model, from which runs learn the number and names of the arms."""
        return UnboundedGaussian(
            np.zeros((1, self.units.arms)), 1.0, policy_names=self.policy_names
        )

    def named(self, policy_names: object) -> Self:
        """A copy with these names for its arms."""
        names = checked_names("policy_names", policy_names, self.units.arms)
        return self.replace(policy_names=names)


def checked_available(available: ArrayLike | None, shape: tuple[int, ...]) -> np.ndarray:
    """Returns which arms are on offer, with this shape, whose last axis is the arms'."""
    if available is None:
        return np.broadcast_to(True, shape)
    flags = checks.array("available", available)
    if flags.shape not in (shape, shape[-1:]):
        raise ValueError(
            f"available has shape {flags.shape}, but must have shape {shape}, with True or False "
            "for each arm."
        )
    checks.entries("available", flags, (flags == 0) | (flags == 1), "must be True or False")
    if not (offers := flags.any(axis=-1)).all():
        where = f"[{offers.argmin()}]" if offers.ndim else ""
        raise ValueError(f"available{where} offers no arm. Offer one, or leave that round out.")
    return np.broadcast_to(flags == 1, shape)


def usual_range(
    rewards: Float[np.ndarray, "rows arms"], available: Bool[np.ndarray, "rows arms"]
) -> tuple[float, float]:
    """Returns the range of the rewards on offer, without the rare rows that would swamp it."""
    worst = np.where(available, rewards, np.inf).min(axis=1)
    best = np.where(available, rewards, -np.inf).max(axis=1)
    least = np.quantile(worst, _OUTLYING, method="nearest")
    most = np.quantile(best, 1 - _OUTLYING, method="nearest")
    return (float(least), float(most)) if least < most else (float(worst.min()), float(best.max()))


def checked_range(reward_range: ArrayLike) -> tuple[float, float]:
    ends = checks.array("reward_range", reward_range)
    if ends.shape != (2,) or not ends[0] < ends[1]:
        raise ValueError(f"reward_range is {reward_range!r:.60}, but must be (least, largest).")
    return float(ends[0]), float(ends[1])


def column_names(table: object) -> tuple[str, ...] | None:
    """Returns the names of a pandas frame's columns, or of one of its rows' entries, if any."""
    axes = getattr(table, "axes", None) or [()]
    is_named = len(axes[-1]) and all(isinstance(name, str) for name in axes[-1])
    return tuple(axes[-1]) if is_named else None


def checked_features(name: str, features: object) -> Float[np.ndarray, "rows *arms d"]:
    """Returns a table of contexts, which may still hold NaN."""
    try:
        table = checks.numbers(name, features)
    except ValueError as error:
        if column_names(features) is None:
            raise
        raise ValueError(f"{error} Encode categories first, as with pandas.get_dummies.") from None
    if table.ndim not in (2, 3):
        raise ValueError(
            f"{name} must have shape [rows, d], or [rows, arms, d] if each arm has features of its "
            f"own, but has shape {table.shape}. Flatten images, and give a lone feature an axis."
        )
    return table


def checked_on_offer(name: str, table: np.ndarray, available: np.ndarray) -> np.ndarray:
    """Returns finite `table`, whose first axes are those of `available`, with absent arms at 0."""
    table[~available] = 0
    return checks.finite(name, table)
