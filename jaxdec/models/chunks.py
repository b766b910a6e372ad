"""Passes over a large class, a chunk of models at a time, with each device on its own share.

A function gets `(models, *arrays)` for one chunk. A small class is one chunk.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import PartitionSpec
from jaxtyping import Bool, Float, Int, PyTree, Shaped

from jaxdec.core.arithmetic import weighted_sum_depth
from jaxdec.core.resources import MODEL_AXIS, find_devices, model_shard_count
from jaxdec.core.struct import map_unshared, unshared_leaves
from jaxdec.models.base import ModelClass

Result = TypeVar("Result")

# A class is large if it has both more values and more models than these.
_MAX_ENTRIES_WHOLE = 2**22
_MAX_MODELS_WHOLE = 8192
# A class whose divergences take time for each pair of models is large much sooner.
_MAX_PAIRWISE_MODELS_WHOLE = 512
# A chunk fits a core's cache, or keeps an accelerator busy.
_CPU_CHUNK_BYTES = 24 * 2**15
_ACCELERATOR_CHUNK_BYTES = 24 * _MAX_ENTRIES_WHOLE


class _Layout(NamedTuple):
    """Each device's `share` of the models is cut into chunks. The last overlaps the one before."""

    devices: int
    share: int
    chunks: int
    length: int


def is_large(models: ModelClass) -> bool:
    """Returns whether the class is evaluated a chunk at a time."""
    if models.pairwise:
        return len(models) > _MAX_PAIRWISE_MODELS_WHOLE
    return len(models) > _MAX_MODELS_WHOLE and math.prod(models.shape) > _MAX_ENTRIES_WHOLE


def chunk_length(models: ModelClass) -> int:
    """Returns the number of models in a chunk."""
    return _layout(models).length


def sum_depth(models: ModelClass) -> int:
    """Returns the most roundings that a term of a `weighted_sum` in `sum_chunks` passes through."""
    layout = _layout(models)
    return weighted_sum_depth(layout.length) + layout.devices * layout.chunks - 1


def map_chunks(
    function: Callable[..., Result], models: ModelClass, *arrays: Shaped[Array, "models ..."]
) -> Result:
    """Applies `function` to each chunk, and joins the results, which have a row for each model."""
    if not is_large(models):
        return function(models, *arrays)
    devices, share, chunks, length = _layout(models)

    def join(stacked: Shaped[Array, "chunks length ..."]) -> Shaped[Array, "models ..."]:
        rows = stacked.reshape(devices, chunks * length, *stacked.shape[2:])
        whole = (chunks - 1) * length
        rows = jnp.concatenate([rows[:, :whole], rows[:, whole - share :]], axis=1)
        return rows.reshape(-1, *stacked.shape[2:])[: len(models)]

    return jax.tree.map(join, stack_chunks(function, models, *arrays))


def sum_chunks(
    function: Callable[..., Result],
    models: ModelClass,
    weights: Float[Array, " models"],
    *more: PyTree,
) -> Result:
    """Applies `function` to each chunk, and adds the results, which must be linear in `weights`."""
    if not is_large(models):
        return function(models, weights, *more)
    stacked = stack_weighted_chunks(function, models, weights, *more)
    return jax.tree.map(lambda terms: terms.sum(axis=0), stacked)


def stack_weighted_chunks(
    function: Callable[..., Result],
    models: ModelClass,
    weights: Float[Array, " models"],
    *more: PyTree,
) -> Result:
    """Returns `stack_chunks`, with each model's weight given to one chunk alone."""

    def once(
        fresh: Bool[Array, " models"],
        part: ModelClass,
        weights: Float[Array, " models"],
        *rest: PyTree,
    ) -> Result:
        return function(part, jnp.where(fresh, weights, 0), *rest)

    return _stack(once, models, weights, *more)


def stack_chunks(
    function: Callable[..., Result], models: ModelClass, *arrays: Shaped[Array, "models ..."]
) -> Result:
    """Returns each chunk's result along a new first axis. A model may be in two chunks."""
    return _stack(lambda _, *part: function(*part), models, *arrays)


def _layout(models: ModelClass) -> _Layout:
    size = len(models)
    if not is_large(models):
        return _Layout(1, size, 1, size)
    on_cpu = find_devices(None)[0].platform == "cpu"
    room = _CPU_CHUNK_BYTES if on_cpu else _ACCELERATOR_CHUNK_BYTES
    share = -(-size // model_shard_count())
    length = min(max(room * size // models.working_bytes(), 1), share)
    return _Layout(model_shard_count(), share, -(-share // length), length)


def _stack(function: Callable[..., Result], models: ModelClass, *arrays: PyTree) -> Result:
    """Stacks the chunks' results. `function` first gets a mask of the models not yet seen."""
    size, tree = len(models), (models, *arrays)
    devices, share, chunks, length = _layout(models)

    def over_share(leaves: list[Array]) -> Result:
        unpadded = share if devices == 1 else size - share * jax.lax.axis_index(MODEL_AXIS)

        @jax.checkpoint
        def one_chunk(start: Int[Array, ""]) -> Result:
            first = jnp.minimum(start, share - length)
            rows = first + jnp.arange(length, dtype=first.dtype)
            parts = (jax.lax.dynamic_slice_in_dim(leaf, first, length) for leaf in leaves)
            return function(
                (rows >= start) & (rows < unpadded), *map_unshared(lambda _: next(parts), tree)
            )

        return jax.lax.map(one_chunk, length * jnp.arange(chunks))

    leaves = [jnp.asarray(leaf) for leaf in unshared_leaves(tree)]
    if devices == 1:
        return over_share(leaves)
    spare, spread = (0, devices * share - size), PartitionSpec(MODEL_AXIS)
    leaves = [jnp.pad(leaf, [spare] + [(0, 0)] * (leaf.ndim - 1), "edge") for leaf in leaves]
    return jax.shard_map(over_share, in_specs=spread, out_specs=spread, check_vma=False)(leaves)
