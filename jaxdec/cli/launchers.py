"""`--distributed`: each process that srun or mpirun starts plays a shard, on a card of its own.

They share nothing but the directory, so one that dies takes no other's work with it.
"""

import os

from jax._src.clusters import ClusterEnv

_START_SECONDS = 300


def launched_shard(shard: tuple[int, int]) -> tuple[int, int]:
    """Returns this process's part of `shard`, and hides other cards. JAX must not have started."""
    _, count, rank, on_node = ClusterEnv.auto_detect_unset_distributed_params(
        "unused", None, None, None, None, _START_SECONDS
    )
    if count is None or rank is None:
        raise ValueError(
            "--distributed is given, but no launcher started this process. Start it with srun or "
            "mpirun, or use --shard."
        )
    if on_node:
        # With --gpus-per-task, each sees its own cards alone, and otherwise all of its node's.
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", str(on_node[0])).split(",")
        os.environ["CUDA_VISIBLE_DEVICES"] = visible[on_node[0] % len(visible)]
    return shard[0] + shard[1] * rank, shard[1] * count
