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
from jaxdec.core.struct import LABEL, STATIC, Struct
from jaxdec.core.types import Tensor
from jaxdec.models.bandits.gaussian import UnboundedGaussian
from jaxdec.models.base import ModelClass

# A feature that varies by less than this share of its size is constant, but for rounding.
_MIN_VARIATION = 1e-12
# A value is wild if it is so many times as far from its feature's median as is typical.
_WILD_DISTANCE = 20
# Wild values are set aside if they make a feature's standard deviation so many times larger.
_SWAMPING = 2
# Within so many standard deviations of the mean, a value is never compressed.
_MIN_REACH = 4
# Compressed values lie at most so many standard deviations outside the usual ones.
_MAX_EXCESS = 8
# The range of rewards leaves out this share of the rounds at each end.
_OUTLYING = 0.01


class Bulk(NamedTuple):
    """The scale of the features without their wild values, and the range that the rest span.

    Attributes:
        low: With `high`, the range, in standard deviations from the mean.
    """

    centre: Float[Tensor, " d"]
    factor: Float[Tensor, " d"]
    low: Float[Tensor, " d"]
    high: Float[Tensor, " d"]

    def standardised(self, features: Float[Tensor, "*arms d"]) -> Float[Array, "*arms d"]:
        """Outside the range, distances count by their logarithm, so values keep their order."""
        scores = (jnp.asarray(features) - self.centre) * self.factor
        inside = scores.clip(self.low, self.high)
        excess = _MAX_EXCESS * jnp.tanh(jnp.log1p(abs(scores - inside)) / _MAX_EXCESS)
        return inside + jnp.sign(scores) * excess


class Units(Struct):
    """The shape of a stream's contexts, and how to make its features and rewards unitless.

    Attributes:
        centre: The mean of each feature.
        factor: One over its standard deviation, or one for a constant feature.
        least_reward: With `reward_span`, the range of the mean rewards.
        for_each_arm: Whether each arm has features of its own.
        bulk: What takes the place of `centre` and `factor`, if contexts may be wild.
    """

    centre: Float[Tensor, " d"]
    factor: Float[Tensor, " d"]
    least_reward: float | Float[Tensor, ""]
    reward_span: float | Float[Tensor, ""]
    arms: int = field(metadata=STATIC)
    for_each_arm: bool = field(metadata=STATIC)
    bulk: Bulk | None = None

    @classmethod
    def of(
        cls,
        features: Float[np.ndarray, "rows *arms d"],
        available: Bool[np.ndarray, "rows arms"],
        least: float,
        most: float,
        *,
        is_representative: bool = True,
    ) -> "Units":
        """From a sample of contexts, and the range of the rewards.

        Unless the sample `is_representative`, later contexts may lie far outside it.
        """
        rows = features[available] if features.ndim == 3 else features
        centre, factor = _scale(rows)
        bulk = Bulk(*np.array(list(map(_bulk_of_feature, rows.T, centre, factor))).T.copy())
        is_needed = not is_representative or not np.array_equal(bulk.factor, factor)
        shape = available.shape[1], features.ndim == 3
        return cls(
            centre, factor, least, (most - least) or 1.0, *shape, bulk if is_needed else None
        )

    @property
    def feature_shape(self) -> tuple[int, ...]:
        return (self.arms, len(self.centre)) if self.for_each_arm else (len(self.centre),)

    @property
    def sets_values_aside(self) -> bool:
        """Whether the sample had wild values, so that `bulk` has a scale of its own."""
        return self.bulk is not None and not np.array_equal(self.bulk.factor, self.factor)

    def guarded(self, features: Float[np.ndarray, "*rows d"]) -> "Units":
        """Returns these units, ready for contexts far outside the `features` they came from."""
        if self.bulk is not None:
            return self
        scores = ((features - self.centre) * self.factor).reshape(-1, len(self.centre))
        reach = abs(scores).max(axis=0).clip(_MIN_REACH)
        return self.replace(bulk=Bulk(self.centre, self.factor, -reach, reach))

    def standardised(self, features: Float[Tensor, "*arms d"]) -> Float[Array, "*arms d"]:
        if self.bulk is not None:
            return self.bulk.standardised(features)
        return (jnp.asarray(features) - self.centre) * self.factor


def _scale(
    rows: Float[np.ndarray, " rows *d"],
) -> tuple[Float[np.ndarray, " *d"], Float[np.ndarray, " *d"]]:
    """Returns the means, and one over the standard deviations."""
    size = np.maximum(abs(rows).max(axis=0), np.finfo(float).tiny)
    shrunk = rows / size  # so that no square overflows
    spread = shrunk.std(axis=0)
    factor = 1 / np.where(spread > _MIN_VARIATION, spread * size, np.maximum(size, 1))
    return shrunk.mean(axis=0) * size, factor


def _bulk_of_feature(
    values: Float[np.ndarray, " rows"], centre: float, factor: float
) -> tuple[float, float, float, float]:
    """Returns one feature's entries of a `Bulk`, given the scale of all its values."""
    scores = (values - centre) * factor
    distances = abs(values / 2 - np.quantile(values, 0.5, method="nearest") / 2)
    # Most of a rare flag's values are its median, and say nothing of its scale.
    if len(apart := distances[distances > 0]):
        is_tame = distances / _WILD_DISTANCE <= np.quantile(apart, 0.5, method="lower")
        tame_centre, tame_factor = map(float, _scale(values[is_tame]))
        if tame_factor > _SWAMPING * factor:
            centre, factor = tame_centre, tame_factor
            scores = (values[is_tame] - centre) * factor
    return centre, factor, min(scores.min(), -_MIN_REACH), max(scores.max(), _MIN_REACH)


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
