"""What `compare` returns, and its tables for a terminal, a spreadsheet or LaTeX."""

import csv
import math
import re
import textwrap
import unicodedata
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Decimal
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float, Int

from jaxdec.core.text import printable
from jaxdec.storage.files import replacing

if TYPE_CHECKING:
    import pandas

_NUMBERS = (
    *("seeds", "learner_mean", "baseline_mean", "difference", "standard_error"),
    *("lower", "upper", "won", "lost", "learner_worst", "baseline_worst", "worst_seed"),
    "missed_rate",
)
_LINE_WIDTH = 92

# A spreadsheet may begin a cell after any of these separators, even inside quotes.
_BEFORE_FORMULA = re.compile(r"""(?:^|(?<=[;\t\r\n]))(?=[\s"]*[=+\-@])|^(?=[\t\r])""")
_MAX_DIGITS = 6
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
_SYMBOLS = {
    **{"ϵ": r"\epsilon", "ε": r"\varepsilon", "ϕ": r"\phi", "φ": r"\varphi", "ς": r"\varsigma"},
    **{"ϑ": r"\vartheta", "\u2113": r"\ell", "∞": r"\infty", "√": r"\surd", "∇": r"\nabla"},
    **{"≤": r"\leq", "≥": r"\geq", "≠": r"\neq", "≈": r"\approx", "∝": r"\propto", "∈": r"\in"},
    **{"±": r"\pm", "·": r"\cdot", "→": r"\to", "←": r"\gets", "°": r"{}^\circ", "∆": r"\Delta"},
    **{"\N{MULTIPLICATION SIGN}": r"\times", "\N{MINUS SIGN}": "-", "\N{PRIME}": "{}'"},
    **{mark: f"{{}}^{digit}" for digit, mark in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")},
    **{mark: f"{{}}_{digit}" for digit, mark in enumerate("₀₁₂₃₄₅₆₇₈₉")},
}
# What pdfLaTeX prints as it is without any package, besides ASCII and most accented letters.
_KNOWN = "ßæÆœŒøØłŁ¡¿£€§©®™…—“”\N{EN DASH}\N{LEFT SINGLE QUOTATION MARK}\u2019"
_MARKS = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327"
_ACCENTS = dict(zip(_MARKS, "`'^~=u.\"rHvc", strict=True))


def _greek(letter: str) -> str:
    name = unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")
    return f"$\\{name.lower() if letter.islower() else name.title()}$"


_LATEX = (
    {special: f"\\{special}" for special in "#$%&_{}"}
    # At the start of a row, these would be read as arguments of the line break before it.
    | {special: f"{{{special}}}" for special in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
    }
    | {letter: _greek(letter) for letter in _GREEK}
    | {symbol: f"${command}$" for symbol, command in _SYMBOLS.items()}
)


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
            frame[key] = [spreadsheet_text(printable(name)) for name in column]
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
        columns = {"Learner": list(map(latex_text, self.learner))}
        if has_baselines := len(set(self.baseline)) > 1:
            columns["Baseline"] = list(map(latex_text, self.baseline))
        alignment = "l" * len(columns)
        for key, cells in self._rounded().items():
            columns[latex_text(key.capitalize())] = list(map(_latex_number, cells))
        count = len(columns)
        caption = " ".join(self.notes)
        lines = [
            r"% Needs \usepackage{booktabs}. For the caption:",
            *(f"% {line}" for line in _lines(latex_text(caption))),
            rf"\begin{{tabular}}{{@{{}}{alignment.ljust(count, 'r')}@{{}}}}",
            r"\toprule",
        ]
        if not has_baselines:
            baseline = latex_text(self.baseline[0])
            lines += [
                rf" & \multicolumn{{{count - 1}}}{{c}}{{Against {baseline}}} \\",
                rf"\cmidrule(l){{2-{count}}}",
            ]
        lines.append(" & ".join(columns) + r" \\")
        for index, row in enumerate(zip(*columns.values(), strict=True)):
            if index == 0 or (self.classes and self.classes[index] != self.classes[index - 1]):
                lines.append(r"\midrule")
                if self.classes:
                    title = latex_text(self.classes[index])
                    lines.append(rf"\multicolumn{{{count}}}{{@{{}}l}}{{\emph{{{title}}}}} \\")
            lines.append(" & ".join(row) + r" \\")
        return _saved("\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""]), path)

    def _names(self) -> dict[str, tuple[str, ...]]:
        names = {"learner": self.learner, "baseline": self.baseline}
        return names if self.classes is None else {"class": self.classes} | names

    def _rounded(self) -> dict[str, list[str]]:
        shown = list(map(with_interval, self.difference, self.lower, self.upper))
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
    return [" / ".join(map(_short, pair)) for pair in zip(own, other, strict=True)]


def _lines(text: str) -> list[str]:
    return textwrap.wrap(text, _LINE_WIDTH, break_long_words=False, break_on_hyphens=False)


def _padded(cells: list[str], side: str) -> list[str]:
    width = max(map(len, cells))
    return [f"{cell:{side}{width}}" for cell in cells]


def _saved(text: str, path: str | PathLike[str] | None) -> str:
    if path is not None:
        with replacing(Path(path)) as file:
            file.write(text.encode())
    return text


def spreadsheet_text(name: str) -> str:
    """Returns `name`, with an apostrophe wherever a spreadsheet could see a formula begin."""
    return _BEFORE_FORMULA.sub("'", name)


def latex_text(name: str) -> str:
    """Returns LaTeX that prints `name`. A character that pdfLaTeX lacks becomes its code point."""
    escaped = "".join(map(_latex_character, unicodedata.normalize("NFC", printable(name))))
    # Doubled, these would join into a dash or a quotation mark.
    return re.sub(r"([-',])(?=\1)", r"\1{}", escaped)


def _latex_character(character: str) -> str:
    if character in _LATEX or character.isascii() or character in _KNOWN:
        return _LATEX.get(character, character)
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    if (plain := unicodedata.normalize("NFKC", character)) != character:
        return "".join(map(_latex_character, plain))
    return f"(U+{ord(character):04X})"


def _latex_number(text: str) -> str:
    """Returns numbers from `with_interval` in math mode."""
    powers = re.sub(r"e\+?(-?\d+)", r" \\times 10^{\1}", text)
    return "$" + powers.replace("inf", r"\infty") + "$"


def _short(number: float) -> str:
    """Returns a number to three digits, or to the nearest whole one if it has a few more."""
    return _shown(Decimal(f"{number:.0f}" if 100 <= abs(number) < 1e6 else f"{number + 0.0:#.3g}"))


def with_interval(estimate: float, lower: float, upper: float) -> tuple[str, str]:
    """Returns an estimate and its interval, to the second digit of the interval's half-width.

    The interval is rounded outwards, so that it keeps its confidence.
    """
    margin = (upper - lower) / 2
    if not 0 < margin < math.inf:
        point = _shown(Decimal(f"{estimate + 0.0:.4g}"))
        return point, "[-inf, inf]" if margin else f"[{point}, {point}]"
    leading = Decimal(max(abs(lower), abs(upper))).adjusted()
    last = max(Decimal(margin).adjusted() - 1, leading - _MAX_DIGITS + 1)
    unit = Decimal(1).scaleb(last if leading > _MAX_DIGITS else min(last, 0))
    middle, low, high = (
        _shown(Decimal(repr(float(number))).quantize(unit, rounding))
        for number, rounding in (
            (estimate, ROUND_HALF_EVEN),
            (lower, ROUND_FLOOR),
            (upper, ROUND_CEILING),
        )
    )
    return middle, f"[{low}, {high}]"


def _shown(number: Decimal) -> str:
    is_plain = -5 < number.adjusted() <= _MAX_DIGITS
    if not number:
        return f"{abs(number):f}" if is_plain else "0"
    return f"{number:f}" if is_plain else f"{number:e}"
