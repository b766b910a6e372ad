"""What `compare` returns, and its tables."""

import csv
import textwrap
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float, Int

from jaxdec.analysis import typesetting
from jaxdec.core.text import printable
from jaxdec.storage.files import replacing

if TYPE_CHECKING:
    import pandas

_NUMBERS = (
    *("seeds", "learner_mean", "baseline_mean", "difference", "standard_error"),
    *("lower", "upper", "won", "lost", "learner_worst", "baseline_worst", "worst_seed"),
    "missed_rate",
)
_LINE = 92


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison:
    """What `jd.compare` returns: paired differences, with an entry for each pair of learners.

    Print it to see a table. The differences are estimates, and their intervals are approximate.

    Attributes:
        field: What was compared.
        round: The round at which it was compared.
        confidence: The level of all the intervals together.
        classes: For a sweep, each pair's class. Otherwise None.
        learner: Each pair's first learner, with its setting if it has a batch of them.
        baseline: The learner that it is compared with.
        seeds: How many seeds were paired.
        learner_mean: The learner's mean over those seeds.
        baseline_mean: The baseline's mean over those seeds.
        difference: The learner's mean minus the baseline's. Below zero, the learner has less.
        standard_error: That of the difference, from the pairs. It is infinite with one seed.
        lower: The interval's lower end.
        upper: The interval's upper end.
        won: In how many seeds the learner had less than the baseline.
        lost: In how many it had more. The rest are ties.
        learner_worst: The learner's largest value in any seed.
        baseline_worst: The baseline's largest.
        worst_seed: The seed in which the learner had its largest.
        missed_rate: How common a failure these seeds could have missed. One that strikes this share
            of all seeds goes unseen with probability 1 - `confidence`, and a rarer one more often.
        notes: Sentences for a caption, which say what was compared and what was left out.

    Example:
        >>> import jaxdec as jd
        >>> models = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
        >>> runs = jd.run(jd.learners.E2D([3, 30]), models, truth=0, rounds=100, seeds=4)
        >>> found = jd.compare(runs)
        >>> found.learner, found.baseline, found.seeds.tolist()
        (('E2D, gamma=3',), ('E2D, gamma=30',), [4])
        >>> found.to_frame().shape
        (1, 18)
    """

    field: str
    round: int
    confidence: float
    classes: tuple[str, ...] | None
    learner: tuple[str, ...]
    baseline: tuple[str, ...]
    seeds: Int[np.ndarray, " pairs"]
    learner_mean: Float[np.ndarray, " pairs"]
    baseline_mean: Float[np.ndarray, " pairs"]
    difference: Float[np.ndarray, " pairs"]
    standard_error: Float[np.ndarray, " pairs"]
    lower: Float[np.ndarray, " pairs"]
    upper: Float[np.ndarray, " pairs"]
    won: Int[np.ndarray, " pairs"]
    lost: Int[np.ndarray, " pairs"]
    learner_worst: Float[np.ndarray, " pairs"]
    baseline_worst: Float[np.ndarray, " pairs"]
    worst_seed: Int[np.ndarray, " pairs"]
    missed_rate: Float[np.ndarray, " pairs"]
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        return self.to_text()

    def to_frame(self) -> "pandas.DataFrame":
        """Puts the comparison in a data frame.

        Returns:
            A pandas data frame with a row for each pair. It has the column `class` for a sweep,
            and a column for each other attribute but `notes`. Nothing is rounded or escaped.
        """
        import pandas

        shared = {"field": self.field, "round": self.round, "confidence": self.confidence}
        return pandas.DataFrame(self._names() | {n: getattr(self, n) for n in _NUMBERS} | shared)

    def to_text(self, path: str | PathLike[str] | None = None) -> str:
        """Writes the table in aligned columns, followed by its notes.

        Args:
            path: A file in which to save it too.

        Returns:
            The text. Where a cell has two numbers, the learner's comes first.
        """
        names = {key: list(map(printable, column)) for key, column in self._names().items()}
        numbers = self._rounded()
        columns = [_padded([key, *cells], "<") for key, cells in names.items()]
        columns += [_padded([key, *cells], ">") for key, cells in numbers.items()]
        rows = ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
        notes = " ".join(self.notes)
        return _saved("\n".join([*rows, "", *_lines(printable(notes)), ""]), path)

    def to_csv(self, path: str | PathLike[str] | None = None) -> str:
        """Writes the columns of `to_frame` as CSV, in full precision.

        Args:
            path: A file in which to save it too, in UTF-8.

        Returns:
            The text. A name that a spreadsheet would take for a formula starts with an apostrophe.
        """
        frame = self.to_frame()
        for key, column in self._names().items():
            frame[key] = [typesetting.spreadsheet_text(printable(name)) for name in column]
        text = frame.to_csv(index=False, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
        return _saved(text, path)

    def to_latex(self, path: str | PathLike[str] | None = None) -> str:
        """Writes the table as a LaTeX `tabular`, which needs the package `booktabs`.

        Args:
            path: A file in which to save it too, in UTF-8.

        Returns:
            The text, with the notes in comments above it, ready for a caption. Names are escaped.
            To save width, a sweep's classes are subheadings, and a baseline that every row shares
            is a heading.
        """
        escape = typesetting.latex_text
        columns = {"Learner": list(map(escape, self.learner))}
        if has_baselines := len(set(self.baseline)) > 1:
            columns["Baseline"] = list(map(escape, self.baseline))
        alignment = "l" * len(columns)
        for key, cells in self._rounded().items():
            columns[escape(key.capitalize())] = list(map(typesetting.latex_number, cells))
        count = len(columns)
        caption = " ".join(self.notes)
        lines = [
            r"% Needs \usepackage{booktabs}. For the caption:",
            *(f"% {line}" for line in _lines(escape(caption))),
            rf"\begin{{tabular}}{{@{{}}{alignment.ljust(count, 'r')}@{{}}}}",
            r"\toprule",
        ]
        if not has_baselines:
            lines += [
                rf" & \multicolumn{{{count - 1}}}{{c}}{{Against {escape(self.baseline[0])}}} \\",
                rf"\cmidrule(l){{2-{count}}}",
            ]
        lines.append(" & ".join(columns) + r" \\")
        for index, row in enumerate(zip(*columns.values(), strict=True)):
            if index == 0 or (self.classes and self.classes[index] != self.classes[index - 1]):
                lines.append(r"\midrule")
                if self.classes:
                    title = escape(self.classes[index])
                    lines.append(rf"\multicolumn{{{count}}}{{@{{}}l}}{{\emph{{{title}}}}} \\")
            lines.append(" & ".join(row) + r" \\")
        return _saved("\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""]), path)

    def _names(self) -> dict[str, tuple[str, ...]]:
        names = {"learner": self.learner, "baseline": self.baseline}
        return names if self.classes is None else {"class": self.classes} | names

    def _rounded(self) -> dict[str, list[str]]:
        shown = list(map(typesetting.with_interval, self.difference, self.lower, self.upper))
        columns = {
            "means": _side_by_side(self.learner_mean, self.baseline_mean),
            "difference": [difference for difference, _ in shown],
            f"{100 * self.confidence:.10g}% interval": [interval for _, interval in shown],
            "won / lost": [
                f"{won} / {lost}" for won, lost in zip(self.won, self.lost, strict=True)
            ],
            "worst": _side_by_side(self.learner_worst, self.baseline_worst),
        }
        # A count that every row shares is in the notes.
        return columns | ({"seeds": list(map(str, self.seeds))} if np.ptp(self.seeds) else {})


def _side_by_side(
    own: Float[np.ndarray, " pairs"], other: Float[np.ndarray, " pairs"]
) -> list[str]:
    return [" / ".join(map(typesetting.short, pair)) for pair in zip(own, other, strict=True)]


def _lines(text: str) -> list[str]:
    return textwrap.wrap(text, _LINE, break_long_words=False, break_on_hyphens=False)


def _padded(cells: list[str], side: str) -> list[str]:
    width = max(map(len, cells))
    return [f"{cell:{side}{width}}" for cell in cells]


def _saved(text: str, path: str | PathLike[str] | None) -> str:
    if path is not None:
        with replacing(Path(path)) as file:
            file.write(text.encode())
    return text
