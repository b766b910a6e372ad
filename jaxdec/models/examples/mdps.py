"""Named MDP classes."""

import itertools

import numpy as np
from jaxtyping import Float

from jaxdec.core import checks
from jaxdec.models.axes import require_room
from jaxdec.models.mdps.constructors import tabular_mdp
from jaxdec.models.mdps.hybrid import hybrid_mdp
from jaxdec.models.mdps.tabular import TabularMDP

# The mean rewards of the prize, and of everything else.
_PRIZE = 0.9
_BLANK = 0.1


def tree_mdp(depth: int = 2, *, actions: int = 3, horizon: int = 6, gap: float = 0.2) -> TabularMDP:
    """Builds the class of tree-shaped MDPs that gives a lower bound for PAC learning.

    This is Proposition E.6 of Chen, Mei and Bai, "Unified Algorithms for RL with
    Decision-Estimation Coefficients". An episode descends a binary tree. At a leaf, action 0 waits,
    and any other action wins a reward of 1 with probability 1/2. In each model but the first, that
    probability is 1/2 + `gap` at one step, leaf and action.

    Args:
        depth: The tree's depth, at most 10. It has `2**depth` leaves.
        actions: The number of actions, at least 2.
        horizon: The number of steps, at least `depth` + 2.
        gap: The lead of the good step, leaf and action, from 0 to 0.5.

    Returns:
        A class as from `tabular_mdp`. Model 0, named `"flat"`, has no lead anywhere.

    Example:
        >>> import jaxdec as jd
        >>> jd.models.tree_mdp(depth=1, actions=2, horizon=3).model_names
        ('flat', 'step 1, leaf 0, action 1', 'step 1, leaf 1, action 1')
    """
    depth = checks.integer("depth", depth, most=10)
    actions = checks.integer("actions", actions, least=2)
    horizon = checks.integer("horizon", horizon, least=depth + 2)
    gap = checks.number("gap", gap, least=0, most=0.5)
    inner, win, loss = 2**depth - 1, 2 ** (depth + 1) - 1, 2 ** (depth + 1)
    size = 1 + (horizon - 1 - depth) * 2**depth * (actions - 1)
    require_room(float(size) * (horizon - 1) * (loss + 1) ** 2 * actions)
    flat = np.zeros((loss + 1, actions, loss + 1))
    for node, action in np.ndindex(inner, actions):
        flat[node, action, 2 * node + 1 + action % 2] = 1
    leaves = np.arange(inner, win)
    flat[leaves, 0, leaves] = 1
    flat[leaves, 1:, win:] = 0.5
    flat[win:, :, loss] = 1
    transitions, names = np.tile(flat, (size, horizon - 1, 1, 1, 1)), ["flat"]
    for step, leaf, action in itertools.product(
        range(depth, horizon - 1), leaves, range(1, actions)
    ):
        transitions[len(names), step, leaf, action, win:] = 0.5 + gap, 0.5 - gap
        names.append(f"step {step}, leaf {leaf - inner}, action {action}")
    rewards = np.zeros((loss + 1, actions))
    rewards[win] = 1
    return tabular_mdp(transitions, np.eye(1, loss + 1)[0], rewards, model_names=names)


def river_swim(size: int = 256, *, states: int = 6, horizon: int = 20, seed: int = 0) -> TabularMDP:
    """Draws a class of RiverSwim problems, whose currents are unknown.

    The swimmer starts at the left bank. Action 0 moves left, and pays 0.005 at that bank. Action 1
    swims right, and pays 1 at the right bank. It slips back with probability 0.05, and advances
    with a probability that each model draws from [0.05, 0.5] and each state varies by up to 30%. In
    the strongest currents it is best to stay. In model 0 the probability is 0.35 everywhere.
    The benchmark that papers report is `river_swim_task`.

    Args:
        size: The number of models.
        states: The river's length, at least 2.
        horizon: The number of steps.
        seed: The seed of the random draws.

    Returns:
        A class as from `tabular_mdp`, with rescaled rewards.

    Example:
        >>> import jaxdec as jd
        >>> rivers = jd.models.river_swim(4, states=3, horizon=5)
        >>> rivers.transitions[0, 0, 1, 1].round(2).tolist()  # swimming right from the middle
        [0.05, 0.6, 0.35]
    """
    size, seed = checks.integer("size", size, least=1), checks.integer("seed", seed)
    states = checks.integer("states", states, least=2)
    require_room(2.0 * size * states**2)
    rng = np.random.default_rng(seed)
    forward = rng.uniform(0.05, 0.5, (size, 1, 1)) * rng.uniform(0.7, 1.3, (size, states, 1))
    forward[0] = 0.35
    left, stay, right = (
        np.eye(states)[np.clip(np.arange(states) + move, 0, states - 1)] for move in (-1, 0, 1)
    )
    swim = 0.05 * left + (0.95 - forward) * stay + forward * right
    transitions = np.stack([np.broadcast_to(left, swim.shape), swim], axis=2)
    rewards = np.zeros((states, 2))
    rewards[0, 0], rewards[-1, 1] = 0.005, 1
    return tabular_mdp(transitions, stay[0], rewards, horizon=horizon, rescale=True)


def deep_sea(depth: int = 6, *, size: int = 32, seed: int = 0) -> TabularMDP:
    """Draws a class of DeepSea problems, in which only one sequence of actions pays.

    The diver sinks one row at each step, and moves one column left or right. The state is the
    column. Going right costs 0.01 / `depth`, and doing so at every step pays 1. Each model decides
    at random which of the two actions goes right, at each step and state.

    A learner knows that the truth is one of these few seas, so an episode or two reveal it. The
    benchmark of exploration that papers report is `deep_sea_task`, learned with `unknown_mdp`.

    Args:
        depth: The number of steps, and of states, at least 2.
        size: The number of models.
        seed: The seed of the random draws.

    Returns:
        A class as from `tabular_mdp`, with rescaled rewards.

    Example:
        >>> import jaxdec as jd
        >>> seas = jd.models.deep_sea(depth=3, size=2)
        >>> seas.unscale(seas.values).max(axis=1).round(2).tolist()
        [0.99, 0.99]
    """
    depth = checks.integer("depth", depth, least=2)
    size, seed = checks.integer("size", size, least=1), checks.integer("seed", seed)
    require_room(2.0 * size * depth**3)
    goes_right = np.eye(2, dtype=int)[
        np.random.default_rng(seed).integers(2, size=(size, depth, depth))
    ]
    following = np.clip(np.arange(depth)[:, None] + 2 * goes_right - 1, 0, depth - 1)
    rewards = -0.01 / depth * goes_right
    rewards[:, -1, -1] += goes_right[:, -1, -1]
    return tabular_mdp(np.eye(depth)[following[:, :-1]], np.eye(depth)[0], rewards, rescale=True)


def combination_lock(length: int = 4, *, actions: int = 2) -> TabularMDP:
    """Builds a class of locks, with a model for each sequence of actions that may open one.

    An episode stays in state 0 while its actions follow the code, and the whole code pays 1. A
    wrong action leads to state 1 for good. For a long lock, see `combination_lock_task`.

    Args:
        length: The code's length, which is the horizon, from 2 to 12.
        actions: The number of actions, at least 2. There may be at most 4,096 codes.

    Returns:
        A class as from `tabular_mdp`, with a model and a policy for each code.

    Example:
        >>> import jaxdec as jd
        >>> jd.models.combination_lock(length=2).model_names
        ('code 0-0', 'code 0-1', 'code 1-0', 'code 1-1')
    """
    length = checks.integer("length", length, least=2, most=12)
    actions = checks.integer("actions", actions, least=2)
    if actions**length > 4096:
        raise ValueError("actions ** length is over 4,096 codes. Lower actions or length.")
    codes = list(itertools.product(range(actions), repeat=length))
    opens = np.zeros((len(codes), length, 2, actions))
    opens[:, :, 0] = np.eye(actions)[np.array(codes)]
    transitions = np.stack([opens, 1 - opens], axis=-1)[:, :-1]
    rewards = opens * (np.arange(length) == length - 1)[:, None, None]
    names = ["code " + "-".join(map(str, code)) for code in codes]
    return tabular_mdp(transitions, [1, 0], rewards, model_names=names, policy_names=names)


def prize_rooms(rooms: int = 3, *, doors: int = 2, slip: float = 0.1) -> TabularMDP:
    """Builds a Bellman-complete class of two-step MDPs, with fewer infosets than models.

    The first action opens a door. With probability `slip` it leads to a random room, and otherwise
    to the room behind it. There, action 0 pays 0.9 in the prize room, and everything else pays 0.1.
    Models share an infoset if the same doors lead to the same prize room.

    Args:
        rooms: The number of rooms, which are the states, at least 2.
        doors: The number of doors, which are the actions, at least 2.
        slip: The probability of reaching a random room.

    Returns:
        A class as from `tabular_mdp`, with a model for each wiring of the doors and each prize
        room. That makes `rooms ** (doors + 1)` models, which may be at most 4,096.

    Example:
        >>> import jaxdec as jd
        >>> len(jd.models.prize_rooms(rooms=2))
        8
    """
    rooms, doors = checks.integer("rooms", rooms, least=2), checks.integer("doors", doors, least=2)
    if np.log2(rooms) * (doors + 1) > 12:
        raise ValueError("rooms ** (doors + 1) is over 4,096 models. Lower rooms or doors.")
    wirings = _wirings(list(itertools.product(range(rooms), repeat=doors)), rooms, slip)
    rewards = np.zeros((rooms, 2, rooms, doors))
    rewards[:, 1] = _BLANK
    rewards[np.arange(rooms), 1, np.arange(rooms), 0] = _PRIZE
    return tabular_mdp(
        wirings.repeat(rooms, axis=0), np.eye(rooms)[0], np.tile(rewards, (len(wirings), 1, 1, 1))
    )


def hybrid_rooms(rooms: int = 2, *, slip: float = 0.1) -> TabularMDP:
    """Builds a Bellman-complete hybrid class, whose rewards an adversary chooses.

    An episode opens a door, as in `prize_rooms`, and then takes an action. There is a transition
    table for each way to match the doors with the rooms. Reward r pays 0.9 for action `r % rooms`
    in room `r // rooms`, and 0.1 for everything else.

    Args:
        rooms: The number of rooms, of doors and of actions, from 2 to 4.
        slip: The probability that a door leads to a random room.

    Returns:
        A class as from `hybrid_mdp`, with a policy for each door and action.

    Example:
        >>> import jaxdec as jd
        >>> jd.models.hybrid_rooms().policy_names[:2]
        ('door 0, action 0', 'door 0, action 1')
    """
    rooms = checks.integer("rooms", rooms, least=2, most=4)
    wirings = _wirings(list(itertools.permutations(range(rooms))), rooms, slip)
    features = np.zeros((2, rooms, rooms, rooms**2))
    features[1] = np.eye(rooms**2).reshape(rooms, rooms, -1)
    thetas = _BLANK + (_PRIZE - _BLANK) * np.eye(rooms**2)
    plans = np.array(list(np.ndindex(rooms, rooms)))
    policies = np.eye(rooms)[plans[..., None].repeat(rooms, axis=-1)]
    names = [f"door {door}, action {action}" for door, action in plans]
    return hybrid_mdp(wirings, np.eye(rooms)[0], features, thetas, policies, policy_names=names)


def _wirings(
    targets: list[tuple[int, ...]], rooms: int, slip: float
) -> Float[np.ndarray, "wirings 1 rooms doors rooms"]:
    """Returns transitions in which door a of wiring n leads to the room `targets[n][a]`."""
    slip = checks.number("slip", slip, least=0, most=1)
    moves = (1 - slip) * np.eye(rooms)[np.array(targets)] + slip / rooms
    return moves[:, None, None].repeat(rooms, axis=2)
