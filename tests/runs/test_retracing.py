"""New numbers reuse what JAX has traced."""

import chex
import numpy as np
import pytest

import jaxdec as jd
from jaxdec.rounds import round as round_
from jaxdec.rounds.round import Setup
from tests.contracts.parts import Perturbed
from tests.support.classes import bandit_means

MODELS, OTHERS = (jd.models.bernoulli_bandit(bandit_means(seed)) for seed in (0, 1))
SMALLER = jd.models.bernoulli_bandit(bandit_means()[:1, :3])


@pytest.fixture
def forbid_traces(monkeypatch):
    """Every compiled part of a run or an agent calls one of these functions while it is traced.

    A counter on the learner's own methods would be data that they read, and so cause a new trace.
    """

    def forbid():
        chex.clear_trace_counter()
        monkeypatch.setattr(round_, "round_key", chex.assert_max_traces(round_.round_key, n=0))
        for name in ("is_ruled_out", "seeing"):
            monkeypatch.setattr(Setup, name, chex.assert_max_traces(getattr(Setup, name), n=0))

    return forbid


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "vectorise"), [(jd.learners.E2D, False), (Perturbed, False), (Perturbed, True)]
)
def test_a_run_with_new_parameters_and_seeds(forbid_traces, kind, vectorise):
    jd.run(kind(1.0), MODELS, 0, 5, 2, vectorise=vectorise)
    forbid_traces()
    learner = kind(np.array([0.5, 2]))
    runs = jd.run(learner, OTHERS, None, 9, [9, 7, 1], np.eye(5)[2], vectorise=vectorise)
    assert runs.regret.shape == (2, 3, 9)
    with pytest.raises(AssertionError, match="traced > 0 times"):
        jd.run(learner, SMALLER, 0, 5, 2, vectorise=vectorise)


def played(agent, rewards):
    for reward in rewards:
        agent.act()
        agent.observe(reward=reward)
    return agent.round


@pytest.mark.parametrize("kind", [jd.learners.MOPS, Perturbed])
def test_agents_with_new_parameters_and_seeds(forbid_traces, kind):
    agent = jd.Agent(kind(1.0), MODELS)
    played(agent, [1])
    forbid_traces()
    assert played(agent, [0.0, True]) == 3
    assert played(jd.Agent(kind(2.0), OTHERS, seed=7, prior=np.eye(5)[2]), [1, 0]) == 2
    with pytest.raises(AssertionError, match="traced > 0 times"):
        jd.Agent(kind(1.0), SMALLER)
