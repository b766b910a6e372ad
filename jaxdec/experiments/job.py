"""One learner's runs on one class: the validated arguments, and what follows from them alone."""

import dataclasses
import math
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter

import jax
import numpy as np
from jaxtyping import Float, PyTree
from numpy.typing import ArrayLike

from jaxdec.complexity.coverage import coverage
from jaxdec.core import checks
from jaxdec.core.labels import in_order
from jaxdec.core.struct import unshared_leaves
from jaxdec.experiments import rounds as compiled
from jaxdec.experiments.arguments import (
    Match,
    checked_learner,
    checked_record,
    checked_seeds,
    describe,
    first_setting,
    named_parameters,
)
from jaxdec.experiments.field.deployment import Deployment
from jaxdec.experiments.misfit import may_lie_outside
from jaxdec.experiments.results.guarantee import Guarantee
from jaxdec.experiments.results.recorder import recorded_rounds
from jaxdec.experiments.results.runs import Seeds
from jaxdec.experiments.storage.probe import Probe
from jaxdec.experiments.storage.recognition import Recogniser
from jaxdec.experiments.truths.arguments import Outsider, aligned_truth, checked_truth
from jaxdec.experiments.truths.environment import Environment
from jaxdec.learners.base import Learner
from jaxdec.models.base import ModelClass
from jaxdec.models.continuous.base import ContinuousClass
from jaxdec.models.sampling_error import value_standard_error
from jaxdec.models.streams.base import Stream

RECORDING_REMEDY = "Raise record_every, or lower seeds, rounds or what is in record."
_LEAST_BYTES_FOR_A_RUN = 256
_LEAST_BYTES_FOR_A_ROUND = 32
# A probe has an episode for each setting of the learner, within these limits.
_EPISODES = (4, 16)


@dataclass(frozen=True)
class Job:
    """The validated arguments of `run`.

    A lane is one seed at one setting in `batch`. Lanes are numbered with the seed innermost.

    Attributes:
        playing: `learner`, or what plays a continuous class or a stream in its place.
        models: The learner's decision class, or the stand-in for `continuous`.
        outside: The truth, if it is not one of `models`.
        tests_class: Whether the truth may lie outside the class, so that the class is tested.
        every: Every so many rounds are recorded.
        arguments: As the user gave them, but for the seeds. They identify the experiment.
    """

    learner: Learner
    playing: Learner
    batch: tuple[int, ...]
    models: ModelClass
    continuous: ContinuousClass | None
    outside: Outsider | None
    tests_class: bool
    seeds: Seeds
    prior: Float[np.ndarray, " models"]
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
        match = Match.checked(learner, models, prior)
        deployment = Deployment.checked(match, batch, delay, floor)
        rounds = checks.integer("rounds", rounds, least=1)
        numbers, weights = checked_seeds(seeds), match.prior
        record, every = (
            checked_record(record),
            checks.integer("record_every", record_every, least=1),
        )
        models = match.learner.decision_class(match.models)
        if match.continuous is not None:
            truth = in_order("truth", truth, "parameters", match.continuous.parameter_names())
        outside, indices = checked_truth(truth, match, numbers)
        truth = truth if match.stream is None else None
        if indices is not None and truth is not None:
            truth = "one for each seed" if np.ndim(np.asarray(truth)) else indices[0]
        arguments: dict[str, object] = {
            "learner": learner,
            "models": match.given_models,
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
        chosen = Seeds(numbers, indices, None if indices is None else weights[indices])
        return cls(
            learner=learner,
            playing=match.learner,
            batch=settings,
            models=models,
            continuous=match.continuous,
            outside=outside,
            tests_class=may_lie_outside(truth),
            seeds=chosen,
            prior=weights,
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

    def probe(self, models: ModelClass, context: PyTree, code: frozenset[str]) -> Probe:
        """Returns a few episodes of this job, which do not depend on its seeds.

        `models` and `context` are as prepared, and `code` names the arguments that hold any.
        """
        settings = math.prod(self.batch)
        count = int(np.clip(settings, *_EPISODES))
        truths, given = None, self.arguments["truth"]
        if self.seeds.truths is not None:
            truths = np.linspace(0, len(models) - 1, count).astype(np.int64)
            truths[0] = given if isinstance(given, np.integer) else 0
        job = dataclasses.replace(self, seeds=Seeds(np.arange(count), truths, None))
        chosen = np.linspace(0, settings - 1, count).round().astype(int) * count + np.arange(count)
        every = job.lanes()
        lanes = [jax.tree.map(itemgetter(lane), every) for lane in chosen]
        shared = first_setting(self.playing), models, context, self.prior, job.outside_truths()
        return Probe(code, compiled.Setup(*shared, self.continuous), lanes, self.rounds)

    def share(self, shard: tuple[int, int]) -> "Job":
        """This job for every N-th seed."""
        return dataclasses.replace(self, seeds=self.seeds.take(slice(shard[0], None, shard[1])))

    def require_room(self) -> None:
        """Refuse what is sure not to fit, without preparing anything."""
        kept = -(-self.rounds // self.every)
        checks.memory(
            f"Recording {kept:,} rounds of {len(self):,} runs",
            len(self) * (_LEAST_BYTES_FOR_A_RUN + _LEAST_BYTES_FOR_A_ROUND * kept),
            RECORDING_REMEDY,
        )
        if not self.playing.prepares_outside_jax:
            compiled.planned_footprint(first_setting(self.playing), self.models, self.rounds)

    def outside_truths(self) -> ModelClass | Environment | Stream | None:
        """Returns the truths that `lanes` numbers. A continuous class draws one for each seed."""
        if not isinstance(self.outside, ContinuousClass):
            return self.outside
        return aligned_truth(self.outside.truths(self.seeds.numbers), self.models, self.learner)

    def lanes(self) -> compiled.Lane:
        shape, truths = (*self.batch, len(self.seeds.numbers)), self.seeds.truths
        if isinstance(self.outside, ContinuousClass):
            truths = np.arange(shape[-1])

        def flat(values: ArrayLike) -> np.ndarray:
            return np.broadcast_to(values, shape).ravel()

        return compiled.Lane(
            [flat(np.asarray(leaf)[..., None]) for leaf in unshared_leaves(self.learner)],
            flat(self.seeds.numbers),
            flat(0 if truths is None else truths),
        )

    def common_fields(self, context: PyTree) -> dict[str, object]:
        """The fields of `Runs` that do not depend on the seeds."""
        learner, models = self.learner, self.models
        is_listed = self.continuous is None or self.continuous.fixed_policies
        covers = coverage(models) if self.continuous is None else "whole class"
        covers = "each context" if isinstance(self.outside, Stream) else covers
        found = {"covers": covers} | self.playing.findings(context)
        return found | {
            "learner": describe(learner),
            "parameters": named_parameters(learner, self.batch),
            "rounds": recorded_rounds(self.rounds, self.every),
            "model_names": models.model_names,
            "policy_names": models.policy_names,
            "policies": models.policy_list() if is_listed else None,
            "reward_class": learner.goal.planning_rewards(),
            "reward_scale": models.reward_scale() if learner.goal.in_reward_units else 1,
            "value_standard_error": value_standard_error(models),
            "_guarantee": Guarantee.of(self.playing, models)
            if (obstacle := self.deployment.guarantee_obstacle()) is None
            else Guarantee(obstacle=obstacle),
        }
