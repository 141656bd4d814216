"""Neighbours without targets: ``NearestNeighbors``, the transformer and the graph functions."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from nearkin.learn.base import (
    K_CONSTRAINT,
    RADIUS_CONSTRAINT,
    SEARCH_CONSTRAINTS,
    KNeighborsMixin,
    NeighborsBase,
    RadiusNeighborsMixin,
    rows_of,
)
from nearkin.sklearn_internals import StrOptions


class NearestNeighbors(KNeighborsMixin, RadiusNeighborsMixin):
    """Exact neighbour search, as a drop-in for ``sklearn.neighbors.NearestNeighbors``.

    Parameters
    ----------
    n_neighbors : int, default=5
    radius : float, default=1.0
    algorithm : {"auto", "kd_tree", "ball_tree", "brute"}, default="auto"
    leaf_size : int, default=30
    metric : str or callable, default="minkowski"
    p : float, default=2
    metric_params : dict, optional
    n_jobs : int, optional
        By default, every core that the process may use.

    Examples
    --------
    >>> from nearkin import NearestNeighbors
    >>> NearestNeighbors(n_neighbors=1).fit([[0], [3], [4]]).kneighbors(return_distance=False).T
    array([[1, 2, 1]])
    """

    _parameter_constraints: ClassVar = {**SEARCH_CONSTRAINTS, **K_CONSTRAINT, **RADIUS_CONSTRAINT}

    def __init__(
        self,
        *,
        n_neighbors: int | None = 5,
        radius: float | None = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors, self.radius = n_neighbors, radius
        self._set_search(algorithm, leaf_size, metric, p, metric_params, n_jobs)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index the rows of ``X``."""
        self._check_parameters()
        self._fit_rows(self._validated(X, reset=True))
        return self


class _GraphTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, NeighborsBase):
    def fit(self, X: Any, y: Any = None) -> Self:
        """Index the rows of ``X``."""
        self._check_parameters()
        self._fit_rows(self._validated(X, reset=True))
        self._n_features_out = self.n_samples_fit_
        return self


class KNeighborsTransformer(_GraphTransformer, KNeighborsMixin):
    """Turn rows into a sparse graph of their neighbours, for estimators with a precomputed metric.

    A drop-in for ``sklearn.neighbors.KNeighborsTransformer``. As there, ``mode="distance"`` finds
    one more than ``n_neighbors``, since a fitted row is its own first neighbour. The other
    parameters are those of ``NearestNeighbors``.

    Examples
    --------
    >>> from nearkin import KNeighborsTransformer
    >>> KNeighborsTransformer(n_neighbors=1).fit_transform([[0], [3], [4]]).toarray()
    array([[0., 3., 0.],
           [0., 0., 1.],
           [0., 1., 0.]])
    """

    _parameter_constraints: ClassVar = {
        **SEARCH_CONSTRAINTS,
        **K_CONSTRAINT,
        "mode": [StrOptions({"distance", "connectivity"})],
    }

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.mode, self.n_neighbors = mode, n_neighbors
        self._set_search(algorithm, leaf_size, metric, p, metric_params, n_jobs)

    def transform(self, X: Any) -> Any:
        """The graph from the rows of ``X`` to the fitted rows."""
        return self.kneighbors_graph(X, self.n_neighbors + (self.mode == "distance"), self.mode)


class RadiusNeighborsTransformer(_GraphTransformer, RadiusNeighborsMixin):
    """Turn rows into a sparse graph of the fitted rows within ``radius``, nearest first.

    A drop-in for ``sklearn.neighbors.RadiusNeighborsTransformer``. The other parameters are those
    of ``NearestNeighbors``.

    Examples
    --------
    >>> from nearkin import RadiusNeighborsTransformer
    >>> RadiusNeighborsTransformer(radius=2).fit([[0], [3], [4]]).transform([[5]]).toarray()
    array([[0., 2., 1.]])
    """

    _parameter_constraints: ClassVar = {
        **SEARCH_CONSTRAINTS,
        **RADIUS_CONSTRAINT,
        "mode": [StrOptions({"distance", "connectivity"})],
    }

    def __init__(
        self,
        *,
        mode: str = "distance",
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.mode, self.radius = mode, radius
        self._set_search(algorithm, leaf_size, metric, p, metric_params, n_jobs)

    def transform(self, X: Any) -> Any:
        """The graph from the rows of ``X`` to the fitted rows."""
        return self.radius_neighbors_graph(X, mode=self.mode, sort_results=True)


def _searcher(
    X: Any, mode: str, include_self: Any, n_jobs: int | None, **metric: Any
) -> tuple[Any, Any]:
    """A fitted estimator, and the queries to give it."""
    if isinstance(X, NeighborsBase):
        for name, value in metric.items():
            if value != getattr(X, name):
                raise ValueError(
                    f"Got {value} for {name}, while the estimator has {getattr(X, name)} for "
                    "the same parameter."
                )
        model = X
    else:
        model = NearestNeighbors(n_jobs=n_jobs, **metric).fit(X)
    if isinstance(include_self, str) and include_self == "auto":
        include_self = mode == "connectivity"
    elif not isinstance(include_self, bool | np.bool_):
        raise ValueError(f"include_self must be True, False or 'auto', got {include_self!r}")
    return model, rows_of(X) if include_self else None


def kneighbors_graph(
    X: Any,
    n_neighbors: int,
    *,
    mode: str = "connectivity",
    metric: Any = "minkowski",
    p: float = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
) -> Any:
    """The sparse graph of each row's nearest rows, as ``sklearn.neighbors.kneighbors_graph``."""
    model, queries = _searcher(
        X, mode, include_self, n_jobs, metric=metric, p=p, metric_params=metric_params
    )
    return model.kneighbors_graph(queries, n_neighbors, mode)


def radius_neighbors_graph(
    X: Any,
    radius: float,
    *,
    mode: str = "connectivity",
    metric: Any = "minkowski",
    p: float = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
) -> Any:
    """The sparse graph of the rows within ``radius``, as scikit-learn's function makes it."""
    model, queries = _searcher(
        X, mode, include_self, n_jobs, metric=metric, p=p, metric_params=metric_params
    )
    return model.radius_neighbors_graph(queries, radius, mode)
