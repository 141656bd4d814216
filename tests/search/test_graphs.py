"""Cells and self-joins, against NumPy and bit for bit."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nearkin
from nearkin import Index
from nearkin.search import fast_paths
from nearkin.search.engines import self_joins
from tests.oracle import (
    KINDS,
    assert_nearest,
    assert_within,
    filter_of,
    make_data,
    make_index,
    plain_distances,
)


def blobs(rng, rows, columns):
    centres = 3 * rng.standard_normal((30, columns))
    return centres[rng.integers(30, size=rows)] + rng.standard_normal((rows, columns))


@pytest.mark.parametrize("engine", ["int8", "float32", "axes", "cells"])
@settings(max_examples=25)
@given(st.integers(0, 2**32), st.sampled_from(KINDS), st.sampled_from(["euclidean", "cosine"]))
def test_graphs_of_the_stored_rows(engine, seed, kind, metric):
    rng = np.random.default_rng(seed)
    X = make_data(rng, kind, rng.choice([41, 161, 700]), rng.choice([2, 20, 70]))
    index = make_index(X, engine, metric, n_jobs=rng.choice([1, 2, 64]))
    matrix, k = plain_distances(X, X, metric), rng.choice([1, 5, 15, 40])
    others = np.where(np.eye(len(X)), np.inf, matrix)
    with fast_paths.forced("self_joins", True):
        assert_nearest(index.query(X.copy(), k), matrix, k)
        assert_nearest(answer := index.query(None, k), others, k)
        radius = float(rng.choice(answer[0].ravel()))
        rows = index.query(None, k, max_distance=radius)[1]
        np.testing.assert_array_equal(rows, np.where(answer[0] <= radius, answer[1], -1))
        assert_within(index, X, matrix, radius)
        assert_within(index, None, others, radius)
        lower, higher = np.nonzero(np.triu(others <= radius))
        np.testing.assert_equal(index.pairs(radius), (lower, higher, others[lower, higher]))
        X[-1] += 1
        assert_nearest(index.query(X, k), plain_distances(X, index.rows()[0], metric), k)


def test_a_large_graph_is_joined_unasked(rng, monkeypatch, capsys):
    meetings, meet = [], self_joins._Tournament._meet
    monkeypatch.setattr(
        self_joins._Tournament, "_meet", lambda *args: meetings.append(args[1:3]) or meet(*args)
    )
    X = rng.standard_normal((11_000, 260), np.float32)
    with nearkin.show_progress():
        graph = nearkin.KNeighborsTransformer(n_neighbors=9, n_jobs=2).fit_transform(X)
    assert len(meetings) == len(set(meetings)) > 20
    printed = capsys.readouterr()
    assert "11,000 rows" in printed.err
    assert "100%" in printed.err
    assert not printed.out
    found = (part.reshape(-1, 10)[::500] for part in (graph.data, graph.indices))
    matrix = plain_distances(X[::500], X, "euclidean")
    distances, rows = found
    np.testing.assert_array_equal(rows, matrix.argsort(axis=1)[:, :10])
    np.testing.assert_allclose(distances, np.sort(matrix)[:, :10], rtol=1e-6)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_cells_are_taken_where_they_pay(rng, metric):
    X, Q = np.split(blobs(rng, 40_030, 40), [40_000])
    index = Index(X, metric, algorithm="brute").prepare()
    assert filter_of(index) == "cells"
    assert filter_of(Index(rng.standard_normal(X.shape), metric).prepare()) != "cells"
    Q[:3] = [[0], [50], [1e40]] * Q[:3]
    matrix = plain_distances(Q, X, metric)
    for k in (1, 15, 3000):
        assert_nearest(index.query(Q, k), matrix, k)
    assert_nearest(pickle.loads(pickle.dumps(index)).query(Q[5:6], 4), matrix[5:6], 4)
    assert_within(index, Q, matrix, np.sort(matrix)[:, 50])
    index.remove(gone := matrix.argmin(axis=1))
    matrix[:, gone] = np.inf
    assert_nearest(index.query(Q, 7), matrix, 7)
