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
# A visit to a cell multiplies its two tallies by these: that of all outcomes, and the recent one.
_RETAINED = np.array([[1], [31 / 32]])
# Which of those tallies each learnt forecast reads.
_TALLIES = np.array([0, 0, 1])
# How many outcomes the class's forecast counts for in each of them.
_STRENGTHS = np.array([[2.0], [32.0], [2.0]])
# Beyond this, cells share their tallies. That costs power, but not validity.
_MAX_TALLY_ENTRIES = 2**18
# The chance of a switch after round t is 1 / (t + this)^2, which sums to about a tenth.
_SWITCH_DELAY = 8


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

    def statistics(self, outcomes: Shaped[Array, " events"]) -> Float[Array, "events width"]:
        """Returns what each outcome adds to its cell's tally, by default 1 and the outcome."""
        return jnp.stack([jnp.ones(len(outcomes)), as_float(outcomes)], axis=-1)

    def counts(self, outcomes: Shaped[Array, " events"]) -> Float[Array, "events width"]:
        """Returns statistics of each outcome in which its log-likelihood is linear."""
        return self.statistics(outcomes)

    @abstractmethod
    def log_factors(self, predictions: Array) -> Float[Array, "models cells width"]:
        """Returns what multiplies the `counts` in each model's log-likelihood."""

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

    def counts(self, outcomes: Shaped[Array, " events"]) -> Float[Array, "events 2"]:
        return jnp.stack([as_float(outcomes), 1 - as_float(outcomes)], axis=-1)

    def log_factors(self, predictions: Float[Array, "models cells"]) -> Array:
        return jnp.stack([jnp.log(predictions), jnp.log1p(-predictions)], axis=-1)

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

    def log_factors(self, predictions: Float[Array, "models cells outcomes"]) -> Array:
        return jnp.log(predictions)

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

    def log_factors(self, predictions: Float[Array, "models cells"]) -> Array:
        return jnp.stack([-(predictions**2) / 2, predictions], axis=-1) / self.sigma**2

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
        predictions: Takes the class, and returns for each law every model's mean, or its chances of
            the outcomes, in every cell. With it, regret certificates need only count the events.
    """

    laws: tuple[Law, ...]
    read: Callable[..., tuple[Events, ...]] = field(metadata=STATIC)
    predictions: Callable[..., tuple[Array, ...]] | None = field(default=None, metadata=STATIC)


class Forecaster(NamedTuple):
    """One sequential forecast of a law's events, mixed from forecasts that suit different faults.

    Each starts from the class's own forecast, so cells that are seldom visited cost little:

    - the sparse one lets a few cells go their own way, and holds the rest to the class;
    - two learn every cell from its tally, one quickly and one slowly;
    - one learns from a cell's recent outcomes, and so follows a truth that changes;
    - the law's distortions bend all cells alike, and need no second visit to any of them.

    Bayes' rule mixes them, with a small chance of switching in each round, as in Herbster and
    Warmuth's "Tracking the Best Expert". So a late fault is found almost as fast as an early one.

    Attributes:
        log_likelihood: Of all events so far.
        shares: The weight of each forecast in the coming round.
        tallies: Each cell's summed statistics: of all its outcomes, and of the recent ones.
        log_odds: That each cell goes its own way, in the sparse forecast.
    """

    log_likelihood: Float[Array, ""]
    shares: Float[Array, " forecasts"]
    tallies: Float[Array, "cells 2 width"]
    log_odds: Float[Array, " cells"]

    @classmethod
    def of(cls, law: Law) -> "Forecaster":
        """Returns the state before any event."""
        cells = min(law.cells, max(_MAX_TALLY_ENTRIES // law.width, 1))
        count = 1 + len(_STRENGTHS) + len(law.distortions)
        tallies = jnp.zeros((cells, len(_RETAINED), law.width))
        log_odds = jnp.full(cells, -np.log(cells), float)
        return cls(jnp.zeros(()), jnp.full(count, 1 / count, float), tallies, log_odds)

    def after(
        self, law: Law, events: Events, weights: Float[Array, " models"], rounds: Float[Array, ""]
    ) -> "Forecaster":
        """Returns the state after the events of round number `rounds`.

        `weights` say how much each model counts in the class's forecast of that round.
        """
        cells = events.cells % len(self.log_odds)
        tallies = self.tallies[cells].swapaxes(0, 1)[_TALLIES]
        forecasts = law.log_forecasts(events, weights, tallies, _STRENGTHS)
        held, free, log_odds = forecasts[0], forecasts[1], self.log_odds[cells]
        sparse = jnp.logaddexp(
            held + jax.nn.log_sigmoid(-log_odds), free + jax.nn.log_sigmoid(log_odds)
        )
        scores = jnp.vstack([sparse, forecasts[1:]]).sum(axis=1)
        shares = self.shares * jnp.exp(scores - scores.max())
        switch = 1 / (rounds + _SWITCH_DELAY) ** 2
        return Forecaster(
            self.log_likelihood + scores.max() + jnp.log(shares.sum()),
            (1 - switch) * shares / shares.sum() + switch / len(shares),
            added_to_rows(self.tallies, cells, law.statistics(events.outcomes), _RETAINED),
            added_to_rows(self.log_odds, cells, free - held),
        )


def added_to_rows(
    table: Float[Array, " rows *row"],
    numbers: Int[Array, " events"],
    additions: Float[Array, " events ..."],
    retained: Float[np.ndarray, "..."] | float = 1,
) -> Float[Array, " rows *row"]:
    """Returns `table` after each numbered row in turn is multiplied by `retained`, and added to.

    A scatter would stop the CPU's compiler from unrolling any loop of the round, and so change how
    the learner's own sums are rounded.
    """

    def add(table: Array, event: tuple[Array, Array]) -> tuple[Array, None]:
        row = retained * table[event[0]] + event[1]
        return jax.lax.dynamic_update_index_in_dim(table, row, event[0], 0), None

    return jax.lax.scan(add, table, (numbers, additions))[0]
