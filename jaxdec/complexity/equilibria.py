"""Equilibria of one Markov game, and their gaps (Chen, Mei and Bai, Definitions G.1 to G.4)."""

from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

from jaxdec.core import checks
from jaxdec.core.struct import map_unshared
from jaxdec.core.warnings import ConvergenceWarning, warn
from jaxdec.models.arguments import model_number, required_form
from jaxdec.models.base import ModelClass
from jaxdec.models.episodic.availability import copied_actions, require_available
from jaxdec.models.episodic.planning import step_of
from jaxdec.models.games import MarkovGame
from jaxdec.solvers import stage_games

KINDS = ("nash", "ce", "cce")
_LARGEST_GAP = 1e-7
# A gap that looks like none is warned of, if it is this share of some player's own stakes.
_HIDDEN_GAP = 1e-4


@dataclass(frozen=True, eq=False)
class Equilibrium:
    """An equilibrium of one Markov game, or the best candidate found, with its measured gap.

    The values and `gap` are on the class's scale, on which a total reward lies in [0, 1]. All
    players share that scale, so one player's large payoffs can hide another's gain.

    Attributes:
        policy: The joint distribution of the actions, [H, S, A1, ..., Am]. For a Nash equilibrium
            it is a product of the players' distributions.
        values: Each player's expected total reward, [m].
        gap: The most that one player gains by deviating. It is exact, but for rounding.
        exact: Whether the method used always finds an equilibrium. If not, `policy` is a candidate,
            and the gaps say how good it is.
        relative_gap: The largest gain as a share of that player's stakes, which are the horizon
            times the range of their mean rewards.

    Example:
        >>> import jaxdec as jd
        >>> import numpy as np
        >>> dilemma = np.array([[0.6, 0], [1, 0.2]])  # action 1 is to defect
        >>> game = jd.models.markov_game(None, [1], np.array([dilemma, dilemma.T])[None, :, None])
        >>> found = jd.equilibrium(game, 0, "nash")
        >>> found.values.round(3).tolist(), found.exact
        ([0.2, 0.2], True)
    """

    policy: Float[np.ndarray, "steps states *actions"]
    values: Float[np.ndarray, " players"]
    gap: float
    exact: bool
    relative_gap: float | None = field(default=None, kw_only=True)


def equilibrium(game: ModelClass, model: int | str, kind: str) -> Equilibrium:
    """Finds a Markov equilibrium of one game in a class, by backward induction.

    An equilibrium is a joint policy whose `equilibrium_gap` is zero. If there are several, this
    returns any one of them. The method at each step and state depends on the game:

    - Correlated and coarse correlated equilibria, and Nash equilibria of two-player constant-sum
      games, solve a linear program.
    - Nash equilibria of other two-player games, with at most 32 actions in all, come from the
      Lemke-Howson algorithm in rational arithmetic.
    - For any other Nash equilibrium, it tries the pure profiles, and then least squares from 32
      starts. That may fail, so the result's `exact` is False.

    Args:
        game: A class from `jd.models.markov_game`.
        model: The number or name of the game to solve.
        kind: `"nash"`, `"ce"` for a correlated equilibrium, or `"cce"` for a coarse correlated one.

    Returns:
        An `Equilibrium`, with the `policy`, the players' `values`, and the `gap`, which is always
        measured afterwards.

    Warns:
        ConvergenceWarning: If the result's `relative_gap` is above 1e-7.

    Example:
        >>> import jaxdec as jd
        >>> import numpy as np
        >>> rewards = np.array([np.eye(2), 1 - np.eye(2)])  # matching pennies
        >>> pennies = jd.models.markov_game(None, [1], rewards[None, :, None])
        >>> jd.equilibrium(pennies, 0, "nash").policy[0, 0].round(3).tolist()
        [[0.25, 0.25], [0.25, 0.25]]
    """
    game, kind = _one_model(game, model), checks.choice("kind", kind, KINDS)
    (horizon, states, _), exact, steps = game.mdp.layout, True, []
    (rewards, _), values = _centred_rewards(game), np.zeros((len(game.actions), states))
    for step in reversed(range(horizon)):
        payoffs = _q_values(game, rewards, step, values).swapaxes(0, 1)
        policy, guaranteed = _stage_equilibria(payoffs, kind, _player_masks(game, step))
        values = (policy[:, None] * payoffs).reshape(states, len(values), -1).sum(axis=-1).T
        exact &= guaranteed
        steps.append(policy)
    policy = np.stack(steps[::-1])
    gap, relative_gains = _gaps(game, policy, kind)
    if relative_gains.max() > _LARGEST_GAP:
        warn(
            f"The best candidate found is no equilibrium: player {relative_gains.argmax()} gains "
            f"{relative_gains.max():.3g} of their stakes by deviating. kind='ce' and kind='cce' "
            "are always solved.",
            ConvergenceWarning,
        )
    values = _values(game, np.asarray(game.rewards)[0], policy)
    return Equilibrium(policy, values, gap, exact, relative_gap=float(relative_gains.max()))


def equilibrium_gap(
    game: ModelClass, model: int | str, policy: ArrayLike, kind: str, *, relative: bool = False
) -> float:
    r"""Computes the most that one player gains by deviating from a joint policy.

    With :math:`f_i` the value to player i, the gap for a Nash or coarse correlated equilibrium is

    .. math:: \max_i \max_{\pi_i'} f_i(\pi_i', \pi_{-i}) - f_i(\pi).

    For a correlated equilibrium, the player sees the recommended action before replacing it. These
    are Definitions G.1 to G.4 of Chen, Mei and Bai, "Unified Algorithms for RL with
    Decision-Estimation Coefficients". The result covers all history-dependent deviations, since a
    Markov one is among the best.

    Args:
        game, model, kind: As in `equilibrium`.
        policy: The joint distribution of the actions, [H, S, A1, ..., Am].
        relative: Whether to divide each player's gain by their stakes, which are the horizon times
            the range of their mean rewards. Otherwise gains are on the class's scale, where one
            player's large payoffs can hide another's gain, and a warning says when they do.

    Returns:
        The gap, which is never negative. It is exact, but for rounding.

    Raises:
        ValueError: If `policy` takes an unavailable action, or if `kind` is `"nash"` and the
            players do not draw their actions independently.

    Example:
        >>> import jaxdec as jd
        >>> import numpy as np
        >>> rewards = np.array([np.eye(2), 1 - np.eye(2)])  # matching pennies
        >>> pennies = jd.models.markov_game(None, [1], rewards[None, :, None])
        >>> both_heads = [[[[1, 0], [0, 0]]]]
        >>> jd.equilibrium_gap(pennies, 0, both_heads, "nash")
        1.0
    """
    game, kind = _one_model(game, model), checks.choice("kind", kind, KINDS)
    horizon, states, _ = game.mdp.layout
    table, shape = checks.array("policy", policy), (horizon, states, *game.actions)
    checks.same_shape("policy", table, "the game's steps, states and actions", np.empty(shape))
    table = checks.distributions("policy", table.reshape(horizon, states, -1)).reshape(shape)
    if game.mdp.available is not None:
        require_available("policy", table, game.mdp.available.reshape(-1, *shape[1:]))
    if kind == "nash":
        players, product = range(2, len(shape)), np.ones(shape)
        for player in players:
            product *= table.sum(tuple(set(players) - {player}), keepdims=True)
        rule = "Nash needs the players to draw independently. Use kind='cce'"
        rounding = checks.sum_tolerance(len(players) * table[0, 0].size)
        checks.entries("policy", table, np.abs(table - product) <= rounding, rule)
    gap, relative_gains = _gaps(game, table, kind)
    if checks.flag("relative", relative):
        return float(relative_gains.max())
    if gap <= _LARGEST_GAP and relative_gains.max() > _HIDDEN_GAP:
        warn(
            f"policy is no equilibrium, though its gap is only {gap:.3g} on the class's scale: "
            f"player {relative_gains.argmax()} gains {relative_gains.max():.3g} of their own "
            "stakes by deviating. Pass relative=True to measure that.",
            UserWarning,
        )
    return gap


def checked_game(game: object) -> MarkovGame:
    """Returns `game`, after refusing anything but a class of Markov games."""
    return required_form("game", game, MarkovGame, "a class from jd.models.markov_game")


def _one_model(game: ModelClass, model: int | str) -> MarkovGame:
    """Returns the class that holds only the named game."""
    game = checked_game(game)
    number = model_number("model", model, game)
    return map_unshared(lambda table: table[number : number + 1], game)


def _centred_rewards(
    game: MarkovGame,
) -> tuple[Float[np.ndarray, " players #steps states joint_actions"], float]:
    """Returns the players' rewards, and the size of the class's unit in their units.

    A constant changes no player's choices, so one that could round their gains away is taken off.
    """
    (rewards,), unit = game.exact_rewards()
    ends = (extreme(rewards, axis=(1, 2, 3), keepdims=True) for extreme in (np.min, np.max))
    return rewards - np.clip(0, *ends), unit


def _player_masks(game: MarkovGame, step: int) -> list[Bool[np.ndarray, "states _actions"]]:
    """Returns each player's available actions at a step, or an empty list if all are."""
    if game.mdp.available is None:
        return []
    joint = step_of(game.mdp.available[None], step).reshape(-1, *game.actions)
    axes = range(1, joint.ndim)
    return [joint.max(axis=tuple(set(axes) - {axis})) for axis in axes]


def _q_values(
    game: MarkovGame,
    rewards: Float[np.ndarray, " players #steps states joint_actions"],
    step: int,
    later: Float[np.ndarray, "players states"],
) -> Float[np.ndarray, "players states *actions"]:
    """Returns each player's Q-values at a step, given their values at the next one.

    A player's unavailable action is a copy of an available one, and so is no better a deviation.
    """
    ahead = np.einsum("sat,it->isa", step_of(np.asarray(game.mdp.transitions), step)[0], later)
    q_values = (step_of(rewards, step) + ahead).reshape(*later.shape, *game.actions)
    for player, mask in enumerate(_player_masks(game, step)):
        others = tuple(axis for axis in range(q_values.ndim) if axis not in (1, player + 2))
        q_values = np.take_along_axis(
            q_values, np.expand_dims(copied_actions(mask), others), player + 2
        )
    return q_values


def _stage_equilibria(
    payoffs: Float[np.ndarray, "states players *actions"],
    kind: str,
    masks: list[Bool[np.ndarray, "states _actions"]],
) -> tuple[Float[np.ndarray, " states *actions"], bool]:
    """Returns an equilibrium in each state, and whether the method always finds one."""
    if kind == "nash":
        policy, guaranteed = stage_games.nash(payoffs)
    else:
        policy, guaranteed = stage_games.correlated(payoffs, swaps=kind == "ce"), True
    for axis, mask in enumerate(masks, 1):
        # The chance of a copy goes to the action that it copies.
        moves = np.eye(mask.shape[1])[copied_actions(mask)]
        policy = np.moveaxis(
            np.einsum("s...a,sab->s...b", np.moveaxis(policy, axis, -1), moves), -1, axis
        )
    return policy, guaranteed


def _values(
    game: MarkovGame,
    rewards: Float[np.ndarray, " players #steps states joint_actions"],
    policy: Float[np.ndarray, "steps states *actions"],
) -> Float[np.ndarray, " players"]:
    """Returns each player's expected total of `rewards` under `policy`."""
    values = np.zeros((len(game.actions), policy.shape[1]))
    for step in reversed(range(len(policy))):
        q_values = _q_values(game, rewards, step, values)
        values = (policy[step] * q_values).reshape(*values.shape, -1).sum(axis=-1)
    return values @ game.mdp.initial[0]


def _gaps(
    game: MarkovGame, policy: Float[np.ndarray, "steps states *actions"], kind: str
) -> tuple[float, Float[np.ndarray, " players"]]:
    """Returns the largest gain on the class's scale, and each player's over their stakes."""
    (horizon, states, _), (rewards, unit) = game.mdp.layout, _centred_rewards(game)
    best = np.zeros((len(game.actions), states))
    for step in reversed(range(horizon)):
        for player, q_values in enumerate(_q_values(game, rewards, step, best)):
            recommended, played = (
                np.moveaxis(table, player + 1, 1).reshape(states, game.actions[player], -1)
                for table in (policy[step], q_values)
            )
            swapped = recommended @ played.swapaxes(1, 2)  # [S, recommended, played]
            best[player] = swapped.max(2).sum(1) if kind == "ce" else swapped.sum(1).max(1)
    gains = np.maximum(best @ game.mdp.initial[0] - _values(game, rewards, policy), 0)
    stakes = horizon * np.ptp(rewards, axis=(1, 2, 3))
    return float(gains.max() / unit), gains / np.where(stakes > 0, stakes, 1)
