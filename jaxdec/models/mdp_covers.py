"""Optimistic covers of MDP classes with known rewards (Example F.13 and Proposition F.14)."""

import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxdec.core import checks
from jaxdec.models.axes import Axes, compact
from jaxdec.models.covers import Cover, CoveredMDP, checked_grid, combinations
from jaxdec.models.mdp import Dynamics
from jaxdec.models.mixture_cells import mixture_cells
from jaxdec.models.tabular import tabular_mdp

_NEGLIGIBLE = 1e-12


def tabular_cover(
    template: ArrayLike,
    initial: ArrayLike,
    rewards: ArrayLike | None,
    resolution: int,
    policies: ArrayLike | str | None = None,
    horizon: int | None = None,
    rescale: bool = False,
) -> Cover:
    """A cover of all the MDPs that fit a template, in which NaN marks an unknown probability.

    Args:
        template: Transitions [H - 1, S, A, S], or [S, A, S] for stationary MDPs.
        initial: [S], which may hold NaN too.
        rewards: Known means [H, S, A] or [S, A], or None.
        resolution: A law's unknown entries are rounded up to multiples of their total over this.
        policies, horizon, rescale: As in `tabular_mdp`.
    """
    axes, resolution = Axes(horizon), checks.integer("resolution", resolution, least=1)
    moves = _checked_template(axes, "template", template, "[moves], states, actions, states")
    start = _checked_template(axes, "initial", initial, "states")
    known = _known_rewards(axes, rewards, policies)
    rows = np.vstack([start, moves.reshape(-1, len(start))])
    unknown, spare = np.isnan(rows), np.maximum(1 - np.nansum(rows, axis=1), 0)
    free = np.where(spare > _NEGLIGIBLE, unknown.sum(axis=1), 0).tolist()
    counts = [_cell_count(own, resolution) for own in free]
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
        own, upper = (
            Dynamics(t[:, 1:].reshape(-1, *moves.shape), t[:, 0]) for t in (laws, ceilings)
        )
        return _covered(own, upper, known, policies, axes["steps"], rescale)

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
) -> Cover:
    """A cover of the linear mixture MDPs whose thetas lie in a box.

    Args:
        features: [H - 1, S, A, S, d], or [S, A, S, d].
        low, high, resolution: As in `bandit_cover`. Cells with no valid theta are left out.
        initial: The known law [S].
        rewards: Known means [H, S, A] or [S, A], or None.
        stationary: Whether one theta serves all steps. If not, the size is a product over them.
        policies, horizon, rescale: As in `tabular_mdp`.
    """
    axes = Axes(horizon)
    features = axes.array("features", features, "[moves], states, actions, states, dimensions")
    start, known = (
        axes.distributions("initial", initial, "states"),
        _known_rewards(axes, rewards, policies),
    )
    grid, moves = (
        checked_grid(low, high, resolution, features.shape[-1:]),
        max(axes["steps"] - 1, 1),
    )
    if checks.flag("stationary", stationary):
        factors = [mixture_cells(features, *grid)]
    else:
        factors = [mixture_cells(own[None], *grid) for own in features] * (moves // len(features))
    counts = [len(laws) for laws, _ in factors]
    excess = np.concatenate(
        [ceilings.sum(axis=-1).max(axis=(0, 2, 3)) - 1 for _, ceilings in factors]
    )

    def build() -> CoveredMDP:
        chosen = list(zip(factors, combinations(counts).T, strict=True))
        starts = np.tile(start, (math.prod(counts), 1))
        own, upper = (
            Dynamics(np.hstack([tables[side][cells] for tables, cells in chosen]), starts)
            for side in (0, 1)
        )
        return _covered(own, upper, known, policies, axes["steps"], rescale)

    rho = _radius(np.broadcast_to(excess, moves)[: axes["steps"] - 1])
    return Cover(math.prod(counts), rho, axes["steps"] * features[0, ..., 0].size, build)


def _checked_template(axes: Axes, name: str, template: Any, layout: str) -> np.ndarray:
    try:
        given = np.array(template, float)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} must be a rectangular array of numbers and NaN: {error}"
        ) from None
    unknown = np.isnan(given)
    shape = axes.array(name, np.where(unknown, 0, given), layout).shape
    spare = np.maximum(1 - np.nansum(given, axis=-1, keepdims=True), 0)
    evenly = spare / np.maximum(unknown.sum(axis=-1, keepdims=True), 1)
    return np.where(
        unknown, np.nan, checks.distributions(name, np.where(unknown, evenly, given))
    ).reshape(shape)


def _known_rewards(axes: Axes, rewards: Any, policies: Any) -> np.ndarray | None:
    """The policies are checked too, since they may be what sets the horizon."""
    if isinstance(policies, str):
        checks.choice("policies", policies, ("all",))
    elif policies is not None:
        axes.distributions("policies", policies, "policies, [steps], states, actions")
    return None if rewards is None else axes.array("rewards", rewards, "[steps], states, actions")


def _cell_count(entries: int, resolution: int) -> int:
    """How many cubes of the grid meet the simplex in more than their boundaries."""
    if entries <= 1:
        return 1
    return math.comb(resolution - 1 + entries, entries) - math.comb(resolution, entries)


def _cell_tops(entries: int, resolution: int) -> np.ndarray:
    """[cells, entries]: those cubes' upper corners, in units of the grid. They are eq. 68's."""
    corners = [
        np.diff([-1, *bars, total + entries - 1])
        for total in range(max(resolution - max(entries - 1, 1), 0), resolution)
        for bars in itertools.combinations(range(total + entries - 1), entries - 1)
    ]
    return np.array(corners, float)


def _radius(excesses: Any) -> float:
    """Rho, from the most by which each step's ceilings sum to over one."""
    with np.errstate(over="ignore"):
        return float(np.sqrt(np.expm1(np.log1p(np.maximum(excesses, 0)).sum())))


def _covered(
    laws: Dynamics, ceilings: Dynamics, rewards: Any, policies: Any, horizon: int, rescale: bool
) -> CoveredMDP:
    if rewards is not None:
        rewards = compact(np.broadcast_to(rewards, (len(laws.initial), *rewards.shape)))
    transitions = compact(laws.transitions)
    models = tabular_mdp(transitions, laws.initial, rewards, policies, horizon, rescale)
    return CoveredMDP(**vars(models), ceilings=ceilings)
