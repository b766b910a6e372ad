"""The memory and the cores that the machine and its operating system let this process have."""

import math
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import psutil

# For Python, JAX and the compiler, which no estimate counts.
_RESERVE = 2**29


class Room(NamedTuple):
    """The bytes that arrays may take, and what sets that limit."""

    size: float
    cause: str


def memory_room() -> Room:
    """Returns the memory that the tightest limit leaves for arrays.

    What other processes hold does not count, since it changes.
    """
    size, cause = min([*_fixed_limits(), *_process_limits()])
    return Room(max(size - _RESERVE, size / 2, 1), cause)


@cache
def _fixed_limits() -> list[Room]:
    groups = [Room(size, "the container's or job's memory limit") for size in group_limits()]
    return [Room(psutil.virtual_memory().total, "this machine's memory"), *groups]


def _process_limits() -> Iterator[Room]:
    """Yields what each ulimit leaves. They count address space, which JAX holds but may not use."""
    if not psutil.LINUX:
        return
    process = psutil.Process()
    for kind, held, option in ((psutil.RLIMIT_AS, "vms", "-v"), (psutil.RLIMIT_DATA, "data", "-d")):
        if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
            yield Room(limit - getattr(process.memory_info(), held), f"ulimit {option}")


def available_cores() -> int:
    """Returns how many cores this process may keep busy."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([count or 1, *_fixed_quotas()])


@cache
def _fixed_quotas() -> list[int]:
    return list(group_quotas())


def group_quotas(root: Path = Path("/")) -> Iterator[int]:
    """Yields the cores' worth of time that each control group allows, rounded up."""
    for folder in _group_folders("cpu", root):
        names = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        quota, period = " ".join(_text(folder / name) for name in names).split() or ("", "")
        if quota.isdigit():
            yield math.ceil(int(quota) / int(period))


def group_limits(root: Path = Path("/")) -> Iterator[int]:
    """Yields the bytes that each control group allows."""
    for folder in _group_folders("memory", root):
        for name in ("memory.max", "memory.limit_in_bytes"):
            if (limit := _text(folder / name).strip()).isdigit():
                yield int(limit)


def _group_folders(controller: str, root: Path) -> Iterator[Path]:
    """Yields this process's control groups and their parents, in versions 1 and 2."""
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            innermost = Path(group.lstrip("/"))
            for folder in (innermost, *innermost.parents):
                yield root / "sys/fs/cgroup" / controllers / folder


def _text(path: Path) -> str:
    """Returns the file's text, or nothing if the system has no such file or hides it."""
    try:
        return path.read_text()
    except OSError:
        return ""
