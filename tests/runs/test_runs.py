import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdec as jd
from jaxdec.learners import E2D, ThompsonSampling, Uniform
from tests.support import oracles
from tests.support.classes import bandit_means, finite_arrays

MEANS = bandit_means()
MODELS = jd.models.bernoulli_bandit(MEANS)
EVERYTHING = ("p", "posterior")


def run(learner, truth=None, rounds=200, seeds=8, models=MODELS, **options):
    return jd.run(learner, models, truth, rounds, seeds, record=EVERYTHING, **options)


@pytest.mark.slow
def test_every_round_obeys_the_regret_decomposition():
    gammas = np.array([0.1, 10, 1e4])
    runs = run(E2D(gammas))
    assert runs.regret.shape == (3, 8, 200)
    assert runs.converged.all()
    truths = MEANS[runs.truth]
    regret = np.einsum("gstk,sk->gst", runs.p, oracles.regrets(truths))
    squares = (truths[:, None] - MEANS) ** 2
    error = np.einsum("gstk,gstn,snk->gst", runs.p, runs.posterior, squares)
    np.testing.assert_allclose(runs.regret, regret.cumsum(-1), atol=1e-10)
    np.testing.assert_allclose(runs.estimation_error, error, atol=1e-14)
    assert np.all(regret <= runs.upper + gammas[:, None, None] * error + 1e-12)
    for t in (0, 1, 17, 199):
        value = oracles.bandit_dec(MEANS, 10, runs.posterior[1, 3, t])
        assert runs.lower[1, 3, t] - 1e-9 <= value <= runs.upper[1, 3, t] + 1e-9
    assert np.all(np.take_along_axis(runs.p, runs.played[..., None], -1) > 0)
    np.testing.assert_allclose(runs.output, runs.p.mean(-2), atol=1e-12)
    np.testing.assert_allclose(runs.suboptimality, runs.regret / runs.rounds, atol=1e-12)


@pytest.mark.slow
def test_the_bound_holds_where_uniform_play_breaks_it():
    runs = run(E2D(10), rounds=5000)
    blind = jd.run(Uniform(), MODELS, None, 5000, 8)
    np.testing.assert_array_equal(runs.truth, blind.truth)
    np.testing.assert_allclose(
        blind.regret[:, -1], 5000 * oracles.regrets(MEANS[runs.truth]).mean(1)
    )
    bound = runs.regret_bound(0.05)
    assert np.all(runs.regret <= bound)
    assert np.all(blind.regret[:, -1] > bound[:, -1])


def test_the_bound_follows_the_prior_and_the_rates():
    prior = np.array([0.5, 0.2, 0.1, 0.1, 0.1])
    runs = run(E2D(7), truth=1, prior=prior)
    np.testing.assert_allclose(runs.posterior[:, 0], np.tile(prior, (8, 1)))
    constant = 2 / ((1 - 2 / 3) * (1 - np.exp(-1)))
    term = 7 * constant * np.log(1 / (0.2 * 0.01))
    assert constant < 10
    np.testing.assert_allclose(runs.regret_bound(0.01), runs.upper.cumsum(-1) + term)


@pytest.mark.slow
def test_the_bound_names_the_hypothesis_that_fails():
    fast = E2D(10, estimator=jd.estimators.TemperedAggregation(eta_r=2))
    failures = {
        r"2 eta_p \+ 2 sigma": run(fast),
        "weight on the truth": run(E2D(10), truth=0, prior=[0, 1, 0, 0, 0]),
        "the learner is ThompsonSampling": run(ThompsonSampling()),
    }
    for message, runs in failures.items():
        with pytest.raises(ValueError, match=message):
            runs.regret_bound()
    with pytest.raises(ValueError, match="needs Tempered Aggregation"):
        E2D(1, estimator=jd.estimators.Vovk()).estimation_price(MODELS)
    with pytest.raises(ValueError, match=r"sigma\^2 = 4"):
        E2D(1).estimation_price(jd.models.gaussian_bandit(MEANS, 2))


def assert_same_seed(among, index, alone):
    for field in ("truth", "played", "regret", "lower", "upper", "p", "posterior", "output"):
        np.testing.assert_array_equal(getattr(among, field)[index], getattr(alone, field)[0])


def test_a_seed_is_the_same_alone_and_among_others():
    among = run(E2D(10), seeds=40)
    assert_same_seed(among, 21, run(E2D(10), seeds=[21]))
    shorter = run(E2D([1, 10]), seeds=[39, 5], rounds=33)
    np.testing.assert_array_equal(shorter.regret[1], among.regret[[39, 5], :33])
    assert len({tuple(row) for row in among.posterior[:, -1]}) == 40


@pytest.mark.slow
def test_a_degenerate_class_is_certified_and_reproducible():
    models = jd.models.revealing_bandit(5)
    runs = run(E2D([3, 30, 100, 1e4]), models=models, seeds=4)
    assert runs.converged.all()
    among = run(E2D(30), models=models, seeds=3)
    assert_same_seed(among, 2, run(E2D(30), models=models, seeds=[2]))
    assert (among.played >= 32).any()


def test_new_numbers_do_not_recompile(compilations):
    run(E2D(10))
    compilations.clear()
    run(E2D(3.5), 2, 50, [9, 7, 1], jd.models.bernoulli_bandit(bandit_means(1)), prior=np.eye(5)[2])
    assert not compilations


def test_recording_every_kth_round():
    every, some = run(E2D(10)), run(E2D(10), record_every=64)
    assert some.rounds.tolist() == [64, 128, 192, 200]
    np.testing.assert_array_equal(some.regret, every.regret[:, some.rounds - 1])
    np.testing.assert_array_equal(some.duality_gap[:, 1], every.duality_gap[:, 64:128].max(1))
    np.testing.assert_array_equal(some.regret_bound(), every.regret_bound()[:, some.rounds - 1])


@pytest.mark.slow
def test_thompson_sampling_plays_the_posteriors_best_arms():
    runs = run(ThompsonSampling(), truth=[0, 1, 2, 3] * 2, rounds=1000)
    np.testing.assert_allclose(runs.p, runs.posterior @ np.eye(4)[MEANS.argmax(1)], atol=1e-12)
    played = MEANS[:, runs.played[0, 0]]
    candidates = np.array([played / played.sum(), (1 - played) / (1 - played).sum()])
    assert np.abs(candidates - runs.posterior[0, 1]).max(1).min() < 1e-12
    assert runs.regret[:, -1].mean() < 20
    assert runs.upper is None


@pytest.mark.slow
def test_a_truth_outside_the_class():
    truth = np.array([[0.2, 0.3, 0.95, 0.1]])
    runs = run(E2D(10), jd.models.bernoulli_bandit(truth))
    np.testing.assert_allclose(runs.regret, (runs.p @ oracles.regrets(truth)[0]).cumsum(-1))
    assert runs.truth is None
    with pytest.raises(ValueError, match="realizability"):
        runs.regret_bound()


@pytest.mark.slow
def test_an_impossible_observation_stops_that_seed_alone():
    probs, rewards = finite_arrays()
    probs[..., 3] = 0
    probs /= probs.sum(-1, keepdims=True)
    truth = jd.models.finite(0.99 * probs[:1] + 0.01 * np.eye(4)[3], rewards[:1])
    with pytest.warns(jd.RuledOutWarning, match="of 16 runs stopped"):
        runs = run(ThompsonSampling(), truth, 70, 16, jd.models.finite(probs, rewards))
    assert 0 < np.sum(runs.failed_at >= 0) < 16
    stopped = (runs.failed_at[:, None] >= 0) & (runs.rounds > runs.failed_at[:, None])
    np.testing.assert_array_equal(np.isnan(runs.regret), stopped)
    np.testing.assert_array_equal(runs.played == -1, stopped)


class Switching(jd.Environment):
    means: jax.Array
    switch: int

    def init(self, key):
        return jnp.int32(0)

    def values(self, state):
        return self.means[(state >= self.switch).astype(int)]

    def step(self, state, policy, key):
        reward = jax.random.bernoulli(key, self.values(state)[policy]).astype(float)
        return state + 1, jd.models.Feedback(None, reward)


@pytest.mark.slow
def test_a_stateful_environment_is_scored_in_hindsight():
    runs = run(E2D(10), Switching(MEANS[:2], 50))
    values = MEANS[(np.arange(200) >= 50).astype(int)]
    earned = np.einsum("stk,tk->st", runs.p, values).cumsum(1)
    np.testing.assert_allclose(runs.regret, values.cumsum(0).max(1) - earned, atol=1e-10)


@pytest.mark.slow
def test_a_learner_and_an_environment_inside_the_users_own_scan():
    learner, environment = E2D(10.0), Switching(jnp.float32(MEANS[:2]), 0)

    @jax.jit
    def play(means, key):
        context = learner.prepare(jd.pure.BernoulliBandit(means))

        def step(carry, key):
            decision, state = learner.act(context, carry[0])
            for_policy, for_step = jax.random.split(key)
            policy = jax.random.choice(for_policy, 4, p=decision.p)
            time, feedback = environment.step(carry[1], policy, for_step)
            return (learner.update(context, state, policy, feedback), time), decision.converged

        start = learner.init(context), environment.init(key)
        (state, time), converged = jax.lax.scan(step, start, jax.random.split(key, 2000))
        return learner.posterior(state), time, converged

    posterior, time, converged = play(np.float32(MEANS), jax.random.key(0))
    assert (posterior.dtype, time, posterior.argmax()) == (np.float32, 2000, 1)
    assert converged.all()


def test_the_data_frame_has_a_row_for_each_round():
    models = MODELS.named(policy_names=["a", "b", "=c", "007"])
    runs = run(E2D([1, 10]), models=models, rounds=5, seeds=[4, 2])
    frame = runs.to_frame()
    row = frame.query("gamma == 10 and seed == 2 and round == 3").squeeze()
    assert len(frame) == 20
    assert (row.regret, row.truth) == (runs.regret[1, 1, 2], runs.truth[1])
    assert row.policy == models.policy_names[runs.played[1, 1, 2]]


def test_the_progress_bar(capsys):
    run(E2D(10), progress=True)
    assert "E2D" in capsys.readouterr().err
