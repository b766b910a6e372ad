"""Particles that have missed the truth are no reason to reject the class."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdec as jd


class StandardNormal:
    def sample(self, key):
        return jax.random.normal(key, (2,))

    def log_prob(self, theta):
        return -(theta @ theta) / 2


def with_sum(theta):
    return jnp.append(theta, theta.sum())


@pytest.mark.slow
def test_a_truth_in_the_priors_tail_is_kept_and_one_outside_the_class_is_not():
    models = jd.models.from_prior(StandardNormal(), with_sum, sigma=1, particles=256)

    def rejections(means):
        truth = models.with_means(np.array([means]))
        return np.sum(jd.run(jd.learners.Uniform(), models, truth, 150, 8).misfit_at > 0)

    with warnings.catch_warnings(action="error"):
        assert rejections([14.0, -9, 5]) == 0
    with pytest.warns(jd.MisfitWarning, match="search found no parameters") as caught:
        assert rejections([14.0, -9, 10]) == 8
    assert "1,000" not in str(caught[0].message)
