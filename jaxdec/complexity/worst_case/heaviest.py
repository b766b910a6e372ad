"""An upper bound for classes whose models are apart, from the reference's heaviest model.

Call the model with the largest weight the anchor. If that weight is near one, the solution at the
anchor's point mass is nearly right. If it is not, the reference disagrees with every model, and
exploring pays. Each anchor and range of its weight gets one strategy. The manual has the proof.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from jaxdec.solvers.eager import minimax_strategies

# The ends of the ranges of the anchor's weight. The bound is tightest near one.
_WEIGHTS = np.concatenate([[1], 1 - np.geomspace(0.004, 0.3, 9), 0.6 * 0.8 ** np.arange(14), [0]])
_MIN_CHANCE, _BISECTIONS = 1e-12, 13
_ANCHORS_AT_ONCE, _MAX_GAMES = 32, 24


@dataclass(frozen=True, eq=False)
class HeaviestModel:
    """The losses and the information of each point mass's solution, and of other ways to explore.

    Information is gamma times a lower bound on a mean divergence.

    Attributes:
        losses: Each model's loss under each anchor's solution.
        policy_losses: Each model's loss under each policy, or None if exploring is free.
        information: That from each model to the anchor, under the anchor's solution.
        least_information: The least from the anchor to another model, under the anchor's solution.
        uniform_information: That from each model to each reference model, under uniform play.
        policy_information: Takes an anchor, and returns two tables [models, policies]. They hold
            the information from each model to the anchor, and from the anchor to each model.
    """

    losses: Float[np.ndarray, "anchors models"]
    policy_losses: Float[np.ndarray, "models policies"] | None
    information: Float[np.ndarray, "anchors models"]
    least_information: Float[np.ndarray, " anchors"]
    uniform_information: Float[np.ndarray, "references models"]
    policy_information: Callable[[int], Float[np.ndarray, "2 models policies"]]

    def bound(self, to_beat: float) -> float:
        """Returns a bound on the DEC at every reference, or infinity if it is above `to_beat`."""
        size, nearest = len(self.losses), np.sort(self.uniform_information, axis=0)
        uniform_losses = self.losses
        if self.policy_losses is not None:
            uniform_losses = np.broadcast_to(self.policy_losses.mean(axis=1), self.losses.shape)
        at_point_masses = (self.losses - self.information).max(axis=1)
        bound, games = float(at_point_masses.max()), 0
        batches = np.array_split(np.argsort(-at_point_masses), math.ceil(size / _ANCHORS_AT_ONCE))
        ranges = [(high, low) for high, low in itertools.pairwise(_WEIGHTS) if high * size >= 1]
        # A bound that is no help usually shows it at a small weight, so those come first.
        for high, low in reversed(ranges):
            whole, rest = (_fill(size, mass, high) @ nearest for mass in (1, 1 - low))
            if (uniform_losses.max(axis=0) - whole).max() <= bound:
                continue
            for anchors in batches:
                solved = self._solution_payoffs(anchors, low, high)
                learnt = np.maximum(whole, low * self.uniform_information[anchors] + rest)
                uniform = uniform_losses[anchors] - learnt
                values = _best_blends(solved, uniform, bound)
                for place in np.argsort(-values):
                    value = values[place]
                    # A game is worth solving only where a blend would clearly raise the bound.
                    if value > 1.02 * bound and (games := games + 1) <= _MAX_GAMES:
                        known = np.column_stack([solved[place], uniform[place]])
                        value = min(value, self._game_value(anchors[place], low, high, known))
                    if (bound := max(bound, float(value))) >= to_beat:
                        return math.inf
        return bound

    def _solution_payoffs(
        self, anchors: Int[np.ndarray, " anchors"], low: float, high: float
    ) -> Float[np.ndarray, "anchors models"]:
        """Bounds each model's payoff against each anchor's solution, in one range of the weight."""
        payoffs = self.losses[anchors] - low * self.information[anchors]
        at_anchors = self.losses[anchors, anchors] - (1 - high) * self.least_information[anchors]
        payoffs[np.arange(len(anchors)), anchors] = at_anchors
        return payoffs

    def _game_value(
        self, anchor: int, low: float, high: float, known: Float[np.ndarray, "models 2"]
    ) -> float:
        """Returns the bound from the best mixture of the policies and two `known` strategies.

        The game has a row for each other model as the adversary's, and one for each as the rest of
        the reference when the adversary picks the anchor.
        """
        losses = self.losses[anchor, :, None] if self.policy_losses is None else self.policy_losses
        to_anchor, from_anchor = self.policy_information(anchor)
        others = np.arange(len(known)) != anchor
        payoff = np.block(
            [
                [losses - low * to_anchor, known],
                [
                    losses[anchor] - (1 - high) * from_anchor,
                    np.tile(known[anchor], (len(known), 1)),
                ],
            ]
        )[np.tile(others, 2)]
        return float((payoff @ minimax_strategies(payoff)[0]).max())


def _fill(size: int, mass: float, cap: float) -> Float[np.ndarray, " size"]:
    """Returns the weights that put `mass` as early as possible, with at most `cap` on each."""
    return np.diff(np.minimum(cap * np.arange(size + 1), mass))


def _best_blends(
    first: Float[np.ndarray, "anchors models"],
    second: Float[np.ndarray, "anchors models"],
    enough: float,
) -> Float[np.ndarray, " anchors"]:
    """Blends each anchor's two rows to lower their largest entry, and returns that entry.

    It is convex in the chance of the second row, which is bisected on a logarithmic scale until the
    entry is at most `enough`.
    """
    best = np.minimum(first.max(axis=1), second.max(axis=1))
    small, large = np.full(len(best), _MIN_CHANCE), np.ones(len(best))
    for _ in range(_BISECTIONS):
        if not len(rows := np.flatnonzero(best > enough)):
            break
        chances = np.sqrt(small[rows] * large[rows])
        payoffs = (1 - chances[:, None]) * first[rows] + chances[:, None] * second[rows]
        worst = payoffs.argmax(axis=1)
        best[rows] = np.minimum(best[rows], payoffs[np.arange(len(rows)), worst])
        rising = second[rows, worst] > first[rows, worst]
        large[rows[rising]], small[rows[~rising]] = chances[rising], chances[~rising]
    return best
