"""What a learner is asked to achieve."""

from jaxdec.objectives.goal import Goal
from jaxdec.objectives.regret import Regret

__all__ = ["Goal", "Regret"]
