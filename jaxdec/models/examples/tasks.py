"""The usual benchmarks of exploration, each as one MDP that pays its published rewards."""

import numpy as np
from jaxtyping import Float

from jaxdec.core import checks
from jaxdec.models.axes import require_room
from jaxdec.models.episodic.planning import MarkovPlanner, RewardForms
from jaxdec.models.mdps.own_units import NormalMDP
from jaxdec.models.mdps.tabular import TabularMDP


def deep_sea_task(depth: int = 10, *, stochastic: bool = False) -> TabularMDP:
    """Builds the DeepSea benchmark, as a truth for `unknown_mdp(depth, 2, depth)`.

    It follows Osband et al., "Behaviour Suite for Reinforcement Learning". The diver sinks one row
    at each step, and the state is its column. Going right costs 0.01 / `depth`, and pays 1 in the
    last column. Each seed of a run decides afresh, for every cell, which action goes right.
    `deep_sea` is instead a small class of seas that the learner knows in advance.

    Args:
        depth: The number of steps, and of states, at least 2.
        stochastic: Whether going right fails with probability 1 / `depth`, and the last step's
            reward has standard normal noise in the first and the last column.

    Returns:
        A class of one MDP, in which action 1 goes right. Its one value is the optimal return.

    Example:
        >>> import jaxdec as jd
        >>> jd.models.deep_sea_task(4).values.round(2).tolist()
        [[0.99]]
    """
    depth = checks.integer("depth", depth, least=2)
    stochastic = checks.flag("stochastic", stochastic)
    require_room(2.0 * depth**3)
    left, stay, right = _shifts(depth)
    failure = stochastic / depth
    moves = np.stack([left, (1 - failure) * right + failure * stay], axis=1)
    rewards, sigma = np.zeros((2, depth, depth, 2))
    rewards[..., 1] = -0.01 / depth
    rewards[:, -1, 1] += 1
    sigma[-1, [0, -1]] = stochastic
    return _task(np.tile(moves, (depth - 1, 1, 1, 1)), rewards, sigma, depth, shuffles=True)


def river_swim_task(states: int = 6, horizon: int = 20) -> TabularMDP:
    """Builds the RiverSwim benchmark, as a truth for `unknown_mdp(states, 2, horizon)`.

    It follows Osband, Russo and Van Roy, "(More) Efficient Reinforcement Learning via Posterior
    Sampling". Action 0 moves left, and pays 0.005 at the left bank, where episodes start. Action 1
    swims right, and pays 1 at the right bank. It advances with probability 0.35, and slips back
    with probability 0.05. From the left bank it advances with probability 0.6, and from the right
    bank it slips back with probability 0.4. Nothing changes with the step.

    Args:
        states: The river's length, at least 2.
        horizon: The number of steps.

    Returns:
        A class of one MDP, whose one value is the optimal return.

    Example:
        >>> import jaxdec as jd
        >>> jd.models.river_swim_task().values.round(2).tolist()
        [[3.4]]
    """
    states = checks.integer("states", states, least=2)
    horizon = checks.integer("horizon", horizon, least=1)
    require_room(2.0 * states * (states + horizon))
    left, stay, right = _shifts(states)
    swim = 0.05 * left + 0.6 * stay + 0.35 * right
    swim[0, :2] = swim[-1, -2:] = 0.4, 0.6
    rewards = np.zeros((1, states, 2))
    rewards[0, 0, 0], rewards[0, -1, 1] = 0.005, 1
    return _task(np.stack([left, swim], axis=1)[None], rewards, 0 * rewards, horizon)


def combination_lock_task(length: int = 20, actions: int = 4) -> TabularMDP:
    """Builds a long combination lock, as a truth for `unknown_mdp(2, actions, length)`.

    An episode stays in state 0 while its actions follow the code, and the whole code pays 1. A
    wrong action leads to state 1 for good. Each seed of a run has a code of its own.

    Args:
        length: The code's length, which is the horizon, at least 2.
        actions: The number of actions, at least 2.

    Returns:
        A class of one MDP, whose code is all zeros. Its one value is the optimal return.

    Example:
        >>> import jaxdec as jd
        >>> jd.models.combination_lock_task(length=50).layout  # steps, states and actions
        (50, 2, 4)
    """
    length = checks.integer("length", length, least=2)
    actions = checks.integer("actions", actions, least=2)
    require_room(4.0 * length * actions)
    moves, rewards = np.tile([0.0, 1], (length - 1, 2, actions, 1)), np.zeros((length, 2, actions))
    moves[:, 0, 0], rewards[-1, 0, 0] = (1, 0), 1
    return _task(moves, rewards, 0 * rewards, length, shuffles=True)


def _shifts(states: int) -> list[Float[np.ndarray, "states states"]]:
    """Returns the moves one state to the left, nowhere, and one to the right, between two walls."""
    return [np.eye(states)[np.clip(np.arange(states) + by, 0, states - 1)] for by in (-1, 0, 1)]


def _task(
    moves: Float[np.ndarray, "moves states actions states"],
    rewards: Float[np.ndarray, "#steps states actions"],
    sigma: Float[np.ndarray, "#steps states actions"],
    horizon: int,
    *,
    shuffles: bool = False,
) -> NormalMDP:
    """Returns the MDP that starts in state 0, with its optimal policy."""
    transitions, initial, means = moves[None], np.eye(1, moves.shape[1]), rewards[None]
    shifted = RewardForms.of(means - means.min(), means)
    best = MarkovPlanner(transitions, initial, horizon).optimal_policies([shifted])
    return NormalMDP(transitions, initial, means, best, sigma=sigma[None], shuffles=shuffles)
