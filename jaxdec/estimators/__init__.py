"""Ways to keep a distribution over the model class."""

from jaxdec.estimators.base import Estimator, ExponentialWeights
from jaxdec.estimators.tempered import TemperedAggregation
from jaxdec.estimators.vovk import Vovk

__all__ = ["Estimator", "ExponentialWeights", "TemperedAggregation", "Vovk"]
