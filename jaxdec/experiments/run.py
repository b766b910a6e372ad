"""`run`: a host loop over compiled stretches of rounds and groups of seeds."""

import math
import sys
import threading
import time
from collections.abc import Sequence
from os import PathLike
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike
from tqdm import tqdm

from jaxdec.core import checks
from jaxdec.core.batching import Plan, double_precision, find_device
from jaxdec.core.struct import map_unshared, unshared_leaves
from jaxdec.core.warnings import RuledOutWarning, warn, warn_if_unconverged
from jaxdec.experiments import rounds as compiled
from jaxdec.experiments import storage
from jaxdec.experiments.arguments import (
    aligned_truth,
    checked_learner,
    checked_prior,
    checked_record,
    checked_seeds,
    checked_truth,
    describe,
    named_parameters,
)
from jaxdec.experiments.environment import Environment
from jaxdec.experiments.estimates import final_estimates
from jaxdec.experiments.guarantee import Guarantee
from jaxdec.experiments.recorder import Recorder
from jaxdec.experiments.results import Runs
from jaxdec.learners.base import Learner
from jaxdec.models.arguments import checked_class
from jaxdec.models.base import ModelClass
from jaxdec.objectives.model_estimation import ModelEstimation

_LONGEST_STRETCH = 512
_NUMBERS_PER_STRETCH = 2**23
# Stretches last about this long, so that the bar moves and Ctrl-C is answered.
_STRETCH_SECONDS = 0.5


def run(
    learner: Learner,
    models: ModelClass,
    truth: ArrayLike | str | ModelClass | Environment | None,
    rounds: int,
    seeds: int | Sequence[int],
    prior: ArrayLike | None = None,
    record: Sequence[str] = (),
    record_every: int = 1,
    device: Any = None,
    out: str | PathLike[str] | None = None,
    *,
    progress: bool | None = None,
) -> Runs:
    """Run `learner` for every seed, and for every setting in the batch of its parameters.

    Args:
        truth: A model's number or name; one number for each seed; None, to draw one for each seed
            from the prior; a class of one model, which may lie outside `models`; or an
            `Environment`.
        seeds: A count n, for range(n), or a list.
        prior: The learner's initial weights [N]. Uniform by default.
        record: Extra fields to keep: "p" and "posterior".
        record_every: Keep only every k-th round, and the last.
        device: None for JAX's default, "cpu", "gpu" or a JAX device.
        out: A new or empty directory in which to store the result for `load`.
        progress: Whether to show a bar. By default, in a terminal or notebook, after two seconds.
    """
    models = checked_class("models", models)
    batch = checked_learner(learner)
    rounds = checks.integer("rounds", rounds, least=1)
    seed_list, weights = checked_seeds(seeds), checked_prior(prior, models)
    given, models = models, learner.decision_class(models)
    outside, indices = checked_truth(truth, given, weights, seed_list)
    if isinstance(outside, ModelClass):
        outside = aligned_truth(outside, models, learner)
    elif outside is not None:
        outside = outside.against(models)
    record = checked_record(record)
    every = checks.integer("record_every", record_every, least=1)
    device = find_device(device)
    if out is not None:
        storage.check_free("out", out)

    shape = (*batch, len(seed_list))
    checks.memory(f"{math.prod(shape):,} runs", 256 * math.prod(shape), "Lower seeds or the batch.")
    lanes = compiled.Lane(
        [np.broadcast_to(np.asarray(leaf)[..., None], shape) for leaf in unshared_leaves(learner)],
        np.broadcast_to(seed_list, shape),
        np.broadcast_to(0 if indices is None else indices, shape),
    )
    with double_precision(device):
        single = map_unshared(lambda leaf: np.asarray(leaf).flat[0], learner)
        prepared, context, lane_bytes = compiled.prepare(single, models, rounds)
        truths = prepared if outside is None else outside
        setup = jax.device_put(compiled.Setup(single, prepared, context, weights, truths))
        plan = Plan.choose(device, lane_bytes, warm=True)
        arrays = _play(plan, setup, lanes, rounds, record, every, progress)
        if isinstance(learner.goal, ModelEstimation):
            arrays |= final_estimates(prepared, arrays["output"], truths, lanes.truth)

    truth_prior = None if indices is None else weights[indices]
    guarantee = Guarantee.of(learner, models, truth_prior, arrays.pop("summed_upper", None))
    runs = Runs(
        **arrays,
        **learner.findings(context),
        seeds=seed_list,
        truth=indices,
        learner=describe(learner),
        parameters=named_parameters(learner, batch),
        model_names=models.model_names,
        policy_names=models.policy_names,
        policies=models.policy_list(),
        reward_class=getattr(learner.goal, "reward_class", None),
        reward_scale=models.reward_scale() if learner.goal.in_reward_units else 1,
        _guarantee=guarantee,
    )
    if out is not None:
        storage.save_runs(runs, out)
    _warn(runs)
    return runs


def _play(
    plan: Plan,
    setup: compiled.Setup,
    lanes: compiled.Lane,
    rounds: int,
    record: tuple[str, ...],
    every: int,
    progress: bool | None,
) -> dict[str, Any]:
    """The arrays of a `Runs`, with the lanes' shape as their leading axes."""
    shape, total = lanes.seed.shape, lanes.seed.size
    lanes = jax.tree.map(np.ravel, lanes)
    size, policies = setup.models.shape
    row = 8 + policies * ("p" in record) + size * ("posterior" in record)
    capacity = int(np.clip(_NUMBERS_PER_STRETCH // (plan.width * row), 1, _LONGEST_STRETCH))
    sample = jax.tree.map(lambda leaf: leaf[np.zeros(plan.width, int)], lanes)
    truths, start = compiled.begin.eval_shape(plan, setup, sample, 1)
    _, layout = compiled.advance.eval_shape(
        plan, record, capacity, setup, sample, truths, start, np.zeros(3, int)
    )
    if "posterior" in record and "posterior" not in layout:
        raise ValueError(f"record has 'posterior', but {type(setup.learner).__name__} keeps none.")
    recorder = Recorder(layout, total, rounds, every)
    checks.memory("The outputs", 8 * total * start.output.size / plan.width, "Lower seeds.")
    outputs = np.empty((total, *start.output.shape[1:]))
    lock, stretch = threading.Lock(), 4

    def work(members: np.ndarray, count: int, cancelled: threading.Event) -> None:
        nonlocal stretch
        group, rows = (
            jax.tree.map(lambda leaf: leaf[members], lanes),
            slice(members[0], members[-1] + 1),
        )
        (truths, carries), done = compiled.begin(plan, setup, group, count), 0
        while done < rounds and not cancelled.is_set():
            length, started = min(stretch, capacity, rounds - done), time.perf_counter()
            counts = np.array([count, done, length])
            carries, fields = compiled.advance(
                plan, record, capacity, setup, group, truths, carries, counts
            )
            fields = {name: np.asarray(field)[:count, :length] for name, field in fields.items()}
            stretch = 1 + int(length * _STRETCH_SECONDS / (time.perf_counter() - started))
            recorder.add(rows, done, fields)
            done += length
            with lock:
                bar.update(count * length)
        outputs[rows] = np.asarray(carries.output)[:count] / rounds

    delay, name = 2 if progress is None else 0, type(setup.learner).__name__
    watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    with tqdm(
        total=total * rounds,
        desc=name,
        unit=" rounds",
        unit_scale=True,
        delay=delay,
        leave=False,
        disable=not (watched if progress is None else progress),
    ) as bar:
        plan.for_each_group(total, work)
    recorder.blank_failures()
    outputs[recorder.failed_at >= 0] = np.nan
    arrays = recorder.arrays | {"output": outputs, "failed_at": recorder.failed_at}
    shaped = {name: array.reshape(shape + array.shape[1:]) for name, array in arrays.items()}
    return shaped | {"rounds": recorder.rounds}


def _warn(runs: Runs) -> None:
    failed = runs.failed_at >= 0
    if failed.any():
        first = tuple(np.argwhere(failed)[0])
        warn(
            f"{failed.sum()} of {failed.size} runs stopped, because every model ruled out what "
            f"they observed; seed {runs.seeds[first[-1]]} did at round {runs.failed_at[first]}. "
            "Their later rounds are NaN: see failed_at. Add a model that allows the observation.",
            RuledOutWarning,
        )
    played = runs.played >= 0
    warn_if_unconverged(runs.converged[played], runs.duality_gap[played])
