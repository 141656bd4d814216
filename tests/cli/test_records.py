"""``duplicates``, ``outliers``, ``fill``, and what ``cluster`` and ``draw`` tell."""

import io
import json
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from python_calamine import CalamineWorkbook


def frame(result, **options):
    assert result[0] == 0, result[2]
    return pd.read_csv(io.StringIO(result[1]), **options)


def words(rng, count):
    return ["".join(rng.choice(list("abcdefghiklmnoprstu"), 9)).title() for _ in range(count)]


def test_each_kind_of_slip_is_a_duplicate(cli, rng):
    table = pd.DataFrame(
        {
            "name": words(rng, 300),
            "town": rng.choice(words(rng, 20), 300),
            "paid": rng.uniform(100, 900, 300).round(2) + 0.001,
        }
    )
    copies = table[:6].copy()
    name = copies.name.tolist()
    copies["name"] = [
        name[0].upper(),
        f" {name[1][:4]} {name[1][4:]}",
        name[2][:-1],
        f"Z{name[3][1:]}",
        *name[4:],
    ]
    copies.loc[4, "paid"], copies.loc[5, "town"] = round(copies.paid[4]), None
    pd.concat([table, copies]).to_csv("t.csv", index=False)
    result = cli("duplicates", "t.csv")
    groups = frame(result).duplicate_group.fillna(0).tolist()
    assert groups == [*range(1, 7), *[0] * 294, *range(1, 7)]
    assert "beyond it" in result[2]
    assert frame(cli("duplicates", "t.csv", "--threshold", 0)).duplicate_group.count() == 4


def test_groups_do_not_chain(cli):
    first, last = "abcdefghijklmnop", "qrstuvwxyzqrstuv"
    names = [last[:n] + first[n:] for n in range(17)]
    Path("t.csv").write_text("name\n" + "\n".join(names))
    groups = frame(cli("duplicates", "t.csv", "--threshold", 0.3)).duplicate_group
    assert 2 <= groups.value_counts().max() <= 3


def test_an_outlier_is_named_with_its_columns(cli, rng):
    height = rng.normal(170, 9, 300)
    table = pd.DataFrame({"height": height, "weight": height - 100 + rng.normal(0, 2, 300)})
    table["noise"], table["team"] = rng.uniform(size=300), rng.choice(["a", "b"], 300)
    table.loc[7, ["height", "weight"]] = 155, 85  # neither is odd alone
    table.loc[9, "noise"] = np.nan
    table.to_csv("t.csv", index=False)
    scored = frame(cli("outliers", "t.csv"))
    assert scored.outlier_score.idxmax() == 7
    assert set(scored.outlier_columns[7].split(", ")) == {"height", "weight"}
    assert scored.outlier_score.median() == pytest.approx(1, abs=0.01)


def test_fill_changes_only_blanks_and_reports_its_error(cli, rng):
    size = rng.uniform(1, 99, 400).round(1)
    truth = pd.DataFrame({"size": size, "cost": [f"${3 * s:.2f}" for s in size]})
    truth["kind"], truth["code"] = np.where(size > 50, "big", "small"), "007"
    table = truth.astype(str)
    table.loc[:19, "cost"], table.loc[20:39, "kind"] = "", "NA"
    table.to_csv("t.csv", index=False)
    summary = json.loads(cli("fill", "t.csv", "--json", "-o", "out.csv")[1])
    filled = pd.read_csv("out.csv", dtype=str)
    assert (filled == table).to_numpy().sum() == table.size - 40
    assert (filled.kind == truth.kind).mean() > 0.99
    np.testing.assert_allclose(filled.cost.str.lstrip("$").astype(float), 3 * size, atol=3)
    assert [(one["column"], one["filled"]) for one in summary["filled"]] == [
        ("cost", 20),
        ("kind", 20),
    ]
    assert all(one["error"] < one["baseline_error"] / 5 for one in summary["filled"])


def test_fill_keeps_types(cli, penguins):
    given = pd.read_csv(penguins).astype({"sex": "category", "body_mass_g": "Int32"})
    given.to_parquet("t.parquet")
    assert cli("fill", "t.parquet", "-o", "out.parquet")[0] == 0
    filled = pd.read_parquet("out.parquet")
    assert filled.notna().all().all()
    assert (filled.body_mass_g.dtype, filled.sex.dtype) == ("int32", "category")
    assert (
        cli("outliers", penguins, "-o", "t.xlsx")[0]
        == cli("fill", "t.xlsx", "-o", "out.xlsx")[0]
        == 0
    )
    assert (
        CalamineWorkbook.from_path("out.xlsx")
        .get_sheet_by_index(0, load_merged_cells=False)
        .to_python()[4][2]
        > 30
    )


def test_clusters_are_described_saved_and_assigned(cli, rng):
    table = pd.DataFrame(rng.normal(size=(200, 3)), columns=["a", "b", "c"])
    table["side"] = np.where(np.arange(200) < 120, "left", "right")
    table.loc[120:, ["a", "b"]] += [4, -12]
    table.to_csv("t.csv", index=False)
    options = ["--k", 2, "--describe", "side", "--save", "model", "-o", "out.csv", "--json"]
    summary = json.loads(cli("cluster", "t.csv", *options)[1])
    small = summary["clusters"][1]
    assert [one["column"] for one in small["traits"]] == ["b", "a"]
    assert small["traits"][0]["effect"] == pytest.approx(
        (table.b[120:].mean() - table.b.mean()) / table.b.std(ddof=0)
    )
    assert (small["described"], summary["is_weak"]) == ({"side": "right (100%)"}, False)
    assert cli("predict", "model", "t.csv")[1] == Path("out.csv").read_text()
    assert "holds clusters" in cli("predict", "model", "t.csv", "--proba")[2]
    assert "holds clusters" in cli("ask", "model")[2]


@pytest.mark.parametrize("width", [1, 2, 6])
def test_one_cloud_has_weak_structure(cli, rng, width):
    np.save("t.npy", rng.normal(size=(500, width)))
    assert "structure is weak" in cli("cluster", "t.npy", "--k", 3)[2]


def test_draw_skips_blanks_and_keeps_row_numbers(cli):
    Path("t.csv").write_text("x,y\n2,\n5,4\n9,6\n4,7\n")
    _, output, notices = cli("draw", "t.csv", "--query", "4,6", "--k", 2, "-o", "t.dot")
    assert "skipped 1 row" in notices
    assert "2nd best" in output
    assert "(4, 7) row 3, at 1\n" in output


def test_blanks_that_come_together_are_filled_from_what_is_left(cli):
    lines = [
        f"{n}.5,," if n in (5, 95) else f"{n}.5,{10 * n + n * 7 % 13},{20 * n + 2 * (n * 7 % 13)}"
        for n in range(100)
    ]
    Path("t.csv").write_text("x,a,b\n" + "\n".join(lines))
    summary = json.loads(cli("fill", "t.csv", "--json", "-o", "out.csv")[1])
    assert pd.read_csv("out.csv").a[[5, 95]].tolist() == pytest.approx([56, 956], abs=15)
    assert 1 < summary["filled"][0]["error"] < 10  # x leaves about 3 unknown


@pytest.mark.parametrize(
    "write",
    [
        lambda n: f"{n * 1370:.2e} kg",
        lambda n: f"{n * 1.37e-13:.2e}",
        lambda n: f"-${n * 2.5:.2f}",
        lambda n: f"(${n * 2.5:.2f})",
        lambda n: f"${n * 1000.5:,.2f}",
        lambda n: f"{n * 1000.5:,.2f} €".translate(str.maketrans(",.", ".,")),
        lambda n: f"{n:04}",
        lambda n: f"{n}.0",
        lambda n: f"{n - 4.5}%",
    ],
)
def test_a_filled_number_is_written_like_the_others(cli, write):
    cells = [write(n % 3 + 3) for n in range(30)]
    pd.DataFrame({"kind": list("abc") * 10, "value": [None, *cells[1:]]}).to_csv(
        "t.csv", index=False
    )
    assert frame(cli("fill", "t.csv"), dtype=str).value.tolist() == cells


def test_fill_takes_decimals_and_leaves_a_nearly_empty_column(cli):
    prices = [None] + [Decimal(n % 3) + Decimal("0.25") for n in range(1, 90)]
    table = {"kind": list("abc") * 30, "price": prices, "rare": [1.5, 2, 3, 4, 5, 6] + [None] * 84}
    pd.DataFrame(table).to_parquet("t.parquet")
    assert "its 6 values are too few" in cli("fill", "t.parquet", "-o", "out.parquet")[2]
    assert pd.read_parquet("out.parquet").price[0] == Decimal("0.25")


def test_small_whole_numbers_are_never_roundings(cli):
    rows = [(time, chick, 40 + 12 * time + chick % 7) for time in range(22) for chick in range(50)]
    pd.DataFrame(rows, columns=["time", "chick", "weight"]).to_csv("t.csv", index=False)
    assert frame(cli("duplicates", "t.csv")).duplicate_group.isna().all()
