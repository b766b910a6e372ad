"""Resampling and moving weighted particles.

It follows Chopin's "A Sequential Particle Filter Method for Static Models". blackjax supplies the
resampling and the Metropolis step. It is imported only when it is needed, because importing it
starts JAX's backend.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Key

Positions = Float[Array, "particles d"]
LogWeights = Float[Array, " particles"]
LogDensity = Callable[[Float[Array, " d"]], Float[Array, ""]]
# The particles are refreshed once less than this share is effective. An observation is taken in by
# parts, none of which leaves less than the square of this share.
MIN_EFFECTIVE_SHARE = 0.5
# A part's size is halved at most so many times.
_HALVINGS = 40


def effective_size(log_weights: LogWeights) -> Float[Array, ""]:
    """Kish's effective sample size: one over the sum of the squared weights."""
    return 1 / (jax.nn.softmax(log_weights) ** 2).sum()


def distinct_share(positions: Positions) -> Float[Array, ""]:
    """The share of the particles that are left once exact copies are dropped."""
    sums = jnp.sort(positions.sum(axis=1))
    return (1 + (sums[1:] > sums[:-1]).sum(dtype=sums.dtype)) / len(sums)


def affordable_share(
    log_weights: LogWeights, log_likelihoods: LogWeights, most: Float[Array, ""]
) -> Float[Array, ""]:
    """A power of the likelihood, up to `most`, that keeps enough of the particles effective."""

    def is_too_much(state: tuple[Array, Array]) -> Array:
        left = effective_size(log_weights + state[0] * log_likelihoods)
        return (left < MIN_EFFECTIVE_SHARE**2 * len(log_weights)) & (state[1] < _HALVINGS)

    return jax.lax.while_loop(is_too_much, lambda s: (s[0] / 2, s[1] + 1), (most, jnp.int32(0)))[0]


def resampled(key: Key[Array, ""], positions: Positions, log_weights: LogWeights) -> Positions:
    """Equally weighted particles with the same law."""
    from blackjax.smc.resampling import systematic

    return positions[systematic(key, jax.nn.softmax(log_weights), len(positions))]


def moved(
    key: Key[Array, ""], positions: Positions, log_density: LogDensity, steps: Array
) -> Positions:
    """After `steps` Metropolis steps, each of which leaves `log_density` unchanged.

    A proposal adds a multiple of the difference between two other particles, as in ter Braak's "A
    Markov Chain Monte Carlo Version of the Genetic Algorithm Differential Evolution". It thereby
    follows the posterior's scale and shape, and can jump between its modes. Half of the proposals
    change only a few coordinates, which succeeds far more often when the posterior has edges.
    """
    from blackjax.mcmc import random_walk

    size, dimension = positions.shape
    kernel = random_walk.build_additive_step()
    # A little noise of the cloud's own size keeps the particles from staying on a lattice.
    jitter = 0.01 * positions.std(axis=0)

    def one(key: Array, state: random_walk.RWState, jump: Array) -> random_walk.RWState:
        return kernel(key, state, log_density, lambda *_: jump)[0]

    def step(number: Array, states: random_walk.RWState) -> random_walk.RWState:
        keys = jax.random.split(jax.random.fold_in(key, number), 3)
        uniforms = jax.random.uniform(keys[0], (size, 4), positions.dtype)
        first, second = (uniforms[:, :2] * size).astype(jnp.int32).T
        noise = jax.random.uniform(keys[1], (size, dimension), positions.dtype, -1, 1)
        changes = (abs(noise) * dimension < 2) | (uniforms[:, 2:3] < 0.5)
        changed = jnp.maximum(changes.sum(axis=1, keepdims=True), 1)
        # Lengths vary about the best one for a normal posterior. A whole difference hops modes.
        spread = uniforms[:, 3:]
        lengths = jnp.where(spread < 0.1, 1, (0.5 + 2 * spread) / jnp.sqrt(changed))
        jumps = changes * (lengths * (positions[first] - positions[second]) + jitter * noise)
        return jax.vmap(one)(jax.random.split(keys[2], size), states, jumps)

    start = jax.vmap(lambda position: random_walk.init(position, log_density))(positions)
    return jax.lax.fori_loop(0, steps, step, start).position
