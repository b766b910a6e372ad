"""A stream whose rounds a user's JAX function draws."""

from collections.abc import Callable, Iterable
from dataclasses import field
from functools import partial
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, Key

from jaxdec.core import checks
from jaxdec.core.resources import double_precision
from jaxdec.core.shapes import checked_shape, described
from jaxdec.core.struct import STATIC
from jaxdec.core.types import Tensor
from jaxdec.core.user_code import follows_user_code
from jaxdec.models.streams.base import (
    Context,
    Offer,
    Stream,
    Units,
    checked_available,
    checked_on_offer,
    usual_range,
)

Draw: TypeAlias = Callable[[Key[Array, ""]], tuple[Array, ...]]

# The units of the features and rewards come from so many rounds.
_SAMPLE = 1024


class FunctionStream(Stream):
    """Rewards are coin flips if `sigma` is None, and otherwise normal."""

    function: Draw = field(metadata=STATIC)
    sigma: float | Float[Tensor, ""] | None

    def offer(self, seed: Int[Tensor, ""], number: Int[Array, ""], key: Key[Array, ""]) -> Offer:
        function_key, noise_key = jax.random.split(key)
        context, means = _drawn(self.function, function_key)
        if self.sigma is not None:
            return Offer(context, means, means + self.sigma * jax.random.normal(noise_key))
        rewards = (jax.random.uniform(noise_key) < means).astype(float)
        # The run stops at a mean that is not finite.
        return Offer(context, jnp.where((means >= 0) & (means <= 1), means, jnp.nan), rewards)


@follows_user_code
def function_stream(
    function: Draw, *, sigma: float | None = None, policy_names: Iterable[object] | None = None
) -> Stream:
    """Builds a contextual bandit whose rounds your function draws.

    Args:
        function: Maps a JAX key to `(features, means)`, or to `(features, means, available)`.
            `features` has shape [d], or [arms, d] if each arm has its own. `means` holds each
            arm's mean reward, and `available` says which arms are on offer. JAX must be able to
            trace it.
        sigma: The standard deviation of normal noise on the rewards, which may be zero. By default
            rewards are 0 or 1, so the means must lie in [0, 1].
        policy_names: A name for each arm.

    Returns:
        A stream, for `jd.run` or `jd.Agent`. Regret is against each round's largest mean.

    Example:
        >>> import jax
        >>> import jaxdec as jd
        >>> def visit(key):
        ...     items = jax.random.normal(key, (5, 2))
        ...     return items, jax.nn.sigmoid(items[:, 0] - items[:, 1])
        >>> stream = jd.models.function_stream(visit)
        >>> runs = jd.run(jd.learners.SquareCB(), stream, truth=None, rounds=500, seeds=4)
        >>> bool(runs.suboptimality[:, -1].mean() < 0.1)
        True
    """
    if not callable(function):
        raise ValueError(f"function must be a function of a JAX key, but is {function!r:.60}.")
    sigma = None if sigma is None else checks.number("sigma", sigma, least=0)
    with double_precision():
        sample = partial(_sample, function)
        size = sum(leaf.size for leaf in jax.tree.leaves(jax.eval_shape(sample)))
        checks.memory("A sample of the rounds", 32.0 * size, "Return fewer arms or features.")
        (features, available), means = jax.tree.map(np.array, jax.jit(sample)())
    available = checked_available(available, means.shape)
    checks.finite("function's features", features)
    checked_on_offer("function's means", means, available)
    if sigma is None:
        rule = "must lie in [0, 1] for rewards of 0 or 1. For normal rewards, give sigma"
        checks.entries("function's means", means, (means >= 0) & (means <= 1), rule)
    least, most = (0.0, 1.0) if sigma is None else usual_range(means, available)
    units = Units.of(features, available, least, most, is_representative=False)
    return FunctionStream(units, function, sigma).named(policy_names)


def _sample(function: Draw) -> tuple[Context, Float[Array, "rounds arms"]]:
    keys = jax.random.split(jax.random.key(0, impl="threefry2x32"), _SAMPLE)
    return jax.vmap(partial(_drawn, function))(keys)


def _drawn(function: Draw, key: Key[Array, ""]) -> tuple[Context, Float[Array, " arms"]]:
    """Returns what `function` does, with zeros for the arms that are not on offer."""
    parts = function(key)
    if not isinstance(parts, tuple | list) or len(parts) not in (2, 3):
        raise ValueError(
            f"function returned {described(parts)}, but must return (features, means) or "
            "(features, means, available)."
        )
    means = checked_shape("function", parts[1], (None,), "a mean for each arm", part="means")
    available = parts[2] if len(parts) == 3 else jnp.ones(len(means), bool)
    checked_shape("function", available, means.shape, "a flag for each arm", part="available")
    for_each_arm = len(getattr(parts[0], "shape", ())) > 1
    shape = (len(means), None) if for_each_arm else (None,)
    checked_shape("function", parts[0], shape, "a row, or one for each arm", part="features")
    features, available = jnp.asarray(parts[0], float), jnp.asarray(available, bool)
    features = jnp.where(available[:, None], features, 0) if for_each_arm else features
    return Context(features, available), jnp.where(available, jnp.asarray(means, float), 0)
