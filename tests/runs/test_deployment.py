"""Runs with batches, delays and a floor."""

import numpy as np
import pytest

import jaxdec as jd
from tests.support import classes, streams

L, slow = jd.learners, pytest.mark.slow
MEANS = classes.bandit_means()
BANDIT = jd.models.bernoulli_bandit(MEANS)


def known_rounds(rounds, batch, delay):
    return (np.arange(rounds) // batch * batch - delay).clip(0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("batch", "delay", "vectorise"),
    [(4, 2, False), pytest.param(1, 3, False, marks=slow), pytest.param(5, 0, True, marks=slow)],
)
def test_each_decision_rests_on_exactly_the_feedback_that_has_arrived(batch, delay, vectorise):
    options = {"batch": batch, "delay": delay, "floor": 0.1, "vectorise": vectorise}
    runs = jd.run(L.ThompsonSampling(), BANDIT, 1, 30, 3, record=["p", "reward"], **options)
    chances = MEANS.T[runs.played]
    likelihoods = np.where(runs.reward[..., None], chances, 1 - chances).cumprod(axis=1)
    weights = np.pad(likelihoods, [(0, 0), (1, 0), (0, 0)], constant_values=1)
    weights = weights[:, known_rounds(30, batch, delay)]
    p = weights / weights.sum(axis=-1, keepdims=True) @ (MEANS.max(axis=1)[:, None] == MEANS)
    np.testing.assert_allclose(runs.p, 0.1 + (1 - 0.1 * MEANS.shape[1]) * p, atol=1e-12)
    np.testing.assert_allclose(runs.regret, (runs.p @ (MEANS[1].max() - MEANS[1])).cumsum(axis=1))


@slow
@pytest.mark.parametrize("vectorise", [False, True])
def test_a_delayed_run_decides_as_an_agent_that_is_told_as_much(vectorise):
    learner = L.AnytimeE2D()
    runs = jd.run(
        learner, BANDIT, 1, 12, 1, record=["p", "reward"], batch=3, delay=2, vectorise=vectorise
    )
    agent = jd.Agent(learner, BANDIT)
    for number, known in enumerate(known_rounds(12, 3, 2)):
        for row in range(agent.round, known):
            agent.observe(reward=runs.reward[0, row], policy=runs.played[0, row])
        assert runs.upper[0, number] == pytest.approx(agent.decision.upper, abs=1e-6)


@slow
def test_delayed_rewards_keep_their_contexts_and_resume(tmp_path):
    (features, _), stream = streams.points(), streams.wedges()
    learner, options = L.SquareCB(oracle=streams.LINEAR), {"batch": 7, "delay": 4, "out": tmp_path}
    runs = jd.run(learner, stream, None, 50, 1, record=["p", "reward"], **options)
    agent, contexts = jd.Agent(learner, stream), features[stream.rows(0, 50)]
    agent.observe(reward=runs.reward[0, :45], policy=runs.played[0, :45], context=contexts[:45])
    agent.act(context=contexts[49])
    np.testing.assert_allclose(agent.probabilities, runs.p[0, 49], atol=1e-12)
    np.testing.assert_array_equal(jd.load(tmp_path).reward, runs.reward)
    for other in ({"delay": 5}, {"delay": 0}, {"floor": 0.1}):
        with pytest.raises(ValueError, match=f"different experiment.*{next(iter(other))}"):
            jd.run(learner, stream, None, 50, 1, record=["p", "reward"], **options | other)


@slow
def test_a_batch_of_thompson_sampling_is_not_one_draw_repeated():
    arms = jd.models.beta_bernoulli(np.ones(4), np.ones(4))
    played = jd.run(L.ThompsonSampling(), arms, None, 2000, 1, batch=2000).played[0]
    np.testing.assert_allclose(np.bincount(played) / 2000, 0.25, atol=0.04)


@slow
@pytest.mark.parametrize("options", [{"delay": 1}, {"floor": 0.01}])
def test_the_regret_bound_is_withheld(options):
    with pytest.raises(ValueError, match=r"The theorem needs"):
        jd.run(L.E2D(10), BANDIT, 1, 5, 1, **options).regret_bound()


@pytest.mark.parametrize(
    ("learner", "options", "message"),
    [
        (L.UCB(), {"batch": 0}, "batch"),
        (L.UCB(), {"delay": -1}, "delay"),
        (L.UCB(), {"delay": 2 * 10**9}, "GiB"),
        (L.UCB(), {"floor": 0.9}, "cannot each have more"),
        (L.DigDEC(1, "none"), {"delay": 2}, "delay is given"),
    ],
)
def test_bad_settings_are_refused(learner, options, message):
    with pytest.raises(ValueError, match=message):
        jd.run(learner, BANDIT, 1, 5, 1, **options)
