"""Learning unknown MDPs: TabularE2D, UCBVI, posterior sampling and the greedy rule."""

from pathlib import Path

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdec as jd
from benchmarks.learning.tabular import Task, rare_prize, solved_at
from jaxdec.learners import UCBVI, Greedy, TabularE2D, ThompsonSampling
from tests.support import continuous, streams
from tests.support.command import output_of
from tests.support.tiers import slow_cases

M = jd.models
RIVER, PRIOR = M.river_swim_task(), M.unknown_mdp(6, 2, 20, stationary=True)
LEARNERS = [TabularE2D(), *slow_cases(UCBVI(), ThompsonSampling())]
slow = pytest.mark.slow


def river_paying(rewards):
    return M.tabular_mdp(RIVER.transitions[:, 0], RIVER.initial, rewards, horizon=20, rescale=True)


@pytest.mark.parametrize("learner", LEARNERS)
def test_every_seed_crosses_the_river_whatever_the_units(learner):
    regret = jd.run(learner, PRIOR, RIVER, 1000, 48).regret
    assert regret[:, -1].max() < 300 and (regret[:, -1] - regret[:, 499]).max() < 30
    for factor in (2.0**20, 2.0**-20):
        scaled = jd.run(learner, PRIOR, RIVER.replace(rewards=factor * RIVER.rewards), 1000, 48)
        np.testing.assert_array_equal(scaled.regret, factor * regret)
    for shift in (1e6, -1):
        shifted = jd.run(learner, PRIOR, river_paying(RIVER.rewards[0, 0] + shift), 1000, 48)
        assert shifted.reward_scale == 1 and shifted.regret[:, -1].mean() < 3 * regret[:, -1].mean()


@slow
def test_the_greedy_rule_keeps_to_the_bank_and_lists_nothing():
    runs = jd.run(Greedy(), PRIOR, RIVER, 200, 48, record="p")
    assert runs.p.shape == (48, 200, 1)
    last = runs.regret[:, -1] - runs.regret[:, -2]
    np.testing.assert_allclose(np.median(last), RIVER.values.item() - 20 * 0.005)


@slow
@pytest.mark.parametrize("depth", [10, 25])
def test_deep_sea_is_solved_in_linear_time(depth):
    assert solved_at(Task(M.deep_sea_task(depth), 3 * depth, 16)).max() <= 2.6 * depth


@slow
def test_the_stochastic_sea_is_solved():
    solved = solved_at(Task(M.deep_sea_task(10, stochastic=True), 1500, 40))
    assert np.isfinite(solved).mean() >= 0.95


@slow
@pytest.mark.parametrize("fit", [True, False])
def test_a_rare_prize_is_found(fit):
    assert Task(rare_prize(2), 2000, 100).regrets(TabularE2D(), fit=fit).mean() <= 100


@slow
@pytest.mark.parametrize(
    "task",
    [
        Task(M.deep_sea_task(10), 500, 4),
        Task(M.combination_lock_task(), 500, 8),
        Task(M.from_gymnasium("FrozenLake-v1", 30), 500, 16, True),
    ],
)
def test_it_beats_posterior_sampling_on_the_fixed_prior(task):
    own, sampled = (task.regrets(each, fit=False) for each in (TabularE2D(), ThompsonSampling()))
    assert own.mean() < 0.9 * sampled.mean()


@slow
def test_the_cliff_is_learned_in_its_own_units():
    cliff = M.from_gymnasium("CliffWalking-v1", 30)
    runs = jd.run(
        TabularE2D(), M.unknown_mdp(49, 4, 30, stationary=True), cliff, 1500, 2, None, "reward"
    )
    np.testing.assert_allclose(np.diff(runs.regret, prepend=0), -13 - runs.reward, atol=1e-8)
    assert np.median(runs.reward[:, -300:]) == -13


@slow
@pytest.mark.parametrize("learner", [TabularE2D(), UCBVI()])
def test_known_rewards_are_used(learner):
    prior = M.dirichlet_mdp(np.full((6, 2, 6), 1 / 6), RIVER.initial[0], RIVER.rewards[0, 0], 20)
    runs = jd.run(learner, prior, RIVER.transitions[0, 0], 500, 32)
    assert runs.regret[:, -1].mean() * runs.reward_scale < 40


@slow
@pytest.mark.parametrize("learner", [TabularE2D(), UCBVI()])
def test_a_state_that_only_ends_episodes_is_no_lure(learner):
    moves = np.eye(3)[[[0, 1], [0, 2], [0, 2]]]
    rewards = np.array([[10, 8], [7, 8], [7, 8]])
    truth = M.tabular_mdp(moves[None], [1, 0, 0], rewards, horizon=3, rescale=True)
    shared, known = (
        M.unknown_mdp(3, 2, 3, stationary=True),
        M.dirichlet_mdp(np.ones((3, 2, 3)), [1, 0, 0], rewards, 3),
    )
    for runs in (
        jd.run(learner, shared, truth, 20_000, 4),
        jd.run(learner, known, moves, 20_000, 4),
    ):
        assert runs.regret.max() * runs.reward_scale < 300


@slow
def test_ucbvi_trusts_a_known_reward():
    arms = M.dirichlet_mdp(np.ones((1, 2, 1)), [1], [[0.9, 0.1]], 1)
    assert not jd.run(UCBVI(), arms, None, 50, 2).regret.any()


@slow
def test_a_rare_move_is_found_in_the_end():
    moves = np.eye(6)[np.random.default_rng(0).integers(5, size=(6, 3))]
    moves[0, :2], moves[5], moves[1, 2] = np.eye(6)[:2], np.eye(6)[5], [0.9, 0, 0, 0, 0, 0.1]
    rewards = np.zeros((6, 3))
    rewards[0, 0], rewards[5] = 0.1, 3
    truth = M.tabular_mdp(moves[None], np.eye(6)[0], rewards, horizon=8, rescale=True)
    regret = Task(truth, 60_000, 16, True).play(TabularE2D()).regret
    assert np.sum(regret[:, -1] - regret[:, -1000] > 100) <= 1


@slow
def test_moves_that_change_with_the_step_reject_a_stationary_prior():
    shared = M.unknown_mdp(5, 2, 5, stationary=True)
    with pytest.warns(jd.MisfitWarning):
        assert (jd.run(Coins(), shared, M.deep_sea_task(5), 300, 16).misfit_at > 0).all()
    elsewhere = M.river_swim_task(5, 5).replace(initial=np.full((1, 5), 0.2))
    assert (jd.run(Coins(), shared, elsewhere, 300, 200).misfit_at == -1).all()


def ucbvi_values(episodes, scale, layout):
    """The textbook's action values, from lists of what each row showed."""
    horizon, states, _ = layout
    values, later = np.zeros(layout), np.zeros(states)
    for step, state, action in np.ndindex(layout):
        step = horizon - 1 - step
        if (state, action) == (0, 0) and step < horizon - 1:
            later = np.minimum(values[step + 1].max(axis=1), horizon - 1 - step)
        seen = [
            (r[step], later[s[(step + 1) % horizon]])
            for s, a, r in episodes
            if (s[step], a[step]) == (state, action)
        ]
        values[step, state, action] = horizon - step
        if seen:
            bonus = np.sqrt(np.var(seen, axis=0).sum() / len(seen)) + 1 / len(seen)
            values[step, state, action] = np.sum(seen) / len(seen) + scale * bonus
    return values


@slow
def test_ucbvi_is_the_textbook_algorithm():
    rng, episodes = np.random.default_rng(0), []
    agent = jd.Agent(UCBVI(0.7), M.unknown_mdp(3, 2, 4, reward_unit=1))
    for _ in range(60):
        policy, values = agent.policies[agent.act()], ucbvi_values(episodes, 0.7, (4, 3, 2))
        np.testing.assert_allclose((policy * values).sum(axis=-1), values.max(axis=-1))
        states = rng.integers(3, size=4)
        episodes.append((states, policy[np.arange(4), states].argmax(axis=1), rng.random(4)))
        agent.observe(episodes[-1][:2], episodes[-1][2])


@slow
@pytest.mark.parametrize("learner", [TabularE2D(), UCBVI(), ThompsonSampling(), Greedy()])
def test_both_engines_agree_and_the_contract_holds(learner):
    given = learner, M.unknown_mdp(4, 2, 4), M.deep_sea_task(4, stochastic=True), 40, 5
    alone, together = (jd.run(*given, vectorise=each).regret for each in (False, True))
    np.testing.assert_allclose(together, alone, atol=1e-9)
    jd.check(*given[:2])


@slow
def test_an_agent_learns_a_live_lake_and_resumes(tmp_path):
    lake = gymnasium.make("FrozenLake-v1", is_slippery=False)
    given = TabularE2D(), M.unknown_mdp(17, 4, 8, stationary=True)
    agent = jd.Agent(*given)
    returns = [agent.play(lake) for _ in range(150)]
    assert np.mean(returns[-50:]) > 0.8 and agent.posterior["reward_unit"] == 1
    agent.save(tmp_path / "agent.npz")
    np.testing.assert_array_equal(
        jd.Agent.load(tmp_path / "agent.npz", *given).policies, agent.policies
    )
    episode = np.zeros(8, int), agent.policies[agent.act(), :, 0].argmax(axis=1)
    for reward, cause in (
        (None, "missing"),
        ([1], "shape"),
        ([1e200] * 8, "1e100"),
        ([np.nan] * 8, "nan"),
    ):
        with pytest.raises(ValueError, match=cause):
            agent.observe(episode, reward)


class Coins(jd.learners.Learner):
    """A learner from outside the package, which tosses a coin for each action."""

    def on_continuous(self, models):
        return self

    def init(self, context, prior=None):
        return None

    def act(self, context, state):
        policy = jnp.full(context.layout, 0.5)
        return jd.learners.Decision(jnp.ones(1), policy, policies=policy[None]), state

    def update(self, context, state, policy, feedback):
        return state


@slow
def test_a_users_learner_gets_the_exact_regret():
    runs = jd.run(Coins(), M.unknown_mdp(4, 2, 4), M.deep_sea_task(4), 10, 3)
    np.testing.assert_allclose(runs.regret[:, -1], 10 * (0.99 - 1 / 16 + 0.005))


@slow
def test_other_rules_play_the_prior():
    prior, river = M.unknown_mdp(3, 2, 5, stationary=True), M.river_swim_task(3, 5)
    assert jd.run(jd.learners.AnytimeE2D(), prior, river, 200, 4).regret.max() < 30


@slow
@pytest.mark.parametrize(
    ("truth", "size"),
    [
        ('kind = "deep_sea_task"\ndepth = 4\nstochastic = true', (4, 2, 4)),
        ('kind = "river_swim_task"\nstates = 4\nhorizon = 4', (4, 2, 4)),
        ('kind = "combination_lock_task"\nlength = 4', (2, 4, 4)),
        ('kind = "from_gymnasium"\nenvs = "FrozenLake-v1"\nhorizon = 8', (17, 4, 8)),
    ],
)
def test_an_experiment_file_names_each_task(truth, size, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    models = 'kind = "unknown_mdp"\nstates = {}\nactions = {}\nhorizon = {}'.format(*size)
    learners = '[[learners]]\nkind = "UCBVI"\nscale = [0.1, 1]'
    Path("a.toml").write_text(
        f"rounds = 9\nseeds = 2\n[models]\n{models}\n[truth]\n{truth}\n{learners}"
    )
    assert "UCBVI" in output_of("run", "a.toml", "--out", "out")
    assert jd.load("out")["UCBVI"].regret.shape == (2, 2, 9)


@pytest.mark.parametrize(
    ("learner", "models", "truth", "cause"),
    [
        (TabularE2D(), lambda: RIVER, 0, "needs a prior over MDPs"),
        (UCBVI(), continuous.beta, None, "needs a prior over MDPs"),
        (UCBVI(), streams.wedges, None, "needs a prior over MDPs"),
        (TabularE2D(), lambda: PRIOR, M.deep_sea_task(3), r"needs unknown_mdp\(3, 2, 3\)"),
        (TabularE2D(), lambda: PRIOR, M.bernoulli_bandit([[0.5]]), "not an MDP"),
        (ThompsonSampling(), lambda: M.river_swim(2), RIVER, "needs unknown_mdp"),
        (TabularE2D(goal=jd.goals.PAC()), lambda: PRIOR, RIVER, "serves only Regret"),
        (TabularE2D(), lambda: M.unknown_mdp(6, 2, 20, reward_unit=0), RIVER, "reward_unit is 0"),
    ],
)
def test_a_misuse_is_named(learner, models, truth, cause):
    with pytest.raises(ValueError, match=cause):
        jd.run(learner, models(), truth, 5, 2)
