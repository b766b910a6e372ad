"""Optimistic covers of MDP classes with known rewards (Example F.13 and Proposition F.14)."""

import itertools
import math

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

from jaxdec.core import checks
from jaxdec.models.axes import Axes, compact
from jaxdec.models.covers.base import Cover, CoveredMDP, checked_grid, combinations
from jaxdec.models.covers.mixture_cells import mixture_cells
from jaxdec.models.episodic.arguments import mask_along
from jaxdec.models.episodic.availability import (
    Mask,
    blanked_rewards,
    in_use,
    moving_steps,
)
from jaxdec.models.mdps.constructors import tabular_mdp
from jaxdec.models.mdps.tabular import Dynamics

# Unknown probabilities that total less than this are all zero.
_NEGLIGIBLE = 1e-12


def tabular_cover(
    template: ArrayLike,
    initial: ArrayLike,
    rewards: ArrayLike | None,
    resolution: int,
    policies: ArrayLike | str | None = None,
    horizon: int | None = None,
    rescale: bool = False,
    *,
    available: ArrayLike | None = None,
) -> Cover:
    r"""Describes a finite cover of all the MDPs that fit a template with unknown probabilities.

    A cover is a finite class that stands for an infinite one. Each of its models lies in one cell
    of a grid, and carries the cell's ceilings, which are the largest probability of each move in
    it. If a distribution's unknown entries total u, an entry p has the ceiling

    .. math:: \tilde{p} = \delta \lceil p / \delta \rceil, \qquad \delta = u / \mathrm{resolution}.

    This is Example F.13 of Chen, Mei and Bai, "Unified Algorithms for RL with Decision-Estimation
    Coefficients". Tempered Aggregation, MOPS and OMLE use the ceilings as likelihoods. The size is
    a product over all the unknown distributions, so only a few of them are practical. A bracket on
    the built class is for that finite class, and not for the infinite one.

    Args:
        template: Transitions, [H - 1, S, A, S], or [S, A, S] for stationary MDPs, in which NaN
            marks an unknown probability.
        initial: The distribution of the first state, [S], which may hold NaN too.
        rewards: The known mean rewards, [H, S, A] or [S, A], with no axis of models, or None.
        resolution: The number of cells along each unknown probability.
        policies, horizon, rescale, available: As in `tabular_mdp`.

    Returns:
        A description with the exact `size`, and `rho`, an upper bound on the cover's radius. Its
        `build()` returns the class, and nothing large exists before that call.

    Example:
        >>> import jaxdec as jd
        >>> import numpy as np
        >>> unknown = [np.nan, np.nan]
        >>> template = [[unknown, unknown], [[0, 1], [0, 1]]]
        >>> cover = jd.models.tabular_cover(template, [1, 0], None, resolution=8, horizon=3)
        >>> cover.size, round(cover.rho, 2), len(cover.build())
        (64, 0.52, 64)
    """
    axes, resolution = Axes(horizon), checks.integer("resolution", resolution, least=1)
    layout, table = "[moves], states, actions, states", checks.numbers("template", template)
    shape = axes.numbers("template", table, layout).shape
    mask = mask_along(axes, available)
    # An unavailable action has no unknowns to cover.
    table = np.where(_used(mask, shape)[..., None], table, np.eye(1, shape[-1])[0]).reshape(
        table.shape
    )
    moves = _checked_template(axes, "template", table, layout)
    start = _checked_template(axes, "initial", initial, "states")
    known = _known_rewards(axes, rewards, policies, mask)
    rows = np.vstack([start, moves.reshape(-1, len(start))])
    unknown, spare = np.isnan(rows), np.maximum(1 - np.nansum(rows, axis=1), 0)
    free = np.where(spare > _NEGLIGIBLE, unknown.sum(axis=1), 0).tolist()
    counts = [_cell_count(entries, resolution) for entries in free]
    excess = spare * np.maximum(np.array(free) - 1, 0) / resolution
    steps = np.broadcast_to(
        excess[1:].reshape(len(moves), -1).max(axis=1), max(axes["steps"] - 1, len(moves))
    )

    def build() -> CoveredMDP:
        chosen = combinations(counts)
        laws, ceilings = np.tile(np.nan_to_num(rows), (2, len(chosen), 1, 1))
        for row in np.flatnonzero(free):
            tops = _cell_tops(free[row], resolution)[chosen[:, row]]
            centres = tops - (tops.sum(axis=1, keepdims=True) - resolution) / free[row]
            for table, cells in ((laws, centres), (ceilings, tops)):
                table[:, row, unknown[row]] = cells * spare[row] / resolution
        dynamics, upper = (
            Dynamics(table[:, 1:].reshape(-1, *moves.shape), table[:, 0])
            for table in (laws, ceilings)
        )
        return _covered(dynamics, upper, known, policies, axes["steps"], rescale, mask)

    rho = _radius([excess[0], *steps[: axes["steps"] - 1]])
    return Cover(math.prod(counts), rho, rows.size + axes["steps"] * len(rows), build)


def linear_mixture_cover(
    features: ArrayLike,
    low: ArrayLike,
    high: ArrayLike,
    resolution: ArrayLike,
    initial: ArrayLike,
    rewards: ArrayLike | None,
    policies: ArrayLike | str | None = None,
    horizon: int | None = None,
    rescale: bool = False,
    *,
    stationary: bool = True,
    available: ArrayLike | None = None,
) -> Cover:
    r"""Describes a finite cover of the linear mixture MDPs whose parameters lie in a box.

    The MDPs are those of `linear_mixture_mdp`, with known rewards:

    .. math::

        P_h(s' \mid s, a) = \langle \theta_h, \phi_h(s' \mid s, a) \rangle, \qquad
        \mathrm{low} \le \theta_h \le \mathrm{high}.

    The box is cut into a grid. Each cell in which some parameter gives valid probabilities becomes
    one model, with ceilings as in `tabular_cover`. This is Proposition F.14 of Chen, Mei and Bai,
    "Unified Algorithms for RL with Decision-Estimation Coefficients".

    Args:
        features: The features of each move, [H - 1, S, A, S, d] or [S, A, S, d].
        low: The box's lower corner, as one number or [d].
        high: Its upper corner, as one number or [d]. Where it equals `low`, the parameter is known.
        resolution: The number of cells along each axis, as one number or [d].
        initial: The known distribution of the first state, [S].
        rewards: The known mean rewards, [H, S, A] or [S, A], with no axis of models, or None.
        policies, horizon, rescale, available: As in `tabular_mdp`.
        stationary: Whether one parameter serves all steps. If not, the size is a product over them.

    Returns:
        A cover, as from `tabular_cover`.

    Raises:
        ValueError: If no parameter in the box gives valid probabilities.

    Example:
        >>> import jaxdec as jd
        >>> import numpy as np
        >>> stay, switch = np.eye(2)[:, None], np.eye(2)[::-1, None]  # two states, one action
        >>> features = np.stack([stay, switch], axis=-1)
        >>> cover = jd.models.linear_mixture_cover(features, 0, 1, 4, [1, 0], None, horizon=2)
        >>> cover.size  # of the 16 cells, those in which the two weights can sum to one
        4
    """
    axes = Axes(horizon)
    features = axes.array("features", features, "[moves], states, actions, states, dimensions")
    mask = mask_along(axes, available)
    used = _used(mask, features.shape)[..., None, None]
    # An unused law becomes a copy of one in use, so that it adds no constraint on theta.
    firsts = features[np.arange(len(features)), 0, used[:, 0, :, 0, 0].argmax(axis=1)]
    features = np.where(used, features, firsts[:, None, None])
    start = axes.distributions("initial", initial, "states")
    known = _known_rewards(axes, rewards, policies, mask)
    grid = checked_grid(low, high, resolution, features.shape[-1:])
    moves = max(axes["steps"] - 1, 1)
    if checks.flag("stationary", stationary):
        factors = [mixture_cells(features, *grid)]
    else:
        factors = [mixture_cells(step_features[None], *grid) for step_features in features]
        factors *= moves // len(features)
    counts = [len(laws) for laws, _ in factors]
    excess = np.concatenate(
        [ceilings.sum(axis=-1).max(axis=(0, 2, 3)) - 1 for _, ceilings in factors]
    )

    def build() -> CoveredMDP:
        chosen = list(zip(factors, combinations(counts).T, strict=True))
        starts = np.tile(start, (math.prod(counts), 1))
        dynamics, upper = (
            Dynamics(np.hstack([tables[side][cells] for tables, cells in chosen]), starts)
            for side in (0, 1)
        )
        return _covered(dynamics, upper, known, policies, axes["steps"], rescale, mask)

    rho = _radius(np.broadcast_to(excess, moves)[: axes["steps"] - 1])
    return Cover(math.prod(counts), rho, axes["steps"] * features[0, ..., 0].size, build)


def _checked_template(
    axes: Axes, name: str, template: ArrayLike, layout: str
) -> Float[np.ndarray, "*rows states"]:
    """Returns a validated template, whose known entries leave room for the unknown ones."""
    given = checks.numbers(name, template)
    unknown = np.isnan(given)
    shape = axes.array(name, np.where(unknown, 0, given), layout).shape
    spare = np.maximum(1 - np.nansum(given, axis=-1, keepdims=True), 0)
    evenly = spare / np.maximum(unknown.sum(axis=-1, keepdims=True), 1)
    return np.where(
        unknown, np.nan, checks.distributions(name, np.where(unknown, evenly, given))
    ).reshape(shape)


def _known_rewards(
    axes: Axes, rewards: ArrayLike | None, policies: ArrayLike | str | None, mask: Mask
) -> Float[np.ndarray, "#steps states actions"] | None:
    """Returns the validated rewards. It checks the policies too, which may set the horizon."""
    if isinstance(policies, str):
        checks.choice("policies", policies, ("all",))
    elif policies is not None:
        axes.distributions("policies", policies, "policies, [steps], states, actions")
    if rewards is None:
        return None
    table = checks.numbers("rewards", rewards)
    shape = axes.numbers("rewards", table, "[steps], states, actions").shape
    if mask is not None:
        table = blanked_rewards("rewards", table[None], mask)[0]
    return checks.finite("rewards", table).reshape(shape)


def _used(mask: Mask, shape: tuple[int, ...]) -> Bool[np.ndarray, "#moves states actions"]:
    """Returns which laws are ever followed, in a table whose shape starts (moves or 1, S, A)."""
    moving = np.ones((1, 1, 1), bool) if mask is None else moving_steps(mask)
    return np.broadcast_to(in_use(moving, shape[0]), shape[:3])


def _cell_count(entries: int, resolution: int) -> int:
    """Returns how many cubes of the grid meet the simplex in more than their boundaries."""
    if entries <= 1:
        return 1
    return math.comb(resolution - 1 + entries, entries) - math.comb(resolution, entries)


def _cell_tops(entries: int, resolution: int) -> Float[np.ndarray, "cells entries"]:
    """Returns those cubes' upper corners, in units of the grid. They are eq. 68's ceilings."""
    corners = [
        np.diff([-1, *bars, total + entries - 1])
        for total in range(max(resolution - max(entries - 1, 1), 0), resolution)
        for bars in itertools.combinations(range(total + entries - 1), entries - 1)
    ]
    return np.array(corners, float)


def _radius(excesses: ArrayLike) -> float:
    """Returns rho, given the most by which each step's ceilings sum to over one."""
    with np.errstate(over="ignore"):
        return float(np.sqrt(np.expm1(np.log1p(np.maximum(excesses, 0)).sum())))


def _covered(
    laws: Dynamics,
    ceilings: Dynamics,
    rewards: Float[np.ndarray, "#steps states actions"] | None,
    policies: ArrayLike | str | None,
    horizon: int,
    rescale: bool,
    mask: Mask,
) -> CoveredMDP:
    """Returns the class of these dynamics, in which each model carries its cell's ceilings."""
    if rewards is not None:
        rewards = compact(np.broadcast_to(rewards, (len(laws.initial), *rewards.shape)))
    transitions = compact(np.asarray(laws.transitions))
    available = None if mask is None else compact(mask[None])[0]
    models = tabular_mdp(
        transitions, laws.initial, rewards, policies, horizon, rescale, available=available
    )
    return CoveredMDP(**vars(models), ceilings=ceilings)
