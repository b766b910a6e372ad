"""Where a group's lanes are kept between segments: on the host, or on the device."""

from functools import partial
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Int

from jaxdec.core.batching import Plan, lane_layout
from jaxdec.core.struct import Tree
from jaxdec.results.rows import Rows
from jaxdec.rounds.simulation import Carry, Lane, Simulation, begin
from jaxdec.runs.segment import Schedule, Segment, Slot

POOL_WIDTHS = 4
"""A pool on the device holds this many calls' worth of lanes."""


class Call(NamedTuple):
    """One compiled program that advances lanes, with the width of its calls and what they share."""

    segment: Segment
    simulation: Simulation
    plan: Plan

    def slot_layout(self, lane: Lane) -> Slot:
        slot = Slot(lane, *lane_layout(begin, self.simulation, lane))
        return slot._replace(work=lane_layout(self.segment.first_work, self.simulation, slot))


Outcome: TypeAlias = tuple[Int[np.ndarray, " lanes"], Int[np.ndarray, " lanes"], Rows]
"""For each lane that was advanced: its rounds done, its status, and its records."""


class HostPool:
    """For lanes that are played in turn, on a CPU, where a copy to the device costs little."""

    def __init__(self, call: Call, slots: Slot) -> None:
        self._slots = slots._replace(carry=jax.tree.map(np.copy, slots.carry))

    def advance(
        self, call: Call, schedule: Schedule, some: np.ndarray, first: np.ndarray, stop: np.ndarray
    ) -> Outcome:
        arguments = take(self._slots, some), first, stop
        after = call.plan.map(call.segment, (call.simulation, schedule), arguments)
        put(self._slots.carry, some, after.carry)
        return after.done, after.status, after.rows

    def carries(self) -> Carry:
        return self._slots.carry


class DevicePool:
    """For vectorised lanes. It holds more than one call plays, so a lane that stops is replaced."""

    def __init__(self, call: Call, slots: Slot) -> None:
        self._plan, self._count = call.plan, len(slots.lane.seed)
        self._size = POOL_WIDTHS * call.plan.group_size
        leaves, structure = jax.tree.flatten(call.slot_layout(take(slots.lane, 0)))
        shapes = tuple(((self._size, *leaf.shape), leaf.dtype) for leaf in leaves)
        self._slots = call.plan.resources.place(jax.tree.unflatten(structure, _zeros(shapes)))
        for index in self._batches():
            self._slots = _scatter(self._slots, index, take(slots, index % self._size))

    def advance(
        self, call: Call, schedule: Schedule, some: np.ndarray, first: np.ndarray, stop: np.ndarray
    ) -> Outcome:
        index, segment = self._padded(some, call.plan), call.segment
        first, stop = (np.pad(ends, (0, len(index) - len(some))) for ends in (first, stop))
        slots = _gather(self._slots, index)
        after = call.plan.apply(segment, (call.simulation, schedule), (slots, first, stop))
        self._slots = _scatter(
            self._slots, index, slots._replace(carry=after.carry, work=after.work)
        )
        windows = min((segment.capacity - 1) // int(schedule.every) + 2, segment.capacity)
        rows = after.rows.replace(table=_first_rows(after.rows.table, windows))
        return take(jax.device_get((after.done, after.status, rows)), np.s_[: len(some)])

    def carries(self) -> Carry:
        parts = [jax.device_get(_gather(self._slots, index).carry) for index in self._batches()]
        return jax.tree.map(lambda *part: np.concatenate(part)[: self._count], *parts)

    def _batches(self) -> list[np.ndarray]:
        width = self._plan.group_size
        parts = np.split(np.arange(self._count), range(width, self._count, width))
        return [self._padded(some, self._plan) for some in parts]

    def _padded(self, some: np.ndarray, plan: Plan) -> np.ndarray:
        """An index past the pool stands for a copy of its first lane, which is then dropped."""
        return np.pad(some, (0, plan.group_size - len(some)), constant_values=self._size)


def take(tree: Tree, index: int | slice | np.ndarray) -> Tree:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def put(tree: Tree, index: np.ndarray | slice, rows: Tree) -> None:
    for every, some in zip(jax.tree.leaves(tree), jax.tree.leaves(rows), strict=True):
        every[index] = some


@partial(jax.jit, static_argnums=0)
def _zeros(shapes: tuple[tuple[tuple[int, ...], np.dtype], ...]) -> list[Array]:
    return [jnp.zeros(*layout) for layout in shapes]


@jax.jit
def _gather(slots: Slot, index: Array) -> Slot:
    return jax.tree.map(lambda leaf: leaf[index % len(leaf)], slots)


@partial(jax.jit, donate_argnums=0)
def _scatter(slots: Slot, index: Array, rows: Slot) -> Slot:
    """Returns the pool with `rows` at `index`. Rows that have no work keep the pool's."""
    work = slots.work
    slots = slots if rows.work is not None else slots._replace(work=None)
    slots = jax.tree.map(lambda every, some: every.at[index].set(some, mode="drop"), slots, rows)
    return slots if rows.work is not None else slots._replace(work=work)


@partial(jax.jit, static_argnums=1)
def _first_rows(table: Array, count: int) -> Array:
    return table[:, :count]
