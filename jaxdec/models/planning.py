"""Reachability, optimal policies and policy lists, in NumPy, for building MDP classes.

Transitions are [N, H - 1 or 1, S, A, S], and rewards [N or 1, H or 1, S, A].
"""

from typing import Any

import numpy as np

MOST_DETERMINISTIC_POLICIES = 4096
_TIE = 1e-12


def step_of(table: Any, step: int) -> np.ndarray:
    return table[:, min(step, table.shape[1] - 1)]


def reachable(transitions: np.ndarray, initial: np.ndarray, horizon: int) -> np.ndarray:
    """[N, H, S]: whether some policy brings each model to each state at each step."""
    moves, steps = (transitions > 0).any(axis=3), [initial > 0]
    for step in range(horizon - 1):
        steps.append((steps[-1][:, :, None] & step_of(moves, step)).any(axis=1))
    return np.stack(steps, axis=1)


def largest_totals(
    transitions: np.ndarray, initial: np.ndarray, rewards: np.ndarray, horizon: int
) -> np.ndarray:
    """[N]: the most that any trajectory of positive probability earns."""
    possible, best = transitions > 0, np.zeros(initial.shape)
    for step in reversed(range(horizon)):
        later = np.where(step_of(possible, step), best[:, None, None], -np.inf).max(axis=-1)
        best = (step_of(rewards, step) + later).max(axis=-1)
    return np.where(initial > 0, best, -np.inf).max(axis=-1)


def optimal_actions(transitions: np.ndarray, rewards: np.ndarray, horizon: int) -> np.ndarray:
    """[N, H, S]. Ties go to the lowest action."""
    size, _, states, actions, _ = transitions.shape
    values, steps = np.zeros((size, states, 1)), []
    for step in reversed(range(horizon)):
        later = step_of(transitions, step).reshape(size, -1, states) @ values
        quality = step_of(rewards, step) + later.reshape(size, states, actions)
        values = quality.max(axis=-1, keepdims=True)
        steps.append((quality >= values * (1 - _TIE)).argmax(axis=-1))
    return np.stack(steps[::-1], axis=1)


def distinct(policies: np.ndarray, transitions: np.ndarray, initial: np.ndarray) -> np.ndarray:
    """`policies` [K, H, S, A], less those that differ from an earlier one only where none goes."""
    count, horizon, states, _ = policies.shape
    moves = (transitions > 0).any(axis=0, keepdims=True).astype(np.float32)
    visited = np.tile((initial > 0).any(axis=0), (count, horizon, 1))
    for step in range(horizon - 1):
        taken = visited[:, step, :, None] & (policies[:, step] > 0)
        visited[:, step + 1] = taken.reshape(count, -1) @ step_of(moves, step).reshape(-1, states)
    first: dict[bytes, int] = {}
    for index, (policy, seen) in enumerate(zip(policies, visited, strict=True)):
        first.setdefault(seen.tobytes() + policy[seen].tobytes(), index)
    return policies[list(first.values())]


def deterministic(actions: np.ndarray, count: int) -> np.ndarray:
    """Policies [K, H, S, count] from the different tables among `actions` [..., H, S]."""
    tables = {table.tobytes(): table for table in actions.reshape(-1, *actions.shape[-2:])}
    return np.eye(count)[np.stack(list(tables.values()))]


def all_deterministic(transitions: np.ndarray, initial: np.ndarray, horizon: int) -> np.ndarray:
    """Every deterministic Markov policy, choosing only at the states that it can reach."""
    states, actions = transitions.shape[2:4]
    moves = (transitions > 0).any(axis=0, keepdims=True)
    partial = [(np.zeros((0, states), int), np.flatnonzero((initial > 0).any(axis=0)))]
    for step in range(horizon):
        if sum(actions ** len(here) for _, here in partial) > MOST_DETERMINISTIC_POLICIES:
            raise ValueError(
                f"policies is 'all', but there are over {MOST_DETERMINISTIC_POLICIES:,} "
                "deterministic policies. Leave policies out for the optimal ones, or list your own."
            )
        longer = []
        for table, here in partial:
            for code in range(actions ** len(here)):
                row = np.zeros(states, int)
                row[here] = [code // actions**place % actions for place in range(len(here))]
                reached = step_of(moves, step)[0, here, row[here]].any(axis=0)
                longer.append((np.vstack([table, row]), np.flatnonzero(reached)))
        partial = longer
    return deterministic(np.stack([table for table, _ in partial]), actions)
