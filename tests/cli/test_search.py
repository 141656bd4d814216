"""``search`` on records, as a join, and with saved indexes."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import nearkin


def frame(result):
    assert result[0] == 0, result[2]
    return pd.read_csv(io.StringIO(result[1]))


def nearest(distances, k):
    np.fill_diagonal(distances, np.inf)
    return np.sort(distances, axis=1)[:, :k].ravel()


@pytest.fixture
def houses(rng):
    table = pd.DataFrame(
        {
            "id": [f"H{n:03}" for n in range(60)],
            "price": rng.normal(3e5, 5e4, 60).round(),
            "rooms": rng.normal(4, 1, 60).round(2),
            "kind": rng.choice(["flat", "house", "loft"], 60),
        }
    )
    table.to_csv("houses.csv", index=False)
    return table


def test_each_column_of_a_record_counts(cli, houses):
    result = cli("search", "houses.csv", "--k", 2, "--id", "id", "--show", "kind,price")
    numbers = houses[["price", "rooms"]]
    points = np.c_[(numbers - numbers.mean()) / numbers.std(ddof=0), pd.get_dummies(houses.kind)]
    pairs = frame(result)
    np.testing.assert_allclose(pairs.distance, nearest(cdist(points, points), 2))
    by_id = houses.set_index("id")
    assert pairs.neighbor_kind.tolist() == by_id.kind[pairs.neighbor].tolist()
    assert pairs.query_price.tolist() == by_id.price[pairs["query"]].tolist()
    assert "with scale zscore" in result[2]


def test_numbers_keep_their_distances_unless_their_spreads_are_far_apart(cli, houses):
    numbers = houses[["price", "rooms"]]
    numbers.to_csv("numbers.csv", index=False)
    assert "Give --scale zscore" in cli("search", "numbers.csv", "--k", 1)[2]
    for arguments in (["numbers.csv", "--scale", "none"], ["houses.csv", "--columns", "2,3"]):
        result = cli("search", *arguments, "--k", 1)
        np.testing.assert_allclose(frame(result).distance, nearest(cdist(numbers, numbers), 1))
        assert "true euclidean distances" in result[2]


def test_a_model_says_what_is_similar(cli, penguins):
    cli("train", penguins, "--target", "species", "-o", "model")
    model = nearkin.load("model")
    points = model.points(pd.read_csv(penguins).drop(columns="species"))
    expected = nearest(cdist(points, points, model.metric_.replace("manhattan", "cityblock")), 3)
    np.testing.assert_allclose(
        frame(cli("search", penguins, "--model", "model", "--k", 3)).distance, expected
    )


def test_a_join_of_tables_with_their_own_names(cli):
    Path("shops.csv").write_text("shop,lat,lon,open\nA,0,0,9\nB,0,1,8\nC,,5,7\nD,0,3,6\n")
    Path("homes.csv").write_text("who,y,x,age\nann,0,0.25,30\nbo,,,40\ncy,0,50,50\n")
    names = ["--id", "shop", "--id", "who", "--latlon", "lat,lon", "--latlon", "y,x"]
    result = cli(
        "search", "shops.csv", "homes.csv", *names, "--k", 9, "--radius", 100, "--show", "open,age"
    )
    pairs = frame(result)
    assert pairs.drop(columns="distance").to_numpy().tolist() == [
        ["ann", 1, "A", 30, 9],
        ["ann", 2, "B", 30, 8],
    ]
    assert pairs.distance.tolist() == pytest.approx([27.8, 83.4], abs=0.01)
    assert "shops.csv: skipped 1 row" in result[2]
    assert "homes.csv: skipped 1 row" in result[2]
    assert "--show names 'z'" in cli("search", "shops.csv", "--k", 1, "--show", "z")[2]


def test_text_dates_and_blanks(cli):
    Path("notes.csv").write_text(
        "day,note,size\n2024-01-01,the pump leaks oil again,\n2024-06-01,new hall chairs too,5\n"
        "2024-01-03,oil leaks from the pump,2\n2024-06-02,the hall needs more chairs,6\n"
    )
    result = cli("search", "notes.csv", "--k", 1)
    assert frame(result).neighbor.tolist() == [2, 3, 0, 1]
    assert "1 in 'size' (with 5)" in result[2]


@pytest.mark.parametrize("how", [[], ["--columns", "rooms,price"]])
@pytest.mark.parametrize("asked", [[], ["asked.csv"]])
def test_a_saved_index_answers_as_its_table_does(cli, houses, how, asked):
    houses[::7].assign(rooms=3.5).iloc[:, ::-1].to_csv("asked.csv", index=False)
    named = ["--id", "id", "--show", "kind"]
    assert cli("search", "houses.csv", *how, *named, "--save-index", "saved")[:2] == (0, "")
    direct = cli("search", "houses.csv", *asked, *how, *named, "--k", 3)
    assert cli("search", "saved", *asked, "--show", "kind", "--k", 3)[:2] == (0, direct[1])
    assert len(nearkin.load("saved")) == 60
    assert "already says" in cli("search", "saved", "--k", 1, "--scale", "minmax")[2]


def test_an_index_from_python_keeps_its_numbers_and_metric(cli, rng):
    index = nearkin.Index(rng.random((30, 4)), "manhattan")
    index.remove([0, 7])
    nearkin.save(index, "saved")
    np.save("asked.npy", asked := rng.random((5, 4)))
    for given, queries in (([], None), (["asked.npy"], asked)):
        pairs = frame(cli("search", "saved", *given, "--k", 2))
        assert pairs.neighbor.tolist() == index.query(queries, 2)[1].ravel().tolist()
    np.save("asked.npy", asked[:, :3])
    assert "has 4 numbers in a row" in cli("search", "saved", "asked.npy", "--k", 1)[2]
