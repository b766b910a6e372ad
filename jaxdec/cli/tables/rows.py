"""The rows of a file: a sheet of a workbook, or text with commas, semicolons, tabs or bars."""

import csv
import io
import itertools
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO

from jaxdec.cli.files import read_text
from jaxdec.cli.tables.notation import MARKS, is_number
from jaxdec.cli.tables.source import Row, Source, folded
from jaxdec.core import checks

Filled = dict[int, dict[int, str]]  # a sheet's texts, by line and column

_SEPARATORS = ",;\t|"
_SAMPLE_ROWS = 100
_MEAN = re.compile(r"[01]?|\d*\.[\deE+-]*")
# A digit beside a separator, within one cell, shows that the line was split at another.
_UNSPLIT = re.compile(rf"\d\s*[{_SEPARATORS}]|[{_SEPARATORS}]\s*\d")

# What openpyxl lets through from the archive and from its XML.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, NotImplementedError)
_BAD_XML = (SyntaxError, LookupError, TypeError, ValueError, AttributeError)
_BYTES_PER_XML_BYTE = 8
_SMALLER = "Save the table alone, or as a .npy file."


def read_rows(source: Source) -> tuple[list[Row], str | None]:
    """Returns the rows that hold anything, and their separator, which a workbook lacks."""
    if source.path.suffix.lower() in (".xlsx", ".xlsm"):
        return _read_workbook(source), None
    if source.sheet is not None:
        raise ValueError(f"sheet applies to .xlsx files, and {source.path} is none. Drop it.")
    return _read_delimited(source)


def _read_delimited(source: Source) -> tuple[list[Row], str]:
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


def _read_workbook(source: Source) -> list[Row]:
    """Returns the rows that hold anything, all of one length."""
    damaged = ValueError(
        f"{source.path} is damaged, has a password, or is not an Excel workbook. Save it again as "
        ".xlsx or as CSV."
    )
    # openpyxl warns of styles and extensions that it drops, none of which is a value.
    with source.path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            size = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
        except _DAMAGE:
            raise damaged from None
        checks.memory(str(source.path), _BYTES_PER_XML_BYTE * size, _SMALLER)
        try:
            sheets = dict(_sheets(file, source))
        except _DAMAGE + _BAD_XML:
            raise damaged from None
    filled = _chosen_sheet(source, sheets)
    width = max((max(cells) + 1 for cells in filled.values()), default=0)
    checks.memory(str(source.path), 8 * width * len(filled), _SMALLER)
    return [Row(line, [texts.get(k, "") for k in range(width)]) for line, texts in filled.items()]


def _sheets(file: IO[bytes], source: Source) -> Iterator[tuple[str, Filled]]:
    """Yields each sheet's title and its texts by line and column. No formula is evaluated."""
    import openpyxl

    saved, written = (
        openpyxl.load_workbook(file, read_only=True, data_only=values).worksheets
        for values in (True, False)
    )
    mark = MARKS[source.decimal or "point"]
    for results, formulas in zip(saved, written, strict=True):
        if results.sheet_state != "visible" and source.sheet is None:
            continue
        filled: Filled = {}
        for sheet in (results, formulas):
            sheet.reset_dimensions()  # some programs record a wrong size
        for line, pair in enumerate(zip(results.rows, formulas.rows, strict=True), 1):
            for column, (cell, formula) in enumerate(zip(*pair, strict=True)):
                # A formula with no saved result must not pass for an empty cell.
                unsaved = cell.value is None and cell.data_type == "n"
                if text := _text(formula.value if unsaved else cell.value, mark):
                    filled.setdefault(line, {})[column] = text
        yield results.title, filled


def _text(value: object, mark: str) -> str:
    if isinstance(value, float):
        return repr(value).replace(".", mark)
    return "" if value is None else str(value).strip()


def _chosen_sheet(source: Source, sheets: dict[str, Filled]) -> Filled:
    """Returns the sheet that was asked for, or else the only one with numbers."""
    if source.sheet is not None:
        spellings = {folded(name): name for name in sheets}
        asked = source.sheet if source.sheet in sheets else spellings.get(folded(source.sheet))
        return sheets[checks.choice(f"{source.path}: sheet", asked or source.sheet, list(sheets))]
    tables = [
        name
        for name, filled in sheets.items()
        if any(is_number(cell) for cells in filled.values() for cell in cells.values())
    ]
    if len(tables) > 1:
        raise ValueError(
            f"{source.path} has numbers on the sheets {', '.join(map(repr, tables))}. Choose one, "
            f"as in {source.option('sheet', tables[0])}."
        )
    return sheets[tables[0]] if tables else next(iter(sheets.values()), {})
