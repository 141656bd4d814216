"""The graph of every row's neighbours beside approximate peers, and single queries behind cells."""

from functools import partial

import numpy as np

import nearkin
from benchmarks import peers
from benchmarks.clustering import load
from benchmarks.harness import OURS, Case, Contender
from benchmarks.search import check_nearest, label, shape

K = 15
RECALLED_ROWS = 300


def hnsw(faiss, X):
    index = faiss.IndexHNSWFlat(X.shape[1], 32)
    index.add(X)
    return index.search(X, K)[1]


def graph(source):
    X, recalls = load(source), {}
    some = np.linspace(0, len(X) - 1, RECALLED_ROWS).astype(int)
    farthest = nearkin.Index(X).query(X[some], K)[0][:, -1:] * (1 + 1e-9)

    def recalling(name, find):
        def run():
            rows = find()[some]
            distances = np.linalg.norm(X[rows].astype(float) - X[some, None], axis=2)
            recalls[name] = np.mean((distances <= farthest) & (rows >= 0))

        return Contender(run)

    contenders = {OURS: Contender(lambda: nearkin.Index(X).query(X, K))}
    if descent := peers.module("pynndescent"):
        descent.NNDescent(X[:5000], n_neighbors=K)  # compiles
        contenders["pynndescent"] = recalling(
            "pynndescent", lambda: descent.NNDescent(X, n_neighbors=K, n_jobs=-1).neighbor_graph[0]
        )
    if faiss := peers.module("faiss-cpu"):
        contenders["faiss HNSW"] = recalling("faiss HNSW", partial(hnsw, faiss, X))
    return Case(
        shape(X, X, K), contenders, partial(check_nearest, X, X, "euclidean"), recalls=recalls
    )


def single(source):
    Q, X = np.split(load(source), [50])
    index, faiss = nearkin.Index(X).prepare(), peers.module("faiss-cpu")

    def ask(search):
        return tuple(
            map(np.concatenate, zip(*(search(query[None], 10) for query in Q), strict=True))
        )

    flat = faiss.IndexFlatL2(X.shape[1])
    flat.add(X)
    contenders = {
        OURS: Contender(partial(ask, index.query)),
        "faiss": Contender(partial(ask, flat.search)),
    }
    return Case(shape(X, Q, 10), contenders, partial(check_nearest, X, Q, "euclidean"))


def workloads():
    for source in ("patches", ("blobs", 100_000, 100), ("blobs", 300_000, 50), "tokens"):
        yield f"graph/{label(source)}", partial(graph, source)
    yield "huge/graph/blobs-1e6x30", partial(graph, ("blobs", 10**6, 30))
    if peers.module("faiss-cpu"):
        yield "single/blobs-1e6x50", partial(single, ("blobs", 10**6, 50))
