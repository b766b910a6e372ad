import sys

import numpy as np
import pytest

import jaxdec as jd
from jaxdec.core import checks, machine
from jaxdec.core.resources import Resources
from tests.support.processes import finish, start


@pytest.mark.parametrize(
    ("groups", "folder", "name", "unlimited"),
    [
        ("0::/job/task", "", "memory.max", "max"),
        ("5:cpu:/\n4:memory:/job/task", "memory", "memory.limit_in_bytes", 2**63 - 4096),
    ],
)
def test_a_parent_groups_limit_counts(tmp_path, groups, folder, name, unlimited):
    assert not list(machine.group_limits(tmp_path))
    job = tmp_path / "sys/fs/cgroup" / folder / "job"
    for path, text in {
        tmp_path / "proc/self/cgroup": groups,
        job / name: 2**31,
        job / "task" / name: unlimited,
    }.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
    assert min(machine.group_limits(tmp_path)) == 2**31


def test_no_budget_exceeds_the_machine(monkeypatch):
    monkeypatch.setattr(machine, "_fixed_limits", lambda: [machine.Room(2**31, "a small machine")])
    assert Resources.checked("cpu", "1TB").memory == 2**31 - 2**29
    with (
        pytest.raises(ValueError, match=r"limit of 1\.5 GiB\. Less\. That .* a small machine"),
        checks.memory_budget(2**40),
    ):
        checks.memory("This", 2**31, "Less.")
    with pytest.raises(ValueError, match="Or raise memory"), checks.memory_budget(2**30):
        checks.memory("This", 2**31, "Less.")
    with pytest.raises(ValueError, match="A copy of means"):
        jd.models.bernoulli_bandit(np.broadcast_to(0.5, (10**6, 10**6)))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces ulimit -v")
def test_work_past_ulimit_is_refused_without_a_traceback():
    program = """
import resource, jax, psutil
import jaxdec as jd
jax.numpy.zeros(1)
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**31,) * 2)
try:
    jd.models.from_counts([1] * 10, [2] * 10, size=4 * 10**7)
except ValueError as error:
    print(error)
"""
    assert "what ulimit -v leaves" in finish(start(program))


@pytest.mark.parametrize(
    ("groups", "folder", "quota", "unlimited"),
    [
        ("0::/job/task", "", {"cpu.max": "150000 100000"}, {"cpu.max": "max 100000"}),
        (
            "4:cpu,cpuacct:/job/task",
            "cpu,cpuacct",
            {"cpu.cfs_quota_us": 150000, "cpu.cfs_period_us": 100000},
            {"cpu.cfs_quota_us": -1, "cpu.cfs_period_us": 100000},
        ),
    ],
)
def test_a_quota_limits_the_cores(tmp_path, monkeypatch, groups, folder, quota, unlimited):
    (job := tmp_path / "sys/fs/cgroup" / folder / "job").joinpath("task").mkdir(parents=True)
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text(groups)
    for place, texts in ((job, quota), (job / "task", unlimited)):
        for name, text in texts.items():
            (place / name).write_text(f"{text}\n")
    assert list(machine.group_quotas(tmp_path)) == [2]
    monkeypatch.setattr(machine, "_fixed_quotas", lambda: [1])
    assert machine.available_cores() == 1
