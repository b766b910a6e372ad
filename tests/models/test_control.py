"""Nonlinear control, against the closed forms of linear-Gaussian systems."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
import scipy.stats

import jaxdec as jd
from tests.support import oracles

HORIZON, START, COVARIANCE = 3, np.array([1.0, -0.5]), np.array([[0.3, 0.1], [0.1, 0.2]])
RNG = np.random.default_rng(0)
MATRICES, GAINS = RNG.normal(size=(3, 2, 2)) / 2, RNG.normal(size=(2, 2, 2)) / 2
WEIGHTS = np.array([0.5, 0.2, 0.3])


def linear(matrix, state, action):
    return matrix @ state + action


def nearness(state, action):
    return jnp.exp(-state @ state)


def control(seed=0, **changes):
    given = {"parameters": MATRICES, "dynamics": linear, "reward": nearness, "policies": GAINS}
    given |= {"initial": START, "covariance": COVARIANCE, "horizon": HORIZON}
    return jd.models.nonlinear_control(**given | changes, seed=seed)


def law(model, policy):
    """Of the second and third states, end to end."""
    closed = MATRICES[model] + GAINS[policy]
    mixing = np.block([[np.eye(2), np.zeros((2, 2))], [closed, np.eye(2)]])
    mean = np.append(closed @ START, closed @ closed @ START)
    return scipy.stats.multivariate_normal(mean, mixing @ np.kron(np.eye(2), COVARIANCE) @ mixing.T)


def value(model, policy, target=0):
    normal, total = law(model, policy), np.exp(-(START - target) @ (START - target))
    for step in (slice(0, 2), slice(2, 4)):
        widened = np.eye(2) + 2 * normal.cov[step, step]
        miss = normal.mean[step] - target
        total += np.exp(-miss @ np.linalg.solve(widened, miss)) / np.linalg.det(widened) ** 0.5
    return total / HORIZON


def hellinger(first, second):
    middle, apart = (first.cov + second.cov) / 2, first.mean - second.mean
    scale = np.linalg.det(first.cov @ second.cov) ** 0.25 / np.linalg.det(middle) ** 0.5
    return 2 - 2 * scale * np.exp(-apart @ np.linalg.solve(middle, apart) / 8)


VALUES = np.reshape([value(*index) for index in np.ndindex(3, 2)], (3, 2))
DISTANCES = np.reshape(
    [
        sum(w * hellinger(law(n, k), law(m, k)) for m, w in enumerate(WEIGHTS))
        for n, k in np.ndindex(3, 2)
    ],
    (3, 2),
)


@pytest.mark.slow
def test_estimates_lie_within_their_standard_errors_of_the_closed_forms():
    models = control()
    for found, wanted in (
        (models.value_estimates(), VALUES),
        (models.divergence_estimates(WEIGHTS), DISTANCES),
    ):
        assert np.all(np.abs(found.mean - wanted) < 4 * found.standard_error)
        assert found.standard_error.max() < 0.02
    np.testing.assert_allclose(models.values, models.value_estimates().mean)
    listed = control(policies=[lambda state, step, gain=gain: gain @ state for gain in GAINS])
    np.testing.assert_allclose(listed.values, models.values)


@pytest.mark.slow
def test_a_decs_standard_error_is_its_spread_over_draws_and_its_bracket_holds_the_truth():
    wanted = oracles.game_value(oracles.regrets(VALUES) - DISTANCES)
    found = [jd.dec(control(seed), 1, WEIGHTS) for seed in range(40)]
    scores = [(solution.value - wanted) / solution.standard_error for solution in found]
    assert 0.7 < np.sqrt(np.mean(np.square(scores))) < 1.4
    assert all(solution.lower <= wanted <= solution.upper for solution in found)


def test_samples_likelihoods_and_total_variation(float64):
    models, true = control(), law(1, 0)
    noise = np.random.default_rng(1).normal(size=(20_000, HORIZON, 2))
    states = np.asarray(jax.jit(jax.vmap(models.sample, (None, None, 0)))(1, 0, noise).observation)
    later = states[:, 1:].reshape(-1, 4)
    np.testing.assert_allclose(later.mean(axis=0), true.mean, atol=0.02)
    np.testing.assert_allclose(np.cov(later.T), true.cov, atol=0.02)
    found = jax.jit(models.observation_log_likelihood)(0, states[0])
    np.testing.assert_allclose(found, [law(n, 0).logpdf(later[0]) for n in range(3)])
    variation = np.maximum(1 - law(2, 0).pdf(later) / true.pdf(later), 0).mean()
    assert jax.jit(type(models).l1_divergence)(models, models)[1, 2, 0] == pytest.approx(
        variation, abs=0.04
    )


@pytest.mark.slow
def test_a_run_learns_and_says_that_it_rests_on_estimates(tmp_path):
    models, truth = control(), control(parameters=MATRICES[2:] + 0.01)
    runs = jd.run(jd.learners.E2D(1), models, truth, 100, 2, record=["posterior"], out=tmp_path)
    assert runs.posterior[:, -1, 2].min() > 0.99 and runs.played[0, -1] == VALUES[2].argmax()
    assert jd.load(tmp_path).value_standard_error == models.value_estimates().standard_error.max()
    with pytest.raises(ValueError, match="Monte Carlo"):
        runs.regret_bound()


def near_target(target, state, action):
    return jnp.exp(-(state - target) @ (state - target))


@pytest.mark.slow
def test_reward_free_losses_match_the_closed_forms(float64):
    targets, models = np.array([[0, 0], [1.0, -1]]), control()
    goal = jd.goals.RewardFree(targets, reward=near_target)
    values = [[[value(n, k, target) for k in range(2)] for target in targets] for n in range(3)]
    found = jax.jit(type(goal).losses)(goal, models, goal.decision_class(models))
    np.testing.assert_allclose(found, np.max(values, -1, keepdims=True) - values, atol=0.02)


def later_first_coordinate(first, second):
    return jax.scipy.special.ndtr(first.states[-1, 0] - second.states[-1, 0])


@pytest.mark.slow
def test_duels_match_the_closed_forms(float64):
    duels = jd.goals.Preference(later_first_coordinate).decision_class(control())
    means, variances = np.moveaxis(
        [[(law(n, k).mean[2], law(n, k).cov[2, 2]) for k in range(2)] for n in range(3)], -1, 0
    )
    spread = np.sqrt(1 + variances[:, :, None] + variances[:, None])
    wanted = scipy.special.ndtr((means[:, :, None] - means[:, None]) / spread)
    np.testing.assert_allclose(jax.jit(type(duels).win_rates)(duels), wanted, atol=0.02)

    # The verdicts that are played follow those chances, and have the likelihood of their parts.
    noise = jax.vmap(duels.draw_noise)(jax.random.split(jax.random.key(0), 8000))
    shown = jax.jit(jax.vmap(duels.sample, (None, None, 0)))(2, 1, noise).observation
    assert shown[2].mean() == pytest.approx(wanted[2, 0, 1], abs=0.02)
    first, second, verdict = (np.asarray(part[0]) for part in shown)
    chance = scipy.special.ndtr((2 * verdict - 1) * (first[-1, 0] - second[-1, 0]))
    logs = [
        law(n, 0).logpdf(first[1:].ravel()) + law(n, 1).logpdf(second[1:].ravel()) for n in range(3)
    ]
    found = jax.jit(duels.observation_log_likelihood)(1, (first, second, verdict))
    np.testing.assert_allclose(found, logs + np.log(chance))


@pytest.mark.slow
def test_reward_free_exploration_plans_for_an_outside_truth(tmp_path):
    targets, truth = np.array([[0, 0], [1.0, -1]]), control(parameters=MATRICES[2:] + 0.01)
    learner = jd.learners.E2D(1, goal=jd.goals.RewardFree(targets, reward=near_target))
    jd.run(learner, control(), truth, 100, 2, out=tmp_path)
    for target in targets:
        best = np.argmax([value(2, k, target) for k in range(2)])
        assert jd.load(tmp_path).plan(target)[:, best].min() > 0.9


@pytest.mark.slow
def test_an_agent_and_a_run_learn_from_preferences():
    learner = jd.learners.E2D(1, goal=jd.goals.Preference("linear"))
    truth = control(parameters=MATRICES[2:] + 0.01)
    runs = jd.run(learner, control(), truth, 100, 2, record=["posterior"])
    assert runs.posterior[:, -1, 2].min() > 0.99
    assert runs.played[0, -1] == 3 * VALUES[2].argmax()
    agent = jd.Agent(learner, control())
    pair = divmod(agent.act(), 2)
    sides = [np.vstack([START, law(2, k).mean.reshape(2, 2)]) for k in pair]
    with pytest.raises(ValueError, match=r"observation\[1\]\[0\]"):
        agent.observe(observation=(sides[0], sides[1] + 1, 1))
    agent.observe(observation=(*sides, 1))
    assert agent.posterior.argmax() == 2


GOAL_MISTAKES = {
    "Pass reward=": lambda: jd.goals.RewardFree([0.0]),
    "must be a JAX function": lambda: jd.goals.RewardFree([0.0], reward=1),
    "rescale is only": lambda: jd.goals.RewardFree([0.0], reward=near_target, rescale=True),
    "must return one number": lambda: jd.goals.RewardFree([0.0], reward=lambda r, s, a: s),
    r"for reward_class\[1\]": lambda: jd.goals.RewardFree([1, 2], reward=lambda r, s, a: r),
    "must sum to one": lambda: jd.goals.Preference(lambda first, second: first.rewards[0]),
}


@pytest.mark.parametrize("message", GOAL_MISTAKES)
def test_a_mistake_in_a_goal_is_named(message):
    with pytest.raises(ValueError, match=message):
        jd.dec(control(), 1, 0, GOAL_MISTAKES[message]())


def test_a_reward_function_is_only_for_control():
    with pytest.raises(ValueError, match="only for nonlinear control"):
        jd.dec(jd.models.deep_sea(2, size=2), 1, 0, jd.goals.RewardFree([0.0], reward=near_target))


@pytest.mark.slow
def test_actions_may_index():
    pushes = jnp.array([[1.0, 0], [0, 0]])
    rules = [lambda state, step: 0, lambda state, step: 1]
    models = control(dynamics=lambda matrix, state, action: pushes[action], policies=rules)
    assert np.all(models.values[:, 0] < models.values[:, 1])


MISTAKES = {
    r"reward leaves \[0, 1\], in model 0": {"reward": lambda state, action: state @ state},
    "not finite": {"dynamics": lambda matrix, state, action: jnp.sqrt(state + 1) - 1},
    "returned shapes": {"dynamics": lambda matrix, state, action: state[:1]},
    "cannot be traced": {"dynamics": lambda matrix, state, action: np.sin(state)},
    "positive definite": {"covariance": [1, 0]},
}


@pytest.mark.slow
@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    with pytest.raises((ValueError, TypeError), match=message):
        control(**MISTAKES[message])


@pytest.mark.slow
def test_an_agent_weighs_the_models_by_the_density_of_the_states():
    agent = jd.Agent(jd.learners.ThompsonSampling(), control())
    states = np.array([START, [0.3, 0.1], [-0.2, 0.4]])
    with pytest.raises(ValueError, match="follows from the states"):
        agent.observe(states, 0.5, policy=1)
    agent.observe(states, policy=1)
    densities = np.array([law(model, 1).pdf(states[1:].ravel()) for model in range(3)])
    np.testing.assert_allclose(agent.posterior, densities / densities.sum())
