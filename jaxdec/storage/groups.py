"""Directories of directories: an experiment's learners, and a sweep's classes.

A member keeps its folder as the group grows, even if its name or its place in the order changes.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

from jaxdec.storage import files
from jaxdec.storage.directories import different, holds_runs, usable_manifest

# The kinds of group, as their manifests name them.
EXPERIMENT = "jaxdec-experiment"  # a directory of runs for each learner
SWEEP = "jaxdec-sweep"  # an experiment for each class
# For each kind: the manifest's list of names, and the stem of a member's folder.
_MEMBERS = {EXPERIMENT: ("learners", "learner"), SWEEP: ("classes", "class")}

Holds: TypeAlias = Callable[[Path, str | None, str], bool]
"""Says whether a directory holds the runs of the class and the learner with these names."""


class Group(NamedTuple):
    """A group's members in order, each with the number of its folder. Names never become paths.

    Attributes:
        in_parent: Whether the folders lie beside `directory`. They do for an experiment that has
            since become the first class of a sweep.
    """

    directory: Path
    kind: str
    folders: dict[str, int]
    in_parent: bool = False

    @classmethod
    def read(cls, directory: Path, manifest: files.Contents) -> "Group":
        with files.reading(directory / files.MANIFEST):
            names = manifest[_MEMBERS[manifest["format"]][0]]
            numbers = map(int, manifest.get("folders", range(len(names))))
            folders = dict(zip(names, numbers, strict=True))
        return cls(directory, manifest["format"], folders, manifest.get("in_parent", False))

    def write(self, configuration: str) -> None:
        files.make_directory(self.directory)
        about = {_MEMBERS[self.kind][0]: [*self.folders], "folders": [*self.folders.values()]}
        rest = {"in_parent": self.in_parent, "configuration": configuration}
        files.write_manifest(self.directory, self.kind, about | rest)

    def path(self, name: str) -> Path:
        parent = self.directory.absolute().parent if self.in_parent else self.directory
        return parent / f"{_MEMBERS[self.kind][1]}-{self.folders[name]}"

    def regrouped(self, names: Sequence[str], is_same: Callable[[str, str], bool]) -> "Group":
        """Returns the group with these members, among which each of its own must be.

        `is_same` takes an old name and a new one. Adding a learner can rename another of its kind.
        """
        kept = {name: self.folders[name] for name in names if name in self.folders}
        for old in [name for name in self.folders if name not in kept]:
            renamed = (name for name in names if name not in kept and is_same(old, name))
            if (name := next(renamed, None)) is None:
                lost = f"none of these is its {old!r}" if old else "none of these is its own"
                raise different(self.directory, f"its {_MEMBERS[self.kind][0]} differ, and {lost}.")
            kept[name] = self.folders[old]
        free = (number for number in itertools.count() if number not in kept.values())
        return self._replace(folders={n: kept[n] if n in kept else next(free) for n in names})


class Layout(NamedTuple):
    """A sweep's experiments by class. A lone class is named None, and has no `sweep` above it."""

    sweep: Group | None
    experiments: dict[str | None, Group]

    @classmethod
    def of(cls, out: Path, learners: Mapping[str | None, Sequence[str]], holds: Holds) -> "Layout":
        """Returns where each class's learners go, or refuses an `out` that holds others' runs."""

        def experiment(stored: Group, title: str | None) -> Group:
            return stored.regrouped(
                learners[title], lambda old, new: holds(stored.path(old), title, new)
            )

        if None in learners:
            return cls(None, {None: experiment(_played_learners(out), None)})
        before, classes = _played_classes(out)

        def is_same(old: str, new: str) -> bool:
            paths = map(classes[old].path, classes[old].folders)
            return all(any(holds(path, new, name) for name in learners[new]) for path in paths)

        sweep = before.regrouped(list(map(str, learners)), is_same)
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


def _played_learners(directory: Path) -> Group:
    """Returns the experiment in `directory`, with only those learners that have runs."""
    manifest = usable_manifest(directory)
    if manifest is not None and manifest["format"] == EXPERIMENT:
        group = Group.read(directory, manifest)
        folders = group.folders.items()
        return group._replace(folders={n: i for n, i in folders if holds_runs(group.path(n))})
    if manifest is not None and any(map(holds_runs, [directory, *directory.glob("*-*/*-*")])):
        raise different(directory, "its learners differ.")
    if any(map(holds_runs, directory.glob("learner-*"))):
        raise different(directory, "its classes differ.")
    return Group(directory, EXPERIMENT, {})


def _played_classes(out: Path) -> tuple[Group, dict[str, Group]]:
    """Returns the sweep in `out` and its experiments, with only those classes that have runs."""
    manifest = usable_manifest(out)
    if manifest is not None and manifest["format"] == SWEEP:
        sweep = Group.read(out, manifest)
        classes = {title: _played_learners(sweep.path(title)) for title in sweep.folders}
    else:
        sweep = Group(out, SWEEP, {"": 0})
        classes = {"": _played_learners(out)._replace(directory=sweep.path(""), in_parent=True)}
    classes = {title: group for title, group in classes.items() if group.folders}
    return sweep._replace(folders={title: sweep.folders[title] for title in classes}), classes
