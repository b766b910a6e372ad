import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import jaxdec as jd
from tests.storage.test_samples import edit_archive
from tests.support.classes import bandit_means
from tests.support.command import output_of
from tests.support.comparing import assert_agree, assert_identical

STORED = Path(__file__).parents[1] / "data" / "format-1"
SECOND = STORED.with_name("format-2")


def run(out):
    names = ["=1+1", "é\n猫", "007", "$x"]
    models = jd.models.bernoulli_bandit(bandit_means(), policy_names=names)
    return jd.run(jd.learners.E2D([1, 10]), models, None, 6, 3, record=["p", "posterior"], out=out)


@pytest.mark.slow
def test_stored_runs_come_back_whole(tmp_path):
    runs = run(tmp_path / "new" / "runs")
    assert_identical(jd.load(tmp_path / "new" / "runs"), runs)


def test_nothing_is_overwritten(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(ValueError, match="already holds something"):
        run(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_format_1_still_opens():
    results = jd.load(STORED)
    assert list(results) == ["E2D", "Uniform"]
    runs = results["E2D"]
    assert runs.policy_names == ("left", "right")
    assert runs.parameters["gamma"].tolist() == [1, 10]
    np.testing.assert_allclose(runs.regret, 0.4 * runs.p[..., 1].cumsum(-1))
    assert np.all(runs.regret < runs.regret_bound())
    np.testing.assert_allclose(results["Uniform"].regret, [[0.2, 0.4, 0.6]] * 2)


def sample_class():
    return jd.models.bernoulli_bandit(np.load(SECOND / "means.npy"))


def test_a_sweep_in_format_2_still_opens_and_takes_more_seeds(tmp_path):
    copy = shutil.copytree(SECOND, tmp_path / "copy")
    stored = jd.load(copy / "sweep")["means.npy"]["E2D"]
    losses = sample_class().values.max(1, keepdims=True) - sample_class().values
    np.testing.assert_allclose(stored.regret, (stored.p @ losses[1]).cumsum(-1))
    (copy / "sweep.toml").write_text(
        (copy / "sweep.toml").read_text().replace("seeds = 2", "seeds = 3")
    )
    output_of("run", copy / "sweep.toml", "--out", copy / "sweep")
    more = jd.load(copy / "sweep")["means.npy"]["E2D"]
    assert more.seeds.tolist() == [0, 1, 2]
    np.testing.assert_array_equal(more.upper[:2], stored.upper)


def test_a_checkpoint_in_format_2_still_resumes(tmp_path):
    copy = shutil.copytree(SECOND / "interrupted", tmp_path / "copy")
    arguments = jd.learners.E2D(10), sample_class(), 1, 6, 1
    # A run that started over would lose this mark.
    edit_archive(
        copy / "checkpoints" / "0-of-1.npz",
        lambda arrays: arrays["runs.estimation_error"][:, 0].fill(-7),
    )
    resumed = jd.run(*arguments, out=copy)
    assert resumed.estimation_error[0, 0] == -7
    assert_agree(resumed, jd.run(*arguments))


@pytest.mark.slow
def test_an_agent_in_format_2_still_opens():
    learner, models = jd.learners.E2D(10), sample_class()
    agent = jd.Agent.load(SECOND / "agent.npz", learner, models)
    # It saw one reward of 1, from arm 1.
    weights = np.exp(-((1 - models.values[:, 1]) ** 2) / 3)
    np.testing.assert_allclose(agent.posterior, weights / weights.sum())
    assert agent.round == 1 and agent.decision.converged


def test_damaged_and_newer_results_are_named(tmp_path):
    copy = shutil.copytree(STORED, tmp_path / "copy")
    archive = copy / "learner-1" / "arrays.npz"
    archive.write_bytes(archive.read_bytes()[:200])
    with pytest.raises(ValueError, match=r"learner-1.arrays\.npz is damaged"):
        jd.load(copy)
    manifest = copy / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 99}))
    with pytest.raises(ValueError, match=r"version 99.*Upgrade"):
        jd.load(copy)
    with pytest.raises(ValueError, match="no finished results"):
        jd.load(tmp_path)
