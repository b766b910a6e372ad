"""The localised DEC, and the lower bound that rests on it (Proposition E.4)."""

import math
from dataclasses import dataclass, field
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

from jaxdec.complexity.evaluator import DecOptions, Evaluator
from jaxdec.complexity.references import point_masses, reference_numbers
from jaxdec.complexity.sampling_error import GameMargins, student_margin, with_sampling_error
from jaxdec.core import checks
from jaxdec.core.bracket import Bracket
from jaxdec.core.resources import Resources
from jaxdec.core.types import Devices
from jaxdec.core.user_code import follows_user_code
from jaxdec.core.warnings import warn
from jaxdec.models.arguments import checked_class
from jaxdec.models.base import ModelClass
from jaxdec.models.coverage import coverage
from jaxdec.objectives.dec import REGRET, Objective, checked_gamma
from jaxdec.objectives.divergence import Divergence
from jaxdec.objectives.goals.base import Goal
from jaxdec.solvers.eager import solve_batch, solve_matrices, warn_if_wide, with_fallback_last
from jaxdec.solvers.game import Game
from jaxdec.solvers.solution import Solution
from jaxdec.solvers.solve import DEFAULTS, Settings

# A model this close to the radius counts as within it. A small radius has a smaller allowance.
_TIE = 1e-9
_MIN_TIE = 1e-13
_ACCURATE = Settings(atol=_TIE / 10)
_MAX_ENTRIES = 2**33  # in all of one call's games


@dataclass(frozen=True, eq=False)
class LocalisedDec(Bracket):
    """A certified bracket on the localised DEC, as `localised_dec` returns it.

    The fields have the broadcast shape of `gamma` and `radius`.

    Attributes:
        reference: The number of the model at which `lower` holds.
        members: Whether each model lies within the radius of that one, along a last axis of N.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> jd.localised_dec(models, gamma=1, radius=0.1, reference=0).members.tolist()
        [True, False]
    """

    reference: Int[np.ndarray, " *batch"]
    members: Bool[np.ndarray, "*batch models"] = field(repr=False)


@dataclass(frozen=True, eq=False)
class MinimaxBound:
    """A lower bound for every algorithm, as `minimax_lower_bound` returns it.

    Attributes:
        conditional_bound: If `c0` is large enough, every algorithm has at least this expected
            regret on some model. For a goal that explores freely, it bounds the output's expected
            score instead.
        c0: The constant that was assumed.
        gamma: The price of information at which the localised DEC gave the bound.
        reference: The number of the model at which it did.
        covers: What the bound holds for, as in `Bracket`.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> found = jd.minimax_lower_bound(models, rounds=1, c0=1)
        >>> print(round(found.gamma, 3), found.reference)
        0.292 1
    """

    conditional_bound: float
    c0: float
    gamma: float
    reference: int
    covers: str | None


@follows_user_code
def localised_dec(
    models: ModelClass,
    gamma: ArrayLike,
    radius: ArrayLike,
    reference: int | str | None = None,
    goal: Goal = REGRET,
    divergence: Divergence = "rl",
    *,
    device: Devices = None,
    memory: float | str | None = None,
) -> LocalisedDec:
    r"""Computes the DEC at one model, against only the models whose scores are close to its own.

    With :math:`\mathrm{SubOpt}_M(p)` the goal's score of an output :math:`p` in model :math:`M`,
    the adversary of `dec` at the reference :math:`\bar M` is restricted to

    .. math::

        \mathcal{M}_\varepsilon(\bar M) = \left\{ M : \left| \mathrm{SubOpt}_M(p)
        - \mathrm{SubOpt}_{\bar M}(p) \right| \le \varepsilon \text{ for all } p \right\}.

    This is eq. 54 of Chen, Mei and Bai, "Unified Algorithms for RL with Decision-Estimation
    Coefficients".

    Args:
        models: A class of N models. If it is a Monte Carlo class, the bracket allows for the
            sampling error, as in `dec`.
        gamma: The price of information, positive. It broadcasts with `radius` into a batch.
        radius: The radius :math:`\varepsilon`, at least zero. A model that is outside it by at most
            1e-9, or by less if the radius is small, counts as within it.
        reference: The number or name of :math:`\bar M`. By default the result is the largest over
            all the models.
        goal: One of `jd.goals`.
        divergence: `"rl"`, `"hellinger"` or a function, as in `dec`.
        device, memory: The device, as in `run`, and the memory budget, as in `dec`.

    Returns:
        A `LocalisedDec`, with a certified bracket, the reference that attains it, and the models
        within the radius of that reference.

    Raises:
        ValueError: If an argument is invalid, or the solves have over :math:`2^{33}` entries in
            all. Name a reference, or use fewer values of `gamma`.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> print(jd.localised_dec(models, gamma=1, radius=0.5, reference=0).upper.round(4))
        0.0733
    """
    options = DecOptions.checked(goal, divergence, False, Resources.checked(device, memory))
    models, resources = checked_class("models", models), options.resources
    gammas, radii = checked_gamma("gamma", gamma), checks.non_negative("radius", radius)
    shape = checks.batch_shape(gamma=gammas.shape, radius=radii.shape)
    size, references = len(models), reference_numbers(reference, models).tolist()
    evaluator = options.evaluator(options.decision_class(models), reused=False)
    replicates = evaluator.models.replicates()
    margins = GameMargins.of(evaluator) if replicates else None
    with resources.in_use():
        losses, blocks = _losses(evaluator, len(references) * math.prod(shape))
        loss_margin = 0 if margins is None else margins.loss
        if replicates and margins is None:
            parts = (options.evaluator(part, reused=False).problem for part in replicates)
            loss_margin = student_margin([_loss_matrix(part) for part in parts])
    attempts = with_fallback_last(evaluator.problem, DEFAULTS)

    def against(near: Bool[np.ndarray, "... models"], index: int) -> Solution[np.ndarray]:
        batched = {"gamma": (gammas, 0), "radius": (near, 1), "reference": (np.array(index), 0)}
        solved = solve_batch(_solve, attempts, batched, evaluator.footprint, resources)
        return warn_if_wide(solved).replace(covers=coverage(evaluator.models))

    lower, upper = np.full(shape, -np.inf), np.full(shape, -np.inf)
    best, members = np.zeros(shape, int), np.zeros((*shape, size), bool)
    converged = np.ones(shape, bool)
    reach = (radii + np.clip(1e-6 * radii, _MIN_TIE, _TIE))[..., None]
    for index in references:
        distances, weights = _distances(losses, blocks, index), point_masses(index, size)
        # In a Monte Carlo class, each of two models' scores may be off by the margin.
        doubt = 2 * loss_margin * (1 - weights)
        near, may_be_near = distances + doubt <= reach, distances - doubt <= reach
        widened = partial(with_sampling_error, evaluator, margins, gammas, weights)
        if margins is not None:
            sides = np.stack([near, may_be_near])
            solved = widened(against(distances <= reach, index), members=sides)
        elif replicates:
            hardest = widened(against(may_be_near, index))
            solved = widened(against(near, index)).replace(upper=hardest.upper)
        else:
            solved = against(near, index)
        converged &= solved.converged
        better = solved.lower > lower
        lower, upper = np.maximum(lower, solved.lower), np.maximum(upper, solved.upper)
        best, members = np.where(better, index, best), np.where(better[..., None], near, members)
    return LocalisedDec(
        lower, upper, best[()], members, converged=converged[()], covers=solved.covers
    )


@follows_user_code
def minimax_lower_bound(
    models: ModelClass,
    rounds: int,
    goal: Goal = REGRET,
    *,
    c0: float,
    reference: int | str | None = None,
    device: Devices = None,
    memory: float | str | None = None,
) -> MinimaxBound:
    r"""Bounds from below the regret of every algorithm, given the paper's unstated constant.

    For a bound on regret or PAC learning that needs no constant, and is usually far larger, use
    `minimax_regret`.

    For any algorithm of :math:`T` rounds, there is a model on which the expected regret is at least

    .. math::

        \frac{T}{6} \max_{\gamma > 0} \max_{\bar M}
        \mathrm{dec}_\gamma(\mathcal{M}_{\varepsilon_\gamma}(\bar M), \bar M),
        \qquad \varepsilon_\gamma = \frac{\gamma}{c_0 \log(2T) \, T},

    where the coefficient is that of `localised_dec`. For a goal that explores freely, the bound is
    on the output's expected score, and has no factor of :math:`T`. This is Proposition E.4 of Chen,
    Mei and Bai, "Unified Algorithms for RL with Decision-Estimation Coefficients", at the best of a
    grid of gammas. The paper picks a law for the rewards under which its divergence bounds
    Hellinger distance (eq. 51). A class here has its own law, so this uses Hellinger distance.

    The bound needs models that are too close to tell apart in :math:`T` rounds. A finite class runs
    out of them, so the bound rises with :math:`T` and then falls to zero. A bound on regret at one
    horizon holds for every longer one.

    Args:
        models: A class of models.
        rounds: The horizon :math:`T`, from 1 to 1e12.
        goal: One of `jd.goals`.
        c0: The paper's "large absolute constant", which it does not give. It must be positive.
        reference: The number or name of :math:`\bar M`. By default every model is tried.
        device, memory: The device, as in `run`, and the memory budget, as in `dec`.

    Returns:
        A `MinimaxBound`. Its `conditional_bound` is one-sided, and holds if `c0` is large enough.

    Warns:
        UserWarning: If the bound is zero.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.501, 0.499], [0.499, 0.501]])
        >>> round(jd.minimax_lower_bound(models, rounds=100, c0=1).conditional_bound, 3)
        0.017
    """
    rounds = checks.integer("rounds", rounds, least=1, most=10**12)
    c0 = checks.number("c0", checks.positive("c0", c0))
    # The best radius shrinks as one over the horizon's root, so the grid follows it down.
    decades = int(np.clip(np.ceil(np.log10(c0 * np.log(2 * rounds) * rounds) / 2), 4, 12))
    radii = np.geomspace(10.0**-decades, 1, 8 * decades + 1)
    gammas = radii * c0 * np.log(2 * rounds) * rounds
    found = localised_dec(
        models, gammas, radii, reference, goal, "hellinger", device=device, memory=memory
    )
    best = found.lower.argmax()
    bound = max(found.lower[best], 0) * (1 if goal.separate_output else rounds) / 6
    if bound == 0:
        warn(
            f"The bound is zero at {rounds:,} rounds. It needs models that differ in their best "
            "policy and are too close to tell apart in so many rounds, and a finite class runs out "
            "of those as rounds grows. It does not say that learning is free. Add closer models, "
            "or use fewer rounds: a bound on regret holds for every longer horizon too.",
            UserWarning,
        )
    return MinimaxBound(
        float(bound), c0, float(gammas[best]), int(found.reference[best]), found.covers
    )


def _losses(
    evaluator: Evaluator[Objective], solves: int
) -> tuple[Float[np.ndarray, "models criteria outputs"], tuple[int, ...]]:
    """Returns the goal's table of losses, and the sizes of the output's simplices."""
    objective, (size, policies) = evaluator.problem, evaluator.models.shape
    game = jax.eval_shape(_loss_game, objective)
    (rows, columns), skipped = game.shape, int(objective.goal.separate_output)
    entries = rows * (rows // size) * columns
    checks.memory("Comparing the models' scores", 48.0 * entries, "Use fewer models or policies.")
    if entries * solves > _MAX_ENTRIES:
        raise ValueError(
            f"This takes {solves:,} solves of {entries:,} entries, over the limit of "
            f"{_MAX_ENTRIES:,} in all. Name a reference, or use fewer values of gamma."
        )
    losses = np.asarray(_loss_matrix(objective)).reshape(size, -1, columns)
    return losses[..., skipped * policies :], game.simplices.sizes[skipped:]


def _loss_game(objective: Objective) -> Game:
    """Returns the game at a gamma of zero, whose payoffs are the losses alone."""
    return objective.game(0, objective.weights(0))


@jax.jit
def _loss_matrix(objective: Objective) -> Float[Array, "rows columns"]:
    return _loss_game(objective).matrix()


def _distances(
    losses: Float[np.ndarray, "models criteria outputs"], blocks: tuple[int, ...], reference: int
) -> Float[np.ndarray, " models"]:
    """Returns the most by which each model's score of an output differs from the reference's.

    A score is the largest of its criteria, so each criterion's lead is the value of a game.
    """
    centre = losses[reference]
    if len(centre) == len(blocks) == 1:
        return np.abs(losses[:, 0] - centre[0]).max(axis=1)
    shortfalls = np.stack([centre - losses[:, :, None], losses[:, None] - centre[:, None]], axis=1)
    leads = -warn_if_wide(solve_matrices(shortfalls, blocks, _ACCURATE)).lower.min(axis=(1, 2))
    return np.where(np.arange(len(losses)) == reference, 0, leads)


def _solve(shared: tuple[Objective, Settings], task: dict[str, Array]) -> Solution[Array]:
    objective, settings = shared
    weights = objective.weights(jnp.asarray(task["reference"]))
    return objective.at(weights, task["radius"]).solve(task["gamma"], settings)
