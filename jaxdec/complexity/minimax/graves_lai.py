"""The least regret, for each unit of log T, with which one model can be learned."""

import math
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from jaxdec.complexity.gap_table import ULP, GapTable
from jaxdec.complexity.references import point_masses
from jaxdec.core.bracket import Bracket
from jaxdec.core.resources import Resources
from jaxdec.core.types import Devices
from jaxdec.core.user_code import follows_user_code
from jaxdec.models.arguments import model_number
from jaxdec.models.base import ModelClass
from jaxdec.objectives.dec import REGRET
from jaxdec.solvers.eager import solve_padded

_TIE = 1e-12


@dataclass(frozen=True, eq=False)
class GravesLai(Bracket):
    """A certified bracket on the Graves-Lai constant, as `graves_lai` returns it.

    It is `converged` if its ends agree to a millionth.

    Attributes:
        allocation: How often to play each policy, for each unit of log T, [K]. It proves `upper`,
            and is zero at the truth's best policies, which take all the other rounds.
        alternatives: Whether each model is one that the allocation must rule out, [N].
        nu: The weights on those models that prove `lower`, [N]. They are zero if there are none.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.5, 0.3], [0.5, 0.7], [0.4, 0.6]])
        >>> jd.graves_lai(models, truth=0).alternatives.tolist()
        [False, True, False]
    """

    allocation: Float[np.ndarray, " policies"]
    alternatives: Bool[np.ndarray, " models"]
    nu: Float[np.ndarray, " models"]


@follows_user_code
def graves_lai(
    models: ModelClass,
    truth: int | str,
    *,
    device: Devices = None,
    memory: float | str | None = None,
) -> GravesLai:
    r"""Computes the Graves-Lai constant, the least regret for each unit of log T on one model.

    An algorithm whose regret grows more slowly than every power of :math:`T`, on every model of the
    class, has a regret of at least :math:`(c - o(1)) \log T` on the truth :math:`M^*`. With
    :math:`g` the truth's gaps,

    .. math::

        c = \min_{\eta \ge 0} \Big\{ \sum_\pi \eta_\pi \, g(\pi) : \sum_\pi \eta_\pi \,
        \mathrm{KL}(M^*(\pi) \,\|\, M(\pi)) \ge 1 \text{ for every alternative } M \Big\}.

    An alternative is a model in which none of the truth's best policies is best, although each of
    them shows just what it shows under the truth. So only costly policies can rule it out. With
    no alternative, the constant is zero, as it is for most classes drawn at random.

    Gaps up to 1e-12 count as ties, and tied policies are all best. A divergence counts as zero if
    it is so within rounding error. A model at infinite divergence is no alternative, since a few
    plays rule it out. An alternative that no policy tells from the truth makes the constant
    infinite. The allocation is then for the other alternatives.

    Args:
        models: A class of N models whose family has a KL divergence, as in `minimax_regret`.
        truth: The number or name of the true model.
        device, memory: The device, as in `run`, and the memory budget, as in `dec`.

    Returns:
        A `GravesLai`, with a certified bracket on the class's scale of values, and the allocation.

    Raises:
        ValueError: If an argument is invalid, or the family has no KL divergence.

    Example:
        Here the constant is a gap of 0.2, over the divergence between coins of 0.3 and 0.7.

        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.5, 0.3], [0.5, 0.7], [0.4, 0.6]])
        >>> found = jd.graves_lai(models, truth=0)
        >>> print(round(found.upper, 3), found.allocation.round(3))
        0.59 [0.    2.951]
    """
    table = GapTable.checked(models, REGRET, Resources.checked(device, memory))
    truth, (size, policies) = model_number("truth", truth, table.models), table.gaps.shape
    least, most = table.kl_from_blend(point_masses(truth, size))
    tie = max(_TIE, 2 * table.gap_error)
    is_best = table.gaps[truth] <= tie
    alternatives = np.all((least[:, is_best] == 0) & (table.gaps[:, is_best] > tie), axis=1)
    alternatives &= np.isfinite(most).all(axis=1)
    visible = alternatives & least.any(axis=1)
    lower, upper, allocation, nu = 0.0, 0.0, np.zeros(policies), np.zeros(size)
    if visible.any():
        # A strategy is each policy's share of the regret, and pays the information that it buys.
        gaps, pairs = table.gaps[truth, ~is_best], np.ix_(visible, ~is_best)
        dearest, cheapest = gaps + table.gap_error, gaps - table.gap_error
        solution = solve_padded(-np.stack([least[pairs] / dearest, most[pairs] / cheapest]))
        shares = solution.p[0]
        if not (least[pairs] @ shares).all():
            # A divergence far below the others can escape the solver.
            shares = (shares + 1 / len(shares)) / 2
        bought = (least[pairs] @ (shares / dearest)).min() * (1 - 2 * ULP * (policies + 8))
        allocation[~is_best] = shares / dearest / bought
        lower, upper = float((4 * ULP - 1) / solution.lower[1]), float(1 / bought)
        nu[visible] = solution.nu[1]
    if (unseen := alternatives & ~visible).any():
        lower, upper, nu = math.inf, math.inf, unseen / unseen.sum()
    converged = bool(lower >= (1 - 1e-6) * upper)
    return GravesLai(
        lower, upper, allocation, alternatives, nu, converged=converged, covers=table.covers
    )
