"""Reading users' files into arguments for a constructor."""

import gzip
import io
import json
import tokenize
import tomllib
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from jaxdec.core import checks
from jaxdec.core.machine import memory_room

# A table's cells take about 30 times the memory of its text.
_MAX_CHARACTERS = 500_000_000
_DAMAGE = (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error, tokenize.TokenError)
_SUFFIXES = {
    "an old or binary Excel workbook": "xls xlsb",
    "an OpenDocument spreadsheet": "ods",
    "a Numbers spreadsheet": "numbers",
    "a compressed file": "bz2 xz zst zip 7z tar",
    "a JSON file": "json jsonl ndjson",
    "a YAML file": "yaml yml",
    "an HTML or XML file": "html htm xml",
    "a Parquet file": "parquet",
    "an Arrow file": "feather arrow",
    "an HDF5 file": "h5 hdf5",
    "a MATLAB file": "mat",
    "an R, Stata or SPSS file": "rds rdata dta sav",
    "a pickle": "pkl pickle pt",
    "a database": "db sqlite",
    "a document": "pdf doc docx rtf",
}
_SIGNATURES = {
    b"PK\x03\x04": "a zip archive, or an .xlsx or .npz file under another suffix",
    b"\x93NUMPY": "a .npy file under another suffix",
    b"\xd0\xcf\x11\xe0": "an old or binary Excel workbook",
    b"\x1f\x8b": "a compressed file",
    b"PAR1": "a Parquet file",
    b"%PDF": "a document",
}


def read_text(path: Path, encoding: str | None = None, remedy: str = "Save it as UTF-8.") -> str:
    problem = f"{path} is not {encoding or 'UTF-8 or UTF-16'} text"
    try:
        opener = gzip.open if path.suffix.lower() == ".gz" else open
        with opener(path, "rb") as raw:
            file = io.TextIOWrapper(raw, encoding or json.detect_encoding(raw.peek(4)))
            text = file.read(_MAX_CHARACTERS + 1).removeprefix("\ufeff")
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise ValueError(f"{path} is not a whole gzip file. Copy it again.") from None
    except LookupError:
        raise ValueError(
            f"encoding is {encoding!r}, but must name a text encoding, such as cp1252 or utf-16."
        ) from None
    except UnicodeError as error:
        raise ValueError(f"{problem} ({error}). {remedy}") from None
    if len(text) >= _MAX_CHARACTERS:
        raise ValueError(f"{path} has over {_MAX_CHARACTERS:,} characters. Save it as .npz.")
    if "\0" in text:
        raise ValueError(f"{problem}: it holds NUL characters. {remedy}")
    return text


def unread_format(path: Path) -> str | None:
    """Returns the name of the file's format, if its suffix or first bytes show an unread one."""
    suffix = path.suffix.lower()[1:]
    if named := next(
        (name for name, suffixes in _SUFFIXES.items() if suffix in suffixes.split()), None
    ):
        return named
    if suffix == "gz":
        return None
    with path.open("rb") as file:
        start = file.read(8)
    if suffix in ("xlsx", "xlsm") and start.startswith((b"PK", b"\xd0")):
        return None  # the second is a workbook with a password
    return next((name for mark, name in _SIGNATURES.items() if start.startswith(mark)), None)


def read_arrays(path: Path) -> np.ndarray | dict[str, np.ndarray]:
    """Returns the array of a .npy file, or the arrays of a .npz file by name."""
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            size = 8 * loaded.size
        else:
            with loaded:
                size = sum(member.file_size for member in loaded.zip.infolist())
                if size <= min(checks.MEMORY_LIMIT, memory_room().size):
                    loaded = {name: np.asarray(array)[()] for name, array in loaded.items()}
    except _DAMAGE:
        raise ValueError(
            f"{path} is damaged, or is not a NumPy file of plain arrays (pickled objects are never "
            "read). Save numeric arrays with numpy.save or numpy.savez."
        ) from None
    checks.memory(str(path), size, "Save a smaller class.")
    return loaded


def parsed_toml(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"not valid TOML: {error}.") from None
