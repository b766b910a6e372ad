"""Numbers as people write them: decimal commas, thousands separators and percent signs."""

import re

_MISSING = ("", "na", "n/a", "#n/a", "<na>", "null", "none", "-", "?")
# Spaces and apostrophes that may separate thousands.
_GAPS = " '\u00a0\u2009\u2019\u202f"
_PATTERNS = {
    decimal: re.compile(
        rf"(?P<whole>[+-]?(?:[1-9]\d{{0,2}}(?P<gap>[{group}{_GAPS}])(?:\d{{2,3}}(?P=gap))*\d{{3}}"
        rf"|\d+|(?=[{mark}]\d)))(?:[{mark}](?P<fraction>\d*))?"
        r"(?:[eE](?P<exponent>[+-]?\d{1,4}))?\s*(?P<percent>%)?"
    )
    for decimal, (mark, group) in {"point": (".", ","), "comma": (",", ".")}.items()
}
MARKS = {"point": ".", "comma": ","}
OTHER = {"point": "comma", "comma": "point"}


def number(cell: str, decimal: str) -> float | None:
    """Returns the number in `cell`, or None.

    `decimal` names the decimal mark, and the other mark may separate thousands.
    """
    if decimal == "point" or "." not in cell:
        try:
            return float(cell)
        except ValueError:
            pass
    if not (found := _PATTERNS[decimal].fullmatch(cell)):
        return None
    whole = found["whole"].replace(found["gap"] or " ", "")
    # Moving the exponent rounds once, so 7.3% has the bits of 0.073.
    exponent = int(found["exponent"] or 0) - (2 if found["percent"] else 0)
    return float(f"{whole}.{found['fraction'] or 0}e{exponent}")


def is_number(cell: str) -> bool:
    return number(cell, "point") is not None or number(cell, "comma") is not None


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING


def is_missing_label(cell: str) -> bool:
    """Returns whether it stands for no label. "None" and "-" are as often real ones."""
    return cell.lower() in (*_MISSING, "nan") and cell.lower() not in ("none", "-")


def is_word(cell: str) -> bool:
    """Returns whether it is text, and not a number, a missing value or a typo such as "0..5"."""
    return not is_number(cell) and not is_missing(cell) and any(map(str.isalpha, cell))


def proven_decimal(cells: list[str]) -> str | None:
    """Returns the decimal mark of the first cell that allows only one: 0,5 does, but not 1,500."""
    for cell in cells:
        allowed = [decimal for decimal in MARKS if number(cell, decimal) is not None]
        if len(allowed) == 1:
            return allowed[0]
    return None
