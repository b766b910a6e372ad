"""Validating and describing the arguments of runs and agents."""

import dataclasses
from collections.abc import Iterator

import numpy as np
from jaxtyping import Float, Int

from jaxdec.core import checks
from jaxdec.core.struct import Struct, map_unshared, unshared_fields, unshared_leaves
from jaxdec.core.types import Tensor
from jaxdec.learners.base import Learner
from jaxdec.models.arguments import reference_weights
from jaxdec.models.base import ModelClass

LARGEST_SEED = 2**32 - 1
_MAX_SEEDS = 10**7
_RECORDABLE = ("p", "posterior", "gamma", "reward")


def checked_learner(learner: Learner) -> tuple[int, ...]:
    """Returns the shape to which the learner's parameters broadcast."""
    checks.instance("learner", learner, Learner, "a learner such as jd.learners.E2D(10.0)")
    parameters = dict(_parameters(learner))
    for name, value in parameters.items():
        checks.concrete(name, value)
    return checks.batch_shape(**{name: np.shape(value) for name, value in parameters.items()})


def first_setting(learner: Learner) -> Learner:
    """Returns the learner with the first value of each parameter in its batch."""
    return map_unshared(lambda leaf: np.asarray(leaf).flat[0], learner)


def named_parameters(learner: Learner, batch: tuple[int, ...]) -> dict[str, np.ndarray]:
    """Each numeric parameter, at every position of the batch."""
    return {name: np.broadcast_to(value, batch).copy() for name, value in _parameters(learner)}


def narrowed_learner(
    learner: Learner, wanted: dict[str, np.ndarray]
) -> tuple[Learner, np.ndarray] | None:
    """Returns the learner with only the `wanted` settings, and the place of each in its batch.

    `wanted` is what `named_parameters` gave. The result is None if the learner lacks one of them,
    or has just those.
    """
    own = named_parameters(learner, batch := checked_learner(learner))
    if own.keys() != wanted.keys() or all(np.array_equal(own[key], wanted[key]) for key in own):
        return None

    def settings(parameters: dict[str, np.ndarray]) -> Iterator[tuple[float, ...]]:
        return zip(*(parameters[key].ravel().tolist() for key in own), strict=True)

    numbers = {setting: number for number, setting in enumerate(settings(own))}
    places = np.array([numbers.get(setting, -1) for setting in settings(wanted)])
    if places.min() < 0:
        return None
    shape = next(iter(wanted.values())).shape

    def narrowed(leaf: Tensor) -> Tensor:
        values = np.broadcast_to(leaf, batch).ravel()[places].reshape(shape)
        return _unbroadcast(values) if np.ndim(leaf) else leaf

    return map_unshared(narrowed, learner), places


def _unbroadcast(values: np.ndarray) -> np.ndarray:
    """Returns the smallest array that broadcasts to `values`."""
    for axis in range(values.ndim):
        first = values.take([0], axis)
        if values.shape[axis] > 1 and (values == first).all():
            return _unbroadcast(first[0] if axis == 0 else first)
    return values


def _parameters(record: Struct, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    fields = unshared_fields(record).items()
    for name, value in sorted(fields, key=lambda field: isinstance(field[1], Struct)):
        if isinstance(value, Struct):
            yield from _parameters(value, f"{prefix}{name}.")
        else:
            leaves = unshared_leaves(value)
            for index, leaf in enumerate(leaves):
                yield prefix + name + (f".{index}" if len(leaves) > 1 else ""), leaf


def describe(value: object) -> str:
    """A short call-like text, without the settings that were left at their defaults."""
    if isinstance(value, Struct):
        fields = sorted(dataclasses.fields(value), key=lambda field: field.kw_only is True)  # type: ignore[arg-type]
        texts = {field: describe(getattr(value, field.name)) for field in fields}
        shown = [
            f"{f.name.rstrip('_')}={text}"
            for f, text in texts.items()
            if text != describe(f.default)
        ]
        return f"{type(value).__name__}({', '.join(shown)})"
    if isinstance(value, float | np.ndarray):
        return f"{value:.4g}" if np.ndim(value) == 0 else f"<array {np.shape(value)}>"
    return getattr(value, "__name__", None) or repr(value)


def checked_seeds(seeds: object) -> Int[np.ndarray, " seeds"]:
    if checks.array("seeds", seeds).ndim == 0:
        return np.arange(checks.integer("seeds", seeds, least=1, most=_MAX_SEEDS))
    return checks.integers("seeds", checks.array("seeds", seeds, "seeds"), most=LARGEST_SEED)


def checked_shard(shard: object) -> tuple[int, int]:
    """(I, N) with I below N. Shard N is shard 0, so that jobs may be numbered from either end."""
    if shard is None:
        return 0, 1
    numbers = checks.integers("shard", shard)
    if numbers.shape != (2,) or not numbers[0] <= numbers[1] > 0:
        raise ValueError(f"shard is {shard!r}, but must be I of N, with I from 0 to N and N > 0.")
    return int(numbers[0] % numbers[1]), int(numbers[1])


def checked_prior(prior: object, models: ModelClass) -> Float[np.ndarray, " models"]:
    weights = reference_weights("prior", "uniform" if prior is None else prior, models)
    return checks.array("prior", weights, "models")


def checked_record(record: object) -> tuple[str, ...]:
    names = [record] if isinstance(record, str) or not np.iterable(record) else record
    return tuple(sorted({checks.choice("record", name, _RECORDABLE) for name in names}))
