"""What each policy costs, and what it tells about the best one, under weights on a finite class.

The models that share a best policy are averaged into one contender. A policy's gain in information
is the mean squared Hellinger distance between what it shows in two contenders drawn by weight.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import field
from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from jaxdec.core import checks
from jaxdec.core.arithmetic import as_float, dot, weighted_sum
from jaxdec.core.struct import STATIC
from jaxdec.core.types import Tensor
from jaxdec.learners.beliefs.base import noise_of
from jaxdec.learners.beliefs.tables import Tables
from jaxdec.models.bandits.gaussian import GaussianRewards
from jaxdec.models.base import ModelClass, current_laws
from jaxdec.models.chunks import is_large, map_chunks, sum_chunks
from jaxdec.models.continuous.bandit import numbered_optima
from jaxdec.models.observations import UnlistedError
from jaxdec.objectives.divergence import average_divergence, tabulate
from jaxdec.objectives.model_free.infosets import best_policies

# Up to so many contenders, a GPU adds up their models in a product, since it adds scattered floats
# in any order. On a CPU the scatter is quicker.
_MAX_CONTENDERS_IN_A_PRODUCT = 128
_BYTES_FOR_AN_ENTRY = 64
_SHARE_BETWEEN_MODELS = 0.1

_Vector = Float[Array, " policies"]


class ContenderTables(Tables, ABC):
    def regrets_so_far(self, shares: _Vector) -> Float[Array, " models"]:
        """Returns what was lost in each model, if the rounds' distributions sum to `shares`."""
        return dot(_gaps(as_float(self.policy_values())), shares)

    @abstractmethod
    def regrets_and_gains(self, weights: Float[Array, " models"]) -> tuple[_Vector, _Vector]: ...


class Arms(ContenderTables):
    """A bandit with Bernoulli or normal rewards, whose means say all.

    Attributes:
        optima: The number of each model's contender, unless the class is large.
        is_normal: If so, the gain is the contenders' variance over twice that of the noise. That is
            at least their mean squared Hellinger distance, and close to it when they are close.
    """

    optima: Int[Tensor, " models"] | None
    is_normal: bool = field(metadata=STATIC)

    @classmethod
    def of(cls, models: ModelClass) -> Self:
        is_normal = has_normal_rewards(models)
        if is_large(models):
            return cls(models, None, None, is_normal)
        values = models.policy_values()
        return cls(models, values, numbered_optima(values), is_normal)

    def regrets_so_far(self, shares: _Vector) -> Float[Array, " models"]:
        if self.values is not None:
            return super().regrets_so_far(shares)
        return map_chunks(lambda part: dot(_gaps(part.policy_values()), shares), self.models)

    def regrets_and_gains(self, weights: Float[Array, " models"]) -> tuple[_Vector, _Vector]:
        def of_chunk(part: ModelClass, some: Float[Array, " models"]) -> tuple[Array, Array]:
            values = part.policy_values()
            return _sums(values.argmax(axis=1), values.shape[1], some, values)

        if self.values is None or self.optima is None:
            masses, sums = sum_chunks(of_chunk, self.models, weights)
        else:
            masses, sums = _sums(self.optima, min(self.values.shape), weights, self.values)
        means, regrets = sums / jnp.where(masses > 0, masses, 1), _gaps(sums).sum(axis=0)
        if self.is_normal:
            return regrets, _variance(masses, means / noise_of(self.models)) / 2
        sides = jnp.sqrt(means), jnp.sqrt((1 - means).clip(0))
        return regrets, 2 * (_variance(masses, sides[0]) + _variance(masses, sides[1]))

    def round_bytes(self) -> int:
        return _BYTES_FOR_AN_ENTRY * min(self.models.shape) * self.models.shape[1]


class _Listed(ContenderTables):
    """A class that lists the law of all that a round shows.

    Attributes:
        shows_rewards: If not, averaging can make contenders look alike whose models do not, and
            nothing would seem worth trying. A share of the distance between models is then a floor.
    """

    optima: Int[Tensor, " models"]
    laws: Float[Tensor, "models policies observations"]
    shows_rewards: bool = field(metadata=STATIC)

    def regrets_and_gains(self, weights: Float[Array, " models"]) -> tuple[_Vector, _Vector]:
        size, policies, _ = self.laws.shape
        flat = as_float(self.laws).reshape(size, -1)
        masses, sums = _sums(self.optima, min(size, policies), weights, flat)

        def mean_distances(chances: Array, laws: Array) -> _Vector:
            return 2 * _variance(chances, jnp.sqrt(laws)).reshape(policies, -1).sum(axis=1)

        gains = mean_distances(masses, sums / jnp.where(masses > 0, masses, 1))
        if not self.shows_rewards:
            apart = mean_distances(weights[:, None], flat)
            gains = jnp.maximum(gains, _SHARE_BETWEEN_MODELS * apart)
        return weighted_sum(weights, _gaps(as_float(self.policy_values()))), gains

    def round_bytes(self) -> int:
        size, policies, observations = self.laws.shape
        return (16 * size + _BYTES_FOR_AN_ENTRY * min(size, policies)) * policies * observations


class _Paired(ContenderTables):
    """Where a mixture's law is out of reach, as on long episodes, each model is a contender."""

    pairs: Float[Array, "models models policies"] | None

    def regrets_and_gains(self, weights: Float[Array, " models"]) -> tuple[_Vector, _Vector]:
        models = self.models
        distances = average_divergence("hellinger", models, models, weights, False, self.pairs)
        regrets = weighted_sum(weights, _gaps(as_float(self.policy_values())))
        return regrets, weighted_sum(weights, distances)


def contender_tables(models: ModelClass) -> ContenderTables:
    """Returns the tables that suit a finite class. It runs outside JAX."""
    prepared = models.prepare()
    if has_arms(models):
        return Arms.of(prepared)
    size = _BYTES_FOR_AN_ENTRY * float(math.prod(models.shape))
    checks.memory("This class", size, "Use fewer models, or ThompsonSampling.")
    values = models.values
    try:
        laws = current_laws(models)
    except UnlistedError:
        return _Paired(prepared, jnp.asarray(values), _pairs(prepared))
    optima = np.unique(best_policies(values), return_inverse=True)[1]
    shows_rewards = math.isfinite(models.facts().shown_reward_range)
    return _Listed(prepared, jnp.asarray(values), optima, laws, shows_rewards)


def has_arms(models: ModelClass) -> bool:
    return models.matches_bernoulli_bandit("hellinger") or has_normal_rewards(models)


def has_normal_rewards(models: ModelClass) -> bool:
    return models.structure().form(GaussianRewards) is not None


@jax.jit
def _pairs(models: ModelClass) -> Float[Array, "models models policies"] | None:
    return tabulate("hellinger", models, models)


def _gaps(values: Float[Array, "models policies"]) -> Float[Array, "models policies"]:
    return values.max(axis=1, keepdims=True) - values


def _sums(
    optima: Int[Tensor, " models"],
    count: int,
    weights: Float[Array, " models"],
    table: Float[Array, "models columns"],
) -> tuple[Float[Array, "count 1"], Float[Array, "count columns"]]:
    """Returns each contender's weight, and the weighted sum of its models' rows."""
    optima, scattered = jnp.asarray(optima), partial(_scattered_sums, count)
    if count > _MAX_CONTENDERS_IN_A_PRODUCT:
        return scattered(optima, weights, table)
    multiplied = partial(_multiplied_sums, count)
    return jax.lax.platform_dependent(optima, weights, table, cpu=scattered, default=multiplied)


def _scattered_sums(count: int, optima: Array, weights: Array, table: Array) -> tuple[Array, Array]:
    masses = jax.ops.segment_sum(weights[:, None], optima, count)
    return masses, jax.ops.segment_sum(weights[:, None] * table, optima, count)


def _multiplied_sums(
    count: int, optima: Array, weights: Array, table: Array
) -> tuple[Array, Array]:
    members = jnp.where(jnp.arange(count)[:, None] == optima, weights, 0)
    return members.sum(axis=1, keepdims=True), dot(members, table)


def _variance(
    masses: Float[Array, "contenders 1"], points: Float[Array, "contenders columns"]
) -> Float[Array, " columns"]:
    return (masses * (points - (masses * points).sum(axis=0)) ** 2).sum(axis=0)
