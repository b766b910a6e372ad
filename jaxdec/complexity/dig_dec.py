"""Dig-DEC and the optimistic DEC, at a given reference."""

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxdec.complexity.evaluator import Evaluator
from jaxdec.complexity.references import point_masses
from jaxdec.core import checks
from jaxdec.core.batching import Footprint
from jaxdec.core.resources import Resources
from jaxdec.core.types import Devices
from jaxdec.core.user_code import follows_user_code
from jaxdec.models.arguments import checked_class
from jaxdec.models.base import ModelClass
from jaxdec.objectives.model_free import air
from jaxdec.objectives.model_free.infosets import Grouping, Infosets
from jaxdec.objectives.model_free.optimistic import OptimisticDecTables
from jaxdec.objectives.model_free.value_functions import ERRORS, checked_bound
from jaxdec.objectives.pure import optimistic_dec_tables
from jaxdec.solvers.eager import warn_if_wide
from jaxdec.solvers.solution import Solution
from jaxdec.solvers.solve import Settings, Solver


@follows_user_code
def dig_dec(
    models: ModelClass,
    eta: ArrayLike,
    reference: ArrayLike | str,
    infosets: Grouping = None,
    error: str = "average",
    *,
    divergence: air.WorldDivergence = "posterior",
    off_policy: ArrayLike | None = None,
    residual_bound: float | None = None,
    solver: Solver = "auto",
    atol: float | None = None,
    rtol: float | None = None,
    max_steps: int | None = None,
    device: Devices = None,
    memory: float | str | None = None,
) -> Solution[np.ndarray]:
    r"""Computes Dig-DEC, the model-free DEC driven by information gain, at a reference.

    A model-free learner keeps a distribution :math:`\rho` over infosets, which are groups of
    models. The adversary picks a distribution :math:`\nu` over worlds. A world is a model :math:`M`
    with the policy :math:`\pi^*` that regret is measured against. With :math:`V_M` the values,

    .. math::

        \min_p \max_\nu \; \mathbb{E}_{\pi \sim p, \, (M, \pi^*) \sim \nu} \Big[
        V_M(\pi^*) - V_M(\pi)
        - \tfrac{1}{\eta} \mathbb{E}_{o \sim M(\pi)} \mathrm{KL}(\nu(\cdot \mid \pi, o), \rho)
        - \tfrac{1}{\eta} \mathbb{E}_{\phi \sim \rho} \bar D^\pi(\phi \,\|\, M) \Big].

    Here :math:`\nu(\cdot \mid \pi, o)` is the posterior over the infosets after observing
    :math:`o`, and :math:`\bar D` is the estimation error of infoset :math:`\phi`. This is eq. 8 of
    "An Improved Model-Free Decision-Estimation Coefficient with Applications in Adversarial MDPs"
    (anonymous authors), before the maximum over :math:`\rho`, which `worst_case_dig_dec` brackets.
    As with `dec`, the value at a spread-out reference is often negative.

    Args:
        models: A class of N models and K policies, whose values are not Monte Carlo estimates. A
            class that is not of MDPs counts as one step, whose actions are the policies.
        eta: The rate :math:`\eta`, from 1e-12 to 1e12. Its axes and the leading axes of `reference`
            broadcast into a batch.
        reference: Weights of shape `[..., infosets]`, or one infoset's number, or `"uniform"`. The
            adversary may use only infosets of positive weight. Any positive weight counts, and at a
            large `eta` even 1e-100 can move the value far.
        infosets: How to group the worlds: what `jd.infosets` takes as `by`, or what it returns. By
            default they are grouped by value function.
        error: The estimation error, which is divided by the square of `residual_bound`. It does not
            see the law of the initial state, which the paper takes as known.

            - `"average"` is the mean over the steps of the squared mean Bellman residual
              (Theorem 7). In a hybrid class it is that of the worst feature.
            - `"squared"` is the mean over the steps of the mean squared distance to the Bellman
              backup (Theorem 11).
            - `"none"` is zero, which gives the algorithmic information ratio of eq. 1. Use it when
              an infoset's models have different value functions.
        divergence: What stands in the place of the KL term.

            - `"posterior"` is as above. It lists each policy's reachable observations, rewards
              included. There may be at most 16,384, and at most :math:`2^{25} / (N K)`, so Gaussian
              rewards are refused. Past that limit, an MDP's episodes are merged into a few hundred
              summaries. The bracket still holds for whole episodes, but may stay open.
            - `"kl_only"` is the KL from :math:`\nu` to :math:`\rho` over the infosets
              (Section 5.1). It needs no list, and has no guarantee in a hybrid class.
            - `"full_information"` is for a hybrid class whose episodes also show their reward
              (Appendix C.2). There is then an infoset for each policy and transition. States are
              drawn under each term's own transition, which unlike the printed form is convex.
            - A JAX function `(nu, rho, worlds)` returns one number for each policy, or one for all
              (eq. 2). It must be smooth and convex in `nu`, or the upper bound does not hold.
              `worlds` has each world's `infosets`, `models`, `policies` and `likelihoods`. The last
              has shape `[worlds, K, observations]`, or is None if they cannot be listed. Brackets
              allow for 1,024 roundings in the function, plus one for each world.

            The last two take at most 2,048 worlds. They cannot see a positive weight below
            2.3e-308, so one in `reference` makes `upper` infinite.
        off_policy: For MDPs of horizon H, one or more numbers alpha in (0, H]. For each policy and
            alpha, the list gains a policy that acts uniformly with probability alpha / H at each
            step (Assumption 7). In a hybrid class the new policies have infosets too.
        residual_bound: The paper's B, at least 1e-6. By default it is 1, or for the squared error
            of a hybrid class the root of the number of features. Features larger than 1 multiply
            that by the largest. The theorems need residuals within B, which the default ensures
            when rewards come only at the last step.
        solver: `"auto"` or `"interior_point"` for a primal-dual Newton method, `"mirror_descent"`
            for entropic steps that Newton's method finishes, or `"plain_mirror_descent"` for those
            steps alone. Give the last an `atol` when infosets hold several worlds.
        atol, rtol, max_steps, device, memory: As in `dec`.

    Returns:
        A `Solution` of NumPy arrays, with the batch axes first. `lower` and `upper` are a certified
        bracket, to within which `p` and `nu` are a saddle point. `nu` runs over the worlds, in the
        order of `Infosets`. For MDPs, `policies` includes those that `off_policy` added.

    Raises:
        ValueError: If an argument is invalid, the class is past a limit above, or `error` needs a
            value function that an infoset's models do not share.

    Warns:
        ConvergenceWarning: Once, if any bracket is wider than was asked for.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> solution = jd.dig_dec(models, eta=1, reference="uniform")
        >>> print(solution.value.round(3), solution.converged)
        0.014 True
    """
    etas, settings = air.checked_eta("eta", eta), Settings.checked(solver, atol, rtol, max_steps)
    resources = Resources.checked(device, memory)
    evaluator, _ = dig_evaluator(
        models, infosets, error, divergence, off_policy, residual_bound, resources
    )
    solution = evaluator.solve(etas, _weights(reference, evaluator.size), settings)
    return warn_if_wide(solution, settings)


@follows_user_code
def optimistic_dec(
    models: ModelClass,
    eta: ArrayLike,
    reference: ArrayLike | str,
    infosets: Grouping = None,
    error: str = "average",
    *,
    off_policy: ArrayLike | None = None,
    residual_bound: float | None = None,
    solver: Solver = "auto",
    atol: float | None = None,
    rtol: float | None = None,
    max_steps: int | None = None,
    device: Devices = None,
    memory: float | str | None = None,
) -> Solution[np.ndarray]:
    r"""Computes the optimistic DEC (o-dec), the baseline for Dig-DEC, at a reference.

    It measures regret against the value :math:`V_\phi(\pi_\phi)` that an infoset drawn from the
    reference :math:`\rho` predicts for its own best policy. In the notation of `dig_dec`, it is

    .. math::

        \min_p \max_M \; \mathbb{E}_{\pi \sim p, \, \phi \sim \rho} \left[
        V_\phi(\pi_\phi) - V_M(\pi) - \tfrac{1}{\eta} \bar D^\pi(\phi \,\|\, M) \right].

    This is eq. 9 of the paper that `dig_dec` cites, before the maximum over :math:`\rho`, which
    `worst_case_optimistic_dec` brackets.

    Args:
        models: A class of models that is not hybrid.
        reference: Weights of shape `[..., infosets]`, or one infoset's number, or `"uniform"`.
        infosets: How to group the models, as in `dig_dec`. The models of an infoset must share
            their value function.
        error: `"average"` or `"squared"`, as in `dig_dec`.
        eta, off_policy, residual_bound: As in `dig_dec`.
        solver, atol, rtol, max_steps, device, memory: As in `dec`.

    Returns:
        A `Solution` of NumPy arrays, with the batch axes first. `lower` and `upper` are a certified
        bracket. `p` is what to play, and `nu` is the adversary's distribution over the models.

    Raises:
        ValueError: If an argument is invalid, the class is hybrid, or an infoset has no single
            value function.

    Warns:
        ConvergenceWarning: Once, if any bracket is wider than was asked for.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> print(jd.optimistic_dec(models, eta=1, reference="uniform").value.round(3))
        0.105
    """
    etas, settings = air.checked_eta("eta", eta), Settings.checked(solver, atol, rtol, max_steps)
    evaluator = optimistic_evaluator(
        models, infosets, error, off_policy, residual_bound, Resources.checked(device, memory)
    )
    solution = evaluator.solve(etas, _weights(reference, evaluator.size), settings)
    return warn_if_wide(solution, settings)


def dig_evaluator(
    models: ModelClass,
    infosets: Grouping,
    error: str,
    divergence: air.WorldDivergence,
    off_policy: ArrayLike | None,
    bound: float | None,
    resources: Resources,
) -> tuple[Evaluator[air.DigDecTables], Infosets]:
    """Validates `dig_dec`'s arguments, and returns the coefficient with its infosets."""
    error, divergence = checks.choice("error", error, ERRORS), air.checked_divergence(divergence)
    with resources.in_use():
        models = air.decision_class(checked_class("models", models), divergence, off_policy)
        groups = air.infosets_for(models, infosets, divergence)
        tables = air.DigDecTables.of(models, groups, error, divergence, checked_bound(bound))
    footprint = Footprint(0, tables.solver_bytes())
    return Evaluator(tables, models, tables.reference_size, footprint, resources), groups


def optimistic_evaluator(
    models: ModelClass,
    infosets: Grouping,
    error: str,
    off_policy: ArrayLike | None,
    bound: float | None,
    resources: Resources,
) -> Evaluator[OptimisticDecTables]:
    """Validates `optimistic_dec`'s arguments, and returns the coefficient ready to solve."""
    with resources.in_use():
        models = air.decision_class(checked_class("models", models), "posterior", off_policy)
        tables = optimistic_dec_tables(models, infosets, error, residual_bound=bound)
    footprint = Footprint(0, tables.solver_bytes())
    return Evaluator(tables, models, tables.reference_size, footprint, resources)


def _weights(reference: object, count: int) -> Float[np.ndarray, "*batch infosets"]:
    """Returns the weights that an array, an infoset's number or "uniform" stands for."""
    if isinstance(reference, str):
        checks.choice("reference", reference, ("uniform",))
        return np.full(count, 1 / count)
    weights = checks.array("reference", reference)
    if weights.ndim == 0:
        return point_masses(checks.integer("reference", reference, most=count - 1), count)
    if weights.shape[-1] != count:
        raise ValueError(
            f"reference has {weights.shape[-1]} weights, but there are {count} infosets. "
            "jd.infosets, with the same settings, shows them."
        )
    return checks.distributions("reference", weights)
