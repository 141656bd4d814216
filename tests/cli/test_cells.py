"""A cell means the same in each format, and comes back as it was."""

import datetime
import decimal
import io
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from python_calamine import CalamineWorkbook


def workbook(name, *rows):
    with xlsxwriter.Workbook(name) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row)
    return name


def text(name, content):
    Path(name).write_text(content, "utf-8")
    return name


def column(output, name):
    return pd.read_csv(io.StringIO(output), keep_default_na=False)[name].tolist()


def train(cli, content, *options):
    return cli("train", text("training.csv", content), "--plain", "--k", 1, "-o", "model", *options)


@pytest.mark.parametrize(("low", "cells"), [(10, [0.8, 0.1]), (0, [0.8, 0.1]), (10, [80, 10])])
def test_a_workbooks_percentages_meet_those_of_text(cli, low, cells):
    train(cli, "share,k\n" + f"{low}%,low\n90%,high\n" * 4)
    asked = workbook("asked.xlsx", ["share"], *([cell] for cell in cells))
    _, output, notices = cli("predict", "model", asked)
    assert column(output, "prediction") == ["high", "low"]
    assert ("was read as 80" in notices) == (cells[0] < 1)
    pairs = cli("search", "training.csv", asked, "--k", 1)[1]
    assert column(pairs, "neighbor") == [1, 0]


@pytest.mark.parametrize(
    ("training", "asked", "message"),
    [
        ("w,k\n" + "50 kg,a\n90 kg,b\n" * 4, "w\n160 lbs\n", "'160 lbs' is not in kg"),
        ("g,k\n" + "0.1,a\n3.5,b\n" * 4, "g\n2%\n", "could be a fraction or a number of points"),
        ("x;y;k\n" + "1,5;2;a\n7,5;3;b\n" * 4, "x,y\n5.500,2\n", "say which with --decimal"),
    ],
)
def test_a_number_that_could_mislead_the_model_stops_it(cli, training, asked, message):
    train(cli, training)
    status, output, notices = cli("predict", "model", text("asked.csv", asked))
    assert (status, output) == (1, "")
    assert message in notices


def test_text_in_a_workbook_has_the_users_decimal_mark(cli):
    table = workbook("table.xlsx", ["x", "y"], ["1,250", 1.125], ["1,500", 1.125])
    assert "say which with --decimal" in cli("search", table, "--k", 1)[2]
    for mark, distance in ((",", 0.25), (".", 250)):
        output = cli("search", table, "--k", 1, "--decimal", mark)[1]
        assert column(output, "distance") == [distance] * 2


def test_a_class_may_be_spelled_as_a_missing_value(cli):
    content = "x,region\n" + "1.5,NA\n5.5,Europe\n9.5,Asia\n" * 4
    assert "add --labels NA=NA" in train(cli, content)[2]
    train(cli, content, "--labels", "NA=NA")
    assert column(cli("predict", "model", text("asked.csv", "x\n1\n"))[1], "prediction") == ["NA"]


def test_a_workbook_gets_numbers_only_where_nothing_is_lost(cli):
    long = "0.12345678901234567891"
    table = text("table.csv", f"x,code,long\n2.50,1.1,{long}\n7.25,1.10,0.5\n")
    cli("cluster", table, "--k", 1, "--ignore", "code,long", "-o", "out.xlsx")
    sheet = CalamineWorkbook.from_path("out.xlsx").get_sheet_by_index(0, load_merged_cells=False)
    assert sheet.to_python()[1:] == [[2.5, "1.1", long, 0], [7.25, "1.10", 0.5, 0]]


def test_parquet_columns_come_back_whole(cli):
    zone = datetime.timezone(datetime.timedelta(hours=1))
    times = [datetime.datetime(2024, 3, 1, 0, 30, 0, part, zone) for part in (123_000, 456_000)]
    columns = {"x": [1.5, 7.0], "at": times, "ok": [True, None], "tags": [[1], []]}
    given = pa.table({**columns, "price": [decimal.Decimal("1.10"), None]})
    pq.write_table(given, "table.parquet")
    cli("cluster", "table.parquet", "--k", 1, "-o", "out.parquet")
    assert pq.read_table("out.parquet").drop_columns("cluster") == pq.read_table("table.parquet")
    written = column(cli("cluster", "table.parquet", "--k", 1)[1], "at")
    assert list(map(datetime.datetime.fromisoformat, written)) == times
