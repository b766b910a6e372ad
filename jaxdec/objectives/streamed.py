"""Regret and PAC games on large bandit classes, whose payoffs are computed as they are needed."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxdec.core.extrema import extremes
from jaxdec.models.bandit import Bandit
from jaxdec.models.base import ModelClass
from jaxdec.models.bernoulli import BernoulliRewards
from jaxdec.models.chunks import is_large, map_chunks, stack_chunks, sum_chunks
from jaxdec.models.moments import Moments
from jaxdec.objectives.divergence import Divergence
from jaxdec.objectives.goal import Goal
from jaxdec.objectives.regret import PAC, Regret
from jaxdec.solvers.game import Game

# Each pass computes the means anew. Brackets allow for this many roundings between passes.
PASS_ROUNDINGS = 64
LARGEST_STREAMED_DIVERGENCE = 2


class BestValues(NamedTuple):
    """What stands in for the table of losses."""

    best: Array  # [N]
    largest_loss: Array

    @classmethod
    def of(cls, models: ModelClass) -> "BestValues":
        def ends(part: ModelClass) -> tuple[Array, Array]:
            values = part.policy_values()
            return values.max(axis=1), values.min(axis=1)

        best, worst = map_chunks(ends, models)
        return cls(best, (best - worst).max())


def can_stream(models: ModelClass, goal: Goal, divergence: Divergence) -> bool:
    """Whether the class is large, and the game is one that `StreamedGame` knows."""
    kind = type(models)
    known = (divergence == "rl" and kind.rl_divergence is Bandit.rl_divergence) or (
        divergence == "hellinger"
        and kind.hellinger_divergence is BernoulliRewards.hellinger_divergence
    )
    return known and type(goal) in (Regret, PAC) and is_large(models)


class StreamedGame(Game):
    """A row for each model. It holds nothing of size [N, K]."""

    models: ModelClass
    best: Array
    goal: Goal
    reference: Moments
    gamma: Array

    @classmethod
    def of(
        cls, models: ModelClass, best: Array, goal: Goal, reference: Moments, gamma: Array
    ) -> "StreamedGame":
        blocks = (models.shape[1],) * 2 if goal.separate_output else None
        return cls(models, best, goal, reference, gamma, blocks=blocks)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.models), sum(self.blocks or self.models.shape[1:])

    def times(self, x: Array) -> Array:
        return map_chunks(lambda *part: self._game(*part).times(x), self.models, self.best)

    def transposed_times(self, nu: Array) -> Array:
        def term(part: ModelClass, nu: Array, best: Array) -> Array:
            # The adversary's support is small, so most chunks have no weight.
            return jax.lax.cond(
                jnp.any(nu != 0),
                lambda: self._game(part, best).transposed_times(nu),
                lambda: jnp.zeros(self.shape[1], jnp.result_type(nu, best)),
            )

        return sum_chunks(term, self.models, nu, self.best)

    def extremes(self) -> tuple[Array, Array]:
        ends = stack_chunks(lambda *part: self._game(*part).extremes(), self.models, self.best)
        return extremes(jnp.stack(ends))

    def rows(self, indices: Array) -> Array:
        return self._game(self.models.take(indices), self.best[indices]).matrix()

    def _game(self, part: ModelClass, best: Array) -> Game:
        values = part.policy_values()
        penalty = self.gamma * self.reference.distances(values)
        return self.goal.game((best[:, None] - values)[:, None], penalty)
