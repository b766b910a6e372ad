"""What a learner works out once about a finite class, for all its seeds and rounds."""

from collections.abc import Callable
from typing import Self, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from jaxdec.core.arithmetic import relative_rounding, weighted_sum
from jaxdec.core.struct import Struct
from jaxdec.models.base import ModelClass
from jaxdec.models.chunks import map_chunks, sum_chunks
from jaxdec.models.expansion import Expansion
from jaxdec.objectives.divergence import Target
from jaxdec.objectives.goals.base import Goal
from jaxdec.objectives.streamed import can_stream

Plays: TypeAlias = Callable[[Float[Array, "models policies"]], Float[Array, "models policies"]]
"""Takes a table that marks each model's best policies with 1, and returns what to play for each."""


def evenly(best: Float[Array, "models policies"]) -> Float[Array, "models policies"]:
    return best / best.sum(axis=1, keepdims=True)


class Tables(Struct):
    """A prepared class. A subclass adds the tables that its learners read in every round.

    Attributes:
        values: The class's values, unless it is too large to keep them.
    """

    models: ModelClass
    values: Float[Array, "models policies"] | None

    def policy_values(self) -> Float[Array, "models policies"]:
        return self.models.policy_values() if self.values is None else self.values

    def mean_over_models(
        self, weights: Float[Array, " models"], function: Callable[[Array], Array] = lambda x: x
    ) -> Float[Array, " policies"]:
        """Returns the mean of `function(values)`, a chunk of models at a time if there are many."""
        if self.values is not None:
            return weighted_sum(weights, function(self.values))
        return sum_chunks(
            lambda part, some: weighted_sum(some, function(part.policy_values())),
            self.models,
            weights,
        )

    def best_plays(self, goal: Goal) -> "BestPlays":
        return BestPlays.of(self.models, goal, evenly, can_stream(self.models, goal, "rl"))

    def target(self, truth: ModelClass) -> Target | None:
        """Returns the truth as `errors` takes it, or None if the learner measures no error."""
        return None

    def errors(
        self, truth: Target, weights: Float[Array, " models"]
    ) -> Float[Array, " policies"] | None:
        """Returns the mean divergence from the truth to the models, under each policy."""
        return None

    def in_fast_form(self, vectorised: bool) -> Self:
        return self

    def is_shared(self) -> bool:
        """Returns whether vectorised seeds read one table, so that none builds its own."""
        return False

    def round_bytes(self) -> int:
        return 0


class BestPlays(Tables):
    """What to play and to recommend, if each model were true.

    Attributes:
        plays: The distribution to play for each model, unless the class is streamed.
        zero_output: Zeros in the shape of an output.
        expansion: D_RL as a sum of squares, when seeds share tables.
    """

    plays: Float[Array, "models policies"] | None
    best_values: Float[Array, " models"]
    best_outputs: Int[Array, "models ..."]
    zero_output: Float[Array, "*criteria outputs"]
    expansion: Expansion | None = None

    @classmethod
    def of(cls, models: ModelClass, goal: Goal, plays: Plays, is_streamed: bool) -> Self:
        best_values = map_chunks(lambda part: part.policy_values().max(axis=1), models)
        if is_streamed:
            best = map_chunks(lambda part: goal.best_outputs(part)[0], models)
            zeros = jnp.zeros(models.shape[1], best_values.dtype)
            return cls(models, None, None, best_values, best, zeros)
        best, outputs = goal.best_outputs(models)
        zeros = jnp.zeros((*best.shape[1:], outputs), best_values.dtype)
        values = models.policy_values()
        return cls(models, values, plays(_best_policies(models, values)), best_values, best, zeros)

    def best_plays(self, goal: Goal) -> "BestPlays":
        return self

    def law_of_play(
        self, picks: Float[Array, " models"], plays: Plays
    ) -> Float[Array, " policies"]:
        """Returns the law of what is played, if each model is picked with these chances."""
        if self.plays is not None:
            return weighted_sum(picks, self.plays)
        return self.mean_over_models(picks, lambda table: plays(_best_policies(self.models, table)))

    def law_of_output(self, picks: Float[Array, " models"]) -> Float[Array, "*criteria outputs"]:
        best, outputs = self.best_outputs, self.zero_output.shape[-1]
        if self.plays is not None and best.size * outputs <= self.plays.size:
            # A GPU adds scattered floats in any order, so a product is used wherever it is small.
            return weighted_sum(picks, jax.nn.one_hot(best, outputs, dtype=picks.dtype))
        positions = (*jnp.indices(best.shape)[1:], best)
        return self.zero_output.at[positions].add(picks.reshape(-1, *[1] * (best.ndim - 1)))

    def target(self, truth: ModelClass) -> Target:
        return Target.of("rl", truth, self.models, self.expansion)

    def errors(self, truth: Target, weights: Float[Array, " models"]) -> Float[Array, " policies"]:
        return truth.mean_divergence("rl", self.models, self.expansion, weights)

    def in_fast_form(self, vectorised: bool) -> Self:
        if not vectorised or self.plays is None:
            return self
        return self.replace(expansion=Expansion.of(self.models, "rl", False))

    def is_shared(self) -> bool:
        return self.expansion is not None


def _best_policies(
    models: ModelClass, values: Float[Array, "models policies"]
) -> Float[Array, "models policies"]:
    """Marks with 1 the policies that are best, but for rounding."""
    rounding = relative_rounding(models.value_roundings(), values.dtype)
    return (values >= values.max(axis=1, keepdims=True) - rounding).astype(values.dtype)
