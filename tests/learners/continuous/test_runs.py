"""Runs on continuous classes: their truths, engines, shards and storage."""

import numpy as np
import pytest

import jaxdec as jd
from jaxdec.learners import AnytimeE2D, ThompsonSampling
from tests.support import continuous
from tests.support.continuous import CLASSES


@pytest.mark.slow
def test_each_seed_meets_the_truth_that_the_class_reports():
    models = continuous.beta()
    runs = jd.run(ThompsonSampling(), models, None, 400, 32)
    means = models.truths(runs.seeds).values
    lost = means.max(axis=1, keepdims=True) - np.take_along_axis(means, runs.played, axis=1)
    np.testing.assert_allclose(runs.regret, lost.cumsum(axis=1), atol=1e-12)
    assert runs.truth is None and len(np.unique(means)) == means.size
    with pytest.raises(ValueError, match="Only E2D and TiltedE2D bound a run"):
        runs.regret_bound()


@pytest.mark.slow
def test_a_continuous_class_can_be_the_truth_of_a_finite_one():
    truth = continuous.beta()
    runs = jd.run(jd.learners.Uniform(), truth.draws(4), truth, 3, [9, 4])
    means = truth.truths([9, 4]).values
    np.testing.assert_allclose(runs.regret[:, -1], 3 * (means.max(axis=1) - means.mean(axis=1)))


@pytest.mark.slow
def test_drawn_mdps_are_scored_under_a_finite_classs_policies():
    truth, models = continuous.mdps(), continuous.mdps().draws(4)
    runs = jd.run(jd.learners.Uniform(), models, truth, 1, 3)
    values = truth.truths(runs.seeds).replace(policies=models.policies).values
    np.testing.assert_allclose(runs.regret[:, 0], values.max(axis=1) - values.mean(axis=1))


@pytest.mark.slow
@pytest.mark.parametrize("family", CLASSES)
def test_both_engines_play_the_same_policies(family):
    learner = AnytimeE2D() if family in ("beta", "linear") else ThompsonSampling()
    in_turn, batched = (
        jd.run(learner, CLASSES[family](), None, 20, 32, vectorise=mode) for mode in (False, True)
    )
    assert batched.converged.all()
    # A tie between two solutions of a game may fall either way.
    same = np.isclose(in_turn.regret, batched.regret, atol=1e-6).all(axis=1)
    assert same.mean() > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("family", CLASSES)
def test_shards_and_more_seeds_fill_one_directory(family, tmp_path):
    arguments = ThompsonSampling(), CLASSES[family](), None, 400
    whole = jd.run(*arguments, 32)
    jd.run(*arguments, 32, out=tmp_path, shard=(1, 2))
    jd.run(*arguments, 32, out=tmp_path)
    stored = jd.load(tmp_path)
    for field in ("regret", "played", "output", "effective_sample_size"):
        np.testing.assert_array_equal(getattr(stored, field), getattr(whole, field))


@pytest.mark.slow
def test_another_prior_is_another_experiment(tmp_path):
    jd.run(ThompsonSampling(), continuous.beta(), None, 400, 32, out=tmp_path)
    other = jd.models.beta_bernoulli([1, 1, 2], [1, 1, 1])
    with pytest.raises(ValueError, match=r"models \(alpha\)"):
        jd.run(ThompsonSampling(), other, None, 400, 32, out=tmp_path)


@pytest.mark.slow
def test_a_batch_of_settings_matches_each_alone():
    both = jd.run(AnytimeE2D(radius=[0.1, 1]), continuous.beta(), None, 400, 32)
    for regret, radius in zip(both.regret, [0.1, 1], strict=True):
        alone = jd.run(AnytimeE2D(radius=radius), continuous.beta(), None, 400, 32)
        np.testing.assert_array_equal(regret, alone.regret)
    assert not np.array_equal(*both.regret)


REFUSED = {
    "has its own": {"truth": None, "prior": [1.0]},
    r"truth\[2\]": {"truth": [0.5, 0.5, 1.5]},
    "truth has shape": {"truth": [0.5, 0.5]},
    "cannot be compared": {"truth": continuous.linear()},
    "keeps none": {"truth": None, "record": ["posterior"]},
}


@pytest.mark.parametrize("message", REFUSED)
def test_bad_arguments_are_refused(message):
    with pytest.raises(ValueError, match=message):
        jd.run(ThompsonSampling(), continuous.beta(), rounds=2, seeds=2, **REFUSED[message])
