"""Work is divided correctly, and in bounded memory, for any number of threads."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array

from nearkin import (
    AutoKNNClassifier,
    Index,
    KMeans,
    KNeighborsClassifier,
    choose_clusters,
    limits,
    pairwise_distances,
)
from tests.oracle import (
    ENGINES,
    KINDS,
    assert_nearest,
    assert_within,
    make_data,
    make_index,
    plain_distances,
)

SEEDS, N_JOBS = st.integers(0, 2**32), st.integers(2, 256)


@pytest.mark.parametrize("engine", [*ENGINES, "sparse"])
@settings(max_examples=12)
@given(SEEDS, N_JOBS, st.sampled_from(KINDS))
def test_searches(every_thread, engine, seed, n_jobs, kind):
    rng = np.random.default_rng(seed)
    rows, count = rng.choice([40, 700, 3000]), rng.choice([1, 9, 255, 256, 300, 600])
    X, Q = np.split(make_data(rng, kind, rows + count, rng.choice([2, 5, 12, 40])), [rows])
    k, matrix = rng.choice([1, 5, 40]), plain_distances(Q, X, "euclidean")
    index = (
        Index(csr_array(X), n_jobs=n_jobs)
        if engine == "sparse"
        else make_index(X, engine, n_jobs=n_jobs)
    )
    assert_nearest(index.query(Q, k), matrix, k)
    assert_within(index, Q, matrix, np.sort(matrix)[:, k - 1])
    np.testing.assert_array_equal(pairwise_distances(Q, X, n_jobs=n_jobs), matrix)


@pytest.mark.parametrize(("columns", "clusters"), [(1, 3), (2, 40), (9, 7), (60, 5), (60, 70)])
@settings(max_examples=4)
@given(SEEDS, N_JOBS)
def test_kmeans(every_thread, columns, clusters, seed, n_jobs):
    rng = np.random.default_rng(seed)
    X, weights = rng.standard_normal((30_000 if columns < 60 else 6000, columns)), None
    weights = rng.random(len(X)) if seed % 2 else None
    one, many = (
        KMeans(clusters, random_state=seed, max_iter=6, n_jobs=n).fit(X, sample_weight=weights)
        for n in (1, n_jobs)
    )
    np.testing.assert_array_equal(one.cluster_centers_, many.cluster_centers_)
    np.testing.assert_array_equal(one.labels_, many.labels_)
    assert one.inertia_ == many.inertia_


@pytest.mark.parametrize("n_jobs", [7, 256])
def test_tuning(every_thread, rng, n_jobs):
    X = rng.standard_normal((500, 4)).round(1)
    one, many = (AutoKNNClassifier(n_jobs=n).fit(X, X[:, 0] > X[:, 1]) for n in (1, n_jobs))
    np.testing.assert_array_equal(one.predict_proba(X), many.predict_proba(X))
    one, many = (choose_clusters(X, range(2, 4), n_jobs=n).scores for n in (1, n_jobs))
    np.testing.assert_equal(one, many)


def test_a_tree_with_a_query_or_two_per_task(rng):
    X, Q = rng.random((20_000, 12)), rng.random((300, 12))
    answer = Index(X, algorithm="kd_tree", n_jobs=64).query(Q, 5)
    assert_nearest(answer, plain_distances(Q, X, "euclidean"), 5)


def test_real_tables_on_64_threads(data_folder, monkeypatch):
    monkeypatch.setattr(limits, "usable_cores", lambda: 64)
    scan = np.load(data_folder / "lidar1.npy")
    np.testing.assert_array_equal(*(Index(scan, n_jobs=n).query(None, 10) for n in (1, 64)))
    cells = np.loadtxt(data_folder / "letter-recognition.data", str, delimiter=",")
    X, y = cells[:, 1:].astype(float), cells[:, 0]
    models = (KNeighborsClassifier(n_jobs=n).fit(X[300:], y[300:]) for n in (1, 64))
    np.testing.assert_array_equal(*(model.predict_proba(X[:300]) for model in models))


def test_memory_does_not_grow_as_threads_times_answers(every_thread, rng):
    X = rng.random((30_000, 16), np.float32)
    index = Index(X, algorithm="brute", n_jobs=64).prepare()
    tracemalloc.start()
    distances, rows = index.query(X[:600], 1000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * (distances.nbytes + rows.nbytes)
