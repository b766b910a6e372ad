"""Agents that decide in batches, and hear late, out of order or from a log."""

import jax
import numpy as np
import pandas
import pytest
from scipy import integrate, stats

import jaxdec as jd
from tests.support import classes, streams

L, slow = jd.learners, pytest.mark.slow
MEANS = classes.bandit_means()
BANDIT, ARMS = jd.models.bernoulli_bandit(MEANS), MEANS.shape[1]


def old_log(count=300):
    rng = np.random.default_rng(0)
    arms = rng.integers(ARMS, size=count)
    return arms, (rng.random(count) < MEANS[1, arms]).astype(int)


def test_a_log_in_any_order_and_any_pieces_gives_the_exact_posterior():
    arms, rewards = old_log()
    logs = np.log(np.where(rewards, MEANS[:, arms], 1 - MEANS[:, arms])).sum(axis=1)
    whole, pieces = (jd.Agent(L.ThompsonSampling(), BANDIT) for _ in range(2))
    whole.observe(reward=rewards, policy=arms)
    for rows in (slice(299, 100, -1), 100, [99], slice(99)):
        pieces.observe(None, rewards[rows].tolist(), policy=arms[rows].tolist())
    for agent in (whole, pieces):
        assert agent.round == 300
        np.testing.assert_allclose(
            np.log(agent.posterior), logs - np.logaddexp.reduce(logs), atol=1e-9
        )


@slow
def test_a_log_gives_the_conjugate_posterior():
    arms, rewards = old_log()
    agent = jd.Agent(L.AnytimeE2D(), jd.models.beta_bernoulli(np.ones(ARMS), np.full(ARMS, 2)))
    agent.observe(reward=rewards, policy=arms)
    np.testing.assert_array_equal(agent.posterior["alpha"], 1 + np.bincount(arms, rewards))
    np.testing.assert_array_equal(agent.posterior["beta"], 2 + np.bincount(arms, 1 - rewards))


@slow
def test_a_replayed_agent_is_the_live_one():
    models, rng = jd.models.tabular_mdp(*classes.mdp_arrays()), np.random.default_rng(0)
    live, log = jd.Agent(L.AnytimeE2D(), models), []
    for number in range(8):
        policy = live.act()
        with jax.enable_x64(True):
            noise = models.draw_noise(jax.random.key(number))
            log.append((policy, *jax.device_get(models.prepare().sample(1, policy, noise))))
        live.observe(*log[-1][1:])
    policies, episodes, rewards = map(list, zip(*log, strict=True))
    for observation in (episodes, tuple(map(np.array, zip(*episodes, strict=True)))):
        again = jd.Agent(L.AnytimeE2D(), models, seed=rng.integers(9))
        again.observe(observation, rewards, policy=policies)
        np.testing.assert_allclose(again.posterior, live.posterior, atol=1e-14)
        np.testing.assert_allclose(again.output, live.output, atol=1e-9)
        assert again.decision.gamma == live.decision.gamma


@pytest.mark.slow
def test_a_batch_is_drawn_from_the_decision_and_its_floor():
    plain = jd.Agent(L.ThompsonSampling(), BANDIT)
    agent = jd.Agent(L.ThompsonSampling(), BANDIT, floor=0.05)
    arms, p = agent.act(count=5000), 0.05 + (1 - 0.05 * ARMS) * plain.decision.p
    np.testing.assert_allclose(agent.probabilities, np.tile(p, (5000, 1)))
    np.testing.assert_allclose(agent.propensity, p[arms])
    np.testing.assert_allclose(agent.decision.p, p)
    assert stats.chisquare(np.bincount(arms), 5000 * p).pvalue > 0.001
    assert (agent.act(count=5000) != arms).mean() > 0.3
    singles = [(agent.act(count=1), agent.act())[1] for _ in range(20)]
    assert len(set(singles)) > 1
    assert agent.propensity == pytest.approx(p[singles[-1]])


@slow
def test_each_decision_of_a_batch_gets_its_own_posterior_draw():
    agent = jd.Agent(L.ThompsonSampling(), jd.models.beta_bernoulli([2, 3], [3, 3]))
    chance = integrate.quad(lambda x: stats.beta.pdf(x, 3, 3) * stats.beta.cdf(x, 2, 3), 0, 1)[0]
    assert stats.binomtest(agent.act(count=4000).sum(), 4000, chance).pvalue > 0.001


@slow
def test_late_results_on_a_stream_count_for_their_own_contexts(tmp_path):
    features, rewards, available = streams.items()
    learner, stream = L.SquareCB(oracle=streams.LINEAR), streams.shop()
    features[~available] = np.nan
    agent, backwards = jd.Agent(learner, stream, floor=0.1), jd.Agent(learner, stream)
    arms = agent.act(context=features[:50], available=available[:50])
    assert (agent.probabilities >= 0.1).tolist() == available[:50].tolist()
    paid = rewards[np.arange(50), arms]
    agent.observe(reward=paid, policy=arms, context=features[:50], available=available[:50])
    for row in range(49, -1, -1):
        backwards.observe(
            None, paid[row], policy=arms[row], context=features[row], available=available[row]
        )
    best = np.where(available, rewards, 0).argmax(axis=1)[50:]
    for learned in (agent, backwards):
        learned.act(context=features[50:], available=available[50:])
        assert (learned.probabilities.argmax(axis=1) == best).mean() > 0.97

    arm = agent.act(context=features[0], available=available[0])
    agent.save(tmp_path / "agent.npz")
    restored = jd.Agent.load(tmp_path / "agent.npz", learner, stream)
    assert restored.propensity == agent.propensity
    for step in ("same round", "next round"):
        for each in (agent, restored):
            each.act(context=features[1], available=available[1], count=300)
        np.testing.assert_array_equal(agent.propensity, restored.propensity, step)
        restored = jd.Agent.load(tmp_path / "agent.npz", learner, stream)
        restored.observe(reward=50)
        if not agent.round > 50:
            agent.observe(reward=50, policy=arm, context=features[0], available=available[0])


def test_a_bad_batch_leaves_the_agent_as_it_was():
    means = MEANS.copy()
    means[:, 0] = 0
    agent = jd.Agent(L.ThompsonSampling(), jd.models.bernoulli_bandit(means))
    before, arms = agent.posterior, np.r_[np.ones(280, int), 0, 1]
    for arguments, message in [
        ({"reward": np.ones(282), "policy": arms}, "rules out entry 280"),
        ({"reward": [1, np.nan], "policy": [1, 1]}, "entry 1 of the batch: reward"),
        ({"reward": [1], "policy": [1, 1]}, "reward must have one for each"),
        ({"reward": 1, "policy": [1, 1]}, "reward must have one for each"),
        ({"reward": [1, 1], "policy": 1}, "reward must be one number"),
        ({"reward": 1, "policy": ARMS}, "policy"),
        ({"reward": [[1]], "policy": [[1]]}, "policy has shape"),
        ({"reward": 1, "policy": 1, "context": [0]}, "no contexts"),
        ({"reward": 1}, "no round to finish"),
    ]:
        with pytest.raises(ValueError, match=message):
            agent.observe(**arguments)
    agent.observe(reward=[], policy=[])
    assert agent.round == 0 and (agent.posterior == before).all()


def test_a_stream_never_guesses_which_context_a_reward_is_for():
    agent = jd.Agent(L.Greedy(oracle=streams.LINEAR), streams.wedges())
    with pytest.raises(ValueError, match="no decision yet"):
        agent.propensity  # noqa: B018
    agent.act(context=[0, 0])
    for call, message in [
        (agent.act, "context is missing"),
        (lambda: agent.act(context=[0]), r"shape \(1,\)"),
        (lambda: agent.act(context=[0, np.inf]), "finite"),
        (lambda: agent.act(context=[0, 1e300]), "far outside"),
        (lambda: agent.act(context=[[0, 0]], count=2), "context holds 1"),
        (lambda: agent.observe(reward=1e200), "far outside"),
        (lambda: agent.observe(reward=1, policy=0, context=[[0, 0]]), "axis of rounds"),
        (lambda: agent.observe(reward=1, policy=0), "context is missing"),
        (lambda: agent.observe(reward=1, context=[1, 1]), "no round to finish"),
        (lambda: agent.observe(None, 1, policy=0, context=[0, 0], available=[0, 1, 1]), "on offer"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@slow
def test_a_batch_that_rejects_the_class_warns_once():
    agent = jd.Agent(L.ThompsonSampling(), jd.models.bernoulli_bandit(MEANS / 10))
    with pytest.warns(jd.MisfitWarning) as caught:
        for _ in range(2):
            agent.observe(reward=np.ones(100), policy=np.zeros(100, int))
    assert len(caught) == 1 and 0 < agent.misfit_at < 100


@slow
def test_learners_that_need_their_own_rounds_refuse_others():
    agent = jd.Agent(L.DigDEC(1, "none"), BANDIT)
    with pytest.raises(ValueError, match="only from its own latest decision"):
        agent.observe(reward=1, policy=(agent.act() + 1) % ARMS)
    agent.observe(reward=1, policy=agent.act())
    mdps = jd.models.dirichlet_mdp(np.ones((2, 2, 2)), [1, 0], np.eye(2) / 2, 2)
    with pytest.raises(ValueError, match="anew in each round"):
        jd.Agent(L.ThompsonSampling(), mdps).act(count=2)


@slow
def test_columns_and_arms_are_known_by_their_names():
    features, labels = streams.points()
    frame, names = pandas.DataFrame(features, columns=["x", "y"]), np.array(["a", "b", "c"])
    stream = jd.models.live_stream(frame, names)
    named, plain = (jd.Agent(L.SquareCB(oracle=streams.LINEAR), stream) for _ in range(2))
    named.observe(reward=labels == 1, policy=names[labels], context=frame[["y", "x"]])
    plain.observe(reward=labels == 1, policy=labels, context=features)
    named.act(context=frame.iloc[0][::-1])
    plain.act(context=features[0])
    np.testing.assert_array_equal(named.probabilities, plain.probabilities)
    with pytest.raises(ValueError, match="has the columns"):
        named.act(context=frame.rename(columns={"x": "z"}))
