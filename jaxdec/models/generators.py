"""Validating the arguments of built-in and random instances."""

from typing import Any

import numpy as np

from jaxdec.core import checks


def counts(**given: Any) -> list[int]:
    """Sizes, each at least one."""
    return [checks.integer(name, value, least=1) for name, value in given.items()]


def require_room(entries: float) -> None:
    """For an instance with so many entries in its tables."""
    checks.memory("This instance", 32.0 * entries, "Make it smaller.")


def generator(seed: Any, entries: float) -> np.random.Generator:
    require_room(entries)
    return np.random.default_rng(checks.integer("seed", seed))
