"""`jaxdec compare`: paired differences between stored results."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import jaxdec as jd
from jaxdec.core.text import printable

if TYPE_CHECKING:
    from jaxdec.results.summary import ByClass

_SUFFIXES = {".txt": "text", ".csv": "csv", ".tex": "latex"}


def compare(
    directories: Annotated[
        list[Path], typer.Argument(help="One or more results from `jaxdec run` or `jd.run`.")
    ],
    baseline: Annotated[
        str | None, typer.Option(help="The learner to subtract; by default, every pair.")
    ] = None,
    learner: Annotated[
        list[str] | None, typer.Option(help="Compare only these learners. Repeat it for each.")
    ] = None,
    field: Annotated[
        str, typer.Option(help="regret, suboptimality, estimation_error or upper.")
    ] = "regret",
    round: Annotated[
        int | None, typer.Option(help="By default, the last that every learner recorded.")
    ] = None,
    confidence: Annotated[float, typer.Option(help="For all the intervals together.")] = 0.95,
    format: Annotated[
        str | None, typer.Option(help="text, csv or latex; by default, as --out's suffix says.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="Save the table as a .txt, .csv or .tex.")
    ] = None,
    partial: Annotated[
        bool, typer.Option("--partial", help="Use the seeds that have finished.")
    ] = False,
) -> None:
    """Print the paired differences between learners, with corrected confidence intervals."""
    write = {
        "text": jd.Comparison.to_text,
        "csv": jd.Comparison.to_csv,
        "latex": jd.Comparison.to_latex,
    }[_format(format, out)]
    stored = _gathered(directories, partial)
    if learner:
        stored = _chosen(stored, learner, baseline)
    found = jd.compare(stored, baseline=baseline, field=field, round=round, confidence=confidence)
    if out is None:
        print(write(found), end="")
    else:
        write(found, out)
        print(f"{found}\nSaved the table as {printable(str(out))}")


def _format(format: str | None, out: Path | None) -> str:
    from jaxdec.core import checks

    if format is not None:
        return checks.choice("--format", format, list(_SUFFIXES.values()))
    if out is not None and out.suffix.lower() not in _SUFFIXES:
        raise ValueError(
            f"--out is {str(out)!r}, whose suffix names no format. Use .txt, .csv or .tex, or give "
            "--format."
        )
    return "text" if out is None else _SUFFIXES[out.suffix.lower()]


def _gathered(directories: list[Path], partial: bool) -> "ByClass":
    """Joins the directories' learners, class by class. A path tells apart those of one name."""
    from jaxdec.results.summary import by_class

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


def _chosen(stored: "ByClass", learners: list[str], baseline: str | None) -> "ByClass":
    """Keeps the learners named, and the one that the baseline is or is a setting of."""
    from jaxdec.core import checks
    from jaxdec.results.summary import settings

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
