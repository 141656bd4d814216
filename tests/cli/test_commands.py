import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from python_calamine import CalamineWorkbook
from sklearn.metrics import r2_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

TEXTBOOK = ["--k", 3, "--metric", "euclidean", "--weights", "uniform"]
COMMANDS = ["evaluate", "train", "predict", "ask", "search", "cluster", "draw", "warmup"]
COMMANDS += ["duplicates", "outliers", "fill"]


def frame(text):
    return pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False)


def write(name, text):
    Path(name).write_text(text, "utf-8")
    return name


@pytest.fixture
def model(cli, penguins):
    assert cli("train", penguins, "--target", "species", "--plain", "-o", "model")[0] == 0
    return "model"


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(cli, command):
    status, output, _ = cli(command, "--help")
    assert status == 0
    assert f"nearkin {command}" in output.partition("Example:")[2]


@pytest.mark.parametrize(("scale", "errors"), [("minmax", 5), ("none", 24)])
def test_the_dating_table(cli, data_folder, scale, errors):
    arguments = [
        data_folder / "datingTestSet2.txt",
        *TEXTBOOK,
        "--scale",
        scale,
        "--holdout",
        0.1,
        "--no-shuffle",
    ]
    output = cli("evaluate", *arguments)[1]
    assert "Target: column 4 (classification)" in output
    assert f"{errors} errors of 100" in output


def test_asking_the_dating_model(cli, data_folder):
    options = [
        *TEXTBOOK,
        "--scale",
        "minmax",
        "--names",
        "miles,games,ice,liking",
        "--labels",
        "2=a little",
    ]
    cli("train", data_folder / "datingTestSet2.txt", *options, "-o", "model")
    status, output, prompts = cli("ask", "model", typed="lots\n10000\n10\n0.5\n")
    assert (status, output.splitlines()[0]) == (0, "Prediction: a little (67% of the vote)")
    assert prompts.count("miles (0 to 91273)") == 2
    assert "input ended" in cli("ask", "model", typed="1\n")[2]


def test_regression_scores_equal_scikit_learns(cli, rng):
    X = rng.random((200, 3)) * [1, 50, 1000]
    X[0] *= 50  # a tested outlier, which must not reach the scaling
    y = X @ [9, 0.1, 0.001]
    np.save("table.npy", np.c_[X, y])
    options = [
        *TEXTBOOK,
        "--scale",
        "zscore",
        "--holdout",
        0.25,
        "--no-shuffle",
        "--predictions",
        "out.csv",
    ]
    summary = json.loads(cli("evaluate", "table.npy", *options, "--json")[1])
    expected = (
        make_pipeline(StandardScaler(), KNeighborsRegressor(3)).fit(X[50:], y[50:]).predict(X[:50])
    )
    np.testing.assert_allclose(pd.read_csv("out.csv")["predicted"], expected)
    assert (summary["task"], summary["rows"], summary["tested"], summary["k"]) == (
        "regression",
        200,
        50,
        3,
    )
    assert summary["rmse"] == pytest.approx(np.mean((expected - y[:50]) ** 2) ** 0.5)
    assert summary["r2"] == pytest.approx(r2_score(y[:50], expected))


def test_the_default_split_is_seeded_and_stratified(cli, penguins):
    one, two = (json.loads(cli("evaluate", penguins, "--target", 1, "--json")[1]) for _ in range(2))
    assert one == two
    assert np.sum(one["confusion"], axis=1).tolist() == [30, 14, 25]
    assert one["accuracy"] > 0.95
    assert (
        json.loads(cli("evaluate", penguins, "--target", 1, "--cv", 4, "--plain", "--json")[1])[
            "tested"
        ]
        == 344
    )


def test_predict_keeps_the_rows_and_matches_columns(cli, model, penguins):
    given = frame(penguins.read_text())
    _, output, notices = cli("predict", model, penguins, "--proba", "--explain")
    answers = frame(output)
    pd.testing.assert_frame_equal(answers[given.columns], given)
    assert (answers["prediction"] == given["species"]).mean() > 0.97
    np.testing.assert_allclose(answers.filter(like="probability").astype(float).sum(axis=1), 1)
    assert (
        given["species"][answers["neighbor_2"].astype(int)].to_numpy()
        == answers["neighbor_2_target"]
    ).all()
    assert "2 in 'bill_length_mm' (with 44.45)" in notices
    assert "11 in 'sex'" in notices
    shuffled = (
        given.iloc[:, :0:-1]
        .rename(columns=str.upper)
        .assign(extra="x", SEX=given["sex"].str.title())
    )
    for name, options in (("shuffled.csv", {"sep": ";"}), ("bare.csv", {"header": False})):
        (shuffled if "sep" in options else given.iloc[:, 1:]).to_csv(name, index=False, **options)
        assert frame(cli("predict", model, name)[1])["prediction"].equals(answers["prediction"])
    assert (
        "not seen match none: 1 in 'island'"
        in cli("predict", model, write("new.csv", "Mars,39,18,181,3750,male,\n"))[2]
    )
    given.rename(columns={"body_mass_g": "body_mass"}).to_csv("typo.csv", index=False)
    assert (
        "no column 'body_mass_g'; the closest is 'body_mass'"
        in cli("predict", model, "typo.csv")[2]
    )


@pytest.mark.parametrize(
    ("training", "asked", "answers"),
    [
        ("p;q;k\n" + "28.500;0,5;low\n90.500;0,6;high\n" * 4, "p;q\n90.500;1\n", ["high"]),
        ("share,k\n" + "0.1,low\n1.4,high\n" * 4, "share\n20%\n130%\n", ["low", "high"]),
        ("share,k\n" + "10,low\n90,high\n" * 4, "share\n80%\n", ["high"]),
        ("price,k\n" + "$10,low\n$90,high\n" * 4, "price\n80 USD\n", ["high"]),
        ("share,k\n" + "0.1,low\n0.9,high\n" * 4, "share\n10%\n", ["low"]),
        ("red,S,a\nblue,M,b\n" * 4, "red,S\nblue,M\n", ["a", "b"]),
        ("text,label\n" + "win cash,spam\nsee you,ham\n" * 4, "Text\nwin cash\n", ["spam"]),
        ("x,k\n" + "20.5,007\n80.5,010\n" * 4, "x\n20,5\n", ["007"]),
    ],
)
def test_small_files_are_read_as_the_training_file_was(cli, training, asked, answers):
    cli("train", write("training.csv", training), "--plain", "--k", 1, "-o", "model")
    assert (
        frame(cli("predict", "model", write("asked.csv", asked))[1])["prediction"].tolist()
        == answers
    )


def test_users_text_stays_text(cli):
    labels = ["=1+1", "\x1b[31m[red]", "007", "<r>x</r>"]
    write("table.csv", "x,k\n" + "".join(f"{n * n}.5,{labels[n // 4]}\n" for n in range(16)))
    output = cli("evaluate", "table.csv", "--plain")[1]
    assert "\\x1b[31m[red]" in output
    cli("train", "table.csv", "--plain", "--k", 1, "-o", "model")
    cli("predict", "model", "table.csv", "--with-self", "-o", "out.xlsx")
    book = CalamineWorkbook.from_path("out.xlsx")
    rows = book.get_sheet_by_index(0, load_merged_cells=False).to_python()
    assert [rows[row][2] for row in (1, 9, 13)] == ["=1+1", "007", "<r>x</r>"]


def test_search(cli):
    write(
        "towns.csv",
        "town,lat,lon\nParis,48.8566,2.3522\nLondon,51.5074,-0.1278\nRome,41.9028,12.4964\n",
    )
    pairs = frame(cli("search", "towns.csv", "--k", 1, "--latlon", "lat,lon", "--id", "town")[1])
    assert pairs[["query", "rank", "neighbor"]].to_numpy().tolist() == [
        ["Paris", "1", "London"],
        ["London", "1", "Paris"],
        ["Rome", "1", "Paris"],
    ]
    assert float(pairs["distance"][0]) == pytest.approx(343.56, abs=0.01)
    assert (
        len(
            frame(
                cli("search", "towns.csv", "--radius", pairs["distance"][0], "--latlon", "2,3")[1]
            )
        )
        == 2
    )
    write("base.csv", "x,y\n3,4\n3,4\n3,4\n0,1\n")
    assert frame(cli("search", "base.csv", "--k", 1)[1])["neighbor"].tolist() == list("1000")
    output = cli("search", "base.csv", write("asked.csv", "Y,X\n0,0\n"), "--radius", 5)[1]
    assert output.splitlines() == [
        "query,rank,neighbor,distance",
        "0,1,3,1",
        "0,2,0,5",
        "0,3,1,5",
        "0,4,2,5",
    ]


def test_cluster(cli, rng):
    values = rng.standard_normal((150, 2)) + np.repeat(
        [[100, 0], [120, 0], [100, 20]], [70, 50, 30], axis=0
    )
    pd.DataFrame(values, columns=["a", "b"]).to_csv("table.csv", index=False)
    summary = json.loads(cli("cluster", "table.csv", "--json", "-o", "out.csv")[1])
    assert [one["rows"] for one in summary["clusters"]] == [70, 50, 30]
    assert summary["clusters"][1]["center"]["a"] == pytest.approx(values[70:120, 0].mean())
    _, output, notices = cli("cluster", "table.csv")
    assert output == Path("out.csv").read_text()
    assert "silhouette" in notices


@pytest.mark.parametrize(
    ("ending", "start"),
    [("png", b"\x89PNG"), ("svg", b"<?xml"), ("gif", b"GIF"), ("dot", b"digraph")],
)
def test_draw(cli, ending, start):
    output = cli(
        "draw", "--points", "2,3 5,4 9,6 4,7 8,1 7,2", "--query", "2,4.5", "-o", f"out.{ending}"
    )[1]
    assert Path(f"out.{ending}").read_bytes().startswith(start)
    assert "backtrack (5, 4)" in output
    assert output.endswith("(2, 3) row 0, at 1.5\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("evaluate absent.csv", "absent.csv: No such file"),
        ("evaluate t.csv --target kin", "the closest is 'kind'"),
        ("evaluate t.csv --holdout 20", "between 0 and 1"),
        ("evaluate t.csv --k 50", "lower --k"),
        ("evaluate t.csv --metric far", "is not one of"),
        ("evaluate t.csv --labels c=d", "--labels names 'c'"),
        ("train t.csv -o ./t.csv", "would replace"),
        ("train t.csv -o nowhere/model", "no folder"),
        ("predict t.csv t.csv", "not a nearkin model file"),
        ("search t.csv", "give --k, --radius or both"),
        ("search t.csv --radius -1", "must not be negative"),
        ("cluster t.csv --k 99", "only 6 rows"),
        ("draw --points 1,2,3 -o a.png", "--points takes X,Y"),
        ("warmup --metric cosin", "did you mean 'cosine'"),
    ],
)
def test_an_error_is_one_message(cli, arguments, message):
    content = "x,kind\n" + "1.5,a\n2.5,b\n" * 3
    write("t.csv", content)
    status, output, notices = cli(*arguments.split())
    assert (status, output, Path("t.csv").read_text()) == (1, "", content)
    assert message in notices.splitlines()[-1]


def test_a_late_error_leaves_the_old_output_whole(cli, model, penguins):
    write("long.csv", penguins.read_text() + "Adelie,Dream,oops,1,1,1,male,2007\n")
    write("out.csv", "old")
    assert "line 346, column 3" in cli("predict", model, "long.csv", "-o", "out.csv")[2]
    assert Path("out.csv").read_text() == "old"
    assert not list(Path().glob(".*.part"))


def test_standard_input_is_read_and_never_replaced(model, penguins):
    write("in.csv", penguins.read_text())
    for output, status in (("-", 0), ("in.csv", 1)):
        with open("in.csv") as file:
            command = [sys.executable, "-m", "nearkin", "predict", model, "-", "-o", output]
            result = subprocess.run(
                command, stdin=file, capture_output=True, text=True, check=False
            )
        assert (result.returncode, len(result.stdout.splitlines())) == (status, 345 * (1 - status))
