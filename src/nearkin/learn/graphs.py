"""Sparse graphs of neighbours: making them, and searching one that is given as precomputed."""

import warnings
from typing import Any

import numpy as np
from scipy.sparse import csr_array, csr_matrix, issparse
from sklearn import get_config
from sklearn.exceptions import EfficiencyWarning
from sklearn.utils.validation import check_non_negative

from nearkin.arrays import Array
from nearkin.search.checks import as_radii
from nearkin.search.collectors import Neighborhoods, sort_each


def check_mode(mode: str) -> None:
    if mode not in ("connectivity", "distance"):
        raise ValueError(
            'Unsupported mode, must be one of "connectivity", or "distance" but got '
            f'"{mode}" instead'
        )


def as_graph(found: Neighborhoods, mode: str, columns: int) -> Any:
    distances, rows, offsets = found
    values = distances if mode == "distance" else np.ones(len(rows))
    kind = csr_array if get_config().get("sparse_interface") == "sparray" else csr_matrix
    return kind((values, rows, offsets), shape=(len(offsets) - 1, columns))


def check_graph_format(graph: Any) -> None:
    if issparse(graph) and graph.format not in ("csr", "csc", "coo", "lil"):
        raise TypeError(
            f"Sparse matrix in {graph.format!r} format is not supported due to its handling of "
            "explicit zeros"
        )


def _is_sorted(distances: Array, owners: Array) -> bool:
    return not ((np.diff(distances) < 0) & (np.diff(owners) == 0)).any()


def _warn_unsorted(stacklevel: int) -> None:
    warnings.warn(
        "Precomputed sparse input was not sorted by row values. Use the function "
        "nearkin.sort_graph_by_row_values to sort the input by row values, with "
        "warn_when_not_sorted=False to remove this warning.",
        EfficiencyWarning,
        stacklevel=stacklevel,
    )


def sort_graph_by_row_values(
    graph: Any, copy: bool = False, warn_when_not_sorted: bool = True
) -> Any:
    """Put each row of a sparse graph in order of distance, in place unless ``copy``.

    A drop-in for ``sklearn.neighbors.sort_graph_by_row_values``. Only a CSR graph can be sorted in
    place. Equal distances keep their order.
    """
    if not issparse(graph):
        raise TypeError(f"graph must be a sparse matrix, not {type(graph).__name__}")
    check_graph_format(graph)
    if graph.format != "csr" and not copy:
        raise ValueError("graph is not in CSR format. Use copy=True to allow the conversion")
    rows = graph.tocsr()
    offsets = rows.indptr.astype(np.int64)
    if rows is graph and _is_sorted(
        rows.data, np.repeat(np.arange(rows.shape[0]), np.diff(offsets))
    ):
        return graph
    if warn_when_not_sorted:
        _warn_unsorted(stacklevel=3)
    rows = rows.copy() if copy and rows is graph else rows
    distances = np.nan_to_num(rows.data.astype(float), nan=np.inf, posinf=np.inf)
    places = np.arange(rows.nnz)
    sort_each(Neighborhoods(distances, places, offsets), False, None)
    rows.data[:], rows.indices[:] = rows.data[places], rows.indices[places]
    rows.has_sorted_indices = rows.has_canonical_format = False
    return rows


class GraphSearch:
    """Answers from precomputed distances in which only the stored entries are neighbours."""

    def __init__(self, graph: Any, is_own: bool) -> None:
        """With ``is_own``, row i of the graph is stored row i, and is not its own neighbour."""
        check_non_negative(graph, "precomputed distance matrix.")
        self.count = graph.shape[0]
        if issparse(graph):
            distances, rows, counts = graph.data, graph.indices, np.diff(graph.indptr)
        else:
            distances, counts = graph.ravel(), np.full(self.count, graph.shape[1])
            rows = np.tile(np.arange(graph.shape[1]), self.count)
        owners = np.repeat(np.arange(self.count), counts)
        self._fewest, self._is_own = counts.min(), is_own
        if issparse(graph) and not _is_sorted(distances, owners):
            _warn_unsorted(stacklevel=5)
        order = np.lexsort((rows, distances, owners))
        if is_own:
            order = order[rows[order] != owners[order]]
        self._distances, self._rows = distances[order].astype(float), rows[order].astype(np.int64)
        self._owners = owners[order]

    def query(self, k: int) -> tuple[Array, Array]:
        offsets = np.searchsorted(self._owners, np.arange(self.count + 1))
        if self._fewest < (needed := k + self._is_own):
            raise ValueError(
                f"{needed} neighbors per samples are required, but some samples have only "
                f"{self._fewest} neighbors in precomputed graph matrix. Decrease number of "
                "neighbors used or recompute the graph with more neighbors."
            )
        chosen = offsets[:-1, None] + np.arange(k)
        return self._distances[chosen], self._rows[chosen]

    def neighborhoods(self, radius: Any, sort_results: bool) -> Neighborhoods:
        radii = np.broadcast_to(as_radii(radius, "radius", self.count), self.count)
        chosen = np.flatnonzero(self._distances <= radii[self._owners])
        if not sort_results:
            chosen = chosen[np.lexsort((self._rows[chosen], self._owners[chosen]))]
        offsets = np.searchsorted(self._owners[chosen], np.arange(self.count + 1))
        return Neighborhoods(self._distances[chosen], self._rows[chosen], offsets)
