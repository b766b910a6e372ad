"""The papers' dec(M): the supremum of a G-DEC over its references (Definition 8)."""

from functools import partial

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from jaxdec.complexity.all_policies.budget import Budget
from jaxdec.complexity.all_policies.problem import Problem, ranges_over_all_policies
from jaxdec.complexity.all_policies.worst_case import worst_case_over_all_policies
from jaxdec.complexity.continuous.dec import is_continuous
from jaxdec.complexity.continuous.worst_case import continuous_worst_case
from jaxdec.complexity.evaluator import Evaluator
from jaxdec.complexity.sampling_error import worst_case_with_sampling_error
from jaxdec.complexity.worst_case.ascent import Ascent
from jaxdec.complexity.worst_case.search import Search, WorstCase, checked_ascent, checked_atol
from jaxdec.complexity.worst_case.structure import Structure
from jaxdec.complexity.worst_case.tiny import TinyEvaluator
from jaxdec.core import checks
from jaxdec.core.resources import Resources
from jaxdec.core.types import Devices
from jaxdec.core.user_code import follows_user_code
from jaxdec.models.arguments import checked_class, subclass
from jaxdec.models.base import ModelClass
from jaxdec.models.continuous.base import ContinuousClass
from jaxdec.objectives.dec import REGRET, Objective, checked_gamma
from jaxdec.objectives.divergence import Divergence, checked_divergence
from jaxdec.objectives.goals.base import Goal, checked_goal

# The ascent takes a subclass whose table of divergences has at most so many entries.
_MAX_ENTRIES = {False: 2**16, True: 2**19}  # by whether there is one for each pair of models
_MIN_MODELS = 16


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
    warns. On larger classes the bracket often closes at a large gamma.

    The lower bound is certified at the best reference that a search finds. The search tries the
    point masses, the uniform reference on up to 256 models, and gradient ascent with Adam. A large
    class gets :math:`2^{26} / (N K)` of its point masses, and at least four, and its ascent runs on
    a subclass. The upper bound is the least of the proofs that apply, which `WorstCase` lists.
    Under `"rl"` without `mixture`, a class of bandits or MDPs has one of order :math:`1 / \gamma`
    for each built-in goal. Other settings may have only the minimax loss, which does not decay.

    Args:
        models: A class of N models and K policies. If it is a Monte Carlo class, both bounds allow
            for the sampling error, as in `dec`. For a whole continuous class, the hardest
            reference is one model's parameters.
        gamma: The price of information: a positive number, or an array of them.
        goal: One of `jd.goals`.
        divergence: `"rl"`, `"hellinger"` or a function, as in `dec`. A function must never be
            negative. With `mixture` it gets no branch and bound, which needs convexity.
        mixture: Whether to measure the divergence to the reference's mixture, as in `dec`.
        policies: `"listed"` for the class's list, or `"all"` for every Markov policy of a class of
            MDPs, with the same default as in `dec`. Over all policies, the search runs on a growing
            list that holds every model's optimal policy, so its upper bounds hold over all of them.
            The lower bound is certified over all policies, at the witness.
        search_budget: The work for the whole search over policies, as in `dec`.
        norm_bound: For `linear_gaussian`, the most that the Euclidean norm of theta may be. By
            default theta is free.
        draws: For a continuous class, solve on so many draws from its prior instead, which gives
            only a lower bound. That is the default for `from_prior` and `dirichlet_mdp`. For the
            latter, it bounds the DEC of a learner that is limited to the result's `policies`.
        starts: The number of starting references for the ascent at each gamma, from 1 to 65,536.
        steps: The number of steps from each start. Zero skips the ascent and its compilation, and
            may find much less.
        seed: The seed that draws the starts.
        atol: The width at which a bracket counts as converged, at least 1e-7.
        device: The device to compute on, as in `run`.
        memory: The memory budget, as in `dec`.

    Returns:
        A `WorstCase`: a certified bracket with the shape of `gamma`, and the hardest references.

    Raises:
        ValueError: If an argument is invalid, or a value shows that `divergence` can be negative.

    Warns:
        ConvergenceWarning: If a bracket that should have closed did not.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> worst = jd.worst_case_dec(models, gamma=1, steps=0)
        >>> print(worst.lower.round(3), worst.converged)
        0.103 True
    """
    gammas = checked_gamma("gamma", gamma)
    ascent = checked_ascent(starts, steps, seed)
    goal, atol = checked_goal(goal), checked_atol(atol)
    divergence, mixture = checked_divergence(divergence), checks.flag("mixture", mixture)
    budget = Budget.checked(policies, search_budget)
    if is_continuous(models, policies, search_budget, norm_bound, draws):
        shared = gammas, goal, divergence, mixture, ascent, atol, Resources.checked(device, memory)
        return continuous_worst_case(models, *shared, norm_bound=norm_bound, draws=draws)
    models = checked_class("models", models)

    def search_on(listed: ModelClass) -> Search:
        return dec_search(listed, goal, divergence, mixture, ascent, atol, device, memory)

    if ranges_over_all_policies(models, goal, divergence, mixture, policies, search_budget):
        resources = Resources.checked(device, memory)
        problem = Problem.checked(models, goal, divergence, mixture, resources)
        return worst_case_over_all_policies(problem, search_on, gammas, atol, budget)
    search = search_on(models)
    found = search.at(gammas)
    return worst_case_with_sampling_error(search, gammas, found) if models.replicates() else found


def dec_search(
    models: ModelClass,
    goal: Goal,
    divergence: Divergence,
    mixture: bool,
    ascent: Ascent,
    atol: float,
    device: object,
    memory: object,
) -> Search:
    """Validates `worst_case_dec`'s arguments, and returns a search that takes any gammas."""
    models, goal = checked_class("models", models), checked_goal(goal)
    divergence, mixture = checked_divergence(divergence), checks.flag("mixture", mixture)
    resources = Resources.checked(device, memory)
    with resources.in_use():
        models = goal.decision_class(models)
    build = partial(
        Evaluator.of_goal,
        goal=goal,
        divergence=divergence,
        mixture=mixture,
        resources=resources,
    )
    (size, policies), most = models.shape, _MAX_ENTRIES[models.pairwise]
    most_models = max(int((most / policies) ** (0.5 if models.pairwise else 1)), _MIN_MODELS)
    whole = TinyEvaluator.if_tiny(build(models, reused=size <= most_models))

    def climb(
        gammas: Float[np.ndarray, " prices"], ranked: Int[np.ndarray, "prices tried"]
    ) -> Float[np.ndarray, "prices models"]:
        if size <= most_models:
            return ascent.best(whole, gammas, ranked)
        references = np.zeros((len(gammas), size))
        for index, gamma in enumerate(gammas):
            kept = _hard_models(whole, gamma, ranked[index], most_models, ascent.seed)
            part = build(subclass(models, kept), reused=True)
            references[index, kept] = ascent.best(
                part, gammas[[index]], np.arange(most_models)[None]
            )[0]
        return references

    bounds = Structure(whole).upper_bounds
    return Search(whole, bounds, climb if ascent.steps else None, atol)


def _hard_models(
    evaluator: Evaluator[Objective],
    gamma: float,
    ranked: Int[np.ndarray, " tried"],
    count: int,
    seed: int,
) -> Int[np.ndarray, " count"]:
    """Returns the best point masses, the adversary's replies to them, and random models."""
    size, best = evaluator.size, ranked[: min(count // 4, 8)]
    nu = evaluator.solve(gamma, (best[:, None] == np.arange(size)).astype(float)).nu
    answers = np.nonzero(nu.reshape(len(best), size, -1).sum(axis=-1) > 0)[1]
    others = np.random.default_rng(seed).choice(size, count, replace=False)
    listed = np.concatenate([best, answers, ranked[: count // 2], others])
    return listed[np.sort(np.unique(listed, return_index=True)[1])[:count]]
