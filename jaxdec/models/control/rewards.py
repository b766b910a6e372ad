"""A class of rewards for nonlinear control, given as one function and each reward's parameters."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxdec.core.resources import double_precision
from jaxdec.core.snapshot import Snapshot, spaced_rows
from jaxdec.core.types import Tensor
from jaxdec.models.bandits.base import is_mean
from jaxdec.models.control.nonlinear import NonlinearControl

# From one reward's parameters, a state and an action to a number in [0, 1].
RewardFunction = Callable[[Array, Float[Array, " dimensions"], Array], Float[Array, ""]]


def values_for(
    models: NonlinearControl, reward: RewardFunction, parameters: Float[Tensor, "rewards ..."]
) -> Float[Array, "models rewards policies"]:
    """Estimates each policy's mean reward of a step, for each of the rewards."""
    return jax.lax.map(
        lambda row: models.replace(reward=partial(reward, row)).policy_values(), parameters
    ).swapaxes(0, 1)


@double_precision()
def require_valid_rewards(
    models: NonlinearControl, reward: RewardFunction, parameters: Float[np.ndarray, "rewards ..."]
) -> None:
    """Refuses a function that JAX cannot trace, or that leaves [0, 1] in a sampled episode."""
    states = models.initial + spaced_rows(np.asarray(models.draws)[:, 0]) @ models.spread.T
    first = jnp.zeros(len(states), int)
    actions = jax.vmap(models.policies.act)(first, states, first)
    shape = Snapshot("reward", reward, spaced_rows(parameters), states, actions).outputs.shape[1:]
    if shape:
        raise ValueError(f"reward returned shape {shape}, but must return one number.")
    if (faults := np.asarray(_faults(models, reward, parameters)) > 0).any():
        number, model, policy = np.unravel_index(faults.argmax(), faults.shape)
        raise ValueError(
            f"reward leaves [0, 1] for reward_class[{number}], in model {model} under policy "
            f"{policy}. Squash it, as with exp(-cost)."
        )


@partial(jax.jit, static_argnums=1)
def _faults(
    models: NonlinearControl, reward: RewardFunction, parameters: Float[Array, "rewards ..."]
) -> Float[Array, "rewards models policies"]:
    """Returns the shares of the episodes that have a bad reward."""

    def one_reward(row: Array) -> Float[Array, "models policies"]:
        paying = models.replace(reward=partial(reward, row))
        return paying.over_draws(lambda walk, _: ~jnp.all(is_mean(walk.rewards)))

    return jax.lax.map(one_reward, parameters)
