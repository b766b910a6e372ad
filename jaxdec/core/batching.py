"""Running one function over many independent problems, on every core or on accelerators.

Each problem, such as a seed or one game of a batch, is called a task.
"""

import math
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from operator import itemgetter
from queue import Empty, SimpleQueue
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Int, PyTree

from jaxdec.core.compiling import ForwardingJit
from jaxdec.core.machine import available_cores
from jaxdec.core.resources import TASK_AXIS, Resources
from jaxdec.core.struct import entry, with_entry
from jaxdec.core.user_code import revision

# Takes the arguments that all tasks share and those of one task, and returns that task's result.
TaskFunction = Callable[[PyTree, PyTree], PyTree]

# The most tasks in one call on a CPU, if they run together and if they run in turn.
MAX_CPU_WIDTH = 16
_MAX_CPU_IN_TURN = 64
MAX_ACCELERATOR_TASKS = 4096
CPU_CALL_BYTES = 2**24  # the most that the tasks of one call hold together, on a CPU
# Tasks that hold this much keep a GPU busy. More would only make a small run pay for idle ones.
_ACCELERATOR_CALL_BYTES = 2**31
# Before 0.12, JAX starts a kernel for each operation in a loop. For one warm-started task below
# this size, that costs more than the arithmetic.
_TINY_TASK_BYTES = 2**14 if jax.__version_info__ < (0, 12) else 0
# The highest level unrolls short loops, which is slower both to compile and to run.
_OPTIMISATION_LEVEL = 1
# Without optimising, a program compiles in two thirds of the time, and runs six times slower. That
# pays for brief work on tasks up to this size.
_BRIEF_TASK_BYTES = 2**18
# The default is 256 bits. A processor without wider vectors ignores this.
_CPU_OPTIONS: dict[str, int | bool] = {"xla_cpu_prefer_vector_width": 512}
if jax.__version_info__ < (0, 11):
    # The older emitters take half the time, and their code is as fast. Later JAX lacks them.
    _CPU_OPTIONS["xla_cpu_use_fusion_emitters"] = False
# A compiled program holds about 10 MB.
_MAX_PROGRAMS = 32
_PROGRAMS_LOCK = threading.Lock()
_SECONDS_BETWEEN_SIGNAL_CHECKS = 0.1


class Footprint(NamedTuple):
    """Estimated bytes: what all tasks share, and what each holds while it runs."""

    shared: int
    task: int


@dataclass(frozen=True)
class Plan:
    """How tasks are grouped into compiled calls.

    Every call has one width, so every task runs the same program, and gets the same result,
    whatever runs beside it. XLA sums a product in another order at another width.

    Attributes:
        width: The tasks on one device in one call.
        vectorised: Whether those tasks run together under `vmap`, or one after another.
        mesh: The devices that share out the tasks, if there are several.
        on_cpu: Whether the devices are CPUs.
        threads: How many calls may run at once.
        resources: The devices and the memory that the plan was chosen for.
        optimised: Whether a CPU's compiler spends time on making the program fast.
    """

    width: int
    vectorised: bool
    mesh: Mesh | None
    on_cpu: bool
    threads: int = field(compare=False)
    resources: Resources = field(compare=False)
    optimised: bool = True

    @classmethod
    def choose(cls, resources: Resources, footprint: Footprint, *, warm: bool) -> "Plan":
        """Returns the widest plan that fits.

        `warm` says that the tasks' solves start near their answers, and so take similar times.
        """
        on_cpu, devices, vectorised = resources.on_cpu, resources.devices, resources.vectorise
        if vectorised is None:
            # Vectorised tasks all wait for the slowest solve.
            vectorised = not on_cpu or (warm and footprint.task <= _TINY_TASK_BYTES)
        mesh = resources.mesh if len(devices) > 1 and not resources.splits_models else None
        if on_cpu:
            memory = resources.memory / (1 if mesh is None else mesh.size)
            limit = MAX_CPU_WIDTH if vectorised else _MAX_CPU_IN_TURN
            most = np.clip(CPU_CALL_BYTES // footprint.task, 1, limit)
        else:
            memory = resources.memory
            most = np.clip(_ACCELERATOR_CALL_BYTES // footprint.task, 1, MAX_ACCELERATOR_TASKS)
        if vectorised and resources.widest:
            most = min(most, resources.widest)
        # The other half is left for the results.
        fitting = max(int(memory - footprint.shared) // 2 // footprint.task, 1)
        width = 1 << (min(int(most), fitting).bit_length() - 1)  # rounded down to a power of two
        threads = min(available_cores(), fitting // width) if on_cpu and len(devices) == 1 else 1
        return cls(width, vectorised, mesh, on_cpu, threads, resources)

    @classmethod
    def for_batch(cls, resources: Resources, footprint: Footprint, tasks: int) -> "Plan":
        """Returns a plan for so many tasks, each of which is solved once from a cold start."""
        plan = cls.choose(resources, footprint, warm=False)
        widest = 1 << (tasks - 1).bit_length() if plan.vectorised else plan.width
        return replace(plan, width=min(plan.width, widest))

    def for_brief_work(self, footprint: Footprint) -> "Plan":
        """Returns the plan for a function that is called too seldom to repay much compiling."""
        return replace(self, optimised=footprint.task > _BRIEF_TASK_BYTES)

    @property
    def group_size(self) -> int:
        """The number of tasks in one call, over all devices."""
        return self.width * (1 if self.mesh is None else self.mesh.size)

    def map(self, function: TaskFunction, shared: PyTree, tasks: PyTree) -> PyTree:
        """Returns `function(shared, task)` for each of `tasks`, stacked in NumPy arrays.

        Equal functions share one compiled program.
        """
        count, devices = len(jax.tree.leaves(tasks)[0]), self.group_size // self.width
        if count > self.group_size:
            parts = [
                self.map(function, shared, jax.tree.map(itemgetter(indices), tasks))
                for indices in np.split(np.arange(count), range(0, count, self.group_size)[1:])
            ]
            return jax.tree.map(lambda *pieces: np.concatenate(pieces), *parts)
        share = -(-count // devices)
        slots = np.arange(count) // share * self.width + np.arange(count) % share
        sources = np.zeros(self.group_size, int)
        sources[slots] = np.arange(count)
        results = self.apply(
            function,
            shared,
            jax.tree.map(itemgetter(sources), tasks),
            np.clip(count - share * np.arange(devices), 0, share),
        )
        return jax.tree.map(lambda leaf: np.asarray(leaf)[slots], results)

    def apply(
        self,
        function: TaskFunction,
        shared: PyTree,
        tasks: PyTree,
        counts: Int[np.ndarray, " devices"] | None = None,
    ) -> PyTree:
        """As `map`, for exactly `group_size` tasks. The results stay on the devices.

        Tasks played in turn stop at each device's entry of `counts`.
        """
        leaves, structure = jax.tree.flatten((shared, tasks))
        layout = structure, tuple(map(np.shape, leaves)), revision.value
        with _PROGRAMS_LOCK:
            program = _program(self, function, layout)
        return program(shared, tasks, counts)

    def for_each_group(
        self,
        tasks: Int[np.ndarray, " tasks"],
        work: Callable[[np.ndarray, threading.Event], None],
        size: int | None = None,
    ) -> None:
        """Calls `work(indices, cancelled)` on `size` of `tasks` at a time, until all are done."""
        size = size or self.group_size
        if self.threads > 1 and not self.vectorised:
            # Several groups for each thread even out their finishing times.
            size = int(np.clip(-(-len(tasks) // (2 * self.threads)), 1, size))
        cancelled, current = threading.Event(), revision.value

        def run_group(first: int) -> None:
            with self.resources.in_use(), revision(current):
                work(tasks[first : first + size], cancelled)

        pool, firsts = ThreadPoolExecutor(self.threads), range(0, len(tasks), size)
        finished: SimpleQueue[Future[None]] = SimpleQueue()
        try:
            for first in firsts:
                pool.submit(run_group, first).add_done_callback(finished.put)
            for _ in firsts:
                _next_finished(finished).result()
        finally:
            cancelled.set()
            pool.shutdown(cancel_futures=True)


def _next_finished(finished: SimpleQueue[Future[None]]) -> Future[None]:
    """Waits in short spells, so that signal handlers can run.

    Python runs them only in the main thread, and a signal that another thread receives does not
    wake it. That often happens under Slurm, which sends SIGCONT just before SIGTERM.
    """
    while True:
        with suppress(Empty):
            return finished.get(timeout=_SECONDS_BETWEEN_SIGNAL_CHECKS)


def tree_bytes(tree: PyTree) -> int:
    """Returns the bytes that a tree of arrays, or of their shapes, takes in double precision."""
    return sum(8 * math.prod(np.shape(leaf)) for leaf in jax.tree.leaves(tree))


def extend_if_fits(
    extend: ForwardingJit, arguments: tuple[PyTree, ...], footprint: Footprint, resources: Resources
) -> PyTree:
    """Returns `extend(*arguments)` if the budget has room, and otherwise the last argument.

    `extend` must return its last argument with some tables added, or some settings changed.
    """
    layout, plain = extend.eval_shape(*arguments), arguments[-1]
    structure: object = jax.tree.structure(plain)
    is_new = jax.tree.structure(layout) != structure
    fits = is_new and sum(footprint) + tree_bytes(layout) - tree_bytes(plain) <= resources.memory
    return resources.place(extend(*arguments)) if fits else arguments[-1]


def map_tasks(
    function: TaskFunction,
    shared: PyTree,
    tasks: PyTree,
    footprint: Footprint,
    resources: Resources,
    *,
    is_single: bool = False,
) -> PyTree:
    """Returns `function(shared, task)` along the first axis of `tasks`, in NumPy arrays.

    `is_single` says that there is one task, and that no batch of them will follow.
    """
    count, parts = len(jax.tree.leaves(tasks)[0]), {}
    plan = Plan.for_batch(resources, footprint, count)
    if is_single:
        plan = replace(plan, width=1).for_brief_work(footprint)
    with resources.in_use():
        shared = resources.place(shared)
        task_layout(function, shared, jax.tree.map(itemgetter(0), tasks))

    def work(indices: np.ndarray, _: threading.Event) -> None:
        parts[indices[0]] = plan.map(function, shared, jax.tree.map(itemgetter(indices), tasks))

    plan.for_each_group(np.arange(count), work)
    return jax.tree.map(lambda *pieces: np.concatenate(pieces), *map(parts.get, sorted(parts)))


def task_layout(function: TaskFunction, shared: PyTree, task: PyTree) -> PyTree:
    """Returns the shapes of what `function` gives for one task. `Plan.map` reuses this trace."""
    return _traced_once.eval_shape(function, shared, task)


def task_indices(
    argument_shape: tuple[int, ...], batch_shape: tuple[int, ...]
) -> Int[np.ndarray, " tasks"]:
    """Returns each task's flat position in an argument that broadcasts to the batch."""
    positions = np.arange(np.prod(argument_shape, dtype=int)).reshape(argument_shape)
    return np.broadcast_to(positions, batch_shape).ravel()


@partial(jax.jit, static_argnums=0)
def _traced_once(function: TaskFunction, shared: PyTree, task: PyTree) -> PyTree:
    return function(shared, task)


@lru_cache(maxsize=_MAX_PROGRAMS)
def _program(
    plan: Plan, function: TaskFunction, layout: Hashable
) -> Callable[[PyTree, PyTree, np.ndarray | None], PyTree]:
    """Returns the compiled call for one group of tasks.

    Each `layout` of the arguments gets a separate one, so that the least recently used can be
    freed.
    """

    def play_group(shared: PyTree, tasks: PyTree, counts: Int[jax.Array, " 1"]) -> PyTree:
        apply = partial(_traced_once, function, shared)
        if plan.vectorised:
            return jax.vmap(apply)(tasks)
        if plan.group_size == 1:
            result = apply(jax.tree.map(itemgetter(0), tasks))
            return jax.tree.map(itemgetter(None), result)

        def one_task(index: Int[jax.Array, ""], results: PyTree) -> PyTree:
            return with_entry(results, index, apply(entry(tasks, index)))

        shapes = task_layout(function, shared, jax.tree.map(itemgetter(0), tasks))
        # Rows past the count are never read. Copying an argument compiles nothing, unlike zeros.
        spare = {(leaf.shape[1:], leaf.dtype): leaf for leaf in jax.tree.leaves(tasks)}
        blank = jax.tree.map(
            lambda one: spare.get(
                (one.shape, one.dtype), jnp.zeros((plan.width, *one.shape), one.dtype)
            ),
            shapes,
        )
        return jax.lax.fori_loop(0, counts[0], one_task, blank)

    program: Callable[..., PyTree] = play_group
    if plan.mesh is not None:
        by_task = PartitionSpec(TASK_AXIS)
        inputs = PartitionSpec(), by_task, by_task
        program = jax.shard_map(
            play_group, mesh=plan.mesh, in_specs=inputs, out_specs=by_task, check_vma=False
        )
    level = {"xla_backend_optimization_level": _OPTIMISATION_LEVEL if plan.optimised else 0}
    return jax.jit(program, compiler_options=_CPU_OPTIONS | level if plan.on_cpu else None)
