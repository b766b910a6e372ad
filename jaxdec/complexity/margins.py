"""How far a class's true numbers may lie from its Monte Carlo estimates, everywhere at once.

For control, every estimate is a mean of independent, bounded terms, so the margins need no
approximation. For a user's family they come from the spread between its replicates.
"""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from jaxdec.core import checks
from jaxdec.core.resources import double_precision
from jaxdec.models.base import ModelClass
from jaxdec.models.control.nonlinear import NonlinearControl
from jaxdec.models.coverage import LISTED_POLICIES, Estimate
from jaxdec.objectives.dec import Objective
from jaxdec.objectives.divergence import Divergence, average_divergence

# The chance that a bracket fails. Half is for the losses, and half for the divergences.
RISK = 0.05
PROVED = f"{LISTED_POLICIES}, with {1 - RISK:.0%} confidence"
APPROXIMATE = f"{LISTED_POLICIES}, with about {1 - RISK:.0%} confidence"


class GameMargins(NamedTuple):
    """The margins of one goal's game.

    Attributes:
        loss: The most by which any loss is off.
        gaps: The least and the largest that each gap can be, if the losses are gaps in value.
        root: The most by which the root of a divergence is too large. It is too small by at most
            the root of two times that (Okamoto's inequalities).
    """

    loss: float
    gaps: Float[np.ndarray, "2 models 1 policies"] | None
    root: float

    @classmethod
    def of(cls, objective: Objective) -> "GameMargins | None":
        """Returns None unless the ranges of the estimates' terms are known."""
        models, goal = objective.models, objective.goal
        sampling = models.facts().sampling
        if sampling is None or callable(objective.divergence) or not goal.has_stable_losses():
            return None
        root = _root_margin(models)
        if (
            goal.scores_value_gaps()
            and (control := models.structure().form(NonlinearControl)) is not None
        ):
            gaps = _gap_bounds(control)
            return cls(float(abs(gaps - np.asarray(objective.tables)).max()), gaps, root)
        # Hoeffding's inequality, for as many estimates as the game has payoffs.
        level = math.log(4 * math.prod(objective.game_layout().shape) / RISK)
        return cls(2 * math.sqrt(level / (2 * sampling.samples)), None, root)


class ClassMargins(NamedTuple):
    """The margins of a class's own tables.

    Attributes:
        value: The most by which any value is off.
        root: As in `GameMargins`, for the divergence between any two models.
        covers: What a bracket that allows for both holds for.
    """

    value: float
    root: float
    covers: str

    @classmethod
    def of(cls, models: ModelClass, divergence: Divergence) -> "ClassMargins | None":
        """Returns None for a class whose numbers are exact."""
        if not (replicates := models.replicates()):
            return None
        size, policies = models.shape
        with double_precision():
            if (
                models.facts().sampling is not None
                and (control := models.structure().form(NonlinearControl)) is not None
            ):
                values, level = _sample_values(control), math.log(4 * size * policies / RISK)
                errors = _bernstein(values.var(axis=0, ddof=1), level, len(values))
                return cls(float(errors.max()), _root_margin(models), PROVED)
            needed = 16.0 * len(replicates) * size**2 * policies
            checks.memory("The sampling errors", needed, "Use fewer models.")
            roots = Estimate.of([_pairwise_roots(part, divergence) for part in replicates])
        means = Estimate.of([part.values for part in replicates])
        value, root = (
            student_quantile(models, 2 * errors.size) * float(errors.max())
            for errors in (means.standard_error, roots.standard_error)
        )
        return cls(value, root, APPROXIMATE)

    def root_bounds(
        self, roots: Float[np.ndarray, " *shape"], is_other: Bool[np.ndarray, "..."]
    ) -> Float[np.ndarray, "2 ..."]:
        """Bounds these roots of divergences. One from a model to itself is exactly zero."""
        reach = self.root * is_other
        return np.stack([(roots - reach).clip(0), roots + math.sqrt(2) * reach])


def student_quantile(models: ModelClass, estimates: int = 1) -> float:
    """Returns how many standard errors hold so many estimates at once."""
    from scipy.special import stdtrit

    return float(stdtrit(len(models.replicates()) - 1, 1 - RISK / (2 * estimates)))


def _root_margin(models: ModelClass) -> float:
    sampling = models.facts().sampling
    assert sampling is not None
    level = math.log(4 * len(models) ** 2 * sampling.policies / RISK)
    return math.sqrt(sampling.episodes * level / sampling.samples)


def _bernstein(
    variances: Float[np.ndarray, " *shape"], level: float, samples: int, width: float = 1
) -> Float[np.ndarray, " *shape"]:
    """Theorem 4 of Maurer and Pontil, "Empirical Bernstein Bounds and Sample Variance
    Penalization", for terms whose range has this width."""
    level += math.log(2)  # for both sides
    return np.sqrt(2 * variances * level / samples) + 7 * width * level / (3 * (samples - 1))


def _gap_bounds(models: NonlinearControl) -> Float[np.ndarray, "2 models 1 policies"]:
    """Bounds each difference of two policies' values, which share their noise."""
    (size, policies), samples = models.shape, len(models.draws)
    level = math.log(2 * size * max(policies * (policies - 1), 1) / RISK)
    bounds = np.zeros((2, size, 1, policies))
    for model, values in enumerate(_sample_values(models).transpose(1, 2, 0)):
        covariance, means = np.atleast_2d(np.cov(values)), values.mean(axis=1)
        variances = (np.diag(covariance)[:, None] + np.diag(covariance) - 2 * covariance).clip(0)
        errors = _bernstein(variances, level, samples, width=2)
        np.fill_diagonal(errors, 0)
        leads = means[:, None] - means
        bounds[:, model, 0] = (leads - errors).max(axis=0), (leads + errors).max(axis=0)
    return bounds.clip(0, 1)


def _sample_values(models: NonlinearControl) -> Float[np.ndarray, "samples models policies"]:
    needed = 16.0 * len(models.draws) * math.prod(models.shape)
    checks.memory("The samples' values", needed, "Use fewer samples.")
    return np.asarray(_values_of_each_draw(models))


@jax.jit
def _values_of_each_draw(models: NonlinearControl) -> Float[Array, "samples models policies"]:
    return jax.vmap(lambda draws: models.replace(draws=draws[None]).policy_values())(models.draws)


@partial(jax.jit, static_argnums=1)
def _pairwise_roots(
    models: ModelClass, divergence: Divergence
) -> Float[Array, "others models policies"]:
    def to_model(index: Array) -> Array:
        other = models.take(index[None])
        return average_divergence(divergence, models, other, jnp.ones(1), mixture=False)

    return jnp.sqrt(jax.lax.map(to_model, jnp.arange(len(models))).clip(0))
