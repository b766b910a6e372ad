"""The rows of a text file whose cells are separated by commas, semicolons, tabs or bars."""

import csv
import io
import itertools
import re

from jaxdec.cli.files import read_text
from jaxdec.cli.tables.notation import is_number
from jaxdec.cli.tables.source import Row, Source

_SEPARATORS = ",;\t|"
_SAMPLE_ROWS = 100
_MEAN = re.compile(r"[01]?|\d*\.[\deE+-]*")
_UNSPLIT = re.compile(rf"\d\s*[{_SEPARATORS}]|[{_SEPARATORS}]\s*\d")


def read_delimited(source: Source) -> tuple[list[Row], str]:
    """Returns the rows that hold anything, and their separator."""
    remedy = f"Name its encoding, as in {source.option('encoding', 'cp1252')}."
    text = read_text(source.path, source.encoding, remedy)
    if declared := re.match(r"sep=(.)\n", text):  # Excel's way to name it
        separator, text = declared[1], text[declared.end() - 1 :]
    else:
        separator = _separator(text, "\t" if source.path.suffix.lower() == ".tsv" else ",")
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    rows, line = [], 1
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                rows.append(Row(line, stripped))
            line = reader.line_num + 1
    except csv.Error as error:
        advice = "Check the quotes, and that the file is complete."
        raise source.error(f"line {line}:", f"{error}. {advice}") from None
    return rows, separator


def _separator(text: str, usual: str) -> str:
    """Returns the separator that leaves the fewest numbers stuck to their neighbours."""
    samples = {separator: _sample(text, separator) for separator in usual + _SEPARATORS}
    rows = samples[usual]
    if len(set(map(len, rows))) == 1 and len(rows[0]) > 1:
        # Names may hold the other separators. Split decimal commas would not leave means.
        plain = set("".join(rows[0])).isdisjoint(_SEPARATORS.replace(usual, ""))
        if plain or all(_MEAN.fullmatch(cell.strip()) for cell in rows[-1][1:]):
            return usual
    # A table of words alone has no faults to tell by, but only its own separator splits it.
    unsplit = {
        separator: min(map(len, rows), default=1) == 1 for separator, rows in samples.items()
    }
    return min(samples, key=lambda separator: (_faults(samples[separator]), unsplit[separator]))


def _faults(rows: list[list[str]]) -> tuple[bool, int]:
    """Returns whether no row has a number, and a count of the signs of a wrong separator."""
    texts = [[cell for cell in row if not is_number(cell.strip())] for row in rows]
    wordy = sum(len(row_texts) == len(row) for row_texts, row in zip(texts, rows, strict=True))
    stuck = sum(len(_UNSPLIT.findall(cell)) for row_texts in texts for cell in row_texts)
    return wordy == len(rows), wordy + stuck


def _sample(text: str, separator: str) -> list[list[str]]:
    lines = filter(lambda line: line.strip(f"{_SEPARATORS} \n"), io.StringIO(text))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        return list(itertools.islice(reader, _SAMPLE_ROWS))
    except csv.Error:
        return []
