"""Seeded random jobs, over every search interface, shape, kind of data and container."""

from functools import partial

import numpy as np
import pandas as pd

import nearkin
import nearkin.spatial
from benchmarks import data, peers
from benchmarks.harness import OURS, Case, Contender
from benchmarks.search import check_nearest, shape

JOBS = 60
MAX_VALUES, MAX_PRODUCTS = 3e7, 2e10  # to keep the slower peers within seconds
KINDS = ["uniform", "gaussian", "clustered", "decaying", "duplicates", "skewed", "far"]
INTERFACES = {
    "Index": (nearkin.Index, lambda index, Q, k: index.query(Q, k)),
    "KDTree": (nearkin.KDTree, lambda tree, Q, k: tree.query(Q, k)),
    "spatial": (nearkin.spatial.KDTree, lambda tree, Q, k: tree.query(Q, k)),
    "estimator": (
        lambda X: nearkin.NearestNeighbors().fit(X),
        lambda model, Q, k: model.kneighbors(Q, k),
    ),
}
CONTAINERS = {
    "float64": lambda values: values.astype(np.float64),
    "float32": lambda values: values.astype(np.float32),
    "fortran": np.asfortranarray,
    "integers": lambda values: (values * 100).astype(np.int64),
    "frame": pd.DataFrame,
    "list": np.ndarray.tolist,
}


def draw(seed):
    rng = np.random.default_rng([seed, 2])
    while True:
        rows, queries = (round(10 ** rng.uniform(*span)) for span in ((2, 7), (0, 6)))
        columns, k = round(2 ** rng.triangular(0, 1, 11)), round(10 ** rng.triangular(0, 0, 3))
        interface, kind, container = (rng.choice(list(x)) for x in (INTERFACES, KINDS, CONTAINERS))
        visited = min(rows, 30 * k**0.5 * 2 ** min(columns, 30))
        values = (rows + queries) * columns * (10 if container == "list" else 1) + queries * k
        is_tree = interface in ("KDTree", "spatial")
        if (
            k <= max(rows // 100, 1)
            and values <= MAX_VALUES
            and (rows if kind in ("far", "duplicates") else visited) * queries * (columns + 30)
            <= MAX_PRODUCTS
            and not (is_tree and columns > peers.MAX_TREE_COLUMNS)
        ):
            return interface, kind, container, rows, columns, queries, k


def as_array(values):
    """What a peer that takes only float arrays needs done first."""
    array = np.asarray(values)
    return np.ascontiguousarray(array, array.dtype if array.dtype.kind == "f" else float)


def job(interface, kind, container, rows, columns, queries, k):
    base = "uniform" if kind in ("skewed", "far") else kind
    X, Q = data.rows_and_queries((base, rows, columns), queries)
    X, Q = (X**8, Q**8) if kind == "skewed" else (X, Q + 5) if kind == "far" else (X, Q)
    X, Q = CONTAINERS[container](X), CONTAINERS[container](Q)
    plain_X, plain_Q, (build, query) = as_array(X), as_array(Q), INTERFACES[interface]
    contenders = {OURS: Contender(partial(build, X), lambda index: query(index, Q, k))}
    for name, peer in peers.nearest(plain_X, plain_Q, k).items():
        if "scikit-learn" not in name:  # never the fastest, and often far too slow
            contenders[name] = Contender(
                lambda peer=peer: (as_array(X), as_array(Q), peer.build())[-1], peer.query
            )

    def check(answer):
        check_nearest(plain_X, plain_Q, "euclidean", [np.reshape(a, (-1, k)) for a in answer])

    return Case(shape(plain_X, plain_Q, k), contenders, check)


def workloads():
    for seed in range(JOBS):
        drawn = draw(seed)
        yield "sweep/{}/{}/{}/{}".format(seed, *drawn), partial(job, *drawn)
