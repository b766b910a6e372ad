"""The cache of compiled programs, which changes a whole process, and so is tested in others."""

import os

import pytest

import jaxdec as jd
from jaxdec.storage import cache
from tests.support.processes import finish, start

PROGRAM = """
import sys, jax, jaxdec as jd
jax.numpy.ones(3) + 1  # JAX has compiled before the cache is asked for
jd.use_compilation_cache(*sys.argv[1:])
misses = []
jax.monitoring.register_event_listener(lambda event, **_: misses.append(event.endswith("misses")))
print(jd.solve_game([[2, -1], [-1, 1]]).upper.hex(), sum(misses))
"""


def solve(home, *directory):
    unset = "XDG_CACHE_HOME", "JAX_COMPILATION_CACHE_DIR", cache._LEAST_SECONDS.upper()
    return start(PROGRAM, *directory, HOME=str(home), **dict.fromkeys(unset))


@pytest.mark.slow
def test_jobs_share_a_home_without_locks_and_the_next_compiles_nothing(tmp_path):
    together = [finish(job).split() for job in [solve(tmp_path) for _ in range(3)]]
    assert max(int(misses) for _, misses in together) > 0
    assert finish(solve(tmp_path)).split() == [together[0][0], "0"]
    (directory,) = tmp_path.rglob("jaxdec")
    assert directory.stat().st_mode & 0o077 == 0
    assert {path.name.rpartition("-")[2] for path in directory.iterdir()} == {"cache", "trimmed"}


@pytest.mark.slow
def test_an_entry_that_may_be_half_written_is_left_until_it_is_old(tmp_path):
    first = finish(solve(tmp_path, tmp_path / "given")).split()[0]
    (entry,) = (tmp_path / "given").glob("jit_play_group-*")
    entry.write_bytes(entry.read_bytes()[:10])
    assert finish(solve(tmp_path, entry.parent)).split()[0] == first and entry.stat().st_size == 10
    os.utime(entry, (0, 0))
    assert finish(solve(tmp_path, entry.parent)).split()[0] == first and entry.stat().st_size > 10


def test_the_least_recently_used_entries_go_once_a_day(tmp_path, monkeypatch):
    def fill_and_trim():
        for age in range(4):
            (tmp_path / f"{age}-cache").write_bytes(bytes(10))
            os.utime(tmp_path / f"{age}-cache", (100 - age, 0))
        cache._trim(tmp_path)
        return sorted(path.name[0] for path in tmp_path.glob("*-cache"))

    monkeypatch.setattr(cache, "_MAX_BYTES", 25)
    assert fill_and_trim() == ["0", "1"]
    assert len(fill_and_trim()) == 4
    os.utime(tmp_path / "trimmed", (0, 0))
    assert fill_and_trim() == ["0", "1"]


@pytest.mark.parametrize("directory", [__file__, 3])
def test_a_directory_that_cannot_be_made_is_named(directory):
    with pytest.raises(ValueError, match="cannot be made"):
        jd.use_compilation_cache(directory)
