"""Tables as people save them."""

import bz2
import gzip
import lzma
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xlsxwriter
from hypothesis import example, given, settings
from hypothesis import strategies as st

from nearkin.columns.notes import Note
from nearkin.files import delimited, reading, workbooks
from nearkin.files.options import ReadOptions
from nearkin.workflows.datasets import TargetOptions, load_dataset
from nearkin.workflows.roles import RoleOptions
from nearkin.workflows.wording import advised

PRICES = [1250.5, 980.25, 12000.0, 47.5, 3100.75, 860.0]
SIZES = [3.0, 1.0, 8.0, np.nan, 5.0, 2.0]
KINDS = ["007", "b c", "007", "b c", "007", "b c"]


def lines(sep=",", price=str, missing="", kind=str):
    rows = zip(PRICES, SIZES, KINDS, strict=True)
    cells = [(price(p), missing if np.isnan(s) else f"{s:.0f}", kind(k)) for p, s, k in rows]
    return "".join(sep.join(row) + "\n" for row in [("price", "size", "kind"), *cells])


def european(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


CLEAN = lines()
SAME = {
    **{f"separator {sep!r}": lines(sep) for sep in (";", "\t", "|", " , ", "; ")},
    **{f"missing {word}": lines(missing=word) for word in ("NA", "#N/A", "?", "n/a", " ", "-")},
    "spaces": lines("   ", missing="?", kind='"{}"'.format),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "Ctrl-Z": CLEAN + "\x1a",
    "blank rows": "\n" + CLEAN.replace("007\n", "007\n\n,,\n"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator on some rows": CLEAN.replace("007\n", "007,\n"),
    "quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "quoted and padded": re.sub(r"[^,\n]+", r' "\g<0>" ', CLEAN),
    "decimal commas": lines(";", lambda value: str(value).replace(".", ",")),
    "European thousands": lines(";", european),
    "quoted decimal commas": lines(",", lambda value: f'"{european(value)}"'),
    "thousands": lines(",", '"{:,.2f}"'.format),
    "spaced thousands": lines(";", lambda value: european(value).replace(".", "\u202f")),
    "dollars": lines(",", '"${:,.2f}"'.format),
    "euros": lines(";", lambda value: european(value) + " €"),
    "kroner": lines(";", lambda value: european(value) + " kr"),
    "no-break spaces": lines(";", lambda value: european(value) + "\u00a0€"),
    "narrow spaces": lines(";", lambda value: european(value) + "\u202f%"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "percentages": lines(",", "{}%".format),
    "title": "Sales in 2024\n\n" + CLEAN,
    "padded title": "Sales,,\n,,\n" + CLEAN,
    "title with commas": "Sales, by town, final\n" + CLEAN,
    "title with a date": "Exported,2024-01-05,\n" + CLEAN,
    "Excel's separator line": "sep=;\n" + lines(";"),
    "NumPy's header": "# " + CLEAN,
    "totals": CLEAN + "Total,19,\n",
    "totals and notes": CLEAN + "Total,19,\n,,\nSource: the shop,,\nAll in euros,,\n",
}


def as_bytes(content):
    return content if isinstance(content, bytes) else content.encode()


def load(tmp_path, content, target=None, roles=None, **options):
    path = tmp_path / "table.csv"
    if content is not None:
        path.write_bytes(as_bytes(content))
    return load_dataset(path, ReadOptions(**options), roles or RoleOptions(), TargetOptions(target))


def assert_clean(dataset):
    assert dataset.table.names == ["price", "size", "kind"]
    np.testing.assert_array_equal(dataset.features.columns, [PRICES, SIZES])
    assert dataset.y.tolist() == KINDS


@pytest.mark.parametrize("name", SAME)
def test_these_read_as_the_clean_file_does(tmp_path, name):
    assert_clean(load(tmp_path, SAME[name]))


def test_workbooks_parquet_and_other_encodings(tmp_path):
    path = tmp_path / "table.csv"
    frame = pd.DataFrame({"price": PRICES, "size": SIZES, "kind": KINDS})
    with xlsxwriter.Workbook(path) as book:
        book.add_worksheet("Notes").write(0, 0, "see the next sheet")
        sheet = book.add_worksheet("Data")
        sheet.write(0, 1, "A title")
        for number, row in enumerate([frame.columns, *frame.astype(object).fillna("").values]):
            sheet.write_row(2 + number, 1, row)
    assert_clean(load(tmp_path, None, sheet="data"))
    frame.to_parquet(path)
    assert_clean(load(tmp_path, None))
    frame.sample(frac=1, random_state=0).to_parquet(path)
    assert load(tmp_path, None).features.roles == ["row number", "number", "number", "target"]
    assert_clean(load(tmp_path, CLEAN.encode("utf-16"), encoding="utf-16"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("980.25,1,", "980.25,"), "line 3, column 3: this row has 2 values"),
        (CLEAN.replace("980.25,1,", "980.25,1,1,"), "line 3, column 4: this row has 4 values"),
        ("1,a\n" + "1,2,3,a\n4,5,6,b\n" * 3, "line 1, column 3: this row has 2 values"),
        (CLEAN.replace("980.25", "ask"), "line 3, column 1 (price): 'ask' is not a number"),
        (CLEAN.replace("1250.5", "ask"), "line 2, column 1 (price): 'ask' is not a number"),
        (CLEAN.replace("980.25", "inf"), "'inf' is not a number"),
        (
            "x,y\n" + "".join(f"{n * n},{n}.5\n" for n in range(8)) + "3,tbd\n",
            "'tbd' is not a number",
        ),
        (CLEAN.replace("980.25", "12€50"), "line 3, column 1 (price): '12€50' is not a number"),
        ("w,y\n" + "".join(f"{n}kg500,a\n" for n in range(9)), "'0kg500' is not a number"),
        ("a\tb\ty\nc\tc\td\n\t\tclass\n" + "1\t2\tu\n3\t4\tv\n" * 3, "header has several rows"),
        (
            "d,y\n" + "2024-02-28,a\n2024-01-05,b\n" * 3 + "2024-02-30,a\n",
            "'2024-02-30' is not a date",
        ),
        ("v,y\n" + '"[1, 2]",a\n' * 20 + '"[1, 2, 3]",b\n', "is not a list of 2 numbers"),
        ("v,y\n" + "[1. 2. ... 8. 9.],a\n" * 3, "was cut short when it was saved"),
        (gzip.compress(CLEAN.encode())[:-20], "damaged or cut short"),
        ('x,y\n"1,234",a\n"5,678",b\n', "line 2, column 1 (x): '1,234' could have a decimal mark"),
        ("x;y\n1.500;a\n950;b\n", "'1.500' could have a decimal mark"),
        ("x,y\n$5,a\n€6,b\n", "'€6' is not in $"),
        ("x,y\n5%,a\n0.5,b\n", "'0.5' is not in %"),
        ("x,x,y\n1,2,a\n3,5,b\n", "columns 1 and 2 are both named 'x'"),
        ("价格,类\n1,甲\n".encode("gb18030"), "--encoding gb18030"),
        (CLEAN.encode("utf-16-le"), "--encoding utf-16"),
        ("\n\n", "is empty"),
        (CLEAN + "Source: the shop\n", "If it is a note, remove it"),
        ("x,w,v,y\n,kg,,a\n" + "1.5,2.5,4,a\n7,3,1,b\n" * 4, "line 2, column 2 (w): 'kg' is not"),
        ("x,y\n", "at least 2 are needed"),
        (",".join("1" * 30_000), "the limit is 20,000"),
    ],
    ids=range(26),
)
def test_these_get_a_message_that_names_the_cause(tmp_path, content, message):
    with pytest.raises(ValueError, match=r"table\.csv") as error:
        load(tmp_path, content)
    message_given = advised(getattr(error.value, "note", Note(str(error.value))))
    assert message in message_given
    assert "--" not in str(error.value)


@pytest.mark.parametrize(("decimal", "values"), [(",", [1.234, 5.678]), (".", [1234, 5678])])
def test_decimal_settles_real_ambiguity(tmp_path, decimal, values):
    assert (
        load(tmp_path, "x;y\n1,234;a\n5,678;b\n", decimal=decimal).features.columns[0].tolist()
        == values
    )


@pytest.mark.parametrize(
    ("content", "names", "rows"),
    [
        ("2019,2020,kind\n1.5,2.5,a\n3.5,1.5,b\n", ["2019", "2020", "kind"], 2),
        (",0,1,2\n0,1.5,2.5,1\n1,3.5,1.5,0\n", ["", "0", "1", "2"], 2),
        ("text,spam\nwin cash,spam\nsee you,ham\n", ["text", "spam"], 2),
        ("color size kind\nred S a\nblue M b\nred M a\nblue S b\n", ["color", "size", "kind"], 4),
        ("rate,size,city\n1.5,2,city\n3.5,1,state\n", ["rate", "size", "city"], 2),
        ("red,a\nblue,b\nred,b\n", ["column 1", "column 2"], 3),
        (",,a\n28,56.5,a\n17,3.5,b\n11,2.5,b\n", ["column 1", "column 2", "column 3"], 4),
        ('note,kind\n"two\nlines, here",a\nplain,b\n', ["note", "kind"], 2),
        ('"open\ta\nmiddle\tb\nclosed"\ta\nlast\tb\n', ["column 1", "column 2"], 4),
    ],
)
def test_headers_and_quotes(tmp_path, content, names, rows):
    dataset = load(tmp_path, content)
    assert (dataset.table.names, len(dataset.y)) == (names, rows)


def test_lines_stay_right_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", 400)
    rows = [f"{n * 7 % 100}.5,{'ab'[n % 2]}\n" for n in range(900)]
    rows[300], rows[500] = '1.5,"a\nb"\n', "\n"
    assert len(load(tmp_path, "x,y\n" + "".join(rows)).y) == 899
    rows[800] = "oops,a\n"
    with pytest.raises(ValueError, match="line 803, column 1"):
        load(tmp_path, "x,y\n" + "".join(rows))


def test_an_archive_that_unpacks_too_far_is_refused(tmp_path, monkeypatch):
    pd.DataFrame({"x": PRICES}).to_excel(tmp_path / "big.xlsx")
    monkeypatch.setattr(workbooks, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(ValueError, match="unpacks to"):
        reading.read_table(tmp_path / "big.xlsx", ReadOptions())


def mutated(content, edits):
    content = bytearray(content)
    for place, length, insert in edits:
        start = place % (len(content) + 1)
        content[start : start + length] = insert[:length] if length % 2 else insert
    return bytes(content)


EDITS = st.lists(
    st.tuples(
        st.integers(0, 10**6),
        st.integers(0, 6),
        st.binary(max_size=5) | st.text(',;\t|"\n\r -.09e%$#a', max_size=5).map(str.encode),
    ),
    min_size=1,
    max_size=5,
)


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=500)
@given(st.sampled_from([*list(SAME)[::3], "gzip", "xlsx", "parquet", "npy"]), EDITS)
@example("missing #N/A", [(16, 0, b"\0"), (0, 0, b";")])
def test_a_mutated_file_gives_a_table_or_a_clear_error(tmp_path, kind, edits):
    path, frame = tmp_path / "table.csv", pd.DataFrame({"price": PRICES, "kind": KINDS})
    with path.open("wb") as file:
        writers = {
            "xlsx": frame.to_excel,
            "parquet": frame.to_parquet,
            "npy": lambda f: np.save(f, np.eye(4)),
        }
        writers.get(kind, lambda file: file.write(as_bytes(SAME[kind])))(file)
    try:
        outcome = len(load(tmp_path, mutated(path.read_bytes(), edits)).y) >= 2
    except ValueError as error:
        outcome = "table.csv" in str(error)
    assert outcome


# file: (target, rows, columns, task, the roles that are not "number")
PUBLIC = {
    "datingTestSet.txt": (None, 1000, 4, "classification", {}),
    "datingTestSet2.txt": (None, 1000, 4, "classification", {}),
    "vote.arff": (None, 435, 17, "classification", dict.fromkeys(range(16), "category")),
    "weather.numeric.arff": (None, 14, 5, "classification", {0: "category", 3: "category"}),
    "heart_scale": (None, 270, 14, "classification", {}),
    "mnist_test10k.npz": (None, 10000, 2, "classification", {0: "vector"}),
    "iris.data": (None, 150, 5, "classification", {}),
    "glass.data": (None, 214, 11, "classification", {0: "row number"}),
    "ecoli.data": (None, 336, 9, "classification", {0: "id"}),
    "phoneme.csv": (None, 5404, 6, "classification", {}),
    "pima-indians-diabetes.csv": (None, 768, 9, "classification", {}),
    "mammography.csv": (None, 11183, 7, "classification", {}),
    "oil-spill.csv": (None, 937, 50, "classification", {22: "constant"}),
    "haberman.csv": (None, 306, 4, "classification", {}),
    "abalone.csv": (None, 4177, 9, "regression", {0: "category"}),
    "sat.trn": (None, 4435, 37, "classification", {}),
    "pendigits.tra": (None, 7494, 17, "classification", {}),
    "magic04.data": (None, 19020, 11, "classification", {}),
    "letter-recognition.data": ("1", 20000, 17, "classification", {}),
    "shuttle.tst": (None, 14500, 10, "classification", {}),
    "winequality-white.csv": ("quality", 4898, 12, "classification", {}),
    "housing.csv": ("median_house_value", 20640, 10, "regression", {9: "category"}),
    "auto-mpg.data": ("1", 398, 9, "regression", {8: "text"}),
    "Folds5x2_pp.xlsx": ("EP", 9568, 5, "regression", {}),
    "SMSSpamCollection.tsv": ("1", 5574, 2, "classification", {1: "text"}),
    "penguins-raw.csv": (
        "Species",
        344,
        17,
        "classification",
        {3: "constant", 5: "constant", 6: "group", 8: "date"}
        | dict.fromkeys([0, 4, 7, 13, 16], "category"),
    ),
}


@pytest.mark.parametrize("file", PUBLIC)
def test_public_tables_read_with_no_options(data_folder, file):
    target, *expected = PUBLIC[file]
    dataset = load_dataset(data_folder / file, ReadOptions(), RoleOptions(), TargetOptions(target))
    roles = {
        index: role
        for index, role in enumerate(dataset.features.roles)
        if role not in ("number", "target")
    }
    assert [len(dataset.y), len(dataset.table.names), dataset.task, roles] == expected


def test_a_mostly_empty_default_target_is_refused(data_folder):
    with pytest.raises(ValueError, match=r"'Comments', is empty.*Likely columns.*'Species'"):
        load_dataset(
            data_folder / "penguins-raw.csv", ReadOptions(), RoleOptions(), TargetOptions()
        )
