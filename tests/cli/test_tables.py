"""Tables as people have them, through each command that reads one."""

import datetime
import gzip
import io
import json
import tracemalloc
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from python_calamine import CalamineWorkbook
from scipy.spatial.distance import pdist
from sklearn.datasets import dump_svmlight_file

import nearkin
from nearkin.learn.auto.features import codewords
from tests.cli.test_cells import column, text, train, workbook
from tests.processes import output_of


def saved(name="t.csv", header=True, **columns):
    pd.DataFrame(columns).to_csv(name, index=False, header=header)
    return name


def evaluated(cli, table, *options):
    status, output, notices = cli("evaluate", table, "--json", *options)
    assert status == 0, notices
    summary = json.loads(output)
    return {**summary, "roles": [one["role"] for one in summary["columns"]], "notices": notices}


def sheet(name):
    book = CalamineWorkbook.from_path(name)
    return book.get_sheet_by_index(0, load_merged_cells=False).to_python()


@pytest.mark.parametrize(
    "content", ["0,1,2\n3,4,5\n6,7,8\n", "2000,2010,2020\n2001,2005,2030\n1999,2011,2015\n"]
)
def test_a_first_row_of_data_stays(cli, content):
    assert column(cli("search", text("t.csv", content), "--k", 1)[1], "query") == [0, 1, 2]


@pytest.mark.parametrize("first", ["0,1,2", "2000,2010,2020"])
@pytest.mark.parametrize("command", [["search", "--k", 1], ["cluster", "--k", 1], ["evaluate"]])
def test_a_header_of_numbers_is_announced(cli, first, command):
    table = text("t.csv", first + "\n" + "3.5,4,5\n6,7.5,8\n" * 4)
    assert "--no-header" in cli(command[0], table, *command[1:])[2]


def test_there_is_a_line_out_for_each_row_in(cli):
    train(cli, "a,b,y\n" + "1.5,2.5,u\n3.5,1.5,v\n" * 4)
    table = text("t.csv", "a,b\n1.5,2.5\n,\n3.5,1.5\n")
    assert column(cli("predict", "model", table)[1], "prediction")[::2] == ["u", "v"]
    assert column(cli("cluster", table, "--k", 1)[1], "cluster") == ["0", "", "0"]
    _, output, notices = cli("search", table, "--k", 1)
    assert (column(output, "neighbor"), "1 empty row" in notices) == ([2, 0], True)


@pytest.mark.parametrize("form", ["list", "tensor", "text", "numpy", "libsvm", "npz"])
def test_vectors_are_numbers(cli, rng, form):
    X = rng.standard_normal((200, 24)) * np.geomspace(1, 0.1, 24)
    y, table = (X[:, 0] > 0) * 1, f"t.{form}"
    X[:, 0] += 4 * y - 2
    if form in ("list", "tensor"):
        cells = list(X) if form == "list" else pa.FixedShapeTensorArray.from_numpy_ndarray(X)
        pq.write_table(pa.table({"v": cells, "y": y}), table)
    elif form in ("text", "numpy"):
        saved(table, v=X.tolist() if form == "text" else list(X), y=y)
    elif form == "libsvm":
        dump_svmlight_file(X, y, table, zero_based=False)
    else:
        np.savez(table, v=X, y=y)
    assert evaluated(cli, table)["errors"] == 0
    cli("train", table, "--plain", "-o", "model")
    assert np.mean(column(cli("predict", "model", table)[1], "prediction") == y) > 0.95
    wanted = "v" if form != "libsvm" else ",".join(map(str, range(1, 25)))
    found = column(cli("search", table, "--k", 1, "--columns", wanted)[1], "neighbor")
    assert found == nearkin.Index(X).query(None)[1][:, 0].tolist()
    assert cli("cluster", table, "--k", 2)[0] == 0


def test_a_vector_keeps_one_scale(rng):
    X = rng.standard_normal((50, 3)) * [100, 1, 0.01]
    frame = pd.DataFrame({"v": list(X)})
    points = nearkin.AutoKNNRegressor(scale="zscore").fit(frame, X[:, 0]).points(frame)
    assert np.ptp(pdist(points) / pdist(X)) < 1e-12


def test_a_libsvm_file_may_lack_the_last_features(cli):
    train(cli, "1 1:0.5 2:1 3:2\n-1 1:9 2:-1 3:1\n" * 4)
    assert column(cli("predict", "model", text("t", "0 1:9 2:-1\n"))[1], "prediction") == [-1]


ROWS = np.arange(120)
SCORES = np.random.default_rng(1).integers(1, 11, (3, 120))
CODES = np.random.default_rng(2).integers(10**6, 10**7, 120)
MONTHS = pd.period_range("2015-01", periods=120, freq="M")[SCORES[0] * 7]


@pytest.mark.parametrize(
    ("values", "role"),
    [
        ([f"QX {code}" if row % 4 == 0 else code // 10 for row, code in enumerate(CODES)], "id"),
        (np.array(["10115", "75001", "SW1A 1AA", "K1A 0B1", "EC1", "W1 2B"])[ROWS % 6], "category"),
        (np.array(["02134", "90210", "10001"])[ROWS % 3], "category"),
        (np.array(["2", "3", "4", "5more"])[ROWS % 4], "category"),
        (ROWS % 12 + 3, "number"),  # years of experience, within each person
        (ROWS + 1900, "number"),
        (ROWS + 1, "row number"),
        (CODES // 1000 * 1000, "number"),
        (MONTHS.astype(str), "date"),
        (MONTHS.strftime("%m/28/%Y"), "date"),
        (MONTHS.strftime("%Y%m%d"), "date"),
        (np.argsort(CODES) + 1, "number"),  # a rank
        (MONTHS.strftime("%d %b %Y"), "date"),
        (MONTHS.strftime("%m/01/%Y"), "unclear date"),
        (pd.to_timedelta(SCORES[0], "h"), "duration"),
        (SCORES[0] > 5, "boolean"),
    ],
    ids=range(16),
)
def test_roles_come_from_the_content(cli, values, role):
    table = saved(a=SCORES[1], b=values, y=SCORES[2] > 5)
    assert evaluated(cli, table, "--plain")["roles"] == ["number", role, "target"]
    assert json.loads(cli("cluster", table, "--k", 2, "--json")[1])["columns"][1]["role"] == role


def test_an_id_is_found_without_a_name(cli):
    table = saved(header=False, code=CODES, a=SCORES[0], b=SCORES[1])
    _, output, notices = cli("search", table, "--k", 1)
    assert "left out 'column 1'" in notices
    assert column(output, "neighbor") == nearkin.Index(SCORES[:2].T).query(None)[1][:, 0].tolist()
    assert evaluated(cli, table, "--plain")["roles"][0] == "id"


def test_a_few_amounts_are_no_classes(cli):
    table = saved(size=SCORES[0, :14] + 0.5, price=np.arange(14) ** 2 * 10 + 100)
    assert evaluated(cli, table)["task"] == "regression"


def test_the_model_remembers_which_comes_first_in_a_date(cli):
    notices = train(cli, "day,y\n" + "30/1/2019,winter\n2/7/2019,summer\n" * 4)[2]
    assert "with the day first" in notices
    table = text("t.csv", "extra,DAY\nx,7/2/2019\nx,1/7/2019\n")
    assert column(cli("predict", "model", table)[1], "prediction") == ["winter", "summer"]
    assert nearkin.load("model").predict(pd.read_csv(table)).tolist() == ["winter", "summer"]
    assert cli("ask", "model", typed="7/2/2019\n")[1].startswith("Prediction: winter")
    output = cli("predict", "model", table, "--month-first")[1]
    assert column(output, "prediction") == ["summer", "winter"]


def test_a_duration_is_the_same_in_any_unit(cli):
    waits = pd.Series(pd.to_timedelta(ROWS * 97 - 300, "min"))
    pd.DataFrame({"wait": waits.dt.as_unit("ns"), "y": ROWS + 0.5}).to_parquet("t.parquet")
    cli("train", "t.parquet", "--plain", "--k", 1, "-o", "model")
    asked = pd.DataFrame({"wait": (waits + pd.Timedelta(1, "s")).dt.as_unit("us")})
    asked.to_parquet("asked.parquet")
    for table in ("asked.parquet", saved(wait=asked["wait"])):
        assert column(cli("predict", "model", table)[1], "prediction") == list(ROWS + 0.5)
    np.testing.assert_array_equal(nearkin.load("model").predict(asked), ROWS + 0.5)


def test_other_parquet_types_pass_through(cli):
    ids = [uuid.UUID(int=row * 2**100) for row in range(3)]
    frame = pd.DataFrame({"x": [1.5, 2, 9], "span": pd.interval_range(0, 3)})
    frame["month"] = pd.period_range("2020-01", periods=3, freq="M")
    given = pa.Table.from_pandas(frame).append_column(
        "u", pa.array([u.bytes for u in ids], pa.uuid())
    )
    pq.write_table(given, "t.parquet")
    cli("cluster", "t.parquet", "--k", 1, "-o", "out.parquet")
    assert pq.read_table("out.parquet").drop_columns("cluster") == pq.read_table("t.parquet")
    # In a process that has not imported pandas, Arrow does not know its types.
    code = "from nearkin.cli import main; import sys; sys.argv[1:] = {}; main()"
    output_of(code.format(["cluster", "t.parquet", "--k", "1", "-o", "out.parquet"]))
    assert pq.read_table("out.parquet").drop_columns("cluster") == pq.read_table("t.parquet")
    output_of(code.format(["cluster", "t.parquet", "--k", "1", "-o", "out.csv"]))
    assert pd.read_csv("out.csv")["month"].tolist() == ["2020-01", "2020-02", "2020-03"]
    assert pd.read_csv("out.csv")["u"].tolist() == list(map(str, ids))


@pytest.mark.parametrize(
    "content",
    [
        "g,y\n" + "AA,red\nAa,pink\naa,white\n" * 40,
        "children,y\n" + "none,no\n1,yes\n2,yes\n3,yes\n" * 30,
        "region,y\n" + "NA,a\nEU,b\n,c\nAPAC,d\n" * 30,
        "x,region\n" + "1.5,NA\n5.5,EU\n9.5,AS\n" * 40,
    ],
    ids=range(4),
)
def test_no_cell_loses_its_meaning(cli, content):
    summary = evaluated(cli, text("t.csv", content))
    assert (summary["errors"], summary["rows"]) == (0, 120)
    table = pd.read_csv("t.csv", keep_default_na=False)
    X, y = table.iloc[:, :1], table.iloc[:, 1]
    assert nearkin.AutoKNNClassifier().fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("slip", ["Cafe\u0301", "Ｃａｆé", "Café.", "CAFÉ"])
def test_other_slips(cli, slip):
    table = text("t.csv", "x,kind\n" + "1.5,Café\n7.5,Bar\n" * 10 + f"1.5,{slip}\n")
    assert evaluated(cli, table, "--cv", 3, "--plain")["classes"] == ["Bar", "Café"]


@pytest.mark.parametrize("options", [[], ["--labels", "Tx=TX"]])
def test_a_slip_in_a_label_is_mended(cli, options):
    table = text("t.csv", "x,state\n" + "1.5,TX\n7.5,CA\n" * 10 + "1.5,Tx\n")
    summary = evaluated(cli, table, "--cv", 3, *options)
    assert (summary["classes"], summary["errors"]) == (["CA", "TX"], 0)
    assert ("read 'Tx' as 'TX'" in summary["notices"]) == (not options)


def test_a_thousand_shops_decide_the_target(cli, rng):
    shops = rng.permutation(10_000) % 1000
    table = saved(
        shop=[f"s{n}" for n in shops], noise=rng.random(10_000), y=rng.integers(2, size=1000)[shops]
    )
    assert evaluated(cli, table)["errors"] == 0


def test_memory_does_not_grow_with_the_categories(rng):
    peaks = []
    for count in (40, 4000) * 2:  # the first two may compile
        X = pd.DataFrame({"shop": rng.integers(count, size=20_000), "x": rng.random(20_000)})
        model = nearkin.AutoKNNRegressor(
            3, scale="zscore", metric="euclidean", categorical=["shop"]
        )
        tracemalloc.start()
        model.fit(X, X["x"])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[3] < 1.5 * peaks[2]


@pytest.mark.parametrize(("count", "least"), [(32, 8), (2048, 4), (5000, 2)])
def test_codewords_keep_categories_apart(count, least):
    assert pdist(codewords(count), "hamming").min() * 16 == least


def test_compressed_text_in_and_out(cli, penguins):
    Path("t.csv.gz").write_bytes(gzip.compress(penguins.read_bytes()))
    pd.read_csv(penguins, dtype=str, keep_default_na=False).to_csv("t.zip", index=False)
    cli("train", "t.csv.gz", "--target", 1, "--plain", "-o", "model")
    for command in (
        ["predict", "model"],
        ["cluster", "--k", 2],
        ["search", "--k", 1, "--columns", "year"],
    ):
        for table, output in (("t.csv.gz", "out.csv.gz"), ("t.zip", "out.csv.xz")):
            cli(*command, table, "-o", output)
            assert pd.read_csv(output).equals(pd.read_csv(io.StringIO(cli(*command, penguins)[1])))
        assert "cannot write .json" in cli(*command, penguins, "-o", "out.json")[2]


@pytest.mark.parametrize("cell", ["word, " * 30_000, "a line, and more\n" * 1200], ids=range(2))
def test_a_long_cell(cli, cell):
    table = saved(note=[cell, "b", "c", "d"], x=[1.5, 2, 3, 9])
    assert column(cli("cluster", table, "--k", 1, "--ignore", "note")[1], "note")[0] == cell


def test_a_workbook_keeps_its_types(cli):
    day, moment = datetime.date(2024, 3, 1), datetime.datetime(2024, 3, 1, 12, 30)
    rows = [
        ["x", "day", "ok", "code", "small", "mixed"],
        [1.5, day, True, "12345", 1e-7, moment],
        [4.0, day, False, "678", 2.0, "=1+1"],
    ]
    options = {"default_date_format": "yyyy-mm-dd hh:mm", "strings_to_formulas": False}
    with xlsxwriter.Workbook("t.xlsx", options) as book:
        written = book.add_worksheet()
        for number, row in enumerate(rows):
            written.write_row(number, 0, row)
    arguments = ["cluster", "t.xlsx", "--k", 1, "--ignore", "mixed"]
    cli(*arguments, "-o", "out.xlsx")
    kept = [[(type(cell), cell) for cell in row[:-1]] for row in sheet("out.xlsx")]
    assert kept == [[(type(cell), cell) for cell in row] for row in rows]
    cli(*arguments, "-o", "out.parquet")
    assert pq.read_table("out.parquet").to_pylist()[0] == {
        **dict(zip(*rows[:2], strict=True)),
        "mixed": str(moment),
        "cluster": 0,
    }
    assert column(cli(*arguments)[1], "mixed")[1] == "'=1+1"


def test_a_label_is_no_formula_and_a_csvs_own_cells_stay_as_typed(cli):
    train(cli, "x,y\n" + "1.5,=1+1\n7.5,-1\n" * 4)
    cli("predict", "model", text("t.csv", "x,=own\n1,=2+2\n8,-3\n"), "-o", "out.csv")
    assert Path("out.csv").read_text() == "x,=own,prediction\n1,=2+2,'=1+1\n8,-3,-1\n"
    assert cli("predict", "model", workbook("t.xlsx", ["x", "@a"], [8, -3]))[1].startswith("x,'@a,")
