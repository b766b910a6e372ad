"""The layer that composes with `jit`, `vmap`, `scan` and `grad`.

Nothing here validates its arrays or warns. It computes in the precision of its inputs, and reports
failure in `converged`. Learners and estimators are pure as they are.
"""

from jaxdec.core.struct import SHARED, STATIC
from jaxdec.models.bernoulli import BernoulliBandit, LinearBandit
from jaxdec.models.duels import DuelingBandit
from jaxdec.models.finite_outcomes import Finite
from jaxdec.models.gaussian import GaussianBandit
from jaxdec.models.mdp import TabularMDP
from jaxdec.models.parametric import FunctionBandit, GaussianFunctionBandit
from jaxdec.objectives.air import dig_dec, dig_dec_tables
from jaxdec.objectives.objective import dec, dec_game
from jaxdec.objectives.optimistic import optimistic_dec, optimistic_dec_tables
from jaxdec.solvers.game import Game, MatrixGame
from jaxdec.solvers.solve import solve_game

__all__ = [
    "SHARED",
    "STATIC",
    "BernoulliBandit",
    "DuelingBandit",
    "Finite",
    "FunctionBandit",
    "Game",
    "GaussianBandit",
    "GaussianFunctionBandit",
    "LinearBandit",
    "MatrixGame",
    "TabularMDP",
    "dec",
    "dec_game",
    "dig_dec",
    "dig_dec_tables",
    "optimistic_dec",
    "optimistic_dec_tables",
    "solve_game",
]
