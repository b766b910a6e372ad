"""The devices and the memory that one call may use, and spreading a class over the devices."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxdec.core import checks
from jaxdec.core.machine import Room, memory_room
from jaxdec.core.struct import Tree, map_unshared
from jaxdec.core.types import Tensor

TASK_AXIS = "jaxdec_tasks"
MODEL_AXIS = "jaxdec_models"


@dataclass(frozen=True)
class Resources:
    """The validated devices and memory of one call. A task is a seed, or a game in a batch.

    Attributes:
        devices: The devices that belong to this process.
        processes: How many processes share the tasks.
        splits_models: Whether the devices share out the class's models, instead of the tasks.
        vectorise: Whether to vmap the tasks. None leaves it to the plan.
        budget: The bytes that the user allows.
        widest: The most tasks that a device takes in one vectorised call, if there is a limit.
    """

    devices: tuple[jax.Device, ...]
    processes: int
    splits_models: bool
    vectorise: bool | None
    budget: float
    widest: int | None = None

    @classmethod
    def checked(
        cls,
        device: object = None,
        memory: object = None,
        split: str = "seeds",
        vectorise: object = None,
    ) -> "Resources":
        """Validates the arguments of these names that `jd.run` and `jd.dec` take."""
        requested = find_devices(device)
        local = tuple(d for d in requested if d.process_index == jax.process_index())
        processes = len({d.process_index for d in requested})
        splits_models = checks.choice("split", split, ("seeds", "models")) == "models"
        if splits_models and len(local) < len(requested):
            raise ValueError(
                "device has devices of other processes, but a class's models are shared out within "
                "one process. Pass jax.local_devices()."
            )
        if len(local) < len(requested) and processes < jax.process_count():
            raise ValueError(
                "device has devices of some other processes, but not of all. Pass 'all', or some "
                "of jax.local_devices()."
            )
        return cls(
            local,
            processes,
            splits_models and len(local) > 1,
            None if vectorise is None else checks.flag("vectorise", vectorise),
            checks.MEMORY_LIMIT if memory is None else checks.byte_count("memory", memory),
        )

    @property
    def on_cpu(self) -> bool:
        return self.devices[0].platform == "cpu"

    @cached_property
    def memory(self) -> float:
        """The bytes to plan for: the budget, or less if this process cannot have so many."""
        return min(self.budget, (self.card_room or memory_room()).size)

    @cached_property
    def card_room(self) -> Room | None:
        """What the cards hold for one class, or None on a CPU. Some cards report no limit."""
        if self.on_cpu:
            return None
        limits = [(card.memory_stats() or {}).get("bytes_limit", -1) for card in self.devices]
        least = min(limit if limit > 0 else np.inf for limit in limits)
        if self.splits_models:
            return Room(len(limits) * least, f"the memory of {len(limits)} cards")
        return Room(least, "the card's memory")

    @property
    def mesh(self) -> Mesh:
        return Mesh(np.array(self.devices), (MODEL_AXIS if self.splits_models else TASK_AXIS,))

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Computes in float64 with these resources, in this thread alone."""
        with (
            double_precision(self.devices[0]),
            checks.memory_budget(self.budget, self.card_room),
            jax.set_mesh(self.mesh) if self.splits_models else nullcontext(),
        ):
            try:
                yield
            except (jax.errors.JaxRuntimeError, ValueError) as error:
                if not str(error).startswith("RESOURCE_EXHAUSTED"):
                    raise
                raise MemoryError(
                    f"The device ran out of memory ({error!s:.200}). What was saved is safe. Lower "
                    "memory, so that fewer seeds are played at once, or use a smaller class."
                ) from None

    def place_class(self, models: Tree) -> Tree:
        """Moves a class to the devices, each with its share if they split the models."""
        return self.place(spread_class(models, self.mesh) if self.splits_models else models)

    def place(self, tree: Tree) -> Tree:
        """Moves to the devices, once, the arrays that every compiled call reads."""
        if len(self.devices) == 1 or self.splits_models:
            return jax.device_put(tree)
        return jax.device_put(tree, NamedSharding(self.mesh, PartitionSpec()))


def require_granted_gpu(device: object) -> None:
    """Refuses to fall back on the CPU in a Slurm job that holds a GPU, unless that was chosen."""
    is_set = jax.default_device.value or jax.config.values["jax_platforms"]
    is_chosen = is_set or device not in (None, "all")
    is_granted = any(os.environ.get(name) for name in ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS"))
    if is_granted and not is_chosen:
        require_gpu("To use the CPU all the same, set device to 'cpu'.")


def require_gpu(alternative: str) -> None:
    """Refuses a Slurm job whose GPU JAX cannot find. `alternative` ends the message."""
    if jax.default_backend() == "cpu":
        raise ValueError(
            "This Slurm job was given a GPU, but JAX finds none. Install jaxdec with its cuda or "
            f"cuda13 extra, and leave JAX_PLATFORMS unset. {alternative}"
        )


def find_devices(device: object) -> tuple[jax.Device, ...]:
    """Returns the devices that None, "all", a platform's name, a device or a list stands for."""
    device = jax.default_device.value if device is None else device
    if isinstance(device, jax.Device):
        return (device,)
    if isinstance(device, Sequence) and device and all(isinstance(d, jax.Device) for d in device):
        if len({entry.platform for entry in device}) > 1:
            raise ValueError("device mixes platforms. Give devices of one kind.")
        return tuple(dict.fromkeys(device))
    try:
        return tuple(jax.devices() if device == "all" else jax.local_devices(backend=device)[:1])
    except (RuntimeError, TypeError, AttributeError, ValueError):
        raise ValueError(
            f"device is {device!r}, which JAX cannot find. Use None, 'cpu', 'all', some of "
            "jax.devices(), or 'gpu' with the cuda extra installed."
        ) from None


@contextmanager
def double_precision(device: object = None) -> Iterator[None]:
    """Computes in float64 on `device`, in this thread alone."""
    with jax.enable_x64(True), jax.default_device(find_devices(device)[0]):
        yield


def model_shard_count() -> int:
    """Returns the number of devices over which the models are being spread."""
    return jax.sharding.get_abstract_mesh().shape.get(MODEL_AXIS, 1)


def spread_work(tree: Tree) -> Tree:
    """Inside a compiled call, gives each device its share of the arrays' first axis."""
    if model_shard_count() == 1:
        return tree
    return map_unshared(
        lambda array: jax.lax.with_sharding_constraint(array, PartitionSpec(MODEL_AXIS)), tree
    )


def spread_class(models: Tree, mesh: Mesh) -> Tree:
    """Gives each device its share of the models, or all of them if the shares are unequal."""

    def place(array: Tensor) -> jax.Array:
        even = np.shape(array)[0] % mesh.size == 0
        return jax.device_put(
            array, NamedSharding(mesh, PartitionSpec(MODEL_AXIS if even else None))
        )

    return map_unshared(place, models)
