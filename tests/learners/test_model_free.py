import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from scipy.special import softmax, xlogy

import jaxdec as jd
from jaxdec.adversaries import Adaptive, Contrarian, RewardSequence, Switching
from jaxdec.estimators.infoset_updates import Epoch
from jaxdec.learners import DigDEC, OptimisticE2D, Uniform
from jaxdec.models import Feedback, Trajectory
from tests.support import episodes, information, oracles
from tests.support.classes import bandit_means, hybrid_arrays
from tests.support.command import output_of

ROOMS = jd.models.hybrid_rooms()
SWITCHING = Switching(1, 250, [0, 0, 3])


@pytest.mark.slow
@pytest.mark.parametrize("rounds", [1000, 10_000])
def test_theorem_14(rounds):
    models = jd.models.optimism_separation(rounds)
    for learner in (DigDEC(1, update="posterior"), DigDEC(1, "squared")):
        runs = jd.run(learner, models, [0, 1], rounds, 2)
        assert np.all(runs.regret[:, -1] <= 1)
        assert np.all(runs.played[:, 0] == 2)
    runs = jd.run(OptimisticE2D(1), models, np.arange(32) % 2, rounds, 32)
    assert not np.any(runs.played == 2)
    assert runs.regret[:, -1].mean() == pytest.approx(np.sqrt(rounds) / 16, rel=0.15)


@pytest.mark.slow
@pytest.mark.parametrize(
    "learner",
    [
        DigDEC(0.3, update="posterior"),
        DigDEC(0.3, batch=2, beta=10, gamma=0.5),
        DigDEC(0.3, "squared", iota=0.5),
    ],
    ids=["posterior", "epochs", "two_level"],
)
def test_a_switching_adversary_is_beaten(learner):
    blind = jd.run(Uniform(), ROOMS, SWITCHING, 1000, 1).regret[0, -1]
    runs = jd.run(learner, ROOMS, SWITCHING, 1000, 4)
    assert blind >= 100
    assert np.all(runs.regret[:, -1] <= blind / 4)
    assert runs.converged.all()
    assert runs.bellman_complete


@pytest.mark.slow
def test_inequality_5_holds_round_by_round(float64):
    means, eta, rng = bandit_means(), 0.2, np.random.default_rng(0)
    learner, laws = DigDEC(eta, update="posterior"), np.stack([1 - means, means], -1)
    context = learner.prepare(jd.models.bernoulli_bandit(means))

    @jax.jit
    def branches(state):
        decision, state = learner.act(context, state)

        def update(arm, reward):
            return learner.update(context, state, arm, Feedback(None, reward))

        grid = jnp.meshgrid(jnp.arange(4), jnp.arange(2.0), indexing="ij")
        return decision, jax.vmap(jax.vmap(update))(*grid)

    state = learner.init(context)
    for _ in range(200):
        decision, following = jax.tree.map(np.asarray, branches(state))
        rho = np.exp(state.log_rho)
        gained = np.einsum("nko,kon->nk", laws, following.log_rho - np.asarray(state.log_rho))
        errors = rho @ (means[:, None] - means) ** 2
        sides = (oracles.regrets(means) - (gained + errors) / eta) @ decision.p
        assert decision.converged
        assert np.all(sides <= decision.upper + 1e-12)
        assert sides.max() >= decision.lower - 1e-12
        arm = rng.choice(4, p=decision.p)
        outcome = int(rng.random() < means[2, arm])
        state = jax.tree.map(lambda leaf, at=(arm, outcome): leaf[at], following)
    assert rho[2] > 0.9


def test_algorithm_2s_loss_is_unbiased_and_the_baselines_is_not(float64):
    residuals, chances = np.array([[0.7, -0.2], [-0.3, 0.4]])[:, None, :, None], [0.4, 0.6]
    means = np.zeros(2)
    for draws in itertools.product(range(2), repeat=4):
        epoch = Epoch.empty(residuals[0])
        for draw in draws:
            epoch = epoch.add(0, residuals[draw], 0, 4)
        losses = epoch.unbiased_loss()[0] / 4, epoch.biased_loss()[0]
        means += np.prod(np.take(chances, draws)) * np.array(losses)
    wanted = (np.tensordot(chances, residuals, 1) ** 2).sum()
    assert means[0] == pytest.approx(wanted)
    assert means[1] > wanted + 0.05


def argmin_of_update(rho, costs, posteriors, gamma):
    """Eqs. 16 and 18, by a general optimiser."""

    def objective(logits):
        new = softmax(logits)
        to_each = [(xlogy(new, new) - xlogy(new, other)).sum() for other in (rho, *posteriors)]
        return new @ costs + to_each[0] / gamma + sum(to_each[1:])

    return softmax(scipy.optimize.minimize(objective, np.log(rho), tol=1e-10, jac="3-point").x)


@pytest.mark.parametrize("update", ["epochs", "two_level"])
def test_hybrid_updates_match_brute_force(update, float64):
    transitions, _, features, _, policies = arrays = hybrid_arrays(2)
    features = 6 * features
    models = jd.models.hybrid_mdp(*arrays[:2], features, arrays[3] / 6, policies)
    functions = [information.feature_values(t, features, p) for p in policies for t in transitions]
    # [i, j, T, H, d]: function i's prediction, less function j's target.
    pairs = np.array(
        [[information.hybrid_residuals(q, v, features) for _, v in functions] for q, _ in functions]
    )
    laws = episodes.full_laws(models.transitions, models.initial, models.rewards, policies)
    rng, gamma, (states, actions) = (
        np.random.default_rng(0),
        0.7,
        episodes.every_trajectory(3, 2, 2),
    )
    constants = {"batch": 4, "beta": 3} if update == "epochs" else {"iota": 0.4, "inner_rate": 9}
    learner = DigDEC(1, update=update, gamma=gamma, **constants)
    context = learner.prepare(models)
    step = jax.jit(lambda state, feedback: learner.update(context, state, 1, feedback))
    state, rho, nu = learner.init(context), rng.dirichlet(np.full(6, 5)), rng.dirichlet(np.ones(12))
    posteriors = information.posteriors(nu, np.arange(6).repeat(2), np.tile(laws, (3, 1, 1)))[:, 1]
    seen, peak, past = rng.choice(512, 4, p=laws[1, 1]), np.zeros(6), np.zeros((6, 6))
    for number in seen:
        path, bits = number // 8, number >> np.array([2, 1, 0]) & 1
        state = information.with_nu(context, state, rho, nu)
        state = step(state, Feedback(Trajectory(states[path], actions[path]), 1.0 * bits))
        if update == "two_level":
            deltas = (pairs[:, :, path] ** 2).mean((2, 3))
            loss = np.diag(deltas) - (softmax(-9 * past / np.maximum(peak, 1e-99), 0) * deltas).sum(
                0
            )
            costs = loss + 4 * gamma * loss**2 + 0.4 * np.maximum(rho - peak, 0) / rho
            peak, past = np.maximum(peak, rho), past + rho * deltas
            rho = argmin_of_update(rho, costs, [posteriors[:, number]], gamma)
            np.testing.assert_allclose(learner.posterior(state), rho, atol=1e-6)
    if update == "epochs":
        halves = pairs[range(6), range(6)][:, seen // 8].reshape(6, 2, 2, 3, 2).mean(2)
        loss = 4 / 3 * halves.prod(1).sum((1, 2))
        costs = loss + (4 * gamma + 2 / 3) * loss**2
        rho = argmin_of_update(rho, costs, posteriors[:, seen].T, gamma)
        np.testing.assert_allclose(learner.posterior(state), rho, atol=1e-6)


@pytest.mark.slow
def test_epochs_repeat_one_policy_with_the_printed_constants():
    means = bandit_means()
    agent = jd.Agent(DigDEC(0.1), jd.models.bernoulli_bandit(means), rounds=1000)
    nu, arms = jd.dig_dec(jd.models.bernoulli_bandit(means), 0.1, "uniform").nu, []
    for _ in range(10):
        np.testing.assert_allclose(agent.posterior, 0.2)
        arms.append(agent.act())
        agent.observe(reward=1)
    assert len(set(arms)) == 1
    beta, played_means = 70 * np.log(12 * 100 / 0.05), means[:, arms[0]]
    loss, gamma = 10 * (played_means - 1) ** 2, 1 / (2 * beta)
    logs = gamma * (10 * np.log(nu * played_means) - loss - 4 / beta * loss**2) / (1 + 10 * gamma)
    np.testing.assert_allclose(agent.posterior, softmax(logs), atol=1e-9)


def test_optimistic_e2d_weighs_fit_against_promise():
    means = bandit_means()
    learner = OptimisticE2D(0.3, batch=3, learning_rate=2)
    agent = jd.Agent(learner, jd.models.bernoulli_bandit(means))
    for reward in (1, 0, 1):
        arm = agent.act()
        agent.observe(reward=reward)
    losses = (means[:, arm] - 2 / 3) ** 2 - 0.3 * means.max(1)
    np.testing.assert_allclose(agent.posterior, softmax(-2 * losses))


def punish_the_last(history, key):
    return history.values[:, history.policy].argmin()


@pytest.mark.slow
def test_regret_is_against_the_best_fixed_policy_in_hindsight():
    # Noise breaks the ties between rewards.
    thetas = np.eye(4) / 2 + np.random.default_rng(0).uniform(0, 0.1, (4, 4))
    arrays = ROOMS.transitions[::4], [1, 0], ROOMS.features, thetas, ROOMS.policies
    models = jd.models.hybrid_mdp(*arrays)
    values = models.values[4:]
    for adversary in (RewardSequence(1, [0, 3, 3]), Adaptive(1, punish_the_last), Contrarian(1)):
        runs = jd.run(Uniform(), models, adversary, 30, 1)
        before = np.array([-1, *runs.played[0, :-1]])
        counts = np.cumsum(np.eye(4)[before] * (before >= 0)[:, None], axis=0)
        rewards = {
            RewardSequence: np.tile([0, 3, 3], 10),
            Adaptive: values[:, before].argmin(0),
            Contrarian: (counts @ values.T).argmin(1),
        }[type(adversary)]
        totals = values[rewards].cumsum(0)
        np.testing.assert_allclose(runs.regret[0], totals.max(1) - totals.mean(1), atol=1e-12)


@pytest.mark.slow
def test_full_information_learns_from_a_file(tmp_path):
    (tmp_path / "run.toml").write_text("""
        rounds = 300
        seeds = 2
        record = ["posterior"]
        models = {kind = "hybrid_rooms"}
        truth = {kind = "Switching", transition = 1, period = 50, rewards = [0, 0, 3]}
        [[learners]]
        kind = "DigDEC"
        eta = 0.3
        error = "none"
        divergence = "full_information"
    """)
    assert "600 of 600" in output_of("run", tmp_path / "run.toml", "--out", tmp_path / "out")
    runs = jd.load(tmp_path / "out")["DigDEC"]
    assert np.all(runs.regret[:, -1] < 300 * 0.3 / 4)
    assert np.all(runs.posterior[:, -1, runs.infosets[:, 1]].sum(-1) > 0.99)


@pytest.mark.slow
def test_the_baseline_learns_off_policy_from_a_file(tmp_path):
    (tmp_path / "run.toml").write_text("""
        rounds = 600
        seeds = 4
        models = {kind = "prize_rooms", rooms = 2}
        truth = 2
        learners = [{kind = "OptimisticE2D", eta = 0.1, batch = 10, off_policy = 0.5}]
    """)
    output_of("run", tmp_path / "run.toml", "--out", tmp_path / "out")
    runs, rooms = jd.load(tmp_path / "out")["OptimisticE2D"], jd.models.prize_rooms(2)
    assert len(runs.policies) == 2 * rooms.shape[1]
    assert runs.converged.all()
    assert np.all(runs.suboptimality[:, -1] < oracles.regrets(rooms.values)[2].mean() / 4)


@pytest.mark.slow
def test_one_infoset_and_an_impossible_observation():
    models = jd.models.bernoulli_bandit([[1, 0.5], [1, 0.5]])
    agent = jd.Agent(DigDEC(1, "squared"), models)
    assert agent.act() == 0
    with pytest.raises(ValueError, match="rules out"):
        agent.observe(reward=0)
    agent.observe(reward=1)
    assert agent.posterior.tolist() == [1]
