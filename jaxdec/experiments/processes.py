"""What the processes of `jax.distributed` tell each other. Each plays its own lanes alone."""

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather

from jaxdec.experiments.job import Job
from jaxdec.experiments.recorder import Recorder
from jaxdec.experiments.storage.fingerprint import fingerprint


def require_same_job(job: Job) -> None:
    digest = fingerprint([job.identity(), job.seeds.numbers, job.seeds.truths])
    digests = process_allgather(np.frombuffer(digest.encode(), np.uint8))
    if (digests != digests[0]).any():
        raise ValueError(
            "The processes called run with different arguments. Give each the same class, learner "
            "and seeds; they share out the work themselves."
        )


def own_lanes(lanes: int, processes: int) -> np.ndarray:
    return np.arange(jax.process_index() if processes > 1 else 0, lanes, processes)


def exchange(recorder: Recorder, processes: int) -> None:
    """Fill in the lanes that the other processes played."""
    lanes = len(recorder.done)
    own = np.minimum(jax.process_index() + np.arange(0, lanes, processes), lanes - 1)
    for _, values in sorted(recorder.arrays.items()):
        gathered = process_allgather(values[own]).swapaxes(0, 1)
        values[:] = gathered.reshape(-1, *values.shape[1:])[:lanes]
