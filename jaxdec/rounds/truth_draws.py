"""The uniform number that picks each seed's truth: `np.random.default_rng([seed, 1]).random()`.

Stored runs hold the truths, so the draws must never change. A generator for each seed would take
half a minute for a million, so NumPy's seeding and first PCG64 step are done here on whole arrays.
"""

from collections.abc import Callable

import numpy as np

_CHUNK = 2**14
_MULTIPLIER = 0x2360ED051FC65DA4, 0x4385DF649FCCF645
_LOW_BITS = 2**32 - 1

Wide = tuple[np.ndarray, np.ndarray]
"""128-bit integers, as their high and low halves."""


def truth_draws(seeds: np.ndarray) -> np.ndarray:
    chunks = (seeds[first : first + _CHUNK] for first in range(0, len(seeds), _CHUNK))
    return np.concatenate([_first_uniform(*_seed_sequence(chunk)) for chunk in chunks])


def _seed_sequence(seeds: np.ndarray) -> tuple[Wide, Wide]:
    """The generator's start and stream, as `SeedSequence([seed, 1])` gives them."""
    hashed = _hasher(0x43B0D7E5, 0x931E8875)
    pool = [hashed(np.full(len(seeds), word, np.uint32)) for word in (seeds, 1, 0, 0)]
    for source, target in np.argwhere(~np.eye(4, dtype=bool)):
        mixed = 0xCA01F9DD * pool[target] - 0x4973F715 * hashed(pool[source])
        pool[target] = mixed ^ mixed >> 16
    words = [word.astype(np.uint64) for word in map(_hasher(0x8B51F9DD, 0x58F38DED), pool * 2)]
    halves = [low | high << 32 for low, high in zip(words[::2], words[1::2], strict=True)]
    return (halves[0], halves[1]), (halves[2], halves[3])


def _hasher(constant: int, factor: int) -> Callable[[np.ndarray], np.ndarray]:
    def hashed(words: np.ndarray) -> np.ndarray:
        nonlocal constant
        words = words ^ constant
        constant = constant * factor & _LOW_BITS
        words = words * constant
        return words ^ words >> 16

    return hashed


def _first_uniform(start: Wide, stream: Wide) -> np.ndarray:
    increment = stream[0] << 1 | stream[1] >> 63, stream[1] << 1 | 1
    state = _sum(start, increment)
    for _ in range(2):
        state = _sum(_times_multiplier(state), increment)
    folded, turn = state[0] ^ state[1], state[0] >> 58
    return ((folded >> turn | folded << (-turn & 63)) >> 11) / 2**53


def _sum(first: Wide, second: Wide) -> Wide:
    low = first[1] + second[1]
    return first[0] + second[0] + (low < first[1]), low


def _times_multiplier(number: Wide) -> Wide:
    (high, low), (upper, lower) = number, divmod(_MULTIPLIER[1], 2**32)
    middle = (low >> 32) * lower + ((low & _LOW_BITS) * lower >> 32)
    other = (low & _LOW_BITS) * upper + (middle & _LOW_BITS)
    carry = (low >> 32) * upper + (middle >> 32) + (other >> 32)
    return high * _MULTIPLIER[1] + low * _MULTIPLIER[0] + carry, low * _MULTIPLIER[1]
