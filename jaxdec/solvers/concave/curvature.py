"""Solving a Newton system, with the Hessian either whole or as blocks less a low-rank term."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import lu_factor, lu_solve, solve_triangular

from jaxdec.core.arithmetic import dot

# On blocks this small, one loop over all of them takes half the time of LAPACK on each.
_LARGEST_ELIMINATED = 40

Linear = Callable[[Array], Array]


class System(NamedTuple):
    """Maps u [G, L] and w [m + 1] to (H + diagonal) u - border w, and (base border)'u + corner w.

    H is the change in -(payoffs p) with the ratios.
    """

    diagonal: Array  # [G, L]
    border: Array  # [G, L, m]
    base: Array  # [G]
    corner: Array  # [m + 1, m + 1]; the last unknown has no border


Solve = Callable[[Array, Array], tuple[Array, Array]]


class Curvature(ABC):
    @abstractmethod
    def factor(self, system: System) -> Solve:
        """A map from the two right-hand sides to (u, w)."""


class DenseCurvature(Curvature):
    def __init__(self, matrix: Array) -> None:
        self.matrix = matrix

    def factor(self, system: System) -> Solve:
        size = len(self.matrix)
        border = jnp.pad(system.border, ((0, 0), (0, 0), (0, 1)))
        weighted = (system.base[:, None, None] * border).reshape(size, -1)
        own = self.matrix + jnp.diag(system.diagonal.ravel())
        solve = _factored(
            jnp.block([[own, -border.reshape(size, -1)], [weighted.T, system.corner]])
        )

        def moves(first: Array, second: Array) -> tuple[Array, Array]:
            solved = solve(jnp.concatenate([first.ravel(), second]))
            return solved[:size].reshape(first.shape), solved[size:]

        return moves


class BlockCurvature(Curvature):
    """H u = P (within * P'u, group by group) - P (across * the sum over groups of shares * P'u).

    P is `columns` [G, L, C]. `within` and `shares` are [G, C], and `across` is [C].
    """

    def __init__(self, columns: Array, within: Array, across: Array, shares: Array) -> None:
        self.columns, self.within, self.across, self.shares = columns, within, across, shares

    def dense(self) -> DenseCurvature:
        groups, slots, _ = self.columns.shape
        blocks = _gram(self.columns * jnp.sqrt(self.within)[:, None])
        spread = jnp.eye(groups, dtype=blocks.dtype)[:, None, :, None] * blocks[:, :, None]
        shared = (self.columns * self.shares[:, None]).reshape(groups * slots, -1)
        coupling = dot((self.columns * self.across).reshape(shared.shape), shared.T)
        return DenseCurvature(spread.reshape(coupling.shape) - coupling)

    def factor(self, system: System) -> Solve:
        """Eliminate the blocks, which leaves one system of size C + m + 1."""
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

        def moves(first: Array, second: Array) -> tuple[Array, Array]:
            own = forward(first[..., None]).ravel()
            solved = solve(jnp.pad(second, (rank, 0)) - jnp.pad(dot(left, own), (0, 1)))
            total = own + dot(right, factors * solved[:-1])
            return backward(total.reshape(groups, slots, 1))[..., 0], solved[rank:]

        return moves


def _inverse_root(diagonal: Array, columns: Array) -> tuple[Linear, Linear]:
    """X and its transpose, where X'X inverts diagonal + columns columns' in each group."""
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

    def apply(matrix: Array, x: Array) -> Array:
        along = dot(basis.mT, x)
        return x - dot(basis, along) + dot(basis, dot(matrix, along))

    return (lambda x: apply(inner, scaling * x)), (lambda x: scaling * apply(inner.mT, x))


def _inverse_cholesky(columns: Array) -> Array:
    """The inverse of the Cholesky factor of I + columns columns', in each group."""
    gram = _gram(columns)
    size = gram.shape[-1]
    identity, positions = jnp.eye(size, dtype=gram.dtype), jnp.arange(size)
    if size > _LARGEST_ELIMINATED:
        factor = jax.lax.linalg.cholesky(identity + gram, symmetrize_input=False)
        return solve_triangular(factor, jnp.broadcast_to(identity, gram.shape), lower=True)

    # Each cleared column makes room for that column of the inverse.
    def eliminate(index: Array, matrix: Array) -> Array:
        row = matrix[:, index]
        multiples = jnp.where(positions > index, row / row[:, index, None], 0)
        return matrix - multiples[..., None] * (row + (positions == index))[:, None]

    def scaling(matrix: Array) -> Array:
        return jax.lax.rsqrt(jnp.diagonal(matrix, axis1=1, axis2=2))[..., None]

    # With pivots of at most one, clearing a column and writing into it cancels nothing.
    first = scaling(identity + gram)
    matrix = jax.lax.fori_loop(0, size, eliminate, first * (identity + gram) * first.mT)
    return scaling(matrix) * (jnp.tril(matrix, -1) + identity) * first.mT


def _gram(columns: Array) -> Array:
    return dot(columns, columns.mT)


def _factored(matrix: Array) -> Linear:
    sizes = jnp.abs(matrix).max(axis=1)
    factors = lu_factor(matrix / sizes[:, None])
    return lambda right: lu_solve(factors, right / sizes)
