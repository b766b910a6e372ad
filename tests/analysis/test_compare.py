import csv
import io
import itertools
import re
import shutil
import subprocess

import numpy as np
import pytest
import scipy.stats

import jaxdec as jd
from jaxdec.analysis.comparison import latex_text, spreadsheet_text, with_interval
from tests.support.results import runs_with

NAMES = [
    r"a_b & 50% {of} $x^2$ #1 ~\input{/x}",
    '[1] <a|b> --- "q" !`',
    "*ε-greedy, Γ=λ é ϵ ≤ x² ñ ą 汉 Я 🙂",
    "=1+1",
    "\t@SUM(A1)",
    "red\x1b[31m\x9b\nnext",
]


def regrets(learners, seeds=12, rounds=3):
    generator = np.random.default_rng(0)
    shape = (learners, seeds, rounds)
    return (generator.exponential(size=shape[1:]) + generator.random(shape)).cumsum(-1)


def named(values, names="abcdef"):
    return {name: runs_with(own) for name, own in zip(names, values, strict=False)}


def assert_matches_scipy(found, index, first, second, confidence=0.95):
    test, count = scipy.stats.ttest_rel(first, second), len(found.learner)
    interval = test.confidence_interval(1 - (1 - confidence) / count)
    assert (found.lower[index], found.upper[index]) == pytest.approx(tuple(interval), rel=1e-9)
    assert found.difference[index] / found.standard_error[index] == pytest.approx(test.statistic)
    assert found.learner_mean[index] == pytest.approx(np.mean(first))
    assert found.baseline_mean[index] == pytest.approx(np.mean(second))
    assert found.seeds[index] == len(first)
    assert (found.won[index], found.lost[index]) == (sum(first < second), sum(first > second))
    worst = found.learner_worst[index], found.baseline_worst[index]
    assert worst == pytest.approx((max(first), max(second)))
    missed = scipy.stats.binom.pmf(0, len(first), found.missed_rate[index])
    assert missed == pytest.approx(1 - confidence)


def test_every_pair_matches_scipy():
    values = regrets(4) + np.arange(4)[:, None, None] / 4
    found = jd.compare(named(values), confidence=0.9)
    pairs = list(zip(found.learner, found.baseline, strict=True))
    assert pairs == list(itertools.combinations("abcd", 2))
    for index, pair in enumerate(itertools.combinations(values[..., -1], 2)):
        assert_matches_scipy(found, index, *pair, 0.9)
    apart = (found.upper < 0) | (found.lower > 0)
    assert apart.any() and not apart.all()


def test_a_batch_against_a_baseline_at_a_round_in_the_users_units():
    values = regrets(3)
    both = {"rounds": [10, 20, 25], "reward_scale": 4.0}
    runs = {
        "E2D": runs_with(values[:2], parameters={"gamma": np.array([3, 30])}, **both),
        "other": runs_with(values[2], **both),
    }
    found = jd.compare(runs, baseline="E2D, gamma=30", round=20)
    assert found.learner == ("E2D, gamma=3", "other") and "own units" in str(found)
    for index, own in enumerate(values[[0, 2]]):
        assert_matches_scipy(found, index, 4 * own[:, 1], 4 * values[1, :, 1])


def test_only_scores_are_rescaled():
    values = regrets(2)
    runs = {
        name: runs_with(0 * own, estimation_error=own, reward_scale=4.0)
        for name, own in zip("ab", values, strict=True)
    }
    assert_matches_scipy(jd.compare(runs, field="estimation_error"), 0, *values[..., -1])


def test_a_sweep_is_corrected_over_all_its_classes():
    values = regrets(4)
    found = jd.compare({"easy": named(values[:2]), "hard": named(values[2:])})
    assert found.to_frame()["class"].tolist() == ["easy", "hard"]
    assert_matches_scipy(found, 1, *values[2:, :, -1])


def test_seeds_are_matched_by_number_at_the_last_shared_round():
    first, second = regrets(2)
    order = np.array([11, 3, 7, 4, 9, 5, 10])
    runs = {
        "a": runs_with(first[:10], truth=np.arange(10) % 3),
        "b": runs_with(second[order, :2], seeds=order, truth=order % 3),
    }
    found, shared = jd.compare(runs), [3, 4, 5, 7, 9]
    assert_matches_scipy(found, 0, first[shared, 1], second[shared, 1])
    assert found.round == 2
    assert "only the seeds that both" in " ".join(found.notes)
    assert "The runs have 2 to 3 rounds." in found.notes


def test_a_seed_played_against_several_truths_counts_once():
    values, seeds, truth = regrets(2)[..., -1], np.arange(12) // 2, np.arange(12) % 2
    runs = {
        "a": runs_with(values[0], seeds=seeds, truth=truth),
        "b": runs_with(values[1, ::-1], seeds=seeds[::-1], truth=truth[::-1]),
    }
    assert_matches_scipy(jd.compare(runs), 0, *values.reshape(2, 6, 2).mean(-1))


def test_stopped_seeds_are_left_out_of_their_own_pairs_with_a_warning():
    values = regrets(3)
    values[0, :2, 1:] = np.nan
    with pytest.warns(jd.RuledOutWarning, match="up to 2 for a pair"):
        found = jd.compare(named(values))
    assert_matches_scipy(found, 0, *values[:2, 2:, -1])
    assert found.seeds.tolist() == [10, 10, 12] and "seeds" in str(found).splitlines()[0]
    assert jd.compare(named(values), round=1).seeds.tolist() == [12] * 3


def test_one_seed_and_no_variance_give_no_nan():
    one = jd.compare(named([[3], [1]]))
    assert (one.difference[0], one.lower[0], one.upper[0]) == (2, -np.inf, np.inf)
    assert r"$[-\infty, \infty]$" in one.to_latex()
    base = np.array([0.1, 0.7, 1.3])
    flat = jd.compare(named([base, base + 0.2, base + 0.3 - 0.3]), baseline="a")
    assert flat.lower.tolist() == flat.upper.tolist() == [pytest.approx(0.2), 0]
    assert (flat.won.tolist(), flat.lost.tolist()) == ([0, 0], [3, 0])
    assert "no width" in " ".join(flat.notes)


@pytest.mark.parametrize(
    ("other", "options", "message"),
    [
        (runs_with([1, 2], truth=[0, 2]), {}, "different truths in seed 1"),
        (runs_with([1, 2], seeds=[5, 6]), {}, "no seed in common"),
        (runs_with([1, 2], rounds=[7]), {}, "no round that every learner"),
        (runs_with([np.nan, np.nan]), {}, "no seed in which both"),
        (runs_with([1, np.inf]), {}, "is inf in seed 1"),
        (runs_with([1, 2]), {"round": 3}, "nearest that every learner recorded is 1"),
        (runs_with([1, 2]), {"round": 0.5}, "round is 0.5"),
        (runs_with([1, 2]), {"baseline": "secnod"}, "Did you mean 'second'"),
        (runs_with([1, 2]), {"confidence": 95}, "confidence is 95"),
        (runs_with([1, 2]), {"field": "upper"}, "did not record"),
        (runs_with(np.ones((2, 2, 1))), {"baseline": "second"}, "names 2 learners"),
        (runs_with(np.ones((300, 2, 1))), {}, "45,150 pairs"),
        ("path", {}, r"runs\['second'\] must be the result of jd.run"),
    ],
)
def test_what_cannot_be_compared_is_refused(other, options, message):
    with pytest.raises(ValueError, match=message):
        jd.compare({"first": runs_with([3, 5], truth=[0, 1]), "second": other}, **options)


def test_a_clear_lead_gets_no_verdict_but_shows_what_the_seeds_could_miss():
    lucky, steady = np.linspace(1, 2, 32), np.linspace(5, 7, 32)
    lucky[4] = 5.5
    found = jd.compare(named([lucky, steady]))
    assert found.upper[0] < 0 and found.worst_seed[0] == 4
    text = " ".join(str(found).split())
    assert f"{lucky.mean():.2f} / 6.00 " in text and " 31 / 1 5.50 / 7.00 " in text
    assert "strikes 8.94% of seeds" in text
    assert "*" not in text and "bold" not in found.to_latex()


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("a;=1+1", "a;'=1+1"),
        ('a; "@x";b', """a;' "@x";b"""),
        ("a\t-1", "a\t'-1"),
        ("x=1;y", "x=1;y"),
    ],
)
def test_no_separator_lets_a_formula_begin(name, written):
    assert spreadsheet_text(name) == written


def test_one_learner_is_refused():
    with pytest.raises(ValueError, match="needs two"):
        jd.compare(runs_with([1, 2]))


@pytest.mark.slow
@pytest.mark.parametrize("trials", [300, pytest.param(3000, marks=pytest.mark.slow)])
def test_the_intervals_hold_together_at_their_stated_rate(trials):
    generator, means = np.random.default_rng(1), np.arange(5.0)
    truth = np.array([first - second for first, second in itertools.combinations(means, 2)])
    held = np.zeros((trials, len(truth)), bool)
    for trial in range(trials):
        noise = generator.normal(size=(5, 8)) * (1 + means[:, None] / 2)
        found = jd.compare(named(means[:, None] + noise + 10 * generator.normal(size=8)))
        held[trial] = (found.lower <= truth) & (truth <= found.upper)
    together = held.all(axis=1).sum()
    assert scipy.stats.binomtest(together, trials, 0.95, alternative="less").pvalue > 0.01
    assert together < 0.99 * trials


@pytest.mark.parametrize(
    ("numbers", "shown"),
    [
        ((-12.3456, -15.551, -9.1402), ("-12.3", "[-15.6, -9.1]")),
        ((0.012345, 0.01201, 0.01268), ("0.01234", "[0.01201, 0.01268]")),
        ((12345.6, 10000.2, 14691.0), ("12346", "[10000, 14691]")),
        ((-0.01, -2.01, 1.99), ("0.0", "[-2.1, 2.0]")),
        ((3.04e-9, 1.02e-9, 5.06e-9), ("3.0e-9", "[1.0e-9, 5.1e-9]")),
        ((2.5e30, 1.2e30, 3.8e30), ("2.5e+30", "[1.2e+30, 3.8e+30]")),
        ((1.5, 1.5 - 1e-11, 1.5 + 1e-11), ("1.50000", "[1.49999, 1.50001]")),
        ((12345.678, 12345.678, 12345.678), ("12350", "[12350, 12350]")),
    ],
)
def test_digits_follow_the_interval_which_is_rounded_outwards(numbers, shown):
    assert with_interval(*numbers) == shown


def test_names_stay_text_in_a_terminal_and_a_spreadsheet(tmp_path):
    found = jd.compare({"-class": named(regrets(6), NAMES)}, baseline=NAMES[0])
    text = found.to_csv(tmp_path / "table.csv")
    assert (tmp_path / "table.csv").read_text("utf-8") == text
    for shown in (text, str(found), found.to_latex()):
        assert shown.replace("\n", "").isprintable()
    rows = list(csv.DictReader(io.StringIO(text)))
    assert [row["learner"] for row in rows[:4]] == [*NAMES[1:3], "'=1+1", "' @SUM(A1)"]
    assert (rows[0]["class"], rows[0]["baseline"]) == ("'-class", NAMES[0])
    assert [float(row["lower"]) for row in rows] == found.lower.tolist()
    assert found.to_frame()["learner"].tolist() == NAMES[1:]


def test_names_stay_text_in_latex():
    assert latex_text("[a_1] 5% & $ε--\\") == (
        r"{[}a\_1{]} 5\% \& \$$\varepsilon$-{}-\textbackslash{}"
    )
    table = jd.compare(named(regrets(6), NAMES)).to_latex()
    rows = [line for line in table.splitlines() if line.endswith(r"\\")]
    assert len(rows) == 16 and {len(re.findall(r"(?<!\\)&", row)) for row in rows} == {6}


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles(tmp_path):
    runs = named(regrets(6) * 1e-9 * np.arange(1, 7)[:, None, None], NAMES)
    tables = [
        jd.compare(runs).to_latex(),
        jd.compare({NAMES[0]: runs, NAMES[1]: runs}, baseline=NAMES[2]).to_latex(),
        jd.compare(named([[3], [1]])).to_latex(),
        *(latex_text(chr(code)) + r" \par" for code in range(0x2300)),
    ]
    body = "\n".join([r"\begin{document}", *tables, r"\end{document}"])
    (tmp_path / "paper.tex").write_text(r"\documentclass{article}\usepackage{booktabs}" + body)
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout
