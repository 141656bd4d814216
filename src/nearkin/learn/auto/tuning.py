"""The search for a geometry and a vote, by leave-one-out on a sample of the rows.

Plain scalings and metrics are screened first. Weights and a linear map are then learned from the
best, and judged only on rows that did not teach them.
"""

from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from nearkin.arrays import Array, Matrix
from nearkin.kernels.learn.gradient import Targets
from nearkin.learn import vote
from nearkin.learn.auto.features import Encoded
from nearkin.learn.auto.geometry import Geometry
from nearkin.learn.auto.judging import Judge, Vote, smoothed
from nearkin.learn.auto.scaling import SCALES
from nearkin.learn.auto.ties import Rings, TiedIndex, joined
from nearkin.learn.folds import apart, fewest_others, group_folds
from nearkin.learn.metric_learning import MetricLearner
from nearkin.search import threads

LEARNED = ("none", "weights", "map")
_KS = (1, 2, 3, 4, 5, 7, 9, 12, 15, 20, 26, 34, 45, 60, 80, 110)
_SCREENING_KS = (4, 12, 26)
_WEIGHTS = ("uniform", "distance", "inverse_square", "gaussian")
_METRICS = ("euclidean", "manhattan")
_MAX_TUNED_VALUES = 600_000  # rows x columns of the sample in which geometries are compared
_MIN_TUNED_ROWS = 3000
_MIN_ANCHORS, _MAX_ANCHORS = 1200, 3000
_MAX_PLAIN_K = 60  # balanced votes need more, to reach the rare rows
_MIN_THREADED_ROWS = 300
_CLEARLY = 0.5
_TARGET_SPREAD = 2.0  # against the learner's penalties
_LOSS = itemgetter(0)
_MIN_LEARNING_ROWS = 30
_MAX_MAPPED_WIDTH, _MAX_FORCED_MAP_WIDTH = 64, 1024
_ROUNDS = 3
_TEXT_WEIGHTS = (0.5, 1.0, 2.0, 5.0)


class Fixed(NamedTuple):
    """What the user chose; None leaves a choice open."""

    scale: str | None
    metric: str | None
    learn: str | None
    weights: vote.Weights
    k: int | None


class _Plan(NamedTuple):
    metric: str
    is_full: bool


@dataclass(frozen=True)
class Tuner:
    encoded: Encoded
    targets: Array  # class codes, or numbers
    class_weights: Array | None  # None for regression
    fixed: Fixed
    seed: int
    n_jobs: int | None
    is_absolute: bool = False
    folds: Array | None = None  # of the rows' groups; a row is then judged by the other folds alone

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def _width(self) -> int:
        return self.encoded.width

    @property
    def _row_weights(self) -> Array:
        return (
            np.ones(len(self)) if self.class_weights is None else self.class_weights[self.targets]
        )

    def _sample(self, most: int) -> tuple[Array, Array]:
        """Some rows, favouring those that weigh more, and each one's share of the whole weight."""
        weights = self._row_weights
        chances = np.ones(len(self))
        if len(self) > most:
            chances = np.minimum(weights * (most / weights.sum()), 1)
        rows = np.flatnonzero(np.random.default_rng([self.seed, most]).random(len(self)) < chances)
        importance = weights[rows] / chances[rows]
        return rows, importance / importance.sum()

    def judge(self, share: float = 1.0) -> Judge:
        most = int(share * min(max(len(self) // 3, _MIN_ANCHORS), _MAX_ANCHORS))
        return Judge(self.targets, self.class_weights, *self._sample(most), self.is_absolute)

    def votes(
        self, ks: tuple[int, ...] = _KS, weightings: tuple[str, ...] = _WEIGHTS
    ) -> list[Vote]:
        is_balanced = self.class_weights is not None and np.ptp(self.class_weights) > 0
        most = min(len(self) // 3, max(ks) if is_balanced or self.fixed.k else _MAX_PLAIN_K)
        others = len(self) - 1 if self.folds is None else fewest_others(self.folds)
        chosen = (
            [min(self.fixed.k, others)]
            if self.fixed.k
            else [k for k in ks if k <= min(most, others)] or [1]
        )
        return [
            Vote(w, k)
            for w in ([self.fixed.weights] if self.fixed.weights else weightings)
            for k in chosen
        ]

    def search(
        self, points: Matrix, metric: str, anchors: Array, votes: list[Vote], n_jobs: int | None
    ) -> Rings:
        k = max(k for _, k in votes)
        if self.folds is None:
            return TiedIndex(points, self.targets, metric, n_jobs).rings(
                points[anchors], k, anchors
            )
        parts, positions = [], []
        for some, others in apart(self.folds, anchors):
            index = TiedIndex(points[others], self.targets[others], metric, n_jobs)
            rings = index.rings(points[anchors[some]], k)
            parts.append(rings._replace(rows=others[rings.rows]))
            positions.append(some)
        return joined(parts).take(np.argsort(np.concatenate(positions)))

    def _each(self, function: Any, items: list[Any]) -> list[Any]:
        """Trials share out the threads, which scales better than each using them all."""
        cycles = 3000.0 * len(self) * len(items) * (len(self) > _MIN_THREADED_ROWS)
        workers = threads.thread_count(self.n_jobs, cycles)
        inner = max(threads.thread_count(self.n_jobs) // min(workers, len(items)), 1)
        return threads.map_threads(lambda item: function(item, inner), items, workers)

    def _screen(self, geometries: list[Geometry]) -> list[float]:
        if len(geometries) == 1:
            return [0.0]
        judge, votes = self.judge(0.5), self.votes(_SCREENING_KS, ("uniform", "inverse_square"))

        def loss(geometry: Geometry, n_jobs: int) -> float:
            found = self.search(
                geometry.points(self.encoded), geometry.metric, judge.anchors, votes, n_jobs
            )
            return float(np.sort(judge.losses(found, votes))[:2].mean())

        return self._each(loss, geometries)

    def _plain(self) -> tuple[Geometry, Geometry]:
        """The best geometry that learns nothing, and the best of those to learn from."""
        scales = (
            [self.fixed.scale] if self.fixed.scale else sorted(SCALES, key=lambda s: s != "zscore")
        )
        scales = scales[: None if self.encoded.numbers.shape[1] else 1]
        plain = [
            Geometry.fit(scale, self.fixed.metric or "euclidean", self.encoded) for scale in scales
        ]
        # A z-score, unless another scaling is clearly better.
        handicaps = {
            scale: 1 + (scale != "zscore") * _CLEARLY / len(self) ** 0.5 for scale in scales
        }

        def ranked(geometries: list[Geometry]) -> list[tuple[float, Geometry]]:
            pairs = zip(self._screen(geometries), geometries, strict=True)
            return [(loss * handicaps[geometry.scaling.name], geometry) for loss, geometry in pairs]

        if len(plain) == 1:
            options = (
                plain if self.fixed.metric else [*plain, replace(plain[0], metric="manhattan")]
            )
            return min(ranked(options), key=_LOSS)[1], plain[0]
        results = sorted(ranked(plain), key=_LOSS)
        # Raw units can be right, but weights are best learned from equal spreads.
        start = next(geometry for _, geometry in results if geometry.scaling.name != "none")
        if not self.fixed.metric:
            results += ranked(
                [replace(geometry, metric="manhattan") for _, geometry in results[:2]]
            )
        return min(results, key=_LOSS)[1], start

    def _learn(self, start: Geometry, plan: _Plan, trained: Array, n_jobs: int | None) -> Geometry:
        values, are_classes = self.targets.astype(np.float64), self.class_weights is not None
        if not are_classes:
            values = (values - values.mean()) * (_TARGET_SPREAD / (values.std() or 1))
        points = start.dense(self.encoded)
        points = (points - points.mean(axis=0)) / (points.std(axis=0).max() or 1)
        learner = MetricLearner(
            points, Targets(values, are_classes, self._row_weights), self.seed, n_jobs, self.folds
        )
        return replace(
            start, metric=plan.metric, projection=learner.learn(plan.metric, trained, plan.is_full)
        )

    def _plans(self) -> list[_Plan]:
        learn = self.fixed.learn or ("none" if self.fixed.scale else None)
        if learn == "none" or self._width < 2 or len(self) < (4 if learn else _MIN_LEARNING_ROWS):
            return []
        if learn and self.fixed.metric not in (None, *_METRICS):
            raise ValueError(f"learn={learn!r} needs the euclidean or manhattan metric")
        if learn == "map" and self._width > _MAX_FORCED_MAP_WIDTH:
            raise ValueError(
                f"learn='map' takes at most {_MAX_FORCED_MAP_WIDTH} columns, not {self._width}"
            )
        may_map = learn is None and self._width <= _MAX_MAPPED_WIDTH
        metrics = [metric for metric in _METRICS if self.fixed.metric in (None, metric)]
        return [
            _Plan(metric, learn == "map" or (may_map and metric == "euclidean"))
            for metric in metrics
        ]

    def _rounds(self, anchors: Array) -> list[tuple[Array, Array]]:
        """The rows to learn from, and the anchors that then judge what was learned."""
        if self.folds is not None:
            thirds = np.unique(self.folds, return_inverse=True)[1] % _ROUNDS
            return [(others, anchors[some]) for some, others in apart(thirds, anchors)]
        # A large table can spare its anchors. In a small one, each third is judged in turn.
        is_large = len(anchors) <= 0.55 * len(self) and not np.ptp(self._row_weights)
        parts = [anchors] if is_large else [anchors[first::_ROUNDS] for first in range(_ROUNDS)]
        return [(np.setdiff1d(np.arange(len(self)), tested), tested) for tested in parts]

    def _dense_geometry(self) -> tuple[Geometry, Rings | None]:
        plain, start = self._plain()
        if not (plans := self._plans()):
            return plain, None
        judge, votes, rows = self.judge(), self.votes(), np.arange(len(self))
        rounds = self._rounds(judge.anchors)

        def attempt(task: tuple[_Plan | None, Array, Array], n_jobs: int) -> tuple[Geometry, Rings]:
            plan, trained, tested = task
            geometry = self._learn(start, plan, trained, n_jobs) if plan else plain
            return geometry, self.search(
                geometry.points(self.encoded), geometry.metric, tested, votes, n_jobs
            )

        tasks: list[tuple[_Plan | None, Array, Array]] = [
            (plan, *one) for plan in plans for one in rounds
        ]
        tested = np.concatenate([tested for _, tested in rounds])
        results = self._each(attempt, tasks if self.fixed.learn else [*tasks, (None, rows, tested)])
        brief = [v for v in votes if v.weights in ("uniform", "inverse_square", self.fixed.weights)]
        entries = []
        for first in range(0, len(results), len(rounds)):
            geometries, pieces = zip(*results[first : first + len(rounds)], strict=True)
            found = joined(list(pieces)).take(np.argsort(tested))
            entries.append(
                (smoothed(judge.losses(found, brief), brief).min(), geometries[0], found)
            )
        _, best, found = min(entries, key=_LOSS)
        if best.projection is not None:
            # Learned again from all rows, twice: the mean of two runs is steadier than either.
            plan = _Plan(best.metric, best.projection.ndim == 2)
            twins = [replace(self, seed=self.seed + run) for run in (1, 2)]
            runs = self._each(lambda twin, n_jobs: twin._learn(start, plan, rows, n_jobs), twins)
            best = replace(
                best, projection=np.mean([run.projection for run in (best, *runs)], axis=0)
            )
        return best, found

    def _with_text(self, dense: Geometry) -> Geometry:
        metric, points = self.fixed.metric, dense.dense(self.encoded)
        if not points.any():
            return dense.with_text(1.0, metric or "cosine")
        spread = float(np.sqrt(points.var(axis=0).sum())) or 1.0
        if self.fixed.scale and self.fixed.metric:
            return dense.with_text(spread / points.shape[1] ** 0.5, dense.metric)
        options = [
            dense,
            *(dense.with_text(spread * weight, metric or "euclidean") for weight in _TEXT_WEIGHTS),
        ]
        return options[int(np.argmin(self._screen(options)))]

    def geometry(self) -> tuple[Geometry, Rings | None]:
        """The best geometry and, if they were found on the way, its neighbours for ``judge()``."""
        most = max(_MAX_TUNED_VALUES // max(self._width, 12), _MIN_TUNED_ROWS)
        if len(self) > most * 1.2:
            rows = np.sort(np.random.default_rng(self.seed).choice(len(self), most, replace=False))
            folds = None if self.folds is None else group_folds(self.folds[rows])
            sample = replace(
                self, encoded=self.encoded.take(rows), targets=self.targets[rows], folds=folds
            )
            best = sample.geometry()[0]
            if best.projection is None:
                best = replace(
                    best, scaling=Geometry.fit(best.scaling.name, best.metric, self.encoded).scaling
                )
            return best, None
        if not self._width:
            if self.encoded.words is None:
                raise ValueError(
                    "X has nothing to learn from: its values are all different, as ids are"
                )
            return self._with_text(Geometry.fit("none", "euclidean", self.encoded)), None
        best, found = self._dense_geometry()
        return (best, found) if self.encoded.words is None else (self._with_text(best), None)
