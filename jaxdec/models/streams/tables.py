"""Streams whose rounds are the rows of a table."""

from abc import abstractmethod
from collections.abc import Hashable, Iterable
from dataclasses import field
from typing import TYPE_CHECKING, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int, Key, UInt32
from numpy.typing import ArrayLike

from jaxdec.core import checks
from jaxdec.core.labels import Labels
from jaxdec.core.resources import double_precision
from jaxdec.core.struct import STATIC
from jaxdec.core.types import Tensor
from jaxdec.models.streams.base import (
    Context,
    Offer,
    Stream,
    Units,
    checked_available,
    checked_features,
    checked_on_offer,
    checked_range,
    column_names,
    usual_range,
)

if TYPE_CHECKING:
    import pandas

_LARGEST_SEED = 2**32 - 1
# Each step moves a row with probability one half, to a uniformly random place.
_SHUFFLE_STEPS = 48


class TableStream(Stream):
    """A stream that shows each row of a table once, and then starts again in a new order.

    `classification` and `table_stream` return one. Its length is the number of rows.

    Attributes:
        features: The table, in the user's units.
        shuffle: Whether each seed has orders of its own, or all keep the table's.

    Example:
        >>> import jaxdec as jd
        >>> len(jd.models.classification([[0.0], [1.0], [2.0]], [0, 1, 1]))
        3
    """

    features: Float[Tensor, "rows *arms d"]
    shuffle: bool = field(metadata=STATIC)

    def __len__(self) -> int:
        return len(self.features)

    @abstractmethod
    def row_offer(self, row: Int[Array, ""]) -> Offer:
        """The round that shows this row."""

    def offer(self, seed: Int[Tensor, ""], number: Int[Array, ""], key: Key[Array, ""]) -> Offer:
        return self.row_offer(_row(self.shuffle, len(self), seed, number))

    def for_live_contexts(self) -> Self:
        return self.replace(units=self.units.guarded(np.asarray(self.features)))

    def rows(self, seed: int, rounds: int) -> Int[np.ndarray, " rounds"]:
        """Looks up the rows that `jd.run` shows a seed.

        Args:
            seed: The seed's number.
            rounds: For how many rounds.

        Returns:
            The number of each round's row.

        Example:
            >>> import jaxdec as jd
            >>> stream = jd.models.classification([[0.0], [1.0], [2.0]], [0, 1, 1])
            >>> sorted(stream.rows(seed=5, rounds=3).tolist())
            [0, 1, 2]
        """
        seed = checks.integer("seed", seed, most=_LARGEST_SEED)
        rounds = checks.integer("rounds", rounds, least=1)
        checks.memory(f"Listing {rounds:,} rows", 40.0 * rounds, "Ask for fewer rounds.")
        with double_precision():
            return np.asarray(_rows(self.shuffle, len(self), seed, np.arange(1, rounds + 1)), int)


def _row(shuffle: bool, rows: int, seed: Int[Tensor, ""], number: Array) -> Int[Array, ""]:
    return shuffled_row(seed, number, rows) if shuffle else (number - 1) % rows


_rows = jax.jit(jax.vmap(_row, (None, None, None, 0)), static_argnums=(0, 1))


class Classification(TableStream):
    """Each arm is a label, and the row's own label pays one."""

    labels: Int[Tensor, " rows"]

    def row_offer(self, row: Int[Array, ""]) -> Offer:
        rewards = jax.nn.one_hot(jnp.asarray(self.labels)[row], self.units.arms, dtype=float)
        context = Context(jnp.asarray(self.features)[row], jnp.ones(self.units.arms, bool))
        return Offer(context, rewards, rewards)


class RewardTable(TableStream):
    """Each row says which arms are on offer, and what each of them pays."""

    rewards: Float[Tensor, "rows arms"]
    available: Bool[Tensor, "rows arms"]

    def row_offer(self, row: Int[Array, ""]) -> Offer:
        features, rewards, available = (
            jnp.asarray(table)[row] for table in (self.features, self.rewards, self.available)
        )
        return Offer(Context(features, available), rewards, rewards)


def classification(
    features: ArrayLike, labels: Iterable[Hashable], *, shuffle: bool = True
) -> TableStream:
    """Turns labelled rows into a contextual bandit, whose learner never sees the right label.

    Each round shows one row's features. The learner guesses a label, and is paid 1 if it is right
    and 0 if not. So regret counts the expected mistakes, and `Runs.suboptimality` is the
    progressive 0/1 loss. After `len(labels)` rounds the rows repeat, which flatters a learner.

    Args:
        features: Numbers of shape [rows, d], in any units. Encode categories first, as
            `pandas.get_dummies` does.
        labels: One for each row, of any type. The arms are the distinct labels, in sorted order,
            and `policy_names` lists them.
        shuffle: Whether each seed sees the rows in a random order of its own.

    Returns:
        A stream, for `jd.run` or `jd.Agent`.

    Example:
        >>> import numpy as np
        >>> import jaxdec as jd
        >>> points = np.random.default_rng(0).normal(size=(500, 2))
        >>> stream = jd.models.classification(points, np.where(points[:, 0] > 0, "east", "west"))
        >>> runs = jd.run(jd.learners.SquareCB(), stream, truth=None, rounds=500, seeds=4)
        >>> bool(runs.suboptimality[:, -1].mean() < 0.1)
        True
    """
    axes = Labels()
    features = axes.aligned("features", features, "rows, d")
    table = checks.array("features", checked_features("features", features), "rows, d")
    distinct, numbers = _numbered(axes.aligned("labels", labels, "rows"), len(table))
    units = Units.of(table, checked_available(None, (len(table), len(distinct))), 0.0, 1.0)
    stream = Classification(units, table, checks.flag("shuffle", shuffle), numbers)
    return stream.replace(feature_names=column_names(features)).named(distinct)


def table_stream(
    features: ArrayLike,
    rewards: ArrayLike,
    *,
    available: ArrayLike | None = None,
    reward_range: ArrayLike | None = None,
    shuffle: bool = True,
    policy_names: Iterable[object] | None = None,
) -> TableStream:
    """Builds a contextual bandit from rows that say what every arm would pay.

    If each arm has features of its own, one regression serves all arms. An arm's number is then
    only its place in the row, so the arms on offer may be new in every round.

    Args:
        features: Numbers in any units, of shape [rows, arms, d], or [rows, d] if the arms share
            them.
        rewards: What each arm pays, with shape [rows, arms], in any units. Regret is against the
            largest on offer in each row. If these are noisy, no learner can match that.
        available: Which arms are on offer, as True or False, [rows, arms]. The features and rewards
            of the others are ignored, and may be NaN.
        reward_range: The least and the largest mean reward to expect, which set the oracle's scale.
            The default is the table's range, without the most extreme 1% of its rows at each end.
        shuffle: Whether each seed sees the rows in a random order of its own.
        policy_names: A name for each arm.

    Returns:
        A stream, for `jd.run` or `jd.Agent`.

    Example:
        >>> import numpy as np
        >>> import jaxdec as jd
        >>> items = np.random.default_rng(0).normal(size=(500, 3, 2))
        >>> stream = jd.models.table_stream(items, items @ [1, -1], available=[True, True, False])
        >>> runs = jd.run(jd.learners.SquareCB(), stream, truth=None, rounds=500, seeds=4)
        >>> np.unique(runs.played).tolist()
        [0, 1]
    """
    labels = Labels(arms=policy_names)
    table = checked_features("features", labels.aligned("features", features, "rows, d"))
    paid = checks.numbers("rewards", labels.aligned("rewards", rewards, "rows, arms"), "rows, arms")
    available = labels.aligned("available", available, "rows, arms")
    if table.shape[:-1] != paid.shape[: table.ndim - 1]:
        raise ValueError(
            f"features has shape {table.shape}, but rewards has shape {paid.shape}. Give both the "
            "same rows and arms."
        )
    offered = np.array(checked_available(available, paid.shape))
    paid = checked_on_offer("rewards", paid, offered)
    table = checked_on_offer("features", table, offered) if table.ndim == 3 else table
    checks.finite("features", table)
    ends = usual_range(paid, offered) if reward_range is None else checked_range(reward_range)
    units = Units.of(table, offered, *ends)
    stream = RewardTable(units, table, checks.flag("shuffle", shuffle), paid, offered)
    return stream.replace(feature_names=column_names(features)).named(labels["arms"])


def _numbered(labels: object, rows: int) -> tuple["pandas.Index", Int[np.ndarray, " rows"]]:
    """Returns the distinct labels in order, and each row's place among them."""
    import pandas

    if (
        isinstance(labels, str)
        or not isinstance(labels, Iterable)
        or getattr(labels, "ndim", 1) != 1
    ):
        raise ValueError(
            f"labels must be a list of {rows} labels, but is {labels!r:.60}. Pass one column, and "
            "turn one-hot rows into numbers with argmax."
        )
    column = pandas.Series(np.asarray(labels) if isinstance(labels, Array) else list(labels))
    if len(column) != rows:
        raise ValueError(f"labels has {len(column)} entries, but features has {rows} rows.")
    if (missing := column.isna().to_numpy()).any():
        raise ValueError(f"labels[{missing.argmax()}] is missing. Fill it in, or drop that row.")
    try:
        numbers, distinct = pandas.factorize(column, sort=True)
    except TypeError as error:
        raise ValueError(f"labels cannot be put in order: {error}. Pass them as text.") from None
    if len(distinct) < 2:
        raise ValueError(f"labels holds only {distinct[0]!r}, but needs at least two labels.")
    return distinct, numbers.astype(np.int32)


def shuffled_row(seed: Int[Tensor, ""], number: Int[Array, ""], rows: int) -> Int[Array, ""]:
    """Returns the row of a round, counted from 1. Each pass over the rows has its own order.

    No seed holds a permutation: this is the swap-or-not shuffle of Hoang, Morris and Rogaway, "An
    Enciphering Scheme Based on a Card Shuffle". Stored runs rely on it, so it must not change.
    """
    passes, place = (part.astype(jnp.uint32) for part in jnp.divmod(number - 1, rows))
    salt, count = _mixed(_mixed(jnp.asarray(seed).astype(jnp.uint32)) + passes), np.uint32(rows)

    def swap_or_not(step: Array, place: UInt32[Array, ""]) -> UInt32[Array, ""]:
        bits = _mixed(salt ^ _mixed(step.astype(jnp.uint32) + 1))
        pivot = (bits.astype(jnp.uint64) * rows >> 32).astype(jnp.uint32)
        partner = jnp.where(pivot >= place, pivot - place, pivot + count - place)
        return jnp.where(_mixed(_mixed(bits) ^ jnp.maximum(place, partner)) >> 31, partner, place)

    return jax.lax.fori_loop(0, _SHUFFLE_STEPS, swap_or_not, place).astype(jnp.int32)


def _mixed(bits: UInt32[Array, ""]) -> UInt32[Array, ""]:
    """The finaliser of MurmurHash3, in which each bit of the input flips half of the output's."""
    bits = (bits ^ bits >> 16) * np.uint32(0x85EBCA6B)
    bits = (bits ^ bits >> 13) * np.uint32(0xC2B2AE35)
    return bits ^ bits >> 16
