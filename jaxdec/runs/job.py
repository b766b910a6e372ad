"""One learner's runs on one class: the validated arguments, and what follows from them alone."""

import dataclasses
import math
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter

import jax
import numpy as np
from jaxtyping import PyTree
from numpy.typing import ArrayLike

from jaxdec.core import checks
from jaxdec.core.struct import unshared_leaves
from jaxdec.core.user_code import revision_of
from jaxdec.learners.base import Learner
from jaxdec.models.base import ModelClass
from jaxdec.models.continuous.base import ContinuousClass
from jaxdec.models.coverage import value_standard_error
from jaxdec.models.plausible.base import Certifier, NoCertifier, Tally
from jaxdec.results.guarantee import Guarantee
from jaxdec.results.recorder import recorded_rounds
from jaxdec.results.runs import Seeds
from jaxdec.rounds.adversaries import Adversary
from jaxdec.rounds.arguments import (
    checked_learner,
    checked_record,
    checked_seeds,
    describe,
    named_parameters,
)
from jaxdec.rounds.deployment import Deployment
from jaxdec.rounds.environment import Environment
from jaxdec.rounds.problem import Outsider, Problem, aligned_truth, bind
from jaxdec.rounds.simulation import Simulation, Task
from jaxdec.storage.probe import Probe
from jaxdec.storage.recognition import Recogniser

RECORDING_REMEDY = "Raise record_every, or lower seeds, rounds or what is in record."
# Fewer tasks at once would save next to nothing on a card.
NARROWEST = 16
_MIN_BYTES_FOR_A_RUN = 256
_MIN_BYTES_FOR_A_ROUND = 32
# A probe has an episode for each setting of the learner, within these limits.
_EPISODES = (4, 16)


@dataclass(frozen=True)
class Job:
    """The validated arguments of `run`.

    A task is one seed at one setting in `batch`. Tasks are numbered with the seed innermost.

    Attributes:
        problem: What it plays.
        models: The problem's decision class.
        outside: The truth, if it is not one of `models`.
        tests_class: Whether the truth may lie outside the class, so that the class is tested.
        every: Every so many rounds are recorded.
        arguments: As the user gave them, but for the seeds. They identify the experiment.
    """

    learner: Learner
    problem: Problem
    batch: tuple[int, ...]
    models: ModelClass
    outside: Outsider | None
    tests_class: bool
    seeds: Seeds
    rounds: int
    record: tuple[str, ...]
    every: int
    deployment: Deployment
    arguments: dict[str, object]

    @classmethod
    def checked(
        cls,
        learner: Learner,
        models: object,
        truth: PyTree,
        rounds: object,
        seeds: object,
        prior: object,
        record: object,
        record_every: object,
        batch: object = 1,
        delay: object = 0,
        floor: object = 0,
    ) -> "Job":
        settings = checked_learner(learner)
        problem = bind(learner, models, prior)
        models, weights = problem.decision_class(), problem.prior
        deployment = problem.checked_deployment(models.shape[1], batch, delay, floor)
        rounds, numbers = checks.integer("rounds", rounds, least=1), checked_seeds(seeds)
        record = checked_record(record)
        every = checks.integer("record_every", record_every, least=1)
        outside, indices, truth = problem.checked_truth(truth, numbers)
        arguments: dict[str, object] = {
            "learner": learner,
            "models": problem.given,
            "truth": truth,
            "prior": None
            if prior is None or (isinstance(prior, str) and prior == "uniform")
            else weights,
            "rounds": rounds,
            "record": record,
            "record_every": every,
        }
        # Stored experiments from before these arguments lack them.
        arguments |= {name: x for name, x in deployment.arguments().items() if x is not None}
        if isinstance(outside, ModelClass):
            outside = aligned_truth(outside, models, learner)
        elif isinstance(outside, Environment):
            outside = outside.against(models)
        truth_priors = None if indices is None else learner.first_weights(weights)[indices]
        return cls(
            learner=learner,
            problem=problem,
            batch=settings,
            models=models,
            outside=outside,
            # An adversary plays a hybrid class's own transitions and rewards.
            tests_class=isinstance(truth, Outsider) and not isinstance(truth, Adversary),
            seeds=Seeds(numbers, indices, truth_priors),
            rounds=rounds,
            record=record,
            every=every,
            deployment=deployment,
            arguments=arguments,
        )

    def __len__(self) -> int:
        return math.prod(self.batch) * len(self.seeds.numbers)

    @cached_property
    def recogniser(self) -> Recogniser:
        return Recogniser(self.arguments)

    @cached_property
    def certifier(self) -> tuple[Certifier, Tally | None]:
        """What bounds the regret from the data, and what the rounds keep for it."""
        truth = self.arguments["truth"]
        if isinstance(truth, Outsider) and not self.problem.contains(truth):
            obstacle = (
                "it needs a truth in the class, and this one may lie outside. If it is one of the "
                "class's, pass its number or its parameters as truth"
            )
            return NoCertifier(obstacle), None
        return self.problem.certifier(self.models)

    def simulation(self, models: ModelClass, context: PyTree) -> Simulation:
        """Returns what the tasks share, given the class and the context as they were prepared."""
        problem, truths = self.problem, self.outside
        if isinstance(truths, ContinuousClass):  # it draws one for each seed
            truths = aligned_truth(truths.truths(self.seeds.numbers), self.models, self.learner)
        # A truth from within the class never shows what it forbids.
        setup = problem.setup(
            models,
            context,
            self.deployment,
            self.certifier[1],
            is_tested=self.tests_class,
            may_forbid=truths is not None,
        )
        return Simulation.of(setup, problem.prior, truths)

    def probe(
        self, models: ModelClass, context: PyTree, learner: Learner, code: frozenset[str]
    ) -> Probe:
        """Returns a few episodes of this job, which do not depend on its seeds.

        `models` and `context` are as prepared, and `code` names the arguments that hold any.
        `learner` is the job's own, perhaps with fewer settings.
        """
        settings = math.prod(batch := checked_learner(learner))
        count = int(np.clip(settings, *_EPISODES))
        truths, given = None, self.arguments["truth"]
        if self.seeds.truths is not None:
            truths = np.linspace(0, len(models) - 1, count).astype(np.int64)
            truths[0] = given if isinstance(given, np.integer) else 0
        seeds = Seeds(np.arange(count), truths, None)
        job = dataclasses.replace(self, seeds=seeds, tests_class=False, deployment=Deployment())
        job = dataclasses.replace(job, learner=learner, batch=batch)
        chosen = np.linspace(0, settings - 1, count).round().astype(int) * count + np.arange(count)
        every = job.tasks()
        tasks = [jax.tree.map(itemgetter(task), every) for task in chosen]
        simulation = job.simulation(models, context)
        return Probe(code, simulation, self.problem.is_finite, tasks, self.rounds)

    def share(self, shard: tuple[int, int]) -> "Job":
        """This job for every N-th seed."""
        return dataclasses.replace(self, seeds=self.seeds.take(slice(shard[0], None, shard[1])))

    def width(self, jobs: int) -> int:
        """Returns the most tasks worth playing at once, if so many jobs share out the seeds."""
        tasks = math.prod(self.batch) * -(-len(self.seeds.numbers) // jobs)
        return max(1 << (tasks - 1).bit_length(), NARROWEST)

    def require_room(self) -> None:
        """Refuse what is sure not to fit, without preparing anything."""
        kept = -(-self.rounds // self.every)
        checks.memory(
            f"Recording {kept:,} rounds of {len(self):,} runs",
            len(self) * (_MIN_BYTES_FOR_A_RUN + _MIN_BYTES_FOR_A_ROUND * kept),
            RECORDING_REMEDY,
            held_by="host",
        )
        if not self.problem.learner.prepares_outside_jax:
            self.problem.planned_footprint(self.models, self.rounds)

    def tasks(self) -> Task:
        shape, truths = (*self.batch, len(self.seeds.numbers)), self.seeds.truths
        if isinstance(self.outside, ContinuousClass):
            truths = np.arange(shape[-1])

        def flat(values: ArrayLike) -> np.ndarray:
            return np.broadcast_to(values, shape).ravel()

        return Task(
            [flat(np.asarray(leaf)[..., None]) for leaf in unshared_leaves(self.learner)],
            flat(self.seeds.numbers),
            flat(0 if truths is None else truths),
        )

    def common_fields(self, context: PyTree) -> dict[str, object]:
        """The fields of `Runs` that do not depend on the seeds."""
        learner, models = self.learner, self.models
        playing, is_listed = self.problem.learner, self.problem.has_fixed_policies
        found = {"covers": self.problem.covers(models)} | playing.findings(context)
        # The user's code may have changed by the time that a certificate is asked for.
        certifier = self.certifier[0].stored() if revision_of(models) else self.certifier[0]
        return found | {
            "_certifier": certifier,
            "learner": describe(learner),
            "parameters": named_parameters(learner, self.batch),
            "rounds": recorded_rounds(self.rounds, self.every),
            "model_names": models.model_names,
            "policy_names": models.policy_names,
            "policies": models.policy_list() if is_listed else None,
            "reward_class": learner.goal.planning_rewards(),
            "reward_scale": models.reward_scale() if learner.goal.in_reward_units else 1,
            "value_standard_error": value_standard_error(models),
            "_guarantee": Guarantee.of(playing, models)
            if (obstacle := self.deployment.guarantee_obstacle()) is None
            else Guarantee(obstacle=obstacle),
        }
