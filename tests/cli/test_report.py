import json
import re

import numpy as np
import pytest

import jaxdec as jd
from jaxdec.cli.report_scope import Scales
from tests.support.classes import bandit_means, mdp_arrays
from tests.support.command import error_of, output_of


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("means.npy", bandit_means())


def test_a_report_on_mdps_has_every_goal_and_measure(tmp_path):
    arrays = mdp_arrays()
    np.savez(
        "mdps.npz",
        **dict(zip(("transitions", "initial", "rewards", "policies"), arrays, strict=True)),
    )
    np.save("rewards.npy", mdp_arrays(1)[2])
    text = output_of(
        "report", "mdps.npz", "--gamma", "30,0.3,3", "--steps", 0, "--reward-class", "rewards.npy"
    )
    goals = ["regret", "pac", "reward-free", "model-estimation", "preference"]
    assert re.findall(r"Worst-case DEC for (\S+)", text) == goals
    models = jd.models.tabular_mdp(*arrays)
    found = jd.worst_case_dec(models, [0.3, 3, 30], jd.goals.ModelEstimation(), steps=0)
    lower, upper = map(float, re.findall(r"^0.3 +(\S+) +(\S+)", text, re.MULTILINE)[3])
    assert 0.999 * found.lower[0] <= lower <= found.lower[0] <= found.upper[0] <= upper
    assert re.search(f"coverability +{jd.measures.coverability(models).value:.4g}\n", text)
    assert "bilinear rank" in text and "Hellinger decoupling" in text
    assert "V-type Bellman-eluder" in text and "Left out" not in text
    assert (tmp_path / "jaxdec-report.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_what_does_not_apply_is_an_error_only_if_asked_for(tmp_path):
    (tmp_path / "apples.toml").write_text('[models]\nkind = "random_partial_monitoring"\nsize = 3')
    assert "Left out: preference." in output_of("report", "apples.toml", "--steps", 0, "--gamma", 1)
    assert error_of("report", "apples.toml", "--goal", "preference")


def test_the_scales_follow_the_spread_of_the_values():
    means = np.array([[0.7, 0.3], [0.4, 0.6]])
    usual, small = (
        Scales.chosen(jd.models.bernoulli_bandit(factor * means), [], [], None)
        for factor in (1, 0.01)
    )
    assert (usual.gammas, usual.scale) == ([1, 10, 100, 1000, 10000], 0.05)
    assert (small.gammas[0], small.radii[-1], small.scale) == (100, 0.01, 0.0005)


@pytest.mark.slow
def test_json_holds_the_brackets_and_marks_a_sample(tmp_path):
    (tmp_path / "counts.toml").write_text("[models]\nsuccesses = [1, 2]\ntrials = [5, 5]\nsize = 2")
    options = "--gamma", 3, "--epsilon", 0.2, "--goal", "regret", "--json"
    report = json.loads(output_of("report", "counts.toml", *options))
    assert (report["format"], report["version"], report["of_sample"]) == ("jaxdec-report", 1, True)
    models = jd.models.from_counts([1, 2], [5, 5], size=2)
    (worst,), (constrained,) = (report[k]["regret"] for k in ("worst_case_dec", "constrained_dec"))
    assert worst["upper"] == jd.worst_case_dec(models, [3], steps=0).upper[0]
    assert constrained["upper"] == jd.constrained_dec(models, 0.2).upper
    assert report["measures"][0]["lower"] == jd.measures.psc(models, 3).lower


@pytest.mark.slow
def test_a_report_over_all_policies(tmp_path):
    (tmp_path / "lock.toml").write_text('[models]\nkind = "combination_lock"\nlength = 2')
    options = "--gamma", 1, "--policies", "all", "--search-budget", 1e6, "--goal", "regret"
    report = json.loads(output_of("report", "lock.toml", *options, "--json"))
    found = jd.worst_case_dec(
        jd.models.combination_lock(2), [1], policies="all", search_budget=1e6, steps=0
    )
    assert report["policies"] == "all"
    assert report["worst_case_dec"]["regret"][0]["upper"] == found.upper[0]
    assert "serves only" in error_of("report", "lock.toml", *options, "--goal", "preference")


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("--goal", "reward-free"),
        ("--goal", "best"),
        ("--steps", "-1"),
        ("--gamma", "0"),
        ("--scale", "-1"),
        ("--epsilon", "0"),
        ("--policies", "all"),
        ("--policies", "some"),
        ("--search-budget", "1e6"),
        ("--norm-bound", "1"),
        ("--plot", "no/x.png"),
        ("--plot", "x.doc"),
    ],
)
def test_bad_options_fail_before_any_work(option, value):
    assert option in error_of("report", "means.npy", option, value)


def test_the_goals_of_a_report_share_one_budget(tmp_path, monkeypatch):
    budgets = []

    def note_budget(*arguments, search_budget, **options):
        budgets.append(search_budget)
        raise ValueError("Nothing need be solved.")

    monkeypatch.setattr(jd, "worst_case_dec", note_budget)
    monkeypatch.setattr("jaxdec.cli.report.applicable_measures", lambda *_: [])
    (path := tmp_path / "lock.toml").write_text('[models]\nkind = "combination_lock"\nlength = 2')
    output_of("report", path, "--search-budget", 1e6)
    assert budgets[:2] == [5e5, 5e5] and not any(budgets[2:])
