"""Dig-DEC and the optimistic DEC at a given reference, validated and batched."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxdec.core import checks
from jaxdec.core.batching import Footprint
from jaxdec.core.resources import Resources
from jaxdec.models.arguments import checked_class
from jaxdec.models.base import ModelClass
from jaxdec.models.infosets import grouped
from jaxdec.objectives import air
from jaxdec.objectives.bellman_errors import ERRORS, checked_bound
from jaxdec.objectives.optimistic import Optimistic
from jaxdec.solvers.eager import solve_batch, with_fallback_last
from jaxdec.solvers.solution import Solution
from jaxdec.solvers.solve import Settings, Solver, solve


def dig_dec(
    models: ModelClass,
    eta: ArrayLike,
    reference: ArrayLike | str,
    infosets: Any = None,
    error: str = "average",
    *,
    divergence: air.WorldDivergence = "posterior",
    off_policy: ArrayLike | None = None,
    residual_bound: float | None = None,
    solver: Solver = "auto",
    atol: float | None = None,
    rtol: float | None = None,
    max_steps: int | None = None,
) -> Solution[np.ndarray]:
    """Bracket Dig-DEC (eq. 8) at a reference rho. `p` and `nu` are a saddle point.

    Args:
        eta: Positive. Its axes and the leading axes of `reference` broadcast into a batch.
        reference: Weights [..., infosets], one infoset's number, or "uniform".
        infosets: What `jd.infosets` takes as `by`, or returns.
        error: "average", "squared", or "none" for Phi-AIR (eq. 1).
        divergence: "posterior", "kl_only", "full_information", or a function `(nu, rho, worlds)`
            that is convex in nu and returns [K].
        off_policy: One or more alphas. For each policy, the list gains one that acts uniformly
            with chance alpha / H at each step (Assumption 7).
        residual_bound: The paper's B, by whose square the error is divided.
        solver, atol, rtol, max_steps: As in `solve_game`, but without "pivoting".
    """
    etas, settings = air.checked_eta("eta", eta), Settings.checked(solver, atol, rtol, max_steps)
    error, divergence = checks.choice("error", error, ERRORS), air.checked_divergence(divergence)
    models = air.decision_class(checked_class("models", models), divergence, off_policy)
    groups = air.infosets_for(models, infosets, divergence)
    batched = {"eta": (etas, 0), "reference": (_weights(reference, len(groups)), 1)}
    tables = air.Air.of(models, groups, error, divergence, checked_bound(residual_bound))
    footprint = Footprint(0, tables.solver_bytes())
    solution = solve_batch(
        _solve_air, [(tables, settings)], batched, footprint, Resources.checked()
    )
    return solution.replace(policies=models.policy_list())


def optimistic_dec(
    models: ModelClass,
    eta: ArrayLike,
    reference: ArrayLike | str,
    infosets: Any = None,
    error: str = "average",
    *,
    off_policy: ArrayLike | None = None,
    residual_bound: float | None = None,
    solver: Solver = "auto",
    atol: float | None = None,
    rtol: float | None = None,
    max_steps: int | None = None,
) -> Solution[np.ndarray]:
    """Bracket the optimistic DEC (eq. 9) at a reference rho. The arguments are `dig_dec`'s."""
    etas, settings = air.checked_eta("eta", eta), Settings.checked(solver, atol, rtol, max_steps)
    error = checks.choice("error", error, ERRORS[:2])
    models = air.decision_class(checked_class("models", models), "posterior", off_policy)
    groups = grouped("infosets", infosets, models)
    batched = {"eta": (etas, 0), "reference": (_weights(reference, len(groups)), 1)}
    tables = Optimistic.of(models, groups, error, checked_bound(residual_bound))
    attempts, footprint = (
        with_fallback_last(tables, settings),
        Footprint(0, 3 * tables.values.nbytes),
    )
    solution = solve_batch(_solve_optimistic, attempts, batched, footprint, Resources.checked())
    return solution.replace(policies=models.policy_list())


def _weights(reference: Any, count: int) -> np.ndarray:
    if isinstance(reference, str):
        checks.choice("reference", reference, ("uniform",))
        return np.full(count, 1 / count)
    weights = checks.array("reference", reference)
    if weights.ndim == 0:
        return np.eye(1, count, checks.integer("reference", reference, most=count - 1))[0]
    if weights.shape[-1] != count:
        raise ValueError(
            f"reference has {weights.shape[-1]} weights, but there are {count} infosets. "
            "jd.infosets, with the same settings, shows them."
        )
    return checks.distributions("reference", weights)


def _solve_air(shared: tuple[air.Air, Settings], lane: dict[str, jax.Array]) -> Solution[jax.Array]:
    return shared[0].solve(lane["eta"], jnp.log(lane["reference"]), shared[1])


def _solve_optimistic(
    shared: tuple[Optimistic, Settings], lane: dict[str, jax.Array]
) -> Solution[jax.Array]:
    return solve(shared[0].game(lane["eta"], lane["reference"]), shared[1])
