"""The coefficients of MOPS and OMLE: the PSC and the MLEC (Definitions 37 and 42)."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from jaxdec.complexity.measures.measure import Measure, at_each, largest
from jaxdec.complexity.measures.quadratic import Quadratic
from jaxdec.complexity.references import reference_numbers
from jaxdec.complexity.sampling_error import ClassMargins
from jaxdec.core import checks
from jaxdec.core.resources import double_precision
from jaxdec.core.types import Tensor
from jaxdec.core.user_code import follows_user_code
from jaxdec.learners.optimistic import OMLE
from jaxdec.models.arguments import checked_class
from jaxdec.models.base import ModelClass
from jaxdec.models.coverage import coverage
from jaxdec.objectives.model_free.infosets import best_policies

_MAX_PAIR_ENTRIES = 2**26  # of the divergences from all references
_MAX_STATE_ENTRIES = 2**22  # of the exact search for a sequence
_LOADS_TRIED = 48

Problems: TypeAlias = Callable[[int], Quadratic]
"""Builds the problem of the reference with a given number."""
Search: TypeAlias = Callable[[np.ndarray, Problems, float], Measure[np.ndarray]]


@follows_user_code
def psc(
    models: ModelClass,
    gamma: ArrayLike,
    reference: int | str | None = None,
    *,
    exploration: ArrayLike | None = None,
) -> Measure[Float[np.ndarray, "*batch models"]]:
    r"""Computes the posterior sampling coefficient (PSC), which governs the learner MOPS.

    It measures how much the models can overstate their own best policies, once the evidence against
    them is charged at the rate :math:`\gamma`:

    .. math::

        \sup_{\mu} \mathbb{E}_{M, M' \sim \mu} \left[ f^M(\pi_M) - f^{\bar M}(\pi_M)
        - \gamma D^2_{\mathrm{RL}} \big( \bar M(\pi^{\exp}_{M'}), M(\pi^{\exp}_{M'}) \big) \right].

    Here :math:`\bar M` is the reference, :math:`f^M(\pi)` is a policy's value in model M, and
    :math:`\pi_M` is that model's best policy. This is Definition 37 of Chen, Mei and Bai, "Unified
    Algorithms for RL with Decision-Estimation Coefficients".

    Args:
        models: The class, of N models and K policies.
        gamma: The price of a unit of divergence, a positive number or an array of them.
        reference: A model's number or name. By default the measure is the largest over them all.
        exploration: The policy :math:`\pi^{\exp}_M` to play for each model, as policy numbers [N]
            or distributions [N, K]. The default is each model's best policy.

    Returns:
        A `Measure`, whose witness is the distribution :math:`\mu`, [N]. It is exact when there are
        at most 512 models, and 40,000 sets of them to try. Otherwise it is a bracket.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> found = jd.measures.psc(models, gamma=2.5, reference=0)
        >>> round(found.value, 3), found.witness.round(3).tolist()
        (0.075, [0.0, 1.0])
        >>> jd.measures.psc(models, gamma=[2.5, 10], reference=0).converged.tolist()
        [True, True]
    """
    gammas = checks.positive("gamma", gamma)
    return _measured(_psc_at, models, gammas, reference, exploration)


@follows_user_code
def mlec(
    models: ModelClass,
    gamma: ArrayLike,
    length: int,
    reference: int | str | None = None,
    *,
    exploration: ArrayLike | None = None,
) -> Measure[Int[np.ndarray, "*batch length"]]:
    r"""Computes the maximum likelihood estimation coefficient (MLEC), which governs OMLE.

    It measures how much a sequence of L models can overstate their own best policies, when each
    must fit the data that the earlier ones gathered:

    .. math::

        \sup_{M_1, \dots, M_L} \frac{1}{L} \sum_{k=1}^{L}
        \left[ f^{M_k}(\pi_{M_k}) - f^{\bar M}(\pi_{M_k}) \right]
        - \frac{\gamma}{L} \max \Big\{ 1, \max_k \sum_{t < k} D^2_{\mathrm{RL}}
        \big( \bar M(\pi^{\exp}_{M_t}), M_k(\pi^{\exp}_{M_t}) \big) \Big\}.

    The symbols are as in `psc`. The charge is at least :math:`\gamma / L`, so the coefficient can
    be negative. This is Definition 42 of Chen, Mei and Bai, "Unified Algorithms for RL with
    Decision-Estimation Coefficients".

    Args:
        models, gamma, reference, exploration: As in `psc`.
        length: The sequence's length L, from 1 to 100,000.

    Returns:
        A `Measure`, whose witness is the models' numbers, [L]. It is exact for few models and a
        short length, when the search holds at most :math:`2^{22}` numbers. Otherwise it is a
        bracket.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> found = jd.measures.mlec(models, gamma=0.3, length=3, reference=0)
        >>> round(found.value, 3), found.witness.tolist()
        (0.2, [1, 1, 1])
    """
    gammas = checks.positive("gamma", gamma)
    length = checks.integer("length", length, least=1, most=100_000)
    return _measured(partial(_mlec_at, length=length), models, gammas, reference, exploration)


def _psc_at(
    references: Int[np.ndarray, " references"], problem: Problems, gamma: float
) -> Measure[Float[np.ndarray, " models"]]:
    def search(index: int) -> Measure[Float[np.ndarray, " models"]]:
        return replace(problem(references[index]).maximum(gamma), reference=int(references[index]))

    return largest([problem(model).ceiling(gamma) for model in references], search)


def _mlec_at(
    references: Int[np.ndarray, " references"], problem: Problems, gamma: float, length: int
) -> Measure[Int[np.ndarray, " length"]]:
    """Returns the largest MLEC over the references, at one gamma."""

    def search(index: int) -> Measure[Int[np.ndarray, " length"]]:
        items = problem(references[index])
        # A model that gains nothing can give way to the reference, which costs nothing, at the end.
        (kept,) = np.nonzero(items.gains > 0)
        gains, costs = items.gains[kept], items.costs[kept[:, None], items.columns[kept]]
        value, sequence = _greedy_sequence(gains, costs, gamma, length)
        exact = _best_sequence(gains, costs, gamma, length, value, sequence)
        value, sequence = exact or (value, sequence)
        witness = np.append(kept[sequence], np.full(length - len(sequence), references[index]))
        upper = value / length if exact else ceilings[index]
        return Measure(value / length, upper, witness.astype(int), int(references[index]))

    ceilings = [_sequence_ceiling(problem(model), gamma, length) / length for model in references]
    return largest(ceilings, search)


def _measured(
    search: Search,
    models: ModelClass,
    gammas: Float[np.ndarray, " *batch"],
    reference: int | str | None,
    exploration: ArrayLike | None,
) -> Measure[np.ndarray]:
    """Builds each reference's quadratic problem, and searches at each gamma.

    The problem's items are the models. It has a column for each distinct pair of a best policy and
    a way to explore.
    """
    plays = None if exploration is None else checks.array("exploration", exploration)
    models = OMLE(exploration=plays).decision_class(checked_class("models", models))
    references, (size, count) = reference_numbers(reference, models), models.shape
    if len(references) * size * count > _MAX_PAIR_ENTRIES:
        raise ValueError(
            f"models has {size:,} models and {count:,} policies, which makes over "
            f"{_MAX_PAIR_ENTRIES:,} divergences. Name a reference, or use fewer models."
        )
    values = models.values
    best = best_policies(values)
    plays = best if exploration is None else np.asarray(exploration, float)
    kinds, columns = np.unique(np.column_stack([best, plays]), axis=0, return_inverse=True)
    checks.memory("The ways to explore", 48.0 * size * len(kinds), "Use fewer models.")
    outputs = kinds[:, 0].astype(int)
    with double_precision():
        pairs = np.asarray(_divergences_from(models, references))

    def problem(model: int) -> Quadratic:
        divergences = pairs[np.searchsorted(references, model)]
        if plays.ndim == 1:
            costs = divergences[:, kinds[:, 1].astype(int)]
        else:
            costs = divergences @ kinds[:, 1:].T
        return Quadratic((values - values[model])[:, outputs], costs, np.arange(size), columns)

    if (margins := ClassMargins.of(models, "rl")) is None:
        found = at_each(gammas, partial(search, references, problem))
        return replace(found, covers=coverage(models))
    checks.memory("The sampling errors", 16.0 * size**2 * count, "Use fewer models.")
    laws = np.eye(count)[plays.astype(int)] if plays.ndim == 1 else plays
    given = None if exploration is None else laws

    def at_end(side: int, model: int) -> Quadratic:
        divergences = pairs[np.searchsorted(references, model)]
        return _extreme_problem(side, margins, values, divergences, model, given)

    least, most = (
        at_each(gammas, partial(search, references, partial(at_end, side))) for side in (-1, 1)
    )
    return replace(least, upper=most.upper, covers=margins.covers)


def _extreme_problem(
    side: int,
    margins: ClassMargins,
    values: Float[np.ndarray, "models policies"],
    divergences: Float[np.ndarray, "models policies"],
    reference: int,
    exploration: Float[np.ndarray, "models policies"] | None,
) -> Quadratic:
    """Returns the problem whose maximum is the least (-1) or the largest (1) within the margins.

    Both measures rise with the gains and fall with the costs. Any policy within twice the margin
    of a model's best estimate may be its best.
    """
    size = len(values)
    is_other = (np.arange(size) != reference)[:, None]
    may_be_best = values >= values.max(axis=1, keepdims=True) - 2 * margins.value
    leads = side * (values - values[reference]) + 2 * margins.value * is_other
    gains = side * np.where(may_be_best, leads, -np.inf).max(axis=1)
    bounds = margins.root_bounds(np.sqrt(divergences.clip(0)), is_other)[int(side < 0)] ** 2
    if exploration is None:
        costs = side * np.where(may_be_best, side * bounds[:, None], np.inf).min(axis=2)
    else:
        costs = bounds @ exploration.T
    return Quadratic(np.diag(gains), costs, np.arange(size), np.arange(size))


@jax.jit
def _divergences_from(
    models: ModelClass, references: Int[Tensor, " references"]
) -> Float[Array, "references models policies"]:
    """Returns D_RL from each reference to each model, with the reference first."""
    models, one = models.prepare(), jnp.ones(1)
    firsts = models.take(references)
    return jax.lax.map(
        lambda other: firsts.rl_divergence(models.take(other[None]), one, mixture=False),
        jnp.arange(len(models)),
    ).swapaxes(0, 1)


def _loads(
    gains: Float[np.ndarray, " models"], gamma: float, length: int
) -> Float[np.ndarray, " loads"]:
    """Returns the loads to try, from one up to a load whose price no sequence's gain repays.

    A model's load is the sum of its divergences under the earlier models' policies.
    """
    return np.geomspace(1, 1 + length * gains.max(initial=0) / gamma, _LOADS_TRIED)


def _sequence_ceiling(problem: Quadratic, gamma: float, length: int) -> float:
    """Returns an upper bound on a sequence's total, before it is divided by `length`.

    Under a given load, a model's cost against itself limits how often it can appear.
    """
    order = np.argsort(-problem.gains)
    gains = problem.gains[order].clip(0)
    self_costs = problem.costs[problem.rows, problem.columns][order]
    loads = _loads(gains, gamma, length)
    repeats = 1 + np.floor(loads[1:, None] / np.maximum(self_costs, 1e-200) + 1e-9)
    counts = np.diff(np.minimum(repeats.cumsum(axis=1), length), prepend=0)
    return float((counts @ gains - gamma * loads[:-1]).max())


def _greedy_sequence(
    gains: Float[np.ndarray, " models"],
    costs: Float[np.ndarray, "models models"],
    gamma: float,
    length: int,
) -> tuple[float, Int[np.ndarray, " found"]]:
    """Returns a good sequence's total, and the sequence, which may be shorter than `length`.

    For each of several loads, it keeps adding the model of largest gain that stays within the load.
    """
    limits = _loads(gains, gamma, length)
    tasks, chosen = np.arange(len(limits)), []
    loads = np.zeros((len(limits), len(gains)))
    totals, peaks = np.zeros_like(limits), np.ones_like(limits)
    for _ in range(length):
        allowed = loads <= limits[:, None]
        if not (going := allowed.any(axis=1)).any():
            break
        picks = np.where(allowed, gains, -np.inf).argmax(axis=1)
        totals += going * gains[picks]
        peaks = np.maximum(peaks, going * loads[tasks, picks])
        loads += costs.T[picks]
        chosen.append(np.where(going, picks, -1))
    best = (totals - gamma * peaks).argmax()
    sequence = np.array([picks[best] for picks in chosen if picks[best] >= 0], int)
    return float(totals[best] - gamma * peaks[best]), sequence


def _best_sequence(
    gains: Float[np.ndarray, " models"],
    costs: Float[np.ndarray, "models models"],
    gamma: float,
    length: int,
    best: float,
    sequence: Int[np.ndarray, " given"],
) -> tuple[float, Int[np.ndarray, " found"]] | None:
    """Returns the best total and sequence, or None if the search takes too many states.

    It starts from a known `sequence`, whose total is `best`. A state counts each model's
    appearances. Of the orders that reach it, only one with the least peak load is kept.
    """
    size, spent = len(gains), 0
    counts, peaks = np.zeros((1, size), int), np.ones(1)
    history: list[tuple[Int[np.ndarray, " states"], Int[np.ndarray, " states"]]] = []
    for step in range(length if size else 0):
        if (spent := spent + counts.size * size) > _MAX_STATE_ENTRIES:
            return None
        raised = np.maximum(peaks[:, None], counts @ costs.T)
        values = (counts @ gains)[:, None] + gains - gamma * raised
        parents, added = np.nonzero(values + (length - step - 1) * gains.max() > best)
        if not len(parents):
            break
        order = np.argsort(raised[parents, added], kind="stable")
        longer = counts[parents[order]] + np.eye(size, dtype=int)[added[order]]
        counts, firsts = np.unique(longer, axis=0, return_index=True)
        parents, added = parents[order[firsts]], added[order[firsts]]
        peaks, values = raised[parents, added], values[parents, added]
        history.append((parents, added))
        if values.max() > best:
            best, state, sequence = float(values.max()), values.argmax(), np.zeros(step + 1, int)
            for place in reversed(range(step + 1)):
                state, sequence[place] = history[place][0][state], history[place][1][state]
    return best, sequence
