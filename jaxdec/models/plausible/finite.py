"""The regret certificate of a finite class, which looks at every model.

The class is read only when a certificate is asked for, so a round never pays for its size.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxdec.core.resources import double_precision
from jaxdec.core.struct import map_unshared
from jaxdec.models.base import ModelClass
from jaxdec.models.misfit.laws import FreeModel
from jaxdec.models.plausible.base import Certifier, NoCertifier, Rows, Tally, slices

# Counting a round's events is preferred, unless it keeps more numbers than so many for each model.
_MAX_COUNTS_FOR_A_MODEL = 8
# Where events cannot be counted, each round updates every model. Runs do so up to this size.
_MAX_MODELS_FOLLOWED = 2**14
# A class's tables are stored with its runs up to so many entries.
_MAX_STORED_ENTRIES = 2**21
# It stands for the logarithm of zero, which a count of zero would turn into NaN.
_IMPOSSIBLE = -1e200

_Chunk = tuple[
    slice, Float[np.ndarray, "models policies"], Float[np.ndarray, "models counts"] | None
]
"""Some models: their numbers, their policies' gaps, and what a count adds to a log-likelihood."""


@dataclass(frozen=True, eq=False)
class _Finite(Certifier):
    prior: Float[np.ndarray, " models"]

    @abstractmethod
    def _chunks(self) -> Iterator[_Chunk]: ...

    def largest_regrets(
        self, shares: Rows, counts: Rows, delta: float
    ) -> Float[np.ndarray, " runs"]:
        evidence, bounds = np.full(len(counts), -np.inf), np.zeros(len(counts))
        for models, gaps, logs in self._chunks():
            for runs in slices(len(counts), len(gaps)):
                terms = _fits(counts[runs], models, logs, -1) + np.log(self.prior[models])
                evidence[runs] = np.logaddexp(evidence[runs], np.logaddexp.reduce(terms, axis=1))
        for models, gaps, logs in self._chunks():
            for runs in slices(len(counts), len(gaps)):
                is_out = _fits(counts[runs], models, logs, 1) < evidence[runs, None] + np.log(delta)
                regrets = np.where(is_out, 0, shares[runs] @ gaps.T)
                bounds[runs] = np.maximum(bounds[runs], regrets.max(axis=1))
        # The run works out each round's gap, and adds the gaps up, in another order.
        rounds, eps = shares.sum(axis=1), np.finfo(float).eps
        return bounds + eps * rounds * (bounds + shares.shape[1] + 2)


def _fits(
    counts: Rows, models: slice, logs: Float[np.ndarray, "models counts"] | None, side: int
) -> Float[np.ndarray, "runs models"]:
    """Returns the log-likelihoods, moved to one side by the most that they can be rounded."""
    if logs is None:
        return counts[:, models]
    rounding = (counts.shape[1] + 4) * np.finfo(float).eps * abs(counts) @ abs(logs).T
    return counts @ logs.T + side * rounding


@dataclass(frozen=True, eq=False)
class TableCertifier(_Finite):
    gaps: Float[np.ndarray, "models policies"]
    logs: Float[np.ndarray, "models counts"] | None

    kind = "finite"

    @property
    def policies(self) -> int:
        return self.gaps.shape[1]

    def _chunks(self) -> Iterator[_Chunk]:
        yield np.s_[:], self.gaps, self.logs


@dataclass(frozen=True, eq=False)
class _ClassCertifier(_Finite):
    models: ModelClass
    tally: Tally

    @property
    def policies(self) -> int:
        return self.tally.policies

    def stored(self) -> Certifier:
        if len(self.prior) * self._entries_of_a_model > _MAX_STORED_ENTRIES:
            return NoCertifier(
                "the class is too large to be kept with its runs. If it is a built-in one, repeat "
                "the call to jd.run with the same out, which plays nothing, and ask its result"
            )
        _, gaps, logs = zip(*self._chunks(), strict=True)
        joined = None if self.tally.free is None else np.concatenate(logs)
        return TableCertifier(self.prior, np.concatenate(gaps), joined)

    def __reduce__(self) -> tuple[Callable[..., Certifier], tuple[object, ...]]:
        """Runs are sent between processes, and a class may be large or hold a function."""
        stored = self.stored()
        return type(stored), tuple(vars(stored).values())

    @property
    def _entries_of_a_model(self) -> int:
        return self.policies + (0 if self.tally.free is None else self.tally.size)

    def _chunks(self) -> Iterator[_Chunk]:
        for models in slices(len(self.prior), self._entries_of_a_model):
            part = map_unshared(lambda array, some=models: array[some], self.models)  # type: ignore[misc]
            with double_precision():
                gaps, logs = jax.device_get(_tables(part, self.tally.free))
            yield models, gaps, logs


@jax.jit
def _tables(models: ModelClass, free: FreeModel | None) -> tuple[Array, Array | None]:
    values = models.policy_values()
    gaps = values.max(axis=1, keepdims=True) - values
    if free is None or free.predictions is None:
        return gaps, None
    pairs = zip(free.laws, free.predictions(models), strict=True)
    logs = [law.log_factors(table).reshape(len(gaps), -1) for law, table in pairs]
    return gaps, jnp.concatenate(logs, axis=1).clip(_IMPOSSIBLE)


def finite_certifier(
    models: ModelClass, prior: Float[np.ndarray, " models"]
) -> tuple[Certifier, Tally | None]:
    """Returns a class's certifier, and what its runs must keep. It runs outside JAX."""
    (size, policies), free = models.shape, models.free_model()
    tally = Tally(None, size, policies)
    if free is not None and free.predictions is not None:
        counted = Tally.of_events(free, policies)
        tally = counted if counted.size <= _MAX_COUNTS_FOR_A_MODEL * size else tally
    elif size > _MAX_MODELS_FOLLOWED:
        obstacle = (
            f"a {type(models).__name__} has no counts that sum up its rounds, and following over "
            f"{_MAX_MODELS_FOLLOWED:,} models would slow every run. Use fewer models"
        )
        return NoCertifier(obstacle), None
    if sum(map(np.size, jax.tree.leaves(models))) <= _MAX_STORED_ENTRIES:
        models = map_unshared(np.array, models)  # a class from `jd.pure` holds the user's arrays
    return _ClassCertifier(prior, models, tally), tally
