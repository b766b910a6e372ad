"""What the command line imports, shows and caches."""

import os
from xml.etree import ElementTree

import matplotlib
import pytest
from matplotlib.figure import Figure

import jaxdec as jd
from jaxdec.cli.results import save_plot
from tests.support.classes import bandit_means
from tests.support.command import error_of, output_of
from tests.support.processes import finish, start

HELP = """
import runpy, sys
from jaxdec.cli.commands import app
commands = [command.callback.__name__.replace("_", "-") for command in app.registered_commands]
for arguments in (["--version"], ["--help"], *([name, "--help"] for name in commands)):
    sys.argv[1:] = arguments
    try:
        runpy.run_module("jaxdec", run_name="__main__")
    except SystemExit as ending:
        assert ending.code == 0
assert not {"jax", "numpy", "pandas", "matplotlib", "scipy"} & set(sys.modules)
"""
DEC = """
import atexit, sys
atexit.register(lambda: print("Imported:", *sys.modules))
from jaxdec.cli.commands import main
main()
"""


@pytest.mark.slow
def test_help_imports_nothing_heavy():
    printed = finish(start(HELP))
    assert f"jaxdec {jd.__version__}" in printed and "Bracket the Dig-DEC" in printed


@pytest.mark.slow
def test_dec_imports_only_what_it_uses_and_mends_a_truncated_cache(tmp_path):
    (tmp_path / "means.csv").write_text("a,b\n0.7,0.3\n0.4,0.6\n")
    home = {"HOME": str(tmp_path), "XDG_CACHE_HOME": None, "JAX_COMPILATION_CACHE_DIR": None}
    home["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = None  # so that every program is kept
    command = (DEC, "dec", tmp_path / "means.csv", "--gamma", 1)
    first, _, imported = finish(start(*command, **home)).partition("Imported:")
    unused = {"pandas", "matplotlib", "openpyxl", "optax", "jaxdec.runs"}
    assert "jax" in imported.split() and not unused & set(imported.split())
    entries = list(tmp_path.rglob("*-cache"))
    for entry in entries:  # as a killed writer leaves it
        entry.write_bytes(entry.read_bytes()[:10])
        os.utime(entry, (0, 0))
    assert finish(start(*command, **home)).partition("Imported:")[0] == first
    assert entries and all(entry.stat().st_size > 10 for entry in entries)


NAME = "red\x1b[31m\x07\x9b"


def test_control_characters_do_not_reach_the_terminal(tmp_path):
    rows = [",".join(map(str, row)) for row in bandit_means()]
    (tmp_path / "means.csv").write_text("\n".join([",".join(NAME + k for k in "abcd"), *rows]))
    (tmp_path / "run.toml").write_text(
        'rounds = 1\nseeds = 1\ntruth = 99\n[models]\nfile = "means.csv"\n'
        '[[learners]]\nkind = "Uniform"\nname = "red\\u001b[31m"'
    )
    for shown in (
        output_of("dec", tmp_path / "means.csv", "--gamma", "1,10"),
        error_of("run", tmp_path / "run.toml", "--out", tmp_path / "out"),
    ):
        assert "red [31m" in shown and shown.replace("\n", "").isprintable()


@pytest.mark.slow
@pytest.mark.parametrize("fonts", ["path", "none"])
def test_control_characters_do_not_reach_an_svg(fonts, tmp_path):
    models = jd.models.bernoulli_bandit(bandit_means())
    runs, found = jd.run(jd.learners.Uniform(), models, 0, 2, 2), jd.dec(models, [1, 10], 0)
    with matplotlib.rc_context({"svg.fonttype": fonts}):
        save_plot({NAME: {NAME: runs}}, tmp_path / "runs.svg", "regret")
        ax = jd.plots.dec_curves([1, 10], {NAME: found}, ax=Figure().subplots())
        ax.figure.savefig(tmp_path / "dec.svg")
    for path in (tmp_path / "runs.svg", tmp_path / "dec.svg"):
        ElementTree.parse(path)
        text = path.read_text("utf-8")
        assert "red [31m" in text and text.replace("\n", "").isprintable()
