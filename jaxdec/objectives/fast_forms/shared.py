"""A DEC's games at any number of gammas and references, all read from one table."""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxdec.core.arithmetic import dot, relative_rounding, weighted_sum, weighted_sum_depth
from jaxdec.models.base import ModelClass
from jaxdec.models.expansion import Coefficients, Expansion
from jaxdec.objectives.fast_forms.base import FastForm
from jaxdec.objectives.goals.base import Goal
from jaxdec.solvers.game import Game, take_rows

# Makes a computed bound on the divergences safely larger than the true ones.
_MARGIN = 1.001


class SharedTables(FastForm[Coefficients]):
    """The part of every game that depends on the class alone.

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
