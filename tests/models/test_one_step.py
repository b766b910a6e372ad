"""A class of one step stores no transitions, and is otherwise the class that stores them."""

import tracemalloc

import jax
import numpy as np
import pytest

import jaxdec as jd
from jaxdec.storage import format_2
from jaxdec.storage.fingerprint import fingerprint


def bandit(contexts, available=None):
    rng = np.random.default_rng(0)
    means, laws = rng.uniform(size=(3, contexts, 2)), rng.dirichlet(np.ones(contexts), 3)
    return jd.models.contextual_bandit(means, laws, available=available), means, laws


def stored_whole(means, laws, available=None):
    moves = np.ones((*means.shape, laws.shape[1])) / laws.shape[1]
    return jd.models.tabular_mdp(moves, laws, means, horizon=1, available=available)


@pytest.mark.parametrize("contexts", [1, 7, 129, 256])
@pytest.mark.parametrize("masked", [False, True])
def test_storage_cannot_tell_it_from_the_whole_table(contexts, masked):
    available = np.arange(2 * contexts).reshape(-1, 2) % 3 > 0 if masked else None
    _, means, laws = bandit(contexts)
    whole = stored_whole(means, laws, available)
    no_moves = np.empty((3, 0, contexts, 2, contexts))
    models = jd.models.tabular_mdp(no_moves, laws, means, available=available)
    np.testing.assert_array_equal(models.transitions, whole.transitions)
    assert fingerprint(models) == fingerprint(whole) != fingerprint(bandit(contexts + 1)[0])
    assert format_2.digest(models) == format_2.digest(whole)


@pytest.mark.slow
def test_nothing_grows_with_the_square_of_the_contexts():
    """The whole table would take 480 GB."""
    tracemalloc.start()
    models, means, laws = bandit(100_000)
    fingerprint(models)
    models.planner().pooled().reachable()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 30 * means.nbytes
    assert models.transitions.shape == (3, 1, 100_000, 2, 100_000)
    assert (
        sum(np.size(leaf) for leaf in jax.tree.leaves(models.take(np.arange(2)))) < 3 * means.size
    )
    values = np.einsum("nc,nca,kca->nk", laws, means, models.policies[:, 0])
    np.testing.assert_allclose(models.values, values, rtol=1e-10)


@pytest.mark.slow
def test_an_agent_and_a_run_take_many_contexts(tmp_path):
    models, learner = bandit(100_000)[0], jd.learners.E2D(10.0)
    agent = jd.Agent(learner, models)
    agent.observe(([5], [models.policies[agent.act(), 0, 5].argmax()]), [1])
    agent.save(tmp_path / "agent.npz")
    assert jd.Agent.load(tmp_path / "agent.npz", learner, models).round == 1
    assert jd.run(learner, models, 0, 5, 2, out=tmp_path / "run").converged.all()


@pytest.mark.slow
@pytest.mark.parametrize("mixture", [False, True])
def test_the_hellinger_distance_is_that_between_listed_episodes(mixture):
    models, means, laws = bandit(4)
    weights, visits = np.array([0.2, 0.3, 0.5]), laws[:, None, :, None] * models.policies[:, 0]
    episodes = np.stack([visits * means[:, None], visits * (1 - means[:, None])], axis=-1)
    episodes = episodes.reshape(*models.shape, -1)
    others = np.tensordot(weights, episodes, 1)[None] if mixture else episodes
    distances = ((np.sqrt(episodes[:, None]) - np.sqrt(others)) ** 2).sum(axis=-1)
    wanted = distances[:, 0] if mixture else np.einsum("m,nmk->nk", weights, distances)
    with jax.enable_x64():
        listed = models.enumerated()
        found = listed.hellinger_divergence(listed, jax.numpy.asarray(weights), mixture=mixture)
    np.testing.assert_allclose(found, wanted, atol=1e-12)


def test_it_keeps_its_facts_and_takes_new_transitions():
    models, means, laws = bandit(4)
    whole = stored_whole(means, laws)
    for fact in ("facts", "squared_reward_diameter", "reward_variance_proxy"):
        assert getattr(models, fact)() == getattr(whole, fact)()
    assert models.divergence_roundings("rl") == whole.divergence_roundings("rl")
    moves = np.broadcast_to(np.eye(4)[0], models.transitions.shape)
    assert models.replace(transitions=moves).transitions is moves
