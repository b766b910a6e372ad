"""The prior over unknown MDPs, and the truths that pay in their own units."""

import itertools
from types import SimpleNamespace

import gymnasium
import jax
import numpy as np
import pytest
from scipy import integrate, special, stats

import jaxdec as jd
from jaxdec.models import Feedback, Trajectory
from jaxdec.models.continuous.episodes import Episodes

M = jd.models
KEY = jax.random.key(0)


@pytest.fixture(autouse=True)
def in_float64():
    with jax.enable_x64(True):
        yield


def random_episodes(count=30, horizon=4, shift=0):
    rng = np.random.default_rng(0)
    states, actions = rng.integers(3, size=(count, horizon)), rng.integers(2, size=(count, horizon))
    return states, actions, shift + rng.normal(states, 1 + actions)


@jax.jit
def after(first, states, actions, rewards):
    steps = Feedback(Trajectory(states, actions), rewards)
    return jax.lax.scan(lambda known, step: (known.after(step), None), first, steps)[0]


@pytest.mark.parametrize("shift", [0, 1e9])
@pytest.mark.parametrize("steps", [1, 4])
def test_the_statistics_are_those_of_the_episodes(steps, shift):
    states, actions, rewards = random_episodes(shift=shift)
    known = after(Episodes.none(steps, 3, 2), states, actions, rewards)
    tables = np.minimum(np.arange(4), steps - 1)
    for row in np.ndindex(steps, 3, 2):
        here = (tables == row[0]) & (states == row[1]) & (actions == row[2])
        paid = rewards[here]
        assert known.visits[row] == len(paid)
        np.testing.assert_allclose(known.averages[row], paid.mean(), rtol=1e-14)
        np.testing.assert_allclose(known.squares[row], len(paid) * paid.var(), rtol=1e-6)
        following = np.bincount(states[:, 1:][here[:, :-1]], minlength=3)
        np.testing.assert_array_equal(known.moves[row], following)


def test_the_fixed_posterior_of_a_reward_is_bayes_rule():
    paid = np.array([0.3, 2.0, -0.4])
    zeros = np.zeros((3, 1), int)
    known = after(Episodes.none(1, 1, 1), zeros, zeros, 10 * paid[:, None])
    mean, variance = np.meshgrid(np.linspace(-12, 12, 1201), np.geomspace(1e-3, 1e3, 601))
    prior = stats.invgamma.pdf(variance, 2, scale=0.5) * stats.norm.pdf(mean, 0, variance**0.5)
    weights = prior * variance * np.prod([stats.norm.pdf(x, mean, variance**0.5) for x in paid], 0)
    centre = np.average(mean, weights=weights)
    spread = np.average((mean - centre) ** 2, weights=weights)
    rows = known.rows(1, False, 10.0, None)
    np.testing.assert_allclose([rows.means.item(), rows.variances.item()], [centre, spread], 1e-3)
    drawn = M.unknown_mdp(1, 1, 1, fit=False, reward_unit=10).drawn(known, KEY, 20_000)
    np.testing.assert_allclose([drawn.rewards.mean(), drawn.rewards.var()], [centre, spread], 0.06)
    np.testing.assert_allclose((drawn.sigma**2).mean(), np.average(variance, None, weights), 0.04)


def test_the_information_in_a_move_is_the_distance_between_two_draws():
    rng = np.random.default_rng(1)
    moves = np.floor(10 ** rng.uniform(-3, 3, (1, 40, 1, 5)))
    rows = Episodes.none(1, 1, 1).rows(1, False, 1.0, None)
    for pseudo_count in (1e-6, 0.2, 3):
        counts = moves[0, :, 0] + pseudo_count
        found = rows._replace(moves=moves, pseudo_counts=pseudo_count).move_information()[0, :, 0]
        roots = special.poch(counts, 0.5) / special.poch(counts.sum(1, keepdims=True), 0.5)
        np.testing.assert_allclose(found, 1 - (roots**2).sum(axis=1), rtol=1e-4, atol=1e-11)
    for each, value in zip(counts[:5], found, strict=False):
        first, second = np.sqrt(rng.dirichlet(each, (2, 20_000)))
        np.testing.assert_allclose(((first - second) ** 2).sum(axis=1).mean() / 2, value, rtol=0.04)


def test_the_plan_is_the_best_of_all_policies():
    rows = after(Episodes.none(4, 3, 2), *random_episodes(8)).rows(4, True, None, None)
    rewards = np.random.default_rng(2).normal(size=(4, 3, 2))
    every = np.eye(2)[np.reshape(list(itertools.product(range(2), repeat=12)), (-1, 4, 3))]
    policies = np.concatenate([every, rows.best_policy(rewards, KEY)[None]])
    later = np.zeros((len(policies), 3))
    for step in reversed(range(4)):
        ahead = np.einsum("sat,pt->psa", rows.mean_transitions()[step], later)
        later = (policies[:, step] * (rewards[step] + ahead)).sum(axis=-1)
    np.testing.assert_allclose(later[-1], later[:-1].max(axis=0), rtol=1e-12)


def test_the_fit_recovers_the_strength_of_the_prior():
    rng = np.random.default_rng(3)
    for alpha in (0.1, 2):
        moves = rng.multinomial(6, rng.dirichlet(np.full(5, alpha / 5), (400, 5, 2)))
        known = Episodes.none(400, 5, 2)._replace(moves=moves)
        np.testing.assert_allclose(5 * known.rows(400, True, 1.0, None).pseudo_counts, alpha, 0.12)


def test_a_rare_prize_sets_the_unit_by_its_size():
    zeros = np.zeros((100, 1), int)
    known = after(Episodes.none(1, 1, 1), zeros, zeros, 50.0 * (np.arange(100) == 7)[:, None])
    np.testing.assert_allclose(known.learned_scale(), [0, 49.5])


def episodes_of(truth, policy, count):
    """Plays a truth as a run on `unknown_mdp` does."""
    horizon, states, actions = truth.layout
    aligned = M.unknown_mdp(states, actions, horizon).template().align(truth)
    model = aligned.replace(policies=policy[None]).prepare()
    play = jax.vmap(lambda key: model.sample(0, 0, model.draw_noise(key)))
    trajectory, rewards = jax.tree.map(np.asarray, play(jax.random.split(KEY, count)))
    return trajectory, rewards, model.values.item()


@pytest.mark.parametrize("stochastic", [False, True])
def test_deep_sea_follows_its_rules(stochastic):
    sea = M.deep_sea_task(4, stochastic=stochastic)
    (states, actions), rewards, _ = episodes_of(sea, np.full((4, 4, 2), 0.5), 20_000)
    noise = rewards - actions * ((states == 3) - 0.01 / 4)
    is_noisy = stochastic & (np.arange(4) == 3) & np.isin(states, [0, 3])
    np.testing.assert_allclose(noise[~is_noisy], 0, atol=1e-15)
    assert not stochastic or stats.kstest(noise[is_noisy], "norm").pvalue > 1e-3
    steps, went_right = np.diff(states), actions[:, :-1] == 1
    np.testing.assert_array_equal(steps[~went_right], -np.sign(states[:, :-1][~went_right]))
    assert abs(steps[went_right].mean() - (1 - stochastic / 4)) < 0.01
    on_course = (1 - stochastic / 4) ** np.arange(4)
    np.testing.assert_allclose(sea.values, on_course[-1] - 0.01 / 4 * on_course.sum())


@pytest.mark.parametrize("task", [M.deep_sea_task(4), M.combination_lock_task(4, 2)])
def test_each_seed_has_its_own_map_of_the_actions(task):
    seas = jax.vmap(task.for_seed)(jax.random.split(KEY, 400))
    np.testing.assert_allclose(jax.vmap(type(task).optimal_value)(seas), task.values.item())
    swapped = (seas.transitions[:, 0, :, 0] != task.transitions[0, :, 0]).any(axis=(-2, -1))
    assert len(np.unique(swapped, axis=0)) == 8 and abs(swapped.mean() - 0.5) < 0.06


@pytest.mark.parametrize(
    ("options", "paid"),
    [
        ({"id": "FrozenLake-v1", "desc": ["SF", "HG"]}, {0, 1}),
        ({"id": "CliffWalking-v1", "is_slippery": True}, {-1, -100}),
    ],
)
def test_a_gymnasium_truth_pays_as_the_environment_does(options, paid):
    truth, env = M.from_gymnasium(options, 6), gymnasium.make(**options).unwrapped
    (states, actions), rewards, value = episodes_of(truth, np.full(truth.layout, 0.25), 4000)
    assert set(rewards.ravel()) == paid
    totals, end = rewards.sum(axis=1), len(env.P)
    assert abs(totals.mean() - value) < 4 * stats.sem(totals)
    steps = zip(states[:, :-1].flat, actions[:, :-1].flat, states[:, 1:].flat, rewards[:, :-1].flat)  # noqa: B905
    for state, action, following, reward in set(steps):
        table = env.P[state][action] if state < end else [(1, end, 0, True)]
        assert (following, reward) in {(end if over else to, x) for _, to, x, over in table}
    edited = truth.replace(rewards=0 * truth.rewards)
    assert np.ptp(episodes_of(edited, np.full(truth.layout, 0.25), 5)[1]) == 0


def test_a_table_pays_coins_unless_it_was_rescaled():
    tables, policy = (np.ones((1, 1, 2, 1)), [1]), np.full((2, 1, 2), 0.5)
    coins = M.tabular_mdp(*tables, [[0.1, 0.4]], horizon=2)
    assert set(episodes_of(coins, policy, 100)[1].ravel()) == {0, 1}
    _, rewards, value = episodes_of(M.tabular_mdp(*tables, [[-3, 0]], None, 2, True), policy, 100)
    assert set(rewards.ravel()) == {-3, 0} and value == -3


def test_the_distance_between_normal_rewards_is_an_integral():
    draws = M.unknown_mdp(1, 1, 1, reward_unit=3).draws(2).prepare()
    laws = [
        stats.norm(*law) for law in zip(draws.rewards.ravel(), draws.sigma.ravel(), strict=True)
    ]
    expected, _ = integrate.quad(
        lambda x: (laws[0].pdf(x) ** 0.5 - laws[1].pdf(x) ** 0.5) ** 2, -60, 60
    )
    found = draws.hellinger_divergence(draws, np.array([0.0, 1]), mixture=False)
    np.testing.assert_allclose(found[:, 0], [expected, 0], atol=1e-7)
    feedback = Feedback(Trajectory(np.zeros(1, int), np.zeros(1, int)), np.array([1.5]))
    np.testing.assert_allclose(draws.log_likelihood(0, feedback), [x.logpdf(1.5) for x in laws])


def test_a_gymnasium_class_has_a_gradient():
    lake = M.from_gymnasium({"id": "FrozenLake-v1", "desc": ["SG"]}, 2)
    slopes = jax.grad(lambda models: models.policy_values().sum())(lake)
    np.testing.assert_allclose(slopes.rewards.sum(), 2)


@pytest.mark.slow
def test_a_directory_tells_apart_environments_whose_mean_rewards_agree(tmp_path):
    def truth(*outcomes):
        table = {0: {0: [(0.25, 0, reward, False) for reward in outcomes]}}
        return M.from_gymnasium(SimpleNamespace(P=table, initial_state_distrib=[1]), 2)

    def run(truth):
        return jd.run(jd.learners.UCBVI(), M.unknown_mdp(2, 1, 2), truth, 3, 1, out=tmp_path)

    first, second = truth(0, 0, 1, 1), truth(0, 0.5, 0.5, 1)
    np.testing.assert_array_equal(first.rewards, second.rewards)
    np.testing.assert_array_equal(run(first).regret, run(truth(0, 0, 1, 1)).regret)
    with pytest.raises(ValueError, match="differs in truth"):
        run(second)
