"""Reachability, optimal policies and policy lists, in NumPy, for building episodic classes.

Transitions are [N, H - 1 or 1, S, A, S], and rewards [N or 1, H or 1, S, A].
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

MOST_DETERMINISTIC_POLICIES = 4096
_TIE = 1e-12


def step_of(table: Any, step: int) -> np.ndarray:
    return table[:, min(step, table.shape[1] - 1)]


class Planner(ABC):
    """What a class's dynamics allow. `layout` is (H, S, A), where S counts what a policy sees."""

    @property
    @abstractmethod
    def layout(self) -> tuple[int, int, int]: ...

    @abstractmethod
    def reachable(self) -> np.ndarray:
        """[N, H, S]: whether some policy brings each model to each state at each step."""

    @abstractmethod
    def largest_totals(self, rewards: np.ndarray) -> np.ndarray:
        """[N]: the most that any trajectory of positive probability earns."""

    @abstractmethod
    def optimal_actions(self, rewards: np.ndarray) -> np.ndarray:
        """Each model's optimal policy, as a table of actions. Ties go to the lowest."""

    @abstractmethod
    def distinct(self, policies: np.ndarray) -> np.ndarray:
        """`policies`, less those that differ from an earlier one only where none goes."""

    @abstractmethod
    def pooled(self) -> "Planner":
        """A planner in which every model can go wherever any of these can."""

    def optimal_policies(self, rewards: Iterable[np.ndarray]) -> np.ndarray:
        """Each model's optimal policy for each of `rewards`, without duplicates."""
        actions = (own for table in rewards for own in self.optimal_actions(table))
        return self.distinct(_deterministic(actions, self.layout[2]))


@dataclass(frozen=True)
class MarkovPlanner(Planner):
    """Policies are [K, H, S, A]."""

    transitions: np.ndarray
    initial: np.ndarray
    horizon: int

    @property
    def layout(self) -> tuple[int, int, int]:
        return self.horizon, self.transitions.shape[2], self.transitions.shape[3]

    def reachable(self) -> np.ndarray:
        moves, steps = (self.transitions > 0).any(axis=3), [self.initial > 0]
        for step in range(self.horizon - 1):
            steps.append((steps[-1][:, :, None] & step_of(moves, step)).any(axis=1))
        return np.stack(steps, axis=1)

    def largest_totals(self, rewards: np.ndarray) -> np.ndarray:
        possible, best = self.transitions > 0, np.zeros(self.initial.shape)
        for step in reversed(range(self.horizon)):
            later = np.where(step_of(possible, step), best[:, None, None], -np.inf).max(axis=-1)
            best = (step_of(rewards, step) + later).max(axis=-1)
        return np.where(self.initial > 0, best, -np.inf).max(axis=-1)

    def optimal_actions(self, rewards: np.ndarray) -> np.ndarray:
        size, _, states, actions, _ = self.transitions.shape
        values, steps = np.zeros((size, states, 1)), []
        for step in reversed(range(self.horizon)):
            later = step_of(self.transitions, step).reshape(size, -1, states) @ values
            quality = step_of(rewards, step) + later.reshape(size, states, actions)
            values = quality.max(axis=-1, keepdims=True)
            steps.append(first_best(quality))
        return np.stack(steps[::-1], axis=1)

    def distinct(self, policies: np.ndarray) -> np.ndarray:
        count, horizon, states, _ = policies.shape
        moves = (self.transitions > 0).any(axis=0, keepdims=True).astype(np.float32)
        visited = np.tile((self.initial > 0).any(axis=0), (count, horizon, 1))
        for step in range(horizon - 1):
            taken = (visited[:, step, :, None] & (policies[:, step] > 0)).reshape(count, -1)
            visited[:, step + 1] = taken @ step_of(moves, step).reshape(-1, states)
        return distinct_where(visited, policies)

    def pooled(self) -> Planner:
        tables = self.transitions, self.initial
        transitions, initial = (np.broadcast_to(own.max(axis=0), own.shape) for own in tables)
        return MarkovPlanner(transitions, initial, self.horizon)

    def all_deterministic(self) -> np.ndarray:
        """Every deterministic Markov policy, choosing only at the states that it can reach."""
        horizon, states, actions = self.layout
        moves = (self.transitions > 0).any(axis=0, keepdims=True)
        partial = [(np.zeros((0, states), int), np.flatnonzero((self.initial > 0).any(axis=0)))]
        for step in range(horizon):
            if sum(actions ** len(here) for _, here in partial) > MOST_DETERMINISTIC_POLICIES:
                raise ValueError(
                    f"policies is 'all', but there are over {MOST_DETERMINISTIC_POLICIES:,} "
                    "deterministic policies. Leave policies out, or list your own."
                )
            longer = []
            for table, here in partial:
                for code in range(actions ** len(here)):
                    row = np.zeros(states, int)
                    row[here] = [code // actions**place % actions for place in range(len(here))]
                    reached = step_of(moves, step)[0, here, row[here]].any(axis=0)
                    longer.append((np.vstack([table, row]), np.flatnonzero(reached)))
            partial = longer
        return _deterministic((table for table, _ in partial), actions)


def first_best(quality: np.ndarray) -> np.ndarray:
    """The lowest position along the last axis that ties for the best, but for rounding."""
    return (quality >= quality.max(axis=-1, keepdims=True) * (1 - _TIE)).argmax(axis=-1)


def distinct_where(visited: np.ndarray, policies: np.ndarray) -> np.ndarray:
    first: dict[bytes, int] = {}
    for index, (policy, seen) in enumerate(zip(policies, visited, strict=True)):
        first.setdefault(seen.tobytes() + policy[seen].tobytes(), index)
    return policies[list(first.values())]


def _deterministic(tables: Iterable[np.ndarray], actions: int) -> np.ndarray:
    """Policies [K, ..., actions] from the different tables of actions."""
    return np.eye(actions)[np.stack(list({table.tobytes(): table for table in tables}.values()))]
