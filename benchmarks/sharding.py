"""Dask on two one-thread workers, on loopback: `python -m benchmarks.sharding`."""

import logging
import time
import timeit

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait
from scipy.spatial import cKDTree

import nearkin
import nearkin.dask
from benchmarks import peers

K = 10


def cluster(**options):
    return LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        silence_logs=logging.ERROR,
        **options,
    )


def timed(*works, rounds):
    """Each work's median time, taking turns after one run that is not counted."""
    seconds = [[timeit.timeit(work, number=1) for work in works] for _ in range(rounds + 1)]
    return np.median(seconds[1:], axis=0)


class PeerShard:
    def __init__(self, rows):
        self.size = rows.nbytes
        if rows.shape[1] <= 8:
            self.index = cKDTree(rows, balanced_tree=False)
        else:
            self.index = peers.module("faiss-cpu").IndexFlatL2(rows.shape[1])
            self.index.add(rows)

    def __sizeof__(self):
        return self.size

    def ask(self, Q, first):
        distances, rows = (
            self.index.query if isinstance(self.index, cKDTree) else self.index.search
        )(Q, K)
        return distances, rows + first


def merge(*answers):
    distances, rows = map(np.hstack, zip(*answers, strict=True))
    order = distances.argsort(axis=1)[:, :K]
    return np.take_along_axis(distances, order, 1), np.take_along_axis(rows, order, 1)


def speed(rows, columns, queries, dtype):
    X = da.random.default_rng(0).random((rows, columns), dtype, chunks=(rows // 4, columns))
    Q = np.random.default_rng(1).random((queries, columns), dtype)
    index = nearkin.Index(X.compute(scheduler="sync"), n_jobs=2).prepare()
    with cluster() as workers, Client(workers):
        model = nearkin.dask.NearestNeighbors(n_neighbors=K).fit(X)
        np.testing.assert_array_equal(model.kneighbors(Q), index.query(Q, K))
        local, sharded = timed(lambda: index.query(Q, K), lambda: model.kneighbors(Q), rounds=15)
        there = da.from_array(Q, (queries // 2, columns)).persist()
        (lazy,) = timed(lambda: wait(dask.persist(*model.kneighbors(there))), rounds=3)
        shards = dask.persist(*map(dask.delayed(PeerShard), X.to_delayed().ravel()))
        sent = dask.delayed(Q, traverse=False)
        (peer,) = timed(
            lambda: dask.delayed(merge)(
                *(s.ask(sent, i * rows // 4) for i, s in enumerate(shards))
            ).compute(),
            rounds=1,
        )
    cells = [
        f"{rows:,} × {columns}, {queries:,}, {K}",
        f"{local:.2f} s",
        f"{sharded:.2f} s",
        f"{peer:.2f} s",
        f"{sharded / local:.2f}",
        f"{sharded / peer:.2f}",
        f"{lazy:.2f} s",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


def beyond_memory():
    limit, columns, block = 700_000_000, 128, 40_000
    rows = -(-3 * 2 * limit // (4 * columns * block)) * block
    X = da.random.default_rng(0).random((rows, columns), np.float32, chunks=(block, columns))
    with cluster(memory_limit=limit) as workers, Client(workers):
        start = time.perf_counter()
        distances, found = nearkin.dask.NearestNeighbors().fit(X).kneighbors(X[-50:].compute())
    assert (found[:, 0] == np.arange(rows - 50, rows)).all()
    assert not distances[:, 0].any()
    print(
        f"\n{X.nbytes / 1e9:.1f} GB on two workers of {limit / 1e9} GB: fit and 50 queries "
        f"in {time.perf_counter() - start:.0f} s"
    )


if __name__ == "__main__":
    print(
        "| rows × columns, queries, k | local | Dask | Dask over SciPy or faiss | to local "
        "| to peer | Dask queries |\n" + "|---" * 7 + "|"
    )
    speed(10**7, 3, 10**6, np.float64)
    speed(10**6, 128, 2000, np.float32)
    beyond_memory()
