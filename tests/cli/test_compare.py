import pytest
from matplotlib.image import imread

import jaxdec as jd
from tests.support.classes import bandit_means
from tests.support.command import error_of, output_of

SWEEP = """
rounds = 20
seeds = 8

[[models]]
kind = "revealing_bandit"
bits = 2
sweep = {gap = [0.1, 0.3]}

[[learners]]
kind = "Uniform"

[[learners]]
kind = "ThompsonSampling"
name = "T_1"

[[learners]]
kind = "ThompsonSampling"
name = "again"
"""


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compare")
    (folder / "sweep.toml").write_text(SWEEP)
    output_of("run", folder / "sweep.toml", "--out", folder / "swept")
    return folder / "swept"


def test_directories_from_python_are_compared_under_their_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    models = jd.models.bernoulli_bandit(bandit_means())
    runs = {
        name: jd.run(jd.learners.Uniform(), models, None, 2, seeds, out=name)
        for name, seeds in (("few", 2), ("more", 3))
    }
    assert output_of("compare", "few", "more") == str(jd.compare(runs))
    assert "needs two" in error_of("compare", "few")
    assert "names no format" in error_of("compare", "few", "more", "--out", "table.doc")
    assert "'latex'" in error_of("compare", "few", "more", "--format", "tex")
    assert "No such file" in error_of("compare", "few", "more", "--out", "no/table.csv")


@pytest.mark.slow
def test_a_sweep_gives_pythons_tables(swept, tmp_path):
    options = {"baseline": "Uniform", "field": "suboptimality", "round": 10, "confidence": 0.9}
    flags = [part for name, value in options.items() for part in (f"--{name}", value)]
    found = jd.compare(jd.load(swept), **options)
    assert len(found.learner) == 4
    assert output_of("compare", swept, *flags, "--format", "csv") == found.to_csv()
    printed = output_of("compare", swept, *flags, "--out", tmp_path / "table.tex")
    assert printed.startswith(str(found))
    assert (tmp_path / "table.tex").read_text() == found.to_latex()


@pytest.mark.slow
def test_learners_are_chosen_and_experiments_are_joined(swept):
    printed = output_of("compare", swept, "--learner", "T_1", "--baseline", "Uniform")
    assert "again" not in printed and "for all 2 comparisons" in " ".join(printed.split())
    assert "Did you mean 'again'" in error_of("compare", swept, "--learner", "agian")
    first, second = sorted(swept.glob("class-*"))
    assert f"{second}: T_1" in output_of("compare", first, second)
    assert "others do not" in error_of("compare", swept, first)


@pytest.mark.slow
def test_a_plot_has_the_width_asked_for(swept, tmp_path):
    for flags, pixels in (((), 975), (("--width", 6, "--bars"), 1800)):
        output_of("plot", swept, "--out", tmp_path / "plot.png", *flags)
        assert imread(tmp_path / "plot.png").shape[1] == pixels
    assert "at least 1.5" in error_of("plot", swept, "--width", 0)
