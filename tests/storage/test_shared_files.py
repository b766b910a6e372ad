"""File systems that several machines share: hidden locks, and stale handles."""

import errno
import os
import platform
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest

from jaxdec.storage import files


def test_another_machines_draft_is_kept_until_it_is_long_idle(tmp_path, monkeypatch):
    monkeypatch.setattr(files.fcntl, "flock", lambda *_: None)  # as if each lock were unseen
    with files.replacing(tmp_path / "part") as file:
        monkeypatch.setattr(platform, "node", lambda: "another node")
        files.remove_abandoned(tmp_path)
        file.write(b"whole")
        draft = Path(file.name)
    assert (tmp_path / "part").read_bytes() == b"whole"
    draft.touch()
    os.utime(draft, (0, time.time() - 25 * 3600))
    files.remove_abandoned(tmp_path)
    assert not draft.exists()


@pytest.mark.parametrize(
    ("owner", "name"), [(np, "load"), (zipfile, "_EndRecData"), (Path, "read_bytes")]
)
def test_a_stale_handle_is_tried_again_and_never_called_damage(owner, name, tmp_path, monkeypatch):
    files.write_manifest(tmp_path, "kind", {"answer": 1})
    files.write_archive(path := tmp_path / "a.npz", "kind", {"answer": np.ones(1)})
    function, failures = getattr(owner, name), [None] * 2

    def flaky(*arguments, **options):
        if failures:
            raise OSError(errno.ESTALE, failures.pop())
        return function(*arguments, **options)

    def read():
        with files.reading(path):
            return files.read_manifest(tmp_path)["answer"], *files.read_archive(path, "kind")[
                "answer"
            ]

    monkeypatch.setattr(owner, name, flaky)
    monkeypatch.setattr(time, "sleep", lambda _: None)
    assert read() == (1, 1) and not failures
    failures += [None] * 99
    with pytest.raises(ValueError, match="cannot be read just now"):
        read()
