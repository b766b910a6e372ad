"""Measures of a class of MDPs: coverability, ranks and Bellman-eluder dimensions (Appendix F)."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import TypeAlias

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxdec.complexity.measures.functions import (
    IndependentSequence,
    checked_scale,
    length_ceiling,
    longest,
)
from jaxdec.complexity.measures.measure import (
    Measure,
    largest_over_steps,
    largest_rank,
    numerical_rank,
)
from jaxdec.complexity.references import reference_numbers
from jaxdec.core import checks
from jaxdec.models.arguments import checked_class, required_form
from jaxdec.models.base import ModelClass
from jaxdec.models.coverage import coverage
from jaxdec.models.episodic.planning import first_best, step_of
from jaxdec.models.mdps.hybrid import HybridMDP
from jaxdec.models.mdps.tabular import TabularMDP
from jaxdec.objectives.model_free.value_functions import (
    ValueFunctions,
    kernel_models,
    optimal_values,
)

_MAX_MEAN_ERRORS = 2**29  # over all references

# From a reference model's number to its matrix at each step.
Matrices: TypeAlias = Callable[[int], Float[np.ndarray, "steps rows columns"]]

_MAX_FREE_SIGNS = 12  # every choice of so many signs is tried
_MAX_SIGNED_ENTRIES = 2**22  # in all those choices together
_LARGEST_MINOR = 4  # its free signs are always few enough
_ROUNDING = 1e-13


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
        reference: A model's number or name. By default the measure is the largest over them all.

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
    return Measure(value, value, laws, int(references[index]), int(step), covers=coverage(models))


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
        reference: A model's number or name. By default the measure is the largest over them all.

    Returns:
        An exact `Measure`, whose witness is the matrix [K, S] at its `step`. Singular values up to
        1e-9 count as zero.

    Example:
        >>> import jaxdec as jd
        >>> jd.measures.occupancy_rank(jd.models.combination_lock(length=2)).value
        2
    """
    mdps = checked_mdps(models)
    found = largest_rank(
        reference_numbers(reference, mdps),
        lambda model: visits(mdps, model, np.asarray(mdps.policies)).sum(axis=-1).swapaxes(0, 1),
    )
    return replace(found, covers=coverage(models))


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
        reference: A model's number or name. By default the measure is the largest over them all.

    Returns:
        An exact `Measure`, whose witness is the matrix [N, N] at its `step`. Singular values up to
        1e-9 count as zero.

    Example:
        >>> import jaxdec as jd
        >>> locks = jd.models.combination_lock(length=2, actions=3)
        >>> jd.measures.bellman_rank(locks, "q").value
        2
    """
    return largest_rank(*mean_errors(models, kind, reference))


def bellman_eluder_dimension(
    models: ModelClass, scale: float, kind: str, reference: int | str | None = None
) -> Measure[IndependentSequence]:
    """Computes the eluder dimension of the mean Bellman errors.

    It is the largest `eluder_dimension`, over the steps, of the matrix that `bellman_rank` defines.
    A function is a model's optimal Q-function, and a point is a model's greedy policy.

    Args:
        models, kind, reference: As in `bellman_rank`.
        scale: The least size of an error that counts, as in `eluder_dimension`.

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
    ceilings = [[length_ceiling(each, scale) for each in matrices(model)] for model in references]
    return largest_over_steps(
        references, ceilings, lambda model, step: longest(matrices(model)[step], scale, star=False)
    )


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
    if references * models.horizon * len(models) * columns > _MAX_MEAN_ERRORS:
        raise ValueError(
            f"models has {len(models):,} models of {models.horizon} steps, which makes over "
            f"{_MAX_MEAN_ERRORS:,} mean errors. Name a reference, or use fewer models."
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


def bilinear_rank(
    models: ModelClass, reference: int | str | None = None, *, on_policy: bool = True
) -> Measure[Float[np.ndarray, "functions policies"]]:
    r"""Computes the rank of a class of MDPs as a bilinear class, or as a hybrid bilinear class.

    It is the least d for which, in the reference model and at each step h, there are vectors
    :math:`X_h` and :math:`W_h` of d entries with

    .. math::

        \big| \langle X_h(\phi'), W_h(\phi) \rangle \big|
        = \big| \mathbb{E}^{\pi_{\phi'}} [ f_\phi(s_h, a_h) - r_h - f_\phi(s_{h+1}) ] \big|

    for all infosets :math:`\phi` and :math:`\phi'`. An infoset has a model's optimal Q-function
    :math:`f_\phi`, and its greedy policy. In a class from `jd.models.hybrid_mdp`, it has a listed
    policy and that policy's Q-function under one transition, and there is a :math:`W_h` for each of
    the class's rewards.

    These are Assumptions 7 and 8 of the paper that `jd.dig_dec` cites, with the Bellman residual as
    the discrepancy. Another discrepancy may have a lower rank. The signs are free, so the result
    can be below the `bellman_rank`. The assumptions also need the models to share an initial law.

    Args:
        models: A class of MDPs with rewards.
        reference: A model's number or name. By default the measure is the largest over them all.
        on_policy: Whether the action at step h comes from :math:`\pi_{\phi'}`, which reached the
            state. Otherwise it is uniform, and the residual is weighted by its chance under
            :math:`\pi_\phi` over its uniform chance.

    Returns:
        A `Measure`, whose witness is the matrix of inner products at its `step`. That matrix has a
        rank of at most `upper`, and the sizes of the mean residuals. Its rows and columns are the
        models. In a hybrid class, a row is a policy, a transition and a reward, in that order, and
        a column is a policy. The measure is exact if at most 12 signs matter, or if a lower bound
        meets the rank. Otherwise it is a bracket.

    Example:
        >>> import jaxdec as jd
        >>> jd.measures.bilinear_rank(jd.models.combination_lock(length=2, actions=3)).value
        2
    """
    tabular, on_policy = checked_mdps(models), checks.flag("on_policy", on_policy)
    if (hybrid := tabular.structure().form(HybridMDP)) is None:
        references, matrices = mean_errors(tabular, "q" if on_policy else "v", reference)
    else:
        references, matrices = _hybrid_errors(hybrid, on_policy, reference)
    ranks = [numerical_rank(matrices(model)) for model in references]
    return largest_over_steps(
        references, ranks, lambda model, step: least_rank(matrices(model)[step])
    )


def least_rank(
    matrix: Float[np.ndarray, "rows columns"],
) -> Measure[Float[np.ndarray, "rows columns"]]:
    """Returns the least rank that changing the entries' signs can give, or a bracket on it."""
    from scipy.linalg import qr

    if (rank := int(numerical_rank(matrix))) <= 1:
        return Measure(rank, rank, matrix)
    if (best := _best_signs(matrix)) is not None:
        least = int(numerical_rank(best))
        return Measure(least, least, best)
    # The squares do not depend on the signs, and a rank of d gives them at most d (d + 1) / 2.
    squares = int(numerical_rank(matrix**2))
    columns = qr(matrix, mode="r", pivoting=True)[1][:_LARGEST_MINOR]
    rows = qr(matrix[:, columns].T, mode="r", pivoting=True)[1][:_LARGEST_MINOR]
    minor = _best_signs(matrix[np.ix_(rows, columns)])
    assert minor is not None
    lower = max(math.ceil((math.sqrt(8 * squares + 1) - 1) / 2), int(numerical_rank(minor)))
    return Measure(min(lower, rank), rank, matrix)


def _best_signs(
    matrix: Float[np.ndarray, "rows columns"],
) -> Float[np.ndarray, "rows columns"] | None:
    """Returns the matrix with the signs of least rank, or None if there are too many to try."""
    free = _free_signs(np.abs(matrix) > _ROUNDING)
    count = int(free.sum())
    if count > _MAX_FREE_SIGNS or (count and 2**count * matrix.size > _MAX_SIGNED_ENTRIES):
        return None
    signed = np.tile(matrix, (2**count, 1, 1))
    signed[:, free] *= 1 - 2 * ((np.arange(2**count)[:, None] >> np.arange(count)) % 2)
    return signed[numerical_rank(signed).argmin()]


def _free_signs(nonzero: Bool[np.ndarray, "rows columns"]) -> Bool[np.ndarray, "rows columns"]:
    """Returns the entries whose signs matter. Negating rows and columns fixes a spanning forest."""
    from scipy import sparse

    height, width = nonzero.shape
    rows, columns = (indices.astype(np.int32) for indices in np.nonzero(nonzero))
    edges = np.ones(len(rows)), (rows, height + columns)
    forest = sparse.csgraph.minimum_spanning_tree(sparse.csr_array(edges, (height + width,) * 2))
    free, ends = nonzero.copy(), np.sort(forest.nonzero(), axis=0)
    free[ends[0], ends[1] - height] = False
    return free


def _hybrid_errors(
    models: HybridMDP, on_policy: bool, reference: int | str | None
) -> tuple[Int[np.ndarray, " references"], Matrices]:
    """Returns a model for each transition in question, and a function to its mean residuals."""
    references = (
        kernel_models(models) if reference is None else reference_numbers(reference, models)
    )
    policies = np.asarray(models.policies)
    require_few_pairs(models, len(references), len(policies) ** 2)
    rewards = np.asarray(models.rewards)[: models.reward_count]
    rewards = np.moveaxis(np.broadcast_to(rewards, (len(rewards), *models.layout)), 0, -1)
    functions = ValueFunctions.of(models.replace(features=rewards), models.values)
    followed = policies.repeat(len(kernel_models(models)), axis=0)

    @lru_cache(maxsize=1)
    def matrices(model: int) -> Float[np.ndarray, "steps functions policies"]:
        errors = np.asarray(functions.q - functions.backup(models, model))
        laws = visits(models, model, policies)
        if on_policy:
            means = np.einsum("fhsar,phsa->hfrp", errors, laws, optimize=True)
        else:
            means = np.einsum("fhsar,fhsa,phsb->hfrp", errors, followed, laws, optimize=True)
        return means.reshape(models.horizon, -1, len(policies))

    return references, matrices
