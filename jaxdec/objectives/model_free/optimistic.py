"""The optimistic DEC at a given rho (Dig-DEC paper, eq. 9)."""

from dataclasses import field
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from jaxdec.core import checks
from jaxdec.core.arithmetic import (
    as_float,
    normalise,
    relative_rounding,
    weighted_sum,
    weighted_sum_depth,
)
from jaxdec.core.compiling import compiled
from jaxdec.core.struct import STATIC, Struct
from jaxdec.core.types import Tensor
from jaxdec.core.user_code import follows_user_code
from jaxdec.models.arguments import of_shape
from jaxdec.models.base import ModelClass
from jaxdec.models.mdps.hybrid import HybridMDP
from jaxdec.objectives.model_free.bellman_errors import (
    ERRORS,
    BellmanErrors,
    bellman_errors,
    checked_bound,
)
from jaxdec.objectives.model_free.infosets import Grouping, Infosets, grouped
from jaxdec.objectives.rounding import RoundedGame
from jaxdec.solvers.game import Game, MatrixGame
from jaxdec.solvers.solution import Solution, WarmStart
from jaxdec.solvers.solve import Settings, Solver, solve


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
        errors = bellman_errors(models, infosets, error == "squared", bound)
        values, optimistic_values = models.values, np.zeros(len(infosets))
        np.maximum.at(optimistic_values, infosets.labels, values.max(axis=1))
        roundings = (
            2 * models.value_roundings() + 3 * weighted_sum_depth(len(optimistic_values)) + 16
        )
        return cls(values, optimistic_values, infosets.labels, errors, roundings)

    @compiled
    def at(self, models: ModelClass) -> "OptimisticDecTables":
        """Returns these tables for a class with other parameters, inside JAX transformations.

        Use it to differentiate the coefficient in the class's arrays. The infosets and each world's
        policy stay as they were built. An infoset takes the value function of its first member.

        Args:
            models: A class with as many models and policies as the one that built the tables.

        Returns:
            Tables of the same shapes.

        Raises:
            ValueError: If `models` has another shape.
        """
        models = of_shape(models, self.values.shape).prepare()
        values = models.policy_values()
        optimistic_values = jax.ops.segment_max(
            values.max(axis=1), self.labels, len(self.optimistic_values)
        )
        with jax.default_matmul_precision("highest"):
            return self.replace(
                values=values,
                optimistic_values=optimistic_values,
                errors=self.errors.at(models, values),
            )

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
        payoff = (
            weighted_sum(rho, as_float(self.optimistic_values))
            - values
            - price * self.errors.mean(rho)
        )
        rounding = relative_rounding(self.roundings, values.dtype)
        residual_error = (rounding * jnp.maximum(self.errors.size, 1)).astype(values.dtype)
        return RoundedGame(
            MatrixGame(payoff), price, jnp.ones_like(price), residual_error, rounding
        )


@follows_user_code
def optimistic_dec_tables(
    models: ModelClass,
    infosets: Grouping = None,
    error: str = "average",
    *,
    residual_bound: float | None = None,
) -> OptimisticDecTables:
    """Builds the tables that `jd.pure.optimistic_dec` solves. Call it outside any transformation.

    Inside one, `tables.at(models)` gives the tables of a class with other parameters.

    Args:
        models: A class of models with concrete arrays, which is not hybrid.
        infosets: How to group the models, as in `jd.optimistic_dec`.
        error: `"average"` or `"squared"`, as in `jd.dig_dec`.
        residual_bound: The number by whose square the error is divided, as in `jd.dig_dec`.

    Returns:
        A pytree of tables, whose `len` is the number of infosets.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> len(jd.pure.optimistic_dec_tables(models, error="squared"))
        2
    """
    error, groups = checks.choice("error", error, ERRORS[:2]), grouped("infosets", infosets, models)
    return OptimisticDecTables.of(models, groups, error, checked_bound(residual_bound))


@compiled
def optimistic_dec(
    tables: OptimisticDecTables,
    eta: ArrayLike,
    reference: ArrayLike,
    *,
    solver: Solver = "auto",
    atol: ArrayLike | None = None,
    rtol: ArrayLike | None = None,
    max_steps: ArrayLike | None = None,
    warm_start: WarmStart | None = None,
) -> Solution[Array]:
    """Computes one optimistic DEC inside `jit`, `vmap`, `scan` or `grad`.

    The coefficient is that of `jd.optimistic_dec`. This function neither validates its arrays nor
    warns. `value` has a gradient in `eta`, in `reference`, and in the class that `tables.at` was
    given.

    Args:
        tables: What `optimistic_dec_tables` returned, or `tables.at(models)`.
        eta: The rate, one positive number.
        reference: Weights of shape `[infosets]`, which are normalised.
        solver: A method's name or a function, as in `jd.solve_game`. It must be static.
        atol: The absolute width of bracket at which the solve stops, as in `jd.pure.solve_game`.
        rtol: The width allowed as a share of the value.
        max_steps: The most pivots or iterations, 200,000 by default.
        warm_start: The `warm_start` of the solution of a nearby problem of the same shape.

    Returns:
        A `jd.Solution` of JAX arrays. `lower` and `upper` are a certified bracket, and `converged`
        says whether it is as narrow as was asked for.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> tables = jd.pure.optimistic_dec_tables(models)
        >>> print(f"{jd.pure.optimistic_dec(tables, 1.0, [0.5, 0.5]).value:.3f}")
        0.105
    """
    rho = normalise(jnp.asarray(reference, as_float(tables.values).dtype))
    return tables.solve_at(eta, rho, Settings(solver, atol, rtol, max_steps), warm_start)
