"""Playing a job's lanes, in groups, through an engine."""

import threading
from collections.abc import Callable
from functools import partial

import numpy as np

from jaxdec.core import checks
from jaxdec.core.batching import lane_layout, tree_bytes
from jaxdec.core.resources import Resources
from jaxdec.experiments import misfit
from jaxdec.experiments import rounds as compiled
from jaxdec.experiments.arguments import first_setting
from jaxdec.experiments.engines.base import Group, take
from jaxdec.experiments.engines.choice import choose_engine
from jaxdec.experiments.job import RECORDING_REMEDY, Job
from jaxdec.experiments.results.estimates import final_estimates
from jaxdec.experiments.results.recorder import FinalFields, Recorder
from jaxdec.experiments.storage.journal import Journal
from jaxdec.models.base import ModelClass
from jaxdec.models.misfit.base import MisfitState


class Player:
    """Prepares a job, and plays its lanes into `recorder`. Use it within `resources.in_use()`.

    Attributes:
        state_layout: The shape and dtype of each array that a lane needs in order to resume.
        probe: Returns the job's `Probe`, given the arguments that hold code of the user's.
    """

    def __init__(self, job: Job, resources: Resources) -> None:
        self._job, self._lanes, learner = job, job.lanes(), first_setting(job.playing)
        models, self.context, footprint = compiled.prepare(
            learner, job.models, job.rounds, resources
        )
        self.probe = partial(job.probe, models, self.context)
        shared = learner, models, self.context, job.prior, job.outside_truths(), job.continuous
        test = misfit.choose_test(models, job.continuous) if job.tests_class else None
        setup = resources.place(compiled.Setup(*shared, test, job.deployment))
        lane = take(self._lanes, 0)
        self.engine = choose_engine(setup, lane, job.record, footprint, resources)
        _, carry = lane_layout(compiled.begin, self.engine.setup, lane)
        columns = self.engine.columns(lane)
        if "posterior" in job.record and "posterior" not in [name for name, *_ in columns]:
            keeper = type(learner).__name__ if job.continuous is None else "a continuous class"
            raise ValueError(f"record has 'posterior', but {keeper} keeps none.")
        if "reward" in job.record and "reward" not in [name for name, *_ in columns]:
            raise ValueError("record has 'reward', but this class's rounds show none.")
        final: FinalFields = {"output": (carry.output.shape, float)}
        if learner.goal.outputs_model_weights:
            final["estimate"] = ((), np.int64)
            final |= {"estimate_error": ((), float)} if isinstance(setup.truths, ModelClass) else {}
        if test is not None:
            final["misfit_at"] = ((), np.int64)
        results = len(job) * Recorder.lane_bytes(columns, final, job.rounds, job.every)
        what = f"Recording {-(-job.rounds // job.every):,} rounds of {len(job):,} runs"
        checks.memory(what, sum(footprint) + tree_bytes(carry.extras) + results, RECORDING_REMEDY)
        self.recorder = Recorder(columns, final, len(job), job.rounds, job.every)
        self.state_layout = compiled.Saved(np.zeros((), np.int64), carry)
        self._lock = threading.Lock()

    def first_misfit_state(self) -> MisfitState | None:
        """Returns the state from which a lane's test starts, if the class is tested."""
        setup = self.engine.setup
        return misfit.first_state(setup.misfit_test, setup.models)

    def play(
        self, lanes: np.ndarray, journal: Journal | None, report: Callable[[int], object]
    ) -> None:
        """Finish `lanes`, telling `report` how many rounds each stretch played."""
        engine, work = self.engine, partial(self._play_group, journal, report)
        try:
            engine.plan.for_each_group(lanes, work, engine.group_size(len(lanes)))
        finally:
            if journal is not None:
                with self._lock:
                    journal.save()

    def _play_group(
        self,
        journal: Journal | None,
        report: Callable[[int], object],
        members: np.ndarray,
        cancelled: threading.Event,
    ) -> None:
        recorder, rounds, setup = self.recorder, self._job.rounds, self.engine.setup
        lanes = take(self._lanes, members)
        truths, carries = self.engine.plan.map(compiled.begin, setup, lanes)
        saved = compiled.Saved(np.zeros(len(members), np.int64), carries)
        if journal is not None:
            with self._lock:
                journal.resume(members, saved)
        self.engine.play(
            Group(members, lanes, truths, saved, recorder, report, cancelled, journal, self._lock)
        )
        if (recorder.done[members] < rounds).any():
            return
        final = {"output": carries.output / rounds}
        if "estimate" in recorder.arrays:
            truths = setup.truths if isinstance(setup.truths, ModelClass) else None
            final |= final_estimates(setup.models, final["output"], truths, lanes.truth)
        if carries.misfit is not None:
            final["misfit_at"] = carries.misfit.rejected_at
        with self._lock:
            recorder.finish(members, final)
