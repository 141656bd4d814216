"""Every engine against an independent oracle, bit for bit."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array

from nearkin import Index, pairwise_distances
from tests.oracle import (
    ENGINES,
    KINDS,
    assert_nearest,
    assert_within,
    make_data,
    make_index,
    plain_distances,
)

SEEDS = st.integers(0, 2**32)
# Sizes on both sides of the vector, strip, leaf and chunk edges.
ROWS = [1, 2, 7, 8, 9, 31, 32, 33, 49, 64, 65, 193, 500, 1600]
COLUMNS = [1, 2, 3, 4, 5, 7, 8, 9, 16, 63, 64, 65, 130]
PAIRS = [
    (engine, metric)
    for engine in ENGINES
    for metric in ["euclidean", "manhattan", "chebyshev", "cosine", "inner_product"]
    if (engine, metric) != ("kd_tree", "inner_product")
]


def draw(seed, kind, dtype=None):
    rng = np.random.default_rng(seed)
    rows, queries = rng.choice(ROWS), rng.choice([1, 4, 6, 40, 300])
    values = make_data(rng, kind, rows + queries, rng.choice(COLUMNS))
    X, Q = values[:rows].astype(dtype or rng.choice([np.float32, np.float64])), values[rows:]
    Q[::3] = X[rng.integers(rows, size=len(Q[::3]))]
    Q = Q.astype(X.dtype) if rng.random() < 0.5 else Q
    return rng, X, Q, int(min(rng.choice([1, 2, 5, 17, 150, 2000]), rows))


@pytest.mark.parametrize(("engine", "metric"), PAIRS)
@settings(max_examples=45)
@given(SEEDS, st.sampled_from(KINDS))
def test_engines_match_the_oracle(engine, metric, seed, kind):
    rng, X, Q, k = draw(seed, kind)
    options = {"leaf_size": rng.choice([None, 1, 5, 100]), "n_jobs": rng.choice([1, 3])}
    index, matrix = make_index(X, engine, metric, **options), plain_distances(Q, X, metric)
    answer = index.query(Q, k)
    assert_nearest(answer, matrix, k)
    assert_within(index, Q, matrix, answer[0][:, -1])
    if k < len(X) <= 500:
        own = plain_distances(X, X, metric)
        np.fill_diagonal(own, np.inf)
        assert_nearest(index.query(None, k), own, k)
        assert_within(index, None, own, np.median(answer[0]))


@pytest.mark.parametrize(("engine", "metric"), PAIRS)
@settings(max_examples=25)
@given(
    SEEDS, st.sampled_from([1e-320, 1e-200, 1e-160, 1e-42, 1e-30, 1e30, 1e154, 1e200, 1e307, None])
)
def test_extreme_magnitudes_match_the_unfiltered_function(engine, metric, seed, size):
    rng, X, Q, k = draw(seed, "normal", np.float64)
    X, Q = (
        values * (size or 2.0 ** rng.uniform(-1000, 1000, (len(values), 1))) for values in (X, Q)
    )
    if size and 1e-45 < size < 1e35:
        X = X.astype(np.float32)
    index, matrix = make_index(X, engine, metric), pairwise_distances(Q, X, metric)
    answer = index.query(Q, k)
    assert_nearest(answer, matrix, k)
    assert_within(index, Q, matrix, answer[0][:, -1])


@pytest.mark.parametrize("engine", ["auto", "float32", "int8", "axes"])
@pytest.mark.parametrize(
    "metric", ["euclidean", "manhattan", "cosine", "correlation", "inner_product"]
)
@pytest.mark.parametrize("columns", [2, 64, 200, 1100])
def test_filters_at_the_edge_of_their_bounds(rng, engine, metric, columns):
    """Rows along one line make Cauchy-Schwarz and the triangle inequality tight. Equal magnitudes
    fill the integer sums, and steps of a few ulps are far below what any filter can resolve."""
    for direction in (np.ones(columns), rng.choice([-1.0, 1.0], columns), np.eye(columns)[0]):
        lengths = np.concatenate([rng.uniform(-1, 1, 150), 1 + np.arange(50) * 2.0**-50])
        X = np.outer(rng.permutation(lengths), direction)
        X[::2, -1] += rng.standard_normal(100) * 1e-9
        Q = np.concatenate([X[:8], -X[:8], X[:8] * (1 + 2.0**-30), np.zeros((1, columns))])
        index, matrix = make_index(X, engine, metric), pairwise_distances(Q, X, metric)
        for k in (1, 30):
            assert_nearest(index.query(Q, k), matrix, k)
        assert_within(index, Q, matrix, matrix[:, 7])


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine", "inner_product"])
@pytest.mark.parametrize("columns", [16, 21, 3000])
@pytest.mark.parametrize("size", [1, 1e-44, 1e-23, 1e-9, 1e9, 1e19, 3e38])
def test_float32_sums_rule_out_no_neighbour(rng, metric, columns, size):
    """Rows are a few ulps apart, at sizes whose squares underflow or overflow float32."""
    centres = (rng.uniform(-1, 1, (3, columns)) * size).astype(np.float32)
    X = centres[rng.integers(2, size=160)]
    X += np.spacing(X) * rng.integers(-2, 3, X.shape).astype(np.float32)
    Q = np.concatenate([X[:2], -X[:2], centres])
    index, matrix = make_index(X, "none", metric), plain_distances(Q, X, metric)
    for k in (1, 9):
        assert_nearest(index.query(Q, k), matrix, k)
    assert_within(index, Q, matrix, matrix[:, 7])


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("copies", [1, 10, 60])
def test_the_single_nearest_among_ties_and_near_ties(rng, metric, copies):
    grid = np.indices((12, 12)).reshape(2, -1).T
    X = rng.permutation(np.repeat(grid, copies, axis=0)) / 10
    Q = rng.integers(-2, 26, (3000, 2)) / 20
    assert_nearest(Index(X, metric).query(Q, 1), plain_distances(Q, X, metric), 1)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("columns", [2, 3, 8, 70])
def test_large_jobs_agree_across_engines_threads_and_batches(rng, kind, columns):
    values = make_data(rng, kind, 24_000 if columns < 70 else 5000, columns)
    X, Q = values[len(values) // 6 :], rng.permutation(values)[: len(values) // 6] * 1.00001
    for k in (1, 12):
        expected = Index(X, n_jobs=4).query(Q, k)
        assert_nearest([part[:10] for part in expected], plain_distances(Q[:10], X, "euclidean"), k)
        for engine, n_jobs, count in (("kd_tree", 1, None), ("int8", 3, 300), ("int8", 4, 2)):
            answer = make_index(X, engine, n_jobs=n_jobs).query(Q[:count], k)
            np.testing.assert_array_equal(answer, [part[:count] for part in expected])


@pytest.mark.parametrize(
    ("metric", "params"),
    [
        (name, {})
        for name in (
            "euclidean",
            "sqeuclidean",
            "manhattan",
            "chebyshev",
            "cosine",
            "inner_product",
        )
    ]
    + [("minkowski", {"p": 3})],
)
@settings(max_examples=30)
@given(SEEDS, st.sampled_from([1, 1, 1e-170, 1e170]), st.booleans())
def test_sparse_rows_give_the_dense_answer(metric, params, seed, size, is_whole):
    _, X, Q, k = draw(seed, "zeros", None if size == 1 else np.float64)
    X, Q = ((np.round(2 * values) if is_whole else values) * size for values in (X, Q))
    index = Index(csr_array(X), metric, **params)
    matrix = pairwise_distances(Q, X, metric, **params)
    answer = index.query(csr_array(Q), k)
    assert_nearest(answer, matrix, k)
    assert_within(index, Q, matrix, answer[0][:, -1])
    np.testing.assert_array_equal(pairwise_distances(csr_array(Q), X, metric, **params), matrix)


@pytest.mark.parametrize("engine", ENGINES)
def test_k_may_exceed_what_any_one_batch_of_rows_has_left(rng, engine):
    X = rng.random((24, 2))
    index, matrix = make_index(X[:20], engine), plain_distances(X, X, "euclidean")
    index.add(X[20:])
    assert_nearest(index.query(X, 24), matrix, 24)
    assert_nearest(index.query(X[:1], 24), matrix[:1], 24)
    index.remove([3, 4])
    matrix[:, [3, 4]] = np.inf
    assert_nearest(index.query(X, 22), matrix, 22)


@pytest.mark.parametrize("engine", ["auto", "ball_tree", "int8", "sparse"])
@settings(max_examples=12)
@given(SEEDS, st.sampled_from(["normal", "grid", "duplicates"]))
def test_adding_and_removing_equals_a_fresh_index(engine, seed, kind):
    rng = np.random.default_rng(seed)
    X, used = make_data(rng, kind, 3000, 3), 200
    index = Index(csr_array(X[:used])) if engine == "sparse" else make_index(X[:used], engine)
    live = np.arange(used)
    for _ in range(14):
        if rng.random() < 0.55 or len(live) < 30:
            count = rng.choice([1, 9, 60, 190])
            np.testing.assert_array_equal(
                index.add(X[used : used + count]), used + np.arange(count)
            )
            live, used = np.append(live, used + np.arange(count)), used + count
        else:
            gone = rng.choice(live, rng.choice([1, 5, len(live) // 3]), replace=False)
            index.remove(gone)
            live = np.setdiff1d(live, gone)
        for Q in (X[-20:], None):
            matrix = np.full((len(live) if Q is None else 20, used), np.inf)
            matrix[:, live] = plain_distances(X[live] if Q is None else Q, X[live], "euclidean")
            if Q is None:
                matrix[np.arange(len(live)), live] = np.inf
            assert_nearest(index.query(Q, 6), matrix, 6)
            assert_within(index, Q, matrix, 1.0)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev"])
@pytest.mark.parametrize("columns", [1, 3, 7])
@pytest.mark.parametrize("k", [1, 40, 700])
def test_crowds_of_ties_near_and_far(rng, metric, columns, k):
    X = rng.integers(4, size=(4000, columns)).astype(float)
    Q = rng.integers(-2, 6, (300, columns)) * rng.choice([0.5, 1, 1e18], (300, 1))
    answer = Index(X, metric, algorithm="kd_tree").query(Q, k)
    assert_nearest(answer, plain_distances(Q, X, metric), k)


@pytest.mark.parametrize("columns", [2, 9, 300])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_large_tables_stored_by_column_give_the_same_answer(rng, columns, dtype):
    X = rng.standard_normal((140_001 // columns, columns)).astype(dtype)
    turned = np.asfortranarray(X)
    np.testing.assert_array_equal(Index(turned, algorithm="brute").rows()[0], X)
    np.testing.assert_array_equal(Index(X[:50]).query(turned, 2), Index(X[:50]).query(X, 2))
