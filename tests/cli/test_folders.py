"""``search --scheduler``, on folders of Parquet files."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def table(cli, rng):
    table = pd.DataFrame(rng.integers(30, size=(300, 2)), columns=["x", "y"])
    table = table.assign(id=rng.permutation(300) * 7, name=[f"n{i}" for i in range(300)])
    return table.set_index("name")


def on_a_cluster(table, *options):
    Path("parts").mkdir()
    for part in range(3):
        table[100 * part : 100 * part + 100].to_parquet(f"parts/part.{part}.parquet")
    command = [sys.executable, "-m", "nearkin", "search", "parts", "--scheduler", "local"]
    return subprocess.run([*command, *options], capture_output=True, text=True, check=False)


def test_it_chooses_the_columns_and_pairs_that_a_plain_search_does(cli, table):
    table.to_parquet("whole.parquet")
    result = on_a_cluster(table, "--k", "3", "--id", "name")
    assert "left out 'id'" in result.stderr
    assert result.stdout == cli("search", "whole.parquet", "--k", 3, "--id", "name")[1]


def test_a_missing_value_is_named(table):
    table["y"] = np.where(np.arange(300) == 207, np.nan, table["y"])
    assert "part 3, row 8, column 3 (y): the value is" in on_a_cluster(table, "--k", "1").stderr


def test_the_output_may_not_be_among_the_inputs(table):
    result = on_a_cluster(table, "--k", "1", "-o", "parts/part.0.parquet")
    assert "is inside the input" in result.stderr
    pd.testing.assert_frame_equal(pd.read_parquet("parts/part.0.parquet"), table[:100])
