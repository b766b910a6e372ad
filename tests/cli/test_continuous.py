import json
import re
from pathlib import Path

import numpy as np
import pandas
import pytest
from scipy import stats

import jaxdec as jd
from jaxdec.cli.builders import build_models
from jaxdec.cli.experiment import read_sweep
from jaxdec.models.continuous.counts import fit_beta_prior
from jaxdec.models.coverage import is_sample
from jaxdec.storage.fingerprint import fingerprint
from tests.support.command import error_of, output_of

COUNTS = ("counts.csv", "--successes", "won", "--trials", "tried", "--names", "item")
TABLE = {"file": "counts.csv", "successes": "won", "trials": "tried"}
ARMS = 'kind = "beta_bernoulli"\nalpha = [1, 2]\nbeta = [3, 1]\n'
LINEAR = (
    'kind = "linear_gaussian"\nfeatures = [[1, 0], [0, 1]]\nmean = [50, 55]\n'
    "covariance = [[100, 0], [0, 100]]\nsigma = 10\n"
)
MDPS = (
    'kind = "dirichlet_mdp"\ncounts = [[[1, 1], [1, 3]], [[1, 1], [2, 1]]]\ninitial = [1, 0]\n'
    "rewards = [[0.1, 0], [0, 0.4]]\nhorizon = 2\n"
)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("counts.csv").write_text("item,won,tried\nhat,19,200\nscarf,2,150\n")
    for name, table in {"arms": ARMS, "linear": LINEAR, "mdps": MDPS}.items():
        Path(f"{name}.toml").write_text(f"[models]\n{table}")


def experiment(models, top="", learner='kind = "ThompsonSampling"'):
    path = Path("experiment.toml")
    path.write_text(f"rounds = 60\nseeds = 4\n{top}\n[models]\n{models}\n[[learners]]\n{learner}\n")
    return path


@pytest.mark.parametrize(("alpha", "beta"), [(2, 400), (0.5, 0.5), (30, 10)])
def test_the_fitted_prior_maximises_the_likelihood(alpha, beta):
    rng = np.random.default_rng(0)
    trials = rng.integers(0, 2000, 300)
    successes = rng.binomial(trials, rng.beta(alpha, beta, 300))
    *fitted, caveat = fit_beta_prior(successes, trials)
    assert not caveat and fitted == pytest.approx([alpha, beta], rel=0.3)
    nearby = fitted * np.exp(0.01 * rng.normal(size=(50, 2)))
    best, *others = (
        stats.betabinom.logpmf(successes, trials, *prior).sum() for prior in (fitted, *nearby)
    )
    assert best > max(others)


@pytest.mark.parametrize(
    ("successes", "prior", "reason"),
    [
        ([0, 0, 0], (0.5, 30.5), "no successes"),
        ([10, 10, 10], (30.5, 0.5), "no failures"),
        ([3, 3, 3], (9.5, 21.5), "chance"),
    ],
)
def test_counts_without_spread_are_pooled(successes, prior, reason):
    fitted = fit_beta_prior(np.array(successes), np.full(3, 10))
    assert fitted[:2] == prior and reason in fitted.caveat


def test_arms_that_always_or_never_pay_get_the_lightest_prior():
    fitted = fit_beta_prior(np.array([0, 10]), np.full(2, 10))
    assert fitted[:2] == pytest.approx((0.05, 0.05), rel=1e-3) and "least" in fitted.caveat


def test_counts_become_a_posterior(capsys):
    models = build_models(TABLE | {"beta_prior": [2, 3], "names": "item"}, Path())
    assert (models.alpha.tolist(), models.beta.tolist()) == ([21, 4], [184, 151])
    assert models.policy_names == ("hat", "scarf")
    assert build_models(TABLE | {"kind": "beta_bernoulli"}, Path()).alpha.tolist() == [20, 3]
    fitted = fit_beta_prior(np.array([19, 2]), np.array([200, 150]))
    assert build_models(TABLE | {"beta_prior": "fit"}, Path()).alpha[0] == fitted.alpha + 19
    assert f"Beta({fitted.alpha:.4g}, {fitted.beta:.4g})" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE | {"beta_prior": [1, 0]}, "two numbers"),
        (TABLE | {"beta_prior": "best"}, "'fit'"),
        (TABLE | {"prior": [1, 1]}, "beta_prior"),
        (TABLE | {"beta_prior": [1, 1], "seed": 1}, "add size"),
        (TABLE | {"beta_prior": [1, 1], "alpha": [1, 1]}, "alpha cannot"),
        ({"means": [[0.5]], "beta_prior": "fit"}, "only to counts"),
        ({"successes": [1], "trials": [5], "beta_prior": "fit"}, "two numbers instead"),
        ({"kind": "from_prior"}, "kind"),
    ],
)
def test_bad_priors_are_refused(table, message):
    with pytest.raises(ValueError, match=message):
        build_models(table, Path())


def test_the_mark_of_a_sample_leaves_the_identity_alone():
    sample = jd.models.from_counts([1, 2], [5, 5], size=2)
    plain = jd.models.bernoulli_bandit(sample.means)
    assert is_sample(sample.named(policy_names=["a", "b"])) and not is_sample(plain)
    assert fingerprint(sample) == fingerprint(plain)


@pytest.mark.slow
def test_sample_complexity_says_that_it_measured_a_sample():
    sample = jd.models.from_counts([1, 2], [5, 5], size=2)
    with pytest.warns(UserWarning, match="sample of 2"):
        assert jd.sample_complexity(sample, 0.5, steps=0).of_sample
    plain = jd.models.bernoulli_bandit(sample.means)
    assert not jd.sample_complexity(plain, 0.5, steps=0).of_sample


@pytest.mark.slow
def test_dec_on_counts_names_the_option_for_the_whole_class():
    printed = output_of("dec", *COUNTS, "--gamma", 1, "--size", 2)
    assert "sample of an infinite class" in printed and "--beta-prior" in printed


@pytest.mark.slow
def test_dec_of_the_whole_class_is_at_the_posterior_mean():
    command = "dec", *COUNTS, "--gamma", 10, "--beta-prior", "1,1"
    (entry,) = json.loads(output_of(*command, "--json"))
    mean = [20 / 202, 3 / 152]
    expected = jd.dec(jd.models.beta_bernoulli([20, 3], [182, 149]), 10, mean)
    assert (entry["reference"], entry["covers"]) == (mean, "whole class")
    assert entry["value"] == expected.value
    assert re.search("hat: .*whole class", output_of(*command), re.DOTALL)


@pytest.mark.slow
def test_a_report_on_free_gaussian_arms_has_the_closed_form():
    report = json.loads(output_of("report", "linear.toml", "--gamma", 2, "--json"))
    (entry,) = report["worst_case_dec"]["regret"]
    assert entry["lower"] <= 1 / 8 <= entry["upper"] and report["models"] is None


@pytest.mark.parametrize(
    ("command", "remedy"),
    [
        ("dig-dec arms.toml --eta 1", "--size"),
        ("dig-dec linear.toml --eta 1", "--sigma"),
        ("dec arms.toml --gamma 1 --policies all", "--size"),
        ("dec arms.toml --gamma 1 --goal model-estimation", "--size"),
        ("report mdps.toml --search-budget 9", "finite class"),
        ("dec arms.toml --gamma 1 --reference uniform", "'mean'"),
        ("dec arms.toml --gamma 1 --beta-prior fit", "as beta_prior"),
    ],
)
def test_refusals_name_a_remedy(command, remedy):
    assert remedy in error_of(*command.split())


@pytest.mark.slow
def test_a_sample_serves_where_a_finite_class_is_needed():
    assert "2 models" in output_of("dig-dec", "arms.toml", "--eta", 1, "--size", 2)


def test_experiments_take_continuous_classes_sweeps_and_parameters():
    models = "successes = [1, 2]\ntrials = [5, 5]\nsweep = {beta_prior = [[1, 1], [2, 9]]}"
    path = experiment(models, "truth = [0.1, 0.3]", 'kind = "E2D"\ngamma = 3\ndraws = 8')
    jobs = [by_learner["E2D"] for by_learner in read_sweep(path, {}).jobs.values()]
    assert [job.problem.given.alpha.tolist() for job in jobs] == [[2, 3], [3, 4]]
    assert (jobs[0].outside.means.tolist(), jobs[0].learner.draws) == ([[0.1, 0.3]], 8)
    for kind in ("BayesUCB", "KLUCB", "LinUCB"):
        path = experiment(LINEAR if kind == "LinUCB" else ARMS, learner=f'kind = "{kind}"')
        assert type(read_sweep(path, {}).jobs[None][kind].learner).__name__ == kind
    assert "beta_prior" in error_of("run", experiment(ARMS, "prior = [1, 1]"), "--out", "out")


@pytest.mark.slow
@pytest.mark.parametrize("models", [LINEAR, MDPS], ids=["linear", "mdps"])
def test_continuous_runs_are_plotted_and_exported(models):
    assert "rejected" not in output_of("run", experiment(models), "--out", "out")
    assert "Saved the plot" in output_of("plot", "out")
    output_of("export", "out")
    regret = jd.load("out")["ThompsonSampling"].regret
    assert pandas.read_csv("out/results.csv")["regret"].to_numpy() == pytest.approx(regret.ravel())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxdec.MisfitWarning")
@pytest.mark.parametrize(
    "truth", ["means = [[0.95, 1.0]]", "alpha = [900, 900]\nbeta = [1, 1]"], ids=["one", "drawn"]
)
def test_a_truth_outside_the_class_is_reported(truth):
    models = f"means = [[0.7, 0.3], [0.4, 0.6]]\n[truth]\n{truth}"
    printed = output_of("run", experiment(models, learner='kind="E2D"\ngamma=10'), "--out", "out")
    rounds = jd.load("out")["E2D"].misfit_at
    assert re.search(r"lies? outside the class", printed) and "solves alone" in printed
    assert re.search(f"4 of 4, in rounds? {rounds.min()}", printed)
