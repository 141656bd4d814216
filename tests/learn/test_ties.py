"""In the Auto estimators, all the rows that tie with the k-th share its place."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array

from nearkin import AutoKNNClassifier, AutoKNNRegressor
from nearkin.learn.auto import ties
from tests.oracle import plain_distances


def shared_votes(distances, k, weights):
    """Each row's share of each query's vote."""
    kth = np.sort(distances)[:, k - 1 : k]
    nearer, tied = distances < kth, distances == kth
    votes = nearer + tied * (k - nearer.sum(axis=1, keepdims=True)) / tied.sum(
        axis=1, keepdims=True
    )
    if weights == "distance":
        has_match = (distances == 0).any(axis=1, keepdims=True)
        votes *= np.where(has_match, distances == 0, 1 / np.maximum(distances, 1e-300))
    if weights == "gaussian":
        votes *= np.exp(-0.5 * (distances / np.where(kth > 0, kth, 1)) ** 2)
    return votes / votes.sum(axis=1, keepdims=True)


def grid(seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(rng.choice([2, 4, 30]), size=(260, rng.choice([1, 2, 9]))).astype(float)
    return (
        values[:200],
        np.sort(rng.integers(3, size=200)),
        values[200:],
        int(rng.choice([1, 4, 60, 199])),
    )


@settings(max_examples=60)
@given(st.integers(0, 2**32), st.sampled_from(["uniform", "distance", "gaussian"]))
def test_votes_and_explanations_match_the_oracle(seed, weights):
    X, y, Q, k = grid(seed)
    options = {"scale": "none", "metric": "manhattan", "weights": weights}
    distances = plain_distances(Q, X, "manhattan")
    votes, model = shared_votes(distances, k, weights), AutoKNNClassifier(k, **options).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(Q), votes @ np.eye(3)[y], atol=1e-12)
    np.testing.assert_array_equal(model.predict(Q), model.predict_proba(Q).argmax(axis=1))
    np.testing.assert_allclose(
        AutoKNNRegressor(k, **options).fit(X, y).predict(Q), votes @ y, atol=1e-12
    )
    why = model.explain(Q)
    np.testing.assert_array_equal(why.distances, np.sort(distances)[:, :k])
    np.testing.assert_array_equal(why.distances, np.take_along_axis(distances, why.indices, 1))
    np.testing.assert_allclose(why.shares, np.take_along_axis(votes, why.indices, 1), atol=1e-12)
    np.testing.assert_array_equal(why.tied, (distances == why.distances[:, -1:]).sum(axis=1))
    assert np.diff(np.sort(why.indices)).all()


@settings(max_examples=40)
@given(st.integers(0, 2**32), st.sampled_from([np.asarray, csr_array]))
def test_leaving_a_row_out_leaves_its_copies_in(monkeypatch, seed, convert):
    monkeypatch.setattr(ties, "_PAIRS_AT_ONCE", 500)
    X, y, _, k = grid(seed)
    rings = ties.TiedIndex(convert(X), y * 1.5, "manhattan", 1).rings(convert(X), k, np.arange(200))
    distances = plain_distances(X, X, "manhattan") + np.diag(np.full(200, np.inf))
    means = rings.votes.shares[rings.numbers].mean(axis=1)
    np.testing.assert_allclose(means, shared_votes(distances, k, "uniform") @ (y * 1.5), atol=1e-12)
    assert (rings.rows != np.arange(200)[:, None]).all()


def test_more_ties_than_k():
    X, y = np.repeat([0, 1, 0, 1], [100, 100, 900, 900])[:, None], np.repeat([0, 1], [200, 1800])
    model = AutoKNNClassifier().fit(X, y)
    assert model.predict([[0], [1]]).tolist() == [1, 1]
    np.testing.assert_allclose(model.predict_proba([[0], [1]])[:, 1], 0.9, rtol=1e-3)
    uncalibrated = AutoKNNClassifier(adjust=False).fit(X, y)
    np.testing.assert_allclose(uncalibrated.predict_proba([[0], [1]])[:, 1], 0.9)


@pytest.mark.parametrize(
    "options",
    [{}, {"condense": True}, {"n_neighbors": 7, "scale": "zscore"}, {"scale": "quantile"}],
)
def test_the_order_of_the_rows_decides_nothing(rng, options):
    X = pd.DataFrame({"n": rng.integers(9, size=900), "c": rng.choice(list("abcde"), 900)})
    y = (X["n"] + 2 * (X["c"] == "a") + rng.normal(size=900) > 4).to_numpy()
    one, other = (
        AutoKNNClassifier(**options).fit(X.iloc[order], y[order])
        for order in (np.argsort(y), rng.permutation(900))
    )
    assert one.choices_ == other.choices_
    np.testing.assert_allclose(one.predict_proba(X), other.predict_proba(X), atol=1e-12)


def test_scaling_does_not_break_a_tie():
    X = np.arange(11.0)[:, None] / 10 + 7
    model = AutoKNNRegressor(2, scale="zscore", weights="uniform").fit(X, np.arange(11))
    np.testing.assert_allclose(model.predict(X[1:-1]), np.arange(1, 10))


def test_equal_rows_are_indexed_once(rng):
    X = rng.integers(10, size=(100_000, 1))
    model = AutoKNNClassifier(5, scale="none").fit(X, X[:, 0] > 4)
    assert (len(model._index.index), model.score(X, X[:, 0] > 4)) == (10, 1)


def test_a_table_of_categories_sorted_by_class(cli, rng):
    table = pd.DataFrame(rng.choice(list("abc"), (3000, 2)), columns=["one", "two"])
    table["kind"] = np.where((table["one"] == table["two"]) ^ (rng.random(3000) < 0.15), "x", "y")
    table.sort_values("kind").to_csv("table.csv", index=False)
    assert json.loads(cli("train", "table.csv", "-o", "model", "--json")[1])["error_rate"] < 0.19
    tied = ((table["one"] == "a") & (table["two"] == "b")).sum()
    assert f"({tied} tied" in cli("ask", "model", typed="a\nb\n")[1]
