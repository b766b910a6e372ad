"""Every coefficient's gradient in its class, its price and its reference."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdec as jd
from tests.support.classes import bandit_means, hybrid_arrays, mdp_arrays

pytestmark = pytest.mark.usefixtures("float64")
BANDITS = jd.models.bernoulli_bandit(bandit_means())


def assert_gradients(value, point, degenerate):
    """Central differences at `point`, and finite numbers at each of `degenerate`."""
    both, rng = jax.jit(jax.value_and_grad(value, (0, 1, 2))), np.random.default_rng(0)
    point = list(map(np.asarray, point))
    for index, gradient in enumerate(both(*point)[1]):
        step = rng.normal(size=gradient.shape)
        ends = [
            both(*point[:index], point[index] + size * step, *point[index + 1 :])[0]
            for size in (1e-5, -1e-5)
        ]
        slope = float(ends[0] - ends[1]) / 2e-5
        assert float(np.sum(gradient * step)) == pytest.approx(slope, rel=1e-3, abs=1e-7)
    assert np.abs(both(*point)[1][0]).max() > 1e-4
    for arguments in degenerate:
        assert all(
            np.isfinite(leaf).all() for leaf in jax.tree.leaves(both(*map(np.asarray, arguments)))
        )


def assert_gradients_on_bandits(value):
    means, weights = bandit_means(), np.random.default_rng(0).dirichlet(np.ones(5))
    ties = [(means[[0, 0, 1, 1, 2]], 1.0, weights), (0 * means + 0.5, 1.0, np.eye(5)[0])]
    assert_gradients(value, (means, 1.0, weights), [*ties, (means.round(), 1.0, np.eye(5)[1])])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("goal", "divergence", "mixture"),
    [
        (jd.goals.Regret(), "hellinger", True),
        (jd.goals.PAC(), "hellinger", False),
        (jd.goals.ModelEstimation(), "rl", False),
        (jd.goals.Preference(), "rl", False),
    ],
    ids=["regret", "pac", "estimation", "preference"],
)
def test_each_goal_on_bandits(goal, divergence, mixture):
    def value(means, gamma, weights):
        models = jd.pure.BernoulliBandit(means)
        if isinstance(goal, jd.goals.Preference):
            models = jd.pure.DuelingBandit((1 + means[:, :, None] - means[:, None]) / 2)
        return jd.pure.dec(
            models, gamma, weights, goal, divergence, mixture, solver="pivoting"
        ).value

    assert_gradients_on_bandits(value)


@pytest.mark.slow
@pytest.mark.parametrize(
    "goal", [jd.goals.RewardFree(mdp_arrays(1)[2]), jd.goals.ModelEstimation()], ids=["free", "tv"]
)
def test_transitions(goal):
    transitions, *rest = mdp_arrays(2)
    transitions = 0.9 * transitions + 0.05
    models = goal.decision_class(jd.models.tabular_mdp(transitions, *rest)).enumerated()

    def value(moves, gamma, weights):
        moved = models.replace(transitions=moves / moves.sum(axis=-1, keepdims=True))
        return jd.pure.dec(moved, gamma, weights, goal, solver="pivoting").value

    weights = np.array([0.7, 0.2, 0.1])
    ties = [(transitions[[0, 0, 0]], 0.1, weights), (transitions.round(), 0.1, np.eye(3)[0])]
    assert_gradients(value, (transitions, 0.1, weights), ties)


@pytest.mark.slow
@pytest.mark.parametrize("optimistic", [False, True])
def test_the_model_free_coefficients(optimistic):
    build, solve = (
        (jd.pure.optimistic_dec_tables, jd.pure.optimistic_dec)
        if optimistic
        else (jd.pure.dig_dec_tables, jd.pure.dig_dec)
    )
    tables = build(BANDITS, "model", "squared")

    def value(means, eta, weights):
        return solve(tables.at(jd.pure.BernoulliBandit(means)), eta, weights, atol=1e-12).value

    assert_gradients_on_bandits(value)


@pytest.mark.parametrize("error", ["average", "squared"])
def test_tables_follow_an_mdps_parameters(error):
    first, second = (jd.models.tabular_mdp(*mdp_arrays(seed)) for seed in (0, 1))
    second = first.replace(transitions=0.99 * first.transitions + 0.01 * second.transitions)
    for build in (jd.pure.dig_dec_tables, jd.pure.optimistic_dec_tables):
        moved = build(first, "model", error).at(second.enumerated())
        rho, fresh = jnp.array([0.5, 0.3, 0.2]), build(second, "model", error)
        np.testing.assert_allclose(moved.errors.mean(rho), fresh.errors.mean(rho), atol=1e-12)
        with pytest.raises(ValueError, match="Build new tables"):
            moved.at(BANDITS)


@pytest.mark.slow
def test_the_integral_against_a_mixture_of_normal_laws():
    models = jd.models.gaussian_bandit(bandit_means(), 0.3)

    def value(means, gamma, weights):
        options = {"divergence": "hellinger", "mixture": True, "solver": "pivoting"}
        return jd.pure.dec(models.replace(means=means), gamma, weights, **options).value

    assert_gradients_on_bandits(value)


@pytest.mark.slow
def test_tables_with_full_information_follow_the_parameters():
    first, second = (jd.models.hybrid_mdp(*hybrid_arrays(seed)) for seed in (0, 1))
    second = first.replace(transitions=0.9 * first.transitions + 0.1 * second.transitions)
    old, new = (
        jd.pure.dig_dec_tables(models, error="none", divergence="full_information")
        for models in (first, second)
    )
    rho = np.full(new.reference_size, 1 / new.reference_size)
    each = old, old.at(second.enumerated()), new
    before, moved, fresh = (float(jd.pure.dig_dec(tables, 1.0, rho).value) for tables in each)
    assert moved == pytest.approx(fresh, abs=1e-7) and abs(moved - before) > 1e-5
