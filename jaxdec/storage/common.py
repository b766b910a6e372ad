"""The file that holds what all the tasks of a directory of runs share."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from jaxdec.models.plausible.base import Certifier, NoCertifier
from jaxdec.models.plausible.conjugate import BetaCertifier, LinearCertifier
from jaxdec.models.plausible.finite import TableCertifier
from jaxdec.results.guarantee import Guarantee
from jaxdec.results.runs import Seeds
from jaxdec.storage import files
from jaxdec.storage.files import Contents, prefixed, under
from jaxdec.storage.recognition import Signature
from jaxdec.storage.tasks import Marks

COMMON = "common.npz"
_KIND = "jaxdec-common"
_CERTIFIERS: dict[str, Callable[..., Certifier]] = {
    each.kind: each for each in (NoCertifier, TableCertifier, BetaCertifier, LinearCertifier)
}


class Common(NamedTuple):
    """What a directory of runs holds apart from its tasks.

    Attributes:
        signature: None if the learner is about to get more settings, and so needs a new one.
        width: The most tasks that are played at once. Format 3 set no such limit.
    """

    marks: Marks
    signature: Signature | None
    batch: tuple[int, ...]
    seeds: Seeds
    fields: Contents
    width: int | None


def read_common(directory: Path) -> Common:
    with files.reading(path := directory / COMMON):
        flat = files.read_archive(path, _KIND)
        seeds, fields = Seeds(**under("seeds.", flat)), unflattened(under("runs.", flat))
        marks = Marks(flat["identity"], tuple(map(tuple, flat.get("earlier", ()))))
        signature, batch = Signature.read(flat), tuple(flat["batch"])
        return Common(marks, signature, batch, seeds, fields, flat.get("width"))


def write_common(directory: Path, common: Common) -> None:
    marks, signature, batch, seeds, fields, width = common
    assert signature is not None
    flat = prefixed("seeds.", seeds._asdict()) | prefixed("runs.", _flattened(fields))
    flat |= {"identity": marks.digests, "earlier": marks.earlier, "batch": batch, "width": width}
    files.write_archive(directory / COMMON, _KIND, flat | signature.fields())


def _flattened(fields: Contents) -> Contents:
    """Returns the fields of `Runs` as named arrays and JSON values."""
    flat = dict(fields)
    flat |= prefixed("guarantee.", vars(flat.pop("_guarantee")))
    certifier = flat.pop("_certifier").stored()
    flat |= prefixed("certifier.", vars(certifier) | {"kind": certifier.kind})
    flat |= prefixed("parameters.", flat.pop("parameters"))
    return flat


def unflattened(flat: Contents) -> Contents:
    fields: Contents = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in flat.items()
        if "." not in name
    }
    if stored := under("certifier.", flat):
        fields["_certifier"] = _CERTIFIERS[stored.pop("kind")](**stored)
    guarantee = Guarantee(**under("guarantee.", flat))
    return fields | {"parameters": under("parameters.", flat), "_guarantee": guarantee}
