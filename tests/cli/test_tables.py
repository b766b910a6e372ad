"""Tables as people save them give the clean file's class, or a message. Nothing here compiles."""

import gzip
import re
import warnings
from pathlib import Path

import numpy as np
import openpyxl
import pytest

import jaxdec as jd
from jaxdec.cli.builders import build_models, read_models
from jaxdec.cli.experiment import read_sweep
from tests.support.command import error_of

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

MEANS = [[0.7, 0.3], [0.4, 0.6]]
TABLE = "model,a,b\nsunny,0.7,0.3\ncloudy,0.4,0.6\n"
COUNTS = {"successes": "clicks", "trials": "views"}
HEAD, ARMS = "item,views,clicks\n", "A,12000,9\nB,150,6\n"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(text, file="table.csv", **options):
    if text is not None:
        Path(file).write_bytes(text if isinstance(text, bytes) else text.encode())
    return build_models({"file": file, **options}, Path(), from_command_line=True)


def drawn(successes=(9, 6), trials=(12000, 150)):
    return jd.models.from_counts(successes, trials, size=3).values


def counts(text, **options):
    return read(text, **COUNTS, size=3, **options).values


@pytest.mark.parametrize(
    "text",
    [
        "model;a;b\nsunny;0,7;0,3\ncloudy;0,4;0,6\n",
        "model;a;b\nsunny, warm;0.7;0.3\ncloudy;0.4;0.6\n",
        "0,7;0,3\n0,4;0,6\n",
        'a,b\n"0,7","0,3"\n"0,4","0,6"\n',
        "a\tb\n0,7\t0,3\n0,4\t0,6\n",
        "sep=:\na:b\n0.7:0.3\n0.4:0.6\n",
        "a,b\n70%,30 %\n40.0%,60%\n",
        "Weather\n\n" + TABLE,
        "Weather,,\n,,\nRows,2,\nName,Ann,\n" + TABLE,
        "Weather,,,\n,,,\n,model,a,b\n,sunny,0.7,0.3\n,cloudy,0.4,0.6\n",
        ",Arms,\n" + TABLE,
        "a,b,model\n0.7,0.3,sunny\n0.4,0.6,cloudy\n",
        "a,b\n0.7,0.3,\n0.4,0.6,\n",
        "run,a,b\n1,0.7,0.3\n2,0.4,0.6\n",
        "day,a,b\n2024-01-01,0.7,0.3\n2024-01-02,0.4,0.6\n",
        ",0.1,0.5\nsunny,0.7,0.3\ncloudy,0.4,0.6\n",
        "model,a,b\n1|2|3|4,0.7,0.3\n5;6;7;8,0.4,0.6\n",
        "name,model,baseline\nx,0.7,0.3\ny,0.4,0.6\n",
        "id,a,2\n,0.7,0.3\n,0.4,0.6\n",
        "model,,\n,0.7,0.3\ny,0.4,0.6\n",
        "model,a,b\nmean reverting,0.7,0.3\nmax,0.4,0.6\n",
    ],
)
def test_ordinary_means_are_read_in_silence(text):
    assert read(text).values.tolist() == MEANS


@pytest.mark.parametrize(
    "text",
    [
        HEAD + 'A,"12,000",9\nB,150,6\n',
        HEAD + "A,12\u202f000,9\nB,150,6\n",
        HEAD + "A,12000.000,9.0\nB,150,6\n",
        " Item , VIEWS,Clicks \n" + ARMS,
        "Clicks, March\n\nExported,2024,3\n" + HEAD + ARMS,
        "item;views;clicks;rate\nA;12000;9;0,08%\nB;150;6;4%\n",
        "item;views;clicks\nA;12.000,0;9\nB;150;6\n",
        HEAD + "Total Recall,12000,9\nAll stars,150,6\n",
    ],
)
def test_ordinary_counts_are_read_in_silence(text):
    np.testing.assert_array_equal(counts(text), drawn())


def suggested(message):
    """The options that a message offers, in order."""
    found = re.findall(r'--(\w+) (?:"(.*?)"|(\w+))', str(message))
    return [{key: int(word) if key == "header" else text or word} for key, text, word in found]


def doubted(reader, text):
    """What the text gives, and the options that its one warning offers."""
    with pytest.warns(UserWarning) as caught:
        values = reader(text)
    assert len(caught) == 1
    return values, suggested(caught[0].message)


WITH_ROW = [[0.1, 0.5], *MEANS]
WITH_COLUMN = [[0.25, 0.7, 0.3], [0.75, 0.4, 0.6]]
# Each file, its reading, and the reading that the warning's first option gives instead.
DOUBTFUL_MEANS = [
    (TABLE + "Average,0.55,0.45\n", MEANS, [*MEANS, [0.55, 0.45]]),
    ("model,a,b\nMean,0.55,0.45\nx,0.7,0.3\ny,0.4,0.6\n", MEANS, [[0.55, 0.45], *MEANS]),
    ("a,b,Average\n0.7,0.3,0.5\n0.4,0.6,0.5\n", MEANS, [[0.7, 0.3, 0.5], [0.4, 0.6, 0.5]]),
    ("Total,a,b\n1,0.7,0.3\n1,0.4,0.6\n", MEANS, [[1, 0.7, 0.3], [1, 0.4, 0.6]]),
    (TABLE + "Average,0.1,0.5\n", [*MEANS, [0.1, 0.5]], MEANS),
    (
        "model,a,b\nhigh,0.7,0.3\naverage,0.55,0.45\nlow,0.4,0.6\n",
        [MEANS[0], [0.55, 0.45], MEANS[1]],
        MEANS,
    ),
    ("scenario,0.1,0.5\nx,0.7,0.3\ny,0.4,0.6\n", MEANS, WITH_ROW),
    ("w,0.1,0.5\nx,0.7,0.3\ny,0.4,0.6\n", WITH_ROW, MEANS),
    ("0.1,0.5\n0.75,0.25\n", [[0.1, 0.5], [0.75, 0.25]], [[0.75, 0.25]]),
    ("scenario,a,b\n0.25,0.7,0.3\n0.75,0.4,0.6\n", MEANS, WITH_COLUMN),
    ("dose,a,b\n0.25,0.7,0.3\n0.75,0.4,0.6\n", WITH_COLUMN, MEANS),
    ("run,a,b\n0,0.7,0.3\n1,0.4,0.6\n", [[0, 0.7, 0.3], [1, 0.4, 0.6]], MEANS),
    ("model,Prior,a,b\nx,0.25,0.7,0.3\ny,0.75,0.4,0.6\n", MEANS, WITH_COLUMN),
    ("prior,a,b\n0.2,0.7,0.3\n0.2,0.4,0.6\n", [[0.2, 0.7, 0.3], [0.2, 0.4, 0.6]], MEANS),
    ("model,a,b,note\nx,0.7,0.3,new\ny,0.4,0.6,\n", MEANS, MEANS),
    ("Weather\n0.7,0.3\n0.4,0.6\n", MEANS, MEANS),
    ("a (%),b\n0.7,0.3\n0.4,0.6\n", MEANS, MEANS),
]


@pytest.mark.parametrize(("text", "reading", "other"), DOUBTFUL_MEANS)
def test_a_doubt_about_means_names_the_options_that_settle_it(text, reading, other):
    models, options = doubted(read, text)
    assert models.values.tolist() == reading
    assert read(text, **options[0]).values.tolist() == other
    assert read(text, **options[-1]).values.tolist() == reading


@pytest.mark.parametrize(
    "rows",
    [
        ARMS + "Total,12150,15\n",
        'Grand total:,"12,150",15\n' + ARMS,
        ARMS + "Average,6075,7.5\n",
        ARMS + "All items,12150,15\n",
        "A,12000,9\nSubtotal,12000,9\nB,150,6\n",
    ],
)
def test_a_total_is_no_arm(rows):
    values, (_, skip) = doubted(counts, HEAD + rows)
    np.testing.assert_array_equal(values, drawn())
    np.testing.assert_array_equal(counts(HEAD + rows, **skip), drawn())


def test_summaries_in_both_directions_and_of_several_kinds():
    text = "model,a,b,Avg\nx,0.7,0.3,0.5\ny,0.4,0.6,0.5\nTotal,1.1,0.9,\nMax,0.7,0.6,\n"
    with pytest.warns(UserWarning, match="summarises the others") as caught:
        models = read(text)
    assert (models.values.tolist(), len(caught)) == (MEANS, 3)
    assert (models.model_names, models.policy_names) == (("x", "y"), ("a", "b"))


def test_an_unnamed_total_stays_an_arm_with_a_warning():
    text = HEAD + "C,12150,15\n" + ARMS
    values, (skip, keep) = doubted(counts, text)
    np.testing.assert_array_equal(values, drawn((15, 9, 6), (12150, 12000, 150)))
    np.testing.assert_array_equal(counts(text, **keep), values)
    np.testing.assert_array_equal(counts(text, **skip), drawn())


def test_a_point_in_a_count_is_never_guessed_in_silence():
    text = HEAD + "A,12.000,9\nB,150,6\n"
    with pytest.raises(ValueError, match=r"line 2, column 'views' is '12\.000'") as refusal:
        counts(text)
    point, comma = suggested(refusal.value)
    np.testing.assert_array_equal(counts(text, **point), drawn(trials=(12, 150)))
    np.testing.assert_array_equal(counts(text, **comma), drawn())
    values, _ = doubted(counts, HEAD + "A,12.000,9\nB,150.000,6\n")
    np.testing.assert_array_equal(values, drawn(trials=(12, 150)))
    values, _ = doubted(counts, text.replace(",", ";"))
    np.testing.assert_array_equal(values, drawn())


@pytest.mark.parametrize(
    "text",
    [
        TABLE + "Source: the weather office\n",
        "model,a,b\n,rate,rate\nx,0.7,0.3\ny,0.4,0.6\n",
        "0,1\n0.7,0.3\n0.4,0.6\n",
    ],
)
def test_a_refusal_names_the_option_that_mends_it(text):
    with pytest.raises(ValueError) as refusal:
        read(text)
    assert read(text, **suggested(refusal.value)[0]).values.tolist() == MEANS


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (HEAD + "A,12,000,9\nB,150,6\n", COUNTS, "Put numbers with commas in quotes"),
        ("item,views,clicks,\nA,12,000,9,\nB,150,6,\n", COUNTS, "line 2 has 5 columns"),
        (HEAD + "A,200,100%\n", COUNTS, "'100%', but must be a count"),
        ("Title\n" + HEAD + ARMS, COUNTS | {"trials": "view"}, "Did you mean 'views'"),
        ("Views,VIEWS,clicks\n5,6,1\n", COUNTS, "names several columns"),
        ("a;b\n0,7;0.3\n", {}, "decimal comma, and this has a point"),
        ("a,b\n70,30\n", {}, "Percentages need their % sign"),
        ("0.7 0.3\n0.4 0.6\n", {}, "not with spaces"),
        ("x,0.7\ny,0.4,0.6\nz,0.1,0.2\n", {}, "line 2 has 3 columns"),
        ("model,a,b\nx,0.7,#DIV/0!\n", {}, "'#DIV/0!'"),
        ("model\nx\ny\n", {}, "'x', but must be a mean"),
        (TABLE, {"skip": ["suny"]}, "Did you mean 'sunny'"),
        (TABLE, {"skip": [3]}, "skip must be a name"),
        (TABLE, {"header": 9}, "header is 9"),
        (TABLE, {"decimal": "dot"}, "decimal is 'dot'"),
        (TABLE, {"encoding": "rot13"}, "must name a text encoding"),
        (TABLE, {"sheet": "One"}, "applies to .xlsx"),
        (TABLE, {"file": "x.npy", "header": 1}, "header applies to tables"),
        (
            gzip.compress(TABLE.encode(), mtime=0),
            {},
            "is a compressed file, which jaxdec does not read",
        ),
        (b"PK\x03\x04\xff", {}, "under another suffix"),
        (b"\xd0\xcf\x11\xe0", {"file": "x.xls"}, "old or binary Excel workbook"),
        ("[[0.7, 0.3],\n [0.4, 0.6]]", {"file": "x.json"}, "is a JSON file"),
        (TABLE, {"file": "x.xlsx"}, "is not an Excel workbook"),
    ],
)
def test_a_refusal_names_its_cause(text, options, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        read(text, **options)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_byte_order_mark_names_the_encoding(encoding):
    data = ("\ufeff" + TABLE.replace("sunny", "été").replace("\n", "\r\n")).encode(encoding)
    assert read(data).model_names == ("été", "cloudy")
    assert read(gzip.compress(data), "table.csv.gz").values.tolist() == MEANS


def test_totals_of_parts_are_no_arms():
    totals = "Total: all,12150,15\nTotal - phones,5000,4\nTotal (the whole shop),90000,70\n"
    with pytest.warns(UserWarning, match="summarises the others") as caught:
        np.testing.assert_array_equal(counts(HEAD + ARMS + totals), drawn())
    assert len(caught) == 3
    with pytest.raises(ValueError, match=r"line 4 .* not the sum of the others"):
        counts(HEAD + ARMS + "Total,90000,70\n")
    assert counts(HEAD + ARMS + "Total Recall,90000,70\n").shape == (3, 3)


@pytest.mark.parametrize("encoding", ["cp1252", "mac_roman"])
def test_an_encoding_is_named_and_never_guessed(encoding):
    data = TABLE.replace("sunny", "été").encode(encoding)
    with pytest.raises(ValueError, match="--encoding"):
        read(data)
    assert read(data, encoding=encoding).model_names == ("été", "cloudy")


def test_workbooks():
    book = openpyxl.Workbook()
    book.active.append(["Notes, with no number"])
    sheet = book.create_sheet("Rain")
    for row in (["Weather"], [], [None, "model", "a", "b"], [None, "x", 0.7, "30%"]):
        sheet.append(row)
    sheet.append([None, "y", 0.4, 0.6])
    book.save("book.xlsx")
    assert read(None, "book.xlsx").values.tolist() == MEANS
    book.create_sheet("Sums").append([0.5, "=1-A1"])
    book.save("book.xlsx")
    with pytest.raises(ValueError, match="--sheet Rain"):
        read(None, "book.xlsx")
    assert read(None, "book.xlsx", sheet="rain", decimal="comma").values.tolist() == MEANS
    with pytest.raises(ValueError, match="stores formulas' results"):
        read(None, "book.xlsx", sheet="Sums")


def test_toml_keys_read_a_table_as_the_options_do():
    text = "x;y;z\nété;0,7;0,3\nb;0,4;0,6\nSource: us\n"
    Path("table.csv").write_bytes(text.encode("cp1252"))
    table = 'file = "table.csv"\nencoding = "cp1252"\n'
    Path("class.toml").write_text(f"[models]\n{table}")
    with pytest.raises(ValueError, match="skip = 'line 4'"):
        read_models(Path("class.toml"))
    Path("class.toml").write_text(
        f"rounds = 1\nseeds = 1\n[models]\n{table}skip = 'line 4'\n"
        f"[truth]\n{table}skip = ['line 4', 'b']\n[[learners]]\nkind = 'Uniform'"
    )
    assert read_models(Path("class.toml")).values.tolist() == MEANS
    assert read_sweep(Path("class.toml"), {}).jobs[None]["Uniform"].models.model_names[0] == "été"


@pytest.mark.parametrize("command", ["dec --gamma 1", "dig-dec --eta 1", "report"])
def test_every_command_takes_the_options(command):
    Path("table.csv").write_bytes("é;x;x\nTitle\nn;k\n1.000;2.000\nA\nB\n".encode("cp1252"))
    options = "--encoding cp1252 --header 3 --skip A --skip B --decimal comma --keep n"
    message = error_of(*f"{command} table.csv {options} --successes k --trials n".split())
    assert "line 4: successes ('k') is 2000, more than trials ('n'), 1000" in message


NAMES = ["été", "a, b", "x;y", 'the "best"', "two\nlines", "扶寒", "v1|v2", "size 12", "=A1"]


def save(rng, header, rows, decimal):
    """A table with random furniture, as a workbook or as text. Returns its options."""
    margin = [""] * rng.integers(2)
    above = [["Results, 2024"], [], ["Exported by Ann"], []][: rng.integers(5)]
    lines = [*above, *([*margin, *row] for row in (header, *rows))]
    if rng.random() < 0.3:
        lines.insert(rng.integers(len(above) + 1, len(lines) + 1), [])
    if decimal == "." and rng.random() < 0.3:
        book = openpyxl.Workbook()
        for line, row in enumerate(lines, 1):
            for column, cell in enumerate(row, 1):
                book.active.cell(line, column, cell).data_type = "s"
        book.save("table.xlsx")
        return {"file": "table.xlsx"}
    separator = ";" if decimal == "," else rng.choice(list(",\t"))
    width, always = rng.choice([0, len(lines[-1]) + 1, 12]), rng.random() < 0.2

    def quoted(cell):
        needs = always or set(cell) & {separator, '"', "\n"}
        return '"' + cell.replace('"', '""') + '"' if needs else cell

    width = width and max(width, *map(len, lines))
    text = rng.choice(["\n", "\r\n", "\r"]).join(
        separator.join(map(quoted, row + [""] * (width - len(row)))) for row in lines
    )
    encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16"])
    Path("table.csv").write_bytes(text.encode(encoding))
    return {"encoding": "utf-16"} if encoding == "utf-16" else {}


def read_with_summaries(expected, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        models = read(None, **options)
    assert sum("summarises" in str(warning.message) for warning in caught) == expected
    return models


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_any_way_of_saving_means_gives_the_same_bits(seed):
    rng = np.random.default_rng(seed)
    for _ in range(100):
        thousandths = rng.integers(0, 1001, rng.integers(2, 6, 2))
        decimal, percent, averaged = rng.choice(list(".,")), *(rng.random(2) < 0.4)
        models, arms = (rng.permutation(NAMES)[:size].tolist() for size in thousandths.shape)
        rows = list(zip(models, thousandths, strict=True))
        if averaged:
            rows.insert(rng.choice([0, len(rows)]), ("Average", thousandths.mean(0)))
        style = "{:.1%}" if percent else "{:.3f}"
        cells = [[n, *(style.format(x / 1000).replace(".", decimal) for x in v)] for n, v in rows]
        options = save(rng, [rng.choice(["", " Model", "forecast"]), *arms], cells, decimal)
        found = read_with_summaries(averaged, **options)
        np.testing.assert_array_equal(found.values, thousandths / 1000)
        assert (list(found.model_names), list(found.policy_names)) == (models, arms)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_any_way_of_saving_counts_gives_the_same_bits(seed):
    rng = np.random.default_rng(seed)
    for _ in range(100):
        trials = rng.integers(1000, 10 ** rng.integers(4, 8), rng.integers(2, 7))
        successes, names = rng.integers(trials + 1), rng.permutation(NAMES)[: len(trials)].tolist()
        decimal, totalled, order = rng.choice(list(".,")), rng.random() < 0.4, rng.permutation(3)
        gap = rng.choice(["", "\u00a0", "'", "," if decimal == "." else "."])
        rows = list(zip(names, trials, successes, strict=True))
        if totalled:
            rows.insert(rng.choice([0, len(rows)]), ("TOTAL", trials.sum(), successes.sum()))
        cells = [[name, *(f"{x:,}".replace(",", gap) for x in counts)] for name, *counts in rows]
        header = [
            rng.choice([heading, heading.upper(), f" {heading} "])
            for heading in ("item", "views", "clicks")
        ]
        header, *cells = ([row[k] for k in order] for row in (header, *cells))
        options = save(rng, header, cells, decimal)
        found = read_with_summaries(totalled, **options, **COUNTS, names="item", size=3)
        np.testing.assert_array_equal(found.values, drawn(successes, trials))
        assert list(found.policy_names) == names


@pytest.mark.slow
def test_a_damaged_table_gives_a_class_or_a_message():
    rng, outcomes = np.random.default_rng(0), set()
    pieces = [*',;\t\n" .%-0x', "", "nan", "inf", "Total", "prior", "1e999", "model", "\n\n", "²"]
    for _ in range(1500):
        text, options = [(TABLE, {}), (HEAD + ARMS, COUNTS | {"size": 3})][rng.integers(2)]
        parts = re.split(r"([,\n])", text)
        for place in rng.integers(len(parts), size=rng.integers(1, 9)):
            parts[place] = pieces[rng.integers(len(pieces))]
        try:
            with warnings.catch_warnings(action="ignore"):
                values = read("".join(parts), **options).values
            assert values.size and np.all((values >= 0) & (values <= 1))
            outcomes.add("class")
        except ValueError as error:
            assert re.search(r"table\.csv|names several columns", str(error))
            outcomes.add("message")
    assert outcomes == {"class", "message"}


def test_a_first_column_that_is_named_like_a_parameter_is_questioned():
    with pytest.warns(UserWarning, match="could name the models"):
        assert read("discount,l,r\n0.25,0.71,0.33\n0.9,0.42,0.64\n").shape == (2, 3)
    assert read("alpha,beta\n0.7,0.3\n0.4,0.6\n").shape == (2, 2)


def test_one_of_two_columns_stays_an_arm_though_it_sums_to_one():
    with pytest.warns(UserWarning, match="read as an arm"):
        assert read("weight,diet\n0.7,0.3\n0.3,0.6\n").shape == (2, 2)
