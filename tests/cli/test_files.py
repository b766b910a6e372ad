"""Replacing a file: links, drafts, and what reaches the disk."""

import os
import signal
import stat

import pytest

import jaxdec as jd
from jaxdec.storage import files
from jaxdec.storage.files import replacing
from tests.storage.test_resuming import run
from tests.storage.test_storage import STORED, sample_class
from tests.support.command import output_of
from tests.support.processes import finish, start


def write(path, contents=b"new"):
    with replacing(path) as file:
        file.write(contents)


def test_export_writes_through_a_link_and_keeps_the_mode(tmp_path):
    (target := tmp_path / "elsewhere" / "table.csv").parent.mkdir()
    (link := tmp_path / "link.csv").symlink_to("elsewhere/table.csv")
    output_of("export", STORED, "--out", link)
    exported = target.read_text()
    target.write_text("old")
    target.chmod(0o600)
    output_of("export", STORED, "--out", link)
    assert link.is_symlink() and target.read_text() == exported and exported.startswith("learner")
    assert stat.S_IMODE(target.stat().st_mode) == 0o600


def test_an_agent_is_saved_through_a_link(tmp_path):
    (link := tmp_path / "latest.npz").symlink_to("agent.npz")
    arguments = jd.learners.E2D(10), sample_class()
    jd.Agent(*arguments).save(link)
    assert link.is_symlink() and jd.Agent.load(tmp_path / "agent.npz", *arguments).round == 0


def test_a_pipe_is_written_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    write(pipe)
    assert os.read(reader, 9) == b"new" and pipe.is_fifo()
    os.close(reader)


def test_a_directory_is_synced_after_a_rename_into_it(tmp_path, monkeypatch):
    path, synced = tmp_path / "new" / "file", []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.fstat(fd).st_ino, path.exists())))
    files.make_directory(path.parent)
    write(path)
    inodes = [entry.stat().st_ino for entry in (tmp_path, path, path.parent)]
    assert synced == list(zip(inodes, [False, False, True], strict=True))


@pytest.mark.slow
def test_the_drafts_of_a_killed_process_are_gone_after_the_next_call(tmp_path):
    code = """
import contextlib, os, pathlib, signal, sys
from jaxdec.storage.files import replacing
with contextlib.ExitStack() as stack:
    for name in sys.argv[1:]:
        stack.enter_context(replacing(pathlib.Path(name)))
    os.kill(os.getpid(), signal.SIGKILL)
"""
    run(out := tmp_path / "out", seeds=1)
    (out / "checkpoints").mkdir(exist_ok=True)
    outputs = [
        "manifest.json",
        "common.npz",
        "regret.png",
        "parts/1-of-3.0.npz",
        "checkpoints/2-of-5.npz",
    ]
    finish(start(code, tmp_path / "[a].csv", *(out / name for name in outputs)), -signal.SIGKILL)
    assert len(list(tmp_path.rglob("*.draft"))) == 6
    run(out, seeds=1)
    write(tmp_path / "[a].csv")
    assert not list(tmp_path.rglob("*.draft"))


def test_a_live_writers_draft_and_a_users_file_are_kept(tmp_path):
    (notes := tmp_path / "file.first.draft").write_text("mine")
    with replacing(path := tmp_path / "file") as file:
        file.write(b"slow")
        write(path)
        files.remove_abandoned(tmp_path)
    assert path.read_bytes() == b"slow" and set(tmp_path.iterdir()) == {path, notes}


def test_a_failed_write_leaves_the_old_file(tmp_path):
    write(path := tmp_path / "file", b"old")
    with pytest.raises(TypeError):
        write(path, "text")
    assert path.read_bytes() == b"old" and list(tmp_path.iterdir()) == [path]
