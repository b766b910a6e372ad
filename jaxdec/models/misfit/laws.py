"""The kinds of random event that a round consists of, and the free forecasts of each kind.

An event belongs to a cell, such as an arm or a state and action. A free forecast may give each cell
a law of its own. It must be a distribution that is fixed before the event's outcome is seen, and
the test's validity needs nothing else of it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import field
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import logit
from jax.scipy.stats import norm
from jaxtyping import Float, Int, Shaped

from jaxdec.core.arithmetic import as_float, dot
from jaxdec.core.struct import STATIC, Struct
from jaxdec.core.types import Tensor
from jaxdec.models.distances import bernoulli_log_likelihood

# A forecast that gave an outcome no chance could never recover from seeing it.
_MIN_CHANCE = 1e-12


class Events(NamedTuple):
    """One round's events of one kind, in the order in which they happened.

    Attributes:
        cells: The cell of each event, which must be known before its outcome.
        outcomes: What happened.
        predictions: Each model's mean for the event, given all that came before it. For
            `Categorical` events it is the model's probability of the outcome that happened.
        ceilings: For a cover, probabilities that are at least those of every model covered.
    """

    cells: Int[Array, " events"]
    outcomes: Shaped[Array, " events"]
    predictions: Float[Array, "models events"]
    ceilings: Float[Array, "models events"] | None = None

    @classmethod
    def of(cls, cells: Tensor, outcomes: Tensor, predictions: Array) -> "Events":
        """Returns the events of arrays with any shape. `predictions` has the models first."""
        predictions = as_float(predictions).reshape(len(predictions), -1)
        return cls(jnp.ravel(cells), jnp.ravel(outcomes), predictions)


class Law(Struct, ABC):
    """A kind of event, which can happen in `cells` different cells."""

    cells: int = field(metadata=STATIC)

    distortions: ClassVar[np.ndarray]
    """A row for each fixed way of bending the class's own forecast in all cells at once."""

    @property
    def width(self) -> int:
        """The length of an outcome's `statistics`."""
        return 2

    @abstractmethod
    def statistics(self, outcomes: Shaped[Array, " events"]) -> Float[Array, "events width"]:
        """Returns what each outcome adds to its cell's tally."""

    @abstractmethod
    def log_likelihoods(self, events: Events) -> Float[Array, "models events"]:
        """Returns each model's log-likelihood of each event."""

    @abstractmethod
    def log_forecasts(
        self,
        events: Events,
        weights: Float[Array, " models"],
        tallies: Float[Array, "learnt events width"],
        strengths: Float[np.ndarray, "learnt 1"],
    ) -> Float[Array, "forecasts events"]:
        """Returns the log-likelihood of each event under each forecast.

        The first forecast is the class's own: its models, averaged with `weights`. Next come those
        that are learnt from the cell's `tallies`, in which the class's forecast counts for
        `strengths` outcomes. The last are the `distortions`.
        """


class Bernoulli(Law):
    """Outcomes in [0, 1], whose means the models predict.

    A ratio of two Bernoulli likelihoods is convex in the outcome, so a fraction with the right
    mean can only lower its expectation. The test is therefore valid for fractions too.
    """

    # The factor and the shift of the log-odds.
    distortions: ClassVar[np.ndarray] = np.array(
        [[1, 0.25], [1, -0.25], [1, 1], [1, -1], [0, 0], [0.5, 0], [1.5, 0]]
    )

    def statistics(self, outcomes: Shaped[Array, " events"]) -> Float[Array, "events width"]:
        return _counts_and_totals(outcomes)

    def log_likelihoods(self, events: Events) -> Float[Array, "models events"]:
        return bernoulli_log_likelihood(events.predictions, as_float(events.outcomes))

    def log_forecasts(
        self,
        events: Events,
        weights: Float[Array, " models"],
        tallies: Float[Array, "learnt events width"],
        strengths: Float[np.ndarray, "learnt 1"],
    ) -> Float[Array, "forecasts events"]:
        mean = dot(weights, events.predictions).clip(_MIN_CHANCE, 1 - _MIN_CHANCE)
        learnt = (tallies[..., 1] + strengths * mean) / (tallies[..., 0] + strengths)
        factors, shifts = self.distortions.T[..., None]
        means = jnp.vstack([mean, learnt, jax.nn.sigmoid(factors * logit(mean) + shifts)])
        means = means.clip(_MIN_CHANCE, 1 - _MIN_CHANCE)
        return bernoulli_log_likelihood(means, as_float(events.outcomes))


class Categorical(Law):
    """Outcomes that are numbered from 0 to `outcomes` - 1."""

    outcomes: int = field(metadata=STATIC)

    # The share of the probability that is spread evenly over the outcomes.
    distortions: ClassVar[np.ndarray] = np.array([[1 / 64], [1 / 8], [1 / 2]])

    @property
    def width(self) -> int:
        return self.outcomes

    def statistics(self, outcomes: Shaped[Array, " events"]) -> Float[Array, "events width"]:
        return jax.nn.one_hot(outcomes, self.outcomes, dtype=float)

    def log_likelihoods(self, events: Events) -> Float[Array, "models events"]:
        return jnp.log(events.predictions if events.ceilings is None else events.ceilings)

    def log_forecasts(
        self,
        events: Events,
        weights: Float[Array, " models"],
        tallies: Float[Array, "learnt events width"],
        strengths: Float[np.ndarray, "learnt 1"],
    ) -> Float[Array, "forecasts events"]:
        chance = dot(weights, events.predictions)
        chance += _MIN_CHANCE * (1 / self.outcomes - chance)
        seen = (tallies * self.statistics(events.outcomes)).sum(axis=-1)
        learnt = (seen + strengths * chance) / (tallies.sum(axis=-1) + strengths)
        flattened = chance + self.distortions * (1 / self.outcomes - chance)
        return jnp.log(jnp.vstack([chance, learnt, flattened]))


class Normal(Law):
    """Real outcomes, whose means the models predict and whose noise has the deviation `sigma`.

    No forecast has less variance than that, so each is a mixture of shifted copies of the noise.
    The test is therefore valid for any noise that is sub-Gaussian with this `sigma`.
    """

    sigma: Float[Tensor, ""] | float

    # The shift of the mean, in deviations, and the factor of the variance.
    distortions: ClassVar[np.ndarray] = np.array(
        [[0.25, 1], [-0.25, 1], [1, 1], [-1, 1], [0, 1.5], [0, 4], [0, 100]]
    )

    def statistics(self, outcomes: Shaped[Array, " events"]) -> Float[Array, "events width"]:
        return _counts_and_totals(outcomes)

    def log_likelihoods(self, events: Events) -> Float[Array, "models events"]:
        return norm.logpdf(events.outcomes, events.predictions, self.sigma)

    def log_forecasts(
        self,
        events: Events,
        weights: Float[Array, " models"],
        tallies: Float[Array, "learnt events width"],
        strengths: Float[np.ndarray, "learnt 1"],
    ) -> Float[Array, "forecasts events"]:
        mean, noise = dot(weights, events.predictions), self.sigma**2
        doubt = dot(weights, (events.predictions - mean) ** 2)
        sizes = tallies[..., 0] + strengths
        learnt_means = (tallies[..., 1] + strengths * mean) / sizes
        learnt_variances = noise * (1 + 1 / sizes) + doubt * (strengths / sizes) ** 2
        shifts, factors = self.distortions.T[..., None]
        means = jnp.vstack([mean, learnt_means, mean + shifts * self.sigma])
        variances = jnp.vstack([noise + doubt, learnt_variances, factors * (noise + doubt)])
        return norm.logpdf(events.outcomes, means, jnp.sqrt(variances))


class FreeModel(Struct):
    """What a family's rounds consist of, which is all that the test needs to know of it.

    Attributes:
        laws: Each kind of event. The kinds are tested apart, so they may depend on each other, as
            when a reward is paid for reaching a state.
        read: Takes the class, a policy's number and the round's feedback, and returns the `Events`
            of each law. It must be the same function in every call, or runs would compile again.
    """

    laws: tuple[Law, ...]
    read: Callable[..., tuple[Events, ...]] = field(metadata=STATIC)


def _counts_and_totals(outcomes: Shaped[Array, " events"]) -> Float[Array, "events 2"]:
    return jnp.stack([jnp.ones(len(outcomes)), as_float(outcomes)], axis=-1)
