"""What the neighbour estimators share: scikit-learn's interface around an ``Index``."""

import copy
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy.sparse import issparse
from sklearn import neighbors
from sklearn.base import MultiOutputMixin

from nearkin.arrays import Array
from nearkin.estimating import NO_TARGET, Estimator, check_fitted, is_finite_array, validated
from nearkin.kernels.learn.votes import Ballots
from nearkin.learn import graphs, vote
from nearkin.learn.replay import KnownAnswer
from nearkin.search.collectors import Neighborhoods
from nearkin.search.index import Index, split
from nearkin.search.metric_checks import PLAIN_NORMS
from nearkin.search.metric_table import NAMES, allows_nan
from nearkin.search.planner import ALGORITHMS
from nearkin.sklearn_internals import HasMethods, Interval, StrOptions

SEARCH_CONSTRAINTS: dict[str, Any] = {
    "algorithm": [StrOptions(set(ALGORITHMS))],
    "leaf_size": [Interval(Integral, 1, None, closed="left")],
    "p": [Interval(Real, 0, None, closed="right"), None],
    "metric": [StrOptions(set(NAMES)), callable, HasMethods(["pairwise", "rdist_to_dist"])],
    "metric_params": [dict, None],
    "n_jobs": [Integral, None],
}
K_CONSTRAINT = {"n_neighbors": [Interval(Integral, 1, None, closed="left"), None]}
RADIUS_CONSTRAINT = {"radius": [Interval(Real, 0, None, closed="both"), None]}


def rows_of(source: Any) -> Any:
    """As in scikit-learn, a tree or a fitted estimator stands for its rows."""
    if isinstance(source, NeighborsBase):
        check_fitted(source, "n_samples_fit_")
        source = source._search
    if isinstance(source, Index):
        return source.rows()[0]
    return np.asarray(source.data) if hasattr(source, "query_radius") else source


def _named(metric: Any) -> tuple[str, dict[str, Any]]:
    """A scikit-learn ``DistanceMetric`` object's name and parameters."""
    name = type(metric).__name__.lower().partition("distance")[0]
    p, vector, matrix, *function = metric.__getstate__()
    if name == "pyfunc":
        return name, {"func": function[0], **function[1]}
    params = {
        "minkowski": {"p": p, "w": vector if len(vector) else None},
        "seuclidean": {"V": vector},
        "mahalanobis": {"VI": matrix},
    }
    return name, params.get(name, {})


class NeighborsBase(MultiOutputMixin, Estimator):
    _parameter_constraints: ClassVar[dict[str, Any]] = SEARCH_CONSTRAINTS

    n_features_in_: int

    def __init_subclass__(cls, **options: Any) -> None:
        """Let ``isinstance`` take a drop-in for its original, as some packages demand."""
        super().__init_subclass__(**options)
        if cls.__module__.startswith("nearkin.") and cls.__name__ in neighbors.__all__:
            getattr(neighbors, cls.__name__).register(cls)

    def _set_search(
        self,
        algorithm: str,
        leaf_size: int,
        metric: Any,
        p: float | None,
        metric_params: dict[str, Any] | None,
        n_jobs: int | None,
    ) -> None:
        self.algorithm, self.leaf_size, self.n_jobs = algorithm, leaf_size, n_jobs
        self.metric, self.p, self.metric_params = metric, p, metric_params

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.allow_nan = allows_nan(self.metric)
        return tags

    def _validated(self, X: Any, y: Any = NO_TARGET, reset: bool = False) -> Any:
        has_target = y is not NO_TARGET
        is_labels = type(y) is np.ndarray and y.dtype.kind in "bU"
        is_plain = not has_target or (
            (is_labels or is_finite_array(y)) and y.shape == getattr(X, "shape", ())[:1]
        )
        if is_plain and (rows := self._plain_rows(X, reset)) is not None:
            return (rows, y) if has_target else rows
        if self.metric == "precomputed":
            graphs.check_graph_format(X)
        options: dict[str, Any] = {"multi_output": True} if has_target else {}
        finite = "allow-nan" if allows_nan(self.metric) else True
        X = rows_of(X) if reset else X
        return validated(
            self, X, y, reset=reset, accept_sparse="csr", ensure_all_finite=finite, **options
        )

    def _effective_metric(self) -> tuple[Any, dict[str, Any]]:
        metric, params = self.metric, dict(self.metric_params or {})
        if "p" in params and self.p is not None:
            message = (
                "Parameter p is found in metric_params. The corresponding parameter from "
                "__init__ is ignored."
            )
            warnings.warn(message, SyntaxWarning, stacklevel=4)
        if hasattr(metric, "rdist_to_dist"):
            metric, params = _named(metric)
        if metric in ("minkowski", "p"):
            p, weights = params.pop("p", self.p), params.pop("w", None)
            if weights is None and p in PLAIN_NORMS:
                return PLAIN_NORMS[p], params
            params.update(p=p, w=weights)
        elif isinstance(metric, str) and metric != "pyfunc":
            params.pop("p", None)
        return metric, params

    def _index_options(self) -> dict[str, Any]:
        return {"algorithm": self.algorithm, "leaf_size": self.leaf_size, "n_jobs": self.n_jobs}

    def _fit_rows(self, X: Any) -> None:
        """Index rows that are already validated."""
        metric, params = self._effective_metric()
        algorithm = self.algorithm
        if algorithm == "kd_tree" and callable(metric):
            raise ValueError(
                f"kd_tree does not support callable metric '{metric}'; use ball_tree or brute"
            )
        if algorithm == "kd_tree" and metric in ("seuclidean", "mahalanobis"):
            raise ValueError(
                f"Metric '{metric}' not valid for kd_tree; use auto, ball_tree or brute"
            )
        if metric == "minkowski" and isinstance(params["p"], float) and 0 < params["p"] < 1:
            if algorithm.endswith("tree"):
                raise ValueError(
                    f'algorithm="{algorithm}" does not support 0 < p < 1 '
                    "for the Minkowski metric. To "
                    'resolve this problem either set p >= 1 or algorithm="brute".'
                )
            warnings.warn(
                "Mind that for 0 < p < 1, Minkowski metrics are not distance metrics. Continuing "
                "the execution with `algorithm='brute'`.",
                stacklevel=3,
            )
            algorithm = "brute"
        if issparse(X) and algorithm.endswith("tree"):
            warnings.warn("cannot use tree with sparse input: using brute force", stacklevel=3)
            algorithm = "brute"
        if metric == "precomputed" and X.shape[0] != X.shape[1]:
            raise ValueError(
                f"Precomputed matrix must be square. Input is a {X.shape[0]}x{X.shape[1]} matrix."
            )
        self._search: Any
        if metric == "precomputed" and issparse(X):
            self._search = graphs.GraphSearch(X, is_own=True)
        else:
            options = {**self._index_options(), "algorithm": algorithm}
            self._search = Index(X, metric, **options, **params)
        self.effective_metric_, self.effective_metric_params_ = metric, params
        self.n_samples_fit_: int = X.shape[0]

    @contextmanager
    def _adding_rows(self, X: Any) -> Iterator[Self]:
        """A copy with more rows, for the caller to add their targets to. It then becomes this one.

        An interrupt thus never leaves a row without its target.
        """
        if self.effective_metric_ == "precomputed":
            raise ValueError("partial_fit cannot add rows under the precomputed metric")
        grown = copy.copy(self)
        grown._search = copy.copy(self._search)
        grown._search.add(X)
        grown.n_samples_fit_ += X.shape[0]
        yield grown
        self.__dict__ = grown.__dict__

    def _index(self, X: Any) -> Index:
        index: Index = self._search
        if self.algorithm.endswith("tree") and issparse(X) and index.algorithm_ != "brute":
            raise ValueError(
                f"{self.algorithm} does not work with sparse matrices. Densify the data, or "
                "set algorithm='brute'"
            )
        return index if index.n_jobs == self.n_jobs else index.with_n_jobs(self.n_jobs)

    def _graph_for(self, X: Any) -> graphs.GraphSearch | None:
        if self.effective_metric_ != "precomputed" or (
            isinstance(self._search, Index) and not issparse(X)
        ):
            return None
        return self._search if X is None else graphs.GraphSearch(X, is_own=False)


class KNeighborsMixin(NeighborsBase):
    n_neighbors: Any
    weights: Any

    _known: KnownAnswer | None = None

    def _default_k(self) -> Any:
        return self.n_neighbors

    def _vote_weights(self) -> vote.Weights:
        return self.weights

    def _knowing(self, answer: KnownAnswer, weights: vote.Weights) -> Self:
        """A copy of this fitted estimator with the answer's k, to hand to a scorer."""
        twin = copy.copy(self)
        twin.n_neighbors, twin.weights, twin._known = answer.ballots.k, weights, answer
        return twin

    def _ballots(self, X: Any) -> Ballots:
        if self._known is not None and self._known.covers(X):
            return self._known.ballots
        distances, rows = self.kneighbors(X)
        return vote.nearest_ballots(distances, rows, self._vote_weights())

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Find the nearest fitted rows, by (distance, row number).

        Parameters
        ----------
        X : array-like or sparse matrix of shape (queries, features), optional
            By default, each fitted row is asked about, without itself.
        n_neighbors : int, optional
        return_distance : bool, default=True

        Returns
        -------
        Distances and indices, each of shape (queries, n_neighbors), or the indices alone.
        """
        check_fitted(self, "n_samples_fit_")
        k = self._default_k() if n_neighbors is None else n_neighbors
        if type(k) is not int and not isinstance(k, Integral):
            raise TypeError(f"n_neighbors does not take {type(k)} value, enter integer value")
        if (k := int(k)) <= 0:
            raise ValueError(f"Expected n_neighbors > 0. Got {k}")
        X = X if X is None else self._validated(X)
        if k > self.n_samples_fit_ - (X is None):
            raise ValueError(
                f"Expected n_neighbors {'<' if X is None else '<='} n_samples_fit, but "
                f"n_neighbors = {k}, n_samples_fit = {self.n_samples_fit_}, n_samples = "
                f"{self.n_samples_fit_ if X is None else X.shape[0]}"
            )
        graph = self._graph_for(X)
        distances, rows = graph.query(k) if graph else self._index(X).query(X, k)
        return (distances, rows) if return_distance else rows

    def _nearest_now(self, X: Any, k: int | None) -> tuple[Array, Array]:
        return self.kneighbors(X, k)

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """``kneighbors`` as a sparse matrix of ones or, with ``mode="distance"``, of distances."""
        check_fitted(self, "n_samples_fit_")
        graphs.check_mode(mode)
        found = Neighborhoods.of_nearest(*self._nearest_now(X, n_neighbors))
        return graphs.as_graph(found, mode, self.n_samples_fit_)


class RadiusNeighborsMixin(NeighborsBase):
    radius: Any

    def _neighborhoods(
        self, X: Any, radius: Any = None, sort_results: bool = False
    ) -> Neighborhoods:
        check_fitted(self, "n_samples_fit_")
        X = X if X is None else self._validated(X)
        radius = self.radius if radius is None else radius
        if graph := self._graph_for(X):
            return graph.neighborhoods(radius, sort_results)
        return self._index(X).neighborhoods(X, radius, sort_results)

    def radius_neighbors(
        self,
        X: Any = None,
        radius: Any = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """Find the fitted rows at a distance of at most ``radius``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (queries, features), optional
            By default, each fitted row is asked about, without itself.
        radius : float or array-like of shape (queries,), optional
        return_distance : bool, default=True
        sort_results : bool, default=False
            Order by (distance, row number) and not by row number.

        Returns
        -------
        Object arrays of distances and of indices, with an array per query, or the indices alone.
        """
        check_fitted(self, "n_samples_fit_")
        if sort_results and not return_distance:
            raise ValueError("return_distance must be True if sort_results is True.")
        distances, rows, offsets = self._neighborhoods(X, radius, sort_results)
        indices: Array = split(rows, offsets)
        return (split(distances, offsets), indices) if return_distance else indices

    def radius_neighbors_graph(
        self,
        X: Any = None,
        radius: Any = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """``radius_neighbors`` as a sparse matrix of ones or, by ``mode``, of distances."""
        check_fitted(self, "n_samples_fit_")
        graphs.check_mode(mode)
        return graphs.as_graph(
            self._neighborhoods(X, radius, sort_results), mode, self.n_samples_fit_
        )
