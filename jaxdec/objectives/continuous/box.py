"""The game of all Bernoulli bandits, in which the adversary moves each arm's mean by itself.

Row b raises arm b and lowers the others, so each arm has just two problems to solve. They share an
axis called sides, on which raising comes first.
"""

from abc import abstractmethod
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from jaxdec.models.distances import root
from jaxdec.objectives.continuous.game import (
    BestModels,
    Curvature,
    Outcomes,
    WholeClassGame,
    sphere_multipliers,
)


class Moves(NamedTuple):
    """The means that maximise stake * (distance moved) - price * divergence, once smoothed.

    Attributes:
        gains: The maximum without smoothing, or a little more.
        responses: How fast the distance grows with the stake.
    """

    means: Float[Array, "sides arms"]
    gains: Float[Array, "sides arms"]
    responses: Float[Array, "sides arms"]


class BoxGame(WholeClassGame):
    """A model is its vector of means, in [0, 1]."""

    @abstractmethod
    def divergences(self, means: Float[Array, "arms arms"]) -> Float[Array, "arms arms"]:
        """From the reference, arm by arm, in a form that has no cancellation."""

    @abstractmethod
    def moves(
        self,
        stakes: Float[Array, "sides arms"],
        prices: Float[Array, " arms"],
        smoothing: Float[Array, "sides 1"],
    ) -> Moves: ...

    @property
    def arms(self) -> int:
        return len(self.reference)

    def is_valid(self) -> Bool[Array, ""]:
        return ((self.reference >= 0) & (self.reference <= 1)).all()

    def central_means(self) -> Float[Array, " arms"]:
        return self.reference

    def magnitudes(self) -> tuple[Float[Array, ""], Float[Array, ""]]:
        return jnp.minimum(1 / (4 * self.gamma), 1), jnp.ones_like(self.gamma)

    def outcomes(self, models: Float[Array, "arms arms"]) -> Outcomes:
        exact = jnp.zeros_like(models)
        return Outcomes(models, self.gamma * self.divergences(models), exact, exact)

    def best_models(
        self, p: Float[Array, " arms"], q: Float[Array, " arms"], smoothing: Float[Array, ""]
    ) -> BestModels:
        stakes = jnp.stack([1 - q, q])
        # A row raises one arm, but lowers all the others.
        shared = jnp.stack([smoothing, smoothing / self.arms])[:, None]
        moves = self.moves(stakes, self.gamma * p, shared + jnp.finfo(p.dtype).eps ** 2)
        (raised, lowered), (raising, lowering), responses = moves
        models = jnp.where(jnp.eye(self.arms, dtype=bool), raised, lowered)
        gaps, gains = self.reference - (q * self.reference).sum(), raising + lowering.sum()
        # Two sums and two normalisations, of terms that total at most one, and the gains' own.
        errors = self.rounding(4 * self.arms + 64) * jnp.maximum(gains, 1)

        def curvature(nu: Float[Array, " arms"]) -> Curvature:
            qq, slopes = jnp.stack([nu, 1 - nu]) * responses, jnp.stack([1 - q, -q]) / p
            blocks = qq * slopes * slopes, qq * slopes, qq
            return Curvature(*(jnp.diag(block.sum(axis=0)) for block in blocks))

        return BestModels(models, gaps + gains - lowering + errors, curvature)

    @property
    def rooms(self) -> Float[Array, "sides arms"]:
        """How far each mean can rise, and fall."""
        return jnp.stack([1 - self.reference, self.reference])


class SquaredBoxGame(BoxGame):
    """The divergence is the squared difference of the means."""

    def divergences(self, means: Float[Array, "arms arms"]) -> Float[Array, "arms arms"]:
        return (means - self.reference) ** 2

    def moves(
        self,
        stakes: Float[Array, "sides arms"],
        prices: Float[Array, " arms"],
        smoothing: Float[Array, "sides 1"],
    ) -> Moves:
        rooms = self.rooms
        best = jnp.minimum(stakes / (2 * prices), rooms)
        # To move a share t of its room, a mean also pays the barrier -smoothing (t + log(1 - t)).
        push, pull = stakes * rooms, 2 * prices * rooms**2
        spread = jnp.hypot(push - pull, jnp.sqrt(smoothing * (2 * (push + pull) + smoothing)))
        shares, surplus = 2 * push / (push + pull + smoothing + spread), push - pull - smoothing
        left = jnp.where(
            surplus > 0, 2 * smoothing / (spread + surplus + 2 * smoothing), 1 - shares
        )
        means = self.reference + jnp.stack([shares[0] * rooms[0], -shares[1] * rooms[1]])
        responses = rooms**2 / (pull + smoothing / left / left)
        return Moves(means.clip(0, 1), best * (stakes - prices * best), responses)


class HellingerBoxGame(BoxGame):
    """The divergence is the squared distance between the roots of the two outcomes' chances.

    Those roots lie on a circle, on which the payoff is quadratic. Any positive multiplier for the
    circle bounds the gain from above, so the bound does not depend on finding the best one.
    """

    def divergences(self, means: Float[Array, "arms arms"]) -> Float[Array, "arms arms"]:
        sums = jnp.stack(
            [root(means) + root(self.reference), root(1 - means) + root(1 - self.reference)]
        )
        return (((means - self.reference) / jnp.where(sums > 0, sums, 1)) ** 2).sum(axis=0)

    def moves(
        self,
        stakes: Float[Array, "sides arms"],
        prices: Float[Array, " arms"],
        smoothing: Float[Array, "sides 1"],
    ) -> Moves:
        # The outcome whose chance is to grow comes first. Smoothing pays for both roots.
        chances = jnp.stack([self.rooms[::-1], self.rooms])
        roots = jnp.sqrt(chances) + smoothing / prices
        poles = jnp.stack([jnp.zeros_like(stakes), stakes / prices])
        multipliers = sphere_multipliers(roots, poles)
        shrinkages, excesses = poles + multipliers, poles + (multipliers - 1)
        gains = (chances * (prices * excesses) * (excesses / shrinkages)).sum(axis=0)
        grown, shrunk = moved = (roots / shrinkages) ** 2
        successes, failures = jnp.stack([grown[0], shrunk[1]]), jnp.stack([shrunk[0], grown[1]])
        # The smaller chance is the more accurate one.
        means = jnp.where(successes < failures, successes, 1 - failures).clip(0, 1)
        return Moves(means, gains, 2 / (prices * (shrinkages / moved).sum(axis=0)))
