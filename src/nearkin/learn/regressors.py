"""Regression by the k nearest rows, or by those within a radius."""

import copy
from typing import Any, ClassVar, Self

from sklearn.base import RegressorMixin

from nearkin.arrays import Array
from nearkin.kernels.learn.votes import Ballots
from nearkin.learn import vote
from nearkin.learn.base import (
    K_CONSTRAINT,
    RADIUS_CONSTRAINT,
    SEARCH_CONSTRAINTS,
    KNeighborsMixin,
    NeighborsBase,
    RadiusNeighborsMixin,
)
from nearkin.learn.targets import Values


class RegressorBase(RegressorMixin, NeighborsBase):
    weights: vote.Weights

    def fit(self, X: Any, y: Any) -> Self:
        """Index the rows of ``X``, and keep their targets: a column of them, or one per output."""
        self._check_parameters()
        return self._fit_valid(*self._validated(X, y, reset=True))

    def _fit_valid(self, X: Any, y: Any) -> Self:
        # A failure must not leave old rows with new targets.
        self.__dict__.pop("n_samples_fit_", None)
        self._targets = Values(y)
        self._fit_rows(X)
        return self

    def _ballots(self, X: Any) -> Ballots:
        raise NotImplementedError

    def predict(self, X: Any) -> Array:
        """The neighbours' weighted mean. ``None`` predicts each fitted row from the others."""
        means = vote.average(self._ballots(X), self._targets.values)
        return self._targets.shaped(means)


class KNeighborsAverager(KNeighborsMixin, RegressorBase):
    """The predictions of every regressor that asks the k nearest rows."""


class KNeighborsRegressor(KNeighborsAverager):
    """The mean of the k nearest rows, as a drop-in for ``sklearn.neighbors.KNeighborsRegressor``.

    The parameters are those of ``KNeighborsClassifier``, less ``class_weight`` and ``ties``.

    Examples
    --------
    >>> from nearkin import KNeighborsRegressor
    >>> KNeighborsRegressor(2).fit([[0], [1], [9]], [10, 20, 90]).predict([[0.4]])
    array([15.])
    """

    _parameter_constraints: ClassVar = {
        **SEARCH_CONSTRAINTS,
        **K_CONSTRAINT,
        **vote.WEIGHTS_CONSTRAINT,
    }

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: vote.Weights = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors, self.weights = n_neighbors, weights
        self._set_search(algorithm, leaf_size, metric, p, metric_params, n_jobs)

    def partial_fit(self, X: Any, y: Any) -> Self:
        """Add rows, with the same result as fitting them all at once."""
        if "n_samples_fit_" not in vars(self):
            return self.fit(X, y)
        X, y = self._validated(X, y)
        table = self._targets.check_like(y)
        with self._adding_rows(X) as grown:
            grown._targets = copy.copy(self._targets)
            grown._targets.append(table, y.dtype)
        return self


class RadiusNeighborsRegressor(RegressorBase, RadiusNeighborsMixin):
    """The mean of the rows within a radius, as ``sklearn.neighbors.RadiusNeighborsRegressor``.

    A query with no neighbours gets NaN, with a warning. The parameters are those of
    ``RadiusNeighborsClassifier``, less ``outlier_label``.

    Examples
    --------
    >>> from nearkin import RadiusNeighborsRegressor
    >>> RadiusNeighborsRegressor(0.6).fit([[0], [1]], [4, 6]).predict([[0.5]])
    array([5.])
    """

    _parameter_constraints: ClassVar = {
        **SEARCH_CONSTRAINTS,
        **RADIUS_CONSTRAINT,
        **vote.RADIUS_WEIGHTS_CONSTRAINT,
    }

    def __init__(
        self,
        radius: float = 1.0,
        *,
        weights: vote.Weights = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.radius, self.weights = radius, weights
        self._set_search(algorithm, leaf_size, metric, p, metric_params, n_jobs)

    def _ballots(self, X: Any) -> Ballots:
        return vote.radius_ballots(self._neighborhoods(X), self.weights)
