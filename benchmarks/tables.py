"""Tables that print as Markdown while they fill, and keep their numbers for JSON."""

from typing import NamedTuple

import numpy as np


class Cell(NamedTuple):
    text: str
    data: object


class Table:
    def __init__(self, title: str, *columns: str) -> None:
        self.title, self.columns, self.rows = title, columns, []
        print(f"\n{title}\n")
        _print(columns)
        _print(["---"] * len(columns))

    def add(self, *cells: Cell | str) -> None:
        cells = [cell if isinstance(cell, Cell) else Cell(cell, cell) for cell in cells]
        self.rows.append({name: cell.data for name, cell in zip(self.columns, cells, strict=True)})
        _print(cell.text for cell in cells)


def number(value, style: str = ",") -> Cell:
    """JSON has no infinity, so what failed or was not measured is null."""
    if value is None:
        return Cell("unmeasured", None)
    return Cell(format(value, style), np.asarray(value).item() if np.isfinite(value) else None)


def micro(seconds: float) -> Cell:
    return number(1e6 * seconds, ",.1f" if seconds < 1e-4 else ",.0f")


def certified(converged) -> Cell:
    good, every = int(np.sum(converged)), np.size(converged)
    return Cell(f"{good:,} of {every:,}", {"certified": good, "of": every})


def share_certified(converged) -> Cell:
    """Rounded down, so that 100% means every round."""
    return Cell(f"{100 * converged.sum() // converged.size}%", converged.mean().item())


def with_notes(main: Cell, **notes: Cell) -> Cell:
    text = f"{main.text} ({', '.join(note.text for note in notes.values())})"
    return Cell(text, {"value": main.data} | {name: note.data for name, note in notes.items()})


def time_and_gap(seconds: float, gap: float) -> Cell:
    return with_notes(micro(seconds), gap=number(gap, ".0e"))


def _print(texts) -> None:
    print("| " + " | ".join(texts) + " |", flush=True)
