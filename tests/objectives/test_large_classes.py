"""Classes that are evaluated in chunks, against their whole tables in NumPy."""

import math

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdec as jd
from jaxdec.storage.fingerprint import fingerprint
from tests.support import oracles

# No chunk's length divides it.
SIZE, ARMS = 66_002, 64


def linear_arrays():
    rng = np.random.default_rng(0)
    return rng.dirichlet(np.ones(4), SIZE), rng.uniform(size=(ARMS, 4))


def logistic(parameters):
    return jax.nn.sigmoid(parameters["slope"] * jnp.sin(parameters["phase"] + jnp.arange(ARMS)))


def logistic_parameters(size):
    rng = np.random.default_rng(0)
    parameters = {"slope": rng.uniform(0, 2, size), "phase": rng.uniform(0, 6, size)}
    logits = parameters["slope"][:, None] * np.sin(parameters["phase"][:, None] + np.arange(ARMS))
    return parameters, 1 / (1 + np.exp(-logits))


def mean_square(points, weights):
    return points**2 - 2 * points * (weights @ points) + weights @ points**2


def regret_game(means, gamma, weights):
    return oracles.regrets(means) - gamma * mean_square(means, weights)


def assert_certified_on(payoff, x, nu, lower, upper, simplices=1):
    """The strategies prove the bracket on the whole game."""
    assert (payoff @ x).max() <= upper + 1e-12
    assert lower - 1e-12 <= (nu @ payoff).reshape(simplices, -1).min(axis=1).sum()
    assert upper - lower <= 1e-7 * max(1, abs(upper))


def largest_array(jaxpr):
    sizes = [math.prod(getattr(v.aval, "shape", ())) for step in jaxpr.eqns for v in step.outvars]
    return max([*sizes, *map(largest_array, jax.extend.core.subjaxprs(jaxpr))], default=0)


@pytest.mark.slow
def test_the_bracket_holds_for_the_whole_class():
    thetas, features = linear_arrays()
    means, rng = thetas @ features.T, np.random.default_rng(1)
    references = np.stack([rng.dirichlet(np.ones(SIZE)), np.eye(1, SIZE, SIZE - 1)[0]])
    found = jd.dec(jd.models.linear_bandit(thetas, features), 100, references)
    for index, weights in enumerate(references):
        task = (field[index] for field in (found.p, found.nu, found.lower, found.upper))
        assert_certified_on(regret_game(means, 100, weights), *task)


@pytest.mark.slow
def test_a_tall_game_of_two_simplices_whose_hardest_rows_come_last():
    payoff = np.random.default_rng(0).normal(size=(SIZE, 6)) * np.linspace(0, 1, SIZE)[:, None]
    payoff[-3:] += 3 * np.eye(3, 6)
    found = jd.solve_game(payoff, [3, 3])
    assert_certified_on(payoff, found.p, found.nu, found.lower, found.upper, simplices=2)


@pytest.mark.slow
@pytest.mark.parametrize("mixture", [False, True])
def test_a_streamed_pac_game_in_hellinger_distance(mixture, float64):
    parameters, means = logistic_parameters(SIZE)
    rng = np.random.default_rng(1)
    weights, nu, x = (rng.dirichlet(np.ones(size)) for size in (SIZE, SIZE, 2 * ARMS))
    nu[1000:60_000] = 0
    distance = sum(mean_square(np.sqrt(side), weights) for side in (means, 1 - means))
    if mixture:
        distance = sum((side**0.5 - (weights @ side) ** 0.5) ** 2 for side in (means, 1 - means))
    payoff = np.hstack([-3 * distance, oracles.regrets(means)])

    @jax.jit
    def queries(models):
        game = jd.pure.dec_game(models, 3, weights, jd.goals.PAC(), "hellinger", mixture)
        return (
            game.times(x),
            game.transposed_times(nu),
            game.rows(np.array([7, SIZE - 1])),
            game.extremes(),
        )

    wanted = payoff @ x, nu @ payoff, payoff[[7, -1]], (payoff.min(), payoff.max())
    for found, true in zip(
        queries(jd.pure.FunctionBandit(parameters, logistic)), wanted, strict=True
    ):
        np.testing.assert_allclose(found, true, atol=1e-12)


@pytest.mark.slow
def test_a_streamed_game_has_gradients(float64):
    thetas, features = linear_arrays()
    x, weights = np.full(ARMS, 1 / ARMS), np.eye(1, SIZE, 5)[0]

    def first_payoff(thetas, weights):
        return jd.pure.dec_game(jd.pure.LinearBandit(thetas, features), 3.0, weights).times(x)[0]

    def direct(thetas, weights):
        means, weights = thetas @ features.T, weights / weights.sum()
        return (means[0].max() - means[0] - 3 * weights @ (means - means[0]) ** 2) @ x

    found, wanted = (jax.jit(jax.grad(f, (0, 1)))(thetas, weights) for f in (first_payoff, direct))
    for computed, true in zip(found, wanted, strict=True):
        np.testing.assert_allclose(computed, true, atol=1e-10)


@pytest.mark.parametrize(
    "learner", [jd.learners.E2D(10), jd.learners.ThompsonSampling(), jd.learners.MOPS(10)], ids=type
)
def test_a_round_forms_no_table(learner):
    def one_round(thetas):
        context = learner.prepare(jd.pure.LinearBandit(thetas, linear_arrays()[1]))
        decision, state = learner.act(context, learner.init(context))
        return learner.update(context, state, decision.p.argmax(), jd.models.Feedback(None, 1.0))

    size = 10**7
    traced = jax.make_jaxpr(one_round)(jax.ShapeDtypeStruct((size, 4), np.float32))
    assert largest_array(traced.jaxpr) <= 4 * size


@pytest.mark.slow
def test_a_run_on_a_large_class():
    parameters, means = logistic_parameters(SIZE)
    models = jd.models.from_function(parameters, logistic, sigma=0.1)
    options = {"record": ["p", "posterior"], "memory": "30MB"}  # the table alone is 34 MB
    runs = jd.run(jd.learners.E2D(30), models, 5, 3, 1, **options)
    for p, weights, upper in zip(runs.p[0], runs.posterior[0], runs.upper[0], strict=True):
        assert upper - 1e-7 <= (regret_game(means, 30, weights) @ p).max() <= upper + 1e-12
    assert runs.converged.all() and np.ptp(runs.posterior[0, -1]) > 0
    np.testing.assert_allclose(runs.regret[0], (runs.p[0] @ oracles.regrets(means)[5]).cumsum())


@pytest.mark.slow
def test_thompson_sampling_on_a_large_class():
    thetas, features = linear_arrays()
    agent = jd.Agent(jd.learners.ThompsonSampling(), jd.models.linear_bandit(thetas, features))
    likelihood = thetas @ features[agent.act()]
    agent.observe(reward=1)
    np.testing.assert_allclose(agent.posterior, likelihood / likelihood.sum())
    best = (thetas @ features.T).argmax(axis=1)
    np.testing.assert_allclose(agent.decision.p, np.bincount(best, agent.posterior, ARMS))


def test_a_sparse_reference_on_many_mdps_forms_no_table_of_pairs():
    size, policies = 10_000, np.full((16, 20, 6, 2), 0.5)
    shapes = (size, 19, 6, 2, 6), (size, 6), (size, 20, 6, 2), (size,)

    def dec(*arrays):
        return jd.pure.dec(jd.pure.TabularMDP(*arrays[:3], policies), 1.0, arrays[3]).upper

    traced = jax.make_jaxpr(dec)(*(jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes))
    assert largest_array(traced.jaxpr) <= math.prod(shapes[0])


@pytest.mark.slow
def test_many_mdps_in_chunks_match_the_same_in_two_halves(float64):
    rng = np.random.default_rng(0)
    moves, rewards = rng.dirichlet(np.ones(8), (601, 2, 8, 4)), rng.uniform(0, 0.3, (601, 3, 8, 4))
    models = jd.models.tabular_mdp(moves, np.eye(8)[0], rewards, np.full((1, 3, 8, 4), 0.25))
    weights = np.eye(601)[[3, 600]].mean(axis=0)
    divergence = jax.jit(lambda part: part.rl_divergence(models, weights, mixture=False))
    halves = [divergence(models.take(np.arange(301) + first)) for first in (0, 300)]
    np.testing.assert_allclose(divergence(models), np.vstack([halves[0][:300], halves[1]]))


@pytest.mark.slow
def test_a_small_class_from_a_function_is_its_table():
    means = np.random.default_rng(0).uniform(0.1, 0.9, (5, 4))
    models = jd.models.from_function(np.arange(5), lambda row: jnp.asarray(means)[row])
    np.testing.assert_array_equal(models.values, means)
    oracles.assert_brackets(jd.dec(models, 10, 0), oracles.bandit_dec(means, 10, np.eye(5)[0]))


@pytest.mark.slow
def test_a_class_keeps_what_its_function_read_when_it_was_built():
    means, scales = np.random.default_rng(0).uniform(0.1, 0.9, (5, 4)), np.ones(4, np.float32)

    def scaled(row):
        return row * scales

    whole = jd.models.from_function(means, scaled)
    scales = scales / 4
    quarter = jd.models.from_function(means, scaled)
    np.testing.assert_array_equal([whole.values, 4 * quarter.values], [means, means])
    assert fingerprint(whole) != fingerprint(quarter)
    assert fingerprint(whole) == fingerprint(jd.models.from_function(means, lambda row: row))
    assert jax.jit(type(quarter).policy_values)(quarter).dtype == np.float32


MISTAKES = {
    r"less than float64": ([[0.1]], jax.jit(lambda x: jnp.sin(x.astype("float32")).astype(float))),
    r"gives 1.5 for arm 1 of model 2": ([[0.1], [0.2], [0.75]], lambda x: jnp.append(x, 2 * x)),
    r"gives nan for arm 0 of model 0": ([[-1.0]], jnp.sqrt),
    r"returned shape \(\)": ([[0.1, 0.2]], jnp.sum),
    r"cannot be traced": ([[0.1, 0.2]], np.sqrt),
    r"lengths \[1, 2\]": (([0.1], [0.1, 0.2]), jnp.stack),
    r"parameters\['a'\]\[1\] is inf": ({"a": [0, np.inf]}, jnp.stack),
    r"parameters come first": (jnp.sqrt, [[0.1]]),
}


@pytest.mark.slow
@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_in_from_function_is_named(message):
    with pytest.raises((ValueError, TypeError), match=message):
        jd.models.from_function(*MISTAKES[message])
