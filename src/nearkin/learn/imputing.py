"""Filling missing numbers with their neighbours' (Troyanskaya and others, 2001)."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.impute import MissingIndicator

from nearkin.arrays import Array
from nearkin.estimating import Estimator, check_fitted, validated
from nearkin.search.index import Index
from nearkin.search.threads import blocks
from nearkin.sklearn_internals import Interval, MissingValues, StrOptions

_PAIRS_AT_ONCE = 1 << 22
_SPARE_NEIGHBORS = 3
_MAX_SPARE_FACTOR = 4


@dataclass(frozen=True)
class _WithMarker:
    """A user's metric. An index refuses NaN for it, so each row comes with flags for its blanks."""

    function: Callable[..., float]
    marker: float

    def __call__(self, one: Array, other: Array) -> float:
        halves = (np.split(row, 2) for row in (one, other))
        rows = (np.where(is_blank, self.marker, values) for values, is_blank in halves)
        distance = self.function(*rows, missing_values=self.marker)
        return np.inf if np.isnan(distance) else distance


class KNNImputer(TransformerMixin, Estimator):
    """Fill each missing value with the mean of the nearest rows that have one.

    A drop-in for ``sklearn.impute.KNNImputer``. Scale the columns first.

    Parameters
    ----------
    missing_values : number or None, default=numpy.nan
    n_neighbors : int, default=5
    weights : {"uniform", "distance"} or callable, default="uniform"
    metric : "nan_euclidean" or callable, default="nan_euclidean"
        A function takes two rows and the keyword ``missing_values``.
    copy : bool, default=True
        Changes nothing: the result is always a new array.
    add_indicator : bool, default=False
        Append a column of 0 and 1 for each column that had missing values in ``fit``.
    keep_empty_features : bool, default=False
        Fill a column that had no value in ``fit`` with 0, and do not drop it.
    n_jobs : int, optional

    Examples
    --------
    >>> from nearkin import KNNImputer
    >>> KNNImputer(n_neighbors=1).fit_transform([[1, 10], [2, float("nan")], [9, 90]])[1]
    array([ 2., 10.])
    """

    _parameter_constraints: ClassVar = {
        "missing_values": [MissingValues()],
        "n_neighbors": [Interval(Integral, 1, None, closed="left")],
        "weights": [StrOptions({"uniform", "distance"}), callable, None],
        "metric": [StrOptions({"nan_euclidean"}), callable],
        "copy": ["boolean"],
        "add_indicator": ["boolean"],
        "keep_empty_features": ["boolean"],
        "n_jobs": [Integral, None],
    }

    def __init__(
        self,
        *,
        missing_values: Any = np.nan,
        n_neighbors: int = 5,
        weights: Any = "uniform",
        metric: Any = "nan_euclidean",
        copy: bool = True,
        add_indicator: bool = False,
        keep_empty_features: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.missing_values, self.n_neighbors = missing_values, n_neighbors
        self.weights, self.metric, self.copy, self.n_jobs = weights, metric, copy, n_jobs
        self.add_indicator, self.keep_empty_features = add_indicator, keep_empty_features

    @property
    def _marker(self) -> float:
        """None and pandas's NA are NaN by the time that rows are floats."""
        return float(self.missing_values) if isinstance(self.missing_values, Real) else np.nan

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = bool(np.isnan(self._marker))
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _rows(self, X: Any, reset: bool) -> Array:
        """A copy, with NaN for what is missing."""
        finite = "allow-nan" if np.isnan(self._marker) else True
        options = {"dtype": [np.float64, np.float32, np.float16], "ensure_all_finite": finite}
        rows = validated(self, X, reset=reset, copy=True, **options)
        rows[rows == self._marker] = np.nan
        return rows

    def _searched(self, rows: Array) -> Array:
        return np.hstack([np.nan_to_num(rows), np.isnan(rows)]) if callable(self.metric) else rows

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index the rows of ``X``."""
        self._check_parameters()
        self._values = rows = self._rows(X, reset=True)
        is_blank = np.isnan(rows)
        self._known = len(rows) - is_blank.sum(axis=0)
        self._means = np.nansum(rows, axis=0, dtype=np.float64) / np.maximum(self._known, 1)
        metric = _WithMarker(self.metric, self._marker) if callable(self.metric) else self.metric
        self._search = Index(self._searched(rows), metric, n_jobs=self.n_jobs)
        self.indicator_ = None
        if self.add_indicator:
            self.indicator_ = MissingIndicator(error_on_new=False).fit(rows)
        return self

    def _weights(self, distances: Array) -> Array:
        """Rows with no column in common with the query have no say."""
        is_measured = np.isfinite(distances)
        if callable(self.weights):
            weights = self.weights(np.where(is_measured, distances, np.nan))
            weights = 1.0 if weights is None else weights
        elif self.weights == "distance":
            is_same = distances == 0
            with np.errstate(divide="ignore"):
                weights = np.where(is_same.any(axis=1, keepdims=True), is_same, 1 / distances)
        else:
            weights = 1.0
        return np.where(is_measured, np.nan_to_num(weights), 0.0)

    def _mean_of(self, distances: Array, donors: Array, column: int) -> Array:
        weights = self._weights(distances)
        totals, means = weights.sum(axis=1), np.full(len(weights), self._means[column])
        sums = (self._values[donors, column] * weights).sum(axis=1)
        return np.divide(sums, totals, out=means, where=totals != 0)

    def _filled(self, queries: Array, wanted: int) -> Array:
        """One search serves every column. A cell that it leaves short of donors gets its own."""
        filled, points = queries.copy(), self._searched(queries)
        distances, rows = self._search.query(points, wanted)
        for column in np.flatnonzero(self._known * np.isnan(queries).any(axis=0)).tolist():
            k = min(self.n_neighbors, self._known[column])
            asking = np.flatnonzero(np.isnan(queries[:, column]))
            is_donor = ~np.isnan(self._values[rows[asking], column])
            firsts = np.argsort(~is_donor, axis=1, kind="stable")[:, :k]
            near, donors = (part[asking[:, None], firsts] for part in (distances, rows))
            if (is_short := is_donor.sum(axis=1) < k).any():
                near[is_short], donors[is_short] = self._search.query(
                    points[asking[is_short]], int(k), where=~np.isnan(self._values[:, column])
                )
            filled[asking, column] = self._mean_of(near, donors, column)
        return filled

    def transform(self, X: Any) -> Array:
        """The rows of ``X`` with no missing value."""
        check_fitted(self, "_search")
        rows, size = self._rows(X, reset=False), len(self._values)
        flags = [] if self.indicator_ is None else [np.asarray(self.indicator_.transform(rows))]
        is_used = self._known > 0
        asking = np.flatnonzero(np.isnan(rows[:, is_used]).any(axis=1))
        factor = min(size / self._known[is_used].min(initial=size), _MAX_SPARE_FACTOR)
        wanted = min(int((self.n_neighbors + _SPARE_NEIGHBORS) * factor) + 1, size)
        for block in blocks(len(asking), _PAIRS_AT_ONCE // wanted):
            rows[asking[block]] = self._filled(rows[asking[block]], wanted)
        rows[:, ~is_used] = 0
        kept = rows if self.keep_empty_features or is_used.all() else rows[:, is_used]
        return np.hstack([kept, *flags]) if flags else kept

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the columns that ``transform`` gives."""
        check_fitted(self, "_search")
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        kept = names[(self._known > 0) | self.keep_empty_features]
        if self.indicator_ is None:
            return kept
        return np.concatenate([kept, self.indicator_.get_feature_names_out(names)])
