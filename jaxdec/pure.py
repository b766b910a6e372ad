"""The layer that composes with `jit`, `vmap`, `scan` and `grad`.

Nothing here validates its arrays or warns. Each function solves one problem in the precision of its
inputs, returns JAX arrays, and reports failure in `converged`. For float64, enter `jax.enable_x64`
outside every transformation. Learners and estimators are pure as they are.

Model classes, learners and games are frozen dataclasses and pytrees. In a subclass, mark a hashable
setting with `STATIC`, and an array that has no model axis or batch axes with `SHARED`.

Example:
    Taking some models selects their means, and leaves the marked fields whole.

    >>> import jaxdec as jd
    >>> import numpy as np
    >>> from dataclasses import field
    >>> class PricedBandit(jd.pure.BernoulliBandit):
    ...     prices: np.ndarray = field(metadata=jd.pure.SHARED)
    ...     currency: str = field(metadata=jd.pure.STATIC)
    >>> models = PricedBandit(np.array([[0.7, 0.3], [0.4, 0.6]]), np.array([5, 8]), "EUR")
    >>> first = models.take(np.array([0]))
    >>> print(first.means.shape, first.prices, first.currency)
    (1, 2) [5 8] EUR
"""

from jaxdec.core.struct import SHARED, STATIC
from jaxdec.models.bandits.bernoulli import BernoulliBandit, LinearBandit
from jaxdec.models.bandits.duels import DuelingBandit
from jaxdec.models.bandits.gaussian import GaussianBandit
from jaxdec.models.bandits.parametric import FunctionBandit, GaussianFunctionBandit
from jaxdec.models.mdps.tabular import TabularMDP
from jaxdec.models.outcomes import Finite
from jaxdec.objectives.model_free.air import DigDecTables
from jaxdec.objectives.model_free.optimistic import OptimisticDecTables
from jaxdec.objectives.pure import (
    dec,
    dec_game,
    dig_dec,
    dig_dec_tables,
    optimistic_dec,
    optimistic_dec_tables,
)
from jaxdec.solvers.game import Game, MatrixGame
from jaxdec.solvers.solve import solve_game

__all__ = [
    "SHARED",
    "STATIC",
    "BernoulliBandit",
    "DigDecTables",
    "DuelingBandit",
    "Finite",
    "FunctionBandit",
    "Game",
    "GaussianBandit",
    "GaussianFunctionBandit",
    "LinearBandit",
    "MatrixGame",
    "OptimisticDecTables",
    "TabularMDP",
    "dec",
    "dec_game",
    "dig_dec",
    "dig_dec_tables",
    "optimistic_dec",
    "optimistic_dec_tables",
    "solve_game",
]
