"""SIGTERM, and processes that are late, differ or fail."""

import os
import signal
import socket
import threading
import time
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest

import jaxdec as jd
from jaxdec.runs import processes
from jaxdec.storage.journal import Journal
from tests.storage.test_resuming import run
from tests.storage.test_storage import SECOND
from tests.support.command import invoke
from tests.support.comparing import assert_identical
from tests.support.processes import finish, start

TERMINATED = 128 + signal.SIGTERM


def terminating():
    """Sends this process SIGTERM, twice, after its first rounds. No save falls due."""

    def terminate(_):
        assert signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
        for _ in range(2):
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(0.1)

    return mock.patch.object(Journal, "save_if_due", terminate)


def test_sigterm_saves_and_exits(tmp_path):
    with terminating(), pytest.raises(SystemExit) as ending:
        run(tmp_path)
    assert ending.value.code == TERMINATED and list(tmp_path.glob("checkpoints/*.npz"))
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    assert_identical(run(tmp_path), run())


def test_sigterm_stops_the_command(tmp_path):
    with terminating():
        code, _ = invoke("run", SECOND / "sweep.toml", "--out", tmp_path)
    assert code == TERMINATED and list(tmp_path.rglob("*-of-1*.npz"))


def test_a_programs_own_handler_stays_in_charge(tmp_path):
    caught = []
    before = signal.signal(signal.SIGTERM, handler := lambda *_: caught.append(True))
    try:
        with terminating():
            run(tmp_path, seeds=1, rounds=2)
        assert caught and signal.getsignal(signal.SIGTERM) is handler
    finally:
        signal.signal(signal.SIGTERM, before)


def test_a_signal_that_a_playing_thread_receives_is_handled_during_the_run(tmp_path):
    handled = threading.Event()

    def receive(_):
        if not handled.is_set():
            time.sleep(0.2)  # so that the main thread is already waiting
            signal.pthread_kill(threading.get_ident(), signal.SIGTERM)
            assert handled.wait(30)

    before = signal.signal(signal.SIGTERM, lambda *_: handled.set())
    try:
        with mock.patch.object(Journal, "save_if_due", receive):
            run(tmp_path, seeds=1, rounds=2)
        assert handled.is_set()
    finally:
        signal.signal(signal.SIGTERM, before)


def late_for(signs, stage):
    """Holds this process back until the other has waited for it, outside any collective."""
    deadline = time.monotonic() + 200
    while not (signs / stage).exists():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def together(rounds=9, seeds=2, means=(0.7, 0.3), **options):
    models = jd.models.bernoulli_bandit([means])
    return jd.run(jd.learners.Uniform(), models, 0, rounds, seeds, device="all", **options)


def take_part(port, rank, folder):
    address, is_first, folder = f"127.0.0.1:{port}", rank == "0", Path(folder)
    jax.distributed.initialize(address, 2, int(rank), coordinator_bind_address=address)
    assert len(jax.devices()) == 2
    team, stages = processes.Team, iter(["start", "end"])

    def meet(self, note, meet=team._meet):
        stage = next(stages)
        if not is_first:
            late_for(folder, stage)
            return meet(self, note)
        with mock.patch.object(team, "check", lambda _: (folder / stage).touch()):
            return meet(self, note)

    with mock.patch.object(team, "_meet", meet):
        np.testing.assert_allclose(together().regret[:, -1], [9 * 0.2] * 2)

    with pytest.raises(ValueError, match=r"different arguments: models \(means\), seeds"):
        together(seeds=2 + is_first, means=(0.7, 0.3 * is_first))
    with pytest.raises(ValueError, match="Process 1 failed.*rounds" if is_first else "^rounds"):
        together(rounds=9 if is_first else -1)

    # It would not end by itself. Only the second process is told to stop.
    with mock.patch.object(Journal, "save_if_due", lambda _: None) if is_first else terminating():
        together(rounds=2 * 10**9, record_every=10**9, out=folder / "stopped")


@pytest.mark.slow
def test_processes_wait_for_each_other_and_stop_together(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    code = "import sys, tests.runs.test_stopping as module; module.take_part(*sys.argv[1:])"
    both = [start(code, port, rank, tmp_path, JAX_PLATFORMS="cpu") for rank in (0, 1)]
    try:
        for process in both:
            finish(process, TERMINATED)
    finally:
        both[1].kill()
    saved = {path.name for path in tmp_path.glob("stopped/checkpoints/*")}
    assert saved == {"0-of-2.npz", "1-of-2.npz"}
