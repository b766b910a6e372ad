"""The test's false alarms, its power, and what runs and agents say of it."""

import warnings
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdec as jd
from jaxdec import models as M
from jaxdec.core.resources import Resources
from jaxdec.learners import UCB, ThompsonSampling, Uniform
from jaxdec.models.misfit.base import FiniteTest
from jaxdec.results.misfit import warn_if_rejected
from jaxdec.runs import job as jobs
from jaxdec.runs.player import Player
from tests.models.misfit.test_free_models import StandardNormal
from tests.samples import catalogue, own_parts

MODELS = M.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])
OUTSIDER, INSIDER = M.bernoulli_bandit([[0.95, 1.0]]), M.bernoulli_bandit([[0.4, 0.6]])

pytestmark = pytest.mark.filterwarnings("error::jaxdec.MisfitWarning")


def rejections(*arguments, **options):
    with pytest.warns(jd.MisfitWarning) as caught:
        runs = jd.run(*arguments, **options)
    assert len(caught) == 1
    return runs.misfit_at


@pytest.mark.slow
def test_a_run_catches_a_truth_outside_the_class():
    with pytest.warns(jd.MisfitWarning) as caught:
        runs = jd.run(ThompsonSampling(), MODELS, OUTSIDER, 300, 50)
    (warning,), first = caught, runs.misfit_at.min()
    assert runs.misfit_at.shape == (50,) and first > 0 and np.median(runs.misfit_at) < 70
    assert warning.filename == __file__
    assert "50 of 50 seeds" in str(warning.message)
    assert f"seed {runs.misfit_at.argmin()} did first, at round {first}." in str(warning.message)


@pytest.mark.slow
def test_an_agent_catches_it_and_warns_once():
    agent, rng = jd.Agent(ThompsonSampling(), MODELS), np.random.default_rng(0)
    assert agent.misfit_at == -1
    with pytest.warns(jd.MisfitWarning) as caught:
        for _ in range(200):
            agent.observe(reward=rng.random() < [0.95, 1.0][agent.act()])
    (warning,) = caught
    assert 0 < agent.misfit_at < 100 and f"round {agent.misfit_at} " in str(warning.message)


class Paying(jd.Environment):
    """Arms that pay their means, or coins with those means, which swap after some rounds."""

    means: np.ndarray
    swap: int = 10**9
    noisy: bool = True

    def init(self, key):
        return 0

    def values(self, time):
        return jnp.where(time < self.swap, self.means, self.means[::-1])

    def step(self, time, policy, key):
        mean = self.values(time)[policy]
        reward = jnp.where(self.noisy, jax.random.uniform(key) < mean, mean)
        return time + 1, M.Feedback(None, reward)


def linear(sigma=1.0):
    features = np.random.default_rng(0).normal(size=(8, 3))
    return M.linear_gaussian(features, np.zeros(3), np.eye(3), sigma)


def mdps(rewards=catalogue.PAID / 2):
    return M.dirichlet_mdp(np.ones((2, 2, 2)), [0.5, 0.5], rewards, 3)


def parametric():
    return M.from_prior(StandardNormal(), own_parts.curve, sigma=0.01, particles=64)


def one_of(models):
    return models, models.take(np.array([1]))


# A class of one model is the hardest case, since no other model can fit better by chance.
WELL_SPECIFIED = {
    "one model": lambda: (INSIDER, INSIDER, 2000),
    "two models": lambda: (MODELS, INSIDER, 1000),
    "fractions": lambda: (INSIDER, Paying(np.array([0.4, 0.6]), noisy=False), 300),
    "normal": lambda: (*[M.gaussian_bandit([[0.4, 0.6]], 0.5)] * 2, 300),
    "mdp": lambda: (*one_of(catalogue.mdp()), 100),
    "beta": lambda: (M.beta_bernoulli([1, 1], [1, 1]), INSIDER, 300),
    "linear": lambda: (linear(), linear(), 100),
    "dirichlet": lambda: (mdps(), mdps(), 50),
    "particles": lambda: (parametric(), parametric(), 20),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", WELL_SPECIFIED)
def test_the_false_alarm_rate(name):
    """At the stated rate of 1 in 1,000, more than 5 of 2,000 seeds reject with chance 0.017."""
    models, truth, rounds = WELL_SPECIFIED[name]()
    runs = jd.run(ThompsonSampling(), models, truth, rounds, 2000, record_every=rounds)
    assert (runs.misfit_at > 0).sum() <= 5


def many_arms(wrong, shift):
    means = np.random.default_rng(0).uniform(0.2, 0.6, (20, 300))
    truth = means[:1] + shift * (np.arange(300) < wrong)
    return M.bernoulli_bandit(means), M.bernoulli_bandit(truth)


def changing_steps():
    stay, swap = np.tile(np.eye(2)[:, None], (1, 2, 1)), np.tile(1 - np.eye(2)[:, None], (1, 2, 1))
    transitions = 0.1 + 0.8 * np.stack([stay, swap])[None]
    return M.tabular_mdp(transitions, [0.5, 0.5], catalogue.PAID[None] / 2, horizon=3)


def curved():
    return M.gaussian_bandit([np.arange(8) % 2], 0.2)


# The learner, the class and the truth, and the rounds within which every seed must reject.
MISSPECIFIED = {
    "all of 300 arms": lambda: (Uniform(), *many_arms(300, 0.2), 400),
    "one of 300 arms": lambda: (Uniform(), *many_arms(1, 0.4), 30_000),
    "a sample": lambda: (
        Uniform(),
        (arms := M.beta_bernoulli(np.ones(100), np.ones(100))).draws(100),
        arms,
        200,
    ),
    "more noise": lambda: (
        UCB(),
        M.gaussian_bandit([[0.4, 0.6]], 0.5),
        M.gaussian_bandit([[0.4, 0.6]], 1),
        100,
    ),
    "a late change": lambda: (
        ThompsonSampling(),
        M.beta_bernoulli([1, 1], [1, 1]),
        Paying(np.array([0.8, 0.2]), swap=5000),
        5150,
    ),
    "not linear": lambda: (UCB(), linear(0.2), curved(), 300),
    "other rewards": lambda: (ThompsonSampling(), mdps(), mdps(np.full((2, 2), 1 / 3)), 200),
    "changing steps": lambda: (ThompsonSampling(), mdps(), changing_steps(), 150),
    "off the curve": lambda: (
        UCB(),
        parametric(),
        M.gaussian_bandit([[0.9, 0.9, 0.9]], 0.01),
        30,
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MISSPECIFIED)
def test_the_power(name):
    *arguments, rounds = MISSPECIFIED[name]()
    found = rejections(*arguments, rounds, 8, record_every=rounds)
    assert (found > 5000 * (name == "a late change")).all()


@pytest.mark.slow
def test_rewards_may_depend_on_the_next_state():
    """Here the reward is the move. Were their evidence multiplied, it would count twice."""

    class Prize(jd.Environment):
        def init(self, key):
            return None

        def values(self, state):
            return jnp.array([0.5])

        def step(self, state, policy, key):
            won = jax.random.bernoulli(key).astype(int)
            trajectory = M.Trajectory(jnp.array([0, won]), jnp.zeros(2, int))
            return None, M.Feedback(trajectory, jnp.array([won, 0.0]))

    rewards = [[[[0.5], [0.5]], [[0], [0]]]]
    models = M.tabular_mdp(np.full((1, 2, 1, 2), 0.5), [1, 0], rewards, horizon=2)
    assert (jd.run(Uniform(), models, Prize(), 200, 2000).misfit_at > 0).sum() <= 5


def player(models, truth, learner=None, **options):
    resources = Resources.checked(**options)
    with resources.in_use():
        job = jobs.Job.checked(learner or ThompsonSampling(), models, truth, 9, 2, None, (), 1)
        return Player(job, resources)


@pytest.mark.parametrize(
    "case",
    [
        lambda: (MODELS, 1),
        lambda: (MODELS, None),
        lambda: (M.beta_bernoulli([1, 1], [1, 1]), None),
        lambda: (M.beta_bernoulli([1, 1], [1, 1]), [0.2, 0.4]),
        lambda: (catalogue.hybrid(), jd.adversaries.Contrarian(0)),
    ],
)
def test_a_truth_inside_the_class_is_not_tested(case):
    untested = player(*case())
    assert untested.setup.test is untested.state_layout.carry.misfit is None
    assert "misfit_at" not in untested.recorder.arrays


@pytest.mark.slow
@pytest.mark.parametrize("vectorise", [False, True])
def test_the_other_fields_keep_their_bits(vectorise, monkeypatch):
    arguments = jd.learners.E2D([3, 30]), MODELS, OUTSIDER, 150, 3
    with pytest.warns(jd.MisfitWarning, match="6 of 6 runs"):
        tested = jd.run(*arguments, vectorise=vectorise)
    monkeypatch.setattr(FiniteTest, "of", lambda models: None)
    untested = jd.run(*arguments, vectorise=vectorise)
    assert tested.misfit_at.shape == (2, 3) and untested.misfit_at is None
    for name in vars(tested).keys() - {"misfit_at", "_guarantee", "_certifier", "_tally"}:
        np.testing.assert_equal(getattr(tested, name), getattr(untested, name), err_msg=name)


@pytest.mark.parametrize("build", [catalogue.mdp, mdps])
def test_it_has_no_scatter_to_change_the_learners_rounding(build, float64):
    models = build()
    continuous = models if isinstance(models, M.ContinuousClass) else None
    models = (models if continuous is None else models.template()).prepare()
    test = FiniteTest.of(models) if continuous is None else continuous.misfit_test()

    def one_round(key):
        feedback = models.sample(0, 0, models.draw_noise(key))
        return test.updated(models, test.start(models), 0, feedback, 1)

    assert "scatter" not in str(jax.make_jaxpr(one_round)(jax.random.key(0)))


def test_the_width_of_a_call_changes_only_if_memory_is_short():
    models = M.bernoulli_bandit(np.full((4000, 2), 0.5))

    def widths(**options):
        return [player(models, truth, **options).engine.usual.plan.width for truth in (0, INSIDER)]

    untested, tested = widths(vectorise=True)
    assert untested == tested
    untested, tested = widths(vectorise=True, memory="4MB")
    assert untested > tested


@pytest.mark.slow
def test_a_seeds_round_depends_on_that_seed_alone():
    wanted = rejections(ThompsonSampling(), MODELS, OUTSIDER, 300, 50)
    for options in ({"vectorise": False, "record_every": 7}, {"vectorise": True}):
        found = rejections(ThompsonSampling(), MODELS, OUTSIDER, 300, [41, 3], **options)
        np.testing.assert_array_equal(found, wanted[[41, 3]])


@pytest.mark.slow
@pytest.mark.parametrize("vectorise", [False, True])
def test_a_seed_that_is_ruled_out_rejects_no_later(vectorise):
    certain, nearly = M.bernoulli_bandit([[1, 1], [1, 1]]), M.bernoulli_bandit([[0.9, 0.9]])
    with pytest.warns(jd.RuledOutWarning):
        runs = jd.run(ThompsonSampling(), certain, nearly, 10, 16, vectorise=vectorise)
    assert 0 < np.mean(runs.failed_at > 0) < 1
    np.testing.assert_array_equal(runs.misfit_at, runs.failed_at)
    # Here the prior is at fault, and the seeds stop before the class could be rejected.
    models = M.bernoulli_bandit([[1, 1], [0.2, 0.2]])
    with pytest.warns(jd.RuledOutWarning):
        runs = jd.run(ThompsonSampling(), models, OUTSIDER, 300, 4, [1, 0], vectorise=vectorise)
    assert np.all((runs.failed_at > 0) & (runs.misfit_at <= runs.failed_at))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seeds", "rejected", "warns"),
    [(1, 1, True), (10, 1, True), (11, 1, False), (11, 2, True), (2000, 6, False), (2000, 7, True)],
)
def test_a_run_warns_only_of_more_rejections_than_chance_explains(seeds, rejected, warns):
    runs = jd.run(ThompsonSampling(), MODELS, INSIDER, 1, seeds)
    runs.misfit_at[:rejected] = 1
    with warnings.catch_warnings(record=True, action="always") as caught:
        warn_if_rejected(runs, SimpleNamespace(is_exact=True))
    assert len(caught) == warns
