"""Values and divergences of MDPs, as sums of recursions that share one policy.

Every table here is built from non-negative terms without cancellation, so each entry has a small
relative error, even between close models.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float, Int

from jaxdec.core import checks
from jaxdec.models.episodic.planning import step_of
from jaxdec.models.mdps.tabular import TabularMDP


@dataclass(frozen=True)
class Recursions:
    """A policy's score: `constant`, plus the expected total of `gains` in each of several terms.

    A term is like an MDP, except that its start and the rows of its kernel may sum to less than
    one. No entry is negative.
    """

    starts: Float[np.ndarray, "terms states"]
    kernels: Float[np.ndarray, " terms #moves states actions states"]
    gains: Float[np.ndarray, "terms steps states actions"]
    constant: float = 0.0

    @classmethod
    def joined(cls, parts: Sequence["Recursions"]) -> "Recursions":
        """Returns the sum of the scores, with their terms in order."""
        steps = max(part.kernels.shape[1] for part in parts)
        kernels = [part.kernels.repeat(steps // part.kernels.shape[1], axis=1) for part in parts]
        gains = np.concatenate([part.gains for part in parts])
        starts = np.concatenate([part.starts for part in parts])
        return cls(starts, np.concatenate(kernels), gains, sum(part.constant for part in parts))

    @classmethod
    def total(cls, parts: Sequence["Recursions"]) -> "Recursions":
        """Returns the sum of the scores, without the terms that never gain anything."""
        score = cls.joined(parts)
        return score.taken(np.flatnonzero(score.gains.any(axis=(1, 2, 3))))

    def taken(self, terms: Int[np.ndarray, " taken"]) -> "Recursions":
        return Recursions(self.starts[terms], self.kernels[terms], self.gains[terms], self.constant)

    def ahead(
        self, step: int, later: Float[np.ndarray, "terms states count"]
    ) -> Float[np.ndarray, "terms states actions count"]:
        """Returns the expectation of `later` after each action at this step."""
        terms, horizon, states, actions = self.gains.shape
        if horizon == 1:
            return np.zeros((terms, states, actions, later.shape[-1]))
        kernel = step_of(self.kernels, step).reshape(terms, states * actions, states)
        return (kernel @ later).reshape(terms, states, actions, later.shape[-1])

    def optimal_q_values(self) -> Float[np.ndarray, "terms steps states actions"]:
        """Returns each action's value, if every term then follows its own best policy."""
        q_values = self.gains.copy()
        for step in reversed(range(q_values.shape[1] - 1)):
            later = q_values[:, step + 1].max(axis=-1, keepdims=True)
            q_values[:, step] += self.ahead(step, later)[..., 0]
        return q_values


def moves(models: TabularMDP) -> Float[np.ndarray, " models #moves states actions next"]:
    """Returns the transitions. One step needs none, so one next state then stands for all."""
    return np.asarray(models.transitions)[..., : 1 if models.horizon == 1 else None]


def term_size(models: TabularMDP) -> int:
    """Returns about how many entries one term's recursion computes."""
    return math.prod(models.layout) * (moves(models).shape[-1] + 2)


def values(
    models: TabularMDP,
    rewards: Float[np.ndarray, " #models #steps states actions"],
    weights: Float[np.ndarray, " models"],
) -> Recursions:
    """Returns the weighted sum of the models' values, with a term for each positive weight."""
    chosen = np.flatnonzero(weights)
    tables = np.broadcast_to(rewards, (len(models), *models.layout))[chosen]
    return _expected_totals(models, chosen, weights[chosen, None, None, None] * tables)


def divergences(
    models: TabularMDP,
    divergence: str,
    weights: Float[np.ndarray, " models"],
    reference: Float[np.ndarray, " models"],
) -> list[Recursions]:
    """Returns the parts of the weighted sum of the models' mean divergences to `reference`.

    The first has a term for each pair of models, and any other a term for each positive weight.
    """
    chosen, others = np.flatnonzero(weights), np.flatnonzero(reference)
    horizon = models.horizon
    size = 32.0 * len(chosen) * len(others) * term_size(models)
    checks.memory("The search over policies", size, "Use a reference on fewer models.")
    first, second = chosen.repeat(len(others)), np.tile(others, len(chosen))
    pair_weights = weights[first] * reference[second]

    initial, transitions = np.asarray(models.initial), moves(models)
    starts, start_distances = _compared(initial[first], initial[second])
    kernels, move_distances = _compared(transitions[first], transitions[second])
    gains = np.zeros((len(first), *models.layout))
    gains[:, :-1] = move_distances[:, : horizon - 1]
    parts = []
    if models.rewards is not None:
        means, other_means = np.asarray(models.rewards)[first], np.asarray(models.rewards)[second]
        if divergence == "rl":
            errors = pair_weights[:, None, None, None] * (means - other_means) ** 2
            errors = errors.reshape(len(chosen), len(others), *errors.shape[1:]).sum(axis=1)
            parts.append(_expected_totals(models, chosen, errors))
        else:
            affinities, distances = _compared_bernoullis(means, other_means)
            gains = distances + affinities * gains
            kernels = affinities[:, : max(horizon - 1, 1), ..., None] * kernels
    gains *= pair_weights[:, None, None, None]
    return [Recursions(starts, kernels, gains, pair_weights @ start_distances), *parts]


def in_threes(
    models: TabularMDP,
    parts: Sequence[Recursions],
    weights: Float[np.ndarray, " models"],
    reference: Float[np.ndarray, " models"],
) -> Recursions | None:
    """Returns the same score with three terms for each two models that it compares, if any.

    First come the gains in the reference's models, then the distances, and then the gains in the
    adversary's models. A model's gains are shared out among its pairs.

    Args:
        parts: What `divergences` returned for these weights, and then any `values` for them.
    """
    chosen, others = np.flatnonzero(weights), np.flatnonzero(reference)
    first, second = chosen.repeat(len(others)), np.tile(others, len(chosen))
    pair_weights = weights[first] * reference[second] * (first != second)
    kept = np.flatnonzero(pair_weights)
    members, sizes = np.concatenate([second[kept], first[kept]]), np.tile(pair_weights[kept], 2)
    if not np.isin(chosen, members).all():
        return None
    distances, *own = parts
    gains = np.zeros((len(chosen) + 1, *models.layout))
    gains[:-1] = sum(part.gains for part in own)
    places = np.where(weights[members] > 0, np.searchsorted(chosen, members), -1)
    shares = sizes / np.bincount(members, sizes)[members]
    totals = _expected_totals(models, members, shares[:, None, None, None] * gains[places])
    halves = np.split(np.arange(len(members)), 2)
    threes = totals.taken(halves[0]), distances.taken(kept), totals.taken(halves[1])
    return replace(Recursions.joined(threes), constant=distances.constant)


def _expected_totals(
    models: TabularMDP,
    chosen: Int[np.ndarray, " terms"],
    gains: Float[np.ndarray, " terms #steps states actions"],
) -> Recursions:
    initial, transitions = np.asarray(models.initial), moves(models)
    size = 24.0 * len(chosen) * transitions[0].size
    checks.memory("The search over policies", size, "Use fewer models or states.")
    gains = np.broadcast_to(gains, (len(chosen), *models.layout))
    return Recursions(initial[chosen], transitions[chosen], gains)


def _compared(
    laws: Float[np.ndarray, "*batch outcomes"], others: Float[np.ndarray, "*batch outcomes"]
) -> tuple[Float[np.ndarray, "*batch outcomes"], Float[np.ndarray, " *batch"]]:
    """Returns the geometric mean of two laws, and their squared Hellinger distance."""
    roots, other_roots = np.sqrt(laws), np.sqrt(others)
    return roots * other_roots, _root_gaps(laws - others, roots + other_roots).sum(axis=-1)


def _compared_bernoullis(
    means: Float[np.ndarray, " *batch"], others: Float[np.ndarray, " *batch"]
) -> tuple[Float[np.ndarray, " *batch"], Float[np.ndarray, " *batch"]]:
    """Returns the affinity of two Bernoulli laws, and their squared Hellinger distance."""
    roots, other_roots = np.sqrt([means, 1 - means]), np.sqrt([others, 1 - others])
    distances = _root_gaps(means - others, roots + other_roots)
    return (roots * other_roots).sum(axis=0), distances.sum(axis=0)


def _root_gaps(
    differences: Float[np.ndarray, " *#shape"], root_sums: Float[np.ndarray, " *shape"]
) -> Float[np.ndarray, " *shape"]:
    """Returns (sqrt(p) - sqrt(q))^2, from p - q and sqrt(p) + sqrt(q)."""
    return (differences / np.where(root_sums > 0, root_sums, 1)) ** 2
