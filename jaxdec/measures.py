"""Measures of complexity other than the DECs. Each is exact, or a bracket with a witness."""

from jaxdec.complexity.measures.disagreement import disagreement_coefficient
from jaxdec.complexity.measures.functions import (
    IndependentSequence,
    decoupling_dimension,
    eluder_dimension,
    star_number,
)
from jaxdec.complexity.measures.hellinger import hellinger_decoupling
from jaxdec.complexity.measures.mdps import (
    bellman_eluder_dimension,
    bellman_rank,
    bilinear_rank,
    coverability,
    occupancy_rank,
)
from jaxdec.complexity.measures.measure import Measure
from jaxdec.complexity.measures.optimism import mlec, psc
from jaxdec.complexity.measures.predictive import b_stability, psr_rank
from jaxdec.complexity.measures.representations import Representation, decouplable_representation

__all__ = [
    "IndependentSequence",
    "Measure",
    "Representation",
    "b_stability",
    "bellman_eluder_dimension",
    "bellman_rank",
    "bilinear_rank",
    "coverability",
    "decouplable_representation",
    "decoupling_dimension",
    "disagreement_coefficient",
    "eluder_dimension",
    "hellinger_decoupling",
    "mlec",
    "occupancy_rank",
    "psc",
    "psr_rank",
    "star_number",
]
