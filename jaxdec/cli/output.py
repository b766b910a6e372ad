"""The tables, numbers and notes that several commands print."""

import math
import textwrap
from collections.abc import Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

from jaxdec.core.bracket import BY_MERGING
from jaxdec.core.text import printable
from jaxdec.models import ModelClass
from jaxdec.models.coverage import ALL_POLICIES, ESTIMATES, LISTED_POLICIES, is_sample
from jaxdec.models.mdps.tabular import TabularMDP

WIDTH = 92
_COVERS_NOTES = {
    ALL_POLICIES: "The value is over every Markov policy.",
    LISTED_POLICIES: "The value is relative to the listed policies.",
    ESTIMATES: "The bracket leaves out the error of those estimates.",
    BY_MERGING: "The bracket holds for whole episodes. They were too many to list, so it comes "
    "from summaries of them, and may stay open.",
    "whole class": "The bracket holds for the whole class. Nothing was sampled.",
    "draws": "Only draws from the class were solved, so the lower bound alone holds for all of it.",
    "draws and listed policies": "Only draws from the class were solved, over a list of policies. "
    "Relative to that list, the lower bound alone holds for the whole class.",
}


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Returns the cells as text, in aligned columns."""
    lines = [list(header), *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def outwards(lower: float, upper: float, digits: int) -> list[str]:
    """Returns both bounds as text, rounded outwards so that they still hold."""
    return [
        f"{float(Context(digits, rounding).create_decimal(float(bound))):.{digits}g}"
        for bound, rounding in ((lower, ROUND_FLOOR), (upper, ROUND_CEILING))
    ]


def paragraph(text: str) -> str:
    return textwrap.fill(text, WIDTH, break_on_hyphens=False)


def covers_note(covers: str | None) -> str:
    """Returns the sentences that say what a bracket holds for."""
    return paragraph(f"Covers: {covers}. {_COVERS_NOTES.get(str(covers), '')}")


def finite(number: float) -> float | None:
    """Returns the number as JSON can hold it."""
    return float(number) if math.isfinite(number) else None


def sample_note(models: ModelClass, can_be_whole: bool = True) -> str | None:
    """Returns what to say of a sample of an infinite class, or None for any other class."""
    if not is_sample(models):
        return None
    note = (
        f"These {len(models):,} models are a sample of an infinite class, which may be harder. "
        "The results are for the sample alone, and change with its size and seed."
    )
    if can_be_whole and models.structure().form(TabularMDP) is None:
        note += (
            " For every Bernoulli bandit, give counts with --beta-prior fit or --beta-prior 1,1 "
            "(beta_prior in TOML), and no size."
        )
    return paragraph(note)
