"""A learner's own random key."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdec as jd
from jaxdec.rounds.round import Setup
from tests.contracts.parts import Perturbed
from tests.samples.catalogue import Sample, bandit, run
from tests.samples.record import interrupt

SAMPLE = Sample(bandit, Perturbed(), options={"record": ["p"]})


@pytest.fixture(scope="module")
def in_turn():
    return run(SAMPLE, bandit(), 2, vectorise=False)


@pytest.mark.slow
def test_each_seed_draws_differently_and_by_itself(in_turn):
    # Before any feedback, only the key can tell the seeds apart.
    assert np.abs(in_turn.p[0, 0] - in_turn.p[1, 0]).min() > 1e-6
    np.testing.assert_array_equal(run(SAMPLE, bandit(), [1], vectorise=False).p[0], in_turn.p[1])


@pytest.mark.slow
def test_both_engines_draw_the_same(in_turn):
    batched = run(SAMPLE, bandit(), 2, vectorise=True)
    np.testing.assert_array_equal(batched.played, in_turn.played)
    np.testing.assert_allclose(batched.p, in_turn.p, rtol=1e-12)


@pytest.mark.parametrize("vectorise", [False, True])
def test_a_resumed_run_draws_the_same(in_turn, vectorise, tmp_path):
    interrupt(SAMPLE, bandit(), tmp_path)
    resumed = run(SAMPLE, bandit(), 2, tmp_path, vectorise=vectorise)
    np.testing.assert_allclose(resumed.p, in_turn.p, rtol=1e-12 * vectorise)


@pytest.mark.slow
def test_an_agent_gets_its_seeds_key_and_keeps_it_when_saved(in_turn, tmp_path):
    agent = jd.Agent(SAMPLE.learner, bandit(), seed=1)
    np.testing.assert_allclose(agent.decision.p, in_turn.p[1, 0], rtol=1e-12)
    assert agent.act() == in_turn.played[1, 0]
    agent.observe(reward=1)
    agent.save(tmp_path / "agent.npz")
    restored = jd.Agent.load(tmp_path / "agent.npz", SAMPLE.learner, bandit())
    np.testing.assert_array_equal(restored.decision.p, agent.decision.p)


@pytest.mark.slow
def test_the_key_and_its_children_are_no_keys_of_a_round(float64):
    key = Setup(Perturbed(), bandit(), bandit()).first_state(np.ones(5), jnp.asarray(3)).key
    of_rounds = jax.random.split(jax.random.key(3), 100)
    others = [jax.random.key(3)[None], of_rounds, jax.vmap(jax.random.split)(of_rounds).ravel()]
    keys = jnp.concatenate([key[None], jax.random.split(key, 100), *others])
    assert len(np.unique(jax.random.key_data(keys), axis=0)) == len(keys)
