"""The progress bar of all long work."""

import sys

from tqdm import tqdm

from jaxdec.core.text import printable

_SECONDS_BETWEEN_LOG_LINES = 30


def progress_bar(
    total: int, name: str, wanted: bool | None = None, *, unit: str, in_logs: bool = False
) -> tqdm:
    """Returns a bar, which by default appears after two seconds in a terminal or notebook.

    With `in_logs` it also writes to a file, such as a batch job's, now and then.
    """
    watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    slow = in_logs and not watched
    return tqdm(
        total=total,
        desc=printable(name),
        unit=f" {unit}",
        unit_scale=True,
        delay=0 if wanted else _SECONDS_BETWEEN_LOG_LINES if slow else 2,
        mininterval=_SECONDS_BETWEEN_LOG_LINES if slow else 0.1,
        leave=False,
        disable=not (watched or in_logs if wanted is None else wanted),
    )
