"""Finding devices, and spreading a class's models over several."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxdec.core.struct import Tree, map_unshared

MODEL_AXIS = "jaxdec_models"


def find_devices(device: Any) -> tuple[Any, ...]:
    """The JAX devices that None, "all", a platform's name, a device or a list stands for."""
    device = jax.default_device.value if device is None else device
    if isinstance(device, jax.Device):
        return (device,)
    if isinstance(device, Sequence) and device and all(isinstance(d, jax.Device) for d in device):
        if len({own.platform for own in device}) > 1:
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
def double_precision(device: Any = None) -> Iterator[None]:
    """Compute in float64 on `device`, in this thread alone."""
    with jax.enable_x64(True), jax.default_device(find_devices(device)[0]):
        yield


def model_shares() -> int:
    """Over how many devices the models are being spread."""
    return jax.sharding.get_abstract_mesh().shape.get(MODEL_AXIS, 1)


def spread_work(tree: Tree) -> Tree:
    """Inside a compiled call, have each device work on its share of the arrays' first axis."""
    if model_shares() == 1:
        return tree
    return map_unshared(
        lambda array: jax.lax.with_sharding_constraint(array, PartitionSpec(MODEL_AXIS)), tree
    )


def spread_class(models: Tree, mesh: Mesh) -> Tree:
    """Give each device its share of the models, or all of them if the shares would be unequal."""

    def place(array: Any) -> jax.Array:
        even = np.shape(array)[0] % mesh.size == 0
        return jax.device_put(
            array, NamedSharding(mesh, PartitionSpec(MODEL_AXIS if even else None))
        )

    return map_unshared(place, models)
