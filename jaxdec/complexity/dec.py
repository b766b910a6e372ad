"""The DEC at a given reference, validated and batched."""

import math

import numpy as np
from numpy.typing import ArrayLike

from jaxdec.complexity.all_policies.budget import Budget
from jaxdec.complexity.all_policies.dec import dec_over_all_policies
from jaxdec.complexity.all_policies.problem import Problem, ranges_over_all_policies
from jaxdec.complexity.continuous.dec import continuous_problem, is_continuous
from jaxdec.complexity.evaluator import DecOptions
from jaxdec.complexity.large_mdps import evaluator_for
from jaxdec.complexity.sampling_error import GameMargins, with_sampling_error
from jaxdec.core import checks
from jaxdec.core.resources import Resources
from jaxdec.core.types import Devices
from jaxdec.core.user_code import follows_user_code
from jaxdec.models.arguments import checked_class, reference_weights
from jaxdec.models.base import ModelClass
from jaxdec.models.continuous.base import ContinuousClass
from jaxdec.objectives.dec import REGRET, checked_gamma
from jaxdec.objectives.divergence import Divergence
from jaxdec.objectives.goals.base import Goal
from jaxdec.solvers.eager import warn_if_wide
from jaxdec.solvers.solution import Solution
from jaxdec.solvers.solve import Settings, Solver


@follows_user_code
def dec(
    models: ModelClass | ContinuousClass,
    gamma: ArrayLike,
    reference: ArrayLike | str | ModelClass,
    goal: Goal = REGRET,
    divergence: Divergence = "rl",
    mixture: bool = False,
    *,
    policies: str | None = None,
    search_budget: float | None = None,
    norm_bound: float | None = None,
    draws: int | None = None,
    seed: int = 0,
    solver: Solver = "auto",
    atol: float | None = None,
    rtol: float | None = None,
    max_steps: int | None = None,
    device: Devices = None,
    memory: float | str | None = None,
    vectorise: bool | None = None,
) -> Solution[np.ndarray]:
    r"""Computes the Decision-Estimation Coefficient (DEC) of a class at a reference.

    The DEC is the regret that remains once information about the true model is paid for at the rate
    :math:`\gamma`. With :math:`f^M(\pi)` the value of policy :math:`\pi` in model :math:`M`,
    :math:`\pi_M` that model's best policy, and :math:`\mu` the reference, it is

    .. math::

        \min_p \max_M \; \mathbb{E}_{\pi \sim p, \, \bar M \sim \mu} \left[
        f^M(\pi_M) - f^M(\pi) - \gamma \, D^2(M(\pi), \bar M(\pi)) \right].

    This is Definition 1 of Chen, Mei and Bai, "Unified Algorithms for RL with Decision-Estimation
    Coefficients". Another `goal` puts its own score in place of the regret (Definition 8). The
    paper's dec(M) is the largest value over all references, which `worst_case_dec` brackets.

    At a point mass the adversary can pick the reference itself, so the value is at least zero. At a
    spread-out reference every model is far from most others, and the value is often negative.

    Args:
        models: A class of N models and K policies, or a continuous class.
        gamma: The price of information, positive and at most 1e100. Its axes and the leading axes
            of `reference` broadcast into a batch, as in NumPy.
        reference: Weights on the models, of shape `[..., N]`, or one model's number or name, or
            `"uniform"`. For a continuous class, it is one model's parameters. For `unknown_mdp`, it
            is a `tabular_mdp` of one model.
        goal: One of `jd.goals`. It decides which coefficient this is, and what `output` holds.
        divergence: The divergence :math:`D^2`, whose first argument is the adversary's model.

            - `"rl"` is the squared Hellinger distance between the observations, plus the squared
              difference of the mean rewards, averaged under the first model (eq. 1).
            - `"hellinger"` is the squared Hellinger distance between the full laws, rewards
              included. It has no factor of 1/2.
            - A JAX function `(models, others, weights, *, mixture)` returns the divergence from
              each of `models` to `others`, averaged with `weights`, of shape `[len(models), K]`.
              Each new function object compiles a new program.
        mixture: Whether to measure the divergence to the mixture of the reference's models
            (eq. 26), instead of averaging it over them. The mixture's mean rewards are averaged
            with the reference's weights, which keeps this DEC at or above the averaged one.
        policies: The policies that the DEC ranges over. The default is `"all"` wherever that
            serves, unless the class was built with `policies=`. The result's `covers` says which.

            - `"listed"` is the class's list. A model's best policy is its best listed one.
            - `"all"` is every Markov policy of a class of MDPs, and a model's best policy is its
              true optimum. It serves regret, PAC and reward-free learning, with a named divergence
              and without `mixture`. The result's `policies` are the class's list, and then those
              that were found, which `models.with_extra_policies` adds to a class. Games are solved
              one after another, on the first device.
        search_budget: About how many numbers the search over all policies may compute, in the
            whole call. The default of 2e8 takes a few seconds, besides compilation. If it runs out,
            the brackets still hold, but are wider.
        norm_bound: For `linear_gaussian`, the most that the Euclidean norm of theta may be. By
            default theta is free.
        draws: For a continuous class, solve on so many draws from its prior instead, which gives
            only a lower bound. That is the default for `from_prior`. For `dirichlet_mdp`, it
            bounds the DEC of a learner that is limited to the result's `policies`.
        seed: Decides those draws.
        solver, atol, rtol, max_steps: How each game is solved, as in `solve_game`.
        device: None for JAX's default, `"cpu"`, `"gpu"`, a JAX device, a list of them, or `"all"`.
            Several devices of one process share out the models. Make N a multiple of their number,
            or each also stores the whole class.
        memory: The budget in bytes, or as text such as `"4GB"`. It is 16 GiB by default, and never
            more than the machine allows.
        vectorise: Whether a batch is solved at once from shared tables, or one game after another.
            By default it is solved at once on a GPU only.

    Returns:
        A `Solution` of NumPy arrays, with the batch axes first. `lower` and `upper` are a certified
        bracket, and `value` is an estimate inside it. `p` is the distribution over the policies to
        play, and `nu` is the adversary's reply. `covers` says what the bracket holds for. For a
        Monte Carlo class it includes the sampling error, and holds with probability 95%. For
        `unknown_mdp` and `dirichlet_mdp` it stays open, and `p` picks from `policies` the one that
        proves `upper`.

    Raises:
        ValueError: If an argument is invalid, the goal cannot score the class, `policies="all"`
            cannot serve the problem, or the work would not fit in memory.

    Warns:
        ConvergenceWarning: Once, if any bracket is wider than was asked for.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> solution = jd.dec(models, gamma=1, reference=0)
        >>> print(solution.value.round(4), solution.p.round(4))
        0.0733 [0.8167 0.1833]
        >>> print(jd.dec(models, gamma=10, reference="uniform").value.round(4))
        -0.3167
    """
    gammas = checked_gamma("gamma", gamma)
    settings = Settings.checked(solver, atol, rtol, max_steps)
    resources = Resources.checked(device, memory, split="models", vectorise=vectorise)
    options = DecOptions.checked(goal, divergence, mixture, resources)
    budget = Budget.checked(policies, search_budget)
    if is_continuous(models, norm_bound, draws):
        if isinstance(reference, str):
            raise ValueError(
                f"reference is {reference!r}, but a continuous class has no list of models to name "
                "or weigh. Pass one model's parameters, or for unknown_mdp a class of one MDP."
            )
        search = policies, search_budget
        continuous = continuous_problem(models, options, search, norm_bound, draws, seed)
        return continuous.dec(gammas, reference, settings)
    models = checked_class("models", models, any_values=True)
    references = reference_weights("reference", reference, models)
    if ranges_over_all_policies(models, goal, divergence, mixture, policies, search_budget):
        problem = Problem.checked(models, options)
        return dec_over_all_policies(problem, gammas, references, settings, budget)
    games = math.prod(checks.batch_shape(gamma=gammas.shape, reference=references.shape[:-1]))
    evaluator = evaluator_for(options, options.decision_class(models), games, references)
    solution = warn_if_wide(evaluator.solve(gammas, references, settings), settings)
    if not evaluator.models.replicates():
        return solution
    margins = GameMargins.of(evaluator)
    return with_sampling_error(evaluator, margins, gammas, references, solution, settings)
