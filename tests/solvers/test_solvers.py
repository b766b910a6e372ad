from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdec as jd
from jaxdec.core.bits import extremes, least_positive, near_argmax
from tests.support.oracles import assert_brackets, exact_bracket, game_value

ROWS, COLUMNS = 24, 8
SOLVERS = ["auto", "interior_point", "mirror_descent"]


def stiff(rng, gamma):
    means = rng.uniform(size=(ROWS, COLUMNS))
    return means.max(1, keepdims=True) - means - gamma * (means - means[0]) ** 2


def resampled(rng, rows, columns):
    small = rng.normal(size=(rows, columns))
    return small[rng.integers(rows, size=ROWS)][:, rng.integers(columns, size=COLUMNS)]


GAMES = {
    "normal": lambda rng: rng.normal(size=(ROWS, COLUMNS)),
    "ties": lambda rng: rng.integers(-1, 2, (ROWS, COLUMNS)).astype(float),
    "duplicates": lambda rng: resampled(rng, 5, 4),
    "one row": lambda rng: resampled(rng, 1, 8),
    "one column": lambda rng: resampled(rng, 8, 1),
    "rank two": lambda rng: rng.normal(size=(ROWS, 2)) @ rng.normal(size=(2, COLUMNS)),
    "constant": lambda rng: np.full((ROWS, COLUMNS), rng.normal()),
    "zero": lambda rng: np.zeros((ROWS, COLUMNS)),
    "tiny": lambda rng: 1e-10 * rng.normal(size=(ROWS, COLUMNS)),
    "huge": lambda rng: 1e10 * rng.normal(size=(ROWS, COLUMNS)),
    "gamma 1e-3": partial(stiff, gamma=1e-3),
    "gamma 100": partial(stiff, gamma=100),
    "gamma 1e6": partial(stiff, gamma=1e6),
}


def games(kind, count=8):
    rng = np.random.default_rng(0)
    return np.stack([GAMES[kind](rng) for _ in range(count)])


def assert_solved(payoffs, solution, blocks=None):
    values = np.array([game_value(payoff, blocks) for payoff in payoffs])
    scale = np.abs(payoffs).max((1, 2))
    assert_brackets(solution, values, slack=1e-9 * scale)
    allowed = np.maximum(1e-7 * np.maximum(np.minimum(1, scale), np.abs(values)), 1e-12 * scale)
    assert np.all(solution.duality_gap <= 1.001 * allowed)
    assert np.all((solution.lower <= solution.value) & (solution.value <= solution.upper))


def assert_proved(payoffs, solution, blocks=None):
    for index, payoff in enumerate(payoffs):
        lower, upper = exact_bracket(payoff, solution.p[index], solution.nu[index], blocks)
        assert float(solution.lower[index]) <= lower <= upper <= float(solution.upper[index])


@pytest.mark.slow
@pytest.mark.parametrize("kind", GAMES)
@pytest.mark.parametrize("solver", SOLVERS)
def test_solvers_agree_with_highs(solver, kind):
    payoffs = games(kind)
    solution = jd.solve_game(payoffs, solver=solver)
    assert_solved(payoffs, solution)
    assert_proved(payoffs, solution)


@pytest.mark.slow
@pytest.mark.parametrize("solver", SOLVERS)
def test_several_simplices(solver):
    payoffs, blocks = np.concatenate([games("normal", 4), games("ties", 4)]), (4, 1, 3)
    solution = jd.solve_game(payoffs, blocks, solver=solver)
    assert_solved(payoffs, solution, blocks)
    assert_proved(payoffs, solution, blocks)
    np.testing.assert_allclose(np.add.reduceat(solution.p, [0, 4, 5], axis=1), 1)


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["auto", "mirror_descent"])
def test_one_by_one(solver):
    solution = jd.solve_game([[-3.0]], solver=solver)
    assert_brackets(solution, -3, slack=0)
    assert (solution.value, solution.p.tolist(), solution.nu.tolist()) == (-3, [1], [1])


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(20_000, 12), (12, 2_000)])
def test_large_games_are_solved_on_a_working_set(shape):
    payoffs = np.random.default_rng(0).normal(size=(1, *shape))
    assert_solved(payoffs, jd.solve_game(payoffs))


@pytest.mark.slow
def test_batch_axes_are_kept():
    payoffs = games("normal")
    solution = jd.solve_game(payoffs.reshape(2, 4, ROWS, COLUMNS))
    assert solution.nu.shape == (2, 4, ROWS)
    assert isinstance(solution.value, np.ndarray)
    np.testing.assert_array_equal(solution.value.ravel(), jd.solve_game(payoffs).value)
    assert not jax.config.jax_enable_x64


@pytest.mark.slow
def test_an_unfinished_solve_warns_and_still_brackets():
    payoffs = games("normal")
    with pytest.warns(jd.ConvergenceWarning, match="8 of 8") as caught:
        solution = jd.solve_game(payoffs, solver="mirror_descent", atol=1e-9, max_steps=3)
    assert len(caught) == 1
    assert not solution.converged.any()
    assert_proved(payoffs, solution)


def test_mirror_descent_stops_on_the_gap():
    solve = partial(jd.solve_game, games("normal"), solver="mirror_descent", max_steps=10**5)
    rough, fine = solve(atol=1e-2), solve(atol=1e-6)
    assert rough.duality_gap.max() <= 1e-2
    assert fine.duality_gap.max() <= 1e-6
    assert np.all(rough.steps < fine.steps)


@pytest.mark.slow
def test_a_users_solver_is_certified():
    def uniform(game):
        return jnp.ones(game.shape[1]), jnp.ones(game.shape[0])

    assert_brackets(jd.solve_game(np.eye(3), solver=uniform), 1 / 3, slack=0)


@jax.jit
def solve_mapped(payoffs):
    return jax.vmap(jd.pure.solve_game)(payoffs)


@pytest.mark.slow
def test_float32_brackets_are_honest():
    for kind in GAMES:
        payoffs = games(kind).astype(np.float32)
        solution = jax.tree.map(np.asarray, solve_mapped(payoffs))
        assert solution.value.dtype == np.float32
        assert solution.converged.all(), kind
        assert_proved(payoffs, solution)


@pytest.mark.slow
def test_one_bad_game_does_not_spoil_its_batch():
    payoffs = games("normal").astype(np.float32)
    clean = solve_mapped(payoffs)
    payoffs[1, 2, 3], payoffs[4, 0, 0] = np.nan, np.inf
    spoilt = solve_mapped(payoffs)
    good = np.isfinite(payoffs).all((1, 2))
    np.testing.assert_array_equal(spoilt.converged, good)
    np.testing.assert_array_equal(spoilt.value[good], clean.value[good])
    assert np.all((spoilt.lower[~good] == -np.inf) & (spoilt.upper[~good] == np.inf))


@pytest.mark.slow
def test_two_simplices_warm_starts_and_gradients_in_the_pure_layer(float64):
    payoff, blocks = games("normal")[0], (5, 3)

    @jax.jit
    @partial(jax.value_and_grad, has_aux=True)
    def value(payoff, start):
        solution = jd.pure.solve_game(payoff, blocks, warm_start=start)
        return solution.value, solution

    cold = jax.eval_shape(partial(jd.pure.solve_game, blocks=blocks), payoff).warm_start
    (_, first), gradient = value(payoff, jax.tree.map(lambda s: np.zeros(s.shape, s.dtype), cold))
    assert_brackets(first, game_value(payoff, blocks))
    step = 1e-6 * games("ties")[0]
    slope = (game_value(payoff + step, blocks) - game_value(payoff - step, blocks)) / 2
    assert np.sum(gradient * step) == pytest.approx(slope, rel=1e-4)
    (_, second), _ = value(payoff + step, first.warm_start)
    assert_brackets(second, game_value(payoff + step, blocks))
    assert second.steps < first.steps


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_extremes_from_bit_patterns_match_numpy(dtype, float64):
    rng, search = np.random.default_rng(0), jax.jit(lambda v: (*extremes(v), near_argmax(v)))
    for shift in (-9, 0, 9):
        values = (shift + rng.normal(size=37)).astype(dtype) * 10.0 ** rng.integers(-20, 20)
        assert search(values) == (values.min(), values.max(), values.argmax() * (shift > -9))
    assert search(np.array([-np.inf, 2, 2, 0], dtype)) == (-np.inf, 2, 1)
    for nan in (np.nan, -np.nan):
        assert np.isnan(search(np.array([1, nan, -1, 0], dtype))[:2]).all()
    for size in (5, 37):
        positive = np.append(10.0 ** rng.uniform(-30, 30, size), np.inf).astype(dtype)
        assert least_positive(positive) == positive.min()
    assert least_positive(np.full(3, np.inf, dtype)) == np.inf
