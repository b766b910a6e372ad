"""Contextual bandits from files of labelled rows."""

import gzip
from pathlib import Path

import numpy as np
import pandas
import pytest

import jaxdec as jd
from jaxdec.cli.builders import build_models, build_problem
from tests.support import streams
from tests.support.command import output_of

CLEAN = "weight,colour,kind\n1.5,red,apple\n2.25,green,pear\n1000,red,apple\n"
FEATURES = [[1.5, 0, 1], [2.25, 1, 0], [1000, 0, 1]]
REAL = Path(__file__).parents[3] / "shared" / "data" / "classification"


def read(folder, text, name="fruit.csv", **options):
    data = text.encode()
    (folder / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    return build_problem({"file": name, "labels": "kind"} | options, folder)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (CLEAN, {}),
        (CLEAN, {"name": "fruit.csv.gz"}),
        ("\ufeffFruit\r\n\r\n" + CLEAN.replace("\n", "\r\n"), {"labels": " Kind"}),
        (CLEAN.replace(",", ";").replace(".", ",").replace("1000", "1.000"), {}),
        (CLEAN.partition("\n")[2], {"labels": "column 3"}),
        (CLEAN, {"labels": "column 3"}),
        (CLEAN.replace("\n", ",red\n"), {"skip": "red"}),
    ],
)
def test_each_way_to_save_a_table_gives_the_same_stream(tmp_path, text, options):
    stream = read(tmp_path, text, **options)
    assert stream.features.tolist() == FEATURES
    assert (stream.policy_names, stream.labels.tolist()) == (("apple", "pear"), [0, 1, 0])


def test_words_alone_and_numbers_that_are_categories(tmp_path):
    assert read(tmp_path, "a;kind\nx;NA\ny;none\n", keep="NA").policy_names == ("NA", "none")
    stream = read(tmp_path, "zip,kind\n7,10\n5,9\n7,9.0\n", categorical="zip")
    assert (stream.features.tolist(), stream.policy_names) == (
        [[0, 1], [1, 0], [0, 1]],
        ("9", "10"),
    )


@pytest.mark.parametrize("heading", ["", "Unnamed: 0", "row id", "...1"])
@pytest.mark.parametrize("numbers", [(0, 1, 3), (7, 2, 40)])
def test_a_saved_index_is_no_feature(tmp_path, heading, numbers):
    with pytest.warns(UserWarning, match="counts the rows"):
        stream = read(tmp_path, heading + ",x,kind\n{},2,a\n{},5,a\n{},4,b\n".format(*numbers))
    assert stream.features.tolist() == [[2], [5], [4]]


def test_gaps_are_marked_and_row_numbers_left_out(tmp_path):
    with pytest.warns(UserWarning) as caught:
        stream = read(tmp_path, ",x,kind\n0,2,a\n1,?,A\n2,4,b\n")
    assert stream.features.tolist() == [[2, 0], [3, 1], [4, 0]]
    for warning, words in zip(
        caught, ["counts the rows", "lacks 1", "both 'A' and 'a'"], strict=True
    ):
        assert words in str(warning.message)


@pytest.mark.parametrize(
    ("values", "message"), [(("$5", "$7"), "remove their units"), (("Red", "red."), "has both")]
)
def test_doubtful_categories_get_a_warning(tmp_path, values, message):
    with pytest.warns(UserWarning, match=message):
        read(tmp_path, "x,kind\n{},a\n{},b\n".format(*values))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CLEAN.replace("2.25", "2.2S"), {}, "line 3, column 'weight' is '2.2S'.*categorical"),
        (CLEAN.replace("2.25", "inf"), {}, "must be a finite number"),
        (CLEAN.replace("pear", ""), {}, "line 3 has no label"),
        (CLEAN.replace("pear", "NA"), {}, "line 3 has no label.*keep = 'NA'"),
        ("kind,x\na,1\nb,2\nGrand total,3\n", {}, "line 4 .* named like a summary"),
        ("kind,x\na,1\na Total,1\nb,2\n", {}, "line 3 .* named like a summary"),
        ("kind,x\na,1\nb,2\nAverage,1.5\n", {}, "line 4 .* named like a summary"),
        (CLEAN + CLEAN, {}, "line 5 repeats the header"),
        (CLEAN, {"labels": "knd"}, "Did you mean 'kind'"),
        (CLEAN, {"successes": "weight"}, "cannot be given with labels"),
        ("kind\na\nb\n", {}, "labels alone"),
        ("x;kind\n1.200;a\n5;b\n", {}, "mark is unclear"),
        ("id,kind\n" + "".join(f"u{n},{n % 2}\n" for n in range(30)), {}, "30 different texts"),
    ],
)
def test_a_doubtful_table_is_refused(tmp_path, text, options, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text, **options)


def test_a_stream_cannot_be_measured(tmp_path):
    table = {"features": [[0], [1]], "labels": ["a", "b"]}
    with pytest.raises(ValueError, match="jaxdec run"):
        build_models(table, tmp_path)


@pytest.mark.slow
def test_an_experiment_plays_what_python_does(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    features, labels = streams.points()
    pandas.DataFrame(features, columns=["x", "y"]).assign(wedge=labels).to_csv("w.csv", index=False)
    Path("e.toml").write_text(
        'rounds = 50\nseeds = 2\nbatch = 5\nfloor = 0.01\n[models]\nfile = "w.csv"\n'
        'labels = "wedge"\n[[learners]]\nkind = "SquareCB"\n'
        'oracle = {kind = "Ridge", random_features = 0}\n'
    )
    output_of("run", "e.toml", "--out", "out")
    learner = jd.learners.SquareCB(oracle=streams.LINEAR)
    expected = jd.run(learner, streams.wedges(), None, 50, 2, batch=5, floor=0.01)
    np.testing.assert_allclose(jd.load("out")["SquareCB"].regret, expected.regret)


@pytest.mark.slow
@pytest.mark.skipif(not REAL.exists(), reason="needs the UCI data sets")
@pytest.mark.parametrize(("name", "tuned_peer"), [("mushroom", 0.0057), ("optdigits", 0.127)])
def test_the_defaults_beat_tuned_vowpal_wabbit_on_real_data(name, tuned_peer):
    stream = build_problem({"file": f"{name}.csv.gz", "labels": "label"}, REAL)
    runs = jd.run(jd.learners.SquareCB(), stream, None, len(stream), 3)
    assert runs.suboptimality[:, -1].mean() <= tuned_peer
