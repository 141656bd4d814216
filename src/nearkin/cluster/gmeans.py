"""G-means (Hamerly and Elkan, 2003): split clusters until each looks Gaussian."""

from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import log_ndtr
from sklearn.utils import check_random_state

from nearkin.arrays import Array
from nearkin.cluster import lloyd
from nearkin.cluster.kmeans import CentreModel
from nearkin.sklearn_internals import Interval

_MIN_ROWS = 8


def anderson_darling(values: Array) -> float:
    """A² (1 + 4/n − 25/n²), against a normal distribution with the values' mean and variance."""
    count, scores = len(values), np.sort((values - values.mean()) / values.std(ddof=1))
    terms = (2 * np.arange(count) + 1) * (log_ndtr(scores) + log_ndtr(-scores[::-1]))
    return float((-count - terms.mean()) * (1 + 4 / count - 25 / count**2))


class GMeans(CentreModel):
    """k-means that finds the number of clusters by itself.

    Each cluster is split in two, and its rows are projected on the line between the halves. The
    split stays if the projection fails an Anderson-Darling test of normality. Only the worst half
    of the failing clusters is split in a round, since a refit often cures the others.

    Parameters
    ----------
    max_clusters : int, default=100
    critical_value : float, default=1.8692
        Of the statistic: a significance of 0.0001.
    random_state : int, default=0
    n_jobs : int, optional

    Attributes
    ----------
    n_clusters_, cluster_centers_, labels_, inertia_

    Examples
    --------
    >>> import numpy as np
    >>> from nearkin import GMeans
    >>> centres = np.repeat([[0], [9], [20]], 200, axis=0)
    >>> X = centres + np.random.default_rng(0).normal(size=(600, 2))
    >>> GMeans().fit(X).n_clusters_
    3
    """

    _parameter_constraints: ClassVar = {
        "max_clusters": [Interval(Integral, 1, None, closed="left")],
        "critical_value": [Interval(Real, 0, None, closed="neither")],
        "random_state": ["random_state"],
        "n_jobs": [Integral, None],
    }

    def __init__(
        self,
        max_clusters: int = 100,
        *,
        critical_value: float = 1.8692,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.max_clusters, self.critical_value = max_clusters, critical_value
        self.random_state, self.n_jobs = random_state, n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        return tags

    def _split(self, rows: Array, random: np.random.RandomState) -> tuple[float, Array]:
        """How far from normal a cluster is, and its two halves' centres."""
        if len(rows) < _MIN_ROWS or not np.ptp(rows, axis=0).any():
            return 0.0, rows[:0]
        data = lloyd.prepare(rows, self.n_jobs)
        halves, labels, _, _ = lloyd.best_of(data, 2, 2, random, lloyd.tolerance(data))
        line, centred = halves[0] - halves[1], rows - rows.mean(axis=0, dtype=np.float64)
        # A row pulls its own half's centre towards itself. In many columns that alone would make
        # any cluster look like two, so each row is projected on the line that the others draw.
        others = np.maximum(np.bincount(labels, minlength=2)[labels] - 1, 1)
        pulls = np.einsum("ij,ij->i", centred, rows - halves[labels]) / others
        projection = np.einsum("ij,j->i", centred, line) - np.where(labels, -pulls, pulls)
        return (anderson_darling(projection) if projection.std() > 0 else 0.0), halves

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the clusters, and how many there are."""
        self._check_parameters()
        X, random = self._rows(X, reset=True), check_random_state(self.random_state)
        data, weights = lloyd.prepare(X, self.n_jobs), np.ones(len(X))
        centres = X.mean(axis=0, dtype=np.float64)[None]
        tolerance = lloyd.tolerance(data)
        while True:
            result = lloyd.lloyd(data, centres, weights, 300, tolerance, X.dtype.type)
            splits = [
                self._split(X[result.labels == cluster], random) for cluster in range(len(centres))
            ]
            statistics = np.array([statistic for statistic, _ in splits])
            count = min(
                -(-(statistics > self.critical_value).sum() // 2), self.max_clusters - len(centres)
            )
            if not count:
                self.n_clusters_ = len(centres)
                return self._keep(result, X.dtype)
            worst = np.argsort(-statistics, kind="stable")[:count]
            centres = np.concatenate(
                [np.delete(result.centres, worst, axis=0), *(splits[c][1] for c in worst)]
            )
