"""Dropping the columns that do not help a leave-one-out vote."""

from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from nearkin.arrays import Array
from nearkin.estimating import Estimator, validated
from nearkin.kernels.learn.gradient import Targets
from nearkin.learn.auto.judging import Judge
from nearkin.learn.auto.scaling import SCALES, Scaling
from nearkin.learn.auto.ties import TiedIndex
from nearkin.learn.metric_learning import MetricLearner
from nearkin.learn.targets import Labels, label_columns
from nearkin.sklearn_internals import Interval, StrOptions

_MAX_ROWS, _MAX_ANCHORS = 20_000, 2500
_MAX_TRIED_SINGLY = 40
_RENT = 0.35  # what a column must earn, in standard errors of the loss


class NeighborsFeatureSelector(SelectorMixin, Estimator):
    """Keep the columns that help a leave-one-out kNN vote by more than chance would.

    Columns are ranked by learned weights. The best leading set is taken, and then each of its
    columns in turn is dropped if it does not earn its place. A vote's loss counts mistakes and,
    to see near misses too, the Brier score.

    Parameters
    ----------
    n_neighbors : int, default=10
    scale : {"none", "minmax", "zscore", "log", "arctan", "quantile"}, default="zscore"
        Used only to judge the columns; ``transform`` returns them unchanged.
    metric : {"euclidean", "manhattan"}, default="euclidean"
    random_state : int, default=0
    n_jobs : int, optional

    Attributes
    ----------
    support_ : whether each column is kept
    feature_weights_ : the learned weights

    Examples
    --------
    >>> import numpy as np
    >>> from nearkin import NeighborsFeatureSelector
    >>> X = np.random.default_rng(0).random((300, 4))
    >>> NeighborsFeatureSelector().fit(X, X[:, 1] > X[:, 2]).get_support()
    array([False,  True,  True, False])
    """

    _parameter_constraints: ClassVar = {
        "n_neighbors": [Interval(Integral, 1, None, closed="left")],
        "scale": [StrOptions(set(SCALES))],
        "metric": [StrOptions({"euclidean", "manhattan"})],
        "random_state": ["random_state"],
        "n_jobs": [Integral, None],
    }

    def __init__(
        self,
        n_neighbors: int = 10,
        *,
        scale: str = "zscore",
        metric: str = "euclidean",
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors, self.scale, self.metric = n_neighbors, scale, metric
        self.random_state, self.n_jobs = random_state, n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _get_support_mask(self) -> Array:
        check_is_fitted(self)
        return self.support_

    def fit(self, X: Any, y: Any) -> Self:
        """Choose the columns, for the class labels ``y``."""
        self._check_parameters()
        X, y = validated(self, X, y, dtype=np.float64, ensure_min_samples=2)
        random = check_random_state(self.random_state)
        rows = random.permutation(len(X))[:_MAX_ROWS]
        labels = Labels(label_columns(y)[0][rows, 0])
        points = Scaling.fit(self.scale, X[rows])(X[rows])
        spreads = points.std(axis=0)
        targets = Targets(labels.codes.astype(np.float64), True, np.ones(len(rows)))
        even = (points - points.mean(axis=0)) / np.where(spreads > 0, spreads, 1)
        learner = MetricLearner(even, targets, random.randint(2**31 - 1), self.n_jobs)
        learned = learner.learn("manhattan", np.arange(len(rows)), False, effort=2)
        self.feature_weights_ = learned * (spreads > 0)
        anchors = np.arange(min(len(rows), _MAX_ANCHORS))
        judge = Judge(labels.codes, labels.weights(None), anchors, np.ones(len(anchors)))
        kept = self._choose(
            points, judge, np.argsort(-self.feature_weights_, kind="stable").tolist()
        )
        self.support_ = np.isin(np.arange(X.shape[1]), kept)
        return self

    def _choose(self, points: Array, judge: Judge, ranking: list[int]) -> list[int]:
        def losses(columns: list[int]) -> Array:
            chosen, k = points[:, sorted(columns)], min(self.n_neighbors, len(points) - 1)
            index = TiedIndex(chosen, judge.targets, self.metric, self.n_jobs)
            found = index.rings(chosen[judge.anchors], k, judge.anchors)
            return judge.row_losses(found, found.ballots("distance"))

        sizes = np.unique(np.geomspace(1, len(ranking), _MAX_TRIED_SINGLY).round().astype(int))
        by_size = [losses(ranking[:size]) for size in sizes]
        rent = _RENT * min(by_size, key=np.sum).std() * len(judge.anchors) ** 0.5
        best = int(
            np.argmin([loss.sum() + rent * size for loss, size in zip(by_size, sizes, strict=True)])
        )
        kept, total = ranking[: sizes[best]], by_size[best].sum()
        for column in kept[: -_MAX_TRIED_SINGLY - 1 : -1]:
            fewer = [other for other in kept if other != column]
            if fewer and (without := losses(fewer).sum()) <= total + rent:
                kept, total = fewer, without
        return kept
