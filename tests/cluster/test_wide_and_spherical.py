"""k-means behind the 8-bit filter, and among directions."""

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

import nearkin.dask
from nearkin import KMeans
from nearkin.cluster.dense import DenseRows
from nearkin.search import fast_paths
from tests.oracle import KINDS, make_data, plain_distances


@pytest.mark.filterwarnings("ignore:Number of distinct clusters")
@settings(max_examples=40)
@given(st.integers(0, 2**32), st.sampled_from(KINDS))
def test_the_filter_changes_no_label(seed, kind):
    rng = np.random.default_rng(seed)
    X, count = make_data(rng, kind, 603, rng.choice([48, 77])), rng.choice([1, 7, 33, 100])
    models = []
    for is_filtered in (True, False):
        with fast_paths.forced("filtered_kmeans", is_filtered):
            model = KMeans(count, init=X[:count], max_iter=8, n_jobs=rng.choice([1, 64]))
            models.append(model.fit(X))
    np.testing.assert_array_equal(models[0].cluster_centers_, models[1].cluster_centers_)
    matrix = plain_distances(X, models[0].cluster_centers_, "euclidean")
    np.testing.assert_array_equal(models[0].labels_, matrix.argmin(axis=1))


@pytest.mark.parametrize("kind", ["normal", "zeros", "scales", "offset"])
def test_the_filter_changes_no_seed(rng, kind):
    data, shares = DenseRows(make_data(rng, kind, 3001, 60), 3), rng.random((50, 6))
    seeds = []
    for is_filtered in (True, False):
        with fast_paths.forced("filtered_kmeans", is_filtered):
            seeds.append(data.seeds(np.ones(data.count), 0, shares))
    np.testing.assert_array_equal(*seeds)


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


@pytest.mark.parametrize("container", [np.asarray, csr_array, da.from_array])
def test_spherical_kmeans_follows_its_definition(rng, container):
    X, weights = rng.standard_normal((400, 6)), rng.random(400)
    centres = unit(X[:5])
    for _ in range(4):
        labels = cdist(X, centres, "cosine").argmin(axis=1)
        centres = unit(((labels == np.arange(5)[:, None]) * weights) @ unit(X))
    distances = np.vstack([cdist(X, centres, "cosine"), np.ones(5)])
    given = container(np.vstack([X * 10.0 ** rng.uniform(-100, 100, (400, 1)), np.zeros(6)]))
    weights = np.append(weights, 2)
    kind = nearkin.dask.KMeans if container is da.from_array else KMeans
    model = kind(5, init=X[:5], max_iter=4, tol=0, metric="cosine").fit(
        given, sample_weight=weights
    )
    np.testing.assert_allclose(model.cluster_centers_, centres, atol=1e-12)
    np.testing.assert_array_equal(model.labels_, distances.argmin(axis=1))
    np.testing.assert_array_equal(model.predict(given), distances.argmin(axis=1))
    np.testing.assert_allclose(model.transform(given), distances, atol=1e-12)
    assert model.inertia_ == pytest.approx(distances.min(axis=1) @ weights)
    assert model.score(given, sample_weight=weights) == pytest.approx(-model.inertia_)


def test_rows_without_a_direction():
    model = KMeans(1, metric="cosine", init=[[0, 1]]).fit([[1, 0], [-1, 0]])
    assert (model.cluster_centers_.tolist(), model.inertia_) == ([[0, 1]], pytest.approx(2))
    with pytest.raises(ValueError, match="only rows of zeros"):
        KMeans(1, metric="cosine").fit([[0, 0]])
    with pytest.raises(ValueError, match="centre of zeros"):
        KMeans(1, metric="cosine", init=[[0, 0]]).fit([[1, 0]])


def test_dask_prepares_each_block_once(rng, monkeypatch):
    made, prepare = [], DenseRows.__init__
    monkeypatch.setattr(DenseRows, "__init__", lambda *args: made.append(1) or prepare(*args))
    X = rng.standard_normal((300, 4))
    with dask.config.set(scheduler="threads"):
        model = nearkin.dask.KMeans(4, init=X[:4]).fit(da.from_array(X, chunks=(100, 4)))
    assert model.n_iter_ > 3 == len(made)
