"""Games that are never built as matrices, against those matrices in NumPy."""

import jax
import numpy as np
import pytest

import jaxdec as jd
from jaxdec.objectives.dec import Objective
from jaxdec.objectives.fast_forms import ByArm, Linear, SharedTables
from jaxdec.objectives.streamed import BestValues
from tests.objectives.test_large_classes import assert_certified_on, linear_arrays, regret_game
from tests.support import oracles
from tests.support.classes import bandit_means

RNG = np.random.default_rng(0)
THETAS, FEATURES = RNG.dirichlet(np.ones(3), 21), RNG.uniform(size=(7, 3))
MEANS, GAMMA = THETAS @ FEATURES.T, 30.0
FAST_FORMS = {
    "by arm": ByArm.of,
    "shared": lambda models, *rest: SharedTables.of(models, oracles.regrets(MEANS), *rest),
    "linear": lambda models, *rest: Linear.of(models, BestValues.of(models, reused=True), *rest),
}


@pytest.mark.parametrize(
    ("kind", "divergence", "mixture", "pac"),
    [
        *((kind, "rl", pac, pac) for kind in FAST_FORMS for pac in (False, True)),
        *(
            (kind, "hellinger", not pac, pac)
            for kind in ("by arm", "shared")
            for pac in (False, True)
        ),
    ],
)
def test_a_fast_form_gives_the_game_within_its_error(kind, divergence, mixture, pac, float64):
    rng, goal = np.random.default_rng(1), jd.goals.PAC() if pac else jd.goals.Regret()
    weights, members = rng.dirichlet(np.ones(21)), np.arange(21) % 4 > 0
    tables = np.ones((21, 7, 1)), MEANS[..., None], weights, divergence
    penalty, losses = GAMMA * oracles.finite_divergence(*tables, mixture), oracles.regrets(MEANS)
    payoff = np.hstack([-penalty, losses]) if pac else losses - penalty
    x = np.concatenate([[0.5, 0, 0, 0.2, 0, 0, 0.3], [0, 1.0, 0, 0, 0, 0, 0] if pac else []])

    @jax.jit
    def queries(models):
        fast_form = FAST_FORMS[kind](models, divergence, mixture)
        objective = Objective.of(models, goal, divergence, mixture, False).replace(
            fast_form=fast_form
        )
        game = objective.at(weights, members).game(GAMMA)
        least, most = game.extremes()
        to_first = fast_form.mean_divergence(fast_form.features(models)[0], weights)
        return game.times(x), game.matrix(), least, most, game.entry_error(-least), to_first

    found = queries(jd.pure.LinearBandit(THETAS, FEATURES))
    products, matrix, least, most, error, to_first = map(np.asarray, found)
    assert error < 1e-9 and least <= matrix.min() and matrix.max() <= most
    assert np.abs(matrix - payoff)[members].max() <= error
    assert np.abs(products - payoff @ x)[members].max() <= error
    assert products[~members].max() < products[members].min()
    np.testing.assert_allclose(to_first, oracles.finite_divergence(*tables, False)[0], atol=1e-14)


@pytest.mark.slow
def test_each_round_on_a_large_linear_class_is_certified_on_its_whole_table():
    thetas, features = linear_arrays()
    models = jd.models.linear_bandit(thetas, features)
    runs = jd.run(jd.learners.E2D(100), models, 0, 3, 1, record=["p", "posterior"])
    again = jd.dec(models, 100, runs.posterior[0])
    for index, weights in enumerate(runs.posterior[0]):
        task = runs.p[0, index], again.nu[index], runs.lower[0, index], runs.upper[0, index]
        payoff = regret_game(thetas @ features.T, 100, weights)
        assert_certified_on(payoff, *task)


def test_clipped_means_widen_a_linear_fast_forms_error(float64):
    models = jd.pure.LinearBandit(np.array([[1 + 5e-7], [0.5]]), np.array([[1.0], [0.5]]))
    fast_form = Linear.of(models, BestValues.of(models, reused=True), "rl", False)
    assert 5e-7 <= fast_form.mean_error < 5.1e-7


@pytest.mark.slow
def test_a_tiny_class_gets_the_solution_that_its_own_solver_gives():
    models, goal = jd.models.bernoulli_bandit(bandit_means()[:3]), jd.goals.PAC()
    worst = jd.worst_case_dec(models, [1, 3], goal, steps=0)
    wanted = jd.dec(models, [1, 3], worst.reference, goal)
    for name in ("lower", "upper", "p", "output", "nu"):
        np.testing.assert_allclose(getattr(worst.solution, name), getattr(wanted, name), atol=1e-9)
    shapes = (jax.tree.map(np.shape, solved.warm_start) for solved in (worst.solution, wanted))
    assert vars(next(shapes)) == vars(next(shapes))
