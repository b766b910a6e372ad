"""Many jobs in one directory: every class against every learner."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from jaxdec.core.progress import progress_bar
from jaxdec.core.resources import Resources
from jaxdec.runs.job import Job
from jaxdec.runs.processes import Team, local_tasks
from jaxdec.runs.run import play
from jaxdec.storage import directories
from jaxdec.storage.directories import EXPERIMENT, SWEEP


@dataclass(frozen=True)
class Sweep:
    """`jobs` is by class and then by learner. A lone class may be named None."""

    configuration: str
    jobs: dict[str | None, dict[str, Job]]
    resources: Resources

    def run(self, out: Path, shard: tuple[int, int], progress: bool | None) -> None:
        """Check everything, and then play what is missing of one shard."""
        with Team.assembled(self.resources, saves=True) as team:
            self._run(team, out, shard, progress)

    def _run(self, team: Team, out: Path, shard: tuple[int, int], progress: bool | None) -> None:
        groups, cells = list(self._groups(out)), list(self._cells(out, shard))
        for group in groups:
            directories.check_group(*group)
        total = 0
        for directory, job, part in cells:
            directories.check_runs(directory, job.recogniser, job.seeds)
            with self.resources.in_use():
                (share := job.share(part)).require_room()
            total += job.rounds * len(local_tasks(len(share), self.resources.processes))
        for group in groups:
            directories.claim_group(*group, self.configuration)
        with progress_bar(total, "Sweep", progress, unit="rounds", in_logs=True) as bar:
            for directory, job, part in cells:
                if len(job.share(part)):
                    play(job, self.resources, team, directory, part, bar)

    def _folders(self, out: Path) -> list[Path]:
        if None in self.jobs:
            return [out]
        return [directories.member(out, SWEEP, index) for index in range(len(self.jobs))]

    def _groups(self, out: Path) -> Iterator[tuple[Path, str, list[str]]]:
        if None not in self.jobs:
            yield out, SWEEP, list(map(str, self.jobs))
        for folder, jobs in zip(self._folders(out), self.jobs.values(), strict=True):
            yield folder, EXPERIMENT, list(jobs)

    def _cells(
        self, out: Path, shard: tuple[int, int]
    ) -> Iterator[tuple[Path, Job, tuple[int, int]]]:
        """Each job deals its first seed to the next shard, so that few seeds still use all."""
        index, count = shard
        for folder, jobs in zip(self._folders(out), self.jobs.values(), strict=True):
            for number, job in enumerate(jobs.values()):
                yield directories.member(folder, EXPERIMENT, number), job, (index, count)
                index = (index - 1) % count
