"""Dropping training rows that are noise (editing) or that add nothing (condensing)."""

import warnings
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import _safe_indexing

from nearkin.arrays import Array, is_sparse, widened
from nearkin.kernels.collect.sorting import Pairs
from nearkin.kernels.distance.layout import BATCH, as_queries, as_rows
from nearkin.kernels.learn import condensing
from nearkin.learn import vote
from nearkin.learn.base import SEARCH_CONSTRAINTS, NeighborsBase
from nearkin.learn.targets import Labels, label_columns
from nearkin.search import computers, metrics
from nearkin.search.checks import as_numbers
from nearkin.search.index import Index
from nearkin.search.metrics import Metric
from nearkin.sklearn_internals import Interval, StrOptions

_MIN_BLOCK, _MAX_BLOCK, _KEPT_PER_BLOCK = 512, 8192, 64
_MAX_REINDEXED = 2000  # so few rows are quicker to search in one piece


def unopposed(index: Index, labels: Labels, class_weights: Array, k: int) -> Array:
    """Whether no other class outvotes each row's own among its k nearest other rows."""
    distances, rows = index.query(None, k)
    ballots, votes = vote.nearest_ballots(distances, rows, "uniform"), labels.codes[rows]
    winners = vote.elect(ballots, labels.codes, np.maximum(class_weights, 1e-300)).winners
    own, best = (
        (votes == side[:, None]).sum(axis=1) * class_weights[side]
        for side in (labels.codes, winners)
    )
    return own >= best


class _Sampler(NeighborsBase):
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required, tags.target_tags.multi_output = True, False
        return tags

    def _new_index(self, rows: Any) -> Index:
        metric, params = self._effective_metric()
        return Index(rows, metric, **self._index_options(), **params)

    def _keep(self, X: Any, labels: Labels) -> Array:
        raise NotImplementedError

    def fit(self, X: Any, y: Any) -> Self:
        """Choose the rows to keep, as ``sample_indices_``, in order."""
        self._check_parameters()
        X, y = self._validated(X, y, reset=True)
        columns, is_multiple = label_columns(y)
        if is_multiple:
            raise ValueError("y must be a single column of labels")
        labels = Labels(columns[:, 0])
        self.sample_indices_ = np.flatnonzero(self._keep(X, labels))
        if len(gone := np.delete(labels.classes, labels.codes[self.sample_indices_])):
            names = ", ".join(map(str, gone))
            warnings.warn(f"class {names} is gone: none of its rows was kept", stacklevel=2)
        return self

    def fit_resample(self, X: Any, y: Any) -> tuple[Any, Any]:
        """The kept rows and labels, in the containers that they came in."""
        kept = self.fit(X, y).sample_indices_
        return _safe_indexing(X.tocsr() if is_sparse(X) else X, kept), _safe_indexing(y, kept)


class WilsonEditor(_Sampler):
    """Remove, all at once, every row that its nearest other rows outvote (Wilson, 1972).

    A tied vote keeps the row. It works as a step of an imbalanced-learn pipeline.

    Parameters
    ----------
    n_neighbors : int, default=3
    algorithm, leaf_size, p, metric, metric_params, n_jobs
        As in ``NearestNeighbors``.

    Examples
    --------
    >>> from nearkin import WilsonEditor
    >>> X, y = [[0], [1], [2], [3], [8], [9], [10]], [0, 0, 1, 0, 1, 1, 1]
    >>> WilsonEditor().fit(X, y).sample_indices_
    array([0, 1, 3, 4, 5, 6])
    """

    _parameter_constraints: ClassVar = {
        **SEARCH_CONSTRAINTS,
        "n_neighbors": [Interval(Integral, 1, None, closed="left")],
    }

    def __init__(
        self,
        n_neighbors: int = 3,
        *,
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self._set_search(algorithm, leaf_size, metric, p, metric_params, n_jobs)

    def _keep(self, X: Any, labels: Labels) -> Array:
        if X.shape[0] <= self.n_neighbors:
            raise ValueError(
                f"n_neighbors={self.n_neighbors} needs more rows than n_samples={X.shape[0]}"
            )
        return unopposed(self._new_index(X), labels, labels.weights(None), self.n_neighbors)


class _NearestKept:
    """Each row's nearest kept row so far, by (distance, row number)."""

    def __init__(self, count: int) -> None:
        self.distances, self.rows = np.full(count, np.inf), np.full(count, count)

    def ask(self, X: Any, askers: Array, index: Index, numbers: Array) -> None:
        """Take in the indexed rows, which have these numbers, in ascending order."""
        found = index.query(X[askers], 1)
        distances, rows = np.fmin(found[0][:, 0], np.inf), numbers[found[1][:, 0]]
        known = self.distances[askers]
        is_nearer = (distances < known) | ((distances == known) & (rows < self.rows[askers]))
        self.distances[askers[is_nearer]] = distances[is_nearer]
        self.rows[askers[is_nearer]] = rows[is_nearer]


class Condenser(_Sampler):
    """Keep a few rows on which 1-NN still gets all the others right.

    It works as a step of an imbalanced-learn pipeline. Noisy rows are all kept, so edit first.

    Parameters
    ----------
    method : {"fcnn", "hart"}, default="fcnn"
        "fcnn" (Angiulli, 2005) starts from the row nearest each class's mean; each round, every
        kept row adds the nearest row of another class among those that it is nearest to. "hart"
        (1968) starts from the first row, and sweeps the others, keeping each that it gets wrong.
    algorithm, leaf_size, p, metric, metric_params, n_jobs
        As in ``NearestNeighbors``.

    Examples
    --------
    >>> from nearkin import Condenser
    >>> X, y = [[0], [1], [10], [11], [12], [20], [21], [22]], list("aabbbccc")
    >>> Condenser("hart").fit_resample(X, y)
    ([[0], [10], [20]], ['a', 'b', 'c'])
    """

    _parameter_constraints: ClassVar = {
        **SEARCH_CONSTRAINTS,
        "method": [StrOptions({"fcnn", "hart"})],
    }

    def __init__(
        self,
        method: str = "fcnn",
        *,
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.method = method
        self._set_search(algorithm, leaf_size, metric, p, metric_params, n_jobs)

    def _keep(self, X: Any, labels: Labels) -> Array:
        if self.metric == "precomputed":
            raise ValueError("Condenser needs the rows themselves, not precomputed distances")
        return (self._fcnn if self.method == "fcnn" else self._hart)(X, labels.codes)

    def _fcnn(self, X: Any, codes: Array) -> Array:
        is_kept, nearest, seeds = np.zeros(len(codes), bool), _NearestKept(len(codes)), []
        for members in np.split(
            np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1]
        ):
            rows = X[members].astype(np.float64)
            mean = rows.mean(axis=0) if is_sparse(rows) else np.nanmean(rows, axis=0)
            seeds.append(
                members[self._new_index(rows).query(np.asarray(mean).reshape(1, -1))[1].item()]
            )
        added = np.sort(seeds)
        while len(added):
            is_kept[added] = True
            others = np.flatnonzero(~is_kept)
            nearest.ask(X, others, self._new_index(X[added]), added)
            wrong = others[codes[nearest.rows[others]] != codes[others]]
            wrong = wrong[np.argsort(nearest.distances[wrong], kind="stable")]
            added = np.sort(wrong[np.unique(nearest.rows[wrong], return_index=True)[1]])
        return is_kept

    def _hart(self, X: Any, codes: Array) -> Array:
        rows, nearest = widened(as_numbers(X, "X", allow_nan=True)), _NearestKept(len(codes))
        metric = metrics.resolve_for(X, rows, *self._effective_metric())
        metric.check_values(rows, "X")
        is_kept, added = np.arange(len(codes)) == 0, np.zeros(1, np.intp)
        while len(added):
            # Rows before those that the last sweep added have not been measured against them.
            others = np.flatnonzero(~is_kept)
            late = others[: others.searchsorted(added[-1])] if added[-1] else others
            nearest.ask(X, late, self._new_index(X[added]), added)
            added, index, start, size = added[:0], None, 0, _MIN_BLOCK
            while len(block := others[start : start + size]):
                if index is not None:
                    nearest.ask(X, block, index, added)
                if len(more := _sweep(metric, rows, codes, block, nearest)):
                    added = np.append(added, more)
                    if index is None or len(added) <= _MAX_REINDEXED:
                        index = self._new_index(X[added])
                    else:
                        index.add(X[more])
                # A row is measured against every row that its own block has kept.
                fitting = _KEPT_PER_BLOCK * size // max(len(more), 1)
                start, size = start + size, min(max(fitting, _MIN_BLOCK), 4 * size, _MAX_BLOCK)
            is_kept[added] = True
        return is_kept


def _sweep(metric: Metric, X: Any, codes: Array, block: Array, nearest: _NearestKept) -> Array:
    """The rows of the block that Hart's rule keeps."""
    rows = X[block].astype(np.float64) if is_sparse(X) else np.ascontiguousarray(X[block])
    plain, kept = computers.make_computer(metric, rows, as_rows(rows)), np.empty_like(block)
    with computers.calling_back(metric, plain, rows, rows) as computer:
        known = condensing.Block(block, computer, as_queries(rows, rows)())
        pairs, scratch = Pairs(nearest.distances, nearest.rows), np.empty(len(block) + BATCH)
        return block[kept[: condensing.sweep(known, codes, pairs, kept, scratch)]]
