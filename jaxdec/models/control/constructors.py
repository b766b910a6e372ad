"""Building classes of Gaussian nonlinear control."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int, PyTree
from numpy.typing import ArrayLike

from jaxdec.core import checks
from jaxdec.core.arithmetic import dot
from jaxdec.core.resources import double_precision
from jaxdec.core.snapshot import Snapshot, spaced_rows
from jaxdec.models.axes import counts, generator
from jaxdec.models.bandits.base import is_mean
from jaxdec.models.bandits.parametric import checked_parameters, explaining_lists
from jaxdec.models.control.nonlinear import NonlinearControl, Policies, Walk
from jaxdec.models.coverage import BATCHES

PolicyFunction = Callable[[Float[Array, " dimensions"], Int[Array, ""]], ArrayLike]


def nonlinear_control(
    parameters: PyTree[ArrayLike],
    dynamics: Callable[
        [PyTree[Array], Float[Array, " dimensions"], Array], Float[Array, " dimensions"]
    ],
    reward: Callable[[Float[Array, " dimensions"], Array], Float[Array, ""]],
    policies: ArrayLike | Sequence[PolicyFunction],
    initial: ArrayLike,
    covariance: ArrayLike,
    horizon: int,
    *,
    samples: int = 1024,
    seed: int = 0,
    model_names: Iterable[object] | None = None,
    policy_names: Iterable[object] | None = None,
) -> NonlinearControl:
    r"""Builds a class of control problems with continuous states and normal noise.

    In model n, with parameters :math:`\theta_n`, the state moves by

    .. math:: s_{h+1} = \mathrm{dynamics}(\theta_n, s_h, a_h) + w_h, \qquad w_h \sim N(0, \Sigma).

    This is eq. 75 of Chen, Mei and Bai, "Unified Algorithms for RL with Decision-Estimation
    Coefficients". A value is the mean reward of a step, and the class's `unscale` gives the total.
    An episode shows its states, [H, d], from which the rewards follow.

    Values and divergences are Monte Carlo estimates, for which all models and policies use the same
    draws. The brackets of `jd.dec` and `jd.worst_case_dec` include that error, and hold with 95%
    confidence. The functions must be written in JAX, and are kept as they are when the class is
    built.

    Args:
        parameters: An array [N, ...] with a row for each model, or a dict or tuple of such arrays.
            A list of arrays of one shape is stacked as N rows.
        dynamics: A function from one model's parameters, a state and an action to the next state's
            mean, [d].
        reward: A function from a state and an action to a number in [0, 1]. All models share it.
        policies: A list of K functions from a state and a step to an action. Or linear gains
            [K, actions, d], for which policy k plays `gains[k] @ state`.
        initial: The first state, [d].
        covariance: The noise's covariance, as one variance, [d] variances, or a matrix [d, d].
        horizon: The number of steps, H.
        samples: How many episodes each estimate averages. It is rounded up to a multiple of 32.
        seed: The seed of those episodes' noise.
        model_names, policy_names: A name for each model, and for each policy in the final list.

    Returns:
        The class. Its `value_estimates()` and `divergence_estimates(reference)` return means [N, K]
        with their standard errors.

    Raises:
        ValueError: If a simulated episode reaches a state that is not finite, or a reward outside
            [0, 1].
        TypeError: If JAX cannot trace one of the functions.

    Example:
        >>> import jaxdec as jd
        >>> import jax.numpy as jnp
        >>> models = jd.models.nonlinear_control(
        ...     parameters=[0.5, 1.0],
        ...     dynamics=lambda push, state, action: jnp.sin(state) + push * action,
        ...     reward=lambda state, action: jnp.exp(-state @ state),
        ...     policies=[lambda state, step: -state, lambda state, step: state],
        ...     initial=[1.0],
        ...     covariance=0.1,
        ...     horizon=3,
        ...     samples=32,
        ... )
        >>> models.values.argmax(axis=1).tolist()  # pushing back is best in both models
        [0, 0]
    """
    for name, function in {"dynamics": dynamics, "reward": reward}.items():
        if not callable(function):
            raise ValueError(f"{name} is a {type(function).__name__}, but must be a JAX function.")
    initial = checks.array("initial", initial, "dimensions")
    horizon, samples = counts(horizon=horizon, samples=samples)
    shape = (-(-samples // BATCHES) * BATCHES, horizon, len(initial))
    spread = _checked_spread(covariance, len(initial))
    arrays = checked_parameters(parameters)
    draws = generator(seed, np.prod(shape, dtype=float)).normal(size=shape)
    states, steps = initial + spaced_rows(draws[:, 0]) @ spread.T, spaced_rows(np.arange(horizon))
    listed = _checked_policies(policies, len(initial))
    rule = Snapshot(
        "policies", listed.function, spaced_rows(listed.parameters)[::-1], states, steps
    )
    with explaining_lists(parameters):
        dynamics = Snapshot("dynamics", dynamics, spaced_rows(arrays), states, rule.outputs)
    reward = Snapshot("reward", reward, states, rule.outputs)
    if (shapes := (dynamics.outputs.shape[1:], reward.outputs.shape[1:])) != (initial.shape, ()):
        raise ValueError(
            f"dynamics and reward returned shapes {shapes}, but must return an array shaped as "
            f"initial, {initial.shape}, and one number."
        )
    system = dynamics, reward, listed.replace(function=rule), initial, spread, np.linalg.inv(spread)
    models = NonlinearControl(arrays, *system, draws)
    _require_valid_episodes(models)
    return models.named(model_names, policy_names)


def _linear(
    gains: Float[Array, "actions dimensions"],
    state: Float[Array, " dimensions"],
    step: Int[Array, ""],
) -> Float[Array, " actions"]:
    return dot(gains, state)


@dataclass(frozen=True)
class _Listed:
    """A list of policies, as one function of a policy's number, a state and a step."""

    functions: tuple[PolicyFunction, ...]

    def __call__(
        self, number: Int[Array, ""], state: Float[Array, " dimensions"], step: Int[Array, ""]
    ) -> Array:
        dtype = jnp.result_type(*(jnp.asarray(policy(state, step)) for policy in self.functions))

        def action(policy: PolicyFunction) -> Array:
            return jnp.asarray(policy(state, step), dtype)

        return jax.lax.switch(number, [partial(action, policy) for policy in self.functions])


def _checked_policies(policies: object, dimension: int) -> Policies:
    if checks.is_function_list("policies", policies) and isinstance(policies, Sequence):
        return Policies(np.arange(len(policies)), _Listed(tuple(policies)))
    gains = checks.array("policies", policies, "policies, actions, dimensions")
    checks.same_shape("A row of policies' gains", gains[0, 0], "initial", np.empty(dimension))
    return Policies(gains, _linear)


def _checked_spread(
    covariance: ArrayLike, dimension: int
) -> Float[np.ndarray, "dimensions dimensions"]:
    """Returns the Cholesky factor of a user's covariance."""
    matrix = checks.array("covariance", covariance)
    if matrix.shape not in ((), (dimension,), (dimension, dimension)):
        raise ValueError(
            f"covariance has shape {matrix.shape}, but a state has {dimension} entries. Give one "
            "variance, one for each entry, or their matrix."
        )
    matrix = matrix if matrix.ndim == 2 else matrix * np.eye(dimension)
    if not np.allclose(matrix, matrix.T, atol=0) or np.linalg.eigvalsh(matrix).min() <= 0:
        raise ValueError(
            "covariance must be symmetric and positive definite. Add a small variance."
        )
    return np.linalg.cholesky(matrix)


@double_precision()
def _require_valid_episodes(models: NonlinearControl) -> None:
    """Simulates every sample, and refuses a state that is not finite or a reward outside [0, 1]."""
    batches = models.replicates()
    checks.memory(
        "Simulating the class", batches[0].working_bytes(), "Use fewer models or samples."
    )
    faults = np.sum([_faults(batch) for batch in batches], axis=0)
    if faults.any():
        model, policy, fault = np.unravel_index(np.argmax(faults > 0), faults.shape)
        cause = ("dynamics reaches a state that is not finite", "reward leaves [0, 1]")[fault]
        remedy = ("Bound it, or shorten the horizon", "Squash it, as with exp(-cost)")[fault]
        raise ValueError(f"{cause}, in model {model} under policy {policy}. {remedy}.")


@jax.jit
def _faults(models: NonlinearControl) -> Float[Array, "models policies 2"]:
    """Returns the shares of the episodes that have a bad state, and that have a bad reward."""

    def score(walk: Walk, _: Array) -> Bool[Array, " 2"]:
        return ~jnp.stack([jnp.isfinite(walk.states).all(), is_mean(walk.rewards).all()])

    return models.over_draws(score)
