"""`jaxdec compare` and `jaxdec export`: stored results as tables, for other programs too."""

import dataclasses
from collections import Counter
from pathlib import Path

import jaxdec as jd
from jaxdec.analysis.comparison import Comparison, spreadsheet_text
from jaxdec.cli.options import Compare, Export
from jaxdec.core import checks
from jaxdec.core.text import printable
from jaxdec.results.summary import ByClass, by_class, settings
from jaxdec.storage.files import replacing

_SUFFIXES = {".txt": "text", ".csv": "csv", ".tex": "latex"}
_WRITERS = {"text": Comparison.to_text, "csv": Comparison.to_csv, "latex": Comparison.to_latex}


def export(options: Export) -> None:
    """What a learner did not record is left empty."""
    import pandas

    frames = []
    for title, results in by_class(jd.load(options.directory, partial=options.partial)).items():
        for name, runs in results.items():
            policies = runs.policy_names and tuple(map(spreadsheet_text, runs.policy_names))
            frame = dataclasses.replace(runs, policy_names=policies).to_frame()
            frame.insert(0, "learner", spreadsheet_text(name))
            if title is not None:
                frame.insert(0, "class", spreadsheet_text(title))
            frames.append(frame)
    table, path = pandas.concat(frames), options.out or options.directory / "results.csv"
    with replacing(path) as file:
        table.to_csv(file, index=False, lineterminator="\r\n")
    print(f"Saved {len(table):,} rows as {path}")


def compare(options: Compare) -> None:
    write = _WRITERS[_format(options.format, options.out)]
    stored = _gathered(options.directories, options.partial)
    if options.learner:
        stored = _chosen(stored, options.learner, options.baseline)
    found = jd.compare(
        stored,
        baseline=options.baseline,
        field=options.field,
        round=options.round,
        confidence=options.confidence,
    )
    if options.out is None:
        print(write(found), end="")
    else:
        write(found, options.out)
        print(f"{found}\nSaved the table as {printable(str(options.out))}")


def _format(format: str | None, out: Path | None) -> str:
    if format is not None:
        return checks.choice("--format", format, list(_SUFFIXES.values()))
    if out is not None and out.suffix.lower() not in _SUFFIXES:
        raise ValueError(
            f"--out is {str(out)!r}, whose suffix names no format. Use .txt, .csv or .tex, or give "
            "--format."
        )
    return "text" if out is None else _SUFFIXES[out.suffix.lower()]


def _gathered(directories: list[Path], partial: bool) -> ByClass:
    """Joins the directories' learners, class by class. A path tells apart those of one name."""
    loaded = {str(path): jd.load(path, partial=partial) for path in directories}
    # `jd.run` stores no name, so the directory's serves.
    stored = {
        path: by_class({path: found} if isinstance(found, jd.Runs) and len(loaded) > 1 else found)
        for path, found in loaded.items()
    }
    if len({None in classes for classes in stored.values()}) > 1:
        raise ValueError(
            "Some of the directories hold a sweep over classes, and others do not. Compare sweeps "
            "with sweeps, whose classes have the same names."
        )
    plays = [
        (path, title, name, runs)
        for path, classes in stored.items()
        for title, named in classes.items()
        for name, runs in named.items()
    ]
    uses = Counter((title, name) for _, title, name, _ in plays)
    joined: ByClass = {}
    for path, title, name, runs in plays:
        joined.setdefault(title, {})[name if uses[title, name] == 1 else f"{path}: {name}"] = runs
    return joined


def _chosen(stored: ByClass, learners: list[str], baseline: str | None) -> ByClass:
    """Keeps the learners named, and the one that the baseline is or is a setting of."""
    known = list(dict.fromkeys(name for named in stored.values() for name in named))
    wanted = {checks.choice("--learner", name, known) for name in learners}
    return {
        title: {
            name: runs
            for name, runs in named.items()
            if name in wanted or baseline in [s.label for s in settings({name: runs}, "regret")]
        }
        for title, named in stored.items()
    }
