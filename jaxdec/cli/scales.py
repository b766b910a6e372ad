"""The gammas, radii and scale of a report, which follow the class unless they are given."""

import math
from typing import NamedTuple, Self

import numpy as np

from jaxdec.core import checks
from jaxdec.models import ContinuousClass, ModelClass
from jaxdec.models.arguments import subclass
from jaxdec.models.bandits.duels import Duels
from jaxdec.objectives.dec import checked_gamma

# These suit values that differ between models by more than 0.1, and at most 1.
_GAMMAS = (1, 10, 100, 1000, 10000)
_RADII = (0.01, 0.03, 0.1, 0.3, 1)
_SCALE = 0.05
_MIN_SPREAD = 1e-6
_MAX_MODELS = 1024


class Scales(NamedTuple):
    """Gammas and the constrained DEC's radii, both in order, and the eluder dimensions' scale."""

    gammas: list[float]
    radii: list[float]
    scale: float

    @classmethod
    def chosen(
        cls,
        models: ModelClass | ContinuousClass,
        gammas: list[float],
        radii: list[float],
        scale: float | None,
    ) -> Self:
        """Validates what is given, and picks the rest from the spread of the class's values."""
        power = _spread_power(models)
        gammas = gammas or [float(f"{gamma}e{-power}") for gamma in _GAMMAS]
        radii = radii or [float(f"{radius}e{min(power, 0)}") for radius in _RADII]
        scale = float(f"{_SCALE}e{power}") if scale is None else scale
        checked_gamma("--gamma", gammas)
        checks.positive("--epsilon", radii)
        checks.positive("--scale", scale)
        return cls(sorted(set(gammas)), sorted(set(radii)), scale)


def _spread_power(models: ModelClass | ContinuousClass) -> int:
    """Returns the least n such that no policy's value differs between models by over 10 ** n."""
    if isinstance(models, ContinuousClass):
        if models.region() is None:
            return 0
        models = models.draws(_MAX_MODELS)
    if models.structure().form(Duels) is not None:
        return 0
    if len(models) > _MAX_MODELS:
        models = subclass(models, np.linspace(0, len(models) - 1, _MAX_MODELS).astype(int))
    spread = np.ptp(models.values, axis=0).max()
    # Means of 0.3 and 0.4 differ by a little more than 0.1.
    return math.ceil(math.log10(spread) - 1e-9) if spread > _MIN_SPREAD else 0
