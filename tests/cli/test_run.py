import numpy as np
import pytest

import jaxdec as jd
from tests.support.classes import bandit_means
from tests.support.command import error_of, output_of

EXPERIMENT = """
rounds = 20
seeds = 4
record = ["p", "posterior"]

[models]
file = "means.npy"

[[learners]]
kind = "E2D"
gamma = 10
estimator = {kind = "TemperedAggregation", eta_r = 2}

[[learners]]
name = "../my baseline"
kind = "ThompsonSampling"
"""


def write(folder, text):
    np.save(folder / "means.npy", bandit_means())
    (folder / "experiment.toml").write_text(text)
    return folder / "experiment.toml"


@pytest.mark.slow
def test_an_experiment_matches_python_and_can_be_plotted_again(tmp_path):
    out = tmp_path / "out"
    assert "80 of 80" in output_of("run", write(tmp_path, EXPERIMENT), "--out", out)
    results = jd.load(out)
    assert list(results) == ["E2D", "../my baseline"]
    learner = jd.learners.E2D(10, estimator=jd.estimators.TemperedAggregation(eta_r=2))
    models = jd.models.bernoulli_bandit(bandit_means())
    runs = jd.run(learner, models, None, 20, 4, record=["p", "posterior"])
    np.testing.assert_array_equal(results["E2D"].regret, runs.regret)
    assert (out / "regret.png").read_bytes().startswith(b"\x89PNG")
    output_of("plot", out, "--field", "suboptimality")
    assert (out / "suboptimality.png").exists()
    changed = write(tmp_path, EXPERIMENT.replace("eta_r = 2", "eta_r = 3"))
    assert "different experiment: it differs in learner" in error_of("run", changed, "--out", out)


MISTAKES = {
    "unknown key 'round'. Did you mean 'rounds'?": ("rounds", "round"),
    "E2D has no key 'gama'. Did you mean 'gamma'?": ("gamma", "gama"),
    "gamma is 0, but must be positive": ("gamma = 10", "gamma = 0"),
    "estimator: TemperedAggregation has no key 'eta'": ("eta_r", "eta"),
    "Did you mean 'ThompsonSampling'?": ("ThompsonSampling", "TompsonSampling"),
    "E2D has no key '_belief'": ("gamma = 10", "gamma = 10\n_belief = 1"),
    "E2D has no key '_game'": ("gamma = 10", "gamma = 10\n_game = 1"),
    "It takes goal, oracle, estimator.": ('"ThompsonSampling"', '"ThompsonSampling"\nxyz = 1'),
    "kind is 'Rule'": ("ThompsonSampling", "Rule"),
    "kind is 'View'": ("ThompsonSampling", "View"),
    "rounds is '20'": ("20", '"20"'),
    "seeds is missing": ("seeds = 4", ""),
    "truth is 9": ("seeds = 4", "seeds = 4\ntruth = 9"),
    "not valid TOML": ("[models]", "[models"),
    "name 'E2D' is taken": ("../my baseline", "E2D"),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named_before_anything_is_written(message, tmp_path):
    path = write(tmp_path, EXPERIMENT.replace(*MISTAKES[message]))
    assert message in error_of("run", path, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_the_demo_shows_e2d_ahead(tmp_path):
    lines = output_of("demo", "--plot", tmp_path / "demo.png").splitlines()
    e2d, thompson = (line for line in lines if "+-" in line)
    assert e2d.startswith("TiltedE2D") and any("SquareCB on a stream" in line for line in lines)
    assert float(e2d.split()[1]) < float(thompson.split()[2])
    assert (tmp_path / "demo.png").stat().st_size > 10_000


@pytest.mark.slow
def test_every_goal_and_learner_has_a_name(tmp_path):
    np.save(tmp_path / "rewards.npy", np.full((1, 2, 2, 2), 0.5))
    goals = ['"regret"', '"pac"', '"model-estimation"', '"preference"']
    goals.append('{kind = "RewardFree", reward_class = "rewards.npy"}')
    kinds = ['"MOPS"\ngamma = 5', '"OMLE"', '"Uniform"', '"ThompsonSampling"', '"Uniform"']
    text = 'rounds = 3\nseeds = 2\n[models]\nkind = "combination_lock"\nlength = 2\n' + "".join(
        f"[[learners]]\nkind = {kind}\ngoal = {goal}\n"
        for kind, goal in zip(kinds, goals, strict=True)
    )
    printed = output_of("run", write(tmp_path, text), "--out", tmp_path / "out")
    assert "the projected model's mean error" in printed
    shapes = [runs.output.shape for runs in jd.load(tmp_path / "out").values()]
    assert shapes == [(2, 4), (2, 4), (2, 4), (2, 16), (2, 1, 4)]
    assert (tmp_path / "out" / "suboptimality.png").exists()
