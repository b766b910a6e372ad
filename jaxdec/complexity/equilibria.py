"""Equilibria of one Markov game, and their gaps (Chen, Mei and Bai, Definitions G.1 to G.4)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxdec.core import checks
from jaxdec.core.struct import map_unshared
from jaxdec.core.warnings import ConvergenceWarning, warn
from jaxdec.models.arguments import model_number
from jaxdec.models.base import ModelClass
from jaxdec.models.markov_games import MarkovGame
from jaxdec.models.planning import step_of
from jaxdec.solvers import stage_games

KINDS = ("nash", "ce", "cce")
_LARGEST_GAP = 1e-7


@dataclass(frozen=True, eq=False)
class Equilibrium:
    """Values and gaps are on the class's scale, on which a total lies in [0, 1].

    Attributes:
        policy: [H, S, A1, ..., Am]. The joint law of the actions; for Nash, a product.
        values: [m]. Each player's.
        gap: The most that one player gains by the best deviation. Exact, but for rounding.
        exact: Whether the method always finds an equilibrium. If not, `policy` is a candidate.
    """

    policy: np.ndarray
    values: np.ndarray
    gap: float
    exact: bool


def equilibrium(game: ModelClass, model: int | str, kind: str) -> Equilibrium:
    """A Markov equilibrium of one model, by backward induction. It need not be the only one.

    Args:
        kind: "nash", "ce" (correlated) or "cce" (coarse correlated).
    """
    own, kind = _one_model(game, model), checks.choice("kind", kind, KINDS)
    (horizon, states, _), exact, steps = own.mdp.layout, True, []
    values = np.zeros((len(own.actions), states))
    for step in reversed(range(horizon)):
        payoffs = _qualities(own, step, values).swapaxes(0, 1)
        if kind == "nash":
            policy, sure = stage_games.nash(payoffs)
            exact &= sure
        else:
            policy = stage_games.correlated(payoffs, swaps=kind == "ce")
        values = (policy[:, None] * payoffs).reshape(states, len(values), -1).sum(axis=-1).T
        steps.append(policy)
    policy = np.stack(steps[::-1])
    gap = _gap(own, policy, kind)
    if gap > _LARGEST_GAP:
        warn(
            f"The best candidate found is no equilibrium: a player gains {gap:.3g} by deviating. "
            "kind='ce' and kind='cce' are always solved.",
            ConvergenceWarning,
        )
    return Equilibrium(policy, values @ own.mdp.initial[0], gap, exact)


def equilibrium_gap(game: ModelClass, model: int | str, policy: ArrayLike, kind: str) -> float:
    """The most that one player gains in `model` by leaving `policy` [H, S, A1, ..., Am].

    The deviations range over all history-dependent ones, since a Markov one is among the best.
    """
    own, kind = _one_model(game, model), checks.choice("kind", kind, KINDS)
    horizon, states, _ = own.mdp.layout
    table, shape = checks.array("policy", policy), (horizon, states, *own.actions)
    checks.same_shape("policy", table, "the game's steps, states and actions", np.empty(shape))
    table = checks.distributions("policy", table.reshape(horizon, states, -1)).reshape(shape)
    if kind == "nash":
        players, product = range(2, len(shape)), np.ones(shape)
        for player in players:
            product *= table.sum(tuple(set(players) - {player}), keepdims=True)
        rule = "Nash needs the players to draw independently. Use kind='cce'"
        checks.entries("policy", table, np.abs(table - product) <= checks.SUM_TOLERANCE, rule)
    return _gap(own, table, kind)


def checked_game(game: Any) -> MarkovGame:
    checks.instance("game", game, MarkovGame, "a class from jd.models.markov_game")
    return game


def _one_model(game: Any, model: int | str) -> MarkovGame:
    number = model_number("model", model, checked_game(game))
    return map_unshared(lambda table: table[number : number + 1], game)


def _qualities(game: MarkovGame, step: int, later: np.ndarray) -> np.ndarray:
    """[m, S, A1, ..., Am], given each player's values [m, S] at the next step."""
    ahead = np.einsum("sat,it->isa", step_of(game.mdp.transitions, step)[0], later)
    return (step_of(game.rewards[0], step) + ahead).reshape(*later.shape, *game.actions)


def _gap(game: MarkovGame, policy: np.ndarray, kind: str) -> float:
    horizon, states, _ = game.mdp.layout
    values, best = np.zeros((2, len(game.actions), states))
    for step in reversed(range(horizon)):
        values = (policy[step] * _qualities(game, step, values)).reshape(*values.shape, -1).sum(-1)
        for player, qualities in enumerate(_qualities(game, step, best)):
            told, played = (
                np.moveaxis(table, player + 1, 1).reshape(states, game.actions[player], -1)
                for table in (policy[step], qualities)
            )
            swapped = told @ played.swapaxes(1, 2)  # [S, recommended, played]
            best[player] = swapped.max(2).sum(1) if kind == "ce" else swapped.sum(1).max(1)
    return max(float(((best - values) @ game.mdp.initial[0]).max()), 0.0)
