"""An outside baseline joins a table or a figure as a plain array."""

import numpy as np
import pytest
import scipy.stats

import jaxdec as jd
from tests.support.results import runs_with

OURS, THEIRS = np.random.default_rng(0).uniform(size=(2, 6, 4)).cumsum(axis=-1)


@pytest.mark.parametrize("theirs", [THEIRS, THEIRS.tolist(), THEIRS.repeat(5, axis=1)])
def test_rows_pair_with_seeds_and_columns_with_recorded_or_all_rounds(theirs):
    ours = runs_with(OURS, seeds=np.arange(6)[::-1] + 7, rounds=np.array([5, 10, 15, 20]))
    found = jd.compare({"ours": ours, "theirs": theirs}, baseline="theirs", round=15)
    wanted = scipy.stats.ttest_rel(OURS[:, 2], THEIRS[:, 2]).confidence_interval()
    np.testing.assert_allclose([*found.lower, *found.upper], wanted)
    assert any("paired by row" in note for note in found.notes)


def test_an_array_is_drawn_in_the_users_units():
    ax = jd.plots.learning_curves({"ours": runs_with(OURS, reward_scale=3), "theirs": THEIRS})
    wanted = [3 * OURS.mean(axis=0), THEIRS.mean(axis=0)]
    np.testing.assert_allclose([line.get_ydata() for line in ax.lines], wanted)


@pytest.mark.parametrize(
    ("theirs", "message"),
    [(THEIRS[0], "seeds, rounds"), (THEIRS * np.nan, "nan"), ("a.npy", "jd.run, or an array")],
)
def test_a_bad_array_is_named(theirs, message):
    with pytest.raises(ValueError, match=f"(?i)runs\\['theirs'\\].*{message}"):
        jd.compare({"ours": OURS, "theirs": theirs})


def test_a_transposed_array_is_refused():
    with pytest.raises(ValueError, match="Transpose it"):
        jd.compare({"ours": runs_with(OURS), "theirs": THEIRS.T})
