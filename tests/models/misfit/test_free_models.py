"""Each family's e-value is that of a direct version, which reads the family's tables itself."""

import jax
import numpy as np
import pytest
from scipy.special import expit, softmax, xlogy
from scipy.stats import norm

import jaxdec as jd
from jaxdec import models as M
from jaxdec.models.bandits.bernoulli import BernoulliBandit
from jaxdec.models.misfit.base import FiniteTest
from tests.models.misfit.oracle import Coins, Dice, Normals, finite_log_evidence
from tests.samples import catalogue, own_parts
from tests.support import classes

ROUNDS = 25

pytestmark = pytest.mark.usefixtures("float64")


def sampled(models):
    """Rounds that take turns among the models, so that none of them fits."""
    (size, policies), prepared = models.shape, models.prepare()
    played = np.random.default_rng(0).integers(policies, size=ROUNDS)

    def one(model, policy, key):
        return prepared.sample(model, policy, prepared.draw_noise(key))

    keys = jax.random.split(jax.random.key(0), ROUNDS)
    shown = jax.device_get(jax.jit(jax.vmap(one))(np.arange(ROUNDS) % size, played, keys))
    return [(played[t], jax.tree.map(lambda leaf, t=t: leaf[t], shown)) for t in range(ROUNDS)]


@jax.jit
def step(test, models, state, policy, feedback):
    state = test.updated(models, state, policy, feedback, 1)
    return state, test.log_evidence(state)


def states_and_evidence(models, rounds):
    continuous = models if isinstance(models, M.ContinuousClass) else None
    prepared = (models if continuous is None else models.template()).prepare()
    test = FiniteTest.of(prepared) if continuous is None else continuous.misfit_test()
    found = [(jax.jit(type(test).start)(test, prepared), None)]
    for policy, feedback in rounds:
        found.append(step(test, prepared, found[-1][0], policy, feedback))
    return zip(*jax.device_get(found), strict=True)


def log_evidence(models, rounds):
    return list(states_and_evidence(models, rounds))[1][1:]


def at(table, step):
    return min(step, table.shape[1] - 1)


def moves(mdp, trajectory):
    states, actions = trajectory
    events = [("start", states[0], mdp.initial)]
    for h in range(len(states) - 1):
        cell = at(mdp.transitions, h), states[h], actions[h]
        events.append((cell, states[h + 1], mdp.transitions[:, *cell]))
    return events


def payments(table, trajectory, rewards):
    cells = [(at(table, h), *pair) for h, pair in enumerate(zip(*trajectory, strict=True))]
    return [(cell, paid, table[:, *cell]) for cell, paid in zip(cells, rewards, strict=True)]


def bernoulli():
    means = classes.bandit_means()
    return M.bernoulli_bandit(means), [Coins(4)], lambda k, _, r: [[(k, r, means[:, k])]]


def linear():
    thetas, features = catalogue.uniform(4, 2), catalogue.laws(3, 2)
    models = M.linear_bandit(thetas, features)
    return models, [Coins(3)], lambda k, _, r: [[(k, r, thetas @ features[k])]]


def gaussian():
    means = classes.bandit_means()
    models = M.gaussian_bandit(means, 0.3)
    return models, [Normals(4, 0.3)], lambda k, _, r: [[(k, r, means[:, k])]]


class BoundedCoins(own_parts.Coins):
    def reward_variance_proxy(self):
        return 0.25


def users_family():
    means = classes.bandit_means()
    return BoundedCoins(means), [Normals(4, 0.5)], lambda k, _, r: [[(k, r, means[:, k])]]


def finite():
    probs, rewards = classes.finite_arrays()

    def events(k, outcome, paid):
        return [(k, outcome, probs[:, k])], [((k, outcome), paid, rewards[:, k, outcome])]

    return M.finite(probs, rewards), [Dice(3), Coins(12)], events


def monitoring():
    probs, symbols = catalogue.laws(3, 3), np.array([[0, 1, 1], [0, 0, 0], [2, 1, 0]])
    models = M.partial_monitoring(probs, catalogue.uniform(3, 3), symbols)
    return models, [Dice(3)], lambda k, shown, _: [[(k, shown, probs @ np.eye(3)[symbols[k]])]]


def duels():
    rates = classes.preferences()
    models = M.dueling_bandit(rates)
    return models, [Coins(9)], lambda k, won, _: [[(k, won, rates[:, k // 3, k % 3])]]


def mdp(models=None, cells=(9, 12)):
    models = catalogue.mdp() if models is None else models

    def events(_, trajectory, paid):
        return moves(models, trajectory), payments(models.rewards, trajectory, paid)

    return models, [Dice(cells[0]), Coins(cells[1])], events


def stationary_mdp():
    rewards = catalogue.uniform(3, 2, 2) / 5
    return mdp(M.tabular_mdp(catalogue.laws(3, 2, 2, 2), [0.5, 0.5], rewards, horizon=5), (5, 4))


def one_step_mdp():
    models = M.contextual_bandit(catalogue.uniform(3, 2, 2), [0.25, 0.75])
    return mdp(models, (1 + 4 * models.transitions.shape[1], 4))


def cover():
    models = catalogue.tabular_cover()

    def events(_, trajectory, paid):
        pairs = zip(moves(models, trajectory), moves(models.ceilings, trajectory), strict=True)
        covered = [(*event, ceilings) for event, (*_, ceilings) in pairs]
        return covered, payments(models.rewards, trajectory, paid)

    return models, [Dice(5), Coins(4)], events


def hybrid():
    models = catalogue.hybrid()
    return models, [Dice(9)], lambda _, trajectory, paid: [moves(models, trajectory)]


def full_information():
    models = catalogue.hybrid().with_full_information()
    return models, [Dice(9)], lambda _, shown, paid: [moves(models, shown[0])]


def trajectory_duels():
    mdps = catalogue.mdp()

    def events(k, shown, _):
        first, second = (
            sum(means for *_, means in payments(mdps.rewards, side, [0] * 3)) for side in shown[:2]
        )
        both = moves(mdps, shown[0]) + moves(mdps, shown[1])
        return both, [(k, shown[2], expit(first - second))]

    return jd.goals.Preference().decision_class(mdps), [Dice(9), Coins(9)], events


def pomdp():
    rng, start = np.random.default_rng(0), np.array([0.3, 0.7])
    kernels, emissions = rng.dirichlet(np.ones(2), (3, 2, 2)), rng.dirichlet(np.ones(3), (3, 2))
    models = M.pomdp(kernels, start, emissions, rng.uniform(size=(3, 2)) / 3, horizon=3)

    def events(_, trajectory, paid):
        beliefs, history, seen = np.tile(start, (3, 1)), (), []
        for observation, action in zip(*trajectory, strict=True):
            seen.append((history, observation, np.einsum("ns,nso->no", beliefs, emissions)))
            beliefs = beliefs * emissions[..., observation]
            beliefs = np.einsum("ns,nst->nt", beliefs, kernels[:, :, action])
            beliefs /= beliefs.sum(axis=1, keepdims=True)
            history = (*history, observation, action)
        return seen, payments(models.rewards, trajectory, paid)

    return models, [Dice(1 + 6 + 36), Coins(6)], events


def game():
    models = catalogue.FAMILIES["markov_game"].models()

    def events(_, trajectory, paid):
        each = [payments(models.rewards[:, i], trajectory, paid[i]) for i in range(2)]
        return moves(models.mdp, trajectory), *each

    return models, [Dice(9), Coins(8), Coins(8)], events


def control():
    models, thetas = catalogue.control(), catalogue.uniform(3, 2)
    whitening = np.linalg.inv(np.linalg.cholesky([[0.3, 0.1], [0.1, 0.2]]))

    def events(k, states, _):
        means = (thetas * states[0] - k * states[0] / 2) @ whitening.T
        return [[((k, i), whitening[i] @ states[1], means[:, i]) for i in range(2)]]

    return models, [Normals(4, 1)], events


FAMILIES = [
    *(bernoulli, linear, gaussian, users_family, finite, monitoring, duels, mdp, stationary_mdp),
    *(one_step_mdp, cover, hybrid, full_information, trajectory_duels, pomdp, game, control),
]


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_a_finite_family(family):
    models, laws, events = family()
    rounds = sampled(models)
    wanted = finite_log_evidence(laws, [events(k, *feedback) for k, feedback in rounds])
    np.testing.assert_allclose(log_evidence(models, rounds), list(wanted), atol=1e-8)


def bandit_rounds(arms, rewards):
    played = np.random.default_rng(0).integers(arms, size=len(rewards))
    return played, [(k, M.Feedback(None, r)) for k, r in zip(played, rewards, strict=True)]


def test_beta_bernoulli_with_fractions():
    prior, rewards = np.array([[1, 2, 0.5], [3, 1, 0.5]]), np.linspace(-1, 2, ROUNDS).clip(0, 1)
    (played, rounds), counts, law, wanted = bandit_rounds(3, rewards), 0 * prior, Coins(3), []
    for k, reward in zip(played, rewards, strict=True):
        law.add([(k, reward, (prior + counts)[:1, k] / (prior + counts)[:, k].sum())], np.ones(1))
        counts[:, k] += reward, 1 - reward
        wanted.append(law.total - xlogy(counts, counts / counts.sum(axis=0).clip(1)).sum())
    np.testing.assert_allclose(log_evidence(M.beta_bernoulli(*prior), rounds), wanted, atol=1e-8)


@pytest.mark.slow
def test_linear_gaussian():
    rng = np.random.default_rng(0)
    features, rewards = rng.normal(size=(6, 3)), 50 + 3 * rng.normal(size=ROUNDS)
    features[:, 0], centre = 1, np.array([45.0, 0, 0])
    (played, rounds), law, wanted = bandit_rounds(6, rewards), Normals(6, 2), []
    for t, k in enumerate(played):
        seen, paid = features[played[: t + 1]], rewards[: t + 1]
        covariance = np.linalg.inv(np.eye(3) / 25 + seen[:t].T @ seen[:t] / 4)
        mean = features[k] @ covariance @ (centre / 25 + seen[:t].T @ paid[:t] / 4)
        spread = np.sqrt(features[k] @ covariance @ features[k])
        law.add([(k, paid[t], mean + spread * np.array([-1, 1]))], np.full(2, 0.5))
        wanted.append(law.total - norm.logpdf(paid, seen @ np.linalg.lstsq(seen, paid)[0], 2).sum())
    found = log_evidence(M.linear_gaussian(features, centre, 25 * np.eye(3), 2), rounds)
    np.testing.assert_allclose(found, wanted, atol=1e-8)


@pytest.mark.slow
def test_dirichlet_mdp():
    prior, start, table = 1 + catalogue.uniform(2, 2, 2), np.array([0.4, 0.6]), catalogue.PAID / 2
    rounds, counts, known, wanted = sampled(catalogue.mdp()), 0 * prior, np.zeros(2), []
    steps, paid = Dice(9), Coins(4)
    for _, (trajectory, rewards) in rounds:
        mean = (prior + counts) / (prior + counts).sum(axis=-1, keepdims=True)
        model = jd.pure.TabularMDP(np.stack([mean, mean])[None], start[None], None, None)
        steps.add(moves(model, trajectory), np.ones(1))
        paid.add(events := payments(table[None, None], trajectory, rewards), np.ones(1))
        states, actions = trajectory
        np.add.at(counts, (states[:-1], actions[:-1], states[1:]), 1)
        known += np.log(start[states[0]]), sum(paid.log_likelihoods(*e[1:])[0] for e in events)
        best = xlogy(counts, counts / counts.sum(axis=-1, keepdims=True).clip(1)).sum()
        wanted.append(max(steps.total - best - known[0], paid.total - known[1]) - np.log(2))
    found = log_evidence(M.dirichlet_mdp(prior, start, table, 3), rounds)
    np.testing.assert_allclose(found, wanted, atol=1e-8)


class StandardNormal:
    def sample(self, key):
        return jax.random.normal(key, (2,))

    def log_prob(self, theta):
        return -theta @ theta / 2


@pytest.mark.slow
@pytest.mark.parametrize("sigma", [None, 0.1])
def test_from_prior_uses_its_likeliest_particle(sigma):
    models = M.from_prior(StandardNormal(), own_parts.curve, sigma=sigma, particles=64)
    rewards = np.random.default_rng(1).uniform(0.5, 0.9, 70)
    played, rounds = bandit_rounds(3, rewards)
    states, found = states_and_evidence(models, rounds)
    law, wanted = Coins(3) if sigma is None else Normals(3, sigma), []
    for t, k in enumerate(played):
        before, after = states[t].fit.particles, states[t + 1].fit.particles
        law.add([(k, rewards[t], before.means[:, k])], softmax(before.log_weights))
        each = law.log_likelihoods(rewards[: t + 1], after.means[:, played[: t + 1]])
        wanted.append(law.total - each.sum(axis=1).max())
    assert not np.array_equal(states[0].fit.particles.means, states[-1].fit.particles.means)
    np.testing.assert_allclose(found[1:], wanted, atol=1e-7)


class OtherLaw(BernoulliBandit):
    def log_likelihood(self, policy, feedback):
        return -abs(feedback.reward - self.mean_rewards(policy, None))


class NoSampling(BoundedCoins):
    def sample(self, model, policy, noise):
        raise NotImplementedError


@pytest.mark.parametrize("family", [own_parts.Coins, OtherLaw, NoSampling])
def test_a_family_whose_noise_is_unknown_has_no_test(family):
    agent = jd.Agent(jd.learners.ThompsonSampling(), family(classes.bandit_means()))
    agent.act()
    agent.observe(reward=1)
    assert agent.round == 1 and agent.misfit_at is None


def test_every_built_in_family_has_a_test():
    built = {name: sample.models() for name, sample in catalogue.FAMILIES.items()}
    tests = {
        name: models.free_model() if isinstance(models, M.ModelClass) else models.misfit_test()
        for name, models in built.items()
    }
    # A prior whose steps share nothing holds every MDP. The stationary one is tested.
    untested = ["unknown_mdp", "deep_sea_task", "river_swim_task", "combination_lock_task"]
    assert [name for name, test in tests.items() if test is None] == [*untested, "own_family"]
    assert M.unknown_mdp(2, 2, 3, stationary=True).misfit_test() is not None
