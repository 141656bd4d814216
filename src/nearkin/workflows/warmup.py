"""Compiling the kernels ahead of time, by using each of them once."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, cast

import numpy as np
from scipy.sparse import csr_array

import nearkin
from nearkin.arrays import NARROW_TYPES
from nearkin.kernels.machine import cache
from nearkin.search import metrics
from nearkin.search.metric_table import ALIASES, METRICS
from nearkin.search.planner import FILTERS

_EMBEDDING_METRICS = ("euclidean", "sqeuclidean", "cosine", "inner_product")


def _exercise(index: nearkin.Index, rows: Any) -> None:
    for k, dtype in ((1, np.float64), (3, np.float32)):
        index.query(rows.astype(dtype), k)
    index.neighborhoods(rows[:9], 0.1)
    index.query_radius(rows[:9], 0.0)
    index.add(rows[:2])
    index.query(rows[:2], 2)


def _search(name: str, dtype: type) -> None:
    width = 2 if name == "haversine" else 3
    rows: Any = np.random.default_rng(0).random((400, width)).astype(dtype)
    rows[:80] = rows[0]  # a leaf of equal rows has its own kernel
    options: dict[str, list[dict[str, Any]]] = {
        "minkowski": [
            {"p": 3},
            {"p": 1.2},
            {"p": 9},
            *({"p": p, "w": np.ones(width)} for p in (1, np.inf)),
        ],
        "seuclidean": [{"V": np.ones(width)}],
        "mahalanobis": [{"VI": np.eye(width)}],
    }
    if name == "precomputed":
        nearkin.Index(np.ones((3, 3), dtype), name).query(None, 1)
        return
    for params in options.get(name, [{}]):
        for algorithm in ("auto", "ball_tree"):
            _exercise(nearkin.Index(rows, name, algorithm=algorithm, **params), rows)
        for filter_name in FILTERS:
            _exercise(nearkin.Index(rows, name, **params).prepare(filter_name), rows)
        if METRICS[name].has_estimate(20):
            _exercise(nearkin.Index(wide := np.tile(rows, 7), name), wide)
        nearkin.pairwise_distances(rows[:2], rows, name, **params)
        if METRICS[name].allows_sparse and "w" not in params:
            _exercise(nearkin.Index(csr_array(rows), name, **params), csr_array(rows))


def _narrow(name: str, dtype: Any) -> None:
    rows: Any = np.random.default_rng(0).integers(1, 99, (400, 40)).astype(dtype)
    for filter_name in FILTERS:
        _exercise(nearkin.Index(rows, name).prepare(filter_name), rows)


def _learning(dtype: type) -> None:
    rows: Any = np.random.default_rng(0).random((400, 3)).astype(dtype)
    labels = rows[:, 0] > 0.5
    nearkin.Index(np.zeros((5, 30_000), dtype).T)  # stored by column, as a data frame is
    nearkin.BallTree(rows[:60], metric=lambda x, y: float(np.abs(x - y).sum())).query(rows[:2])
    for model in (
        nearkin.AutoKNNClassifier(learn="map"),
        nearkin.AutoKNNRegressor(),
        nearkin.WeightAdjustedKNNClassifier(),
    ):
        model.fit(rows, labels).predict(rows)
    nearkin.KNeighborsClassifier().fit(rows, labels).predict(rows)
    wide: Any = np.random.default_rng(0).random((3000, 50)).astype(dtype)
    for table in (rows, wide, csr_array(rows)):
        for clusters in (3, 100, 1100)[: 2 + (table is wide)]:
            nearkin.KMeans(clusters, max_iter=3, random_state=0).fit(table).transform(table[:2])
    nearkin.Condenser("hart").fit(rows, labels)
    nearkin.choose_clusters(rows, range(1, 4))


def _routing() -> None:
    with suppress(ImportError):  # of the dask extra
        from nearkin.dask.routing import Router

        router = Router(np.zeros((1, 2, 1)))
        (asked,) = router.homes(np.zeros((1, 1)))
        router.doubtful(asked._replace(radii=np.zeros(1)))


def steps(names: list[str]) -> list[tuple[str, Callable[[], None]]]:
    """For the given metrics or, if there are none, for everything."""
    chosen = [ALIASES.get(name, name) for name in names]
    every = [name for name, definition in METRICS.items() if definition.formula]
    for name in set(chosen) - set(every):
        metrics.resolve(name, {}, 1)  # refuses it, with the closest name
    types = (np.float64, np.float32)
    work = [
        (f"{name}, {dtype.__name__}", partial(_search, name, dtype))
        for name, dtype in product(chosen or every, types)
    ]
    work += [
        (f"{name}, {np.dtype(cast(Any, dtype))}", partial(_narrow, name, dtype))
        for name, dtype in product(_EMBEDDING_METRICS, NARROW_TYPES)
        if name in (chosen or every)
    ]
    work += [(f"learning, {dtype.__name__}", partial(_learning, dtype)) for dtype in types]
    return [*work, ("Dask", _routing)]


def cache_folder() -> Path:
    folder = cache.folder()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / ".writable").touch()  # kernels fail to save in silence; here that must be an error
    return folder
