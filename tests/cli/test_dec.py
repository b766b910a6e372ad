import json
import subprocess
import sys

import numpy as np
import pandas
import pytest

import jaxdec as jd
from tests.support import oracles
from tests.support.classes import bandit_means, finite_arrays
from tests.support.command import error_of, output_of

MEANS = bandit_means()
FRAME = pandas.DataFrame(MEANS, columns=["a", "b", "c, d", "é"])

WRITERS = {
    "plain.npy": lambda path: np.save(path, MEANS),
    "named.npz": lambda path: np.savez(path, means=MEANS),
    "linear.npz": lambda path: np.savez(path, thetas=MEANS, features=np.eye(4)),
    "bare.csv": lambda path: np.savetxt(path, MEANS, delimiter=","),
    "header.csv": lambda path: FRAME.to_csv(path, index=False),
    "index.csv": FRAME.to_csv,
    "numbered.csv": lambda path: pandas.DataFrame(MEANS).to_csv(path, index=False),
    "doses.csv": lambda path: FRAME.set_axis([0.1, 0.2, 0.5, 1], axis=1).to_csv(
        path, index_label="model"
    ),
    "labels.csv": lambda path: FRAME.set_axis(list("vwxyz")).to_csv(path),
    "excel.csv": lambda path: FRAME.to_csv(path, encoding="utf-8-sig", lineterminator="\r\n"),
    "tabs.tsv": lambda path: FRAME.to_csv(path, sep="\t"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_dec(name, tmp_path):
    WRITERS[name](tmp_path / name)
    entries = json.loads(output_of("dec", tmp_path / name, "--gamma", "1,10", "--json"))
    assert [(entry["gamma"], entry["reference"]) for entry in entries] == [
        (1, "uniform"),
        (10, "uniform"),
    ]
    for entry in entries:
        value = oracles.bandit_dec(MEANS, entry["gamma"], np.full(5, 0.2))
        assert entry["converged"]
        assert entry["lower"] - 1e-9 <= value <= entry["upper"] + 1e-9
        assert (entry["value"], sum(entry["p"])) == pytest.approx((value, 1))


def test_finite_arrays(tmp_path):
    probs, rewards = finite_arrays()
    np.savez(tmp_path / "class.npz", probs=probs, rewards=rewards)
    printed = output_of("dec", tmp_path / "class.npz", "--gamma", 2, "--reference", 1, "--json")
    assert json.loads(printed)[0]["value"] == jd.dec(jd.models.finite(probs, rewards), 2, 1).value


@pytest.mark.slow
def test_counts_with_line_breaks_in_names(tmp_path):
    path = tmp_path / "counts.csv"
    path.write_text('text,won,tried\n"one\ntwo",1,9\nb,0,0\nc,4,5\nd,2,7\n')
    options = ("--successes", "won", "--trials", "tried", "--names", "text", "--size", 5)
    printed = output_of("dec", path, "--gamma", 3, "--json", *options)
    models = jd.models.from_counts([1, 0, 4, 2], [9, 0, 5, 7], size=5)
    assert json.loads(printed)[0]["value"] == jd.dec(models, 3, "uniform").value


def test_the_table_names_the_reference_and_explains_a_negative_value(tmp_path):
    path = tmp_path / "means.csv"
    WRITERS["labels.csv"](path)
    spread = output_of("dec", path, "--gamma", 100)
    assert "Reference: uniform" in spread
    assert "A negative value is no error" in spread
    point = output_of("dec", path, "--gamma", 100, "--reference", "w")
    assert "Reference: model 'w'" in point
    assert "negative" not in point


BAD_FILES = {
    "line 3, column 'b' is '1.5'": b"a,b\n0.1,0.2\n0.3,1.5\n",
    "line 1, column 2 is 'O.2'": b"0.1,O.2\n0.3,0.5\n",
    "line 2, column 1 is 'nan'": b"0.1,0.2\nnan,0.5\n",
    "line 2 has 1 columns": b"0.1,0.2\n0.3\n",
    "is empty": b"a,b\n",
    "not UTF-8": "é,b\n0.1,0.2\n".encode("cp1252"),
    "Check the quotes": b'a,"b\n0.1,0.2\n',
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_bad_table_is_explained(message, tmp_path):
    (tmp_path / "bad.csv").write_bytes(BAD_FILES[message])
    assert message in error_of("dec", tmp_path / "bad.csv", "--gamma", 1)


@pytest.mark.parametrize(
    ("rows", "message"),
    [("1,2.500\n", "must be whole numbers"), ("1,4\n2,5\n0,1\n3,10\n", "line 5 is the total")],
)
def test_counts_that_are_not_counts_are_refused(rows, message, tmp_path):
    (tmp_path / "counts.csv").write_text("won,tried\n" + rows)
    options = ("--gamma", 1, "--successes", "won", "--trials", "tried")
    assert message in error_of("dec", tmp_path / "counts.csv", *options)


def test_an_ambiguous_reference_is_refused(tmp_path):
    FRAME.set_axis(range(1, 6)).to_csv(tmp_path / "means.csv")
    command = ("dec", tmp_path / "means.csv", "--gamma", 1, "--reference")
    assert "could be the model named" in error_of(*command, 1)
    assert "model '5'" in output_of(*command, 5)


def test_pickles_are_never_read(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}], object))
    assert "pickled objects are never" in error_of("dec", tmp_path / "objects.npy", "--gamma", 1)


@pytest.mark.slow
def test_errors_exit_without_a_traceback(tmp_path):
    np.save(tmp_path / "means.npy", MEANS)
    assert "No such file" in error_of("dec", tmp_path / "absent.csv", "--gamma", 1)
    command = [sys.executable, "-m", "jaxdec", "dec", tmp_path / "means.npy", "--gamma", "0"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.endswith("Error: gamma[0] is 0, but must be positive.\n")
    assert "Traceback" not in result.stderr
