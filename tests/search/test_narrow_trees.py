"""Packets, joins and periodic boxes, against NumPy and bit for bit."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from nearkin import Index, NearestNeighbors, pairwise_distances
from nearkin.search import fast_paths
from tests.oracle import (
    KINDS,
    assert_nearest,
    assert_within,
    make_data,
    make_index,
    plain_distances,
)

SEEDS = st.integers(0, 2**32)
METRICS = ["euclidean", "manhattan", "chebyshev"]


def periodic_distances(Q, X, metric, sizes):
    gaps = abs(X[None].astype(float) - Q[:, None])
    gaps = np.where(sizes > 0, np.minimum(gaps, sizes - gaps), gaps)
    return plain_distances(gaps.reshape(-1, X.shape[1]), np.zeros((1, X.shape[1])), metric).reshape(
        len(Q), -1
    )


def changed(rng, X, metric, **options):
    """An index of several segments with some rows removed, and which rows are left."""
    cut, is_left = len(X) - rng.choice([0, 1, 40]), rng.random(len(X)) > rng.choice([0, 0.1])
    index = Index(X[:cut], metric, n_jobs=rng.choice([1, 3]), **options)
    index.add(X[cut:])
    index.remove(np.flatnonzero(~is_left))
    return index, is_left


def assert_all_agree(rng, index, Q, matrix, own, is_left):
    matrix, own = np.where(is_left, matrix, np.inf), np.where(is_left, own, np.inf)
    np.fill_diagonal(own, np.inf)
    k = int(rng.choice([1, 1, 2, 16, 48]))
    with fast_paths.forced("packets", rng.random() < 0.7):
        assert_nearest(answer := index.query(Q, k), matrix, k)
        assert_nearest(index.query(None, k), own[is_left], k)
        radii = rng.choice(answer[0].ravel(), rng.choice([1, len(Q)]))
        distances, rows = index.query(Q, k, max_distance=radii)
    np.testing.assert_array_equal(
        distances, np.where(answer[0] <= radii[:, None], answer[0], np.inf)
    )
    np.testing.assert_array_equal(rows, np.where(answer[0] <= radii[:, None], answer[1], -1))
    assert_within(index, Q, matrix, radii)
    assert_within(index, Q[:1], matrix[:1], float(radii[0]))
    lower, higher = np.nonzero(np.triu(own <= radii[0]) & is_left[:, None])
    np.testing.assert_equal(index.pairs(radii[0]), (lower, higher, own[lower, higher]))
    some, weights = (
        np.append(radii[:6], 0),
        (rng.integers(5, size=len(Q)), rng.integers(5, size=len(own))),
    )
    inside = matrix <= some[:, None, None]
    np.testing.assert_array_equal(index.count_pairs(Q, some), inside.sum(axis=(1, 2)))
    np.testing.assert_array_equal(
        index.count_pairs(Q, some, weights), weights[0] @ inside @ weights[1]
    )


@pytest.mark.parametrize("metric", [*METRICS, "cosine"])
@settings(max_examples=30)
@given(SEEDS, st.sampled_from(KINDS), st.sampled_from([np.float32, np.float64]))
@example(914845, "grid", np.float32)  # a bounded 1-NN search in leaves too large for its short cut
def test_flat_spaces(metric, seed, kind, dtype):
    rng = np.random.default_rng(seed)
    X, Q = np.split(make_data(rng, kind, 900, rng.integers(1, 5)), [600])
    X, Q = X.astype(dtype), Q * rng.choice([1, 0.01]) + rng.choice([0, 3])
    index, is_left = changed(rng, X, metric, leaf_size=rng.choice([None, 2, 100]))
    assert_all_agree(rng, index, Q, *(plain_distances(rows, X, metric) for rows in (Q, X)), is_left)


@pytest.mark.parametrize("size", [1e-320, 1e-170, 1e-150, 1e-130, 1e130, 1e154, 1e300])
def test_extreme_magnitudes(rng, size):
    X, Q = np.split(rng.standard_normal((900, 2)) * size, [600])
    Q[::5] = X[:60]
    for _ in range(4):
        index, is_left = changed(rng, X, "euclidean")
        assert_all_agree(rng, index, Q, *(pairwise_distances(rows, X) for rows in (Q, X)), is_left)


@pytest.mark.parametrize("metric", METRICS)
@settings(max_examples=20)
@given(SEEDS, st.sampled_from(["auto", "auto", "ball_tree", "brute"]))
def test_periodic_boxes(metric, seed, algorithm):
    rng = np.random.default_rng(seed)
    sizes = rng.choice([0, 1, 7.5], rng.choice([1, 2, 3, 3, 17]))
    points = (
        rng.integers(8, size=(800, len(sizes))) / 8
        if seed % 3 == 0
        else rng.random((800, len(sizes)))
    )
    X, Q = np.split(points * np.maximum(sizes, 1), [500])
    index, is_left = changed(rng, X, metric, boxsize=sizes, algorithm=algorithm)
    matrix, own = (periodic_distances(rows, X, metric, sizes) for rows in (Q, X))
    np.testing.assert_array_equal(pairwise_distances(Q, X, metric, boxsize=sizes), matrix)
    assert_all_agree(rng, index, Q, matrix, own, is_left)


@pytest.mark.parametrize("options", [{"p": 3}, {"p": 0.5}, {"p": 2, "w": [1, 0, 4]}])
def test_other_powers_and_weights_in_a_box(rng, options):
    X, Q = rng.random((300, 3)), rng.random((300, 3)) * 5 - 2
    gaps = abs((X[None] - Q[:, None] + 0.5) % 1 - 0.5)
    expected = (gaps ** options["p"] @ options.get("w", np.ones(3))) ** (1 / options["p"])
    model = NearestNeighbors(p=None, metric_params={**options, "boxsize": 1}).fit(X)
    np.testing.assert_allclose(model.kneighbors(Q)[0], np.sort(expected)[:, :5], atol=1e-12)


def test_rows_outside_the_box_are_refused():
    with pytest.raises(ValueError, match="1 at row 1, column 0: rows must lie in the periodic box"):
        Index([[0.5], [1.0]], boxsize=1)
    with pytest.raises(ValueError, match="periodic box"):
        Index([[0.5]], boxsize=1).add([[-0.1]])
    with pytest.raises(ValueError, match="boxsize must be a length"):
        Index([[0.5]], boxsize=-1)
    with pytest.raises(ValueError, match="takes no parameter 'boxsize'"):
        Index([[0.5]], "cosine", boxsize=1)


def test_a_large_result_takes_little_more_memory_than_itself(rng):
    X = rng.random((20_000, 2))
    index = Index(X, n_jobs=2)
    index.neighborhoods(X, 0.01)
    tracemalloc.start()
    distances, rows, _ = index.neighborhoods(X, 0.05)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * (distances.nbytes + rows.nbytes)


@pytest.mark.parametrize("is_taken", [True, False])
@pytest.mark.parametrize("k", [1, 3, 4, 70])
def test_a_scan_skips_only_the_copies_that_cannot_win(rng, k, is_taken):
    X = rng.standard_normal((1200, 20))[np.maximum(rng.integers(-1200, 1200, 1200), 0)]
    index, own = make_index(X, "int8"), plain_distances(X, X, "euclidean")
    with fast_paths.forced("copies_skipped", is_taken):
        assert_nearest(index.query(X, k), own, k)
        np.fill_diagonal(own, np.inf)
        assert_nearest(index.query(None, k), own, k)
