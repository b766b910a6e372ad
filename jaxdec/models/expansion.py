"""A divergence as the product of a table of the class with a few moments of the reference.

The mean of (u - v)^2 over the reference's v is u^2 - 2 u E[v] + E[v^2]. All references then share
the table of u and u^2, and many references cost one matrix product. The terms cancel, so the points
are centred first, and `radius` bounds what is left to round.
"""

from dataclasses import field
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxdec.core.arithmetic import weighted_sum
from jaxdec.core.struct import STATIC, Struct
from jaxdec.models.base import ModelClass
from jaxdec.models.distances import root
from jaxdec.models.records import SquaredTerm


class Coefficients(NamedTuple):
    """A reference. A model's divergence is its features times `slopes`, summed, plus `constant`."""

    slopes: Float[Array, "features policies"]
    constant: Float[Array, " policies"]

    def divergences(
        self, features: Float[Array, "*batch features policies"]
    ) -> Float[Array, "*batch policies"]:
        """Returns the divergence to the reference from each model with these features."""
        return (features * self.slopes).sum(axis=-2) + self.constant


class Expansion(Struct):
    """What all references share of a divergence. Each list has an entry for each of its terms.

    Attributes:
        centres: The middle of the points' range.
        statistics: What a reference averages: the centred points and their
            squares; for a mixture, the centred points, or the probabilities under the roots.
        radius: The largest divergence from the centres to a point in the class's range.
    """

    centres: list[Float[Array, "coordinates policies"]]
    statistics: list[Float[Array, "models statistics policies"]]
    radius: Float[Array, ""]
    rooted: tuple[bool, ...] = field(metadata=STATIC)
    weighted: tuple[bool, ...] = field(metadata=STATIC)
    divergence: str = field(metadata=STATIC)
    mixture: bool = field(metadata=STATIC)

    @classmethod
    def of(cls, models: ModelClass, divergence: object, mixture: bool) -> "Expansion | None":
        """Returns the expansion, or None if the divergence is not a sum of squares."""
        if not isinstance(divergence, str) or (terms := _terms(models, divergence)) is None:
            return None
        centres, statistics, radii = [], [], []
        for points, masses, rooted in terms:
            centres.append((points.min(axis=0) + points.max(axis=0)) / 2)
            offsets = points - centres[-1]
            averaged = [points**2 if rooted else offsets] if mixture else [offsets, offsets**2]
            statistics.append(jnp.concatenate(averaged, axis=1))
            squares = (offsets**2).max(axis=0)
            radii.append(squares.sum(axis=0) if masses is None else squares.max(axis=0))
        radius = jnp.stack(radii).sum(axis=0).max()
        are_rooted = tuple(term.rooted for term in terms)
        are_weighted = tuple(term.masses is not None for term in terms)
        return cls(centres, statistics, radius, are_rooted, are_weighted, divergence, mixture)

    def features(self, models: ModelClass) -> Float[Array, "models features policies"] | None:
        """Returns these models' features, or None if their divergence has another form."""
        terms = _terms(models, self.divergence) or []
        if [term.points.shape[1:] for term in terms] != [centre.shape for centre in self.centres]:
            return None
        squares, linear = [], []
        for (points, masses, _), centre in zip(terms, self.centres, strict=True):
            offsets = points - centre
            weighted = offsets if masses is None else masses * offsets
            squares.append(weighted * offsets)
            linear += [weighted] if masses is None else [weighted, masses]
        squared_norms = jnp.concatenate(squares, axis=1).sum(axis=1, keepdims=True)
        return jnp.concatenate([squared_norms, *linear], axis=1)

    def at(self, weights: Float[Array, " models"]) -> Coefficients:
        """Returns the coefficients of the reference with these weights, which sum to one."""
        constant = jnp.zeros_like(self.centres[0][0])
        slopes = [jnp.ones_like(constant)[None]]
        for centre, statistics, rooted, weighted in zip(
            self.centres, self.statistics, self.rooted, self.weighted, strict=True
        ):
            means = weighted_sum(weights, statistics)
            if self.mixture:
                first = root(means) - centre if rooted else means
                second = first**2
            else:
                first, second = jnp.split(means, 2)
            slopes += [-2 * first, second] if weighted else [-2 * first]
            constant += 0 if weighted else second.sum(axis=0)
        return Coefficients(jnp.concatenate(slopes), constant)

    def mean_divergence(
        self, features: Float[Array, "features policies"], weights: Float[Array, " models"]
    ) -> Float[Array, " policies"]:
        """Returns one model's divergence, clipped so that cancellation cannot make it negative."""
        return self.at(weights).divergences(features).clip(0)


def _terms(models: ModelClass, divergence: str) -> list[SquaredTerm] | None:
    """Returns the divergence's squared terms, with the policies as the last axis."""
    if (terms := models.squared_terms(divergence)) is None:
        return None
    return [
        SquaredTerm(points.mT, None if masses is None else masses.mT, rooted)
        for points, masses, rooted in terms
    ]
