"""Feedback drawn from a few models under one policy, and the statistics that test it."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, PyTree

from jaxdec.contracts.faults import ROUNDING
from jaxdec.models.records import Feedback

# A check makes fewer than a million comparisons, so it errs less than once in a billion times.
_FALSE_ALARMS_PER_COMPARISON = 1e-15
# Outcomes that recur among the first draws have a probability, and the other draws measure it.
_FIRST_DRAWS, _MIN_REPEATS, _MAX_OUTCOMES = 256, 5, 8


class Draws(NamedTuple):
    """Independent rounds of one policy. Each array's first axis is the model that was sampled.

    Attributes:
        policy: The policy's number.
        feedback: What each round showed.
        full: The log-likelihood of each round's feedback under every model.
        observed: The log-likelihood of its observation alone.
        means: The mean rewards under every model, given its observation.
    """

    policy: int
    feedback: Feedback
    full: Float[np.ndarray, "models draws models"] | None = None
    observed: Float[np.ndarray, "models draws models"] | None = None
    means: Float[np.ndarray, "models draws models *rewards"] | None = None


class Mean(NamedTuple):
    """An estimate of an expectation, and the margin within which the expectation must lie."""

    value: float
    margin: float

    @classmethod
    def of(cls, terms: Float[np.ndarray, " draws"], width: float = 1) -> "Mean":
        """Uses Maurer and Pontil, "Empirical Bernstein Bounds and Sample Variance Penalization".

        The terms must be independent, and lie in an interval of this `width`. If they are seen to
        spread further, their own range takes its place.
        """
        terms = np.asarray(terms, float)
        count, logarithm = len(terms), math.log(4 / _FALSE_ALARMS_PER_COMPARISON)
        spread = math.sqrt(2 * terms.var(ddof=1) * logarithm / count)
        tail = 7 * max(width, np.ptp(terms)) * logarithm / (3 * (count - 1))
        return cls(float(terms.mean()), float(spread + tail + ROUNDING))

    def allows(self, expected: float) -> bool:
        return bool(abs(self.value - expected) <= self.margin)

    def __str__(self) -> str:
        return f"{self.value:.4g} +- {self.margin:.2g}"


def recurring_outcomes(
    outcomes: PyTree, model: int, count: int
) -> Iterator[tuple[int, Bool[np.ndarray, " draws"]]]:
    """Yields a model's commonest outcomes, each as a draw that shows it and a mask of all such.

    The mask leaves out the first draws, which chose the outcomes. So it is for the last ones.
    """
    leaves = [leaf[model].reshape(count, -1) for leaf in jax.tree.leaves(outcomes)]
    rows = np.column_stack([np.zeros(count), *leaves])
    _, firsts, repeats = np.unique(
        rows[:_FIRST_DRAWS], axis=0, return_index=True, return_counts=True
    )
    for index in np.argsort(-repeats)[:_MAX_OUTCOMES]:
        if repeats[index] >= _MIN_REPEATS:
            yield firsts[index], (rows[_FIRST_DRAWS:] == rows[firsts[index]]).all(axis=1)


def hellinger_terms(
    likelihoods: Float[np.ndarray, "models draws models"],
    model: int,
    weights: Float[np.ndarray, " models"],
) -> Float[np.ndarray, " draws"]:
    """Returns terms in [0, 2] whose mean is the squared Hellinger distance to a mixture.

    For laws P and Q, that distance is the integral of 1 - 2 sqrt(PQ) / (P + Q) against P + Q.
    Unlike a likelihood ratio, this integrand is bounded.
    """
    support = np.flatnonzero(weights).tolist()

    def integrand(sampled: int) -> np.ndarray:
        logs = likelihoods[sampled]
        mixture = np.logaddexp.reduce(logs[:, support] + np.log(weights[support]), axis=1)
        root = np.exp(-np.abs(logs[:, model] - mixture) / 2)
        return (1 - root) ** 2 / (1 + root**2)

    return integrand(model) + sum(weights[other] * integrand(other) for other in support)
