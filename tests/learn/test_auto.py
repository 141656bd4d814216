import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.stats import rankdata
from sklearn.metrics import balanced_accuracy_score
from sklearn.preprocessing import minmax_scale, scale

import nearkin
from nearkin import AutoKNNClassifier, AutoKNNRegressor, KNeighborsClassifier
from nearkin.learn.auto.scaling import SCALES, Scaling
from tests.files.test_models import ASKED, mixed_table


def test_scalings_follow_their_formulas(rng):
    X = rng.standard_normal((65, 3)) * [1, 100, 0] + 0.1
    logs = np.sign(X) * np.log10(1 + abs(X))
    expected = {
        "minmax": minmax_scale(X),
        "zscore": scale(X[:, :2]),
        "log": scale(logs[:, :2]),
        "none": X,
    }
    expected["arctan"] = 2 * np.arctan(expected["zscore"]) / np.pi
    expected["quantile"] = scale(rankdata(X[:, :2], axis=0))  # 65 rows are all knots
    for name in SCALES:
        scaling = Scaling.fit(name, X)
        assert not scaling(X + 5)[:, 2].any()
        np.testing.assert_allclose(scaling(X)[:, :2], expected[name][:, :2], atol=1e-12)


@pytest.mark.parametrize(
    "convert", [lambda frame: frame, pl.from_pandas, lambda frame: frame.to_numpy()]
)
def test_mixed_frames(convert):
    X, y = mixed_table()
    model = AutoKNNClassifier().fit(convert(X), y)
    assert [feature.role for feature in model.features_] == ["number", "category", "text"]
    why = model.explain(convert(ASKED))
    assert (
        why.predictions[:2].tolist() == model.predict(convert(ASKED))[:2].tolist() == [False, True]
    )
    np.testing.assert_array_equal(why.targets, y[why.indices])
    model.set_params(adjust=False).fit(convert(X), y)
    why = model.explain(convert(ASKED))
    np.testing.assert_allclose(
        (why.shares * why.targets).sum(axis=1), model.predict_proba(convert(ASKED))[:, 1]
    )


def test_it_finds_what_matters_and_is_the_same_every_time(rng):
    X = rng.standard_normal((1500, 10))
    y = X[:, 0] * X[:, 1] > 0
    one, other = (AutoKNNClassifier(n_jobs=n).fit(X[:1000], y[:1000]) for n in (1, 3))
    assert (
        one.score(X[1000:], y[1000:])
        > 0.93
        > KNeighborsClassifier().fit(X[:1000], y[:1000]).score(X[1000:], y[1000:])
    )
    assert one.feature_weights_[:2].sum() > 0.5
    np.testing.assert_array_equal(one.predict_proba(X), other.predict_proba(X))
    assert (
        AutoKNNRegressor().fit(X[:1000], np.sin(X[:1000, 3])).score(X[1000:], np.sin(X[1000:, 3]))
        > 0.97
    )


def test_fixed_choices_stay(rng):
    X, y = rng.random((100, 3)), rng.integers(2, size=100)
    model = AutoKNNClassifier(4, scale="minmax", metric="chebyshev", weights="uniform").fit(X, y)
    plain = KNeighborsClassifier(4, metric="chebyshev", ties="nearest").fit(minmax_scale(X), y)
    assert (model.n_neighbors_, model.scale_, model.learn_) == (4, "minmax", "none")
    np.testing.assert_array_equal(model.predict(X), plain.predict(minmax_scale(X)))


@pytest.mark.parametrize("options", [{}, {"condense": True}, {"scoring": "recall"}])
def test_a_scoring_that_cares_for_a_rare_class(rng, options):
    X = rng.standard_normal((3000, 2))
    y = X[:, 0] + 0.7 * rng.standard_normal(3000) > 2.2
    model = AutoKNNClassifier(**{"scoring": "balanced_accuracy", **options}).fit(X[:800], y[:800])
    assert balanced_accuracy_score(y[800:], model.predict(X[800:])) > 0.75


@pytest.mark.parametrize(
    "column",
    [
        lambda y: [
            f"{value:.3f}" if row else "?"
            for row, value in enumerate(y * 9 + np.linspace(0, 1, 80))
        ],
        lambda y: 2**60 + y,
        lambda y: pd.Categorical(2**60 + y),
        lambda y: pd.to_timedelta(y * 500 + 100, "ms"),
        lambda y: pd.period_range("2020-01", periods=2, freq="M")[y],
        lambda y: list(np.eye(2)[y] - 0.5),
        lambda y: np.array(["6/30/2019", "7/1/2019"])[y],
        lambda y: pd.to_datetime(y, unit="D", utc=True),
    ],
)
def test_no_kind_of_column_loses_its_information(column):
    y = np.arange(80) % 2
    X = pd.DataFrame({"only": column(y)})
    assert AutoKNNClassifier().fit(X[:60], y[:60]).score(X[60:], y[60:]) == 1


@pytest.mark.parametrize(
    ("options", "X", "y", "message"),
    [
        ({}, [[f"u{n}"] for n in range(70)], np.arange(70) % 2, "nothing to learn from"),
        (
            {},
            [[f"{n}.5" if n else "oops"] for n in range(70)],
            np.arange(70) % 2,
            "row 0, column 0: 'oops'",
        ),
        ({}, [[1], [2], [3]], ["a", None, "b"], "y is missing"),
        ({"scoring": "r2"}, [[1], [2]], [0, 1], "is not for AutoKNNClassifier"),
        ({"text": ["nope"]}, [[1], [2]], [0, 1], "text names the column"),
    ],
)
def test_bad_input(options, X, y, message):
    with pytest.raises(ValueError, match=message):
        AutoKNNClassifier(**options).fit(X, y)


def test_a_zoned_time_is_the_same_moment_in_a_command_and_in_python(cli):
    times = pd.date_range("2024-01-01", periods=96, freq="h", tz="Asia/Tokyo")
    table = pd.DataFrame({"at": times, "hours": np.arange(96) + 0.5})
    table.to_parquet("table.parquet")
    cli("train", "table.parquet", "--plain", "--k", 1, "-o", "model")
    for frame in (table[["at"]], pl.from_pandas(table[["at"]])):
        np.testing.assert_array_equal(nearkin.load("model").predict(frame), table["hours"])
