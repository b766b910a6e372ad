"""The loop on the host, which takes a group of tasks through their rounds, a segment at a time."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Int

from jaxdec.core.batching import Plan, task_layout
from jaxdec.core.struct import Tree
from jaxdec.results.recorder import Columns, Recorder, Rows
from jaxdec.rounds.simulation import Carry, Saved, Simulation, Task, begin
from jaxdec.rounds.worlds import World
from jaxdec.runs.segment import IMPROPER, NEEDS_FALLBACK, RULED_OUT, Schedule, Segment, Slot
from jaxdec.storage.journal import Journal

POOL_WIDTHS = 4
"""A pool on the device holds this many calls' worth of tasks."""


class Call(NamedTuple):
    """One compiled program that advances tasks, with the width of its calls and what they share."""

    segment: Segment
    simulation: Simulation
    plan: Plan
    planned_bytes: int = 0  # the estimate of a call's memory, by which its size was chosen

    def slot_layout(self, task: Task) -> Slot:
        slot = Slot(task, *task_layout(begin, self.simulation, task))
        return slot._replace(work=task_layout(self.segment.first_work, self.simulation, slot))


Outcome: TypeAlias = tuple[Int[np.ndarray, " tasks"], Int[np.ndarray, " tasks"], Rows]
"""For each task that was advanced: its rounds done, its status, and its records."""


class HostPool:
    """For tasks that are played in turn, on a CPU, where a copy to the device costs little."""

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
    """For vectorised tasks. It holds more than one call plays, so a task that stops is replaced."""

    def __init__(self, call: Call, slots: Slot) -> None:
        self._plan, self._count = call.plan, len(slots.task.seed)
        self._size = POOL_WIDTHS * call.plan.group_size
        leaves, structure = jax.tree.flatten(call.slot_layout(take(slots.task, 0)))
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
        """An index past the pool stands for a copy of its first task, which is then dropped."""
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


# The host takes stock about this often, so that the bar moves and Ctrl-C is answered.
SEGMENT_SECONDS = 0.5
# A task that needed the solver's fallback keeps it for this many rounds, in a narrow group.
FALLBACK_ROUNDS = 64


@dataclass(frozen=True)
class Group:
    """Tasks in play. The arrays have a row for each of `members`, their numbers in the job.

    Attributes:
        saved: Their states after `recorder.done` rounds. Change the two together, holding `lock`.
        report: Takes how many more rounds were played. It raises if the run must stop.
    """

    members: np.ndarray
    tasks: Task
    worlds: World | None
    saved: Saved
    recorder: Recorder
    report: Callable[[int], object]
    cancelled: threading.Event
    journal: Journal | None
    lock: threading.Lock


@dataclass
class Engine:
    """Plays tasks to the end, in turn or vectorised. Either can take up what the other saved.

    Attributes:
        usual: Plays most rounds, with the learner's context in its fastest form.
        fallback: Plays the rounds that need the solver's fallback, with the plain context.
        steps: How many steps fit in a segment's time, as measured so far.
    """

    usual: Call
    fallback: Call
    steps: int = 1

    def columns(self, task: Task) -> Columns:
        """Returns the fields of a round. Tracing them here spares the threads from doing so."""
        shared = self.usual.simulation, Schedule(np.int64(1), np.int64(1))
        arguments = self.usual.slot_layout(task), np.int64(0), np.int64(0)
        return task_layout(self.usual.segment, shared, arguments).rows.columns

    def group_size(self, tasks: int) -> int:
        """Returns how many of so many tasks to give `play` at once."""
        plan = self.usual.plan
        calls = -(-tasks // (plan.group_size * plan.threads)) if plan.vectorised else 1
        return plan.group_size * int(np.clip(calls, 1, POOL_WIDTHS))

    def play(self, group: Group) -> None:
        """Plays the remaining rounds into the recorder, unless the group is cancelled."""
        ahead, last_saved = _Ahead(self, group), time.perf_counter()
        while (before := ahead.rounds_left) and not group.cancelled.is_set():
            ahead.advance()
            # Only a journal needs the states, and fetching them from a device takes time.
            wait = SEGMENT_SECONDS if self.usual.plan.vectorised else 0
            if group.journal is not None and time.perf_counter() - last_saved >= wait:
                ahead.save()
                last_saved = time.perf_counter()
            try:
                with group.lock:
                    group.report(before - ahead.rounds_left)
            except BaseException:
                ahead.save()
                raise
        ahead.save()


class _Ahead:
    """A group's tasks as they are now, which is ahead of what the group has saved."""

    def __init__(self, engine: Engine, group: Group) -> None:
        self._engine, self._group, self._last = engine, group, group.recorder.rounds[-1]
        self._failed_at = group.recorder.arrays["failed_at"][group.members]
        self._done = np.where(self._failed_at < 0, group.recorder.done[group.members], self._last)
        self._fallback_until = group.saved.fallback_until.copy()
        kind = DevicePool if engine.usual.plan.vectorised else HostPool
        self._pool = kind(engine.usual, Slot(group.tasks, group.worlds, group.saved.carry))

    @property
    def rounds_left(self) -> int:
        return int((self._last - self._done).sum())

    def advance(self) -> None:
        """Plays one segment, of the tasks that are furthest behind."""
        usual, fallback, left = self._engine.usual, self._engine.fallback, self._done < self._last
        stalled = np.flatnonzero(left & (self._done < self._fallback_until))
        ready = np.flatnonzero(left & (self._done >= self._fallback_until))
        # Stalled tasks are gathered until they fill a call, or are most of what is left.
        if len(stalled) and len(stalled) >= min(fallback.plan.group_size, len(ready)):
            some = stalled[: fallback.plan.group_size]
            self._play(fallback, some, np.minimum(self._fallback_until[some], self._last))
        else:
            some = ready[np.argsort(self._done[ready], kind="stable")[: usual.plan.group_size]]
            self._play(usual, some, np.full(len(some), self._last))

    def save(self) -> None:
        group, carries = self._group, self._pool.carries()
        with group.lock:
            put(group.saved.carry, np.s_[:], carries)
            group.saved.fallback_until[:] = self._fallback_until
            group.recorder.done[group.members] = self._done
            group.recorder.arrays["failed_at"][group.members] = self._failed_at
            if group.journal is not None:
                group.journal.save_if_due()

    def _play(self, call: Call, some: np.ndarray, stops: np.ndarray) -> None:
        group, before, started = self._group, self._done[some], time.perf_counter()
        steps = min(self._engine.steps, call.segment.capacity, (stops - before).max())
        schedule = Schedule(np.int64(group.recorder.every), np.int64(steps))
        done, status, rows = self._pool.advance(call, schedule, some, before, stops)
        if not call.segment.is_fixed:
            taken = steps if call.plan.vectorised else max((done - before).max(), 1)
            self._engine.steps = 1 + int(taken * SEGMENT_SECONDS / (time.perf_counter() - started))
        if (improper := status == IMPROPER).any():
            raise _improper_error(done[improper].min())
        stalled, failed = status == NEEDS_FALLBACK, status == RULED_OUT
        self._fallback_until[some[stalled]] = done[stalled] + FALLBACK_ROUNDS
        self._failed_at[some[failed]] = done[failed]
        self._done[some] = np.where(failed, self._last, done)
        with group.lock:
            group.recorder.add(group.members[some], before, done, rows)


def _improper_error(number: int) -> ValueError:
    return ValueError(
        f"learner's p in round {number} is not a distribution. Have act return probabilities that "
        "are not negative and sum to one, as must any MDP policies in each state. "
        "On a stream, they must keep to the arms on offer, and "
        "the features, the means and the oracle's predictions must be finite. Without sigma, the "
        "means must lie in [0, 1]."
    )
