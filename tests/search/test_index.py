import copy
import pickle
import re
import tracemalloc

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn.neighbors
from scipy.sparse import csr_array

from nearkin import BallTree, Index, KDTree
from nearkin.search import checks, collectors
from nearkin.search.engines.base import QueryBatch
from tests.oracle import ENGINES, assert_nearest, make_index, plain_distances

X = [[0.0, 1.0], [2.0, 3.0], [4.0, 5.0]]


def engine_of(index):
    return index.engines()[0]


def cycles_per_query(index, Q, k):
    spent = []
    collectors.nearest(engine_of(index), QueryBatch(Q, k, np.array([np.inf]), 1, spent=spent))
    return sum(spent) / len(Q)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Index([[0, 1], [2, np.nan]]), "X contains NaN at row 1, column 1"),
        (lambda: Index(X).query(np.array([[np.inf, 0]])), "Q contains infinity at row 0, column 0"),
        (lambda: KDTree(X).query(np.array([[0, np.nan]])), "Q contains NaN at row 0, column 1"),
        (lambda: Index(csr_array([[0, 0], [0, np.inf]])), "X contains infinity at row 1, column 1"),
        (lambda: Index(np.empty((2, 0))), "X has no columns"),
        (lambda: Index([1, 2]), "X must be a 2D array"),
        (lambda: Index([[1, 2], [3]]), "same number of columns"),
        (lambda: Index([[1, "a"]]), "X: 'a' at row 0, column 1 is not a number"),
        (lambda: Index([[1, None]]), "X: None at row 0, column 1 is not a number"),
        (lambda: Index([[1j]]), "X must hold real numbers"),
        (lambda: Index([[0, 2**53 + 1]]), "at row 0, column 1 does not fit float64"),
        (lambda: Index([[2**63 - 1]]), "does not fit float64"),
        (lambda: Index([[10**400]]), "does not fit float64"),
        (lambda: Index(np.ma.masked_equal(X, 3)), "X has a masked value at row 1, column 1"),
        (lambda: Index(np.broadcast_to(0.0, (1, 2**21))), "the limit is"),
        (lambda: Index(X).query(X, 4), "k is 4, but the index has only 3 rows"),
        (lambda: Index(X).query(None, 3), "only 2 other rows"),
        (lambda: Index(X).query(X, 0), "k must be a whole number"),
        (lambda: Index(X).query(X, 1.5), "k must be a whole number"),
        (lambda: Index(X).query([[1, 2, 3]]), "Q has 3 columns, but the indexed rows have 2"),
        (lambda: Index(X).query_radius(X, -1), "r must not be negative or NaN"),
        (lambda: Index(X).query_radius(X, [1, 2]), "one for each of the 3 queries"),
        (lambda: Index(X).remove([1, 7]), "there is no row 7"),
        (lambda: Index(X).remove([0.5]), "rows must be a row number"),
        (lambda: Index(X, "euclidian"), "did you mean 'euclidean'"),
        (lambda: Index(X, p=3), "takes no parameter 'p'"),
        (lambda: Index(X, "minkowski", p=0), "p must be a number greater than 0"),
        (lambda: Index(X, algorithm="fast"), "algorithm must be one of"),
        (lambda: Index(X, "jaccard", algorithm="kd_tree"), "kd_tree"),
        (lambda: Index(X, leaf_size=0), "leaf_size"),
        (lambda: Index(X, n_jobs=0), "n_jobs"),
        (
            lambda: Index([[60, 0]], "haversine"),
            "radians in the column order (latitude, longitude)",
        ),
        (lambda: Index(csr_array(X), "correlation"), "not valid for sparse input"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        call()


@pytest.mark.parametrize("engine", ["kd_tree", "int8"])
@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        pd.DataFrame,
        lambda values: pd.DataFrame(values).astype("Int64"),
        lambda values: np.repeat(values, 2, axis=1)[:, ::2],
        lambda values: np.broadcast_to(values, values.shape),
        *[
            lambda values, t=t: values.astype(t)
            for t in (np.int8, np.uint64, np.float16, ">f8", object)
        ],
    ],
)
def test_any_container_gives_the_same_answer(rng, engine, convert):
    values = rng.integers(50, size=(90, 4)).astype(float)
    answer = make_index(convert(values), engine).query(convert(values[:20] + 1), 3)
    assert_nearest(answer, plain_distances(values[:20] + 1, values, "euclidean"), 3)


def test_sparse_rows_that_share_no_column_tie_in_row_order():
    index = Index(csr_array([[-1, 0, 0], [0, 1, 0], [0, 0, 1]]), "cosine")
    distances, rows = index.query(csr_array([[1, 0, 0]]), 3)
    assert (rows.tolist(), distances.tolist()) == ([[1, 2, 0]], [[1, 1, 2]])


def test_sparse_rows_are_never_made_dense():
    wide = csr_array((np.ones(3000), (np.arange(3000), np.arange(3000) // 2 * 600)), (3000, 10**6))
    assert Index(wide, "cosine").query(None, 1)[1][:4, 0].tolist() == [1, 0, 3, 2]


def test_added_rows_are_not_rounded_to_float32():
    index = Index(np.float32([[0], [1]]))
    assert index.add([[0.1]]).tolist() == [2]
    assert index.query([[0.1]], 1)[0].item() == 0


def test_a_failed_removal_removes_nothing_and_an_emptied_index_fills_again():
    index = Index(X)
    with pytest.raises(ValueError, match="no row 9"):
        index.remove([0, 9])
    assert len(index) == 3
    index.remove([0, 1, 2])
    assert index.query_radius(X, 9, count_only=True).tolist() == [0, 0, 0]
    assert index.add(X).tolist() == [3, 4, 5]
    assert index.query(np.array(X[:1]))[1].item() == 3


def test_max_distance_marks_missing_neighbours():
    distances, rows = Index([[0], [1], [5]]).query([[0]], 3, max_distance=1)
    assert (distances.tolist(), rows.tolist()) == ([[0, 1, np.inf]], [[0, 1, -1]])


@pytest.mark.parametrize("engine", ENGINES)
def test_pickles_and_memory_maps_keep_row_numbers(rng, tmp_path, engine):
    values = rng.random((400, 5))
    index = make_index(values[:380], engine)
    index.add(values[380:])
    index.remove([0, 5, 390])
    expected = index.query(values, 4)
    joblib.dump(index, tmp_path / "index")
    mapped = joblib.load(tmp_path / "index", mmap_mode="r")
    assert isinstance(engine_of(mapped).stored, np.memmap)
    for twin in (mapped, pickle.loads(pickle.dumps(index)), copy.copy(index)):
        np.testing.assert_array_equal(twin.query(values, 4), expected)
        twin.remove(1)
        assert twin.add(values[:1]).tolist() == [400]
    index.remove(2)
    assert index.query(values[1:2])[1].item() == 1


@pytest.mark.parametrize("ours", [KDTree, BallTree])
def test_trees_have_scikit_learns_signatures(rng, ours):
    values, Q = rng.random((200, 3)), rng.random((10, 3))
    tree, reference = (
        kind(values, 7, "minkowski", p=3) for kind in (ours, sklearn.neighbors.KDTree)
    )
    np.testing.assert_allclose(tree.query(Q, k=3), reference.query(Q, k=3))
    np.testing.assert_array_equal(tree.query(Q, 2, False), reference.query(Q, 2, False))
    np.testing.assert_array_equal(tree.data, values)
    found, expected = (t.query_radius(Q, 0.3, True, sort_results=True) for t in (tree, reference))
    for part, expected_part in zip(found, expected, strict=True):
        np.testing.assert_allclose(np.concatenate(part), np.concatenate(expected_part))


@pytest.mark.parametrize("kind", ["duplicates", "sorted", "grid", "octaves", "tiny", "far"])
def test_awkward_data_does_not_make_a_tree_scan(rng, kind):
    plain = rng.random((100_000, 2))
    values = {
        "duplicates": np.round(plain),
        "sorted": np.sort(plain, axis=0),
        "grid": np.indices((400, 250), float).reshape(2, -1).T,
        "octaves": 2 ** (600 * plain - 300),
        "tiny": plain * 1e-250,
    }.get(kind, plain)
    queries = np.ascontiguousarray(values[::500] * 1.001 + (kind == "far") * 1e20)
    usual = cycles_per_query(KDTree(plain), plain[::500] * 1.001, 3)
    assert cycles_per_query(KDTree(values), queries, 3) < 15 * usual


def test_a_huge_radius_result_is_counted_or_refused(monkeypatch):
    index = Index(np.zeros((50_000, 2)))
    assert (index.query_radius(None, 1, count_only=True) == 49_999).all()
    monkeypatch.setattr(checks, "free_memory", lambda: 10**9)
    with pytest.raises(ValueError, match="pairs within the radius would need"):
        index.query_radius(None, 1)


def test_a_radius_result_larger_than_hoped_is_whole():
    assert [len(rows) for rows in Index(np.zeros((9000, 1))).query_radius([[0], [5]], 1)] == [
        9000,
        0,
    ]


def test_auto_decides_from_the_data_and_waits_for_queries(rng):
    noise = rng.standard_normal((30_000, 24))
    curve = np.sin(noise[:, :1] * np.linspace(0.1, 1, 24))
    for values, algorithm in ((noise, "brute"), (curve, "kd_tree")):
        index = Index(values)
        index.query(values[:1])
        assert type(engine_of(index)).__name__ == "ScanEngine"
        index.query(values[:3000] + 0.3 * values[3000:6000] * (algorithm == "brute"))
        assert index.algorithm_ == Index(values).prepare().algorithm_ == algorithm


def test_auto_leaves_a_filter_that_the_data_defeats(rng):
    noise = rng.standard_normal((20_000, 64))
    values = noise[rng.integers(3, size=20_000)] + noise * 0.01
    assert not engine_of(Index(values, algorithm="brute").prepare()).encoder.in_bytes


def test_a_tree_holds_little_more_than_its_rows(rng):
    values = rng.random((200_000, 3), np.float32)
    KDTree(values[:999])
    tracemalloc.start()
    index = KDTree(values)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 1.5 * values.nbytes + 16 * len(index)


def test_auto_takes_a_tree_for_a_few_wide_points_many_times_over(rng):
    X = rng.random((50, 24))[rng.integers(50, size=20_000)]
    index = Index(X)
    assert_nearest(
        [part[:20] for part in index.query(X[:5000], 5)], plain_distances(X[:20], X, "euclidean"), 5
    )
    assert index.algorithm_ == "kd_tree"


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("1.5", "row 30, column 1 is not a number"),
        (2**53 + 1, "does not fit"),
        (10**400, "does not fit"),
        (None, "is not a number"),
    ],
)
def test_long_lists_are_checked_like_short_ones(rng, cell, message):
    rows = rng.random((40, 2)).tolist()
    np.testing.assert_array_equal(Index(rows).rows()[0], rows)
    with pytest.raises(ValueError, match="same number of columns"):
        Index([*rows, [0.5]])
    rows[30][1] = cell
    with pytest.raises(ValueError, match=message):
        Index(rows)


@pytest.mark.parametrize("metric", ["cosine", "euclidean", "manhattan", "inner_product"])
def test_sparse_rows_with_common_and_unused_columns(rng, metric):
    dense = rng.standard_normal((230, 40)) * (rng.random((230, 40)) < 1 / np.arange(1, 41))
    dense[:200, 7] = 0  # only the queries have it
    narrow = csr_array(dense)
    wide = csr_array((narrow.data, narrow.indices * 2**20, narrow.indptr), (230, 2**26))
    for rows in (narrow, wide):
        index = Index(rows[:200], metric)
        assert_nearest(
            index.query(rows[200:], 5), plain_distances(dense[200:], dense[:200], metric), 5
        )
    assert len(pickle.dumps(index)) < 100_000
