"""What episodes have shown of an unknown MDP, and the posterior that follows from it.

Moves have Dirichlet priors, and rewards normal-inverse-gamma ones, independently for each row.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Key

from jaxdec.core.types import Tensor
from jaxdec.models.continuous.rows import Rows, Table
from jaxdec.models.records import Feedback

# Beyond this chance that two visits move differently, the fitted prior would swamp the data.
_MAX_IMPURITY = 0.8
# Under a learned unit, an untried row may be worth so many episodes of the largest reward seen.
_INFLATION = 100
# After d episodes that tried nothing new, the next searches with a chance of the patience over d.
_MAX_PATIENCE = 5
_PATIENCE_PER_IMPURITY = 100
# The patience is at least this times the root of d, so that a rare move is found in the end.
_PERSISTENCE = 0.25


class Episodes(NamedTuple):
    """The sufficient statistics of the episodes so far, with rewards in the user's units.

    Attributes:
        starts: How often each state came first.
        moves, visits, averages: As in `Rows`.
        squares: The sum of the squared deviations of a row's rewards from their average.
        sizes: The sum of their absolute values.
        extremes: The least and the greatest reward, once there is any.
        drought: How many episodes have passed since a state and an action were first tried.
    """

    starts: Float[Array, " states"]
    moves: Float[Array, "#steps states actions states"]
    visits: Table
    averages: Table
    squares: Table
    sizes: Table
    extremes: Float[Array, " 2"]
    drought: Float[Array, ""]

    @classmethod
    def none(cls, steps: int, states: int, actions: int) -> "Episodes":
        table, moves = (
            jnp.zeros((steps, states, actions)),
            jnp.zeros((steps, states, actions, states)),
        )
        return cls(
            jnp.zeros(states), moves, table, table, table, table, jnp.zeros(2), jnp.zeros(())
        )

    def after(self, feedback: Feedback) -> "Episodes":
        (states, actions), rewards = feedback.observation, jnp.asarray(feedback.reward, float)
        steps = np.minimum(np.arange(len(rewards)), len(self.visits) - 1)
        rows, (tables, *cells) = (steps, states, actions), self.visits.shape
        taken = jax.nn.one_hot(states * cells[1] + actions, math.prod(cells), dtype=float)

        def by_row(values: Float[Array, " steps"]) -> Table:
            # A GPU would add the steps of a repeated row in any order, if they were scattered.
            return (taken * values[:, None]).reshape(tables, -1, *cells).sum(axis=1)

        visits = self.visits + by_row(jnp.ones_like(rewards))
        shift = by_row(rewards - self.averages[rows]) / visits.clip(1)
        averages = self.averages + shift
        least, most = jnp.where(self.starts.any(), self.extremes, rewards[0])
        is_new = (self.visits.sum(axis=0)[states, actions] == 0).any()
        return Episodes(
            self.starts.at[states[0]].add(1),
            self.moves.at[steps[:-1], states[:-1], actions[:-1], states[1:]].add(1),
            visits,
            averages,
            self.squares + by_row((rewards - averages[rows]) ** 2) + self.visits * shift**2,
            self.sizes + by_row(abs(rewards)),
            jnp.stack([jnp.minimum(least, rewards.min()), jnp.maximum(most, rewards.max())]),
            jnp.where(is_new, 0, self.drought + 1),
        )

    def learned_scale(self) -> tuple[Float[Array, ""], Float[Array, ""]]:
        """Returns the reward that counts as nothing, and the unit in which the others count.

        The first is zero, or the nearest reward to it if all have one sign. The unit is the largest
        size of any row's mean or noise from there. It is one until two rewards have differed.
        """
        least, most = self.extremes
        origin = jnp.clip(0, least, most)
        distances = jnp.where(self.visits > 0, abs(self.averages - origin), 0)
        largest = jnp.maximum(distances, self._noise_sizes(origin)).max()
        return origin, jnp.where((most > least) & (largest > 0), largest, 1)

    def rows(
        self, horizon: int, fits: bool, unit: float | Tensor | None, key: Key[Array, ""] | None
    ) -> Rows:
        """Returns the posterior. A `unit` of None is learned, and `key` may then start a search."""
        origin, scale = self.learned_scale() if unit is None else (jnp.zeros(()), jnp.asarray(unit))
        visits, is_tried = self.visits, self.visits > 0
        averages, squares = jnp.where(is_tried, self.averages - origin, 0) / scale, self.squares
        squares = squares / scale / scale
        impurity, noise = jnp.asarray(0.5), jnp.ones(())
        if fits:
            impurity = self._impurity()
            # A rare prize is a noisy row, so the noisiest so far says how little one visit shows.
            noisiest = jnp.minimum(self._noise_sizes(origin).max() / scale, 1)
            noise = impurity + _pooled(squares / (visits - 1).clip(1), visits > 1) + noisiest**2
        weights = visits + noise
        means = visits * averages / weights
        variances = (noise + squares + noise * means * averages) / (weights * (weights + 1))
        inflations, is_searching = jnp.ones_like(visits), jnp.bool_(False)
        if unit is None:
            is_new = ~is_tried.any(axis=0)
            if key is not None:
                patience = jnp.minimum(_MAX_PATIENCE, _PATIENCE_PER_IMPURITY * impurity)
                patience = jnp.maximum(patience, _PERSISTENCE * jnp.sqrt(self.drought))
                is_searching = is_new.any() & (jax.random.uniform(key) * self.drought <= patience)
            is_open = ~is_tried & is_tried.any(axis=-1, keepdims=True)
            inflations = jnp.where(
                is_open | (is_searching & is_new), _INFLATION * horizon, inflations
            )
        pseudo_count = impurity / (1 - impurity) / len(self.starts)
        seen = horizon, self.moves, pseudo_count, visits, averages, squares / visits.clip(1)
        return Rows(*seen, means, variances, weights, noise, inflations, is_searching)

    def _impurity(self) -> Float[Array, ""]:
        """Estimates the chance that two visits move differently, as a share of the most possible.

        Under a Dirichlet prior of total count alpha, its mean is alpha / (1 + alpha).
        """
        totals, states = self.moves.sum(axis=-1), len(self.starts)
        differing = (totals**2 - (self.moves**2).sum(axis=-1)) / (totals * (totals - 1)).clip(1)
        shares = differing * states / max(states - 1, 1)
        return jnp.minimum(_pooled(shares, totals > 1), _MAX_IMPURITY)

    def _noise_sizes(self, origin: Float[Array, ""]) -> Table:
        """Returns each row's variance over its mean distance from `origin`.

        Unlike a standard deviation, that is near the size of a prize however rarely it is paid.
        """
        one_signed = self.visits * abs(self.averages - origin)
        distances = jnp.where(origin == 0, self.sizes, one_signed)
        return jnp.where(distances > 0, self.squares / jnp.where(distances > 0, distances, 1), 0)


def _pooled(table: Table, counted: Array) -> Float[Array, ""]:
    """Returns the mean of the counted entries, and of one more that is 1/2."""
    return (0.5 + jnp.where(counted, table, 0).sum()) / (1 + counted.sum())
