"""The neighbour estimators on shards. NumPy queries give arrays, and Dask queries lazy ones."""

from functools import partial
from typing import Any, NamedTuple, Self

import dask
import numpy as np
from dask import delayed
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import check_array

from nearkin.arrays import Array
from nearkin.dask.answers import Answer, Output
from nearkin.dask.blocks import (
    Blocks,
    check_names,
    concatenated,
    empty_like,
    in_step,
    is_lazy,
    joined,
    quietly,
)
from nearkin.dask.sharded import ShardedIndex
from nearkin.estimating import check_fitted
from nearkin.learn import classifiers, regressors, unsupervised, vote
from nearkin.learn.base import KNeighborsMixin
from nearkin.learn.targets import Labels, Values, label_columns
from nearkin.search.checks import check_count
from nearkin.search.collectors import Neighborhoods
from nearkin.search.index import split
from nearkin.search.metrics import Metric


def _as_arrays(parts: list[Any], blocks: Blocks, outputs: list[Output]) -> list[Any]:
    """From each block's delayed list of outputs, a lazy array per output."""
    return [
        joined([part[index] for part in parts], blocks.sizes, output.shape, output.dtype)
        for index, output in enumerate(outputs)
    ]


def _distances(metric: Metric, answer: Answer) -> Array:
    is_changed = metric.definition.allows_nan
    return metric.report(answer.distances.copy()) if is_changed else answer.distances


def _numbers(answer: Answer) -> Array:
    return answer.numbers


def _ballots(metric: Metric, weights: vote.Weights, answer: Answer) -> Any:
    """The local vote, with each neighbour as a row of its own."""
    rows = np.arange(answer.numbers.size).reshape(answer.numbers.shape)
    return vote.nearest_ballots(_distances(metric, answer), rows, weights)


class _Sharded(KNeighborsMixin):
    def _fit_shards(self, X: Any, y: Any = None, summarise: Any = None) -> Self:
        self._check_parameters()
        if y is None and summarise:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        metric, params = self._effective_metric()
        # Dask already runs a task on each of a worker's threads.
        options = {**self._index_options(), "n_jobs": self.n_jobs or 1}
        self._shards = ShardedIndex(X, y, metric, params, options, summarise)
        self.effective_metric_, self.effective_metric_params_ = metric, params
        self.n_samples_fit_ = self._shards.size
        check_names(self, X, reset=True)
        return self

    def partial_fit(self, *_: Any, **__: Any) -> Self:
        raise NotImplementedError("shards are built once; fit again on all the rows")

    def _check_queries(self, X: Any) -> Metric:
        check_fitted(self, "n_samples_fit_")
        if X is not None:
            check_names(self, X, reset=False)
        return self._shards.recipe.resolved()

    def _ask(self, X: Any, k: int, outputs: list[Output]) -> list[Any]:
        if check_count(k, "n_neighbors") > self.n_samples_fit_ - (X is None):
            raise ValueError(
                f"Expected n_neighbors <= n_samples_fit, but n_neighbors = {k}, "
                f"n_samples_fit = {self.n_samples_fit_}"
            )
        if X is None or is_lazy(X):
            return _as_arrays(*self._shards.nearest_lazily(X, int(k), outputs), outputs)
        return self._shards.nearest(X, int(k), outputs)

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """As the local ``kneighbors``. For Dask queries, and for None, the result is lazy."""
        metric, k = self._check_queries(X), self.n_neighbors if n_neighbors is None else n_neighbors
        numbers = Output(_numbers, (k,), np.int64)
        if not return_distance:
            return self._ask(X, k, [numbers])[0]
        distances = Output(partial(_distances, metric), (k,), np.float64)
        return tuple(self._ask(X, k, [distances, numbers]))

    def _score(self, measure: Any, X: Any, y: Any, sample_weight: Any) -> float:
        """Predictions, targets and weights come from one computation of their partitions."""
        self._check_queries(X)
        blocks, others = in_step(X, y=y, sample_weight=sample_weight)
        predicted = self.predict(blocks).to_delayed(optimize_graph=False).ravel().tolist()
        truth, weights, found = (
            concatenated(filled) if (filled := [p for p in parts if p is not None]) else None
            for parts in quietly(dask.compute, *others, predicted)
        )
        return float(measure(truth, found, sample_weight=weights))

    def _nearest_now(self, X: Any, k: int | None) -> tuple[Array, Array]:
        return dask.compute(*self.kneighbors(X, k))


def _pieces(field: int, found: tuple[Neighborhoods, Array]) -> Array:
    return split(found[0][field], found[0].offsets)


class NearestNeighbors(_Sharded, unsupervised.NearestNeighbors):
    """``nearkin.NearestNeighbors`` for a Dask array or data frame, with the same answers."""

    def fit(self, X: Any, y: Any = None) -> Self:
        """Build an index of each block, on its worker."""
        return self._fit_shards(X)

    def _neighborhoods(
        self, X: Any, radius: Any = None, sort_results: bool = False
    ) -> Neighborhoods:
        self._check_queries(X)
        parts, _ = self._shards.within(X, self.radius if radius is None else radius, sort_results)
        distances, rows, offsets = zip(
            *(found for found, _ in quietly(dask.compute, *parts)), strict=True
        )
        counts = np.concatenate([[0], *map(np.diff, offsets)])
        return Neighborhoods(np.concatenate(distances), np.concatenate(rows), np.cumsum(counts))

    def radius_neighbors(
        self,
        X: Any = None,
        radius: Any = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """As the local method, for one radius. It is lazy for Dask queries and for None."""
        if not (X is None or is_lazy(X)):
            return super().radius_neighbors(X, radius, return_distance, sort_results)
        self._check_queries(X)
        radius = self.radius if radius is None else radius
        found, blocks = self._shards.within(X, radius, sort_results)
        distances, rows = (
            joined([delayed(_pieces)(field, part) for part in found], blocks.sizes, (), object)
            for field in (0, 1)
        )
        return (distances, rows) if return_distance else rows


def _count_labels(targets: Array) -> list[tuple[Array, Array]]:
    columns = (
        label_columns(check_array(column, dtype=None, ensure_2d=False, input_name="y"))[0]
        for column in targets.T
    )
    return [np.unique(column, return_counts=True) for column in columns]


class _Voting(NamedTuple):
    """What a worker needs of a classifier to turn neighbours into classes."""

    metric: Metric
    weights: vote.Weights
    ties: str
    classes: list[Array]
    class_weights: list[Array]

    def _elect(self, answer: Answer, output: int, scores: bool) -> vote.Election:
        ballots = _ballots(self.metric, self.weights, answer)
        codes = np.searchsorted(self.classes[output], answer.targets[..., output].ravel())
        return vote.elect(ballots, codes, self.class_weights[output], self.ties, scores)

    def predictions(self, answer: Answer) -> Array:
        columns = [
            known[self._elect(answer, output, scores=False).winners]
            for output, known in enumerate(self.classes)
        ]
        return columns[0] if len(columns) == 1 else np.column_stack(columns)

    def probabilities(self, output: int, answer: Answer) -> Array:
        return vote.probabilities(self._elect(answer, output, scores=True).scores)


class KNeighborsClassifier(_Sharded, classifiers.KNeighborsClassifier):
    """``nearkin.KNeighborsClassifier`` for Dask arrays or data frames, with the same answers."""

    def fit(self, X: Any, y: Any) -> Self:
        """Build an index of each block, on its worker. Only the classes' sizes come back."""
        self._fit_shards(X, y, _count_labels)
        self._labels = [
            Labels.from_counts(*map(np.concatenate, zip(*parts, strict=True)))
            for parts in zip(*self._shards.summaries, strict=True)
        ]
        self.outputs_2d_ = len(self._labels) > 1
        self._describe_classes()
        return self

    def _voting(self, X: Any) -> _Voting:
        classes = [labels.classes for labels in self._labels]
        return _Voting(
            self._check_queries(X), self.weights, self.ties, classes, self._class_weights
        )

    def predict(self, X: Any) -> Any:
        """Each query's class."""
        voting, shape = self._voting(X), (len(self._labels),) * self.outputs_2d_
        output = Output(voting.predictions, shape, np.result_type(*voting.classes))
        return self._ask(X, self.n_neighbors, [output])[0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of ``predict(X)``."""
        return self._score(accuracy_score, X, y, sample_weight)

    def predict_proba(self, X: Any) -> Any:
        """Each class's share of the vote."""
        voting = self._voting(X)
        outputs = [
            Output(partial(voting.probabilities, output), (len(known),), np.float64)
            for output, known in enumerate(voting.classes)
        ]
        return self._per_output(self._ask(X, self.n_neighbors, outputs))


def _check_values(targets: Array) -> None:
    Values(targets)


def _means(metric: Metric, weights: vote.Weights, shaper: Values, answer: Answer) -> Array:
    values = np.ascontiguousarray(answer.targets.reshape(-1, answer.targets.shape[2]), np.float64)
    return shaper.shaped(vote.average(_ballots(metric, weights, answer), values))


class KNeighborsRegressor(_Sharded, regressors.KNeighborsRegressor):
    """``nearkin.KNeighborsRegressor`` for Dask arrays or data frames, with the same answers."""

    def fit(self, X: Any, y: Any) -> Self:
        """Build an index of each block, on its worker."""
        # One row, for the answers' shape and type.
        empty = np.asarray(empty_like(y))
        self._targets = Values(np.zeros((1, *empty.shape[1:]), empty.dtype))
        return self._fit_shards(X, y, _check_values)

    def predict(self, X: Any) -> Any:
        """The weighted mean of each query's neighbours."""
        means = partial(_means, self._check_queries(X), self.weights, self._targets)
        shape = () if self._targets.is_flat else self._targets.values.shape[1:]
        return self._ask(X, self.n_neighbors, [Output(means, shape, self._targets.dtype)])[0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The R² of ``predict(X)``."""
        return self._score(r2_score, X, y, sample_weight)
