"""What a run keeps for its regret certificate, and the base of the ways to compute one.

Let L(M) be a model's likelihood of all results so far, and Q its mean under any fixed prior. If M
is the truth, Q / L(M) is a non-negative supermartingale, whatever the learner does. By Ville's
inequality, the truth then keeps L(M) >= delta Q for ever, with probability at least 1 - delta. So
its regret is at most the largest in any model that does.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from jaxdec.core import checks
from jaxdec.core.struct import STATIC, Struct
from jaxdec.models.base import ModelClass
from jaxdec.models.misfit.laws import Events, FreeModel, Law, added_to_rows
from jaxdec.models.records import Feedback

Rows = Float[np.ndarray, "runs _"]

ENTRIES_AT_ONCE = 2**20
"""The size of the largest arrays that computing a certificate holds."""


class Tally(Struct):
    """Keeps one vector: the number of rounds, the sum of their distributions, and their counts.

    Attributes:
        free: The laws whose events are counted. If it is None, each model's log-likelihood takes
            the counts' place.
        size: How many counts there are.
    """

    free: FreeModel | None
    size: int = field(metadata=STATIC)
    policies: int = field(metadata=STATIC)

    @classmethod
    def of_events(cls, free: FreeModel, policies: int) -> "Tally":
        return cls(free, sum(law.cells * law.width for law in free.laws), policies)

    def start(self) -> Float[np.ndarray, " entries"]:
        return np.zeros(1 + self.policies + self.size)

    def added(
        self,
        models: ModelClass,
        policy: Int[Array, ""],
        feedback: Feedback,
        p: Float[Array, " policies"],
    ) -> Float[Array, " entries"]:
        """Returns what one round adds to the vector."""
        if self.free is None:
            counts = [models.log_likelihood(policy, feedback)]
        else:  # the models' predictions go unread, so the compiler drops them
            counts = list(map(_counts, self.free.laws, self.free.read(models, policy, feedback)))
        return jnp.concatenate([jnp.ones(1), p, *counts])


def _counts(law: Law, events: Events) -> Float[Array, " entries"]:
    counts = law.counts(events.outcomes)
    if len(counts) == 1:
        return jnp.where(jnp.arange(law.cells)[:, None] == events.cells, counts, 0).ravel()
    return added_to_rows(jnp.zeros((law.cells, law.width)), events.cells, counts).ravel()


@dataclass(frozen=True, eq=False)
class Certifier(ABC):
    """Turns tallies into certificates, in NumPy.

    Attributes:
        kind: The name under which its fields are stored.
    """

    kind: ClassVar[str]

    @property
    @abstractmethod
    def policies(self) -> int: ...

    @abstractmethod
    def largest_regrets(
        self, shares: Rows, counts: Rows, delta: float
    ) -> Float[np.ndarray, " runs"]:
        """Returns each run's largest regret in a plausible model, if its p sum to `shares`."""

    def stored(self) -> "Certifier":
        """Returns the form that needs no class, and whose fields are arrays, numbers or text."""
        return self

    def certificates(
        self, tallies: Float[np.ndarray, "*batch entries"] | None, rounds: int, delta: object
    ) -> Float[np.ndarray, "*batch"]:
        """A tally of NaN, from a seed that stopped, gives NaN."""
        delta = checks.number("delta", checks.probability("delta", delta))
        ends = [1, 1 + self.policies]
        if tallies is None or (tallies[..., 0] < rounds).any():
            raise UNKEPT.refusal()
        bounds, is_played = np.full(tallies.shape[:-1], np.nan), ~np.isnan(tallies[..., 0])
        _, shares, counts = np.split(tallies[is_played], ends, axis=1)
        bounds[is_played] = self.largest_regrets(shares, counts, delta)
        return bounds


@dataclass(frozen=True, eq=False)
class NoCertifier(Certifier):
    obstacle: str

    kind = "none"

    @property
    def policies(self) -> int:
        raise self.refusal()

    def largest_regrets(
        self, shares: Rows, counts: Rows, delta: float
    ) -> Float[np.ndarray, " runs"]:
        raise self.refusal()

    def refusal(self) -> ValueError:
        return ValueError(f"There is no regret certificate: {self.obstacle}.")


UNKEPT = NoCertifier(
    "some rounds were stored by a release that did not keep its statistics. Play them again into "
    "a new directory, or pass your log to a new agent"
)


def slices(count: int, entries_each: int) -> Iterator[slice]:
    """Cuts `count` things into pieces of about `ENTRIES_AT_ONCE` entries."""
    length = max(ENTRIES_AT_ONCE // entries_each, 1)
    return (slice(first, first + length) for first in range(0, count, length))
