"""The Dig-DEC paper's updates of rho (Algorithms 2 and 3), in log space.

Each takes a round's predictions and targets [infosets, H, J], already divided by B sqrt(H).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxdec.core.struct import select


def mirror_step(
    log_rho: Array, log_posteriors: Array, count: Array, costs: Array, gamma: Array
) -> Array:
    """The minimiser of eqs. 16 and 18, up to a constant, given the summed log-posteriors."""
    return (log_rho + gamma * (log_posteriors - costs)) / (1 + gamma * count)


class Epoch(NamedTuple):
    """What has been seen of a batch that plays one policy."""

    policy: Array
    length: Array
    halves: Array  # [2, infosets, H, J]: the summed residuals
    log_posteriors: Array

    @classmethod
    def empty(cls, residuals: Array) -> "Epoch":
        halves = jnp.zeros_like(jnp.stack([residuals] * 2))
        return cls(jnp.int32(0), jnp.int32(0), halves, halves[0, :, 0, 0])

    def add(self, policy: Array, residuals: Array, log_posterior: Array, batch: Array) -> "Epoch":
        half = jnp.arange(2) == (2 * self.length >= batch)
        halves = self.halves + half[:, None, None, None] * residuals
        policy = jnp.asarray(policy, jnp.int32)
        return Epoch(policy, self.length + 1, halves, self.log_posteriors + log_posterior)

    def unbiased_loss(self) -> Array:
        """Algorithm 2's L, whose mean is the batch's length times the summed squared means."""
        return 4 * (self.halves[0] * self.halves[1]).sum(axis=(1, 2)) / self.length

    def biased_loss(self) -> Array:
        """The summed squares of the batch's mean residuals (Section 4.2.1)."""
        return ((self.halves.sum(axis=0) / self.length) ** 2).sum(axis=(1, 2))

    def closed(self, due: Array) -> "Epoch":
        return select(due, Epoch.empty(self.halves[0]), self)


def epoch_step(log_rho: Array, epoch: Epoch, beta: Array, gamma: Array) -> Array:
    """Eq. 16."""
    loss = epoch.unbiased_loss()
    costs = loss + (4 * gamma + 2 / beta) * loss**2
    return mirror_step(log_rho, epoch.log_posteriors, epoch.length, costs, gamma)


class Levels(NamedTuple):
    """Algorithm 3's memory. `past` [i, j] is the sum of rho(j) Delta(i, j), over j's peak rho."""

    log_peaks: Array
    past: Array

    @classmethod
    def empty(cls, log_rho: Array) -> "Levels":
        return cls(jnp.full_like(log_rho, -jnp.inf), jnp.zeros((len(log_rho),) * 2, log_rho.dtype))

    def backups(self, rate: Array) -> Array:
        """q [i, j]: the belief that function i is function j's backup."""
        return jax.nn.softmax(-rate * self.past, axis=0)


def two_level_step(
    log_rho: Array,
    levels: Levels,
    observed: tuple[Array, Array],
    log_posterior: Array,
    constants: tuple[Array, Array, Array],
) -> tuple[Array, Levels]:
    """Eq. 18. `log_rho` is normalised, and `constants` are iota, gamma and the inner rate."""
    (predictions, targets), (iota, gamma, rate) = observed, constants
    deltas = ((predictions[:, None] - targets) ** 2).sum(axis=(2, 3))
    loss = jnp.diag(deltas) - (levels.backups(rate) * deltas).sum(axis=0)
    log_peaks = jnp.maximum(levels.log_peaks, log_rho)
    known = jnp.where(log_peaks > -jnp.inf, log_peaks, 0)
    kept, share = jnp.exp(levels.log_peaks - known), jnp.exp(log_rho - known)
    bonus = jnp.where(log_rho > levels.log_peaks, iota * (1 - kept), 0)
    costs = loss + 4 * gamma * loss**2 + bonus
    moved = mirror_step(log_rho, log_posterior, jnp.ones_like(gamma), costs, gamma)
    return moved, Levels(log_peaks, kept * levels.past + share * deltas)
