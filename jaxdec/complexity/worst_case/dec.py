"""The papers' dec(M): the supremum of a G-DEC over its references (Definition 8)."""

from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from jaxdec.complexity.all_policies.budget import Budget
from jaxdec.complexity.all_policies.problem import Problem, ranges_over_all_policies
from jaxdec.complexity.all_policies.worst_case import worst_case_over_all_policies
from jaxdec.complexity.continuous.dec import continuous_problem, is_continuous
from jaxdec.complexity.evaluator import DecOptions, Evaluator
from jaxdec.complexity.references import point_masses
from jaxdec.complexity.sampling_error import GameMargins, with_sampling_error
from jaxdec.complexity.small_games import PaddedEvaluator
from jaxdec.complexity.worst_case.ascent import Ascent
from jaxdec.complexity.worst_case.search import Search, WorstCase, checked_atol
from jaxdec.complexity.worst_case.structure import Structure
from jaxdec.core.resources import Resources
from jaxdec.core.types import Devices
from jaxdec.core.user_code import follows_user_code
from jaxdec.models.arguments import checked_class, subclass
from jaxdec.models.base import ModelClass
from jaxdec.models.continuous.base import ContinuousClass
from jaxdec.objectives.dec import REGRET, Objective, checked_gamma
from jaxdec.objectives.divergence import Divergence
from jaxdec.objectives.goals.base import Goal

# The ascent takes a subclass whose table of divergences has at most so many entries.
_MAX_ENTRIES = 2**16
_MAX_PAIRWISE_ENTRIES = 2**19  # if the table has an entry for each pair of models
_MIN_MODELS = 16
# In choosing a lower gamma, a worst case counts as at least this over gamma.
_MIN_RATE = 0.05


@follows_user_code
def worst_case_dec(
    models: ModelClass | ContinuousClass,
    gamma: ArrayLike,
    goal: Goal = REGRET,
    divergence: Divergence = "rl",
    mixture: bool = False,
    *,
    policies: str | None = None,
    search_budget: float | None = None,
    norm_bound: float | None = None,
    draws: int | None = None,
    starts: int = 16,
    steps: int = 120,
    seed: int = 0,
    atol: float = 1e-3,
    device: Devices = None,
    memory: float | str | None = None,
) -> WorstCase:
    r"""Brackets the largest DEC over all references, which is the papers' dec(M).

    .. math::

        \mathrm{dec}_\gamma(\mathcal{M})
        = \sup_{\mu \in \Delta(\mathcal{M})} \mathrm{dec}_\gamma(\mathcal{M}, \mu).

    The right side is what `dec` computes. See Definitions 1 and 8 of Chen, Mei and Bai, "Unified
    Algorithms for RL with Decision-Estimation Coefficients". It is not concave in :math:`\mu`, so
    the two bounds are found separately. On up to four models they end within `atol`, or the call
    warns. On larger classes the bracket often converges at a large gamma.

    The lower bound is certified at the best reference that a search finds. The search tries the
    point masses, the uniform reference on up to 256 models, and gradient ascent with Adam. A large
    class gets :math:`2^{26} / (N K)` of its point masses, and at least four, and its ascent runs on
    a subclass. The upper bound is the least of the proofs that apply, which `WorstCase` lists.
    Under `"rl"` without `mixture`, a class of bandits or MDPs has one of order :math:`1 / \gamma`
    for each built-in goal. Other settings may have only the minimax loss, which does not decay.

    Args:
        models: A class of N models and K policies. If it is a Monte Carlo class, both bounds allow
            for the sampling error, as in `dec`. For a whole continuous class, the hardest
            reference is one model's parameters, or for `unknown_mdp` a class of one MDP.
        gamma: The price of information: a positive number, or an array of them.
        goal: One of `jd.goals`.
        divergence: `"rl"`, `"hellinger"` or a function, as in `dec`. A function must never be
            negative. With `mixture` it gets no branch and bound, which needs convexity.
        mixture: Whether to measure the divergence to the reference's mixture, as in `dec`.
        policies: `"listed"` for the class's list, or `"all"` for every Markov policy of a class of
            MDPs, with the same default as in `dec`. Over all policies, the search runs on a growing
            list that holds every model's optimal policy, so its upper bounds hold over all of them.
            The lower bound is certified over all policies, at the witness.
        search_budget, norm_bound, draws: As in `dec`.
        starts: The number of starting references for the ascent at each gamma, from 1 to 65,536.
        steps: The number of steps from each start. Zero skips the ascent and its compilation, and
            may find much less.
        seed: The seed that draws the starts.
        atol: The width at which a bracket counts as converged, at least 1e-7.
        device, memory: The device, as in `run`, and the memory budget, as in `dec`.

    Returns:
        A `WorstCase`: a certified bracket with the shape of `gamma`, and the hardest references.

    Raises:
        ValueError: If an argument is invalid, or a value shows that `divergence` can be negative.

    Warns:
        ConvergenceWarning: If a bracket that should have converged did not.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> worst = jd.worst_case_dec(models, gamma=1, steps=0)
        >>> print(worst.lower.round(3), worst.converged)
        0.103 True
    """
    gammas = checked_gamma("gamma", gamma)
    ascent = Ascent.checked(starts, steps, seed)
    options = DecOptions.checked(goal, divergence, mixture, Resources.checked(device, memory))
    budget, atol = Budget.checked(policies, search_budget), checked_atol(atol)
    if is_continuous(models, norm_bound, draws):
        asked = policies, search_budget
        continuous = continuous_problem(models, options, asked, norm_bound, draws, ascent.seed)
        return continuous.worst_case(gammas, ascent, atol)
    models = checked_class("models", models)
    search_on = partial(dec_search, options=options, ascent=ascent, atol=atol)
    if ranges_over_all_policies(models, goal, divergence, mixture, policies, search_budget):
        problem = Problem.checked(models, options)
        return worst_case_over_all_policies(problem, search_on, gammas, atol, budget)
    search = search_on(models)
    return worst_case_with_sampling_error(search, gammas, search.at(gammas))


def dec_search(models: ModelClass, options: DecOptions, ascent: Ascent, atol: float) -> Search:
    """Returns a search for the worst case of a finite class, which takes any gammas."""
    models = options.decision_class(checked_class("models", models))
    size, policies = models.shape
    fitting = (
        (_MAX_PAIRWISE_ENTRIES / policies) ** 0.5 if models.pairwise else _MAX_ENTRIES / policies
    )
    most_models = max(int(fitting), _MIN_MODELS)
    whole = PaddedEvaluator.if_small(options.evaluator(models, reused=size <= most_models))

    def climb(
        gammas: Float[np.ndarray, " prices"], ranked: Int[np.ndarray, "prices tried"]
    ) -> Float[np.ndarray, "prices models"]:
        if size <= most_models:
            return ascent.best(whole, gammas, ranked)
        references = np.zeros((len(gammas), size))
        for index, gamma in enumerate(gammas):
            kept = _hard_models(whole, gamma, ranked[index], most_models, ascent.seed)
            part = options.evaluator(subclass(models, kept), reused=True)
            in_order = np.arange(most_models)[None]
            references[index, kept] = ascent.best(part, gammas[[index]], in_order)[0]
        return references

    bounds = Structure(whole).upper_bounds
    return Search(whole, bounds, climb if ascent.steps else None, atol)


def worst_case_with_sampling_error(
    search: Search, gammas: Float[np.ndarray, " *batch"], found: WorstCase
) -> WorstCase:
    """Returns the estimated game's worst case, with bounds for the true one if they differ.

    If a divergence's root is at most e too large, the true one is at least s times the estimate,
    less s e^2 / (1 - s), for any share s. So a bound at s times gamma serves, with that added.
    """
    evaluator = cast("Evaluator[Objective]", search.evaluator)
    if not evaluator.models.replicates():
        return found
    margins = GameMargins.of(evaluator)
    solution = with_sampling_error(evaluator, margins, gammas, found.reference, found.solution)
    upper, names = found.upper + (solution.upper - found.solution.upper), found.upper_from
    if margins is not None:
        # This is the best price if the worst case falls as 1 / gamma.
        typical = found.upper.clip(_MIN_RATE / gammas)
        lower_price = gammas / (1 + margins.root * np.sqrt(gammas / typical))
        cheaper = replace(search, climb=None).without_warnings(lower_price)
        upper = cheaper.upper + margins.root**2 / (1 / lower_price - 1 / gammas).clip(1e-300)
        blind = search.upper_bounds(np.inf, None)["minimax loss"]
        names = np.where(upper < blind, cheaper.upper_from, "minimax loss")[()]
        upper = np.minimum(upper, blind) + margins.loss
    return WorstCase.of(solution, upper, found.reference, names, search.atol)


def _hard_models(
    evaluator: Evaluator[Objective],
    gamma: float,
    ranked: Int[np.ndarray, " tried"],
    count: int,
    seed: int,
) -> Int[np.ndarray, " count"]:
    """Returns the best point masses, the adversary's replies to them, and random models."""
    size, best = evaluator.size, ranked[: min(count // 4, 8)]
    nu = evaluator.solve(gamma, point_masses(best, size)).nu
    answers = np.nonzero(nu.reshape(len(best), size, -1).sum(axis=-1) > 0)[1]
    others = np.random.default_rng(seed).choice(size, count, replace=False)
    listed = np.concatenate([best, answers, ranked[: count // 2], others])
    return listed[np.sort(np.unique(listed, return_index=True)[1])[:count]]
