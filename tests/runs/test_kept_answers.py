"""Late in a run, a round keeps the last round's strategies if they are still certified."""

import numpy as np
import pytest

import jaxdec as jd
from tests.support import oracles
from tests.support.classes import bandit_means


@pytest.mark.parametrize("gamma", [1, 3])
def test_a_kept_answer_is_certified_for_its_own_round(gamma):
    means = bandit_means()
    models, learner = jd.models.bernoulli_bandit(means), jd.learners.E2D(gamma)
    runs = jd.run(learner, models, None, 4000, 4, record=["p", "posterior"], vectorise=False)
    assert runs.converged.all()
    for p, weights, lower, upper in zip(
        runs.p, runs.posterior, runs.lower, runs.upper, strict=True
    ):
        divergences = np.einsum("tj,ijk->tik", weights, (means[:, None] - means) ** 2)
        payoffs = oracles.regrets(means) - gamma * divergences
        assert np.all(np.einsum("tik,tk->ti", payoffs, p).max(-1) <= upper)
        for t in range(0, 4000, 250):
            assert lower[t] - 1e-9 <= oracles.game_value(payoffs[t]) <= upper[t] + 1e-9
    # A solve leaves only rounding, so a wider gap shows that answers were kept.
    assert runs.duality_gap.max() > 1000 * runs.duality_gap[:, :10].max()
