"""A few numbers that tell arrays apart, unless they differ by rounding alone.

Another processor or BLAS changes the last bits of a computed array. A hash of rounded entries
would still change whenever an entry lies at the edge between two roundings, and a large array
always has one. So the entries are summed with fixed random weights, and two sums are compared
within a margin. Stored runs hold the sums, so nothing here may change.
"""

import hashlib
import math
from functools import cache
from typing import NamedTuple

import numpy as np

from jaxdec.storage.contents import encoded

_CHUNK, _SUMS = 2**15, 3
# An entry may be off by about a part in 10^12, and its logarithm by a part in 10^13.
_ROUNDING, _MIN_SIZE = 1e-13, 10
_LARGEST_ROUNDED_INTEGER = 2**31
# A view that repeats one number more often than this counts by that number and its shape. It is the
# most transitions that `contextual_bandit` allowed while it stored them.
_MAX_REPEATS = 16 * 2**30 // 24


class Sketch(NamedTuple):
    """`digest` is of all that must be equal: names, shapes, text, signs and zeros."""

    digest: str
    sums: list[float]
    margin: float

    def agrees(self, other: "Sketch") -> bool:
        apart = np.abs(np.subtract(self.sums, other.sums))
        return self.digest == other.digest and bool((apart <= self.margin).all())


class Sketcher:
    """Takes in text and numbers, a bounded number at a time.

    Args:
        slack: Zero to count each number by its relative size, however small it is. For numbers
            that come from cancellation, how far their weighted sum may be off.
    """

    def __init__(self, slack: float) -> None:
        self.slack, self._digest = slack, hashlib.sha256()
        self._waiting: list[np.ndarray] = []
        self._length = self._chunks = 0
        self._sums, self._squares = np.zeros(_SUMS), 0.0

    def add_text(self, text: str) -> None:
        self._digest.update(encoded(text))

    def add_array(self, array: np.ndarray) -> None:
        self.add_text(repr(array.shape))
        if array.dtype.kind not in "biuf":
            self.add_text(repr(array.tolist()))
            return
        flat = array.reshape(-1)
        if len(flat) > _CHUNK and flat.strides == (0,) and array.dtype.kind == "f":
            flat = flat[:1] if len(flat) > _MAX_REPEATS else self._add_repeats(flat)
        for first in range(0, len(flat), _CHUNK):
            numbers = (given := flat[first : first + _CHUNK]).astype(float)
            if array.dtype.kind in "iu" and np.abs(numbers).max() > _LARGEST_ROUNDED_INTEGER:
                self._digest.update(given.astype("<i8").tobytes())
            if self._length + len(numbers) > _CHUNK:
                self._sum_waiting()
            self._waiting.append(numbers)
            self._length += len(numbers)

    def sketch(self) -> Sketch:
        if self._waiting:
            self._sum_waiting()
        margin = _ROUNDING * math.sqrt(self._squares) + self.slack
        return Sketch(self._digest.hexdigest()[:32], self._sums.tolist(), margin)

    def _add_repeats(self, flat: np.ndarray) -> np.ndarray:
        """Takes in equal chunks, summing only one. Returns the last chunk, which may be short."""
        if self._waiting:
            self._sum_waiting()
        count, summary = (len(flat) - 1) // _CHUNK, self._summary(flat[:_CHUNK].astype(float))
        for _ in range(count):
            self._add_chunk(*summary)
        return flat[count * _CHUNK :]

    def _sum_waiting(self) -> None:
        self._add_chunk(*self._summary(np.concatenate(self._waiting)))
        self._waiting, self._length = [], 0

    def _summary(self, numbers: np.ndarray) -> tuple[bytes, np.ndarray, float]:
        """Returns what must be equal, the weighted sums, and the squares that set the margin."""
        finite = np.isfinite(numbers)
        exact = [finite, (numbers > 0) & ~finite, (numbers < 0) & ~finite]
        if self.slack:
            sizes = np.arcsinh(np.where(finite, numbers, 0))
        else:
            exact += [numbers > 0, numbers < 0]
            sizes = np.log(np.where(finite & (numbers != 0), np.abs(numbers), 1))
        sums = (_entry_weights()[:, : len(sizes)] * sizes).sum(axis=1)
        squares = float(np.square(np.abs(sizes) + _MIN_SIZE).sum())
        return np.packbits(exact).tobytes(), sums, squares

    def _add_chunk(self, exact: bytes, sums: np.ndarray, squares: float) -> None:
        self._digest.update(exact)
        self._sums += _weights(f"chunk {self._chunks}", _SUMS) * sums
        self._squares += squares
        self._chunks += 1


@cache
def _entry_weights() -> np.ndarray:
    return _weights("entries", _SUMS * _CHUNK).reshape(_SUMS, _CHUNK)


def _weights(label: str, count: int) -> np.ndarray:
    """Of either sign, and from a half to one in size, so that no entry goes unseen."""
    words = np.frombuffer(hashlib.shake_128(label.encode()).digest(4 * count), "<i4")
    return words / 2**32 + np.copysign(0.5, words)
