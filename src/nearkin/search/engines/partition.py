"""Splitting rows into cells by a few k-means steps; ``kernels/scan/cells.py`` has the bound."""

from functools import partial

import numpy as np

from nearkin.arrays import Array
from nearkin.kernels.scan.cells import Cells, Centres, find_homes, widen_reaches, write_gaps
from nearkin.kernels.scan.encode import ERROR_FLOOR
from nearkin.kernels.scan.layout import FLOAT_LANES, GROUP, INFLATION
from nearkin.search import costs, metrics, threads
from nearkin.search.engines.encoding import Encoder, centred, shuffled_places
from nearkin.search.pairwise import distance_matrix

_SAMPLE_PER_CELL, _ITERATIONS = 32, 4
_VALUES_AT_ONCE = 1 << 17


def _centres(points: Array) -> Centres:
    count, width = points.shape
    exact = np.square(points, dtype=np.float64).sum(axis=1)
    squares = np.full(-(-count // GROUP) * GROUP, np.inf, np.float32)
    squares[:count] = exact
    return Centres(
        groups=centred(points).groups(count),
        squares=squares,
        lengths=(np.sqrt(exact) * INFLATION + ERROR_FLOOR).astype(np.float32),
        width=width,
        rounding=(width + 16) * 2.0**-23,
    )


def _scratch(centres: Centres) -> Array:
    return np.empty(len(centres.squares) * FLOAT_LANES, np.float32)


def _homes(centres: Centres, panels: Array) -> Array:
    homes = np.empty(len(panels) * FLOAT_LANES, np.int32)
    find_homes(centres, panels, _scratch(centres), homes)
    return homes


def _means(panels: Array, count: int, workers: int) -> Array:
    """Lloyd's iterations on a sample, from its first rows."""
    sample = panels.transpose(0, 2, 1).reshape(-1, panels.shape[1])
    points, shares = sample[:count].copy(), threads.shares(len(panels), workers, len(panels))
    for _ in range(_ITERATIONS):
        found = threads.map_threads(
            partial(_homes, _centres(points)), (panels[s] for s in shares), workers
        )
        homes = np.concatenate(found)
        sizes = np.bincount(homes, minlength=count)
        used, starts = np.flatnonzero(sizes), np.cumsum(sizes) - sizes
        sums = np.add.reduceat(sample[homes.argsort(kind="stable")], starts[used])
        points[used] = sums / sizes[used, None]
    # Whatever the centres are, they must be the very values that the tiles multiply.
    return centred(points).values.transpose(0, 2, 1).reshape(-1, points.shape[1])[:count].copy()


class Partition:
    """Some of the rows, at ``places``, and the cell of each."""

    def __init__(self, encoder: Encoder, rows: Array, places: Array, n_jobs: int | None) -> None:
        self._encoder, self.count = encoder, costs.cell_count(len(places))
        workers = threads.thread_count(n_jobs, costs.partitioning(len(places), encoder.width) / 8)
        sample = places[shuffled_places(len(places), _SAMPLE_PER_CELL * self.count)]
        points = _means(encoder.floats(rows, sample).values, self.count, workers)
        euclidean, exact = (
            metrics.resolve("euclidean", {}, encoder.width),
            points.astype(np.float64),
        )
        apart = distance_matrix(euclidean, exact, exact, n_jobs)
        per_gap = 0.5 / INFLATION / np.where(apart > ERROR_FLOOR, apart, np.inf)
        reaches = np.full(apart.shape, -np.inf, np.float32)
        self._cells = Cells(_centres(points), reaches, per_gap.astype(np.float32))
        self.homes = self.homes_of(rows, places, n_jobs)
        self.sizes = np.bincount(self.homes, minlength=self.count)
        members = np.split(places[self.homes.argsort(kind="stable")], np.cumsum(self.sizes)[:-1])

        def widen(cell: int) -> None:
            for some in threads.blocks(len(members[cell]), _VALUES_AT_ONCE // encoder.width):
                panels = encoder.floats(rows, members[cell][some])
                widen_reaches(self._cells, cell, *panels, _scratch(self._cells.centres))

        threads.map_threads(widen, range(self.count), workers)

    def homes_of(self, rows: Array, places: Array, n_jobs: int | None) -> Array:
        def find(some: slice) -> Array:
            panels = self._encoder.floats(rows, places[some]).values
            return _homes(self._cells.centres, panels)[: some.stop - some.start]

        width = self._encoder.width
        workers = threads.thread_count(n_jobs, len(places) * self.count * costs.CELL.at(width))
        shares = threads.shares(len(places), workers, _VALUES_AT_ONCE // width)
        homes = np.concatenate(threads.map_threads(find, shares, workers))
        return homes.astype(np.uint16)  # which NumPy sorts by counting

    def gaps(self, queries: Array, numbers: Array) -> Array:
        """From some queries to every cell, as [panel, cell, lane]."""
        gaps = np.empty((-(-len(numbers) // FLOAT_LANES), self.count, FLOAT_LANES), np.float32)
        panels = self._encoder.floats(queries, numbers)
        write_gaps(self._cells, *panels, _scratch(self._cells.centres), gaps)
        return gaps

    def share_left(self, queries: Array, limits: Array) -> float:
        """The share of the rows that are in cells within these limits."""
        gaps = self.gaps(queries, np.arange(len(queries), dtype=np.int32))
        is_left = gaps.transpose(0, 2, 1).reshape(-1, self.count)[: len(queries)] <= limits[:, None]
        return float((is_left * self.sizes).sum(axis=1).mean() / self.sizes.sum())
