"""Weight-adjusted kNN (Han, Karypis and Kumar, 2001)."""

from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from nearkin.arrays import Array, Matrix
from nearkin.estimating import Estimator, validated
from nearkin.kernels.learn.support import count_supported
from nearkin.learn.classifiers import KNeighborsClassifier
from nearkin.learn.metric_learning import others_nearest
from nearkin.learn.targets import Labels, label_columns
from nearkin.search import threads
from nearkin.search.index import Index
from nearkin.sklearn_internals import Interval, StrOptions

_MULTIPLIERS = (0.2, 0.8, 1.5, 2.0, 4.0)
_MAX_ANCHORS, _MAX_ADJUSTED, _SPARE_CANDIDATES = 2000, 100, 25
_MAX_BINS = 16
_FLOOR = 1e-3  # of the largest weight, so that a feature with no information of its own can return
_NEAR_ZERO = 1e-150


def _information(counts: Array) -> Array:
    """Mutual information from (features, levels, classes) counts, less what chance alone gives."""
    rows = counts.sum(axis=(1, 2), keepdims=True)
    levels, classes = counts.sum(axis=2, keepdims=True), counts.sum(axis=1, keepdims=True)
    ratios = np.divide(counts * rows, levels * classes, out=np.ones(counts.shape), where=counts > 0)
    freedom = (np.count_nonzero(levels, axis=(1, 2)) - 1) * (counts.shape[2] - 1)
    return np.maximum((counts * np.log(ratios)).sum(axis=(1, 2)) - freedom / 2, 0) / rows.ravel()


def mutual_information(X: Matrix, labels: Labels) -> Array:
    """Of the class with each sparse feature's presence, or with each dense feature's quantile."""
    classes = len(labels.classes)
    if sparse.issparse(X):
        members = sparse.csr_array((np.ones(X.shape[0]), (np.arange(X.shape[0]), labels.codes)))
        present = ((X != 0).T @ members).toarray()
        return _information(np.stack([present, labels.counts - present], axis=1))
    bins = int(np.clip((len(X) / classes) ** 0.5 / 2, 2, _MAX_BINS))
    edges = np.quantile(X, np.arange(1, bins) / bins, axis=0)
    # A value at an edge has a level of its own, which keeps a common value apart from the rest.
    counts = [
        np.bincount(
            (np.searchsorted(cuts, column) + np.searchsorted(cuts, column, "right")) * classes
            + labels.codes,
            minlength=2 * bins * classes,
        )
        for column, cuts in zip(X.T, edges.T, strict=True)
    ]
    return _information(np.reshape(counts, (X.shape[1], -1, classes)).astype(np.float64))


def _similarity(distances: Array, metric: str) -> Array:
    if metric == "cosine":
        return np.maximum(1 - distances, _NEAR_ZERO)
    return 1 / np.maximum(distances, _NEAR_ZERO)


def _weighted(X: Matrix, weights: Array) -> Matrix:
    return sparse.csr_array(X @ sparse.diags_array(weights)) if sparse.issparse(X) else X * weights


class _CachedPairs:
    """Anchors and their candidates, with the sums that one feature's new weight changes."""

    def __init__(
        self, points: Matrix, metric: str, anchors: Array, count: int, n_jobs: int | None
    ) -> None:
        self.metric, self.anchors = metric, anchors[:, None]
        distances, self.others = others_nearest(
            Index(points, metric, n_jobs=n_jobs), points, anchors, count
        )
        self.squares = np.asarray((points * points).sum(axis=1)).ravel()
        self.sums = distances**2 if metric == "euclidean" else distances
        if metric == "cosine":
            self.sums = (1 - distances) * self._lengths(self.squares)

    def _lengths(self, squares: Array) -> Array:
        lengths = np.sqrt(np.maximum(squares, _NEAR_ZERO))
        return lengths[self.anchors] * lengths[self.others]

    def terms(self, column: Array) -> Array:
        here, there = column[self.anchors], column[self.others]
        return (
            here * there
            if self.metric == "cosine"
            else np.abs(here - there) ** (1 + (self.metric == "euclidean"))
        )

    def changed(self, column: Array, terms: Array, multiplier: float) -> tuple[Array, Array]:
        growth = multiplier ** (1 + (self.metric != "manhattan")) - 1
        return self.sums + growth * terms, self.squares + growth * column**2

    def similarities(self, sums: Array, squares: Array) -> Array:
        if self.metric == "cosine":
            return sums / self._lengths(squares)
        return _similarity(
            np.sqrt(np.maximum(sums, 0)) if self.metric == "euclidean" else sums, self.metric
        )


class _SimilarityVote:
    def __init__(self, metric: str) -> None:
        self.metric = metric

    def __call__(self, distances: Array) -> Array:
        return _similarity(distances, self.metric)


class WeightAdjustedKNNClassifier(ClassifierMixin, Estimator):
    """kNN with a learned weight for each feature, on dense or sparse rows.

    Weights start from each feature's mutual information with the class. The objective counts the
    rows, each left out in turn, whose own class holds at least ``share`` of the similarity of their
    neighbours. Each of the 100 most informative features in turn is multiplied by 0.2, 0.8, 1.5, 2
    or 4, whichever helps most, until none helps. Neighbours vote by similarity.

    Parameters
    ----------
    n_neighbors : int, default=5
    metric : {"auto", "cosine", "euclidean", "manhattan"}, default="auto"
        Similarity is the cosine, or 1 / distance. "auto" is cosine for sparse rows, else Euclidean.
    share : float, default=0.5
    max_iter : int, default=5
        The most passes over the features.
    random_state : int, default=0
        Chooses the 2000 rows of the objective, when there are more.
    n_jobs : int, optional

    Attributes
    ----------
    feature_weights_ : what each column is multiplied by

    Examples
    --------
    >>> import numpy as np
    >>> from nearkin import WeightAdjustedKNNClassifier
    >>> X = np.random.default_rng(0).random((300, 4))
    >>> int(WeightAdjustedKNNClassifier().fit(X, X[:, 2] > 0.5).feature_weights_.argmax())
    2
    """

    _parameter_constraints: ClassVar = {
        "n_neighbors": [Interval(Integral, 1, None, closed="left")],
        "metric": [StrOptions({"auto", "cosine", "euclidean", "manhattan"})],
        "share": [Interval(Real, 0, 1, closed="right")],
        "max_iter": [Interval(Integral, 0, None, closed="left")],
        "random_state": ["random_state"],
        "n_jobs": [Integral, None],
    }

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        metric: str = "auto",
        share: float = 0.5,
        max_iter: int = 5,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.share = share
        self.max_iter = max_iter
        self.random_state, self.n_jobs = random_state, n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        """Learn the weights, and index the weighted rows."""
        self._check_parameters()
        X, y = validated(self, X, y, accept_sparse="csr", dtype=np.float64)
        labels, is_sparse = Labels(label_columns(y)[0][:, 0]), sparse.issparse(X)
        self.metric_ = (
            self.metric if self.metric != "auto" else "cosine" if is_sparse else "euclidean"
        )
        information = mutual_information(X, labels)
        weights = (
            np.sqrt(information / information.max()) + _FLOOR
            if information.any()
            else np.ones(X.shape[1])
        )
        if not is_sparse:
            spreads = X.std(axis=0)
            weights = np.divide(
                weights, spreads, out=np.zeros_like(weights), where=np.ptp(X, axis=0) > 0
            )
        anchors = np.sort(check_random_state(self.random_state).permutation(len(y))[:_MAX_ANCHORS])
        features = np.argsort(-information, kind="stable")[:_MAX_ADJUSTED]
        self.n_iter_ = 0
        while self.n_iter_ < self.max_iter and len(y) > 1:
            self.n_iter_ += 1
            multipliers = self._adjust(_weighted(X, weights), labels.codes, anchors, features)
            weights[features] *= multipliers
            if (multipliers == 1).all():
                break
        self.feature_weights_, self.classes_ = weights, labels.classes
        options: dict[str, Any] = {
            "weights": _SimilarityVote(self.metric_),
            "metric": self.metric_,
            "n_jobs": self.n_jobs,
        }
        self.knn_ = KNeighborsClassifier(self.n_neighbors, **options).fit(_weighted(X, weights), y)
        return self

    def _adjust(self, points: Matrix, codes: Array, anchors: Array, features: Array) -> Array:
        """One search, then a pass over the features on its cached candidates."""
        count = min(self.n_neighbors + _SPARE_CANDIDATES, len(codes) - 1)
        pairs = _CachedPairs(points, self.metric_, anchors, count, self.n_jobs)
        k = min(self.n_neighbors, count)
        is_ally = (codes[pairs.others] == codes[pairs.anchors]).astype(np.uint8)
        workers = threads.thread_count(self.n_jobs, 100 * is_ally.size)

        def objective(state: tuple[Array, Array]) -> int:
            scratch = np.empty(k + 1, np.int64)
            return count_supported(
                pairs.similarities(*state), is_ally, count, k, float(self.share), scratch
            )

        columns = points[:, features].tocsc() if sparse.issparse(points) else points[:, features]
        multipliers, best = np.ones(len(features)), objective((pairs.sums, pairs.squares))
        for position in range(len(features)):
            column = (
                columns[:, [position]].toarray()[:, 0]
                if sparse.issparse(points)
                else columns[:, position]
            )
            terms = pairs.terms(column)
            states = [pairs.changed(column, terms, multiplier) for multiplier in _MULTIPLIERS]
            scores = threads.map_threads(objective, states, workers)
            # Some trial always gains a row or two by luck.
            if max(scores) > best + 0.4 * (len(anchors) - best) ** 0.5:
                chosen = int(np.argmax(scores))
                best, multipliers[position] = scores[chosen], _MULTIPLIERS[chosen]
                pairs.sums, pairs.squares = states[chosen]
        return multipliers

    def _points(self, X: Any) -> Matrix:
        check_is_fitted(self)
        return _weighted(
            validated(self, X, accept_sparse="csr", reset=False), self.feature_weights_
        )

    def predict(self, X: Any) -> Array:
        """Each row's class."""
        points = self._points(X)
        return self.knn_.predict(points)

    def predict_proba(self, X: Any) -> Array:
        """Each class's share of the similarity, in the order of ``classes_``."""
        points = self._points(X)
        return self.knn_.predict_proba(points)
