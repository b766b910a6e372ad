"""The loop on the host, which takes a group of lanes through their rounds, a segment at a time."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from jaxdec.core.batching import lane_layout
from jaxdec.results.recorder import Recorder
from jaxdec.results.rows import Columns
from jaxdec.rounds.simulation import Lane, Saved
from jaxdec.rounds.worlds import World
from jaxdec.runs.pools import POOL_WIDTHS, Call, DevicePool, HostPool, put
from jaxdec.runs.segment import IMPROPER, NEEDS_FALLBACK, RULED_OUT, Schedule, Slot
from jaxdec.storage.journal import Journal

# The host takes stock about this often, so that the bar moves and Ctrl-C is answered.
SEGMENT_SECONDS = 0.5
# A lane that needed the solver's fallback keeps it for this many rounds, in a narrow group.
FALLBACK_ROUNDS = 64


@dataclass(frozen=True)
class Group:
    """Lanes in play. The arrays have a row for each of `members`, their numbers in the job.

    Attributes:
        saved: Their states after `recorder.done` rounds. Change the two together, holding `lock`.
        report: Takes how many more rounds were played. It raises if the run must stop.
    """

    members: np.ndarray
    lanes: Lane
    worlds: World | None
    saved: Saved
    recorder: Recorder
    report: Callable[[int], object]
    cancelled: threading.Event
    journal: Journal | None
    lock: threading.Lock


@dataclass
class Engine:
    """Plays lanes to the end, in turn or vectorised. Either can take up what the other saved.

    Attributes:
        usual: Plays most rounds, with the learner's context in its fastest form.
        fallback: Plays the rounds that need the solver's fallback, with the plain context.
        steps: How many steps fit in a segment's time, as measured so far.
    """

    usual: Call
    fallback: Call
    steps: int = 1

    def columns(self, lane: Lane) -> Columns:
        """Returns the fields of a round. Tracing them here spares the threads from doing so."""
        shared = self.usual.simulation, Schedule(np.int64(1), np.int64(1))
        arguments = self.usual.slot_layout(lane), np.int64(0), np.int64(0)
        return lane_layout(self.usual.segment, shared, arguments).rows.columns

    def group_size(self, lanes: int) -> int:
        """Returns how many of so many lanes to give `play` at once."""
        plan = self.usual.plan
        calls = -(-lanes // (plan.group_size * plan.threads)) if plan.vectorised else 1
        return plan.group_size * int(np.clip(calls, 1, POOL_WIDTHS))

    def play(self, group: Group) -> None:
        """Plays the remaining rounds into the recorder, unless the group is cancelled."""
        ahead, last_saved = _Ahead(self, group), time.perf_counter()
        while (before := ahead.rounds_left) and not group.cancelled.is_set():
            ahead.advance()
            # Fetching the states is of use only to a journal.
            if group.journal is not None and time.perf_counter() - last_saved > SEGMENT_SECONDS:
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
    """A group's lanes as they are now, which is ahead of what the group has saved."""

    def __init__(self, engine: Engine, group: Group) -> None:
        self._engine, self._group, self._last = engine, group, group.recorder.rounds[-1]
        self._failed_at = group.recorder.arrays["failed_at"][group.members]
        self._done = np.where(self._failed_at < 0, group.recorder.done[group.members], self._last)
        self._fallback_until = group.saved.fallback_until.copy()
        kind = DevicePool if engine.usual.plan.vectorised else HostPool
        self._pool = kind(engine.usual, Slot(group.lanes, group.worlds, group.saved.carry))

    @property
    def rounds_left(self) -> int:
        return int((self._last - self._done).sum())

    def advance(self) -> None:
        """Plays one segment, of the lanes that are furthest behind."""
        usual, fallback, left = self._engine.usual, self._engine.fallback, self._done < self._last
        stalled = np.flatnonzero(left & (self._done < self._fallback_until))
        ready = np.flatnonzero(left & (self._done >= self._fallback_until))
        # Stalled lanes are gathered until they fill a call, or are most of what is left.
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
        if not call.segment.staged:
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
        "are not negative and sum to one. On a stream, they must keep to the arms on offer, and "
        "the features, the means and the oracle's predictions must be finite. Without sigma, the "
        "means must lie in [0, 1]."
    )
