"""Whether a family's samples agree with its likelihoods, mean rewards and values."""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int, Key, PyTree

from jaxdec.contracts.faults import ROUNDING, Fault, Faults, calling, require
from jaxdec.core.shapes import checked_shape, method_name
from jaxdec.models.base import ModelClass
from jaxdec.models.records import Feedback
from jaxdec.rounds.shape_checks import checked_feedback

# A check makes fewer than a million comparisons, so it errs less than once in a billion times.
_FALSE_ALARMS_PER_COMPARISON = 1e-15
# An outcome that shows so many times among the first draws has a probability, not just a density.
_MIN_REPEATS = 5
_FIRST_DRAWS = 256
# The other draws measure the probabilities of at most this many such outcomes.
_MAX_OUTCOMES = 8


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


def _recurring_outcomes(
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


class Sampler:
    """Draws rounds from a small class, and compares each method with them.

    Args:
        models: A few of the user's models, prepared.
        numbers: Their numbers in the user's class, for messages.
        count: How many rounds to draw from each model and policy.
    """

    def __init__(self, models: ModelClass, numbers: Int[np.ndarray, " models"], count: int) -> None:
        self._models, self._numbers, self._count = models, numbers, count

    def draw(self, policy: int, key: Key[Array, ""]) -> Draws:
        keys = jax.random.split(key, (len(self._numbers), self._count))
        with calling(self._models, "draw_noise"):
            noises = _noises(self._models, keys)
        with calling(self._models, "sample") as source:
            feedback = jax.device_get(_samples(self._models, jnp.int32(policy), noises))
            for leaf in jax.tree.leaves(feedback):
                require(np.isfinite(leaf), source, leaf, "feedback must be finite")
        return Draws(policy, feedback)

    def with_sound_methods(self, draws: Draws, faults: Faults) -> Draws:
        """Returns `draws` with the results of those methods that agree with them."""
        full = observed = means = None
        with faults.collected():
            full = self._likelihoods(draws, "log_likelihood")
        with faults.collected():
            observed = self._likelihoods(draws, "observation_log_likelihood")
        with faults.collected():
            means = self._mean_rewards(draws)
        return draws._replace(full=full, observed=observed, means=means)

    def require_values(self, draws: Draws, values: Float[np.ndarray, "models policies"]) -> None:
        rewards = self._rewards(draws)
        for model in range(len(values)) if rewards.size else ():
            total, value = Mean.of(rewards[model].sum(axis=1), rewards.shape[2]), values[model]
            if not total.allows(value[draws.policy]):
                found = f"the value is {value[draws.policy]:.4g}, but rewards total {total}"
                raise self._disagreement("policy_values", draws, model, found)

    def _likelihoods(self, draws: Draws, method: str) -> Float[np.ndarray, "models draws models"]:
        outcomes = draws.feedback if method == "log_likelihood" else draws.feedback.observation
        with calling(self._models, method) as source:
            logs = self._evaluated(method, draws, (), "one log-likelihood for each model")
        require(logs < np.inf, source, logs, "a log-likelihood must be finite or minus infinity")
        for model in range(len(logs)):
            if logs[model, :, model].min() == -np.inf:
                raise self._disagreement(method, draws, model, "it rules out its own sample")
            for first, shown in _recurring_outcomes(outcomes, model, self._count):
                chance, frequency = np.exp(logs[model, first, model]), Mean.of(shown)
                if not frequency.allows(chance):
                    found = f"an outcome of probability {chance:.4g} has frequency {frequency}"
                    raise self._disagreement(method, draws, model, found)
        # Both expectations are the integral of PQ / (P + Q), which holds for densities too.
        for model, other in itertools.combinations(range(len(logs)), 2):
            forward = np.tanh((logs[model, :, other] - logs[model, :, model]) / 2)
            backward = np.tanh((logs[other, :, model] - logs[other, :, other]) / 2)
            if not (imbalance := Mean.of((forward - backward) / 2, 2)).allows(0):
                found = (
                    f"its likelihood ratios to model {self._numbers[other]} do not balance over "
                    f"the two models' samples, by {imbalance}"
                )
                raise self._disagreement(method, draws, model, found)
        return logs

    def _mean_rewards(self, draws: Draws) -> Float[np.ndarray, "models draws models *rewards"]:
        with calling(self._models, "mean_rewards") as source:
            meaning = "each model's mean of the reward that sample returns"
            means = self._evaluated("mean_rewards", draws, draws.feedback.reward.shape[2:], meaning)
        require(np.isfinite(means), source, means, "a mean reward must be finite")
        for model, rewards in enumerate(self._rewards(draws)):
            errors = rewards - means[model, :, model].reshape(rewards.shape)
            recurring = _recurring_outcomes(draws.feedback.observation, model, self._count)
            conditional = (errors[-len(shown) :] * shown[:, None] for _, shown in recurring)
            for terms in itertools.chain(errors.T, *(table.T for table in conditional)):
                if not (excess := Mean.of(terms, 2)).allows(0):
                    found = f"the rewards differ from their means by {excess} on average"
                    raise self._disagreement("mean_rewards", draws, model, found)
        return means

    def _evaluated(
        self, method: str, draws: Draws, shape: tuple[int, ...], meaning: str
    ) -> np.ndarray:
        """Returns a method's result for every draw. It must have this shape for each model."""
        expected, policy = (len(self._numbers), *shape), jnp.int32(draws.policy)
        results = _at_every_draw(method, expected, meaning, self._models, policy, draws.feedback)
        return np.asarray(results, float)

    def _rewards(self, draws: Draws) -> Float[np.ndarray, "models draws rewards"]:
        return np.asarray(draws.feedback.reward, float).reshape(len(self._numbers), self._count, -1)

    def _disagreement(self, method: str, draws: Draws, model: int, found: str) -> Fault:
        return Fault(
            f"{method_name(self._models, method)} disagrees with "
            f"{method_name(self._models, 'sample')}: for model {self._numbers[model]} and policy "
            f"{draws.policy}, {found}."
        )


@jax.jit
def _noises(models: ModelClass, keys: Key[Array, "models draws"]) -> PyTree:
    return jax.vmap(jax.vmap(models.draw_noise))(keys)


@jax.jit
def _samples(models: ModelClass, policy: Int[Array, ""], noises: PyTree) -> Feedback:
    def sample(model: Int[Array, ""], noise: PyTree) -> Feedback:
        source = method_name(models, "sample")
        feedback = checked_feedback(source, models.sample(model, policy, noise))
        checked_shape(source, feedback.reward, (...,), "an array of rewards", part="reward")
        return feedback

    return jax.vmap(jax.vmap(sample, (None, 0)))(jnp.arange(len(models), dtype=jnp.int32), noises)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _at_every_draw(
    method: str,
    expected: tuple[int, ...],
    meaning: str,
    models: ModelClass,
    policy: Int[Array, ""],
    feedback: Feedback,
) -> Array:
    function: Callable[[Array, PyTree], Array] = getattr(models, method)

    def at_one_draw(shown: Feedback) -> Array:
        result = function(policy, shown if method == "log_likelihood" else shown.observation)
        return checked_shape(method_name(models, method), result, expected, meaning)

    return jax.lax.map(jax.vmap(at_one_draw), feedback)
