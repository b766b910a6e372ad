"""Bilinear games: min over x in a product of simplices, of max over rows of Gx."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, Shaped

from jaxdec.core.arithmetic import dot
from jaxdec.core.bits import extremes
from jaxdec.core.struct import STATIC, Struct
from jaxdec.core.types import Tensor


@dataclass(frozen=True)
class Simplices:
    """The sizes of consecutive simplices."""

    sizes: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def labels(self) -> Int[Tensor, " columns"]:
        """The simplex of each coordinate."""
        return np.repeat(np.arange(len(self)), self.sizes)

    def minima(self, vector: Shaped[Array, " columns"]) -> Shaped[Array, " simplices"]:
        return self._reduce(vector, jnp.min)

    def sums(self, vector: Float[Array, " columns"]) -> Float[Array, " simplices"]:
        return self._reduce(vector, jnp.sum)

    def spread(self, per_simplex: Shaped[Array, " simplices"]) -> Shaped[Array, " columns"]:
        """Repeats each simplex's number over its coordinates."""
        if len(self) == 1:
            return jnp.broadcast_to(per_simplex, self.sizes)
        return per_simplex[self.labels]

    def argmin(self, vector: Float[Array, " columns"]) -> Int[Array, " columns"]:
        """Returns, for each coordinate, the position of the first minimum in its simplex."""
        if len(self) == 1:
            return self.spread(jax.lax.argmin(vector, 0, jnp.int32))
        lowest = vector == self.spread(self.minima(vector))
        positions = jnp.arange(len(vector), dtype=jnp.int32)
        return self.spread(self.minima(jnp.where(lowest, positions, len(vector))))

    def project(self, vector: Float[Array, " columns"]) -> Float[Array, " columns"]:
        """Drops negative and non-finite entries, and rescales. An empty simplex becomes uniform."""
        kept = jnp.where((vector > 0) & (vector < jnp.inf), vector, 0)
        totals = self.spread(self.sums(kept))
        return jnp.where(totals > 0, kept, self.centre(vector)) / jnp.where(totals > 0, totals, 1)

    def centre(self, like: Float[Array, "..."]) -> Float[Array, " columns"]:
        """Returns the uniform distribution on each simplex, in the dtype of `like`."""
        return jnp.asarray(1 / np.repeat(self.sizes, self.sizes), like.dtype)

    def _reduce(
        self, vector: Shaped[Array, " columns"], reduce: Callable[..., Array]
    ) -> Shaped[Array, " simplices"]:
        # Segment reductions are scatters, which are far slower than plain ones.
        runs = [(size, len(list(equal))) for size, equal in itertools.groupby(self.sizes)]
        parts = jnp.split(vector, np.cumsum([size * count for size, count in runs[:-1]], dtype=int))
        return jnp.concatenate(
            [
                reduce(part.reshape(-1, size), axis=1)
                for part, (size, _) in zip(parts, runs, strict=True)
            ]
        )


@dataclass(frozen=True)
class SelectedSimplices(Simplices):
    """Some coordinates of the simplices, in any order, with at least one from each."""

    selected: Int[Array, " columns"]

    @property
    def labels(self) -> Int[Array, " columns"]:
        return jnp.asarray(super().labels)[self.selected]

    def spread(self, per_simplex: Shaped[Array, " simplices"]) -> Shaped[Array, " columns"]:
        return per_simplex.reshape(-1)[self.labels]

    def centre(self, like: Float[Array, "..."]) -> Float[Array, " columns"]:
        return 1 / self.spread(self.sums(jnp.ones(len(self.selected), like.dtype)))

    def _reduce(
        self, vector: Shaped[Array, " columns"], reduce: Callable[..., Array]
    ) -> Shaped[Array, " simplices"]:
        neutral = vector.max() if reduce is jnp.min else 0
        members = self.labels == np.arange(len(self))[:, None]
        return reduce(jnp.where(members, vector, neutral), axis=1)


class Game(Struct, ABC):
    r"""A zero-sum game whose payoff matrix is reached through products and chosen rows.

    Subclass it when the matrix :math:`G` is too large to hold, or has a structure that makes its
    products cheap. The value of the game is

    .. math::

        \min_{x \in \Delta_1 \times \dots \times \Delta_B} \; \max_i \; (G x)_i .

    A subclass is a frozen dataclass and a pytree, so declare its arrays as fields. It must define
    `shape`, `times`, `transposed_times` and `extremes`, in code that JAX can trace. The other
    methods have defaults, which it may replace with faster ones. A bracket is certified only if
    these methods all describe the same matrix, up to `entry_error`.

    Args:
        blocks: The sizes of the minimiser's simplices, in column order, as a keyword. None means
            one simplex.

    Example:
        A diagonal game needs only its diagonal.

        >>> import jaxdec as jd
        >>> import jax.numpy as jnp
        >>> class Diagonal(jd.pure.Game):
        ...     entries: jnp.ndarray
        ...
        ...     @property
        ...     def shape(self):
        ...         return len(self.entries), len(self.entries)
        ...
        ...     def times(self, x):
        ...         return self.entries * x
        ...
        ...     def transposed_times(self, nu):
        ...         return nu * self.entries
        ...
        ...     def extremes(self):
        ...         return self.entries.min().clip(max=0), self.entries.max().clip(min=0)
        >>> solution = jd.pure.solve_game(Diagonal(jnp.array([1.0, 3.0])))
        >>> round(float(solution.value), 3)
        0.75
    """

    blocks: tuple[int, ...] | None = field(default=None, kw_only=True, metadata=STATIC)

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """The number of rows, and the number of columns."""

    @property
    def simplices(self) -> Simplices:
        """The minimiser's simplices, as `blocks` describes them."""
        return Simplices(self.blocks or (self.shape[1],))

    @abstractmethod
    def times(self, x: Float[Array, " columns"]) -> Float[Array, " rows"]:
        """Returns `G @ x`, each row's payoff against the minimiser's strategy `x`."""

    @abstractmethod
    def transposed_times(self, nu: Float[Array, " rows"]) -> Float[Array, " columns"]:
        """Returns `nu @ G`, each column's payoff against the adversary's weights `nu`."""

    @abstractmethod
    def extremes(self) -> tuple[Float[Array, ""], Float[Array, ""]]:
        """Returns a lower and an upper bound on the entries of G. Solvers work in their dtype."""

    def rows(self, indices: Int[Array, " chosen"]) -> Float[Array, "chosen columns"]:
        """Returns `G[indices]`. By default, each row costs one `transposed_times`."""
        selectors = jax.nn.one_hot(indices, self.shape[0], dtype=self.extremes()[0].dtype)
        return jax.vmap(self.transposed_times)(selectors)

    def mixed_rows(
        self, indices: Int[Array, " chosen"], weights: Float[Array, " chosen"]
    ) -> Float[Array, " columns"]:
        """Returns `weights @ G[indices]`, the weighted sum of some rows."""
        return dot(weights, self.rows(indices))

    def matrix(self) -> Float[Array, "rows columns"]:
        """Returns all of G. Solvers ask for it only when it is small."""
        return self.rows(jnp.arange(self.shape[0]))

    def submatrix(
        self, rows: Int[Array, " chosen_rows"], columns: Int[Array, " chosen_columns"]
    ) -> Float[Array, "chosen_rows chosen_columns"]:
        """Returns the entries of G in the given `rows` and `columns`."""
        return self.rows(rows)[:, columns]

    def entry_error(self, magnitude: Float[Array, " *shape"]) -> Float[Array, " *shape"]:
        """Returns how far a computed entry of this `magnitude` may lie from the true one.

        Brackets include this bound, which is zero by default. It must be concave and increasing,
        with a slope below one.
        """
        return jnp.zeros_like(magnitude)


class MatrixGame(Game):
    """A `Game` that holds its whole payoff matrix.

    Args:
        payoff: Floats of shape `[rows, columns]`, which are not validated. The minimiser mixes the
            columns, and the adversary picks a row.
        blocks: The sizes of the minimiser's simplices, in column order, as a keyword. None means
            one simplex.

    Example:
        >>> import jaxdec as jd
        >>> import jax.numpy as jnp
        >>> game = jd.pure.MatrixGame(jnp.array([[2.0, -1.0], [-1.0, 1.0]]))
        >>> game.times(jnp.array([0.5, 0.5])).tolist()
        [0.5, 0.0]
    """

    payoff: Float[Array, "rows columns"]

    @property
    def shape(self) -> tuple[int, int]:
        rows, columns = self.payoff.shape
        return rows, columns

    def times(self, x: Float[Array, " columns"]) -> Float[Array, " rows"]:
        return dot(self.payoff, x)

    def transposed_times(self, nu: Float[Array, " rows"]) -> Float[Array, " columns"]:
        return dot(nu, self.payoff)

    def extremes(self) -> tuple[Float[Array, ""], Float[Array, ""]]:
        return extremes(self.payoff)

    def rows(self, indices: Int[Array, " chosen"]) -> Float[Array, "chosen columns"]:
        return take_rows(self.payoff, indices)

    def matrix(self) -> Float[Array, "rows columns"]:
        return self.payoff


def take_rows(
    table: Shaped[Array, " rows *shape"], indices: Int[Array, " *chosen"]
) -> Shaped[Array, "..."]:
    """Returns `table[indices]`, with an index that is out of range moved to the nearest end."""
    return jnp.asarray(table).at[indices].get(mode="clip", wrap_negative_indices=False)
