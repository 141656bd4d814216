"""Scores hold on rows that are really new, and say what a user can act on."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import precision_score, recall_score, roc_auc_score
from sklearn.neighbors import KNeighborsRegressor

import nearkin
from nearkin.workflows.scores import _rate_interval
from tests.cli.test_cells import column, text
from tests.cli.test_tables import evaluated, saved


def people(rng, count=150, visits=6):
    """Each person has a look of their own, and a class that nothing else tells."""
    person = np.repeat(np.arange(count), visits)
    looks = rng.standard_normal((count, 4))[person] + 0.02 * rng.standard_normal((len(person), 4))
    table = pd.DataFrame(looks, columns=list("abcd"))
    return table.assign(y=rng.choice(["no", "yes"], count)[person]), person


@pytest.mark.parametrize(
    ("name", "kind"), [("patient_id", "groups"), ("who", "groups"), (None, "runs")]
)
def test_people_stay_on_one_side(cli, rng, name, kind):
    table, person = people(rng)
    table.insert(0, "town", rng.choice(list("PQR"), 150)[person])
    if name:
        table.insert(0, name, person * 3 + 17)
    table = table.sample(frac=1, random_state=0) if name == "patient_id" else table
    summary = evaluated(cli, saved(**table), "--predictions", "out.csv")
    tested = person[table.index[pd.read_csv("out.csv")["row"]]]
    assert summary["split"] == {"kind": kind, "column": name, "found": True}
    assert set(np.bincount(tested)) <= {0, 6}
    assert summary["error_rate"] > 0.22  # chance, less three standard errors for 30 people
    assert np.ptp(summary["interval"]) > 0.12  # as for 150 people, and not for 900 rows
    assert summary["shuffled"]["error_rate"] < 0.03
    assert evaluated(cli, "t.csv", "--shuffle")["error_rate"] < 0.03


def test_a_named_group_is_no_input(cli, rng):
    table, person = people(rng)
    table.insert(0, "site", person % 8)
    summary = evaluated(cli, saved(**table), "--group", "site", "--plain")
    assert (summary["roles"][0], summary["tested"], summary["folds"]) == ("group", 900, 5)
    assert summary["error_rate"] > 0.35


def test_copies_stay_on_one_side(cli, rng):
    table = people(rng, 300, 1)[0].sample(900, replace=True, random_state=0)
    summary = evaluated(cli, saved(**table))
    assert (summary["split"]["kind"], summary["error_rate"] > 0.35) == ("copies", True)


@pytest.mark.parametrize("options", [[], ["--time", "day"], ["--time", "day", "--cv", 3]])
def test_the_latest_rows_are_tested(cli, rng, options):
    days = pd.date_range("2020-01-01", periods=200).repeat(2)
    level = np.cumsum(rng.standard_normal(400) + 0.3)
    table = pd.DataFrame({"day": days, "x": rng.random(400), "y": level}).sample(
        frac=1, random_state=0
    )
    summary = evaluated(cli, saved(**table), "--predictions", "out.csv", *options)
    tested = table.index[pd.read_csv("out.csv")["row"]]
    assert sorted(tested) == list(range(100 if "--cv" in options else 320, 400))
    assert summary["shuffled"]["rmse"] < summary["rmse"] / 3
    assert "--shuffle" in summary["verdict"][1]
    assert not summary["leaks"]


@pytest.mark.parametrize("file", ["iris.data", "magic04.data", "datingTestSet.txt", "phoneme.csv"])
def test_independent_rows_keep_their_figures(cli, data_folder, file):
    summary = evaluated(cli, data_folder / file, "--plain")
    assert summary == evaluated(cli, data_folder / file, "--plain", "--shuffle")


def test_a_table_sorted_by_its_amounts_is_shuffled(cli, rng):
    X = rng.random((300, 2))
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": X[:, 0] + 0.1 * X[:, 1]})
    assert evaluated(cli, saved(**table.sort_values("y")), "--plain")["split"]["kind"] == "shuffled"


def test_another_table_is_the_test(cli, rng):
    X = rng.random((260, 2))
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": X.sum(axis=1)})
    saved("new.csv", **table[200:].iloc[:, ::-1], id=range(60))
    fixed = ["--k", 3, "--scale", "none", "--plain", "--test", "new.csv"]
    summary = evaluated(cli, saved(**table[:200]), *fixed, "--report", "out.html")
    errors = (
        KNeighborsRegressor(3).fit(X[:200], table["y"][:200]).predict(X[200:]) - table["y"][200:]
    )
    assert (summary["tested"], summary["rmse"]) == (60, pytest.approx(np.mean(errors**2) ** 0.5))
    assert "would replace" in cli("train", "t.csv", *fixed, "-o", "new.csv")[2]


def test_tuning_with_groups_does_not_learn_to_look_people_up(rng):
    table, person = people(rng, 400)
    X = table[list("abcd")].assign(signal=rng.standard_normal(len(person)))
    y = X["signal"] + 1.2 * rng.standard_normal(400)[person]
    known = person < 300
    plain = nearkin.AutoKNNRegressor().fit(X[known], y[known])
    grouped = nearkin.AutoKNNRegressor().fit(X[known], y[known], groups=person[known].astype(str))
    assert grouped.score(X[~known], y[~known]) > plain.score(X[~known], y[~known]) + 0.3
    assert grouped.feature_weights_.argmax() == 4
    with pytest.raises(ValueError, match="groups must have a label for each"):
        grouped.fit(X, y, groups=[1, 2])


@pytest.mark.parametrize("is_class", [False, True])
def test_an_input_that_gives_the_target_away_is_named(cli, rng, is_class):
    wage = rng.lognormal(size=300)
    y = np.where(wage > 1, "high", "low") if is_class else wage
    table = saved(age=np.log(wage) + rng.standard_normal(300), logwage=np.log(wage), y=y)
    assert evaluated(cli, table, "--plain")["leaks"] == ["logwage"]


def test_intervals_on_a_rate_hold_for_related_rows(rng):
    units, held = np.repeat(np.arange(40), 10), 0
    for _ in range(400):
        is_wrong = rng.random(400) < rng.beta(1, 4, 40)[units]
        low, high = _rate_interval(is_wrong * 1.0, np.ones(400), units)
        held += low < 0.2 < high
    assert 0.92 < held / 400 < 0.99


def test_the_training_table_is_answered_without_itself(cli, rng):
    X, y = rng.random((100, 2)), rng.random(100)
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y})
    cli("train", saved(**table), "--plain", "--scale", "none", "--k", 1, "-o", "model")
    expected = KNeighborsRegressor(1).fit(X, y).predict(None)
    for rows in (table, table[::-1], table[10:60]):
        _, output, notices = cli("predict", "model", saved("asked.csv", **rows))
        assert column(output, "prediction") == pytest.approx(expected[rows.index])
        assert "without itself" in notices
    assert column(
        cli("predict", "model", "t.csv", "--with-self")[1], "prediction"
    ) == pytest.approx(y)
    assert "without itself" not in cli("predict", "model", saved("asked.csv", **table + 0.01))[2]


@pytest.fixture
def rare(rng):
    X = rng.standard_normal((3000, 2))
    y = np.where(X[:, 0] + 0.8 * rng.standard_normal(3000) > 2.2, "bad", "good")
    return pd.DataFrame({"id": [f"c{n}" for n in range(3000)], "a": X[:, 0], "b": X[:, 1], "y": y})


def test_a_rare_class_gets_its_own_scores_and_a_remedy(cli, rare):
    summary = evaluated(cli, saved(**rare), "--predictions", "out.csv", "--report", "out.html")
    listed = pd.read_csv("out.csv")
    is_bad, is_called = listed["actual"] == "bad", listed["predicted"] == "bad"
    assert listed["id"].tolist() == rare["id"][listed["row"]].tolist()
    assert summary["auc"] == pytest.approx(roc_auc_score(is_bad, listed["probability_bad"]))
    assert summary["precision"] == precision_score(is_bad, is_called)
    assert summary["recall"] == recall_score(is_bad, is_called)
    assert "--balanced" in summary["verdict"][-1]
    page = Path("out.html").read_text("utf-8")
    assert (
        page.index("of the time")
        < page.index("predict --threshold marked")
        < page.index("distance")
    )


def test_balance_and_thresholds_change_decisions_and_not_probabilities(cli, rare):
    cli("train", saved(**rare[:2000]), "--balanced", "-o", "model")
    asked, is_bad = saved("asked.csv", **rare[2000:]), (rare["y"][2000:] == "bad").to_numpy()
    answers = pd.read_csv(io.StringIO(cli("predict", "model", asked, "--proba")[1]))
    assert answers["probability_bad"].mean() == pytest.approx(is_bad.mean(), abs=0.015)
    assert recall_score(is_bad, answers["prediction"] == "bad") > 0.7
    called = column(cli("predict", "model", asked, "--threshold", 0.2)[1], "prediction")
    assert called == np.where(answers["probability_bad"] >= 0.2, "bad", "good").tolist()


def test_prediction_intervals_hold_and_widen_with_the_noise(cli, rng):
    x = rng.random(9000)
    table = pd.DataFrame(
        {"x": x, "z": rng.random(9000), "y": 5 * x + x * rng.standard_normal(9000)}
    )
    assert "90% intervals" in cli("train", saved(**table[:5000]), "-o", "model")[1]
    new = table[5000:]
    answers = pd.read_csv(io.StringIO(cli("predict", "model", saved(**new), "--interval", 0.9)[1]))
    fitted = nearkin.AutoKNNRegressor().fit(table[["x", "z"]][:5000], table["y"][:5000])
    for low, high in (
        answers[["prediction_low", "prediction_high"]].to_numpy().T,
        fitted.predict_interval(new[["x", "z"]]),
    ):
        assert ((low <= new["y"]) & (new["y"] <= high)).mean() == pytest.approx(0.9, abs=0.03)
        assert (high - low)[new["x"] > 0.8].mean() > 2 * (high - low)[new["x"] < 0.2].mean()
    assert "needs 19,999 tested rows" in cli("predict", "model", "t.csv", "--interval", 0.9999)[2]


@pytest.mark.parametrize(("options", "count"), [(["--explain"], 3), (["--explain", 1], 1)])
def test_explanations_are_short_and_name_rows_by_id(cli, rare, options, count):
    cli("train", saved(**rare), "--k", 30, "-o", "model")
    answers = pd.read_csv(
        io.StringIO(cli("predict", "model", *options, text("n.csv", "a,b\n1,0\n"))[1])
    )
    assert answers.shape == (1, 2 + 1 + 6 * count + 1)
    neighbor = rare.set_index("id").loc[answers["neighbor_1"][0]]
    assert answers["neighbor_1_target"][0] == neighbor["y"]
    assert answers["neighbor_1_a"][0] == pytest.approx(neighbor["a"])


def test_a_value_far_outside_the_training_range_is_pointed_out(cli, penguins):
    cli("train", penguins, "--target", 1, "--plain", "-o", "model")
    for mass, is_far in ((4.5, True), (6500, False), (45_000, True)):
        values = f"Dream,39,18,181,{mass},male,2008\n"
        notices = cli("predict", "model", text("t.csv", values))[2]
        assert ("far outside the training range, 2700 to 6300" in notices) == is_far
        assert ("far outside" in cli("ask", "model", typed=values.replace(",", "\n"))[2]) == is_far
