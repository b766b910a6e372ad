"""The largest Dig-DEC and optimistic DEC over all references."""

import numpy as np
from jaxtyping import Int
from numpy.typing import ArrayLike

from jaxdec.complexity.dig_dec import dig_evaluator, optimistic_evaluator
from jaxdec.complexity.evaluator import Evaluator
from jaxdec.complexity.measures.quadratic import grouped_bound
from jaxdec.complexity.worst_case.ascent import Ascent
from jaxdec.complexity.worst_case.search import Search, WorstCase, checked_atol
from jaxdec.core.resources import Resources
from jaxdec.core.types import Devices
from jaxdec.core.user_code import follows_user_code
from jaxdec.models.base import ModelClass
from jaxdec.models.mdps.hybrid import HybridMDP
from jaxdec.objectives.model_free import air
from jaxdec.objectives.model_free.infosets import Grouping, Infosets, best_policies
from jaxdec.objectives.model_free.optimistic import OptimisticDecTables
from jaxdec.solvers.eager import solve_matrices
from jaxdec.solvers.solution import Solution

_ENTRIES_AT_ONCE = 2**20


@follows_user_code
def worst_case_dig_dec(
    models: ModelClass,
    eta: ArrayLike,
    infosets: Grouping = None,
    error: str = "average",
    *,
    divergence: air.WorldDivergence = "posterior",
    off_policy: ArrayLike | None = None,
    residual_bound: float | None = None,
    starts: int = 16,
    steps: int = 120,
    seed: int = 0,
    atol: float = 1e-3,
    device: Devices = None,
    memory: float | str | None = None,
) -> WorstCase:
    r"""Brackets the largest Dig-DEC over all references.

    This is the maximum over :math:`\rho` of what `dig_dec` computes, as in eq. 8 of its paper. The
    lower bound comes from the search that `worst_case_dec` describes. The upper bound is the least
    of the paper's Theorem 13, Thompson sampling's information ratio, and the minimax loss. Dig-DEC
    is not a linear program, so the bracket may stay wide on the smallest class.

    Args:
        models, infosets, error, off_policy, residual_bound: As in `dig_dec`.
        eta: The rate :math:`\eta`: a number from 1e-12 to 1e12, or an array of them.
        divergence: A name or a function, as in `dig_dec`. A function must never be negative.
        starts, steps, seed, atol, device, memory: As in `worst_case_dec`.

    Returns:
        A `WorstCase`: a certified bracket with the shape of `eta`. Its `reference` holds weights on
        the infosets.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> worst = jd.worst_case_dig_dec(models, eta=1, steps=0)
        >>> print(worst.lower.round(2), worst.upper.round(2), worst.upper_from)
        0.01 0.13 minimax loss
    """
    etas, atol = air.checked_eta("eta", eta), checked_atol(atol)
    ascent = Ascent.checked(starts, steps, seed)
    resources = Resources.checked(device, memory)
    evaluator, groups = dig_evaluator(
        models, infosets, error, divergence, off_policy, residual_bound, resources
    )
    models, values = evaluator.models, evaluator.models.values
    world_values = values[groups.world_models]
    regrets = world_values[np.arange(len(world_values)), groups.world_policies, None] - world_values
    rounding = 4 * np.finfo(float).eps * (models.value_roundings() + 64)
    minimax = float(solve_matrices(regrets).upper)
    ratio = _information_ratio(models, groups) if divergence == "posterior" else np.inf
    optimistic: dict[float, float] = {}
    is_hybrid = models.structure().form(HybridMDP) is not None
    if divergence in ("posterior", "kl_only") and error != "none" and not is_hybrid:
        baseline = optimistic_evaluator(models, groups, error, None, residual_bound, resources)
        upper = _optimistic_search(baseline, Ascent(1, 0, 0), atol).without_warnings(etas).upper
        # Hoeffding's lemma sharpens the theorem's last term.
        upper = upper + etas * np.ptp(values.max(axis=1)) ** 2 / 8
        optimistic = dict(zip(etas.flat, np.ravel(upper), strict=True))

    def bounds(eta: float, _: Solution[np.ndarray] | None) -> dict[str, float]:
        found = {"minimax loss": minimax, "information ratio": eta * ratio / 4}
        found["Theorem 13"] = optimistic.get(eta, np.inf)
        return {name: bound + rounding for name, bound in found.items()}

    return Search(evaluator, bounds, ascent.on(evaluator), atol).at(etas)


@follows_user_code
def worst_case_optimistic_dec(
    models: ModelClass,
    eta: ArrayLike,
    infosets: Grouping = None,
    error: str = "average",
    *,
    off_policy: ArrayLike | None = None,
    residual_bound: float | None = None,
    starts: int = 16,
    steps: int = 120,
    seed: int = 0,
    atol: float = 1e-3,
    device: Devices = None,
    memory: float | str | None = None,
) -> WorstCase:
    r"""Brackets the largest optimistic DEC over all references.

    This is the maximum over :math:`\rho` of what `optimistic_dec` computes, as in eq. 9 of the
    paper that `dig_dec` cites. The lower bound comes from the search of `worst_case_dec`. On up to
    four infosets the bracket converges to `atol`, or the call warns. On more, the upper bound comes
    from posterior sampling, or from a partial branch and bound.

    Args:
        models, infosets, error, off_policy, residual_bound: As in `optimistic_dec`.
        eta: The rate :math:`\eta`: a number from 1e-12 to 1e12, or an array of them.
        starts, steps, seed, atol, device, memory: As in `worst_case_dec`.

    Returns:
        A `WorstCase`: a certified bracket with the shape of `eta`. Its `reference` holds weights on
        the infosets.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> worst = jd.worst_case_optimistic_dec(models, eta=1, steps=0)
        >>> print(worst.lower.round(2), worst.converged)
        0.14 True
    """
    etas, atol = air.checked_eta("eta", eta), checked_atol(atol)
    ascent = Ascent.checked(starts, steps, seed)
    evaluator = optimistic_evaluator(
        models, infosets, error, off_policy, residual_bound, Resources.checked(device, memory)
    )
    return _optimistic_search(evaluator, ascent, atol).at(etas)


def _optimistic_search(
    evaluator: Evaluator[OptimisticDecTables], ascent: Ascent, atol: float
) -> Search:
    tables = evaluator.problem
    values, predicted = np.asarray(tables.values), np.asarray(tables.optimistic_values)
    firsts = np.unique(tables.labels, return_index=True)[1]
    policies = best_policies(values)[firsts]
    parts = np.array_split(
        np.arange(len(values)), 1 + len(values) * len(firsts) // _ENTRIES_AT_ONCE
    )

    def bounds(eta: float, _: Solution[np.ndarray] | None) -> dict[str, float]:
        """Returns the bound of drawing an infoset from rho, and playing its policy."""

        def against(models: Int[np.ndarray, " chosen"]) -> float:
            gains = predicted - values[models][:, policies]
            costs = np.asarray(tables.errors.by_infoset(models, policies))
            return grouped_bound(gains, costs, policies, 1 / eta).max()

        return {"posterior sampling": max(against(part) for part in parts if len(part))}

    return Search(evaluator, bounds, ascent.on(evaluator), atol)


def _information_ratio(models: ModelClass, infosets: Infosets) -> float:
    """Returns Pinsker's bound on Thompson sampling's squared regret over its information gain.

    It is infinite unless rounds show bounded rewards, and each infoset has one policy.
    """
    pairs = np.unique([infosets.world_infosets, infosets.world_policies], axis=1)
    if len(pairs.T) > len(infosets):
        return np.inf
    return models.facts().shown_reward_range ** 2 * len(set(pairs[1])) / 2
