"""Names and numbers, as a terminal, a spreadsheet or LaTeX should get them."""

import math
import re
import unicodedata
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Decimal

from jaxdec.core.text import printable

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


def latex_number(text: str) -> str:
    """Returns numbers from `with_interval` in math mode."""
    powers = re.sub(r"e\+?(-?\d+)", r" \\times 10^{\1}", text)
    return "$" + powers.replace("inf", r"\infty") + "$"


def short(number: float) -> str:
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
