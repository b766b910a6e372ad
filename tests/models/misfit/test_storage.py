"""The test's state is stored, and what was stored without it still resumes."""

import shutil
import warnings

import numpy as np
import pytest

import jaxdec as jd
from jaxdec.models.misfit.base import FiniteTest
from jaxdec.runs import engine
from jaxdec.storage.journal import Journal
from tests.models.misfit.test_runs import MODELS, OUTSIDER, linear
from tests.samples import catalogue
from tests.storage.test_samples import Archive

LEARNER, ROUNDS, SAVED_ROUNDS = jd.learners.ThompsonSampling(), 300, 20

pytestmark = pytest.mark.filterwarnings(
    "ignore::jaxdec.MisfitWarning", "error:.*does not fit:UserWarning"
)


def run(out=None, seeds=4, vectorise=False, **options):
    options |= {"record_every": 7, "out": out, "vectorise": vectorise}
    return jd.run(LEARNER, MODELS, OUTSIDER, ROUNDS, seeds, **options)


def interrupt(out, monkeypatch, seeds=1):
    def stop(journal):
        if SAVED_ROUNDS in journal._recorder.done:
            raise InterruptedError

    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(engine, "SEGMENT_SECONDS", 0)
        patch.setattr(Journal, "save_if_due", stop)
        run(out, seeds)


@pytest.mark.slow
@pytest.mark.parametrize("vectorise", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_either_engine_resumes_the_test(vectorise, tmp_path, monkeypatch):
    whole = run()
    assert (whole.misfit_at > SAVED_ROUNDS).all()
    interrupt(tmp_path, monkeypatch)
    np.testing.assert_array_equal(run(tmp_path, vectorise=vectorise).misfit_at, whole.misfit_at)
    np.testing.assert_array_equal(jd.load(tmp_path).misfit_at, whole.misfit_at)


def test_shards_fill_in_their_own_rounds(tmp_path):
    whole = run().misfit_at
    np.testing.assert_array_equal(run(tmp_path, shard=(1, 2)).misfit_at, whole[1::2])
    np.testing.assert_array_equal(jd.load(tmp_path, partial=True).misfit_at, whole[1::2])
    run(tmp_path, shard=(0, 2))
    np.testing.assert_array_equal(jd.load(tmp_path).misfit_at, whole)


@pytest.mark.slow
def test_runs_stored_without_a_test_start_one_where_they_resume(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(FiniteTest, "of", lambda models: None)
        run(tmp_path, seeds=1)
    assert jd.load(tmp_path).misfit_at is run(tmp_path, seeds=1).misfit_at is None
    with monkeypatch.context() as patch:
        patch.setattr(FiniteTest, "of", lambda models: None)
        interrupt(tmp_path, monkeypatch, seeds=2)
    resumed, whole = run(tmp_path, seeds=3), run(seeds=3)
    np.testing.assert_array_equal(resumed.regret, whole.regret)
    np.testing.assert_array_equal(jd.load(tmp_path).misfit_at, resumed.misfit_at)
    finished, late, fresh = resumed.misfit_at
    assert finished == -1 and fresh == whole.misfit_at[2]
    assert late > SAVED_ROUNDS and late != whole.misfit_at[1]


@pytest.mark.slow
@pytest.mark.parametrize("version", [2, 3])
def test_released_formats_gain_a_test(version, tmp_path):
    archive = Archive(version, tmp_path / "samples")
    for name in ("outsider", "own_environment"):
        assert jd.load(archive.root / name / "finished").misfit_at is None
        out = shutil.copytree(archive.root / name / "interrupted", tmp_path / name)
        runs = catalogue.run(catalogue.SAMPLES[name], catalogue.bandit(), 2, out)
        np.testing.assert_array_equal(runs.played, archive.expected(name, "runs.")["played"])
        assert runs.misfit_at.tolist() == jd.load(out).misfit_at.tolist() == [-1, -1]
    path = archive.root / "Uniform" / "agent.npz"
    agent = jd.Agent.load(path, jd.learners.Uniform(), catalogue.bandit())
    assert agent.misfit_at == -1
    assert played(agent, 100, 1).misfit_at > catalogue.SAVED_ROUNDS


def played(agent, rounds, reward):
    for _ in range(rounds):
        agent.act()
        agent.observe(reward=reward)
    return agent


@pytest.mark.slow
@pytest.mark.parametrize(
    "build", [lambda: MODELS, pytest.param(lambda: linear(0.5), marks=pytest.mark.slow)]
)
def test_an_agent_keeps_its_test_and_does_not_warn_again(build, tmp_path):
    learner, models, path = jd.learners.UCB(), build(), tmp_path / "agent.npz"
    wanted = played(jd.Agent(learner, models), 150, 1).misfit_at
    played(jd.Agent(learner, models), wanted - 1, 1).save(path)
    with pytest.warns(jd.MisfitWarning, match=f"round {wanted} "):
        played(jd.Agent.load(path, learner, models), 1, 1).save(path)
    with warnings.catch_warnings(action="error"):
        assert played(jd.Agent.load(path, learner, models), 5, 1).misfit_at == wanted
