"""AnytimeE2D's game on a continuous class: which contenders are plausible, and at what price."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from jaxdec.core.arithmetic import dot
from jaxdec.estimators.base import Parameter
from jaxdec.learners.continuous.base import Knowledge
from jaxdec.models.continuous.base import Contenders
from jaxdec.objectives.dec import AtReference, Objective

# After so many rounds the bar for being plausible starts to fall, so that no policy is given up.
_PATIENT_ROUNDS = 1000
# The contenders that are left out never hold more than this share of the draws.
_MOST_LEFT_OUT = 0.5
# With this radius, a round may buy the contenders' mean divergence at their own best policies.
_NATURAL_RADIUS = 0.2
# The grid of gammas is moved so that this one stands for the round's natural price.
_NATURAL_GAMMA = 64


class ContendersGame(NamedTuple):
    """A DEC at the posterior's mean.

    Attributes:
        gamma_unit: What to multiply the grid of gammas by, since rewards may have any units.
        squared_radius: The estimation error that this round is allowed.
    """

    problem: AtReference
    gamma_unit: Float[Array, ""]
    squared_radius: Float[Array, ""]


def at_last_model(objective: Objective, members: Array | None = None) -> AtReference:
    """Returns the DEC whose reference is the class's last model."""
    size = len(objective.models)
    weights = (jnp.arange(size) == size - 1).astype(objective.largest_loss.dtype)
    return objective.at(weights, members)


def contenders_game(
    knowledge: Knowledge,
    contenders: Contenders,
    objective: Objective,
    radius: Parameter,
    delta: Parameter,
) -> ContendersGame:
    """Returns the round's game. `objective` is that of `contenders.models`."""
    chances, values = contenders.chances, contenders.models.policy_values()
    members = jnp.append(_is_plausible(chances, delta, knowledge.round), True)
    problem = at_last_model(objective, members)
    best = values[:-1].argmax(axis=1, keepdims=True)

    def mean_at_best(table: Array) -> Array:
        """Returns the mean of each contender's entry at its own best policy."""
        return dot(chances, jnp.take_along_axis(table[:-1], best, axis=1)[:, 0])

    error = mean_at_best(objective.divergences(problem.weights))
    spread = jnp.sqrt(mean_at_best((values - values[-1]) ** 2))
    is_uncertain = (error > 0) & (spread > 0)
    unit = jnp.where(is_uncertain, spread / (_NATURAL_GAMMA * error), 1)
    return ContendersGame(problem, unit, error * (radius / _NATURAL_RADIUS) ** 2)


def _is_plausible(
    chances: Float[Array, " contenders"], delta: Parameter, number: Float[Array, ""]
) -> Bool[Array, " contenders"]:
    """A contender is left out if it is unlikely, and those no likelier hold little together."""
    patience, order = (1 + number / _PATIENT_ROUNDS) ** -0.5, jnp.arange(len(chances))
    is_tied = (chances == chances[:, None]) & (order <= order[:, None])
    no_likelier = jnp.where((chances < chances[:, None]) | is_tied, chances, 0).sum(axis=1)
    is_likely = (chances >= delta * patience) | (no_likelier > _MOST_LEFT_OUT * patience)
    return (chances > 0) & is_likely
