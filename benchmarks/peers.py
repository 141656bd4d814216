"""The other libraries, each set up to be as fast as it can on all cores."""

import logging
from functools import cache
from importlib import import_module

import numpy as np
from joblib import cpu_count

from benchmarks.harness import Contender

PACKAGES = {
    "pykdtree": "pykdtree.kdtree",
    "scipy": "scipy.spatial",
    "scikit-learn": "sklearn.neighbors",
    "scikit-learn-intelex": "sklearnex.neighbors",
    "faiss-cpu": "faiss",
    "napf": "napf",
    "vesin": "vesin",
    "pynndescent": "pynndescent",
    "superkmeans": "superkmeans",
}
MAX_TREE_COLUMNS = 24  # above this, the peers' trees are far slower than their scans
MAX_SCANNED_PAIRS = 2e9  # where there is a tree, a scan of more is far slower
MINKOWSKI_P = {"euclidean": 2, "manhattan": 1, "chebyshev": np.inf}


@cache
def module(package):
    try:
        return import_module(PACKAGES[package])
    except ImportError:
        return None
    finally:
        logging.getLogger("sklearnex").setLevel(logging.ERROR)


def estimator_algorithms(X, Q):
    has_tree = X.shape[1] <= MAX_TREE_COLUMNS
    scans = not has_tree or (X.shape[1] > 4 and len(X) * len(Q) < MAX_SCANNED_PAIRS)
    return ["kd_tree"] * has_tree + ["brute"] * scans


def _unit_rows(faiss, rows, metric):
    rows = np.array(rows, np.float32, order="C") if metric == "cosine" else rows
    if metric == "cosine":
        faiss.normalize_L2(rows)
    return rows


def _faiss(faiss, X, Q, k, metric):
    kinds = {
        "euclidean": faiss.METRIC_L2,
        "cosine": faiss.METRIC_INNER_PRODUCT,
        "inner_product": faiss.METRIC_INNER_PRODUCT,
        "manhattan": faiss.METRIC_L1,
        "chebyshev": faiss.METRIC_Linf,
    }
    if metric not in kinds:
        return {}
    width = X.shape[1]

    def filled(index):
        rows = _unit_rows(faiss, X, metric)
        index.train(rows[:: len(rows) // 20_000 + 1])
        index.add(rows)
        return index

    def search(index):
        return index.search(_unit_rows(faiss, Q, metric), k)

    found = {"faiss": Contender(lambda: filled(faiss.IndexFlat(width, kinds[metric])), search)}
    if metric == "euclidean" and width >= 64 and hasattr(faiss, "IndexFlatL2Panorama"):
        recipe = f"PCA{width},FlatL2Panorama8_{max(512, 1 << (k - 1).bit_length())}"
        found["faiss Panorama"] = Contender(
            lambda: filled(faiss.index_factory(width, recipe)), search
        )
    return found


def nanoflann(X):
    return module("napf").KDT(X, leaf_size=16, nthread=cpu_count())


def nearest(X, Q, k, metric="euclidean"):
    """Every installed peer that offers this search."""
    found, algorithms = {}, estimator_algorithms(X, Q)
    if "kd_tree" in algorithms and metric in MINKOWSKI_P:
        if metric == "euclidean" and (pykdtree := module("pykdtree")):
            found["pykdtree"] = Contender(lambda: pykdtree.KDTree(X), lambda tree: tree.query(Q, k))
        if metric == "euclidean" and X.dtype == Q.dtype and module("napf"):
            found["nanoflann"] = Contender(lambda: nanoflann(X), lambda tree: tree.knn_search(Q, k))
        for rule, balanced in (("median", True), ("midpoint", False)):
            found[f"SciPy {rule}"] = Contender(
                lambda b=balanced: module("scipy").cKDTree(X, balanced_tree=b, compact_nodes=b),
                lambda tree: tree.query(Q, k, p=MINKOWSKI_P[metric], workers=-1),
            )
    if metric not in MINKOWSKI_P:
        algorithms = [] if metric == "inner_product" else ["brute"]
    for label, package in (("scikit-learn", "scikit-learn"), ("intelex", "scikit-learn-intelex")):
        for algorithm in algorithms if module(package) else ():
            model = module(package).NearestNeighbors(
                n_neighbors=k, algorithm=algorithm, metric=metric, n_jobs=-1
            )
            found[f"{label} {algorithm}"] = Contender(
                lambda m=model: m.fit(X), lambda m: m.kneighbors(Q)
            )
    if ("brute" in algorithms or not algorithms) and (faiss := module("faiss-cpu")):
        found |= _faiss(faiss, X, Q, k, metric)
    return found
