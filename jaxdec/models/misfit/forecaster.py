"""One sequential forecast of a law's events, mixed from forecasts that suit different faults.

Each starts from the class's own forecast, so cells that are seldom visited cost next to nothing:

- the sparse one lets a few cells go their own way, and holds the rest to the class;
- two learn every cell from its tally, one quickly and one slowly;
- one learns from a cell's recent outcomes, and so follows a truth that changes;
- the law's distortions bend all cells alike, and need no second visit to any of them.

Bayes' rule mixes them, with a small chance of switching in each round, as in Herbster and Warmuth's
"Tracking the Best Expert". So a fault that begins late is found almost as quickly as an early one.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from jaxdec.models.misfit.laws import Events, Law

# A visit to a cell multiplies its two tallies by these: that of all outcomes, and the recent one.
_RETAINED = np.array([[1], [31 / 32]])
# For each learnt forecast: its tally, and how many outcomes the class's forecast counts for.
_TALLIES, _STRENGTHS = np.array([0, 0, 1]), np.array([[2.0], [32.0], [2.0]])
# Beyond this, cells share their tallies. That costs power, but not validity.
_MAX_ENTRIES = 2**18
# The chance of a switch after round t is 1 / (t + this)^2, which sums to about a tenth.
_SWITCH_DELAY = 8


class Forecaster(NamedTuple):
    """The state of the mixed forecast.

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
        cells = min(law.cells, max(_MAX_ENTRIES // law.width, 1))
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
