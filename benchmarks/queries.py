"""Other metrics and queries, one row at a time, growing data, and unusual shapes."""

from functools import partial
from operator import itemgetter

import numpy as np
import scipy.spatial
import sklearn.neighbors

import nearkin
import nearkin.spatial
from benchmarks import data, peers
from benchmarks.harness import OURS, Case, Contender
from benchmarks.search import (
    check_nearest,
    checked_queries,
    label,
    nearest,
    ours,
    shape,
    true_distances,
)

RARE_METRICS = [
    "sqeuclidean",
    "correlation",
    "canberra",
    "braycurtis",
    "nan_euclidean",
    "jaccard",
    "yule",
]
PARAMETERS = {
    "minkowski": {"p": 2.5},
    "seuclidean": {"V": np.arange(1.0, 17)},
    "mahalanobis": {"VI": np.eye(16) + 0.2},
}


def against_scikit_learn(X, Q, metric, algorithms=("auto",), our_algorithm="auto", **params):
    contenders = {OURS: ours(X, Q, 10, metric, algorithm=our_algorithm, **params)}
    options = {"p": params["p"]} if "p" in params else {"metric_params": params}
    for algorithm in algorithms:
        model = sklearn.neighbors.NearestNeighbors(
            n_neighbors=10, metric=metric, algorithm=algorithm, n_jobs=-1, **options
        )
        contenders[f"scikit-learn {algorithm}"] = Contender(
            partial(model.fit, X), lambda model: model.kneighbors(Q)
        )
    return Case(shape(X, Q, 10), contenders, partial(check_nearest, X, Q, metric, **params))


def rare(metric):
    X, Q = data.rows_and_queries(
        ("bits" if metric in ("jaccard", "yule", "hamming") else "uniform", 5000, 16), 1000
    )
    if metric in ("jaccard", "yule"):
        X, Q = X > 0, Q > 0
    return against_scikit_learn(X, Q, metric, **PARAMETERS.get(metric, {}))


def hamming():
    return against_scikit_learn(*data.rows_and_queries(("codes", 20_000, 64), 4000), "hamming")


def haversine():
    return against_scikit_learn(
        *data.split(np.radians(data.real("cities")), 10_000), "haversine", ["ball_tree"]
    )


def ball(source):
    return against_scikit_learn(
        *data.rows_and_queries(source, 3000), "euclidean", ["ball_tree"], "ball_tree"
    )


def text(name, queries):
    return against_scikit_learn(*data.split(data.documents(name), queries), "cosine")


def radius(source, queries, k):
    """The radius holds about k rows."""
    X, Q = data.rows_and_queries(source, queries)
    r = float(np.median(nearkin.Index(X).query(Q[:200], k)[0][:, -1]))
    contenders = {
        OURS: Contender(partial(nearkin.Index, X), lambda index: index.query_radius(Q, r))
    }
    for algorithm in peers.estimator_algorithms(X, Q):
        model = sklearn.neighbors.NearestNeighbors(radius=r, algorithm=algorithm, n_jobs=-1)
        contenders[f"scikit-learn {algorithm}"] = Contender(
            partial(model.fit, X), lambda m: m.radius_neighbors(Q, return_distance=False)
        )
    if X.shape[1] <= peers.MAX_TREE_COLUMNS:
        contenders["SciPy"] = Contender(
            partial(scipy.spatial.cKDTree, X, balanced_tree=False, compact_nodes=False),
            lambda tree: tree.query_ball_point(Q, r, workers=-1),
        )
    elif faiss := peers.module("faiss-cpu"):
        contenders["faiss"] = Contender(
            partial(faiss.IndexFlatL2, X.shape[1]),
            lambda flat: flat.add(X) or flat.range_search(Q, r * r),
        )

    def check(found):
        for query, point in checked_queries(Q):
            np.testing.assert_array_equal(
                found[query], np.flatnonzero(true_distances(X, point, "euclidean") <= r)
            )

    return Case(shape(X, Q, f"about {k}"), contenders, check)


def one_at_a_time(source, count):
    X, Q = data.rows_and_queries(source, count)
    rows = [Q[index : index + 1] for index in range(count)]
    contenders = {
        OURS: Contender(
            lambda: nearkin.Index(X).prepare(), lambda index: [index.query(row, 5) for row in rows]
        )
    }
    if X.shape[1] <= 4 and (pykdtree := peers.module("pykdtree")):
        contenders["pykdtree"] = Contender(
            partial(pykdtree.KDTree, X), lambda tree: [tree.query(row, 5) for row in rows]
        )
    elif faiss := peers.module("faiss-cpu"):
        flat = faiss.IndexFlatL2(X.shape[1])
        flat.add(X)
        contenders["faiss"] = Contender(
            lambda: flat, lambda flat: [flat.search(row, 5) for row in rows]
        )
    else:
        contenders["SciPy"] = Contender(
            partial(scipy.spatial.cKDTree, X), lambda tree: [tree.query(row, 5) for row in rows]
        )

    def check(found):
        check_nearest(X, Q, "euclidean", list(map(np.concatenate, zip(*found, strict=True))))

    return Case(shape(X, Q, 5), contenders, check, ("query",))


def growing():
    X, query = data.generated("uniform", 100_000, 3), np.full((1, 3), 0.5)
    tree = (peers.module("pykdtree") or scipy.spatial).KDTree

    def add():
        index = nearkin.Index(X[:100])
        for start in range(100, len(X), 100):
            index.add(X[start : start + 100])
            found = index.query(query, 5)
        return found

    rebuild = Contender(
        lambda: [tree(X[:stop]).query(query, 5) for stop in range(200, len(X) + 1, 100)]
    )
    return Case(
        "100,000 × 3 in batches of 100",
        {OURS: Contender(add), "pykdtree, rebuilt": rebuild},
        partial(check_nearest, X, query, "euclidean"),
    )


def textbook():
    X = data.generated("uniform", 400_000, 3)

    def build(points, axis=0):
        if not points:
            return None
        points.sort(key=itemgetter(axis))
        middle = len(points) // 2
        return (
            points[middle],
            build(points[:middle], (axis + 1) % 3),
            build(points[middle + 1 :], (axis + 1) % 3),
        )

    points, query = list(map(tuple, X.tolist())), np.full((1, 3), 0.5)
    contenders = {
        OURS: Contender(partial(nearkin.TextbookKDTree, X), lambda tree: tree.nearest(query[0])),
        "list.sort, building only": Contender(lambda: build(list(points))),
    }
    return Case(
        shape(X, query, 1),
        contenders,
        lambda found: check_nearest(
            X, query, "euclidean", (found.distances[None], found.indices[None])
        ),
    )


def converted(convert, source, queries, k):
    """Inputs that need converting, or queries that are moved."""
    X, Q = convert(*data.rows_and_queries(source, queries))

    return Case(
        shape(X, Q, k),
        {OURS: ours(X, Q, k), **peers.nearest(X, Q, k)},
        partial(check_nearest, X, Q, "euclidean"),
    )


CONVERSIONS = {
    "far-queries": lambda X, Q: (X, Q + 10),
    "fortran": lambda X, Q: (np.asfortranarray(X), np.asfortranarray(Q)),
    "integers": lambda X, Q: ((X * 30).astype(int), (Q * 30).astype(int)),
    "skewed": lambda X, Q: (X**12, Q**12),
}
SHAPES = [
    (("uniform", 100, 2), 1, 1),
    (("uniform", 100, 2), 100, 1),
    (("uniform", 100, 2), 10**6, 1),
    (("uniform", 1000, 3), 1000, 5),
    (("gaussian", 1000, 20), 1000, 5),
    (("gaussian", 300, 64), 100_000, 1),
    (("gaussian", 100_000, 1), 100_000, 3),
    (("gaussian", 10**6, 3), 1, 1),
    (("gaussian", 200_000, 3), 2000, 1000),
    (("gaussian", 100_000, 128), 1, 10),
    (("gaussian", 100_000, 128), 30, 10),
    (("decaying", 5000, 2048), 500, 10),
    (("duplicates", 50_000, 32), 2000, 10),
]


def workloads():
    for metric in ("manhattan", "chebyshev"):
        for source, queries in (
            (("uniform", 100_000, 3), 10_000),
            ("letter", 3000),
            ("sift", 1500),
        ):
            yield f"metrics/{metric}/{label(source)}", partial(nearest, source, queries, 10, metric)
    yield "metrics/hamming", hamming
    yield "metrics/haversine", haversine
    for metric in [*RARE_METRICS, *PARAMETERS]:
        yield f"metrics/{metric}", partial(rare, metric)
    yield "sparse/sms", partial(text, "sms", 1100)
    yield "sparse/200k", partial(text, 200_000, 1000)
    for source in (("uniform", 100_000, 3), "magic04"):
        yield f"ball/{label(source)}", partial(ball, source)
    for source, queries in (("igea", 10_000), ("magic04", 3000), ("sift", 1500)):
        yield f"radius/{label(source)}", partial(radius, source, queries, 30)
    yield "single/uniform-100000x3", partial(one_at_a_time, ("uniform", 100_000, 3), 2000)
    yield "single/gaussian-100000x128", partial(one_at_a_time, ("gaussian", 100_000, 128), 100)
    yield "growing", growing
    yield "textbook", textbook
    for source, queries, k in SHAPES:
        yield f"shapes/{label(source)}/{queries}/k{k}", partial(nearest, source, queries, k)
    for name, convert in CONVERSIONS.items():
        yield f"shapes/{name}", partial(converted, convert, ("uniform", 100_000, 4), 10_000, 5)
