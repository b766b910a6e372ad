"""The coefficients as `jd.pure` offers them, for use inside JAX transformations."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, PyTree

from jaxdec.core import checks
from jaxdec.core.arithmetic import as_float, normalise
from jaxdec.core.compiling import compiled
from jaxdec.core.struct import apply_if
from jaxdec.core.user_code import follows_user_code
from jaxdec.models.base import ModelClass
from jaxdec.models.continuous.base import ContinuousClass
from jaxdec.objectives.continuous.dec import whole_class_dec
from jaxdec.objectives.dec import REGRET, Objective
from jaxdec.objectives.divergence import Divergence
from jaxdec.objectives.goals.base import Goal
from jaxdec.objectives.model_free.air import (
    DigDecTables,
    WorldDivergence,
    checked_divergence,
    decision_class,
    infosets_for,
)
from jaxdec.objectives.model_free.infosets import Grouping, grouped
from jaxdec.objectives.model_free.optimistic import OptimisticDecTables
from jaxdec.objectives.model_free.value_functions import ERRORS, checked_bound
from jaxdec.solvers.concave.problem import Strategies
from jaxdec.solvers.game import Game
from jaxdec.solvers.solution import Solution, WarmStart
from jaxdec.solvers.solve import Settings, Solver


@compiled
def dec(
    models: ModelClass | ContinuousClass,
    gamma: ArrayLike,
    reference: ArrayLike | str,
    goal: Goal = REGRET,
    divergence: Divergence = "rl",
    mixture: bool = False,
    *,
    solver: Solver = "auto",
    atol: ArrayLike | None = None,
    rtol: ArrayLike | None = None,
    max_steps: ArrayLike | None = None,
    warm_start: PyTree = None,
    norm_bound: ArrayLike | None = None,
) -> Solution[Array]:
    """Computes one DEC inside `jit`, `vmap`, `scan` or `grad`.

    The coefficient is that of `jd.dec`. This function neither validates its arrays nor warns, and
    computes in their precision. By the envelope theorem, `value` has a gradient in the class's
    arrays, `gamma` and the reference's weights. It is exact away from ties, and finite at ties and
    where models coincide. To differentiate in the class, build it inside the function, or use
    `models.replace`. For a bandit's preferences, use a `DuelingBandit` of the chances of winning.

    For `beta_bernoulli` and `linear_gaussian` it is the DEC of the whole class. `reference` is then
    one model's parameters, and `value` has a gradient in them, the features and `norm_bound`.

    Args:
        models: A class of N models, such as a `BernoulliBandit` of traced means. For reward-free
            and preference-based learning, pass `goal.decision_class(models)`. For model estimation
            or `mixture` on MDPs, pass `models.enumerated()`. Call both outside any transformation.
        gamma: The price of information, one positive number.
        reference: Weights of shape `[N]`, which are normalised, or a model's number, or
            `"uniform"`.
        goal: One of `jd.goals`.
        divergence, mixture, solver: As in `jd.dec`. They must be static.
        atol, rtol, max_steps, warm_start: As in `jd.pure.solve_game`.
        norm_bound: For `linear_gaussian`, the most that the Euclidean norm of theta may be.

    Returns:
        A `jd.Solution` of JAX arrays. `lower` and `upper` are a certified bracket, and `converged`
        says whether it is as narrow as was asked for.

    Example:
        >>> import jaxdec as jd
        >>> import jax
        >>> import jax.numpy as jnp
        >>> models = jd.pure.BernoulliBandit(jnp.array([[0.7, 0.3], [0.4, 0.6]]))
        >>> curve = jax.value_and_grad(lambda gamma: jd.pure.dec(models, gamma, 0).value)
        >>> value, slope = curve(1.0)
        >>> print(f"{value:.3f} {slope:.3f}")
        0.073 -0.060
    """
    settings = Settings(solver, atol, rtol, max_steps)
    if isinstance(models, ContinuousClass):
        problem = models.region(), gamma, reference, goal, divergence
        return whole_class_dec(*problem, settings, warm_start, norm_bound)
    if norm_bound is not None:
        raise ValueError("norm_bound is for a continuous class, and models is finite. Drop it.")
    objective = Objective.of(models, goal, divergence, mixture, reused=False)
    return objective.solve(gamma, objective.weights(reference), settings, warm_start)


@compiled
def dec_game(
    models: ModelClass,
    gamma: ArrayLike,
    reference: ArrayLike | str,
    goal: Goal = REGRET,
    divergence: Divergence = "rl",
    mixture: bool = False,
) -> Game:
    """Builds the game whose value is the DEC, without solving it.

    For regret, a row is a model and a column is a policy. The payoff is the policy's regret in that
    model, less `gamma` times the model's divergence from the reference, as in `jd.dec`.

    Args:
        models, gamma, reference, goal, divergence, mixture: As in `jd.pure.dec`.

    Returns:
        A `Game` for `jd.pure.solve_game`. Each model has a row for each of the goal's criteria.
        The first simplex of columns is what to play, and any others are the output.

    Example:
        >>> import jaxdec as jd
        >>> import jax.numpy as jnp
        >>> models = jd.pure.BernoulliBandit(jnp.array([[0.7, 0.3], [0.4, 0.6]]))
        >>> payoff = jd.pure.dec_game(models, gamma=1.0, reference=0).matrix()
        >>> [round(entry, 2) for entry in payoff[1].tolist()]
        [0.11, -0.09]
    """
    objective = Objective.of(models, goal, divergence, mixture, reused=False)
    return objective.game(gamma, objective.weights(reference))


@follows_user_code
def dig_dec_tables(
    models: ModelClass,
    infosets: Grouping = None,
    error: str = "average",
    *,
    divergence: WorldDivergence = "posterior",
    residual_bound: float | None = None,
) -> DigDecTables:
    """Builds the tables that `jd.pure.dig_dec` solves. Call it outside any transformation.

    Inside one, `tables.at(models)` gives the tables of a class with other parameters.

    Args:
        models: A class of models with concrete arrays.
        infosets, error, divergence, residual_bound: As in `jd.dig_dec`.

    Returns:
        A pytree of tables, whose `len` is the number of infosets.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> len(jd.pure.dig_dec_tables(models, infosets=[0, 0], error="none"))
        1
    """
    error, divergence = checks.choice("error", error, ERRORS), checked_divergence(divergence)
    models = decision_class(models, divergence, None)
    groups = infosets_for(models, infosets, divergence)
    return DigDecTables.of(models, groups, error, divergence, checked_bound(residual_bound))


@compiled
def dig_dec(
    tables: DigDecTables,
    eta: ArrayLike,
    reference: ArrayLike,
    *,
    solver: Solver = "auto",
    atol: ArrayLike | None = None,
    rtol: ArrayLike | None = None,
    max_steps: ArrayLike | None = None,
    warm_start: Strategies | None = None,
) -> Solution[Array]:
    """Computes one Dig-DEC inside `jit`, `vmap`, `scan` or `grad`.

    The coefficient is that of `jd.dig_dec`. This function neither validates its arrays nor warns.
    `value` has a gradient in `eta`, in `reference`, and in the class that `tables.at` was given. In
    a weight of zero it is the one-sided derivative, which costs a second solve. That derivative
    grows exponentially in `eta` for an infoset that the adversary wants.

    Args:
        tables: What `dig_dec_tables` returned, or `tables.at(models)`.
        eta: The rate, one positive number.
        reference: Weights of shape `[infosets]`, which are normalised.
        solver: A method's name, as in `jd.dig_dec`. It must be static.
        atol, rtol, max_steps, warm_start: As in `jd.pure.solve_game`.

    Returns:
        A `jd.Solution` of JAX arrays, with a certified bracket as in `jd.pure.dec`.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> solution = jd.pure.dig_dec(jd.pure.dig_dec_tables(models), 1.0, [0.5, 0.5])
        >>> print(f"{solution.value:.2f}")
        0.01
    """
    weights = jnp.asarray(reference, as_float(tables.regrets).dtype)
    settings = Settings(solver, atol, rtol, max_steps)
    solution = tables.solve_at(eta, weights, settings, warm_start)
    fixed = jax.lax.stop_gradient((tables, jnp.asarray(eta, weights.dtype)))
    return solution.replace(value=solution.value + _at_zero_weights(*fixed, weights))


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
        infosets, error, residual_bound: As in `jd.optimistic_dec`.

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
        eta, reference: As in `jd.pure.dig_dec`.
        solver, atol, rtol, max_steps, warm_start: As in `jd.pure.solve_game`.

    Returns:
        A `jd.Solution` of JAX arrays, with a certified bracket as in `jd.pure.dec`.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> tables = jd.pure.optimistic_dec_tables(models)
        >>> print(f"{jd.pure.optimistic_dec(tables, 1.0, [0.5, 0.5]).value:.3f}")
        0.105
    """
    rho = normalise(jnp.asarray(reference, as_float(tables.values).dtype))
    return tables.solve_at(eta, rho, Settings(solver, atol, rtol, max_steps), warm_start)


@jax.custom_jvp
def _at_zero_weights(
    tables: DigDecTables, eta: Float[Array, ""], weights: Float[Array, " infosets"]
) -> Float[Array, ""]:
    """Returns zero, with the one-sided derivative of Dig-DEC in each weight that is zero."""
    return jnp.zeros((), weights.dtype)


@_at_zero_weights.defjvp
def _at_zero_weights_jvp(
    primals: tuple[DigDecTables, Array, Array], tangents: tuple[DigDecTables, Array, Array]
) -> tuple[Array, Array]:
    """Takes the derivative from a second solve, in which each zero is a small weight instead."""
    tables, eta, weights = jax.lax.stop_gradient(primals)
    absent, limits = ~(weights > 0), jnp.finfo(weights.dtype)
    small_weight, settings = limits.tiny**0.25, Settings()
    if tables.general is not None:
        # Here nu's accuracy is absolute, so the weight must stand well above the gap.
        small_weight, settings = limits.eps**0.4, Settings(atol=limits.eps**0.8)

    def slopes(_: Array) -> Array:
        nearby = jnp.where(absent, small_weight * weights.sum(), weights)
        return jax.grad(lambda rho: tables.solve(eta, jnp.log(rho), settings).value)(nearby)

    found = apply_if(absent.any(), slopes, jnp.zeros_like(weights))
    return jnp.zeros((), weights.dtype), jnp.sum(jnp.where(absent, found, 0) * tangents[2])
