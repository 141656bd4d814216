"""The vote of the Auto estimators, from rings of equally near rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from nearkin.arrays import Array
from nearkin.kernels.learn.votes import Ballots
from nearkin.learn import vote
from nearkin.learn.auto.adjusting import Blend, Sharpening
from nearkin.learn.auto.ties import Rings
from nearkin.learn.targets import Labels


class Outcome(NamedTuple):
    predictions: Array
    probabilities: Array | None  # for classes, whatever their weights in the decision


@dataclass(frozen=True)
class Voters:
    """What the training rows vote for."""

    targets: Array  # class codes, or amounts
    classes: Array | None = None
    class_weights: Array | None = None
    blend: Blend | None = None
    sharpening: Sharpening | None = None

    @classmethod
    def of_classes(cls, y: Array, class_weight: Any) -> Voters:
        labels = Labels(y)
        return cls(labels.codes, labels.classes, labels.weights(class_weight))

    def outcome(self, rings: Rings, ballots: Ballots, trends: Array | None = None) -> Outcome:
        """``trends`` are the queries', if the neighbours are adjusted."""
        plain = self._plain(rings, ballots)
        means = plain.predictions[:, None] if plain.probabilities is None else plain.probabilities
        if self.blend and trends is not None and rings.trends is not None:
            return self.decided(
                self.blend(means, trends, vote.average(ballots, rings.trends)), trends
            )
        return (
            plain._replace(probabilities=self.sharpening(means, None)) if self.sharpening else plain
        )

    def decided(self, estimates: Array, trends: Array) -> Outcome:
        if self.classes is None or self.sharpening is None:
            return Outcome(estimates[:, 0].clip(*self._range), None)
        probabilities = self.sharpening(estimates, trends)
        return Outcome(
            self.classes[(probabilities * self.class_weights).argmax(axis=1)], probabilities
        )

    @cached_property
    def _range(self) -> tuple[float, float]:
        """No adjustment takes an amount past those that were seen, as to a negative price."""
        return self.targets.min(), self.targets.max()

    def _plain(self, rings: Rings, ballots: Ballots) -> Outcome:
        if self.classes is None or self.class_weights is None:
            return Outcome(vote.average(ballots, rings.votes.shares[:, None])[:, 0], None)
        winners, scores = vote.elect_mixed(ballots, rings.votes, self.class_weights)
        if np.ptp(self.class_weights):
            scores = vote.elect_mixed(ballots, rings.votes, np.ones(len(self.classes))).scores
        return Outcome(self.classes[winners], vote.probabilities(scores))

    def spreads(self, rings: Rings, ballots: Ballots) -> Array:
        """How far the neighbours' amounts are from their mean, on average."""
        amounts = rings.votes.shares[rings.numbers]
        if self.blend and rings.trends is not None:
            amounts = amounts - self.blend.strength * rings.trends[rings.numbers, 0]
        weights = vote.shares(ballots)
        return (weights * abs(amounts - (weights * amounts).sum(axis=1, keepdims=True))).sum(axis=1)

    def shares(self, rings: Rings, ballots: Ballots) -> Array:
        """The share of the vote that each place's own row has, with the rest of its ring apart."""
        weights = ballots.weights if len(ballots.weights) else np.ones(rings.rows.shape)
        held = np.bincount(rings.numbers.ravel(), minlength=len(rings.sizes))
        # Equal queries have the same rings.
        askers = np.bincount(rings.numbers[:, -1], minlength=len(rings.sizes))[
            rings.numbers[:, -1:]
        ]
        own = weights * held[rings.numbers] / (askers * rings.sizes[rings.numbers])
        if self.class_weights is None or self.blend:
            return (
                own / weights.sum(axis=1, keepdims=True) * (self.blend.share if self.blend else 1)
            )
        scores = vote.elect_mixed(ballots, rings.votes, self.class_weights).scores
        return (
            own * self.class_weights[self.targets[rings.rows]] / scores.sum(axis=1, keepdims=True)
        )


class _Answered(BaseEstimator):
    """Shows a scikit-learn scorer the answers that leave-one-out gave for these queries."""

    def __init__(self, queries: Any, outcome: Outcome, classes: Array | None) -> None:
        self.queries, self.outcome, self.classes = queries, outcome, classes
        self.classes_ = classes

    def _outcome(self, X: Any) -> Outcome:
        if X.shape != self.queries.shape or (self.queries != X).sum():
            raise ValueError(
                "in leave-one-out, a scorer must predict all of the X that it is given"
            )
        return self.outcome

    def predict(self, X: Any) -> Array:
        return self._outcome(X).predictions


class _AnsweredAmounts(RegressorMixin, _Answered):
    pass


class _AnsweredClasses(ClassifierMixin, _Answered):
    def predict_proba(self, X: Any) -> Array | None:
        return self._outcome(X).probabilities


def answered(queries: Any, outcome: Outcome, classes: Array | None) -> BaseEstimator:
    """A fitted estimator for a scorer, which predicts this outcome for these queries."""
    return (_AnsweredAmounts if classes is None else _AnsweredClasses)(queries, outcome, classes)
