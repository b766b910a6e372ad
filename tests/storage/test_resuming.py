import errno
import functools
import os
import signal
import threading
import time
import zipfile

import numpy as np
import pandas
import pytest

import jaxdec as jd
from jaxdec.results.recorder import Recorder
from jaxdec.storage import journal
from jaxdec.storage.fingerprint import fingerprint
from tests.support.classes import bandit_means
from tests.support.comparing import assert_identical
from tests.support.processes import finish, start

ROUNDS = 3000
KILLED = """
import os, signal, sys
from jaxdec.storage.journal import Journal
from tests.storage.test_resuming import run

def save_and_die(journal):
    journal.save()
    if journal._recorder.done.max() > 1000:
        os.kill(os.getpid(), signal.SIGKILL)

Journal.save_if_due = save_and_die
run(sys.argv[1])
"""


def run(out=None, seeds=3, gamma=(3, 30), rounds=ROUNDS, **options):
    models = jd.models.bernoulli_bandit(bandit_means())
    learner = jd.learners.E2D(gamma)
    # The batched engine, which an old JAX would pick, has its own tests of resuming.
    options |= {"record_every": 7, "out": out, "vectorise": False}
    return jd.run(learner, models, None, rounds, seeds, **options)


class Segments:
    """Counts the rounds that are played, and calls `during` after each segment."""

    def __init__(self):
        self.rounds, self.during = 0, lambda: None


@pytest.fixture
def segments(monkeypatch):
    seen, add = Segments(), Recorder.add

    def counting(recorder, tasks, before, after, rows):
        seen.rounds += int((after - before).sum())
        add(recorder, tasks, before, after, rows)
        seen.during()

    monkeypatch.setattr(Recorder, "add", counting)
    return seen


def assert_resumes(out, segments):
    """Some run is taken up in its middle, and the results are those of an unbroken call."""
    with pytest.raises(ValueError, match="unfinished"):
        jd.load(out)
    segments.rounds, segments.during = 0, lambda: None
    resumed = run(out)
    assert 0 < segments.rounds < 6 * ROUNDS and segments.rounds % ROUNDS
    assert_identical(resumed, run())
    assert_identical(jd.load(out), resumed)
    assert not [*out.glob("checkpoints/*"), *out.rglob("*.draft")]


@pytest.mark.slow
def test_resuming_after_kill_9(tmp_path, segments):
    finish(start(KILLED, tmp_path), status=-signal.SIGKILL)
    assert_resumes(tmp_path, segments)


def test_resuming_after_ctrl_c(tmp_path, segments):
    def interrupt():
        if segments.rounds > 1000:
            segments.during = lambda: None
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            time.sleep(0.5)

    segments.during = interrupt
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path)
    assert_resumes(tmp_path, segments)


def test_resuming_after_a_full_disk(tmp_path, segments, monkeypatch):
    def no_room(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(journal.Journal, "save_if_due", journal.Journal.save)
        segments.during = lambda: segments.rounds > 1500 and patch.setattr(os, "fsync", no_room)
        with pytest.raises(OSError, match=r"No space left.*npz"):
            run(tmp_path)
    assert_resumes(tmp_path, segments)


def test_more_seeds_play_only_the_new_ones(tmp_path, segments):
    run(tmp_path, seeds=[4, 1])
    segments.rounds = 0
    more = run(tmp_path, seeds=5)
    assert segments.rounds == 2 * 3 * ROUNDS
    fewer = run(tmp_path, seeds=[3])
    assert segments.rounds == 2 * 3 * ROUNDS
    assert_identical(more, run(seeds=5))
    assert_identical(jd.load(tmp_path), more)
    np.testing.assert_array_equal(fewer.regret[:, 0], more.regret[:, 3])


@pytest.mark.slow
def test_shards_fill_one_directory(tmp_path):
    assert run(tmp_path, seeds=5, shard=(1, 2)).seeds.tolist() == [1, 3]
    with pytest.raises(ValueError, match="2 of its 5 seeds"):
        jd.load(tmp_path)
    assert jd.load(tmp_path, partial=True).regret.shape[:2] == (2, 2)
    run(tmp_path, seeds=5, shard=(0, 2))
    assert_identical(jd.load(tmp_path), run(seeds=5))


def test_another_experiment_is_refused_and_changes_nothing(tmp_path):
    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    run(tmp_path)
    before = contents()
    for name, change in {"learner": {"gamma": (3, 31)}, "rounds": {"rounds": 9}}.items():
        with pytest.raises(ValueError, match=f"different experiment: it differs in {name}"):
            run(tmp_path, **change)
    with pytest.raises(ValueError, match="differs in prior"):
        run(tmp_path, prior=[0.6, 0.1, 0.1, 0.1, 0.1])
    assert contents() == before


def test_digests_tell_apart_functions_that_look_alike():
    class Settings:
        scale = 1

    def times(factor):
        return functools.wraps(abs)(lambda x: factor * abs(x))

    def reading(x):
        return Settings.scale * frame["w"].to_numpy() * x

    frame = pandas.DataFrame({"w": [1.0]})
    digests = [*map(fingerprint, (lambda x: x, lambda x: x**3, times(1), times(2), reading))]
    Settings.scale = 2
    digests.append(fingerprint(reading))
    frame["w"] = 2.0
    assert len({*digests, fingerprint(reading)}) == 7
    assert fingerprint(times(1)) == digests[2]


def test_runs_that_lost_their_common_file_are_not_taken_over(tmp_path):
    run(tmp_path)
    (tmp_path / "common.npz").unlink()
    with pytest.raises(ValueError, match=r"common\.npz is damaged"):
        run(tmp_path, gamma=(3, 31))
    assert not (tmp_path / "common.npz").exists()


@pytest.mark.slow
def test_a_second_writer_of_a_shard_is_refused(tmp_path, segments):
    refusals = []

    def intrude():
        segments.during = lambda: None
        for shard in ((0, 2), None, (0, 3)):
            with pytest.raises(ValueError, match="being written by another process") as error:
                run(tmp_path, shard=shard)
            refusals.append(error)
        run(tmp_path, shard=(1, 2))

    segments.during = intrude
    run(tmp_path, shard=(0, 2))
    assert len(refusals) == 3
    assert_identical(jd.load(tmp_path), run())


@pytest.mark.slow
@pytest.mark.parametrize("pattern", ["parts/*.npz", "common.npz", "manifest.json"])
@pytest.mark.parametrize("damage", ["cut", "flipped"])
def test_a_damaged_file_is_named(pattern, damage, tmp_path):
    run(tmp_path)
    path = next(tmp_path.glob(pattern))
    data = bytearray(path.read_bytes())
    contents = data
    if path.suffix == ".npz":  # its own middle may lie in a zip header, which nothing reads
        with zipfile.ZipFile(path) as archive:
            contents = max(map(archive.read, archive.namelist()), key=len)
    data[data.index(contents) + len(contents) // 2] ^= 0xFF
    path.write_bytes(data[:100] if damage == "cut" else data)
    for attempt in (jd.load, run):
        with pytest.raises(ValueError, match=f"{path.name} is damaged"):
            attempt(tmp_path)
