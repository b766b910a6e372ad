"""One shard as a Slurm job, and the questions that are put to Slurm."""

import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

from jaxdec.cli.commands import plain_errors
from jaxdec.cli.experiment import read_sweep
from jaxdec.cli.running import play_shard
from jaxdec.core.resources import require_gpu
from jaxdec.runs.processes import Terminated, Termination
from jaxdec.runs.sweep import rounds_left
from jaxdec.storage.cache import use_compilation_cache


@dataclass(frozen=True)
class ShardJob:
    """What a job runs. `text` is the experiment as it was submitted, whatever its file says now."""

    experiment: Path
    text: str
    imports: list[str]
    out: Path
    shard: tuple[int, int]
    has_gpus: bool

    def __call__(self) -> None:
        """Plays the shard. If it is stopped, but not cancelled, it saves and is queued again."""
        timed_out: list[bool] = []

        def time_is_up(*_: object) -> None:
            timed_out.append(True)
            signal.raise_signal(signal.SIGTERM)

        # submitit's own handler would queue the job again before it had saved.
        signal.signal(signal.SIGUSR2, time_is_up)
        with plain_errors():
            cells, before = [], 0
            try:
                with Termination().handled():
                    use_compilation_cache()
                    if self.has_gpus:
                        require_gpu("Or drop --gpus.")
                    device = {"device": "all" if self.has_gpus else "cpu"}
                    sweep = read_sweep(self.experiment, device, self.imports, self.text)
                    cells = sweep.cells(self.out)
                    before = rounds_left(cells, self.shard[1])[self.shard[0]]
                    play_shard(sweep, self.out, self.shard, None)
            except Terminated:
                left = rounds_left(cells, self.shard[1])[self.shard[0]] if cells else 0
                if timed_out and left >= before:
                    raise ValueError(
                        "The time limit came before any round was saved. Raise --minutes."
                    ) from None
                _queue_again()
                raise


def _queue_again() -> None:
    """Queues this job again, unless it was cancelled."""
    import submitit

    job = submitit.JobEnvironment().job_id
    fields = _ask("squeue", "--noheader", f"--jobs={job}", "--Format=State,PreemptTime").split()
    if fields and (fields[0] == "RUNNING" or fields[1][0].isdigit()):
        # It fails if the cluster has already done so.
        subprocess.run(["scontrol", "requeue", job], check=False)


def in_queue(name: str) -> dict[str, str]:
    """Returns the jobs of this name that are waiting or running, with why any is waiting."""
    lines = _ask("squeue", "--noheader", "--array", f"--name={name}", "--format=%i %r").splitlines()
    return {job: reason for job, _, reason in (line.partition(" ") for line in lines)}


def _ask(*command: str) -> str:
    answer = subprocess.run(command, capture_output=True, text=True, check=False)
    if answer.returncode:
        raise ValueError(f"{command[0]} failed: {answer.stderr.strip()}. Repeat the command.")
    return answer.stdout
