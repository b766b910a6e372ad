"""The best trade between regret and information, which mixes at most two policies.

Each policy is a point in the plane of regret and gain in information, and a distribution is a point
of their convex hull. Both problems here are convex in that plane, and are solved on an edge.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

# A mixture that meets the limit on its ratio exactly may pass it by so many roundings.
_ROUNDINGS = 4096
# Up to so many policies, a card tries every pair.
_MAX_LISTED = 256

_Vector: TypeAlias = Float[Array, " policies"]
_Pair: TypeAlias = Int[Array, " 2"]


class _Points(NamedTuple):
    regret: Float[Array, "*shape"]
    gain: Float[Array, "*shape"]

    def at(self, index: Int[Array, "..."]) -> "_Points":
        return _Points(self.regret[index], self.gain[index])


def _comes_first(one: _Points, other: _Points) -> Bool[Array, "*shape"]:
    """Whether `one` is the cheaper, or costs the same and tells no less."""
    return jnp.where(one.regret == other.regret, one.gain >= other.gain, one.regret < other.regret)


class _Edge(NamedTuple):
    """From the cheaper of two policies to the costlier, if that one tells more."""

    start: _Points
    step: _Points
    is_trade: Bool[Array, "*shape"]

    @classmethod
    def of(cls, first: _Points, second: _Points) -> "_Edge":
        in_order = _comes_first(first, second)
        cheap = jax.tree.map(partial(jnp.where, in_order), first, second)
        costly = jax.tree.map(partial(jnp.where, in_order), second, first)
        step = _Points(costly.regret - cheap.regret, costly.gain - cheap.gain)
        is_trade = (step.regret > 0) & (step.gain > 0)
        return cls(cheap, _Points(*(jnp.where(is_trade, part, 1) for part in step)), is_trade)

    def mixed(self, share: Float[Array, "*shape"]) -> tuple[Float[Array, "*shape"], _Points]:
        """Returns the nearest share that the costlier policy can have, and that mixture."""
        share, start, step = jnp.where(self.is_trade, share.clip(0, 1), 0), self.start, self.step
        return share, _Points(start.regret + share * step.regret, start.gain + share * step.gain)


_Mix: TypeAlias = Callable[[_Edge], tuple[Array, Array]]
"""Returns the costlier policy's best share on an edge, and the score there."""


def least_ratio(regrets: _Vector, gains: _Vector) -> _Vector:
    """Returns the distribution with the least ratio of squared regret to gain."""
    points = _Points(regrets, jnp.where(gains.max() > 0, gains / gains.max(), 1))
    pair, _ = _least_ratio(jax.lax.stop_gradient(points))
    return _distribution(points, _for_ratio, pair)


def best_within_ratio(
    regrets: _Vector, gains: _Vector, gamma: Float[Array, ""], slack: float
) -> _Vector:
    """Returns the distribution with the least regret less `gamma` times gain, among some.

    Those are the ones whose ratio of squared regret to gain is at most `slack` times the least.
    Every gain must be positive.
    """
    points = _Points(regrets, gains)
    pair, root = _least_ratio(points)
    mix = partial(_within_ratio, gamma, slack * root**2)
    pair, _ = _best_pair(points, mix, pair, mix(_edge(points, pair))[1])
    return _distribution(points, mix, pair)


def _least_ratio(points: _Points) -> tuple[_Pair, Float[Array, ""]]:
    alone = _root_ratio(points)
    return _best_pair(points, _for_ratio, jnp.full(2, alone.argmin()), alone.min())


def _best_pair(
    points: _Points, mix: _Mix, pair: _Pair, score: Float[Array, ""]
) -> tuple[_Pair, Float[Array, ""]]:
    """Returns the best pair and its score, starting from `pair`.

    On a card, a search of no fixed length would return to the host at each step.
    """
    by_exchanges, by_listing = partial(_exchanged, points, mix), partial(_listed, points, mix)
    if len(points.regret) > _MAX_LISTED:
        return by_exchanges(pair, score)
    return jax.lax.platform_dependent(pair, score, cpu=by_exchanges, default=by_listing)


def _listed(
    points: _Points, mix: _Mix, pair: _Pair, score: Float[Array, ""]
) -> tuple[_Pair, Float[Array, ""]]:
    """Returns the best of all pairs and its score. A tie keeps `pair`."""
    scores = mix(_Edge.of(points.at(jnp.arange(len(points.regret))[:, None]), points))[1]
    best, least = jnp.stack(jnp.divmod(scores.argmin(), len(scores))), scores.min()
    return jnp.where(least < score, best, pair), jnp.minimum(least, score)


def _exchanged(
    points: _Points, mix: _Mix, pair: _Pair, score: Float[Array, ""]
) -> tuple[_Pair, Float[Array, ""]]:
    """Returns the best pair and its score, by exchanging either member of `pair` for another.

    By convexity, a pair that no exchange improves is the best of all. A step costs O(K), and few
    are needed.
    """

    def exchange(search: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        pair, score, _ = search
        scores = mix(_Edge.of(points.at(pair[:, None]), points))[1]
        kept, other = jnp.divmod(scores.argmin(), scores.shape[1])
        better = scores[kept, other] < score
        return jnp.where(better, jnp.stack([pair[kept], other]), pair), scores[kept, other], better

    return jax.lax.while_loop(lambda search: search[2], exchange, (pair, score, jnp.bool(True)))[:2]


def _edge(points: _Points, pair: _Pair) -> _Edge:
    return _Edge.of(points.at(pair[0]), points.at(pair[1]))


def _distribution(points: _Points, mix: _Mix, pair: _Pair) -> _Vector:
    share, policies = mix(_edge(points, pair))[0], jnp.arange(len(points.regret))
    cheap, costly = jnp.where(
        _comes_first(points.at(pair[0]), points.at(pair[1])), pair, pair[::-1]
    )
    return (policies == costly) * share + (policies == cheap) * (1 - share)


def _root_ratio(points: _Points) -> Array:
    return jnp.where(points.regret > 0, points.regret / jnp.sqrt(points.gain), 0)


def _for_ratio(edge: _Edge) -> tuple[Array, Array]:
    start, step, _ = edge
    share, mixture = edge.mixed(start.regret / step.regret - 2 * start.gain / step.gain)
    return share, _root_ratio(mixture)


def _within_ratio(
    gamma: Float[Array, ""], limit: Float[Array, ""], edge: _Edge
) -> tuple[Array, Array]:
    """The score is regret less `gamma` times gain, or infinity if the ratio must pass `limit`."""
    start, step, _ = edge
    # Along the edge, the regrets that keep the limit lie between the two roots of a quadratic.
    centre = limit * step.gain / (2 * step.regret)
    product = 2 * centre * start.regret - limit * start.gain
    far = centre + jnp.sqrt((centre**2 - product).clip(0))
    near = product / jnp.where(far > 0, far, 1)
    reached = jnp.where(step.regret < gamma * step.gain, far, near)
    share, (regret, gain) = edge.mixed((reached - start.regret) / step.regret)
    is_within = regret**2 <= limit * gain * (1 + _ROUNDINGS * jnp.finfo(regret.dtype).eps)
    return share, jnp.where(is_within, regret - gamma * gain, jnp.inf)
