"""What all bandits share: a round shows the reward and nothing else."""

import math
from dataclasses import field
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxdec.core import checks
from jaxdec.core.arithmetic import array_module, weighted_sum
from jaxdec.core.struct import STATIC, Struct
from jaxdec.core.types import Tensor
from jaxdec.models.base import ModelClass
from jaxdec.models.chunks import is_large, map_chunks, stack_weighted_chunks, sum_chunks
from jaxdec.models.distances import lost_by_root, root
from jaxdec.models.facts import depends_on, overrides
from jaxdec.models.records import Feedback, Structure

# A computed mean may leave [0, 1] by this much through rounding. It is then clipped.
_SLACK = 1e-6
# A table of means keeps what a subclass does in these members, and in no other public one.
_KEPT_IN_A_TABLE = {"policy_values", "linear_form", "prepare", "shape"}
_LOST_IN_A_TABLE = {name for name in dir(ModelClass) if not name.startswith("_")} - _KEPT_IN_A_TABLE


class Bandit(ModelClass):
    """The observation is empty, so D_RL is the squared difference of the means."""

    def rl_divergence(
        self, others: ModelClass, weights: Float[Array, " others"], *, mixture: bool
    ) -> Float[Array, "models policies"]:
        reference = Moments.of(others, weights, rooted=False, mixture=mixture)
        return reference.distances(self.policy_values())

    @depends_on("rl_divergence")
    def matches_bernoulli_bandit(self, divergence: str) -> bool:
        return divergence == "rl"

    @depends_on("l1_divergence")
    def l1_divergence_constant(self, divergence: str) -> float:
        return 1 if self.matches_bernoulli_bandit(divergence) else math.inf

    def structure(self) -> Structure:
        return Structure((self,), shows_reward_alone=True)

    def l1_divergence(self, others: ModelClass) -> Float[Array, "models others policies"]:
        return jnp.abs(self.policy_values()[:, None] - others.policy_values())

    def observation_log_likelihood(
        self, policy: Int[Array, ""], observation: None
    ) -> Float[Array, " models"]:
        return jnp.zeros_like(self.mean_rewards(policy, observation))

    def mean_rewards(self, policy: Int[Array, ""], observation: None) -> Float[Array, " models"]:
        return map_chunks(
            lambda part: jnp.take(part.policy_values(), policy, axis=1, mode="clip"), self
        )

    def _can_be_tabulated(self, family: type["Bandit"]) -> bool:
        """Returns whether a table of means would keep all that a subclass of `family` defines."""
        return not (is_large(self) or overrides(type(self), family, _LOST_IN_A_TABLE))

    def _mean(self, model: Int[Array, ""], policy: Int[Array, ""]) -> Float[Array, ""]:
        return self.take(jnp.reshape(model, 1) % len(self)).policy_values()[0, policy]

    def checked_feedback(self, policy: int, observation: object, reward: object) -> Feedback:
        if reward is None:
            raise ValueError("reward is missing. A bandit shows only that: call observe(reward=r).")
        return Feedback(None, np.asarray(checks.number("reward", reward)))

    def value_roundings(self) -> int:
        return 0

    def divergence_roundings(self, divergence: object) -> float | Tensor:
        return 16


def is_mean(computed: Float[Tensor, " *shape"]) -> Bool[Tensor, " *shape"]:
    """Returns which entries lie in [0, 1], but for rounding."""
    return array_module(computed).abs(computed - 0.5) <= 0.5 + _SLACK


def clipped(means: Float[Array, " *shape"]) -> Float[Array, " *shape"]:
    """Clips means to [0, 1]. It keeps NaN, and keeps the whole gradient at the two ends."""
    return jnp.where(means < 0, 0, jnp.where(means > 1, 1, means))


class Moments(Struct):
    """All that a bandit's divergence needs to know of a reference: a centre and a spread.

    For each arm, the mean squared distance is the distance to the centre plus the spread.
    That form has no cancellation, even between close models.

    Attributes:
        rooted: Whether a mean m stands for the roots of m and 1 - m, as in Hellinger distance.
    """

    centres: list[Float[Array, " policies"]]
    spread: Float[Array, " policies"] | int
    rooted: bool = field(metadata=STATIC)

    @classmethod
    def of(
        cls, models: ModelClass, weights: Float[Array, " models"], *, rooted: bool, mixture: bool
    ) -> "Moments":
        """Returns the moments of the reference that puts these weights on `models`."""
        if mixture:
            sums = sum_chunks(partial(_weighted_sides, rooted), models, weights)
            return cls(_roots(sums, rooted), sum(map(lost_by_root, sums)) if rooted else 0, rooted)
        if is_large(models):
            return cls._in_one_pass(models, weights, rooted)
        points = points_of(models.policy_values(), rooted)
        centres = [weighted_sum(weights, point) for point in points]
        return cls(centres, weighted_sum(weights, squares(points, centres)), rooted)

    @classmethod
    def _in_one_pass(
        cls, models: ModelClass, weights: Float[Array, " models"], rooted: bool
    ) -> "Moments":
        """Each chunk's spread is taken about its own centre, and then moved to that of all."""

        def of_chunk(part: ModelClass, weights: Float[Array, " models"]) -> tuple[Array, ...]:
            points, mass = points_of(part.policy_values(), rooted), weights.sum()
            sums = jnp.stack([weighted_sum(weights, point) for point in points])
            centres = jax.lax.stop_gradient(sums / jnp.where(mass > 0, mass, 1))
            return mass, sums, centres, weighted_sum(weights, squares(points, list(centres)))

        masses, sums, chunk_centres, spreads = stack_weighted_chunks(of_chunk, models, weights)
        centres = sums.sum(axis=0)
        moved = (chunk_centres - centres) * (
            2 * sums - masses[:, None, None] * (chunk_centres + centres)
        )
        return cls(list(centres), (spreads + moved.sum(axis=1)).sum(axis=0), rooted)

    def distances(self, means: Float[Array, "models policies"]) -> Float[Array, "models policies"]:
        """Returns the divergence from models with these means to the reference."""
        return squares(points_of(means, self.rooted), self.centres) + self.spread


def has_moments(models: ModelClass, divergence: object) -> bool:
    """Returns whether `Moments` gives this divergence. It never gives a user's function."""
    return isinstance(divergence, str) and models.matches_bernoulli_bandit(divergence)


def squares(
    points: list[Float[Array, "models policies"]], centres: list[Float[Array, " policies"]]
) -> Float[Array, "models policies"]:
    """Returns the squared distance from the points to the centres, entry by entry."""
    first, *rest = ((point - centre) ** 2 for point, centre in zip(points, centres, strict=True))
    return sum(rest, first)


def points_of(means: Float[Array, " *shape"], rooted: bool) -> list[Float[Array, " *shape"]]:
    """Returns the coordinates in which the divergence is a squared distance."""
    return _roots(_sides(means, rooted), rooted)


def _weighted_sides(
    both: bool, models: ModelClass, weights: Float[Array, " models"]
) -> list[Float[Array, " policies"]]:
    return [weighted_sum(weights, side) for side in _sides(models.policy_values(), both)]


def _sides(means: Float[Array, " *shape"], both: bool) -> list[Float[Array, " *shape"]]:
    return [means, 1 - means] if both else [means]


def _roots(chances: list[Float[Array, " *shape"]], wanted: bool) -> list[Float[Array, " *shape"]]:
    return [root(chance) for chance in chances] if wanted else chances


def arm_means(models: ModelClass) -> tuple[Float[Array, "models policies"]]:
    """Returns the `predictions` of a bandit's free model."""
    return (models.policy_values(),)
