"""``where``, empty indexes and narrow types."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from nearkin import Index, KDTree, spatial
from nearkin.search import selections
from tests.oracle import ENGINES, assert_nearest, make_data, make_index, plain_distances

WAYS = {"passing": "_passing_over", "listing": "_measuring", "copying": "_in_new_engine"}


def assert_filtered(index, Q, matrix, allowed, where, k):
    """``matrix`` has a column for each row number, and NaN for a query's own row."""
    matrix = np.where(allowed & ~np.isnan(matrix), matrix, np.inf)
    matrix = np.pad(matrix, ((0, 0), (0, k)), constant_values=np.inf)
    rows = np.argsort(matrix, axis=1, kind="stable")[:, :k]
    distances = np.take_along_axis(matrix, rows, axis=1)
    found = index.query(Q, k, where=where)
    np.testing.assert_array_equal(found[0], distances, strict=True)
    np.testing.assert_array_equal(found[1], np.where(distances < np.inf, rows, -1), strict=True)
    radius = np.median([*distances[distances < np.inf], 1.0])
    near = index.neighborhoods(Q, radius, where=where)
    np.testing.assert_array_equal(near.rows, np.nonzero(matrix <= radius)[1])
    np.testing.assert_array_equal(near.distances, matrix[matrix <= radius])
    counts = index.query_radius(Q, radius, count_only=True, where=where)
    np.testing.assert_array_equal(counts, (matrix <= radius).sum(axis=1))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("engine", [*ENGINES, "sparse"])
def test_a_filter_answers_as_an_index_of_its_rows_would(engine, way, monkeypatch):
    for other, cost in WAYS.items():
        monkeypatch.setattr(selections, cost, lambda *_, free=other == way: 1e30 * (not free))
    rng = np.random.default_rng(len(engine))
    for kind, width in (("normal", 3), ("grid", 20), ("duplicates", 6)):
        X, Q = np.split(make_data(rng, kind, 1300, width), [1000])
        first = X[:900]
        index = Index(csr_array(first)) if engine == "sparse" else make_index(first, engine)
        is_live = np.ones(len(X), bool)
        index.add(X[900:])
        to_rows, among_rows = plain_distances(Q, X, "euclidean"), plain_distances(X, X, "euclidean")
        np.fill_diagonal(among_rows, np.nan)
        for removed in (0, 100, 300):  # none, marked, and compacted
            gone = rng.choice(np.flatnonzero(is_live), removed, replace=False)
            index.remove(gone)
            is_live[gone] = False
            for flags in (rng.random(1000) < 0.6, X[:, 0] > 1, rng.random(1000) < 0.004):
                allowed, k = flags & is_live, int(rng.choice([1, 7, 40]))
                assert_filtered(index, Q, to_rows, allowed, flags, k)
                assert_filtered(index, Q[:1], to_rows[:1], allowed, np.flatnonzero(flags), k)
                assert_filtered(index, None, among_rows[allowed], allowed, flags, k)


def test_the_way_follows_the_share_and_the_batch():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((20_000, 64), np.float32)
    index = make_index(X, "int8")

    def engine_for(share, count):
        batch = selections.QueryBatch(X[:count], 10, np.array([np.inf]), 1)
        allowed = rng.random(len(X)) < share
        return next(selections.searches(index.snapshot().state, batch, None, allowed))[1]

    assert engine_for(0.9, 10) is index.engines()[0]
    assert engine_for(0.01, 1).stored is index.engines()[0].stored
    assert engine_for(0.01, 1) is not index.engines()[0]
    assert engine_for(0.1, 5000).size < 2500


def test_bad_filters_are_refused_and_empty_ones_find_nothing():
    index = Index(np.eye(4))
    for where, message in (
        ([True, False], "one for each of the 4 row numbers"),
        ([0, 4], "no row 4"),
        ([-1], "no row -1"),
        ([0.5], "booleans, or of the allowed"),
        ([[0]], "flat"),
    ):
        with pytest.raises(ValueError, match=message):
            index.query(np.eye(4), where=where)
    distances, rows = index.query(np.eye(4)[:1], 9, where=[])
    assert (distances == np.inf).all()
    assert rows.tolist() == [[-1] * 9]
    assert index.query(None, where=[])[1].shape == (0, 1)
    assert KDTree(np.eye(4)).query(np.eye(4)[:1], where={2, 3})[1].item() == 2
    blanks = Index([[np.nan], [1.0]], "nan_euclidean").query([[0.0]], 2, where=[0])
    np.testing.assert_array_equal(blanks, [[[np.nan, np.inf]], [[0, -1]]])


def test_a_mask_leaves_points_out_as_in_pykdtree():
    tree = spatial.KDTree(np.arange(5.0))
    distances, rows = tree.query(np.array([[0.0]]), k=3, mask=np.array([1, 0, 1, 1, 0], bool))
    assert (distances.tolist(), rows.tolist()) == ([[1, 4, np.inf]], [[1, 4, 5]])


@pytest.mark.parametrize("empty", [np.empty((0, 3)), csr_array((0, 3))])
def test_an_index_may_start_empty(empty):
    index = Index(empty).prepare()
    assert (len(index), index.query_radius(np.eye(3), 1, count_only=True).sum()) == (0, 0)
    with pytest.raises(ValueError, match="only 0 rows"):
        index.query(np.eye(3))
    assert index.add(np.eye(3)).tolist() == [0, 1, 2]
    assert index.query(np.eye(3))[1].ravel().tolist() == [0, 1, 2]


@pytest.mark.parametrize("dtype", [np.float16, np.int8, np.uint8])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
def test_narrow_rows_keep_their_type_and_their_answers(dtype, metric):
    rng = np.random.default_rng(1)
    if dtype == np.float16:
        X = (rng.standard_normal((700, 70)) * 10.0 ** rng.integers(-7, 4, (700, 1))).astype(dtype)
    else:
        X = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (700, 70), dtype, endpoint=True)
    X[::3] = X[0]
    Q = X[:20] + rng.standard_normal((20, 70))
    for engine in ENGINES:
        index = make_index(X, engine, metric)
        assert engine.endswith("tree") or index.engines()[0].stored.dtype == dtype
        for queries in (Q, Q.astype(np.float32), X[5:8]):
            assert_nearest(index.query(queries, 9), plain_distances(queries, X, metric), 9)
    np.testing.assert_array_equal(index.rows()[0], X.astype(np.float32), strict=True)


def test_rows_of_mixed_types_are_never_rounded():
    parts = [np.full((2, 20), value, type(value)) for value in (np.int8(-128), np.uint8(255), 0.1)]
    index = Index(parts[0])
    for count, part in enumerate(parts[1:], 2):
        index.add(part)
        np.testing.assert_array_equal(index.rows()[0], np.vstack(parts[:count]))
        assert index.query(part, 1)[0].max() == 0


def test_every_float16_widens_exactly():
    values = np.arange(2**16, dtype=np.uint16).view(np.float16)
    values = values[np.isfinite(values), None]
    found = Index(values, "inner_product", algorithm="brute").neighborhoods([[-1.0]], np.inf)
    np.testing.assert_array_equal(found.distances, values.ravel())


def test_flags_of_0_and_1_are_not_taken_for_row_numbers():
    with pytest.raises(ValueError, match="pass booleans"):
        Index(np.eye(4)).query(np.eye(4), where=[0, 1, 1, 0])
