"""The local outlier factor (Breunig, Kriegel, Ng and Sander, 2000)."""

import warnings
from collections.abc import Callable
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import OutlierMixin
from sklearn.utils.metaestimators import available_if

from nearkin.arrays import Array
from nearkin.estimating import check_fitted
from nearkin.learn.base import K_CONSTRAINT, SEARCH_CONSTRAINTS, KNeighborsMixin
from nearkin.sklearn_internals import Interval, StrOptions

_AUTO_OFFSET = -1.5
_LEAST_REACH = 1e-10  # keeps the density of equal rows finite
_ABSURD_FACTOR = 1e7


def _needs_novelty(name: str, novelty: bool) -> Callable[[LocalOutlierFactor], bool]:
    def check(model: LocalOutlierFactor) -> bool:
        if model.novelty != novelty:
            rows = "new rows" if novelty else "the fitted rows"
            raise AttributeError(
                f"{name} is not available when novelty={model.novelty}; "
                f"to judge {rows}, set novelty={novelty}"
            )
        return True

    return check


class LocalOutlierFactor(OutlierMixin, KNeighborsMixin):
    """Find rows in sparser places than their neighbours are.

    A drop-in for ``sklearn.neighbors.LocalOutlierFactor``. The search's parameters are those of
    ``NearestNeighbors``.

    Parameters
    ----------
    n_neighbors : int, default=20
    contamination : "auto" or float, default="auto"
        The share of the rows to call outliers; "auto" takes those with a factor above 1.5.
    novelty : bool, default=False
        Judge new rows with ``predict``, and not the fitted ones with ``fit_predict``.

    Examples
    --------
    >>> from nearkin import LocalOutlierFactor
    >>> LocalOutlierFactor(2).fit_predict([[0], [1], [2], [50]])
    array([ 1,  1,  1, -1])
    """

    _parameter_constraints: ClassVar = {
        **SEARCH_CONSTRAINTS,
        **K_CONSTRAINT,
        "contamination": [StrOptions({"auto"}), Interval(Real, 0, 0.5, closed="right")],
        "novelty": ["boolean"],
    }

    def __init__(
        self,
        n_neighbors: int = 20,
        *,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        contamination: Any = "auto",
        novelty: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors, self.contamination, self.novelty = n_neighbors, contamination, novelty
        self._set_search(algorithm, leaf_size, metric, p, metric_params, n_jobs)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index the rows of ``X``, and find each one's factor."""
        self._check_parameters()
        self._fit_rows(X := self._validated(X, reset=True))
        if self.n_neighbors > self.n_samples_fit_:
            warnings.warn(
                f"n_neighbors ({self.n_neighbors}) exceeds the {self.n_samples_fit_} rows, so "
                "n_neighbors will be set to (n_samples - 1)",
                stacklevel=2,
            )
        self.n_neighbors_ = max(min(self.n_neighbors, self.n_samples_fit_ - 1), 1)
        distances, rows = self.kneighbors(None, self.n_neighbors_)
        self._reaches = distances[:, -1].copy()
        self._densities = self._densities_of(distances, rows)
        self.negative_outlier_factor_ = scores = self._scores(self._densities, rows, X)
        is_auto = self.contamination == "auto"
        self.offset_ = _AUTO_OFFSET if is_auto else np.percentile(scores, 100 * self.contamination)
        if scores.min() < -_ABSURD_FACTOR and not self.novelty:
            warnings.warn(
                "Duplicate values are leading to incorrect results. Increase the number of "
                "neighbors for more accurate results.",
                stacklevel=2,
            )
        return self

    def _densities_of(self, distances: Array, rows: Array) -> Array:
        """``distances`` is written over."""
        np.maximum(distances, self._reaches.take(rows), out=distances)
        return 1 / (distances.mean(axis=1) + _LEAST_REACH)

    def _scores(self, densities: Array, rows: Array, X: Any) -> Array:
        scores = -self._densities.take(rows).mean(axis=1) / densities
        return scores.astype(np.float32) if X.dtype == np.float32 else scores

    def _predict(self, X: Any = None) -> Array:
        check_fitted(self, "offset_")
        scores = self.negative_outlier_factor_ if X is None else self.score_samples(X)
        return np.where(scores < self.offset_, -1, 1)

    @available_if(_needs_novelty("fit_predict", False))
    def fit_predict(self, X: Any, y: Any = None) -> Array:
        """-1 for each row of ``X`` that is an outlier, and 1 for the others."""
        return self.fit(X)._predict()

    @available_if(_needs_novelty("predict", True))
    def predict(self, X: Any = None) -> Array:
        """-1 for each new row that is an outlier, and 1 for the others."""
        return self._predict(X)

    @available_if(_needs_novelty("decision_function", True))
    def decision_function(self, X: Any) -> Array:
        """``score_samples``, shifted so that outliers are below 0."""
        return self.score_samples(X) - self.offset_

    @available_if(_needs_novelty("score_samples", True))
    def score_samples(self, X: Any) -> Array:
        """Each new row's factor, negated: about -1 is usual, and lower is odder."""
        check_fitted(self, "offset_")
        distances, rows = self.kneighbors(X, self.n_neighbors_)
        given = X if hasattr(X, "dtype") else np.asarray(X)
        return self._scores(self._densities_of(distances, rows), rows, given)
