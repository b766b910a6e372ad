"""The optimistic DEC at a given rho (Dig-DEC paper, eq. 9)."""

from dataclasses import field
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from jaxdec.core.arithmetic import as_float, relative_rounding, weighted_sum, weighted_sum_depth
from jaxdec.core.compiling import compiled
from jaxdec.core.struct import STATIC, Struct
from jaxdec.core.types import Tensor
from jaxdec.models.arguments import of_shape
from jaxdec.models.base import ModelClass
from jaxdec.models.mdps.hybrid import HybridMDP
from jaxdec.objectives.coefficient import RoundedGame
from jaxdec.objectives.model_free.infosets import Infosets
from jaxdec.objectives.model_free.value_functions import BellmanErrors, bellman_errors
from jaxdec.solvers.game import Game, MatrixGame
from jaxdec.solvers.solution import Solution, WarmStart
from jaxdec.solvers.solve import Settings, solve


class OptimisticDecTables(Struct):
    """The tables of the optimistic DEC: all of it that depends on neither eta nor the reference.

    `optimistic_dec_tables` returns them, and `optimistic_dec` solves them. They are a pytree, and
    their `len` is the number of infosets. The fields are internal.

    Attributes:
        values: Each model's value of each policy.
        optimistic_values: The value that each infoset predicts for its own best policy.
        labels: The number of each model's infoset.
        errors: The estimation errors.
        roundings: How many roundings a payoff may have been through.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> len(jd.pure.optimistic_dec_tables(models))
        2
    """

    values: Float[Tensor, "models policies"]
    optimistic_values: Float[Tensor, " infosets"]
    labels: Int[Tensor, " models"]
    errors: BellmanErrors
    roundings: int = field(metadata=STATIC)

    price_name: ClassVar[str] = "eta"
    grows_with_price: ClassVar[bool] = True
    can_share_tables: ClassVar[bool] = False
    is_linear_in_reference: ClassVar[bool] = True

    @classmethod
    def of(
        cls, models: ModelClass, infosets: Infosets, error: str, bound: float | None
    ) -> "OptimisticDecTables":
        """Builds the tables, outside JAX."""
        if models.structure().form(HybridMDP) is not None:
            raise ValueError(
                "models is hybrid, so an infoset has no value to be optimistic about. Use Dig-DEC."
            )
        values, functions, squared = models.values, infosets.functions, error == "squared"
        errors = bellman_errors(models, values, functions, infosets.firsts, squared, bound)
        optimistic_values = np.zeros(len(infosets))
        np.maximum.at(optimistic_values, infosets.labels, values.max(axis=1))
        roundings = 2 * models.value_roundings() + 3 * weighted_sum_depth(len(infosets)) + 16
        return cls(values, optimistic_values, infosets.labels, errors, roundings)

    @compiled
    def at(self, models: ModelClass) -> "OptimisticDecTables":
        """Returns these tables for a class with other parameters, as `DigDecTables.at` does.

        Args:
            models: A class with as many models and policies as the one that built the tables.

        Returns:
            Tables of the same shapes.

        Raises:
            ValueError: If `models` has another shape.
        """
        models = of_shape(models, self.values.shape).prepare()
        values = models.policy_values()
        optimistic_values = jax.ops.segment_max(values.max(axis=1), self.labels, len(self))
        with jax.default_matmul_precision("highest"):
            errors = self.errors.at(models, values)
        return self.replace(values=values, optimistic_values=optimistic_values, errors=errors)

    def __len__(self) -> int:
        return self.optimistic_values.shape[0]

    @property
    def reference_size(self) -> int:
        return len(self)

    def with_shared_tables(self) -> Self:
        return self

    def quick_settings(self, settings: Settings) -> Settings | None:
        return settings.without_fallback()

    def as_convex_games(self) -> Self:
        return self

    def solver_bytes(self) -> int:
        return 3 * self.values.nbytes

    def solve_at(
        self,
        eta: ArrayLike,
        rho: Float[Array, " infosets"],
        settings: Settings,
        start: WarmStart | None = None,
    ) -> Solution[Array]:
        return solve(self.game(eta, rho), settings, start)

    def game(self, eta: ArrayLike, rho: Float[Array, " infosets"]) -> Game:
        """Returns the game at `eta` and a normalised reference, with a row for each model."""
        values = as_float(self.values)
        price = 1 / jnp.asarray(eta, values.dtype)
        predicted = weighted_sum(rho, as_float(self.optimistic_values))
        payoff = predicted - values - price * self.errors.mean(rho)
        rounding = relative_rounding(self.roundings, values.dtype)
        residual_error = (rounding * jnp.maximum(self.errors.size, 1)).astype(values.dtype)
        return RoundedGame(
            MatrixGame(payoff), price, jnp.ones_like(price), residual_error, rounding
        )
