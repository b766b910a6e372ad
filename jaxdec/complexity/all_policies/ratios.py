r"""A bound on the best score that makes two models' recursions share their policy.

Take three terms of a score: the gains in one model, those in another, and the Hellinger distance
between the two. A history weighs them as 1, :math:`z^2` and :math:`z`, where z is the root of its
likelihood ratio. So from any step and state a policy scores :math:`a + c z + v z^2`, with no
negative coefficient. The best such score is convex in z. Planning on a grid of z, with linear
interpolation, therefore bounds it from above, even for policies that see the whole history.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float

from jaxdec.complexity.all_policies.recursions import Recursions
from jaxdec.models.episodic.planning import step_of


@dataclass(frozen=True, eq=False)
class RatioBound:
    """Bounds what each action can still score.

    Attributes:
        score: Its terms are those of `recursions.in_threes`.
        points: The size of the grid.
    """

    score: Recursions
    points: int

    @staticmethod
    def cost(score: Recursions) -> int:
        """Returns about how many entries each point of the grid takes to compute."""
        (terms, horizon, states, actions), kernels = score.gains.shape, score.kernels
        moves = np.count_nonzero(kernels[: terms // 3]) * (horizon - 1) // kernels.shape[1]
        return moves + terms * horizon * states * actions // 3

    @property
    def work(self) -> int:
        return self.points * self.cost(self.score)

    def scores(
        self, step: int, reach: Float[np.ndarray, "terms states count"]
    ) -> Float[np.ndarray, "states actions count"]:
        """Bounds what the terms' weights on each state can score, starting with each action."""
        first, shared, second = reach.reshape(3, -1, *reach.shape[1:])
        z = self._ratios(first, shared)
        left = (np.searchsorted(self._grid, z, "right") - 1).clip(0, self.points - 2)[:, :, None]
        share = (z[:, :, None] - self._grid[left]) / (self._grid[left + 1] - self._grid[left])
        low, high = (np.take_along_axis(self._tables[step], at, -1) for at in (left, left + 1))
        # Weight that no one ratio accounts for gets the best of its own term.
        spare = np.stack([shared - first * z, second - first * z**2]).clip(0)
        alone = np.einsum("kpsa,kpsn->san", self._alone[1:, :, step], spare)
        return alone + (first[:, :, None] * ((1 - share) * low + share * high)).sum(axis=0)

    @cached_property
    def _grid(self) -> Float[np.ndarray, " points"]:
        """From zero to about 150, and finest near one."""
        line = np.linspace(-1, 1, self.points - 1)
        return np.append(0, np.exp(2 * line + 3 * line**5))

    @cached_property
    def _alone(self) -> Float[np.ndarray, "3 pairs steps states actions"]:
        return self.score.optimal_q_values().reshape(3, -1, *self.score.gains.shape[1:])

    @cached_property
    def _tables(self) -> Float[np.ndarray, "steps pairs states actions points"]:
        """Each action's bound, for a weight of one in the first model."""
        powers, best_alone = self._grid ** np.arange(3)[:, None], self._alone.max(axis=-1)
        gains = self.score.gains.reshape(self._alone.shape)
        tables = np.einsum("kphsa,kz->hpsaz", gains, powers)
        for step in reversed(range(len(tables) - 1)):
            kernels, later = step_of(self.score.kernels, step), tables[step + 1].max(axis=2)
            kernels = kernels.reshape(3, -1, *kernels.shape[1:])
            for pair, state in np.ndindex(later.shape[:2]):
                rows = np.nonzero(kernels[:, pair, ..., state].any(axis=0))
                first, shared, second = kernels[:, pair, *rows, state][..., None] * powers[:, None]
                z, (_, crossed, own) = self._ratios(first, shared), best_alone[:, pair, step + 1]
                tables[step, pair][rows] += (
                    first * np.interp(z, self._grid, later[pair, state])
                    + crossed[state] * (shared - first * z).clip(0)
                    + own[state] * (second - first * z**2).clip(0)
                )
        return tables

    def _ratios(
        self, first: Float[np.ndarray, " *shape"], shared: Float[np.ndarray, " *shape"]
    ) -> Float[np.ndarray, " *shape"]:
        """Any ratio on the grid gives a bound. This is the one that leaves least to spare."""
        capped = np.minimum(shared, first * self._grid[-1])
        return np.minimum(capped / np.where(first > 0, first, 1), self._grid[-1])
