"""Answers from NumPy and SciPy alone, and awkward data to ask about."""

import numpy as np
from scipy.spatial.distance import cdist

from nearkin import Index
from nearkin.search.engines.axes import AxesEncoder
from nearkin.search.engines.cells import CellEngine

ENGINES = ["auto", "kd_tree", "ball_tree", "none", "float32", "int8", "axes", "cells"]
KINDS = [
    "normal",
    "grid",
    "duplicates",
    "offset",
    "outliers",
    "scales",
    "clusters",
    "line",
    "zeros",
]
# What a metric gets in place of a filter that cannot bound it.
NEAREST_FILTER = {
    **{metric: {} for metric in ("euclidean", "sqeuclidean", "cosine", "correlation")},
    "manhattan": {"axes": "int8", "cells": "int8"},
    "inner_product": {"axes": "int8", "cells": "int8"},
    "chebyshev": {"int8": "float32", "axes": "float32", "cells": "float32"},
}


def make_index(X, engine, metric="euclidean", **options):
    """An index with a named algorithm, or a scan behind a named filter."""
    if engine in ("auto", "kd_tree", "ball_tree", "brute"):
        return Index(X, metric, algorithm=engine, **options)
    index = Index(X, metric, algorithm="brute", **options).prepare(engine)
    if metric in NEAREST_FILTER:
        assert filter_of(index) == NEAREST_FILTER[metric].get(engine, engine)
    return index


def filter_of(index):
    encoder = getattr(index.engines()[0], "encoder", None)
    if encoder is None:
        return "none"
    if isinstance(index.engines()[0], CellEngine):
        return "cells"
    return "axes" if isinstance(encoder, AxesEncoder) else "int8" if encoder.in_bytes else "float32"


def make_data(rng, kind, rows, columns):
    values = rng.standard_normal((rows, columns))
    if kind == "grid":
        return rng.integers(-3, 4, values.shape).astype(float)
    if kind == "duplicates":
        return values[rng.integers(min(rows, 4), size=rows)]
    if kind == "offset":
        return values + 1e4
    if kind == "outliers":
        return values * np.where(rng.random((rows, 1)) < 0.03, 1e25, 1)
    if kind == "scales":
        return values * 10.0 ** rng.uniform(-6, 6, columns)
    if kind == "clusters":
        return values[rng.integers(min(rows, 5), size=rows)] + values * 1e-5
    if kind == "line":
        return np.sort(values[:, :1], axis=0) * rng.standard_normal(columns)
    if kind == "zeros":
        return values * (rng.random(values.shape) < 0.2)
    return values


def plain_distances(Q, X, metric):
    """The contract's own sums, left to right, for data that neither overflows nor underflows."""
    Q, X = np.asarray(Q, float), np.asarray(X, float)
    sums = np.zeros((len(Q), len(X)))
    for axis in range(X.shape[1]):
        x, q = X[None, :, axis], Q[:, None, axis]
        if metric == "chebyshev":
            sums = np.maximum(sums, abs(x - q))
        else:
            sums += {"euclidean": (x - q) ** 2, "manhattan": abs(x - q)}.get(metric, x * q)
    if metric == "cosine":
        squares = np.outer(np.cumsum(Q * Q, axis=1)[:, -1], np.cumsum(X * X, axis=1)[:, -1])
        return np.clip(1 - sums / np.sqrt(np.where(squares > 0, squares, 1)), 0, 2)
    return {"euclidean": np.sqrt(abs(sums)), "inner_product": -sums}.get(metric, sums)


def scipy_distances(Q, X, metric, **params):
    return cdist(Q, X, {"manhattan": "cityblock"}.get(metric, metric), **params)


def assert_nearest(answer, matrix, k):
    rows = np.argsort(matrix, axis=1, kind="stable")[:, :k]
    np.testing.assert_array_equal(answer[1], rows, strict=True)
    np.testing.assert_array_equal(answer[0], np.take_along_axis(matrix, rows, axis=1), strict=True)


def assert_within(index, Q, matrix, radii):
    inside = matrix <= np.reshape(radii, (-1, 1))
    np.testing.assert_array_equal(index.query_radius(Q, radii, count_only=True), inside.sum(axis=1))
    distances, rows, offsets = index.neighborhoods(Q, radii)
    np.testing.assert_array_equal(np.diff(offsets), inside.sum(axis=1))
    np.testing.assert_array_equal(rows, np.nonzero(inside)[1])
    np.testing.assert_array_equal(distances, matrix[inside])
