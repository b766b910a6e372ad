"""The constrained DEC, against its closed form and against enumeration with HiGHS."""

import itertools

import numpy as np
import pytest
import scipy.optimize

import jaxdec as jd
from tests.support.classes import mdp_arrays
from tests.support.oracles import game_value, hellinger, regrets
from tests.support.tiers import slow_cases

GOALS = {"regret": jd.goals.Regret(), "pac": jd.goals.PAC()}
ARMS = 3


def coins(means):
    return np.stack([means, 1 - means], axis=-1)


def tables(laws, values, weights, goal):
    """The gaps and the squared distances, with a row for the reference under regret."""
    distances = hellinger(laws, np.tensordot(weights, laws, 1))
    if goal == "pac":
        return regrets(values), distances
    return regrets(np.vstack([values, weights @ values])), np.pad(distances, ((0, 1), (0, 0)))


def enumerated(gaps, distances, radius, goal):
    """The least, over all sets of models to rule out, of a linear program's value."""
    policies, best = gaps.shape[1], np.inf
    (movable,) = np.nonzero(distances.max(axis=1) > radius**2)
    for count in range(len(movable) + 1):
        for out in map(list, itertools.combinations(movable, count)):
            if out and -game_value(-distances[out]) <= radius**2:
                continue
            kept = np.vstack([np.delete(gaps, out, axis=0), np.zeros(policies)])
            if goal == "pac":
                best = min(best, game_value(kept))
                continue
            result = scipy.optimize.linprog(
                np.eye(policies + 1)[-1],
                np.block(
                    [[kept, -np.ones((len(kept), 1))], [-distances[out], np.zeros((count, 1))]]
                ),
                np.append(np.zeros(len(kept)), np.full(count, -(radius**2))),
                [[1] * policies + [0]],
                [1],
            )
            best = min(best, result.fun)
    return best


def attained(found, gaps, distances, radii):
    """The definition's value at the returned strategies."""
    near = found.p @ distances.T <= np.square(radii)[:, None]
    return np.where(near, found.output @ gaps.T, 0).max(axis=1)


@pytest.mark.slow
@pytest.mark.parametrize("arms", [ARMS, pytest.param(40, marks=pytest.mark.slow)])
def test_one_raised_arm_has_a_closed_form(arms):
    models = jd.models.bernoulli_bandit(0.5 + 0.2 * np.eye(arms + 1, arms, -1))
    jump = np.sqrt((2 - np.sqrt(1.4) - np.sqrt(0.6)) / arms)
    shares = np.array([0.1, 1 - 1e-6, 1 + 1e-6, 3, 1e6])
    found, value = jd.constrained_dec(models, jump * shares, 0), 0.2 * (1 - 1 / arms) * (shares > 1)
    assert found.converged.all() and np.all((found.lower <= value) & (value <= found.upper))
    at_jump = jd.constrained_dec(models, jump, 0, max_nodes=64)
    assert at_jump.lower == 0 and at_jump.upper >= value[-1] and not at_jump.converged


@pytest.mark.slow
def test_an_infimum_that_no_strategy_attains():
    """The second model is ruled out only if the costly arm has strictly more than a quarter."""
    models = jd.models.bernoulli_bandit([[0.5, 0.4, 0], [0.5, 0.9, 0]])
    distance = hellinger(coins(np.array(0.4)), coins(np.array(0.9)))
    found = jd.constrained_dec(models, np.sqrt(distance / 4), 0)
    assert found.converged and found.lower <= 0.025 < found.upper and found.p[1] > 0.25


@pytest.mark.slow
@pytest.mark.parametrize("goal", GOALS)
@pytest.mark.parametrize(
    ("size", "seed"),
    [(5, 0), (5, 1), *(pytest.param(10, seed, marks=pytest.mark.slow) for seed in range(2))],
)
def test_matches_enumeration(size, seed, goal):
    rng = np.random.default_rng(seed)
    means, radii = rng.uniform(0.2, 0.8, (size, ARMS)), np.array([0.25, 0.12, 0.18, 0.4])
    weights = rng.dirichlet(np.ones(size)) if seed % 2 else np.eye(size)[0]
    gaps, distances = tables(coins(means), means, weights, goal)
    exact = np.array([enumerated(gaps, distances, radius, goal) for radius in radii])
    models = jd.models.bernoulli_bandit(means)
    found = jd.constrained_dec(models, radii, weights, GOALS[goal])
    assert found.converged.all() and exact.max() > 0
    for bracket in found, jd.constrained_dec(models, radii, weights, GOALS[goal], max_nodes=1):
        assert np.all((bracket.lower - 1e-9 <= exact) & (exact <= bracket.upper + 1e-9))
        assert np.all(attained(bracket, gaps, distances, radii) <= bracket.upper)


@pytest.mark.slow
@pytest.mark.parametrize("reference", [np.eye(3)[1], np.array([0.2, 0.5, 0.3])])
def test_mdps_match_enumeration(reference):
    models, radii = jd.models.tabular_mdp(*mdp_arrays()), [0.3, 0.6, 0.9]
    gaps, distances = tables(models.observation_laws(), models.values, reference, "regret")
    exact = [enumerated(gaps, distances, radius, "regret") for radius in radii]
    found = jd.constrained_dec(models, radii, reference)
    np.testing.assert_allclose([found.lower, found.upper], [exact, exact], atol=2e-7)


@pytest.mark.slow
def test_a_large_class_is_below_the_offset_bound():
    means = np.random.default_rng(0).uniform(0.2, 0.8, (100, ARMS))
    radii, weights = np.array([0.05, 0.1, 0.2]), np.full(100, 0.01)
    found = jd.constrained_dec(jd.models.bernoulli_bandit(means), radii, "uniform")
    gaps, distances = tables(coins(means), means, weights, "regret")
    gammas = np.geomspace(0.1, 1000, 20)
    offsets = np.array([max(game_value(gaps - gamma * distances), 0) for gamma in gammas])
    assert np.all(found.upper <= (offsets + gammas * radii[:, None] ** 2).min(axis=1))
    assert found.converged.all() and np.all(attained(found, gaps, distances, radii) <= found.upper)


@pytest.mark.parametrize("goal", GOALS)
@pytest.mark.parametrize("size", [2, *slow_cases(3, 10)])
def test_the_worst_case_is_above_every_reference(size, goal):
    rng = np.random.default_rng(size)
    means = 0.4 + 0.2 * np.eye(ARMS)[np.arange(size) % ARMS] + rng.uniform(-0.1, 0.1, (size, ARMS))
    models, radii = jd.models.bernoulli_bandit(means), np.array([0.05, 0.12, 0.5])
    worst = jd.constrained_dec(models, radii, goal=GOALS[goal])
    references = rng.dirichlet(np.full(size, 0.5), (12, 1))
    sampled = jd.constrained_dec(models, radii, references, GOALS[goal])
    assert sampled.lower.shape == (12, 3) and np.all(sampled.lower <= worst.upper)
    witnessed = jd.constrained_dec(models, radii, worst.reference, GOALS[goal])
    assert np.all(worst.lower <= witnessed.upper) and worst.lower[-1] > 0
    assert worst.converged.all() or size > 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"epsilon": 0}, "epsilon is 0, but must be positive"),
        ({"epsilon": [1, 1e-12]}, r"epsilon\[1\].*at least 1e-9"),
        ({"epsilon": [1, 2, 3], "reference": np.eye(2)}, "do not broadcast"),
        ({"epsilon": 1, "reference": 2}, "reference is 2"),
        ({"epsilon": 1, "max_nodes": 0}, "max_nodes is 0"),
        ({"epsilon": 1, "goal": jd.goals.ModelEstimation()}, "only regret and PAC"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        jd.constrained_dec(jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]]), **arguments)
