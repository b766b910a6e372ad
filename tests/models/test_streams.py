import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pandas
import pytest
from scipy import stats

import jaxdec as jd
from jaxdec.models.streams.tables import shuffled_row
from tests.support import streams

M, TABLE = jd.models, np.arange(6.0).reshape(3, 2)


def test_each_pass_shows_every_row_once_in_its_own_order():
    stream = streams.wedges()
    passes = np.array([stream.rows(seed, 2 * len(stream)) for seed in (0, 1)]).reshape(4, -1)
    assert (np.sort(passes) == np.arange(len(stream))).all()
    assert all((a == b).mean() < 0.05 for a, b in itertools.combinations(passes, 2))
    assert M.classification(TABLE, [0, 1, 0], shuffle=False).rows(9, 4).tolist() == [0, 1, 2, 0]


@pytest.mark.slow
def test_all_orders_are_equally_likely(float64):
    order = jax.vmap(shuffled_row, (None, 0, None))
    orders = jax.vmap(order, (0, None, None))(jnp.arange(12_000), jnp.arange(1, 6), 5)
    counts = np.unique(orders, axis=0, return_counts=True)[1]
    assert len(counts) == 120 and stats.chisquare(counts).pvalue > 0.001


@pytest.mark.parametrize(
    ("labels", "names", "numbers"),
    [
        (["b", "a", "b"], ("a", "b"), [1, 0, 1]),
        (np.array([10, 9, -1]), ("-1", "9", "10"), [2, 1, 0]),
        (jnp.array([1, 0, 1]), ("0", "1"), [1, 0, 1]),
        ([True, False, True], ("False", "True"), [1, 0, 1]),
        (["x", 2, "x"], ("2", "x"), [1, 0, 1]),
        ([(1, 2), (0, 5), (1, 2)], ("(0, 5)", "(1, 2)"), [1, 0, 1]),
        (pandas.Series(["NA", "z", "NA"], [7, 3, 5], "category"), ("NA", "z"), [0, 1, 0]),
    ],
)
def test_labels_may_have_any_type(labels, names, numbers):
    stream = M.classification(TABLE, labels)
    assert (stream.policy_names, stream.labels.tolist()) == (names, numbers)


def test_features_of_any_size_are_standardised():
    table = np.random.default_rng(0).normal(size=(50, 4)) * [1e200, 1e-200, 0, 0] + [0, 0, 0.1, 0]
    units = M.classification(table, np.arange(50) % 2).units
    standard = (table - units.centre) * units.factor
    np.testing.assert_allclose(standard.mean(axis=0), 0, atol=1e-12)
    np.testing.assert_allclose(standard.std(axis=0), [1, 1, 0, 0], atol=1e-12)


def test_a_rare_row_does_not_set_the_range_of_rewards():
    features, rewards, _ = streams.items()
    rewards[0], clicks = 1e6, (rewards == rewards.max()).astype(float)
    assert M.table_stream(features, rewards).units.reward_span < 30
    assert M.table_stream(features, clicks).units.reward_span == 1
    assert M.table_stream(features, rewards, reward_range=(1, 3)).units.reward_span == 2


def test_arms_that_are_not_on_offer_may_hold_nan():
    features, rewards, available = streams.items()
    features[~available], rewards[~available] = np.nan, np.nan
    stream, clean = M.table_stream(features, rewards, available=available), streams.shop()
    jax.tree.map(np.testing.assert_array_equal, stream, clean)
    assert np.isnan(rewards).any()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: M.classification(TABLE, [0, 1]), "labels has 2 entries"),
        (lambda: M.classification(TABLE, [0, None, 1]), r"labels\[1\] is missing"),
        (lambda: M.classification(TABLE, [1, 1, 1]), "at least two labels"),
        (lambda: M.classification(TABLE, np.eye(3)), "argmax"),
        (lambda: M.classification(TABLE, [[0], [1], [1]]), "labels"),
        (lambda: M.classification([["a"], ["b"]], [0, 1]), "features"),
        (lambda: M.classification([[0], [np.nan]], [0, 1]), r"features\[1, 0\]"),
        (lambda: M.classification(pandas.DataFrame({"a": ["x", "y"]}), [0, 1]), "get_dummies"),
        (lambda: jd.dec(streams.wedges(), 1, 0), "Only jd.run and jd.Agent"),
        (lambda: M.table_stream(TABLE, TABLE[:2]), "same rows"),
        (lambda: M.table_stream(TABLE, TABLE, available=TABLE > 1), r"available\[0\] offers no"),
        (lambda: M.table_stream(TABLE, TABLE, available=TABLE), "True or False"),
        (lambda: M.function_stream(lambda key: jnp.ones(2)), r"must return \(features, means\)"),
        (lambda: M.function_stream(lambda key: (jnp.ones((3, 1)), jnp.ones(2))), "features"),
        (lambda: M.function_stream(lambda key: (jnp.ones(1), 2 * jnp.ones(2))), "give sigma"),
        (lambda: M.live_stream(TABLE, 2, reward_range=(1, 1)), "reward_range"),
        (lambda: M.live_stream(TABLE[None], 2), "features for 3 arms"),
        (lambda: jd.run(jd.learners.Greedy(), M.live_stream(TABLE, 2), None, 1, 1), "jd.Agent"),
    ],
)
def test_bad_streams_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()
