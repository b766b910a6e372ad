"""Distances from models to a weighted reference, at a cost linear in its size."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxdec.core.arithmetic import weighted_sum
from jaxdec.core.types import Tensor
from jaxdec.models.episodic.planning import step_of


def square_distance(
    points: Float[Array, " models *shape"],
    others: Float[Array, " others *shape"],
    weights: Float[Array, " others"],
    mixture: bool,
) -> Float[Array, " models *shape"]:
    """Returns the mean of (points - other)^2, or with `mixture`, (points - mean of others)^2.

    The distance to the mean plus the variance has no cancellation, even between close models.
    """
    centre = weighted_sum(weights, others)
    distance = (points - centre) ** 2
    return distance if mixture else distance + weighted_sum(weights, (others - centre) ** 2)


def hellinger_terms(
    probs: Float[Array, " models *shape"],
    others: Float[Array, " others *shape"],
    weights: Float[Array, " others"],
    mixture: bool,
) -> Float[Array, " models *shape"]:
    """Returns each outcome's part of the squared Hellinger distance."""
    if mixture:
        mixed = weighted_sum(weights, others)
        return (root(probs) - root(mixed)) ** 2 + lost_by_root(mixed)
    return square_distance(root(probs), root(others), weights, mixture=False)


def bernoulli_hellinger(
    means: Float[Array, " *#shape"], others: Float[Array, " *#shape"]
) -> Float[Array, " *shape"]:
    """Returns the squared Hellinger distance between two Bernoulli laws, entry by entry."""
    return (root(means) - root(others)) ** 2 + (root(1 - means) - root(1 - others)) ** 2


def joint_hellinger(
    first: Float[Array, " *#shape"], second: Float[Array, " *#shape"]
) -> Float[Array, " *shape"]:
    """Combines the squared distances of two independent parts, whose affinities multiply."""
    return first + (1 - first / 2) * second


def root(probs: Float[Array, " *shape"]) -> Float[Array, " *shape"]:
    """Returns a square root whose gradient at zero is zero."""
    return jnp.where(probs == 0, 0, jnp.sqrt(jnp.where(probs == 0, 1, probs)))


def lost_by_root(probs: Float[Array, " *shape"]) -> Float[Array, " *shape"]:
    """Returns zero, with the gradient that the square of `root` lacks where `probs` is zero."""
    return jnp.where(probs == 0, probs, 0)


def bernoulli_log_likelihood(
    means: Float[Array, " *#shape"], reward: Float[Array, " *#shape"]
) -> Float[Array, " *shape"]:
    """Returns r log(mean) + (1 - r) log(1 - mean), or minus infinity for r outside [0, 1]."""
    success = jnp.where(reward > 0, reward * jnp.log(jnp.where(reward > 0, means, 1)), 0)
    failure = jnp.where(reward < 1, (1 - reward) * jnp.log1p(-jnp.where(reward < 1, means, 0)), 0)
    return jnp.where((reward >= 0) & (reward <= 1), success + failure, -jnp.inf)


# KL divergences from a blend of models, in NumPy.


def blend(
    laws: Float[np.ndarray, "models *batch outcomes"], weights: Float[np.ndarray, " models"]
) -> Float[np.ndarray, "*batch outcomes"]:
    """Returns the normalised geometric mean, or the mixture where no outcome is common to all."""
    present, shares = laws[weights > 0], weights[weights > 0].reshape(-1, *[1] * (laws.ndim - 1))
    mean = np.prod(present**shares, axis=0)
    mean = np.where(mean.any(axis=-1, keepdims=True), mean, (shares * present).sum(axis=0))
    return mean / mean.sum(axis=-1, keepdims=True)


def kl(
    source: Float[np.ndarray, "*batch outcomes"], laws: Float[np.ndarray, "models *batch outcomes"]
) -> Float[np.ndarray, " models *batch"]:
    """Returns KL(source, law) as a sum of non-negative terms, so close laws stay accurate."""
    with np.errstate(all="ignore"):
        excess = laws - source
        close = np.abs(excess) < source / 2
        logs = np.where(close, np.log1p(excess / source), np.log(laws) - np.log(source))
        return np.where(source > 0, excess - source * logs, laws).clip(0).sum(axis=-1)


def episode_kl(
    transitions: Float[Tensor, "models moves states actions states"],
    initial: Float[Tensor, "models states"],
    rewards: Float[Tensor, " models #steps states actions"] | None,
    policies: Float[Tensor, "policies steps states actions"],
    weights: Float[np.ndarray, " models"],
) -> Float[np.ndarray, "models policies"]:
    """Returns the KL divergence from the MDP that blends each of the models' tables.

    By the chain rule, it is the expected sum of the steps' divergences along that MDP's episode.
    """
    transitions, initial, policies = map(np.asarray, (transitions, initial, policies))
    start, kernels = blend(initial, weights), blend(transitions, weights)
    moving, paying = kl(kernels, transitions), np.zeros((len(initial), 1, *policies.shape[2:]))
    if rewards is not None:
        coins = np.stack([rewards, 1 - rewards], axis=-1)
        paying = kl(blend(coins, weights), coins)
    total = np.repeat(kl(start, initial)[:, None], len(policies), axis=1)
    reached, steps = start[None], policies.shape[1]
    for step in range(steps):
        pairs = (reached[..., None] * policies[:, step]).reshape(len(policies), -1)
        local = step_of(paying, step).reshape(len(initial), -1)
        if step + 1 < steps:
            local = local + step_of(moving, step).reshape(local.shape)
            reached = pairs @ step_of(kernels[None], step).reshape(pairs.shape[1], -1)
        infinite = np.isinf(local)
        total += np.where(infinite @ (pairs.T > 0), np.inf, np.where(infinite, 0, local) @ pairs.T)
    return total
