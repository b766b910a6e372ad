"""A directory takes more learners, classes and values, and plays only what is new."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import jaxdec as jd
from jaxdec.cli.experiment import read_sweep
from jaxdec.results.summary import missing_note
from jaxdec.storage import files
from tests.storage.test_resuming import segments  # noqa: F401
from tests.support.classes import bandit_means
from tests.support.command import error_of, output_of

ROUNDS, SEEDS = 20, 3


@pytest.fixture
def grow(tmp_path, monkeypatch, segments):  # noqa: F811
    """Runs an experiment in one directory, and returns how many settings it played."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("jaxdec.cli.running.save_plot", lambda *_: None)
    for seed, name in enumerate("abc"):
        np.save(name, bandit_means(seed))

    def played(models, *learners, command=output_of, options=()):
        lines = f"rounds = {ROUNDS}", f"seeds = {SEEDS}", f"models = {models}"
        Path("e.toml").write_text("\n".join([*lines, f"learners = [{', '.join(learners)}]"]))
        segments.rounds = 0
        printed = command("run", "e.toml", "--out", "out", *options)
        return segments.rounds / (ROUNDS * SEEDS) if command is output_of else printed

    return played


def e2d(gamma):
    return f'{{kind = "E2D", gamma = {gamma}}}'


def classes(names):
    return "[" + ", ".join(f'{{file = "{name}.npy"}}' for name in names) + "]"


def assert_plain(runs, seed, gamma):
    models = jd.models.bernoulli_bandit(bandit_means(seed))
    wanted = jd.run(jd.learners.E2D(gamma), models, None, ROUNDS, SEEDS)
    for field in ("regret", "played", "upper"):
        np.testing.assert_array_equal(getattr(runs, field), getattr(wanted, field))


def test_learners_and_values_are_added_even_if_that_renames_one(grow):
    lone = '{file = "a.npy"}'
    assert grow(lone, e2d(3)) == 1
    assert grow(lone, e2d(30), e2d(3)) == 1
    stored = jd.load("out")
    assert list(stored) == ["E2D, gamma=30", "E2D, gamma=3"]
    assert_plain(stored["E2D, gamma=3"], 0, 3)
    assert grow(lone, e2d(30), e2d([1, 3, 5])) == 2
    assert grow(lone, e2d(30), e2d([7, 5, 3, 1])) == 1
    assert grow(lone, e2d(30), e2d([7, 5, 3, 1])) == 0
    assert_plain(jd.load("out")["E2D"], 0, [7, 5, 3, 1])
    assert "differs in learner" in grow(lone, e2d(30), e2d([7, 5, 2]), command=error_of)
    assert "its 'E2D, gamma=30'" in grow(lone, e2d([7, 5, 3, 1]), command=error_of)


def test_a_lone_class_becomes_one_of_several(grow):
    assert grow('{file = "a.npy"}', e2d(3)) == 1
    before = {path: path.read_bytes() for path in Path("out").rglob("parts/*")}
    assert "its classes differ" in grow(classes("bc"), e2d(3), command=error_of)
    assert grow(classes("ba"), e2d(3)) == 1
    assert grow(classes("cab"), e2d(3), e2d(9)) == 4
    assert all(path.read_bytes() == data for path, data in before.items())
    Path("out").rename("moved")
    stored = jd.load("moved")
    assert list(stored) == ["c.npy", "a.npy", "b.npy"]
    for seed, name in enumerate("abc"):
        for gamma in (3, 9):
            assert_plain(stored[f"{name}.npy"][f"E2D, gamma={gamma}"], seed, gamma)


def named(name, gamma):
    return f'{{kind = "E2D", name = "{name}", gamma = {gamma}}}'


def test_runs_follow_their_learner_whatever_takes_its_name(grow):
    assert grow(classes("a"), e2d(3)) == 1
    assert grow(classes("a"), e2d(3), e2d([10, 30])) == 2
    assert grow(classes("a"), named("x", 3), named("y", [10, 30])) == 0
    assert grow(classes("a"), named("y", 3), named("x", [10, 30])) == 0
    assert_plain(jd.load("out")["a.npy"]["y"], 0, 3)
    assert_plain(jd.load("out")["a.npy"]["x"], 0, [10, 30])


def test_a_folder_never_passes_to_another_learner_while_a_job_may_write_there(grow, segments):  # noqa: F811
    def intrude():
        segments.during = lambda: None
        for others in ([e2d(27), e2d(9)], [], [e2d(81)]):
            Path("other.toml").write_text(text.replace(f"{e2d(9)}, {e2d(27)}", ", ".join(others)))
            cells = read_sweep(Path("other.toml"), {}).claimed_cells(Path("out"))
            folders.append([cell.directory.name[-1] for cell in cells])

    text = f"rounds = {ROUNDS}\nseeds = {SEEDS}\nmodels = {{file = 'a.npy'}}\n"
    text += f"learners = [{e2d(3)}, {e2d(9)}, {e2d(27)}]"
    folders, segments.during = [], intrude
    grow('{file = "a.npy"}', e2d(3), e2d(9), e2d(27))
    assert folders[0] == ["0", "2", "1"]
    assert not {"1", "2"} & {*folders[1], *folders[2]}


def test_what_failed_to_play_hides_no_earlier_results_and_can_be_corrected(grow, monkeypatch):
    def fail(*_):
        raise MemoryError

    def failing(*learners):
        with monkeypatch.context() as patch:
            patch.setattr("jaxdec.runs.engine.Engine.play", fail)
            assert "out of memory" in grow('{file = "a.npy"}', *learners, command=error_of)

    grow('{file = "a.npy"}', named("x", [1, 30]))
    failing(named("x", [1, 30]), named("y", 5))
    failing(named("x", [1, 30]), named("y", 7))
    failing(named("x", [1, 5, 30]))
    runs = jd.load("out", partial=True)["x"]
    assert_plain(runs, 0, [1, 30])
    assert runs.parameters["gamma"].tolist() == [1, 30] and runs.regret_bound().shape[0] == 2
    assert "the settings added to E2D" in jd.compare(runs).notes[-1]


def test_a_second_parameter_gets_an_axis_of_its_own(tmp_path, segments):  # noqa: F811
    def run(gamma, eta, out=tmp_path):
        learner = jd.learners.E2D(gamma, estimator=jd.estimators.TemperedAggregation(eta_r=eta))
        segments.rounds, models = 0, jd.models.bernoulli_bandit(bandit_means())
        return jd.run(learner, models, None, ROUNDS, SEEDS, out=out)

    run([3, 30], 1)
    run([3, 30], [[2], [1]])
    assert segments.rounds == 2 * ROUNDS * SEEDS
    grown = run([3, 10, 30], [[2], [1]])
    assert segments.rounds == 2 * ROUNDS * SEEDS
    np.testing.assert_array_equal(grown.regret, run([3, 10, 30], [[2], [1]], None).regret)
    np.testing.assert_array_equal(grown.regret, jd.load(tmp_path).regret)


def test_an_unfinished_shard_reads_no_results_and_partial_ones_say_what_is_missing(
    grow, monkeypatch
):
    read = files.read_archive

    def read_no_other_shard(path, kind, skipped=()):
        assert skipped or path.parent.name != "parts"
        return read(path, kind, skipped)

    with monkeypatch.context() as patch:
        patch.setattr(files, "read_archive", read_no_other_shard)
        grow('{file = "a.npy"}', e2d([1, 3]), e2d(9), e2d(27), options=("--shard", "0/5"))
        grow('{file = "a.npy"}', e2d([1, 3]), e2d(9), e2d(27), options=("--shard", "4/5"))
    stored = jd.load("out", partial=True)
    assert [runs.unfinished_seeds for runs in stored.values()] == [2, 2]
    note = "Partial results. Missing: all of E2D, gamma=9; 2 of 3 seeds of E2D; 2 of 3 seeds of"
    assert note in " ".join(output_of("plot", "out", "--partial").split())
    title = " ".join(jd.plots.learning_curves(stored).get_title("left").split())
    assert title.endswith("Missing: all of E2D, gamma=9; and 2 more.")
    assert jd.compare({"E2D": stored["E2D"]}).notes[-1].startswith(note[:60])


def test_results_that_exceed_the_budget_are_not_loaded(grow, monkeypatch):
    monkeypatch.setattr("jaxdec.cli.running._COPIES_TO_PLOT", 10**9)
    monkeypatch.setattr(jd, "load", None)
    printed = grow('{file = "a.npy"}', e2d(3), command=lambda *given: output_of(*given))
    assert re.search("no plot yet: Loading them would take .* jaxdec plot", printed)


def test_damage_that_is_found_on_loading_the_results_is_an_error(grow, monkeypatch):
    def damaged(_):
        raise files.StorageError("another shard's part is damaged")

    monkeypatch.setattr(jd, "load", damaged)
    assert "is damaged" in grow('{file = "a.npy"}', e2d(3), command=error_of)


def test_a_learner_that_is_missing_on_one_class_is_named_once(grow):
    grow(classes("ab"), e2d(3), e2d(9))
    shutil.rmtree("out/class-1/learner-1")
    note = missing_note(jd.load("out", partial=True))
    assert note == "Partial results. Missing: all of E2D, gamma=9 on b.npy."
