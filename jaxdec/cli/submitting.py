"""`jaxdec submit`: sending a sweep's unfinished shards to Slurm, and reporting on them."""

import hashlib
import shutil
import sys
import time
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from filelock import FileLock

from jaxdec.cli.experiment import read_sweep
from jaxdec.cli.files import parsed_toml
from jaxdec.cli.options import Submit
from jaxdec.cli.output import paragraph
from jaxdec.cli.running import show_results
from jaxdec.cli.slurm import ShardJob, in_queue
from jaxdec.core import checks
from jaxdec.core.batching import MAX_ACCELERATOR_TASKS
from jaxdec.core.progress import progress_bar
from jaxdec.core.text import printable
from jaxdec.runs.job import NARROWEST
from jaxdec.runs.sweep import Cell, rounds_left
from jaxdec.storage import directories, files

# Slurm warns a job so long before its time limit, or a third of a shorter one.
_SECONDS_TO_SAVE = 120
# The pause between two looks at the queue grows from the first to the second.
_PAUSES = (1, 30)
_MAX_FAILURES_SHOWN = 10
_LEAST_MEMORY = 1e9


@dataclass
class _Jobs:
    """A sweep's latest job for each shard, as recorded in `folder` beside the jobs' logs."""

    folder: Path
    configuration: str
    ids: list[str | None]

    @classmethod
    def read(cls, folder: Path) -> "_Jobs":
        if (manifest := files.read_manifest(folder)) is None:
            return cls(folder, "", [])
        with files.reading(folder / files.MANIFEST, "Delete it once no job is in the queue."):
            return cls(folder, manifest["configuration"], manifest["jobs"])

    def write(self) -> None:
        contents = {"configuration": self.configuration, "jobs": self.ids}
        files.write_manifest(self.folder, "jaxdec-jobs", contents)

    @property
    def name(self) -> str:
        return f"jaxdec-{hashlib.sha256(bytes(self.folder)).hexdigest()[:8]}"

    def failures(self, shards: list[int]) -> list[str]:
        """Returns how the jobs of these shards ended, from the last words in their logs."""
        lines = []
        for shard in shards:
            if (job := self.ids[shard]) is not None:
                log = self.folder / f"{job}_0_log.err"
                text = log.read_text(errors="replace").splitlines() if log.exists() else []
                reason = _last_words(text)
                lines.append(printable(f"Job {job} ended unfinished: {reason:.400} (see {log})"))
        return lines[:_MAX_FAILURES_SHOWN]


def _last_words(log: list[str]) -> str:
    """Returns the job's own error if it has one, and otherwise Slurm's."""
    own = [line for line in log if line and not line.startswith(("srun:", "slurm", "submitit "))]
    if any(line.startswith(("Error: ", "Traceback")) for line in own):
        return own[-1]
    return ([line for line in log if "error: " in line] or log or ["It left no log."])[-1]


def submit(options: Submit) -> None:
    parameters, out = _slurm_parameters(options), options.out
    sweep = read_sweep(options.experiment, {"device": "cpu"}, options.imports or ())
    if parsed_toml(sweep.configuration).get("device") == "gpu" and not options.gpus:
        raise ValueError(f"{options.experiment} sets device to 'gpu'. Add --gpus 1.")
    _require_slurm(folder := out.resolve() / "jobs")
    sweep.cells(out)  # so that nothing is written if it is refused
    if not folder.exists():
        sweep.claimed_cells(out)
        folder.mkdir(0o755, exist_ok=True)  # a job runs what it finds here
    with FileLock(folder / "submit.lock"):
        jobs, queued = _current_jobs(folder, sweep.configuration, options.jobs)
        cells = sweep.claimed_cells(out)
        left = rounds_left(cells, options.jobs)
        idle = [shard for shard in np.flatnonzero(left).tolist() if jobs.ids[shard] not in queued]
        if left.any():
            print(_progress(cells, left, queued), *jobs.failures(idle), sep="\n")
        if idle:
            _send(options, parameters, jobs, idle)
            if note := _surplus_note(cells, options):
                print(paragraph(note))
    if left.any() and options.wait:
        left = _waited(jobs, cells, left)
    if not left.any():
        show_results(sweep, out, cells)
    elif options.wait:
        print(_progress(cells, left, {}), *jobs.failures(np.flatnonzero(left).tolist()), sep="\n")
        sys.exit("Error: the sweep is unfinished. Mend any fault above, and repeat the command.")


def _slurm_parameters(options: Submit) -> dict[str, object]:
    checks.integer("--jobs", options.jobs, least=1)
    minutes = checks.integer("--minutes", options.minutes, least=1)
    if (memory := checks.byte_count("--memory", options.memory)) < _LEAST_MEMORY:
        raise ValueError(
            f"--memory is {options.memory!r}, but a job needs 1GB at least. Give a unit, as in 8GB."
        )
    return {
        "time": minutes,
        "signal_delay_s": min(_SECONDS_TO_SAVE, 20 * minutes),
        "cpus_per_task": checks.integer("--cores", options.cores, least=1),
        "gpus_per_node": checks.integer("--gpus", options.gpus, least=0) or None,
        "mem": f"{np.ceil(memory / 2**20):.0f}M",
        "partition": options.partition,
        "array_parallelism": options.jobs,
        "wckey": None,
        "additional_parameters": {"requeue": True},
        # Since Slurm 22.05, srun does not inherit the job's cores.
        "srun_args": [f"--cpus-per-task={options.cores}"],
    }


def _require_slurm(folder: Path) -> None:
    if find_spec("submitit") is None:
        raise ValueError('jaxdec submit needs submitit. Install jaxdec with its "slurm" extra.')
    if not all(map(shutil.which, ("sbatch", "squeue", "srun"))):
        raise ValueError("Slurm's commands are not here. Submit from a cluster, or use jaxdec run.")
    if "%" in str(folder):
        raise ValueError(f"--out is in {folder.parent}, but Slurm reads % as a pattern. Rename it.")


def _current_jobs(folder: Path, configuration: str, count: int) -> tuple[_Jobs, dict[str, str]]:
    """Returns the record of this sweep's jobs, and those of them that are in the queue."""
    jobs = _Jobs.read(folder)
    queued = in_queue(jobs.name)
    if (jobs.configuration, len(jobs.ids)) == (configuration, count) and {*queued} <= {*jobs.ids}:
        return jobs, queued
    if queued:
        raise ValueError(
            "--out has jobs in the queue for another version of the file, or another --jobs. Wait "
            f"for them, or stop them with: scancel --name {jobs.name}"
        )
    return _Jobs(folder, configuration, [None] * count), queued


def _send(options: Submit, parameters: dict[str, object], jobs: _Jobs, shards: list[int]) -> None:
    import submitit

    executor = submitit.SlurmExecutor(jobs.folder)
    executor.update_parameters(job_name=jobs.name, **parameters)
    source = options.experiment.absolute(), jobs.configuration, options.imports or []
    work = [
        ShardJob(*source, jobs.folder.parent, (shard, options.jobs), options.gpus > 0)
        for shard in shards
    ]
    try:
        sent = executor.submit_array(work)
    except submitit.core.utils.FailedJobError as error:
        raise ValueError(
            f"Slurm refused the jobs: {str(error).strip()}. Change --partition, --gpus, --cores, "
            "--memory or --minutes to suit the cluster."
        ) from None
    for shard, job in zip(shards, sent, strict=True):
        jobs.ids[shard] = job.job_id
    jobs.write()
    print(f"Submitted {_count(len(sent))}. To cancel: scancel --name {jobs.name}", flush=True)


def _waited(jobs: _Jobs, cells: list[Cell], left: np.ndarray) -> np.ndarray:
    """Returns the rounds that each shard has left, once no job is in the queue."""
    started = time.monotonic()
    with progress_bar(int(left.sum()), "Jobs", unit="rounds", in_logs=True) as bar:
        while True:
            queued, before = in_queue(jobs.name), left
            left = rounds_left(cells, len(left))
            bar.set_postfix_str(
                f"{_count(len(queued))} in the queue{_reasons(queued)}", refresh=False
            )
            bar.update(int((before - left).sum()))
            if not queued:
                return left
            time.sleep(np.clip((time.monotonic() - started) / 20, *_PAUSES))


def _progress(cells: list[Cell], left: np.ndarray, queued: dict[str, str]) -> str:
    total = sum(len(cell.job) * cell.job.rounds for cell in cells)
    finished = _used_jobs(cells, len(left)) - np.count_nonzero(left)
    return (
        f"{total - left.sum():,} of {total:,} rounds are saved. Of the shards, {finished:,} have "
        f"finished, and {len(queued):,} are waiting or running{_reasons(queued)}."
    )


def _reasons(queued: dict[str, str]) -> str:
    reasons = sorted(set(queued.values()) - {"None"})
    return f" (Slurm's reason: {', '.join(reasons)})" if reasons else ""


def _used_jobs(cells: list[Cell], jobs: int) -> int:
    return min(jobs, max(len(cell.job.seeds.numbers) + cell.turn for cell in cells))


def _surplus_note(cells: list[Cell], options: Submit) -> str | None:
    """Returns a sentence if more jobs would not finish sooner, or fewer would do as well."""
    if (used := _used_jobs(cells, options.jobs + 1)) <= options.jobs:
        return f"The seeds fill only {_count(used)}, so more would not help."
    if not options.gpus:
        return None
    # A call costs the same however few of its places are taken.
    widths = (directories.kept_width(cell.directory, NARROWEST) for cell in cells)
    filled = max(
        -(-len(cell.job) // (options.gpus * min(width or np.inf, MAX_ACCELERATOR_TASKS)))
        for cell, width in zip(cells, widths, strict=True)
    )
    if filled <= options.jobs:
        return (
            f"With {_count(int(filled))}, a card already plays all of its share of a learner's "
            "runs at once, so more jobs would not help."
        )
    return None


def _count(jobs: int) -> str:
    return f"{jobs:,} job{'s' * (jobs != 1)}"
