"""Feature weights, or a linear map, learned by gradient descent on a soft leave-one-out vote.

This is neighbourhood components analysis (Goldberger and others, 2004) with two changes: each row
looks only at its nearest candidates, found again every few steps, and the vote has no fixed scale.
"""

from dataclasses import dataclass

import numpy as np

from nearkin.arrays import Array, Matrix
from nearkin.kernels.learn.gradient import GRADIENT_LANES, Candidates, Targets, soft_vote_gradient
from nearkin.kernels.learn.projection import apply_map
from nearkin.learn.folds import apart, fewest_others
from nearkin.search.collectors import without_own
from nearkin.search.index import Index

_CANDIDATES = 32
_ROUNDS, _STEPS_PER_ROUND = 4, 3  # candidates go stale quickly, so the rounds are short
_MIN_ANCHORS, _MAX_ANCHORS = 500, 1500
_WEIGHT_RATE, _MIXING_RATE, _SHARPNESS_RATE = 0.3, 0.025, 0.3
# Pulls towards equal weights and no mixing. Gradients are totals over the rows, so these fade as
# the data grows.
_WEIGHT_PENALTY, _MIXING_PENALTY = 1.0, 80.0
_FIRST_SHARPNESS, _MAX_SHARPNESS = 4.0, 40.0
_LARGEST_VALUE = 1e6  # in standard deviations; keeps float32 sums finite


def others_nearest(index: Index, points: Matrix, anchors: Array, k: int) -> tuple[Array, Array]:
    """The k nearest rows to some of an index's own rows, each without itself."""
    distances, rows = index.query(points[anchors], k + 1)
    distances, rows = without_own(rows, anchors, distances, rows)
    return distances, rows


def mapped(points: Array, projection: Array) -> Array:
    """Points times a weight per column, or times a matrix."""
    if len(projection) != points.shape[1]:
        raise ValueError(f"a projection of {len(projection)} columns cannot map {points.shape[1]}")
    if projection.ndim == 1:
        return points * projection.astype(points.dtype)
    result = np.zeros((len(points), projection.shape[1]), points.dtype)
    matrix = np.ascontiguousarray(projection, points.dtype)
    apply_map(np.ascontiguousarray(points), points.shape[1], matrix, result)
    return result


class _Adam:
    def __init__(self, values: Array, rate: float) -> None:
        self.values, self._rate = values, rate
        self._mean, self._square, self._steps = np.zeros_like(values), 0.0, 0

    def step(self, gradient: Array, pace: float) -> None:
        self._steps += 1
        self._mean += 0.3 * (gradient - self._mean)
        self._square += 0.1 * (gradient * gradient - self._square)
        # Part of each step size is shared, so that what has only noise for a gradient moves less.
        size = (
            np.sqrt(0.5 * (self._square + np.mean(self._square)) / (1 - 0.9**self._steps)) + 1e-12
        )
        self.values -= pace * self._rate * self._mean / (1 - 0.7**self._steps) / size


class _Projection:
    """diag(weights) × (identity + mixing), on rows padded to whole vectors."""

    def __init__(self, width: int, size: int, is_full: bool) -> None:
        self._is_full, self._is_real = is_full, np.arange(size) < width
        self._logs = _Adam(np.zeros(size), _WEIGHT_RATE / (1 + is_full))
        self._mixing = _Adam(np.zeros((size, size) if is_full else 0), _MIXING_RATE)
        self._update()

    def _update(self) -> None:
        logs = self._logs.values
        self._weights = np.exp(logs - logs[self._is_real].max()) * self._is_real
        self.values = self._weights
        if self._is_full:
            self.values = self._weights[:, None] * (np.eye(len(logs)) + self._mixing.values)

    def step(self, gradient: Array, pace: float) -> None:
        logs, stretch = self._logs.values, gradient * self.values
        if self._is_full:
            stretch = stretch.sum(axis=1)
            self._mixing.step(
                gradient * self._weights[:, None] + _MIXING_PENALTY * self._mixing.values, pace
            )
        self._logs.step(
            stretch + _WEIGHT_PENALTY * (logs - logs[self._is_real].mean()) * self._is_real, pace
        )
        self._update()


@dataclass(frozen=True)
class MetricLearner:
    """Rows of about unit spread, and what their neighbours should agree on."""

    points: Array
    targets: Targets
    seed: int
    n_jobs: int | None = None
    folds: Array | None = None  # rows of one fold are never each other's candidates

    def _anchors(self, trained: Array, rng: np.random.Generator) -> Array:
        votes = self.targets.votes[trained]
        most = min(max(len(trained) // 4, _MIN_ANCHORS), _MAX_ANCHORS)
        if len(trained) <= most and not np.ptp(votes):
            return trained
        return rng.choice(trained, min(len(trained), most), p=votes / votes.sum())

    def _neighbors(self, points: Array, metric: str, anchors: Array) -> Array:
        if self.folds is None:
            index = Index(points, metric, n_jobs=self.n_jobs)
            return others_nearest(index, points, anchors, min(_CANDIDATES, len(points) - 1))[1]
        neighbors = np.empty((len(anchors), min(_CANDIDATES, fewest_others(self.folds))), np.int64)
        for some, others in apart(self.folds, anchors):
            index = Index(points[others], metric, n_jobs=self.n_jobs)
            neighbors[some] = others[index.query(points[anchors[some]], neighbors.shape[1])[1]]
        return neighbors

    def _candidates(self, points: Array, metric: str, anchors: Array) -> tuple[Array, Candidates]:
        """The rows that take part in a round, and the candidates numbered among those."""
        neighbors = self._neighbors(points, metric, anchors)
        is_used = np.zeros(len(points), bool)
        is_used[anchors] = is_used[neighbors] = True
        place = np.cumsum(is_used) - 1
        return np.flatnonzero(is_used), Candidates(place[anchors], place[neighbors])

    def learn(self, metric: str, trained: Array, is_full: bool, effort: int = 1) -> Array:
        """Weights, or if ``is_full`` a matrix, that predict the ``trained`` rows well."""
        rng, (count, width) = np.random.default_rng(self.seed), self.points.shape
        size = -(-width // GRADIENT_LANES) * GRADIENT_LANES
        padded = np.zeros((count, size), np.float32)
        padded[:, :width] = self.points.clip(-_LARGEST_VALUE, _LARGEST_VALUE)
        projection = _Projection(width, size, is_full)
        log_sharpness = _Adam(np.log([_FIRST_SHARPNESS]), _SHARPNESS_RATE)
        rounds = _ROUNDS * effort * (2 if is_full and len(trained) > 1000 else 1)
        for round_ in range(rounds):
            anchors, pace = self._anchors(trained, rng), 1 - 0.7 * round_ / rounds
            used, candidates = self._candidates(
                mapped(padded, projection.values)[:, :width], metric, anchors
            )
            targets = self.targets._replace(
                values=self.targets.values[used], votes=self.targets.votes[used]
            )
            rows = padded[used]
            for _ in range(_STEPS_PER_ROUND):
                points, gradients = mapped(rows, projection.values), np.zeros_like(rows)
                sharpness = min(np.exp(log_sharpness.values[0]), _MAX_SHARPNESS)
                sharper = soft_vote_gradient(
                    points, size, metric == "manhattan", sharpness, candidates, targets, gradients
                )
                gradient = (
                    mapped(rows.T, gradients) if is_full else np.einsum("ij,ij->j", rows, gradients)
                )
                projection.step(gradient * (len(trained) / len(anchors)), pace)
                log_sharpness.step(np.array([sharper]), pace)
        return projection.values[:width, :width] if is_full else projection.values[:width]
