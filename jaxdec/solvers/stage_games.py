"""Equilibria of a batch of one-shot games, whose `payoffs` are [games, m, A1, ..., Am]."""

import itertools
from fractions import Fraction
from functools import reduce

import numpy as np
from jaxtyping import Float

from jaxdec.solvers.eager import solve_game

_MAX_PIVOTED_ACTIONS = 32  # of two players together, for Lemke and Howson's exact method
_MAX_RATIONAL_SIDES = 64  # the most rows plus columns of a zero-sum game that is solved exactly
_ACCURACY = 1e-10  # the equilibrium gap that is aimed for, with payoffs near one
_ROUNDING = 1e-12  # payoffs this close, relative to their size, count as equal
_STARTS = 32  # the random starts of the search for a Nash equilibrium
# An error is negligible if it is this many times less than any difference between payoffs.
_MARGIN = 1e6


def _deviations(
    payoffs: Float[np.ndarray, "games players *actions"], player: int, *, swaps: bool
) -> Float[np.ndarray, "games deviations joint_actions"]:
    """Returns a player's gain from each way of departing from a recommendation."""
    player_payoffs, axis = payoffs[:, player], player + 1
    count = player_payoffs.shape[axis]
    gains = [np.take(player_payoffs, [other], axis) - player_payoffs for other in range(count)]
    if swaps:
        recommended = np.indices(player_payoffs.shape)[axis]
        gains = [
            np.where(recommended == action, gain, 0) for action in range(count) for gain in gains
        ]
    return np.stack(gains, axis=1).reshape(len(player_payoffs), len(gains), -1)


def correlated(
    payoffs: Float[np.ndarray, "games players *actions"], *, swaps: bool
) -> Float[np.ndarray, " games *actions"]:
    """Returns correlated equilibria, or coarse correlated ones if `swaps` is false.

    A distribution under which no deviation gains is the minimiser's side of a zero-sum game.
    """
    rows = [_deviations(payoffs, player, swaps=swaps) for player in range(payoffs.shape[1])]
    # Only the sign of a gain matters, so each player's gains are scaled separately.
    _, p = _minimax(np.concatenate([_near_one(gains) for gains in rows], axis=1))
    return p.reshape(payoffs[:, 0].shape)


def nash(
    payoffs: Float[np.ndarray, "games players *actions"],
) -> tuple[Float[np.ndarray, " games *actions"], bool]:
    """Returns product distributions, and whether the method always finds an equilibrium."""
    players, *actions = payoffs.shape[1:]
    pivoted = players == 2 and sum(actions) <= _MAX_PIVOTED_ACTIONS
    if players == 2 and _constant_sum(payoffs, strictly=pivoted):
        nu, p = _minimax(_near_one(payoffs[:, 0]))
        return nu[:, :, None] * p[:, None], True
    solve = _lemke_howson if pivoted else _searched
    return np.stack([_product(solve(game)) for game in payoffs]), pivoted or players == 1


def _constant_sum(payoffs: Float[np.ndarray, "games players *actions"], *, strictly: bool) -> bool:
    """Returns whether the payoffs have a constant sum, within the solver's accuracy.

    If `strictly`, the excess must also be negligible to both players.
    """
    excess = np.ptp(payoffs.sum(axis=1), axis=(1, 2))
    if strictly and any(
        np.any(excess > _least_gaps(payoffs[:, player]) / _MARGIN) for player in (0, 1)
    ):
        return False
    return bool(excess.max() <= _ACCURACY * np.abs(payoffs).max())


def _least_gaps(matrices: Float[np.ndarray, "games rows columns"]) -> Float[np.ndarray, " games"]:
    """Returns each game's least difference between two entries that exceeds their rounding."""
    entries = np.sort(matrices.reshape(len(matrices), -1))
    gaps = np.diff(entries)
    return gaps.min(axis=1, initial=np.inf, where=gaps > _ROUNDING * np.abs(entries[:, 1:]))


def _near_one(
    matrices: Float[np.ndarray, "games rows columns"],
) -> Float[np.ndarray, "games rows columns"]:
    """Scales each matrix by a power of 256, which rounds nothing and leaves most unchanged."""
    exponents = np.frexp(np.abs(matrices).max(axis=(1, 2), keepdims=True))[1]
    return np.ldexp(matrices, -8 * ((exponents + 6) // 8))


def _minimax(
    matrices: Float[np.ndarray, "games rows columns"],
) -> tuple[Float[np.ndarray, "games rows"], Float[np.ndarray, "games columns"]]:
    """Returns the strategies of the rows, which maximise, and of the columns."""
    found = solve_game(matrices, atol=_ACCURACY)
    nu, p = np.array(found.nu), np.array(found.p)
    if sum(matrices.shape[1:]) <= _MAX_RATIONAL_SIDES:
        # Beside a large penalty, the solver's accuracy is too coarse for the other payoffs.
        loose = found.upper - found.lower > _least_gaps(matrices) / _MARGIN
        for game in np.flatnonzero(loose):
            nu[game], p[game] = _lemke_howson(np.stack([matrices[game], -matrices[game]]))
    return nu, p


def _product(strategies: list[Float[np.ndarray, " _"]]) -> Float[np.ndarray, " *actions"]:
    return reduce(np.multiply.outer, strategies)


def _lemke_howson(game: Float[np.ndarray, "2 rows columns"]) -> list[Float[np.ndarray, " _"]]:
    """Returns a Nash equilibrium of a two-player game, by Lemke and Howson's pivoting.

    It uses rational arithmetic and the lexicographic rule, so that degenerate games end too.
    """
    rows, columns = game.shape[1:]
    rational = np.vectorize(Fraction, otypes=[object])
    first, second = rational(game) - Fraction(game.min()) + 1
    # A column for each label, then the right-hand side. Each tableau starts with its slacks basic.
    tableaux = [
        np.hstack([second.T, rational(np.eye(columns)), rational(np.ones((columns, 1)))]),
        np.hstack([rational(np.eye(rows)), first, rational(np.ones((rows, 1)))]),
    ]
    labels = [list(range(rows)), list(range(rows, rows + columns))]
    bases, entering = [list(labels[1]), list(labels[0])], 0
    for side in itertools.cycle((0, 1)):
        table, keys = tableaux[side], [-1, *labels[1 - side]]
        column = table[:, entering].copy()
        row = min(np.flatnonzero(column > 0), key=lambda r: tuple(table[r, keys] / column[r]))
        pivot = table[row] / column[row]
        table -= np.outer(column, pivot)
        table[row] = pivot
        bases[side][row], entering = entering, bases[side][row]
        if entering == 0:
            break
    values = [dict(zip(bases[side], tableaux[side][:, -1], strict=True)) for side in (0, 1)]
    weights = [np.array([values[side].get(label, 0) for label in labels[side]]) for side in (0, 1)]
    return [(unnormalised / unnormalised.sum()).astype(float) for unnormalised in weights]


def _searched(game: Float[np.ndarray, " players *actions"]) -> list[Float[np.ndarray, " _"]]:
    """Returns the strategies with the smallest equilibrium gap that a search finds.

    It tries the pure profiles, and least-squares fits to the equilibrium conditions.
    """
    from scipy.optimize import least_squares

    players, *actions = game.shape
    game = np.stack([(table - table.min()) / (np.ptp(table) or 1) for table in game])
    edges = np.cumsum(actions)

    def replies(strategies: list[np.ndarray]) -> list[np.ndarray]:
        return [
            np.moveaxis(game[player], player, 0).reshape(actions[player], -1)
            @ _product([np.ones(1), *strategies[:player], *strategies[player + 1 :]]).ravel()
            for player in range(players)
        ]

    def gap(strategies: list[np.ndarray]) -> float:
        return max(u.max() - u @ x for u, x in zip(replies(strategies), strategies, strict=True))

    def residuals(point: Float[np.ndarray, " unknowns"]) -> np.ndarray:
        *strategies, values = np.split(point, edges)
        x, slack = point[: edges[-1]], values.repeat(actions) - np.concatenate(replies(strategies))
        # Fischer and Burmeister's function is zero if both are non-negative and one is zero.
        return np.append(np.hypot(x, slack) - x - slack, [mix.sum() - 1 for mix in strategies])

    regrets = [table.max(axis=player, keepdims=True) - table for player, table in enumerate(game)]
    pure = np.unravel_index(np.max(regrets, axis=0).argmin(), actions)
    best = [np.eye(count)[action] for count, action in zip(actions, pure, strict=True)]
    # A large penalty makes every other gap look small.
    rng, enough = np.random.default_rng(0), min(_ACCURACY, gap(best) / _MARGIN)
    for _ in range(_STARTS):
        if gap(best) <= enough:
            break
        start = np.concatenate([*(rng.dirichlet(np.ones(n)) for n in actions), np.ones(players)])
        point = least_squares(residuals, start, method="lm", max_nfev=50 * len(start)).x
        found = [np.maximum(mix, 1e-300) for mix in np.split(point, edges)[:-1]]
        best = min(best, [mix / mix.sum() for mix in found], key=gap)
    return best
