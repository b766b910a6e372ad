"""The machine's name and rates, and a process's peak memory."""

import functools
import multiprocessing
import platform
import re
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path

import jax
import numpy as np

from benchmarks.measure import timings
from benchmarks.tables import Cell, number
from jaxdec.core.machine import available_cores

_BYTES_READ = 2**28
_SIDE = 1024


def description() -> dict:
    details = Path("/proc/cpuinfo")
    lines = details.read_text().splitlines() if details.exists() else []
    named = (line.split(":")[1].strip() for line in lines if line.startswith("model name"))
    return {
        "processor": next(named, platform.processor()),
        "cores": available_cores(),
        "device": jax.devices()[0].device_kind,
        "jax": version("jax"),
    }


def bytes_per_second(shape: tuple[int, int]) -> float:
    """How fast the cores read a table of this shape, wherever in the caches it then sits."""
    table = np.full(shape, 1 / shape[1])
    passes = _BYTES_READ // table.nbytes

    @jax.jit
    def multiply(table):
        return jax.lax.fori_loop(0, passes, lambda _, x: table @ x[: shape[1]], table[:, 0])

    with jax.enable_x64(True):
        seconds = min(timings(lambda: multiply(table).block_until_ready(), 10))
    return available_cores() * passes * table.nbytes / seconds


@functools.cache
def operations_per_second() -> float:
    """The rate of a large float64 matrix product, on every core."""
    square = np.ones((_SIDE, _SIDE))
    return 2 * _SIDE**3 / min(timings(lambda: square @ square, 10))


def peak_gigabytes() -> Cell:
    # getrusage would report the parent's peak, if that is larger.
    status = Path("/proc/self/status")
    peak = re.search(r"VmHWM:\s+(\d+)", status.read_text() if status.exists() else "")
    return number(int(peak[1]) * 1024 / 1e9 if peak else None, ".2f")


def in_own_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
