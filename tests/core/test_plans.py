"""Memory budgets, widths and precision, on any device."""

import dataclasses
import gc
import operator

import jax
import jax.extend
import numpy as np
import pytest

import jaxdec as jd
from jaxdec.core.batching import Footprint, Plan
from jaxdec.core.resources import Resources
from tests.support.classes import bandit_means, mdp_arrays
from tests.support.comparing import assert_identical

MODELS = jd.models.bernoulli_bandit(bandit_means())
LEARNER = jd.learners.E2D(10)


@pytest.fixture
def plans(monkeypatch):
    """The plan and the function of each compiled call."""
    calls, map_tasks = [], Plan.map

    def noting(plan, function, *rest):
        calls.append((plan, function))
        return map_tasks(plan, function, *rest)

    monkeypatch.setattr(Plan, "map", noting)
    return calls


@pytest.mark.slow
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


@pytest.mark.slow
def test_memory_does_not_grow_with_rounds_that_are_not_recorded():
    runs = jd.run(
        LEARNER, MODELS, None, 50_000, 1, record_every=25_000, vectorise=False, memory=1e5
    )
    assert runs.regret.shape == (1, 2) and runs.converged.all()


class MarkedE2D(jd.learners.E2D):
    """Triples gamma when it plays without the fallback, so that the results show which played."""

    def without_fallback(self):
        return super().without_fallback().replace(gamma=3 * self.gamma)


@pytest.mark.slow
@pytest.mark.parametrize("vectorise", [True, False])
def test_rounds_that_pivoting_certifies_never_pay_for_the_fallback(vectorise):
    marked, tripled, plain = (
        jd.run(learner, MODELS, None, 50, 5, vectorise=vectorise)
        for learner in (MarkedE2D(10), jd.learners.E2D(30), LEARNER)
    )
    np.testing.assert_allclose(marked.upper, tripled.upper, atol=1e-9)
    assert np.abs(marked.upper - plain.upper).max() > 0.01


class Card:
    platform = "gpu"

    def __init__(self, statistics):
        self.memory_stats = lambda: statistics


def width_on(card, task_bytes):
    resources = dataclasses.replace(Resources.checked(), devices=(card,))
    plan = Plan.choose(resources, Footprint(0, task_bytes), warm=True)
    assert plan.vectorised
    return plan.width


@pytest.mark.parametrize("statistics", [None, {}, {"bytes_limit": -1}])
def test_a_card_may_report_no_memory_statistics(statistics):
    assert width_on(Card(statistics), 2**15) == 4096


def test_a_card_takes_fewer_tasks_of_a_large_class_or_in_little_memory():
    assert width_on(Card({"bytes_limit": 2**36}), 2**23) == 256
    assert width_on(Card({"bytes_limit": 2**20}), 2**15) == 16


@pytest.mark.slow
def test_old_programs_are_freed():
    def programs():
        gc.collect()
        return len(jax.extend.backend.get_backend().live_executables())

    plan, counts = Plan.choose(Resources.checked(), Footprint(0, 8), warm=False), []
    for size in range(1, 49):
        plan.map(operator.add, np.zeros(size, np.float32), np.zeros(1, np.float32))
        counts += [programs()] if size in (36, 48) else []
    assert counts[1] <= counts[0]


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
