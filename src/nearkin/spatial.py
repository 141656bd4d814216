"""``KDTree`` with SciPy's arguments, shapes and miss markers, as a thin layer over ``Index``."""

from typing import Any

import numpy as np

from nearkin.arrays import Array
from nearkin.search.checks import as_numbers, check_count
from nearkin.search.index import Index, split

__all__ = ["KDTree", "cKDTree"]


def _refuse(name: str, value: Any, allowed: Any, reason: str) -> None:
    if value is not allowed and not (np.ndim(value) == 0 and value == allowed):
        raise NotImplementedError(f"{name}={value!r} is not supported: {reason}")


def _check_exact(eps: float) -> None:
    _refuse("eps", eps, 0, "nearkin's search is always exact; leave eps out")


class KDTree:
    """A drop-in for ``scipy.spatial.KDTree`` and ``cKDTree``.

    Ties go to the lower row number, the data is always copied, and ``workers`` defaults to every
    core. Options that nearkin does not have are refused.

    Examples
    --------
    >>> from nearkin.spatial import KDTree
    >>> KDTree([[0, 0], [3, 4]]).query([3, 3])
    (1.0, 1)
    """

    def __init__(
        self,
        data: Any,
        leafsize: int | None = None,
        compact_nodes: bool = True,
        copy_data: bool = False,
        balanced_tree: bool = True,
        boxsize: Any = None,
    ) -> None:
        # compact_nodes, copy_data and balanced_tree only tune SciPy's tree; any value is honoured,
        # since none can change an answer.
        _refuse("boxsize", boxsize, None, "there are no periodic boxes")
        self.leafsize = None if leafsize is None else check_count(leafsize, "leafsize")
        if len(shape := np.shape(data)) != 2:
            raise ValueError(
                "data must be of shape (n, m), where there are n points of dimension m"
            )
        self.n, self.m = shape
        self.boxsize = None
        self._indexes: dict[float, Index] = {2: self._new_index(data, 2)} if self.n else {}

    def _new_index(self, points: Any, p: float) -> Index:
        return Index(points, "minkowski", leaf_size=self.leafsize, p=p)

    def _index(self, p: float, workers: int | None) -> Index | None:
        if not p >= 1:
            raise ValueError("Only p-norms with 1<=p<=infinity permitted")
        if not self.n:
            return None
        if p not in self._indexes:
            self._indexes[p] = self._new_index(self._indexes[2].rows()[0], p)
        return self._indexes[p] if workers in (None, -1) else self._indexes[p].with_n_jobs(workers)

    @property
    def data(self) -> Array:
        """The points, as read-only float64."""
        if "_data" not in vars(self):
            self._data = (
                self._indexes[2].rows()[0].astype(float) if self.n else np.empty((0, self.m))
            )
            self._data.flags.writeable = False
        return self._data

    @property
    def mins(self) -> Array:
        return self.data.min(axis=0) if self.n else np.zeros(self.m)

    @property
    def maxes(self) -> Array:
        return self.data.max(axis=0) if self.n else np.zeros(self.m)

    def _table(self, x: Any) -> tuple[Array, tuple[int, ...]]:
        points = np.atleast_1d(x)
        if points.shape[-1] != self.m:
            raise ValueError(
                f"x must consist of vectors of length {self.m} but has shape {np.shape(x)}"
            )
        if type(x) is not np.ndarray and points.ndim <= 2:  # what the conversion may have lost
            as_numbers(x if points.ndim == 2 else [x] if np.ndim(x) else [[x]], "x")
        return points.reshape(-1, self.m), points.shape[:-1]

    def query(
        self,
        x: Any,
        k: Any = 1,
        eps: float = 0,
        p: float = 2,
        distance_upper_bound: float = np.inf,
        workers: int | None = None,
    ) -> tuple[Any, Any]:
        """The k nearest points, or for a list of k, the k-th nearest for each.

        Only points nearer than ``distance_upper_bound`` count. A missing one is at an infinite
        distance and has the index ``n``.
        """
        _check_exact(eps)
        (table, shape), index = self._table(x), self._index(p, workers)
        is_list = np.ndim(k) > 0
        ranks = [check_count(rank, "k") for rank in (k if is_list else [k])]
        if not ranks or np.isnan(distance_upper_bound):
            raise ValueError("k must not be empty, nor distance_upper_bound NaN")
        most = min(max(ranks), self.n) if distance_upper_bound > 0 else 0
        if index is None or not most:
            distances, rows = np.empty((len(table), 0)), np.empty((len(table), 0), np.intp)
        elif distance_upper_bound == np.inf:
            distances, rows = index.query(table, most)
        else:
            distances, rows = index.query(
                table, most, max_distance=np.nextafter(distance_upper_bound, 0)
            )
            rows[rows < 0] = self.n
        if is_list or distances.shape[1] < k:
            columns = np.minimum(
                np.array(ranks) - 1 if is_list else np.arange(k), distances.shape[1]
            )
            distances = np.pad(distances, ((0, 0), (0, 1)), constant_values=np.inf)[:, columns]
            rows = np.pad(rows, ((0, 0), (0, 1)), constant_values=self.n)[:, columns]
        if is_list or k > 1:
            shape = (*shape, rows.shape[1])
        return (
            (distances.reshape(shape), rows.reshape(shape))
            if shape
            else (distances.item(), rows.item())
        )

    def query_ball_point(
        self,
        x: Any,
        r: Any,
        p: float = 2.0,
        eps: float = 0,
        workers: int | None = None,
        return_sorted: bool | None = None,
        return_length: bool = False,
    ) -> Any:
        """The points within ``r``: a list for one point, else an object array of lists.

        The lists are in index order, which satisfies any ``return_sorted``.
        """
        _check_exact(eps)
        (table, shape), index = self._table(x), self._index(p, workers)
        radii = np.broadcast_to(r, shape).reshape(-1)
        if return_length:
            counts = np.zeros(len(table), np.intp)
            if index is not None:
                counts = index.query_radius(table, radii, count_only=True)
            return counts.reshape(shape)[()]
        rows, offsets = np.empty(0, np.intp), np.zeros(len(table) + 1, np.intp)
        if index is not None:
            _, rows, offsets = index.neighborhoods(table, radii)
        return split(rows.tolist(), offsets).reshape(shape)[()]

    def query_pairs(
        self, r: float, p: float = 2.0, eps: float = 0, output_type: str = "set"
    ) -> Any:
        """The pairs (i, j), i < j, within ``r`` of each other: a set, or an "ndarray"."""
        _check_exact(eps)
        if output_type not in ("set", "ndarray"):
            raise ValueError("Invalid output type")
        pairs = np.empty((0, 2), np.intp)
        if (index := self._index(p, None)) is not None:
            _, rows, offsets = index.neighborhoods(None, r)
            owners = np.repeat(np.arange(self.n), np.diff(offsets))
            pairs = np.column_stack([owners, rows])[owners < rows]
        return pairs if output_type == "ndarray" else set(zip(*pairs.T.tolist(), strict=True))


cKDTree = KDTree
