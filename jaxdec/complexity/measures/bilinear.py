"""The bilinear and hybrid bilinear ranks of the Dig-DEC paper (Assumptions 7 and 8)."""

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxdec.complexity.measures import mdps
from jaxdec.complexity.measures.measure import (
    Measure,
    largest,
    numerical_rank,
    reference_numbers,
)
from jaxdec.core import checks
from jaxdec.models.base import ModelClass
from jaxdec.models.mdps.hybrid import HybridMDP
from jaxdec.objectives.model_free.value_functions import ValueFunctions, kernel_models

_MAX_FREE_SIGNS, _LARGEST_MINOR = 12, 4
_MAX_ENTRIES = 2**22
_ROUNDING = 1e-13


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

    These are Assumptions 7 and 8 of "An Improved Model-Free Decision-Estimation Coefficient with
    Applications in Adversarial MDPs", with the Bellman residual as the discrepancy. Another
    discrepancy may have a lower rank. The signs are free, so the result can be below the
    `bellman_rank`. The assumptions also need the models to share their initial law.

    Args:
        models: A class of MDPs with rewards.
        reference: The reference model's number or name. By default the measure is the largest over
            all the models, and the result's `reference` says which attains it.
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
    tabular, on_policy = mdps.checked_mdps(models), checks.flag("on_policy", on_policy)
    if (hybrid := tabular.structure().form(HybridMDP)) is None:
        references, matrices = mdps.mean_errors(tabular, "q" if on_policy else "v", reference)
    else:
        references, matrices = _hybrid_errors(hybrid, on_policy, reference)
    ranks = np.array([numerical_rank(matrices(model)) for model in references])

    def search(index: int) -> Measure[Float[np.ndarray, "functions policies"]]:
        place, step = divmod(index, ranks.shape[1])
        found = least_rank(matrices(references[place])[step])
        return replace(found, reference=int(references[place]), step=step)

    return largest(ranks.ravel(), search)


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
    if count > _MAX_FREE_SIGNS or (count and 2**count * matrix.size > _MAX_ENTRIES):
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
) -> tuple[Int[np.ndarray, " references"], mdps.Matrices]:
    """Returns a model for each transition in question, and a function to its mean residuals."""
    references = (
        kernel_models(models) if reference is None else reference_numbers(reference, models)
    )
    policies = np.asarray(models.policies)
    mdps.require_few_pairs(models, len(references), len(policies) ** 2)
    rewards = np.asarray(models.rewards)[: models.reward_count]
    rewards = np.moveaxis(np.broadcast_to(rewards, (len(rewards), *models.layout)), 0, -1)
    functions = ValueFunctions.of(models.replace(features=rewards), models.values)
    followed = policies.repeat(len(kernel_models(models)), axis=0)

    @lru_cache(maxsize=1)
    def matrices(model: int) -> Float[np.ndarray, "steps functions policies"]:
        errors = np.asarray(functions.q - functions.backup(models, model))
        laws = mdps.visits(models, model, policies)
        if on_policy:
            means = np.einsum("fhsar,phsa->hfrp", errors, laws, optimize=True)
        else:
            means = np.einsum("fhsar,fhsa,phsb->hfrp", errors, followed, laws, optimize=True)
        return means.reshape(models.horizon, -1, len(policies))

    return references, matrices
