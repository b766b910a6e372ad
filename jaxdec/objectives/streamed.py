"""Regret and PAC games on large bandit classes, whose payoffs are computed as they are needed."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxdec.core.bits import extremes
from jaxdec.models.bandits.base import Moments, has_moments
from jaxdec.models.base import ModelClass
from jaxdec.models.chunks import is_large, map_chunks, stack_chunks, sum_chunks
from jaxdec.objectives.goals.base import Goal
from jaxdec.solvers.game import Game, take_rows

# Each pass computes the means anew. Brackets allow for this many roundings between passes.
PASS_ROUNDINGS = 64
_LARGEST_DIVERGENCE = 2  # of either kind, between two arms' rewards


class BestValues(NamedTuple):
    """What a streamed class keeps in place of its table of losses.

    Attributes:
        best: Each model's largest mean.
        largest_loss: The largest regret of any arm in any model.
        ranges: Each arm's least and largest mean, if enough games will repay finding them.
    """

    best: Float[Array, " models"]
    largest_loss: Float[Array, ""]
    ranges: Float[Array, "2 policies"] | None

    @classmethod
    def of(cls, models: ModelClass, reused: bool) -> "BestValues":
        def ends(axis: int, part: ModelClass) -> tuple[Array, Array]:
            values = part.policy_values()
            return values.min(axis=axis), values.max(axis=axis)

        worst, best = map_chunks(partial(ends, 1), models)
        if not reused:
            return cls(best, (best - worst).max(), None)
        least, most = stack_chunks(partial(ends, 0), models)
        return cls(best, (best - worst).max(), jnp.stack([least.min(axis=0), most.max(axis=0)]))


def needs_no_table(models: ModelClass, goal: Goal, divergence: object) -> bool:
    """Returns whether the payoffs follow from the means alone, as `StreamedGame` needs."""
    return has_moments(models, divergence) and goal.scores_value_gaps()


def can_stream(models: ModelClass, goal: Goal, divergence: object) -> bool:
    return needs_no_table(models, goal, divergence) and is_large(models)


class StreamedGame(Game):
    """A game with a row for each model, which holds no table over the models and policies.

    Attributes:
        best: Each model's largest mean.
        bounds: The least and largest payoff, if they are known without a pass over the class.
    """

    models: ModelClass
    best: Float[Array, " models"]
    goal: Goal
    reference: Moments
    gamma: Float[Array, ""]
    bounds: tuple[Float[Array, ""], Float[Array, ""]] | None

    @classmethod
    def of(
        cls,
        models: ModelClass,
        values: BestValues,
        goal: Goal,
        reference: Moments,
        gamma: Float[Array, ""],
        members: Bool[Array, " models"] | None,
    ) -> "StreamedGame":
        """Returns the game, with the rows of models outside `members` lowered below all others."""
        best, drop, bounds = values.best, jnp.zeros_like(gamma), None
        if members is not None:
            drop = 1 + gamma * _LARGEST_DIVERGENCE
            best = jnp.where(members, best, best - drop)
        if values.ranges is not None:
            # A divergence is largest at one end of an arm's range.
            penalty = gamma * reference.distances(values.ranges).max()
            bounds = -penalty - drop * (members is not None and ~members.all()), values.largest_loss
        blocks = (models.shape[1],) * 2 if goal.separate_output else None
        return cls(models, best, goal, reference, gamma, bounds, blocks=blocks)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.models), sum(self.blocks or self.models.shape[1:])

    def times(self, x: Float[Array, " columns"]) -> Float[Array, " rows"]:
        return map_chunks(lambda *part: self._game(*part).times(x), self.models, self.best)

    def transposed_times(self, nu: Float[Array, " rows"]) -> Float[Array, " columns"]:
        def term(part: ModelClass, nu: Array, best: Array) -> Array:
            # The adversary's support is small, so most chunks have no weight.
            return jax.lax.cond(
                jnp.any(nu != 0),
                lambda: self._game(part, best).transposed_times(nu),
                lambda: jnp.zeros(self.shape[1], jnp.result_type(nu, best)),
            )

        return sum_chunks(term, self.models, nu, self.best)

    def extremes(self) -> tuple[Float[Array, ""], Float[Array, ""]]:
        if self.bounds is not None:
            return self.bounds
        ends = stack_chunks(lambda *part: self._game(*part).extremes(), self.models, self.best)
        return extremes(jnp.stack(ends))

    def rows(self, indices: Int[Array, " chosen"]) -> Float[Array, "chosen columns"]:
        return self._game(self.models.take(indices), take_rows(self.best, indices)).matrix()

    def _game(self, part: ModelClass, best: Float[Array, " chunk"]) -> Game:
        values = part.policy_values()
        penalty = self.gamma * self.reference.distances(values)
        return self.goal.game((best[:, None] - values)[:, None], penalty)
