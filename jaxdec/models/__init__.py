"""Model classes: validated constructors, and the base class for families of your own."""

from jaxdec.models.base import Feedback, ModelClass
from jaxdec.models.bernoulli import bernoulli_bandit, from_counts, linear_bandit
from jaxdec.models.finite_outcomes import finite
from jaxdec.models.gaussian import gaussian_bandit
from jaxdec.models.instances import revealing_bandit

__all__ = [
    "Feedback",
    "ModelClass",
    "bernoulli_bandit",
    "finite",
    "from_counts",
    "gaussian_bandit",
    "linear_bandit",
    "revealing_bandit",
]
