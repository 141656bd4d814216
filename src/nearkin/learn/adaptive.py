"""A k for each class, in proportion to its size (Li, Yu and Lu, 2003)."""

from numbers import Integral
from typing import Any, ClassVar

import numpy as np

from nearkin.kernels.learn.votes import Ballots
from nearkin.learn import vote
from nearkin.learn.base import SEARCH_CONSTRAINTS
from nearkin.learn.classifiers import KNeighborsVoter
from nearkin.sklearn_internals import Interval


class AdaptiveKNNClassifier(KNeighborsVoter):
    """kNN in which a small class need only win among the few nearest rows.

    Class c looks at its k_c = ceil(k × N_c / max N) nearest rows, and scores its share of their
    weight. The largest score wins. One search serves all classes.

    Parameters
    ----------
    n_neighbors : int, default=5
        The largest class's k.
    min_neighbors : int, default=1
        A floor on k_c. A class whose k_c is 1 wins whenever it owns the nearest row.
    weights, algorithm, leaf_size, p, metric, metric_params, n_jobs
        As in ``KNeighborsClassifier``.

    Attributes
    ----------
    class_neighbors_ : each class's k, in the order of ``classes_``

    Examples
    --------
    >>> from nearkin import AdaptiveKNNClassifier
    >>> X, y = [[0], [1], [2], [3], [4], [6]], [0, 0, 0, 0, 0, 1]
    >>> AdaptiveKNNClassifier(5).fit(X, y).predict([[5.5]])
    array([1])
    """

    _parameter_constraints: ClassVar = {
        **SEARCH_CONSTRAINTS,
        **vote.WEIGHTS_CONSTRAINT,
        "n_neighbors": [Interval(Integral, 1, None, closed="left")],
        "min_neighbors": [Interval(Integral, 1, None, closed="left")],
    }

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        min_neighbors: int = 1,
        weights: vote.Weights = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors, self.min_neighbors, self.weights = n_neighbors, min_neighbors, weights
        self._set_search(algorithm, leaf_size, metric, p, metric_params, n_jobs)

    def _class_ks(self, k: int) -> list[Any]:
        shares = (-(-k * labels.counts // labels.counts.max()) for labels in self._labels)
        return [np.maximum(ks, min(self.min_neighbors, k)) for ks in shares]

    def _describe_classes(self) -> None:
        super()._describe_classes()
        self.class_neighbors_ = self._per_output(self._class_ks(self.n_neighbors))

    def _elect(self, ballots: Ballots, scores: bool) -> list[vote.Election]:
        elections = []
        for labels, ks in zip(self._labels, self._class_ks(ballots.k), strict=True):
            shares = np.empty((vote.count(ballots), len(ks)))
            for k in np.unique(ks).tolist():
                tally = vote.elect(
                    ballots._replace(k=k), labels.codes, labels.weights(None), scores=True
                )
                shares[:, ks == k] = vote.probabilities(tally.scores)[:, ks == k]
            elections.append(vote.Election(shares.argmax(axis=1), shares))
        return elections
