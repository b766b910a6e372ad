"""What the DEC, Dig-DEC and the optimistic DEC have in common."""

from typing import ClassVar, Protocol, Self

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int, PyTree

from jaxdec.solvers.game import Game
from jaxdec.solvers.solution import Solution
from jaxdec.solvers.solve import Settings

_FLUSHES = 16  # allows for so many subnormal numbers in one payoff, which XLA flushes to zero


class Coefficient(Protocol):
    """A pytree with all of a coefficient that depends on neither its price nor its reference.

    Attributes:
        price_name: What the coefficient calls the price of information: "gamma" or "eta".
        grows_with_price: Whether the coefficient rises with that price, as opposed to falling.
        can_share_tables: Whether `with_shared_tables` is worth trying.
    """

    price_name: ClassVar[str]
    grows_with_price: ClassVar[bool]
    can_share_tables: ClassVar[bool]

    def solve_at(
        self,
        price: ArrayLike,
        weights: Float[Array, " weights"],
        settings: Settings,
        start: PyTree = None,
        /,
    ) -> Solution[Array]:
        """Brackets the coefficient at one reference. `start` is an earlier `warm_start`."""

    def solver_bytes(self) -> int:
        """Returns the memory of the matrices that one solve holds."""

    def quick_settings(self, settings: Settings) -> Settings | None:
        """Returns settings that compile sooner but may not converge, if there are any."""

    def with_shared_tables(self) -> Self:
        """Returns the form in which a vectorised batch of solves reads one table."""

    def as_convex_games(self) -> "ConvexGames | None":
        """Returns the coefficient's matrix games, if their payoffs are convex in the reference."""


class ConvexGames(Protocol):
    """A matrix game for each price and reference, on which branch and bound can work."""

    @property
    def is_linear_in_reference(self) -> bool:
        """Whether the payoffs are linear in the reference's weights, and not merely convex."""

    def game(self, price: ArrayLike, weights: Float[Array, " weights"], /) -> Game:
        """Returns the game whose value is the coefficient. `weights` sum to one."""


class RoundedGame(Game):
    """A game whose entries, loss - gamma * divergence, were computed in floating point.

    Attributes:
        root_error: Bounds the absolute error of a divergence's root, and the relative error of
            the arithmetic around it. That root is a norm, so close models get a small error.
        loss_error: Bounds the absolute error of a loss.
    """

    computed: Game
    gamma: Float[Array, ""]
    largest_loss: Float[Array, ""]
    root_error: Float[Array, ""]
    loss_error: Float[Array, ""]

    @property
    def shape(self) -> tuple[int, int]:
        return self.computed.shape

    def times(self, x: Float[Array, " columns"]) -> Float[Array, " rows"]:
        return self.computed.times(x)

    def transposed_times(self, nu: Float[Array, " rows"]) -> Float[Array, " columns"]:
        return self.computed.transposed_times(nu)

    def extremes(self) -> tuple[Float[Array, ""], Float[Array, ""]]:
        return self.computed.extremes()

    def rows(self, indices: Int[Array, " chosen"]) -> Float[Array, "chosen columns"]:
        return self.computed.rows(indices)

    def mixed_rows(
        self, indices: Int[Array, " chosen"], weights: Float[Array, " chosen"]
    ) -> Float[Array, " columns"]:
        return self.computed.mixed_rows(indices, weights)

    def matrix(self) -> Float[Array, "rows columns"]:
        return self.computed.matrix()

    def submatrix(
        self, rows: Int[Array, " height"], columns: Int[Array, " width"]
    ) -> Float[Array, "height width"]:
        return self.computed.submatrix(rows, columns)

    def entry_error(self, magnitude: Float[Array, ""]) -> Float[Array, ""]:
        penalty = self.largest_loss + magnitude  # at least gamma * divergence
        # The floor covers a loss, a gamma or a product that XLA flushed to zero.
        squared_error = self.gamma * self.root_error**2 + _FLUSHES * jnp.finfo(magnitude.dtype).tiny
        divergence_error = (
            2 * jnp.sqrt(squared_error) * jnp.sqrt(penalty + 4 * squared_error) + squared_error
        )
        payoff_error = divergence_error + self.root_error * penalty + self.loss_error
        return payoff_error + self.computed.entry_error(magnitude)
