"""The contract of a family of models."""

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxdec.contracts.divergences import METHODS, DivergenceTables
from jaxdec.contracts.faults import (
    ROUNDING,
    Fault,
    Faults,
    are_close,
    calling,
    require,
    require_distributions,
)
from jaxdec.contracts.sampling import Sampler
from jaxdec.core.shapes import checked_shape
from jaxdec.models.base import ModelClass
from jaxdec.models.observations import UnlistedError
from jaxdec.rounds.shape_checks import require_value_table

_MAX_MODELS, _MAX_POLICIES = 5, 8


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
    for method in METHODS:
        with faults.collected():
            divergences.append(DivergenceTables(subset, numbers, method))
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
