"""Many jobs in one directory: every class against every learner."""

from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jaxdec.core.progress import progress_bar
from jaxdec.core.resources import Resources
from jaxdec.learners.base import Learner
from jaxdec.runs.job import Job
from jaxdec.runs.processes import Team
from jaxdec.runs.run import play
from jaxdec.storage import directories
from jaxdec.storage.files import StorageError
from jaxdec.storage.groups import Layout, rearranging
from jaxdec.storage.probe import Probe


class Cell(NamedTuple):
    """One learner on one class. It deals its first seed to shard `turn`, so few seeds use all."""

    directory: Path
    job: Job
    turn: int

    def share(self, shard: tuple[int, int]) -> tuple[int, int]:
        """Returns the shard of the job that falls to this shard of the sweep."""
        return (shard[0] - self.turn) % shard[1], shard[1]

    def rounds_left(self, shards: int) -> Int[np.ndarray, " shards"]:
        job, seeds = self.job, len(self.job.seeds.numbers)
        sizes = len(job), job.rounds
        done = directories.rounds_played(self.directory, job.recogniser, job.seeds, *sizes)
        owners = (np.arange(len(job)) % seeds + self.turn) % shards
        return np.bincount(owners, job.rounds - done, shards).astype(int)


@dataclass(frozen=True)
class Sweep:
    """`jobs` is by class and then by learner. A lone class may be named None."""

    configuration: str
    jobs: dict[str | None, dict[str, Job]]
    resources: Resources

    def run(self, out: Path, shard: tuple[int, int], progress: bool | None) -> list[Cell]:
        """Checks everything, and then plays what is missing of one shard."""
        with Team.assembled(self.resources, saves=True) as team:
            total = 0
            for cell in self.cells(out):
                with self.resources.in_use():
                    (share := cell.job.share(cell.share(shard))).require_room()
                total += share.rounds * len(share)
            cells = self.claimed_cells(out)
            with progress_bar(total, "Sweep", progress, unit="rounds", in_logs=True) as bar:
                for cell in cells:
                    if len(cell.job.share(part := cell.share(shard))):
                        play(cell.job, self.resources, team, cell.directory, part, bar)
        return cells

    def cells(self, out: Path) -> list[Cell]:
        """Finds each job's place in `out`, or refuses a directory that holds any other runs."""
        return self._arranged(out)[1]

    def claimed_cells(self, out: Path) -> list[Cell]:
        """As `cells`, and records those places in `out`."""
        with rearranging(out):
            layout, cells = self._arranged(out)
            layout.write(self.configuration)
        return cells

    def _arranged(self, out: Path) -> tuple[Layout, list[Cell]]:
        @cache
        def refusal(directory: Path, title: str | None, name: str) -> StorageError | None:
            job = self.jobs[title][name]
            try:
                with self.resources.in_use():
                    probe = partial(_probe, job, self.resources)
                    directories.check_runs(directory, job.recogniser, job.seeds, probe)
            except StorageError as error:
                return error
            return None

        names = {title: list(named) for title, named in self.jobs.items()}
        layout = Layout.of(out, names, lambda *place: refusal(*place) is None)
        cells: list[Cell] = []
        for title, named in self.jobs.items():
            for name, job in named.items():
                if error := refusal(directory := layout.experiments[title].path(name), title, name):
                    raise error
                cells.append(Cell(directory, job, len(cells)))
        return layout, cells


def _probe(job: Job, resources: Resources, learner: Learner, code: frozenset[str]) -> Probe:
    models, context, _ = job.problem.prepare(job.models, job.rounds, resources)
    return job.probe(models, context, learner, code)


def rounds_left(cells: list[Cell], shards: int) -> Int[np.ndarray, " shards"]:
    """Returns how many rounds each shard has yet to play and save."""
    return np.sum([cell.rounds_left(shards) for cell in cells], axis=0)
