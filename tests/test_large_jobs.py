"""The paths that only large jobs take, on small ones: every size limit is shrunk."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from nearkin import Index, KMeans, pairwise_distances
from tests.oracle import (
    ENGINES,
    assert_nearest,
    assert_within,
    make_data,
    make_index,
    plain_distances,
)

SHRUNK = {
    "search.checks._CHECKED_AT_ONCE": 500,
    "search.collectors._HOPED_PAIRS": 3,
    "search.collectors._MAX_HOPED_PAIRS": 900,
    "search.collectors._MAX_SORTED_AT_ONCE": 2000,
    "search.copying._MIN_SHARED": 10,
    "search.copying._AT_ONCE": 300,
    "search.engines.building._BRANCH_VALUES": 1000,
    "search.engines.building._COPIED_AT_ONCE": 300,
    "search.engines.encoding._ENCODED_AT_ONCE": 4000,
    "search.costs.CALL": 40_000,
    "search.engines.joins._FIRST_CAPACITY": 8,
    "search.engines.joins._FIRST_LIST": 40,
    "search.engines.scans._MAX_KEPT_FLOAT_BYTES": 0,
    "search.engines.scans._PACKED_VALUES": 6000,
    "search.engines.scans._RESULT_SET_BYTES": 200_000,
    "search.engines.trees._MAPPED_AT_ONCE": 100,
    "search.engines.trees._MAX_QUERIES_PER_TASK": 70,
    "search.costs.MIN_TRIED": 1000,
    "search.planner._MAX_TRIED_VALUES": 5000,
    "search.costs.WAKING": 100,
    "search.engines.partition._VALUES_AT_ONCE": 2000,
    "cluster.dense._CODED_VALUES": 3000,
    "cluster.sparse._VALUES_AT_ONCE": 3000,
}


@pytest.fixture
def shrunk(monkeypatch):
    for name, value in SHRUNK.items():
        monkeypatch.setattr(f"nearkin.{name}", value)


@pytest.mark.parametrize("engine", [*ENGINES, "sparse"])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
@pytest.mark.parametrize(("kind", "columns"), [("normal", 2), ("grid", 7), ("scales", 70)])
def test_searches(shrunk, rng, engine, metric, kind, columns):
    X, Q = np.split(np.asfortranarray(make_data(rng, kind, 1100, columns)), [800])
    if engine == "sparse":
        index = Index(csr_array(X), metric, n_jobs=3)
    else:
        index = make_index(np.asfortranarray(X), engine, metric, n_jobs=3)
    matrix = plain_distances(Q, X, metric)
    np.testing.assert_array_equal(pairwise_distances(Q, X, metric, n_jobs=3), matrix)
    for count, k in ((300, 1), (300, 20), (7, 600)):
        assert_nearest(index.query(Q[:count], k), matrix[:count], k)
        assert_within(index, Q[:count], matrix[:count], np.sort(matrix[:count])[:, k])
    own = plain_distances(X, X, metric) + np.diag(np.full(len(X), np.inf))
    assert_within(index, None, own, np.sort(own[0])[30])


@pytest.mark.parametrize("algorithm", ["kd_tree", "ball_tree"])
def test_thousands_of_rows_within_each_radius(rng, algorithm):
    X, Q = rng.random((6000, 2)), rng.random((50, 2))
    index = Index(X, algorithm=algorithm, n_jobs=1)
    assert_within(index, Q, plain_distances(Q, X, "euclidean"), 0.6)


@pytest.mark.parametrize("convert", [np.asarray, csr_array])
@pytest.mark.parametrize("columns", [2, 70])
def test_kmeans(request, rng, convert, columns):
    X = convert(rng.standard_normal((3000, columns)))
    model = KMeans(50 if columns == 2 else 170, max_iter=8, random_state=0, n_jobs=3)
    centres, labels = model.fit(X).cluster_centers_, model.labels_
    request.getfixturevalue("shrunk")
    np.testing.assert_array_equal(model.fit(X).labels_, labels)
    np.testing.assert_allclose(model.cluster_centers_, centres, atol=1e-12)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("columns", [3, 5, 19])
@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_the_first_bad_value_is_named(shrunk, order, columns, value, name):
    X = np.ones((401, columns), order=order)
    for row, column in ((400, columns - 1), (390, 0), (200, 2), (0, 0)):
        X[row, column] = value
        with pytest.raises(ValueError, match=f"{name} at row {row}, column {column}"):
            Index(X, n_jobs=3)
