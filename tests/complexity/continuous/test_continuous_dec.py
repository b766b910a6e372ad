import numpy as np
import pytest

import jaxdec as jd
from tests.support import continuous
from tests.support.oracles import assert_brackets, bandit_dec

REGRET, PAC = jd.goals.Regret(), jd.goals.PAC()
GAMMAS = np.array([1e-3, 0.3, 2, 100, 1e8])
FEATURES = np.random.default_rng(0).normal(size=(6, 3))


def linear(features):
    size = features.shape[1]
    return jd.models.linear_gaussian(features, np.zeros(size), np.eye(size), 1)


@pytest.mark.slow
@pytest.mark.parametrize("arms, gammas", [(1, GAMMAS), (3, GAMMAS), (1000, np.array([10.0]))])
def test_free_arms_have_the_closed_form(arms, gammas):
    solution = jd.dec(linear(np.eye(arms)), gammas, np.random.default_rng(0).normal(size=arms))
    assert_brackets(solution, (arms - 1) / (4 * gammas), slack=0)
    assert (solution.duality_gap <= np.maximum(1e-7 * arms / (4 * gammas), 1e-12)).all()
    assert solution.covers == "whole class"


def test_free_arms_keep_the_closed_form_in_any_coordinates():
    solution = jd.dec(linear(FEATURES[:3]), GAMMAS, [1, -2, 0.5])
    assert_brackets(solution, 2 / (4 * GAMMAS), slack=0)


def test_gammas_and_references_broadcast():
    references = np.array([[0.2, 0.5, 0.9], [0, 1, 1]])
    batch = jd.dec(continuous.beta(), GAMMAS[:, None], references)
    assert batch.adversary.shape == (5, 2, 3, 3)
    assert batch.value.dtype == np.float64
    assert batch.value[2, 1] == jd.dec(continuous.beta(), 2, references[1]).value


@pytest.mark.slow
def test_too_few_steps_warn_and_keep_a_valid_bracket():
    arguments = continuous.beta(), 0.3, [0.2, 0.5, 0.9]
    with pytest.warns(jd.ConvergenceWarning, match="Steps ran out"):
        short = jd.dec(*arguments, max_steps=1)
    assert short.lower <= jd.dec(*arguments).value <= short.upper


@pytest.mark.slow
@pytest.mark.parametrize("goal", [REGRET, PAC], ids=["regret", "PAC"])
@pytest.mark.parametrize("divergence", ["rl", "hellinger"])
def test_the_worst_case_of_the_box_is_exact(goal, divergence):
    worst = jd.worst_case_dec(continuous.beta(), GAMMAS, goal, divergence)
    np.testing.assert_allclose(worst.lower, worst.upper, rtol=2e-7, atol=2e-12)
    assert (worst.lower <= worst.upper).all() and worst.converged.all()
    references = np.random.default_rng(0).beta(0.5, 0.5, (40, 1, 3))
    assert (
        jd.dec(continuous.beta(), GAMMAS, references, goal, divergence).lower <= worst.upper
    ).all()


@pytest.mark.slow
@pytest.mark.parametrize("goal", [REGRET, PAC], ids=["regret", "PAC"])
@pytest.mark.parametrize("norm_bound", [None, 1.0])
def test_no_theta_is_harder_than_the_worst_case(goal, norm_bound):
    models, rng = linear(abs(FEATURES)), np.random.default_rng(1)
    worst = jd.worst_case_dec(models, GAMMAS, goal, norm_bound=norm_bound)
    thetas = rng.normal(size=(30, 1, 3)) * rng.uniform(0, 1, (30, 1, 1)) / GAMMAS[:, None]
    if norm_bound:
        thetas /= np.maximum(np.linalg.norm(thetas, axis=-1, keepdims=True), 1)
        assert (np.linalg.norm(worst.reference, axis=-1) <= 1).all()
    tried = jd.dec(models, GAMMAS, thetas, goal, norm_bound=norm_bound).lower.max(axis=0)
    assert (0.99 * tried <= worst.lower).all()
    assert (np.maximum(tried, worst.lower) <= worst.upper).all()
    assert (worst.upper <= 1.5 * worst.lower).all()


@pytest.mark.slow
def test_the_worst_case_of_a_free_theta_counts_its_dimensions():
    with_level = np.column_stack([FEATURES[:, :2], np.ones(6)])
    mirrored = np.vstack([FEATURES[:3], -FEATURES[:3]])
    # Two arms on a line force posterior sampling, which pays (2 - 1)^2 / (2 + 1)^2.
    on_a_line = np.outer([1, 2, 1, 2, 1, 2], [1, 2, 0])
    for features, count in (with_level, 2), (mirrored, 3), (on_a_line, 1 / 9), (0 * FEATURES, 0):
        worst = jd.worst_case_dec(linear(features), 2)
        assert worst.lower <= count / 8 <= worst.upper <= worst.lower + 1e-5
        assert worst.upper_from == "dimension"


@pytest.mark.slow
def test_the_search_improves_on_theta_zero():
    models = linear(abs(FEATURES))
    assert jd.worst_case_dec(models, 1).lower > 1.001 * jd.worst_case_dec(models, 1, steps=0).lower


@pytest.mark.slow
def test_the_worst_case_of_pac_learning_is_at_theta_zero():
    worst = jd.worst_case_dec(linear(FEATURES), GAMMAS[:4], PAC)
    np.testing.assert_allclose(worst.lower, worst.upper, rtol=3e-7)
    assert not worst.reference.any()


@pytest.mark.slow
def test_draws_give_only_a_lower_bound():
    models, references = continuous.particles(), np.array([[0.2, 0.5, 0.9], [0.5, 0.5, 0.4]])
    gammas = np.array([[0.5], [3]])
    solution = jd.dec(models, gammas, references.tolist(), draws=50, seed=2)
    assert solution.covers == "draws"
    assert np.isposinf(solution.upper).all() and not solution.converged.any()
    assert (solution.lower < jd.dec(continuous.beta(), gammas, references).lower).all()
    for row, column in np.ndindex(2, 2):
        means = np.vstack([models.draws(50, 2).values, references[column]])
        expected = bandit_dec(means, gammas[row, 0], np.eye(51)[-1])
        assert solution.lower[row, column] == pytest.approx(expected, abs=1e-7)


@pytest.mark.slow
def test_draws_take_a_pytree_and_unbounded_means():
    thetas = np.array([[0.5, -1.0], [3.0, 2.0]])
    solution = jd.dec(continuous.linear_particles(0.5), 0.1, {"theta": thetas}, draws=50)
    assert (solution.lower > 0).all()
    assert (solution.lower < jd.dec(continuous.linear(), 0.1, thetas).upper).all()


def test_the_worst_case_on_draws_is_labelled():
    worst = jd.worst_case_dec(continuous.particles(), [0.5, 3], steps=0, draws=51)
    assert worst.reference.shape == (2, 51)
    assert np.isposinf(worst.upper).all() and not worst.converged.any()
    assert worst.solution.covers == "draws"
    assert (worst.lower > 0).all()
    assert (worst.lower < jd.worst_case_dec(continuous.beta(), [0.5, 3]).upper).all()


@pytest.mark.slow
def test_drawn_mdps_are_relative_to_their_policies():
    references = np.random.default_rng(0).dirichlet([1, 1], (2, 2, 2))
    solution = jd.dec(continuous.mdps(), 1, references, draws=4)
    assert solution.covers == "draws and listed policies"
    assert solution.policies.shape == (2, 5, 3, 2, 2)
    assert solution.p.shape == (2, 5)
    assert np.isposinf(solution.upper).all() and (solution.value >= -1e-9).all()


@pytest.mark.parametrize(
    "name, reference, options, message",
    [
        ("beta", "uniform", {}, "no list of models"),
        ("beta", 0, {}, r"one model's means, of shape \[..., 3\]"),
        ("beta", [0.5, 1.5, 0], {}, r"reference\[1\] is 1.5"),
        ("beta", [0.5] * 3, {"norm_bound": 1}, "this class has none"),
        ("beta", [0.5] * 3, {"solver": "pivoting"}, "leave solver out"),
        ("beta", [0.5] * 3, {"memory": 100}, "whole class of 3 arms would take"),
        ("linear", [0, 0, 0], {}, "one model's theta"),
        ("linear", [0, np.nan], {}, "finite"),
        ("linear", [0, 1e40], {}, "within 1e30"),
        ("linear", [0, 0], {"norm_bound": 0}, "norm_bound is 0"),
        ("linear", [0, 0], {"norm_bound": 1, "draws": 5}, "does not apply to draws"),
        ("linear", [0, 0], {"divergence": "hellinger"}, "infinite DEC"),
        ("particles", [0.5] * 3, {"draws": 0}, "draws is 0"),
        ("particles", [0.5] * 3, {"draws": 10**9}, "would take"),
        ("particles", [0.5] * 4, {"draws": 50}, "reference has 4 numbers"),
        ("mdps", np.ones(2), {"goal": jd.goals.ModelEstimation()}, "only for Regret and PAC"),
    ],
)
def test_bad_input_is_named(name, reference, options, message):
    with pytest.raises(ValueError, match=message):
        jd.dec(continuous.CLASSES[name](), 1, reference, **options)


def test_too_many_arms_are_refused_before_any_memory_is_taken():
    with pytest.raises(ValueError, match="100,000 arms would take"):
        jd.dec(jd.models.beta_bernoulli(np.ones(100_000), np.ones(100_000)), 1, np.zeros(100_000))
