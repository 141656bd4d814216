"""Dense rows, as k-means works on them."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from nearkin.cluster.rounds import Round, check_range, plain_seeds
from nearkin.kernels import clusters, seeding
from nearkin.kernels.assign import FAR, LANES, STRIP, Bounds, Centres, Changes, Points, Room
from nearkin.kernels.assign_narrow import TAKEN
from nearkin.kernels.clusters import Sums
from nearkin.kernels.lloyd import Course, iterator
from nearkin.kernels.machine.spans import aligned
from nearkin.kernels.rows import BATCH
from nearkin.kernels.waiting import new_schedule
from nearkin.search import metrics, rulers, threads
from nearkin.search.checks import Array
from nearkin.search.engines.encoding import power_of_two_scale
from nearkin.search.pairwise import distance_matrix

_LEAST_WIDE, _LEAST_WIDE_VALUES = 48, 3000
_MOST_PRUNED_WIDTH, _LEAST_CENTRES_PER_COLUMN = 12, 8
_MOST_BOUND_BYTES = 1 << 30
_CYCLES_PER_CALL = 200_000_000
_TASKS_PER_THREAD, _LEAST_TASK_CYCLES, _MOST_TASK_ROWS = 16, 60_000, 1 << 14
_MOST_LAYERS, _LEAST_ROWS_PER_SUM = 64, 32  # adding the layers up is left to one thread
_TRUSTED_SEEDING_ERROR = 1e-3  # as a share of the squared distances
_ABSENT = 1e17  # a coordinate for the empty slots of a strip, far from every scaled point
_SAFE_SCALE = 2.0**-400
_NEVER = 2**62


def _zeros(*shape: int) -> Array:
    values = aligned(shape, np.float32)
    values[...] = 0
    return values


def _absent(count: int, padded: int, lanes: int = 1) -> Array:
    """Strips of so many centres that do not exist yet."""
    strips = _zeros(-(-count // lanes), padded, lanes)
    strips[:, 0] = _ABSENT
    return strips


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
        euclidean = metrics.resolve("euclidean", {}, self.width)
        self.ruler = rulers.make_ruler(euclidean, rows, rulers.as_rows(rows))

    def _encoded(self, origin: Array, reach: float) -> Points:
        unit = LANES * (1 + (self.width >= _LEAST_WIDE))
        padded, scale = -(-self.width // unit) * unit, float(power_of_two_scale(reach))
        values, errors = aligned((self.count, padded), np.float32), np.empty(self.count, np.float32)
        centre = np.concatenate([origin, np.zeros(padded - self.width)])

        def fill(block: slice) -> None:
            clusters.centre_rows(self.rows[block], centre, scale, values[block], errors[block])

        self._each(fill, self.width + 30)
        rounding = (self.width + 32) * 2.0**-23
        return Points(values, errors, self.width, padded, rounding, origin, scale)

    def _each(self, function: Callable[[slice], None], cycles: float) -> None:
        """Run ``function`` on blocks of the rows, at this cost per row."""
        workers = threads.thread_count(self.n_jobs, self.count * cycles)
        blocks = threads.shares(self.count, workers, int(_CYCLES_PER_CALL / cycles))
        threads.map_threads(function, blocks, workers)

    def take(self, rows: Array) -> Array:
        return self.rows[rows].astype(np.float64)

    def squares_to_own(self, labels: Array, centres: Array) -> Array:
        squares = np.empty(self.count)

        def fill(block: slice) -> None:
            room = aligned((2, BATCH, self.width), np.float64)
            clusters.squares_to_own(self.rows[block], labels[block], centres, room, squares[block])

        self._each(fill, self.width + 4)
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
        layers = self.count // (_LEAST_ROWS_PER_SUM * count * (self.width + 1) + 4096)
        layer_rows = -(-self.count // (64 * min(max(layers, 1), _MOST_LAYERS))) * 64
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
        sums, cycles = self.new_sums(count, weights), 2 * self.width + 20

        def add(layer: slice) -> Iterator[None]:
            for block in threads.blocks(layer.stop, _CYCLES_PER_CALL // cycles, layer.start):
                clusters.add_rows(sums, labels, block.start, block.stop)
                yield

        tasks = [partial(add, layer) for layer in threads.blocks(self.count, sums.layer_rows)]
        threads.run(tasks, threads.thread_count(self.n_jobs, self.count * cycles))
        clusters.write_totals(sums)
        return _totals(sums)

    def run(self, centres: Array, weights: Array) -> "DenseRun":
        return DenseRun(self, centres, weights)

    def seeds(self, weights: Array, first: int, shares: Array) -> Array:
        """Greedy k-means++. Each further centre has candidates at these shares of the potential."""
        blocks, trials = -(-self.count // seeding.BLOCK), min(shares.shape[1], STRIP)
        lanes, size = LANES if trials <= LANES else STRIP, blocks * seeding.BLOCK
        state = seeding.Seeding(
            np.zeros(size, np.float32),
            np.zeros(size, np.float32),
            np.zeros(size, np.int32),
            np.zeros(size, np.int16),
            np.empty(blocks),
            np.zeros((blocks, lanes), np.float32),
        )
        state.weights[: self.count], state.helped[: self.count] = weights / weights.max(), 1
        draws = seeding.Draws(
            np.ascontiguousarray(shares[:, :trials]),
            np.full(len(shares) + 1, first),
            np.zeros(trials + 1, np.int64),
            _absent(lanes, self.points.padded, lanes),
            np.empty(len(shares), np.float32),
        )
        cycles = self.count * (self.width + 8)
        workers = threads.thread_count(self.n_jobs, min(len(shares), 8) * cycles)
        tasks = min(blocks, max(4 * workers, cycles // _CYCLES_PER_CALL + 1))
        seed = partial(
            seeding.seeder(lanes), new_schedule(tasks, 1, tasks, 1), self.points, state, draws
        )
        threads.follow_schedule(
            lambda: partial(seed, _CYCLES_PER_CALL * tasks // cycles + 1), workers
        )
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
        slots, padded = -(-count // LANES) * LANES, data.points.padded
        self._is_wide = (
            width >= _LEAST_WIDE
            and count * width >= _LEAST_WIDE_VALUES
            and 4 * slots * rows <= _MOST_BOUND_BYTES
        )
        is_pruned = width <= _MOST_PRUNED_WIDTH and count >= _LEAST_CENTRES_PER_COLUMN * width
        self._first_by_cluster = 1 if is_pruned else _NEVER
        self._exact, moved = np.array(centres, order="C"), np.zeros(slots, np.float32)
        moved[count:] = -FAR  # centres that do not exist are never near
        self._centres = Centres(
            _absent(count + 1, padded),
            _absent(count * is_pruned, padded, STRIP),
            count,
            moved,
            np.zeros(1, np.float32),
            data.ruler,
            rulers.as_rows(self._exact),
        )
        labels, sides = np.full(rows + LANES, -1, np.int32), np.zeros((2, rows + LANES), np.float32)
        self._bounds = Bounds(labels, sides[0], sides[1], _zeros(rows * self._is_wide, slots))
        self.labels, self._sums = labels[:rows], data.new_sums(count, weights)
        self._changes = Changes(np.empty(-(-rows // 64), np.int64), np.empty(rows, np.int32))
        self._row_cycles = 30 + count * width / 12
        self._is_pruned = is_pruned

    def _block_size(self, workers: int) -> int:
        rows = self._data.count
        # Taken cluster by cluster, a block needs many points for each, unless threads would idle.
        per_cluster = min(32 * self._centres.size, rows / workers) * self._is_pruned
        least = max(_LEAST_TASK_CYCLES / self._row_cycles, per_cluster)
        size = max(min(rows / (_TASKS_PER_THREAD * workers), _MOST_TASK_ROWS), least)
        return (int(min(size, _CYCLES_PER_CALL / self._row_cycles, rows)) // 64 + 1) * 64

    def _rounds(self, centres: Array, most: int, tolerance: float, is_summed: bool) -> Course:
        data, count, cycles = self._data, len(centres), self._data.count * self._row_cycles
        workers = threads.thread_count(data.n_jobs, min(most, 4) * cycles)
        size = self._block_size(workers)
        blocks, layers = -(-data.count // size), len(self._sums.high)
        workers = min(workers, blocks)
        # A layer's clusters are shared out too if its rows are wide enough to repay finding them.
        summers = layers * max(min(-(-workers // layers), count, data.width // 6), 1) * is_summed
        schedule, rounds = new_schedule(1, blocks, summers), np.zeros(1, np.int64)
        limits = (size, self._first_by_cluster, most, float(tolerance), rounds)
        course = Course(centres.copy(), self._changes, np.zeros(blocks, np.int64), *limits)
        tasks = int(_CYCLES_PER_CALL * blocks / cycles) + 1
        asked = rulers.query_maker(data.rows, self._exact)

        def worker() -> Callable[[], int]:
            places = np.empty(2 * (size + count) + 6 * STRIP, np.int32)
            room = Room(
                places, aligned((max(TAKEN * data.points.padded, count + 2 * STRIP),), np.float32)
            )
            state = (data.points, self._centres._replace(exact=asked()), self._bounds, self._sums)
            return partial(iterator(self._is_wide), schedule, course, *state, room, tasks)

        threads.follow_schedule(worker, workers)
        self._first_by_cluster -= 1
        return course

    def assign(self, centres: Array) -> None:
        """Bring only the labels up to date. No more rounds can follow."""
        self._rounds(centres, 1, 0.0, is_summed=False)

    def advance(self, centres: Array, most: int, tolerance: float) -> Round:
        course = self._rounds(centres, most, tolerance, is_summed=True)
        has_changed = bool(course.changed.any())
        return Round(int(course.rounds[0]), self._exact.copy(), *_totals(self._sums), has_changed)
