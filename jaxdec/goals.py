"""What a learner is asked to achieve."""

from jaxdec.objectives.goal import Goal
from jaxdec.objectives.model_estimation import ModelEstimation
from jaxdec.objectives.preference import Preference
from jaxdec.objectives.regret import PAC, Regret
from jaxdec.objectives.reward_free import RewardFree

__all__ = ["PAC", "Goal", "ModelEstimation", "Preference", "Regret", "RewardFree"]
