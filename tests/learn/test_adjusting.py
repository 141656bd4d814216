"""Adjusted neighbours: what they gain, and that their explanations are true."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss
from threadpoolctl import threadpool_info, threadpool_limits

import nearkin
from nearkin import AutoKNNClassifier, AutoKNNRegressor


def houses(rng, count):
    """A price with a slope, a threshold, an interaction, many towns, and a blank that tells."""
    X = pd.DataFrame(rng.uniform(size=(count, 5)), columns=["area", "age", "view", "a", "b"])
    towns = rng.integers(120, size=count)
    X["town"], is_blank = [f"town {n}" for n in towns], rng.random(count) < 0.2
    price = 20 + 10 * X.area - 3 * (X.age > 0.6) + 8 * (X.area - 0.5) * (X.view - 0.5)
    X.loc[is_blank, "a"] = np.nan
    return X, (price + np.sin(towns * 2.3) + 2 * is_blank).to_numpy()


def fitted(rng, classes, count=600, **options):
    X, price = houses(rng, count)
    y = price + rng.normal(0, 0.3, count)
    if not classes:
        return AutoKNNRegressor(**options).fit(X, y), X, y
    y = pd.qcut(y, classes, list("abcd")[:classes]).to_numpy(str)
    return AutoKNNClassifier(**options).fit(X, y), X, y


def test_adjusting_finds_what_plain_neighbours_miss(rng):
    model, X, y = fitted(rng, 0, 2000)
    asked, truth = houses(rng, 1000)
    plain = AutoKNNRegressor(adjust=False).fit(X, y)
    errors = [np.std(one.predict(asked) - truth) for one in (model, plain)]
    assert errors[0] < min(0.4, errors[1] / 2)
    assert (model.choices_["adjusted"], plain.choices_["adjusted"]) == (True, False)


@pytest.mark.parametrize(
    "fixed", [{"n_neighbors": 5}, {"scale": "zscore"}, {"metric": "manhattan"}]
)
def test_a_fixed_setting_gives_plain_neighbours(rng, fixed):
    model, X, _ = fitted(rng, 0, 200, **fixed)
    why = model.explain(X[:20])
    np.testing.assert_allclose((why.shares * why.targets).sum(axis=1), why.predictions)


@pytest.mark.parametrize("classes", [0, 2, 4])
def test_the_parts_add_up_and_survive_a_file(rng, tmp_path, classes):
    model, _, _ = fitted(rng, classes)
    asked = houses(rng, 50)[0]
    why = model.explain(asked)
    assert why.adjustments.any()
    np.testing.assert_allclose(why.shares.sum(axis=1) + why.trend_share, 1)
    total = (why.shares * (why.values + why.adjustments)).sum(axis=1) + why.trend_share * why.trends
    if classes:
        np.testing.assert_allclose(total + why.rest, model.predict_proba(asked).max(axis=1))
        assert np.abs(why.rest).mean() < 0.12
    else:
        np.testing.assert_allclose(total, model.predict(asked))
    nearkin.save(model, tmp_path / "model")
    again = nearkin.load(tmp_path / "model").explain(asked)
    for name in ("estimates", "indices", "adjustments", "causes", "cause_sizes"):
        np.testing.assert_array_equal(getattr(again, name), getattr(why, name))


def test_an_adjustment_names_its_cause(rng):
    X = rng.uniform(size=(400, 4))
    model = AutoKNNRegressor().fit(X, 100 + 10 * X[:, 2] + rng.normal(0, 0.05, 400))
    why = model.explain(asked := rng.uniform(0.1, 0.9, size=(30, 4)))
    expected = 10 * (asked[:, 2:3] - X[why.indices, 2]) * model.parts().adjustment.blend.strength
    np.testing.assert_allclose(why.adjustments, expected, atol=0.05)
    is_clear = np.abs(expected) > 0.05
    assert (why.causes[is_clear, 0] == 2).all()
    np.testing.assert_allclose(why.cause_sizes[is_clear, 0], expected[is_clear], atol=0.05)


@pytest.mark.parametrize("classes", [0, 3])
def test_threads_batches_and_row_order_change_nothing(rng, classes):
    model, X, y = fitted(rng, classes, n_jobs=1)
    order, asked, before = rng.permutation(len(y)), houses(rng, 40)[0], threadpool_info()
    with threadpool_limits(2):
        other = type(model)(n_jobs=7).fit(X.iloc[order], y[order])
    method = "predict_proba" if classes else "predict"
    singly = np.concatenate([getattr(other, method)(asked[n : n + 1]) for n in range(40)])
    np.testing.assert_array_equal(singly, getattr(model, method)(asked))
    assert threadpool_info() == before


@pytest.mark.parametrize("classes", [2, 12])
def test_probabilities_are_calibrated(rng, classes):
    X = rng.normal(size=(6000, 3))
    odds = np.exp(X @ rng.normal(size=(3, classes)))
    truth = odds / odds.sum(axis=1, keepdims=True)
    y = (rng.random((6000, 1)) > truth.cumsum(axis=1)).sum(axis=1)
    given = AutoKNNClassifier().fit(X[:3000], y[:3000]).predict_proba(X[3000:])
    assert log_loss(y[3000:], given) < 1.06 * log_loss(y[3000:], truth[3000:])


def test_a_row_is_answered_without_its_own_target(rng):
    X = pd.DataFrame({"shop": [f"s{n % 150}" for n in range(300)], "x": rng.random(300)})
    y = 9 * X.x + np.tile(rng.normal(size=150), 2) + rng.normal(size=300)
    model = AutoKNNRegressor().fit(X, y)
    assert model.choices_["adjusted"]
    assert model.calibration().errors.std() > 1  # which is the noise alone


def test_groups_keep_a_trend_from_learning_who_is_who(rng):
    people = np.repeat(np.arange(40), 15)
    X, y = rng.normal(size=(40, 6))[people], rng.normal(size=40)[people]
    model = AutoKNNRegressor().fit(X + rng.normal(0, 0.01, X.shape), y, groups=people)
    assert model.predict(rng.normal(size=(500, 6))).std() < 0.8 * y.std()


@pytest.mark.parametrize("size", [1e-300, 1, 1e300])
def test_extreme_columns_and_targets(rng, size):
    X = np.c_[rng.random(200) * size, np.zeros(200), np.full(200, np.nan), np.arange(200) == 7]
    y = X[:, 0]
    assert np.abs(AutoKNNRegressor().fit(X, y).predict(X) / size - y / size).max() < 0.05
    assert AutoKNNRegressor().fit(X, np.full(200, size)).predict(X) == pytest.approx(size)


def test_the_commands_read_as_a_valuers_report(cli, rng):
    X, price = houses(rng, 500)
    X.assign(price=price).to_csv("t.csv", index=False)
    assert "adjusted neighbours" in cli("train", "t.csv", "-o", "model", "--report", "r.html")[1]
    assert "adjustment" in Path("r.html").read_text()
    assert not json.loads(cli("evaluate", "t.csv", "--no-adjust", "--json")[1])["adjusted"]
    table = pd.read_csv(io.StringIO(cli("predict", "model", "t.csv", "--explain", 2)[1]))
    np.testing.assert_allclose(table.filter(like="from_").sum(axis=1), table.prediction)
    listed = sum(
        table[f"neighbor_{n}_share"]
        * (table[f"neighbor_{n}_target"] + table[f"neighbor_{n}_adjustment"])
        for n in (1, 2)
    )
    np.testing.assert_allclose(listed, table.from_these_neighbors)
    assert table.neighbor_1_causes.str.contains("area|town").mean() > 0.5
    assert "mainly for" in cli("ask", "model", typed="0.5\n" * 5 + "town 7\n")[1]


@pytest.mark.parametrize("adjust", [True, False])
def test_a_blank_input_widens_an_interval(rng, adjust):
    X = rng.random((900, 3))
    y = 20 * X[:, 0] + X[:, 1] + rng.normal(0, 0.1, 900) + 1
    model = AutoKNNRegressor(adjust=adjust).fit(X[:500], y[:500])
    X[700:, 0] = np.nan
    low, high = model.predict_interval(X[500:])
    is_held = (low <= y[500:]) & (y[500:] <= high)
    assert min(is_held[:200].mean(), is_held[200:].mean()) > 0.8
    assert np.median((high - low)[:200]) < 2
    assert low.min() >= 0
