"""The DEC of a continuous class at given references."""

from typing import TypeGuard

import numpy as np
from jaxtyping import Float

from jaxdec.complexity.continuous.draws import Sample
from jaxdec.complexity.continuous.whole import WholeClass
from jaxdec.core.resources import Resources
from jaxdec.models.continuous.base import ContinuousClass
from jaxdec.objectives.divergence import Divergence
from jaxdec.objectives.goals.base import Goal
from jaxdec.solvers.eager import warn_if_wide
from jaxdec.solvers.solution import Solution
from jaxdec.solvers.solve import Settings


def continuous_dec(
    models: ContinuousClass,
    gammas: Float[np.ndarray, "..."],
    reference: object,
    goal: Goal,
    divergence: Divergence,
    mixture: bool,
    settings: Settings,
    resources: Resources,
    *,
    norm_bound: object = None,
    draws: object = None,
    seed: int = 0,
) -> Solution[np.ndarray]:
    """Brackets the DEC of the whole class, or bounds it from below if it is solved on draws.

    It is solved on draws if `draws` is given, or if it has no region. `reference` holds one model's
    parameters, after the axes of any batch. So `mixture` changes nothing but a user's divergence.
    """
    if isinstance(reference, str):
        raise ValueError(
            f"reference is {reference!r}, but a continuous class has no list of models to name or "
            "weigh. Pass one model's parameters."
        )
    if draws is not None or models.region() is None:
        sample = Sample.checked(
            models,
            goal,
            divergence,
            mixture,
            resources,
            norm_bound=norm_bound,
            draws=draws,
            seed=seed,
        )
        return sample.dec(gammas, reference, settings)
    if settings.solver not in ("auto", "interior_point"):
        raise ValueError(
            f"solver is {settings.solver!r}, which needs a finite game. A whole continuous class "
            "is solved by an interior-point method: leave solver out."
        )
    whole = WholeClass.checked(models, goal, divergence, norm_bound, resources)
    return warn_if_wide(
        whole.solve(gammas, whole.checked_references(reference), settings), settings
    )


def is_continuous(
    models: object, policies: object, search_budget: object, norm_bound: object, draws: object
) -> TypeGuard[ContinuousClass]:
    """Returns whether the class is continuous, after refusing the options of the other kind."""
    if isinstance(models, ContinuousClass):
        if policies == "all" or search_budget is not None:
            raise ValueError(
                "The search over all policies needs a finite class of MDPs. Pass a sample such as "
                "models.draws(16), whose DEC over all policies is a lower bound on the class's."
            )
        return True
    for name, value in {"norm_bound": norm_bound, "draws": draws}.items():
        if value is not None:
            raise ValueError(f"{name} is for a continuous class, and models is finite. Drop it.")
    return False
