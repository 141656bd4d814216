"""Estimators that choose k by cross-validation, with one search per fold for all k."""

import copy
import math
import warnings
from collections.abc import Iterable, Iterator
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from scipy.stats import rankdata
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.utils import _safe_indexing

from nearkin.arrays import Array
from nearkin.learn import vote
from nearkin.learn.base import SEARCH_CONSTRAINTS, KNeighborsMixin
from nearkin.learn.classifiers import VOTE_CONSTRAINTS, KNeighborsClassifier, KNeighborsVoter
from nearkin.learn.regressors import KNeighborsAverager, KNeighborsRegressor
from nearkin.learn.replay import KnownAnswer
from nearkin.sklearn_internals import Interval

MAX_DEFAULT_K = 64
_SAME_SCORE = 1e-12
_CV_CONSTRAINTS = {
    "n_neighbors": [Interval(Integral, 1, None, closed="left"), Iterable, None],
    "weights": [*vote.WEIGHTS_CONSTRAINT["weights"], list, tuple],
    "cv": ["cv_object"],
    "scoring": [str, callable, None],
}


class _ChoosesK(KNeighborsMixin):
    cv: Any
    scoring: Any
    _fit_valid: Any
    _plain: ClassVar[Any]

    def _default_k(self) -> int:
        return self.n_neighbors_

    def _vote_weights(self) -> vote.Weights:
        return self.weights_

    def _candidates(self, rows: int) -> list[int]:
        given = self.n_neighbors
        if given is None or isinstance(given, Integral):
            return list(range(1, int(given or min(math.isqrt(rows), MAX_DEFAULT_K)) + 1))
        ks = list(given)
        if not ks or not all(isinstance(k, Integral) and int(k) > 0 for k in ks):
            raise ValueError(f"n_neighbors must hold whole numbers of at least 1, got {given!r}")
        return [int(k) for k in ks]

    def _folds(self, X: Any, y: Any, groups: Any) -> Iterator[tuple[Any, Any, Any, bool]]:
        """A fitted plain estimator, the rows and targets to test, and whether they are its own."""
        params = self.get_params()
        plain = self._plain(**{n: v for n, v in params.items() if n not in _CV_CONSTRAINTS})
        if self.cv is None:
            if groups is not None:
                raise ValueError("groups needs a cv that uses them, such as GroupKFold")
            yield plain.fit(X, y), X, y, True
            return
        for train, test in check_cv(self.cv, y, classifier=is_classifier(self)).split(X, y, groups):
            rows, tested = _safe_indexing(X, train), _safe_indexing(X, test)
            if self.metric == "precomputed":
                rows, tested = rows[:, train], tested[:, train]
            yield copy.copy(plain).fit(rows, y[train]), tested, y[test], False

    def _score_fold(
        self, grid: list[tuple[int, Any]], model: Any, X: Any, y: Any, is_own: bool
    ) -> Array:
        scores, max_k = np.full(len(grid), np.nan), model.n_samples_fit_ - is_own
        most = max((k for k, _ in grid if k <= max_k), default=0)
        if not most:
            return scores
        distances, rows = model.kneighbors(None if is_own else X, most)
        by_k = {
            weights: vote.ballots_by_k(distances, rows, weights)
            for _, weights in grid[: len(self._weightings())]
        }
        scorer = check_scoring(model, self.scoring)
        is_accuracy = (
            is_classifier(model) and self.scoring in (None, "accuracy") and not model.outputs_2d_
        )
        if is_accuracy:  # comparing codes is much quicker than scikit-learn's checks of labels
            places = np.searchsorted(model.classes_, y.ravel()).clip(max=len(model.classes_) - 1)
            codes = np.where(model.classes_[places] == y.ravel(), places, -1)
            importance = model._class_weights[0][codes] if is_own and self.scoring is None else None
        for index, (k, weights) in enumerate(grid):
            if k <= max_k and is_accuracy:
                winners = model._elect(by_k[weights](k), scores=False)[0].winners
                scores[index] = np.average(winners == codes, weights=importance)
            elif k <= max_k:
                answer = KnownAnswer(X, by_k[weights](k), is_own)
                scores[index] = scorer(model._knowing(answer, weights), X, y)
        return scores

    def _weightings(self) -> list[Any]:
        weightings = (
            list(self.weights) if isinstance(self.weights, list | tuple) else [self.weights]
        )
        if not weightings or not all(
            callable(w) or w in (None, *vote.WEIGHT_NAMES) for w in weightings
        ):
            raise ValueError(
                f"weights must be among {vote.WEIGHT_NAMES} or callables, got {self.weights!r}"
            )
        return weightings

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Score every candidate, then fit all the rows with the best. ``groups`` goes to ``cv``."""
        self._check_parameters()
        given, (X, y) = X, self._validated(X, y, reset=True)
        self._fit_valid(X, y)
        y = y.ravel() if is_classifier(self) and y.shape[1:] == (1,) else y
        # A scorer may use the names of the columns.
        keeps_frame = callable(self.scoring) and hasattr(given, "columns")
        grid = [
            (k, weights) for k in self._candidates(X.shape[0]) for weights in self._weightings()
        ]
        scores = np.array(
            [
                self._score_fold(grid, *fold)
                for fold in self._folds(given if keeps_frame else X, y, groups)
            ]
        )
        means, ks = scores.mean(axis=0), np.array([k for k, _ in grid])
        if np.isnan(means).all():
            raise ValueError(
                f"no candidate for n_neighbors can be scored with n_samples={X.shape[0]}"
            )
        if np.isnan(means).any() and self.n_neighbors is not None:
            warnings.warn(
                f"n_neighbors={ks[np.isnan(means)].tolist()} could not be scored", stacklevel=2
            )
        top = np.nanmax(means)
        equals = np.flatnonzero(means >= top - _SAME_SCORE * abs(top))
        self.best_index_ = int(min(equals, key=lambda index: (ks[index] % 2 == 0, ks[index])))
        self.n_neighbors_, self.weights_ = grid[self.best_index_]
        self.best_score_ = float(means[self.best_index_])
        self.cv_results_ = {
            "param_n_neighbors": ks,
            "param_weights": np.array([weights for _, weights in grid], object),
            **{f"split{fold}_test_score": row for fold, row in enumerate(scores)},
            "mean_test_score": means,
            "std_test_score": scores.std(axis=0),
            "rank_test_score": rankdata(-np.nan_to_num(means, nan=-np.inf), "min").astype(np.int32),
        }
        return self


class KNeighborsClassifierCV(_ChoosesK, KNeighborsVoter):
    """``KNeighborsClassifier`` with k chosen by cross-validation.

    Parameters
    ----------
    n_neighbors : list of int, or int, optional
        The candidates, or the largest of them. By default 1 to √rows, and at most 64. Of equal
        scores, an odd k wins, then the smallest.
    weights : str, callable or a list of candidates, default="uniform"
    cv : int or splitter, optional
        By default leave-one-out, scored once over the pooled predictions. Otherwise the scores are
        those that ``GridSearchCV`` gives.
    scoring : str or callable, optional
        By default accuracy, in which leave-one-out counts each row by its ``class_weight``.
    algorithm, leaf_size, p, metric, metric_params, n_jobs, class_weight, ties
        As in ``KNeighborsClassifier``.

    Attributes
    ----------
    n_neighbors_, weights_, best_score_
    cv_results_ : dict of arrays, with ``param_n_neighbors`` and ``mean_test_score``

    Examples
    --------
    >>> from nearkin import KNeighborsClassifierCV
    >>> X, y = [[0], [1], [2], [3], [7], [8], [9], [10]], [0, 0, 0, 0, 1, 1, 1, 1]
    >>> KNeighborsClassifierCV([2, 3, 7]).fit(X, y).n_neighbors_
    3
    """

    _parameter_constraints: ClassVar = {**SEARCH_CONSTRAINTS, **VOTE_CONSTRAINTS, **_CV_CONSTRAINTS}
    _plain = KNeighborsClassifier

    def __init__(
        self,
        n_neighbors: Any = None,
        *,
        weights: Any = "uniform",
        cv: Any = None,
        scoring: Any = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        class_weight: Any = None,
        ties: str = "lowest",
    ) -> None:
        self.n_neighbors, self.weights, self.cv, self.scoring = n_neighbors, weights, cv, scoring
        self.class_weight, self.ties = class_weight, ties
        self._set_search(algorithm, leaf_size, metric, p, metric_params, n_jobs)


class KNeighborsRegressorCV(_ChoosesK, KNeighborsAverager):
    """``KNeighborsRegressor`` with k chosen by cross-validation, as in ``KNeighborsClassifierCV``.

    Examples
    --------
    >>> from nearkin import KNeighborsRegressorCV
    >>> X = [[x] for x in range(20)]
    >>> KNeighborsRegressorCV().fit(X, range(20)).n_neighbors_
    2
    """

    _parameter_constraints: ClassVar = {**SEARCH_CONSTRAINTS, **_CV_CONSTRAINTS}
    _plain = KNeighborsRegressor

    def __init__(
        self,
        n_neighbors: Any = None,
        *,
        weights: Any = "uniform",
        cv: Any = None,
        scoring: Any = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors, self.weights, self.cv, self.scoring = n_neighbors, weights, cv, scoring
        self._set_search(algorithm, leaf_size, metric, p, metric_params, n_jobs)
