"""The other measures against brute force, and the results that relate them to the DECs."""

import itertools

import numpy as np
import pytest
import scipy.optimize

import jaxdec as jd
from jaxdec import measures
from tests.support.classes import bandit_means, mdp_arrays, shared_start_arrays


def simplex_maximum(gains, costs):
    """max of gains w - w costs w, from the stationary point of every face."""
    best, costs = -np.inf, costs + costs.T
    for size in range(1, len(gains) + 1):
        for face in map(list, itertools.combinations(range(len(gains)), size)):
            system = np.block([[costs[np.ix_(face, face)], np.ones((size, 1))], [np.ones(size), 0]])
            w = np.linalg.lstsq(system, [*gains[face], 1])[0][:-1].clip(0)
            w = w / w.sum() if w.any() else np.full(size, 1 / size)
            best = max(best, gains[face] @ w - w @ costs[np.ix_(face, face)] @ w / 2)
    return best


def optimism_tables(means, reference):
    """Each model's excess hope, and its divergence under each one's best arm."""
    best, differences = means.argmax(axis=1), means - means[reference]
    return differences[np.arange(len(means)), best], differences[:, best] ** 2


def longest_sequence(table, scale, star):
    sizes = np.abs(table)

    def valid(points, level):
        for place, point in enumerate(points):
            others = [*points[:place], *points[place + 1 :] * star]
            small = np.sqrt((sizes[:, others] ** 2).sum(axis=1)) <= level
            if not np.any(small & (sizes[:, point] > level)):
                return False
        return True

    levels = [scale, *(size * (1 - 1e-9) for size in sizes.flat if size > scale)]
    for length in range(sizes.shape[1], -1, -1):
        orders = itertools.permutations(range(sizes.shape[1]), length)
        if any(valid(points, level) for points in orders for level in levels):
            return length
    raise AssertionError


def occupancies(transitions, initial, policy):
    """[H, S, A], by summing over trajectories."""
    total = np.zeros((3, 2, 2))
    for path in itertools.product(range(2), repeat=6):
        states, actions, steps = np.array(path[::2]), np.array(path[1::2]), np.arange(3)
        moves = transitions[steps[:2], states[:2], actions[:2], states[1:]].prod()
        total[steps, states, actions] += (
            initial[states[0]] * moves * policy[steps, states, actions].prod()
        )
    return total


def bellman_matrices(transitions, initial, rewards, reference, kind):
    """[H, function, policy]."""
    q = rewards.copy()
    for step in (1, 0):
        q[:, step] += np.einsum("nsat,nt->nsa", transitions[:, step], q[:, step + 1].max(axis=-1))
    errors, greedy = q - rewards[reference], np.eye(2)[q.argmax(axis=-1)]
    errors[:, :2] -= np.einsum("hsat,nht->nhsa", transitions[reference], q[:, 1:].max(axis=-1))
    laws = np.array([occupancies(transitions[reference], initial[reference], p) for p in greedy])
    if kind == "q":
        return np.einsum("fhsa,phsa->hfp", errors, laws)
    return np.einsum("fhsa,fhsa,phsb->hfp", errors, greedy, laws)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("gamma", [0.5, 20])
def test_psc_and_mlec_match_brute_force(seed, gamma):
    means = bandit_means(seed)
    models, pscs, mlecs = jd.models.bernoulli_bandit(means), [], []
    for reference in range(5):
        gains, costs = optimism_tables(means, reference)
        pscs.append(simplex_maximum(gains, gamma * costs))
        sequences = np.array(list(itertools.product(range(5), repeat=5)))
        loads = np.tril(costs[sequences[:, :, None], sequences[:, None]], -1).sum(axis=2)
        scores = (gains[sequences].sum(axis=1) - gamma * loads.max(axis=1).clip(1)) / 5
        mlecs.append(scores.max())
        found = measures.mlec(models, gamma, 5, reference)
        assert found.value == pytest.approx(scores.max(), abs=1e-9)
        assert scores[(sequences == found.witness).all(axis=1)] == pytest.approx(found.value)
    assert measures.psc(models, gamma).value == pytest.approx(max(pscs), abs=1e-9)
    assert measures.mlec(models, gamma, 5).value == pytest.approx(max(mlecs), abs=1e-9)


def test_an_array_of_gammas_stacks_the_single_results():
    bandits, gammas = jd.models.bernoulli_bandit(bandit_means()), np.array([[0.5, 3], [20, 0.5]])
    strong = measures.decouplable_representation(
        jd.models.tabular_mdp(*shared_start_arrays()), "tv"
    )
    for measure in (
        lambda gamma: measures.psc(bandits, gamma),
        lambda gamma: measures.mlec(bandits, gamma, 3),
        lambda gamma: measures.decoupling_dimension(bandits.values, gamma),
        strong.dimension,
    ):
        found = measure(gammas)
        for index in np.ndindex(2, 2):
            single = measure(gammas[index])
            assert isinstance(single.lower, float) and single.converged is bool(
                found.converged[index]
            )
            for name, field in vars(single).items():
                stacked = getattr(found, name)
                if field is None or name == "covers":
                    assert stacked == field
                else:
                    assert np.array_equal(stacked[index], field)
    assert strong.bound([1, 100]).tolist() == [strong.bound(1), strong.bound(100)]
    with pytest.raises(ValueError, match=r"lower \(2\) and upper \(3\)"):
        _ = measures.Measure(np.array([1, 2]), np.array([1, 3]), None).value


def test_a_large_psc_is_a_bracket_with_a_witness():
    means = np.random.default_rng(0).uniform(size=(600, 8))
    found = measures.psc(jd.models.bernoulli_bandit(means), 30, 0)
    gains, costs = optimism_tables(means, 0)
    weights = found.witness
    assert found.lower == pytest.approx(gains @ weights - 30 * weights @ costs @ weights)
    assert simplex_maximum(gains[:8], 30 * costs[:8, :8]) <= found.lower < found.upper
    assert found.upper <= 8 / (4 * 30) + 1e-9
    with pytest.raises(ValueError, match="Use its bounds"):
        _ = found.value


@pytest.mark.parametrize("seed", range(3))
def test_the_decoupling_dimension_matches_brute_force(seed):
    rng = np.random.default_rng(seed)
    table = rng.uniform(-1, 1, (3, 3))
    for laws in (None, rng.dirichlet(np.ones(3), 2)):
        mixtures = np.eye(3) if laws is None else laws
        rows, columns = np.indices((3, len(mixtures))).reshape(2, -1)
        gains, costs = (
            (table @ mixtures.T)[rows, columns],
            (table**2 @ mixtures.T)[rows][:, columns],
        )
        expected = 4 * simplex_maximum(gains, 4 * costs)
        assert measures.decoupling_dimension(table, 4, laws).value == pytest.approx(expected)


def test_a_large_function_does_not_hide_tiny_ones():
    table = np.vstack([np.ones(4), 5e-7 * np.eye(4)])
    assert measures.decoupling_dimension(table, 4e6).value == pytest.approx(1)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("star", [False, True])
def test_eluder_dimension_and_star_number_match_brute_force(seed, star):
    table = np.random.default_rng(seed).uniform(-1, 1, (6, 4)) ** 3
    measure = measures.star_number if star else measures.eluder_dimension
    found = measure(table, 0.05)
    assert found.value == longest_sequence(table, 0.05, star) == len(found.witness.points)
    assert np.all(abs(table[found.witness.functions, found.witness.points]) > found.witness.scale)
    centred = max(longest_sequence(table - centre, 0.2, star) for centre in table)
    assert measure(table, 0.2, centred=True).value == centred


def test_thresholds_separate_the_eluder_dimension_from_the_star_number():
    thresholds = np.triu(np.ones((12, 12)))
    assert measures.eluder_dimension(thresholds, 0.5).value == 12
    assert measures.star_number(thresholds, 0.5).value == 1


@pytest.mark.parametrize("seed", range(2))
def test_the_measures_of_mdps_match_brute_force(seed):
    transitions, initial, rewards, policies = arrays = mdp_arrays(seed)
    models = jd.models.tabular_mdp(*arrays)
    for model in range(3):
        laws = np.array([occupancies(transitions[model], initial[model], p) for p in policies])
        # The least total mass that lies above every occupancy.
        covers = [
            scipy.optimize.linprog(np.ones(4), -np.tile(np.eye(4), (3, 1)), -step.ravel()).fun
            for step in laws.swapaxes(0, 1)
        ]
        assert measures.coverability(models, model).value == pytest.approx(max(covers))
        ranks = np.linalg.matrix_rank(laws.sum(axis=-1).swapaxes(0, 1), 1e-9)
        assert measures.occupancy_rank(models, model).value == ranks.max()
    for kind in "qv":
        matrices = np.concatenate(
            [bellman_matrices(transitions, initial, rewards, model, kind) for model in range(3)]
        )
        rank = np.linalg.matrix_rank(matrices, 1e-9).max()
        assert measures.bellman_rank(models, kind).value == rank
        longest = max(longest_sequence(matrix, 0.01, False) for matrix in matrices)
        assert measures.bellman_eluder_dimension(models, 0.01, kind).value == longest


def test_bellman_errors_explain_the_difference_of_values():
    """Eq. 20."""
    models = jd.models.tabular_mdp(*shared_start_arrays())
    representation = measures.decouplable_representation(models, "bellman")
    policies = measures.decouplable_representation(models, "tv").distributions(1)
    best = models.values.argmax(axis=1)
    explained = (representation.errors(1) * policies[best]).sum(axis=(1, 2, 3))
    np.testing.assert_allclose(
        explained, models.values.max(axis=1) - models.values[1, best], atol=1e-12
    )


@pytest.mark.slow
def test_theorems_38_and_43():
    """At a horizon long enough for both bounds to be below the regret of uniform play."""
    models, rounds, truth = jd.models.bernoulli_bandit(bandit_means()), 20_000, 2
    price, uniform = np.log(5 / 0.05), rounds * (max(models.values[2]) - models.values[2].mean())
    mops = rounds * (measures.psc(models, 60 / 6, truth).upper + 2 / 60) + 4 * 60 * price
    omle = min(
        rounds * measures.mlec(models, gamma, rounds, truth).upper + 12 * gamma * price
        for gamma in (1, 10)
    )
    for learner, bound in ((jd.learners.MOPS(60), mops), (jd.learners.OMLE(), omle)):
        runs = jd.run(learner, models, truth, rounds, 16, record_every=rounds)
        assert runs.regret.max() <= bound < uniform


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda bandits, _: measures.coverability(bandits), "class of MDPs"),
        (lambda bandits, _: measures.eluder_dimension(bandits, 0.1), "Pass its values"),
        (lambda bandits, _: measures.star_number(bandits.values, 0), "scale"),
        (lambda bandits, _: measures.psc(bandits, 1, 9), "reference"),
        (lambda bandits, _: measures.psc(bandits, [1, 0]), r"gamma\[1\]"),
        (lambda bandits, _: measures.mlec(bandits, 1, 0), "length"),
        (lambda _, mdps: measures.bellman_rank(mdps, "w"), "kind"),
        (lambda _, mdps: measures.decouplable_representation(mdps, "tv").bound(1), "initial laws"),
        (lambda *_: measures.eluder_dimension(np.ones((9000, 9)), 1, centred=True), "too large"),
    ],
)
def test_bad_arguments_are_named(call, words):
    with pytest.raises(ValueError, match=words):
        call(jd.models.bernoulli_bandit(bandit_means()), jd.models.tabular_mdp(*mdp_arrays()))
