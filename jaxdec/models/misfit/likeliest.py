"""A search for the likeliest parameters of a bandit, wherever in the prior's support they lie.

Particles follow the posterior, so they stay far from a truth in the prior's tail, or lose one in
many dimensions. This search heeds the prior only for its support. It is Levenberg and Marquardt's
method, with differences for derivatives, since a user's function need have none.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxdec.core.arithmetic import dot

Position = Float[Array, " d"]

_STEPS = 40
# Each step tries all these dampings, as shares of the largest curvature.
_DAMPINGS = 10.0 ** np.arange(-9, 4, 1.5)
# The step of a finite difference, in the prior's standard deviations.
_DIFFERENCE = 1e-6
# So many of the best draws are climbed from, at each spread.
_STARTS = 8
# Fresh draws are also spread out by these factors, in order to reach the prior's tails.
_SPREADS = (1, 2, 4, 16)


class Likelihood(NamedTuple):
    """The data, as functions of one model's parameters.

    Attributes:
        log_likelihood: Minus infinity outside the class.
        means: Each arm's mean reward.
        precisions: From the arms' means, one over the variance of each arm's average reward.
        averages: Each arm's average reward so far.
    """

    log_likelihood: Callable[[Position], Float[Array, ""]]
    means: Callable[[Position], Float[Array, " arms"]]
    precisions: Callable[[Float[Array, " arms"]], Float[Array, " arms"]]
    averages: Float[Array, " arms"]

    def likeliest(self, known: Position, draws: Float[Array, "draws d"]) -> Position:
        """Climbs from the best point `known`, and from the best of some draws from the prior."""
        centre, scale = draws.mean(axis=0), draws.std(axis=0)
        starts = [known[None]]
        for spread in _SPREADS:
            points = centre + spread * (draws - centre)
            scores = jax.vmap(self.log_likelihood)(points)
            starts.append(points[jax.lax.top_k(scores, min(_STARTS, len(draws)))[1]])

        def step(_: Array, positions: Array) -> Array:
            return jax.lax.map(lambda position: self._improved(position, scale), positions)

        return self._best(jax.lax.fori_loop(0, _STEPS, step, jnp.concatenate(starts)))

    def _improved(self, position: Position, scale: Float[Array, " d"]) -> Position:
        means = self.means(position)
        shifted = jax.vmap(self.means)(position + _DIFFERENCE * jnp.diag(scale))
        slopes = jnp.nan_to_num((shifted - means) / _DIFFERENCE)
        weighted = slopes * self.precisions(means)
        curvatures, axes = jnp.linalg.eigh(dot(weighted, slopes.T))
        pull = dot(dot(weighted, self.averages - means), axes)
        moves = dot(pull / (curvatures.clip(0) + _DAMPINGS[:, None] * curvatures[-1]), axes.T)
        return self._best(jnp.vstack([position, position + scale * moves]))

    def _best(self, positions: Float[Array, "count d"]) -> Position:
        return positions[jax.vmap(self.log_likelihood)(positions).argmax()]
