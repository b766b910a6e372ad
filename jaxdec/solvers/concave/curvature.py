"""Solving a Newton system, with the Hessian either whole or as blocks less a low-rank term."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import lu_factor, lu_solve, solve_triangular
from jaxtyping import Float, Int

from jaxdec.core.arithmetic import dot

# On blocks this small, one loop over all of them takes half the time of LAPACK on each.
_LARGEST_ELIMINATED = 40

Linear = Callable[[Array], Array]
# The two right-hand sides of a `System`, or its two unknowns.
Sides: TypeAlias = tuple[Float[Array, "groups slots"], Float[Array, " borders+1"]]
Solve = Callable[[Array, Array], Sides]


class System(NamedTuple):
    """The terms of a Newton system, apart from the Hessian H of -(payoffs p) in the ratios.

    The unknowns are u, with an entry for each slot of each group, and w, with one for each row of
    `corner`. The system maps them to (H + diagonal) u - border w, and (base border)'u + corner w.
    """

    diagonal: Float[Array, "groups slots"]
    border: Float[Array, "groups slots borders"]
    base: Float[Array, " groups"]
    corner: Float[Array, "borders+1 borders+1"]  # the last unknown has no border


class Curvature(ABC):
    """The Hessian H of a `System`, in a form that can be factored."""

    @abstractmethod
    def factor(self, system: System) -> Solve:
        """Returns a map from the two right-hand sides to the unknowns (u, w)."""


class DenseCurvature(Curvature):
    """A Hessian that is held as one matrix."""

    def __init__(self, matrix: Float[Array, "groups*slots groups*slots"]) -> None:
        self.matrix = matrix

    def factor(self, system: System) -> Solve:
        size = len(self.matrix)
        border = jnp.pad(system.border, ((0, 0), (0, 0), (0, 1)))
        weighted = (system.base[:, None, None] * border).reshape(size, -1)
        hessian = self.matrix + jnp.diag(system.diagonal.ravel())
        solve = _factored(
            jnp.block([[hessian, -border.reshape(size, -1)], [weighted.T, system.corner]])
        )

        def moves(first: Float[Array, "groups slots"], second: Float[Array, " borders+1"]) -> Sides:
            solved = solve(jnp.concatenate([first.ravel(), second]))
            return solved[:size].reshape(first.shape), solved[size:]

        return moves


class BlockCurvature(Curvature):
    """A Hessian with a block for each group, less a term of low rank that couples the groups.

    With P for `columns`, H u = P (within * P'u) - P (across * the sum over groups of shares * P'u).
    """

    def __init__(
        self,
        columns: Float[Array, "groups slots rank"],
        within: Float[Array, "groups rank"],
        across: Float[Array, " rank"],
        shares: Float[Array, "groups rank"],
    ) -> None:
        self.columns, self.within, self.across, self.shares = columns, within, across, shares

    def dense(self) -> DenseCurvature:
        groups, slots, _ = self.columns.shape
        blocks = _gram(self.columns * jnp.sqrt(self.within)[:, None])
        spread = jnp.eye(groups, dtype=blocks.dtype)[:, None, :, None] * blocks[:, :, None]
        shared = (self.columns * self.shares[:, None]).reshape(groups * slots, -1)
        coupling = dot((self.columns * self.across).reshape(shared.shape), shared.T)
        return DenseCurvature(spread.reshape(coupling.shape) - coupling)

    def factor(self, system: System) -> Solve:
        """Eliminates the blocks, which leaves one system of size rank + borders + 1."""
        groups, slots, rank = self.columns.shape
        forward, backward = _inverse_root(
            system.diagonal, self.columns * jnp.sqrt(self.within)[:, None]
        )
        whitened = forward(jnp.concatenate([self.columns, system.border], axis=-1))
        borders = system.border.shape[-1]
        weights = jnp.hstack([self.shares, jnp.repeat(system.base[:, None], borders, axis=1)])
        # The barrier keeps the transpose out of the product, which it would slow threefold.
        left = jax.lax.optimization_barrier(
            (whitened * weights[:, None]).reshape(groups * slots, -1).T
        )
        right = whitened.reshape(groups * slots, -1)
        factors = jnp.concatenate([self.across, jnp.ones(borders, right.dtype)])
        fixed = jax.scipy.linalg.block_diag(-jnp.eye(rank, dtype=right.dtype), system.corner)
        solve = _factored(fixed + jnp.pad(dot(left, right) * factors, (0, 1)))

        def moves(first: Float[Array, "groups slots"], second: Float[Array, " borders+1"]) -> Sides:
            uncoupled = forward(first[..., None]).ravel()
            solved = solve(jnp.pad(second, (rank, 0)) - jnp.pad(dot(left, uncoupled), (0, 1)))
            total = uncoupled + dot(right, factors * solved[:-1])
            return backward(total.reshape(groups, slots, 1))[..., 0], solved[rank:]

        return moves


def _inverse_root(
    diagonal: Float[Array, "groups slots"], columns: Float[Array, "groups slots rank"]
) -> tuple[Linear, Linear]:
    """Returns maps by X and X', where X'X inverts diagonal + columns columns' in each group."""
    _, slots, rank = columns.shape
    if slots == 1:
        scaling = jax.lax.rsqrt(diagonal + (columns**2).sum(axis=-1))[..., None]
        return (lambda x: scaling * x,) * 2
    scaling = jax.lax.rsqrt(diagonal)[..., None]
    if slots <= 2 * rank:
        inverse = _inverse_cholesky(scaling * columns) * scaling.mT
        return (lambda x: dot(inverse, x)), (lambda x: dot(inverse.mT, x))
    # Woodbury's identity would lose the stiff directions to cancellation.
    basis, triangle = jnp.linalg.qr(scaling * columns)
    inner = _inverse_cholesky(triangle)

    def apply(
        matrix: Float[Array, "groups rank rank"], x: Float[Array, "groups slots _"]
    ) -> Float[Array, "groups slots _"]:
        along = dot(basis.mT, x)
        return x - dot(basis, along) + dot(basis, dot(matrix, along))

    return (lambda x: apply(inner, scaling * x)), (lambda x: scaling * apply(inner.mT, x))


def _inverse_cholesky(
    columns: Float[Array, "groups slots rank"],
) -> Float[Array, "groups slots slots"]:
    """Returns the inverse of the Cholesky factor of I + columns columns', in each group."""
    gram = _gram(columns)
    size = gram.shape[-1]
    identity, positions = jnp.eye(size, dtype=gram.dtype), jnp.arange(size)
    if size > _LARGEST_ELIMINATED:
        factor = jax.lax.linalg.cholesky(identity + gram, symmetrize_input=False)
        return solve_triangular(factor, jnp.broadcast_to(identity, gram.shape), lower=True)

    # Each cleared column makes room for that column of the inverse.
    def eliminate(
        index: Int[Array, ""], matrix: Float[Array, "groups slots slots"]
    ) -> Float[Array, "groups slots slots"]:
        row = matrix[:, index]
        multiples = jnp.where(positions > index, row / row[:, index, None], 0)
        return matrix - multiples[..., None] * (row + (positions == index))[:, None]

    def scaling(matrix: Float[Array, "groups slots slots"]) -> Float[Array, "groups slots 1"]:
        return jax.lax.rsqrt(jnp.diagonal(matrix, axis1=1, axis2=2))[..., None]

    # With pivots of at most one, clearing a column and writing into it cancels nothing.
    first = scaling(identity + gram)
    matrix = jax.lax.fori_loop(0, size, eliminate, first * (identity + gram) * first.mT)
    return scaling(matrix) * (jnp.tril(matrix, -1) + identity) * first.mT


def _gram(columns: Float[Array, "groups slots rank"]) -> Float[Array, "groups slots slots"]:
    return dot(columns, columns.mT)


def _factored(matrix: Float[Array, "size size"]) -> Linear:
    """Returns a map that solves systems in `matrix`, whose rows it first scales alike."""
    sizes = jnp.abs(matrix).max(axis=1)
    factors = lu_factor(matrix / sizes[:, None])
    return lambda right: lu_solve(factors, right / sizes)
