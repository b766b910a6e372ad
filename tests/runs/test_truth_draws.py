import numpy as np
import pytest

import jaxdec as jd
from jaxdec.rounds.truth_draws import truth_draws
from tests.support.classes import bandit_means


def test_the_draws_are_numpys():
    seeds = np.r_[:20_000, 2**31, 2**32 - 1, np.random.default_rng(0).integers(2**32, size=2000)]
    wanted = [np.random.default_rng([seed, 1]).random() for seed in seeds[::7]]
    np.testing.assert_array_equal(truth_draws(seeds)[::7], wanted)
    assert truth_draws(np.array([2**32 - 1])) == np.random.default_rng([2**32 - 1, 1]).random()


def test_a_million_seeds_are_refused_without_a_generator_for_each(monkeypatch):
    models = jd.models.bernoulli_bandit(bandit_means())
    monkeypatch.delattr(np.random, "default_rng")
    with pytest.raises(ValueError, match="Recording 10,000 rounds of 1,000,000 runs"):
        jd.run(jd.learners.E2D(10), models, None, 10_000, 10**6)
