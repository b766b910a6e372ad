"""How much a POMDP's observations reveal of its state (Chen, Mei and Bai, Definition F.22)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from jaxdec.core import checks
from jaxdec.core.bracket import Bracket
from jaxdec.core.warnings import warn_if_unconverged
from jaxdec.models.arguments import required_form
from jaxdec.models.base import ModelClass
from jaxdec.models.coverage import FINITE_CLASS
from jaxdec.models.episodic.planning import step_of
from jaxdec.models.pomdps.process import POMDP
from jaxdec.solvers.eager import solve_game
from jaxdec.solvers.working_set import MAX_COLUMNS

_ACCURACY = 1e-7
_PENALTIES = (1e1, 1e3, 1e5)  # tried in turn, since a larger one is tighter but rounds more


@dataclass(frozen=True, eq=False)
class RevealingCoefficient(Bracket):
    """Certified bounds for each model, as `revealing_coefficient` returns them.

    It unpacks as `lower, upper`.

    Example:
        >>> import jaxdec as jd
        >>> moves, emissions = [[[[0.5, 0.5]], [[0.5, 0.5]]]], [[[0.9, 0.1], [0.1, 0.9]]]
        >>> noisy = jd.models.pomdp(moves, [1, 0], emissions, None, horizon=2)
        >>> lower, upper = jd.revealing_coefficient(noisy)
        >>> bool(lower[0] <= 0.8 <= upper[0])
        True
    """

    def __iter__(self) -> Iterator[Float[np.ndarray, " models"]]:
        return iter((self.lower, self.upper))


def revealing_coefficient(models: ModelClass, steps: int = 1) -> RevealingCoefficient:
    r"""Computes how much each POMDP's next observations reveal of its hidden state.

    Let :math:`\mathbb{M}_h` hold the probability of each sequence of :math:`m` observations from
    step :math:`h`, given the actions between them and the state at that step. The coefficient is

    .. math::

        \alpha = \min_h \; \max_{L \mathbb{M}_h = I} \; \frac{1}{\| L \|_{1 \to 1}},

    the largest :math:`\alpha` for which the POMDP is :math:`m`-step :math:`\alpha`-weakly
    revealing. It is zero if the observations cannot tell some mixtures of states apart. This is
    Definition F.22 of Chen, Mei and Bai, "Unified Algorithms for RL with Decision-Estimation
    Coefficients".

    Args:
        models: A class of POMDPs, with S states, O observations and A actions. Every action counts,
            available or not.
        steps: The number :math:`m` of observations, from 1 to the horizon. The linear program has
            :math:`2 S O^m A^{m - 1}` variables, and may have at most 4,096.

    Returns:
        A certified `RevealingCoefficient`, with an entry for each model.

    Raises:
        ValueError: If the class is not of POMDPs, or `steps` is out of range or makes too large a
            program.

    Warns:
        ConvergenceWarning: If a bracket is wider than 1e-7.

    Example:
        >>> import jaxdec as jd
        >>> moves, emissions = [[[[0.5, 0.5]], [[0.5, 0.5]]]], [[[0.9, 0.1], [0.1, 0.9]]]
        >>> noisy = jd.models.pomdp(moves, [1, 0], emissions, None, horizon=2)
        >>> jd.revealing_coefficient(noisy).lower.round(6).tolist()
        [0.8]
    """
    models = required_form("models", models, POMDP, "a class from jd.models.pomdp")
    (horizon, observations, actions), states = models.layout, models.emissions.shape[2]
    steps = checks.integer("steps", steps, least=1, most=horizon)
    columns = 2 * states * observations**steps * actions ** (steps - 1)
    if columns > MAX_COLUMNS:
        raise ValueError(
            f"steps={steps} makes a linear program of {columns:,} variables, over the limit of "
            f"{MAX_COLUMNS:,}. Use fewer steps."
        )
    stationary = models.emissions.shape[1] == models.transitions.shape[1] == 1
    firsts = range(1 if stationary else horizon - steps + 1)
    entries = float(len(models)) * len(firsts) * states**2 * columns
    checks.memory("The linear programs", 96 * entries, "Use fewer models or steps.")
    matrices = np.stack([_emission_action(models, first, steps) for first in firsts], axis=1)
    lower, upper = np.zeros(matrices.shape[:2]), np.full(matrices.shape[:2], np.inf)
    for penalty in _PENALTIES:
        if (wide := upper - lower > _ACCURACY).any():
            least, most = _bracket(matrices[wide], penalty, steps)
            lower[wide], upper[wide] = np.maximum(lower[wide], least), np.minimum(upper[wide], most)
    lower, upper = lower.min(axis=1), upper.min(axis=1)
    warn_if_unconverged(converged := upper - lower <= _ACCURACY, upper - lower)
    return RevealingCoefficient(lower, upper, converged=converged, covers=FINITE_CLASS)


def _emission_action(
    models: POMDP, first: int, steps: int
) -> Float[np.ndarray, "models tests states"]:
    """Returns the chance of each sequence of observations, given its actions and a state."""
    size, states = len(models), models.emissions.shape[2]
    later = np.ones((size, states, 1))
    for step in reversed(range(first, first + steps)):
        emissions = step_of(np.asarray(models.emissions), step)
        later = (emissions[..., None] * later[:, :, None]).reshape(size, states, -1)
        if step > first:
            moves = step_of(np.asarray(models.transitions), step - 1)
            later = (moves @ later[:, None]).reshape(size, states, -1)
    return later.swapaxes(1, 2)


def _bracket(
    matrices: Float[np.ndarray, "count tests states"], penalty: float, steps: int
) -> tuple[Float[np.ndarray, " count"], Float[np.ndarray, " count"]]:
    """Returns bounds on the largest alpha with L M = alpha I and L's columns in the L1 unit ball.

    Each ball is a simplex over signed states. Penalising the equation makes a game, whose value
    bounds alpha from above, and equals it once the penalty is large enough.
    """
    count, tests, states = matrices.shape
    identity = np.eye(states)
    # [count, i, j, test, k]: how L[k, test] enters (L M)[i, j].
    products = np.einsum("ik,ctj->cijtk", identity, matrices)
    alphas = np.einsum("ciitk->ctk", products)[:, None, None] / states
    errors = products - identity[:, :, None, None] * alphas
    rows = np.stack([penalty * errors - alphas, -penalty * errors - alphas], axis=1)
    payoff = np.stack([rows, -rows], axis=-2).reshape(count, 2 * states**2, -1)
    found = solve_game(
        payoff, [2 * states] * tests, atol=max(_ACCURACY / 100, 1e-13 * penalty * tests)
    )
    signed = found.p.reshape(count, tests, 2, states)
    product = (signed[:, :, 0] - signed[:, :, 1]).swapaxes(1, 2) @ matrices
    alpha = np.trace(product, axis1=1, axis2=2) / states
    # (L M)^-1 L is a left inverse, and the inverse's norm is at most 1 / (alpha - |L M - alpha I|).
    miss = np.abs(product - alpha[:, None, None] * identity).sum(axis=1).max(axis=1)
    unit = 8 * np.finfo(float).eps * tests
    rounding = unit * (tests + states * steps)
    return alpha - miss - rounding, -found.lower + rounding + unit * penalty
