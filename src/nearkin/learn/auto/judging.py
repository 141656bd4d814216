"""How good a set of leave-one-out neighbours is, for each way of voting."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array
from nearkin.kernels.learn.votes import Ballots
from nearkin.learn import vote
from nearkin.learn.auto.ties import Rings


class Vote(NamedTuple):
    weights: vote.Weights
    k: int


@dataclass(frozen=True)
class Judge:
    """Losses on the anchor rows. Lower is better."""

    targets: Array  # of all rows: class codes, or amounts
    class_weights: Array | None  # None for regression
    anchors: Array
    importance: Array  # of each anchor; sums to 1
    is_absolute: bool = False

    def row_losses(self, found: Rings, ballots: Ballots) -> Array:
        truth = self.targets[self.anchors]
        if self.class_weights is None:
            errors = vote.average(ballots, found.votes.shares[:, None])[:, 0] - truth
            return np.abs(errors) if self.is_absolute else errors**2
        # Mistakes alone are too few to compare by. The Brier score sees near misses too.
        winners, scores = vote.elect_mixed(ballots, found.votes, self.class_weights)
        totals = np.einsum("ij->i", scores)
        own = scores[np.arange(len(truth)), truth] / totals
        brier = 1 - 2 * own + np.einsum("ij,ij->i", scores, scores) / totals**2
        return (winners != truth) + brier

    def natural_importance(self) -> Array:
        """As if no class weighed more than another."""
        if self.class_weights is None:
            return self.importance
        natural = self.importance / self.class_weights[self.targets[self.anchors]]
        return natural / natural.sum()

    def truths(self) -> Array:
        """The anchors' amounts as a column, or a flag for each class."""
        own = self.targets[self.anchors][:, None]
        return (
            own if self.class_weights is None else 1.0 * (own == np.arange(len(self.class_weights)))
        )

    def means(self, found: Rings, ballots: Ballots) -> Array:
        """The neighbours' mean of the same."""
        if self.class_weights is None:
            return vote.average(ballots, found.votes.shares[:, None])
        alike = np.ones(len(self.class_weights))
        return vote.probabilities(vote.elect_mixed(ballots, found.votes, alike).scores)

    def loss_of(self, estimates: Array) -> float:
        """On the scale of ``losses``, for estimates of the ``truths``."""
        if self.class_weights is None:
            errors = (estimates.clip(self.targets.min(), self.targets.max()) - self.truths())[:, 0]
            return float(
                ((np.abs(errors) if self.is_absolute else errors**2) * self.importance).sum()
            )
        scores = vote.probabilities(estimates.clip(1e-9, 1) * self.class_weights)
        is_wrong = scores.argmax(axis=1) != self.targets[self.anchors]
        return float(
            ((is_wrong + ((scores - self.truths()) ** 2).sum(axis=1)) * self.importance).sum()
        )

    def losses(self, found: Rings, votes: list[Vote]) -> Array:
        by_k = {
            weights: vote.ballots_by_k(found.distances, found.numbers, weights)
            for weights in {v.weights for v in votes}
        }
        return np.array(
            [
                (self.row_losses(found, by_k[weights](k)) * self.importance).sum()
                for weights, k in votes
            ]
        )


def smoothed(losses: Array, votes: list[Vote]) -> Array:
    """Each loss blended with those of the next smaller and larger k, against lucky picks."""
    result = losses.copy()
    for weights in {v.weights for v in votes}:
        run = [index for index, v in enumerate(votes) if v.weights == weights]
        padded = np.pad(losses[run], 1, mode="edge")
        result[run] = 0.6 * padded[1:-1] + 0.2 * (padded[:-2] + padded[2:])
    return result
