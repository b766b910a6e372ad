"""Classes from tabular Gymnasium environments, and episodes in the live ones."""

from collections.abc import Iterable
from typing import Any, Protocol, SupportsFloat

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxdec.core import checks
from jaxdec.models.episodic.availability import checked_mask, mask_steps
from jaxdec.models.episodic.trajectories import Trajectory
from jaxdec.models.mdps.constructors import tabular_mdp
from jaxdec.models.mdps.gym_wrappers import checked_payment
from jaxdec.models.mdps.own_units import GymnasiumMDP, Outcomes
from jaxdec.models.mdps.tabular import TabularMDP

# For each state and action, each outcome's chance, next state and reward.
_Rows = list[list[list[tuple[float, int, float]]]]


class LiveEnvironment(Protocol):
    """The methods of a Gymnasium environment that play an episode."""

    def reset(self) -> tuple[int, object]: ...

    def step(self, action: int, /) -> tuple[int, SupportsFloat, bool, bool, object]: ...


def from_gymnasium(
    envs: object,
    horizon: int,
    *,
    policies: ArrayLike | str | None = None,
    extra_policies: ArrayLike | None = None,
    available: ArrayLike | None = None,
    model_names: Iterable[object] | None = None,
    policy_names: Iterable[object] | None = None,
) -> TabularMDP:
    """Builds a class of MDPs from tabular Gymnasium environments, with one model for each.

    An environment needs a transition table `P`, as FrozenLake, CliffWalking and Taxi have. Every
    move that ends an episode leads to one extra state, the last, which absorbs and pays nothing.
    The rewards are rescaled as in `tabular_mdp`. As the truth for `unknown_mdp`, one environment
    pays its own rewards instead. Gymnasium comes with the extra `jaxdec[gymnasium]`.

    Wrappers and options are treated as follows.

    - `ClipReward` and `TransformReward` are modelled. The function must depend on the reward alone.
    - Wrappers that check, record, render or reset automatically change nothing.
    - `StickyAction`, and Taxi's `fickle_passenger=True`, are refused, since they add a hidden
      state.
    - A time limit below `horizon`, any other wrapper, and a subclass with its own `step` or `reset`
      are left out of the model, with a warning.

    Args:
        envs: One environment or a list of them, with equal numbers of states and actions. Each may
            also be a registered id, or a dict of an `id` and the keywords to make it with.
        horizon: The number of steps in an episode.
        policies, extra_policies: As in `tabular_mdp`, with a row for the extra state.
        available: Which actions can be taken, as in `tabular_mdp`, without the extra state.
        model_names, policy_names: A name for each model, and for each policy in the final list.

    Returns:
        A class as from `tabular_mdp`. An `Agent` on it can `play` episodes in a live environment.

    Raises:
        ValueError: If an environment has no table or is not an MDP, or if the tables' shapes
            differ.

    Example:
        >>> import jaxdec as jd
        >>> lakes = [{"id": "FrozenLake-v1", "is_slippery": slips} for slips in (False, True)]
        >>> models = jd.models.from_gymnasium(lakes, horizon=6)
        >>> models.transitions.shape  # 16 squares, and the extra state
        (2, 1, 17, 4, 17)
    """
    listed = list(envs) if np.iterable(envs) and not isinstance(envs, str | dict) else [envs]
    if not listed:
        raise ValueError("envs is empty. Give at least one environment.")
    horizon = checks.integer("horizon", horizon, least=1)
    tables = [_table(f"envs[{index}]", env, horizon) for index, env in enumerate(listed)]
    outcomes = _stacked([rows for rows, _ in tables])
    size, states, actions, _ = outcomes.chances.shape
    transitions = np.zeros((size, states, actions, states))
    rows = np.indices(outcomes.chances.shape, sparse=True)[:3]
    np.add.at(transitions, (*rows, outcomes.states.astype(int)), outcomes.chances)
    paid = outcomes.rewards
    if (mask := checked_mask(available, (states - 1, actions))) is not None:
        mask = np.pad(mask, ((0, 0), (0, 1), (0, 0)), constant_values=True)
        available = mask if mask_steps(available) else mask[0]
        paid = paid[:, mask.any(axis=0)]
    initial = np.stack([law for _, law in tables])
    models = tabular_mdp(
        *(transitions, initial, outcomes.mean_rewards(), policies, horizon),
        rescale=True,
        available=available,
        extra_policies=extra_policies,
        reward_range=(paid.min(), paid.max()),
        model_names=model_names,
        policy_names=policy_names,
    )
    return GymnasiumMDP(**vars(models), outcomes=outcomes)


def play_episode(
    env: LiveEnvironment,
    policy: Float[np.ndarray, "steps states actions"],
    rng: np.random.Generator,
) -> tuple[Trajectory, Float[np.ndarray, " steps"]]:
    """Follows `policy` from a reset, and returns the trajectory and its rewards.

    After the environment terminates, the episode stays in the last state and earns nothing.
    """
    horizon, states, actions = policy.shape
    spaces = [getattr(env, name, None) for name in ("observation_space", "action_space")]
    sizes = [getattr(space, "n", None) for space in spaces]
    if sizes not in ([states - 1, actions], [states, actions]):
        raise ValueError(
            f"env has the spaces {spaces[0]} and {spaces[1]}, which do not fit the class's "
            f"{states} states and {actions} actions. Pass an environment like the class's own."
        )
    (state, _), ended = env.reset(), False
    visited, taken, rewards = np.zeros(horizon, int), np.zeros(horizon, int), np.zeros(horizon)
    for step in range(horizon):
        visited[step], taken[step] = state, rng.choice(actions, p=policy[step, state])
        if ended:
            continue
        state, rewards[step], ended, truncated, _ = env.step(int(taken[step]))
        if ended:
            state = states - 1 if sizes[0] < states else state
        elif truncated and step + 1 < horizon:
            raise ValueError(
                f"env cut the episode short after {step + 1} of {horizon} steps. Make it with "
                f"max_episode_steps={horizon}."
            )
    return Trajectory(visited, taken), rewards


def _table(name: str, env: Any, horizon: int) -> tuple[_Rows, Float[np.ndarray, " states"]]:
    """Returns the environment's outcomes and its initial law, with the extra state."""
    if isinstance(env, str | dict):
        env = _made(name, env)
    wrapped, env = env, getattr(env, "unwrapped", env)
    if not (hasattr(env, "P") and hasattr(env, "initial_state_distrib")):
        raise ValueError(
            f"{name} is {env!r:.60}, which has no P and initial_state_distrib. Use a tabular "
            "environment, such as FrozenLake, CliffWalking or Taxi."
        )
    end, actions, payment = len(env.P), len(env.P[0]), checked_payment(name, wrapped, horizon)
    rows: _Rows = [[[] for _ in range(actions)] for _ in range(end)]
    rows.append([[(1, end, 0)]] * actions)
    for state, action in np.ndindex(end, actions):
        for chance, following, reward, terminated in env.P[state][action]:
            paid = payment(reward) if chance > 0 else 0
            rows[state][action].append((chance, end if terminated else following, paid))
    return rows, np.append(env.initial_state_distrib, 0)


def _stacked(tables: list[_Rows]) -> Outcomes:
    shapes = [np.broadcast_to(0.0, (len(rows), len(rows[0]), len(rows))) for rows in tables]
    for index, shape in enumerate(shapes):
        checks.same_shape(f"envs[{index}]'s table", shape, "envs[0]'s", shapes[0])
    every = [row for rows in tables for of_state in rows for row in of_state]
    widest = max(map(len, every))
    padded = np.array([row + [(0, 0, 0)] * (widest - len(row)) for row in every], float)
    chances, states, rewards = padded.T.swapaxes(1, 2).reshape(3, -1, *shapes[0].shape[:2], widest)
    return Outcomes(chances, states, rewards)


def _made(name: str, description: str | dict[str, Any]) -> object:
    """Returns the environment that an id, or a dict of an id and keywords, describes."""
    try:
        import gymnasium
    except ImportError:
        raise ValueError(f"{name} is an id, which needs Gymnasium. Install gymnasium.") from None
    options = {"id": description} if isinstance(description, str) else dict(description)
    # Only registered ids: Gymnasium would import the module in an id such as "module:Name".
    registered = checks.choice(f"{name}'s id", options.pop("id", None), list(gymnasium.registry))
    try:
        return gymnasium.make(registered, **options)
    except (TypeError, KeyError, gymnasium.error.Error) as error:
        raise ValueError(f"{name} cannot be made: {error!s:.200}. Check its keywords.") from None
