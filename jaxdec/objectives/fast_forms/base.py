"""What a fast form of a class offers."""

from abc import ABC, abstractmethod
from dataclasses import field
from typing import Generic, TypeVar

from jax import Array
from jaxtyping import Bool, Float

from jaxdec.core.struct import STATIC, Struct
from jaxdec.models.bandits.base import Moments, has_moments
from jaxdec.models.base import ModelClass
from jaxdec.objectives.goals.base import Goal
from jaxdec.objectives.streamed import BestValues
from jaxdec.solvers.game import Game

Reference = TypeVar("Reference")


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


class MomentForm(FastForm[Moments]):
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
