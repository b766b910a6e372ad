"""The disagreement, Hellinger decoupling, predictive and bilinear measures, against brute force."""

import itertools

import numpy as np
import pytest
import scipy.optimize

import jaxdec as jd
from jaxdec import measures
from jaxdec.complexity.measures import quadratic
from jaxdec.complexity.measures.mdps import least_rank
from tests.complexity.test_measures import bellman_matrices, occupancies
from tests.complexity.test_worst_case import grid
from tests.support.classes import bandit_means, hybrid_arrays, mdp_arrays, shared_start_arrays


def disagreement(table, scale, radius, laws):
    """Definition F.10 for each of `laws`, at every radius and level at which something changes."""
    squares, best = laws @ table.T**2, np.ones(len(laws))
    for level in np.abs(table)[np.abs(table) > scale] * (1 - 1e-12):
        for allowed in np.maximum(squares, radius**2).T:
            large = (squares <= allowed[:, None]) @ (np.abs(table) > level)
            best = np.maximum(best, level**2 / allowed * (laws * large).sum(axis=1))
    return best


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("radius", [0.01, 0.4])
def test_the_disagreement_coefficient_matches_a_grid(seed, radius):
    rng = np.random.default_rng(seed)
    table = 0.7 * np.eye(4, 3) + rng.uniform(-0.6, 0.6, (4, 3)) ** 3
    law = rng.dirichlet(np.ones(3))
    given = measures.disagreement_coefficient(table, 0.1, radius, law)
    assert given.value == pytest.approx(disagreement(table, 0.1, radius, law[None])[0])
    found = measures.disagreement_coefficient(table, 0.1, radius)
    assert found.value == pytest.approx(disagreement(table, 0.1, radius, found.witness[None])[0])
    assert 1.2 < disagreement(table, 0.1, radius, grid(3, 100)).max() <= found.value + 1e-9
    each = [measures.disagreement_coefficient(table - row, 0.1, radius).value for row in table]
    centred = measures.disagreement_coefficient(table, 0.1, radius, centred=True)
    assert centred.value == pytest.approx(max(each)) == each[centred.reference]


@pytest.mark.slow
@pytest.mark.parametrize(("size", "radius"), [(5, 0.01), (5, 0.5), (30, 0.01), (30, 0.25)])
def test_the_disagreement_coefficient_of_indicators(size, radius):
    found = measures.disagreement_coefficient(np.eye(size), 0.5, radius)
    assert found.value == pytest.approx(min(size, radius**-2))


@pytest.mark.slow
def test_a_large_disagreement_coefficient_is_a_bracket_with_a_witness():
    table = np.random.default_rng(0).uniform(-1, 1, (20, 8)) ** 3
    found = measures.disagreement_coefficient(table, 0.1, 0.05)
    assert found.lower == pytest.approx(disagreement(table, 0.1, 0.05, found.witness[None])[0])
    part = measures.disagreement_coefficient(table[:8], 0.1, 0.05)
    assert part.value <= found.lower < found.upper == 8


@pytest.mark.parametrize("seed", range(3))
def test_lemma_f11_and_the_bound_before_it(seed):
    table, gamma = np.random.default_rng(seed).uniform(-1, 1, (5, 4)) ** 3, 4
    for scale in (0.01, 0.3):
        theta = measures.disagreement_coefficient(table, scale, 1 / gamma).value
        star, eluder = measures.star_number(table, scale), measures.eluder_dimension(table, scale)
        assert theta <= 4 * min(star.value**2, eluder.value)
        bound = 2 * gamma * scale + 6 * theta * np.log(gamma) ** 2
        assert measures.decoupling_dimension(table, gamma).value <= bound


def decoupling_tables(arrays, best, reference):
    """Each step's mean Bellman errors [H, N] and distances [H, N, N], as in Definition H.4."""
    transitions, initial, rewards, policies = arrays
    q, played = rewards.copy(), policies[best]
    errors, distances = q - rewards[reference], (rewards - rewards[reference]) ** 2
    for step in (1, 0):
        later = (played[:, step + 1] * q[:, step + 1]).sum(axis=-1)
        q[:, step] += np.einsum("nsat,nt->nsa", transitions[:, step], later)
        backup = np.einsum("sat,nt->nsa", transitions[reference, step], later)
        errors[:, step] = q[:, step] - rewards[reference, step] - backup
    distances[:, :2] += ((transitions**0.5 - transitions[reference] ** 0.5) ** 2).sum(axis=-1)
    laws = np.array([occupancies(transitions[reference], initial[reference], p) for p in played])
    return np.einsum("nhsa,nhsa->hn", errors, laws), np.einsum("nhsa,mhsa->hnm", distances, laws)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("alpha", "epsilon"), [(0.5, 0), (0.5, 0.01), (0.3, 0), (0.7, 0.005)])
def test_the_hellinger_decoupling_coefficient_matches_a_grid(seed, alpha, epsilon):
    arrays = (*mdp_arrays(seed, size=4)[:3], shared_start_arrays()[3])
    models, power, values = jd.models.tabular_mdp(*arrays), alpha / (1 - alpha), []
    for reference in range(4):
        gains, costs = decoupling_tables(arrays, models.values.argmax(axis=1), reference)
        found = measures.hellinger_decoupling(models, reference, alpha=alpha, epsilon=epsilon)
        weights = np.vstack([found.witness, grid(4, 30)])
        excess = (gains @ weights.T - epsilon - 1e-15).clip(0) ** (1 / alpha)
        ratios = excess / np.einsum("wn,hnm,wm->hw", weights, costs, weights).clip(1e-300)
        assert np.all(ratios.max(axis=1) <= np.diag(ratios) * (1 + 1e-9))
        assert found.value == pytest.approx(np.mean(np.diag(ratios) ** power) ** (1 / power))
        values.append(found.value)
    found = measures.hellinger_decoupling(models, alpha=alpha, epsilon=epsilon)
    assert found.value == pytest.approx(max(values)) and max(values) > 0


def raised_arms(arms):
    """One step, in which each model but the first raises another arm."""
    means = 0.5 + 0.2 * np.eye(arms + 1, arms + 1) * (np.arange(arms + 1) > 0)
    moves = np.ones((arms + 1, 1, arms + 1, 1))
    return jd.models.tabular_mdp(moves, [1], means[:, None], horizon=1)


@pytest.mark.parametrize("arms", [3, 20])
def test_the_hellinger_decoupling_coefficient_of_raised_arms(arms):
    assert measures.hellinger_decoupling(raised_arms(arms), 0).value == pytest.approx(arms)
    assert measures.hellinger_decoupling(raised_arms(arms), 0, alpha=0.6).value == np.inf


@pytest.mark.parametrize(("alpha", "epsilon"), [(0.5, 0), (0.3, 0.01), (0.7, 0.005)])
def test_a_searched_hellinger_coefficient_brackets_the_exact_one(alpha, epsilon, monkeypatch):
    models = jd.models.tabular_mdp(*mdp_arrays(size=8)[:3], shared_start_arrays()[3])
    exact = measures.hellinger_decoupling(models, alpha=alpha, epsilon=epsilon).value
    monkeypatch.setattr(quadratic, "_MAX_ENUMERATED", 0)
    found = measures.hellinger_decoupling(models, alpha=alpha, epsilon=epsilon)
    assert 0.9 * exact <= found.lower <= exact * (1 + 1e-9) < found.upper < np.inf


@pytest.mark.slow
@pytest.mark.parametrize(("alpha", "epsilon"), [(0.5, 0), (0.3, 0), (0.7, 0.005)])
def test_proposition_h5(alpha, epsilon):
    gammas = np.geomspace(0.1, 1e3, 9)
    for models in (jd.models.tabular_mdp(*shared_start_arrays()), raised_arms(3)):
        found = measures.hellinger_decoupling(models, 0, alpha=alpha, epsilon=epsilon).value
        rate = (2 * alpha * models.horizon * found / gammas) ** (alpha / (1 - alpha))
        bounds = models.horizon * ((1 - alpha) * rate + epsilon)
        assert np.all(measures.psc(models, gammas, 0).value <= bounds)


def pomdp_arrays(seed, states, observations):
    rng = np.random.default_rng(seed)
    transitions = rng.dirichlet(np.full(states, 0.5), (1, states, 2))
    emissions = rng.dirichlet(np.ones(observations), (1, states))
    return transitions, rng.dirichlet(np.ones(states)), emissions


def policy_norm(arrays, masses, steps):
    """The most that a policy collects of the futures' sizes, from signed masses on the states."""
    (transitions,), _, (emissions,) = arrays
    seen = masses * emissions.T
    if steps == 1:
        return np.abs(seen.sum(axis=1)).sum()
    return sum(
        max(policy_norm(arrays, row @ transitions[:, action], steps - 1) for action in range(2))
        for row in seen
    )


@pytest.mark.parametrize(("states", "observations"), [(1, 2), (2, 3), (3, 2)])
def test_a_random_pomdps_psr_rank_is_its_number_of_states(states, observations):
    models = jd.models.pomdp(*pomdp_arrays(0, states, observations), None, horizon=4)
    found = measures.psr_rank(models)
    assert found.value == states == np.linalg.matrix_rank(found.witness, 1e-9)


def test_states_that_behave_alike_add_no_rank():
    transitions, initial, emissions = pomdp_arrays(0, 3, 3)
    transitions[:, 2], emissions[:, 2] = transitions[:, 1], emissions[:, 1]
    models = jd.models.pomdp(transitions, initial, emissions, None, horizon=3)
    assert measures.psr_rank(models).value == 2


@pytest.mark.parametrize("seed", range(4))
def test_b_stability_with_invertible_emissions(seed):
    """After the first step there is one representation, which inverts the emissions."""
    arrays = pomdp_arrays(seed, 3, 3)
    wanted = max(policy_norm(arrays, row, 3) for row in np.linalg.inv(arrays[2][0]))
    found = measures.b_stability(jd.models.pomdp(*arrays, None, horizon=4))
    assert found.value == pytest.approx(wanted) and found.step in (1, 2) and wanted > 1


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_b_stability_with_more_observations_than_states(seed):
    arrays = pomdp_arrays(seed, 2, 4)
    found, emissions = measures.b_stability(jd.models.pomdp(*arrays, None, horizon=3)), arrays[2][0]
    directions = [np.array([column[1], -column[0]]) for column in emissions.T]
    directions += [np.array([np.cos(t), np.sin(t)]) for t in np.linspace(0, np.pi, 50)]
    ratios = [policy_norm(arrays, d, 2) / np.abs(d @ emissions).sum() for d in directions]
    assert found.lower == pytest.approx(max(ratios))

    def stability(free):
        inverse = np.linalg.pinv(emissions) + np.linalg.svd(emissions)[2][2:].T @ free.reshape(2, 2)
        return max(policy_norm(arrays, row, 2) for row in inverse)

    searched = scipy.optimize.minimize(stability, np.zeros(4), method="Nelder-Mead")
    assert found.lower <= found.upper <= searched.fun + 1e-9


@pytest.mark.slow
def test_tests_that_do_not_determine_the_future_have_no_stability():
    models = jd.models.pomdp(*pomdp_arrays(0, 3, 2), None, horizon=4)
    assert measures.b_stability(models).value == np.inf
    found = measures.b_stability(models, steps=2)
    assert 1 - 1e-9 <= found.lower <= found.upper < np.inf


@pytest.mark.slow
@pytest.mark.parametrize("steps", [1, 2])
def test_a_revealing_pomdp_is_b_stable(steps):
    """The last step alone needs 1, which the printed bound can fall below."""
    for seed in range(3):
        models = jd.models.pomdp(*pomdp_arrays(seed, 2, 2), None, horizon=4)
        bound = np.sqrt(2 ** (steps - 1)) / jd.revealing_coefficient(models, steps).lower[0]
        assert measures.b_stability(models, steps=steps).upper <= max(bound, 1) + 1e-9


def least_signed_rank(matrix):
    """Over all signs outside the first row."""
    signs = np.array(list(itertools.product([1, -1], repeat=matrix[1:].size)))
    signs = np.hstack([np.ones((len(signs), matrix.shape[1])), signs])
    return np.linalg.matrix_rank(signs.reshape(-1, *matrix.shape) * matrix, 1e-9).min()


@pytest.mark.parametrize("seed", range(6))
def test_the_least_rank_over_signs(seed):
    rng = np.random.default_rng(seed)
    matrix = np.abs(rng.integers(-2, 3, (4, 2)) @ rng.integers(-2, 3, (2, 4))) / 8
    found = least_rank(matrix)
    assert found.value == least_signed_rank(matrix) == np.linalg.matrix_rank(found.witness) <= 2
    np.testing.assert_array_equal(np.abs(found.witness), matrix)
    large = rng.normal(size=(30, 3 + seed)) @ rng.normal(size=(3 + seed, 30)) / 10
    hidden = least_rank(np.abs(large))
    assert 3 <= hidden.lower <= 3 + seed < hidden.upper
    assert least_rank(large).value == 3 + seed


@pytest.mark.parametrize("on_policy", [True, False])
def test_the_bilinear_rank_matches_brute_force(on_policy):
    arrays = mdp_arrays(1, size=4)
    for reference in range(4):
        matrices = bellman_matrices(*arrays[:3], reference, "q" if on_policy else "v")
        found = measures.bilinear_rank(
            jd.models.tabular_mdp(*arrays), reference, on_policy=on_policy
        )
        assert found.value == max(map(least_signed_rank, matrices))
        np.testing.assert_allclose(np.abs(found.witness), np.abs(matrices[found.step]), atol=1e-12)


def three_transitions():
    return mdp_arrays()[0], np.eye(2)[[0, 0, 0]], *hybrid_arrays()[2:]


def hybrid_residuals(reference, on_policy):
    """[H, policy, transition, reward, roll-in], by Assumption 8."""
    transitions, initial, features, thetas, policies = three_transitions()
    laws = np.array([occupancies(transitions[reference], initial[0], p) for p in policies])
    means = np.zeros((3, 3, 3, 2, 3))
    for k, n, r in np.ndindex(3, 3, 2):
        q, errors = features @ thetas[r], np.zeros((3, 2, 2))
        for step in (1, 0):
            later = (policies[k, step + 1] * q[step + 1]).sum(axis=-1)
            q[step] += transitions[n, step] @ later
            errors[step] = (transitions[n, step] - transitions[reference, step]) @ later
        played = laws if on_policy else laws.sum(axis=-1, keepdims=True) * policies[k]
        means[:, k, n, r] = np.einsum("hsa,phsa->hp", errors, played)
    return means


@pytest.mark.parametrize("on_policy", [True, False])
@pytest.mark.parametrize("reference", range(2))
def test_the_hybrid_bilinear_rank_and_lemmas_41_and_42(reference, on_policy):
    models, means = (
        jd.models.hybrid_mdp(*three_transitions()),
        hybrid_residuals(reference, on_policy),
    )
    found = measures.bilinear_rank(models, 2 * reference, on_policy=on_policy)
    matrices = means.reshape(3, -1, 3)
    assert found.value == np.linalg.matrix_rank(matrices, 1e-9).max() > 1
    np.testing.assert_allclose(np.abs(found.witness), np.abs(matrices[found.step]), atol=1e-12)
    assert not found.witness.reshape(3, 3, -1)[:, reference].round(12).any()

    # The residuals explain the errors in value, and decouple in the rank.
    values = models.values.reshape(3, 2, 3)
    gaps = (values - values[reference]).transpose(2, 0, 1)
    np.testing.assert_allclose(np.einsum("hknrk->knr", means), gaps, atol=1e-12)
    for nu in np.random.default_rng(0).dirichlet(np.full(9, 0.3), 50).reshape(-1, 3, 3):
        squares = np.einsum("kn,p,hknrp->r", nu, nu.sum(axis=1), means**2)
        assert np.all(np.einsum("kn,knr->r", nu, gaps) ** 2 <= 3 * found.value * squares + 1e-15)


@pytest.mark.slow
def test_lemmas_31_and_32():
    """With the constant of their proof, which is a quarter."""
    models, etas = raised_arms(2), np.array([[0.05], [0.2]])
    bounds = models.horizon**2 * measures.bilinear_rank(models).value * etas / 4
    optimistic = jd.optimistic_dec(models, etas, grid(3, 8)).lower
    assert optimistic.max() > 0.01 and np.all(optimistic <= bounds)
    assert np.all(jd.dig_dec(models, etas, grid(3, 4)).lower <= bounds + etas)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda _: measures.disagreement_coefficient([[1, 0]], 0.1, 0), "radius"),
        (lambda _: measures.disagreement_coefficient([[1, 0]], 0.1, 1, [1]), "distribution"),
        (lambda mdps: measures.hellinger_decoupling(mdps, alpha=1), "alpha"),
        (lambda mdps: measures.hellinger_decoupling(mdps, epsilon=-1), "epsilon"),
        (lambda mdps: measures.hellinger_decoupling(mdps.replace(rewards=None)), "Bellman"),
        (lambda mdps: measures.psr_rank(mdps), "jd.models.pomdp"),
        (lambda _: measures.b_stability(jd.models.tiger(2), steps=9), "steps"),
        (lambda mdps: measures.bilinear_rank(mdps, on_policy="v"), "on_policy"),
        (lambda _: measures.bilinear_rank(jd.models.bernoulli_bandit(bandit_means())), "MDPs"),
    ],
)
def test_bad_arguments_are_named(call, words):
    with pytest.raises(ValueError, match=words):
        call(jd.models.tabular_mdp(*mdp_arrays()))
