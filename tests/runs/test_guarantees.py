"""The first paper's theorems on seeded runs, each where uniform play breaks the bound."""

import numpy as np
import pytest

import jaxdec as jd
from jaxdec.goals import PAC, ModelEstimation, Preference, RewardFree
from jaxdec.learners import E2D, MOPS, OMLE, Uniform
from tests.support import oracles
from tests.support.classes import bandit_means, preferences

DELTA = 0.05


def runs_and_bound(goal, models, gamma, rounds, constant):
    truths = np.arange(6) % len(models)
    runs = jd.run(E2D(gamma, goal=goal), models, truths, rounds, 6)
    blind = jd.run(Uniform(goal=goal), models, truths, 1, 6)
    bound = runs.upper.mean(-1) + constant * gamma * np.log(len(models) / DELTA) / rounds
    assert runs.converged.all()
    assert np.all(runs.suboptimality[:, -1] <= runs.suboptimality_bound(DELTA)[:, -1])
    assert np.all(runs.suboptimality_bound(DELTA)[:, -1] <= bound)
    assert np.all(blind.suboptimality[:, -1] > bound)
    return runs, blind, bound


def test_theorem_4_pac():
    means = bandit_means()
    runs, _, _ = runs_and_bound(PAC(), jd.models.bernoulli_bandit(means), 10, 8000, 10)
    regrets = oracles.regrets(means[runs.truth])
    np.testing.assert_allclose(runs.suboptimality[:, -1], (regrets * runs.output).sum(-1))
    with pytest.raises(ValueError, match="Use suboptimality_bound"):
        runs.regret_bound()


@pytest.mark.slow
def test_theorem_12_reward_free(tmp_path):
    sea = jd.models.deep_sea(3, size=6)
    transitions = 0.85 * sea.transitions + 0.05
    rewards = np.zeros((3, 3, 3, 2))
    rewards[:, -1] = np.eye(3)[..., None]
    models = jd.models.tabular_mdp(transitions, [1, 0, 0])
    runs, _, _ = runs_and_bound(RewardFree(rewards), models, 3, 1000, 3)
    losses = [
        oracles.regrets(jd.models.tabular_mdp(transitions, [1, 0, 0], each, runs.policies).values)
        for each in rewards[:, None].repeat(6, axis=1)
    ]
    plans = [runs.plan(reward) for reward in rewards]
    np.testing.assert_allclose(np.multiply(losses, plans).sum(-1).max(0), runs.suboptimality[:, -1])
    with pytest.raises(ValueError, match="not in the goal's reward_class"):
        runs.plan(rewards[0] / 2)
    jd.run(Uniform(goal=RewardFree(rewards)), models, 0, 1, 6, out=tmp_path)
    stored = jd.load(tmp_path)
    np.testing.assert_array_equal(stored.plan(rewards[1]), stored.output[:, 1])
    np.testing.assert_array_equal(stored.policies, runs.policies)


@pytest.mark.slow
def test_theorem_15_model_estimation():
    means = np.array([[0.1, 0.1], [0.9, 0.8], [0.2, 0.9]])
    models = jd.models.bernoulli_bandit(means)
    runs, blind, bound = runs_and_bound(ModelEstimation(), models, 5, 8000, 10)
    assert np.all(runs.estimate_error <= 6 * bound)
    assert np.all(runs.estimate == runs.truth)
    errors = np.abs(means[blind.estimate] - means[blind.truth]).max(-1)
    np.testing.assert_allclose(blind.estimate_error, errors)
    assert np.mean(errors > 6 * bound) > 0.5


@pytest.mark.slow
def test_theorem_20_preferences():
    rates = preferences()
    runs, _, _ = runs_and_bound(Preference(), jd.models.dueling_bandit(rates), 30, 20_000, 10)
    pairs = runs.output.reshape(6, 3, 3)
    edges = np.einsum("soi,si->so", rates[runs.truth] - 0.5, pairs.sum(1) + pairs.sum(2))
    np.testing.assert_allclose(runs.suboptimality[:, -1], edges.max(-1), atol=1e-12)
    assert np.all(runs.regret <= runs.regret_bound(DELTA))


@pytest.mark.slow
@pytest.mark.parametrize("learner", [MOPS(50), OMLE()], ids=["MOPS", "OMLE"])
def test_optimistic_learners_learn_an_mdp(learner):
    models = jd.models.deep_sea(3, size=6)
    runs = jd.run(learner, models, np.arange(6), 400, 6)
    assert np.all(runs.suboptimality[:, -1] < oracles.regrets(models.values).mean(1) / 10)


@pytest.mark.slow
def test_omle_keeps_the_models_within_beta_and_plays_the_exploration_policy():
    means, exploration = bandit_means(), np.array([3, 2, 1, 0, 0])
    agent = jd.Agent(OMLE(1.0, exploration=exploration), jd.models.bernoulli_bandit(means))
    rng, scores = np.random.default_rng(0), np.zeros(5)
    for _ in range(100):
        kept = scores >= scores.max() - 1
        hopeful = np.where(kept, means.max(1), -1).argmax()
        np.testing.assert_allclose(agent.posterior, kept / kept.sum())
        assert agent.decision.output[means[hopeful].argmax()] == 1
        arm = agent.act()
        assert arm == exploration[hopeful]
        reward = float(rng.random() < means[2, arm])
        agent.observe(reward=reward)
        scores -= (means[:, arm] - reward) ** 2
    assert not kept.all()


@pytest.mark.slow
def test_a_truth_outside_an_mdp_class_is_put_on_its_scale():
    rivers = jd.models.river_swim(5, states=3, horizon=4)
    given = rivers.scale.offset + rivers.scale.unit * rivers.rewards[:, 0]
    build = {"initial": [1, 0, 0], "horizon": 4, "rescale": True}
    truth = jd.models.tabular_mdp(rivers.transitions[1:2, 0], rewards=given[1:2], **build)
    runs = jd.run(Uniform(), rivers, truth, 10, 1)
    assert runs.regret[0, -1] == pytest.approx(10 * oracles.regrets(rivers.values)[1].mean())


@pytest.mark.slow
def test_thompson_sampling_learns_from_duels():
    models = jd.models.dueling_bandit(preferences())
    runs = jd.run(jd.learners.ThompsonSampling(goal=Preference()), models, 1, 2000, 4)
    assert np.all(runs.estimation_error[:, -1] < 1e-3)
    assert np.any(runs.played // 3 != runs.played % 3)
