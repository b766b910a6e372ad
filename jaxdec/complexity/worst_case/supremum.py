"""The search for the hardest reference, which serves the worst case of every coefficient.

A witness proves the lower bound, and a theorem or branch and bound the upper one.
"""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Float, Shaped

Witness: TypeAlias = Any
"""The reference of a lower bound: weights on a finite class, or one model of an infinite one."""


class Finding(NamedTuple):
    """A bracket on the supremum at one price.

    Attributes:
        reference: Where `lower` holds.
        upper_from: The name of the proof of `upper`.
        strategy: The best one found at `reference`, if the coefficient keeps it.
    """

    lower: float
    upper: float
    reference: Witness
    upper_from: str
    strategy: Float[np.ndarray, " columns"] | None = None

    @classmethod
    def proved(
        cls,
        bounds: dict[str, float],
        reference: Witness,
        lower: float = -math.inf,
    ) -> "Finding":
        """Returns the finding whose upper end is the least of these named bounds."""
        name = min(bounds, key=bounds.__getitem__)
        return cls(lower, bounds[name], reference, name)

    def at_most(self, upper: float, name: str) -> "Finding":
        return self._replace(upper=upper, upper_from=name) if upper < self.upper else self


class Findings(NamedTuple):
    """A `Finding` for each of a batch of prices, stacked field by field."""

    lower: Float[np.ndarray, " *batch"]
    upper: Float[np.ndarray, " *batch"]
    reference: Shaped[np.ndarray, "..."]  # the batch's axes, and then those of a `Witness`
    upper_from: Shaped[np.ndarray, " *batch"]
    strategy: Shaped[np.ndarray, "..."]


class Supremum(ABC):
    """A coefficient that is monotone in its price, such as gamma or a radius."""

    @property
    @abstractmethod
    def grows_with_price(self) -> bool: ...

    @abstractmethod
    def first_findings(self, prices: Float[np.ndarray, " prices"]) -> list[Finding]:
        """Returns the hardest reference that a search finds at each price, and what is proved."""

    def narrowed(self, price: float, finding: Finding) -> Finding:
        """Returns the finding after any branch and bound."""
        return finding

    def search(self, prices: Float[np.ndarray, " *batch"]) -> Findings:
        """Returns what is found at each price, with the help of the other prices."""
        # From the hardest price to the easiest, so that each upper bound holds for those after it.
        sign = -1 if self.grows_with_price else 1
        distinct, positions = np.unique(sign * prices, return_inverse=True)
        found = self.first_findings(sign * distinct)
        for index, price in enumerate(sign * distinct):
            if index:
                harder = found[index - 1]
                found[index] = found[index].at_most(harder.upper, harder.upper_from)
            found[index] = self.narrowed(price, found[index])
        # Each witness in turn holds for the prices before it.
        for index in reversed(range(len(found) - 1)):
            here, easier = found[index : index + 2]
            if easier.lower > here.lower:
                found[index] = easier._replace(upper=here.upper, upper_from=here.upper_from)
        positions = positions.reshape(prices.shape)
        return Findings._make(np.array(column)[positions] for column in zip(*found, strict=True))


class Cells:
    """The simplices of references that may still hold the supremum, for branch and bound.

    Attributes:
        points: The references that are corners of cells.
        fresh: The numbers of the corners of each cell that has no bound yet.
        bounds: An upper bound for each of the other cells.
    """

    def __init__(self, size: int) -> None:
        self.points, self.fresh, self.bounds = np.eye(size), np.arange(size)[None], np.zeros(0)
        self._cells, self._edges = self.fresh[:0], np.zeros((0, 2), int)

    def bound(
        self,
        bounds: Float[np.ndarray, " fresh"],
        lengths: Float[np.ndarray, "fresh corners corners"],
    ) -> None:
        """Takes the fresh cells' bounds. Each will be halved across the edge of largest length."""
        size = self.fresh.shape[1]
        longest = np.where(np.eye(size), -1, lengths).reshape(len(bounds), -1).argmax(axis=1)
        self._edges = np.concatenate([self._edges, np.stack(np.divmod(longest, size), axis=1)])
        self._cells = np.concatenate([self._cells, self.fresh])
        self.bounds = np.concatenate([self.bounds, bounds])

    def keep(self, which: np.ndarray) -> None:
        self._cells, self._edges = self._cells[which], self._edges[which]
        self.bounds = self.bounds[which]

    def halve(
        self, count: int
    ) -> tuple[Float[np.ndarray, "new weights"], Float[np.ndarray, " fresh"]]:
        """Halves the cells of largest bound. Returns the new points, and the halves' bounds."""
        halved, kept = np.split(np.argsort(-self.bounds), [count])
        cells, edges, bounds = self._cells[halved], self._edges[halved], self.bounds[halved]
        ends = np.sort(np.take_along_axis(cells, edges, axis=1), axis=1)
        distinct, which = np.unique(ends, axis=0, return_inverse=True)
        middles, self.fresh = self.points[distinct].mean(axis=1), np.tile(cells, (2, 1))
        numbers = np.tile(len(self.points) + which, 2)
        self.fresh[np.arange(len(self.fresh)), edges.T.ravel()] = numbers
        self.points = np.concatenate([self.points, middles])
        self.keep(kept)
        return middles, np.tile(bounds, 2)
