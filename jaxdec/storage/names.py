"""The names under which the package's classes and fields are stored.

Stored runs and agents hold these names, so none of them may change. The classes and fields may be
renamed freely, as long as these tables follow. A user's class is stored under its own names.
"""

import dataclasses
from typing import Any

from jaxdec.estimators.tempered import TemperedAggregation
from jaxdec.estimators.vovk import Vovk
from jaxdec.learners import anytime, baselines, confidence, inverse_gaps, model_free, optimistic
from jaxdec.learners.base import Learner
from jaxdec.learners.baselines import ThompsonSampling, Uniform
from jaxdec.learners.dig_dec import DigDEC
from jaxdec.learners.e2d import E2D, DecLearner
from jaxdec.learners.information_directed import InformationDirectedSampling
from jaxdec.learners.optimistic_e2d import OptimisticE2D
from jaxdec.learners.rule import Rule
from jaxdec.learners.tabular import UCBVI, TabularE2D
from jaxdec.learners.tilted import TiltedE2D
from jaxdec.models.bandits import bernoulli, glm, parametric
from jaxdec.models.bandits.duels import DuelingBandit
from jaxdec.models.bandits.gaussian import GaussianBandit, UnboundedGaussian
from jaxdec.models.base import ModelClass
from jaxdec.models.continuous import beta, dirichlet, linear, unknown
from jaxdec.models.continuous.priors import FromPrior
from jaxdec.models.control import nonlinear
from jaxdec.models.control.duels import ControlDuels
from jaxdec.models.covers.base import CoveredMDP
from jaxdec.models.episodic.duels import TrajectoryDuels
from jaxdec.models.episodic.reward_scale import Scale
from jaxdec.models.episodic.trajectories import Trajectory
from jaxdec.models.games import MarkovGame
from jaxdec.models.mdps import hybrid, own_units, tabular
from jaxdec.models.monitoring import PartialMonitoring
from jaxdec.models.outcomes import Finite
from jaxdec.models.pomdps.process import POMDP, Process
from jaxdec.models.streams import functions, live, tables
from jaxdec.models.streams.base import Bulk, Units
from jaxdec.objectives.goals.model_estimation import ModelEstimation
from jaxdec.objectives.goals.preference import Preference
from jaxdec.objectives.goals.regret import PAC, Regret
from jaxdec.objectives.goals.reward_free import RewardFree
from jaxdec.oracles import MLP, Network, Ridge
from jaxdec.rounds import adversaries
from jaxdec.rounds.environment import FixedModel

CLASSES: dict[type, str] = {
    ModelClass: "ModelClass",
    bernoulli.BernoulliBandit: "BernoulliBandit",
    bernoulli.LinearBandit: "LinearBandit",
    GaussianBandit: "GaussianBandit",
    parametric.FunctionBandit: "FunctionBandit",
    parametric.GaussianFunctionBandit: "GaussianFunctionBandit",
    glm.GLMBandit: "GLMBandit",
    glm.GaussianGLMBandit: "GaussianGLMBandit",
    Finite: "Finite",
    PartialMonitoring: "PartialMonitoring",
    DuelingBandit: "DuelingBandit",
    TrajectoryDuels: "TrajectoryDuels",
    tabular.TabularMDP: "TabularMDP",
    tabular.Dynamics: "Dynamics",
    CoveredMDP: "CoveredMDP",
    hybrid.HybridMDP: "HybridMDP",
    hybrid.FullInformationMDP: "FullInformationMDP",
    MarkovGame: "MarkovGame",
    Process: "Process",
    POMDP: "POMDP",
    nonlinear.NonlinearControl: "NonlinearControl",
    nonlinear.Policies: "Policies",
    beta.BetaBernoulli: "BetaBernoulli",
    linear.LinearGaussian: "LinearGaussian",
    dirichlet.DirichletMDP: "DirichletMDP",
    unknown.UnknownMDP: "UnknownMDP",
    own_units.NormalMDP: "NormalMDP",
    FromPrior: "FromPrior",
    UnboundedGaussian: "UnboundedGaussian",
    tables.Classification: "Classification",
    tables.RewardTable: "RewardTable",
    functions.FunctionStream: "FunctionStream",
    live.LiveStream: "LiveStream",
    Units: "Units",
    Bulk: "Bulk",
    Ridge: "Ridge",
    Network: "Network",
    MLP: "MLP",
    inverse_gaps.SquareCB: "SquareCB",
    inverse_gaps.FastCB: "FastCB",
    baselines.Greedy: "Greedy",
    baselines.EpsilonGreedy: "EpsilonGreedy",
    ControlDuels: "ControlDuels",
    Scale: "Scale",
    Trajectory: "Trajectory",
    Learner: "Learner",
    Rule: "Rule",
    DecLearner: "DecLearner",
    model_free.ModelFree: "ModelFree",
    E2D: "E2D",
    anytime.AnytimeE2D: "AnytimeE2D",
    DigDEC: "DigDEC",
    OptimisticE2D: "OptimisticE2D",
    InformationDirectedSampling: "InformationDirectedSampling",
    TiltedE2D: "TiltedE2D",
    TabularE2D: "TabularE2D",
    UCBVI: "UCBVI",
    inverse_gaps.InverseGapWeighting: "InverseGapWeighting",
    confidence.UCB: "UCB",
    confidence.KLUCB: "KLUCB",
    confidence.BayesUCB: "BayesUCB",
    confidence.LinUCB: "LinUCB",
    optimistic.MOPS: "MOPS",
    optimistic.OMLE: "OMLE",
    ThompsonSampling: "ThompsonSampling",
    Uniform: "Uniform",
    TemperedAggregation: "TemperedAggregation",
    Vovk: "Vovk",
    Regret: "Regret",
    PAC: "PAC",
    ModelEstimation: "ModelEstimation",
    Preference: "Preference",
    RewardFree: "RewardFree",
    FixedModel: "FixedModel",
    adversaries.Adversary: "Adversary",
    adversaries.Adaptive: "Adaptive",
    adversaries.Contrarian: "Contrarian",
    adversaries.RewardSequence: "RewardSequence",
    adversaries.Switching: "Switching",
}

# The fields, of arguments or of states, that are not stored under their own names.
FIELDS: dict[type, dict[str, str]] = {
    DigDEC: {"update_": "update"},
    adversaries.Adversary: {"_models": "models"},
}

# A rule's fields that only the copy in play sets, and that are never stored.
UNSTORED = ("_belief", "_game")
# Up to format 3, a learner that solves nothing had these too. They had no effect.
SOLVER_SETTINGS = ("learner.solver", "learner.atol", "learner.rtol", "learner.max_steps")


def class_name(kind: type) -> str:
    return CLASSES.get(kind, kind.__name__)


def field_name(kind: type, attribute: str) -> str:
    renames = (FIELDS[base] for base in kind.__mro__ if attribute in FIELDS.get(base, ()))
    return next((table[attribute] for table in renames), attribute)


def link_name(value: object) -> str | None:
    """The name by which `glm_bandit` knows this function, if it is one of its links."""
    return next((name for name, (link, _) in glm.LINKS.items() if link is value), None)


def is_named_tuple(value: object) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_fields")


def field_defaults(record: Any) -> dict[str, object]:
    """Each attribute of a dataclass or named tuple, with its default or `dataclasses.MISSING`."""
    if is_named_tuple(record):
        return dict.fromkeys(record._fields, dataclasses.MISSING) | record._field_defaults
    return {
        field.name: field.default
        for field in dataclasses.fields(record)
        if field.name not in UNSTORED
    }
