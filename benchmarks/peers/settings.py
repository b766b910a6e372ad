"""Finding a peer's best setting on a sample of the games, and timing it."""

import time
import warnings
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from benchmarks.peers.games import Games
from benchmarks.tables import Cell, Table, micro, number, with_notes
from jaxdec.core.machine import available_cores

# A solve fails if its gap exceeds this share of the game's largest entry. Each share is ten times
# the loosest default tolerance among its peers: Moreau's, and MPAX's.
EXACT, APPROXIMATE = 1e-5, 1e-3
_WINDOW = 3

# From one round's games [seeds, N, K] to the seconds of the solve alone, p and nu.
Step = Callable[[np.ndarray], tuple[float, np.ndarray, np.ndarray]]


class Setting(NamedTuple):
    """`start` makes a fresh solver. A `warm` one starts each round from its last answer."""

    name: str
    start: Callable[[], Step]
    warm: bool = False
    divided: bool = False  # whether each game is divided by its largest entry, which is not timed


class Peer(NamedTuple):
    """A solver that is not `batched` is credited with perfect use of every core."""

    name: str
    settings: list[Setting]
    batched: bool
    tolerance: float = EXACT


class Timing(NamedTuple):
    setting: str
    seconds: float  # for one game
    gap: float
    failures: int
    games: int


def duality_gaps(games: np.ndarray, p: np.ndarray, nu: np.ndarray, blocks=None) -> np.ndarray:
    """The gap of each pair of strategies, once made feasible; infinite for a failed solve."""
    blocks = blocks or games.shape[-1:]
    p, nu, starts = np.maximum(p, 0), np.maximum(nu, 0), np.cumsum([0, *blocks[:-1]])
    with np.errstate(invalid="ignore"):
        p = p / np.add.reduceat(p, starts, -1).repeat(blocks, -1)
        nu = nu / nu.sum(-1, keepdims=True)
    upper = np.einsum("...nk,...k->...n", games, p).max(-1)
    lower = np.minimum.reduceat(np.einsum("...n,...nk->...k", nu, games), starts, -1).sum(-1)
    return np.nan_to_num(upper - lower, nan=np.inf, posinf=np.inf)


def ranked(trials: Iterable[Timing]) -> list[Timing]:
    """Those that fail no game, fastest first, and then the others, most accurate first."""
    return sorted(
        trials, key=lambda t: (t.failures / t.games, t.gap if t.failures else 0, t.seconds)
    )


def best_timings(peer: Peer, games: Games, tried: int, budget: float) -> list[Timing]:
    """The timing of the best setting, and then of the fastest one, if that fails more games.

    Every setting is tried on `tried` rounds. The chosen ones get as many rounds as fit in `budget`
    seconds, and one that fails there gives way to the next that failed nothing in its trial.
    """
    settings, trials, paces = {setting.name: setting for setting in peer.settings}, [], {}
    for name, setting in settings.items():
        trial, paces[name] = _measure(peer, setting, games, tried)
        trials.append(trial)

    def in_full(trial: Timing) -> Timing:
        count = int(budget / paces[trial.setting])
        return _measure(peer, settings[trial.setting], games, count)[0] if count > tried else trial

    first, *others = ranked(trials)
    found = [in_full(first)]
    for trial in others:
        if found[-1].failures and not trial.failures:
            found.append(in_full(trial))
    fastest = min(trials, key=lambda trial: trial.seconds)
    if fastest.setting not in {timing.setting for timing in found}:
        found.append(in_full(fastest))
    best, fastest = ranked(found)[0], min(found, key=lambda timing: timing.seconds)
    return [best] if fastest is best else [best, fastest]


def _sample(rounds: int, count: int, warm: bool) -> dict[int, bool]:
    """About `count` rounds, evenly spread, and whether each is charged or only leads to one."""
    if count * (1 + warm / _WINDOW) >= rounds:
        return dict.fromkeys(range(rounds), True)
    length = min(_WINDOW, count) if warm else 1
    windows = count // length
    starts = (np.arange(windows) + 0.5) * rounds / windows - length / 2
    charged = {int(start) + k: True for start in starts for k in range(length)}
    leading = {k - 1: False for k in charged if warm and k}
    return dict(sorted((leading | charged).items()))


def _measure(peer: Peer, setting: Setting, games: Games, count: int) -> tuple[Timing, float]:
    """The timing, and the seconds that a round takes with all that is not charged."""
    step, rounds = setting.start(), _sample(games.rounds, count, setting.warm)
    seconds, gaps, failures, paces = 0.0, [], 0, []
    for index, charged in rounds.items():
        start, batch = time.perf_counter(), games.at(index)
        scale = np.abs(batch).max((1, 2))
        with warnings.catch_warnings(action="ignore"):  # failures show in the gaps
            taken, p, nu = step(batch / scale[:, None, None] if setting.divided else batch)
        if charged:
            gaps.append(duality_gaps(batch, p, nu, games.blocks))
            seconds += taken
            failures += int(np.sum(gaps[-1] > peer.tolerance * scale))
        paces.append(time.perf_counter() - start)
    seconds /= np.size(gaps) * (1 if peer.batched else available_cores())
    # The first round may compile, and leaves only the charged time to judge by.
    pace = np.median(paces[1:]) if len(paces) > 1 else taken
    return Timing(setting.name, seconds, np.max(gaps), failures, np.size(gaps)), pace


def timing_cell(timing: Timing) -> Cell:
    notes = {"gap": number(timing.gap, ".0e")}
    if timing.failures:
        share = timing.failures / timing.games
        notes["failed"] = Cell(f"{100 * share:.2g}% failed" if share < 0.99 else "failed", share)
    return with_notes(micro(timing.seconds), **notes)


def settings_table(heading: str, rows: list[tuple[str, str, list[Timing], float]]) -> Table:
    """Each row has a case, a peer's name, its timings, and jaxdec's seconds."""
    table = Table(
        "Each peer's best setting, and below it any faster one that fails more games",
        *(heading, "Peer", "Setting", "Microseconds", "Worst gap", "Failed", "x jaxdec"),
    )
    for case, peer, timings, ours in rows:
        for timing in timings:
            counts = {"failed": timing.failures, "of": timing.games}
            table.add(
                *(case, peer, timing.setting, micro(timing.seconds), number(timing.gap, ".0e")),
                Cell(f"{timing.failures:,} of {timing.games:,}", counts),
                number(timing.seconds / ours, ".1f"),
            )
    return table
