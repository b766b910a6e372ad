"""Memory budgets, and the vectorised path that a GPU takes."""

import jax
import jax.extend
import numpy as np
import pytest

import jaxdec as jd
from jaxdec.core.batching import Plan
from jaxdec.solvers import solve
from tests.classes import bandit_means, mdp_arrays
from tests.comparing import assert_agree, assert_identical

MODELS = jd.models.bernoulli_bandit(bandit_means())
LEARNER = jd.learners.E2D(10)


@pytest.fixture
def plans(monkeypatch):
    """The plan and the function of each compiled call."""
    calls, map_lanes = [], Plan.map

    def noting(plan, function, *rest):
        calls.append((plan, function))
        return map_lanes(plan, function, *rest)

    monkeypatch.setattr(Plan, "map", noting)
    return calls


def test_seeds_are_played_in_groups_that_fit_the_budget(plans):
    whole = jd.run(LEARNER, MODELS, None, 50, 9, record_every=50, vectorise=False)
    plans.clear()
    tight = jd.run(LEARNER, MODELS, None, 50, 9, record_every=50, vectorise=False, memory="4kB")
    assert max(plan.width * plan.threads for plan, _ in plans) < 9
    assert_identical(tight, whole)


def test_what_cannot_fit_is_refused_before_anything_runs(compilations):
    with pytest.raises(ValueError, match=r"would take 298 GiB.*record_every"):
        jd.run(LEARNER, MODELS, None, 10**7, 1000)
    with pytest.raises(ValueError, match=r"5 models and 4 policies.*memory"):
        jd.dec(MODELS, 1, 0, memory=100)
    with pytest.raises(ValueError, match="memory is 'plenty'"):
        jd.run(LEARNER, MODELS, None, 1, 1, memory="plenty")
    assert not compilations


def test_memory_does_not_grow_with_rounds_that_are_not_recorded():
    runs = jd.run(
        LEARNER, MODELS, None, 50_000, 1, record_every=25_000, vectorise=False, memory=1e5
    )
    assert runs.regret.shape == (1, 2) and runs.converged.all()


def test_vectorised_seeds_agree_and_stay_on_the_device(plans):
    wanted = jd.run(LEARNER, MODELS, None, 600, 5, vectorise=False)
    plans.clear()
    assert_agree(jd.run(LEARNER, MODELS, None, 600, 5, vectorise=True), wanted)
    assert all(plan.vectorised for plan, _ in plans) and len(plans) < 60
    assert all(getattr(function, "hasty", True) for _, function in plans)


class Unlucky(jd.learners.E2D):
    """At a large gamma, its quick variant runs out of pivots now and then."""

    def without_fallback(self):
        steps = 1 + 1000 * (self.gamma < 10)
        return self.replace(solver=solve.WithoutFallback("auto"), max_steps=steps)


def test_only_the_seeds_that_need_it_get_the_fallback(monkeypatch):
    careful, map_lanes = [], Plan.map

    def noting(plan, function, shared, lanes):
        if not getattr(function, "hasty", True):
            careful.extend(lanes[0].parameters[-1])
        return map_lanes(plan, function, shared, lanes)

    monkeypatch.setattr(Plan, "map", noting)
    runs = jd.run(Unlucky([1e-3, 30]), MODELS, None, 100, 4, vectorise=True)
    assert set(careful) == {30}
    assert_agree(runs, jd.run(jd.learners.E2D([1e-3, 30]), MODELS, None, 100, 4, vectorise=False))


def precisions(jaxpr):
    yield from (s.params["precision"] for s in jaxpr.eqns if s.primitive.name == "dot_general")
    for inner in jax.extend.core.subjaxprs(jaxpr):
        yield from precisions(inner)


@pytest.mark.parametrize("goal", [jd.goals.Regret(), jd.goals.PAC(), jd.goals.ModelEstimation()])
def test_no_float32_product_may_use_tf32(goal):
    thetas = np.full((10_000, 2), 0.25, np.float32)
    large = jd.pure.LinearBandit(thetas, np.ones((512, 2), np.float32))
    mdps = jd.pure.TabularMDP(*(table.astype(np.float32) for table in mdp_arrays()))
    for models in [mdps] if isinstance(goal, jd.goals.ModelEstimation) else [large, mdps]:
        traced = jax.make_jaxpr(lambda models: jd.pure.dec(models, 1.0, 0, goal).upper)(models)
        assert set(precisions(traced.jaxpr)) == {(jax.lax.Precision.HIGHEST,) * 2}


def test_a_missing_device_is_named():
    with pytest.raises(ValueError, match=r"device is 'abacus'.*cuda extra"):
        jd.run(LEARNER, MODELS, None, 1, 1, device="abacus")
