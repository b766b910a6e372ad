"""Branch and bound over the references, for coefficients that are linear programs.

A cell is a simplex of references v_i, with a strategy x_i for each. At the reference sum(w_i v_i),
play sum(w_i x_i). The payoffs are then quadratic in w, so none exceeds the largest entry of any
(G(v_i) x_j + G(v_j) x_i) / 2. Cells are halved until that is close to the best value found.
"""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxdec.complexity.evaluator import Evaluator
from jaxdec.complexity.worst_case.supremum import Cells, Finding
from jaxdec.core.batching import Footprint, map_tasks
from jaxdec.objectives.coefficient import Coefficient, ConvexGames
from jaxdec.solvers.certificate import Certifier
from jaxdec.solvers.solution import Solution

CLOSED_UP_TO = 4
_MAX_HALVED_AT_ONCE, _MAX_TURNS = 2048, 600
_PROBES = 16
_MAX_CELLS = {CLOSED_UP_TO: 500_000, 8: 4000, 16: 500, 128: 0}  # by the references' length
_MAX_ENTRIES = 2**24
# Within the accuracy asked for, the search goes on towards this share of the value, for a while.
_WANTED_SHARE, _CELLS_FOR_SHARE = 0.01, 4000


def can_branch(evaluator: Evaluator[Coefficient], rows: int) -> bool:
    """Returns whether the coefficient is convex in its reference, and small enough to refine."""
    size, is_convex = evaluator.size, evaluator.problem.as_convex_games() is not None
    return is_convex and size <= max(_MAX_CELLS) and size**2 * rows <= _MAX_ENTRIES


def refine(
    evaluator: Evaluator[Coefficient],
    price: float,
    corners: Solution[np.ndarray],
    known: Finding,
    atol: float,
) -> Finding:
    """Returns `known`, narrowed by halving cells. `corners` are the solutions at point masses."""
    size, cells = evaluator.size, Cells(evaluator.size)
    games = evaluator.problem.as_convex_games()
    assert games is not None
    strategies = corners.warm_start.x
    most = next(count for largest, count in _MAX_CELLS.items() if size <= largest)
    most = min(most, 8 * _MAX_ENTRIES // strategies.shape[1])
    footprint = Footprint(evaluator.footprint.shared, 32 * size**2 * corners.nu.shape[-1])
    # No bound on a cell can fall below the upper bound at a corner.
    attained, settled, spent = max(corners.upper.max(), known.lower), -np.inf, 0
    projections = None
    for turn in itertools.count():
        references = cells.points[cells.fresh]
        tasks = np.full(len(references), price), references, strategies[cells.fresh]
        pairs, probes = map_tasks(_pair_bounds, games, tasks, footprint, evaluator.resources)
        projections = probes[0] if projections is None else projections
        wanted = min(atol, max(_WANTED_SHARE * attained, atol / 1000))
        enough = attained + 0.9 * (wanted if spent < _CELLS_FOR_SHARE else atol)
        cells.bound(pairs.max(axis=(1, 2)), _edge_lengths(pairs, references @ projections, turn))
        settled = max(settled, cells.bounds[cells.bounds <= enough].max(initial=-np.inf))
        cells.keep(cells.bounds > enough)
        known = known.at_most(cells.bounds.max(initial=settled), "branch and bound")
        is_spent = spent >= most or turn >= _MAX_TURNS
        if known.upper <= enough or is_spent or not len(cells.bounds) or size == 1:
            break

        middles, _ = cells.halve(min(_MAX_HALVED_AT_ONCE, most // 8))
        solved = evaluator.solve(price, middles)
        if solved.lower.max() > known.lower:
            known = known._replace(
                lower=solved.lower.max(), reference=middles[solved.lower.argmax()]
            )
        attained, spent = max(attained, solved.upper.max()), spent + len(cells.fresh)
        strategies = np.concatenate([strategies, solved.warm_start.x])
    return known


def _edge_lengths(
    pairs: Float[np.ndarray, "cells corners corners"],
    projections: Float[np.ndarray, "cells corners probes"],
    turn: int,
) -> Float[np.ndarray, "cells corners corners"]:
    """Scores the edges across which each cell could be halved.

    The pair that adds most to the bound takes turns with the longest edge, without which cells need
    not shrink. Lengths are measured between games, so equal models are never separated.
    """
    lengths = np.linalg.norm(projections[:, :, None] - projections[:, None], axis=-1)
    if turn % 2:
        return lengths
    diagonal = np.einsum("cii->ci", pairs)
    excess = 2 * pairs - diagonal[:, None] - diagonal[:, :, None]
    return 1e-9 * lengths + np.nan_to_num(excess, posinf=0).clip(0)


def _pair_bounds(
    games: ConvexGames, task: tuple[Array, Array, Array]
) -> tuple[Float[Array, "corners corners"], Float[Array, "corners probes"]]:
    """Returns a bound for each two corners of a cell, and random projections of their games."""
    price, corners, strategies = task

    def payoffs(reference: Float[Array, " weights"]) -> tuple[Array, Array, Array]:
        game = games.game(price, reference)
        certifier = Certifier.of(game, None, None)
        error = certifier.upper_bound(-certifier.scale[None]) + certifier.scale
        rng = np.random.default_rng(0)
        left, right = (rng.dirichlet(np.full(size, 0.3), _PROBES) for size in game.shape)
        products = jax.vmap(game.times)(jnp.vstack([strategies, right]))
        return products[:-_PROBES], error, (left * products[-_PROBES:]).sum(axis=1)

    table, errors, probes = jax.lax.map(payoffs, corners)  # [corner, strategy, row]
    error = 2 * errors.max()
    if not games.is_linear_in_reference:
        # The divergence is only convex. Jensen's gap is at most n times its size at the centre.
        table += len(corners) * (payoffs(corners.mean(axis=0))[0] - table.mean(axis=0))
        error *= 1 + 2 * len(corners)
    bounds = (table + table.swapaxes(0, 1)).max(axis=-1) / 2 + error
    return jnp.where(jnp.isnan(bounds), jnp.inf, bounds), probes
