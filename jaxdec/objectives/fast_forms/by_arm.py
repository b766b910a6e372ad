"""A bandit class stored arm by arm, for one game at a time.

A vertex plays few arms. Pricing the rows then reads only those arms' means, and no round builds a
table of payoffs, so all that it reads stays in a core's cache.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxdec.core.arithmetic import dot
from jaxdec.models.bandits.base import Moments, points_of, squares
from jaxdec.models.base import ModelClass
from jaxdec.objectives.fast_forms.base import MomentForm
from jaxdec.objectives.goals.base import Goal
from jaxdec.objectives.streamed import BestValues, StreamedGame, needs_no_table
from jaxdec.solvers.game import Game
from jaxdec.solvers.working_set import DIRECT_COLUMNS, DIRECT_ROWS

_ARMS_PER_PASS = 2
# Adding so many slices of a table before a product with it spares most of the temporary.
_FOLDS = 8


class ByArm(MomentForm):
    """The means by arm. For Hellinger distance, `roots` has their roots and their complements'."""

    means: Float[Array, "policies models"]
    roots: list[Float[Array, "policies models"]] | None

    @staticmethod
    def suits(models: ModelClass, goal: Goal, divergence: object) -> bool:
        size, arms = models.shape
        is_direct = size <= DIRECT_ROWS and arms * (1 + goal.separate_output) <= DIRECT_COLUMNS
        # Before 0.12, JAX starts a kernel for each operation in the loop over the arms.
        is_quick = jax.__version_info__ >= (0, 12)
        return needs_no_table(models, goal, divergence) and is_direct and is_quick

    @classmethod
    def of(cls, models: ModelClass, divergence: str, mixture: bool) -> "ByArm":
        means = models.policy_values().T
        roots = points_of(means, True) if divergence == "hellinger" else None
        return cls(models, BestValues.of(models, reused=True), divergence, mixture, means, roots)

    def averaged(self, weights: Float[Array, " models"]) -> Moments:
        points = self.roots or [self.means]
        centres = [dot(table, weights) for table in points]
        terms = weights * squares(points, [centre[:, None] for centre in centres])
        length = len(weights) // _FOLDS
        slices = [terms[:, i * length : (i + 1) * length] for i in range(_FOLDS)]
        spread = dot(sum(slices[1:], slices[0]), jnp.ones(length, terms.dtype))
        return Moments(centres, spread + terms[:, _FOLDS * length :].sum(axis=1), self.rooted)

    def game(
        self,
        goal: Goal,
        reference: Moments,
        gamma: Float[Array, ""],
        members: Bool[Array, " models"] | None,
    ) -> Game:
        plain = StreamedGame.of(self.models, self.values, goal, reference, gamma, members)
        return _ByArmGame(**vars(plain), means=self.means, roots=self.roots)


class _ByArmGame(StreamedGame):
    means: Float[Array, "policies models"]
    roots: list[Float[Array, "policies models"]] | None

    def times(self, x: Float[Array, " columns"]) -> Float[Array, " rows"]:
        arms = len(self.means)
        played, judged = x[:arms], x[-arms:]
        used, numbers = (played != 0) | (judged != 0), jnp.arange(arms, dtype=jnp.int32)
        spread = jnp.broadcast_to(self.reference.spread, arms)

        def following(arm: Array | int) -> Array:
            return jnp.where(used & (numbers > arm), numbers, arms).min()

        def column(arm: Int[Array, ""]) -> Float[Array, " models"]:
            def of_arm(table: Array) -> Array:
                return jax.lax.dynamic_index_in_dim(
                    table, arm, 0, False, allow_negative_indices=False
                )

            points, centres = jax.tree.map(
                of_arm, (self.roots or [self.means], self.reference.centres)
            )
            loss = self.best - of_arm(self.means)
            penalty = self.gamma * (squares(points, centres) + of_arm(spread))
            plays, judges = (
                jnp.where(arm < arms, of_arm(strategy), 0) for strategy in (played, judged)
            )
            return judges * loss - plays * penalty if self.blocks else plays * (loss - penalty)

        def add(state: tuple[Array, Array]) -> tuple[Array, Array]:
            arm, total = state
            for _ in range(_ARMS_PER_PASS):
                arm, total = following(arm), total + column(arm)
            return arm, total

        first = following(-1), jnp.zeros_like(self.best)
        return jax.lax.while_loop(lambda state: state[0] < arms, add, first)[1]
