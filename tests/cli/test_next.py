"""`jaxdec next`, from a table of counts to a split."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

import jaxdec as jd
from jaxdec.cli.builders import build_models
from jaxdec.models.continuous.counts import weak_beta_prior
from tests.support.command import error_of, output_of

DATA = Path(__file__).parents[3] / "shared" / "data"
COLUMNS = ("--successes", "clicks", "--trials", "views")
ROWS = ["hat,200,9", "scarf,150,2", "gloves,180,7", "socks,0,0"]


@pytest.fixture
def command(tmp_path):
    def arguments(rows, *options):
        (tmp_path / "counts.csv").write_text("\n".join(["item,views,clicks", *rows]))
        return "next", tmp_path / "counts.csv", *COLUMNS, "--batch", 1000, *options

    return arguments


@pytest.fixture
def planned(command):
    return lambda rows, *options: json.loads(output_of(*command(rows, "--json", *options)))


@pytest.mark.parametrize(("name", "goal"), [("regret", jd.goals.Regret()), ("pac", jd.goals.PAC())])
def test_the_command_gives_the_plan_of_the_posterior(planned, name, goal):
    found = planned(ROWS, "--names", "item", "--goal", name, "--beta-prior", "2,50")
    arms = jd.models.beta_bernoulli([11, 4, 9, 2], [241, 198, 223, 50])
    plan = jd.plan_batch(arms, 1000, goal=goal)
    assert (found["goal"], found["batch"], found["beta_prior"]) == (name, 1000, [2, 50])
    assert found["simple_regret"] == plan.simple_regret
    for key in ("allocation", "mean", "chance_best"):
        assert list(found[key]) == ["hat", "scarf", "gloves", "socks"]
        assert list(found[key].values()) == getattr(plan, key).tolist()


@pytest.mark.parametrize("prior", ["weak", "fit"])
def test_the_order_of_the_rows_changes_nothing(planned, prior):
    options = "--names", "item", "--beta-prior", prior
    assert planned(ROWS, *options) == planned(ROWS[::-1], *options)


def test_the_text_shows_the_prior_and_every_arm(command, planned):
    rows = [*ROWS, '"red\x1b[31m\nbelt",900,1']
    printed, found = output_of(*command(rows, "--names", "item")), planned(rows, "--names", "item")
    assert f"Beta(1, {found['beta_prior'][1]:.4g})" in " ".join(printed.split())
    (line,) = (line for line in printed.splitlines() if line.endswith("  hat"))
    trials, mean, chance, *rest = line.split()
    assert int(trials) == found["allocation"]["hat"] and rest == ["9", "200", "hat"]
    assert float(mean) == pytest.approx(found["mean"]["hat"], abs=1e-4)
    assert chance == f"{found['chance_best']['hat']:.2%}"
    assert "red [31m belt" in printed and printed.replace("\n", "").isprintable()


def test_trials_of_no_known_arm_become_an_arm_only_on_request(command, planned):
    rows, named = [*ROWS, "NA,40,6"], ("--names", "item")
    assert "line 6 is named 'NA'" in error_of(*command(rows, *named))
    assert planned(rows, *named, "--skip", "line 6") == planned(ROWS, *named)
    assert "NA" in planned(rows, *named, "--keep", "NA")["allocation"]


def test_every_arm_gets_a_name_of_its_own(planned):
    assert list(planned(ROWS)["allocation"]) == ["arm 0", "arm 1", "arm 2", "arm 3"]
    rows = ["hat,200,9", "hat,150,2", ",180,7", "hat (arm 0),10,1"]
    with pytest.warns(UserWarning, match="line 2 shares the name 'hat'"):
        allocation = planned(rows, "--names", "item")["allocation"]
    assert list(allocation) == ["hat (arm 0) (arm 0)", "hat (arm 1)", "arm 2", "hat (arm 0)"]
    assert sum(allocation.values()) == 1000


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (["a,10,3"], [1000]),
        (["a,0,0", "b,0,0", "c,0,0"], [334, 333, 333]),
        (["a,1000000000,0", "b,1000000000,0"], [500, 500]),
        (["a,1000000000,999999000", "b,1000000000,1000000000"], [0, 1000]),
    ],
)
def test_extreme_tables(command, planned, rows, expected):
    assert list(planned(rows)["allocation"].values()) == expected
    assert "If you stop now" in output_of(*command(rows))


def test_the_weak_prior_follows_the_average_arm():
    def prior(successes, trials):
        return weak_beta_prior(np.array(successes, float), np.array(trials, float))

    assert prior([0, 0], [0, 0]) == prior([3, 7], [10, 10]) == (1, 1)
    assert prior([4, 6, 0], [1000, 1000, 0]) == pytest.approx((1, 1991 / 11))
    assert prior([996, 994], [1000, 1000]) == pytest.approx((1991 / 11, 1))
    # An arm with a billion trials does not drown one with ten.
    assert prior([0, 5], [1e9, 10]) == pytest.approx((1, 31 / 11))
    counts = {"successes": [4, 6], "trials": [1000, 1000], "beta_prior": "weak"}
    assert build_models(counts, Path()).beta == pytest.approx(1991 / 11 + np.array([996, 994]))


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (ROWS, ("--batch", 0), "--batch is 0"),
        (ROWS, ("--goal", "preference"), "must be one of 'regret', 'pac'"),
        (ROWS, ("--beta-prior", "0,1"), "'fit', 'weak', or two numbers"),
        (ROWS, ("--names", "itme"), "Did you mean 'item'?"),
        (["hat,2,9"], (), "not swapped"),
        (["hat,2e12,9"], (), "line 2 has 2,000,000,000,000 trials"),
    ],
)
def test_bad_input_names_its_cause(command, rows, options, message):
    assert message in error_of(*command(rows, *options))


def test_another_format_is_named_as_the_cause(tmp_path):
    np.save(tmp_path / "counts.npy", np.ones((2, 2)))
    assert "Save it as .csv" in error_of("next", tmp_path / "counts.npy", *COLUMNS, "--batch", 5)


@pytest.mark.skipif(not DATA.is_dir(), reason="the public data is absent")
@pytest.mark.parametrize(
    ("file", "successes", "trials", "names"),
    [
        ("caption-contest-559.csv", "funny", "count", "caption"),
        ("open-bandit-men.csv", "clicks", "impressions", "item_id"),
    ],
)
def test_real_tables_agree_with_sampling(file, successes, trials, names):
    options = "--successes", successes, "--trials", trials, "--names", names, "--batch", 5000
    found = json.loads(output_of("next", DATA / file, *options, "--json"))
    with (DATA / file).open(encoding="utf-8", newline="") as text:
        rows = list(csv.DictReader(text))
    assert list(found["allocation"]) == [row[names].strip() for row in rows]
    assert sum(found["allocation"].values()) == 5000
    won, tried = (np.array([int(row[column]) for row in rows]) for column in (successes, trials))
    alpha, beta = found["beta_prior"]
    draws = np.random.default_rng(0).beta(alpha + won, beta + tried - won, (20_000, len(rows)))
    shares = np.bincount(draws.argmax(axis=1), minlength=len(rows)) / 20_000
    assert list(found["chance_best"].values()) == pytest.approx(shares, abs=0.01)
