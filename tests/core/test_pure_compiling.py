"""The pure layer outside `jit`: it compiles once, and never replays a stale trace."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxdec as jd
from tests.support import oracles
from tests.support.classes import bandit_means, mdp_arrays

pytestmark = pytest.mark.usefixtures("float64")
FACTOR = 1.0


def bandits(seed):
    return jd.models.bernoulli_bandit(bandit_means(seed))


def mdps(seed):
    return jd.models.tabular_mdp(*mdp_arrays(seed))


CALLS = {
    "solve_game": lambda seed: jd.pure.solve_game(bandit_means(seed).tolist(), [2, 2]),
    "dec": lambda seed: jd.pure.dec(bandits(seed), 1.0 + seed, seed),
    "dec_game": lambda seed: jd.pure.dec_game(mdps(seed), 1.0 + seed, "uniform"),
    "dig_dec": lambda seed: jd.pure.dig_dec(jd.pure.dig_dec_tables(bandits(seed)), 1, [0.2] * 5),
    "optimistic_dec": lambda seed: jd.pure.optimistic_dec(
        jd.pure.optimistic_dec_tables(mdps(0)).at(mdps(seed)), 1, np.ones(3)
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CALLS)
def test_a_second_call_compiles_nothing(name, compilations):
    CALLS[name](0)
    compilations.clear()
    CALLS[name](1)
    assert not compilations


def test_new_arrays_and_a_new_gamma_do_not_trace_a_divergence_again():
    @chex.assert_max_traces(n=1)
    def divergence(models, others, weights, *, mixture):
        return models.policy_values()

    for seed, gamma in enumerate([1.0, 2.0]):
        game, means = (
            jd.pure.dec_game(bandits(seed), gamma, 0, divergence=divergence),
            bandit_means(seed),
        )
        np.testing.assert_allclose(game.matrix(), oracles.regrets(means) - gamma * means)


def constant(models, others, weights, *, mixture):
    return jnp.full(models.shape, FACTOR)


def test_a_changed_global_is_seen(monkeypatch):
    first = jd.pure.dec_game(bandits(0), 1, 0, divergence=constant).matrix()
    monkeypatch.setitem(globals(), "FACTOR", 3.0)
    second = jd.pure.dec_game(bandits(0), 1, 0, divergence=constant).matrix()
    np.testing.assert_allclose(first - second, 2)


@pytest.mark.slow
def test_a_users_solver_sees_actual_numbers():
    means, seen = bandit_means(), []

    def solver(game):
        seen.append(game.matrix())
        return jnp.ones(4), jnp.ones(5)

    jd.pure.solve_game(means, solver=solver)
    np.testing.assert_array_equal(seen, [means])


def test_any_array_like_is_taken():
    frame = pd.DataFrame(np.eye(2))
    assert jd.pure.solve_game(frame, blocks=np.array([2])).value == pytest.approx(0.5)
    wanted = jd.pure.dec_game(bandits(0), 1, np.arange(5)).matrix()
    for weights in (range(5), pd.Series(range(5))):
        np.testing.assert_allclose(jd.pure.dec_game(bandits(0), 1, weights).matrix(), wanted)


def test_a_class_in_a_callers_own_jit_still_serves_in_float64():
    models = jd.models.bernoulli_bandit(bandit_means())
    game = jax.jit(lambda gamma: jd.pure.dec_game(models, gamma, 0).matrix())
    game(1.0)
    np.testing.assert_array_equal(models.values, bandit_means())
