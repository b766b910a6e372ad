"""Trajectories: listing them for the few quantities with no recursion, and validating a user's."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

from jaxdec.core import checks
from jaxdec.core.types import Tensor
from jaxdec.models.episodic.planning import step_of

MAX_TRAJECTORIES = 2**16
# A large class lists fewer, so that its tables over the trajectories stay below this size.
_MAX_ENTRIES = 2**25


class Trajectory(NamedTuple):
    """The states and actions of an episode, which are the observation of an MDP.

    The state after the last action is not part of it. Leading axes may hold many episodes.

    Args:
        states: The number of the state at each of the H steps. Under partial observation, it holds
            the observations.
        actions: The number of the action taken at each step.

    Example:
        >>> import jaxdec as jd
        >>> import numpy as np
        >>> episode = jd.models.Trajectory(states=np.array([0, 1]), actions=np.array([1, 0]))
        >>> episode.actions.tolist()
        [1, 0]
    """

    states: Int[Tensor, "*batch steps"]
    actions: Int[Tensor, "*batch steps"]


def totals_along(
    gains: Float[Array, "*batch #steps states actions"], listed: Trajectory
) -> Float[Array, "*batch trajectories"]:
    """Returns the sum of `gains` over the steps of each listed trajectory."""
    states, actions = (jnp.asarray(part).T for part in listed)

    def add(
        total: Float[Array, "*batch trajectories"], step: Int[Array, ""]
    ) -> tuple[Float[Array, "*batch trajectories"], None]:
        step_gains = gains[..., jnp.minimum(step, gains.shape[-3] - 1), :, :]
        return total + step_gains[..., states[step], actions[step]], None

    nothing = jnp.zeros((*gains.shape[:-3], states.shape[1]), gains.dtype)
    return jax.lax.scan(add, nothing, jnp.arange(len(states)))[0]


def list_trajectories(
    transitions: Float[np.ndarray, "models moves states actions states"],
    initial: Float[np.ndarray, "models states"],
    policies: Float[np.ndarray, "policies steps states actions"],
    most: int,
) -> Trajectory | None:
    """Returns the trajectories that some model and some policy allow, or None if too many do."""
    size, (count, horizon, _, _) = len(initial), policies.shape
    most = min(most, _MAX_ENTRIES // (size + count + size * horizon))
    moves = np.moveaxis(transitions > 0, 0, -1)[None]
    choices = np.moveaxis(policies > 0, 0, -1)
    (state,) = np.nonzero((initial > 0).any(axis=0))
    history = state[:, None]
    # For each unfinished trajectory, the models and the policies that allow it.
    models, players = (initial > 0).T[state], np.ones((len(state), count), bool)
    for step in range(horizon):
        if (branches := _branch(players, choices[step], (state,), most)) is None:
            return None
        parent, action, players = branches
        history = np.column_stack([history[parent], action])
        state, models = state[parent], models[parent]
        if step + 1 < horizon:
            branches = _branch(models, step_of(moves, step)[0], (state, action), most)
            if branches is None:
                return None
            parent, state, models = branches
            history, players = np.column_stack([history[parent], state]), players[parent]
    return Trajectory(history[:, ::2].astype(np.int32), history[:, 1::2].astype(np.int32))


def _branch(
    alive: Bool[np.ndarray, "prefixes members"],
    allowed: Bool[np.ndarray, "*position options members"],
    position: tuple[Int[np.ndarray, " prefixes"], ...],
    most: int,
) -> (
    tuple[
        Int[np.ndarray, " branches"],
        Int[np.ndarray, " branches"],
        Bool[np.ndarray, "branches members"],
    ]
    | None
):
    """Returns the parent, the option and the remaining members of each possible continuation."""
    parents, options, survivors = [], [], []
    for option in range(allowed.shape[-2]):
        remaining = alive & allowed[(*position, option)]
        parents.append(np.flatnonzero(remaining.any(axis=1)))
        options.append(np.full(len(parents[-1]), option))
        survivors.append(remaining[parents[-1]])
        if sum(map(len, parents)) > most:
            return None
    return np.concatenate(parents), np.concatenate(options), np.concatenate(survivors)


def checked_trajectory(name: str, layout: tuple[int, ...], observation: object) -> Trajectory:
    """Returns a user's pair or dict of states and actions as a `Trajectory` of valid numbers."""
    horizon, states, actions = layout
    if isinstance(observation, dict) and observation.keys() == set(Trajectory._fields):
        observation = Trajectory(**observation)
    if not np.iterable(observation) or [_size(name, part) for part in observation] != [horizon] * 2:
        raise ValueError(
            f"{name} must be (states, actions), with {horizon} of each: those at which the policy "
            f"acted. It is {observation!r:.100}."
        )
    visited, taken = (
        checks.integers(f"{name}'s {part}", np.ravel(values), most=count - 1).astype(np.int32)
        for part, values, count in zip(
            Trajectory._fields, observation, (states, actions), strict=True
        )
    )
    return Trajectory(visited, taken)


def _size(name: str, part: ArrayLike) -> int:
    return checks.numbers(name, part).size if isinstance(part, list | tuple) else np.size(part)
