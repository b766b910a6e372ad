"""The minimax value of a tiny class, from the Bayes-optimal algorithms of a few priors.

How often each policy has shown each observation is all that a history says. Backward induction over
those counts gives the best algorithm for a prior. Its mean loss under the prior is a lower bound,
and any mixture of such algorithms gives an upper bound. One game finds the best mixture, and the
prior to try next.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxdec.complexity.gap_table import ULP, GapTable
from jaxdec.core.resources import double_precision
from jaxdec.models.base import current_laws
from jaxdec.models.observations import UnlistedError
from jaxdec.solvers.eager import solve_padded

_MAX_MODELS = 16
_MAX_POLICIES = 8
_MAX_ROUNDS = 200
_MAX_ENTRIES = 2**19  # of the likelihoods of all tables of counts
_MAX_PRIORS = 100
_ACCURACY = 1e-6  # as a share of the value


class ExactValue(NamedTuple):
    """A certified bracket on the minimax value, with the least favourable prior found."""

    lower: float
    upper: float
    prior: Float[np.ndarray, " models"]


class CountTree:
    """Every table of counts that the first rounds can reach, and its likelihood in each model.

    Attributes:
        most_rounds: The longest horizon that can be solved, which is zero if the class is not tiny.
    """

    def __init__(self, table: GapTable, rounds: int) -> None:
        self.table, self.most_rounds, (size, policies) = table, 0, table.gaps.shape
        if size > _MAX_MODELS or policies > _MAX_POLICIES:
            return
        try:
            with double_precision():
                laws = current_laws(table.models)
        except UnlistedError:
            return
        # An event is a policy with an observation that it can show.
        self.policy, observations = np.nonzero(laws.any(axis=0))
        self.chances = laws[:, self.policy, observations].T
        events, depth = len(self.chances), 0
        while depth < min(rounds, _MAX_ROUNDS) and _fits(depth + 1, events, size):
            depth += 1
        # The last round's observation matters only to a recommendation.
        self.most_rounds = depth if table.is_pac or not depth else depth + 1
        self.likelihoods, self.successors = [np.ones((1, size))], list[Int[np.ndarray, "_ _"]]()
        codes = np.zeros(1, np.int64)
        for _ in range(depth):
            following = codes[:, None] + (depth + 1) ** np.arange(events)
            codes, first, places = np.unique(following, return_index=True, return_inverse=True)
            self.successors.append(places.reshape(-1, events))
            parents, last = np.divmod(first, events)
            self.likelihoods.append(self.likelihoods[-1][parents] * self.chances[last])

    def solve(self, rounds: int) -> ExactValue:
        """Brackets the minimax value at a horizon of at most `most_rounds`."""
        table = self.table
        prior = np.full(len(table.gaps), 1 / len(table.gaps))
        found, losses = ExactValue(0.0, math.inf, prior), []
        for _ in range(_MAX_PRIORS):
            losses.append(self._bayes_losses(rounds, prior))
            if prior @ losses[-1] > found.lower:
                found = found._replace(lower=prior @ losses[-1], prior=prior)
            solution = solve_padded(-np.array(losses))
            found, prior = found._replace(upper=-float(solution.lower)), solution.p
            if found.upper - found.lower <= _ACCURACY * found.upper:
                break
        # All terms are positive, so errors are relative. They also cover a wrong choice at a tie.
        share = 4 * rounds * (table.root_error + ULP * (len(prior) + len(self.chances)))
        error = 2 * table.gap_error * rounds
        lower = max(found.lower * (1 - share * rounds) - error, 0.0)
        return ExactValue(lower, found.upper * (1 + share) + error, found.prior)

    def _bayes_losses(
        self, rounds: int, prior: Float[np.ndarray, " models"]
    ) -> Float[np.ndarray, " models"]:
        """Returns the expected loss, in each model, of the best algorithm for a prior."""
        gaps, depth = self.table.gaps.T, rounds - (not self.table.is_pac)
        later = gaps[((self.likelihoods[depth] * prior) @ gaps.T).argmin(axis=1)]
        for level in reversed(range(depth)):
            successors, posteriors = self.successors[level], self.likelihoods[level] * prior
            options = np.repeat(gaps[:, None] * (not self.table.is_pac), len(successors), axis=1)
            for event, policy in enumerate(self.policy):
                options[policy] += later[successors[:, event]] * self.chances[event]
            chosen = np.einsum("ksn,sn->ks", options, posteriors).argmin(axis=0)
            later = options[chosen, np.arange(len(chosen))]
        return later[0]


def _fits(depth: int, events: int, size: int) -> bool:
    """Returns whether the counts of so many rounds are few, and can be coded as one integer."""
    if events * math.log2(depth + 1) >= 62:
        return False
    return math.comb(depth + events, events) * events * size <= _MAX_ENTRIES
