"""Answering SIGTERM, which a scheduler sends before it kills a job, by saving and exiting."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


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
        is_main = threading.current_thread() is threading.main_thread()
        if not is_main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
            yield
            return
        # This also displaces the handler of `jax.distributed`, which only takes note.
        signal.signal(signal.SIGTERM, self._request)
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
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
