"""With --import, a TOML file names the user's own code. Without it, a file runs none."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

import jaxdec as jd
from tests.support.command import error_of, output_of

MODULE = """
import pathlib
import jax
import jaxdec as jd

pathlib.Path("imported").touch()


class Softmax(jd.learners.Rule):
    temperature: float = 0.1

    def decide(self, view):
        return view.decision(jax.nn.softmax(view.means() / self.temperature))


def two_arms(gap, **options):
    return jd.models.bernoulli_bandit([[0.5 + gap, 0.5], [0.5, 0.5 + gap]], **options)


def means(theta):
    return jax.nn.sigmoid(theta)
"""
EXPERIMENT = """
rounds = 20
seeds = 2
models = {kind = "mine.two_arms", gap = 0.2, policy_names = ["a", "b"]}
learners = [{kind = "mine.Softmax", temperature = [0.1, 1]}]
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("study").mkdir()
    Path("study/mine.py").write_text(MODULE)
    Path("study/e.toml").write_text(EXPERIMENT)
    yield
    for name in ("mine", "yours"):
        sys.modules.pop(name, None)


RUN = "run", "study/e.toml", "--out", "out"


def test_without_the_option_nothing_is_imported():
    assert "add --import mine" in error_of(*RUN)
    assert "add --import mine" in error_of("dec", "study/e.toml", "--gamma", 1)
    assert not Path("imported").exists() and not Path("out").exists()


@pytest.mark.parametrize(
    ("kind", "option", "message"),
    [
        ("mine.Softmaxx", "mine", "no public class or function of that name. Did you mean"),
        ("mine.jax.numpy.ones", "mine", "add --import mine.jax.numpy"),
        ("mine.Softmax", "mine.py", "must name a module"),
        ("mine.Softmax", "yours", "no such module"),
        ("mine.means", "mine", "has no key 'temperature'"),
    ],
)
def test_a_wrong_name_is_explained(kind, option, message):
    Path("study/e.toml").write_text(EXPERIMENT.replace("mine.Softmax", kind))
    assert message in error_of(*RUN, "--import", option)


@pytest.mark.slow
def test_a_users_learner_and_family_play_and_grow_but_not_after_an_edit():
    output_of(*RUN, "--import", "mine")
    Path("study/e.toml").write_text(EXPERIMENT.replace("[0.1, 1]", "[0.3, 0.1, 1]"))
    Path("study/mine.py").write_text(MODULE.replace("view.means()", "-view.means()"))
    del sys.modules["mine"]
    assert "the outputs of" in error_of(*RUN, "--import", "mine")
    Path("study/mine.py").write_text(MODULE)
    del sys.modules["mine"]
    for _ in range(2):
        output_of(*RUN, "--import", "mine")
    mine = sys.modules["mine"]
    wanted = jd.run(mine.Softmax(np.array([0.3, 0.1, 1])), mine.two_arms(0.2), None, 20, 2)
    np.testing.assert_array_equal(jd.load("out")["mine.Softmax"].regret, wanted.regret)


@pytest.mark.slow
def test_a_users_function_is_an_argument():
    table = '[models]\nkind = "from_function"\nparameters = [[1.0, 0], [0, 1]]\n'
    Path("study/e.toml").write_text(table)
    command = "dec", "study/e.toml", "--gamma", 1, "--import", "mine"
    assert "needs a function of yours" in error_of(*command)
    Path("study/e.toml").write_text(table + 'function = "mine.means"')
    np.save("means", 1 / (1 + np.exp(-np.eye(2))))
    found, wanted = (
        output_of(*command, "--json"),
        output_of("dec", "means.npy", "--gamma", 1, "--json"),
    )
    assert json.loads(found)[0]["value"] == pytest.approx(json.loads(wanted)[0]["value"])


@pytest.mark.slow
def test_a_learner_that_differs_only_in_its_code_takes_no_others_runs(monkeypatch):
    Path("study/yours.py").write_text(MODULE.replace("view.means()", "-view.means()"))
    monkeypatch.setattr("jaxdec.cli.submitting._require_slurm", lambda _: None)
    both = "--import", "mine", "--import", "yours"
    output_of(*RUN, *both)
    wanted = jd.load("out")["mine.Softmax"].regret
    Path("study/e.toml").write_text(EXPERIMENT.replace("mine.Softmax", "yours.Softmax"))
    assert "its 'mine.Softmax'" in error_of(*RUN, *both)
    assert "its 'mine.Softmax'" in error_of("submit", *RUN[1:], "--jobs", 1, *both)
    other = '[{kind = "yours.Softmax", temperature = [0.1, 1]}, {name = "Old", kind'
    Path("study/e.toml").write_text(EXPERIMENT.replace("[{kind", other))
    output_of(*RUN, *both)
    stored = jd.load("out")
    np.testing.assert_array_equal(stored["Old"].regret, wanted)
    assert stored["yours.Softmax"].regret[0, :, -1].mean() > wanted[0, :, -1].mean()


@pytest.mark.parametrize(
    ("option", "message"),
    [
        (("--memory", 8), "Give a unit"),
        (("--minutes", 0), "--minutes"),
        ((), "commands are not here"),
    ],
)
def test_submit_refuses_before_anything_is_written(option, message, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert message in error_of("submit", *RUN[1:], "--jobs", 2, "--import", "mine", *option)
    assert not Path("out").exists()
