"""Each goal's coefficient, against its game written out in full."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special

import jaxdec as jd
from jaxdec.goals import PAC, ModelEstimation, Preference, RewardFree
from tests.support import episodes, oracles
from tests.support.classes import bandit_means, mdp_arrays, preferences


def exploring_value(losses, penalty):
    """For losses [N, criteria, outputs] and one output simplex."""
    explore = np.broadcast_to(-penalty[:, None], (*losses.shape[:2], penalty.shape[1]))
    payoff = np.concatenate([explore, losses], -1).reshape(-1, explore.shape[2] + losses.shape[2])
    return oracles.game_value(payoff, (explore.shape[2], losses.shape[2]))


def pair_value(rates, penalty):
    """For win rates [N, K, K] and the pairs' penalty [N, K, K]."""
    payoff = rates[..., None] + rates[:, :, None] - 1 - penalty[:, None]
    return oracles.game_value(payoff.reshape(-1, penalty[0].size))


@pytest.mark.slow
def test_proposition_6_holds_at_a_reference():
    rng, alpha = np.random.default_rng(0), np.array([0.1, 0.5, 0.9])[:, None, None]
    gamma, reference = np.array([[0.1], [3], [100]]), rng.dirichlet(np.full(5, 0.1), 6)
    for seed in range(5):
        models = jd.models.bernoulli_bandit(bandit_means(seed))
        regret = jd.dec(models, gamma, reference)
        assert np.all(jd.dec(models, gamma, reference, PAC()).lower <= regret.upper)
        pac = jd.dec(models, gamma * alpha / (1 - alpha), reference, PAC())
        assert np.all(regret.lower <= alpha + (1 - alpha) * pac.upper)


@pytest.mark.slow
def test_the_tree_has_its_closed_form():
    gap, gammas = 0.2, np.array([0.1, 5, 20, 1000])
    models = jd.models.tree_mdp(1, actions=3, horizon=4, gap=gap)
    cells = len(models) - 1
    assert cells == 8
    distance = oracles.hellinger(np.array([0.5 + gap, 0.5 - gap]), np.array([0.5, 0.5]))
    expected = np.maximum(0, gap * (1 - 1 / cells) - gammas * distance / cells)
    oracles.assert_brackets(jd.dec(models, gammas, "flat", PAC()), expected)


@pytest.mark.slow
def test_revealing_actions_separate_regret_from_pac():
    models = jd.models.revealing_actions(3)
    regret, pac = jd.dec(models, 1e4, "flat"), jd.dec(models, 1e4, "flat", PAC())
    assert regret.lower > 2.5 * pac.upper >= 2.5 * pac.lower > 0


@pytest.mark.slow
def test_model_estimation_on_working_sets():
    rng = np.random.default_rng(0)
    means, weights = rng.uniform(size=(300, 3)), rng.dirichlet(np.full(300, 0.02))
    differences = means[:, None] - means
    solution = jd.dec(jd.models.bernoulli_bandit(means), [1, 50], weights, ModelEstimation())
    penalty, losses = weights @ differences**2, np.abs(differences).transpose(0, 2, 1)
    oracles.assert_brackets(solution, [exploring_value(losses, g * penalty) for g in (1, 50)])
    assert solution.output.shape == (2, 300)


@pytest.mark.slow
def test_model_estimation_on_too_many_models_to_store_their_distances(monkeypatch):
    monkeypatch.setattr("jaxdec.objectives.goals.model_estimation._MAX_STORED", 0)
    rng = np.random.default_rng(0)  # no other test has this shape, so it is traced here
    means, weights = rng.uniform(size=(301, 3)), rng.dirichlet(np.full(301, 0.02))
    differences = means[:, None] - means
    solution = jd.dec(jd.models.bernoulli_bandit(means), 1, weights, ModelEstimation())
    losses = np.abs(differences).transpose(0, 2, 1)
    oracles.assert_brackets(solution, exploring_value(losses, weights @ differences**2))


@pytest.mark.slow
def test_model_estimation_past_the_limit_is_a_bracket(float64):
    arrays, weights = mdp_arrays(), np.array([0.2, 0.3, 0.5])
    losses = episodes.l1_distances(*arrays).transpose(0, 2, 1)
    value = exploring_value(losses, episodes.divergence(arrays, weights, "rl", False))
    unlisted = jd.models.tabular_mdp(*arrays)
    solution = jax.jit(jd.pure.dec)(unlisted, 1.0, weights, ModelEstimation())
    assert solution.lower < value < solution.upper
    assert not solution.converged


@pytest.mark.slow
def test_reward_free_on_working_sets():
    transitions, initial, _, _ = mdp_arrays(size=6)
    rewards = np.random.default_rng(0).uniform(size=(5, 3, 2, 2)) / 3
    models = jd.models.tabular_mdp(transitions, initial, policies="all")
    solution = jd.dec(models, 2, 1, RewardFree(rewards))
    laws = episodes.laws(transitions, initial, solution.policies)
    values = np.einsum("nkt,rth->nrk", laws, episodes.along(rewards))
    losses = (values.max(-1, keepdims=True) - values)[:, :, None] * np.eye(5)[..., None]
    penalty = 2 * oracles.hellinger(laws, laws[1]).repeat(5, axis=0)
    payoff = np.hstack([-penalty, losses.reshape(30, -1)])
    oracles.assert_brackets(solution, oracles.game_value(payoff, (64,) * 6))
    assert solution.output.shape == (5, 64)


def test_reward_free_lists_the_optimum_for_every_reward():
    transitions, initial, _, _ = mdp_arrays()
    rewards = np.random.default_rng(0).uniform(size=(4, 3, 2, 2)) / 3
    listed = RewardFree(rewards).decision_class(jd.models.tabular_mdp(transitions, initial))
    every = jd.models.tabular_mdp(transitions, initial, policies="all").policies
    for reward in rewards[:, None].repeat(3, axis=1):
        best, possible = (
            episodes.values(transitions, initial, reward, policies).max(1)
            for policies in (listed.policies, every)
        )
        np.testing.assert_allclose(best, possible)


@pytest.mark.slow
def test_dueling_bandits_on_working_sets():
    rates, weights = preferences(size=12, arms=18), np.random.default_rng(0).dirichlet(np.ones(12))
    laws = np.stack([rates, 1 - rates], -1)
    penalty = np.einsum("m,nmij->nij", weights, oracles.hellinger(laws[:, None], laws))
    solution = jd.dec(jd.models.dueling_bandit(rates), 3, weights, Preference())
    oracles.assert_brackets(solution, pair_value(rates, 3 * penalty))


def by_last_reward(first, second):
    return 0.5 + (first.rewards[-1] - second.rewards[-1]) / 2


@pytest.mark.slow
@pytest.mark.parametrize("comparison", ["btl", "linear", by_last_reward])
def test_comparisons_of_trajectories(comparison, float64):
    transitions, initial, rewards, policies = arrays = mdp_arrays(horizon=2)
    means = episodes.along(rewards)
    scores = means[..., -1] if callable(comparison) else means.sum(-1)
    lead = scores[:, :, None] - scores[:, None]
    wins = scipy.special.expit(lead) if comparison == "btl" else (1 + lead) / 2
    single = episodes.laws(transitions, initial, policies)
    joint = np.einsum("nis,njt,nstv->nijstv", single, single, np.stack([wins, 1 - wins], -1))
    laws = joint.reshape(3, 9, -1)
    duels = Preference(comparison).decision_class(jd.models.tabular_mdp(*arrays))

    @jax.jit
    def found(duels):
        feedback = duels.sample(1, 5, duels.draw_noise(jax.random.key(0)))
        distance = duels.rl_divergence(duels, jnp.eye(3)[2], mixture=False)
        return duels.win_rates(), distance, feedback, duels.log_likelihood(5, feedback)

    rates, distance, ((first, second, won), _), likelihood = found(duels)
    np.testing.assert_allclose(rates, joint[..., 0].sum((3, 4)), atol=1e-14)
    np.testing.assert_allclose(distance, oracles.hellinger(laws, laws[2]), atol=1e-14)
    s, t = (int((2 * side.states + side.actions) @ np.array([4, 1])) for side in (first, second))
    np.testing.assert_allclose(np.exp(likelihood), joint[:, 1, 2, s, t, 1 - int(won)])


def test_a_lopsided_comparison_is_refused():
    models = jd.models.tabular_mdp(*mdp_arrays(horizon=2))
    with pytest.raises(ValueError, match="must sum to one"):
        jd.dec(models, 1, 0, Preference(lambda first, second: first.rewards[0]))
