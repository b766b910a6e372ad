"""What the processes of `jax.distributed` tell each other. Each plays its own tasks alone.

A collective gives up on a process that is 30 seconds late, and cannot be interrupted. So they wait
for each other by leaving notes with JAX's coordinator, which also notices one that has died.
"""

import hashlib
import itertools
import json
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import jax
import numpy as np
from jax._src.distributed import global_state
from jax.experimental.multihost_utils import process_allgather

from jaxdec.core.resources import Resources
from jaxdec.results.recorder import Recorder
from jaxdec.runs.job import Job
from jaxdec.storage.fingerprint import Identity, described


class Terminated(SystemExit):
    """Exits with the status that a shell gives a process killed by SIGTERM."""

    def __init__(self) -> None:
        super().__init__(128 + signal.SIGTERM)


class Termination:
    """Raises `Terminated` at once, or waits for `check` while there is work to lose."""

    def __init__(self) -> None:
        self._is_requested = self._is_deferred = False

    @contextmanager
    def handled(self) -> Iterator[None]:
        """A program's own handler stays in charge, and only the main thread may set one."""
        before = signal.getsignal(signal.SIGTERM)
        package = str(getattr(before, "__module__", "")).partition(".")[0]
        is_main = threading.current_thread() is threading.main_thread()
        # submitit's handler only logs the signal, and the job is then killed.
        if not is_main or not (before == signal.SIG_DFL or package in ("submitit", "jaxdec")):
            yield
            return
        # This also displaces the handler of `jax.distributed`, which only records the signal.
        signal.signal(signal.SIGTERM, self._request)
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, before)
        self.check()

    @contextmanager
    def deferred(self) -> Iterator[None]:
        self._is_deferred = True
        try:
            yield
        finally:
            self._is_deferred = False
        self.check()

    def check(self) -> None:
        if self._is_requested:
            raise Terminated

    def _request(self, *_: object) -> None:
        is_first, self._is_requested = not self._is_requested, True
        if is_first and not self._is_deferred:
            raise Terminated


_LONGEST_PAUSE = 1.0  # in seconds, between two looks at the notes
_STOPPED = "stopped"
_CALLS = itertools.count()


class Team:
    """The processes, one or more, that make the same call. When one stops, so do the others."""

    def __init__(self, size: int) -> None:
        self.size, self.termination = size, Termination()
        self._folder = f"jaxdec/{next(_CALLS)}" if size > 1 else ""
        self._meetings, self._next_look = itertools.count(), 0.0

    @classmethod
    @contextmanager
    def assembled(cls, resources: Resources, *, saves: bool) -> Iterator["Team"]:
        """A lone process that `saves` nothing leaves SIGTERM as it is."""
        team = cls(resources.processes)
        with team.termination.handled() if saves or team.size > 1 else nullcontext():
            try:
                yield team
            except BaseException as error:
                if team.size > 1:
                    is_failure = isinstance(error, Exception)
                    team._post("left", f"{error!r:.500}" if is_failure else _STOPPED)
                raise

    def check(self) -> None:
        """Raise if this process was told to stop, or another one has left."""
        self.termination.check()
        if self.size == 1 or time.monotonic() < self._next_look:
            return
        self._next_look = time.monotonic() + _LONGEST_PAUSE
        if _STOPPED in (reasons := self._read("left")).values():
            raise Terminated
        if reasons:
            raise ValueError(
                f"Process {min(reasons)} failed with {reasons[min(reasons)]}, so this one stopped "
                "too. Mend that, and repeat the call."
            )

    def require_same_job(self, job: Job) -> None:
        if self.size == 1:
            return
        seeds = hashlib.sha256(job.seeds.labels.tobytes()).hexdigest()
        # The processes run one release, so here the text of a function tells enough.
        identity = Identity(job.arguments, reads_code=True)
        notes = self._meet(json.dumps([identity.sketches, seeds]))
        for sketches, theirs in map(json.loads, notes):
            changed = identity.differences(sketches)
            if changed := changed | ({} if theirs == seeds else {"seeds": []}):
                raise ValueError(
                    f"The processes called run with different arguments: {described(changed)}. "
                    "Give each the same class, learner and seeds; they share out the work "
                    "themselves."
                )

    def exchange(self, recorder: Recorder) -> None:
        """Fill in the tasks that the other processes played."""
        if self.size == 1:
            return
        self._meet("played")
        tasks = len(recorder.done)
        played = np.minimum(jax.process_index() + np.arange(0, tasks, self.size), tasks - 1)
        # Leaving in the middle would strand the others in a collective.
        with self.termination.deferred():
            for _, values in sorted(recorder.arrays.items()):
                gathered = process_allgather(values[played]).swapaxes(0, 1)
                values[:] = gathered.reshape(-1, *values.shape[1:])[:tasks]

    def _meet(self, note: str) -> list[str]:
        """Every process's note, however long the last one takes to arrive."""
        topic, pause = f"meeting-{next(self._meetings)}", 0.01
        self._post(topic, note)
        while len(notes := self._read(topic)) < self.size:
            self.check()
            time.sleep(pause := min(2 * pause, _LONGEST_PAUSE))
        return list(notes.values())

    def _post(self, topic: str, note: str) -> None:
        assert global_state.client is not None
        global_state.client.key_value_set(f"{self._folder}/{topic}/{jax.process_index()}", note)

    def _read(self, topic: str) -> dict[int, str]:
        assert global_state.client is not None
        notes = global_state.client.key_value_dir_get(f"{self._folder}/{topic}/")
        return {int(key.rpartition("/")[2]): note for key, note in notes}


def local_tasks(tasks: int, processes: int) -> np.ndarray:
    return np.arange(jax.process_index() if processes > 1 else 0, tasks, processes)
