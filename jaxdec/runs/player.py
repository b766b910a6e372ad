"""Playing a job's lanes, in groups, through an engine."""

import threading
from collections.abc import Callable
from functools import partial

import numpy as np

from jaxdec.core import checks
from jaxdec.core.batching import lane_layout, tree_bytes
from jaxdec.core.resources import Resources
from jaxdec.results.estimates import final_estimates
from jaxdec.results.recorder import FinalFields, Recorder
from jaxdec.rounds.simulation import Saved, begin
from jaxdec.runs.engine import Group
from jaxdec.runs.job import RECORDING_REMEDY, Job
from jaxdec.runs.planning import plan_engine
from jaxdec.runs.pools import take
from jaxdec.storage.journal import Journal


class Player:
    """Prepares a job, and plays its lanes into `recorder`. Use it within `resources.in_use()`.

    Attributes:
        state_layout: The shape and dtype of each array that a lane needs in order to resume.
        probe: Returns the job's `Probe`, given the arguments that hold code of the user's.
    """

    def __init__(self, job: Job, resources: Resources) -> None:
        self._job, self._lanes, learner = job, job.lanes(), job.learner
        models, self.context, footprint = job.problem.prepare(job.models, job.rounds, resources)
        self.probe = partial(job.probe, models, self.context)
        plain, lane = resources.place(job.simulation(models, self.context)), take(self._lanes, 0)
        self.engine = plan_engine(plain, lane, job.record, footprint, resources, job.problem.stream)
        self.setup = self.engine.usual.simulation.setup
        _, carry = lane_layout(begin, self.engine.usual.simulation, lane)
        columns = self.engine.columns(lane)
        if "posterior" in job.record and "posterior" not in [name for name, *_ in columns]:
            keeper = (
                type(learner).__name__
                if job.problem.is_finite
                else "a continuous class or a stream"
            )
            raise ValueError(f"record has 'posterior', but {keeper} keeps none.")
        if "reward" in job.record and "reward" not in [name for name, *_ in columns]:
            raise ValueError("record has 'reward', but this class's rounds show none.")
        final: FinalFields = {"output": (carry.output.shape, float)}
        if learner.goal.outputs_model_weights:
            final["estimate"] = ((), np.int64)
            final |= {"estimate_error": ((), float)} if plain.world is None else {}
        if self.setup.test is not None:
            final["misfit_at"] = ((), np.int64)
        results = len(job) * Recorder.lane_bytes(columns, final, job.rounds, job.every)
        what = f"Recording {-(-job.rounds // job.every):,} rounds of {len(job):,} runs"
        checks.memory(what, sum(footprint) + tree_bytes(carry.extras) + results, RECORDING_REMEDY)
        self.recorder = Recorder(columns, final, len(job), job.rounds, job.every)
        self.state_layout = Saved(np.zeros((), np.int64), carry)
        self._lock = threading.Lock()

    def play(
        self, lanes: np.ndarray, journal: Journal | None, report: Callable[[int], object]
    ) -> None:
        """Finish `lanes`, telling `report` how many rounds each stretch played."""
        engine, work = self.engine, partial(self._play_group, journal, report)
        try:
            engine.usual.plan.for_each_group(lanes, work, engine.group_size(len(lanes)))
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
        recorder, rounds, (_, simulation, plan) = self.recorder, self._job.rounds, self.engine.usual
        lanes = take(self._lanes, members)
        worlds, carries = plan.map(begin, simulation, lanes)
        saved = Saved(np.zeros(len(members), np.int64), carries)
        if journal is not None:
            with self._lock:
                journal.resume(members, saved)
        self.engine.play(
            Group(members, lanes, worlds, saved, recorder, report, cancelled, journal, self._lock)
        )
        if (recorder.done[members] < rounds).any():
            return
        final = {"output": carries.output / rounds}
        if "estimate" in recorder.arrays:
            models, truths = simulation.setup.models, simulation.numbered_truths
            final |= final_estimates(models, final["output"], truths, lanes.truth)
        if carries.misfit is not None:
            final["misfit_at"] = carries.misfit.rejected_at
        with self._lock:
            recorder.finish(members, final)
