"""Any parametric bandit, from a user's prior and function, with a posterior of particles."""

import math
from collections.abc import Callable
from dataclasses import field
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import xlog1py, xlogy
from jaxtyping import Float, Int, Key

from jaxdec.core import checks
from jaxdec.core.arithmetic import dot, draw_index
from jaxdec.core.resources import double_precision
from jaxdec.core.struct import STATIC, apply_if
from jaxdec.core.types import Tensor
from jaxdec.models.bandits.base import clipped, is_mean
from jaxdec.models.bandits.bernoulli import BernoulliBandit
from jaxdec.models.bandits.gaussian import UnboundedGaussian
from jaxdec.models.base import ModelClass
from jaxdec.models.continuous.bandit import ContinuousBandit
from jaxdec.models.continuous.distributions import upper_quantiles
from jaxdec.models.continuous.resample_move import (
    MIN_EFFECTIVE_SHARE,
    affordable_share,
    distinct_share,
    effective_size,
    moved,
    resampled,
)
from jaxdec.models.hedges import WIDENING, Hedge
from jaxdec.models.misfit.likeliest import Likelihood
from jaxdec.models.records import Feedback

# Even while their weights are healthy the particles are moved this often, so that a learner keeps
# meeting new ones in the posterior's tails.
_ROUNDS_BETWEEN_MOVES = 32
# One observation is taken in by at most so many parts.
_MAX_PARTS = 100
# After so many rounds, the odds on the flat prior have halved: as a rule, and if it fades sooner.
_HEDGED_ROUNDS = 1000
_FEWER_HEDGED_ROUNDS = 100
# The search for the likeliest model starts from the best of so many draws from the prior.
_SEARCHED_DRAWS = 4096
# This floor keeps the precision of an arm whose mean is 0 or 1 finite.
_MIN_VARIANCE = 1e-12


class Tally(NamedTuple):
    """All that a bandit's likelihood needs of the past. A part of a round counts as a fraction."""

    plays: Float[Array, " arms"]
    totals: Float[Array, " arms"]

    @property
    def averages(self) -> Float[Array, " arms"]:
        """Each arm's average reward, or zero if it has not been played."""
        return self.totals / jnp.where(self.plays > 0, self.plays, 1)

    def plus(self, other: "Tally", share: Array) -> "Tally":
        return Tally(self.plays + share * other.plays, self.totals + share * other.totals)


class Particles(NamedTuple):
    positions: Float[Array, "particles d"]
    means: Float[Array, "particles arms"]
    log_weights: Float[Array, " particles"]
    tally: Tally
    age: Int[Array, ""]  # rounds since they were last moved
    distinct: Float[Array, ""]  # the share of them that were then no copy of another


class _SpreadHedge(Hedge[Particles]):
    """No particle lies where the prior is thin, so the means of those there are get spread out.

    No Bayes factor can be had for that. One that falls as 1 / t is used instead.
    """

    is_bernoulli: bool = field(metadata=STATIC)
    halving_rounds: int = field(default=_HEDGED_ROUNDS, metadata=STATIC)

    def fading_sooner(self) -> Self:
        return self.replace(halving_rounds=_FEWER_HEDGED_ROUNDS)

    def under_flat_prior(self, posterior: Particles) -> tuple[Particles, Float[Array, ""]]:
        centre = dot(jax.nn.softmax(posterior.log_weights), posterior.means)
        means = centre + math.sqrt(WIDENING) * (posterior.means - centre)
        spread = posterior._replace(means=means.clip(0, 1) if self.is_bernoulli else means)
        return spread, -jnp.log1p(posterior.tally.plays.sum() / self.halving_rounds)


class ParticleFilter(ContinuousBandit[Particles]):
    """Its three functions see one model's parameters as a flat vector.

    Attributes:
        sample: From a key's bits to parameters.
        sigma: The deviation of normal rewards, or None for Bernoulli rewards.
    """

    sample: Callable[[Array], Array] = field(metadata=STATIC)
    log_prob: Callable[[Array], Array] = field(metadata=STATIC)
    function: Callable[[Array], Array] = field(metadata=STATIC)
    sigma: Float[Tensor, ""] | float | None
    arms: int = field(metadata=STATIC)
    dimension: int = field(metadata=STATIC)
    particles: int = field(metadata=STATIC)

    def prior(self, key: Key[Array, ""]) -> Particles:
        positions = self._from_prior(key, self.particles)
        means = jax.vmap(self._means)(positions)
        nothing = jnp.zeros_like(means[0])
        log_weights = jnp.zeros(self.particles, means.dtype)
        tally, distinct = Tally(nothing, nothing), jnp.ones((), means.dtype)
        return Particles(positions, means, log_weights, tally, jnp.int32(0), distinct)

    def prior_means(self, key: Key[Array, ""]) -> Float[Array, " arms"]:
        return self._means(self._from_prior(key, 1)[0])

    def updated(
        self,
        posterior: Particles,
        policy: Int[Array, ""],
        feedback: Feedback,
        key: Key[Array, ""],
        power: float = 1,
    ) -> Particles:
        """Reweight the particles, and resample and move them if too few remain effective.

        An observation so sharp that it would leave only a few is taken in by parts.
        """
        played = jax.nn.one_hot(policy, posterior.means.shape[1], dtype=posterior.means.dtype)
        seen = Tally(played, played * feedback.reward)
        one = Tally(jnp.ones_like(played[:1]), jnp.reshape(feedback.reward, 1))

        def take_part(state: tuple[Particles, Array, Array]) -> tuple[Particles, Array, Array]:
            cloud, left, part = state
            scores = self._log_likelihood(cloud.means[:, policy, None], one)
            share = affordable_share(cloud.log_weights, scores, left)
            # Particles that are ruled out stay so at any share, so then nothing is held back.
            share = jnp.where((part < _MAX_PARTS) & (scores.min() > -jnp.inf), share, left)
            log_weights = cloud.log_weights + share * scores
            cloud = cloud._replace(log_weights=log_weights, tally=cloud.tally.plus(seen, share))
            return self._refreshed(cloud, jax.random.fold_in(key, part)), left - share, part + 1

        whole = jnp.full_like(played[0], power)
        start = posterior._replace(age=posterior.age + 1), whole, jnp.int32(0)
        return jax.lax.while_loop(lambda state: state[1] > 0, take_part, start)[0]

    def with_means(self, means: Float[Tensor, "models arms"]) -> ModelClass:
        return (
            BernoulliBandit(means) if self.sigma is None else UnboundedGaussian(means, self.sigma)
        )

    def drawn_means(
        self, posterior: Particles, key: Key[Array, ""], count: int
    ) -> Float[Array, "count arms"]:
        weights = jax.nn.softmax(posterior.log_weights)
        uniforms = jax.random.uniform(key, (count,), weights.dtype)
        return posterior.means[jax.vmap(draw_index, (None, 0))(weights, uniforms)]

    def expected_means(self, posterior: Particles) -> Float[Array, " arms"]:
        means = dot(jax.nn.softmax(posterior.log_weights), posterior.means)
        return clipped(means) if self.sigma is None else means

    def upper_quantiles(
        self, posterior: Particles, tail: Float[Array, ""]
    ) -> Float[Array, " arms"]:
        return upper_quantiles(posterior.means, jax.nn.softmax(posterior.log_weights), tail)

    def model_at(self, name: str, parameters: object) -> ModelClass:
        leaves = [checks.array(name, leaf).ravel() for leaf in jax.tree.leaves(parameters)]
        if (size := sum(map(len, leaves))) != self.dimension:
            raise ValueError(
                f"{name} has {size} numbers, but must be one model's parameters, of which there "
                f"are {self.dimension}. Give them in the form that prior.sample returns."
            )
        with double_precision():
            position = jnp.concatenate(leaves)
            means = np.asarray(self.function(position))[None]
            log_prob = float(self.log_prob(position))
        if not log_prob > -np.inf:
            raise ValueError(
                f"{name} is not a model of the class, since prior.log_prob is {log_prob} there. "
                "Pass parameters inside the prior's support, or widen the prior."
            )
        return self.with_means(checked_means(means, self.sigma, f"at {name}"))

    def is_one_model(self, shapes: list[tuple[int, ...]]) -> bool:
        return sum(map(math.prod, shapes)) == self.dimension

    def template(self) -> ModelClass:
        means = np.full((1, self.arms), 0.5)
        return self.with_means(means).replace(policy_names=self.policy_names)

    def summary(self, posterior: Particles) -> dict[str, Array]:
        return {
            "parameters": posterior.positions,
            "means": posterior.means,
            "weights": jax.nn.softmax(posterior.log_weights),
            "effective_sample_size": self.effective_sample_size(posterior),
        }

    def effective_sample_size(self, posterior: Particles) -> Float[Array, ""]:
        return posterior.distinct * effective_size(posterior.log_weights)

    def is_empty(self, posterior: Particles) -> Array:
        return ~(posterior.log_weights.max() > -jnp.inf)

    def hedge(self) -> _SpreadHedge:
        return _SpreadHedge(self.sigma is None)

    def with_likeliest(self, cloud: Particles, key: Key[Array, ""]) -> Particles:
        """The cloud, with its first particle moved to the likeliest model that a search finds."""
        plays = cloud.tally.plays

        def log_likelihood(position: Array) -> Array:
            total = self._log_likelihood(self._means(position), cloud.tally)
            return jnp.where(
                (self.log_prob(position) > -jnp.inf) & ~jnp.isnan(total), total, -jnp.inf
            )

        def precisions(means: Array) -> Array:
            return (
                plays / (means * (1 - means)).clip(_MIN_VARIANCE) if self.sigma is None else plays
            )

        data = Likelihood(log_likelihood, self._means, precisions, cloud.tally.averages)
        known = cloud.positions[self._log_likelihood(cloud.means, cloud.tally).argmax()]
        best = data.likeliest(known, self._from_prior(key, _SEARCHED_DRAWS))
        total = jnp.where(self.is_empty(cloud), 0, jax.nn.logsumexp(cloud.log_weights))
        return cloud._replace(
            positions=cloud.positions.at[0].set(best),
            means=cloud.means.at[0].set(self._means(best)),
            # It is worth all the others together, so that resampling keeps it.
            log_weights=cloud.log_weights.at[0].set(total),
        )

    def _refreshed(self, cloud: Particles, key: Key[Array, ""]) -> Particles:
        """Resampled and moved, if that is due."""

        def log_density(position: Array) -> Array:
            total = self.log_prob(position) + self._log_likelihood(
                self._means(position), cloud.tally
            )
            return jnp.where(jnp.isnan(total), -jnp.inf, total)

        def refresh(cloud: Particles) -> Particles:
            resampling_key, moving_key = jax.random.split(key)
            positions = resampled(resampling_key, cloud.positions, cloud.log_weights)
            # Resampling degenerate weights leaves many copies, which take longer to part.
            steps = (5 + self.dimension) * jnp.where(is_degenerate, 2, 1)
            positions = moved(moving_key, positions, log_density, steps)
            even, means = jnp.zeros_like(cloud.log_weights), jax.vmap(self._means)(positions)
            distinct = distinct_share(positions)
            return Particles(positions, means, even, cloud.tally, jnp.int32(0), distinct)

        least = MIN_EFFECTIVE_SHARE * self.particles
        is_degenerate = effective_size(cloud.log_weights) < least
        is_due = is_degenerate | (cloud.age >= _ROUNDS_BETWEEN_MOVES)
        return apply_if(is_due & ~self.is_empty(cloud), refresh, cloud)

    def _from_prior(self, key: Key[Array, ""], count: int) -> Float[Array, "count d"]:
        return jax.vmap(self.sample)(jax.random.bits(key, (count, 2), jnp.uint32))

    def _means(self, position: Float[Array, " d"]) -> Float[Array, " arms"]:
        means = self.function(position).astype(position.dtype)
        return clipped(means) if self.sigma is None else means

    def _log_likelihood(
        self, means: Float[Array, "*batch arms"], tally: Tally
    ) -> Float[Array, "*batch"]:
        """Up to a term that all models share."""
        plays, totals = tally
        if self.sigma is None:
            failures = (plays - totals).clip(0)
            return (xlogy(totals, means) + xlog1py(failures, -means)).sum(axis=-1)
        return -(plays * ((means - tally.averages) / self.sigma) ** 2).sum(axis=-1) / 2


def checked_means(
    means: Float[np.ndarray, "models ..."], sigma: object, where: str
) -> Float[np.ndarray, "models arms"]:
    if means.ndim != 2 or not means.size:
        raise ValueError(
            f"function returned shape {means.shape[1:]} for one model, but must return its means, "
            "[arms]."
        )
    valid = is_mean(means) if sigma is None else np.isfinite(means)
    if not valid.all():
        remedy = "lie in [0, 1]. Pass it through jax.nn.sigmoid, or give sigma for normal rewards"
        raise ValueError(
            f"function gives {means[~valid][0]:.12g} for arm {np.argwhere(~valid)[0, 1]} {where}, "
            f"but a mean must {remedy if sigma is None else 'be a finite number'}."
        )
    return means.clip(0, 1) if sigma is None else means
