"""`run`: many seeds of one learner, on any devices, stored as they go."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from tqdm import tqdm

from jaxdec.core.batching import MAX_ACCELERATOR_TASKS
from jaxdec.core.progress import progress_bar
from jaxdec.core.resources import Resources, require_granted_gpu
from jaxdec.core.types import Devices
from jaxdec.core.user_code import follows_user_code
from jaxdec.core.warnings import RuledOutWarning, warn, warn_if_unconverged
from jaxdec.learners.base import Learner
from jaxdec.models.base import ModelClass
from jaxdec.models.continuous.base import ContinuousClass
from jaxdec.models.misfit.base import MisfitTest
from jaxdec.models.streams.base import Stream
from jaxdec.results.misfit import warn_if_rejected
from jaxdec.results.runs import Runs, assembled
from jaxdec.rounds.arguments import checked_shard
from jaxdec.rounds.environment import Environment
from jaxdec.runs.job import Job
from jaxdec.runs.player import Player
from jaxdec.runs.processes import Team, local_tasks
from jaxdec.storage import directories
from jaxdec.storage.journal import Journal
from jaxdec.storage.tasks import Writer

# A directory's width is worth a warning once its runs could fill so many times that.
_SLOWDOWN = 8


@follows_user_code
def run(
    learner: Learner,
    models: ModelClass | ContinuousClass | Stream,
    truth: ArrayLike | str | ModelClass | ContinuousClass | Environment | None,
    rounds: int,
    seeds: int | Sequence[int],
    prior: ArrayLike | None = None,
    record: Sequence[str] = (),
    record_every: int = 1,
    device: Devices = None,
    out: str | PathLike[str] | None = None,
    *,
    progress: bool | None = None,
    memory: float | str | None = None,
    vectorise: bool | None = None,
    split: str = "seeds",
    shard: tuple[int, int] | None = None,
    batch: int = 1,
    delay: int = 0,
    floor: float = 0,
) -> Runs:
    """Plays a learner against a truth, for many seeds and for every setting of its parameters.

    A seed's run depends on the seed alone. It is the same bit for bit among any other seeds and
    after resuming, on the same kind of device with the same version of JAX and the same `split`.
    For vectorised seeds it also needs the same width of a call. That follows the number of seeds,
    is kept by `out`, and is lowered by a tight `memory`. New parameters, seeds, horizons, priors
    and classes of the same shape reuse the compiled program.

    Args:
        learner: One of `jd.learners`, or your own. Its numeric parameters may be arrays, whose
            axes broadcast into a batch of settings.
        models: The class that the learner knows, finite or continuous, or a stream of contexts.
        truth: What the learner plays against. It is a model's number or name, or one number for
            each seed, or None to draw a model for each seed from the prior. It may also be a class
            of one model that lies outside `models`, one of `jd.adversaries`, or a `jd.Environment`.
            A continuous class draws a truth for each seed, whatever `models` is. If `models` is
            continuous, None draws from its prior, and an array is one model's parameters. A
            stream is its own truth, so pass None.
        rounds: How many rounds each seed plays.
        seeds: A count n, which stands for `range(n)`, or a list of seeds below 2^32.
        prior: The learner's initial weights, with shape [models]. The default is uniform.
        record: Extra fields to keep: any of "p", "reward", "posterior" and "gamma". The last is
            None unless the learner picks its own gamma.
        record_every: Keep only every k-th round, and the last. The rounds between are still
            certified. A kept round takes about 70 bytes for each seed.
        device: None for JAX's default, "cpu", "gpu", a JAX device, a list of them, or "all". With
            `jax.distributed` and "all", every process makes the same call and gets the whole
            result.
        out: A directory in which to store the runs as they go, for `jd.load`. The same call resumes
            from it. One with more seeds, or more values of a parameter, plays only the new ones.
            Any other change is refused. SIGTERM then saves, and raises `SystemExit(143)`.
        progress: Whether to show a bar. By default it appears after two seconds, in a terminal or
            a notebook.
        memory: The budget, in bytes or as in "4GB". The default is 16 GiB, or what the machine
            has. Seeds are played in groups that fit it.
        vectorise: Whether to play the seeds in a batch, as is the default on a GPU, or in turn.
        split: What several devices share out: "seeds", or the "models" of a large class.
        shard: (I, N), to play and return only every N-th seed. I may count from 0 or from 1. N such
            calls fill one `out`.
        batch: How many rounds are decided at once, before the learner takes in more feedback.
        delay: How many more rounds pass before a round's feedback arrives.
        floor: The least probability of each policy, which is met by mixing in an even split. With
            a batch, a delay or a floor, brackets still hold each round's DEC, but there is no
            `regret_bound`.

    Returns:
        The `jd.Runs`, whose fields for each round have shape [..., seeds, rounds], after the
        batch's axes. Its regret is exact, given each seed's history.

    Raises:
        ValueError: If an argument is invalid, if the work cannot fit in `memory`, if `out` holds
            another experiment, or if a method of yours returns the wrong shape.

    Warns:
        RuledOutWarning: If every model rules out what a seed observed. That seed stops alone.
        MisfitWarning: If the data of significantly many seeds reject the class. That is tested when
            `truth` is a class or an environment of its own, and recorded in `Runs.misfit_at`.
        ConvergenceWarning: If a round's bracket is wider than the learner's accuracy.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> runs = jd.run(jd.learners.E2D(10), models, truth=0, rounds=100, seeds=4)
        >>> runs.regret.shape
        (4, 100)
        >>> bool((runs.regret <= runs.regret_bound()).all())
        True
    """
    resources, part = Resources.checked(device, memory, split, vectorise), checked_shard(shard)
    require_granted_gpu(device)
    with Team.assembled(resources, saves=out is not None) as team:
        with resources.in_use():
            job = Job.checked(
                learner,
                models,
                truth,
                rounds,
                seeds,
                prior,
                record,
                record_every,
                batch,
                delay,
                floor,
            )
        if not (tasks := len(job.share(part))):
            raise ValueError(
                f"shard {shard} gets none of the seeds. Use fewer shards, or more seeds."
            )
        total = len(local_tasks(tasks, team.size)) * job.rounds
        with progress_bar(total, type(learner).__name__, progress, unit="rounds") as bar:
            return play(job, resources, team, None if out is None else Path(out), part, bar)


def play(
    whole: Job,
    resources: Resources,
    team: Team,
    out: Path | None,
    shard: tuple[int, int],
    bar: tqdm,
) -> Runs:
    """Play one shard of a job. Rounds that `out` already holds come off the bar's total."""

    def report(rounds: int) -> None:
        bar.update(rounds)
        team.check()

    job, recogniser = whole.share(shard), whole.recogniser
    with resources.in_use():
        job.require_room()
        team.require_same_job(whole)
        if out is not None and (changes := directories.check_runs(out, recogniser, whole.seeds)):
            warn(
                f"The runs in {str(out)!r} were played before a mend: {changes}. They are returned "
                "as they were stored. To play them again, name a new directory.",
                UserWarning,
            )
        width = _width(whole, resources, shard[1], out)
        player = Player(job, replace(resources, widest=width))
        recorder, common = player.recorder, job.common_fields(player.context)
        tasks, journal = local_tasks(len(job), team.size), None
        with team.termination.deferred(), ExitStack() as claim:
            if out is not None:
                writer = Writer.of(shard, resources)
                stored = job.batch, whole.seeds, common, writer, width
                marks = claim.enter_context(
                    directories.claimed(out, recogniser, player.probe, *stored)
                )
                journal = Journal(out, marks, writer, job.seeds, recorder, tasks)
                journal.recover(player.state_layout, player.setup)
            bar.total = (bar.total or 0) - int(recorder.done[tasks].sum())
            player.play(tasks[~recorder.finished[tasks]], journal, report)
        team.exchange(recorder)
    runs = assembled(common, job.batch, job.seeds, recorder.arrays)
    _warn(runs, player.setup.test)
    return runs


def _width(job: Job, resources: Resources, shards: int, out: Path | None) -> int | None:
    """Returns the most tasks to play at once. A directory keeps its first, and so its rounding."""
    devices = 1 if resources.splits_models else len(resources.devices)
    wanted = job.width(shards * resources.processes * devices)
    width = wanted if out is None else directories.kept_width(out, wanted)
    if width and not resources.on_cpu and min(wanted, MAX_ACCELERATOR_TASKS) >= _SLOWDOWN * width:
        warn(
            f"out {str(out)!r} began with few seeds, so it plays at most {width} runs at once. In "
            "a new directory, the card could play more at once.",
            UserWarning,
        )
    return width


def _warn(runs: Runs, test: MisfitTest | None) -> None:
    failed = runs.failed_at >= 0
    if failed.any():
        first = tuple(np.argwhere(failed)[0])
        warn(
            f"{failed.sum()} of {failed.size} runs stopped, because every model ruled out what "
            f"they observed; seed {runs.seeds[first[-1]]} did at round {runs.failed_at[first]}. "
            "Their later rounds are NaN: see failed_at. Add a model that allows the observation.",
            RuledOutWarning,
        )
    warn_if_rejected(runs, test)
    if not runs.converged.all():
        played = runs.played >= 0
        warn_if_unconverged(runs.converged[played], runs.duality_gap[played])
