"""``cKDTree`` and ``KDTree``, with SciPy's arguments, shapes and miss markers."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from nearkin.arrays import Array
from nearkin.search.checks import check_count
from nearkin.search.collectors import Neighborhoods
from nearkin.search.index import Index
from nearkin.search.metric_checks import as_periods
from nearkin.spatial.arguments import as_lists, as_points, as_rank, check_eps, reworded
from nearkin.spatial.nodes import AnyNode, InnerNode, LeafNode, Node, wrapped_node

_ENTRY = np.dtype([("i", np.intp), ("j", np.intp), ("v", np.float64)], align=True)


def _read_only(values: Array) -> Array:
    values.flags.writeable = False
    return values


class cKDTree:
    """A drop-in for ``scipy.spatial.cKDTree``.

    Answers are exact whatever ``eps`` is, ties go to the lower row number, the data is always
    copied, and ``workers`` defaults to every core. Flat data is one column, as in pykdtree.

    Examples
    --------
    >>> from nearkin.spatial import cKDTree
    >>> cKDTree([[0, 0], [3, 4]]).query([3, 3])
    (1.0, 1)
    """

    _default_leafsize = 16
    _one_row: type = int
    n = property(lambda self: self._shape[0], doc="The number of points.")
    m = property(lambda self: self._shape[1], doc="Their width.")
    leafsize = property(lambda self: self._leafsize)
    boxsize = property(lambda self: self._boxsize)
    data = property(lambda self: self._data, doc="The points, as read-only float64.")

    def __init__(
        self,
        data: Any,
        leafsize: int | None = None,
        compact_nodes: bool = True,
        copy_data: bool = False,
        balanced_tree: bool = True,
        boxsize: Any = None,
    ) -> None:
        # These only tune SciPy's tree. Ours keeps the leaves that suit its vectors.
        self._leafsize = (
            self._default_leafsize if leafsize is None else check_count(leafsize, "leafsize")
        )
        points = as_points(data, "data")
        points = points[:, None] if points.ndim == 1 else points
        if points.ndim != 2:
            raise ValueError(
                "data must be of shape (n, m), where there are n points of dimension m"
            )
        self._shape, self._boxsize = points.shape, None
        if boxsize is not None:
            self._boxsize = _read_only(np.nan_to_num(as_periods(boxsize, self.m), posinf=0))
        try:
            self._indexes: dict[float, Index] = {2: self._new_index(points, 2)} if self.n else {}
        except ValueError as error:
            raise reworded(error, points, "data") from None

    def _new_index(self, points: Any, p: float) -> Index:
        return Index(points, "minkowski", p=p, boxsize=self.boxsize)

    def _index(self, p: float, workers: int | None = None) -> Index | None:
        if not p >= 1:
            raise ValueError("Only p-norms with 1<=p<=infinity permitted")
        if not self.n:
            return None
        if p not in self._indexes:
            self._indexes[p] = self._new_index(self._indexes[2].rows()[0], p)
        return self._indexes[p] if workers in (None, -1) else self._indexes[p].with_n_jobs(workers)

    @cached_property
    def _data(self) -> Array:
        rows = self._indexes[2].rows()[0] if self.n else np.empty((0, self.m))
        return _read_only(np.array(rows, float, order="C"))

    @property
    def mins(self) -> Array:
        return _read_only(self.data.min(axis=0) if self.n else np.zeros(self.m))

    @property
    def maxes(self) -> Array:
        return _read_only(self.data.max(axis=0) if self.n else np.zeros(self.m))

    @cached_property
    def _root(self) -> Node:
        return Node(self.data, np.arange(self.n), self.leafsize)

    @property
    def tree(self) -> Any:
        """The root of a binary tree of the points, built as it is looked at."""
        return self._root

    @property
    def size(self) -> int:
        """The nodes of ``tree``."""
        return sum(1 for _ in self._root.walk())

    @property
    def indices(self) -> Array:
        """The points' numbers, leaf by leaf of ``tree``."""
        leaves = [node.indices for node in self._root.walk() if node.split_dim < 0]
        return _read_only(np.concatenate(leaves))

    def _table(self, x: Any) -> tuple[Array, tuple[int, ...]]:
        points = as_points(x, "x")
        if points.shape[-1:] == (self.m,):
            return points.reshape(-1, self.m), points.shape[:-1]
        if self.m > 1 or points.ndim > 1:
            raise ValueError(
                f"x must consist of vectors of length {self.m} but has shape {points.shape}"
            )
        return points.reshape(-1, 1), points.shape

    def query(
        self,
        x: Any,
        k: Any = 1,
        eps: float = 0,
        p: float = 2,
        distance_upper_bound: float | None = np.inf,
        workers: int | None = None,
        *,
        sqr_dists: bool = False,
        mask: Any = None,
    ) -> tuple[Any, Any]:
        """The k nearest points, or for a list of k, the k-th nearest for each.

        Only points nearer than ``distance_upper_bound`` count. A missing one is at an infinite
        distance and has the index ``n``. As in pykdtree, ``sqr_dists`` squares the distances, and
        ``mask`` is true for the points to leave out.
        """
        check_eps(eps)
        is_list = type(k) is not int and np.ndim(k) > 0
        ranks = list(map(as_rank, k)) if is_list else [k := as_rank(k)]
        (table, shape), index = self._table(x), self._index(p, workers)
        bound = np.inf if distance_upper_bound is None else distance_upper_bound
        if not ranks or math.isnan(bound):
            raise ValueError("k must not be empty, nor distance_upper_bound NaN")
        most = min(max(ranks), self.n) if bound > 0 else 0
        if mask is not None and np.size(mask) != self.n:
            raise ValueError("Mask must have the same size as data points")
        where = None if mask is None else np.logical_not(mask).ravel()
        try:
            if index is None or not most:
                distances, rows = np.empty((len(table), 0)), np.empty((len(table), 0), np.intp)
            elif bound == np.inf and where is None:
                distances, rows = index.query(table, most)
            else:
                reach = None if bound == np.inf else math.nextafter(bound, 0)
                distances, rows = index.query(table, most, max_distance=reach, where=where)
                np.putmask(rows, rows < 0, self.n)
        except ValueError as error:
            raise reworded(error, table, "'x'") from None
        if sqr_dists:
            distances *= distances
        if is_list or most < k:
            columns = np.minimum(np.array(ranks) - 1 if is_list else np.arange(k), most)
            distances = np.pad(distances, ((0, 0), (0, 1)), constant_values=np.inf)[:, columns]
            rows = np.pad(rows, ((0, 0), (0, 1)), constant_values=self.n)[:, columns]
        if is_list or k > 1:
            shape = (*shape, rows.shape[1])
        return (
            (distances.reshape(shape), rows.reshape(shape))
            if shape
            else (distances.item(), self._one_row(rows.item()))
        )

    def _near(
        self, table: Array, r: Any, index: Index | None, with_distances: bool = False
    ) -> Neighborhoods:
        if index is None:
            return Neighborhoods(
                np.empty(0), np.empty(0, np.intp), np.zeros(len(table) + 1, np.intp)
            )
        return index.neighborhoods(table, r, return_distance=with_distances)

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
        check_eps(eps)
        (table, shape), index = self._table(x), self._index(p, workers)
        radii = r if isinstance(r, float | int) else np.broadcast_to(r, shape).reshape(-1)
        try:
            if return_length and index is not None and shape:
                return index.query_radius(table, radii, count_only=True).reshape(shape)
            found = self._near(table, radii, index)
        except ValueError as error:
            raise reworded(error, table, "'x'") from None
        if return_length:
            return np.diff(found.offsets).reshape(shape)[()]
        return as_lists(found, self.n).reshape(shape) if shape else found.rows.tolist()

    def _index_of(self, other: cKDTree, p: float) -> Index | None:
        """The other tree's index, with this tree's box, as SciPy has it."""
        if not isinstance(other, cKDTree):
            raise TypeError(
                f"other must be a tree from nearkin.spatial, not {type(other).__name__}"
            )
        if other.m != self.m:
            raise ValueError("Trees passed to this method have different dimensionality")
        if np.array_equal(self.boxsize, other.boxsize):
            return other._index(p)
        return cKDTree(other.data, boxsize=self.boxsize)._index(p)

    def query_ball_tree(
        self, other: cKDTree, r: float, p: float = 2.0, eps: float = 0
    ) -> list[Any]:
        """For each point here, the list of the other tree's points within ``r``."""
        check_eps(eps)
        return as_lists(self._near(self.data, r, self._index_of(other, p)), other.n).tolist()

    def query_pairs(
        self, r: float, p: float = 2.0, eps: float = 0, output_type: str = "set"
    ) -> Any:
        """The pairs (i, j), i < j, within ``r`` of each other: a set, or an "ndarray"."""
        check_eps(eps)
        if output_type not in ("set", "ndarray"):
            raise ValueError("Invalid output type")
        index = self._index(p)
        both = (
            [np.empty(0, np.intp)] * 2 if index is None else index.pairs(r, return_distance=False)
        )
        if output_type == "set":
            return set(zip(*(side.tolist() for side in both), strict=True))
        return np.column_stack(both)

    def _weights(self, other: cKDTree, weights: Any) -> tuple[Array, Array] | None:
        if weights is not None and not isinstance(weights, tuple):
            if other is not self:
                raise ValueError(
                    "Two different trees are used. Specify weights for both in a tuple."
                )
            weights = weights, weights
        if weights is None or all(side is None for side in weights):
            return None
        own, others = (
            np.ones(n) if w is None else np.asarray(w, float)
            for w, n in zip(weights, (self.n, other.n), strict=True)
        )
        if (own.shape, others.shape) != ((self.n,), (other.n,)):
            raise ValueError("Number of weights differ from the number of data points")
        return own, others

    def count_neighbors(
        self, other: cKDTree, r: Any, p: float = 2.0, weights: Any = None, cumulative: bool = True
    ) -> Any:
        """The pairs of a point here and one of the other tree's that are within each radius.

        Unless ``cumulative``, each count leaves out the pairs within the radius before.
        """
        index, radii, weights = (
            self._index_of(other, p),
            np.asarray(r),
            self._weights(other, weights),
        )
        if radii.ndim > 1:
            raise ValueError("r must be either a single value or a one-dimensional array of values")
        if not cumulative and (np.diff(radii.reshape(-1)) < 0).any():
            raise ValueError("r must be non-decreasing for non-cumulative counting.")
        counts = np.zeros(radii.size, np.intp if weights is None else float)
        if index is not None and self.n:
            counts = index.count_pairs(self.data, radii, weights)
        counts = counts if cumulative else np.diff(counts, prepend=0)
        return counts if radii.ndim else counts.item()

    def sparse_distance_matrix(
        self, other: cKDTree, max_distance: float, p: float = 2.0, output_type: str = "dok_matrix"
    ) -> Any:
        """The distances up to ``max_distance`` from each point here to the other tree's.

        ``output_type`` is "dok_matrix", "coo_matrix", the same with "_array", "dict" or "ndarray".
        """
        from scipy import sparse

        kinds = ("dok_matrix", "coo_matrix", "dok_array", "coo_array", "dict", "ndarray")
        if output_type not in kinds:
            raise ValueError("Invalid output type")
        distances, rows, offsets = self._near(
            self.data, max_distance, self._index_of(other, p), True
        )
        owners = np.repeat(np.arange(self.n), np.diff(offsets))
        if output_type == "ndarray":
            entries = np.empty(len(rows), _ENTRY)
            entries["i"], entries["j"], entries["v"] = owners, rows, distances
            return entries
        if output_type == "dict":
            return dict(
                zip(
                    zip(owners.tolist(), rows.tolist(), strict=True),
                    distances.tolist(),
                    strict=True,
                )
            )
        kind = sparse.coo_array if output_type.endswith("array") else sparse.coo_matrix
        return kind((distances, (owners, rows)), (self.n, other.n)).asformat(output_type[:3])


class KDTree(cKDTree):
    """A drop-in for ``scipy.spatial.KDTree`` and pykdtree's. It differs in small ways."""

    node, leafnode, innernode = AnyNode, LeafNode, InnerNode
    _default_leafsize = 10
    _one_row = np.intp

    @property
    def tree(self) -> Any:
        return wrapped_node(self._root)
