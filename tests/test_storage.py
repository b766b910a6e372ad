import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import jaxdec as jd
from tests.classes import bandit_means

STORED = Path(__file__).parent / "data" / "format-1"


def run(out):
    names = ["=1+1", "é\n猫", "007", "$x"]
    models = jd.models.bernoulli_bandit(bandit_means(), policy_names=names)
    return jd.run(jd.learners.E2D([1, 10]), models, None, 6, 3, record=["p", "posterior"], out=out)


def test_stored_runs_come_back_whole(tmp_path):
    runs = run(tmp_path / "new" / "runs")
    loaded = jd.load(tmp_path / "new" / "runs")
    for name, value in vars(runs).items():
        if not name.startswith("_"):
            np.testing.assert_equal(getattr(loaded, name), value)
    np.testing.assert_array_equal(loaded.regret_bound(0.1), runs.regret_bound(0.1))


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
