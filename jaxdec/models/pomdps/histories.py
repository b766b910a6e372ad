"""The tree of a partially observed process's histories, in NumPy.

A history at step h is (o_1, a_1, ..., o_h). They are numbered step by step, and within a step as
digits with o_1 first. A policy is a table [histories, A].
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped
from numpy.typing import ArrayLike

from jaxdec.core import checks
from jaxdec.core.types import Tensor
from jaxdec.models.episodic.availability import Mask, copied_actions
from jaxdec.models.episodic.planning import Planner, RewardForms, distinct_where, step_of
from jaxdec.models.episodic.trajectories import Trajectory

MAX_EPISODES = 2**18

Layout = tuple[int, int, int]


def require_room(size: int, layout: Layout, width: int = 1) -> None:
    """Refuses too many histories. `width` is how many numbers a model holds for each of them."""
    horizon, observations, actions = layout
    if max(observations * actions, 2) ** min(horizon, 64) > MAX_EPISODES:
        raise ValueError(
            f"horizon {horizon}, with {observations} observations and {actions} actions, makes "
            f"over {MAX_EPISODES:,} episodes, the most that are listed. Shorten the horizon."
        )
    entries = float(size) * width * (observations * actions) ** horizon
    checks.memory("The models' histories", 24 * entries, "Use fewer models or steps.")


def step_sizes(layout: Layout) -> Int[np.ndarray, " steps"]:
    """Returns the number of histories at each step."""
    horizon, observations, actions = layout
    return observations * (observations * actions) ** np.arange(horizon)


def history_numbers(
    layout: Layout, states: Int[Tensor, "*batch steps"], actions: Int[Tensor, "*batch steps"]
) -> list[Int[Tensor, " *batch"]]:
    """Returns the number of the history at each step, in NumPy or JAX as the arrays are."""
    within: Tensor | int = 0
    numbers: list[Tensor] = []
    for step, first in enumerate(np.cumsum([0, *step_sizes(layout)])[: states.shape[-1]]):
        if step:
            within = within * layout[2] + actions[..., step - 1]
        within = within * layout[1] + states[..., step]
        numbers.append(int(first) + within)
    return numbers


def by_step(
    layout: Layout, policies: Float[np.ndarray, "policies histories actions"]
) -> list[Float[np.ndarray, "policies _ actions"]]:
    """Splits policies' tables into one part for each step."""
    return np.split(policies, np.cumsum(step_sizes(layout))[:-1], axis=1)


def from_reactive(
    layout: Layout, policies: Float[np.ndarray, "policies steps observations actions"]
) -> Float[np.ndarray, "policies histories actions"]:
    """Returns the tables of policies that read only the last observation."""
    require_room(len(policies), layout)
    repeats = enumerate(step_sizes(layout) // layout[1])
    return np.hstack([np.tile(policies[:, step], (1, count, 1)) for step, count in repeats])


def from_rule(
    name: str, layout: Layout, rule: Callable[[tuple[int, ...], tuple[int, ...]], ArrayLike]
) -> Float[np.ndarray, "histories actions"]:
    """Returns the table of `rule(observations, actions)`, an action or their probabilities."""
    (horizon, observations, actions), rows = layout, []
    digits = [range(observations), range(actions)] * horizon
    for step in range(horizon):
        for history in itertools.product(*digits[: 2 * step + 1]):
            chosen = rule(history[::2], history[1::2])
            if np.shape(chosen) == () and chosen in range(actions):
                chosen = np.arange(actions) == np.asarray(chosen)
            if np.shape(chosen) != (actions,):
                raise ValueError(
                    f"{name}{history[::2], history[1::2]} is {chosen!r:.60}, but must be an action "
                    f"from 0 to {actions - 1}, or {actions} probabilities."
                )
            rows.append(chosen)
    return checks.distributions(name, checks.array(name, rows))


def filled_laws(
    layout: Layout, laws: Float[np.ndarray, "models last_histories"], mask: Mask
) -> Float[np.ndarray, "models last_histories"]:
    """Returns `laws`, with each unavailable action leading where the one that it copies does."""
    if mask is None:
        return laws
    horizon, observations, actions = layout
    for step, places in enumerate(np.broadcast_to(copied_actions(mask), layout)[: horizon - 1]):
        split = laws.reshape(len(laws), (observations * actions) ** step, *layout[1:], -1)
        laws = np.take_along_axis(split, places[None, None, :, :, None], 3).reshape(laws.shape)
    return laws


def list_episodes(
    layout: Layout, policies: Float[np.ndarray, "policies histories actions"]
) -> Trajectory:
    """Returns the episodes that some policy allows, whatever the model."""
    allowed = np.ones((len(policies), 1), bool)
    for choices in by_step(layout, policies):
        allowed = allowed.repeat(layout[1], axis=1)[..., None] & (choices > 0)
        allowed = allowed.reshape(len(policies), -1)
    codes = np.flatnonzero(allowed.any(axis=0))
    digits = np.column_stack(np.unravel_index(codes, layout[1:] * layout[0])).astype(np.int32)
    return Trajectory(digits[:, ::2], digits[:, 1::2])


@dataclass(frozen=True)
class HistoryPlanner(Planner):
    """`laws` has each model's chance of each last history's observations, given its actions."""

    laws: Float[np.ndarray, "models last_histories"]
    sizes: Layout
    available: Mask = None

    @property
    def layout(self) -> Layout:
        return self.sizes

    @cached_property
    def chances(self) -> list[Float[np.ndarray, "models _"]]:
        """For each step, the probability of each history's observations, given its actions."""
        found = [self.laws]
        for _ in range(self.layout[0] - 1):
            found.append(self._children(found[-1])[:, :, 0].sum(axis=-1))
        return found[::-1]

    def reachable(self) -> Bool[np.ndarray, "models steps observations"]:
        last = (table.reshape(len(table), -1, self.layout[1]).any(axis=1) for table in self.chances)
        return np.stack(list(last), axis=1)

    def largest_totals(
        self, rewards: Float[np.ndarray, " models #steps observations actions"]
    ) -> Float[np.ndarray, " models"]:
        later: np.ndarray | int = 0
        for step, chances in reversed(list(enumerate(self.chances))):
            best = np.where(
                chances > 0, (self._by_history(rewards, step) + later).max(axis=-1), -np.inf
            )
            later = self._children(best).max(axis=-1) if step else best
        return np.max(later, axis=-1)

    def optimal_actions(self, rewards: RewardForms) -> Int[np.ndarray, "models histories"]:
        """Qualities are weighted by the history's chance, so that nothing is divided."""
        later: list[np.ndarray | int] = [0] * len(rewards)
        steps = []
        for step, chances in reversed(list(enumerate(self.chances))):
            paid = (chances[..., None] * self._by_history(table, step) for table in rewards)
            quality = RewardForms(*(now + ahead for now, ahead in zip(paid, later, strict=True)))
            allowed = (
                True if self.available is None else self._by_history(self.available[None], step)
            )
            chosen, best = quality.best(allowed)
            steps.append(chosen)
            later = [self._children(table).sum(axis=-1) for table in best] if step else []
        return np.hstack(steps[::-1])

    def distinct(
        self, policies: Float[np.ndarray, "policies histories actions"]
    ) -> Float[np.ndarray, "kept histories actions"]:
        taken, visited = np.ones((len(policies), 1), bool), []
        for chances, choices in zip(self.chances, by_step(self.layout, policies), strict=True):
            visited.append(taken.repeat(self.layout[1], axis=1) & chances.any(axis=0))
            taken = (visited[-1][..., None] & (choices > 0)).reshape(len(policies), -1)
        return distinct_where(np.hstack(visited), policies)

    def uniform_policies(self) -> Float[np.ndarray, "1 histories actions"]:
        return from_reactive(self.layout, super().uniform_policies())

    def pooled(self) -> Planner:
        laws = np.broadcast_to(self.laws.max(axis=0), self.laws.shape)
        return HistoryPlanner(laws, self.layout, self.available)

    def _children(
        self, table: Float[np.ndarray, "models histories"]
    ) -> Float[np.ndarray, "models parents actions observations"]:
        """Groups one step's histories by the history, action and observation that led to them."""
        return table.reshape(len(table), -1, self.layout[2], self.layout[1])

    def _by_history(
        self, rewards: Shaped[np.ndarray, " models #steps observations actions"], step: int
    ) -> Shaped[np.ndarray, "models histories actions"]:
        return np.tile(step_of(rewards, step), (1, (self.layout[1] * self.layout[2]) ** step, 1))
