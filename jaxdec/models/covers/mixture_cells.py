"""The cells of a box in which some theta makes a linear mixture a law (Appendix F.8.4)."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxdec.core import checks
from jaxdec.models.covers.base import combinations
from jaxdec.solvers.eager import solve_game

# The least tolerance with which a mixture's probabilities count as valid.
_MIN_SLACK = 1e-9
# A move across the whole box that changes no sum by more than this does so through rounding.
_MAX_NOISE = 10 * checks.SUM_TOLERANCE


class _Plane(NamedTuple):
    """The thetas for which every law sums to one.

    Attributes:
        anchor: One such theta.
        directions: An orthonormal basis of the moves that stay in the plane.
        slack: A tolerance that allows for the rounding in the user's features.
    """

    anchor: Float[np.ndarray, " dimensions"]
    directions: Float[np.ndarray, "dimensions free"]
    slack: float

    @classmethod
    def of(
        cls,
        equations: Float[np.ndarray, "equations dimensions"],
        targets: Float[np.ndarray, " equations"],
        centre: Float[np.ndarray, " dimensions"],
        states: int,
    ) -> "_Plane":
        """Returns the solutions of `equations @ theta = targets`, anchored near `centre`."""
        axes = np.linalg.svd(np.linalg.qr(equations, mode="r"))[2].T
        changes = np.abs(equations @ axes).max(axis=0)
        most_noise = max(_MAX_NOISE, 2 * checks.sum_tolerance(states))
        free = changes <= most_noise
        bound = axes[:, ~free]
        anchor = (
            centre + bound @ np.linalg.lstsq(equations @ bound, targets - equations @ centre)[0]
        )
        noise = np.abs(equations @ anchor - targets).max() + changes[free].sum()
        return cls(anchor, axes[:, free], max(_MIN_SLACK, 10 * min(noise, most_noise)))

    @property
    def pinned(self) -> Bool[np.ndarray, " dimensions"]:
        """Which coordinates of theta are constant on the plane."""
        return np.linalg.norm(self.directions, axis=1) <= self.slack


def mixture_cells(
    features: Float[np.ndarray, "moves states actions states dimensions"],
    low: Float[np.ndarray, " dimensions"],
    widths: Float[np.ndarray, " dimensions"],
    counts: list[int],
) -> tuple[
    Float[np.ndarray, "cells moves states actions states"],
    Float[np.ndarray, "cells moves states actions states"],
]:
    """Returns one model's transitions, and the ceilings, for each cell with a valid theta.

    The box starts at `low`, and has `counts` cells of these `widths` along its axes.
    """
    dimension, fixed = len(low), widths == 0
    entries = min(math.prod(counts), 10**30) * float(dimension)
    checks.memory("The box's cells", 48 * entries, "Lower resolution.")
    # In these units the box has sides of one, so tolerances mean the same along every axis.
    units = np.where(fixed, 1, widths * counts)
    features, low, widths = features * units, low / units, widths / units
    flat, sums = features.reshape(-1, dimension), features.sum(axis=-2).reshape(-1, dimension)
    equations = np.vstack([sums, np.eye(dimension)[fixed]])
    targets = np.append(np.ones(len(sums)), low[fixed])
    plane = _Plane.of(equations, targets, low + ~fixed / 2, features.shape[-2])
    anchor, directions, slack = plane

    cells = combinations(np.where(plane.pinned, 1, counts).tolist())
    held = np.clip((anchor - low) * counts // 1, 0, np.array(counts) - 1)
    centres = low + widths * (np.where(plane.pinned, held, cells) + 0.5)
    for equation, target in zip(equations, targets, strict=True):
        centres = centres[abs(centres @ equation - target) <= abs(equation) @ widths / 2 + slack]
    thetas = anchor + (centres - anchor) @ directions @ directions.T
    if directions.size and len(centres):
        thetas, depths = _deepest(thetas, centres, widths, plane, flat)
        # A sliver is left to its neighbours, whose ceilings are padded for it.
        kept = depths > (slack if depths.max() > slack else -slack)
        thetas, centres = thetas[kept], centres[kept]

    laws = (thetas @ flat.T).reshape(len(thetas), *features.shape[:-1])
    padding = 4 * slack * (1 + np.abs(flat).sum(axis=1))
    lawful = (laws.min(-1) >= -padding.max()) & (np.abs(laws.sum(-1) - 1) <= slack)
    valid = lawful.all((1, 2, 3)) & (np.abs(thetas - centres) <= widths / 2 + slack).all(axis=1)
    if not valid.any():
        raise ValueError(
            "No theta between low and high makes every law non-negative and sum to one. Widen the "
            "box, or check the features."
        )
    laws = np.maximum(laws[valid], 0)
    laws /= laws.sum(axis=-1, keepdims=True)
    ceilings = centres[valid] @ flat.T + np.abs(flat) @ widths / 2 + padding * flat.any(axis=1)
    return laws, np.maximum(ceilings.reshape(laws.shape), laws)


def _deepest(
    starts: Float[np.ndarray, "cells dimensions"],
    centres: Float[np.ndarray, "cells dimensions"],
    widths: Float[np.ndarray, " dimensions"],
    plane: _Plane,
    features: Float[np.ndarray, "probabilities dimensions"],
) -> tuple[Float[np.ndarray, "cells dimensions"], Float[np.ndarray, " cells"]]:
    """Returns each cell's innermost theta, and how far it is from the nearest constraint.

    The constraints are the cell's faces, and that no probability is negative. The distance is
    negative if the cell has no valid theta. The search moves from `starts` along the plane's
    directions, each of which is a simplex of two opposite moves.
    """
    directions, free = plane.directions, ~plane.pinned
    moving = features[np.linalg.norm(features @ directions, axis=1) > plane.slack]
    zeros = np.unique(moving / np.linalg.norm(moving, axis=1, keepdims=True), axis=0)
    signs, count = np.eye(len(widths))[free], directions.shape[1]
    normals = np.vstack([signs, -signs, -zeros])
    entries = float(len(starts)) * len(normals) * count
    checks.memory("The cells' linear programs", 64 * entries, "Lower resolution.")
    faces = np.hstack([centres + widths / 2, widths / 2 - centres])[:, np.tile(free, 2)]
    limits = np.pad(faces, ((0, 0), (0, len(zeros))))
    moves = np.stack([directions, -directions], axis=-1).reshape(len(widths), -1)
    moves *= np.linalg.norm(widths) / 2
    payoff = normals @ moves + ((starts @ normals.T - limits) / count)[..., None]
    found = solve_game(payoff, [2] * count, atol=_MIN_SLACK / 10)
    return starts + found.p @ moves.T, -found.upper
