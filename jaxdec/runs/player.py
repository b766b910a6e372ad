"""Playing a job's tasks, in groups, through an engine."""

import threading
from collections.abc import Callable
from functools import partial

import numpy as np

from jaxdec.core import checks
from jaxdec.core.batching import task_layout, tree_bytes
from jaxdec.core.resources import Resources
from jaxdec.results.estimates import final_estimates
from jaxdec.results.recorder import FinalFields, Recorder
from jaxdec.rounds.simulation import Saved, begin
from jaxdec.runs.engine import Group, take
from jaxdec.runs.job import RECORDING_REMEDY, Job
from jaxdec.runs.planning import plan_engine
from jaxdec.storage.journal import Journal


class Player:
    """Prepares a job, and plays its tasks into `recorder`. Use it within `resources.in_use()`.

    Attributes:
        state_layout: The shape and dtype of each array that a task needs in order to resume.
        probe: Returns the job's `Probe`, given the arguments that hold code of the user's.
    """

    def __init__(self, job: Job, resources: Resources) -> None:
        self._job, self._tasks, learner = job, job.tasks(), job.learner
        models, self.context, footprint = job.problem.prepare(job.models, job.rounds, resources)
        self.probe = partial(job.probe, models, self.context)
        plain, task = resources.place(job.simulation(models, self.context)), take(self._tasks, 0)
        self.engine = plan_engine(plain, task, job.record, footprint, resources, job.problem.stream)
        self._beginning = self.engine.usual.plan.for_brief_work(footprint)
        self.setup = self.engine.usual.simulation.setup
        _, carry = task_layout(begin, self.engine.usual.simulation, task)
        columns = self.engine.columns(task)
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
        if carry.tally is not None:
            final["tally"] = (carry.tally.shape, float)
        results = len(job) * Recorder.task_bytes(columns, final, job.rounds, job.every)
        what = f"Recording {-(-job.rounds // job.every):,} rounds of {len(job):,} runs"
        working = sum(footprint) + tree_bytes(carry.extras) if resources.on_cpu else 0
        checks.memory(what, working + results, RECORDING_REMEDY, held_by="host")
        self.recorder = Recorder(columns, final, len(job), job.rounds, job.every)
        self.state_layout = Saved(np.zeros((), np.int64), carry)
        self._lock = threading.Lock()

    def play(
        self, tasks: np.ndarray, journal: Journal | None, report: Callable[[int], object]
    ) -> None:
        """Finish `tasks`, telling `report` how many rounds each segment played."""
        engine, work = self.engine, partial(self._play_group, journal, report)
        try:
            engine.usual.plan.for_each_group(tasks, work, engine.group_size(len(tasks)))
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
        recorder, rounds, simulation = self.recorder, self._job.rounds, self.engine.usual.simulation
        tasks = take(self._tasks, members)
        worlds, carries = self._beginning.map(begin, simulation, tasks)
        saved = Saved(np.zeros(len(members), np.int64), carries)
        if journal is not None:
            with self._lock:
                journal.resume(members, saved)
        self.engine.play(
            Group(members, tasks, worlds, saved, recorder, report, cancelled, journal, self._lock)
        )
        if (recorder.done[members] < rounds).any():
            return
        final = {"output": carries.output / rounds}
        if "estimate" in recorder.arrays:
            models, truths = simulation.setup.models, simulation.numbered_truths
            final |= final_estimates(models, final["output"], truths, tasks.truth)
        if carries.misfit is not None:
            final["misfit_at"] = carries.misfit.rejected_at
        if carries.tally is not None:
            final["tally"] = carries.tally
        with self._lock:
            recorder.finish(members, final)
