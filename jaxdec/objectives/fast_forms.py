"""Forms of a class in which a DEC's games are quicker to solve than from their matrices."""

from abc import ABC, abstractmethod
from dataclasses import field
from typing import Generic, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxdec.core.arithmetic import dot, relative_rounding, weighted_sum, weighted_sum_depth
from jaxdec.core.bits import extremes
from jaxdec.core.resources import model_shard_count
from jaxdec.core.struct import STATIC, Struct, entry, select
from jaxdec.models.bandits.base import Moments, has_moments, points_of, squares
from jaxdec.models.base import ModelClass
from jaxdec.models.chunks import stack_chunks
from jaxdec.models.expansion import Coefficients, Expansion
from jaxdec.objectives.goals.base import Goal
from jaxdec.objectives.streamed import BestValues, StreamedGame, needs_no_table
from jaxdec.solvers.game import Game, take_rows
from jaxdec.solvers.working_set import DIRECT_COLUMNS, DIRECT_ROWS

Reference = TypeVar("Reference")
# Makes a computed bound on the divergences safely larger than the true ones.
_MARGIN = 1.001
_ARMS_PER_PASS = 2  # how many arms' payoffs one pass over the models adds up
# So many slices of a table are added up before a product with it, which shrinks the temporary.
_FOLDS = 8
# The quadratic form is written out term by term, which compiles slowly past this.
_MAX_DIMENSIONS = 16
_SLAB = 2048  # the models that are summed together, which bounds the sum's rounding


class FastForm(Struct, ABC, Generic[Reference]):
    """Gives the game at any gamma and reference without building its matrix.

    It may round more than the matrix would. Its games' brackets allow for that, and a game that is
    left uncertified is solved again in the plain way.
    """

    @abstractmethod
    def reference(self, weights: Float[Array, " models"]) -> Reference:
        """Returns all that a game needs to know of the reference with these weights."""

    @abstractmethod
    def game(
        self,
        goal: Goal,
        reference: Reference,
        gamma: Float[Array, ""],
        members: Bool[Array, " models"] | None,
    ) -> Game:
        """Returns the game, with the rows of models outside `members` lowered below all others."""

    @abstractmethod
    def features(self, models: ModelClass) -> Float[Array, "models ... policies"] | None:
        """Returns what `mean_divergence` needs of each model, or None for another kind of class."""

    @abstractmethod
    def mean_divergence(
        self, features: Float[Array, "... policies"], weights: Float[Array, " models"]
    ) -> Float[Array, " policies"]:
        """Returns the mean divergence from the model with these features to the class."""


class SharedTables(FastForm[Coefficients]):
    """One table from which the games at any number of gammas and references are all read.

    Attributes:
        table: Each model's losses, and then its flattened features.
        largest_features: The largest absolute value of each feature.
        averages: If `expansion` is of the divergence to a mixture, that of the mean divergence.
    """

    table: Float[Array, "models width"]
    largest_loss: Float[Array, ""]
    largest_features: Float[Array, "features policies"]
    expansion: Expansion
    averages: Expansion | None

    @classmethod
    def of(
        cls,
        models: ModelClass,
        losses: Float[Array, "models outputs"],
        divergence: object,
        mixture: bool,
    ) -> "SharedTables | None":
        """Returns the tables, or None if the divergence has no expansion in features."""
        if (expansion := Expansion.of(models, divergence, mixture)) is None:
            return None
        features = expansion.features(models)
        assert features is not None
        table = jnp.hstack([losses, features.reshape(len(losses), -1)])
        averages = Expansion.of(models, divergence, False) if mixture else None
        return cls(table, jnp.abs(losses).max(), jnp.abs(features).max(axis=0), expansion, averages)

    def reference(self, weights: Float[Array, " models"]) -> Coefficients:
        return self.expansion.at(weights)

    def features(self, models: ModelClass) -> Float[Array, "models features policies"] | None:
        return self.expansion.features(models)

    def mean_divergence(
        self, features: Float[Array, "features policies"], weights: Float[Array, " models"]
    ) -> Float[Array, " policies"]:
        return (self.averages or self.expansion).mean_divergence(features, weights)

    def game(
        self,
        goal: Goal,
        reference: Coefficients,
        gamma: Float[Array, ""],
        members: Bool[Array, " models"] | None,
    ) -> Game:
        largest_loss = self.largest_loss
        (size, width), policies = self.table.shape, len(reference.constant)
        priced = Coefficients(gamma * reference.slopes, gamma * reference.constant)
        absolute = Coefficients(jnp.abs(priced.slopes), priced.constant)
        largest_penalty = _MARGIN * absolute.divergences(self.largest_features).max()
        # The three terms u^2, 2 u E[v] and E[v^2] total at most four times the radius. The last
        # two carry the moments' rounding, of a sum and of its weights' normalisation. All carry
        # that of a product with the table, along either axis.
        moments, product = 2 * weighted_sum_depth(size) + 4, weighted_sum_depth(size) + width + 8
        error = relative_rounding(3 * moments + 4 * product, gamma.dtype) * self.expansion.radius
        error = _MARGIN * (gamma * error + relative_rounding(product, gamma.dtype) * largest_loss)
        outputs = width - self.largest_features.size
        blocks = (policies, outputs) if goal.separate_output else None
        bounds = largest_loss, largest_penalty, error
        return _SharedGame(self.table, priced, members, *bounds, blocks=blocks)


class _SharedGame(Game):
    """A row for each model. Under `vmap`, its products are matrix products with `table`."""

    table: Float[Array, "models width"]
    priced: Coefficients
    members: Bool[Array, " models"] | None
    largest_loss: Float[Array, ""]
    largest_penalty: Float[Array, ""]
    error: Float[Array, ""]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.table), sum(self.blocks or self.priced.constant.shape)

    def times(self, x: Float[Array, " columns"]) -> Float[Array, " rows"]:
        policies = len(self.priced.constant)
        played, judged = x[:policies], x[policies:] if self.blocks else x
        payoffs = dot(self.table, jnp.append(judged, -self.priced.slopes * played))
        payoffs -= jnp.sum(self.priced.constant * played)
        if self.members is None:
            return payoffs
        return jnp.where(self.members, payoffs, payoffs - self._drop * played.sum())

    def transposed_times(self, nu: Float[Array, " rows"]) -> Float[Array, " columns"]:
        barred = 0 if self.members is None else jnp.where(self.members, 0, nu).sum()
        return self._payoffs(weighted_sum(nu, self.table), nu.sum(), barred)

    def extremes(self) -> tuple[Float[Array, ""], Float[Array, ""]]:
        lowest = self.largest_loss + self.largest_penalty
        return -lowest - (0 if self.members is None else self._drop), self.largest_loss

    def rows(self, indices: Int[Array, " chosen"]) -> Float[Array, "chosen columns"]:
        barred = 0 if self.members is None else ~take_rows(self.members, indices)[:, None]
        return self._payoffs(take_rows(self.table, indices), 1, barred)

    def mixed_rows(
        self, indices: Int[Array, " chosen"], weights: Float[Array, " chosen"]
    ) -> Float[Array, " columns"]:
        # Unlike a product, a sum is fused with the gather, so no task gets a copy of its rows.
        entries = (weights[:, None] * take_rows(self.table, indices)).sum(axis=0)
        members = True if self.members is None else take_rows(self.members, indices)
        return self._payoffs(entries, weights.sum(), jnp.where(members, 0, weights).sum())

    def entry_error(self, magnitude: Float[Array, ""]) -> Float[Array, ""]:
        return self.error + jnp.zeros_like(magnitude)

    @property
    def _drop(self) -> Array:
        return 2 * self.largest_loss + self.largest_penalty

    def _payoffs(
        self, entries: Float[Array, "*batch width"], mass: Array | int, barred: Array | int
    ) -> Float[Array, "*batch columns"]:
        """Returns the payoffs of rows of the table, or of a weighted sum of them.

        `mass` is the total weight, and `barred` is the weight on models outside `members`.
        """
        slopes, constant = self.priced
        losses, features = jnp.split(entries, [entries.shape[-1] - slopes.size], axis=-1)
        features = features.reshape(*entries.shape[:-1], *slopes.shape)
        penalty = Coefficients(slopes, mass * constant).divergences(features) + barred * self._drop
        return jnp.concatenate([-penalty, losses], axis=-1) if self.blocks else losses - penalty


class _MomentForm(FastForm[Moments]):
    """A fast form of a bandit class whose divergence follows from `Moments`."""

    models: ModelClass
    values: BestValues
    divergence: str = field(metadata=STATIC)
    mixture: bool = field(metadata=STATIC)

    @property
    def rooted(self) -> bool:
        return self.divergence == "hellinger"

    @abstractmethod
    def averaged(self, weights: Float[Array, " models"]) -> Moments:
        """Returns the moments for the mean divergence, as opposed to that to the mixture."""

    @abstractmethod
    def faster(self, plain: StreamedGame) -> Game:
        """Returns the same game, with a quicker `times`."""

    def game(
        self,
        goal: Goal,
        reference: Moments,
        gamma: Float[Array, ""],
        members: Bool[Array, " models"] | None,
    ) -> Game:
        plain = StreamedGame.of(self.models, self.values, goal, reference, gamma, members)
        return self.faster(plain)

    def reference(self, weights: Float[Array, " models"]) -> Moments:
        if self.mixture:
            return Moments.of(self.models, weights, rooted=self.rooted, mixture=True)
        return self.averaged(weights)

    def features(self, models: ModelClass) -> Float[Array, "models ... policies"] | None:
        return models.policy_values() if has_moments(models, self.divergence) else None

    def mean_divergence(
        self, features: Float[Array, "... policies"], weights: Float[Array, " models"]
    ) -> Float[Array, " policies"]:
        return self.averaged(weights).distances(features)


class ByArm(_MomentForm):
    """A bandit class stored arm by arm, for one game at a time.

    A vertex plays few arms. The rows' payoffs then need only those arms' means, and no round builds
    a table of payoffs, so all that it reads stays in a core's cache.

    Attributes:
        roots: For Hellinger distance, the square roots of the means and of one minus the means.
    """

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
        spread = dot(sum(slices[1:], slices[0]), np.ones(length, terms.dtype))
        return Moments(centres, spread + terms[:, _FOLDS * length :].sum(axis=1), self.rooted)

    def faster(self, plain: StreamedGame) -> Game:
        return _ByArmGame(**vars(plain), means=self.means, roots=self.roots)


class _ByArmGame(StreamedGame):
    means: Float[Array, "policies models"]
    roots: list[Float[Array, "policies models"]] | None

    def times(self, x: Float[Array, " columns"]) -> Float[Array, " rows"]:
        arms = len(self.means)
        played, judged = x[:arms], x[-arms:]
        used, numbers = (played != 0) | (judged != 0), jnp.arange(arms, dtype=jnp.int32)
        spread = jnp.broadcast_to(self.reference.spread, arms)

        def next_used(arm: Array | int) -> Array:
            return jnp.where(used & (numbers > arm), numbers, arms).min()

        def column(arm: Int[Array, ""]) -> Float[Array, " models"]:
            tables = self.roots or [self.means], self.reference.centres, self.means, spread
            points, centres, means, own_spread = entry(tables, arm)
            loss = self.best - means
            penalty = self.gamma * (squares(points, centres) + own_spread)
            nothing = jnp.zeros((), played.dtype)
            plays, judges = select(arm < arms, entry((played, judged), arm), (nothing, nothing))
            return judges * loss - plays * penalty if self.blocks else plays * (loss - penalty)

        def add(state: tuple[Array, Array]) -> tuple[Array, Array]:
            arm, total = state
            for _ in range(_ARMS_PER_PASS):
                arm, total = next_used(arm), total + column(arm)
            return arm, total

        first = next_used(-1), jnp.zeros_like(self.best)
        return jax.lax.while_loop(lambda state: state[0] < arms, add, first)[1]


class Linear(_MomentForm):
    """A large linear bandit class under D_RL, held as its d parameters and never as its K means.

    A model's payoff against any strategy is a quadratic form in them, which costs d^2 to evaluate.

    Attributes:
        offsets: The parameters less the middle of their range, in slabs that are padded with zeros.
        arms: The arms' features.
        middle: The means at an offset of zero.
        reach: A bound on the sum over the dimensions of `abs(offset * feature)`.
        mean_error: How far a mean that is computed and clipped may lie from the exact product.
    """

    offsets: Float[Array, "slabs dimensions slab"]
    arms: Float[Array, "policies dimensions"]
    middle: Float[Array, " policies"]
    reach: Float[Array, ""]
    mean_error: Float[Array, ""]

    @classmethod
    def of(
        cls, models: ModelClass, values: BestValues, divergence: object, mixture: bool
    ) -> "Linear | None":
        """Returns None unless the class is linear, in a few dimensions, and on one device."""
        if divergence != "rl" or (form := models.linear_form()) is None or model_shard_count() > 1:
            return None
        thetas, arms = form
        if arms.shape[1] > min(len(arms) // 2, _MAX_DIMENSIONS):
            return None
        least, most = thetas.min(axis=0), thetas.max(axis=0)
        origin = (least + most) / 2
        reach = dot(jnp.abs(arms), jnp.maximum(most - origin, origin - least)).max()

        def ends(_: ModelClass, some: Array) -> tuple[Array, Array]:
            return extremes(dot(some, arms.T))

        lowest, highest = stack_chunks(ends, models, thetas)
        clipping = jnp.maximum(-lowest.min(), highest.max() - 1).clip(0)
        size = reach + dot(jnp.abs(arms), jnp.abs(origin)).max()
        error = clipping + 4 * size * relative_rounding(len(origin) + 2, size.dtype)
        offsets = _in_slabs(thetas - origin).mT
        return cls(models, values, "rl", mixture, offsets, arms, dot(arms, origin), reach, error)

    def reference(self, weights: Float[Array, " models"]) -> Moments:
        moments = self.averaged(weights)
        return moments.replace(spread=0) if self.mixture else moments

    def averaged(self, weights: Float[Array, " models"]) -> Moments:
        def of_slab(slab: tuple[Array, Array]) -> tuple[Array, Array]:
            offsets, weights = slab
            # The CPU is far slower at one product of two such flat matrices.
            return dot(offsets, weights), jax.lax.map(
                lambda one: dot(offsets, one * weights), offsets
            )

        first, second = jax.lax.map(of_slab, (self.offsets, _in_slabs(weights)))
        shifts = dot(self.arms, first.sum(axis=0))
        spread = jnp.sum(dot(self.arms, second.sum(axis=0)) * self.arms, axis=1) - shifts**2
        return Moments([self.middle + shifts], spread.clip(0), rooted=False)

    def faster(self, plain: StreamedGame) -> Game:
        (count, dimensions), depth = self.arms.shape, _SLAB + len(self.offsets)
        # The divergence's terms total at most four times the square of the reach, and each passes
        # through the reference's moments and then a quadratic form. The divergence's root, which
        # is at most twice the reach, also moves by the error of a mean on each side.
        relative = relative_rounding(2 * (depth + count) + 4 * dimensions + 16, plain.gamma.dtype)
        reach = self.reach + self.mean_error
        error = plain.gamma * (8 * relative * reach**2 + 16 * self.mean_error * reach)
        error += 3 * relative * (1 + reach) + 2 * self.mean_error
        return _LinearGame(
            **vars(plain), offsets=self.offsets, arms=self.arms, middle=self.middle, error=error
        )


class _LinearGame(StreamedGame):
    offsets: Float[Array, "slabs dimensions slab"]
    arms: Float[Array, "policies dimensions"]
    middle: Float[Array, " policies"]
    error: Float[Array, ""]

    def times(self, x: Float[Array, " columns"]) -> Float[Array, " rows"]:
        arms, shifts = self.arms, self.reference.centres[0] - self.middle
        priced, judged = self.gamma * x[: len(arms)], x[-len(arms) :]
        curvature, slope = dot(arms.T * priced, arms), dot(2 * priced * shifts - judged, arms)
        total = -dot(judged, self.middle) - dot(priced, shifts**2 + self.reference.spread)
        for i in range(arms.shape[1]):
            earlier = sum(2 * curvature[i, j] * self.offsets[:, j] for j in range(i))
            total += self.offsets[:, i] * (
                slope[i] - curvature[i, i] * self.offsets[:, i] - earlier
            )
        return total.ravel()[: len(self.best)] + self.best * judged.sum()

    def entry_error(self, magnitude: Float[Array, ""]) -> Float[Array, ""]:
        return self.error + jnp.zeros_like(magnitude)


def _in_slabs(array: Float[Array, "models ..."]) -> Float[Array, "slabs slab ..."]:
    spare = [(0, -len(array) % _SLAB)] + [(0, 0)] * (array.ndim - 1)
    return jnp.pad(array, spare).reshape(-1, _SLAB, *array.shape[1:])
