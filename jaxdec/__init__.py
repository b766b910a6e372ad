"""Certified Decision-Estimation Coefficients, and the learners built on them."""

from jaxdec import adversaries, estimators, goals, learners, models, plots, pure
from jaxdec.complexity.dec import dec
from jaxdec.complexity.dig_dec import dig_dec, optimistic_dec
from jaxdec.complexity.equilibria import equilibrium, equilibrium_gap
from jaxdec.complexity.revealing import revealing_coefficient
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
    "__version__",
    "adversaries",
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
    "models",
    "optimistic_dec",
    "plots",
    "pure",
    "revealing_coefficient",
    "run",
    "solve_game",
]
