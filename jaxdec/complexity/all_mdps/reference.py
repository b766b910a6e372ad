"""The reference MDP as plain tables, and where its policies can go."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxdec.complexity.all_mdps.descent import scan
from jaxdec.core.arithmetic import array_module
from jaxdec.core.types import Tensor
from jaxdec.models.mdps.tabular import TabularMDP

EPS = math.ulp(1)


class Reference(NamedTuple):
    """One MDP, whose distributions sum to one but for rounding in float64.

    Attributes:
        transitions: The last step's lead to state 0. Any distributions would do.
        rewards: They are zero in a state that no policy reaches, where neither bound reads them.
    """

    initial: Float[Tensor, " states"]
    transitions: Float[Tensor, "steps states actions states"]
    rewards: Float[Tensor, "steps states actions"]

    @classmethod
    def of(cls, model: TabularMDP) -> "Reference":
        states = model.layout[1]
        transitions = np.zeros((*model.layout, states))
        transitions[:-1], transitions[-1, ..., 0] = model.transitions[0], 1
        initial = np.asarray(model.initial[0], float)
        is_reached = model.planner().reachable()[0, ..., None]
        rewards = np.where(is_reached, np.asarray(model.rewards, float)[0], 0)
        transitions /= transitions.sum(axis=-1, keepdims=True)
        return cls(initial / initial.sum(), transitions, np.broadcast_to(rewards, model.layout))

    @property
    def rounding(self) -> float:
        """Bounds the relative error of any one step's arithmetic, with the tables' own."""
        _, states, actions = self.rewards.shape
        return (states * (actions + 2) + 2 * actions + 64) * EPS

    def flows(self, policy: Float[Tensor, "steps states actions"]) -> Float[Tensor, "steps states"]:
        """Returns the chance of each state, raised enough to cover each step's rounding."""
        xp = array_module(policy)

        def step(flow: Tensor, tables: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
            moved = xp.einsum("sa,sat->t", flow[:, None] * tables[0], tables[1])
            return moved * (1 + self.rounding) + 1e-200, flow

        return scan(step, self.initial, (policy, self.transitions))[1]

    def greatest_reach(self, excess: float) -> Float[np.ndarray, "steps states"]:
        """Bounds each state's chance under any policy, if each move may be likelier by `excess`."""

        def best(kernel: np.ndarray, later: np.ndarray) -> np.ndarray:
            """The excess comes from the worst next state, and goes at most to the best."""
            mean, possible = kernel @ later, kernel[..., None] > 0
            least, most = np.where(possible, later, 1).min(1), np.where(possible, later, 0).max(1)
            return np.minimum(mean + excess * (mean - least), most).max(axis=0)

        return self._reach(best) * (1 + len(self.rewards) * self.rounding) + 1e-30

    def least_reach(self) -> Float[np.ndarray, "steps states"]:
        """Bounds each state's chance under any policy from below."""
        least = self._reach(lambda kernel, later: (kernel @ later).min(axis=0))
        return least * (1 - len(self.rewards) * self.rounding)

    def _reach(self, chosen: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        """Plans to reach each step and state. `chosen` takes one state's rows to its chances."""
        horizon, states, _ = self.rewards.shape
        chances = np.eye(states)
        for kernels in np.asarray(self.transitions)[: horizon - 1][::-1]:
            chances = np.hstack([np.eye(states), [chosen(rows, chances) for rows in kernels]])
        return (np.asarray(self.initial) @ chances).reshape(horizon, states)
