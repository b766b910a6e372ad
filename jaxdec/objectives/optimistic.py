"""The optimistic DEC at a given rho (Dig-DEC paper, eq. 9)."""

from dataclasses import field
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxdec.core.arithmetic import as_float, relative_rounding, weighted_sum, weighted_sum_depth
from jaxdec.core.struct import STATIC, Struct
from jaxdec.models.base import ModelClass
from jaxdec.models.hybrid import HybridMDP
from jaxdec.models.infosets import Infosets
from jaxdec.objectives.bellman_errors import BellmanErrors, bellman_errors
from jaxdec.objectives.rounding import RoundedGame
from jaxdec.solvers.game import Game, MatrixGame


class Optimistic(Struct):
    """`hopes` [infosets] is the value that each infoset promises for its own policy."""

    values: Any
    hopes: Any
    errors: BellmanErrors
    roundings: int = field(metadata=STATIC)

    @classmethod
    def of(
        cls, models: ModelClass, infosets: Infosets, error: str, bound: float | None
    ) -> "Optimistic":
        """This runs outside JAX."""
        if isinstance(models, HybridMDP):
            raise ValueError(
                "models is hybrid, so an infoset has no value to be optimistic about. Use Dig-DEC."
            )
        errors = bellman_errors(models, infosets.functions, error == "squared", bound)
        values, hopes = models.values, np.zeros(len(infosets))
        np.maximum.at(hopes, infosets.labels, values.max(axis=1))
        roundings = 2 * models.value_roundings() + 3 * weighted_sum_depth(len(hopes)) + 16
        return cls(values, hopes, errors, roundings)

    def game(self, eta: ArrayLike, rho: Array) -> Game:
        values = as_float(self.values)
        price = 1 / jnp.asarray(eta, values.dtype)
        payoff = weighted_sum(rho, as_float(self.hopes)) - values - price * self.errors.mean(rho)
        rounding = relative_rounding(self.roundings, values.dtype)
        residual_error = (rounding * jnp.maximum(self.errors.size, 1)).astype(values.dtype)
        return RoundedGame(
            MatrixGame(payoff), price, jnp.ones_like(price), residual_error, rounding
        )
