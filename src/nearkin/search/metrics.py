"""Metric names and parameters, resolved to an exact function and a filter space."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np

from nearkin.kernels.collect import LINEAR, ROOT, Reach
from nearkin.kernels.metrics import BOOLEAN, TINY
from nearkin.kernels.sparse import SPARSE_FORMULAS
from nearkin.search import spaces
from nearkin.search.checks import Array, Matrix, as_matrix, is_sparse
from nearkin.search.row_types import for_given_rows
from nearkin.search.spaces import ROUNDING, Space

ALIASES = {
    "l2": "euclidean",
    "l1": "manhattan",
    "cityblock": "manhattan",
    "infinity": "chebyshev",
    "p": "minkowski",
    "sokalmichener": "rogerstanimoto",
}
PLAIN_NORMS = {1.0: "manhattan", 2.0: "euclidean", np.inf: "chebyshev"}
_SPACES: dict[str, Callable[[int], Space | None]] = {
    "euclidean": lambda width: Space("l2", is_exact=True),
    "manhattan": lambda width: Space("l1", is_exact=True),
    "chebyshev": lambda width: Space("max", is_exact=True),
    "sqeuclidean": lambda width: Space("l2", Reach(ROOT, ROUNDING, TINY)),
    "cosine": lambda width: spaces.unit_space(width, is_centred=False),
    "correlation": lambda width: spaces.unit_space(width, is_centred=True),
    "inner_product": lambda width: Space("dot", spaces.SAME),
    "haversine": lambda width: spaces.chord_space(),
    "hamming": lambda width: Space("count", Reach(LINEAR, width * ROUNDING, 0.0)),
    **dict.fromkeys(("canberra", "braycurtis", "nan_euclidean", "precomputed"), lambda width: None),
}
_PARAMETERS = {"minkowski": {"p", "w"}, "seuclidean": {"V"}, "mahalanobis": {"V", "VI"}}
NAMES = tuple(sorted({*_SPACES, *_PARAMETERS, *BOOLEAN, *ALIASES, "pyfunc"}))
# Of the metrics with no space for a tree, those that obey the triangle inequality.
_TRIANGULAR = {"hamming", "canberra", "jaccard", "rogerstanimoto", "russellrao", "sokalsneath"}
_ANGLE_LIMITS = np.array([np.pi / 2, 2 * np.pi]) * (1 + 1e-6)


@dataclass(frozen=True)
class Metric:
    name: str
    formula: str  # a key of the kernels' formulas, or "callable"
    params: Array = field(default_factory=lambda: np.empty(0))
    space: Space | None = None
    function: Callable[..., float] | None = None
    keywords: dict[str, Any] = field(default_factory=dict)

    @property
    def fits_kd_tree(self) -> bool:
        return self.space is not None and self.space.norm in ("l2", "l1", "max")

    @property
    def is_triangular(self) -> bool:
        return self.name in _TRIANGULAR or self.function is not None

    def check(self, data: Any, name: str, width: int | None, n_jobs: int | None = 1) -> Matrix:
        """Rows or queries as a matrix that this metric can measure."""
        rows = as_matrix(data, name, width, self.name == "nan_euclidean", n_jobs)
        self.check_values(rows, name)
        return rows

    def check_values(self, rows: Matrix, name: str) -> None:
        if is_sparse(rows):
            is_plain = self.formula in SPARSE_FORMULAS and len(self.params) <= 1
            if not is_plain and self.function is None:
                raise ValueError(
                    f"Metric '{self.name}' not valid for sparse input, as {name} is. "
                    f"Use one of {sorted(SPARSE_FORMULAS)} without weights, or a callable."
                )
        elif self.name == "haversine":
            if rows.shape[1] != 2:
                raise ValueError(f"Haversine distance only valid in 2 dimensions; {name} has more")
            _refuse_first(
                np.abs(rows) > _ANGLE_LIMITS,
                rows,
                name,
                "haversine takes radians in the column order (latitude, longitude); "
                "convert degrees with numpy.radians",
            )
        elif self.name == "precomputed":
            _refuse_first(rows < 0, rows, name, "Negative values in data cannot be distances")

    def report(self, distances: Array) -> Array:
        """Rows with no known value in common rank last, and are reported at NaN."""
        if self.name == "nan_euclidean":
            distances[distances == np.inf] = np.nan
        return distances


def _refuse_first(is_bad: Array, rows: Array, name: str, reason: str) -> None:
    if is_bad.any():
        row, column = np.unravel_index(is_bad.argmax(), is_bad.shape)
        raise ValueError(
            f"{name} has {rows[row, column]:g} at row {row}, column {column}: {reason}"
        )


def _numbers(value: Any, name: str, shape: tuple[int, ...]) -> Array:
    array = np.asarray(value)
    if array.shape != shape or array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite numbers of shape {shape}, got shape {array.shape}")
    return np.array(array, dtype=np.float64, order="C")


def _minkowski(width: int, p: Any = 2, w: Any = None) -> Metric:
    if isinstance(p, bool) or not isinstance(p, Real) or not float(p) > 0:
        raise ValueError(f"p must be a number greater than 0, got {p!r}")
    p = float(p)
    if w is None:
        if p in PLAIN_NORMS:
            return resolve(PLAIN_NORMS[p], {}, width)
        return Metric("minkowski", "minkowski", np.array([p]), spaces.minkowski_space(p, width))
    weights = _numbers(w, "w", (width,))
    if (weights < 0).any():
        raise ValueError("w cannot contain negative weights")
    formula = "minkowski" if p < np.inf else "weighted_chebyshev"
    return Metric("minkowski", formula, np.append(p, weights), spaces.weighted_space(p, weights))


def _seuclidean(width: int, V: Any = None) -> Metric:
    if V is None:
        raise ValueError("the seuclidean metric needs V, each column's variance")
    variances = _numbers(V, "V", (width,))
    if (variances < TINY).any():
        raise ValueError("V must hold positive variances")
    return _minkowski(width, 2, 1 / variances)


def _mahalanobis(width: int, V: Any = None, VI: Any = None) -> Metric:
    if V is None and VI is None:
        raise ValueError("Must provide either V or VI for Mahalanobis distance")
    try:
        shape = (width, width)
        matrix = np.linalg.inv(_numbers(V, "V", shape)) if VI is None else _numbers(VI, "VI", shape)
    except np.linalg.LinAlgError:
        raise ValueError("V is singular; pass its pseudo-inverse as VI") from None
    return Metric("mahalanobis", "mahalanobis", matrix.ravel(), spaces.whitened_space(matrix))


def resolve(metric: Any, params: dict[str, Any], width: int) -> Metric:
    """The metric that a name or callable and its parameters stand for, on rows of this width."""
    if isinstance(metric, str) and metric == "pyfunc":
        params = dict(params)
        metric = params.pop("func", None)
        if not callable(metric):
            raise ValueError("the pyfunc metric needs func, a callable")
    if callable(metric):
        # Arrays are copied as the rows are: a later change to one must not change an answer.
        own = {name: v.copy() if isinstance(v, np.ndarray) else v for name, v in params.items()}
        return Metric("callable", "callable", function=metric, keywords=own)
    if not isinstance(metric, str) or metric not in NAMES:
        close = get_close_matches(str(metric).lower(), NAMES, n=1)
        advice = f"did you mean {close[0]!r}?" if close else f"use one of {', '.join(NAMES)}"
        raise ValueError(f"unknown metric {metric!r}; {advice}")
    name = ALIASES.get(metric, metric)
    if params and (unknown := sorted(set(params) - _PARAMETERS.get(name, set()))):
        raise ValueError(f"metric {metric!r} takes no parameter {unknown[0]!r}")
    if name in _PARAMETERS:
        makers = {"minkowski": _minkowski, "seuclidean": _seuclidean, "mahalanobis": _mahalanobis}
        return makers[name](width, **params)  # type: ignore[operator]
    if name in BOOLEAN:
        return Metric(name, "boolean", np.array([float(BOOLEAN.index(name))]))
    return _plain(name, width)


def resolve_for(given: Any, rows: Matrix, metric: Any, params: dict[str, Any]) -> Metric:
    """``resolve`` for ``rows``, which were made from the caller's ``given`` ones."""
    resolved = resolve(metric, params, rows.shape[1])
    if resolved.function is None or not rows.shape[0]:
        return resolved
    function = for_given_rows(resolved.function, resolved.keywords, given, rows[:1])
    return replace(resolved, function=function)


@lru_cache(maxsize=64)
def _plain(name: str, width: int) -> Metric:
    return Metric(name, name, space=_SPACES[name](width))
