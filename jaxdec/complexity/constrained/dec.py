"""The constrained DEC of Foster, Golowich and Han, validated and batched."""

import math
from dataclasses import dataclass, field
from typing import cast

import numpy as np
from jaxtyping import Float, Shaped
from numpy.typing import ArrayLike

from jaxdec.complexity.constrained.branching import WIDTH, good_strategies, narrowed
from jaxdec.complexity.constrained.problems import Problems
from jaxdec.complexity.constrained.worst_case import ConstrainedSupremum, is_closed
from jaxdec.complexity.gap_table import GapTable
from jaxdec.core import checks
from jaxdec.core.batching import task_indices
from jaxdec.core.bracket import Bracket
from jaxdec.core.resources import Resources
from jaxdec.core.types import Devices
from jaxdec.core.user_code import follows_user_code
from jaxdec.models.arguments import reference_weights
from jaxdec.models.base import ModelClass
from jaxdec.objectives.dec import REGRET
from jaxdec.objectives.goals.base import Goal
from jaxdec.solvers.eager import padded_height

_MIN_RADIUS = 1e-9
_NODE_ENTRIES, _MIN_NODES, _MAX_NODES = 2**23, 16, 2**14
_ENTRIES_AT_ONCE = 2**20


@dataclass(frozen=True, eq=False)
class ConstrainedDec(Bracket):
    r"""A certified bracket on the constrained DEC, as `constrained_dec` returns it.

    The fields have the broadcast shape of `epsilon` and the leading axes of `reference`.

    Attributes:
        lower: A certified lower bound, which holds at `reference`.
        upper: A certified upper bound. In the worst case, it holds at every reference.
        converged: Whether `upper - lower` is at most 1e-7. In the worst case, 1e-4 or 1% of `upper`
            is enough.
        p: The best distribution found for playing the policies at `reference`, along a last axis.
            With `output`, it proves `upper` if the reference was given.
        output: What to recommend. For regret, this is `p`.
        reference: The reference's weights, along a last axis. In the worst case, they are the
            hardest that the search found.
        upper_from: The name of the proof that gave `upper`.

            - `"strategy"` is the value of `p` and `output`, at a given reference.
            - `"minimax loss"` rules no model out, and holds at every reference.
            - `"rank of the values"` is :math:`\varepsilon \sqrt{c d}`. The values span :math:`d`
              dimensions, and differ by at most :math:`\sqrt{c}` times a Hellinger distance.
            - `"branch and bound"` cuts the references into simplices, on up to 4 models.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> found = jd.constrained_dec(models, epsilon=1, reference=0)
        >>> print(found.p.round(3), found.converged)
        [0.667 0.333] True
    """

    p: Float[np.ndarray, "*batch policies"]
    output: Float[np.ndarray, "*batch policies"]
    reference: Float[np.ndarray, "*batch models"] = field(repr=False)
    upper_from: Shaped[np.ndarray, " *batch"]


@follows_user_code
def constrained_dec(
    models: ModelClass,
    epsilon: ArrayLike,
    reference: ArrayLike | str | None = None,
    goal: Goal = REGRET,
    *,
    max_nodes: int | None = None,
    device: Devices = None,
    memory: float | str | None = None,
) -> ConstrainedDec:
    r"""Brackets the regret that remains against the models which the learner cannot rule out.

    With :math:`g^M(\pi)` the gap between the best value in model :math:`M` and that of policy
    :math:`\pi`, and :math:`\bar M` the mixture of the reference's models, the constrained DEC is

    .. math::

        \inf_p \max_{M \in \mathcal{M} \cup \{\bar M\}} \left\{ \mathbb{E}_{\pi \sim p} \, g^M(\pi)
        : \mathbb{E}_{\pi \sim p} \, D_{\mathrm{H}}^2(M(\pi), \bar M(\pi)) \le \varepsilon^2
        \right\}.

    The PAC form has one distribution in the constraint and another in the gap. It does not add
    :math:`\bar M` to the class, and scores an empty set of models as zero. Both are due to Foster,
    Golowich and Han, "Tight Guarantees for Interactive Decision Making with the Decision-Estimation
    Coefficient". The squared Hellinger distance has no factor of 1/2, and lies in [0, 2].

    Branch and bound chooses the models to rule out. At a given reference, it closes the bracket on
    up to 12 models and 16 policies, and often on far more. The value can jump as the radius grows.
    Within rounding error of a jump, the bracket spans both sides.

    Args:
        models: A class of N models and K policies. If it is a Monte Carlo class, the bracket
            allows for the sampling error, as in `dec`.
        epsilon: The radius, at least 1e-9. Its axes and the leading axes of `reference` broadcast
            into a batch, as in NumPy.
        reference: Weights on the models, of shape `[..., N]`, or one model's number or name, or
            `"uniform"`. By default the result is the worst case over all weights.
        goal: `jd.goals.Regret()` or `jd.goals.PAC()`.
        max_nodes: About how many games branch and bound may solve for each radius and reference.
            The default falls from 16,384 on a small class to 16 on a large one.
        device: The device to compute on, as in `run`.
        memory: The memory budget, as in `dec`.

    Returns:
        A `ConstrainedDec`, with a certified bracket and the strategy that proves its upper end. A
        bracket that stays open is marked in `converged`, with no warning.

    Raises:
        ValueError: If an argument is invalid, the work would not fit in memory, or the family has
            no distance to a mixture and `reference` is one.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> print(jd.constrained_dec(models, epsilon=[0.1, 1], reference=0).upper.round(4))
        [0.     0.1333]
    """
    table = GapTable.checked(models, goal, Resources.checked(device, memory))
    radii = checks.positive("epsilon", epsilon)
    checks.entries("epsilon", radii, radii >= _MIN_RADIUS, "must be at least 1e-9")
    size, policies = table.gaps.shape
    nodes = _NODE_ENTRIES // (padded_height(size + 1) * sum(table.blocks))
    nodes = int(np.clip(nodes, _MIN_NODES, _MAX_NODES))
    nodes = nodes if max_nodes is None else checks.integer("max_nodes", max_nodes, least=1)
    if reference is None:
        return _in_the_worst_case(table, radii, nodes)

    references = reference_weights("reference", reference, table.models)
    shape = checks.batch_shape(epsilon=radii.shape, reference=references.shape[:-1])
    count = math.prod(shape)
    checks.memory("The results", 8.0 * count * (size + 2 * policies), "Split the batch.")
    owners, flat_radii = task_indices(references.shape[:-1], shape), np.broadcast_to(radii, shape)
    lower, upper = np.zeros((2, count))
    strategies = np.zeros((count, sum(table.blocks)))
    for index, weights in enumerate(references.reshape(-1, size)):
        (tasks,) = np.nonzero(owners == index)
        found = _at_reference(table, flat_radii.flat[tasks], weights, nodes)
        lower[tasks], upper[tasks], strategies[tasks] = found
    lower, upper, strategies = (
        part.reshape(shape + part.shape[1:])[()] for part in (lower, upper, strategies)
    )
    return ConstrainedDec(
        lower,
        upper,
        strategies[..., :policies],
        strategies[..., -policies:],
        np.broadcast_to(references, (*shape, size)).copy(),
        np.full(shape, "strategy")[()],
        converged=upper - lower <= WIDTH,
        covers=table.covers,
    )


def _at_reference(
    table: GapTable,
    radii: Float[np.ndarray, " radii"],
    reference: Float[np.ndarray, " models"],
    most_nodes: int,
) -> tuple[
    Float[np.ndarray, " radii"], Float[np.ndarray, " radii"], Float[np.ndarray, "radii columns"]
]:
    """Returns the lower bounds, the upper bounds and the strategies at one reference."""
    distinct, positions = np.unique(radii, return_inverse=True)
    distances, parts = table.hellinger_bounds(reference[None]), []
    step = max(_ENTRIES_AT_ONCE // (padded_height(len(reference)) * sum(table.blocks)), 1)
    for first in range(0, len(distinct), step):
        problems = Problems.of(table, distinct[first:][:step], distances, reference[None, None])
        parts.append(vars(narrowed(problems, good_strategies(problems), most_nodes)).values())
    lower, upper, strategies = map(np.concatenate, zip(*parts, strict=True))
    # The value grows with the radius, so a strategy also serves all smaller radii.
    serving = np.array([index + upper[index:].argmin() for index in range(len(upper))])[positions]
    return np.maximum.accumulate(lower)[positions], upper[serving], strategies[serving]


def _in_the_worst_case(
    table: GapTable, radii: Float[np.ndarray, " *batch"], most_nodes: int
) -> ConstrainedDec:
    lower, upper, references, names, found = ConstrainedSupremum(table, most_nodes).search(radii)
    strategies, policies = np.asarray(found), table.gaps.shape[1]
    return ConstrainedDec(
        lower,
        upper,
        strategies[..., :policies],
        strategies[..., -policies:],
        references,
        cast(np.ndarray, names),
        converged=is_closed(lower, upper)[()],
        covers=table.covers,
    )
