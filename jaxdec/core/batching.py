"""Running one function over many independent lanes, on every core or on an accelerator."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

# (most lanes in a call, bytes that they may fill together)
_CPU_CALL = (16, 2**24)
_ACCELERATOR_CALL = (4096, 2**30)
# Below this size, starting a CPU kernel costs more than running it for one warm-started lane.
_TINY_LANE_BYTES = 2**14


@dataclass(frozen=True)
class Plan:
    """How lanes are grouped into compiled calls.

    The width depends on the size of a lane and never on their number, so every lane meets the
    same program, and gets the same result, whatever runs beside it.
    """

    device: Any
    width: int
    vectorised: bool

    @classmethod
    def choose(cls, device: Any, lane_bytes: int, *, warm: bool) -> "Plan":
        """`warm` says that the lanes' solves start near their answers, and so take like times."""
        on_cpu = device.platform == "cpu"
        # Vectorised lanes all wait for the slowest solve.
        vectorised = not on_cpu or (warm and lane_bytes <= _TINY_LANE_BYTES)
        most, budget = _CPU_CALL if on_cpu else _ACCELERATOR_CALL
        fitting = 1 << max(budget // lane_bytes, 1).bit_length() - 1
        return cls(device, min(most, fitting), vectorised)

    def map(self, function: Callable[[Any], Any], lanes: Any, count: jax.Array) -> Any:
        """Inside a compiled call, apply `function` to at least the first `count` lanes."""
        if self.vectorised:
            return jax.vmap(function)(lanes)
        function = jax.jit(function)  # traced once, for the shapes and for the loop

        def one_lane(index: Any, results: Any) -> Any:
            result = function(jax.tree.map(lambda leaf: leaf[index], lanes))
            return jax.tree.map(lambda every, one: every.at[index].set(one), results, result)

        shapes = function.eval_shape(jax.tree.map(lambda leaf: leaf[0], lanes))
        blank = jax.tree.map(lambda one: jnp.zeros((self.width, *one.shape), one.dtype), shapes)
        return jax.lax.fori_loop(0, count, one_lane, blank)

    def for_each_group(
        self, total: int, work: Callable[[np.ndarray, int, threading.Event], None]
    ) -> None:
        """Call `work(lanes, count, cancelled)` until `total` lanes are done.

        `lanes` has the plan's width: `count` lane numbers, then repeats of the last.
        """
        threads = min(available_cores(), total) if self.device.platform == "cpu" else 1
        size = self.width
        if threads > 1 and not self.vectorised:
            # Several groups for each thread even out their finishing times.
            size = min(size, -(-total // (4 * threads)))
        cancelled = threading.Event()

        def run_group(first: int) -> None:
            count = min(size, total - first)
            with double_precision(self.device):
                work(first + np.minimum(np.arange(self.width), count - 1), count, cancelled)

        pool = ThreadPoolExecutor(threads)
        try:
            for done in as_completed([pool.submit(run_group, i) for i in range(0, total, size)]):
                done.result()
        finally:
            cancelled.set()
            pool.shutdown(cancel_futures=True)


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def find_device(device: Any) -> Any:
    """The JAX device that None, a platform's name or a device stands for."""
    device = jax.default_device.value if device is None else device
    if isinstance(device, jax.Device):
        return device
    try:
        return jax.local_devices(backend=device)[0]
    except (RuntimeError, TypeError, AttributeError):
        raise ValueError(
            f"device is {device!r}, which JAX cannot find. Use None, 'cpu', one of jax.devices(), "
            "or 'gpu' with a GPU build of JAX installed."
        ) from None


@contextmanager
def double_precision(device: Any = None) -> Iterator[None]:
    """Compute in float64 on `device`, in this thread alone."""
    with jax.enable_x64(True), jax.default_device(find_device(device)):
        yield


def lane_indices(own_shape: tuple[int, ...], batch_shape: tuple[int, ...]) -> np.ndarray:
    """For each lane of a batch, its flat position in an argument that broadcasts to the batch."""
    positions = np.arange(np.prod(own_shape, dtype=int)).reshape(own_shape)
    return np.broadcast_to(positions, batch_shape).ravel()
