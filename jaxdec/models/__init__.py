"""Model classes: validated constructors, and the base class for families of your own."""

from jaxdec.models.base import Feedback, ModelClass
from jaxdec.models.bernoulli import bernoulli_bandit, from_counts, linear_bandit
from jaxdec.models.duels import dueling_bandit
from jaxdec.models.finite_outcomes import finite
from jaxdec.models.gaussian import gaussian_bandit
from jaxdec.models.gym import from_gymnasium
from jaxdec.models.hybrid import hybrid_mdp
from jaxdec.models.instances import omle_separation, revealing_actions, revealing_bandit
from jaxdec.models.mdp_instances import combination_lock, deep_sea, river_swim, tree_mdp
from jaxdec.models.model_free_instances import hybrid_rooms, optimism_separation, prize_rooms
from jaxdec.models.parametric import from_function
from jaxdec.models.tabular import tabular_mdp
from jaxdec.models.trajectories import Trajectory

__all__ = [
    "Feedback",
    "ModelClass",
    "Trajectory",
    "bernoulli_bandit",
    "combination_lock",
    "deep_sea",
    "dueling_bandit",
    "finite",
    "from_counts",
    "from_function",
    "from_gymnasium",
    "gaussian_bandit",
    "hybrid_mdp",
    "hybrid_rooms",
    "linear_bandit",
    "omle_separation",
    "optimism_separation",
    "prize_rooms",
    "revealing_actions",
    "revealing_bandit",
    "river_swim",
    "tabular_mdp",
    "tree_mdp",
]
