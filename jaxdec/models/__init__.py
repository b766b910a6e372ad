"""Model classes: validated constructors, and the base class for families of your own."""

from jaxdec.models.bandits.bernoulli import bernoulli_bandit, from_counts, linear_bandit
from jaxdec.models.bandits.duels import dueling_bandit
from jaxdec.models.bandits.gaussian import gaussian_bandit
from jaxdec.models.bandits.glm import glm_bandit
from jaxdec.models.bandits.parametric import from_function
from jaxdec.models.base import ModelClass
from jaxdec.models.continuous.base import ContinuousClass
from jaxdec.models.continuous.beta import beta_bernoulli
from jaxdec.models.continuous.dirichlet import dirichlet_mdp
from jaxdec.models.continuous.linear import linear_gaussian
from jaxdec.models.continuous.priors import from_prior
from jaxdec.models.continuous.unknown import unknown_mdp
from jaxdec.models.control.constructors import nonlinear_control
from jaxdec.models.control.nonlinear import NonlinearControl
from jaxdec.models.coverage import Estimate
from jaxdec.models.covers.base import Cover, bandit_cover
from jaxdec.models.covers.mdps import linear_mixture_cover, tabular_cover
from jaxdec.models.episodic.trajectories import Trajectory
from jaxdec.models.examples.bandits import (
    apple_tasting,
    dynamic_pricing,
    label_efficient_prediction,
    omle_separation,
    optimism_separation,
    random_glm_bandit,
    random_partial_monitoring,
    revealing_actions,
    revealing_bandit,
)
from jaxdec.models.examples.mdps import (
    combination_lock,
    deep_sea,
    hybrid_rooms,
    prize_rooms,
    river_swim,
    tree_mdp,
)
from jaxdec.models.examples.pomdps import random_pomdp, random_psr, tiger
from jaxdec.models.examples.structured import (
    random_contextual_bandit,
    random_exponential_family_mdp,
    random_linear_mdp,
    random_linear_mixture_mdp,
    random_low_rank_mdp,
    random_markov_game,
    random_nonlinear_control,
)
from jaxdec.models.examples.tasks import combination_lock_task, deep_sea_task, river_swim_task
from jaxdec.models.games import markov_game
from jaxdec.models.mdps.constructors import tabular_mdp
from jaxdec.models.mdps.gym import from_gymnasium
from jaxdec.models.mdps.hybrid import hybrid_mdp
from jaxdec.models.mdps.structured import (
    contextual_bandit,
    exponential_family_mdp,
    linear_mdp,
    linear_mixture_mdp,
    low_rank_mdp,
)
from jaxdec.models.outcomes import finite, partial_monitoring
from jaxdec.models.pomdps.constructors import pomdp, psr
from jaxdec.models.pomdps.process import Process
from jaxdec.models.records import Facts, Feedback, SquaredTerm, Structure
from jaxdec.models.streams.base import Context, Stream
from jaxdec.models.streams.functions import function_stream
from jaxdec.models.streams.live import live_stream
from jaxdec.models.streams.tables import TableStream, classification, table_stream

__all__ = [
    "Context",
    "ContinuousClass",
    "Cover",
    "Estimate",
    "Facts",
    "Feedback",
    "ModelClass",
    "NonlinearControl",
    "Process",
    "SquaredTerm",
    "Stream",
    "Structure",
    "TableStream",
    "Trajectory",
    "apple_tasting",
    "bandit_cover",
    "bernoulli_bandit",
    "beta_bernoulli",
    "classification",
    "combination_lock",
    "combination_lock_task",
    "contextual_bandit",
    "deep_sea",
    "deep_sea_task",
    "dirichlet_mdp",
    "dueling_bandit",
    "dynamic_pricing",
    "exponential_family_mdp",
    "finite",
    "from_counts",
    "from_function",
    "from_gymnasium",
    "from_prior",
    "function_stream",
    "gaussian_bandit",
    "glm_bandit",
    "hybrid_mdp",
    "hybrid_rooms",
    "label_efficient_prediction",
    "linear_bandit",
    "linear_gaussian",
    "linear_mdp",
    "linear_mixture_cover",
    "linear_mixture_mdp",
    "live_stream",
    "low_rank_mdp",
    "markov_game",
    "nonlinear_control",
    "omle_separation",
    "optimism_separation",
    "partial_monitoring",
    "pomdp",
    "prize_rooms",
    "psr",
    "random_contextual_bandit",
    "random_exponential_family_mdp",
    "random_glm_bandit",
    "random_linear_mdp",
    "random_linear_mixture_mdp",
    "random_low_rank_mdp",
    "random_markov_game",
    "random_nonlinear_control",
    "random_partial_monitoring",
    "random_pomdp",
    "random_psr",
    "revealing_actions",
    "revealing_bandit",
    "river_swim",
    "river_swim_task",
    "table_stream",
    "tabular_cover",
    "tabular_mdp",
    "tiger",
    "tree_mdp",
    "unknown_mdp",
]
