"""The user's code is known by its outputs, and a built-in rule by its revision."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxdec as jd
from jaxdec.storage import revisions
from tests.support import streams

L = jd.learners
BANDIT = jd.models.bernoulli_bandit([[0.7, 0.3], [0.4, 0.6]])


def leader(sharpness=2.0, late=1.0, reworded=False):
    """Its settings are in no field, and `late` counts only from round 700 on."""

    class Leader(L.Learner):
        def init(self, context, prior=None):
            return jnp.zeros(2), jnp.zeros(())

        def act(self, context, state):
            scores = sharpness * jnp.where(state[1] < 700, 1, late) * state[0] / (1 + state[1])
            p = jnp.exp(scores) / jnp.exp(scores).sum() if reworded else jax.nn.softmax(scores)
            return L.Decision(p, p), state

        def update(self, context, state, policy, feedback):
            return state[0].at[policy].add(feedback.reward), state[1] + 1

    return Leader()


def test_an_edit_to_a_learner_is_refused_and_a_rewording_is_not(tmp_path):
    first = jd.run(leader(), BANDIT, 0, 800, 1, out=tmp_path)
    more = jd.run(leader(reworded=True), BANDIT, 0, 800, 2, out=tmp_path)
    np.testing.assert_array_equal(more.regret[:1], first.regret)
    with pytest.raises(ValueError, match=r"learner \(the outputs of its class\)"):
        jd.run(leader(late=1.01), BANDIT, 0, 800, 3, out=tmp_path)
    assert len(jd.load(tmp_path).seeds) == 2


def shop(lift):
    class Shop:
        _lift = lift

        def visit(self, key):
            return jax.random.normal(key, (1,)), jnp.array([0.4, 0.4 + self._lift])

    return L.Uniform(), jd.models.function_stream(Shop().visit), None


def far_goal(place):
    policies = [lambda state, step: jnp.ones(1), lambda state, step: jnp.full(1, 0.5)]
    models = jd.models.nonlinear_control(
        [1.0], lambda push, state, action: state + push * action,
        lambda state, action: jnp.exp(-((state - 30 * place) ** 2).sum()),
        policies, [0.0], 0.01, 10, samples=32,
    )  # fmt: skip
    return L.Uniform(), models, 0


def drifting(speed):
    class Drifting(jd.Environment):
        def init(self, key):
            return jnp.zeros(())

        def values(self, time):
            return 0.5 + 0.3 * jnp.sin(speed * time) * jnp.array([1, -1])

        def step(self, time, policy, key):
            won = jax.random.bernoulli(key, self.values(time)[policy])
            return time + 1, jd.models.Feedback(None, won.astype(float))

    return L.Uniform(), BANDIT, Drifting()


def tiring(loss):
    class Tiring(jd.Environment):
        """The first arm tires after 15 pulls in a row, which play at random never gives it."""

        def init(self, key):
            return jnp.zeros((), int)

        def values(self, streak):
            return jnp.array([0.9 - loss * (streak >= 15), 0.1])

        def step(self, streak, policy, key):
            won = jax.random.bernoulli(key, self.values(streak)[policy])
            return (streak + 1) * (policy == 0), jd.models.Feedback(None, won.astype(float))

    return L.ThompsonSampling(), BANDIT, Tiring()


def own_estimator(rate):
    class Squares(jd.estimators.ExponentialWeights):
        def scores(self, models, policy, feedback):
            return -rate * (models.mean_rewards(policy, None) - feedback.reward) ** 2

    return L.ThompsonSampling(estimator=Squares()), BANDIT, None


def own_divergence(scale):
    def absolute(models, others, weights, *, mixture):
        gaps = jnp.abs(models.policy_values()[:, None] - others.policy_values())
        return scale * jnp.einsum("m,nmk->nk", weights, gaps)

    return L.E2D(1, divergence=absolute), BANDIT, None


def own_family(shrink):
    class Shrunk(jd.pure.BernoulliBandit):
        def log_likelihood(self, policy, feedback):
            return shrink * super().log_likelihood(policy, feedback)

    return L.ThompsonSampling(), Shrunk(BANDIT.values), None


def own_goal(bar):
    class AboveBar(jd.goals.Goal):
        separate_output = True

        def losses(self, models, truths):
            lead = truths.policy_values()[:, 0] - 2 * bar
            return (lead[:, None] * np.array([1, -1])).clip(0)[:, None]

    return L.ThompsonSampling(goal=AboveBar()), BANDIT, None


def own_optimiser(rate):
    oracle = jd.oracles.MLP(optimiser=optax.sgd(rate / 10))
    return L.SquareCB(oracle=oracle), jd.models.classification(*streams.points()), None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("experiment", "argument"),
    [
        *((shop, "models"), (far_goal, "models"), (own_family, "models"), (drifting, "truth")),
        (tiring, "truth"),
        *((part, "learner") for part in (own_estimator, own_divergence, own_goal, own_optimiser)),
    ],
)
def test_each_kind_of_code_is_known_by_what_it_computes(tmp_path, experiment, argument):
    jd.run(*experiment(0.25), 30, 1, out=tmp_path)
    assert len(jd.run(*experiment(0.25), 30, 2, out=tmp_path, vectorise=True).seeds) == 2
    with pytest.raises(ValueError, match=f"differs in {argument}"):
        jd.run(*experiment(0.3), 30, 3, out=tmp_path)


@pytest.mark.slow
def test_a_chaotic_learner_resumes_although_its_rounding_changed(tmp_path):
    def chaotic(step):
        class Chaotic(L.Learner):
            def init(self, context, prior=None):
                return jnp.asarray(0.3)

            def act(self, context, x):
                return L.Decision(jnp.array([x, 1 - x]), jnp.array([x, 1 - x])), x

            def update(self, context, x, policy, feedback):
                return step(x)

        return Chaotic()

    jd.run(chaotic(lambda x: 3.9 * x * (1 - x)), BANDIT, 0, 300, 1, out=tmp_path)
    jd.run(chaotic(lambda x: 3.9 * (0.25 - (x - 0.5) ** 2)), BANDIT, 0, 300, 2, out=tmp_path)
    with pytest.raises(ValueError, match="differs in learner"):
        jd.run(chaotic(lambda x: 3.899 * x * (1 - x)), BANDIT, 0, 300, 3, out=tmp_path)


@pytest.mark.slow
def test_stored_inputs_outlive_a_change_in_jaxs_random_numbers(tmp_path):
    jd.run(leader(), BANDIT, 0, 800, 1, out=tmp_path)
    with jax.threefry_partitionable(not jax.config.jax_threefry_partitionable):
        assert len(jd.run(leader(), BANDIT, 0, 800, 2, out=tmp_path).seeds) == 2


@pytest.mark.slow
def test_an_agent_refuses_edited_code_even_on_a_live_stream(tmp_path):
    stream, path = jd.models.live_stream(streams.points()[0], 2), tmp_path / "agent.npz"
    for models, build in ((BANDIT, leader), (stream, lambda rate: own_optimiser(rate)[0])):
        jd.Agent(build(1.0), models).save(path)
        assert jd.Agent.load(path, build(1.0), models).round == 0
        with pytest.raises(ValueError, match="learner is not what the agent"):
            jd.Agent.load(path, build(1.1), models)


def test_code_that_cannot_be_simulated_is_known_by_its_text(tmp_path):
    class Unsampled(jd.pure.BernoulliBandit):
        def sample(self, model, policy, noise):
            raise NotImplementedError

    def learner(scale):
        return L.E2D(1, divergence=own_divergence(scale)[0].divergence)

    models, path = Unsampled(BANDIT.values), tmp_path / "agent.npz"
    jd.Agent(learner(1), models).save(path)
    assert jd.Agent.load(path, learner(1), models).round == 0
    with pytest.raises(ValueError, match="learner is not what the agent"):
        jd.Agent.load(path, learner(2), models)


def test_a_mended_rule_takes_no_more_seeds_but_its_agents_go_on(tmp_path, monkeypatch):
    learner, out = L.ThompsonSampling(), tmp_path / "out"
    before, agent = jd.run(learner, BANDIT, 0, 100, 4, out=out), jd.Agent(learner, BANDIT)
    agent.observe(reward=1, policy=0)
    agent.save(tmp_path / "agent.npz")
    mend = revisions.Mend(99, "it was mended", lambda *_: True)
    monkeypatch.setattr(revisions, "MENDS", (*revisions.MENDS, mend))
    for _ in range(2):
        with pytest.warns(UserWarning, match="before a mend: it was mended"):
            again = jd.run(learner, BANDIT, 0, 100, 4, out=out)
        with pytest.raises(ValueError, match="before a mend: it was mended"):
            jd.run(learner, BANDIT, 0, 100, 5, out=out)
    np.testing.assert_array_equal(again.regret, before.regret)
    np.testing.assert_array_equal(jd.load(out).regret, before.regret)
    restored = jd.Agent.load(tmp_path / "agent.npz", learner, BANDIT)
    np.testing.assert_array_equal(restored.posterior, agent.posterior)
