"""The fields of `Runs`, flattened into named arrays and JSON values."""

from collections.abc import Mapping
from typing import TypeVar

from jaxdec.results.runs import Guarantee
from jaxdec.storage.files import Contents

Value = TypeVar("Value")


def flattened(fields: Contents) -> Contents:
    flat = dict(fields)
    flat |= prefixed("guarantee.", vars(flat.pop("_guarantee")))
    flat |= prefixed("parameters.", flat.pop("parameters"))
    return flat


def unflattened(flat: Contents) -> Contents:
    fields: Contents = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in flat.items()
        if "." not in name
    }
    guarantee = Guarantee(**under("guarantee.", flat))
    return fields | {"parameters": under("parameters.", flat), "_guarantee": guarantee}


def prefixed(prefix: str, fields: Mapping[str, Value]) -> dict[str, Value]:
    return {prefix + name: value for name, value in fields.items()}


def under(prefix: str, flat: Mapping[str, Value]) -> dict[str, Value]:
    return {
        name.removeprefix(prefix): value for name, value in flat.items() if name.startswith(prefix)
    }
