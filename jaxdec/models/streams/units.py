"""Putting a stream's features on one scale, which no wild value can spoil."""

from dataclasses import field
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from jaxdec.core.struct import STATIC, Struct
from jaxdec.core.types import Tensor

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
        return (self.arms,) * self.for_each_arm + (len(self.centre),)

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
