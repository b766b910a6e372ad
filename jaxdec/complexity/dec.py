"""The DEC at a given reference, validated and batched."""

import math
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxdec.complexity.sampling_error import standard_error
from jaxdec.core import checks
from jaxdec.core.forwarding import ForwardingJit
from jaxdec.core.resources import Resources
from jaxdec.models.arguments import checked_class, checked_footprint, reference_weights
from jaxdec.models.base import ModelClass
from jaxdec.objectives.divergence import Divergence, checked_divergence
from jaxdec.objectives.goal import Goal
from jaxdec.objectives.objective import REGRET, Objective, checked_gamma
from jaxdec.objectives.streamed import can_stream
from jaxdec.solvers.eager import solve_batch, with_fallback_last
from jaxdec.solvers.solution import Solution
from jaxdec.solvers.solve import Settings, Solver

_prepare = ForwardingJit(Objective.of, static_argnums=(2, 3, 4))


def dec(
    models: ModelClass,
    gamma: ArrayLike,
    reference: ArrayLike | str,
    goal: Goal = REGRET,
    divergence: Divergence = "rl",
    mixture: bool = False,
    *,
    solver: Solver = "auto",
    atol: float | None = None,
    rtol: float | None = None,
    max_steps: int | None = None,
    device: Any = None,
    memory: float | str | None = None,
) -> Solution[np.ndarray]:
    """Bracket the Decision-Estimation Coefficient of `models` at a reference.

    For regret it is min over p of max over models M of E[M's regret - gamma * D(M, reference)].
    It is often negative at a spread-out reference, where every model is far from most others.

    Args:
        gamma: Positive. Its axes and the leading axes of `reference` broadcast into a batch.
        reference: Weights [..., N], one model's number or name, or "uniform".
        goal: One of `jd.goals`. It decides the coefficient, and what `output` holds.
        divergence: "rl", "hellinger", or a function `(models, others, weights, *, mixture)` that
            returns [len(models), K].
        mixture: Measure the divergence to the reference's mixture, instead of averaging it.
        solver, atol, rtol, max_steps: As in `solve_game`.
        device, memory: As in `run`. Several devices share out the models.
    """
    models = checked_class("models", models)
    checks.instance("goal", goal, Goal, "a goal such as jd.goals.Regret()")
    batched = {
        "gamma": (checked_gamma("gamma", gamma), 0),
        "reference": (reference_weights("reference", reference, models), 1),
    }
    divergence, mixture = checked_divergence(divergence), checks.flag("mixture", mixture)
    settings = Settings.checked(solver, atol, rtol, max_steps)
    resources = Resources.checked(device, memory, split="models")
    gammas, references = (array for array, _ in batched.values())
    lanes = math.prod(checks.batch_shape(gamma=gammas.shape, reference=references.shape[:-1]))
    with resources.in_use():
        models = goal.decision_class(models)
        models = models.enumerated() if mixture else models
        reused = bool(models.pairwise and lanes * np.mean(references > 0) > 1)
        layout = _prepare.eval_shape(models, goal, divergence, mixture, reused)
        streamed = can_stream(models, goal, divergence)
        footprint = checked_footprint(models, layout, layout.solver_bytes(), streamed=streamed)
        objective = _prepare(resources.place_class(models), goal, divergence, mixture, reused)
    attempts = with_fallback_last(objective, settings)
    solution = solve_batch(_solve, attempts, batched, footprint, resources)
    with resources.in_use():
        error = standard_error(models, goal, divergence, gammas, references, solution)
    return solution.replace(policies=models.policy_list(), standard_error=error)


def _solve(shared: tuple[Objective, Settings], lane: dict[str, jax.Array]) -> Solution[jax.Array]:
    objective, settings = shared
    return objective.solve(lane["gamma"], objective.weights(lane["reference"]), settings)
