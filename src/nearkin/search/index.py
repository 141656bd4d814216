"""``Index``: exact nearest-neighbour and radius search."""

import math
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from nearkin.arrays import NO_FLOATS, NO_INT64, Array, Matrix, is_sparse, widened
from nearkin.forks import LockPerProcess
from nearkin.kernels.collect.sorting import Pairs
from nearkin.search import collectors, fast_paths, lookups, metrics, radius
from nearkin.search.checks import (
    MAX_ROWS,
    as_numbers,
    as_radii,
    check_count,
    check_finite,
    check_fits,
)
from nearkin.search.collectors import Neighborhoods
from nearkin.search.copying import by_rows, checked_copy
from nearkin.search.engines.base import Engine, QueryBatch
from nearkin.search.metric_table import allows_nan
from nearkin.search.metrics import Recipe
from nearkin.search.planner import ALGORITHMS, FILTERS, Settings, first_tree
from nearkin.search.segments import State
from nearkin.search.selections import as_allowed, contents, searches
from nearkin.search.threads import check_n_jobs

_NO_RADIUS = np.array([np.inf])
_SERVER_QUERIES = 1e9
_SERVER_K = 10


class Snapshot(NamedTuple):
    state: State
    recipe: Recipe
    width: int
    is_sparse: bool
    matrix: Array | None  # under the precomputed metric


class Index:
    """Exact search among the rows of a table of numbers.

    A query's neighbours are the rows that come first by (distance, row number), whatever the
    algorithm, leaf size, thread count or batch. The index keeps its own copy of the rows, and may
    be queried from many threads, also during ``add`` and ``remove``.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (rows, columns)
        There may be no rows yet. float16, int8 and uint8 rows are stored as they are.
    metric : str or callable, default="euclidean"
        Any of scikit-learn's metric names, "inner_product" (reported as −x·y), or a function of
        two rows. One compiled with ``numba.njit`` runs at compiled speed.
    algorithm : {"auto", "kd_tree", "ball_tree", "brute"}, default="auto"
    leaf_size : int, optional
        About how many rows a tree's leaf holds. It changes speed only.
    n_jobs : int, optional
        The most threads to use; by default, every core that the process may use.
    **metric_params
        ``p`` and ``w`` for "minkowski", ``V`` for "seuclidean", ``V`` or ``VI`` for "mahalanobis",
        or a function's keywords. The Minkowski metrics take ``boxsize``, a period for all columns
        or for each, where 0 is none. Rows must lie in the box, and queries are moved into it.

    Attributes
    ----------
    algorithm_ : str
        The engine that last searched the largest part of the rows.

    Examples
    --------
    >>> from nearkin import Index
    >>> Index([[0, 0], [3, 4], [9, 9]]).query([[3, 3]], k=2)
    (array([[1.        , 4.24264069]]), array([[1, 0]]))
    """

    def __init__(
        self,
        X: Any,
        metric: Any = "euclidean",
        *,
        algorithm: str = "auto",
        leaf_size: int | None = None,
        n_jobs: int | None = None,
        **metric_params: Any,
    ) -> None:
        if algorithm not in ALGORITHMS:
            raise ValueError(f"algorithm must be one of {', '.join(ALGORITHMS)}; got {algorithm!r}")
        if leaf_size is not None:
            leaf_size = check_count(leaf_size, "leaf_size")
        n_jobs = check_n_jobs(n_jobs)
        may_be_nan = allows_nan(metric)
        rows = as_numbers(X, "X", None, may_be_nan)
        self.n_features: int = rows.shape[1]
        self._is_sparse = is_sparse(rows)
        self._metric = resolved = metrics.resolve_for(X, rows, metric, metric_params)
        self._recipe = Recipe.of(X, metric, metric_params, resolved)
        settings = Settings(resolved, algorithm, leaf_size, n_jobs)
        is_own = self._is_sparse or not first_tree(settings, rows)  # a tree makes its own copy
        if not is_own:
            check_finite(rows, "X", may_be_nan, n_jobs)
        elif not self._is_sparse:
            rows = checked_copy(rows, "X", may_be_nan, n_jobs)
        resolved.check_values(rows, "X")
        resolved.check_stored(rows, "X")
        if algorithm == "kd_tree" and not resolved.fits_kd_tree:
            raise ValueError(f"algorithm 'kd_tree' cannot bound the metric {resolved.name!r}")
        self._matrix: Array | None = None
        if resolved.name == "precomputed":
            if rows.shape[0] != rows.shape[1]:
                raise ValueError(f"Precomputed matrix must be square; X has shape {rows.shape}")
            self._matrix, rows = rows, np.arange(len(rows), dtype=np.float64)[:, None]
        self._state = State(settings).with_rows(rows, is_own)
        self._changing = LockPerProcess()

    def __len__(self) -> int:
        return self._state.live

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self)} x {self.n_features}, {self._metric.name}>"

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _state=state["_state"].detached(), _changing=LockPerProcess())

    @property
    def algorithm_(self) -> str:
        segments = self._state.segments
        return segments[0].choice.engine.algorithm if segments else "brute"

    @property
    def n_jobs(self) -> int | None:
        return self._state.settings.n_jobs

    @property
    def next_number(self) -> int:
        """The number that the next row will get, and so the length of a boolean ``where``."""
        return self._state.next_number

    def engines(self) -> list[Engine]:
        """What holds the rows now, for drawing or measuring it. This is not a stable interface."""
        return [segment.choice.engine for segment in self._state.segments]

    def with_n_jobs(self, n_jobs: int | None) -> Index:
        """A view for querying today's rows on another number of threads."""
        view = object.__new__(Index)
        settings = replace(self._state.settings, n_jobs=check_n_jobs(n_jobs))
        view.__setstate__({**vars(self), "_state": replace(self._state, settings=settings)})
        return view

    def rows(self) -> tuple[Matrix, Array]:
        """A copy of the stored rows, and their numbers. Other types are float32 if they fit."""
        state = self._state
        if not state.live:
            return np.empty((0, self.n_features)), np.empty(0, np.int64)
        rows, numbers = state.contents()
        return widened(rows.copy() if self._matrix is None else self._matrix[numbers]), numbers

    def query(
        self, Q: Any, k: int = 1, *, max_distance: Any = None, where: Any = None
    ) -> tuple[Array, Array]:
        """Find each query's k nearest rows.

        Parameters
        ----------
        Q : array-like or sparse matrix of shape (queries, columns), or None
            None asks about each stored row, leaving that row itself out.
        k : int, default=1
        max_distance : float or array-like of shape (queries,), optional
            Look no farther than this.
        where : array-like, optional
            Search only among these rows: a boolean for each row number below ``next_number``, or
            the allowed numbers. A ``Q`` of None then asks about those rows alone.

        Returns
        -------
        distances : float64 array of shape (queries, k)
        indices : int64 array of shape (queries, k)
            Only with ``max_distance`` or ``where`` can there be fewer than k neighbours. The
            missing ones are row -1 at an infinite distance.
        """
        state = self._state
        is_quick = (
            type(k) is int and 0 < k <= lookups.MAX_K and k <= state.live and max_distance is None
        )
        if (
            is_quick
            and where is None
            and self._is_one(Q)
            and (found := state.lookup(Q, k)) is not None
        ):
            return found
        k, available = check_count(k, "k"), state.live - (Q is None)
        if k > available and where is None:
            others = "other rows" if Q is None else "rows"
            raise ValueError(f"k is {k}, but the index has only {max(available, 0)} {others}")
        allowed = None if where is None else as_allowed(where, state.next_number)
        queries, own_numbers = self._queries(state, Q, allowed)
        count = queries.shape[0]
        radii = (
            _NO_RADIUS if max_distance is None else self._radii(max_distance, "max_distance", count)
        )
        check_fits(16 * count * k, f"{k:,} neighbours of each query", "ask about fewer at a time")
        best: Pairs | None = None
        for segment, engine, batch in searches(
            state, QueryBatch(queries, k, radii, self.n_jobs), own_numbers, allowed
        ):
            # Later segments need look no farther than what has been found.
            if best is not None:
                batch = batch._replace(radii=np.minimum(best.keys[:, -1], radii))
            found = collectors.nearest(engine, batch)
            segment.renumber(found.items)
            best = found if best is None else collectors.merge(best, found)
        distances, indices = best or (np.full((count, k), np.inf), np.full((count, k), -1))
        return self._metric.report(distances, indices), indices

    def query_radius(
        self,
        Q: Any,
        r: Any,
        return_distance: bool = False,
        count_only: bool = False,
        sort_results: bool = False,
        *,
        where: Any = None,
    ) -> Any:
        """Find the rows whose distance from each query is at most ``r``.

        Parameters
        ----------
        Q : array-like or sparse matrix of shape (queries, columns), or None
            None asks about each stored row, leaving that row itself out.
        r : float or array-like of shape (queries,)
        return_distance : bool, default=False
        count_only : bool, default=False
            Return only how many there are, which needs no memory for the pairs.
        sort_results : bool, default=False
            Order by (distance, row number) and not by row number. Needs ``return_distance``.
        where : array-like, optional
            As in ``query``.

        Returns
        -------
        An object array with an array of row numbers per query; with ``return_distance``, that and
        one of distances; with ``count_only``, an int64 array.
        """
        if count_only and return_distance:
            raise ValueError("count_only and return_distance cannot both be true")
        if sort_results and not return_distance:
            raise ValueError("return_distance must be True if sort_results is True")
        if count_only:
            return radius.counts_within(*self._radius_searches(Q, r, where))
        distances, rows, offsets = self.neighborhoods(
            Q, r, sort_results, return_distance, where=where
        )
        indices = split(rows, offsets)
        return (indices, split(distances, offsets)) if return_distance else indices

    def neighborhoods(
        self,
        Q: Any,
        r: Any,
        sort_results: bool = False,
        return_distance: bool = True,
        *,
        where: Any = None,
    ) -> Neighborhoods:
        """``query_radius`` as three flat arrays, laid out as a compressed sparse row matrix is.

        Without ``return_distance``, the distances are empty.
        """
        is_quick = isinstance(r, float | int) and not sort_results and where is None
        is_quick = is_quick and self._is_one(Q)
        if is_quick and (pairs := self._state.lookup(Q, 0, r, return_distance)) is not None:
            return Neighborhoods(
                pairs.keys,
                pairs.items,
                np.array((0, len(pairs.items))),
            )
        found = radius.pairs_within(
            *self._radius_searches(Q, r, where), self.n_jobs, sort_results, return_distance
        )
        self._metric.report(found.distances)
        return found if return_distance else Neighborhoods(NO_FLOATS, found.rows, found.offsets)

    def pairs(self, r: float, return_distance: bool = True) -> tuple[Array, ...]:
        """Each pair of stored rows within ``r`` of each other, once.

        Returns
        -------
        The lower row numbers, the higher ones and, with ``return_distance``, the distances. Pairs
        are in the order of their lower number, and then of their higher.

        Examples
        --------
        >>> from nearkin import Index
        >>> Index([[0], [5], [1], [9]], boxsize=10).pairs(1)
        (array([0, 0]), array([2, 3]), array([1., 1.]))
        """
        state = self._state
        queries, numbers = self._queries(state, None)
        numbers = NO_INT64 if numbers is None else numbers
        asked = QueryBatch(queries, 0, self._radii(r, "r", 1), self.n_jobs)
        later = (
            (segment, engine, batch._replace(skips=segment.last_up_to(numbers)))
            for segment, engine, batch in searches(state, asked)
        )
        found = radius.pairs_within(
            later, len(numbers), self.n_jobs, False, return_distance, only_later=True
        )
        both = np.repeat(numbers, np.diff(found.offsets)), found.rows
        return (*both, self._metric.report(found.distances)) if return_distance else both

    def count_pairs(self, Q: Any, r: Any, weights: tuple[Any, Any] | None = None) -> Array:
        """For each radius in ``r``, how many pairs of a query and a row are within it.

        With ``weights``, one array by query and one by row number, a pair counts for their product.
        """
        state, queries = self._state, self._as_queries(self._like_stored(Q, "Q"))
        radii, places = np.unique(
            as_radii(r, "r", np.size(r), allow_negative=True), return_inverse=True
        )
        if weights is not None:
            weights = np.asarray(weights[0], np.float64), np.asarray(weights[1], np.float64)
            if (weights[0].shape, weights[1].shape) != ((queries.shape[0],), (state.next_number,)):
                raise ValueError("weights must have a number for each query, and one for each row")
        each = (
            searches(state, QueryBatch(queries, 0, radii[-1:], self.n_jobs)) if len(radii) else ()
        )
        return radius.count_pairs(each, radii, weights)[places]

    def add(self, X: Any) -> Array:
        """Add rows, and return their numbers. A number is never used twice."""
        if self._matrix is not None:
            raise ValueError("rows cannot be added under the precomputed metric")
        rows = self._like_stored(X, "X")
        self._metric.check_stored(rows, "X")
        with self._changing():
            before = self._state
            if before.live + rows.shape[0] > MAX_ROWS:
                raise ValueError(f"X would take the index past its limit of {MAX_ROWS} rows")
            self._state = before.with_rows(rows)
        return before.next_number + np.arange(rows.shape[0], dtype=np.int64)

    def remove(self, rows: Any) -> None:
        """Remove rows by number. The others keep theirs. An unknown number removes nothing."""
        numbers = np.asarray(list(rows) if isinstance(rows, set | frozenset) else rows)
        if numbers.size == 0:
            return
        if numbers.dtype.kind not in "iu" or numbers.ndim > 1:
            raise ValueError("rows must be a row number or a list of them")
        with self._changing():
            self._state = self._state.without(np.unique(numbers).astype(np.int64))

    def prepare(self, filter: str | None = None) -> Index:
        """Do now the preparation that would otherwise wait until queries justify it.

        Parameters
        ----------
        filter : {"none", "float32", "int8", "axes", "cells"}, optional
            Scan behind this filter from now on, or the nearest one that the metric allows. It
            changes speed only, and is meant for tests and measurements.
        """
        if filter is not None and filter not in FILTERS:
            raise ValueError(f"filter must be one of {', '.join(FILTERS)}; got {filter!r}")
        with self._changing():
            state = self._state
            if filter is not None:
                state = state.rebuilt(replace(state.settings, algorithm="brute", filter=filter))
            else:
                state = state.merged()
            self._state = state
        for segment in state.segments if self._matrix is None else ():
            # Stored rows stand in for the queries. Answering them also loads the kernels.
            stored = segment.choice.engine.stored
            queries = self._as_queries(stored[:: segment.size // 16 + 1])
            batch = QueryBatch(queries, min(_SERVER_K + 1, segment.size), _NO_RADIUS, self.n_jobs)
            engine = segment.choice.engine_for(state.settings, batch, _SERVER_QUERIES)
            collectors.nearest(engine, batch._replace(rows=queries[:1]))
        return self

    def snapshot(self) -> Snapshot:
        """All that a file must hold. This and ``restored`` are not a stable interface."""
        return Snapshot(self._state, self._recipe, self.n_features, self._is_sparse, self._matrix)

    @classmethod
    def restored(cls, snapshot: Snapshot) -> Self:
        index = object.__new__(cls)
        index._state, index._recipe, index.n_features, index._is_sparse, index._matrix = snapshot
        index._metric, index._changing = snapshot.state.settings.metric, LockPerProcess()
        return index

    def _is_one(self, Q: Any) -> bool:
        """Whether this is one finite query, as the short path needs it."""
        return (
            type(Q) is np.ndarray
            and Q.shape == (1, self.n_features)
            and Q.dtype.char in "fd"
            and math.isfinite(sum(Q.tolist()[0]))
            and fast_paths.takes("one_query")
        )

    def _radius_searches(self, Q: Any, r: Any, where: Any) -> tuple[radius.Searches, int]:
        state = self._state
        allowed = None if where is None else as_allowed(where, state.next_number)
        queries, own_numbers = self._queries(state, Q, allowed)
        batch = QueryBatch(queries, 0, self._radii(r, "r", queries.shape[0]), self.n_jobs)
        return searches(state, batch, own_numbers, allowed), queries.shape[0]

    def _like_stored(self, data: Any, name: str) -> Matrix:
        may_be_nan = self._metric.definition.allows_nan
        rows = as_numbers(data, name, self.n_features, may_be_nan)
        if type(rows) is np.ndarray:
            check_finite(rows, name, may_be_nan, self.n_jobs)
        self._metric.check_values(rows, name)
        if self._is_sparse == is_sparse(rows):
            return rows
        if self._is_sparse:
            from scipy.sparse import csr_array

            return csr_array(widened(rows))
        check_fits(
            12 * math.prod(rows.shape), f"{name} as a dense array", "pass fewer rows at a time"
        )
        return rows.toarray()

    def _as_queries(self, rows: Matrix) -> Matrix:
        if self._is_sparse or self._matrix is not None:
            rows = rows.astype(np.float64, copy=False)
        if self._is_sparse:
            return rows
        return by_rows(self._metric.as_queries(widened(rows)), self.n_jobs)

    def _queries(
        self, state: State, Q: Any, allowed: Array | None = None
    ) -> tuple[Matrix, Array | None]:
        if Q is not None:
            return self._as_queries(self._like_stored(Q, "Q")), None
        if not state.live:
            return np.empty((0, self.n_features)), None
        rows, numbers = contents(state, allowed)
        return self._as_queries(rows if self._matrix is None else self._matrix[numbers]), numbers

    def _radii(self, given: Any, name: str, count: int) -> Array:
        may_be_negative = self._metric.definition.may_be_negative
        return as_radii(given, name, count, allow_negative=may_be_negative)


def split(values: Array | list[Any], offsets: Array) -> Array:
    """An object array of the pieces between consecutive offsets."""
    ends = offsets.tolist()
    return np.fromiter(
        map(values.__getitem__, map(slice, ends, ends[1:], strict=False)), object, len(ends) - 1
    )
