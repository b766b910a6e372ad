"""Certified Decision-Estimation Coefficients, and the learners built on them."""

from jaxdec import adversaries, estimators, goals, learners, measures, models, plots, pure
from jaxdec.complexity.dec import dec
from jaxdec.complexity.dig_dec import dig_dec, optimistic_dec
from jaxdec.complexity.equilibria import equilibrium, equilibrium_gap
from jaxdec.complexity.localised import localised_dec, minimax_lower_bound
from jaxdec.complexity.revealing import revealing_coefficient
from jaxdec.complexity.worst_case.dec import worst_case_dec
from jaxdec.complexity.worst_case.model_free import worst_case_dig_dec, worst_case_optimistic_dec
from jaxdec.complexity.worst_case.search import WorstCase
from jaxdec.complexity.worst_case.tuning import best_gamma, sample_complexity
from jaxdec.core.version import VERSION as __version__
from jaxdec.core.warnings import ConvergenceWarning, RuledOutWarning
from jaxdec.experiments.agent import Agent
from jaxdec.experiments.environment import Environment
from jaxdec.experiments.equilibria import learn_equilibrium
from jaxdec.experiments.results import Runs
from jaxdec.experiments.run import run
from jaxdec.experiments.storage.loading import load
from jaxdec.models.infosets import Infosets, infosets
from jaxdec.solvers.eager import solve_game
from jaxdec.solvers.solution import Solution

__all__ = [
    "Agent",
    "ConvergenceWarning",
    "Environment",
    "Infosets",
    "RuledOutWarning",
    "Runs",
    "Solution",
    "WorstCase",
    "__version__",
    "adversaries",
    "best_gamma",
    "dec",
    "dig_dec",
    "equilibrium",
    "equilibrium_gap",
    "estimators",
    "goals",
    "infosets",
    "learn_equilibrium",
    "learners",
    "load",
    "localised_dec",
    "measures",
    "minimax_lower_bound",
    "models",
    "optimistic_dec",
    "plots",
    "pure",
    "revealing_coefficient",
    "run",
    "sample_complexity",
    "solve_game",
    "worst_case_dec",
    "worst_case_dig_dec",
    "worst_case_optimistic_dec",
]
