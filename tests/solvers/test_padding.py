"""Small games are padded to shared shapes, which must change nothing that a caller sees."""

import numpy as np
import pytest

import jaxdec as jd
from jaxdec.solvers.padding import Padding
from tests.support import oracles
from tests.support.classes import bandit_means, finite_arrays, mdp_arrays, preferences
from tests.support.tiers import slow_cases

SHAPES = [(1, (1,)), (2, (7,)), (32, (8,)), (5, (3, 1)), (33, (2, 8)), (20, (9,)), (256, (32, 5))]


@pytest.mark.parametrize(("rows", "blocks"), SHAPES)
def test_padding_keeps_the_value(rows, blocks):
    payoff = np.random.default_rng(rows).normal(3, size=(rows, sum(blocks)))
    padding = Padding.of(rows, blocks)
    value = oracles.game_value(padding.padded(payoff), padding.widths)
    assert value == pytest.approx(oracles.game_value(payoff, blocks), abs=1e-9)


@pytest.mark.parametrize(("rows", "blocks"), [(257, (2,)), (2, (33,)), (2, (9, 9, 9))])
def test_a_larger_game_keeps_its_shape(rows, blocks):
    assert Padding.of(rows, blocks) is None


@pytest.mark.parametrize("size", [*SHAPES[:4], *slow_cases(*SHAPES[4:])])
def test_the_folded_strategies_prove_the_bracket(size):
    rows, blocks = size
    rng, shape = np.random.default_rng(rows), (rows, sum(blocks))
    payoffs = np.array([rng.normal(-3, size=shape), rng.integers(2, size=shape)])
    found = jd.solve_game(payoffs, blocks)
    assert found.converged.all()
    for i, payoff in enumerate(payoffs):
        lower, upper = oracles.exact_bracket(payoff, found.p[i], found.nu[i], blocks)
        assert found.lower[i] <= lower <= upper <= found.upper[i]
        start = found.warm_start
        nu = np.bincount(start.rows[i], start.weights[i], rows)
        np.testing.assert_allclose(nu, found.nu[i], atol=1e-15)


PROBLEMS = {
    "gaussian": lambda: (jd.models.gaussian_bandit(bandit_means(), 0.5), jd.goals.Regret()),
    "pac": lambda: (jd.models.bernoulli_bandit(bandit_means()), jd.goals.PAC()),
    "estimation": lambda: (jd.models.finite(*finite_arrays()), jd.goals.ModelEstimation()),
    "mdps": lambda: (jd.models.tabular_mdp(*mdp_arrays()), jd.goals.Regret()),
    "duels": lambda: (jd.models.dueling_bandit(preferences()), jd.goals.Preference()),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", PROBLEMS)
@pytest.mark.parametrize("gamma", [0.3, 30.0])
def test_a_padded_dec_matches_the_one_of_its_own_shape(name, gamma, float64):
    models, goal = PROBLEMS[name]()
    found = jd.dec(models, gamma, "uniform", goal=goal)
    plain = jd.pure.dec(models, gamma, "uniform", goal=goal)
    oracles.assert_brackets(found, plain.value)
    for field in ("p", "nu", "output"):
        assert getattr(found, field).shape == getattr(plain, field).shape
        assert getattr(found, field).sum() == pytest.approx(getattr(plain, field).sum())
    game = jd.pure.dec_game(models, gamma, "uniform", goal=goal)
    lower, upper = oracles.exact_bracket(
        np.asarray(game.matrix()), found.warm_start.x, found.nu, game.simplices.sizes
    )
    assert found.lower <= lower <= upper <= found.upper


def test_a_new_shape_compiles_no_solver(compilations):
    rng = np.random.default_rng(0)
    jd.solve_game(rng.normal(size=(5, 3)))
    jd.dec(jd.models.bernoulli_bandit(rng.uniform(size=(5, 3))), 10, 0)
    compilations.clear()
    jd.solve_game(rng.normal(size=(31, 7)), [2, 5])
    assert not compilations
    jd.dec(jd.models.bernoulli_bandit(rng.uniform(size=(23, 7))), 10, 0)
    assert len(compilations) <= 2  # the class's tables, and its matrix of payoffs
