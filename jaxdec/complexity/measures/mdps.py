"""Measures of a class of MDPs: coverability, ranks and Bellman-eluder dimensions (Appendix F)."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import TypeAlias

import numpy as np
from jaxtyping import Float, Int

from jaxdec.complexity.measures.functions import (
    IndependentSequence,
    checked_scale,
    length_ceiling,
    longest,
)
from jaxdec.complexity.measures.measure import (
    Measure,
    largest,
    numerical_rank,
    over_listed_policies,
    reference_numbers,
)
from jaxdec.core import checks
from jaxdec.models.arguments import checked_class, required_form
from jaxdec.models.base import ModelClass
from jaxdec.models.episodic.planning import first_best, step_of
from jaxdec.models.mdps.tabular import TabularMDP
from jaxdec.objectives.model_free.value_functions import optimal_values

_MAX_ENTRIES = 2**29

# From a reference model's number to its matrix at each step.
Matrices: TypeAlias = Callable[[int], Float[np.ndarray, "steps rows columns"]]


@over_listed_policies
def coverability(
    models: ModelClass, reference: int | str | None = None
) -> Measure[Float[np.ndarray, "steps states actions"]]:
    r"""Computes how well one distribution can cover the states and actions of every policy.

    With :math:`d^\pi_h(s, a)` the probability that policy :math:`\pi` takes action a in state s at
    step h of the reference model, it is

    .. math::

        \min_{\mu_1, \dots, \mu_H} \max_{\pi, h, s, a} \frac{d^\pi_h(s, a)}{\mu_h(s, a)}
        = \max_h \sum_{s, a} \max_\pi d^\pi_h(s, a).

    This is Definition F.9 of Chen, Mei and Bai, "Unified Algorithms for RL with Decision-Estimation
    Coefficients", over the class's listed policies.

    Args:
        models: A class of MDPs.
        reference: The reference model's number or name. By default the measure is the largest over
            all the models, and the result's `reference` says which attains it.

    Returns:
        An exact `Measure`, whose witness is the covering distributions :math:`\mu_h`, [H, S, A].
        Its `step` is the hardest to cover.

    Example:
        >>> import jaxdec as jd
        >>> found = jd.measures.coverability(jd.models.combination_lock(length=2))
        >>> found.value, found.step
        (3.0, 1)
    """
    mdps = checked_mdps(models)
    references = reference_numbers(reference, mdps)
    peaks = np.stack(
        [visits(mdps, model, np.asarray(mdps.policies)).max(axis=0) for model in references]
    )
    totals = peaks.sum(axis=(2, 3))
    index, step = np.unravel_index(totals.argmax(), totals.shape)
    value, laws = float(totals.max()), peaks[index] / totals[index, :, None, None]
    return Measure(value, value, laws, int(references[index]), int(step))


@over_listed_policies
def occupancy_rank(
    models: ModelClass, reference: int | str | None = None
) -> Measure[Float[np.ndarray, "policies states"]]:
    r"""Computes the dimension that the policies' distributions of the state span.

    It is the largest rank, over the steps h, of the matrix

    .. math:: W_h[\pi, s] = \mathbb{P}^{\bar M, \pi}(s_h = s),

    where :math:`\bar M` is the reference model. This is Definition F.15 of Chen, Mei and Bai,
    "Unified Algorithms for RL with Decision-Estimation Coefficients", over the class's listed
    policies.

    Args:
        models: A class of MDPs.
        reference: The reference model's number or name. By default the measure is the largest over
            all the models, and the result's `reference` says which attains it.

    Returns:
        An exact `Measure`, whose witness is the matrix [K, S] at its `step`. Singular values up to
        1e-9 count as zero.

    Example:
        >>> import jaxdec as jd
        >>> jd.measures.occupancy_rank(jd.models.combination_lock(length=2)).value
        2
    """
    mdps = checked_mdps(models)
    return _largest_rank(
        reference_numbers(reference, mdps),
        lambda model: visits(mdps, model, np.asarray(mdps.policies)).sum(axis=-1).swapaxes(0, 1),
    )


def bellman_rank(
    models: ModelClass, kind: str, reference: int | str | None = None
) -> Measure[Float[np.ndarray, "models models"]]:
    r"""Computes the rank of the mean Bellman errors of the models' optimal Q-functions.

    Model i has the optimal Q-function :math:`Q^i`, whose values are :math:`V^i` and whose greedy
    policy is :math:`\pi_i`. In the reference model :math:`\bar M`, the measure is the largest rank,
    over the steps h, of the matrix

    .. math::

        W_h[i, j] = \mathbb{E}^{\bar M, \pi_j}
        \left[ Q^i_h(s_h, a_h) - r_h - V^i_{h+1}(s_{h+1}) \right].

    See Appendix F of Chen, Mei and Bai, "Unified Algorithms for RL with Decision-Estimation
    Coefficients".

    Args:
        models: A class of MDPs with rewards.
        kind: With `"q"`, the action at step h comes from :math:`\pi_j`, which reached the state.
            With `"v"` it comes from :math:`\pi_i`, as in the original definition.
        reference: The reference model's number or name. By default the measure is the largest over
            all the models, and the result's `reference` says which attains it.

    Returns:
        An exact `Measure`, whose witness is the matrix [N, N] at its `step`. Singular values up to
        1e-9 count as zero.

    Example:
        >>> import jaxdec as jd
        >>> locks = jd.models.combination_lock(length=2, actions=3)
        >>> jd.measures.bellman_rank(locks, "q").value
        2
    """
    return _largest_rank(*mean_errors(models, kind, reference))


def bellman_eluder_dimension(
    models: ModelClass, scale: float, kind: str, reference: int | str | None = None
) -> Measure[IndependentSequence]:
    """Computes the eluder dimension of the mean Bellman errors.

    It is the largest `eluder_dimension`, over the steps, of the matrix that `bellman_rank` defines.
    A function is a model's optimal Q-function, and a point is a model's greedy policy.

    Args:
        models: A class of MDPs with rewards.
        scale: The least size of an error that counts, as in `eluder_dimension`.
        kind: `"q"` or `"v"`, as in `bellman_rank`.
        reference: The reference model's number or name. By default the measure is the largest over
            all the models, and the result's `reference` says which attains it.

    Returns:
        A `Measure`, whose witness is an `IndependentSequence` of models' numbers. It is exact for
        up to about a dozen models, or when the sequence found meets the upper bound. Otherwise it
        is a bracket.

    Example:
        >>> import jaxdec as jd
        >>> locks = jd.models.combination_lock(length=2, actions=3)
        >>> jd.measures.bellman_eluder_dimension(locks, scale=0.5, kind="q").value
        2
    """
    scale = checked_scale(scale)
    references, matrices = mean_errors(models, kind, reference)
    ceilings = np.array(
        [[length_ceiling(matrix, scale) for matrix in matrices(model)] for model in references]
    )

    def search(index: int) -> Measure[IndependentSequence]:
        place, step = divmod(index, ceilings.shape[1])
        found = longest(matrices(references[place])[step], scale, star=False)
        return replace(found, reference=int(references[place]), step=step)

    return largest(ceilings.ravel(), search)


def checked_mdps(models: object) -> TabularMDP:
    """Returns the tabular form of `models`, and refuses a class that has none."""
    models = checked_class("models", models)
    example = "a class of MDPs, as from jd.models.tabular_mdp"
    return required_form("models", models, TabularMDP, example)


def require_few_pairs(models: TabularMDP, references: int, columns: int) -> None:
    """Refuses a table too large to hold, of `columns` for each model, step and reference."""
    checks.memory(
        "One reference", 32.0 * models.horizon * len(models) * columns, "Use fewer models."
    )
    if references * models.horizon * len(models) * columns > _MAX_ENTRIES:
        raise ValueError(
            f"models has {len(models):,} models of {models.horizon} steps, which makes over "
            f"{_MAX_ENTRIES:,} mean errors. Name a reference, or use fewer models."
        )


def visits(
    models: TabularMDP, model: int, policies: Float[np.ndarray, "policies steps states actions"]
) -> Float[np.ndarray, "policies steps states actions"]:
    """Returns the probability of each state and action at each step, in one model."""
    steps = [models.initial[model][..., None] * policies[:, 0]]
    for step in range(1, models.horizon):
        kernel = step_of(np.asarray(models.transitions), step - 1)[model]
        steps.append(np.tensordot(steps[-1], kernel, 2)[..., None] * policies[:, step])
    return np.stack(steps, axis=1)


def mean_errors(
    models: ModelClass, kind: str, reference: int | str | None
) -> tuple[Int[np.ndarray, " references"], Matrices]:
    """Returns the references, and a function from one to its mean Bellman errors.

    At each step, a row is a model's Q-function, and a column is a model's greedy policy.
    """
    mdps, kind = checked_mdps(models), checks.choice("kind", kind, ("q", "v"))
    references = reference_numbers(reference, mdps)
    require_few_pairs(mdps, len(references), len(mdps))
    functions = optimal_values(mdps)
    greedy = np.eye(mdps.layout[2])[first_best(np.asarray(functions.q)[..., 0])]

    @lru_cache(maxsize=1)
    def matrices(model: int) -> Float[np.ndarray, "steps models models"]:
        errors = np.asarray(functions.q - functions.backup(mdps, model))[..., 0]
        laws = visits(mdps, model, greedy)
        if kind == "v":
            errors, laws = (errors * greedy).sum(axis=-1), laws.sum(axis=-1)
        return by_step(errors) @ by_step(laws).swapaxes(1, 2)

    return references, matrices


def by_step(
    tables: Float[np.ndarray, "models steps *rest"],
) -> Float[np.ndarray, "steps models points"]:
    """Returns `tables` with the steps first, and the axes after the steps flattened."""
    return tables.reshape(*tables.shape[:2], -1).swapaxes(0, 1)


def _largest_rank(
    references: Int[np.ndarray, " references"], matrices: Matrices
) -> Measure[Float[np.ndarray, "rows columns"]]:
    """Returns the largest rank over the references and steps, with its matrix as the witness."""
    ranks = np.array([numerical_rank(matrices(model)) for model in references])
    index, step = np.unravel_index(ranks.argmax(), ranks.shape)
    model, rank = int(references[index]), int(ranks.max())
    return Measure(rank, rank, matrices(model)[step], model, int(step))
