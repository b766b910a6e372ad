"""Reading users' files into arguments for a constructor."""

import tokenize
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from jaxdec.core import checks

_DAMAGE = (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error, tokenize.TokenError)


def read_text(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{path} is not UTF-8 text (byte {error.start} cannot be decoded). Save it with the "
            "UTF-8 encoding."
        ) from None
    if "\0" in text:
        raise ValueError(f"{path} holds NUL bytes, so it is not UTF-8 text. Save it as UTF-8.")
    return text


def read_arrays(path: Path) -> np.ndarray | dict[str, Any]:
    """The array of a .npy file, or the arrays of a .npz file by name."""
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            size = 8 * loaded.size
        else:
            with loaded:
                size = sum(member.file_size for member in loaded.zip.infolist())
                if size <= checks.MEMORY_LIMIT:
                    loaded = {name: np.asarray(array)[()] for name, array in loaded.items()}
    except _DAMAGE:
        raise ValueError(
            f"{path} is damaged, or is not a NumPy file of plain arrays (pickled objects are never "
            "read). Save numeric arrays with numpy.save or numpy.savez."
        ) from None
    checks.memory(str(path), size, "Save a smaller class.")
    return loaded
