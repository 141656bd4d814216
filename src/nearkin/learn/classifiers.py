"""Classification by the k nearest rows, or by those within a radius."""

import copy
import warnings
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin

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
from nearkin.learn.targets import Labels, label_columns
from nearkin.sklearn_internals import StrOptions

VOTE_CONSTRAINTS = {
    **vote.WEIGHTS_CONSTRAINT,
    "class_weight": [dict, list, StrOptions({"balanced"}), None],
    "ties": [StrOptions({"lowest", "nearest"})],
}


class ClassifierBase(ClassifierMixin, NeighborsBase):
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        """Index the rows of ``X``, and keep their labels: a column of them, or one per output."""
        self._check_parameters()
        return self._fit_valid(*self._validated(X, y, reset=True))

    def _fit_valid(self, X: Any, y: Any, classes: Any = None) -> Self:
        # A failure must not leave old rows with new labels.
        self.__dict__.pop("n_samples_fit_", None)
        columns, self.outputs_2d_ = label_columns(y)
        self._labels = [Labels(column) for column in columns.T]
        self._declare(classes)
        self._fit_rows(X)
        return self

    def _declare(self, classes: Any) -> None:
        if classes is not None:
            for labels, declared in zip(
                self._labels, classes if self.outputs_2d_ else [classes], strict=True
            ):
                labels.check_like(np.asarray(declared))
                labels.include(np.asarray(declared))
        self._describe_classes()

    def _describe_classes(self) -> None:
        classes = [labels.classes for labels in self._labels]
        self.classes_: Any = classes if self.outputs_2d_ else classes[0]

    def _per_output(self, results: list[Array]) -> Any:
        return results if self.outputs_2d_ else results[0]

    def _stacked(self, predictions: list[Array]) -> Array:
        return np.column_stack(predictions) if self.outputs_2d_ else predictions[0]


class KNeighborsVoter(ClassifierBase, KNeighborsMixin):
    """The predictions of every classifier that asks the k nearest rows."""

    weights: vote.Weights
    class_weight: Any = None
    ties = "lowest"

    def _describe_classes(self) -> None:
        super()._describe_classes()
        given = self.class_weight
        each = given if isinstance(given, list) else [given] * len(self._labels)
        if len(each) != len(self._labels):
            raise ValueError(
                f"class_weight has {len(each)} entries for {len(self._labels)} outputs"
            )
        self._class_weights = [
            labels.weights(one) for labels, one in zip(self._labels, each, strict=True)
        ]

    def _elect(self, ballots: Ballots, scores: bool) -> list[vote.Election]:
        return [
            vote.elect(ballots, labels.codes, weights, self.ties, scores)
            for labels, weights in zip(self._labels, self._class_weights, strict=True)
        ]

    def predict(self, X: Any) -> Array:
        """Each query's class. ``None`` predicts each fitted row from the others."""
        elections = self._elect(self._ballots(X), scores=False)
        pairs = zip(self._labels, elections, strict=True)
        return self._stacked([labels.classes[election.winners] for labels, election in pairs])

    def predict_proba(self, X: Any) -> Any:
        """Each class's share of the vote, ordered as ``classes_``; a list for several outputs."""
        elections = self._elect(self._ballots(X), scores=True)
        return self._per_output([vote.probabilities(election.scores) for election in elections])


class KNeighborsClassifier(KNeighborsVoter):
    """A vote of the k nearest rows, as a drop-in for ``sklearn.neighbors.KNeighborsClassifier``.

    Parameters
    ----------
    n_neighbors : int, default=5
    weights : {"uniform", "distance", "inverse_square", "gaussian"} or callable, default="uniform"
        1, 1/d, 1/d², or exp(−d² / 2h²) with h the query's k-th distance. Under the inverse
        weights, rows at distance 0 alone vote. A callable maps an array of distances to weights.
    algorithm, leaf_size, p, metric, metric_params, n_jobs
        As in ``NearestNeighbors``.
    class_weight : dict, "balanced" or a list of them (one per output), optional
        Multiplies the votes for each class. "balanced" divides them by the class's size.
    ties : {"lowest", "nearest"}, default="lowest"
        A tied vote goes to the first class in ``classes_``, or to the nearest row's.

    Examples
    --------
    >>> from nearkin import KNeighborsClassifier
    >>> KNeighborsClassifier(3).fit([[0], [1], [2], [9]], ["a", "a", "b", "b"]).predict([[1.2]])
    array(['a'], dtype='<U1')
    """

    _parameter_constraints: ClassVar = {**SEARCH_CONSTRAINTS, **K_CONSTRAINT, **VOTE_CONSTRAINTS}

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
        class_weight: Any = None,
        ties: str = "lowest",
    ) -> None:
        self.n_neighbors, self.weights = n_neighbors, weights
        self.class_weight, self.ties = class_weight, ties
        self._set_search(algorithm, leaf_size, metric, p, metric_params, n_jobs)

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Add rows, with the same result as fitting them all at once.

        New classes may come at any time; ``classes`` only declares some before their rows do.
        """
        if "n_samples_fit_" not in vars(self):
            self._check_parameters()
            X, y = self._validated(X, y, reset=True)
            return self._fit_valid(X, y, classes)
        X, y = self._validated(X, y)
        columns = label_columns(y)[0].T
        if len(columns) != len(self._labels):
            raise ValueError(f"y has {len(columns)} outputs, but had {len(self._labels)} before")
        for labels, column in zip(self._labels, columns, strict=True):
            labels.check_like(column)
        with self._adding_rows(X) as grown:
            grown._labels = list(map(copy.copy, self._labels))
            for labels, column in zip(grown._labels, columns, strict=True):
                labels.append(column)
            grown._declare(classes)
        return self


class RadiusNeighborsClassifier(ClassifierBase, RadiusNeighborsMixin):
    """A vote of the rows within a radius, as ``sklearn.neighbors.RadiusNeighborsClassifier``.

    Parameters
    ----------
    radius : float, default=1.0
    weights : {"uniform", "distance", "inverse_square"} or callable, default="uniform"
    outlier_label : a label, one per output, or "most_frequent", optional
        The answer for a query with no neighbours. Without one, such a query is an error.
    algorithm, leaf_size, p, metric, metric_params, n_jobs
        As in ``NearestNeighbors``.

    Examples
    --------
    >>> from nearkin import RadiusNeighborsClassifier
    >>> model = RadiusNeighborsClassifier(1.0, outlier_label=-1).fit([[0], [5]], [3, 4])
    >>> model.predict([[0.5], [2.5]])
    array([ 3, -1])
    """

    _parameter_constraints: ClassVar = {
        **SEARCH_CONSTRAINTS,
        **RADIUS_CONSTRAINT,
        **vote.RADIUS_WEIGHTS_CONSTRAINT,
        "outlier_label": [Integral, str, "array-like", None],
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
        outlier_label: Any = None,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.radius, self.weights, self.outlier_label = radius, weights, outlier_label
        self._set_search(algorithm, leaf_size, metric, p, metric_params, n_jobs)

    def _describe_classes(self) -> None:
        super()._describe_classes()
        given = self.outlier_label
        self.outlier_label_: Any = None
        if isinstance(given, str) and given == "most_frequent":
            self.outlier_label_ = [
                labels.classes[labels.counts.argmax()] for labels in self._labels
            ]
        elif given is not None:
            self.outlier_label_ = self._outlier_labels(given)

    def _outlier_labels(self, given: Any) -> Any:
        def is_many(value: Any) -> bool:
            return hasattr(value, "__len__") and not isinstance(value, str)

        each = given if is_many(given) else [given] * len(self._labels)
        if len(each) != len(self._labels):
            raise ValueError(
                f"The length of outlier_label: {given} is inconsistent with the output "
                f"length: {len(self._labels)}"
            )
        for labels, label in zip(self._labels, each, strict=True):
            classes = labels.classes
            if is_many(label):
                raise TypeError(
                    f"The outlier_label of classes {classes} is supposed to be "
                    f"a scalar, got {label}."
                )
            both_text = classes.dtype.kind == "U" and isinstance(label, str)
            if not both_text and np.append(classes, label).dtype != classes.dtype:
                raise TypeError(
                    f"The dtype of outlier_label {label} is inconsistent with classes "
                    f"{classes} in y."
                )
        return each

    def _elect(self, X: Any, scores: bool) -> list[vote.Election]:
        ballots = vote.radius_ballots(self._neighborhoods(X), self.weights)
        outliers = np.flatnonzero(np.diff(ballots.offsets) == 0)
        if len(outliers) and self.outlier_label_ is None:
            raise ValueError(
                f"No neighbors found for test samples {outliers!r}, you can "
                "try using larger radius, "
                "giving a label for outliers, or considering removing them from your dataset."
            )
        elections = [
            vote.elect(ballots, labels.codes, labels.weights(None), scores=scores)
            for labels in self._labels
        ]
        for output, labels in enumerate(self._labels if len(outliers) else ()):
            is_label = labels.classes == self.outlier_label_[output]
            if not is_label.any():
                warnings.warn(
                    f"Outlier label {self.outlier_label_[output]} is not in training classes. All "
                    "class probabilities of outliers will be assigned with 0.",
                    stacklevel=3,
                )
            elif scores:
                elections[output].scores[outliers] = is_label
        return elections

    def predict(self, X: Any) -> Array:
        """Each query's class. ``None`` predicts each fitted row from the others."""
        predictions = []
        for output, election in enumerate(self._elect(X, scores=False)):
            classes = self._labels[output].classes
            if self.outlier_label_ is not None:
                classes = np.append(classes, self.outlier_label_[output])  # as code -1
            predictions.append(classes[election.winners])
        return self._stacked(predictions)

    def predict_proba(self, X: Any) -> Any:
        """Each class's share of the vote, ordered as ``classes_``; a list for several outputs."""
        elections = self._elect(X, scores=True)
        return self._per_output([vote.probabilities(election.scores) for election in elections])
