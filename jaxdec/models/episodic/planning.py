"""Reachability, optimal policies and policy lists, in NumPy, for building episodic classes.

Transitions are [N, H - 1 or 1, S, A, S], and rewards [N or 1, H or 1, S, A]. No move follows the
last step, so with one step the transitions may be empty.
"""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxdec.core.types import Tensor
from jaxdec.models.episodic.availability import Mask, uniform_policy

# Values within this share of each other differ only by rounding, and tie.
_TIE = 1e-12


Table = TypeVar("Table", np.ndarray, Tensor)


def step_of(table: Table, step: int) -> Table:
    """Returns one step of `table`. A stationary table has a single step, which serves for all."""
    return table[:, min(step, table.shape[1] - 1)]


class RewardForms(NamedTuple):
    """Rewards or values in two forms, since a shift onto [0, 1] can round differences away.

    Attributes:
        scaled: The numbers on the class's scale.
        unscaled: The numbers in the user's units, less a constant for each step.
        slack: How much of `unscaled` may be rounding.
    """

    scaled: Float[np.ndarray, " *shape"]
    unscaled: Float[np.ndarray, " *shape"]
    slack: Float[np.ndarray, " *shape"]

    @classmethod
    def of(
        cls,
        scaled: Float[np.ndarray, "*batch states actions"],
        given: Float[np.ndarray, "*batch states actions"],
    ) -> "RewardForms":
        """Returns both forms of the rewards, from the scaled ones and those that the user gave."""
        best = given.max(axis=-1, keepdims=True)
        # What every state can earn is no part of any choice.
        shared = np.clip(0, best.min(axis=-2, keepdims=True), best.max(axis=-2, keepdims=True))
        unscaled = given - shared
        slack = _TIE * np.abs(unscaled) + 4 * np.finfo(float).eps * np.abs(shared)
        return cls(scaled, unscaled, slack)

    def best(
        self, allowed: Bool[np.ndarray, "*batch actions"] | bool
    ) -> tuple[Int[np.ndarray, " *batch"], "RewardForms"]:
        """Returns the lowest allowed action that is best in both forms, and the states' values."""
        candidates = np.where(allowed & _near_best(self.scaled), self.unscaled, -np.inf)
        top = candidates.argmax(axis=-1, keepdims=True)
        value, slack = (np.take_along_axis(table, top, -1) for table in (candidates, self.slack))
        actions = (candidates + self.slack >= value - slack).argmax(axis=-1)
        return actions, RewardForms(self.scaled.max(axis=-1), value[..., 0], slack[..., 0])


class Planner(ABC):
    """Finds what a class's dynamics allow: reachable states, totals and optimal policies.

    Its `layout` is (H, S, A), where S counts the states or observations that a policy sees. A
    policy's table has a row for each situation, which is a step and a state, or a history.
    """

    available: Mask

    @property
    @abstractmethod
    def layout(self) -> tuple[int, int, int]: ...

    @abstractmethod
    def reachable(self) -> Bool[np.ndarray, "models steps states"]:
        """Returns whether some policy brings each model to each state at each step."""

    @abstractmethod
    def largest_totals(
        self, rewards: Float[np.ndarray, "#models #steps states actions"]
    ) -> Float[np.ndarray, " models"]:
        """Returns the most that a trajectory of positive probability earns in each model."""

    @abstractmethod
    def optimal_actions(self, rewards: RewardForms) -> Int[np.ndarray, " models *situations"]:
        """Returns each model's optimal policy, as a table of actions. Ties go to the lowest."""

    @abstractmethod
    def distinct(
        self, policies: Float[np.ndarray, "policies *situations actions"]
    ) -> Float[np.ndarray, "distinct *situations actions"]:
        """Returns `policies`, less those that equal an earlier one wherever they can go."""

    @abstractmethod
    def pooled(self) -> "Planner":
        """Returns a planner in which every model can go wherever any of these can."""

    def uniform_policies(self) -> Float[np.ndarray, "1 *situations actions"]:
        """Returns the list of the one policy that takes all available actions equally often."""
        return uniform_policy(self.layout, self.available)[None]

    def optimal_policies(
        self, rewards: Iterable[RewardForms]
    ) -> Float[np.ndarray, "policies *situations actions"]:
        """Returns each model's optimal policy for each of `rewards`, without duplicates."""
        actions = (chosen for table in rewards for chosen in self.optimal_actions(table))
        return self.distinct(_deterministic(actions, self.layout[2]))


@dataclass(frozen=True)
class MarkovPlanner(Planner):
    """Plans for MDPs by backward induction, over policies that see the step and the state."""

    transitions: Float[np.ndarray, " models #moves states actions states"]
    initial: Float[np.ndarray, "models states"]
    horizon: int
    available: Mask = None

    @property
    def layout(self) -> tuple[int, int, int]:
        return self.horizon, self.transitions.shape[2], self.transitions.shape[3]

    def reachable(self) -> Bool[np.ndarray, "models steps states"]:
        moves, steps = np.asarray((self.transitions > 0).any(axis=3)), [self.initial > 0]
        for step in range(self.horizon - 1):
            steps.append((steps[-1][:, :, None] & step_of(moves, step)).any(axis=1))
        return np.stack(steps, axis=1)

    def largest_totals(
        self, rewards: Float[np.ndarray, "#models #steps states actions"]
    ) -> Float[np.ndarray, " models"]:
        possible, best = self.transitions > 0, step_of(rewards, self.horizon - 1).max(axis=-1)
        best = np.broadcast_to(best, self.initial.shape)
        for step in reversed(range(self.horizon - 1)):
            later = np.where(step_of(possible, step), best[:, None, None], -np.inf).max(axis=-1)
            best = (step_of(rewards, step) + later).max(axis=-1)
        return np.where(self.initial > 0, best, -np.inf).max(axis=-1)

    def optimal_actions(self, rewards: RewardForms) -> Int[np.ndarray, "models steps states"]:
        size, _, states, actions, _ = self.transitions.shape
        values, steps = np.zeros((size, states, len(rewards))), []
        for step in reversed(range(self.horizon)):
            if step + 1 < self.horizon:
                later = step_of(self.transitions, step).reshape(size, -1, states) @ values
            else:
                later = np.zeros((size, states * actions, len(rewards)))
            forms = zip(
                rewards, np.moveaxis(later.reshape(size, states, actions, -1), -1, 0), strict=True
            )
            q_values = RewardForms(*(step_of(now, step) + ahead for now, ahead in forms))
            chosen, best = q_values.best(self._allowed(step))
            values = np.stack(best, axis=-1)
            steps.append(chosen)
        return np.stack(steps[::-1], axis=1)

    def distinct(
        self, policies: Float[np.ndarray, "policies steps states actions"]
    ) -> Float[np.ndarray, "distinct steps states actions"]:
        return distinct_where(self.visited(policies), policies)

    def visited(
        self, policies: Float[np.ndarray, "policies steps states actions"]
    ) -> Bool[np.ndarray, "policies steps states"]:
        """Returns where each policy can go, by moves that are each possible in some model."""
        count, horizon, states, _ = policies.shape
        moves = self._possible_moves().astype(np.float32)
        visited = np.tile((self.initial > 0).any(axis=0), (count, horizon, 1))
        for step in range(horizon - 1):
            taken = (visited[:, step, :, None] & (policies[:, step] > 0)).reshape(count, -1)
            visited[:, step + 1] = taken @ step_of(moves, step).reshape(-1, states)
        return visited

    def pooled(self) -> Planner:
        tables = self.transitions, self.initial
        transitions, initial = (np.broadcast_to(table.max(axis=0), table.shape) for table in tables)
        return MarkovPlanner(transitions, initial, self.horizon, self.available)

    def few_deterministic(
        self, most: int
    ) -> Float[np.ndarray, "policies steps states actions"] | None:
        """Returns every deterministic Markov policy, or None if there are over `most`.

        A policy is varied only in the states that it can reach.
        """
        horizon, states, actions = self.layout
        moves = self._possible_moves()
        partial = [(np.zeros((0, states), int), np.flatnonzero((self.initial > 0).any(axis=0)))]
        for step in range(horizon):
            allowed = self._allowed(step)
            options = [np.flatnonzero(in_state) for in_state in allowed]
            count = sum(math.prod(len(options[state]) for state in here) for _, here in partial)
            if count > most:
                return None
            longer = []
            for table, here in partial:
                for choice in itertools.product(*(options[state] for state in here[::-1])):
                    row = allowed.argmax(axis=1)
                    row[here] = choice[::-1]
                    reached = here
                    if step + 1 < horizon:
                        reached = np.flatnonzero(step_of(moves, step)[0, here, row[here]].any(0))
                    longer.append((np.vstack([table, row]), reached))
            partial = longer
        return _deterministic((table for table, _ in partial), actions)

    def _possible_moves(self) -> Bool[np.ndarray, "1 #moves states actions states"]:
        """Returns which moves have a positive probability in some model."""
        return np.asarray((self.transitions > 0).any(axis=0, keepdims=True))

    def _allowed(self, step: int) -> Bool[np.ndarray, "states actions"]:
        if self.available is None:
            return np.ones(self.layout[1:], bool)
        return step_of(self.available[None], step)[0]


def first_best(q_values: Float[np.ndarray, "*batch actions"]) -> Int[np.ndarray, " *batch"]:
    """Returns the lowest position along the last axis that ties for the best, up to rounding."""
    return _near_best(q_values).argmax(axis=-1)


def _near_best(q_values: Float[np.ndarray, "*batch actions"]) -> Bool[np.ndarray, "*batch actions"]:
    return q_values >= q_values.max(axis=-1, keepdims=True) * (1 - _TIE)


def distinct_where(
    visited: Bool[np.ndarray, " policies *situations"],
    policies: Float[np.ndarray, "policies *situations actions"],
) -> Float[np.ndarray, "distinct *situations actions"]:
    """Returns the first of each group of policies that visit the same rows and agree on them."""
    first: dict[bytes, int] = {}
    for index, (policy, seen) in enumerate(zip(policies, visited, strict=True)):
        first.setdefault(seen.tobytes() + policy[seen].tobytes(), index)
    return policies[list(first.values())]


def _deterministic(
    tables: Iterable[Int[np.ndarray, " *situations"]], actions: int
) -> Float[np.ndarray, "policies *situations actions"]:
    """Returns the distinct tables of actions, as tables of action probabilities."""
    return np.eye(actions)[np.stack(list({table.tobytes(): table for table in tables}.values()))]
