import warnings
from dataclasses import field

import numpy as np
import pytest

import jaxdec as jd
from tests.support import oracles
from tests.support.classes import bandit_means, preferences


@pytest.mark.slow
def test_e2d_follows_algorithm_1_against_a_python_environment():
    means, rng = bandit_means(), np.random.default_rng(0)
    agent = jd.Agent(jd.learners.E2D(10), jd.models.bernoulli_bandit(means), seed=3)
    weights, played = np.full(5, 0.2), []
    for _ in range(30):
        policy = agent.act()
        oracles.assert_brackets(agent.decision, oracles.bandit_dec(means, 10, weights))
        played.append(agent.decision.p)
        reward = float(rng.random() < means[2, policy])
        agent.observe(reward=reward)
        weights = weights * np.exp(-((reward - means[:, policy]) ** 2) / 3)
        weights /= weights.sum()
        np.testing.assert_allclose(agent.posterior, weights)
    assert agent.round == 30
    np.testing.assert_allclose(agent.output, np.mean(played, axis=0))


def thompson_agent(means, **options):
    return jd.Agent(jd.learners.ThompsonSampling(), jd.models.bernoulli_bandit(means), **options)


@pytest.mark.slow
def test_an_impossible_observation_leaves_the_agent_as_it_was():
    means = bandit_means()
    means[:2] = 0
    agent = thompson_agent(means, prior=[0.25, 0.75, 0, 0, 0])
    agent.act()
    with pytest.raises(ValueError, match="rules out"):
        agent.observe(reward=1)
    with pytest.raises(ValueError, match=r"reward is 2, but must lie in \[0, 1\]"):
        agent.observe(reward=2)
    with pytest.raises(ValueError, match="reward is missing"):
        agent.observe(1)
    assert agent.round == 0  # and the same draw still awaits its result
    agent.observe(reward=0)
    np.testing.assert_allclose(agent.posterior, [0.25, 0.75, 0, 0, 0], rtol=1e-12)
    with pytest.raises(ValueError, match=r"Call act\(\)"):
        agent.observe(reward=0)


@pytest.mark.slow
def test_a_reward_that_no_model_allows_is_refused_whatever_the_estimator():
    agent = jd.Agent(jd.learners.E2D(10), jd.models.bernoulli_bandit(np.zeros((5, 4))))
    agent.act()
    with pytest.raises(ValueError, match="rules out"):
        agent.observe(reward=1)


@pytest.mark.slow
def test_thompson_sampling_splits_ties_that_rounding_hides():
    orders = np.array([[0, 1, 2], [2, 1, 0], [1, 2, 0]])
    probs, rewards = np.array([0.1, 0.2, 0.7])[orders], np.array([0.3, 0.6, 0.9])[orders]
    agent = jd.Agent(jd.learners.ThompsonSampling(), jd.models.finite([probs], [rewards]))
    np.testing.assert_allclose(agent.decision.p, 1 / 3)


@pytest.mark.slow
def test_a_weight_below_the_smallest_float_recovers():
    agent = thompson_agent(np.array([1e-200, 0.5, 0, 0, 0])[:, None] * np.ones(4))
    for reward in [1] * 3 + [0] * 2100:
        agent.act()
        agent.observe(reward=reward)
        if agent.round == 3:
            assert agent.posterior.tolist() == [0, 1, 0, 0, 0]
    assert agent.posterior[0] == pytest.approx(1)
    assert not agent.posterior[2:].any()


def test_a_saved_agent_goes_on_as_the_original_does(tmp_path):
    learner, models = jd.learners.E2D(10), jd.models.bernoulli_bandit(bandit_means())
    original, path = jd.Agent(learner, models, seed=3), tmp_path / "agent.npz"

    def play(agent, rewards):
        return [(agent.act(), agent.observe(reward=reward))[0] for reward in rewards]

    play(original, [1, 0, 1])
    original.act()
    original.save(path)
    restored = jd.Agent.load(path, learner, models)
    for agent in (original, restored):
        agent.observe(reward=0)
    assert play(restored, [1, 1, 0] * 5) == play(original, [1, 1, 0] * 5)
    np.testing.assert_array_equal(restored.posterior, original.posterior)
    np.testing.assert_array_equal(restored.output, original.output)
    with pytest.raises(ValueError, match="learner is not what the agent"):
        jd.Agent.load(path, jd.learners.E2D(11), models)
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(ValueError, match=r"agent\.npz is damaged"):
        jd.Agent.load(path, learner, models)


@pytest.mark.slow
def test_a_bandit_warns_of_an_observation_that_is_not_the_arm_played():
    agent = thompson_agent(bandit_means())
    with warnings.catch_warnings(action="error"):
        for kind in (int, np.int32, float):
            agent.observe(kind(agent.act()), 1)
        for other in ((agent.act() + 1) % 4, "left", [[0], [1, 2]]):
            with pytest.raises(UserWarning, match=f"credited to policy {agent.act()}"):
                agent.observe(other, 1)
    assert agent.round == 3


class Fixed(jd.learners.Learner):
    p: np.ndarray = field(metadata=jd.pure.SHARED)

    def init(self, context, prior=None):
        return None

    def act(self, context, state):
        return jd.learners.Decision(self.p, self.p), state

    def update(self, context, state, policy, feedback):
        return state


@pytest.mark.slow
@pytest.mark.parametrize("p", [[0.001, 0.001], [-1, -1], [1.5, -0.5], [np.nan, 1], [0.5, 0, 0.5]])
def test_a_p_that_is_no_distribution_over_the_policies_is_refused(p):
    agent = jd.Agent(Fixed(np.array(p, float)), jd.models.bernoulli_bandit([[0.7, 0.3]]))
    with pytest.raises(ValueError, match=r"Fixed\.act returned.*distribution over the class's 2"):
        agent.act()
    with pytest.raises(ValueError, match=r"Call act\(\)"):
        agent.observe(reward=1)


@pytest.mark.slow
def test_a_p_that_is_off_by_rounding_is_played():
    agent = jd.Agent(Fixed(np.array([-1e-17, 1 + 1e-7])), jd.models.bernoulli_bandit([[0.7, 0.3]]))
    assert agent.act() == 1


@pytest.mark.slow
def test_an_agent_that_estimates_the_model_names_it():
    means = bandit_means()
    learner = jd.learners.E2D(10, goal=jd.goals.ModelEstimation())
    agent = jd.Agent(learner, jd.models.bernoulli_bandit(means))
    arms = np.arange(1000) % 4
    agent.observe(reward=np.random.default_rng(0).random(1000) < means[3, arms], policy=arms)
    assert agent.estimate == 3 and thompson_agent(means).estimate is None


@pytest.mark.slow
def test_an_agent_learns_from_the_verdicts_of_duels():
    rates = preferences()
    learner = jd.learners.ThompsonSampling(goal=jd.goals.Preference())
    agent = jd.Agent(learner, jd.models.dueling_bandit(rates))
    agent.observe([1, 0], policy=[0 * 3 + 1, 2 * 3 + 1])
    likelihoods = rates[:, 0, 1] * (1 - rates[:, 2, 1])
    np.testing.assert_allclose(agent.posterior, likelihoods / likelihoods.sum())
