"""A default call answers the user's question, and its result says what it covers."""

import itertools
import warnings
from dataclasses import fields

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import linprog

import jaxdec as jd
from jaxdec.complexity.minimax import regret
from tests.support.command import output_of

BANDIT = [[0.7, 0.3], [0.4, 0.6]]


def informative_detour(**options):
    """The third action is best in neither model, but its next state tells them apart."""
    moves = np.tile([1.0, 0], (2, 1, 2, 3, 1))
    moves[1, 0, 0, 2] = 0, 1
    rewards = np.zeros((2, 2, 2, 3))
    rewards[0, 0], rewards[1, 0] = (0.6, 0.4, 0.35), (0.4, 0.6, 0.35)
    return jd.models.tabular_mdp(moves, [1, 0], rewards, **options)


def game_value(payoff):
    rows, columns = payoff.shape
    upper = np.c_[payoff, -np.ones(rows)], np.zeros(rows)
    bounds = [(0, None)] * columns + [(None, None)]
    return linprog(np.eye(columns + 1)[-1], *upper, [[1] * columns + [0]], [1], bounds).fun


def detour_dec(gamma, actions=3):
    gaps, divergences = [[0, 0.2, 0.25], [0.2, 0, 0.25]], [[0, 0, 0], [0.04, 0.04, 2]]
    return game_value((np.array(gaps) - gamma * np.array(divergences))[:, :actions])


def test_an_mdps_dec_is_over_all_policies_unless_the_user_listed_them():
    every = jd.dec(informative_detour(), 2, 0)
    assert every.covers == "all policies" and "all policies" in repr(every) and every.converged
    assert every.lower <= detour_dec(2) <= every.upper
    own = informative_detour(policies=informative_detour().policies)
    for listed in (jd.dec(informative_detour(), 2, 0, policies="listed"), jd.dec(own, 2, 0)):
        assert listed.covers == "listed policies"
        assert listed.value == pytest.approx(detour_dec(2, actions=2))


@pytest.mark.slow
def test_what_has_no_search_keeps_to_the_list_and_says_so():
    models = informative_detour()
    results = [
        jd.dec(models, 2, "uniform", mixture=True),
        jd.dec(models, 2, 0, jd.goals.ModelEstimation()),
        jd.dig_dec(models, 1, "uniform"),
        jd.constrained_dec(models, 0.1, 0),
        jd.localised_dec(models, 2, 1),
        jd.graves_lai(models, 0),
        jd.sample_complexity(models, 0.05, steps=0),
        jd.measures.coverability(models),
    ]
    for result in results:
        assert result.covers == "listed policies" and "listed policies" in repr(result)
    worst = jd.worst_case_dec(models, 2, steps=0)
    assert worst.covers == "all policies" and worst.upper < detour_dec(2, actions=2)


@pytest.mark.slow
@pytest.mark.parametrize("budget", [1, 3e5, 3e6])
@pytest.mark.parametrize("goal", [jd.goals.Regret(), jd.goals.PAC()])
def test_one_budget_covers_a_batch_and_every_bracket_holds(budget, goal):
    gammas, references = np.geomspace(0.1, 10, 12)[:, None], [[1, 0], [0.3, 0.7]]
    exact = jd.dec(informative_detour(policies="all"), gammas, references, goal).value
    with pytest.warns(jd.ConvergenceWarning, match="raise search_budget"):
        found = jd.dec(informative_detour(), gammas, references, goal, search_budget=budget)
    assert np.all((found.lower <= exact + 1e-9) & (exact - 1e-9 <= found.upper))
    assert np.all((found.lower <= found.value) & (found.value <= found.upper))
    assert np.isfinite(found.lower).all() and not found.converged[-1, 1]


@pytest.mark.slow
def test_the_search_is_linear_in_a_bandits_contexts():
    means = np.random.default_rng(0).uniform(size=(3, 30_000, 2))
    found = jd.dec(jd.models.contextual_bandit(means, np.full(30_000, 1 / 30_000)), 10, 0)
    assert found.covers == "all policies" and found.converged


@pytest.mark.slow
def test_no_algorithm_beats_the_minimax_lower_bound():
    found = jd.minimax_regret(informative_detour(), 30)
    assert found.covers == "all policies"
    assert 0.099 < found.lower <= found.upper <= 0.2501  # one detour, and then the best action
    assert jd.minimax_regret(informative_detour(), 30, policies="listed").lower > 0.25


@pytest.mark.slow
@pytest.mark.parametrize("goal", [jd.goals.Regret(), jd.goals.PAC()])
def test_the_bound_from_two_models_is_below_the_exact_minimax_value(monkeypatch, goal):
    rng, horizons = np.random.default_rng(0), [1, 2, 3]
    for _ in range(4):
        moves = 0.7 * rng.dirichlet([1, 1], (1, 1, 2, 2)) + 0.3 * rng.dirichlet(
            [1, 1], (2, 1, 2, 2)
        )
        rewards = np.zeros((2, 2, 2, 2))
        rewards[:, 1] = np.sort(rng.uniform(0.3, 0.7, (2, 2, 2)))
        rewards[1] = rewards[1, ..., ::-1]
        models = jd.models.tabular_mdp(moves, [1, 0], rewards)
        exact = jd.minimax_regret(models, horizons, goal)
        with monkeypatch.context() as patch:
            patch.setattr(regret, "_MAX_LISTED", 1)
            pairs = jd.minimax_regret(models, horizons, goal)
        assert pairs.lower_from[-1] == "two models"
        assert np.all((exact.lower / 5 < pairs.lower) & (pairs.lower <= exact.upper))
        assert np.all(pairs.upper >= exact.lower)


PUSHES, GAINS, NOISE, STEPS = np.array([0.5, -0.4, 1.0]), np.array([-0.5, 0.7]), 0.2, 2


def pushed(push, state, action):
    return push * action


def near_zero(state, action):
    return jnp.exp(-state @ state)


def control(samples, seed=0):
    gains = GAINS[:, None, None]
    return jd.models.nonlinear_control(
        PUSHES - 0.6, lambda push, state, action: 0.6 + pushed(push + 0.6, state, action),
        near_zero, gains, [1.0], NOISE, STEPS, samples=samples, seed=seed,
    )  # fmt: skip


def true_control_tables():
    """The second state is normal, so values and Hellinger distances have closed forms."""
    means = 0.6 + PUSHES[:, None] * GAINS
    values = np.exp(-(means**2) / (1 + 2 * NOISE)) / np.sqrt(1 + 2 * NOISE) / STEPS
    return values, 2 - 2 * np.exp(-((means[:, None] - means) ** 2) / (8 * NOISE))


def true_control_dec(gamma, weights):
    values, distances = true_control_tables()
    return game_value(values.max(1, keepdims=True) - values - gamma * weights @ distances)


class TrueControl(jd.models.ModelClass):
    """The same class from its closed forms. It is only measured, and never played."""

    numbers: jax.Array

    def policy_values(self):
        return jnp.asarray(true_control_tables()[0])[self.numbers]

    def hellinger_divergence(self, others, weights, *, mixture):
        if mixture:
            raise ValueError("It has no mixtures.")
        return weights @ jnp.asarray(true_control_tables()[1])[self.numbers][:, others.numbers]

    rl_divergence = hellinger_divergence
    observation_log_likelihood = mean_rewards = log_likelihood = sample = None


class OwnEstimates(jd.models.NonlinearControl):
    def facts(self):
        return jd.models.Facts()


COEFFICIENTS = {
    "localised": lambda models: jd.localised_dec(models, 0.05, [0.05, 1]),
    "constrained": lambda models: jd.constrained_dec(models, [0.2, 1.2], 1),
    "worst constrained": lambda models: jd.constrained_dec(models, 1.2),
    "sample complexity": lambda models: jd.sample_complexity(models, 0.05, steps=0),
    "PSC": lambda models: jd.measures.psc(models, [0.05, 1]),
    "PSC with exploration": lambda models: jd.measures.psc(models, 0.05, exploration=[0, 1, 1]),
    "MLEC": lambda models: jd.measures.mlec(models, 0.1, 3),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", COEFFICIENTS)
def test_controls_other_brackets_hold_the_true_coefficient(name):
    truth, widths = COEFFICIENTS[name](TrueControl(np.arange(3))), []
    for samples in (256, 16_384):
        found = COEFFICIENTS[name](control(samples))
        assert np.all((found.lower <= truth.upper + 1e-9) & (truth.lower - 1e-9 <= found.upper))
        assert "95% confidence" in found.covers
        widths.append(np.max(found.upper - found.lower))
    assert 0 < widths[1] < widths[0] / 2


@pytest.mark.slow
def test_a_users_estimates_get_an_approximate_margin():
    given = control(16_384)
    own = OwnEstimates(**{field.name: getattr(given, field.name) for field in fields(given)})
    for name in ("constrained", "PSC"):
        truth, found = (COEFFICIENTS[name](m) for m in (TrueControl(np.arange(3)), own))
        assert np.all((found.lower <= truth.upper + 1e-9) & (truth.lower - 1e-9 <= found.upper))
        assert "about 95%" in found.covers and np.max(found.upper - found.lower) < 0.05


@pytest.mark.slow
def test_a_users_estimates_leave_in_doubt_which_models_are_within_the_radius():
    given, values = control(16_384), true_control_tables()[0]
    own = OwnEstimates(**{field.name: getattr(given, field.name) for field in fields(given)})
    gaps = values.max(axis=1, keepdims=True) - values
    # The coefficient jumps at the true distance, and the estimate lies on one side of that.
    radii = np.abs(gaps[1] - gaps[0]).max() + np.array([-1e-6, 1e-6])
    truth, found = (jd.localised_dec(m, 0.05, radii, 0) for m in (TrueControl(np.arange(3)), own))
    assert truth.lower[1] > truth.upper[0] + 0.01
    assert np.all((found.lower <= truth.upper + 1e-9) & (truth.lower - 1e-9 <= found.upper))
    assert "about 95%" in found.covers


class OwnMixtures(OwnEstimates):
    """Its divergence to a mixture is a quarter of the average, so gamma can make up for it."""

    def hellinger_divergence(self, others, weights, *, mixture):
        return super().hellinger_divergence(others, weights, mixture=False) / (4 if mixture else 1)


@pytest.mark.slow
def test_a_standard_error_is_that_of_the_game_with_the_mixture():
    given = control(256)
    own = OwnMixtures(**{field.name: getattr(given, field.name) for field in fields(given)})
    mixed, averaged = jd.dec(own, 4, "uniform", mixture=True), jd.dec(own, 1, "uniform")
    assert mixed.value == pytest.approx(averaged.value)
    assert mixed.standard_error == pytest.approx(averaged.standard_error)


@pytest.mark.slow
def test_runs_say_what_they_cover(tmp_path):
    played = {
        "finite class": jd.models.bernoulli_bandit(BANDIT),
        "listed policies": informative_detour(),
        "draws": jd.models.beta_bernoulli([1, 1], [1, 1]),
        "each context": jd.models.classification([[0.0], [1.0]], [0, 1]),
    }
    for covers, models in played.items():
        runs = jd.run(jd.learners.E2D(10), models, None, 2, 1, out=tmp_path / covers)
        assert covers in repr(runs) and jd.load(tmp_path / covers).covers == covers


@pytest.mark.slow
def test_controls_brackets_hold_the_true_dec_and_narrow_with_the_samples():
    gammas, references = np.array([0.01, 0.3, 10]), np.array([[0, 1, 0], [0.2, 0.3, 0.5]])
    truth = [[true_control_dec(gamma, weights) for weights in references] for gamma in gammas]
    widths = {}
    for samples, seed in itertools.product((256, 16_384), range(4)):
        found = jd.dec(control(samples, seed), gammas[:, None], references)
        assert np.all((found.lower - 1e-12 <= truth) & (truth <= found.upper + 1e-12))
        assert np.all((found.lower <= found.value) & (found.value <= found.upper))
        assert "95% confidence" in found.covers and not found.converged.any()
        widths[samples] = found.duality_gap
    assert np.all(widths[16_384] < widths[256] / 4) and widths[16_384][0].max() < 0.02


@pytest.mark.slow
def test_controls_worst_case_holds_the_true_one():
    gammas = np.array([0.01, 0.3, 10])
    found = jd.worst_case_dec(control(16_384), gammas, steps=0)
    grid = [np.array(shares) / 8 for shares in itertools.product(range(9), repeat=3)]
    for gamma, lower, upper, witness in zip(
        gammas, found.lower, found.upper, found.reference, strict=True
    ):
        assert lower <= true_control_dec(gamma, witness)
        assert max(true_control_dec(gamma, w) for w in grid if w.sum() == 1) <= upper < lower + 0.04


@pytest.mark.slow
def test_a_bracket_from_draws_is_not_converged_and_brings_no_warning():
    with warnings.catch_warnings(action="error"):
        found = jd.dec(jd.models.beta_bernoulli([1, 1], [1, 1]), 1, [0.5, 0.5], draws=8)
    assert (found.upper, found.converged, found.covers) == (np.inf, False, "draws")


def test_the_command_prints_what_a_bracket_covers(tmp_path):
    np.save(tmp_path / "means.npy", BANDIT)
    assert "Covers: finite class." in output_of("dec", tmp_path / "means.npy", "--gamma", 1)
    assert jd.solve_game([[2, -1], [-1, 1]]).covers == "game"
