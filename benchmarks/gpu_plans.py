"""Each recommended learner on each kind of class, compiled for an H100 as a run would plan it.

It needs `jax[cuda13]`, and no card. These are estimates: nothing is run.
"""

from dataclasses import dataclass, replace
from functools import partial

import jax
import numpy as np

import jaxdec as jd
from benchmarks.gpu_compiler import H100, compiled
from benchmarks.workloads import WORKLOADS, random_mdps
from jaxdec.core.resources import Resources
from jaxdec.rounds.simulation import Task
from jaxdec.runs.engine import Call, take
from jaxdec.runs.job import Job
from jaxdec.runs.planning import plan_engine
from jaxdec.runs.segment import Schedule, Slot

# Tempering particles, and adding exact rows to a large class of MDPs, have no fixed length.
MAY_RETURN = ("Particles, 20 x 4", "RiverSwims, 10,000")


@dataclass(frozen=True)
class Card:
    """What the plan asks of a device."""

    platform = "gpu"

    def memory_stats(self) -> dict[str, int]:
        return {"bytes_limit": int(0.75 * H100["device_memory_size"])}


class OnACard(Resources):
    """Plans for the card, and leaves the arrays on the CPU."""

    def place(self, tree):
        return tree


class Normal:
    def sample(self, key):
        return jax.random.normal(key, (4,))

    def log_prob(self, theta):
        return -theta @ theta / 2


def drawn_round(key):
    features = jax.random.normal(key, (5, 16))
    return features, jax.nn.sigmoid(features.sum(axis=1))


def planned_call(learner, models) -> tuple[Call, Task]:
    cpu = Resources.checked()
    card = OnACard(**vars(replace(cpu, devices=(Card(),))))
    job = Job.checked(learner, models, None, 1000, 1, None, (), 100)
    prepared, context, footprint = job.problem.prepare(job.models, job.rounds, cpu)
    plain, task = job.simulation(prepared, context), take(job.tasks(), 0)
    return plan_engine(plain, task, job.record, footprint, card, job.problem.stream).usual, task


def compiled_call(call: Call, slot: Slot) -> jax.stages.Compiled:
    tasks = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct((call.plan.width, *leaf.shape), leaf.dtype),
        (slot, np.int64(0), np.int64(0)),
    )
    shared = call.simulation, Schedule(np.int64(100), np.int64(call.segment.capacity))
    return compiled(
        lambda shared, tasks: jax.vmap(partial(call.segment, shared))(tasks), shared, tasks
    )


def used_bytes(program: jax.stages.Compiled) -> int:
    found = program.memory_analysis()
    return found.argument_size_in_bytes + found.output_size_in_bytes + found.temp_size_in_bytes


def cases() -> dict[tuple[str, str], tuple]:
    """By class and learner: the learner, and what builds the class."""
    rng, models, learners = np.random.default_rng(0), jd.models, jd.learners
    features, table = rng.normal(size=(20, 4)), rng.normal(size=(2000, 16))
    bandits = {
        "small": WORKLOADS["small"],
        "linear": WORKLOADS["linear"],
        "revealing": models.revealing_bandit,
        "Gaussian arms, 256 x 16": lambda: models.gaussian_bandit(rng.uniform(size=(256, 16)), 1),
        "Random MDPs, 32": partial(random_mdps, 32),
        "RiverSwim, 200 steps": partial(models.river_swim, 4, states=3, horizon=200),
        "RiverSwims, 10,000": partial(models.river_swim, 10_000),
        "Beta prior, 10 arms": lambda: models.beta_bernoulli(np.ones(10), np.ones(10)),
        "Linear prior, 20 x 4": partial(
            models.linear_gaussian, features, np.zeros(4), np.eye(4), 1
        ),
        "Particles, 20 x 4": lambda: models.from_prior(
            Normal(), lambda theta: jax.nn.sigmoid(features @ theta)
        ),
    }
    mdps = {
        "Unknown MDP, 6 x 2 x 20": partial(models.unknown_mdp, 6, 2, 20),
        "Dirichlet MDP, 6 x 2 x 20": lambda: models.dirichlet_mdp(
            np.ones((6, 2, 6)), np.eye(6)[0], rng.uniform(size=(6, 2)) / 20, horizon=20
        ),
    }
    streams = {
        "Labelled rows, 16 features": lambda: models.classification(table, table[:, :5].argmax(1)),
        "Drawn contexts, 5 arms x 16": lambda: models.function_stream(drawn_round),
    }
    recommended = {"TiltedE2D": bandits, "TabularE2D": mdps, "SquareCB": streams}
    return {
        (title, name): (getattr(learners, name)(), build)
        for own, classes in recommended.items()
        for title, build in classes.items()
        for name in (own, "ThompsonSampling")
    }
