"""A whole continuous class that is ready to be solved at any gammas and references."""

from dataclasses import dataclass, field, replace

import jax
import numpy as np
from jaxtyping import Float

from jaxdec.core import checks
from jaxdec.core.batching import Footprint
from jaxdec.core.labels import in_order
from jaxdec.core.resources import Resources
from jaxdec.core.struct import STATIC, Struct
from jaxdec.models.continuous.base import ContinuousClass, Region, Span
from jaxdec.models.continuous.distributions import LARGEST_SCALE
from jaxdec.objectives.continuous.dec import require_game, whole_class_dec
from jaxdec.objectives.divergence import Divergence
from jaxdec.objectives.goals.base import Goal
from jaxdec.solvers.eager import solve_batch
from jaxdec.solvers.solution import Solution
from jaxdec.solvers.solve import DEFAULTS, Settings

# How many arrays a solve holds at once, of the size of Newton's matrix and of the features.
_MATRICES, _FEATURE_TABLES = 8, 24


class _Shared(Struct):
    region: Region
    goal: Goal
    norm_bound: float | None
    settings: Settings
    divergence: Divergence = field(metadata=STATIC)


@dataclass(frozen=True, eq=False)
class WholeClass:
    """The validated arguments of a whole class's DEC, apart from gamma and the reference."""

    region: Region
    arms: int
    goal: Goal
    divergence: Divergence
    norm_bound: float | None
    resources: Resources
    parameter_names: tuple[str, ...] | None

    @classmethod
    def checked(
        cls,
        models: ContinuousClass,
        goal: Goal,
        divergence: Divergence,
        norm_bound: object,
        resources: Resources,
    ) -> "WholeClass":
        region = require_game(models.region(), goal, divergence, norm_bound)
        if isinstance(region, Span):
            region = region._replace(features=checks.array("features", region.features))
        bound = None
        if norm_bound is not None:
            least = 1 / LARGEST_SCALE
            bound = checks.number("norm_bound", norm_bound, least=least, most=LARGEST_SCALE)
        # There is no list of models to share out, so several devices share out the batch.
        resources = replace(resources, splits_models=False)
        arms = models.template().shape[1]
        whole = cls(region, arms, goal, divergence, bound, resources, models.parameter_names())
        with resources.in_use():
            what, size = f"The whole class of {whole.arms:,} arms", sum(whole.footprint)
            checks.memory(what, size, "Use fewer arms, or pass draws for a lower bound.")
        return whole

    @property
    def parameters(self) -> int:
        """How many numbers describe one model."""
        return self.region.features.shape[1] if isinstance(self.region, Span) else self.arms

    @property
    def footprint(self) -> Footprint:
        unknowns, table = (2 + self.goal.separate_output) * self.arms, self.arms * self.parameters
        return Footprint(8 * table, 8 * (_MATRICES * unknowns**2 + _FEATURE_TABLES * table))

    def checked_references(self, reference: object) -> Float[np.ndarray, "*batch parameters"]:
        reference = in_order("reference", reference, "parameters", self.parameter_names)
        values = checks.array("reference", reference)
        if values.shape[-1:] != (self.parameters,):
            meaning = "theta" if isinstance(self.region, Span) else "means"
            raise ValueError(
                f"reference has shape {values.shape}, but must be one model's {meaning}, of shape "
                f"[..., {self.parameters}], since the class is continuous."
            )
        if not isinstance(self.region, Span):
            return checks.unit_interval("reference", values)
        is_moderate = abs(values) <= LARGEST_SCALE
        return checks.entries("reference", values, is_moderate, "must lie within 1e30")

    def solve(
        self,
        gammas: float | Float[np.ndarray, "..."],
        references: Float[np.ndarray, "*batch parameters"],
        settings: Settings = DEFAULTS,
    ) -> Solution[np.ndarray]:
        """Solves at each gamma and reference, whose leading axes broadcast. It never warns."""
        shared = _Shared(self.region, self.goal, self.norm_bound, settings, self.divergence)
        batched = {"gamma": (np.asarray(gammas, float), 0), "reference": (references, 1)}
        return solve_batch(_solve_task, [shared], batched, self.footprint, self.resources)


def _solve_task(shared: _Shared, task: dict[str, jax.Array]) -> Solution[jax.Array]:
    arguments = shared.goal, shared.divergence, shared.settings, None, shared.norm_bound
    return whole_class_dec(shared.region, task["gamma"], task["reference"], *arguments)
