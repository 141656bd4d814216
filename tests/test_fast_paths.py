"""Each short cut, forced on and off, gives the oracle's answer."""

import numpy as np
import pytest
import sklearn.cluster
import sklearn.neighbors

from nearkin import Index, KMeans, KNeighborsClassifier
from nearkin.search import fast_paths
from tests.oracle import assert_nearest, assert_within, make_data, plain_distances

pytestmark = pytest.mark.parametrize("is_taken", [True, False])


@pytest.mark.parametrize(
    "path", ["sweeps", "guesses", "shortlists", "one_nn", "packets", "joins", "one_query"]
)
@pytest.mark.parametrize(("kind", "columns"), [("normal", 3), ("grid", 2), ("clusters", 8)])
def test_trees(rng, path, is_taken, kind, columns):
    X, Q = np.split(
        make_data(rng, kind, 3500, columns), [3200 if path in ("shortlists", "packets") else 1500]
    )
    index, matrix = Index(X, algorithm="kd_tree"), plain_distances(Q[:300], X, "euclidean")
    with fast_paths.forced(path, is_taken):
        for count, k in ((300, 1), (300, 9), (1, 4)):
            assert_nearest(index.query(Q[:count], k), matrix[:count], k)
        assert_within(index, Q[:300], matrix, np.sort(matrix[0])[12])


def test_scans(rng, is_taken):
    X, Q = np.split(rng.random((3100, 40)), [3000])
    with fast_paths.forced("estimates", is_taken):
        answer = Index(X, n_jobs=2).prepare("none").query(Q, 5)
    assert_nearest(answer, plain_distances(Q, X, "euclidean"), 5)


@pytest.mark.parametrize(
    "path", ["filtered_kmeans", "by_cluster", "indexed_predict", "rounds_in_kernel"]
)
@pytest.mark.parametrize("columns", [3, 50])
def test_kmeans(rng, path, is_taken, columns):
    X = rng.standard_normal((1500, columns))
    options = {"init": X[:20], "n_init": 1, "max_iter": 6}
    expected = sklearn.cluster.KMeans(20, **options).fit(X)
    with fast_paths.forced(path, is_taken):
        model = KMeans(20, **options).fit(X)
        np.testing.assert_array_equal(model.predict(X), expected.labels_)
    np.testing.assert_array_equal(model.labels_, expected.labels_)
    np.testing.assert_allclose(model.cluster_centers_, expected.cluster_centers_, atol=1e-12)


@pytest.mark.parametrize("path", ["remembered_parameters", "plain_rows"])
def test_input_checks(rng, path, is_taken):
    X, y = rng.random((60, 4)), rng.integers(2, size=60)
    expected = sklearn.neighbors.KNeighborsClassifier().fit(X, y).predict(X)
    with fast_paths.forced(path, is_taken):
        model = KNeighborsClassifier().fit(X, y)
        np.testing.assert_array_equal(model.predict(X), expected)
        with pytest.raises(ValueError, match="3 features"):
            model.predict(X[:, :3])
        with pytest.raises(ValueError, match="n_neighbors"):
            KNeighborsClassifier(5.0).fit(X, y)
