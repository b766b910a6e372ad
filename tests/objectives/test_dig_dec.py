"""The model-free coefficients, and their solvers."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from scipy.special import xlogy

import jaxdec as jd
from jaxdec.learners import DigDEC, OptimisticE2D
from tests.support import episodes, information, oracles
from tests.support.classes import bandit_means, hybrid_arrays, mdp_arrays
from tests.support.command import output_of

ETAS = np.array([1e-4, 0.01, 0.3, 10])
MODELS = jd.models.bernoulli_bandit(bandit_means())
HYBRID = jd.models.hybrid_mdp(*hybrid_arrays())


def assert_saddle(p, nu, value, linear, eta, rho, labels, laws):
    """Neither player gains by moving, by the gradient written out in full."""
    q = information.posteriors(nu, labels, laws)[labels]
    live = rho[labels] > 0
    with np.errstate(divide="ignore", invalid="ignore"):
        payoffs = linear - xlogy(laws, q / rho[labels, None, None]).sum(-1) / eta
    slack = 2e-7 * max(1, abs(value))
    assert np.all(nu[~live] == 0)
    assert (payoffs[live] @ p).max() <= value + slack
    assert (nu[live] @ payoffs[live]).min() >= value - slack


@pytest.mark.slow
@pytest.mark.parametrize(
    ("size", "arms", "by"), [(24, 4, "model"), (40, 5, "best_policy"), (300, 3, "best_policy")]
)
def test_the_result_is_a_saddle_point_at_any_eta_and_reference(size, arms, by):
    rng = np.random.default_rng(size)
    means = rng.uniform(size=(size, arms))
    means[::3, 0], means[1] = means[::3, 0].round(), means[2]
    models = jd.models.bernoulli_bandit(means)
    labels = jd.infosets(models, by).labels
    rho = np.exp(np.array([[0], [1], [10], [100], [1]]) * rng.normal(size=(5, labels.max() + 1)))
    rho[-1, 0] = 0
    rho /= rho.sum(1, keepdims=True)
    found = jd.dig_dec(models, ETAS[:, None], rho, by, "none")
    assert found.converged.all()
    laws, regrets = np.stack([means, 1 - means], -1), oracles.regrets(means)
    for i, j in np.ndindex(found.value.shape):
        strategies = found.p[i, j], found.nu[i, j], found.value[i, j]
        assert_saddle(*strategies, regrets, ETAS[i], rho[j], labels, laws)


@pytest.mark.slow
def test_mirror_descent_agrees_and_a_short_budget_warns():
    exact = jd.dig_dec(MODELS, ETAS, "uniform")
    slow = jd.dig_dec(MODELS, ETAS, "uniform", solver="mirror_descent")
    oracles.assert_brackets(slow, exact.value, 1e-7)
    with pytest.warns(jd.ConvergenceWarning):
        short = jd.dig_dec(MODELS, ETAS, "uniform", solver="mirror_descent", max_steps=2)
    assert np.all((short.lower <= exact.lower) & (exact.upper <= short.upper))


@pytest.mark.slow
def test_the_pure_layer_warm_starts_differentiates_and_follows_float32(float64):
    tables, rho = jd.pure.dig_dec_tables(MODELS), np.array([0.4, 0.3, 0.1, 0.1, 0.1])

    @jax.jit
    def solve(eta, rho, start):
        def value(eta, rho):
            solution = jd.pure.dig_dec(tables, eta, rho, warm_start=start)
            return solution.value, solution

        return jax.grad(value, (0, 1), has_aux=True)(eta, rho)

    (by_eta, by_rho), cold = solve(0.5, rho, tables.cold_start())
    move = 1e-3 * np.array([1, -1, 0, 0.5, -0.5])
    ahead, behind = (solve(0.5 + s * 1e-3, rho + s * move, cold.warm_start)[1] for s in (1, -1))
    assert ahead.steps < cold.steps
    change = (ahead.value - behind.value) / 2
    np.testing.assert_allclose(by_eta * 1e-3 + by_rho @ move, change, rtol=1e-2)
    with jax.enable_x64(False):
        single = jax.jit(jd.pure.dig_dec)(
            jd.pure.dig_dec_tables(MODELS), 0.5, rho.astype(np.float32)
        )
    assert single.value.dtype == np.float32
    oracles.assert_brackets(single, float(cold.value), 0)


@pytest.mark.slow
@pytest.mark.parametrize("error", ["average", "squared"])
def test_theorem_13_and_lemma_29(error):
    for seed in range(4):
        transitions, _, rewards, _ = mdp_arrays(seed)
        models = jd.models.tabular_mdp(transitions, [1, 0], rewards, "all")
        rho = np.random.default_rng(seed).dirichlet(np.full(3, 0.3), (5, 1))
        found = jd.dig_dec(models, ETAS, rho, error=error, divergence="kl_only")
        assert np.all(found.lower <= jd.optimistic_dec(models, ETAS, rho, error=error).upper + ETAS)
        assert np.all(found.lower <= jd.dig_dec(models, ETAS, rho, divergence="kl_only").upper)
        bandits = jd.models.bernoulli_bandit(bandit_means(seed))
        rho = np.random.default_rng(seed).dirichlet(np.full(5, 0.3), (5, 1))
        optimistic = jd.optimistic_dec(bandits, ETAS, rho, error=error)
        assert np.all(jd.dig_dec(bandits, ETAS, rho, error=error).lower <= optimistic.upper + ETAS)


def hybrid_worlds(arrays):
    """Regrets [W, K], labels [W] and the laws of trajectories with rewards, for 12 worlds."""
    transitions, initial, features, thetas, policies = arrays
    by_step = np.broadcast_to(thetas.reshape(2, -1, 2), (2, 3, 2))
    rewards = np.tile(np.einsum("hsad,rhd->rhsa", features, by_step), (2, 1, 1, 1))
    pairs = transitions.repeat(2, 0), initial.repeat(2, 0), rewards, policies
    values = episodes.values(*pairs)
    regrets = (values.T[..., None] - values).reshape(12, 3)
    return regrets, np.arange(6).repeat(2), np.tile(episodes.full_laws(*pairs), (3, 1, 1))


@pytest.mark.slow
@pytest.mark.parametrize("by_step", [False, True])
@pytest.mark.parametrize("error", ["average", "squared"])
def test_hybrid_errors_match_brute_force(error, by_step):
    transitions, initial, features, _, policies = arrays = hybrid_arrays(1, by_step)
    if by_step:
        features = np.concatenate([features * row[:, None, None, None] for row in np.eye(3)], -1)
    moves, errors = episodes.laws(transitions, initial, policies), np.zeros((6, 2, 3))
    for infoset, (policy, kernel) in enumerate(np.ndindex(3, 2)):
        q, later = information.feature_values(transitions[kernel], features, policies[policy])
        residuals = information.hybrid_residuals(q, later, features)
        for true in range(2):
            if error == "average":
                errors[infoset, true] = (
                    (np.tensordot(moves[true], residuals, 1) ** 2).mean(1).max(1)
                )
                continue
            backup = features.copy()
            backup[:-1] += np.einsum("hsat,htd->hsad", transitions[true], later[:-1])
            excess = residuals**2 - information.hybrid_residuals(backup, later, features) ** 2
            errors[infoset, true] = moves[true] @ excess.mean((1, 2))
    rho, eta = np.random.default_rng(0).dirichlet(np.ones(6)), 0.01
    found = jd.dig_dec(jd.models.hybrid_mdp(*arrays), eta, rho, error=error)
    regrets, labels, laws = hybrid_worlds(arrays)
    linear = regrets - np.tile(np.tensordot(rho, errors, 1).repeat(2, 0), (3, 1)) / eta
    assert_saddle(found.p, found.nu, found.value, linear, eta, rho, labels, laws)


def marginal_kl(nu, rho, worlds):
    marginal = jnp.zeros_like(rho).at[worlds.infosets].add(nu)
    return jnp.sum(marginal * jnp.log(marginal / rho))


def squared_distance(nu, rho, worlds):
    return jnp.sum((nu - rho) ** 2) * jnp.arange(1, 5)


@pytest.mark.slow
def test_a_users_divergence():
    references = np.array([[0.2] * 5, [0.7, 0.3, 0, 1e-30, 0]])[:, None]
    built_in = jd.dig_dec(MODELS, ETAS, references, divergence="kl_only")
    by_hand = jd.dig_dec(MODELS, ETAS, references, divergence=marginal_kl)
    oracles.assert_brackets(by_hand, built_in.value, 1e-7)
    found = jd.dig_dec(MODELS, 2, "uniform", error="none", divergence=squared_distance)

    def objectives(nu):
        return nu @ oracles.regrets(bandit_means()) - ((nu - 0.2) ** 2).sum() * np.arange(1, 5) / 2

    oracles.assert_brackets(found, max_min(objectives, 5), 1e-6)


def max_min(objectives, size):
    result = scipy.optimize.minimize(
        lambda x: -x[0],
        np.append(-1, np.full(size, 1 / size)),
        method="SLSQP",
        bounds=[(None, None)] + [(1e-12, 1)] * size,
        constraints=[
            {"type": "ineq", "fun": lambda x: objectives(x[1:]) - x[0]},
            {"type": "eq", "fun": lambda x: x[1:].sum() - 1},
        ],
        options={"ftol": 1e-12, "maxiter": 500},
    )
    return objectives(result.x[1:]).min()


@pytest.mark.slow
def test_full_information_matches_its_chain_rule_form():
    transitions, initial, features, thetas, _ = hybrid_arrays()
    actions = np.random.default_rng(0).integers(2, size=(3, 3, 2))
    arrays = transitions, initial, features, thetas, np.eye(2)[actions]
    moves, (states, _) = (
        episodes.laws(transitions, initial, arrays[4]),
        episodes.every_trajectory(3, 2, 2),
    )
    visits = np.einsum("nkt,ths->nkhs", moves, np.eye(2)[states]) / 3
    rho, regrets = np.random.default_rng(1).dirichlet(np.ones(6)), hybrid_worlds(arrays)[0]
    priors = np.einsum("cn,chsa->nhsa", rho.reshape(3, 2), arrays[4])

    def objectives(nu):
        worlds = nu.reshape(3, 2, 2)
        joint = np.einsum("cnr,nkt,chsa->nhsakrt", worlds, moves, arrays[4])
        independent = np.einsum("nhsa,cmr,mkt->nhsakrt", priors, worlds, moves)
        terms = xlogy(joint, joint) - xlogy(joint, independent)
        return nu @ regrets - np.einsum("nhsakrt,nkhs->k", terms, visits) / 3

    models = jd.models.hybrid_mdp(*arrays)
    found = jd.dig_dec(models, 3, rho, error="none", divergence="full_information")
    oracles.assert_brackets(found, max_min(objectives, 12), 1e-6)


@pytest.mark.slow
def test_infosets_and_completeness():
    rooms = jd.infosets(jd.models.prize_rooms())
    assert (len(rooms), len(rooms.labels), rooms.bellman_complete) == (12, 27, True)
    assert jd.infosets(jd.models.hybrid_rooms()).bellman_complete
    assert not jd.infosets(jd.models.tabular_mdp(*mdp_arrays())).bellman_complete
    assert not jd.infosets(HYBRID).bellman_complete
    bandits = jd.models.bernoulli_bandit([[0.2, 0.3], [0.6, 0.1], [0.1, 0.4], [0.2, 0.1 + 0.2]])
    assert jd.infosets(bandits).labels.tolist() == [0, 1, 2, 0]
    assert jd.infosets(bandits, "best_policy").labels.tolist() == [0, 1, 0, 0]
    assert jd.infosets(bandits, [1, 0, 2, 1]).labels.tolist() == [1, 0, 2, 1]


@pytest.mark.slow
def test_equal_q_is_not_enough_when_no_optimal_policy_is_listed():
    transitions = np.eye(3)[np.array([[0, 1], [0, 2]])][:, None].repeat(3, axis=1)
    rewards = np.zeros((2, 2, 3, 2))
    rewards[:, 1] = [[0.5, 0.5], [1, 0], [0, 1]]
    policies = np.eye(2)[np.array([[[0] * 3, [0] * 3], [[1] * 3, [0] * 3]])]
    assert len(jd.infosets(jd.models.tabular_mdp(transitions, [1, 0, 0], rewards))) == 1
    assert len(jd.infosets(jd.models.tabular_mdp(transitions, [1, 0, 0], rewards, policies))) == 2


@pytest.mark.slow
def test_many_observations_converge_at_the_smallest_eta():
    rng = np.random.default_rng(0)
    arrays = rng.dirichlet(np.ones(3), (4, 3, 2)), [1, 0, 0], rng.uniform(0, 0.2, (4, 3, 2))
    assert jd.dig_dec(jd.models.tabular_mdp(*arrays, horizon=5), 1e-4, np.eye(4)).converged.all()


@pytest.mark.slow
def test_large_features_change_nothing():
    transitions, initial, features, thetas, policies = hybrid_arrays()
    scales = np.array([1, 30]) / features.max()
    small, large = (
        jd.dig_dec(
            jd.models.hybrid_mdp(transitions, initial, s * features, thetas / s, policies), 0.01, 0
        )
        for s in scales
    )
    oracles.assert_brackets(large, small.value, 1e-7)


def test_only_reachable_observations_are_listed():
    laws = jd.models.combination_lock(6).observation_laws()
    assert laws.shape == (64, 64, 7)
    np.testing.assert_allclose(laws.sum(-1), 1)


@pytest.mark.slow
def test_estimation_policies_can_only_help():
    models = jd.models.prize_rooms(2)
    plain, wider = (jd.dig_dec(models, 0.1, 0, off_policy=alpha) for alpha in (None, 0.5))
    assert wider.lower <= plain.upper
    np.testing.assert_allclose(wider.policies[len(plain.p) :], 0.75 * plain.policies + 0.125)


@pytest.mark.slow
def test_the_command_line_reports_completeness(tmp_path):
    (tmp_path / "rooms.toml").write_text('[models]\nkind = "prize_rooms"\nrooms = 2\n')
    printed = output_of("dig-dec", tmp_path / "rooms.toml", "--eta", 0.1, "--reference", 0)
    assert "8 infosets, Bellman complete" in printed


def solve(models=MODELS, reference="uniform", **options):
    return jd.dig_dec(models, 1, reference, **options)


ERRORS = {
    "eta is 0": lambda: jd.dig_dec(MODELS, 0, 0),
    "reference has 5 weights, but there are 6": lambda: solve(HYBRID, np.full(5, 0.2)),
    "Did you mean 'squared'?": lambda: solve(error="square"),
    "Pass error='none'": lambda: solve(infosets=[0, 0, 1, 2, 3]),
    "never uses label 1": lambda: solve(infosets=[0, 0, 2, 2, 3]),
    "gives two policies one label": lambda: solve(HYBRID, infosets=np.zeros((3, 2))),
    "Use divergence='kl_only'": lambda: solve(jd.models.gaussian_bandit([[0.5]], 1)),
    "solver is 'pivoting'": lambda: solve(solver="pivoting"),
    "must be a hybrid_mdp": lambda: solve(divergence="full_information"),
    "divergence returned shape (5,)": lambda: solve(divergence=lambda nu, rho, worlds: nu),
    "off_policy[0] is 9": lambda: solve(HYBRID, off_policy=9),
    "no value to be optimistic about": lambda: jd.optimistic_dec(HYBRID, 1, 0),
    "thetas has shape (1, 3)": lambda: jd.models.hybrid_mdp(*hybrid_arrays()[:3], [[1] * 3], "all"),
    "features . thetas": lambda: jd.models.hybrid_mdp(*hybrid_arrays()[:3], [[9, 9]], "all"),
    "batch is 3, but must be even": lambda: DigDEC(1, batch=3),
    "update='two_level' has no beta": lambda: DigDEC(1, "squared", beta=1),
    "goal must be Regret": lambda: OptimisticE2D(1, goal=jd.goals.PAC()),
    "rounds is missing": lambda: jd.Agent(DigDEC(1), MODELS),
    "transition is 2": lambda: jd.run(DigDEC(1), HYBRID, jd.adversaries.Contrarian(2), 1, 1),
    "rewards[1] is 5": lambda: jd.run(
        DigDEC(1), HYBRID, jd.adversaries.Switching(0, 1, [0, 5]), 1, 1
    ),
}


@pytest.mark.parametrize("message", ERRORS)
def test_the_error_names_the_cause(message):
    with pytest.raises(ValueError, match=re.escape(message)):
        ERRORS[message]()
