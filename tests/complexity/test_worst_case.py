"""The supremum over references, against dense grids."""

import itertools

import numpy as np
import pytest

import jaxdec as jd
from jaxdec.complexity.evaluator import DecOptions
from jaxdec.complexity.worst_case import structure
from jaxdec.complexity.worst_case.ascent import Ascent
from jaxdec.complexity.worst_case.dec import dec_search
from jaxdec.core.resources import Resources
from jaxdec.objectives.dec import Objective
from tests.support.classes import bandit_means, mdp_arrays, preferences, shared_start_arrays
from tests.support.oracles import bandit_dec, game_value, regrets
from tests.support.tiers import slow_cases

GAMMAS = np.array([0.3, 3, 30])


def grid(size, steps):
    counts = [c for c in itertools.product(range(steps + 1), repeat=size - 1) if sum(c) <= steps]
    return np.array([[*firsts, steps - sum(firsts)] for firsts in counts]) / steps


def assert_matches_grid(found, on_grid):
    """The grid is a lower bound, which the search may only beat."""
    assert np.all(found.lower >= on_grid - 1e-5)
    assert np.all(found.upper >= on_grid - 1e-9)
    assert np.all(found.converged) and np.all(found.upper - found.lower <= 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_three_bandits_match_a_grid_of_linear_programs(seed):
    means = bandit_means(seed)[:3]
    found = jd.worst_case_dec(jd.models.bernoulli_bandit(means), GAMMAS)
    on_grid = [max(bandit_dec(means, gamma, mu) for mu in grid(3, 12)) for gamma in GAMMAS]
    assert_matches_grid(found, np.array(on_grid))
    witnessed = [bandit_dec(means, *pair) for pair in zip(GAMMAS, found.reference, strict=True)]
    np.testing.assert_allclose(found.lower, witnessed, atol=1e-9)
    dense = jd.dec(jd.models.bernoulli_bandit(means), GAMMAS[:, None], grid(3, 100))
    assert_matches_grid(found, dense.lower.max(axis=1))


@pytest.mark.slow
@pytest.mark.parametrize(
    "goal",
    [
        jd.goals.PAC(),
        jd.goals.RewardFree(mdp_arrays(1)[2]),
        jd.goals.ModelEstimation(),
        jd.goals.Preference(),
    ],
    ids=lambda goal: type(goal).__name__,
)
def test_each_goal_matches_a_grid(goal):
    models = jd.models.tabular_mdp(*mdp_arrays())
    found = jd.worst_case_dec(models, GAMMAS, goal, steps=0)
    on_grid = jd.dec(models, GAMMAS[:, None], grid(3, 24), goal).lower.max(axis=1)
    assert np.all(found.upper >= on_grid) and np.all(found.lower >= on_grid - 1e-3)
    assert np.all(found.upper - found.lower <= 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("gamma", [1, 100, 1e4])
def test_propositions_17_26_28_29_30_and_40(gamma):
    transitions, initial, rewards, _ = shared_start_arrays()
    models = jd.models.tabular_mdp(transitions, initial, rewards, mdp_arrays()[3])
    strong = jd.measures.decouplable_representation(models, "tv")
    goals = jd.goals.Regret(), jd.goals.PAC(), jd.goals.RewardFree(mdp_arrays(1)[2])
    found = {}
    for goal in (*goals, jd.goals.ModelEstimation(), jd.goals.Preference()):
        found[type(goal).__name__] = jd.worst_case_dec(models, gamma, goal, steps=0)
        assert found[type(goal).__name__].upper <= strong.bound(gamma, goal) + 1e-9
    assert found["PAC"].upper <= jd.measures.psc(models, gamma / 6).value + 2 * (3 + 1) / gamma
    rewardless = jd.models.tabular_mdp(transitions, initial, 0 * rewards, mdp_arrays()[3])
    estimation = jd.worst_case_dec(rewardless, gamma / 2, jd.goals.ModelEstimation(), steps=0)
    assert found["RewardFree"].lower <= 2 * estimation.lower + 1e-9


@pytest.mark.slow
def test_proposition_26_with_bellman_errors():
    models, gammas = jd.models.tabular_mdp(*shared_start_arrays()), [1, 1e3]
    representation = jd.measures.decouplable_representation(models, "bellman")
    for gamma, upper in zip(gammas, jd.worst_case_dec(models, gammas, steps=0).upper, strict=True):
        assert upper <= representation.bound(gamma)


@pytest.mark.slow
def test_a_mixture_reference_matches_a_grid():
    means = bandit_means(1)[:3]
    found = jd.worst_case_dec(jd.models.bernoulli_bandit(means), GAMMAS, mixture=True, steps=0)
    for gamma, lower, upper in zip(GAMMAS, found.lower, found.upper, strict=True):
        games = (regrets(means) - gamma * (means - mu @ means) ** 2 for mu in grid(3, 12))
        assert max(map(game_value, games)) <= upper + 1e-9 <= lower + 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_the_bracket_closes_on_four_models(seed):
    means = bandit_means(seed)[:4].round(1 + seed)
    means[3] = means[0] if seed == 5 else means[3]
    found = jd.worst_case_dec(jd.models.bernoulli_bandit(means), [0.01, 1, 10, 1e3], steps=0)
    assert found.converged.all()
    for mu in np.random.default_rng(seed).dirichlet(np.full(4, 0.5), 20):
        assert bandit_dec(means, 10, mu) <= found.upper[2] + 1e-9


@pytest.mark.parametrize("eta", [0.1, *slow_cases(2)])
def test_the_model_free_coefficients_match_grids(eta):
    models = jd.models.bernoulli_bandit(bandit_means(1)[:3])
    optimistic = jd.worst_case_optimistic_dec(models, eta, steps=0)
    on_grid = jd.optimistic_dec(models, eta, grid(3, 24)).lower.max()
    assert on_grid <= optimistic.upper <= optimistic.lower + 1e-3
    found = jd.worst_case_dig_dec(models, eta)
    on_grid = jd.dig_dec(models, eta, grid(3, 16)).lower.max()
    assert on_grid - 1e-4 <= found.lower <= found.upper <= optimistic.upper + eta


@pytest.mark.slow
@pytest.mark.parametrize(
    ("models", "goal"),
    [
        (jd.models.bernoulli_bandit(np.random.default_rng(0).uniform(size=(200, 4))), None),
        (jd.models.dueling_bandit(preferences()), jd.goals.Preference()),
        (jd.models.deep_sea(3, size=6), None),
    ],
    ids=["bandit", "duels", "mdp"],
)
def test_upper_bounds_hold_and_decay(models, goal):
    gammas, goal = np.logspace(0, 6, 4), goal or jd.goals.Regret()
    found = jd.worst_case_dec(models, gammas, goal, steps=0)
    references = np.random.default_rng(0).dirichlet(np.full(len(models), 1 / len(models)), 16)
    assert np.all(found.upper >= jd.dec(models, gammas[:, None], references, goal).lower.T)
    assert np.all(found.lower <= found.upper) and np.all(np.diff(found.upper) <= 0)
    assert found.upper[-1] <= 1e-4


def lopsided(models, others, weights, *, mixture):
    """A divergence that changes when its arguments are swapped."""
    differences = models.policy_values()[:, None] - others.policy_values()
    return weights @ (differences**2 * (1 + 9 * (differences > 0)))


@pytest.mark.parametrize(
    ("goal", "divergence"),
    [
        pytest.param(jd.goals.Regret(), "rl", marks=pytest.mark.slow),
        pytest.param(jd.goals.Regret(), lopsided, marks=pytest.mark.slow),
        (jd.goals.PAC(), "hellinger"),
        pytest.param(jd.goals.Preference(), "rl", marks=pytest.mark.slow),
    ],
    ids=["regret", "lopsided", "pac", "preference"],
)
def test_the_heaviest_model_bounds_dense_grids(goal, divergence):
    """On a grid of all five models, and a finer one around each point mass."""
    near = [(1 - share) * np.eye(5)[:, None] + share * grid(5, 3) for share in (1e-3, 0.01, 0.1)]
    references, gammas = np.vstack([grid(5, 10), np.reshape(near, (-1, 5))]), [0.3, 1, 3, 10, 100]
    for seed in range(4):
        means = bandit_means(seed)
        means[4] = means[0] + 0.02 * (means[4] - 0.5) if seed % 2 else means[4]
        models = jd.models.bernoulli_bandit(means)
        options = DecOptions(goal, divergence, False, Resources.checked())
        search = dec_search(models, options, Ascent(1, 0, 0), 1e-3)
        proofs = structure.Structure(search.evaluator)
        for gamma in gammas:
            corners = search.evaluator.solve(gamma, np.eye(5))
            on_grid = search.evaluator.solve(gamma, references).lower.max()
            assert on_grid <= proofs._heaviest_model(gamma, corners, np.inf) < np.inf


@pytest.mark.slow
def test_the_bracket_nearly_closes_on_separated_models():
    means = np.random.default_rng(0).uniform(0.1, 0.9, (256, 16))
    found = jd.worst_case_dec(jd.models.bernoulli_bandit(means), [30, 100, 1000], steps=0)
    assert np.all(found.upper_from == "heaviest model")
    assert np.all(found.lower <= found.upper) and np.all(found.upper <= 1.03 * found.lower)


@pytest.mark.parametrize("divergence", ["rl", lopsided])
def test_one_anchors_divergences_are_those_of_all_pairs(divergence, float64):
    models, goal = jd.models.bernoulli_bandit(bandit_means()), jd.goals.Regret()
    objective = Objective.of(models, goal, divergence, False, False)
    pairs = structure.pair_divergences(objective)
    found = structure._anchor_divergences(objective, 3)
    np.testing.assert_allclose(found, [pairs[3], pairs[:, 3]], atol=1e-15)


@pytest.mark.slow
def test_a_large_class_is_searched_through_a_subclass():
    means = np.random.default_rng(0).uniform(size=(20_000, 4))
    found = jd.worst_case_dec(jd.models.bernoulli_bandit(means), 30, starts=2, steps=5)
    held = found.reference > 0
    divergences = np.einsum("m,nmk->nk", found.reference[held], (means[:, None] - means[held]) ** 2)
    payoff = regrets(means) - 30 * divergences
    assert found.lower == pytest.approx((found.solution.nu @ payoff).min(), abs=1e-9)
    assert 0 < found.lower <= found.upper <= 4 / (4 * 30)


@pytest.mark.slow
def test_sample_complexity_brackets_where_the_curve_crosses():
    models = jd.models.bernoulli_bandit(bandit_means(1)[:3])
    found = jd.sample_complexity(models, [0.02, 0.9], steps=0)
    assert found.upper[0] <= 1.1 * found.lower[0] and found.lower[1] == found.upper[1] == 0
    curve = jd.worst_case_dec(models, [found.lower[0], found.upper[0]], steps=0, atol=1e-5)
    assert curve.upper[0] > 0.02 >= curve.lower[1]


def test_the_best_gamma_beats_a_grid():
    models, gammas = jd.models.bernoulli_bandit(bandit_means(1)[:3]), np.geomspace(0.1, 100, 13)
    found = jd.best_gamma(models, 10_000, steps=0)
    curve = jd.worst_case_dec(models, [*gammas, found.gamma], steps=0)
    bounds = 10_000 * curve.upper + 10 * np.append(gammas, found.gamma) * np.log(3 / 0.05)
    assert found.estimated_bound <= found.bound <= 1.02 * bounds.min()
    assert found.bound == pytest.approx(bounds[-1], rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("radius", [0, 0.35, 1])
def test_the_localised_dec_matches_its_definition(radius):
    means = bandit_means()
    losses, values = regrets(means), []
    for reference in range(5):
        near = np.abs(losses - losses[reference]).max(axis=1) <= radius
        values.append(game_value((losses - 3 * (means - means[reference]) ** 2)[near]))
    found = jd.localised_dec(jd.models.bernoulli_bandit(means), 3, radius)
    np.testing.assert_allclose([found.lower, found.upper], max(values), atol=1e-9)


@pytest.mark.slow
def test_a_score_with_several_criteria_is_localised_by_its_largest_change():
    means = bandit_means()
    errors = np.abs(means[:, :, None] - means.T)  # of each model's arms, for each estimate

    def lead(first, second):
        return max(-game_value(errors[second] - row) for row in errors[first])

    distances = np.array([max(lead(model, 0), lead(0, model)) for model in range(5)])
    radii = np.sort(distances)[1:, None] + [-1e-6, 1e-6]
    models, goal = jd.models.bernoulli_bandit(means), jd.goals.ModelEstimation()
    found = jd.localised_dec(models, 3, radii, 0, goal)
    np.testing.assert_array_equal(found.members, distances <= radii[..., None])


def test_a_negative_divergence_is_refused():
    def negative(models, others, weights, *, mixture):
        return (models.policy_values() - weights @ others.policy_values()) ** 2 - 0.1

    models = jd.models.bernoulli_bandit(bandit_means()[:3])
    with pytest.raises(ValueError, match="non-negative"):
        jd.worst_case_dec(models, 100, divergence=negative, mixture=True, steps=0)


@pytest.mark.slow
def test_the_minimax_bound_is_below_a_learners_worst_regret():
    models = jd.models.bernoulli_bandit(0.5 + 0.05 * np.eye(5, 4))
    found = jd.minimax_lower_bound(models, 20, c0=1)
    runs = jd.run(jd.learners.ThompsonSampling(), models, np.arange(5), 20, 5)
    assert 0 < found.conditional_bound <= runs.regret[:, -1].max()
    # The same gaps are easier with less noise, which D_RL would not see.
    quiet = jd.minimax_lower_bound(jd.models.bernoulli_bandit(0.05 * np.eye(5, 4)), 20, c0=1)
    assert quiet.conditional_bound < found.conditional_bound / 2


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda models: jd.worst_case_dec(models, -1), "gamma"),
        (lambda models: jd.worst_case_dec(models, 1, starts=0), "starts"),
        (lambda models: jd.worst_case_dec(models, 1, atol=0), "atol"),
        (lambda models: jd.worst_case_dig_dec(models, 0), "eta"),
        (lambda models: jd.sample_complexity(models, 0), "epsilon"),
        (lambda models: jd.best_gamma(models, 0), "rounds"),
        (lambda models: jd.localised_dec(models, 1, -1), "radius"),
        (lambda models: jd.minimax_lower_bound(models, 10, c0=0), "c0"),
    ],
)
def test_bad_arguments_are_named(call, words):
    with pytest.raises(ValueError, match=words):
        call(jd.models.bernoulli_bandit(bandit_means()))


@pytest.mark.slow
def test_a_linear_class_is_bounded_by_its_dimension_and_not_its_arms(monkeypatch):
    monkeypatch.setattr(structure, "_MAX_VALUES_AT_ONCE", 200)
    angles = 2 * np.pi * np.arange(24) / 24
    means = 0.5 + 0.4 * np.cos(angles[:, None] - angles)
    models, gammas = jd.models.bernoulli_bandit(means), np.array([3, 30])
    options = DecOptions.checked(jd.goals.Regret(), "rl", False, Resources.checked())
    search = dec_search(models, options, Ascent(1, 0, 0), 1e-3)
    references = np.vstack([np.eye(24)[0], np.random.default_rng(0).dirichlet([0.05] * 24, 20)])
    for gamma in gammas:
        bound = search.upper_bounds(gamma, None)["rank of the values"]
        assert bound == pytest.approx(2 / (4 * gamma))
        assert max(bandit_dec(means, gamma, mu) for mu in references) <= bound
