"""Padding a small game to one of a few shapes, since a solver is compiled for each shape.

Repeating a row or a column keeps a game's value, and so does adding a simplex that pays nothing.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from jax import Array
from jaxtyping import Float, Int

from jaxdec.core.batching import Footprint, map_tasks
from jaxdec.core.resources import Resources
from jaxdec.solvers.game import Game, MatrixGame
from jaxdec.solvers.solution import Solution, WarmStart
from jaxdec.solvers.solve import Settings, solve

MAX_PADDED_GAMES = 256
"""A larger batch repays a solver of its own shape."""

_HEIGHTS = (32, 256)
_WIDTHS = (8, 32)  # of a simplex
_MAX_COLUMNS = 64


@dataclass(frozen=True)
class Padding:
    """A game's rows and the sizes of its simplices, and the same after padding."""

    rows: int
    blocks: tuple[int, ...]
    height: int
    widths: tuple[int, ...]

    @classmethod
    def of(cls, rows: int, blocks: tuple[int, ...]) -> Self | None:
        """Returns the padding to a shared shape, or None if the game is too large for any."""
        height, width = next_size(rows, _HEIGHTS), next_size(max(blocks), _WIDTHS)
        # The narrowest shape has two simplices at least, so that most goals share it too.
        count = max(len(blocks), 2 if width == _WIDTHS[0] else 1)
        fits = height in _HEIGHTS and width in _WIDTHS and count * width <= _MAX_COLUMNS
        return cls(rows, blocks, height, (width,) * count) if fits else None

    def padded(
        self, payoff: Float[np.ndarray, "*batch rows columns"]
    ) -> Float[np.ndarray, "*batch height padded_columns"]:
        with_zeros = np.concatenate([payoff, np.zeros_like(payoff[..., :1])], axis=-1)
        return with_zeros[..., self._row_sources[:, None], self._column_sources]

    def game(self, payoff: Float[np.ndarray, "*batch rows columns"]) -> MatrixGame:
        return MatrixGame(self.padded(payoff), blocks=self.widths)  # type: ignore[arg-type]

    def solve(
        self, games: Game, settings: Settings, resources: Resources, *, is_single: bool
    ) -> Solution[np.ndarray] | None:
        """Solves padded games, along their arrays' first axis, by pivoting alone.

        It gives None if that is not the solver asked for, or does not certify every game.
        """
        if (quick := settings.without_fallback()) is None:
            return None
        footprint = Footprint(0, 8 * self.height * sum(self.widths))
        found = map_tasks(_solve_game, quick, games, footprint, resources, is_single=is_single)
        return self.folded(found) if found.converged.all() else None

    def folded(self, solution: Solution[np.ndarray]) -> Solution[np.ndarray]:
        """Gives each row and column of the game before padding the weight of all its copies."""
        columns = sum(self.blocks)
        x = solution.p @ (self._column_sources[:, None] == np.arange(columns))
        nu = np.add.reduceat(solution.nu, np.arange(self.rows), axis=-1)
        weights = np.concatenate([nu, np.zeros_like(x)], axis=-1)
        heaviest = np.argsort(-weights, axis=-1, kind="stable")[..., : columns + 1]
        rows = heaviest.clip(max=self.rows - 1).astype(np.int32)
        start = WarmStart(rows, np.take_along_axis(weights, heaviest, -1), x)  # type: ignore[arg-type]
        return solution.replace(p=x, nu=nu, output=x, warm_start=start)

    @property
    def _row_sources(self) -> Int[np.ndarray, " height"]:
        return np.arange(self.height).clip(max=self.rows - 1)

    @property
    def _column_sources(self) -> Int[np.ndarray, " padded_columns"]:
        """The column that each padded one repeats, or one past the last if it pays nothing."""
        firsts, sizes = np.cumsum([0, *self.blocks]), [*self.blocks, 1]
        parts = [firsts[i] + np.arange(n) % sizes[i] for i, n in enumerate(self.widths)]
        return np.concatenate(parts)


def next_size(size: int, sizes: tuple[int, ...]) -> int:
    """Returns the first of `sizes` that holds `size`, or else `size` itself."""
    return next((larger for larger in sizes if size <= larger), size)


def _solve_game(settings: Settings, game: Game) -> Solution[Array]:
    return solve(game, settings)
