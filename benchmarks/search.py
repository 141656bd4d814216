"""Search workloads. Each function makes its data only when its workload runs."""

from functools import partial

import numpy as np
from scipy.spatial.distance import cdist

import nearkin
from benchmarks import data, peers
from benchmarks.harness import OURS, Case, Contender

CHECKED_QUERIES = 8


def shape(X, Q, k):
    return f"{X.shape[0]:,} × {X.shape[1]}, {Q.shape[0]:,}, {k}"


def label(source):
    return source if isinstance(source, str) else "{}-{:g}x{}".format(*source).replace("+0", "")


def true_distances(X, query, metric, **params):
    from sklearn.metrics import pairwise_distances

    pieces = []
    for start in range(0, X.shape[0], 100_000):
        rows = X[start : start + 100_000].astype(float)
        if metric == "inner_product":
            pieces.append(-(query @ rows.T))
        elif metric in ("haversine", "nan_euclidean") or not isinstance(X, np.ndarray):
            pieces.append(pairwise_distances(query, rows, metric))
        else:
            pieces.append(
                cdist(query, rows, {"manhattan": "cityblock"}.get(metric, metric), **params)
            )
    return np.hstack(pieces)[0]


def checked_queries(Q):
    for query in np.linspace(0, Q.shape[0] - 1, CHECKED_QUERIES).astype(int):
        yield query, Q[[query]].astype(float)


def check_nearest(X, Q, metric, answer, **params):
    distances, indices = answer
    for query, point in checked_queries(Q):
        truth, k = true_distances(X, point, metric, **params), distances.shape[1]
        close = partial(np.testing.assert_allclose, rtol=1e-9, atol=1e-12 * (metric != "euclidean"))
        close(distances[query], np.sort(np.partition(truth, k - 1)[:k]))
        close(distances[query], truth[indices[query]])


def ours(X, Q, k, metric="euclidean", filter=None, **options):
    def build():
        index = nearkin.Index(X, metric, **options)
        return index.prepare(filter) if filter else index

    return Contender(build, lambda index: index.query(Q, k))


def nearest(source, queries, k, metric="euclidean", stages=("total",)):
    X, Q = data.rows_and_queries(source, queries)
    contenders = {OURS: ours(X, Q, k, metric), **peers.nearest(X, Q, k, metric)}
    return Case(shape(X, Q, k), contenders, partial(check_nearest, X, Q, metric), stages)


def awkward(kind):
    """Against ourselves on uniform data."""
    X, Q = data.rows_and_queries((kind, 10**6, 3), 1 / 3)
    plain = data.rows_and_queries(("uniform", 10**6, 3), 1 / 3)
    contenders = {OURS: ours(X, Q, 10), "nearkin, uniform": ours(*plain, 10)}
    return Case(shape(X, Q, 10), contenders, partial(check_nearest, X, Q, "euclidean"))


def engines(source, queries, k, names):
    """``auto`` against our own engines."""
    X, Q = data.rows_and_queries(source, queries)
    contenders = {OURS: ours(X, Q, k)}
    for name in names:
        contenders[name] = ours(X, Q, k, **{"algorithm" if "tree" in name else "filter": name})
    return Case(shape(X, Q, k), contenders, partial(check_nearest, X, Q, "euclidean"))


LOW = [
    *[("uniform", 10**power, 3) for power in (4, 5, 6)],
    ("uniform", 10**5, 2),
    ("uniform", 10**5, 4),
    ("clustered", 10**4, 2),
    ("clustered", 10**6, 3),
    "igea",
    "cities",
]
MID = [
    ("uniform", 10**4, 5),
    ("uniform", 200_000, 6),
    ("uniform", 200_000, 8),
    ("uniform", 50_000, 10),
    ("clustered", 100_000, 7),
    ("clustered", 100_000, 10),
    "phoneme",
    "shuttle",
    "magic04",
]
TABLES = ["letter", "pendigits", "sat", "glove"]
HIGH = [
    ("sift", 1500),
    ("mnist", 1500),
    (("decaying", 3000, 256), 1500),
    (("decaying", 100_000, 64), 3000),
    (("decaying", 50_000, 384), 10_000),
    (("decaying", 20_000, 1024), 3000),
]
GAUSSIAN = [("gaussian", 100_000, width) for width in (64, 128, 768)]
DEFEATING = ["outliers", "scales", "offset", "near-duplicates", "huge", "tiny"]


def workloads():
    apart = ("build", "query")
    for k in (1, 10, 100):
        for source in LOW:
            yield f"low/{label(source)}/k{k}", partial(nearest, source, 1 / 3, k, stages=apart)
    for source in MID:
        yield (
            f"mid/{label(source)}",
            partial(nearest, source, 1 / 4 if isinstance(source, str) else 1 / 5, 5),
        )
    for kind in ("duplicates", "sorted", "octaves"):
        yield f"awkward/{kind}", partial(awkward, kind)
    for k in (1, 10, 100):
        for source in TABLES:
            yield f"tables/{source}/k{k}", partial(nearest, source, 1500, k)
        for source, queries in HIGH:
            yield f"high/{label(source)}/k{k}", partial(nearest, source, queries, k)
        for source in GAUSSIAN:
            yield f"gaussian/{source[2]}/k{k}", partial(nearest, source, 1500, k)
    yield "high/sift/k1000", partial(nearest, "sift", 1500, 1000)
    for metric in ("cosine", "inner_product"):
        for source in ("glove", ("decaying", 50_000, 384)):
            yield f"high/{label(source)}/{metric}", partial(nearest, source, 1500, 10, metric)
    for kind in DEFEATING:
        yield f"defeating/{kind}", partial(engines, (kind, 50_000, 128), 1500, 10, ["float32"])
    every = ["kd_tree", "float32", "int8"]
    for source in [LOW[1], *MID, *TABLES]:
        yield f"auto/{label(source)}", partial(engines, source, 1 / 5, 5, every)
    for source, queries in [*HIGH, (GAUSSIAN[1], 1500)]:
        yield (
            f"auto/{label(source)}",
            partial(engines, source, queries, 10, ["float32", "int8", "axes"]),
        )
    for k in (1, 10):
        yield (
            f"huge/uniform-1e7x3/k{k}",
            partial(nearest, ("uniform", 10**7, 3), 1 / 3, k, stages=apart),
        )
    yield "huge/decaying-1e6x128/k10", partial(nearest, ("decaying", 10**6, 128), 1500, 10)
