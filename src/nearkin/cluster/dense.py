"""Dense rows, as k-means works on them."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial

import numpy as np

from nearkin.arrays import Array
from nearkin.cluster.rounds import Round, check_range, plain_seeds
from nearkin.kernels.distance.layout import BATCH, as_queries, as_rows
from nearkin.kernels.kmeans import seeding
from nearkin.kernels.kmeans.hamerly import new_scratch
from nearkin.kernels.kmeans.layout import (
    LANES,
    NOT_PACKED,
    Codes,
    Points,
    new_bounds,
    new_centres,
    new_changes,
)
from nearkin.kernels.kmeans.lloyd import Iterations, iterator
from nearkin.kernels.kmeans.points import centre_rows, squares_to_own
from nearkin.kernels.kmeans.sums import Sums, add_rows, write_totals
from nearkin.kernels.machine.instructions import HAS_BYTE_PRODUCTS
from nearkin.kernels.machine.schedule import new_schedule
from nearkin.kernels.machine.spans import aligned
from nearkin.kernels.scan.layout import GROUP, QUERY_TERMS, PackedRows
from nearkin.kernels.scan.words import MAX_BYTE_WIDTH
from nearkin.search import computers, costs, fast_paths, metrics, threads
from nearkin.search.engines.encoding import Encoder, power_of_two_scale
from nearkin.search.pairwise import distance_matrix
from nearkin.search.spaces import Space

_MIN_WIDE = 48
_MIN_FILTERED_SEEDS = 32
_MIN_FILTERED_CENTRES = costs.Linear(8192, 40)  # at 1 / width
_MAX_SCALED_CENTRE = 2.0**20
_MAX_PRUNED_WIDTH, _MIN_CENTRES_PER_COLUMN = 12, 8
_CODED_VALUES = 1 << 18  # at once
_TASKS_PER_THREAD, _MIN_TASK_CYCLES, _MAX_TASK_ROWS = 16, 60_000, 1 << 14
_MAX_LAYERS, _MIN_ROWS_PER_SUM = 64, 32  # adding the layers up is left to one thread
_TRUSTED_SEEDING_ERROR = 1e-3  # as a share of the squared distances
_SAFE_SCALE = 2.0**-400
_NEVER = 2**62


class DenseRows:
    def __init__(self, rows: Array, n_jobs: int | None, also: Array | None = None) -> None:
        """``also`` holds any centres that may lie outside the rows' own range."""
        self.rows, self.n_jobs, (self.count, self.width) = rows, n_jobs, rows.shape
        sample = rows[:: self.count // 64 + 1].astype(np.float64)
        origin = (sample / len(sample)).sum(axis=0)
        reach = max(np.abs(part).max() for part in (sample, sample if also is None else also))
        self.points = self._encoded(origin, reach)
        # Some row may be far beyond the sample.
        if not (self.points.errors.max() < 1 and self.points.scale > _SAFE_SCALE):
            self.points = self._encoded(origin, max(reach, np.float64(check_range(rows))))
        self._encoder = Encoder(Space("l2"), origin, self.points.scale, in_bytes=True)
        euclidean = metrics.resolve("euclidean", {}, self.width)
        self.computer = computers.make_computer(euclidean, rows, as_rows(rows))

    def _encoded(self, origin: Array, reach: float) -> Points:
        unit = LANES * (1 + (self.width >= _MIN_WIDE))
        padded, scale = -(-self.width // unit) * unit, float(power_of_two_scale(reach))
        values, errors = aligned((self.count, padded), np.float32), np.empty(self.count, np.float32)
        centre = np.concatenate([origin, np.zeros(padded - self.width)])

        def fill(block: slice) -> None:
            centre_rows(self.rows[block], centre, scale, values[block], errors[block])

        self._each(fill, costs.CENTRING.at(self.width))
        rounding = (self.width + 32) * 2.0**-23
        return Points(
            values=values,
            errors=errors,
            width=self.width,
            padded=padded,
            rounding=rounding,
            origin=origin,
            scale=scale,
        )

    def reaches(self, centres: Array) -> bool:
        """Whether these centres are within the range that the rows were scaled for."""
        return bool(np.abs(centres).max() < _MAX_SCALED_CENTRE / self.points.scale)

    def takes_filter(self, pays: bool) -> bool:
        """Whether to compare rows with centres behind the search's 8-bit filter."""
        fits = _MIN_WIDE <= self.width <= MAX_BYTE_WIDTH
        return fits and fast_paths.takes("filtered_kmeans", pays and HAS_BYTE_PRODUCTS)

    def packed(self, rows: Array) -> PackedRows:
        workers = threads.thread_count(self.n_jobs, costs.encoding(*rows.shape) / 4)
        return self._encoder.packed(rows, np.arange(len(rows), dtype=np.int32), workers)

    @cached_property
    def coded_points(self) -> Points:
        terms, steps = np.empty(self.count, QUERY_TERMS), self._encoder.steps
        groups = np.empty((-(-self.count // GROUP), steps, GROUP), np.int32)

        def fill(block: slice) -> None:
            some, codes = self._encoder.queries(
                self.rows, np.arange(block.start, block.stop, dtype=np.int32)
            )
            terms[block] = some[: block.stop - block.start]
            groups[block.start // GROUP :][: len(codes)] = codes

        workers = threads.thread_count(self.n_jobs, costs.encoding(self.count, self.width))
        threads.map_threads(
            fill, threads.shares(self.count, workers, _CODED_VALUES // self.width, GROUP), workers
        )
        return self.points._replace(codes=Codes(terms, groups))

    def _each(self, function: Callable[[slice], None], cycles: float) -> None:
        """Run ``function`` on blocks of the rows, at this cost per row."""
        workers = threads.thread_count(self.n_jobs, self.count * cycles)
        blocks = threads.shares(self.count, workers, int(costs.CALL / cycles))
        threads.map_threads(function, blocks, workers)

    def take(self, rows: Array) -> Array:
        return self.rows[rows].astype(np.float64)

    def squares_to_own(self, labels: Array, centres: Array) -> Array:
        squares = np.empty(self.count)

        def fill(block: slice) -> None:
            scratch = aligned((2, BATCH, self.width), np.float64)
            squares_to_own(self.rows[block], labels[block], centres, scratch, squares[block])

        self._each(fill, costs.SQUARE_TO_CENTRE.at(self.width))
        return squares

    def squares_to(self, rows: Array) -> Array:
        """Every row's squared distance to these ones."""
        squared = metrics.resolve("sqeuclidean", {}, self.width)
        return distance_matrix(squared, self.take(rows), self.rows, self.n_jobs).T

    def variance(self) -> float:
        """The mean of the columns' variances."""
        everyone = np.zeros(self.count, np.int32)
        mean = self.totals(everyone, 1, np.ones(self.count))[0] / self.count
        return float(self.squares_to_own(everyone, mean).mean() / self.width)

    def new_sums(self, count: int, weights: Array) -> Sums:
        # The layers depend on the data alone, so that sums do not depend on the threads.
        layers = self.count // (_MIN_ROWS_PER_SUM * count * (self.width + 1) + 4096)
        layer_rows = -(-self.count // (64 * min(max(layers, 1), _MAX_LAYERS))) * 64
        shape = (-(-self.count // layer_rows), count, self.width + 1)
        return Sums(
            rows=self.rows,
            weights=weights,
            width=self.width,
            layer_rows=layer_rows,
            high=np.zeros(shape),
            low=np.zeros(shape),
            members=np.zeros(shape[:2], np.int64),
            totals=np.empty(shape[1:]),
        )

    def totals(self, labels: Array, count: int, weights: Array) -> tuple[Array, Array]:
        """Each cluster's weighted sum of rows, and its weight."""
        sums, cycles = self.new_sums(count, weights), costs.SUMMING.at(self.width)

        def add(layer: slice) -> Iterator[None]:
            for block in threads.blocks(layer.stop, int(costs.CALL / cycles), layer.start):
                add_rows(sums, labels, block.start, block.stop)
                yield

        tasks = [partial(add, layer) for layer in threads.blocks(self.count, sums.layer_rows)]
        threads.run(tasks, threads.thread_count(self.n_jobs, self.count * cycles))
        write_totals(sums)
        return _totals(sums)

    def run(self, centres: Array, weights: Array) -> DenseRun:
        return DenseRun(self, centres, weights)

    def seeds(self, weights: Array, first: int, shares: Array) -> Array:
        """Greedy k-means++. Each further centre has candidates at these shares of the potential."""
        is_filtered = self.takes_filter(len(shares) >= _MIN_FILTERED_SEEDS)
        points, packed = (
            (self.coded_points, self.packed(self.rows))
            if is_filtered
            else (self.points, NOT_PACKED)
        )
        state, draws = seeding.new_seeding(points, weights, first, shares, packed)
        blocks, lanes = state.gains.shape
        cycles = int(self.count * costs.SEEDING.at(self.width))
        workers = threads.thread_count(self.n_jobs, min(len(shares), 8) * cycles)
        tasks = min(blocks, max(4 * workers, cycles // costs.CALL + 1))
        seed = partial(
            seeding.seeder(lanes, is_filtered),
            new_schedule(tasks, 1, tasks, 1),
            points,
            state,
            draws,
        )
        threads.follow_schedule(lambda: partial(seed, costs.CALL * tasks // cycles + 1), workers)
        # A huge outlier, or clusters that are far apart, leave float32 no digits for the rest.
        errors = self.points.errors**2
        errors[draws.chosen] = 0
        lost = np.einsum("i,i", errors, state.weights[: self.count])
        is_blurred = lost > _TRUSTED_SEEDING_ERROR * state.potentials.sum()
        return plain_seeds(self.squares_to, weights, first, shares) if is_blurred else draws.chosen


def _totals(sums: Sums) -> tuple[Array, Array]:
    totals = sums.totals.copy()
    return totals[:, :-1], totals[:, -1]


class DenseRun:
    """Labels, their bounds and each cluster's sum, kept up to date as the centres move."""

    def __init__(self, data: DenseRows, centres: Array, weights: Array) -> None:
        self._data, count, (rows, width) = data, len(centres), data.rows.shape
        self._is_filtered = data.takes_filter(count >= _MIN_FILTERED_CENTRES.at(1 / width))
        is_narrow = width <= _MAX_PRUNED_WIDTH and count >= _MIN_CENTRES_PER_COLUMN * width
        is_pruned = not self._is_filtered and fast_paths.takes("by_cluster", is_narrow)
        self._first_by_cluster = 1 if is_pruned else _NEVER
        self._exact = np.array(centres, order="C")
        self._centres = new_centres(data.points, self._exact, data.computer, has_panels=is_pruned)
        self._bounds = new_bounds(rows)
        self.labels, self._sums = self._bounds.labels[:rows], data.new_sums(count, weights)
        self._changes = new_changes(rows)
        self._row_cycles = costs.ASSIGNING.at(count * width / (4 if self._is_filtered else 1))
        self._is_pruned = is_pruned

    def _block_size(self, workers: int) -> int:
        rows = self._data.count
        # Taken cluster by cluster, a block needs many points for each, unless threads would idle.
        per_cluster = min(32 * self._centres.size, rows / workers) * self._is_pruned
        least = max(_MIN_TASK_CYCLES / self._row_cycles, per_cluster)
        size = max(min(rows / (_TASKS_PER_THREAD * workers), _MAX_TASK_ROWS), least)
        return (int(min(size, costs.CALL / self._row_cycles, rows)) // 64 + 1) * 64

    def _rounds(self, centres: Array, most: int, tolerance: float, is_summed: bool) -> Iterations:
        data, count, cycles = self._data, len(centres), self._data.count * self._row_cycles
        workers = threads.thread_count(data.n_jobs, min(most, 4) * cycles)
        size = self._block_size(workers)
        blocks, layers = -(-data.count // size), len(self._sums.high)
        workers = min(workers, blocks)
        # A layer's clusters are shared out too if its rows are wide enough to repay finding them.
        summers = layers * max(min(-(-workers // layers), count, data.width // 6), 1) * is_summed
        schedule = new_schedule(1, blocks, summers)
        iterations = Iterations(
            upcoming=centres.copy(),
            changes=self._changes,
            changed=np.zeros(blocks, np.int64),
            block_size=size,
            first_by_cluster=self._first_by_cluster,
            max_rounds=most,
            tolerance=float(tolerance),
            rounds=np.zeros(1, np.int64),
        )
        tasks = int(costs.CALL * blocks / cycles) + 1
        asked = as_queries(self._exact, data.rows)
        points, packed = (
            (data.coded_points, data.packed(iterations.upcoming))
            if self._is_filtered
            else (data.points, NOT_PACKED)
        )

        def worker() -> Callable[[], int]:
            scratch = new_scratch(points, size, count)
            state = (
                points,
                self._centres._replace(exact=asked(), packed=packed),
                self._bounds,
                self._sums,
            )
            return partial(
                iterator(self._is_filtered), schedule, iterations, *state, scratch, tasks
            )

        threads.follow_schedule(worker, workers)
        self._first_by_cluster -= 1
        return iterations

    def assign(self, centres: Array) -> None:
        """Bring only the labels up to date. No more rounds can follow."""
        self._rounds(centres, 1, 0.0, is_summed=False)

    def advance(self, centres: Array, most: int, tolerance: float) -> Round:
        most = (
            most if fast_paths.takes("rounds_in_kernel") and not self._is_filtered else 1
        )  # Python packs centres
        iterations = self._rounds(centres, most, tolerance, is_summed=True)
        has_changed = bool(iterations.changed.any())
        return Round(
            int(iterations.rounds[0]), self._exact.copy(), *_totals(self._sums), has_changed
        )
