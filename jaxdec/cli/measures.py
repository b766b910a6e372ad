"""Which measures other than the DECs a report gives for a class."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from jaxdec import measures
from jaxdec.cli.scales import Scales
from jaxdec.models import ModelClass, Process
from jaxdec.models.mdps.tabular import TabularMDP

SLOW_MEASURE = "This is slow on so large a class. Call jd.measures from Python."
_MLEC_LENGTH = 100
# The measures that search at every reference model stop at so many models or policies.
_MAX_SEARCHED_MODELS, _MAX_SEARCHED_POLICIES = 8, 64


class Entry(NamedTuple):
    """A measure that is yet to be computed, with the numbers at which it is taken."""

    name: str
    settings: dict[str, float]
    compute: Callable[[], measures.Measure]
    is_slow: bool = False

    @property
    def label(self) -> str:
        settings = ", ".join(f"{key} {value:g}" for key, value in self.settings.items())
        return f"{self.name} ({settings})" if settings else self.name


def applicable_measures(models: ModelClass, scales: Scales) -> Iterator[Entry]:
    values, scale, gammas = models.values, scales.scale, scales.gammas
    gamma, scaled = gammas[len(gammas) // 2], {"scale": scale}
    is_large = len(models) > _MAX_SEARCHED_MODELS or models.shape[1] > _MAX_SEARCHED_POLICIES
    yield Entry("PSC", {"gamma": gamma}, partial(measures.psc, models, gamma))
    mlec = partial(measures.mlec, models, gammas[0], _MLEC_LENGTH)
    yield Entry("MLEC", {"gamma": gammas[0], "length": _MLEC_LENGTH}, mlec)
    decoupling = partial(measures.decoupling_dimension, values, gamma, centred=True)
    yield Entry("decoupling dimension of the values", {"gamma": gamma}, decoupling)
    eluder = partial(measures.eluder_dimension, values, scale, centred=True)
    yield Entry("eluder dimension of the values", scaled, eluder)
    star = partial(measures.star_number, values, scale, centred=True)
    yield Entry("star number of the values", scaled, star)
    disagreement = partial(measures.disagreement_coefficient, values, scale, scale, centred=True)
    settings = scaled | {"radius": scale}
    yield Entry("disagreement coefficient of the values", settings, disagreement, is_large)
    if models.structure().form(TabularMDP) is not None:
        yield Entry("coverability", {}, partial(measures.coverability, models))
        yield Entry("occupancy rank", {}, partial(measures.occupancy_rank, models))
        for kind in "qv":
            name = f"{kind.upper()}-type Bellman"
            yield Entry(f"{name} rank", {}, partial(measures.bellman_rank, models, kind))
            dimension = partial(measures.bellman_eluder_dimension, models, scale, kind)
            yield Entry(f"{name}-eluder dimension", scaled, dimension)
        yield Entry("bilinear rank", {}, partial(measures.bilinear_rank, models), is_large)
        hellinger = partial(measures.hellinger_decoupling, models)
        yield Entry("Hellinger decoupling coefficient", {}, hellinger, is_large)
    if isinstance(models, Process):
        yield Entry("PSR rank", {}, partial(measures.psr_rank, models), is_large)
        yield Entry("B-stability", {}, partial(measures.b_stability, models), is_large)
