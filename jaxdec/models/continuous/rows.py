"""What a posterior over MDPs says of each row of the tables, and planning from that.

A row is a state and an action, and also a step unless the MDP is stationary.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int, Key

from jaxdec.core.arithmetic import dot

Table = Float[Array, "#steps states actions"]
Policy = Float[Array, "steps states actions"]

# Action values within about this share of their size tie, and a random draw decides.
_TIE = 1e-10


class Rows(NamedTuple):
    """Rewards here are divided by the posterior's unit, so the largest are near one.

    Attributes:
        horizon: The number of steps in an episode.
        moves: How often each next state was seen.
        pseudo_counts: What the Dirichlet prior adds to `moves`. It may be one number.
        visits: How often the row was tried.
        averages, sample_variances: Those of the rewards that it paid.
        means, variances: The posterior's, of the row's mean reward.
        weights: How many rewards that posterior is worth, prior included. Infinite if it is known.
        noise: The variance that the prior expects of a reward.
        inflations: The factor on the row's uncertainty, which is one unless the unit is in doubt.
        is_searching: Whether this episode looks for states that have never been seen.
    """

    horizon: int
    moves: Float[Array, "#steps states actions states"]
    pseudo_counts: Float[Array, "..."]
    visits: Table
    averages: Table
    sample_variances: Table
    means: Table
    variances: Table
    weights: Table
    noise: Float[Array, ""]
    inflations: Table
    is_searching: Bool[Array, ""]

    @property
    def layout(self) -> tuple[int, ...]:
        return self.horizon, *self.visits.shape[1:]

    def mean_transitions(self) -> Float[Array, "#steps states actions states"]:
        counts = self.moves + self.pseudo_counts
        return counts / counts.sum(axis=-1, keepdims=True)

    def move_information(self) -> Table:
        """Returns half the mean squared Hellinger distance between two draws of the row's moves.

        That is one less the sum of (E sqrt P)^2 over the next states, which has a closed form.
        """
        counts = self.moves + self.pseudo_counts
        totals = counts.sum(axis=-1)
        whole = _root_variance(totals)
        # Fused with the sum, the CPU's compiler makes a pass over the table for each operation.
        each = jax.lax.optimization_barrier(_root_variance(counts))
        return (each.sum(axis=-1) - whole) / (totals - whole)

    def best_policy(self, rewards: Table, key: Key[Array, ""]) -> Policy:
        """Returns the best policy for these rewards, under the posterior's mean moves."""
        transitions = self.mean_transitions()

        def action_values(step: Array, later: Array) -> Array:
            return of_step(rewards, step) + expected(of_step(transitions, step), later)

        return backward_induction(action_values, self.layout, key)


def backward_induction(
    action_values: Callable[
        [Int[Array, ""], Float[Array, " states"]], Float[Array, "states actions"]
    ],
    layout: tuple[int, ...],
    key: Key[Array, ""],
    ceilings: Float[Array, " steps"] | None = None,
) -> Policy:
    """Returns the greedy policy, with ties broken at random.

    `action_values` takes a step and the next step's values, which are cut at `ceilings`.
    """
    horizon, states, actions = layout
    # A byte is enough for a tie, and takes an eighth of a float's time to draw.
    draws = jax.random.bits(key, layout, jnp.uint8)

    def back(later: Array, step: Array) -> tuple[Array, Array]:
        values = action_values(step, later)
        best = values.max(axis=-1, keepdims=True)
        ranks = jnp.where(values >= best - _TIE * (1 + abs(best)), draws[step].astype(int), -1)
        best = best[:, 0] if ceilings is None else jnp.minimum(best[:, 0], ceilings[step])
        return best, ranks

    ranks = jax.lax.scan(back, jnp.zeros(states), jnp.arange(horizon), reverse=True)[1]
    return jax.nn.one_hot(ranks.argmax(axis=-1), actions, dtype=float)


def of_step(table: Float[Array, "#steps *rest"], step: Int[Array, ""]) -> Float[Array, " *rest"]:
    return table[0] if len(table) == 1 else jax.lax.dynamic_index_in_dim(table, step, 0, False)


def expected(
    transitions: Float[Array, "states actions states"], values: Float[Array, " states"]
) -> Float[Array, "states actions"]:
    return dot(transitions.reshape(-1, len(values)), values).reshape(transitions.shape[:2])


def _root_variance(shapes: Float[Array, " *shape"]) -> Float[Array, " *shape"]:
    """Returns the variance of the root of a gamma variable, c - (Gamma(c + 1/2) / Gamma(c))^2.

    Two logarithms of gamma functions for each entry would be most of an episode's time. This takes
    two steps of their recurrence, and then a continued fraction, and is right to a part in 10^5.
    """
    x = shapes + 1.75
    # The squared ratio at c + 2 is x + excess / below.
    excess, below = 32 * x**2 + 12.5, 32 * x * (32 * x**2 + 17)
    rises, halves = shapes * (shapes + 1), (shapes + 0.5) * (shapes + 1.5)
    # This is c halves^2 - rises^2 x, multiplied out so that nothing cancels.
    leading = shapes * (((0.25 * shapes + 1) * shapes + 1.25) * shapes + 0.5625)
    return (leading * below - rises**2 * excess) / (halves**2 * below)
