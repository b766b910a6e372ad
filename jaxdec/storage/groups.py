"""Directories of directories: an experiment's learners, and a sweep's classes.

A member keeps its folder as the group grows, even if its name or its place in the order changes.
No folder ever passes to another member, since a job that began earlier may still write there.
"""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TypeAlias

from filelock import FileLock

from jaxdec.storage import files
from jaxdec.storage.directories import LOCKS, different, holds_runs, usable_manifest

# The kinds of group, as their manifests name them.
EXPERIMENT = "jaxdec-experiment"  # a directory of runs for each learner
SWEEP = "jaxdec-sweep"  # an experiment for each class
# For each kind: the manifest's list of names, and the stem of a member's folder.
_MEMBERS = {EXPERIMENT: ("learners", "learner"), SWEEP: ("classes", "class")}

Holds: TypeAlias = Callable[[Path, str | None, str], bool]
"""Says whether a directory could take the runs of the class and the learner with these names."""


class Group(NamedTuple):
    """A group's members in order, each with the number of its folder. Names never become paths.

    Attributes:
        used: How many numbers have ever been given out.
        in_parent: Whether the folders lie beside `directory`. They do for an experiment that has
            since become the first class of a sweep.
    """

    directory: Path
    kind: str
    folders: dict[str, int]
    used: int = 0
    in_parent: bool = False

    @classmethod
    def read(cls, directory: Path, manifest: files.Contents) -> "Group":
        with files.reading(directory / files.MANIFEST):
            names = manifest[_MEMBERS[manifest["format"]][0]]
            numbers = map(int, manifest.get("folders", range(len(names))))
            folders = dict(zip(names, numbers, strict=True))
        used = manifest.get("used", len(names))
        return cls(directory, manifest["format"], folders, used, manifest.get("in_parent", False))

    def write(self, configuration: str) -> None:
        files.make_directory(self.directory)
        about = {_MEMBERS[self.kind][0]: [*self.folders], "folders": [*self.folders.values()]}
        rest = {"used": self.used, "in_parent": self.in_parent, "configuration": configuration}
        files.write_manifest(self.directory, self.kind, about | rest)

    def path(self, name: str) -> Path:
        parent = self.directory.absolute().parent if self.in_parent else self.directory
        return parent / f"{_MEMBERS[self.kind][1]}-{self.folders[name]}"

    def regrouped(
        self, names: Sequence[str], fits: Callable[[str, str], bool], played: Collection[str]
    ) -> "Group":
        """Returns the group with these members, among which each of its `played` ones must be.

        `fits` takes an old name and a new one. Names alone do not tell, because adding a learner
        can rename another of its kind.
        """
        staying = {name: name for name in names if name in self.folders and fits(name, name)}
        for old in [name for name in played if name not in staying]:
            free = [name for name in names if staying.get(name) not in played]
            new = next((name for name in free if fits(old, name)), old)
            # If only its name is still there, a later check says just what differs.
            if new not in free:
                lost = f"its {old!r}" if old else "the one that it has, with the same learners"
                how = f"its {_MEMBERS[self.kind][0]} differ, and none in the file matches {lost}."
                raise different(self.directory, how)
            staying[new] = old
        numbers = itertools.count(self.used)
        folders = {n: self.folders[staying[n]] if n in staying else next(numbers) for n in names}
        return self._replace(folders=folders, used=next(numbers))


class Layout(NamedTuple):
    """A sweep's experiments by class. A lone class is named None, and has no `sweep` above it."""

    sweep: Group | None
    experiments: dict[str | None, Group]

    @classmethod
    def of(cls, out: Path, learners: Mapping[str | None, Sequence[str]], holds: Holds) -> "Layout":
        """Returns where each class's learners go, or refuses an `out` that holds others' runs."""

        def experiment(stored: Group, title: str | None) -> Group:
            def fits(old: str, new: str) -> bool:
                return holds(stored.path(old), title, new)

            return stored.regrouped(learners[title], fits, _played(stored))

        if None in learners:
            return cls(None, {None: experiment(_stored_experiment(out), None)})
        before, classes = _stored_sweep(out)

        def fits(old: str, new: str) -> bool:
            def has_a_place(own: str) -> bool:
                likeliest_first = sorted(learners[new], key=lambda name: name != own)
                return any(holds(classes[old].path(own), new, name) for name in likeliest_first)

            return all(map(has_a_place, _played(classes[old])))

        played = [title for title, group in classes.items() if _played(group)]
        sweep = before.regrouped(list(map(str, learners)), fits, played)
        stored = {group.directory: group for group in classes.values()}
        experiments: dict[str | None, Group] = {}
        for title in sweep.folders:
            blank = Group(path := sweep.path(title), EXPERIMENT, {})
            experiments[title] = experiment(stored.get(path, blank), title)
        return cls(sweep, experiments)

    def write(self, configuration: str) -> None:
        """In this order, every state on the way can be read."""
        groups = [*([self.sweep] if self.sweep else []), *self.experiments.values()]
        for group in sorted(groups, key=lambda group: not group.in_parent):
            group.write(configuration)


@contextmanager
def rearranging(out: Path) -> Iterator[None]:
    """Keeps others from changing the layout between its reading and its writing."""
    files.make_directory(out / LOCKS)
    with FileLock(out / LOCKS / "layout"):
        yield


def _played(experiment: Group) -> list[str]:
    return [name for name in experiment.folders if holds_runs(experiment.path(name))]


def _stored_experiment(directory: Path) -> Group:
    manifest = usable_manifest(directory)
    if manifest is not None and manifest["format"] == EXPERIMENT:
        return Group.read(directory, manifest)
    if manifest is not None and manifest["format"] == SWEEP:
        if any(map(_played, _stored_sweep(directory)[1].values())):
            raise different(directory, "it has several classes.")
    elif holds_runs(directory):
        raise different(directory, "its learners differ.")
    return Group(directory, EXPERIMENT, {})


def _stored_sweep(out: Path) -> tuple[Group, dict[str, Group]]:
    """Returns the sweep in `out`, and its experiments. A lone one becomes a class with no name."""
    manifest = usable_manifest(out)
    if manifest is not None and manifest["format"] == SWEEP:
        sweep = Group.read(out, manifest)
        return sweep, {title: _stored_experiment(sweep.path(title)) for title in sweep.folders}
    if not _played(lone := _stored_experiment(out)):
        return Group(out, SWEEP, {}), {}
    sweep = Group(out, SWEEP, {"": 0}, 1)
    return sweep, {"": lone._replace(directory=sweep.path(""), in_parent=True)}
