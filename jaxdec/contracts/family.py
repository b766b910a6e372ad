"""The contract of a family of models: its values, subsets, laws and divergences."""

import itertools
from collections.abc import Iterator
from functools import partial

import jax
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from jaxdec.contracts.faults import (
    ROUNDING,
    Fault,
    Faults,
    are_close,
    calling,
    require,
    require_distributions,
)
from jaxdec.contracts.sampling import Draws, Mean, Sampler
from jaxdec.core.shapes import checked_shape, method_name
from jaxdec.models.base import ModelClass
from jaxdec.models.observations import UnlistedError
from jaxdec.rounds.shape_checks import require_value_table

# Every two of the tested models are compared under each tested policy, so few of both are.
_MAX_MODELS = 5
_MAX_POLICIES = 8
_DIVERGENCES = ("rl_divergence", "hellinger_divergence")


def check_family(models: ModelClass, faults: Faults, seed: int, samples: int) -> None:
    """Adds to `faults` whatever is wrong with the class. It may also raise one more."""
    with calling(models, "policy_values") as source:
        require_value_table(models)
        values = models.values
    with faults.collected():
        require(np.abs(values - 0.5) <= 0.5 + ROUNDING, source, values, "values must lie in [0, 1]")
    rng, (size, policies) = np.random.default_rng(seed), values.shape
    numbers = np.sort(rng.permutation(size)[:_MAX_MODELS])
    subset = _subset(models, numbers, values)
    with faults.collected():
        _require_laws(subset)
    with calling(models, "enumerated"):
        subset = subset.enumerated()
    with calling(models, "prepare") as source:
        subset = _prepared(subset)
        _require_same_values(source, subset, values[numbers], "")
    divergences = []
    for method in _DIVERGENCES:
        with faults.collected():
            divergences.append(_DivergenceTables(subset, numbers, method))
    # The values and divergences of a Monte Carlo class carry an error that has no bound.
    is_exact = not models.replicates()
    sampler, key = Sampler(subset, numbers, samples), jax.random.key(seed)
    for policy in np.sort(rng.permutation(policies)[:_MAX_POLICIES]).tolist():
        draws = sampler.draw(policy, jax.random.fold_in(key, policy))
        draws = sampler.with_sound_methods(draws, faults)
        if is_exact and not models.structure().missing_values:
            with faults.collected():
                sampler.require_values(draws, values[numbers])
        for divergence in divergences if is_exact else ():
            with faults.collected():
                divergence.require_agreement(draws)


def _subset(
    models: ModelClass,
    numbers: Int[np.ndarray, " chosen"],
    values: Float[np.ndarray, "models policies"],
) -> ModelClass:
    """Returns the class of these models. Runs take a class of one, so that is tried too."""
    remedy = " Mark each field that has no model axis with metadata=jd.pure.SHARED."
    with calling(models, "take", " (is each field without a model axis marked SHARED?)") as source:
        for chosen in (numbers[-1:], numbers):
            subset = jax.tree.map(np.asarray, models.take(chosen))
            _require_same_values(source, subset, values[chosen], remedy)
    return subset


def _require_same_values(
    source: str, models: ModelClass, values: Float[np.ndarray, "models policies"], remedy: str
) -> None:
    found = models.values
    if found.shape != values.shape or not (are_close(found, values) | np.isnan(values)).all():
        raise Fault(f"{source} returned a class whose models have other values.{remedy}")


def _require_laws(models: ModelClass) -> None:
    with calling(models, "observation_laws") as source:
        try:
            laws = models.observation_laws()
        except UnlistedError:
            return
        checked_shape(source, laws, (*models.shape, None), "a law for each model and policy")
        require_distributions(source, "a law", laws)


@jax.jit
def _prepared(models: ModelClass) -> ModelClass:
    return models.prepare()


class _DivergenceTables:
    """One divergence between a few models. Building it checks all that needs no samples.

    Args:
        models: A few of the user's models, prepared.
        numbers: Their numbers in the user's class, for messages.
        method: One of `_DIVERGENCES`.
    """

    def __init__(
        self, models: ModelClass, numbers: Int[np.ndarray, " models"], method: str
    ) -> None:
        self._models, self._numbers, self._method = models, numbers, method
        self._source, size = method_name(models, method), len(numbers)
        self._weights = np.arange(1, size + 1) / (size * (size + 1) / 2)
        with calling(models, method):
            singles = [models.take(np.array([other])) for other in range(size)]
            # Indexed by the other model, and then by model and policy.
            self._pairs = np.stack([self._table(other, np.ones(1), False) for other in singles])
            averaged = self._table(models, self._weights, False)
        to_itself = self._pairs[np.arange(size), np.arange(size)]
        require(to_itself <= ROUNDING, self._source, to_itself, "it must be zero to a model itself")
        expected = np.tensordot(self._weights, self._pairs, 1)
        rule = "with mixture=False it must average the divergences to each model, with the weights"
        require(are_close(averaged, expected), self._source, averaged, rule)
        with calling(models, method, " with mixture=True"):
            self._to_mixture = self._mixture_table()

    def require_agreement(self, draws: Draws) -> None:
        """Compares the tables with Monte Carlo estimates, if the methods they need are sound."""
        is_rl = self._method == "rl_divergence"
        likelihoods = draws.observed if is_rl else draws.full
        if likelihoods is None or (is_rl and draws.means is None):
            return
        for model, weights, claimed, reference in self._comparisons(draws.policy):
            terms = _hellinger_terms(likelihoods, model, weights)
            least = most = Mean.of(terms, 2)
            if is_rl and draws.means is not None and draws.means.size:
                least, most = _with_reward_errors(terms, draws.means[model], model, weights)
            if not least.value - least.margin <= claimed <= most.value + most.margin:
                raise Fault(
                    f"{self._source} disagrees with the samples and likelihoods: from model "
                    f"{self._numbers[model]} to {reference} under policy {draws.policy} it is "
                    f"{claimed:.4g}, but they give {most}. Squared Hellinger distance has no "
                    "factor of a half."
                )

    def _comparisons(self, policy: int) -> Iterator[tuple[int, np.ndarray, float, str]]:
        """Yields a model, the weights of a mixture, the divergence to it, and its name."""
        size = len(self._numbers)
        for model, other in itertools.permutations(range(size), 2):
            name = f"model {self._numbers[other]}"
            yield model, np.eye(size)[other], self._pairs[other, model, policy], name
        if self._to_mixture is not None:
            for model, claimed in enumerate(self._to_mixture[:, policy]):
                yield model, self._weights, claimed, "a mixture, with mixture=True,"

    def _mixture_table(self) -> Float[np.ndarray, "models policies"] | None:
        """Returns the divergence to a mixture, or None if the family declines to compute it."""
        try:
            table = self._table(self._models, self._weights, True)
        except NotImplementedError:
            return None
        except ValueError as error:
            if "mixture" in str(error) or "over the limit" in str(error):
                return None
            raise
        for weights, expected in zip(np.eye(len(table)), self._pairs, strict=True):
            found = self._table(self._models, weights, True)
            rule = "with mixture=True and all weight on one model, it must be as with mixture=False"
            require(are_close(found, expected), self._source, found, rule)
        return table

    def _table(
        self, others: ModelClass, weights: Float[np.ndarray, " others"], mixture: bool
    ) -> Float[np.ndarray, "models policies"]:
        table = np.asarray(_divergence(self._method, mixture, self._models, others, weights))
        holds = np.isfinite(table) & (table >= -ROUNDING)
        require(holds, self._source, table, "a divergence must be finite and not negative")
        return table


def _hellinger_terms(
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


def _with_reward_errors(
    terms: Float[np.ndarray, " draws"],
    means: Float[np.ndarray, "draws models *rewards"],
    model: int,
    weights: Float[np.ndarray, " models"],
) -> tuple[Mean, Mean]:
    """Returns the least and the most that squared D_RL may be, from its Hellinger `terms`.

    They differ only for rewards with several axes. The first is then taken to run over players,
    of whom a game counts only the one with the largest error.
    """
    squares = (means[:, model] - np.tensordot(means, weights, (1, 0))) ** 2
    players = squares.shape[1] if squares.ndim > 2 else 1
    errors, width = squares.reshape(len(terms), players, -1).sum(axis=2), 2 + squares[0].size
    return Mean.of(terms + errors.max(axis=1), width), Mean.of(terms + errors.sum(axis=1), width)


@partial(jax.jit, static_argnums=(0, 1))
def _divergence(
    method: str,
    mixture: bool,
    models: ModelClass,
    others: ModelClass,
    weights: Float[Array, " others"],
) -> Float[Array, "models policies"]:
    table = getattr(models, method)(others, weights, mixture=mixture)
    meaning = "a divergence for each of its own models and each policy"
    return checked_shape(method_name(models, method), table, models.shape, meaning)
