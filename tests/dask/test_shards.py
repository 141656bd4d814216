"""On real worker processes, on loopback."""

import threading
import time
from collections import Counter

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster, futures_of, get_task_stream

import nearkin
import nearkin.dask


def cluster(**options):
    return LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, **options
    )


@pytest.fixture(scope="module")
def client():
    with cluster() as workers, Client(workers) as client:
        yield client


def awkward(values, chunks=(2, 0, 300, 1, 197)):
    """Blocks that are empty or smaller than k, and of unknown size."""
    array = da.from_array(values, (chunks, *values.shape[1:]))
    return array[da.ones(len(values), dtype=bool, chunks=(chunks,))]


@pytest.mark.parametrize(
    ("columns", "metric"), [(2, "euclidean"), (3, "manhattan"), (20, "euclidean"), (5, "cosine")]
)
def test_neighbours_equal_the_local_ones(client, rng, columns, metric):
    X, Q = np.split(rng.integers(6, size=(1100, columns)).astype(float), [500])
    local = nearkin.NearestNeighbors(n_neighbors=7, metric=metric, radius=0.1).fit(X)
    sharded = nearkin.dask.NearestNeighbors(n_neighbors=7, metric=metric, radius=0.1).fit(
        awkward(X)
    )
    np.testing.assert_array_equal(sharded.kneighbors(Q[:90]), local.kneighbors(Q[:90]))
    for count, chunks in (
        (90, (40, 0, 50)),
        (600, (300, 300)),
    ):  # for the second, the model travels
        lazy = sharded.kneighbors(da.from_array(Q[:count], (chunks, columns)))
        assert all(isinstance(part, da.Array) for part in lazy)
        np.testing.assert_array_equal(da.compute(*lazy), local.kneighbors(Q[:count]))
    np.testing.assert_array_equal(da.compute(*sharded.kneighbors()), local.kneighbors())
    assert (
        sharded.radius_neighbors_graph(mode="distance")
        != local.radius_neighbors_graph(mode="distance")
    ).nnz == 0
    found = sharded.radius_neighbors(awkward(Q[:500]), return_distance=False).compute()
    assert list(map(list, found)) == list(
        map(list, local.radius_neighbors(Q[:500], return_distance=False))
    )


def test_predictions_equal_the_local_ones(client, rng):
    frame = pd.DataFrame(rng.integers(9, size=(500, 3)).astype(float), columns=list("abc"))
    labels = pd.Series(np.sort(rng.choice(["x", "y", "z"], 500, p=[0.8, 0.15, 0.05])))
    amounts = rng.random((500, 2))
    X, queries = dd.from_pandas(frame, npartitions=4), frame[:60] + 0.5
    options = {"weights": "distance", "class_weight": "balanced", "ties": "nearest"}
    local = nearkin.KNeighborsClassifier(**options).fit(frame, labels)
    sharded = nearkin.dask.KNeighborsClassifier(**options).fit(
        X, dd.from_pandas(labels, npartitions=3)
    )
    np.testing.assert_array_equal(sharded.predict(queries), local.predict(queries))
    np.testing.assert_array_equal(sharded.predict_proba(X).compute(), local.predict_proba(frame))
    regressor = nearkin.dask.KNeighborsRegressor(weights="gaussian").fit(X, awkward(amounts))
    expected = nearkin.KNeighborsRegressor(weights="gaussian").fit(frame, amounts).predict(queries)
    np.testing.assert_array_equal(regressor.predict(queries), expected)


def test_kmeans_agrees_with_the_local_one(client, rng):
    X, weights = rng.standard_normal((500, 4)), rng.random(500)
    start = np.append(X[:5], [[50, 0, 0, 0]], axis=0)  # the last starts empty
    local = nearkin.KMeans(6, init=start).fit(X, sample_weight=weights)
    sharded = nearkin.dask.KMeans(6, init=start).fit(awkward(X), sample_weight=weights)
    np.testing.assert_allclose(sharded.cluster_centers_, local.cluster_centers_, atol=1e-9)
    np.testing.assert_array_equal(sharded.labels_.compute(), local.labels_)
    assert (sharded.n_iter_, sharded.inertia_) == (local.n_iter_, pytest.approx(local.inertia_))
    assert nearkin.dask.KMeans(6, random_state=0).fit(awkward(X)).score(X) > 1.1 * local.score(X)


def test_only_near_shards_are_asked_and_none_is_built_again(client, rng):
    model = nearkin.dask.NearestNeighbors().fit(da.from_array(rng.random((8000, 2)), (1000, 2)))
    with get_task_stream() as stream:
        model.kneighbors([[0.01, 0.01]])
    names = [str(task["key"]).partition("-")[0] for task in stream.data]
    assert [names.count(name) for name in ("ask_home", "ask", "make_shard")] == [1, 0, 0]


def test_few_shards_are_spread_evenly(client):
    X = da.random.default_rng(0).random((6000, 20), chunks=(1000, 20))
    shards = futures_of(nearkin.dask.NearestNeighbors().fit(X)._shards.shards)
    holders = Counter(workers[0] for workers in client.who_has(shards).values())
    assert sorted(holders.values()) == [3, 3]


@pytest.mark.parametrize("seed", range(6))
def test_routing_changes_no_answer(seed):
    """With no cluster: many regions, some of them tiny, and queries in and far outside them."""
    rng = np.random.default_rng(seed)
    columns, k = rng.integers(1, 5), int(rng.choice([1, 6, 70]))
    X = (rng.standard_normal((700, columns)) ** 3).round(seed % 2).astype("fd"[seed % 3 > 0])
    y, Q = rng.integers(4, size=700), rng.standard_normal((150, columns)) ** 7
    local = nearkin.KNeighborsClassifier(k, weights="distance").fit(X, y)
    with dask.config.set(scheduler="sync"):
        sharded = nearkin.dask.KNeighborsClassifier(k, weights="distance")
        sharded.fit(da.from_array(X, (64, columns)), y)
        found = sharded.kneighbors(Q)
        lazy = sharded.predict_proba(da.from_array(Q, (80, columns))).compute()
        assert sharded.kneighbors(Q[:0])[1].shape == (0, k)
    assert found[1].dtype == np.int64
    np.testing.assert_array_equal(found, local.kneighbors(Q))
    np.testing.assert_array_equal(lazy, local.predict_proba(Q))


def test_a_worker_killed_during_a_query_changes_nothing():
    def slow(block):
        time.sleep(0.3)
        return block

    X = da.random.default_rng(0).random((4000, 3), chunks=(1000, 3))
    Q = np.random.default_rng(1).random((400, 3))
    with cluster() as workers, Client(workers) as client:
        model = nearkin.dask.NearestNeighbors().fit(X)
        lazy = model.kneighbors(
            da.from_array(Q, (40, 3)).map_blocks(slow, meta=Q[:0]), return_distance=False
        )
        holder = next(iter(client.who_has().values()))[0]
        nanny = next(nanny for nanny in workers.workers.values() if nanny.worker_address == holder)
        threading.Timer(0.5, psutil.Process(nanny.pid).kill).start()
        found = lazy.compute()
        assert holder not in client.nthreads()
    np.testing.assert_array_equal(found, nearkin.Index(X.compute(scheduler="sync")).query(Q, 5)[1])


def shuffled_frames(rng):
    left = pd.DataFrame({"id": np.arange(600), "a": rng.random(600), "b": rng.random(600)})
    right = pd.DataFrame({"id": rng.permutation(600), "y": rng.integers(2, size=600)})
    whole = dd.from_pandas(left.merge(right), npartitions=5)
    merged = dd.from_pandas(left, npartitions=5).merge(dd.from_pandas(right, npartitions=5))
    mixed = whole.map_partitions(lambda part: part.sample(frac=1))
    return whole.compute(), [merged, merged[merged["a"] >= 0], whole.shuffle("id"), mixed]


@pytest.mark.parametrize("scheduler", ["threads", "sync", "cluster"])
def test_labels_stay_with_their_rows(client, rng, scheduler):
    chosen = {"scheduler": client if scheduler == "cluster" else scheduler}
    chosen["dataframe.shuffle.method"] = "p2p" if scheduler == "cluster" else "disk"
    with dask.config.set(chosen):
        known, frames = shuffled_frames(rng)
        for frame in frames:
            X, y = frame[["a", "b"]], frame["y"]
            model = nearkin.dask.KNeighborsClassifier(1).fit(X, y)
            assert model.score(known[["a", "b"]], known["y"]) == model.score(X, y) == 1
            centre = nearkin.dask.KMeans(1).fit(X, sample_weight=y).cluster_centers_[0]
            np.testing.assert_allclose(centre, known.query("y == 1")[["a", "b"]].mean())
        X, y = frames[0][["a", "b"]], frames[0]["y"]
        for rows, labels in ((X.to_dask_array(), y.to_dask_array()), (X, known["y"].to_numpy())):
            with pytest.raises(ValueError, match="may be in different orders"):
                nearkin.dask.KNeighborsClassifier(1).fit(rows, labels)


@pytest.mark.parametrize(
    ("model", "method"),
    [
        *((nearkin.dask.KMeans(2), method) for method in ("predict", "transform", "score")),
        (nearkin.dask.NearestNeighbors(), "kneighbors"),
        (nearkin.dask.KNeighborsRegressor(), "predict"),
    ],
)
def test_columns_are_checked_as_they_are_locally(rng, model, method):
    frame = dd.from_pandas(pd.DataFrame(rng.random((40, 2)), columns=["a", "b"]), npartitions=2)
    call = getattr(model.fit(frame, frame["a"]), method)
    for swapped in (frame[["b", "a"]], frame[["b", "a"]].compute()):
        with pytest.raises(ValueError, match="must be in the same order as they were in fit"):
            call(swapped)
    with (
        pytest.warns(UserWarning, match="valid feature names"),
        pytest.raises(ValueError, match="X has 3 features"),
    ):
        call(np.ones((4, 3)))
