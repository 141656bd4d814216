"""``KMeans``, as a drop-in for scikit-learn's."""

import warnings
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy.sparse import csr_array
from sklearn.base import (
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array, check_random_state

from nearkin.arrays import Array, Matrix, is_sparse
from nearkin.cluster import lloyd
from nearkin.cluster.spherical import Weighted, directions, has_direction
from nearkin.estimating import Estimator, check_fitted, validated
from nearkin.search import metrics
from nearkin.search.checks import as_matrix, check_unmasked
from nearkin.search.copying import by_rows
from nearkin.search.pairwise import distance_matrix, pairwise_distances
from nearkin.sklearn_internals import Interval, StrOptions, check_sample_weight

_FLOATS = [np.float64, np.float32]


def checked_weights(sample_weight: Any, X: Matrix) -> Array:
    if sample_weight is None:
        return np.ones(X.shape[0])
    check_unmasked(sample_weight, "sample_weight")
    weights = np.ascontiguousarray(check_sample_weight(sample_weight, X, dtype=np.float64))
    if weights.min() < 0 or not weights.any():
        raise ValueError("sample_weight must not be negative, nor all zero")
    return weights


class CentreModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):
    """What any model that ends with a set of centres can do."""

    n_jobs: int | None
    n_features_in_: int
    metric = "euclidean"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _rows(self, X: Any, reset: bool) -> Matrix:
        if not reset:
            check_fitted(self, "cluster_centers_")
        if (rows := self._plain_rows(X, reset)) is not None:
            return rows if rows.dtype.kind == "f" else rows.astype(np.float64)
        formats = "csr" if self.__sklearn_tags__().input_tags.sparse else False
        return validated(self, X, reset=reset, accept_sparse=formats, dtype=_FLOATS)

    @property
    def _is_spherical(self) -> bool:
        return self.metric == "cosine"

    def _keep(self, result: lloyd.Clustering, dtype: Any) -> Self:
        self.cluster_centers_, self.labels_ = result.centres.astype(dtype), result.labels
        self.inertia_ = result.inertia
        self.n_iter_ = result.iterations
        self._n_features_out = len(result.centres)
        return self

    @property
    def _centres(self) -> Array:
        centres = as_matrix(self.cluster_centers_, "cluster_centers_", self.n_features_in_)
        if not len(centres):
            raise ValueError("cluster_centers_ has no rows")
        return np.ascontiguousarray(centres, np.float64)

    def predict(self, X: Any) -> Array:
        """Each row's nearest centre; of equally near ones, the first."""
        X = self._rows(X, reset=False)
        if self._is_spherical:
            return lloyd.predict(directions(X), self._centres, self.n_jobs) * has_direction(X)
        return lloyd.predict(X, self._centres, self.n_jobs)

    def transform(self, X: Any) -> Array:
        """Each row's distance to each centre."""
        X = self._rows(X, reset=False)
        if self._is_spherical:
            centres = csr_array(self._centres) if is_sparse(X) else self._centres
            return pairwise_distances(X, centres, "cosine", n_jobs=self.n_jobs).astype(X.dtype)
        if is_sparse(X):
            return lloyd.SparseRows(X, self.n_jobs).distances(self._centres).astype(X.dtype)
        euclidean, rows = metrics.resolve("euclidean", {}, X.shape[1]), by_rows(X, self.n_jobs)
        return distance_matrix(euclidean, rows, self._centres, self.n_jobs, X.dtype)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The inertia of ``X``, negated."""
        X = self._rows(X, reset=False)
        given = Weighted.of(X, checked_weights(sample_weight, X), self._is_spherical)
        data = lloyd.prepare(given.rows, self.n_jobs, centres := self._centres)
        labels = lloyd.nearest_centres(data, centres)
        return -given.inertia(lloyd.inertia(data, labels, centres, given.weights))


class KMeans(CentreModel):
    """k-means, as a drop-in for ``sklearn.cluster.KMeans``.

    The result is that of plain Lloyd iterations with exact assignment, and a seed gives the same
    one on any number of threads. Bounds only skip work.

    Parameters
    ----------
    n_clusters : int, default=8
    init : {"k-means++", "random"}, array of centres or callable, default="k-means++"
    n_init : int or "auto", default="auto"
        Runs, of which the tightest is kept: by default 1, or 10 for "random" or a callable.
    max_iter : int, default=300
    tol : float, default=1e-4
        Stop when the centres' squared moves sum to this times the columns' mean variance.
    verbose : int, default=0
    random_state : int, RandomState or None
    copy_x, algorithm
        Accepted as in scikit-learn. ``X`` is never changed, and "lloyd" and "elkan" agree.
    metric : {"euclidean", "cosine"}, default="euclidean"
        "cosine" is spherical k-means: only a row's direction counts, centres have length 1, and
        ``inertia_`` sums cosine distances. A row of zeros moves no centre, and is in cluster 0.
    n_jobs : int, optional

    Attributes
    ----------
    cluster_centers_, labels_, inertia_, n_iter_

    Examples
    --------
    >>> from nearkin import KMeans
    >>> KMeans(2, init=[[0], [9]]).fit([[0], [1], [8], [11]]).cluster_centers_
    array([[0.5],
           [9.5]])
    """

    _parameter_constraints: ClassVar = {
        "n_clusters": [Interval(Integral, 1, None, closed="left")],
        "init": [StrOptions({"k-means++", "random"}), callable, "array-like"],
        "n_init": [StrOptions({"auto"}), Interval(Integral, 1, None, closed="left")],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "tol": [Interval(Real, 0, None, closed="left")],
        "verbose": ["verbose"],
        "random_state": ["random_state"],
        "copy_x": ["boolean"],
        "algorithm": [StrOptions({"lloyd", "elkan"})],
        "metric": [StrOptions({"euclidean", "cosine"})],
        "n_jobs": [Integral, None],
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        metric: str = "euclidean",
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters, self.init, self.n_init = n_clusters, init, n_init
        self.max_iter, self.tol, self.verbose = max_iter, tol, verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.metric = metric
        self.n_jobs = n_jobs

    def _checked_centres(self, centres: Any, width: int) -> Array:
        check_unmasked(centres, "init")
        centres = check_array(centres, dtype=np.float64, order="C", copy=True)
        for size, wanted, what in zip(
            centres.shape,
            (self.n_clusters, width),
            ("clusters", "features of the data"),
            strict=True,
        ):
            if size != wanted:
                raise ValueError(
                    f"The shape of the initial centers {centres.shape} does not match the "
                    f"number of {what} {wanted}."
                )
        if self._is_spherical and not has_direction(centres).all():
            raise ValueError("init has a centre of zeros, which has no direction")
        return directions(centres) if self._is_spherical else centres

    def _runs(self) -> int:
        is_given = not (isinstance(self.init, str) or callable(self.init))
        if self.n_init == "auto":
            return 1 if is_given or self.init == "k-means++" else 10
        if is_given and self.n_init != 1:
            warnings.warn(
                "Explicit initial center position passed: performing only one init in "
                f"KMeans instead of n_init={self.n_init}.",
                RuntimeWarning,
                stacklevel=3,
            )
        return 1 if is_given else int(self.n_init)

    def _check_size(self, rows: int) -> None:
        if rows < self.n_clusters:
            raise ValueError(f"n_samples={rows} should be >= n_clusters={self.n_clusters}.")

    def _warn_if_too_few(self, distinct: int) -> None:
        if distinct < self.n_clusters:
            warnings.warn(
                f"Number of distinct clusters ({distinct}) found smaller than n_clusters "
                f"({self.n_clusters}). Possibly due to duplicate points in X.",
                ConvergenceWarning,
                stacklevel=3,
            )

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the centres."""
        self._check_parameters()
        X = self._rows(X, reset=True)
        self._check_size(X.shape[0])
        weighted = Weighted.of(X, checked_weights(sample_weight, X), self._is_spherical)
        X, weights, random = weighted.rows, weighted.weights, check_random_state(self.random_state)
        if not weights.any():
            raise ValueError("X has only rows of zeros, which have no direction")
        runs, given = self._runs(), []
        if not isinstance(self.init, str):
            starts = (
                self.init(X, self.n_clusters, random_state=random)
                if callable(self.init)
                else self.init
                for _ in range(runs)
            )
            given = [self._checked_centres(start, X.shape[1]) for start in starts]
        data = lloyd.prepare(X, self.n_jobs, np.concatenate(given) if given else None)
        tolerance, best = self.tol and lloyd.tolerance(data, self.tol), None
        for run in range(runs):
            if given:
                start = given[run]
            elif self.init == "random":
                start = data.take(
                    random.choice(data.count, self.n_clusters, False, weights / weights.sum())
                )
            else:
                start = lloyd.seeds(data, self.n_clusters, weights, random)
            result = lloyd.lloyd(
                data, start, weights, self.max_iter, tolerance, X.dtype.type, self._is_spherical
            )
            result = result._replace(inertia=weighted.inertia(result.inertia))
            if self.verbose:
                print(
                    f"Run {run + 1}: inertia {result.inertia} after {result.iterations} iterations."
                )
            best = result if best is None or result.inertia < best.inertia else best
        assert best is not None
        if self._is_spherical:
            best.labels[~has_direction(X)] = 0
        self._warn_if_too_few(int(np.count_nonzero(np.bincount(best.labels))))
        return self._keep(best, X.dtype)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Find the centres, and return ``labels_``."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Find the centres, and return each row's distance to each."""
        return self.fit(X, sample_weight=sample_weight).transform(X)
